"""What the package raises and warns with."""

import itertools
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

_OWN_FOLDERS = tuple(
    f"{Path(__file__).parents[1] / package}{os.sep}" for package in ("csvae_core", "keras_csvae")
)
_intercepts: ContextVar[Callable[[str], bool]] = ContextVar("intercepts", default=lambda _: False)


class InputError(ValueError):
    """A table, file or setting cannot be used. The message says why and what to do."""


class NotFittedError(InputError, AttributeError):
    """The model has yet to learn what was asked of it."""


class DivergedError(RuntimeError):
    """Training produced weights that are not finite."""


class ExportError(RuntimeError):
    """An exported file did not answer as the model does, so it was not kept."""


class ForkError(RuntimeError):
    """The process was forked after TensorFlow or JAX had started, so neither can run in it."""


class DataWarning(UserWarning):
    """The call succeeded, but something about the data or costs deserves a look."""


def warn(message: str) -> None:
    """Warn from the user's own line, not from inside the package."""
    if _intercepts.get()(message):
        return
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    inside = itertools.takewhile(lambda file: file.startswith(_OWN_FOLDERS), files)
    warnings.warn(message, DataWarning, stacklevel=len(list(inside)) + 1)


@contextmanager
def _intercepted(intercepts: Callable[[str], bool]) -> Iterator[None]:
    """For this thread alone. Python's own way of catching warnings is not safe among threads."""
    outer = _intercepts.get()
    token = _intercepts.set(lambda message: intercepts(message) or outer(message))
    try:
        yield
    finally:
        _intercepts.reset(token)


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Keep the block's warnings about the data, in place of raising them."""
    messages: list[str] = []

    def keep(message: str) -> bool:
        messages.append(message)
        return True

    with _intercepted(keep):
        yield messages


def each_warning_once() -> AbstractContextManager[None]:
    """Every fold would say the same about the data."""
    said: set[str] = set()

    def is_repeated(message: str) -> bool:
        was_said = message in said
        said.add(message)
        return was_said

    return _intercepted(is_repeated)


def listing(values: Iterable[Any], most: int = 8) -> str:
    """Quote values for a message, cutting long lists and long values short."""
    items = [v.item() if isinstance(v, np.generic) else v for v in values]
    shown = ", ".join(repr(v[:60] if isinstance(v, str) else v) for v in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def check_number(
    name: str,
    value: Any,
    low: float = 0,
    high: float = np.inf,
    *,
    whole: bool = False,
    many: bool = False,
) -> None:
    """Refuse a setting that is not a number (with `many`, or a list) with low <= value < high."""
    array = np.asarray(value)
    if (
        array.ndim > many
        or array.dtype.kind not in ("iu" if whole else "iuf")
        or not np.all((low <= array) & (array < high))
    ):
        kind = "a whole number" if whole else "a number"
        limit = "" if high == np.inf else f" and below {high:g}"
        raise InputError(f"{name} must be {kind} of at least {low:g}{limit}, not {value!r}.")


def check_choice(name: str, value: Any, choices: Iterable[Any]) -> None:
    if value not in list(choices):
        raise InputError(f"{name} must be one of {listing(choices, 20)}, not {value!r}.")
