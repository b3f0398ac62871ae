"""Finding the rows that a one-to-many join made from one row: copies, but for a few columns."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from csvae_core.copies import comparable, hash_rows, originals_among, originals_in
from csvae_core.errors import InputError

_SEARCHED_ROWS, _SEARCHED_COLUMNS = 50_000, 32
_FEWEST_PAIRS, _MOST_PAIRS = 30, 300
_AGREEMENT, _ABOVE_CHANCE = 0.7, 0.3  # Below 1, since some pairs share a value by accident.
# Fewer shared columns may describe a merchant or a product, whose cases are worth learning from.
_FEWEST_SHARED, _ADDED_COLUMNS = 5, 3
# Yet three will do if none of them names such a thing, and together they settle the label.
_FEWEST_COARSE, _FEWEST_COMBINATIONS, _PURE = 3, 100, 0.9
_PROBES, _FEWEST_JOINED = 40, 22  # Rows compared with all others; the votes that show a join.
_MOST_NEAR = 1000  # With more rows near each probe, the table is too crowded to show families.


def find_families(columns: Sequence[np.ndarray], labels: np.ndarray) -> np.ndarray | None:
    """For each row, the index of the first of its family; None if no join shows.

    Args:
        columns: numbers that are equal where the cells are.
        labels: each row's class index. A family has one label.
    """
    if len(columns) <= _FEWEST_COARSE or len(labels) < 2 * _FEWEST_PAIRS:
        return None
    head = [np.nan_to_num(column[:_SEARCHED_ROWS], nan=-1e37) for column in columns[:1000]]
    for shared in _candidates(head, labels[:_SEARCHED_ROWS]):
        cells = [np.nan_to_num(columns[index], nan=-1e37) for index in shared]
        if len(shared) >= _FEWEST_SHARED or (
            len(shared) >= _FEWEST_COARSE and _settle_labels(cells, labels)
        ):
            firsts = originals_among(cells, labels)
            if np.count_nonzero(np.bincount(firsts) > 1) >= _FEWEST_PAIRS:
                return firsts
    return None


def _candidates(columns: Sequence[np.ndarray], labels: np.ndarray) -> Iterator[list[int]]:
    """Sets of columns that may have come from the joined table's one side."""
    for anchor in columns[:: 1 + len(columns) // _SEARCHED_COLUMNS]:
        yield _shared_columns(anchor, columns)
    yield _shared_with_neighbours(columns, labels)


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
    return shared.tolist() if 0 < added <= max(_ADDED_COLUMNS, len(shared) // 4) else []


def _shared_with_neighbours(columns: Sequence[np.ndarray], labels: np.ndarray) -> list[int]:
    """All but the few columns in which most rows differ from an otherwise equal row of their class.

    This finds a join of coarse columns, none of which could be an anchor. Rows of the largest
    class have such neighbours anyway, so the others are probed.
    """
    rare = np.flatnonzero(labels != np.bincount(labels).argmax())
    probes = np.random.default_rng(0).permutation(rare)[:_PROBES]
    distances = np.zeros((len(probes), len(labels)), np.uint16)
    for count, column in enumerate(columns, 1):
        distances += column[probes, None] != column
        if count % 8 == 0 and (distances <= _ADDED_COLUMNS).sum() < _PROBES + _FEWEST_JOINED:
            return []  # The usual case, found without reading a wide table.
    probe, near = np.nonzero((distances > 0) & (distances <= _ADDED_COLUMNS))
    if not _FEWEST_JOINED <= len(near) <= _MOST_NEAR * _PROBES:
        return []
    differs = np.array([column[probes[probe]] != column[near] for column in columns])
    kinds = hash_rows(differs, len(near), seed=1)  # Equal where the same columns differ.
    # Each probe votes for a kind with the share of such neighbours that have its label.
    agree = pd.Series(labels[probes[probe]] == labels[near])
    votes = agree.groupby([kinds, probe]).mean().groupby(level=0).sum()
    if votes.max() < _FEWEST_JOINED:
        return []
    shared = np.flatnonzero(~differs[:, np.argmax(kinds == votes.idxmax())]).tolist()
    # One-hot columns are many, but say no more than the one category that they spell.
    varied = sum((columns[i][probes, None] != columns[i]).mean() > _ABOVE_CHANCE for i in shared)
    return shared if varied >= min(_FEWEST_SHARED, len(shared)) else []


def _settle_labels(columns: Sequence[np.ndarray], labels: np.ndarray) -> bool:
    """Whether coarse columns have many combinations, each with one label."""
    combinations = pd.factorize(hash_rows(map(pd.util.hash_array, columns), len(labels)))[0]
    rows = np.bincount(combinations)
    if len(rows) < max(_FEWEST_COMBINATIONS, 4 * max(len(pd.unique(c)) for c in columns)):
        return False
    rare = np.bincount(combinations, labels != np.bincount(labels).argmax())
    telling = (rare > 0) & (rows > 1)
    return bool(telling.any() and (rare == rows)[telling].mean() >= _PURE)


class Relatives:
    """Which rows of a raw table are copies of each other or one family, and how to split them.

    Args:
        labels: each row's class index.
        search: if False, every row stands alone.

    Attributes:
        firsts: for each row, the first of its copies or of its family.
    """

    def __init__(self, frame: pd.DataFrame, labels: np.ndarray, *, search: bool = True) -> None:
        self.firsts = related_rows(frame, labels) if search else np.arange(len(labels))

    def dealt(self, groups: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The rows that a split should deal, and for each row, which of those it follows.

        Relatives follow their first. Groups come before that, so then every row is dealt.
        """
        leaders = self.firsts if groups is None else np.arange(len(groups))
        return np.unique(leaders, return_inverse=True)

    def unrelated(self, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        """The training rows that have no relative among the test rows."""
        kept = train[~np.isin(self.firsts[train], self.firsts[test])]
        if len(train) and not len(kept):
            raise InputError(
                "Every training row of a split is a copy of one of its test rows. "
                "Drop the copies, or split at random, without groups or times."
            )
        return np.asarray(kept)


def related_rows(frame: pd.DataFrame, labels: np.ndarray) -> np.ndarray:
    """For each raw row, the first of its copies or of its family. `labels` are class indices."""
    columns = [comparable(cells) for _, cells in frame.items()]
    originals = originals_in(frame, labels, columns)
    rows, places = np.unique(originals, return_inverse=True)
    if len(rows) < len(originals):
        columns = [column[rows] for column in columns]
    firsts = find_families(columns, labels[rows])
    return originals if firsts is None else rows[firsts][places]
