"""Finished trials on disk. Each is one file, written whole or not at all, so a kill loses none."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from types import CodeType
from zipfile import BadZipFile

import joblib
import keras
import keras_tuner
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from csvae_core.errors import InputError
from csvae_core.files import replacing, write_text
from csvae_core.policy import lasting
from keras_csvae.evaluation.splits import Experiment, Split
from keras_csvae.tuning.dispatch import TrialResult
from keras_csvae.tuning.fit_options import FitOptions
from keras_csvae.tuning.pruning import Curve
from keras_csvae.tuning.space import Space


def key_of(hp: keras_tuner.HyperParameters) -> str:
    """Equal for trials that train the same. Hyperband's bookkeeping changes no result."""
    own = {k: v for k, v in hp.values.items() if not k.startswith("tuner/") or k == "tuner/epochs"}
    spelt = json.dumps(own, sort_keys=True, default=np.generic.item)
    return hashlib.sha256(spelt.encode()).hexdigest()[:20]


def fingerprint(
    space: Space, experiment: Experiment, splits: list[Split], options: FitOptions
) -> dict[str, str]:
    """A digest of each thing that a trial's result depends on."""
    frame, settings = experiment.table.frame, space.estimator.get_params(deep=False)
    cells = pd.util.hash_pandas_object(frame, index=False).to_numpy()
    costs = lasting(settings.pop("costs", space.estimator.costs))
    settings.pop("verbose", None)
    if not space.estimator.trains_in_waves():  # The user's own code is part of the search.
        settings["class"] = type(space.estimator).__qualname__
    parts = {
        "data": (
            list(map(str, frame.columns)),
            cells,
            experiment.classes.tolist(),
            experiment.labels,
            experiment.weights,
        ),
        "costs": repr(costs if isinstance(costs, str) else costs.get_config()),
        "search space": _spelt([space.ranges, space.learn_costs]),
        "settings": _spelt([sorted(settings.items()), options.described()]),
        "pipeline steps": _spelt(space.earlier_steps),
        "folds": [(split.train, split.test, split.groups) for split in splits],
    }
    return {name: joblib.hash(part, hash_name="sha1") for name, part in parts.items()}


def _spelt(value: object) -> str:
    """Like `repr`, but never cut short, and the same in every process."""
    if isinstance(value, BaseEstimator):
        return f"{type(value).__qualname__}{_spelt(value.get_params(deep=False))}"
    if isinstance(value, keras.Layer):
        return _spelt(value.get_config())
    if isinstance(value, np.ndarray | pd.Index | pd.Series):
        return _spelt(value.tolist())
    if isinstance(value, Mapping):
        return _spelt(list(value.items()))
    if isinstance(value, list | tuple):
        return f"{type(value).__name__}({', '.join(map(_spelt, value))})"
    if (code := getattr(value, "__code__", None)) is not None:  # Lambdas all have one name.
        captured = [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
        defaults = [getattr(value, name, None) for name in ("__defaults__", "__kwdefaults__")]
        # Captured functions may capture each other, so their own captures are left out.
        return _spelt([code, defaults, [getattr(own, "__code__", own) for own in captured]])
    if isinstance(value, CodeType):
        return _spelt([value.co_code, value.co_names, value.co_consts])
    if isinstance(value, set | frozenset):
        return _spelt(sorted(map(_spelt, value)))
    if isinstance(value, partial):
        return _spelt([value.func, value.args, value.keywords])
    if callable(value) and type(value).__repr__ is object.__repr__:
        return _spelt([type(value).__qualname__, getattr(value, "__dict__", None)])
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


class Journal:
    """A folder of results for one search. It refuses to serve any other.

    Attributes:
        bar: the key of the trial that others are pruned against, if any. A trial that was pruned
            against another has no result here.
    """

    def __init__(self, folder: Path, digests: Mapping[str, str]) -> None:
        self._folder, card = folder / "results", folder / "search.json"
        if not card.exists():
            if any(self._folder.glob("*.npz")):
                raise InputError(f"{folder} has results but no {card.name}. Use another directory.")
            write_text(card, json.dumps({"digests": digests}))
        try:
            saved = json.loads(card.read_text(encoding="utf-8"))["digests"]
            changed = [name for name, digest in digests.items() if saved.get(name) != digest]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(
                f"{card} is damaged. Use another directory, or delete this one."
            ) from None
        if changed:
            raise InputError(
                f"{folder} holds a search with other {' and other '.join(changed)}. "
                "Use another directory, or delete this one to start again."
            )
        self._folder.mkdir(exist_ok=True)
        self._names = {path.stem for path in self._folder.glob("*.npz")}
        self.bar: str | None = None

    def _pruned_name(self, key: str) -> str:
        return f"{key}-pruned-by-{self.bar}"

    def __contains__(self, key: str) -> bool:
        return key in self._names or self._pruned_name(key) in self._names

    def __getitem__(self, key: str) -> TrialResult:
        name = key if key in self._names else self._pruned_name(key)
        path = self._folder / f"{name}.npz"
        try:
            with np.load(path, allow_pickle=False) as saved:
                curves = [Curve(**own) for own in json.loads(saved["curves"].item())]
                return TrialResult(saved["probabilities"].astype(float), curves, name != key)
        except (EOFError, ValueError, KeyError, BadZipFile):
            raise InputError(f"{path} is damaged. Delete it, and its trial runs again.") from None

    def __setitem__(self, key: str, result: TrialResult) -> None:
        name = self._pruned_name(key) if result.pruned else key
        curves = json.dumps([asdict(curve) for curve in result.curves], default=np.generic.item)
        with replacing(self._folder / f"{name}.npz") as draft:
            np.savez(draft, probabilities=result.probabilities, curves=curves)
        self._names.add(name)
