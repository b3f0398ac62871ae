"""A cost-sensitive loss and metric for any Keras classifier."""

from collections.abc import Mapping
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from csvae_core.costs import CostMatrix, Costs, as_costs
from csvae_core.errors import InputError, check_number, listing
from keras_csvae import internals
from keras_csvae.engine.backend import Tensor


def cost_weights(costs: CostMatrix, alpha: float | None, low: float = 1.0) -> np.ndarray:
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


def _fixed_costs(costs: Costs) -> CostMatrix:
    matrix = as_costs(costs)
    if isinstance(matrix, str):
        raise InputError(f"{matrix!r} needs the labels: pass CostMatrix.{matrix}(y).")
    return matrix


def _by_class(
    y_true: Tensor, y_pred: Tensor, costs: CostMatrix, from_logits: bool
) -> tuple[Tensor, Tensor]:
    """One-hot labels and an output for each class, from any of Keras's forms of either."""
    y_true, y_pred = ops.convert_to_tensor(y_true), ops.convert_to_tensor(y_pred, "float32")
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
        y_true = ops.one_hot(ops.cast(y_true, "int32"), classes, dtype="float32")
    return ops.cast(y_true, "float32"), y_pred


def _one_hot_maximum(scores: Tensor) -> Tensor:
    return ops.one_hot(ops.argmax(scores, axis=-1), scores.shape[-1], dtype="float32")


@keras.saving.register_keras_serializable(package="keras_csvae")
class CostSensitiveCrossentropy(keras.losses.Loss):
    """psi * cross-entropy * w[true, predicted], the last term of the paper's equation 9.

    `predicted` is the most probable class. w is 1 on the diagonal, so a right answer still has a
    gradient, and the cost elsewhere; given `alpha`, it is low * alpha**level instead. Outputs
    [rows, classes] follow `costs.classes`, which are sorted. Labels are indices or one-hot rows.

    Args:
        weights: w itself. For outputs [members, rows, classes] it may be a tensor
            [members, true, predicted], and `psi` one of [members, 1].

    Examples:
        >>> loss = CostSensitiveCrossentropy([[0, 1], [4, 0]], psi=2)
        >>> round(float(loss([1], [[0.8, 0.2]])), 3)
        12.876
    """

    def __init__(
        self,
        costs: Costs,
        *,
        psi: Tensor = 1.0,
        alpha: float | None = None,
        low: float = 1.0,
        weights: Tensor | None = None,
        from_logits: bool = False,
        reduction: str | None = "sum_over_batch_size",
        name: str = "cost_sensitive_crossentropy",
    ) -> None:
        super().__init__(name=name, reduction=reduction, dtype="float32")
        if weights is None:
            check_number("psi", psi)
        self.costs = _fixed_costs(costs)
        self.psi, self.alpha, self.low, self.from_logits = psi, alpha, low, from_logits
        self._given_weights = weights
        self.weights = cost_weights(self.costs, alpha, low) if weights is None else weights

    @classmethod
    def of_members(cls, costs: Costs, hyperparameters: Mapping[str, Tensor]) -> Self:
        """On logits [members, rows, classes], with each member's own psi and w."""
        psi, weights = hyperparameters["psi"], hyperparameters["cost_weights"]
        return cls(costs, psi=psi, weights=weights, from_logits=True)

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Tensor:
        # Keras would read a plain list as a structure of several outputs.
        y_true, y_pred = (np.asarray(y) if isinstance(y, list) else y for y in (y_true, y_pred))
        return super().__call__(y_true, y_pred, sample_weight)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        one_hot, outputs = _by_class(y_true, y_pred, self.costs, self.from_logits)
        if self.from_logits:
            crossentropy = -ops.sum(one_hot * ops.log_softmax(outputs), axis=-1)
        elif y_pred.shape[-1] == outputs.shape[-1] and len(y_pred.shape) > 1:
            # Keras finds a softmax's logits, whose gradient survives where it underflows.
            crossentropy = ops.categorical_crossentropy(one_hot, outputs)
        else:
            crossentropy = -ops.sum(one_hot * ops.log(outputs + 1e-30), axis=-1)
        return crossentropy * self.row_weights(one_hot, outputs)

    def row_weights(self, one_hot: Tensor, outputs: Tensor) -> Tensor:
        """psi * w[true, predicted] for each row. It carries no gradient."""
        of_truth = ops.matmul(one_hot, ops.convert_to_tensor(self.weights, "float32"))
        return ops.sum(of_truth * _one_hot_maximum(outputs), axis=-1) * self.psi

    def get_config(self) -> dict[str, Any]:
        names = ("psi", "alpha", "low", "from_logits", "reduction", "name")
        config = {"costs": self.costs.get_config()} | {name: getattr(self, name) for name in names}
        if self._given_weights is not None:
            config["weights"] = np.asarray(self._given_weights).tolist()
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        options = dict(config)
        return cls(CostMatrix.from_config(options.pop("costs")), **options)


@keras.saving.register_keras_serializable(package="keras_csvae")
class MeanCost(keras.metrics.Metric):
    """The mean cost of deciding by least expected cost, or by the most probable class.

    It takes the same labels and outputs as `CostSensitiveCrossentropy`. `EarlyStopping` and
    `ModelCheckpoint` know that lower is better.

    Attributes:
        confusion: the weight of the rows so far, [true, decided].

    Examples:
        >>> float(MeanCost([[0, 1], [4, 0]])([1, 1], [[0.9, 0.1], [0.7, 0.3]]))
        2.0
    """

    def __init__(
        self,
        costs: Costs,
        *,
        most_probable: bool = False,
        from_logits: bool = False,
        name: str = "cost",
    ) -> None:
        super().__init__(name=name, dtype="float32")
        self.costs = _fixed_costs(costs)
        self.most_probable, self.from_logits = most_probable, from_logits
        self.confusion = self.add_variable(self.costs.values.shape, "zeros", name="confusion")
        internals.mark_lower_is_better(self)

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        one_hot, scores = _by_class(y_true, y_pred, self.costs, self.from_logits)
        if not self.most_probable:
            probabilities = ops.softmax(scores) if self.from_logits else scores
            scores = -ops.matmul(probabilities, self.costs.values.astype(np.float32))
        one_hot, decided = (
            ops.reshape(rows, (-1, rows.shape[-1])) for rows in (one_hot, _one_hot_maximum(scores))
        )
        if sample_weight is not None:
            one_hot = one_hot * ops.reshape(ops.cast(sample_weight, "float32"), (-1, 1))
        self.confusion.assign_add(ops.matmul(ops.transpose(one_hot), decided))

    def result(self) -> Tensor:
        paid = ops.sum(self.confusion * self.costs.values.astype(np.float32))
        return ops.divide_no_nan(paid, ops.sum(self.confusion))

    def get_config(self) -> dict[str, Any]:
        names = ("most_probable", "from_logits", "name")
        return {"costs": self.costs.get_config()} | {name: getattr(self, name) for name in names}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        options = dict(config)
        return cls(CostMatrix.from_config(options.pop("costs")), **options)
