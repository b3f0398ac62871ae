"""Benchmarks. Run each from the project root: python -m benchmarks.NAME DATA_FOLDER"""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
