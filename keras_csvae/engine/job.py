"""One ensemble to train, and all that the engine asks of a model."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import keras
import numpy as np
from scipy.special import entr

from keras_csvae.engine.backend import Tensor
from keras_csvae.engine.calibration import Calibration
from keras_csvae.engine.feed import Arrays, Feed
from keras_csvae.engine.schedule import Schedule

_OPEN_ENDED = 10**9


class Trainable(Protocol):
    """A model as the engine sees it."""

    @property
    def program_key(self) -> Hashable | None:
        """Equal for models whose graphs differ only in the values of their weights.

        A key also promises that every weight has a leading member axis, or one of length 1, and
        that members never meet. Without one, the model is traced afresh and trained in one piece.
        """

    @property
    def graph_variables(self) -> list[keras.Variable]:
        """Every variable that a call may read or update."""

    def member_logits(self, inputs: dict[str, Tensor]) -> Tensor:
        """Uncalibrated logits, [members, rows, classes], without noise."""


@dataclass(frozen=True)
class Stage:
    """Some weights, and the loss that they are trained on.

    Attributes:
        key: all that the loss depends on besides the model's key, or None if that is not known.
        loss: of (x, y, sample_weight, training). Its value is the members' mean, and its gradient
            that of their sum.
        trackers: the metrics that `loss` updates.
    """

    key: Hashable | None
    weights: Sequence[keras.Variable]
    loss: Callable[[dict[str, Tensor], Tensor, Tensor, bool], Tensor]
    epochs: int
    trackers: Sequence[keras.metrics.Metric] = ()


class Review(NamedTuple):
    """How some weights did on the held-out rows."""

    calibration: Calibration
    log_loss: float
    logits: np.ndarray  # Out of fold, for `Folds.judged`.

    @property
    def probabilities(self) -> np.ndarray:
        return self.calibration.probabilities(self.logits)


class Snapshot(NamedTuple):
    """All that training changes in one job."""

    weights: np.ndarray
    state: list[np.ndarray]


class Checkpoint(NamedTuple):
    epoch: int
    review: Review
    snapshot: Snapshot


@dataclass
class Job:
    """An ensemble in training. It starts from the model's weights; many jobs may share a model.

    Attributes:
        stages: any pretraining, then the supervised training.
        hyperparameters: each with a leading member axis.
        solver: as in the settings, or "keras" for a Keras optimizer.
        optimizer: holds the state of the supervised training between fits, if that is wanted.
        deadline: by `time.monotonic`.
    """

    model: Trainable
    feed: Feed
    stages: Sequence[Stage]
    hyperparameters: Arrays
    solver: str
    learning_rate: float
    weight_decay: float
    optimizer: keras.optimizers.Optimizer | None = None
    deadline: float = math.inf

    latest: Review | None = field(default=None, init=False)
    best: Checkpoint | None = field(default=None, init=False)
    diverged: bool = field(default=False, init=False)
    stopped: bool = field(default=False, init=False)
    lbfgs_messages: list[str] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        feed, constant_loss = self.feed, None
        if feed.follows_loss:
            totals = np.bincount(feed.folds.judged.labels, feed.folds.judged.weights)
            constant_loss = float(entr(totals / totals.sum()).sum())
        passes = feed.blocks_per_epoch / len(feed.blocks)
        self.schedule = Schedule(feed.epochs, feed.steps, passes, constant_loss, self.deadline)

    @property
    def scheduled_steps(self) -> int:
        """Over how many the rate is at first planned to fall to 0. With 0, it is constant."""
        if self.solver not in ("muon", "adamw"):
            return 0
        return _OPEN_ENDED if self.feed.follows_loss else self.feed.epochs * self.feed.steps

    @property
    def members(self) -> int:
        return len(self.feed.folds.held_out)

    @property
    def calibrates(self) -> bool:
        return self.feed.hold_out and len(self.feed.folds.judged) > 0

    @property
    def calibration(self) -> Calibration:
        """That of the best epoch."""
        if self.best is None:
            return Calibration.identity(len(self.feed.class_shares))
        return self.best.review.calibration

    @property
    def is_hopeless(self) -> bool:
        """Weights can blow up and stay finite; then no calibration can rescue the log loss."""
        no_skill = math.log(len(self.feed.class_shares))
        return self.best is not None and self.best.review.log_loss > 2 * no_skill + 2

    def review(self, logits: np.ndarray, start: Calibration) -> Review:
        judged = self.feed.folds.judged
        return Review(*start.refit(logits, judged.labels, judged.weights), logits)

    def end_epoch(self, epoch: int, logits: np.ndarray, snapshot: Callable[[], Snapshot]) -> None:
        """Calibrate on this epoch's out-of-fold logits, and keep the epoch if it is the best."""
        if not np.isfinite(logits).all():
            self.diverged = self.stopped = True
            return
        start = self.latest.calibration if self.latest else self.calibration
        self.latest = review = self.review(logits, start)
        if self.best is None or review.log_loss < self.best.review.log_loss:
            self.best = Checkpoint(epoch, review, snapshot())
        self.stopped |= self.schedule.end_epoch(epoch, review.log_loss)
