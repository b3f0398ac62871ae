"""The features that are learned from labels before training starts, each member from its own."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from csvae_core.tables.rows import Rows
from keras_csvae.architecture import weights_aside
from keras_csvae.engine import backend
from keras_csvae.engine.data import Blocks
from keras_csvae.engine.folds import Folds
from keras_csvae.layers.thresholds import Threshold, find_thresholds
from keras_csvae.models.network import Network
from keras_csvae.models.out_of_fold import OutOfFold, learn_tables

_FEWEST_ROWS, _MOST_ROWS, _MOST_CELLS = 150, 8000, 250_000  # In which thresholds are looked for.
_WIDE = 32  # Numbers. Among fewer, a network finds those that matter by itself.
_RELEARNED_FROM = 0.9  # Of the rows that the statistics came from. Fewer would make them worse.


def learn_from_labels(
    model: Network, blocks: Blocks, folds: Folds, deadline: float = math.inf
) -> OutOfFold | None:
    """Returns the source of the rows' class statistics, if the model reads any."""
    record, rows = model.record, int(blocks.counts.sum())
    if not record.is_trained:
        _learn_thresholds(model, folds)
        _start_gates(model, folds)
    if model.scaler.statistics is None:
        return None
    if record.is_trained and rows < _RELEARNED_FROM * record.statistics_rows:
        return OutOfFold.of_layer(model.scaler, model.members)
    record.statistics_rows = rows
    return learn_tables(model.scaler, blocks, folds, deadline)


@contextmanager
def undone_unless_trained(model: Network) -> Iterator[None]:
    """A fit that is refused must not leave the old weights with new statistics."""
    tables, rows = weights_aside(model.scaler), model.record.statistics_rows
    values = [table.numpy() for table in tables]
    digest = model.digest() if tables else None
    try:
        yield
    except BaseException:
        if tables and model.digest() == digest:
            model.record.statistics_rows = rows
            for table, value in zip(tables, values, strict=True):
                table.assign(value)
        raise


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
    features = _cell_features(model, sample[chosen])

    def find(held_out: np.ndarray) -> list[Threshold]:
        own = _trained_on(model, folds, held_out)[chosen]
        if not own.any():
            return []
        return find_thresholds(features[own], scaler.numbers, sample.labels[chosen][own])

    with ThreadPoolExecutor(backend.cores()) as pool:
        layer.adapt(features, list(pool.map(find, folds.held_out)))


def _start_gates(model: Network, folds: Folds) -> None:
    """On a wide table, narrow the gates of numbers whose mean and spread suit every class."""
    layer, numbers = model.encoder.embedding, model.scaler.numbers
    if layer is None or numbers <= _WIDE or not layer.trainable or layer.gate.numpy().any():
        return
    scaled = _cell_features(model, folds.sample)[:, :numbers]
    moments, gates = np.hstack([scaled, np.square(scaled)]), []
    # The more numbers there are, the less noise each may let in.
    narrowest = (_WIDE / numbers) ** (2 / 3)
    for held_out in folds.held_out:
        own = _trained_on(model, folds, held_out)
        chances = _chances(moments[own], folds.sample.labels[own]).reshape(2, -1).min(axis=0)
        # Half open where chance would give one such number among them all.
        gates.append(1 - (1 - narrowest) * (1 - 1 / (1 + chances * numbers)))
    layer.start_gates(np.array(gates))


def _chances(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each column, the p-value of the differences between its classes' means."""
    one_hot = (labels[:, None] == np.unique(labels)).astype(np.float32)
    sums = one_hot.T @ (values - values.mean(axis=0))
    between = (np.square(sums) / one_hot.sum(axis=0)[:, None]).sum(axis=0)
    freedom = max(1, one_hot.shape[1] - 1)
    return np.asarray(chdtrc(freedom, between / np.maximum(values.var(axis=0), 1e-9)))


def _trained_on(model: Network, folds: Folds, held_out: np.ndarray) -> np.ndarray:
    """Which rows of the folds' sample a member may learn from."""
    own = np.ones(len(folds.sample), bool)
    if model.settings.calibrate:
        own[held_out] = False
    return own


def _cell_features(model: Network, rows: Rows) -> np.ndarray:
    cells = {name: column[None] for name, column in rows.inputs().items()}
    return np.concatenate(backend.run_once(model.scaler.cell_features, cells), axis=-1)[0]
