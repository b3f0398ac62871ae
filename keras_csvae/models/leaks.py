"""Finding a column that gives the label away, such as the target left among the features."""

import numpy as np
import pandas as pd
from scipy import sparse

from csvae_core.columns.categories import UNSEEN
from csvae_core.columns.texts import FIRST_WORD
from csvae_core.errors import listing, warn
from csvae_core.schema import Schema
from csvae_core.tables.rows import Rows
from keras_csvae.layers.statistics import coded_columns, coded_numbers

_FEWEST_ROWS, _FIRST_LOOK = 20, 100
_STRAYS = 0.02  # Of each class. A first look at a few rows allows more.
_ROWS_A_RUN = 5  # Sorted by the column, the rarer classes' rows come in runs at least this long.


def warn_of_leaks(schema: Schema, rows: Rows) -> None:
    """`rows` must be in an order that has nothing to do with their labels."""
    counts = np.bincount(rows.labels)
    if len(rows) - counts.max() < _FEWEST_ROWS:
        return
    cells = np.hstack([rows.numeric, rows.codes], dtype=np.float32)
    few = np.concatenate(
        [np.flatnonzero(rows.labels == label)[:_FIRST_LOOK] for label in range(len(counts))]
    )
    few = np.random.default_rng(0).permutation(few)
    most = max(int(np.count_nonzero(counts)) - 1, (len(rows) - counts.max()) / _ROWS_A_RUN)
    # A few rows of each class rule out nearly every column, for little sorting.
    likely = np.flatnonzero(_strays(cells[few], rows.labels[few]).mean(axis=0) < 3 * _STRAYS)
    found = {int(index) for index in likely if _decides(cells[:, index], rows.labels, most)}
    first = len(schema.numeric)
    for index in [*coded_numbers(schema), *(first + place for place in coded_columns(schema))]:
        is_known = (cells[:, index] != UNSEEN) | (index < first)
        if _code_decides(cells[is_known, index], rows.labels[is_known], counts):
            found.add(index)
    found |= {
        first + place
        for _, place, part in schema.texts
        if _words_decide(rows.words[:, part], rows.labels)
    }
    if found:
        warn(
            f"Column {listing(schema.used[index].name for index in sorted(found))} alone all but "
            "decides the label. If it is the target, or is known only afterwards, leave it "
            "out: until then every score is too good."
        )


def _strays(cells: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """In the order of each column, which rows have another label than both of their neighbours."""
    ordered = labels[np.argsort(cells, axis=0, kind="stable")]
    return np.asarray((ordered[1:-1] != ordered[:-2]) & (ordered[1:-1] != ordered[2:]))


def _decides(column: np.ndarray, labels: np.ndarray, most_changes: float) -> bool:
    ordered = labels[np.argsort(column, kind="stable")]
    strays = np.bincount(ordered[1:-1], _strays(column, labels), labels.max() + 1)
    is_rare = strays <= _STRAYS * np.bincount(labels)
    return bool(is_rare.all() and np.count_nonzero(np.diff(ordered)) <= most_changes)


def _code_decides(codes: np.ndarray, labels: np.ndarray, totals: np.ndarray) -> bool:
    """Whether rows that share a code share a class. A code's place in an order says nothing."""
    places = pd.factorize(codes, use_na_sentinel=False)[0]
    cells = places * len(totals) + labels
    alike, sharing = np.bincount(cells)[cells], np.bincount(places)[places]
    judged = np.bincount(labels, sharing > 1, len(totals))
    strays = np.bincount(labels, 2 * alike <= sharing, len(totals))
    is_covered = (judged >= totals / 2).all()
    return bool(is_covered and (strays <= _STRAYS * judged).all())


def _words_decide(words: np.ndarray, labels: np.ndarray) -> bool:
    """Whether every class, or all but one, has a word that its rows have and others lack."""
    row, place = np.nonzero(words >= FIRST_WORD)
    if not len(row):
        return False
    shape, totals = (words.max() + 1, len(words)), np.bincount(labels)
    has = sparse.csr_array((np.ones(len(row), bool), (words[row, place], row)), shape)
    counts = has @ np.eye(len(totals), dtype=np.float32)[labels]
    strays = totals - counts + (counts.sum(axis=1, keepdims=True) - counts)
    is_marked = (strays <= _STRAYS * totals).any(axis=0)
    return bool(np.count_nonzero(~is_marked & (totals > 0)) <= 1)
