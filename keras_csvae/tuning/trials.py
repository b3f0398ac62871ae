"""Training trials x folds as members of the engine's waves."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from keras_csvae.errors import InputError
from keras_csvae.evaluation.folds import fold_job
from keras_csvae.evaluation.splits import Experiment, Split
from keras_csvae.models import fitting
from keras_csvae.tables.rows import Rows
from keras_csvae.training.batch import train_jobs, wave_capacity
from keras_csvae.training.job import Job

_KEPT_SHAPES = 6
_FEWEST_EPOCHS, _HOPELESS_RATIO, _HOPELESS_MARGIN = 8, 1.3, 0.01


class TrialRunner:
    """Trials of one shape share each fold's model, table and batches, and differ only in arrays.

    So a trial costs no Keras model and no compilation, and memory stays flat.
    """

    def __init__(self, experiment: Experiment, splits: Sequence[Split], *, prune: bool) -> None:
        self._experiment, self._splits, self._prune = experiment, splits, prune
        self._folds: dict[str, list[tuple[Job, Rows]]] = {}
        self._records: dict[tuple[int, int, int], float] = {}  # The best loss seen at each epoch.

    def _templates(self, estimator: Any) -> list[tuple[Job, Rows]]:
        if not estimator.trains_in_one_job:
            raise InputError("A search cannot use generated_rate. Set it on the winner afterwards.")
        estimator.check()
        ignored = (*estimator.CONTINUOUS, "costs")
        others = {k: v for k, v in estimator.get_params(deep=False).items() if k not in ignored}
        key = repr((estimator.structure(), others))
        folds = self._folds.pop(key, None) or [
            fold_job(estimator, self._experiment, s) for s in self._splits
        ]
        self._folds[key] = folds
        if len(self._folds) > _KEPT_SHAPES:
            del self._folds[next(iter(self._folds))]
        return folds

    def wave_size(self, estimator: Any) -> int:
        """How many trials fill the device."""
        return max(1, wave_capacity(self._templates(estimator)[0][0]) // len(self._splits))

    def run(self, estimators: Sequence[Any]) -> Iterator[tuple[int, np.ndarray, bool]]:
        """Yield each trial as it ends: its index, its test probabilities, and if it was pruned."""
        pairs = [
            (fitting.vary(job, e, e.costs), test)
            for e in estimators
            for job, test in self._templates(e)
        ]
        jobs, folds = [job for job, _ in pairs], len(self._splits)
        place = {id(job): divmod(index, folds) for index, job in enumerate(jobs)}
        pruned: set[int] = set()

        def watch(job: Job, epoch: int) -> None:
            if (
                job.best is not None
                and max(_FEWEST_EPOCHS, job.feed.epochs / 4) <= epoch + 1 < job.feed.epochs
            ):
                trial, fold = place[id(job)]
                key, loss = (fold, job.feed.epochs, epoch), job.best.log_loss
                record = self._records[key] = min(loss, self._records.get(key, loss))
                if loss > _HOPELESS_RATIO * record + _HOPELESS_MARGIN:
                    job.stopped = True
                    pruned.add(trial)

        found: dict[int, np.ndarray] = {}
        done: Counter[int] = Counter()
        for index, probabilities in train_jobs(
            jobs, [test for _, test in pairs], watch if self._prune else None
        ):
            found[index], trial = probabilities, index // folds
            done[trial] += 1
            if done[trial] == folds:
                yield (
                    trial,
                    np.concatenate([found.pop(trial * folds + k) for k in range(folds)]),
                    trial in pruned,
                )
