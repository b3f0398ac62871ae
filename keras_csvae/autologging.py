"""Where MLflow's autologging meets this package. Nothing happens unless a program imports MLflow.

MLflow patches the `fit` of Keras and of scikit-learn's own classes. So it misses our fits, and
would log the small scikit-learn models that are fitted inside them.
"""

import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from importlib import import_module
from typing import ParamSpec, TypeVar

from csvae_core.errors import warn

_UTILITIES = "mlflow.utils.autologging_utils"
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def logged(*flavors: str) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Log a `fit` that takes `callbacks`, while one of these flavors is autologging."""

    def decorate(fit: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @wraps(fit)
        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            if not (enabled := list(filter(_is_enabled, flavors))):
                return fit(*args, **kwargs)
            try:
                fits = import_module("keras_csvae.mlflow.fits")
            except ImportError as error:
                warn(f"This MLflow cannot log the fit ({error}). Install keras-csvae[mlflow].")
                return fit(*args, **kwargs)
            return fits.fit_and_log(enabled, fit, args, kwargs)

        return call

    return decorate


def unlogged(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Hide a function's scikit-learn fits from autologging."""

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if not _is_enabled("sklearn"):
            return function(*args, **kwargs)
        with _PAUSE:
            return function(*args, **kwargs)

    return call


def _is_enabled(flavor: str) -> bool:
    utilities = sys.modules.get(_UTILITIES)
    return utilities is not None and not utilities.autologging_is_disabled(flavor)


def is_paused() -> bool:
    """Whether all flavors are, as inside MLflow's `disable_autologging`."""
    return getattr(sys.modules[_UTILITIES], "_AUTOLOGGING_GLOBALLY_DISABLED", False)


class _Pause:
    """MLflow has one switch for all threads, so the last to leave turns it back on."""

    def __init__(self) -> None:
        self._lock, self._switch, self._inside = threading.Lock(), ExitStack(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not is_paused():
                self._switch.enter_context(sys.modules[_UTILITIES].disable_autologging())
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._switch.close()


_PAUSE = _Pause()
