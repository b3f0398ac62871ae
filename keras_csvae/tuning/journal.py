"""Finished trials on disk. Each is one file, written whole or not at all, so a kill loses none."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import joblib
import keras
import numpy as np
import pandas as pd

from csvae_core.errors import InputError
from csvae_core.files import replacing, write_text
from csvae_core.policy import lasting
from keras_csvae.evaluation.splits import Experiment, Split
from keras_csvae.tuning.space import Space


def fingerprint(space: Space, experiment: Experiment, splits: list[Split]) -> dict[str, str]:
    """A digest of each thing that a trial's result depends on."""
    frame, settings = experiment.table.frame, space.estimator.get_params(deep=False)
    cells = pd.util.hash_pandas_object(frame, index=False).to_numpy()
    costs = lasting(settings.pop("costs", space.estimator.costs))
    if not space.estimator.trains_in_waves():  # The user's own code is part of the search.
        settings["class"] = type(space.estimator).__qualname__
    if isinstance(layer := settings.get("encoder"), keras.Layer):
        settings["encoder"] = layer.get_config()
    parts = {
        "data": (
            list(map(str, frame.columns)),
            cells,
            experiment.classes.tolist(),
            experiment.labels,
            experiment.weights,
        ),
        "costs": repr(costs if isinstance(costs, str) else costs.get_config()),
        "search space": repr((space.ranges, space.learn_costs)),
        "settings": repr(sorted((k, v) for k, v in settings.items() if k != "verbose")),
        "folds": [(split.train, split.test, split.groups) for split in splits],
    }
    return {name: joblib.hash(part, hash_name="sha1") for name, part in parts.items()}


class Journal:
    """A folder of results for one search. It refuses to serve any other."""

    def __init__(self, folder: Path, digests: Mapping[str, str], seed: int) -> None:
        self._folder, card = folder / "results", folder / "search.json"
        if not card.exists():
            if any(self._folder.glob("*.npz")):
                raise InputError(f"{folder} has results but no {card.name}. Use another directory.")
            write_text(card, json.dumps({"digests": digests, "seed": seed}))
        try:
            saved = json.loads(card.read_text(encoding="utf-8"))
            changed = [name for name, digest in digests.items() if saved["digests"][name] != digest]
        except (ValueError, LookupError, TypeError):
            raise InputError(
                f"{card} is damaged. Use another directory, or delete this one."
            ) from None
        if changed:
            raise InputError(
                f"{folder} holds a search with other {' and other '.join(changed)}. "
                "Use another directory, or delete this one to start again."
            )
        self.seed = int(saved["seed"])
        self._folder.mkdir(exist_ok=True)

    def _path(self, values: Mapping[str, Any]) -> Path:
        # Hyperband's bookkeeping does not change a result, and a float may cross a wire as float32.
        own = {k: v for k, v in values.items() if not k.startswith("tuner/") or k == "tuner/epochs"}
        spelt = sorted(
            (k, f"{np.float32(v):.7g}" if isinstance(v, int | float) else v) for k, v in own.items()
        )
        return self._folder / f"{joblib.hash(json.dumps(spelt), hash_name='sha1')}.npz"

    def get(self, values: Mapping[str, Any]) -> tuple[np.ndarray, bool] | None:
        """A trial's test probabilities, and whether it was stopped early as hopeless."""
        if not self._path(values).exists():
            return None
        with np.load(self._path(values), allow_pickle=False) as saved:
            return saved["probabilities"].astype(float), bool(saved["pruned"])

    def put(self, values: Mapping[str, Any], probabilities: np.ndarray, pruned: bool) -> None:
        with replacing(self._path(values)) as draft:
            np.savez(draft, probabilities=probabilities.astype(np.float32), pruned=pruned)
