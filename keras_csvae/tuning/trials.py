"""A worker's part of a search: training some trials' folds as members of the engine's waves."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from csvae_core.errors import DivergedError
from keras_csvae.engine.driver import train_jobs, wave_capacity
from keras_csvae.engine.sharing import device_turn
from keras_csvae.evaluation.folds import Fold, fit_and_test
from keras_csvae.evaluation.splits import Experiment, Split
from keras_csvae.evaluation.wrappers import final_step
from keras_csvae.models import fitting
from keras_csvae.tuning.pruning import Curve, Pruner

_KEPT_SHAPES = 6


@dataclass(frozen=True)
class Plan:
    """A trial as a worker sees it.

    Attributes:
        key: names its result.
        shape: equal for trials that differ only in costs and continuous settings.
        fit_arguments: for a fold's number, what else `fit` is to be given. It rules out waves.
        sets_bar: whether this is the trial that others are pruned against.
    """

    key: str
    estimator: BaseEstimator
    shape: str
    fit_arguments: Callable[[int], Mapping[str, object]] | None = None
    sets_bar: bool = False


class Unit(NamedTuple):
    """The least that a task can hold."""

    plan: Plan
    fold: int


class FoldResult(NamedTuple):
    key: str
    fold: int
    probabilities: np.ndarray  # Of the test rows; NaN if training diverged.
    curve: Curve
    pruned: bool


class TrialRunner:
    """Trials of one shape share each fold's model, table and batches, and differ only in arrays.

    So a trial costs no Keras model and no compilation, and memory stays flat. An estimator that
    cannot train in waves, such as a user's subclass, has its `fit` called for each fold instead.
    """

    def __init__(self, experiment: Experiment, splits: Sequence[Split]) -> None:
        self._experiment, self._splits = experiment, splits
        self._idle: list[tuple[tuple[str, int], Fold]] = []
        self._in_waves: dict[str, bool] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type["TrialRunner"], tuple[Experiment, Sequence[Split]]]:
        return type(self), (self._experiment, self._splits)

    def capacity(self, unit: Unit) -> int:
        """How many units like this one fill the device."""
        if not self._trains_in_waves(unit.plan):
            return 1
        with device_turn(), self._folds([unit]) as [fold]:
            return wave_capacity(fold.job)

    def run(self, units: Sequence[Unit], bars: Mapping[int, Curve] | None) -> list[FoldResult]:
        """`bars` are the first trial's curves by fold, as far as known. None prunes nothing."""
        together = [unit for unit in units if self._trains_in_waves(unit.plan)]
        apart = [unit for unit in units if not self._trains_in_waves(unit.plan)]
        with device_turn(), self._folds(together) as folds:
            results = _train_together(together, folds, bars) if together else []
            return results + [self._by_fit(unit) for unit in apart]

    def _trains_in_waves(self, plan: Plan) -> bool:
        if plan.shape not in self._in_waves:
            _, final = final_step(plan.estimator)
            self._in_waves[plan.shape] = plan.fit_arguments is None and final.trains_in_waves()
        return self._in_waves[plan.shape]

    @contextmanager
    def _folds(self, units: Sequence[Unit]) -> Iterator[list[Fold]]:
        """Each unit's fold. No other thread has it meanwhile, and it is kept for later tasks."""
        taken: dict[tuple[str, int], Fold] = {}
        for plan, number in units:
            if (key := (plan.shape, number)) not in taken:
                split = self._splits[number]
                taken[key] = self._take(key) or Fold.of(plan.estimator, self._experiment, split)
        yield [taken[plan.shape, number] for plan, number in units]
        with self._lock:
            self._idle += taken.items()
            shapes = dict.fromkeys(shape for (shape, _), _ in reversed(self._idle))
            recent = list(shapes)[:_KEPT_SHAPES]
            self._idle = [(key, fold) for key, fold in self._idle if key[0] in recent]

    def _take(self, wanted: tuple[str, int]) -> Fold | None:
        with self._lock:
            for place, (key, _) in enumerate(self._idle):
                if key == wanted:
                    return self._idle.pop(place)[1]
        return None

    def _by_fit(self, unit: Unit) -> FoldResult:
        plan, split = unit.plan, self._splits[unit.fold]
        arguments = plan.fit_arguments(unit.fold) if plan.fit_arguments else {}
        try:
            probabilities, _ = fit_and_test(plan.estimator, self._experiment, split, **arguments)
        except DivergedError:
            probabilities = np.full((len(split.test), len(self._experiment.classes)), np.nan)
        return FoldResult(plan.key, unit.fold, probabilities.astype(np.float32), Curve(), False)


def _train_together(
    units: Sequence[Unit], folds: Sequence[Fold], bars: Mapping[int, Curve] | None
) -> list[FoldResult]:
    jobs = []
    for unit, fold in zip(units, folds, strict=True):
        _, final = final_step(unit.plan.estimator)
        jobs.append(fitting.vary(fold.model, fold.job, final, final.costs))
    curves = {id(job): Curve.of(job) for job in jobs}
    pairs = list(zip(units, map(id, jobs), strict=True))
    known = {}
    if bars is not None:
        known = {**bars, **{unit.fold: curves[job] for unit, job in pairs if unit.plan.sets_bar}}
    pruner = Pruner(curves, {job: known[unit.fold] for unit, job in pairs if unit.fold in known})
    results, tests = [], [fold.test for fold in folds]
    for index, probabilities in train_jobs(jobs, tests, pruner, steady=True):
        (plan, fold_number), job = pairs[index]
        found = probabilities.astype(np.float32)
        results.append(FoldResult(plan.key, fold_number, found, curves[job], job in pruner.pruned))
    return results
