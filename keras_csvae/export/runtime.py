"""The one place that starts onnxruntime, whose telemetry is on unless it is turned off."""

import os
from typing import TYPE_CHECKING

from csvae_core.files import PathLike

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

_FATAL = 4  # A log level. Any error is raised too, so its log line would only repeat it.


def open_session(path: PathLike) -> "InferenceSession":
    """Load an ONNX file on the CPU, with no telemetry unless ORT_DISABLE_TELEMETRY is 0."""
    is_wanted = os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1") == "0"
    import onnxruntime  # It reads the variable as it starts.

    if not is_wanted:
        onnxruntime.disable_telemetry_events()  # The program may have imported it before.
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
