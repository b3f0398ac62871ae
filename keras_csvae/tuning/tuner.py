"""A Keras Tuner that trains a whole wave of trials, with all their folds, at once."""

import time
from pathlib import Path
from typing import Any

import grpc
import keras_tuner
import numpy as np
import pandas as pd
from keras_tuner.engine.trial import Trial, TrialStatus
from keras_tuner.src.distribute import utils as roles

from csvae_core.errors import DivergedError, InputError, check_number
from csvae_core.progress import progress_bar
from keras_csvae.estimators import TableEstimator
from keras_csvae.evaluation.folds import each_warning_once
from keras_csvae.evaluation.scores import Outcomes
from keras_csvae.evaluation.wrappers import experiment_for
from keras_csvae.models.classifier import TableClassifier
from keras_csvae.tuning.cluster import Chief, ImpatientStub, renewing
from keras_csvae.tuning.hypermodels import OBJECTIVES, TableHyperModel
from keras_csvae.tuning.journal import Journal, fingerprint
from keras_csvae.tuning.oracle import CandidateOracle, grid
from keras_csvae.tuning.space import DEFAULTS
from keras_csvae.tuning.trials import TrialRunner

_ADAPTIVE_WAVE = 8  # A Bayesian oracle needs results before it can choose better trials.


