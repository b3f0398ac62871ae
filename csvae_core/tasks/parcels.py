"""What crosses between processes. All of it is bytes, so that only a task's own thread loads Keras.

A scheduler never opens them, and a worker can be given its GPU first.
"""

import pickle
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import sklearn

from csvae_core.errors import InputError, collected_warnings, warn

_KEPT = 2  # So that two searches can share the workers without evicting each other.
_opened: dict[str, "_Contents"] = {}
_opening = threading.Lock()


class _Contents(NamedTuple):
    shared: object
    sklearn_config: dict[str, object]


def _version() -> str:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version("keras-csvae")
    return "unknown"


def pack_shared(shared: object) -> np.ndarray:
    """As an array, which joblib maps into its processes' memory instead of copying it."""
    return np.frombuffer(cloudpickle.dumps(_Contents(shared, sklearn.get_config())), np.uint8)


def pack_call(call: Callable[..., object]) -> bytes:
    return pickle.dumps((_version(), cloudpickle.dumps(call)))


def run_call(packed: bytes, name: str, shared: np.ndarray | Callable[[str], np.ndarray]) -> bytes:
    """On a worker: make the call with the shared object, which is fetched and unpacked once."""
    version, call = pickle.loads(packed)
    if version != _version() and "unknown" not in (version, _version()):
        raise InputError(
            f"A worker has keras-csvae {_version()}, and this program has {version}. "
            "Install the same version on both."
        )
    with _opening:
        contents = _opened.pop(name, None)
        if contents is None:
            contents = _unpickled((shared(name) if callable(shared) else shared).data)
        _opened[name] = contents
        if len(_opened) > _KEPT:
            del _opened[next(iter(_opened))]
    with sklearn.config_context(**contents.sklearn_config), collected_warnings() as messages:
        result = _unpickled(call)(contents.shared)
    return bytes(cloudpickle.dumps((result, messages)))


def _unpickled(packed: bytes | memoryview) -> Any:
    try:
        return pickle.loads(packed)
    except ModuleNotFoundError as error:
        raise InputError(
            f"A worker cannot import {error.name!r}. Install it there, or define what it holds "
            "in the script that you run."
        ) from error


def unpack_result(packed: bytes) -> object:
    """What the call returned. Its warnings about the data are raised here."""
    result, messages = pickle.loads(packed)
    for message in messages:
        warn(message)
    return result


def forget(name: str) -> None:
    _opened.pop(name, None)
