"""Telling copies of a row, from a join or from oversampling, from rows that match by chance.

A model that is judged on a copy of a row that it trained on looks better than it is. But in a
table of a few yes/no columns every row has many twins, and those are real, separate cases.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd

from csvae_core.columns import learn_column
from csvae_core.columns.base import Column, Context, Ignored
from csvae_core.columns.numbers import LARGEST, Number
from csvae_core.errors import InputError
from csvae_core.tables import parse

# Given some rows, and how many rows match each: how many matches chance would give each.
Chance = Callable[[np.ndarray, np.ndarray], np.ndarray]

_FEWEST_PATTERNS = 16  # With fewer distinct rows, a table lists combinations and not cases.
_FEWEST_ROWS = 30  # To show that a column never repeats, or that a whole table was repeated.
_LONG_ID = 100_000  # Amounts that never repeat still have some small values.
_MEASURED_VALUES, _DESCRIPTORS = 50, 4
_MIXED_SHARE = 0.5


def hash_rows(columns: Iterable[np.ndarray], rows: int, seed: int = 0) -> np.ndarray:
    """A hash of each row, from columns of integers. Saved folds depend on its exact values."""
    hashes = np.full(rows, seed, dtype=np.uint64)
    for column in columns:
        hashes = (hashes ^ (hashes >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
        hashes += column.astype(np.uint64)
    return hashes


def holds_ids(column: Column, values: np.ndarray) -> bool:
    """Whether a column may give each copy of a row a name of its own.

    Args:
        values: numbers that are equal where its cells are.
    """
    if isinstance(column, Number):
        packed = column.high - column.low < 2 * len(values)
        return column.whole and (packed or column.low >= _LONG_ID) and _never_repeat(values)
    return isinstance(column, Ignored) and _never_repeat(values)


def _never_repeat(values: np.ndarray) -> bool:
    # A look at the first rows spares most columns the rest.
    parts = (values[:1000], values)
    return len(values) >= _FEWEST_ROWS and all(len(pd.unique(p)) == len(p) for p in parts)


def chance_matches(
    cells: Sequence[np.ndarray], sample: Sequence[np.ndarray], matches: np.ndarray, rows: int
) -> np.ndarray:
    """How many of a table's rows would match each of some rows, were its columns independent.

    Args:
        cells: those rows, column by column. Integers stand for text, and floats for numbers.
        sample: a fair sample of the table, column by column.
        matches: how many rows of the table do match each.
    """
    expected, is_narrow = np.full(len(matches), float(rows)), len(sample) <= _DESCRIPTORS
    has_measurement = has_key = False
    for own, column in zip(cells, sample, strict=True):
        counts = pd.Series(column).value_counts(dropna=False, sort=False)
        shares = np.append(counts.to_numpy(), 1)[counts.index.get_indexer(own)] / len(column)
        is_listed = column.dtype.kind == "i" or len(counts) <= _MEASURED_VALUES
        has_key |= is_listed and shares.sum() * rows < 1.1 * matches.sum()
        if not is_listed and _is_measured(counts.index.to_numpy()):
            # A measurement is not likely just because its own copies make it common.
            shares, has_measurement = np.maximum(shares - matches / rows, 0.2 / rows), True
        expected *= shares
        if expected.max(initial=0) < 1e-3 and not is_narrow:
            break
    # A merchant with its city and sector is in effect one column, which explains its own matches.
    return matches.astype(float) if is_narrow and has_key and not has_measurement else expected


def _is_measured(values: np.ndarray) -> bool:
    """Whether distinct values are fractions so fine that most possible ones are unused."""
    ordered = np.unique(values[np.abs(values) < LARGEST])
    gaps = np.diff(ordered)
    return bool(
        len(gaps) and (ordered > np.floor(ordered)).any() and np.median(gaps) > 5 * gaps.min()
    )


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


def originals_in(
    frame: pd.DataFrame, labels: np.ndarray, compared: Iterable[np.ndarray] | None = None
) -> np.ndarray:
    """`find_originals` for a table of raw cells, and labels of any kind.

    Args:
        compared: each column made `comparable`, if the caller has them so already.
    """
    raw = [cells for _, cells in frame.items()]
    columns: list[np.ndarray] = []
    for cells, values in zip(raw, compared or map(comparable, raw), strict=True):
        if _are_ids(cells, values):
            continue
        columns.append(values)
        if len(columns) in (1, 4) and not pd.Index(_hashes(columns, len(frame))).has_duplicates:
            return np.arange(len(frame))  # The usual case, found without reading a wide table.
    return originals_among(columns, pd.factorize(labels)[0])


def originals_among(columns: Sequence[np.ndarray], labels: np.ndarray) -> np.ndarray:
    """`find_originals` for whole columns, in the form that `chance_matches` takes."""

    def chance(rows: np.ndarray, matches: np.ndarray) -> np.ndarray:
        return chance_matches([column[rows] for column in columns], columns, matches, len(labels))

    return find_originals(_hashes(columns, len(labels)), labels, chance)


def _are_ids(cells: pd.Series, values: np.ndarray) -> bool:
    if not _never_repeat(values):
        return False
    try:
        return holds_ids(learn_column(cells, table=Context(rows=len(cells))), values)
    except InputError:  # Whoever fits on this table will say what is wrong with it.
        return False


def comparable(cells: pd.Series) -> np.ndarray:
    """Numbers that are equal where the cells are."""
    if cells.dtype.kind == "f":
        return np.nan_to_num(cells.to_numpy(float, na_value=np.nan) + 0.0, nan=-1e300)
    is_mixed = cells.dtype == object and pd.api.types.infer_dtype(cells) != "string"
    codes, texts = pd.factorize(cells.astype(str) if is_mixed else cells)
    numbers = parse.plain_numbers(pd.Series(texts)) if cells.dtype.kind in "OU" else None
    if numbers is not None and (numbers > np.floor(numbers)).any():  # A file's measurements.
        return np.asarray(np.nan_to_num(np.append(numbers, np.nan), nan=-1e300)[codes])
    return codes.astype(float) if numbers is not None or cells.dtype.kind != "O" else codes


def _hashes(columns: Sequence[np.ndarray], rows: int) -> np.ndarray:
    return hash_rows(map(pd.util.hash_array, columns), rows)
