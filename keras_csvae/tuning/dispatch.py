"""Cutting trials and folds into tasks for the workers, and putting their results together."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from csvae_core.tasks import Workers
from keras_csvae.tuning.pruning import Curve
from keras_csvae.tuning.trials import FoldResult, Plan, TrialRunner, Unit


class TrialResult(NamedTuple):
    probabilities: np.ndarray  # Each fold's test rows, one fold after another.
    curves: list[Curve]
    pruned: bool


class Dispatcher:
    """Gives the same results on any number of workers.

    Args:
        most_trials: in one task. By default as many as a worker's device has room for.

    Attributes:
        bars: the first trial's curve in each fold, once it is known.
    """

    def __init__(
        self, workers: Workers[TrialRunner], folds: int, most_trials: int | None, *, prune: bool
    ) -> None:
        self._workers, self._folds, self._prune = workers, folds, prune
        self._most_trials = most_trials
        self._capacity = None if most_trials is None else most_trials * folds
        self.bars: dict[int, Curve] = {}

    def train(self, plans: Sequence[Plan]) -> Iterator[tuple[str, TrialResult]]:
        """Each trial's key and result, as it ends."""
        by_key = {plan.key: plan for plan in plans}
        units = [Unit(plan, fold) for plan in by_key.values() for fold in range(self._folds)]
        awaits_bars = self._prune and any(plan.sets_bar for plan in plans)
        found: dict[str, dict[int, FoldResult]] = defaultdict(dict)
        while units:
            again = []
            for results in self._workers.run(self._tasks(units)):
                for result in results:
                    found[result.key][result.fold] = result
                    if by_key[result.key].sets_bar:
                        self.bars[result.fold] = result.curve
                if awaits_bars and len(self.bars) < self._folds:
                    continue
                for key in [key for key, own in found.items() if len(own) == self._folds]:
                    # A fold that began before its bar was known must stop where it would have.
                    late = [fold for fold, own in found[key].items() if self._escaped(own)]
                    for fold in late:
                        del found[key][fold]
                        again.append(Unit(by_key[key], fold))
                    if not late:
                        yield key, _joined(found.pop(key))
            units = again

    def _escaped(self, result: FoldResult) -> bool:
        bar = self.bars.get(result.fold)
        return self._prune and bar is not None and not result.pruned and result.curve.lags(bar)

    def _tasks(self, units: list[Unit]) -> Iterator[partial[list[FoldResult]]]:
        size = min(self._measured_capacity(units), math.ceil(len(units) / self._workers.count))
        # Trials of one fold always fit in one wave. Two folds may differ in their columns.
        trials = {key: place for place, key in enumerate(dict.fromkeys(u.plan.key for u in units))}
        batch = self._most_trials or size
        units = sorted(units, key=lambda unit: (trials[unit.plan.key] // batch, unit.fold))
        # Lazily, so that later tasks carry the bars.
        return (
            partial(
                TrialRunner.run,
                units=units[start : start + size],
                bars=self.bars.copy() if self._prune else None,
            )
            for start in range(0, len(units), size)
        )

    def _measured_capacity(self, units: list[Unit]) -> int:
        """The workers are asked, as this process may have no GPU. It also starts them together."""
        if self._capacity is None:
            asked = units[: self._workers.count]
            calls = [partial(TrialRunner.capacity, unit=unit) for unit in asked]
            self._capacity = min(self._workers.run(calls))
        return self._capacity


def _joined(by_fold: dict[int, FoldResult]) -> TrialResult:
    results = [by_fold[fold] for fold in sorted(by_fold)]
    return TrialResult(
        np.concatenate([result.probabilities for result in results]),
        [result.curve for result in results],
        any(result.pruned for result in results),
    )
