"""The typical rows that reasons are measured against. They are saved, so they are made up."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from csvae_core.columns.texts import NO_WORD
from csvae_core.tables.blur import TABLE_REACH, blurred
from csvae_core.tables.rows import Rows
from csvae_core.tables.text import FEWEST_ROWS

REFERENCE_ROWS = 64
_POOL, _NEIGHBOURS = 2000, 16
_TRADES, _COMPARED = 40, 100  # Rounds; and columns of each sort, past which a match is no chance.


def reference_rows(sample: Rows, texts: Sequence[slice] = ()) -> Rows:
    """Rows that follow a weighted sample's columns, and roughly how those go together.

    Each takes every cell from another of some row's neighbours. Its numbers then become the
    rounded quantiles of the same rank, which also spreads them evenly.

    Args:
        texts: each free-text column's part of the words.
    """
    random, whole = np.random.default_rng(0), sample
    if len(sample) > _POOL:  # By weight, and without replacement.
        keys = random.exponential(size=len(sample)) / sample.weights
        sample = sample[np.sort(np.argsort(keys)[:_POOL])]
        weights = np.ones(_POOL)
    else:
        weights = sample.weights.astype(float)
    levels = (np.arange(REFERENCE_ROWS) + 0.5) / REFERENCE_ROWS
    by_class = np.argsort(sample.labels, kind="stable")
    centres = by_class[np.searchsorted(np.cumsum(weights[by_class]), levels * weights.sum())]
    neighbours = _neighbours(sample, random.permutation(centres))

    def mixed(cells: np.ndarray) -> np.ndarray:
        turns = random.integers(neighbours.shape[1], size=(REFERENCE_ROWS, 1))
        turns = (turns + random.permutation(cells.shape[1])) % neighbours.shape[1]
        return np.take_along_axis(cells, np.take_along_axis(neighbours, turns, axis=1), axis=0)

    numeric = _as_quantiles(mixed(sample.numeric), sample.numeric)
    words = mixed(sample.words)
    for part in texts:  # Neighbours' texts differ in length, which leaves gaps.
        order = np.argsort(words[:, part] == NO_WORD, axis=1, kind="stable")
        words[:, part] = np.take_along_axis(words[:, part], order, axis=1)
    return _unlike_rare_rows(Rows.of(numeric, mixed(sample.codes), words=words), whole, random)


def _unlike_rare_rows(rows: Rows, sample: Rows, random: np.random.Generator) -> Rows:
    """Where columns are coarse, a mix may be some real row again. Such rows trade cells."""

    def keys(own: Rows) -> np.ndarray:
        cells = np.column_stack([own.numeric[:, :_COMPARED], own.codes[:, :_COMPARED]])
        return np.asarray(pd.util.hash_pandas_object(pd.DataFrame(cells), index=False))

    found, counts = np.unique(keys(sample), return_counts=True)
    rare, columns = found[counts < FEWEST_ROWS], [*rows.numeric.T, *rows.codes.T]
    for _ in range(_TRADES):
        if not (is_real := np.isin(keys(rows), rare)).any():
            return rows
        for row in np.flatnonzero(is_real):
            cells, other = columns[random.integers(len(columns))], random.integers(len(rows))
            cells[[row, other]] = cells[[other, row]]
    made_up = rows[~np.isin(keys(rows), rare)]
    # If nearly every mix is a real row, the columns' values say as much as these do.
    return made_up if len(made_up) >= len(rows) // 4 else rows


def _neighbours(sample: Rows, centres: np.ndarray) -> np.ndarray:
    """Each centre's nearest other rows, by the ranks of numbers and the matching of codes."""
    ordered = np.sort(sample.numeric, axis=0)
    ranks = np.zeros(sample.numeric.shape, np.float32)
    for column, cells in enumerate(sample.numeric.T):
        ranks[:, column] = ordered[:, column].searchsorted(cells) * (2.5 / len(sample))
    distances = np.square(ranks).sum(axis=1) - 2 * ranks[centres] @ ranks.T
    for codes in sample.codes.T:
        distances += codes != codes[centres, None]
    distances[np.arange(len(centres)), centres] = np.inf
    return np.argsort(distances, axis=1, kind="stable")[:, : min(_NEIGHBOURS, len(sample) - 1) or 1]


def _as_quantiles(numeric: np.ndarray, sample: np.ndarray) -> np.ndarray:
    ordered = np.sort(np.where(np.isfinite(sample), sample, np.nan), axis=0)
    is_filled = np.isfinite(numeric)
    counts = is_filled.sum(axis=0)
    places = np.argsort(np.where(is_filled, numeric, np.nan), axis=0, kind="stable")
    quantiles = np.full(numeric.shape, np.nan, np.float32)
    for count in np.unique(counts[counts > 0]):
        columns = np.flatnonzero(counts == count)
        levels = (np.arange(count) + 0.5) / count
        quantiles[places[:count, columns], columns] = blurred(
            ordered[:, columns], levels, TABLE_REACH
        )
    return quantiles


def reference_config(rows: Rows) -> dict[str, Any]:
    """Plain JSON, with null for a blank."""
    numeric = [
        [None if cell == "nan" else float(cell) for cell in row] for row in rows.numeric.astype(str)
    ]
    return {"numeric": numeric, "codes": rows.codes.tolist(), "words": rows.words.tolist()}


def reference_from(config: Mapping[str, Any]) -> Rows:
    codes, words = (np.array(config[name], np.int32) for name in ("codes", "words"))
    return Rows.of(np.array(config["numeric"], np.float32), codes, words=words)
