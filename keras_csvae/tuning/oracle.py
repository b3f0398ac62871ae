"""Choosing among Keras Tuner's oracles, and one for a list of candidates."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras_tuner
import numpy as np
from keras_tuner import oracles
from keras_tuner.engine.hyperparameters import Choice
from keras_tuner.engine.trial import TrialStatus

from csvae_core.errors import check_choice
from keras_csvae.tuning.space import Space


class CandidateOracle(keras_tuner.Oracle):
    """Runs the given hyperparameter values, in order."""

    def __init__(
        self, objective: Any, candidates: Sequence[dict[str, Any]], **options: Any
    ) -> None:
        super().__init__(objective, max_trials=len(candidates), seed=1, **options)
        self.candidates = list(candidates)

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        if len(self.trials) >= len(self.candidates):
            return {"status": TrialStatus.STOPPED}
        return {"status": TrialStatus.RUNNING, "values": dict(self.candidates[len(self.trials)])}


def named_oracle(
    name: str | None, objective: keras_tuner.Objective, space: Space, max_trials: int
) -> keras_tuner.Oracle:
    """For a search that begins with the estimator as given, and has `max_trials` in all.

    With no name, the grid if those cover it, and otherwise a random search.
    """
    kinds = {
        "random": oracles.RandomSearchOracle,
        "grid": oracles.GridSearchOracle,
        "bayesian": oracles.BayesianOptimizationOracle,
    }
    cells = max_trials if space.holds_given else max_trials - 1  # A grid begins at its defaults.
    if name is None:
        axes = space.declared().space
        sizes = [len(hp.values) if isinstance(hp, Choice) else math.inf for hp in axes]
        name = "grid" if math.prod(sizes) <= cells else "random"
    check_choice("oracle, unless it is one of Keras Tuner's,", name, kinds)
    trials = cells if name == "grid" else max_trials - 1
    if not trials:  # To Keras Tuner, that would mean no limit.
        return CandidateOracle(objective, [])
    # It takes 0 for no seed, and draws nearly the same trials from neighbouring seeds.
    seed = int(np.random.default_rng(space.estimator.random_state).integers(1, 2**31))
    return kinds[name](objective, max_trials=trials, seed=seed)


def foresee_grid(oracle: oracles.GridSearchOracle) -> Iterator[keras_tuner.HyperParameters]:
    """The cells in this oracle's order. It names each only after the one before has ended."""
    space = oracle.get_space()
    axes = [dict.fromkeys([hp.default, *hp.values]) for hp in space.space]
    for cell in itertools.islice(itertools.product(*axes), oracle.max_trials):
        hp = space.copy()
        hp.values = dict(zip((own.name for own in space.space), cell, strict=True))
        yield hp
