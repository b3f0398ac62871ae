"""Reading numbers, booleans and durations that arrive as text."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from csvae_core.tables.cells import distinct as distinct
from csvae_core.tables.cells import is_blank as is_blank
from csvae_core.tables.cells import refuse_any, spread
from csvae_core.tables.text import fold

TRUTH = dict.fromkeys(["true", "t", "yes", "y", "1"], 1.0) | dict.fromkeys(
    ["false", "f", "no", "n", "0"], 0.0
)
_DECORATION = re.compile(r"[$€£¥]|(?<=\d)[ '’](?=\d{3}(?!\d))")
WORKBOOK = "cells"  # What stands for a sheet's delimiter.
_OTHER = {".": ",", ",": "."}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:\{group}\d{{3}})+)(?:\{mark}\d*)?|\{mark}\d+)"
        r"(?:e[+-]?\d+)?|[+-]?inf(?:inity)?"
    )
    for mark, group in _OTHER.items()
}
_HEAD_ROWS = 100  # Where a column's decimal mark is looked for first.


def holds_numbers(dtype: np.dtype) -> bool:
    return dtype.kind in "biuf"


def number(text: str, mark: str = ".") -> float | None:
    """Read one number with the given decimal mark: NaN if blank, None if it is no number."""
    if is_blank(text):
        return np.nan
    text = unicodedata.normalize("NFKC", text).lower().replace("−", "-")
    text, is_percentage = _DECORATION.sub("", text).strip(), False
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    if text.endswith("%"):
        text, is_percentage = text[:-1].rstrip(), True
    if not _NUMBER[mark].fullmatch(text):
        return None
    value = float(text.replace(_OTHER[mark], "").replace(",", "."))
    # Dividing a float would make 0.7% differ from 0.007 in its last digit.
    return float(Decimal(repr(value)).scaleb(-2)) if is_percentage else value


def _mark_shown(cells: Iterable[object]) -> str | None:
    for text in cells:
        if isinstance(text, str) and ("." in text or "," in text):
            readings = [mark for mark in ".," if number(text, mark) is not None]
            if len(readings) == 1:
                return readings[0]
    return None


@dataclass
class Evidence:
    """What a table says about how its numbers are written.

    Attributes:
        delimiter: that of the text file it came from, or `WORKBOOK`; None for a frame.
    """

    columns: Sequence[pd.Series] = ()
    delimiter: str | None = None
    rows: int = _HEAD_ROWS

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks that the columns show beyond doubt: "1,5" does, "1,500" does not."""
        shown = (_mark_shown(column.array[: self.rows].tolist()) for column in self.columns)
        return {mark for mark in shown if mark}

    @property
    def mark(self) -> str | None:
        return next(iter(self.marks)) if len(self.marks) == 1 else None


def decimal_mark(columns: Iterable[pd.Series], rows: int = _HEAD_ROWS) -> str | None:
    """The one mark that the first rows of these columns show beyond doubt, if any."""
    return Evidence(list(columns), rows=rows).mark


def plain_numbers(column: pd.Series, mark: str | None = ".") -> np.ndarray | None:
    """The column as floats, if Arrow can read every cell. This is the quick, usual case.

    The cells may hold the decimal mark given, and no other separator.
    """
    try:
        cells = pa.array(column, from_pandas=True)
        if mark != "." and pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        if mark == ",":
            cells = pc.replace_substring(cells, ",", ".")
        return np.asarray(cells.cast(pa.float64()))
    except (pa.ArrowException, OverflowError):
        return None