class WaveTuner(keras_tuner.Tuner):
    """Cross-validates trials from any oracle as members of one compiled loop.

    To resume, call `search` again with the same data: the oracle starts afresh, and trials that
    finished are answered from the directory. With Keras Tuner's KERASTUNER_* variables set, the
    process is a chief or a worker; all must share the directory.

    Args:
        oracle: any Keras Tuner oracle, with `objective=hypermodel.objective`.
        hypermodel: a `CSVAEHyperModel` or an `SDAEHyperModel`.
        cv: a number of folds, a scikit-learn splitter, or (train, test) pairs.
        wave_size: trials at a time. By default as many as the device has room for.
        prune: stop a trial whose out-of-fold log loss lags far behind the best so far.
        lease: seconds of silence after which a worker, or the chief, is given up for dead.
    """

    hypermodel: TableHyperModel

    def __init__(
        self,
        oracle: keras_tuner.Oracle,
        hypermodel: TableHyperModel,
        *,
        cv: Any = 5,
        wave_size: int | None = None,
        prune: bool = True,
        lease: float = 60.0,
        directory: Any = None,
        project_name: str | None = None,
        overwrite: bool = False,
    ) -> None:
        hypermodel.check_objective(oracle.objective)
        if wave_size is not None:
            check_number("wave_size", wave_size, 1, whole=True)
        if isinstance(
            oracle, keras_tuner.oracles.GridSearchOracle
        ):  # It gives one trial at a time.
            space = oracle.get_space()
            hypermodel.space.declare(space)
            oracle = CandidateOracle(
                oracle.objective, grid(space, oracle.max_trials), hyperparameters=space
            )
        oracle.verbose, oracle.max_consecutive_failed_trials = 0, None
        self.cv, self.wave_size, self.prune, self.lease = cv, wave_size, prune, lease
        self._is_adaptive = isinstance(oracle, keras_tuner.oracles.BayesianOptimizationOracle)
        self._own_oracle = oracle
        super().__init__(
            oracle, hypermodel, directory=directory, project_name=project_name, overwrite=overwrite
        )
        if self._is_worker():
            self.oracle.stub = ImpatientStub(self.oracle.stub, lease)

    def save(self) -> None:
        """Keras Tuner's own files do not survive a kill, so resuming rests on the journal alone."""

    def reload(self) -> None:
        raise InputError(
            f"{self.project_dir} belongs to another kind of tuner. Use another directory."
        )

    def search(
        self,
        x: Any,
        y: Any,
        *,
        groups: Any = None,
        times: Any = None,
        sample_weight: Any = None,
        verbose: bool = True,
    ) -> None:
        """Run every trial that the oracle asks for. The arguments are those of `cross_validate`."""
        estimator = self.hypermodel.space.estimator
        self.experiment = experiment_for(estimator, x, y, sample_weight, groups, times)
        self.splits = self.experiment.splits(self.cv)
        self._judge = self.hypermodel.judge(self.experiment, self.splits)
        digests = fingerprint(self.hypermodel.space, self.experiment, self.splits)
        self._journal = Journal(Path(self.project_dir), digests, self._own_oracle.seed)
        if not self._own_oracle.trials:
            _reseed(self._own_oracle, self._journal.seed)
        self._runner = TrialRunner(self.experiment, self.splits, prune=self.prune)
        with (
            each_warning_once(),
            progress_bar(self._own_oracle.max_trials, "trial", verbose) as self._bar,
        ):
            if roles.is_chief_oracle():
                self._lead()
            else:
                try:
                    while self._run_wave(self.oracle):
                        pass
                except grpc.RpcError:
                    raise ConnectionError(
                        "The chief does not answer: it has finished or died. "
                        "Finished trials are kept."
                    ) from None
        if not self._is_worker() and not self.completed():
            raise DivergedError(
                f"All {len(self.oracle.trials)} trials diverged. "
                "Search lower values of learning_rate, alpha or psi."
            )

    def _lead(self) -> None:
        chief = Chief(self.oracle, self.lease)
        with chief.serving():
            while not chief.finished:
                if chief.is_alone:
                    self._run_wave(chief)
                else:
                    time.sleep(0.2)
                self._bar.update(len(self.oracle.end_order) - self._bar.n)

    def _run_wave(self, oracle: Any) -> bool:
        """Take trials until the wave is full, and train them. False once there are no more."""
        wave: list[Trial] = []
        while not wave or len(wave) < self._trials_at_once(wave[0]):
            trial = oracle.create_trial(f"{self.tuner_id}/{len(wave)}")
            if trial.status != TrialStatus.RUNNING:
                break
            if self._journal.get(trial.hyperparameters.values) is None:
                wave.append(trial)
            else:
                self._report(oracle, trial)
        if not wave:
            time.sleep(0.5 * (trial.status == TrialStatus.IDLE))
            return bool(trial.status == TrialStatus.IDLE)
        with renewing(oracle, wave, self.lease):
            for index, probabilities, pruned in self._runner.run(
                [self.estimator_for(trial) for trial in wave]
            ):
                self._journal.put(wave[index].hyperparameters.values, probabilities, pruned)
                self._report(oracle, wave[index])
        return True

    def _trials_at_once(self, first: Trial) -> int:
        size = self.wave_size or self._runner.wave_size(self.estimator_for(first))
        return min(size, _ADAPTIVE_WAVE) if self._is_adaptive and not self.wave_size else size

    def _report(self, oracle: Any, trial: Trial) -> None:
        if (outcomes := self.outcomes(trial)) is None:
            trial.status, trial.message = TrialStatus.FAILED, "Training diverged."
        else:
            oracle.update_trial(
                trial.trial_id, self.hypermodel.metrics(outcomes, self._own_oracle.objective)
            )
            trial.status = TrialStatus.COMPLETED
        oracle.end_trial(trial)
        self._bar.update()

    def estimator_for(self, trial: Trial) -> TableEstimator:
        estimator = self.hypermodel.space.estimator_for(trial.hyperparameters)
        epochs = trial.hyperparameters.values.get("tuner/epochs")  # Hyperband's budget.
        return estimator.set_params(epochs=epochs) if epochs else estimator

    def outcomes(self, *trials: Trial) -> Outcomes | None:
        """The out-of-fold results of a trial, or of several averaged. None if one diverged."""
        saved = [self._journal.get(trial.hyperparameters.values) for trial in trials]
        if None in saved:
            raise InputError(
                f"A worker's result is missing from {self.project_dir}. "
                "All processes must share that directory."
            )
        probabilities = np.exp(
            np.mean([np.log(result[0] + 1e-30) for result in saved if result], axis=0)
        )
        if np.isnan(probabilities).any():
            return None
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        rule = self.hypermodel.rule(self.estimator_for(trials[0]))
        return self._judge.outcomes(probabilities, rule)

    def completed(self) -> list[Trial]:
        return [
            trial for trial in self.oracle.trials.values() if trial.status == TrialStatus.COMPLETED
        ]

    def trials_frame(self) -> pd.DataFrame:
        """One row a trial, in the order they began: its values, its status and every score."""
        rows = {}
        for name, trial in self.oracle.trials.items():
            values, estimator = dict(trial.hyperparameters.values), self.estimator_for(trial)
            if values.pop(DEFAULTS, False):
                values = {key: getattr(estimator, key, None) for key in values}
            saved, ran = (
                self._journal.get(trial.hyperparameters.values),
                trial.status == TrialStatus.COMPLETED,
            )
            status = "pruned" if ran and saved and saved[1] else trial.status.lower()
            scores = {
                key: trial.metrics.get_last_value(f"val_{key}") if ran else np.nan
                for key in OBJECTIVES
            }
            rows[int(name)] = values | {"status": status} | scores
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("trial")

    def get_best_hyperparameters(self, num_trials: int = 1) -> list[keras_tuner.HyperParameters]:
        return [trial.hyperparameters for trial in self._best_trials(num_trials)]

    def get_best_models(self, num_models: int = 1) -> list[TableClassifier]:
        """The best trials' models, each trained anew on all the rows given to `search`."""
        return [
            self.refit(self.estimator_for(trial)).model_ for trial in self._best_trials(num_models)
        ]

    def _best_trials(self, count: int) -> list[Trial]:
        best = [
            trial
            for trial in self.oracle.get_best_trials(count)
            if trial.status == TrialStatus.COMPLETED
        ]
        if not best:
            raise InputError(
                "No trial has completed. Call search first; it reuses what the directory holds."
            )
        return best

    def refit(self, estimator: TableEstimator) -> TableEstimator:
        experiment, rows = self.experiment, np.arange(len(self.experiment.labels))
        extras = {
            "sample_weight": experiment.sample_weight(rows),
            "groups": experiment.inner_groups(rows),
        }
        given = {name: value for name, value in extras.items() if value is not None}
        estimator.fit(experiment.X(rows), experiment.y(rows), **given)
        return estimator


def _reseed(oracle: Any, seed: int) -> None:
    """An oracle that picked its own seed must ask for the same trials again on a rerun."""
    oracle.seed = oracle._seed_state = seed
    if hasattr(oracle, "gpr"):
        oracle._random_state, oracle.gpr.random_state = np.random.RandomState(seed), seed
