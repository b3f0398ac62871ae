"""Settings that must be in place before TensorFlow or onnxruntime is imported."""

import os
from importlib.util import find_spec

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Looking for doctests imports every module, and these need an extra.
collect_ignore = [] if find_spec("mlflow") else ["keras_csvae/mlflow"]
