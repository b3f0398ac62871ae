"""ONNX files and SavedModels that have been checked against the model. Needs TensorFlow."""

from pathlib import Path
from typing import Any

import keras

from csvae_core.errors import InputError, check_choice
from csvae_core.files import PathLike

if keras.backend.backend() != "tensorflow":
    raise InputError(
        "Export needs TensorFlow. Save the model, and load it with KERAS_BACKEND=tensorflow."
    )

from keras_csvae.export.checks import Exported
from keras_csvae.export.compact import Distilled, distil
from keras_csvae.export.graphs import Exportable
from keras_csvae.export.onnx_file import to_onnx
from keras_csvae.export.saved_model import to_saved_model

_WRITERS = {"onnx": to_onnx, "saved_model": to_saved_model, "tf_saved_model": to_saved_model}


def in_format(model: Exportable, path: PathLike, format: str | None, **options: Any) -> Exported:
    """With no format, a name that ends in .onnx gets ONNX, and any other a SavedModel."""
    format = format or ("onnx" if Path(path).suffix.lower() == ".onnx" else "saved_model")
    check_choice("format", format, _WRITERS)
    return _WRITERS[format](model, path, **options)


__all__ = ["Distilled", "Exported", "distil", "to_onnx", "to_saved_model"]
