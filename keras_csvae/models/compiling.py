"""What `compile` was given besides an optimizer: a loss, its weight and metrics."""

import inspect
import json
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import losses, metrics, ops

from csvae_core.errors import InputError, check_number
from keras_csvae.engine.backend import Tensor
from keras_csvae.losses import CostSensitiveCrossentropy, MeanCost
from keras_csvae.models.label_forms import LabelForm, known_form, tried_form
from keras_csvae.models.policy_cost import PolicyCost

LossLike: TypeAlias = str | losses.Loss | Callable[[Tensor, Tensor], Tensor]
_MEANS = ("sum_over_batch_size", "mean", "none", None)  # Reductions that leave it to the model.
# These treat each row alone, and their configs say all that they do.
_ROW_LOSSES = (
    *(losses.SparseCategoricalCrossentropy, losses.sparse_categorical_crossentropy),
    *(losses.CategoricalCrossentropy, losses.categorical_crossentropy),
    *(losses.CategoricalFocalCrossentropy, losses.categorical_focal_crossentropy),
    *(losses.BinaryCrossentropy, losses.binary_crossentropy),
    *(losses.BinaryFocalCrossentropy, losses.binary_focal_crossentropy),
    CostSensitiveCrossentropy,
)
# So do the configs of these. That of a `MeanMetricWrapper` has only its function's name.
_STOCK_METRICS = {MeanCost, *filter(inspect.isclass, vars(metrics).values())}
_STOCK_METRICS -= {metrics.MeanMetricWrapper}


