"""An MLflow model made of the checked ONNX file, the scorer's code and the Keras file."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module, metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mlflow
from mlflow.models.model import ModelInfo

from csvae_core import pyfunc
from csvae_core.errors import InputError
from csvae_core.files import PathLike
from csvae_core.scorer import Scorer
from keras_csvae.estimators import keras_model_of
from keras_csvae.models import loading
from keras_csvae.models.classifier import TableClassifier

if TYPE_CHECKING:
    from keras_csvae.export.graphs import Exportable

# What export/pyproject.toml installs. A wheel does not hold that file.
SCORING_PACKAGES = (
    *("chardet", "ftfy", "numpy", "onnxruntime", "openpyxl", "pandas", "protobuf", "pyarrow"),
    *("python-calamine", "scipy", "threadpoolctl", "tqdm"),
)
_DATA_FOLDER, _KERAS_FILE = "keras_csvae", "model.keras"


def log_model(model: "Exportable | PathLike", name: str = "model", **options: Any) -> ModelInfo:
    """Log a model whose `predict` is `Scorer.score`: raw rows in, decisions out.

    Args:
        model: a fitted Keras model or estimator, the result of `distil`, or an exported ONNX file.
        options: those of `mlflow.pyfunc.log_model`, such as `registered_model_name`.
    """
    with _pyfunc_arguments(model, options) as arguments:
        return mlflow.pyfunc.log_model(name=name, **arguments)


def save_model(model: "Exportable | PathLike", path: PathLike, **options: Any) -> None:
    """`log_model` into a folder, with no tracking store."""
    with _pyfunc_arguments(model, options) as arguments:
        mlflow.pyfunc.save_model(str(path), **arguments)


def load_model(model_uri: str) -> TableClassifier:
    """The Keras model inside a logged one, to monitor, explain or train further."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(mlflow.artifacts.download_artifacts(model_uri, dst_path=scratch))
        file = folder / "data" / _DATA_FOLDER / _KERAS_FILE
        if not file.is_file():
            raise InputError(
                f"{model_uri} holds no Keras model from keras_csvae.mlflow. To score with one that "
                "was logged from an ONNX file or from distil, use mlflow.pyfunc.load_model."
            )
        return loading.load_model(file)


@contextmanager
def _pyfunc_arguments(
    model: "Exportable | PathLike", options: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / _DATA_FOLDER
        folder.mkdir()
        _write_files(model, folder)
        arguments: dict[str, Any] = {
            "loader_module": pyfunc.__name__,
            "data_path": str(folder),
            # MLflow would enforce a signature's types, and refuse much that the scorer reads.
            "signature": False,
        }
        arguments |= options
        # The package is on no index, so an environment could not install it.
        arguments["code_paths"] = [
            str(Path(pyfunc.__file__).parent),
            *(options.get("code_paths") or []),
        ]
        if not options.keys() & {"pip_requirements", "conda_env"}:
            extra = arguments.pop("extra_pip_requirements", None) or []
            extra = [f"-r {extra}"] if isinstance(extra, str) else extra
            arguments["pip_requirements"] = [*_requirements(), *extra]
        yield arguments


def _write_files(model: "Exportable | PathLike", folder: Path) -> None:
    if isinstance(model, str | os.PathLike):
        Scorer(model)  # It refuses what it could not serve.
        shutil.copyfile(model, folder / pyfunc.ONNX_FILE)
        return
    # Export needs TensorFlow, which logging a fit's metrics does not.
    import_module("keras_csvae.export").to_onnx(model, folder / pyfunc.ONNX_FILE)
    if isinstance(keras_model := keras_model_of(model), TableClassifier):
        keras_model.save(folder / _KERAS_FILE)


def _requirements() -> list[str]:
    """The versions with which the file was checked."""
    pins = [f"{name}=={metadata.version(name)}" for name in SCORING_PACKAGES]
    # Otherwise MLflow adds its full package, which brings scikit-learn and bounds Arrow.
    return [f"mlflow-skinny=={mlflow.__version__}", *pins]
