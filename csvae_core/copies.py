"""Telling copies of a row, from a join or from oversampling, from rows that match by chance.

A model that is judged on a copy of a row that it trained on looks better than it is. But in a
table of a few yes/no columns every row has many twins, and those are real, separate cases.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd

# Given some rows, and how many rows match each: how many matches chance would give each.
Chance = Callable[[np.ndarray, np.ndarray], np.ndarray]

_FEWEST_PATTERNS = 16  # With fewer distinct rows, a table lists combinations and not cases.
_FEWEST_ROWS = 30  # To show that a column never repeats, or that a whole table was repeated.
_MEASURED_VALUES = 50
_MIXED_SHARE = 0.5


def hash_rows(columns: Iterable[np.ndarray], rows: int, seed: int = 0) -> np.ndarray:
    """A hash of each row, from columns of integers. Saved folds depend on its exact values."""
    hashes = np.full(rows, seed, dtype=np.uint64)
    for column in columns:
        hashes = (hashes ^ (hashes >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
        hashes += column.astype(np.uint64)
    return hashes


def is_id(values: np.ndarray) -> bool:
    """Whole numbers that never repeat. Copies of a row may each have been given their own."""
    head = values[:1000]
    if len(values) < _FEWEST_ROWS or (head != np.floor(head)).any():
        return False
    return len(pd.unique(head)) == len(head) and len(pd.unique(values)) == len(values)


def chance_matches(
    cells: Iterable[np.ndarray], sample: Iterable[np.ndarray], matches: np.ndarray, rows: int
) -> np.ndarray:
    """How many of a table's rows would match each of some rows, were its columns independent.

    Args:
        cells: those rows, column by column.
        sample: a fair sample of the table, column by column.
        matches: how many rows of the table do match each.
    """
    expected = np.full(len(matches), float(rows))
    for own, column in zip(cells, sample, strict=True):
        counts = pd.Series(column).value_counts(dropna=False, sort=False)
        shares = np.append(counts.to_numpy(), 1)[counts.index.get_indexer(own)] / len(column)
        if len(counts) > _MEASURED_VALUES and (column > np.floor(column)).any():
            # A measurement is not likely just because its own copies make it common.
            shares = np.maximum(shares - matches / rows, 0.2 / rows)
        expected *= shares
        if expected.max(initial=0) < 1e-3:
            break
    return expected


def find_originals(hashes: np.ndarray, labels: np.ndarray, chance: Chance) -> np.ndarray:
    """For each row, the index of the first of its copies; its own index if it has none.

    Args:
        hashes: of each row's cells, without its ids or its label.
        labels: each row's class index. Copies have the same label.
    """
    patterns = pd.factorize(hashes)[0]
    sizes = np.bincount(patterns)
    if len(sizes) == len(hashes) or len(sizes) < _FEWEST_PATTERNS:
        return np.arange(len(hashes))
    twins = pd.factorize(patterns * (labels.max() + 1) + labels)[0]
    counts, first_twin = np.bincount(twins), _first_rows(twins)
    repeats = int(np.gcd.reduce(counts))
    # Equal counts of every pattern are an experiment's design, unless chance rules them out below.
    if len(counts) < _FEWEST_ROWS or sizes.max() == repeats:
        repeats = 1
    expected, shared = np.zeros(len(sizes)), sizes > repeats
    expected[shared] = chance(_first_rows(patterns)[shared], sizes[shared])
    copied = _copied(patterns[first_twin], labels[first_twin], counts / repeats, expected / repeats)
    if repeats > 1:
        turn = pd.Series(twins).groupby(twins, sort=False).cumcount().to_numpy() // repeats
        units = pd.factorize(twins * counts.max() + np.where(copied[twins], 0, turn))[0]
        return np.asarray(_first_rows(units)[units])
    return np.where(copied[twins], first_twin[twins], np.arange(len(hashes)))


def _copied(
    patterns: np.ndarray, labels: np.ndarray, counts: np.ndarray, expected: np.ndarray
) -> np.ndarray:
    """Which sets of rows with one pattern and one label are a single row, copied."""
    sizes = np.bincount(patterns, counts)
    # Columns depend on each other, so chance is given a wide margin.
    suspect = sizes - 1 > expected * np.maximum(2, np.sqrt(expected))
    in_largest_class = labels == np.bincount(labels).argmax()
    # One row that dwarfs the rest of the largest class is a default, such as all zeros.
    usual = np.median(counts[in_largest_class])
    is_default = in_largest_class & (counts > max(20 * usual, sizes.sum() / 100))
    suspect[patterns[is_default]] = False
    # Copies agree on the label. If many matches do not, the columns describe something that
    # separate cases share, such as a town with its country and its postcode.
    commonest = np.zeros(len(sizes))
    np.maximum.at(commonest, patterns, counts)
    mixed = sizes - commonest > 2 * expected
    telling = np.unique(patterns[suspect[patterns] & ~in_largest_class])
    if mixed[telling].sum() > max(1, _MIXED_SHARE * len(telling)):
        return np.zeros(len(patterns), bool)
    return np.asarray(suspect[patterns])


def _first_rows(codes: np.ndarray) -> np.ndarray:
    """Where each code first appears, for codes that are numbered in that order."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def originals_in(frame: pd.DataFrame, labels: np.ndarray) -> np.ndarray:
    """`find_originals` for a table of raw cells, and labels of any kind."""
    columns: list[np.ndarray] = []
    for _, cells in frame.items():
        values = _comparable(cells)
        if cells.dtype.kind == "M" or not is_id(values):
            columns.append(values)
        if len(columns) == 4 and not pd.Index(_hashes(columns, len(frame))).has_duplicates:
            return np.arange(len(frame))  # The usual case, found without reading a wide table.

    def chance(rows: np.ndarray, matches: np.ndarray) -> np.ndarray:
        return chance_matches((column[rows] for column in columns), columns, matches, len(frame))

    return find_originals(_hashes(columns, len(frame)), pd.factorize(labels)[0], chance)


def _comparable(cells: pd.Series) -> np.ndarray:
    """Numbers that are equal where the cells are."""
    if cells.dtype.kind == "f":
        return np.nan_to_num(cells.to_numpy(float, na_value=np.nan) + 0.0, nan=-1e300)
    return pd.factorize(cells.astype(str) if cells.dtype == object else cells)[0].astype(float)


def _hashes(columns: Sequence[np.ndarray], rows: int) -> np.ndarray:
    return hash_rows(map(pd.util.hash_array, columns), rows)
