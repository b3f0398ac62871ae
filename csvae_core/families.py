"""Finding the rows that a one-to-many join made from one row: copies, but for a few columns."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from csvae_core.copies import comparable, originals_among, originals_in

_SEARCHED_ROWS, _SEARCHED_COLUMNS = 50_000, 32
_FEWEST_PAIRS, _MOST_PAIRS = 30, 300
_AGREEMENT, _ABOVE_CHANCE = 0.7, 0.3  # Below 1, since some pairs share a value by accident.
# Fewer shared columns may describe a merchant or a product, whose cases are worth learning from.
_FEWEST_SHARED, _ADDED_COLUMNS = 5, 3


def find_families(columns: Sequence[np.ndarray], labels: np.ndarray) -> np.ndarray | None:
    """For each row, the index of the first of its family; None if no join shows.

    Args:
        columns: numbers that are equal where the cells are.
        labels: each row's class index. A family has one label.
    """
    if len(columns) <= _FEWEST_SHARED:
        return None
    head = [np.nan_to_num(column[:_SEARCHED_ROWS], nan=-1e37) for column in columns[:1000]]
    for anchor in head[:: 1 + len(head) // _SEARCHED_COLUMNS]:
        if shared := _shared_columns(anchor, head):
            cells = [np.nan_to_num(columns[index], nan=-1e37) for index in shared]
            firsts = originals_among(cells, labels)
            if np.count_nonzero(firsts != np.arange(len(firsts))) >= _FEWEST_PAIRS:
                return firsts
    return None


def _shared_columns(anchor: np.ndarray, columns: Sequence[np.ndarray]) -> list[int]:
    """The columns on which rows agree when they agree on `anchor`, if that is nearly all."""
    order = np.argsort(anchor, kind="stable")
    same = anchor[order[1:]] == anchor[order[:-1]]
    starts = np.flatnonzero(same & ~np.append(False, same[:-1]))  # One pair for each value.
    if len(starts) < _FEWEST_PAIRS:
        return []
    starts = np.random.default_rng(0).permutation(starts)[:_MOST_PAIRS]
    one, other = (np.array([c[order[starts + step]] for c in columns]) for step in (0, 1))
    agreement, chance = (one == other).mean(axis=1), (one == np.roll(other, 1, 1)).mean(axis=1)
    shared = np.flatnonzero((agreement > _AGREEMENT) & (agreement > chance + _ABOVE_CHANCE))
    added = np.count_nonzero(agreement <= _AGREEMENT)
    is_join = len(shared) >= _FEWEST_SHARED and added <= max(_ADDED_COLUMNS, len(shared) // 4)
    return shared.tolist() if is_join and added else []


def related_rows(frame: pd.DataFrame, labels: np.ndarray) -> np.ndarray:
    """For each raw row, the first of its copies or of its family. `labels` are class indices."""
    originals = originals_in(frame, labels)
    rows, places = np.unique(originals, return_inverse=True)
    firsts = find_families([comparable(cells)[rows] for _, cells in frame.items()], labels[rows])
    return originals if firsts is None else rows[firsts][places]
