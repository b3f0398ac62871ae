"""Naming the columns of a batch that are far from what training showed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

from csvae_core.columns.base import Column
from csvae_core.columns.categories import BLANK
from csvae_core.columns.numbers import Numeric
from csvae_core.columns.texts import Text, unknown_shares
from csvae_core.errors import listing
from csvae_core.tables.rows import Rows
from csvae_core.tables.text import as_text

# From the odd cells of each column, the rows, and training's rates, to the columns to be named.
Judge = Callable[[np.ndarray, int, np.ndarray], np.ndarray]
# Shares of the rows that were fine in training: a rise past the first is reported, if the batch
# is large enough to show that it is past the second.
_FAR, _TOLERATED = 0.2, 0.1
_CHANCE = 1e-3
_EXAMPLES = 3
# Training counted each row towards its own value's five, so new rows from the same source are
# unseen more often: up to twice, and by at most a Poisson count's greatest chance of being four.
_MOST_EXCESS = 0.195
_WORD_EXCESS = 0.25  # The same for words, as a share of training's rate: most are far rarer.


def is_far(counts: np.ndarray, rows: int, usual: np.ndarray) -> np.ndarray:
    """Whether so many odd cells among `rows` are far more than the `usual` rates explain."""
    far = counts > rows * (usual + _FAR * (1 - usual))
    if far.any():
        far &= (
            scipy.special.bdtrc(np.ceil(counts) - 1, rows, usual + _TOLERATED * (1 - usual))
            < _CHANCE
        )
    return np.asarray(far)


@dataclass(frozen=True)
class Rates:
    """How often a batch's columns are odd in each way. A date later than training's is not.

    Attributes:
        odd: as `Schema.oddities`, [rows, columns]; with free text, also shares of unknown words.
        usual: training's rates, under the same keys.
    """

    columns: Sequence[Column]
    rows: Rows
    odd: dict[str, np.ndarray]
    usual: dict[str, np.ndarray]

    @classmethod
    def of(cls, columns: Sequence[Column], rows: Rows, odd: Mapping[str, np.ndarray]) -> "Rates":
        outside = odd["out_of_range"].copy()
        for index in np.flatnonzero(outside.any(axis=0)).tolist():
            if isinstance(column := columns[index], Numeric):
                outside[:, index] &= column.drifted(_values(column, rows.numeric[:, index]))
        found = {**odd, "out_of_range": outside}
        if rows.words.shape[1]:
            found["unknown_words"] = _unknown_words(columns, rows)
        usual = {k: np.array([getattr(c, f"{k}_rate", 0.0) for c in columns]) for k in found}
        return cls(columns, rows, found, usual)

    def to_frame(self) -> pd.DataFrame:
        table = {}
        for what, odd in self.odd.items():
            table[what] = odd.mean(axis=0)
            if what != "out_of_range":
                table[f"{what}_in_training"] = self.usual[what]
        return pd.DataFrame(table, index=[column.name for column in self.columns])

    def complaints(
        self, judge: Judge, cells: Callable[[int], pd.Series] | None = None
    ) -> Iterator[str]:
        """A sentence for each rate that `judge` picks. `cells` gives a column's, to quote from."""
        for what, odd in self.odd.items():
            counts, expected = odd.sum(axis=0), self.usual[what]
            if what == "unseen":
                expected = np.minimum(1, expected + np.minimum(expected, _MOST_EXCESS))
            elif what == "unknown_words":
                expected = np.minimum(1, expected * (1 + _WORD_EXCESS))
            if what != "blank":  # Fewer are no trouble.
                counts = np.maximum(counts, expected * len(odd))
            for index in np.flatnonzero(judge(counts, len(odd), expected)):
                yield self._sentence(what, int(index), cells)

    def _sentence(self, what: str, index: int, cells: Callable[[int], pd.Series] | None) -> str:
        column, marked = self.columns[index], self.odd[what][:, index]
        examples, usual = "", f"{self.usual[what][index]:.0%}"
        if what == "unknown_words":
            return (
                f"The vocabulary of column {column.name!r} has moved: {marked.mean():.0%} of its "
                f"words are unknown; training had {usual}."
            )
        if what == "out_of_range" and isinstance(column, Numeric):
            values = pd.unique(_values(column, self.rows.numeric[marked, index]))[:_EXAMPLES]
            examples = f", such as {', '.join(map(column.quote, values))}"
            usual = f"{column.quote(column.low)} to {column.quote(column.high)}"
        elif what == "unseen" and cells is not None:
            commonest = cells(index)[marked].astype(object).value_counts().index[:_EXAMPLES]
            examples = f", such as {listing(map(as_text, commonest))}"
        return (
            f"{marked.mean():.0%} of the values are {what.replace('_', ' ')} in column "
            f"{column.name!r}{examples}; training had {usual}."
        )


def _unknown_words(columns: Sequence[Column], rows: Rows) -> np.ndarray:
    """A cell with no words counts as a usual one, so that blanks hide nothing."""
    shares, start = np.zeros((len(rows), len(columns))), 0
    for index, column in enumerate(columns):
        if isinstance(column, Text):
            own = unknown_shares(rows.words[:, start : start + column.length])
            is_blank = (rows.codes[:, index - rows.numeric.shape[1]] == BLANK) | np.isnan(own)
            shares[:, index] = np.where(is_blank, column.unknown_words_rate, own)
            start += column.length
    return shares


def _values(column: Numeric, encoded: np.ndarray) -> np.ndarray:
    return encoded.astype(float) + column.offset