class RunningMean(metrics.Metric):
    """Keras's `Mean` of scalars, in a quarter of the operations."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name, dtype="float32")
        self.sums = self.add_variable((2,), "zeros", name="sums")

    def update_state(self, value: Tensor, sample_weight: Tensor = 1.0) -> None:
        self.sums.assign(self.sums.value + ops.stack([value * sample_weight, sample_weight]))

    def result(self) -> Tensor:
        sums = self.sums.value
        return ops.divide_no_nan(sums[0], sums[1])


@dataclass
class UserMetric:
    metric: metrics.Metric
    is_weighted: bool
    form: LabelForm = LabelForm.INDICES


@dataclass
class CompileOptions:
    """It is no layer, so Keras saves none of the running totals in it with the model.

    Attributes:
        given: the arguments themselves, to be saved.
        terms: a tracker for each named part of the loss.
        cost: the mean cost of the model's decisions, once the classes are known.
        priced_by: the matrix and the policy that `cost` was built for.
    """

    given: dict[str, Any]
    terms: dict[str, RunningMean]
    uses_lbfgs: bool = False
    wants_stock_loop: bool = False
    cost: MeanCost | PolicyCost | None = None
    priced_by: tuple[object, ...] = ()
    optimized: list[int] = field(default_factory=list)  # The ids of the optimizer's variables.

    def __post_init__(self) -> None:
        loss = self.given.get("loss")
        self.loss = None if loss is None or loss == "auto" else losses.get(loss)
        if getattr(self.loss, "from_logits", False):
            raise InputError(
                "This model gives probabilities, so its loss must not set from_logits=True."
            )
        if getattr(self.loss, "reduction", _MEANS[0]) not in _MEANS:
            raise InputError("The loss is always a mean, so set no reduction; use loss_weights.")
        weights = self.given.get("loss_weights")
        weight: Any = (
            weights[0] if isinstance(weights, list | tuple) and len(weights) == 1 else weights
        )
        if weight is not None:
            check_number("loss_weights, which multiplies the classification loss,", weight)
        self.loss_weight = 1.0 if weight is None else float(weight)
        self._loss_form = LabelForm.INDICES
        self.users: list[UserMetric] = []
        for argument in ("metrics", "weighted_metrics"):
            for metric in map(_as_metric, keras.tree.flatten(self.given.get(argument) or [])):
                is_weighted = argument == "weighted_metrics"
                if is_weighted and metric.name in self.user_names():
                    metric.name = f"weighted_{metric.name}"
                self.users.append(UserMetric(metric, is_weighted))

    def build(self, cost: MeanCost | PolicyCost, classes: int) -> None:
        if self.loss is not None:
            self._loss_form = known_form(self.loss, classes) or tried_form(
                self._call_loss, _name_of(self.loss), classes
            )
        for user in self.users:
            metric = user.metric
            user.form = known_form(metric, classes) or tried_form(
                partial(_measure, metric), metric.name, classes
            )
            if not metric.variables:  # Some make them on first use, which a trace forbids.
                even = ops.full((2, classes), 1 / classes)
                _measure(metric, *user.form.arguments(ops.arange(2), even))
        self.cost = cost

    def _call_loss(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        function: Any = self.loss.call if isinstance(self.loss, losses.Loss) else self.loss
        return function(y_true, y_pred)

    def user_loss(self, labels: Tensor, probabilities: Tensor) -> Tensor:
        """The user's loss, [members, rows]. It sees all the members' rows as one batch."""
        flat = ops.reshape(labels, (-1,)), ops.reshape(probabilities, (-1, probabilities.shape[-1]))
        found = self._call_loss(*self._loss_form.arguments(*flat))
        if not len(found.shape):
            return found
        by_row = ops.mean(found, axis=list(range(1, len(found.shape)))) if found.ndim > 1 else found
        return ops.reshape(by_row, (probabilities.shape[0], -1))

    @property
    def loss_key(self) -> Hashable | None:
        """All that the loss's graph depends on, or None for a loss of the user's own making."""
        if self.loss is None:
            return (self.loss_weight,)
        if not isinstance(self.loss, losses.Loss):
            return (self.loss_weight, self.loss) if self.loss in _ROW_LOSSES else None
        return (self.loss_weight, _spelt(self.loss)) if type(self.loss) in _ROW_LOSSES else None

    @property
    def metrics_key(self) -> Hashable | None:
        """The same for the metrics."""
        if not all(type(user.metric) in _STOCK_METRICS for user in self.users):
            return None
        return tuple((_spelt(user.metric), user.is_weighted) for user in self.users)

    def user_names(self) -> list[str]:
        return [user.metric.name for user in self.users]

    def judges(self) -> list[metrics.Metric]:
        """The metrics of the calibrated probabilities."""
        users = [user.metric for user in self.users]
        is_replaced = self.cost is None or self.cost.name in self.user_names()
        return users if is_replaced else [self.cost, *users]


def _spelt(configured: losses.Loss | metrics.Metric) -> tuple[type, str]:
    return type(configured), json.dumps(configured.get_config(), default=repr)


def _name_of(judge: object) -> str:
    return str(getattr(judge, "name", None) or getattr(judge, "__name__", type(judge).__name__))


def _measure(metric: metrics.Metric, y_true: Tensor, y_pred: Tensor) -> Any:
    try:
        metric.update_state(y_true, y_pred, sample_weight=ops.ones(y_pred.shape[:1]))
        return keras.tree.map_structure(np.array, metric.result())
    finally:
        metric.reset_state()


def _as_metric(metric: Any) -> metrics.Metric:
    if metric in ("accuracy", "acc"):
        return metrics.SparseCategoricalAccuracy(name=metric)
    found = metrics.get(metric)
    if isinstance(found, metrics.Metric):
        return found
    return metrics.MeanMetricWrapper(partial(_for_each_row, found), name=_name_of(found))


def _for_each_row(function: Callable[..., Tensor], y_true: Tensor, y_pred: Tensor) -> Tensor:
    """A function that gives one number for a batch gives it to each row, so rows can be weighed."""
    found = ops.cast(function(y_true, y_pred), "float32")
    return found if len(found.shape) else found + ops.zeros_like(y_pred[:, 0])
