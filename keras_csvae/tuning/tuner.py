"""A Keras Tuner that trains whole waves of trials, with all their folds, on any joblib workers."""

import itertools
import os
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar
from uuid import uuid4

import keras
import keras_tuner
import numpy as np
import pandas as pd
from keras_tuner import oracles
from keras_tuner.engine.trial import Trial, TrialStatus
from tqdm import tqdm

from csvae_core.errors import DivergedError, InputError, check_number, each_warning_once
from csvae_core.files import PathLike
from csvae_core.progress import progress_bar
from csvae_core.tasks import Workers
from keras_csvae.engine.sharing import gpu_count
from keras_csvae.evaluation.inputs import labelled
from keras_csvae.models.classifier import TableClassifier
from keras_csvae.models.loading import load_model
from keras_csvae.tuning.dispatch import Dispatcher
from keras_csvae.tuning.fit_options import FitOptions
from keras_csvae.tuning.hypermodels import OBJECTIVES, TableHyperModel
from keras_csvae.tuning.journal import key_of
from keras_csvae.tuning.oracle import CandidateOracle, foresee_grid
from keras_csvae.tuning.snapshots import restore_oracle, save_oracle
from keras_csvae.tuning.space import DEFAULTS
from keras_csvae.tuning.study import Study
from keras_csvae.tuning.trials import TrialRunner

# How many trials an oracle names before it hears of their results. Neither number depends on the
# workers, so that the trials do not. Hyperband says itself when it needs results.
_LONG_ROUND, _SHORT_ROUND = 1024, 4
_UNHURRIED = (oracles.RandomSearchOracle, oracles.HyperbandOracle, CandidateOracle)
_SECONDS_BETWEEN_SAVES = 2
_PRUNED = "Stopped early, far behind the first trial."


