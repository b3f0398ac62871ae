"""Stopping a trial that lags far behind the search's first one.

Only the first trial sets the bar, so no result depends on which worker ran what, or when.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from keras_csvae.engine.driver import HeldOutLogits, Observer
from keras_csvae.engine.job import Job
from keras_csvae.engine.loop import Logs, Solver
from keras_csvae.engine.wave import Wave

_FEWEST_EPOCHS, _HOPELESS_RATIO, _HOPELESS_MARGIN = 8, 1.3, 0.01


@dataclass
class Curve:
    """One fold's best held-out log loss so far, after each epoch that was not its last.

    Attributes:
        epochs: the most that were planned. Only like schedules can be compared.
        grace: how many epochs pass before a trial is judged.
    """

    epochs: int = 0
    grace: float = 0
    losses: list[float] = field(default_factory=list)

    @classmethod
    def of(cls, job: Job) -> "Curve":
        epochs = job.stages[-1].epochs
        return cls(epochs, max(_FEWEST_EPOCHS, (job.feed.usual_epochs or epochs) / 4))

    def lags_at(self, epoch: int, bar: "Curve") -> bool:
        if not (bar.losses and bar.epochs == self.epochs and self.grace <= epoch + 1 < self.epochs):
            return False
        reached = bar.losses[min(epoch, len(bar.losses) - 1)]
        return self.losses[epoch] > _HOPELESS_RATIO * reached + _HOPELESS_MARGIN

    def lags(self, bar: "Curve") -> bool:
        return any(self.lags_at(epoch, bar) for epoch in range(len(self.losses)))


class Pruner(Observer):
    """Draws each job's curve, and stops a job once it lags behind its bar.

    Args:
        curves, bars: by the job's id. A bar may be the curve of another of these jobs.
    """

    def __init__(self, curves: Mapping[int, Curve], bars: Mapping[int, Curve]) -> None:
        self._curves, self._bars = curves, bars
        self.pruned: set[int] = set()

    def start(self, wave: Wave, held_out_logits: HeldOutLogits) -> tuple[Solver, int]:
        self._jobs = wave.jobs
        return super().start(wave, held_out_logits)

    def epoch_ends(self, epoch: int, logs: Logs) -> None:
        running = []
        for job in self._jobs:
            if job.best is not None and not job.stopped:
                self._curves[id(job)].losses.append(float(job.best.review.log_loss))
                running.append(job)
        for job in running:
            bar = self._bars.get(id(job))
            if bar is not None and self._curves[id(job)].lags_at(epoch, bar):
                job.stopped = True
                self.pruned.add(id(job))
