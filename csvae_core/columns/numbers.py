"""The kinds of column whose cells each become one number, or NaN where blank."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from csvae_core.columns.base import Column, Ignored, Sample
from csvae_core.errors import InputError
from csvae_core.tables import parse
from csvae_core.tables.text import fold

LARGEST = 1e30  # Leaves room to subtract two values in float32.
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index)$|^unnamed)|[a-z]I[dD]$")


@dataclass(frozen=True)
class Numeric(Column):
    """A column with a range. A kind says how it reads its cells, and the range is learned here."""

    low: float = 0.0
    high: float = 0.0
    whole: bool = False

    @classmethod
    def learn(cls, sample: Sample, reason: str) -> Column:
        column = cls.learn_format(sample, reason)
        values = column.encode(sample.cells)
        finite = values[np.abs(values) < LARGEST]
        if not len(finite):
            return Ignored(sample.name, "it is empty")
        column = replace(
            column,
            blank_rate=float(np.isnan(values).mean()),
            low=float(finite.min()),
            high=float(finite.max()),
            whole=bool((finite == finite.round()).all() and np.abs(finite).max() < 2**62),
        )
        if sample.table_rows and not sample.declared and column.counts_rows(values, sample):
            return Ignored(sample.name, "it looks like row ids")
        return column

    @classmethod
    def learn_format(cls, sample: Sample, reason: str) -> Self:
        """A column that knows how its cells are written, but not yet their range."""
        return cls(sample.name, reason)

    def counts_rows(self, values: np.ndarray, sample: Sample) -> bool:
        return False

    def takes_as_is(self, dtype: np.dtype) -> bool:
        """Whether cells of this type are their own encoding, so that they can be copied in bulk."""
        return parse.holds_numbers(dtype)

    def within_range(self, encoded: np.ndarray) -> pd.Series:
        values = np.clip(encoded.astype(float), self.low, self.high)
        return pd.Series(values.round() if self.whole else values)


@dataclass(frozen=True)
class Number(Numeric):
    kind = "number"

    decimal_mark: str | None = None

    @classmethod
    def recognise(cls, sample: Sample) -> str | None:
        if sample.cells.dtype.kind in "iufm":
            return f"its type is {sample.cells.dtype}"
        return "its text reads as numbers" if sample.texts and _reads_as_numbers(sample) else None

    @classmethod
    def learn_format(cls, sample: Sample, reason: str) -> Self:
        if parse.holds_numbers(sample.cells.dtype):
            return cls(sample.name, reason)
        own_mark = parse.decimal_mark([sample.cells], 5000)
        in_doubt = sample.decimal_mark == "," and own_mark is None and not sample.declared
        if in_doubt and sample.cells.astype(str).str.contains(".", regex=False).any():
            raise InputError(
                f"The points in column {sample.cells.name!r} may mark decimals or thousands, "
                "since other columns have decimal commas. "
                "Remove thousands separators, or declare this column a number to read them as such."
            )
        return cls(sample.name, reason, decimal_mark=own_mark or sample.decimal_mark)

    def counts_rows(self, values: np.ndarray, sample: Sample) -> bool:
        """Whole numbers that never repeat, and are either packed tight or named like an id."""
        if len(values) < 30 or not self.whole or self.blank_rate:
            return False
        packed = self.high - self.low < 2 * sample.table_rows
        never_repeat = len(np.unique(values)) == len(values)
        return never_repeat and (packed or bool(_ID_NAME.search(self.name)))

    def encode(self, cells: pd.Series, decimal_mark: str | None = None) -> np.ndarray:
        """Cells that do not show their decimal mark follow their table, or else training."""
        if not parse.holds_numbers(cells.dtype) and "," in (decimal_mark, self.decimal_mark):
            decimal_mark = parse.decimal_mark([cells], 5000) or decimal_mark
        return parse.numbers(cells, decimal_mark or self.decimal_mark)

    def decode(self, encoded: np.ndarray) -> pd.Series:
        values = self.within_range(encoded)
        return values.astype("Int64" if self.blank_rate else "int64") if self.whole else values


def _reads_as_numbers(sample: Sample) -> bool:
    texts, marks = sample.texts, sample.decimal_mark or ".,"
    if any(re.fullmatch(r"0\d+", text.strip()) for text in texts):
        return False  # Leading zeros make a code, such as 007.
    readable = sum(any(parse.number(text, mark) is not None for mark in marks) for text in texts)
    if readable < len(texts) / 2:
        return False
    if len(texts) > 12:
        return True
    # A short list such as 1, 2, 3, "more" is a set of categories; 0.5, 0.7, "<0.1" is a fault.
    every = parse.distinct(sample.cells)[1]
    has_fractions = any(re.search(r"\d[.,]\d", text) for text in every)
    return has_fractions or all(parse.number(text) is not None for text in every)


@dataclass(frozen=True)
class Boolean(Numeric):
    kind = "boolean"

    @classmethod
    def recognise(cls, sample: Sample) -> str | None:
        def true_or_false(text: str) -> bool:
            return parse.is_blank(text) or fold(text) in ("true", "false")

        if sample.cells.dtype.kind == "b":
            return f"its type is {sample.cells.dtype}"
        if not sample.texts or not all(map(true_or_false, sample.texts)):
            return None
        every = parse.distinct(sample.cells)[1]
        return "it holds true and false" if all(map(true_or_false, every)) else None

    def encode(self, cells: pd.Series, decimal_mark: str | None = None) -> np.ndarray:
        return parse.booleans(cells)

    def decode(self, encoded: np.ndarray) -> pd.Series:
        return self.within_range(encoded).astype("boolean" if self.blank_rate else "bool")


@dataclass(frozen=True)
class Date(Numeric):
    """Days since 1970."""

    kind = "date"

    day_first: bool | None = None

    @classmethod
    def recognise(cls, sample: Sample) -> str | None:
        if sample.cells.dtype.kind == "M":
            return f"its type is {sample.cells.dtype}"
        dates = sum(map(parse.looks_like_date, sample.texts))
        return "its text reads as dates" if dates > len(sample.texts) / 2 else None

    @classmethod
    def learn_format(cls, sample: Sample, reason: str) -> Self:
        texts = [] if sample.cells.dtype.kind == "M" else parse.distinct(sample.cells)[1]
        return cls(sample.name, reason, day_first=parse.day_comes_first(texts))

    def takes_as_is(self, dtype: np.dtype) -> bool:
        return False

    def encode(self, cells: pd.Series, decimal_mark: str | None = None) -> np.ndarray:
        return parse.days(cells, self.day_first)

    def decode(self, encoded: np.ndarray) -> pd.Series:
        return pd.to_datetime(self.within_range(encoded), unit="D").dt.round("s")
