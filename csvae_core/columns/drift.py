"""Naming the columns of a batch that are far from what training showed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy
from numpy.typing import ArrayLike

from csvae_core.columns.base import Column
from csvae_core.columns.categories import BLANK
from csvae_core.columns.numbers import Numeric
from csvae_core.columns.texts import Text, unknown_shares
from csvae_core.errors import listing
from csvae_core.tables.rows import Rows
from csvae_core.tables.text import as_text

_FAR, _CHANCE = 0.2, 1e-3  # For a warning that nobody asked for.
_COUNTLESS = 1e9  # Training rows, where their rates are taken as exact.
_EXAMPLES = 3
# Training counted each row towards its own value's five, so new rows from the same source are
# unseen more often: up to twice, and by at most a Poisson count's greatest chance of being four.
_MOST_EXCESS = 0.195
_WORD_EXCESS = 0.25  # The same for words, as a share of training's rate: most are far rarer.


def deviates(counts: ArrayLike, rows: float, usual: ArrayLike, trained: float) -> np.ndarray:
    """How far counts among `rows` are from the `usual` shares of `trained` rows, as z-scores.

    This is the signed root of the G-test of two proportions, with a continuity correction. Unlike
    the normal approximation, it holds far into the tails and for counts near 0.
    """
    counts, then = np.asarray(counts, float), np.clip(usual, 0, 1) * trained
    pooled = (counts + then) / (rows + trained)
    excess = counts - rows * pooled
    excess = np.sign(excess) * np.maximum(np.abs(excess) - 0.5, 0)
    deviance = np.zeros_like(excess)
    for size, sign in ((rows, 1), (trained, -1)):
        for expected, change in ((size * pooled, sign), (size * (1 - pooled), -sign)):
            expected = np.maximum(expected, 1e-12)
            deviance += scipy.special.kl_div(np.maximum(expected + change * excess, 0), expected)
    return np.asarray(np.sign(excess) * np.sqrt(2 * np.maximum(deviance, 0)))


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

    def by_name(self) -> dict[str, np.ndarray]:
        """Each column's rates, now and in training."""
        table = {}
        for what, odd in self.odd.items():
            table[what] = odd.mean(axis=0)
            if what != "out_of_range":
                table[f"{what}_in_training"] = self.usual[what]
        return table

    def rises(
        self, far: float = _FAR, chance: float = _CHANCE, trained: float = _COUNTLESS
    ) -> Iterator[tuple[str, int]]:
        """Each way in which a column is odd too often, with that column's index.

        Args:
            far: the share of the cells that were sound in training which must now be odd.
            chance: the p-value at which the batch must show that half as many are.
            trained: how many rows training's rates are from.
        """
        for what, odd in self.odd.items():
            rows, counts, expected = len(odd), odd.sum(axis=0), self.usual[what]
            if what == "unseen":
                expected = np.minimum(1, expected + np.minimum(expected, _MOST_EXCESS))
            elif what == "unknown_words":
                expected = np.minimum(1, expected * (1 + _WORD_EXCESS))
            for index in np.flatnonzero(counts > rows * (expected + far * (1 - expected))):
                tolerated = expected[index] + far / 2 * (1 - expected[index])
                if scipy.special.ndtr(-deviates(counts[index], rows, tolerated, trained)) < chance:
                    yield what, int(index)

    def sentence(self, what: str, index: int, cells: Callable[[int], pd.Series] | None) -> str:
        """One of the `rises` in words. `cells` gives a column's, to quote from."""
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