class WaveTuner(keras_tuner.Tuner):
    """Cross-validates trials from any oracle as members of one compiled loop.

    Like any tuner, it reloads what its directory holds, and `search` goes on from there.

    Args:
        oracle: any Keras Tuner oracle, with `objective=hypermodel.objective`.
        hypermodel: a `CSVAEHyperModel` or an `SDAEHyperModel`.
        cv: a number of folds, a scikit-learn splitter, or (train, test) pairs.
        wave_size: the most trials in a task; by default, as many as a worker's device has room
            for. Also how many a Bayesian oracle chooses before it sees their results; by default 4.
        prune: stop a trial whose out-of-fold log loss lags far behind the first trial's.
        n_jobs: processes to spread the waves over. None follows `joblib.parallel_config`, whose
            Dask backend sends them to a cluster.
    """

    RELOADS: ClassVar[bool] = True
    hypermodel: TableHyperModel

    def __init__(
        self,
        oracle: keras_tuner.Oracle,
        hypermodel: TableHyperModel,
        *,
        cv: Any = 5,
        wave_size: int | None = None,
        prune: bool = True,
        n_jobs: int | None = None,
        directory: PathLike | None = None,
        project_name: str | None = None,
        overwrite: bool = False,
    ) -> None:
        refuse_chief()
        hypermodel.check_objective(oracle.objective)
        if wave_size is not None:
            check_number("wave_size", wave_size, 1, whole=True)
        oracle.verbose, oracle.max_consecutive_failed_trials = 0, None
        self.cv, self.wave_size, self.prune, self.n_jobs = cv, wave_size, prune, n_jobs
        self.study: Study | None = None
        self._saved_at = 0.0
        self._unclaimed: dict[str, TableClassifier] = {}
        super().__init__(
            oracle, hypermodel, directory=directory, project_name=project_name, overwrite=overwrite
        )
        if self.RELOADS and self._snapshot.exists():
            self.reload()

    @property
    def _snapshot(self) -> Path:
        return Path(self.project_dir, "waves.json")

    def save(self) -> None:
        save_oracle(self.oracle, self._snapshot)
        self._saved_at = time.monotonic()

    def reload(self) -> None:
        if not self._snapshot.exists():
            raise InputError(
                f"{self.project_dir} holds no WaveTuner's search. If it holds another kind of "
                "tuner's, use another directory."
            )
        restore_oracle(self.oracle, self._snapshot)

    def search(
        self,
        x: Any,
        y: Any = None,
        *,
        groups: Any = None,
        times: Any = None,
        sample_weight: Any = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        validation_split: float | None = None,
        validation_data: None = None,
        verbose: bool = True,
    ) -> None:
        """Run every trial that the oracle asks for, then train the best on all the rows.

        Args:
            callbacks: each fold of each trial gets copies, and is then fitted alone, not in a wave.
            validation_split: the share of a fold's training rows that give the callbacks their
                `val_` logs; by default a fifth, if one monitors those. `cv` still scores the trial.

        The other arguments are those of `cross_validate` and of Keras's `fit`.
        """
        if validation_data is not None:
            raise InputError(
                "A WaveTuner scores trials by its cv, not on validation_data. Join the two tables, "
                "and give the tuner cv=[(training_rows, validation_rows)]."
            )
        options = FitOptions(epochs, batch_size, callbacks or (), validation_split)
        space = self.hypermodel.space
        data = labelled(
            x, y, sample_weight, groups, times, [space.estimator.costs], readers=[space.whole]
        )
        self.study = study = Study(self.hypermodel, data, self.cv, options, Path(self.project_dir))
        self.on_search_begin()
        with each_warning_once():
            with (
                progress_bar(self._planned_trials(), "trial", verbose) as bar,
                Workers(
                    TrialRunner(study.experiment, study.splits), self.n_jobs, gpu_count
                ) as pool,
            ):
                dispatcher = Dispatcher(pool, len(study.splits), self.wave_size, prune=self.prune)
                try:
                    while running := self._ask():
                        self._run_round(study, dispatcher, running, bar)
                finally:
                    self.save()
            if not self.completed():
                raise DivergedError(
                    f"All {len(self.trials())} trials diverged. "
                    "Search lower values of learning_rate, alpha or psi."
                )
            self._keep_best(study)
        self.on_search_end()

    def trials(self) -> list[Trial]:
        """In the order they began."""
        return list(self.oracle.trials.values())

    def completed(self) -> list[Trial]:
        return [trial for trial in self.trials() if trial.status == TrialStatus.COMPLETED]

    def _running(self) -> list[Trial]:
        return [trial for trial in self.trials() if trial.status == TrialStatus.RUNNING]

    def _planned_trials(self) -> int | None:
        return self.oracle.max_trials

    def _ask(self) -> list[Trial]:
        """Fill the round with the oracle's next trials, and return all that are running."""
        is_unhurried = isinstance(self.oracle, _UNHURRIED)
        size = _LONG_ROUND if is_unhurried else self.wave_size or _SHORT_ROUND
        while len(self.oracle.ongoing_trials) < size:
            self.pre_create_trial()
            trial = self.oracle.create_trial(uuid4().hex)  # One id can hold only one trial.
            if trial.status != TrialStatus.RUNNING:
                break
            self.on_trial_begin(trial)
        return self._running()

    def _run_round(
        self, study: Study, dispatcher: Dispatcher, running: list[Trial], bar: "tqdm[None]"
    ) -> None:
        """Train what the journal lacks, and end each trial as its result comes."""
        first = key_of(self.trials()[0].hyperparameters)
        study.journal.bar = first if self.prune else None
        if first in study.journal:
            dispatcher.bars = dict(enumerate(study.journal[first].curves))
        wanted = {trial.trial_id: trial.hyperparameters for trial in running} | self._foreseen()
        plans = [
            study.plan(name, hp, sets_bar=key_of(hp) == first)
            for name, hp in wanted.items()
            if key_of(hp) not in study.journal
        ]
        self.save()  # So that a rerun takes up these very trials.
        waiting: dict[str, list[Trial]] = defaultdict(list)
        self._end_finished(study, running, waiting)
        for key, result in dispatcher.train(plans):
            study.journal[key] = result
            self._end_finished(study, waiting.pop(key, []), waiting)
            bar.update(len(self.trials()) - len(self._running()) - bar.n)

    @property
    def _is_grid(self) -> bool:
        return isinstance(self.oracle, oracles.GridSearchOracle)

    def _foreseen(self) -> dict[str, keras_tuner.HyperParameters]:
        """A grid's next cells, by the ids they will get. The journal answers when it asks."""
        if not self._is_grid:
            return {}
        begun, digits = len(self.oracle.trials), len(str(self.oracle.max_trials))
        cells = itertools.islice(foresee_grid(self.oracle), begun, begun + _LONG_ROUND)
        return {f"{number:0{digits}}": hp for number, hp in enumerate(cells, begun)}

    def _end_finished(
        self, study: Study, trials: list[Trial], waiting: dict[str, list[Trial]]
    ) -> None:
        """Those that have no result yet go to `waiting`, under their keys."""
        queue = deque(trials)
        while queue:
            trial = queue.popleft()
            if (key := key_of(trial.hyperparameters)) not in study.journal:
                waiting[key].append(trial)
                continue
            self._end(study, trial)
            if self._is_grid:  # Only now will it name its next cell.
                begun = len(self.trials())
                self._ask()
                queue += self.trials()[begun:]

    def _end(self, study: Study, trial: Trial) -> None:
        if (outcomes := study.outcomes(trial.hyperparameters)) is None:
            trial.status, trial.message = TrialStatus.FAILED, "Training diverged."
        else:
            self._record(trial, self.hypermodel.metrics(outcomes, self.oracle.objective))
            is_pruned = study.journal[key_of(trial.hyperparameters)].pruned
            trial.status, trial.message = TrialStatus.COMPLETED, _PRUNED if is_pruned else None
        self.on_trial_end(trial)

    def _record(self, trial: Trial, metrics: dict[str, float]) -> None:
        self.oracle.update_trial(trial.trial_id, metrics)

    def on_trial_end(self, trial: Trial) -> None:
        self.oracle.end_trial(trial)
        # A wave ends many at once, and the journal has them whatever happens.
        if time.monotonic() > self._saved_at + _SECONDS_BETWEEN_SAVES:
            self.save()

    def trials_frame(self) -> pd.DataFrame:
        """One row a trial, in the order they began: its values, its status and every score."""
        rows = []
        for trial in self.trials():
            values = dict(trial.hyperparameters.values)
            if values.pop(DEFAULTS, False):
                values = {name: self.hypermodel.space.given(name) for name in values}
            values["status"] = "pruned" if trial.message == _PRUNED else trial.status.lower()
            for name in OBJECTIVES:
                ran = trial.status == TrialStatus.COMPLETED
                values[name] = trial.metrics.get_last_value(f"val_{name}") if ran else np.nan
            rows.append(values)
        last = ["status", *OBJECTIVES]
        names = dict.fromkeys(name for row in rows for name in row if name not in last)
        return pd.DataFrame(rows, columns=[*names, *last]).rename_axis("trial")

    def get_best_hyperparameters(self, num_trials: int = 1) -> list[keras_tuner.HyperParameters]:
        return [trial.hyperparameters for trial in self._best_trials(num_trials)]

    def get_best_models(self, num_models: int = 1) -> list[TableClassifier]:
        """The best trials' models, each trained on all the rows given to `search`.

        A reloaded tuner has the best one. For more, call `search` again to give it the rows.
        """
        return [self.load_model(trial) for trial in self._best_trials(num_models)]

    def _best_trials(self, count: int) -> list[Trial]:
        if not (completed := self.completed()):
            raise InputError("No trial has completed. Call search first.")
        is_descending = self.oracle.objective.direction == "max"
        return sorted(completed, key=lambda trial: trial.score, reverse=is_descending)[:count]

    def load_model(self, trial: Trial) -> TableClassifier:
        self.hypermodel.refuse_pipeline("get_best_models")
        path = self._model_path(trial)
        if trial.trial_id in self._unclaimed:
            return self._unclaimed.pop(trial.trial_id)
        if self.study is not None:
            return self._trained(self.study, trial)
        if not path.exists():
            raise InputError(
                f"Trial {trial.trial_id} has no saved model. Call search with the same rows first; "
                "it repeats no trial."
            )
        return load_model(path)

    def _keep_best(self, study: Study) -> None:
        [best] = self._best_trials(1)
        if not (self.hypermodel.space.earlier_steps or self._model_path(best).exists()):
            self._unclaimed[best.trial_id] = self._trained(study, best)

    def _trained(self, study: Study, trial: Trial) -> TableClassifier:
        estimator = study.refit(study.estimator_for(trial.hyperparameters), trial.trial_id)
        model: TableClassifier = estimator.model_
        model.save(self._model_path(trial))
        return model

    def _model_path(self, trial: Trial) -> Path:
        return Path(self.project_dir, "results", f"{key_of(trial.hyperparameters)}.keras")


def refuse_chief() -> None:
    """Otherwise each process of the old set-up would run the whole search."""
    if "KERASTUNER_ORACLE_IP" in os.environ:
        raise InputError(
            "Searches no longer have a chief: unset KERASTUNER_ORACLE_IP and use Dask or n_jobs, "
            'as "Upgrading" in CHANGELOG.md says.'
        )
