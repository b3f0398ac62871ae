"""The kinds of column whose cells each become one number, or NaN where blank."""

import re
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Self

import numpy as np
import pandas as pd

from csvae_core.columns import codes, precision
from csvae_core.columns.base import Column, Ignored, NotPlain, Sample
from csvae_core.columns.categories import MAX_CATEGORIES, Category, most_codes
from csvae_core.tables import parse
from csvae_core.tables.blur import blurred_range
from csvae_core.tables.cells import CellError
from csvae_core.tables.dates import nearest_compact_dates
from csvae_core.tables.parse import Evidence, Notation
from csvae_core.tables.text import as_text, fold

LARGEST = 1e30  # Leaves room to subtract two values in float32.
_SLOTS_A_CODE = 20  # So that few share one.
_PLAIN_NUMBERS = (int, float, np.float32, np.int32, np.int64)
# Text that no other cell could give another meaning. The point in 1.200 may mark thousands.
_WHOLE = re.compile(r"-?\d{1,15}", re.ASCII)
_WITH_POINT = re.compile(rf"{_WHOLE.pattern}(?:\.(?:\d\d?|\d{{4,20}}))?", re.ASCII)


@dataclass(frozen=True)
class Numeric(Column):
    """A column with a range. A kind says how it reads its cells, and the range is learned here.

    Attributes:
        offset: the schema subtracts it before the values become float32, and adds it to decode.
    """

    low: float = 0.0
    high: float = 0.0
    whole: bool = False
    offset: float = 0.0

    @classmethod
    def learn(cls, sample: Sample, reason: str) -> Column:
        column = cls.learn_format(sample, reason)
        # Columns may differ in their marks, and this one's is now known.
        values = column.encode(sample.cells, Evidence([], sample.table.evidence.delimiter))
        finite = values[np.abs(values) < LARGEST]
        if not len(finite):
            return Ignored(sample.name, "it is empty")
        whole = bool((finite == finite.round()).all() and np.abs(finite).max() < 2**62)
        low, high = blurred_range(np.sort(finite))  # The very ends are two rows' own values.
        column = replace(
            column,
            blank_rate=sample.rate(np.isnan(values)),
            low=low,
            high=high,
            whole=whole,
            offset=precision.offset_for(finite, whole),
        )
        return column.learn_values(finite, sample)

    @classmethod
    def learn_format(cls, sample: Sample, reason: str) -> Self:
        """A column that knows how its cells are written, but not yet their range."""
        return cls(sample.name, reason)

    def learn_values(self, finite: np.ndarray, sample: Sample) -> Column:
        """A kind's chance to learn more, once the range is known."""
        return self

    def of_filled(self, by_row: np.ndarray, finite: np.ndarray, sample: Sample) -> np.ndarray:
        """From a value for each row of the sample to one for each of its `finite` numbers."""
        if len(finite) == len(by_row):
            return by_row
        values = self.encode(sample.cells, Evidence([], sample.table.evidence.delimiter))
        return np.asarray(by_row[np.abs(values) < LARGEST])

    def takes_as_is(self, dtype: np.dtype) -> bool:
        """Whether cells of this type are their own encoding, so that they can be copied in bulk."""
        return parse.holds_numbers(dtype)

    def encode_cell(self, cell: object) -> float:
        if cell is None or cell is pd.NA or (isinstance(cell, float) and cell != cell):
            return np.nan
        raise NotPlain

    def within_range(self, encoded: np.ndarray) -> pd.Series:
        values = np.clip(encoded.astype(float), self.low, self.high)
        return pd.Series(values.round() if self.whole else values)

    def drifted(self, values: np.ndarray) -> np.ndarray:
        """Which of the values that are out of range are a sign of trouble."""
        return np.ones(len(values), bool)

    def quote(self, value: float) -> str:
        """A value as a message shows it, with no more digits than encoding keeps."""
        return f"{value:.{15 if self.offset else 7}g}"


