"""The features that are learned from labels before training starts, each member from its own."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

from keras_csvae.engine import backend
from keras_csvae.engine.data import Blocks
from keras_csvae.engine.folds import Folds
from keras_csvae.layers.thresholds import Threshold, find_thresholds
from keras_csvae.models.network import Network
from keras_csvae.models.statistics import OutOfFold, learn_statistics

_FEWEST_ROWS, _MOST_ROWS, _MOST_CELLS = 150, 8000, 250_000  # In which thresholds are looked for.
_RELEARNED_FROM = 0.5  # Of the first fit's rows. A smaller table would make the statistics worse.


def learn_from_labels(model: Network, blocks: Blocks, folds: Folds) -> OutOfFold | None:
    """Returns the source of the rows' class statistics, if the model reads any."""
    record, layer = model.record, model.scaler.statistics
    if not record.is_trained:
        _learn_thresholds(model, folds)
    if layer is None:
        return None
    if record.is_trained and blocks.counts.sum() < _RELEARNED_FROM * record.rows:
        return OutOfFold.of_layer(model.scaler, model.members, may_have_seen=False)
    return learn_statistics(model.scaler, blocks, folds)


def _learn_thresholds(model: Network, folds: Folds) -> None:
    layer, sample, scaler = model.encoder.thresholds, folds.sample, model.scaler
    size = min(_MOST_ROWS, _MOST_CELLS // max(1, scaler.cell_width), len(sample))
    if layer is None or size < _FEWEST_ROWS:
        return
    # Taking the classes by turns keeps every row of the small ones.
    shuffled = np.random.default_rng(folds.seed).permutation(len(sample))
    labels = sample.labels[shuffled]
    turns = pd.Series(labels).groupby(labels).cumcount().to_numpy()
    chosen = shuffled[np.argsort(turns, kind="stable")[:size]]
    cells = {name: column[None] for name, column in sample[chosen].inputs().items()}
    features = np.concatenate(backend.run_once(scaler.cell_features, cells), axis=-1)[0]

    def find(held_out: np.ndarray) -> list[Threshold]:
        own = ~np.isin(chosen, held_out if model.settings.calibrate else [])
        if not own.any():
            return []
        return find_thresholds(features[own], scaler.numbers, sample.labels[chosen][own])

    with ThreadPoolExecutor(backend.cores()) as pool:
        layer.adapt(features, list(pool.map(find, folds.held_out)))
