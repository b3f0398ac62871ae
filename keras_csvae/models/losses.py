"""A cost-sensitive loss and metric for any Keras classifier."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_csvae.costs import CostMatrix, as_costs
from keras_csvae.errors import InputError, check_number, listing
from keras_csvae.training.backend import Tensor


def emphasis(costs: CostMatrix, alpha: float | None, low: float = 1.0) -> np.ndarray:
    """The training weights w[true, predicted]: 1 for a right answer, else low * alpha**level.

    With `alpha=None` a mistake weighs what it costs, as in the paper's equation 9.
    """
    mistakes = costs.values if alpha is None else low * alpha**costs.levels
    weights = np.where(np.eye(len(mistakes), dtype=bool), 1.0, mistakes)
    if (weights < 0).any():
        raise InputError(
            "A negative cost cannot weigh a loss. Set alpha, to weigh by level instead."
        )
    return weights


def weight_of_answer(weights: Tensor, truth: Tensor, scores: Tensor) -> Tensor:
    """w[true, top-scoring class] for each row, from one-hot `truth`. It carries no gradient."""
    answer = ops.one_hot(ops.argmax(scores, axis=-1), scores.shape[-1], dtype="float32")
    return ops.sum(ops.matmul(truth, weights) * answer, axis=-1)


def _fixed_costs(costs: Any) -> CostMatrix:
    costs = as_costs(costs)
    if isinstance(costs, str):
        raise InputError(f"{costs!r} needs the labels: pass CostMatrix.{costs}(y).")
    return costs


def _rows(
    y_true: Tensor, y_pred: Tensor, costs: CostMatrix, from_logits: bool
) -> tuple[Tensor, Tensor]:
    """One-hot truth and log probabilities, from any of Keras's forms of labels and outputs."""
    y_true, y_pred = ops.convert_to_tensor(y_true), ops.cast(y_pred, "float32")
    classes = len(costs.classes)
    if len(y_pred.shape) == 1:
        y_pred = y_pred[:, None]
    if y_pred.shape[-1] == 1 and classes == 2:  # A single sigmoid unit.
        y_pred = ops.concatenate([0 * y_pred if from_logits else 1 - y_pred, y_pred], axis=-1)
    if y_pred.shape[-1] != classes:
        raise InputError(
            f"The model has {y_pred.shape[-1]} outputs for the classes {listing(costs.classes)}."
        )
    if len(y_true.shape) == len(y_pred.shape) and y_true.shape[-1] == 1:
        y_true = y_true[..., 0]
    if len(y_true.shape) < len(y_pred.shape):
        y_true = ops.one_hot(ops.cast(y_true, "int32"), classes)
    # Keras's softmax keeps its logits, whose gradient survives where a probability underflows.
    logits = y_pred if from_logits else getattr(y_pred, "_keras_logits", None)
    logs = ops.log(y_pred + 1e-30) if logits is None else ops.log_softmax(logits)
    return ops.cast(y_true, "float32"), logs


@keras.saving.register_keras_serializable(package="keras_csvae")
class CostSensitiveCrossentropy(keras.losses.Loss):
    """psi * cross-entropy * w[true, predicted], the last term of the paper's equation 9.

    `predicted` is the most probable class. w is 1 on the diagonal, so a right answer still has a
    gradient, and the cost elsewhere; given `alpha`, it is low * alpha**level instead. Outputs
    [rows, classes] follow `costs.classes`, which are sorted. Labels are indices or one-hot rows.

    >>> loss = CostSensitiveCrossentropy([[0, 1], [4, 0]], psi=2)
    >>> round(float(loss([1], [[0.8, 0.2]])), 3)
    12.876
    """

    def __init__(
        self,
        costs: Any,
        *,
        psi: float = 1.0,
        alpha: float | None = None,
        low: float = 1.0,
        from_logits: bool = False,
        reduction: str | None = "sum_over_batch_size",
        name: str = "cost_sensitive_crossentropy",
    ) -> None:
        super().__init__(name=name, reduction=reduction, dtype="float32")
        check_number("psi", psi)
        self.costs = _fixed_costs(costs)
        self.psi, self.alpha, self.low, self.from_logits = psi, alpha, low, from_logits
        self._weights = emphasis(self.costs, alpha, low).astype(np.float32)

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Tensor:
        # Keras would read a plain list as a structure of several outputs.
        y_true, y_pred = (np.asarray(y) if isinstance(y, list) else y for y in (y_true, y_pred))
        return super().__call__(y_true, y_pred, sample_weight)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        truth, logs = _rows(y_true, y_pred, self.costs, self.from_logits)
        return (
            -self.psi
            * ops.sum(truth * logs, axis=-1)
            * weight_of_answer(self._weights, truth, logs)
        )

    def get_config(self) -> dict[str, Any]:
        names = ("psi", "alpha", "low", "from_logits", "reduction", "name")
        return {"costs": self.costs.get_config()} | {name: getattr(self, name) for name in names}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "CostSensitiveCrossentropy":
        settings = dict(config)
        return cls(CostMatrix.from_config(settings.pop("costs")), **settings)


@keras.saving.register_keras_serializable(package="keras_csvae")
class MeanCost(keras.metrics.Mean):
    """The mean cost of deciding by least expected cost, or by the most probable class.

    It takes the same labels and outputs as `CostSensitiveCrossentropy`. `EarlyStopping` and
    `ModelCheckpoint` know that lower is better.

    >>> float(MeanCost([[0, 1], [4, 0]])([1, 1], [[0.9, 0.1], [0.7, 0.3]]))
    2.0
    """

    def __init__(
        self,
        costs: Any,
        *,
        most_probable: bool = False,
        from_logits: bool = False,
        name: str = "cost",
    ) -> None:
        super().__init__(name=name, dtype="float32")
        self.costs = _fixed_costs(costs)
        self.most_probable, self.from_logits = most_probable, from_logits
        self._direction = "down"

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        truth, logs = _rows(y_true, ops.convert_to_tensor(y_pred), self.costs, self.from_logits)
        values = self.costs.values.astype(np.float32)
        scores = logs if self.most_probable else -ops.matmul(ops.exp(logs), values)
        super().update_state(weight_of_answer(values, truth, scores), sample_weight)

    def get_config(self) -> dict[str, Any]:
        names = ("most_probable", "from_logits", "name")
        return {"costs": self.costs.get_config()} | {name: getattr(self, name) for name in names}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "MeanCost":
        settings = dict(config)
        return cls(CostMatrix.from_config(settings.pop("costs")), **settings)