@dataclass(frozen=True)
class Number(Numeric):
    """A quantity. `decimal_mark` and `delimiter` are its `Notation`.

    Attributes:
        places: how many its cells have, if they are `Decimal` objects.
        spells_days: whether every value is a day, written as 20240131.
        code_slots: if its values also act as codes, how many get class statistics. A value's slot
            is its distance from `low`, modulo this.
    """

    kind = "number"

    decimal_mark: str | None = None
    delimiter: str | None = None
    decimals: int | None = None
    dtype: str | None = None
    places: int | None = None
    spells_days: bool = False
    code_slots: int = 0

    @classmethod
    def recognise(cls, sample: Sample) -> str | None:
        if sample.cells.dtype.kind in "iuf":
            return f"its type is {sample.cells.dtype}"
        return "its text reads as numbers" if sample.texts and _reads_as_numbers(sample) else None

    @classmethod
    def learn(cls, sample: Sample, reason: str) -> Column:
        if not sample.declared and (why := codes.are_codes(sample)):
            return Category.learn(sample, why)
        return super().learn(sample, reason)

    @classmethod
    def learn_format(cls, sample: Sample, reason: str) -> Self:
        if sample.cells.dtype.kind in "biufm":
            return cls(sample.name, reason, dtype=sample.number_dtype)
        notation = Notation.learn(sample.cells, sample.table.evidence, declared=sample.declared)
        return cls(sample.name, reason, decimal_mark=notation.mark, delimiter=notation.delimiter)

    def learn_values(self, finite: np.ndarray, sample: Sample) -> Column:
        may_be_ids = (
            self.whole and not self.blank_rate and sample.table.rows and not sample.declared
        )
        if may_be_ids and codes.are_row_ids(finite, sample):
            return Ignored(sample.name, "it looks like row ids")
        may_be_days = self.whole and 1e7 <= self.low <= self.high < 1e8
        return replace(
            self,
            decimals=precision.decimals_of(finite, self.dtype),
            places=_places_of(sample.cells),
            spells_days=may_be_days and np.array_equal(nearest_compact_dates(finite), finite),
            code_slots=self._code_slots(finite, sample),
        )

    def _code_slots(self, finite: np.ndarray, sample: Sample) -> int:
        size, labels = int(self.high - self.low) + 1, sample.table.labels
        if not self.whole or sample.declared or labels is None or not MAX_CATEGORIES < size < 2**24:
            return 0
        if not (distinct := codes.acting_as_codes(finite, self.of_filled(labels, finite, sample))):
            return 0
        slots = _SLOTS_A_CODE * distinct * max(1, sample.table.rows // len(sample.cells))
        return min(size, slots | 1, most_codes(sample.table.classes) - 1)

    def encode(self, cells: pd.Series, evidence: Evidence | None = None) -> np.ndarray:
        if self.dtype and cells.dtype.kind == "m":
            raise CellError(
                f"Column {cells.name!r} holds durations, but was trained on plain numbers. "
                "Convert them to training's unit."
            )
        return Notation(self.decimal_mark, self.delimiter).read(cells, evidence or Evidence())

    def encode_cell(self, cell: object) -> float:
        if type(cell) is float:
            return cell
        if (
            isinstance(cell, _PLAIN_NUMBERS)
            and type(cell) is not bool
            and -LARGEST < cell < LARGEST
        ):
            return float(cell)
        numeral = _WHOLE if self.decimal_mark == "," else _WITH_POINT
        if isinstance(cell, str) and numeral.fullmatch(cell):
            return float(cell)
        return super().encode_cell(cell)

    def decode(self, encoded: np.ndarray) -> pd.Series:
        values = self.within_range(encoded)
        values = values if self.decimals is None else values.round(self.decimals)
        if self.spells_days:
            values = pd.Series(nearest_compact_dates(values.to_numpy()))
        if self.places is not None:
            return values.map(lambda value: Decimal(f"{value:.{self.places}f}"), na_action="ignore")
        if self.dtype and not (self.dtype.startswith(("int", "uint")) and values.hasnans):
            return values.astype(self.dtype)
        if self.whole:
            return values.astype("Int64" if self.blank_rate or values.hasnans else "int64")
        return values

    def cast(self, decoded: pd.Series, like: pd.Series) -> pd.Series:
        if pd.api.types.infer_dtype(like) == "string":
            are_percentages = like.dropna().str.contains("%").mean() > 1 / 2
            spell = _as_percentage if are_percentages else as_text
            spelt = decoded.astype(object).map(spell, na_action="ignore").astype("string")
            decoded = spelt.str.replace(".", self.decimal_mark or ".")
        return super().cast(decoded, like)


def _places_of(cells: pd.Series) -> int | None:
    if cells.dtype.kind != "O" or pd.api.types.infer_dtype(cells) != "decimal":
        return None
    exponents = (cell.as_tuple().exponent for cell in cells.dropna() if cell.is_finite())
    return max(0, -int(min(exponents)))


def _as_percentage(value: object) -> str:
    return f"{Decimal(as_text(value)).scaleb(2):f}%"


def _reads_as_numbers(sample: Sample) -> bool:
    texts = sample.texts
    readable = sum(any(parse.number(text, mark) is not None for mark in ".,") for text in texts)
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

    def encode(self, cells: pd.Series, evidence: Evidence | None = None) -> np.ndarray:
        if parse.holds_numbers(cells.dtype):  # As when such columns are copied in bulk.
            return cells.to_numpy(dtype=float, na_value=np.nan)
        return parse.booleans(cells)

    def encode_cell(self, cell: object) -> float:
        if isinstance(cell, bool | np.bool_ | int | float) and cell in (0, 1):
            return float(cell)
        return super().encode_cell(cell)

    def decode(self, encoded: np.ndarray) -> pd.Series:
        return self.within_range(encoded).astype("boolean" if self.blank_rate else "bool")
