"""Logging one fit, as MLflow's autologging is set up to."""

import inspect
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from numbers import Real
from typing import Any, TypeVar

import keras
import mlflow
from mlflow.keras.callback import MlflowCallback
from mlflow.utils.autologging_utils import get_autologging_config
from mlflow.utils.autologging_utils.safety import _AutologgingSessionManager

from keras_csvae.autologging import is_paused
from keras_csvae.estimators import TableEstimator, keras_model_of
from keras_csvae.mlflow.flavor import log_model
from keras_csvae.models.callbacks import is_mlflow_callback
from keras_csvae.models.classifier import TableClassifier
from keras_csvae.settings import Role

Result = TypeVar("Result")
# Of `fit`'s arguments, these hold no rows.
_LOGGED_ARGUMENTS = (
    *("epochs", "batch_size", "steps_per_epoch", "initial_epoch", "shuffle", "class_weight"),
    *("validation_split", "validation_steps", "validation_freq"),
)
_is_inside_fit = ContextVar("is_inside_fit", default=False)
_logger = logging.getLogger("mlflow.keras_csvae")


def fit_and_log(
    flavors: Sequence[str],
    fit: Callable[..., Result],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Result:
    """Call `fit`, in a run if one of these enabled flavors wants it. No logging error stops it."""
    flavor = next(filter(_wants_fit, flavors), None)
    if flavor is None:
        return fit(*args, **kwargs)
    call = inspect.signature(fit).bind(*args, **kwargs)
    fitted = call.args[0]
    with ExitStack() as stack:
        stack.callback(_is_inside_fit.reset, _is_inside_fit.set(True))
        is_logging = False
        with _failure_as_warning(flavor, "the fit"):
            if mlflow.active_run() is None:
                tags = get_autologging_config(flavor, "extra_tags") or {}
                stack.enter_context(mlflow.start_run(tags=tags | {"mlflow.autologging": flavor}))
            call.arguments["callbacks"] = _with_logger(flavor, call.arguments.get("callbacks"))
            is_logging = True
        if is_logging:
            with _failure_as_warning(flavor, "the parameters"):
                mlflow.log_params(_parameters(fitted, call.arguments))
        result = fit(*call.args, **call.kwargs)
        if is_logging:
            _log_outcome(flavor, keras_model_of(fitted))
        return result


def _wants_fit(flavor: str) -> bool:
    # An estimator's fit, or a Pipeline's or a search's, speaks for all those inside it.
    if is_paused() or _is_inside_fit.get() or _AutologgingSessionManager.active_session():
        return False
    return not (get_autologging_config(flavor, "exclusive") and mlflow.active_run())


@contextmanager
def _failure_as_warning(flavor: str, what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not get_autologging_config(flavor, "silent"):
            _logger.warning("Autologging could not log %s: %s", what, error)


def _with_logger(
    flavor: str, given: Sequence[keras.callbacks.Callback] | keras.callbacks.CallbackList | None
) -> list[keras.callbacks.Callback]:
    if isinstance(given, keras.callbacks.CallbackList):
        given = given.callbacks
    callbacks = keras.tree.flatten(given) if given else []
    if any(map(is_mlflow_callback, callbacks)):
        return callbacks
    steps = get_autologging_config(flavor, "log_every_n_steps")
    if steps is None and not get_autologging_config(flavor, "log_every_epoch", True):
        return callbacks
    logger = MlflowCallback(log_every_epoch=steps is None, log_every_n_steps=steps)
    logger.reads_only_logs = steps is None
    return [*callbacks, logger]


def _parameters(
    fitted: TableClassifier | TableEstimator, arguments: Mapping[str, Any]
) -> dict[str, object]:
    if isinstance(fitted, TableEstimator):
        own = fitted.get_params(deep=False)
    else:
        settings = fitted.settings.with_role(*Role)
        own = settings | {"costs": fitted.given_costs, "seed": fitted.given_seed}
    given = {name: arguments[name] for name in _LOGGED_ARGUMENTS if arguments.get(name) is not None}
    return own | given | {"model": type(fitted).__name__}


def _log_outcome(flavor: str, model: TableClassifier) -> None:
    with _failure_as_warning(flavor, "the metrics"):
        mlflow.flush_async_logging()
        # The last epoch's metrics need not be those of the epoch that was kept.
        summary = model.training_summary or {}
        mlflow.log_metrics(
            {f"final_{name}": float(v) for name, v in summary.items() if isinstance(v, Real)}
        )
    if get_autologging_config(flavor, "log_models", True):
        with _failure_as_warning(flavor, "the model"):
            registered = get_autologging_config(flavor, "registered_model_name")
            log_model(model, registered_model_name=registered)
