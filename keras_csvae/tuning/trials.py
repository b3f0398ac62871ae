"""Training trials x folds as members of the engine's waves."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from csvae_core.errors import DivergedError
from keras_csvae.engine.driver import HeldOutLogits, Observer, train_jobs, wave_capacity
from keras_csvae.engine.loop import Logs, Solver
from keras_csvae.engine.wave import Wave
from keras_csvae.estimators import TableEstimator
from keras_csvae.evaluation.folds import Fold, out_of_fold
from keras_csvae.evaluation.splits import Experiment, Split
from keras_csvae.models import fitting
from keras_csvae.settings import CONTINUOUS_ROLES

_KEPT_SHAPES = 6
_FEWEST_EPOCHS, _HOPELESS_RATIO, _HOPELESS_MARGIN = 8, 1.3, 0.01


class _Pruner(Observer):
    """Stops a job whose log loss is far behind the best that its fold has seen at that epoch.

    Attributes:
        folds: each job's fold, by the job's id.
        pruned: the ids of the jobs that it stopped.
    """

    def __init__(self, records: dict[tuple[int, int, int], float], folds: dict[int, int]) -> None:
        self._records, self.folds = records, folds
        self.pruned: set[int] = set()

    def start(self, wave: Wave, held_out_logits: HeldOutLogits) -> tuple[Solver, int]:
        self._wave = wave
        return super().start(wave, held_out_logits)

    def epoch_ends(self, epoch: int, logs: Logs) -> None:
        epochs = self._wave.stage.epochs
        usual = self._wave.jobs[0].feed.usual_epochs or epochs
        if not max(_FEWEST_EPOCHS, usual / 4) <= epoch + 1 < epochs:
            return
        for job in self._wave.jobs:
            if job.best is not None and not job.stopped:
                key, loss = (self.folds[id(job)], epochs, epoch), job.best.review.log_loss
                record = self._records[key] = min(loss, self._records.get(key, loss))
                if loss > _HOPELESS_RATIO * record + _HOPELESS_MARGIN:
                    job.stopped = True
                    self.pruned.add(id(job))


class TrialRunner:
    """Trials of one shape share each fold's model, table and batches, and differ only in arrays.

    So a trial costs no Keras model and no compilation, and memory stays flat. An estimator that
    cannot train in waves, such as a user's subclass, has its `fit` called for each fold instead.
    """

    def __init__(self, experiment: Experiment, splits: Sequence[Split], *, prune: bool) -> None:
        self._experiment, self._splits, self._prune = experiment, splits, prune
        self._shapes: dict[str, list[Fold]] = {}
        self._records: dict[tuple[int, int, int], float] = {}

    def _folds(self, estimator: TableEstimator) -> list[Fold]:
        """Empty if the estimator does not train in waves."""
        estimator.check()
        free = {"costs", *estimator.with_role(*CONTINUOUS_ROLES)}
        key = repr({k: v for k, v in estimator.get_params(deep=False).items() if k not in free})
        folds = self._shapes.pop(key, None)
        if folds is None:
            splits = self._splits if estimator.trains_in_waves() else []
            folds = [Fold.of(estimator, self._experiment, split) for split in splits]
        self._shapes[key] = folds
        if len(self._shapes) > _KEPT_SHAPES:
            del self._shapes[next(iter(self._shapes))]
        return folds

    def wave_size(self, estimator: TableEstimator) -> int:
        """How many trials fill the device."""
        folds = self._folds(estimator)
        return max(1, wave_capacity(folds[0].job) // len(folds)) if folds else 1

    def run(self, estimators: Sequence[TableEstimator]) -> Iterator[tuple[int, np.ndarray, bool]]:
        """Yield each trial as it ends: its index, its test probabilities, and if it was pruned."""
        jobs, tests, trials, count = [], [], [], len(self._splits)
        for trial, estimator in enumerate(estimators):
            folds = self._folds(estimator)
            if not folds:
                yield trial, self._by_fit(estimator), False
                continue
            jobs += [fitting.vary(f.model, f.job, estimator, estimator.costs) for f in folds]
            tests += [fold.test for fold in folds]
            trials.append(trial)
        if not jobs:
            return
        pruner = _Pruner(self._records, {id(job): n % count for n, job in enumerate(jobs)})
        found: dict[int, np.ndarray] = {}
        done: Counter[int] = Counter()
        for index, probabilities in train_jobs(jobs, tests, pruner if self._prune else None):
            found[index], place = probabilities, index // count
            done[place] += 1
            if done[place] == count:
                own = range(place * count, (place + 1) * count)
                was_pruned = any(id(jobs[n]) in pruner.pruned for n in own)
                yield trials[place], np.concatenate([found.pop(n) for n in own]), was_pruned

    def _by_fit(self, estimator: TableEstimator) -> np.ndarray:
        try:
            return np.concatenate(out_of_fold(estimator, self._experiment, self._splits)[0])
        except DivergedError:
            rows = sum(len(split.test) for split in self._splits)
            return np.full((rows, len(self._experiment.classes)), np.nan)
