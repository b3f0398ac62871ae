"""Which settings are searched, over what values, and the estimator that a trial stands for."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras_tuner
import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from csvae_core.costs import CostMatrix
from csvae_core.errors import InputError, check_choice, listing
from csvae_core.policy import as_policy, lasting
from keras_csvae.estimators import TableEstimator
from keras_csvae.evaluation.wrappers import final_step
from keras_csvae.settings import CONTINUOUS_ROLES

# A tuple is a range, sampled evenly in its logarithm unless it starts at 0. A list is a choice.
RANGES: dict[str, Any] = {
    "alpha": (1.0, 4.0),
    "psi": (0.1, 10.0),
    "low": (0.5, 4.0),
    "learning_rate": (0.001, 0.02),
    "weight_decay": (0.01, 3.0),
    "noise": (0.01, 0.6),
    "dropout": (0.02, 0.4),
    "input_dropout": (0.01, 0.3),
    "kl_weight": (0.0003, 0.03),
    "corruption": (0.05, 0.8),
    "smote_rate": [0.0, 0.5, 1.0, 2.0, 4.0],
    "k_neighbors": [3, 5, 9],
    "encoder": [(64, 32), (128, 64), (256, 128)],
    "latent": [4, 16, 32],
}
DEFAULTS = "defaults"  # Marks the trial that keeps the estimator exactly as it was given.
_LEVELS, _STEPS = ["low", "medium", "high"], ("medium_over_low", "high_over_medium")


class Space:
    """A search space over an estimator's settings, and optionally over its costs.

    Args:
        whole: one of this package's classifiers, or a pipeline that ends in one.
        settings: names with the ranges above, or `{name: (low, high) or [choices]}`. A pipeline's
            other steps have names such as "impute__strategy".
        learn_costs: "values" keeps the levels of the estimator's costs and searches the steps from
            low to medium to high. "levels" also searches which class gets which level.

    Attributes:
        estimator: the classifier alone.
    """

    def __init__(
        self,
        whole: BaseEstimator,
        settings: Sequence[str] | Mapping[str, Any],
        learn_costs: str | None,
    ) -> None:
        check_choice("learn_costs", learn_costs, (None, "values", "levels"))
        self.whole, self.learn_costs = whole, learn_costs
        self._prefix, estimator = final_step(whole)
        self.estimator: TableEstimator = estimator
        own = [name for name in estimator.get_params(deep=False) if name != "costs"]
        # Each name that can be searched, as `set_params` spells it.
        self._paths = {name: self._prefix + name for name in own}
        self._paths |= {name: name for name in self.earlier_steps}
        self._given = whole.get_params()
        self.ranges = {}
        for given_name in settings:
            name = given_name.removeprefix(self._prefix)
            if "__" in name and self._prefix:
                check_choice("Each setting of another step", name, self.earlier_steps)
            elif name not in self._paths:
                check_choice("Each setting to search", name, own)
            if not isinstance(settings, Mapping) and name not in RANGES:
                raise InputError(f"{name!r} has no usual range; give one, as {{{name!r}: [...]}}.")
            self.ranges[name] = (
                settings[given_name] if isinstance(settings, Mapping) else RANGES[name]
            )
        for name, values in self.ranges.items():
            is_range = isinstance(values, tuple) and len(values) == 2 and 0 <= values[0] < values[1]
            if not (is_range or (isinstance(values, list) and values)):
                raise InputError(f"Search {name!r} over (low, high) or [choices], not {values!r}.")
        self.classes = np.array([] if estimator.classes is None else sorted(estimator.classes))
        self._policy = as_policy(lasting(estimator.costs))
        given = self._policy.costs
        if isinstance(given, CostMatrix) and given.named:
            self.classes = given.classes
        if learn_costs and (self._policy.columns or self._policy.actions):
            raise InputError(
                "learn_costs finds steps between levels, which cannot stand beside costs that name "
                "a column, or beside actions. Search without it, or give a cost matrix."
            )
        if learn_costs == "values" and not isinstance(given, CostMatrix):
            raise InputError(
                "learn_costs='values' needs a ranking: costs=CostMatrix.from_levels(...)."
            )
        if learn_costs == "levels" and not len(self.classes):
            raise InputError("learn_costs='levels' needs the class names: pass classes=[...].")

    @property
    def earlier_steps(self) -> dict[str, object]:
        """A pipeline's steps before the classifier, and their parameters, by name."""
        found: dict[str, object] = {}
        prefix, pipeline = "", self.whole
        while isinstance(pipeline, Pipeline):
            for name, step in pipeline.steps[:-1]:
                parameters = step.get_params() if hasattr(step, "get_params") else {}
                found[prefix + name] = step
                found |= {f"{prefix}{name}__{key}": value for key, value in parameters.items()}
            prefix, pipeline = f"{prefix}{pipeline.steps[-1][0]}__", pipeline[-1]
        return found

    def given(self, name: str) -> object:
        """A setting's value before the search. None for one of the costs'."""
        return self._given.get(self._paths.get(name))

    def shape_of(self, hp: keras_tuner.HyperParameters) -> str:
        """Equal for trials that can share a fold's model, as only its arrays differ."""
        free = self.estimator.with_role(*CONTINUOUS_ROLES)
        names = [name for name in self.ranges if name not in free]
        is_given = bool(names and hp.values.get(DEFAULTS))
        return repr([is_given, *map(hp.values.get, [*names, "tuner/epochs"])])

    def changes(self, estimator: BaseEstimator) -> dict[str, Any]:
        """The arguments of `set_params` that turn the given estimator into this one."""
        before, after = self._given, estimator.get_params()
        own = [self._prefix + name for name in self.estimator.get_params(deep=False)]
        paths = [*own, *(self._paths[name] for name in self.ranges)]
        return {path: after[path] for path in paths if repr(after[path]) != repr(before[path])}

    def declared(self) -> keras_tuner.HyperParameters:
        hp = keras_tuner.HyperParameters()
        self.declare(hp)
        return hp

    @property
    def holds_given(self) -> bool:
        """Whether the estimator as given is a point of the space: that of its default values."""
        defaults = self.declare(keras_tuner.HyperParameters())
        return not self.learn_costs and all(
            np.array_equal(np.array(value, object), np.array(self.given(name), object))
            for name, value in defaults.items()
        )

    def declare(self, hp: keras_tuner.HyperParameters) -> dict[str, Any]:
        """Register the space in `hp`, and return the values that `hp` holds."""
        ranges = self.ranges | (dict.fromkeys(_STEPS, (1.0, 10.0)) if self.learn_costs else {})
        if self.learn_costs == "levels":
            ranges |= {f"level_{name}": _LEVELS for name in self.classes}
        found = {}
        for name, values in ranges.items():
            own = self.given(name)
            if isinstance(values, tuple):
                low, high = values
                default = own if isinstance(own, int | float) and low <= own <= high else None
                whole = type(low) is type(high) is int and name not in self.estimator.with_role(
                    *CONTINUOUS_ROLES
                )
                kind = hp.Int if whole else hp.Float
                found[name] = kind(
                    name, low, high, sampling="log" if low > 0 else "linear", default=default
                )
            else:
                # Keras Tuner takes only scalars of one type, so other choices go by their spelling.
                kinds = set(map(type, values))
                keys = list(
                    map(int if kinds == {int} else float if kinds <= {int, float} else str, values)
                )
                default = keys[values.index(own)] if own in values else None
                key = hp.Choice(name, keys, default=default)
                # An oracle with values of its own, such as a list of candidates, may go outside.
                found[name] = values[keys.index(key)] if key in keys else key
        return found

    def estimator_for(self, hp: keras_tuner.HyperParameters) -> BaseEstimator:
        values, estimator = self.declare(hp), clone(self.whole)
        if hp.values.get(DEFAULTS):
            return estimator
        if unknown := [n for n in hp.values if n not in values and not n.startswith("tuner/")]:
            raise InputError(
                f"The oracle gives a value for {listing(unknown)}, which is not searched. "
                "Add it to the space."
            )
        chosen = {self._paths[name]: values[name] for name in self.ranges}
        # A step that is itself a choice must not be shared between trials.
        estimator.set_params(
            **{k: clone(v) if hasattr(v, "get_params") else v for k, v in chosen.items()}
        )
        if self.learn_costs:
            prices = np.cumprod([1.0, *(values[step] for step in _STEPS)])
            given, classes = self._policy.costs, self.classes.tolist() or None
            if self.learn_costs == "values" and isinstance(given, CostMatrix):
                levels = given.levels
            else:
                levels = np.array(
                    [[_LEVELS.index(values[f"level_{name}"])] for name in self.classes]
                )
            grid = np.exp(np.interp(levels, range(3), np.log(prices))) * (1 - np.eye(len(levels)))
            learned = self._policy.but(costs=CostMatrix(grid, classes=classes))
            final_step(estimator)[1].set_params(costs=lasting(learned))
        return estimator
