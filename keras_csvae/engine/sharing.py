"""Sharing this machine's GPUs among workers."""

import threading
from contextlib import AbstractContextManager, nullcontext

import keras

from keras_csvae.engine import backend

_accelerator = threading.RLock()


def gpu_count() -> int:
    return len(keras.distribution.list_devices("gpu")) if backend.accelerator_bytes() else 0


def device_turn() -> AbstractContextManager[object]:
    """A wave is sized to fill a GPU, so a worker's threads take turns at it."""
    return _accelerator if backend.accelerator_bytes() else nullcontext()