@dataclass(frozen=True)
class Notation:
    """How a column's numbers were written in training, which settles cells such as `1.200`.

    Other cells can make such a cell an error, but only a semicolon file's can change its value.

    Attributes:
        mark: the decimal mark, if training showed one.
        delimiter: that of the training file, if it was text.
    """

    mark: str | None = None
    delimiter: str | None = None

    @classmethod
    def learn(cls, column: pd.Series, table: Evidence, *, declared: bool = False) -> "Notation":
        """A column's own cells come first, then its table. Doubts are thousands if `declared`."""
        if mark := decimal_mark([column]):
            return cls(mark, table.delimiter)
        indices, texts = distinct(column)
        if mark := _mark_shown(texts):
            return cls(mark, table.delimiter)
        # What is left is whole, or has a separator with three digits after it.
        points, commas = (
            [separator in text and number(text) is not None for text in texts] for separator in ".,"
        )
        semicolons, mark = table.delimiter == ";", table.mark
        doubt = "may mark either decimals or thousands. Remove thousands separators."
        if any(commas) and mark is None:
            if not (semicolons or declared):
                refuse_any(column, indices, commas, f"whose comma {doubt}", "number")
            mark = "," if semicolons else "."
        elif any(points) and "." not in table.marks and (semicolons or mark == ","):
            if not (declared or (semicolons and (mark == "," or _groups_thousands(texts)))):
                refuse_any(column, indices, points, f"whose point {doubt}", "number")
            mark = ","
        elif any(points):
            mark = "."
        return cls(mark, table.delimiter)

    def read(self, column: pd.Series, table: Evidence) -> np.ndarray:
        """The cells as floats, with NaN for blank."""
        if holds_numbers(column.dtype):
            return column.to_numpy(dtype=float, na_value=np.nan)
        if column.dtype.kind == "m":
            return durations(column)
        decimal = (
            mark for mark in ".," if self._settle(mark, table.marks, table.delimiter) == mark
        )
        if (quick := plain_numbers(column, next(decimal, None))) is not None:
            return quick
        return self._read_spellings(column, table)

    def _read_spellings(self, column: pd.Series, table: Evidence) -> np.ndarray:
        indices, texts = distinct(column)
        values = np.full(len(texts), np.nan)
        readings = _readings(column, indices, texts)
        unreadable = [not found for found in readings]
        refuse_any(column, indices, unreadable, "which is not a number. Correct or empty the cell.")
        shown = [next(iter(found)) if len(found) == 1 else None for found in readings]
        # A file with another delimiter comes from another program, which may have another mark.
        if self.mark and table.delimiter in (None, self.delimiter):
            name = "point" if self.mark == "." else "comma"
            complaint = f"but the training table has decimal {name}s. Write its numbers that way."
            refuse_any(column, indices, [mark == _OTHER[self.mark] for mark in shown], complaint)
        marks = table.marks | {mark for mark in shown if mark}
        settled = {separator: self._settle(separator, marks, table.delimiter) for separator in ".,"}
        doubtful = np.zeros(len(texts), bool)
        for index, (text, found) in enumerate(zip(texts, readings, strict=True)):
            if len(set(found.values())) == 1:
                values[index] = next(iter(found.values()))
            elif mark := settled["," if "," in text else "."]:
                values[index] = found[mark]
            else:
                doubtful[index] = True
        complaint = (
            "whose separator may mark either decimals or thousands: training and the other cells "
            "do not agree on one. Write numbers as in training, with no thousands separator."
        )
        refuse_any(column, indices, doubtful, complaint)
        return values[indices]

    def _settle(self, separator: str, shown: set[str], delimiter: str | None) -> str | None:
        """The decimal mark by which to read `1.200` or `1,200`; None if that stays in doubt."""
        mark = self.mark
        if delimiter == WORKBOOK != self.delimiter and separator == ".":
            mark = "."  # A sheet's own numbers come with points, whatever it shows.
        elif delimiter == ";" and mark != "," and (mark is None or self.delimiter != ";"):
            mark = "," if separator == "," else min(shown, default=None)
        elif mark is None and separator == ".":
            mark = "."
        elif mark is None and delimiter:
            mark = min(shown, default=None)
        return mark if shown <= {mark} else None


def _groups_thousands(texts: Sequence[str]) -> bool:
    """No program writes decimals as both `15.000` and `950`."""
    has_whole = any(text.strip().isdecimal() for text in texts)
    return has_whole and any(re.search(r"\.\d\d0\b", text) for text in texts)


def _readings(column: pd.Series, indices: np.ndarray, texts: list[str]) -> list[dict[str, float]]:
    """For each spelling, its value under each decimal mark by which it is a number."""
    readings: list[dict[str, float]] = []
    for text in texts:
        if "." in text or "," in text:
            found = {mark: number(text, mark) for mark in ".,"}
        else:
            found = dict.fromkeys(".,", number(text))
        readings.append({mark: value for mark, value in found.items() if value is not None})
    if column.dtype == object or isinstance(column.dtype, pd.CategoricalDtype):
        spellings, first_rows = np.unique(indices, return_index=True)
        for index, cell in zip(spellings, column.iloc[first_rows].tolist(), strict=True):
            if readings[index] and not isinstance(cell, str | bytes):  # It has no spelling.
                readings[index] = dict.fromkeys(".,", number(texts[index]) or 0.0)
    return readings


def numbers(column: pd.Series, mark: str | None = None) -> np.ndarray:
    """A column that no model has seen, read by its own evidence or else by its table's `mark`."""
    table = Evidence([], column.attrs.get("delimiter"))
    if holds_numbers(column.dtype) or column.dtype.kind == "m":
        return Notation().read(column, table)
    notation = Notation(mark, table.delimiter) if mark else Notation.learn(column, table)
    return notation.read(column, table)


def booleans(column: pd.Series) -> np.ndarray:
    indices, texts = distinct(column)
    values = [np.nan if is_blank(text) else TRUTH.get(fold(text)) for text in texts]
    return spread(column, indices, values, "which is neither true nor false. Correct the cell.")


def durations(column: pd.Series) -> np.ndarray:
    """Lengths of time in days. A bare number is refused, since it has no unit."""
    if column.dtype.kind == "m":
        lengths = column.to_numpy(f"timedelta64[{column.dt.unit}]", na_value=np.timedelta64("NaT"))
        return np.asarray(lengths / np.timedelta64(1, "D"))  # In nanoseconds it could overflow.
    indices, texts = distinct(column)
    spelt = pd.Series([text if number(text) is None else None for text in texts], dtype=object)
    days = durations(pd.to_timedelta(spelt, errors="coerce"))
    bad = np.isnan(days) & ~np.array([is_blank(text) for text in texts])
    refuse_any(column, indices, bad, "which is not a duration. Write it as 2 days 01:30:00.")
    return days[indices]
