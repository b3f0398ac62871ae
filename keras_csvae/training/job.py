"""One ensemble to train: its weights as arrays, its batches, and the best epoch so far."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import keras
import numpy as np

from keras_csvae.costs import CostMatrix
from keras_csvae.tables.rows import Rows
from keras_csvae.training.backend import Tensor
from keras_csvae.training.calibration import Calibration
from keras_csvae.training.feed import Feed

_PATIENCE, _WORSENING = 12, 1.1


class Network(Protocol):
    """What the engine asks of a model. Its methods must work for any number of members."""

    costs: CostMatrix

    @property
    def blueprint(self) -> Hashable:
        """Equal for models whose graphs differ only in the values of their weights."""

    def member_weights(self) -> list[keras.Variable]:
        """The weights whose first axis is the members, or 1 if all share them."""

    def member_logits(self, inputs: dict[str, Tensor]) -> Tensor:
        """Uncalibrated logits, [members, rows, classes], without noise."""

    def main_stage(self) -> "Stage":
        """The supervised training."""

    def pretraining_stages(self) -> list["Stage"]:
        """What is trained first, in order, without labels."""


@dataclass(frozen=True)
class Stage:
    """Some weights, and the loss they are trained on, as named terms averaged over members."""

    name: str
    weights: Sequence[keras.Variable]
    names: tuple[str, ...]
    terms: Callable[..., dict[str, Tensor]]  # Of (x, y, sample_weight, training=True).


@dataclass(frozen=True)
class Checkpoint:
    epoch: int
    log_loss: float
    calibration: Calibration
    logits: np.ndarray  # Out of fold, for `Job.judged`.
    weights: np.ndarray  # [members, trained parameters]


@dataclass
class Job:
    """An ensemble in training. `model` gives it a shape; many jobs may share a model and a feed."""

    model: Any  # A `Network`.
    feed: Feed
    values: list[np.ndarray]  # One for each of the model's member weights.
    learning_rate: float
    weight_decay: float
    solver: str
    pretrain_epochs: int = 0
    best: Checkpoint | None = None
    diverged: bool = False
    stopped: bool = False
    notes: list[str] = field(default_factory=list)  # Why each member's L-BFGS ended.

    def __post_init__(self) -> None:
        folds = self.feed.folds
        self._bad_epochs = 0
        self.members = len(folds.held_out)
        self.judged: Rows = folds.judged
        self.calibrates = self.feed.hold_out and len(self.judged) > 0
        self.calibration = Calibration.identity(len(self.feed.class_shares))

    @property
    def is_hopeless(self) -> bool:
        """Weights can blow up and stay finite; then no calibration can rescue the log loss."""
        return (
            self.best is not None
            and self.best.log_loss > 2 * math.log(len(self.calibration.offsets)) + 2
        )

    def review(
        self, epoch: int, logits: np.ndarray, weights: Callable[[], np.ndarray]
    ) -> dict[str, float]:
        """Calibrate on this epoch's out-of-fold logits, and remember it if it is the best."""
        if not np.isfinite(logits).all():
            self.diverged = self.stopped = True
            return {"oof_log_loss": np.nan, "oof_cost": np.nan}
        labels, row_weights = self.judged.labels, self.judged.weights
        self.calibration, log_loss = self.calibration.refit(logits, labels, row_weights)
        if self.best is None or log_loss < self.best.log_loss:
            self.best = Checkpoint(epoch, log_loss, self.calibration, logits, weights())
        # A high learning rate makes the loss jump about, so only a long, clear rise stops a fit.
        self._bad_epochs = (self._bad_epochs + 1) * (log_loss > self.best.log_loss * _WORSENING)
        self.stopped |= self.feed.stops_early and self._bad_epochs >= _PATIENCE
        costs = self.model.costs
        decisions = costs.expected(self.calibration.probabilities(logits)).argmin(axis=1)
        cost = np.average(costs.values[labels, decisions], weights=row_weights)
        return {"oof_log_loss": log_loss, "oof_cost": float(cost)}
