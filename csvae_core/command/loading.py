"""Loading the parts of the command that need Keras, which a scoring install lacks."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

from csvae_core.errors import InputError


def import_quietly(module: str, purpose: str) -> ModuleType:
    """`purpose` says what needs the module, in words that begin a sentence."""
    try:
        with _native_notices_hidden():
            return import_module(module)
    except ModuleNotFoundError as error:
        if error.name != "keras_csvae":
            raise
        raise InputError(
            f"{purpose} needs the whole of keras-csvae. This is its scoring install, which "
            "predicts with ONNX files."
        ) from None


@contextmanager
def _native_notices_hidden() -> Iterator[None]:
    """TensorFlow writes some start-up notices before it reads its own log level."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    saved = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)
