"""Counting the values of codes in a whole table, since a sample misses most of them."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from csvae_core.columns.base import Column, Ignored
from csvae_core.columns.categories import BLANK, UNSEEN, Code, most_codes
from csvae_core.tables import parse
from csvae_core.tables.text import FEWEST_ROWS, fold

_PARTS_KEPT = 20  # Of a column's counts, before they are added up to save memory.


def with_every_code(
    columns: Sequence[Column], frames: Iterable[pd.DataFrame], classes: int
) -> list[Column]:
    """The columns, each code with all its values that have five rows in `frames`."""
    tallies = {at: _Tally(c) for at, c in enumerate(columns) if type(c) is Code}
    used = [at for at, column in enumerate(columns) if not isinstance(column, Ignored)]
    for frame in frames if tallies else ():
        for position, tally in tallies.items():
            tally.add(frame.iloc[:, position], frame.iloc[:, used])
    counted: Mapping[int, Column] = {at: t.column(classes) for at, t in tallies.items()}
    return [counted.get(position, column) for position, column in enumerate(columns)]


class _Tally:
    """The rows of each value that a column does not know yet."""

    def __init__(self, column: Code) -> None:
        self._column, self._parts = column, [pd.Series(index=pd.Index([], "str"), dtype=int)]
        self._rows = self._blank = self._unseen = 0

    def add(self, cells: pd.Series, table: pd.DataFrame) -> None:
        indices, texts = parse.distinct(cells)
        codes = self._column.codes_of(texts)[indices]
        self._rows += len(codes)
        self._blank += int(np.count_nonzero(codes == BLANK))
        new = np.flatnonzero(codes == UNSEEN)
        self._unseen += len(new)
        # One row's copies must not make its value look common.
        new = new[~table.iloc[new].duplicated().to_numpy()]
        rows = pd.Series(np.bincount(indices[new], minlength=len(texts)), pd.Index(texts, "str"))
        self._parts.append(rows[rows > 0])
        if len(self._parts) > _PARTS_KEPT:
            self._parts = [self._total()]

    def _total(self) -> pd.Series:
        return pd.concat(self._parts).groupby(level=0, sort=False).sum()

    def column(self, classes: int) -> Column:
        rows = self._total()
        rows = rows[rows >= FEWEST_ROWS].sort_index().sort_values(ascending=False, kind="stable")
        rows = rows[: max(0, most_codes(classes) - len(self._column.categories))]
        spelt = rows.index.str.strip()
        values = spelt[~pd.Index(list(map(fold, spelt))).duplicated()].tolist()
        if not values and not self._column.categories:
            return Ignored(self._column.name, "none of its values has five rows")
        return self._column.extended(
            values, self._blank / self._rows, (self._unseen - int(rows.sum())) / self._rows
        )
