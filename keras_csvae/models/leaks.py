"""Finding a column that gives the label away, such as the target left among the features."""

import numpy as np

from csvae_core.errors import listing, warn
from csvae_core.schema import Schema
from csvae_core.tables.rows import Rows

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
    found = [index for index in likely if _decides(cells[:, index], rows.labels, most)]
    if found:
        warn(
            f"Column {listing(schema.used[index].name for index in found)} alone all but decides "
            "the label. If it is the target, or is known only afterwards, leave it out: "
            "until then every score is too good."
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
