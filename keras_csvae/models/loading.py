"""Opening a saved model, with one clear line for a file that cannot be trusted."""

import json
import zipfile
from pathlib import Path

import keras

from csvae_core.errors import InputError
from csvae_core.files import PathLike
from keras_csvae.models.classifier import TableClassifier
from keras_csvae.models.saving import check_version

_FAULTS = (zipfile.BadZipFile, OSError, LookupError, ValueError, TypeError, AttributeError)


def load_model(path: PathLike, *, compile: bool = True) -> TableClassifier:
    """`keras.saving.load_model` in safe mode, with one clear line for a file that is not ours."""
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}.")
    if Path(path).suffix.lower() == ".onnx":
        raise InputError(f"{path} is an exported file. This needs the .keras file that it is from.")
    try:
        with zipfile.ZipFile(path) as archive:
            saved = json.loads(archive.read("config.json"))
            damaged = archive.testzip()
        if damaged or "format_version" not in saved["config"]:
            fault = "damaged" if damaged else "a Keras model, but not one from keras-csvae"
            raise InputError(f"{path} is {fault}.")
        check_version(saved["config"])
        return keras.saving.load_model(Path(path).resolve(), compile=compile, safe_mode=True)
    except InputError:
        raise
    except _FAULTS as error:
        cause = str(error).split("\n")[0][:120]
        raise InputError(
            f"{path} is not a whole keras-csvae model; it may be cut short or damaged ({cause})."
        ) from error
