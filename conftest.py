"""Settings that must be in place before NumPy, TensorFlow or onnxruntime is imported."""

import gc
import os
from importlib.util import find_spec

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Most of a small fit is XLA compiling, which these flags make three times as quick. The code runs
# more slowly and rounds differently, so some tests start a process with `helpers.AS_SHIPPED`.
QUICK_COMPILING = (
    "--xla_backend_optimization_level=0",
    "--xla_llvm_disable_expensive_passes",
    "--xla_cpu_parallel_codegen_split_count=1",
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters",
)
os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_COMPILING))

# Every core has a worker, so a thread that spins while it waits takes another test's time.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Else tf2onnx copies the whole graph before each of its passes, to go on if one should fail.
os.environ.setdefault("TF2ONNX_CATCH_ERRORS", "false")

gc.disable()  # The imports make little garbage, and a great many objects.

# Looking for doctests imports every module, and these need an extra.
collect_ignore = [] if find_spec("mlflow") else ["keras_csvae/mlflow"]


@pytest.fixture(autouse=True)
def small_ensembles_in_docstrings(request, monkeypatch):
    if isinstance(request.node, pytest.DoctestItem) and request.node.name.startswith("keras_csvae"):
        monkeypatch.setattr("keras_csvae.settings._MEMBERS", 2)


def pytest_collection_finish():
    """Spare the garbage collector from searching the modules and graphs again and again."""
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
