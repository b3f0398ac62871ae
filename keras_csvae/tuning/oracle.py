"""An oracle over a fixed list of candidates, which can hand out any number at once."""

import itertools
from collections.abc import Sequence
from typing import Any

import keras_tuner
from keras_tuner.engine.trial import TrialStatus
from scipy.stats import qmc


class CandidateOracle(keras_tuner.Oracle):
    """Runs the given hyperparameter values, in order."""

    def __init__(
        self, objective: Any, candidates: Sequence[dict[str, Any]], **options: Any
    ) -> None:
        super().__init__(objective, max_trials=len(candidates), seed=1, **options)
        self.candidates = list(candidates)

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        return {"status": TrialStatus.RUNNING, "values": dict(self.candidates[len(self.trials)])}


def grid(space: keras_tuner.HyperParameters, most: int | None) -> list[dict[str, Any]]:
    """Every combination, with a range cut into steps as Keras Tuner's GridSearch cuts it."""
    names = [hp.name for hp in space.space]
    combinations = itertools.islice(itertools.product(*(hp.values for hp in space.space)), most)
    return [dict(zip(names, values, strict=True)) for values in combinations]


def spread(
    space: keras_tuner.HyperParameters, count: int, seed: int | None
) -> list[dict[str, Any]]:
    """The whole grid if it is small enough; otherwise Halton points, which leave no large gaps.

    A longer list begins with the shorter one, so a finished search can be extended.
    """
    if (
        all(hasattr(hp, "ordered") for hp in space.space)
        and len(whole := grid(space, count + 1)) <= count
    ):
        return whole
    found: list[dict[str, Any]] = []
    for point in qmc.Halton(len(space.space), seed=seed).random(20 * count):
        values = {
            hp.name: hp.prob_to_value(share) for hp, share in zip(space.space, point, strict=True)
        }
        if len(found) < count and values not in found:
            found.append({k: v.item() if hasattr(v, "item") else v for k, v in values.items()})
    return found
