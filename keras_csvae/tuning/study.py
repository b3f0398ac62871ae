"""A search's table, folds and results: what turns a trial's values into work, and into scores."""

from functools import partial
from pathlib import Path
from typing import Any

import keras_tuner
import numpy as np
from sklearn.base import BaseEstimator

from csvae_core.policy import as_policy
from keras_csvae.evaluation.folds import fit_split, fitted_front
from keras_csvae.evaluation.inputs import Labelled
from keras_csvae.evaluation.scores import Outcomes
from keras_csvae.evaluation.splits import Split
from keras_csvae.evaluation.wrappers import check_cost_columns, experiment_for, final_step
from keras_csvae.tuning.fit_options import FitOptions
from keras_csvae.tuning.hypermodels import TableHyperModel
from keras_csvae.tuning.journal import Journal, fingerprint, key_of
from keras_csvae.tuning.trials import Plan


class Study:
    """The journal is kept in `folder`."""

    def __init__(
        self,
        hypermodel: TableHyperModel,
        data: Labelled,
        cv: Any,
        options: FitOptions,
        folder: Path,
    ) -> None:
        self._hypermodel, self._options, space = hypermodel, options, hypermodel.space
        policy = as_policy(space.estimator.costs)
        self.experiment = experiment_for(space.whole, *data)
        self.splits = self.experiment.splits(cv)
        self._judge = hypermodel.judge(self.experiment, self.splits)
        if space.earlier_steps and policy.columns:
            front = fitted_front(space.whole, self.experiment, self.splits[0])
            check_cost_columns(front, self.experiment.X(self.splits[0].test), policy)
        self.journal = Journal(folder, fingerprint(space, self.experiment, self.splits, options))

    def estimator_for(self, hp: keras_tuner.HyperParameters) -> BaseEstimator:
        estimator = self._hypermodel.space.estimator_for(hp)
        searched = self._hypermodel.space.ranges
        settings = {k: v for k, v in self._options.settings.items() if k not in searched}
        if epochs := hp.values.get("tuner/epochs"):  # Hyperband's budget.
            settings["epochs"] = epochs
        final_step(estimator)[1].set_params(**settings)
        return estimator

    def plan(self, name: str, hp: keras_tuner.HyperParameters, *, sets_bar: bool) -> Plan:
        estimator = self.estimator_for(hp)
        final_step(estimator)[1].check()
        arguments = partial(self._options.arguments, name) if self._options.callbacks else None
        return Plan(key_of(hp), estimator, self._hypermodel.space.shape_of(hp), arguments, sets_bar)

    def outcomes(self, *trials: keras_tuner.HyperParameters) -> Outcomes | None:
        """The out-of-fold results of a trial, or of several averaged. None if one diverged."""
        saved = [self.journal[key_of(hp)].probabilities for hp in trials]
        probabilities = np.exp(np.mean(np.log(np.add(saved, 1e-30)), axis=0))
        if np.isnan(probabilities).any():
            return None
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        rule = self._hypermodel.rule(final_step(self.estimator_for(trials[0]))[1])
        return self._judge.outcomes(probabilities, rule)

    def refit(self, estimator: BaseEstimator, name: str = "winner") -> BaseEstimator:
        """On all the rows, in this process."""
        rows = np.arange(len(self.experiment.labels))
        everything = Split(rows, rows[:0], 0, self.experiment.inner_groups(rows))
        return fit_split(estimator, self.experiment, everything, **self._options.arguments(name))
