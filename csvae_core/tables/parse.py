"""Reading numbers, booleans and dates that arrive as text."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from csvae_core.errors import InputError, listing
from csvae_core.tables.text import BLANKS, as_text, fold

_NO_VALUE = BLANKS | {"none", "-"}
_TRUTH = dict.fromkeys(["true", "t", "yes", "y", "1"], 1.0) | dict.fromkeys(
    ["false", "f", "no", "n", "0"], 0.0
)
_DECORATION = re.compile(r"[$€£¥]|(?<=\d)[ '’](?=\d{3}(?!\d))")
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:\{group}\d{{3}})+)(?:\{mark}\d*)?|\{mark}\d+)"
        r"(?:e[+-]?\d+)?|[+-]?inf(?:inity)?"
    )
    for mark, group in [(".", ","), (",", ".")]
}
_TIME = r"(?:[ t,]+\d{1,2}:\d\d.*)?"
_YEAR_FIRST = re.compile(r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}" + _TIME)
_YEAR_LAST = re.compile(r"(\d{1,2})([-/]|\.(?=\d\d\.|\d\.\d{4}))(\d{1,2})\2(?:\d\d){1,2}" + _TIME)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_MONTH_NAMED = re.compile(
    rf"(?:\d{{1,2}}[ -]{_MONTH}|{_MONTH} \d{{1,2}}),?[ -](?:\d\d){{1,2}}" + _TIME
)


def holds_numbers(dtype: Any) -> bool:
    return dtype.kind in "biuf"


def distinct(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's index into the column's distinct spellings. Missing cells are spelt ""."""
    try:
        indices, values = pd.factorize(column)
    except TypeError:
        raise InputError(
            f"Column {column.name!r} holds lists or other containers. "
            "Each cell must be a string or a number."
        ) from None
    return np.where(indices < 0, len(values), indices), [*map(as_text, values.tolist()), ""]


def is_blank(text: str) -> bool:
    return text.strip().lower() in _NO_VALUE


def number(text: str, mark: str = ".") -> float | None:
    """Read one number with the given decimal mark: NaN if blank, None if it is no number."""
    if is_blank(text):
        return np.nan
    text = unicodedata.normalize("NFKC", text).lower().replace("−", "-")
    text, scale = _DECORATION.sub("", text).strip(), 1.0
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    if text.endswith("%"):
        text, scale = text[:-1].rstrip(), 100.0
    if not _NUMBER[mark].fullmatch(text):
        return None
    return float(text.replace("," if mark == "." else ".", "").replace(",", ".")) / scale


def decimal_mark(columns: Iterable[pd.Series], rows: int = 100) -> str | None:
    """The mark that these columns show beyond doubt: "1,5" does, "1,500" does not."""
    marks = set()
    for column in columns:
        for text in map(str, column.iloc[:rows].tolist()):
            if "." in text or "," in text:
                readings = [mark for mark in ".," if number(text, mark) is not None]
                if len(readings) == 1:
                    marks.add(readings[0])
                    break
    return marks.pop() if len(marks) == 1 else None


def plain_numbers(column: pd.Series) -> np.ndarray | None:
    """The column as floats, if Arrow can read every cell. This is the quick, usual case."""
    try:
        return np.asarray(pa.array(column, from_pandas=True).cast(pa.float64()))
    except (pa.ArrowException, OverflowError):
        return None


def numbers(column: pd.Series, mark: str | None = None) -> np.ndarray:
    if holds_numbers(column.dtype):
        return column.to_numpy(dtype=float, na_value=np.nan)
    if column.dtype.kind == "m":
        return (column / pd.Timedelta(days=1)).to_numpy(dtype=float, na_value=np.nan)
    if mark != "," and (quick := plain_numbers(column)) is not None:
        return quick
    indices, texts = distinct(column)
    mark = mark or decimal_mark([column], len(column))
    values = [number(text, mark or ".") for text in texts]
    if mark is None and None not in values and any("," in text for text in texts):
        _refuse(
            column,
            indices,
            ["," in text for text in texts],
            "whose comma may mark either decimals or thousands. "
            "Save the numbers with a decimal point and no thousands separator.",
        )
    if mark == ",":  # Cells that are already numbers have no spelling to misread.
        cells = column.iloc[np.unique(indices, return_index=True)[1]]
        for index, cell in enumerate(cells.tolist()):
            values[index] = cell if isinstance(cell, float) else values[index]
    return _spread(
        column,
        indices,
        values,
        "which is not a number. Correct or empty the cell, or declare the column a category.",
    )


def booleans(column: pd.Series) -> np.ndarray:
    indices, texts = distinct(column)
    values = [np.nan if is_blank(text) else _TRUTH.get(fold(text)) for text in texts]
    return _spread(column, indices, values, "which is neither true nor false. Correct the cell.")


def looks_like_date(text: str) -> bool:
    text = text.strip().lower()
    return any(form.fullmatch(text) for form in (_YEAR_FIRST, _YEAR_LAST, _MONTH_NAMED))


def day_comes_first(texts: Iterable[str]) -> bool | None:
    """Whether dates such as 31/01/2024 put the day first. None if none of them shows it."""
    for text in texts:
        if found := _YEAR_LAST.fullmatch(text.strip().lower()):
            if int(found[1]) > 12 or found[2] == ".":
                return True
            if int(found[3]) > 12:
                return False
    return None


def days(column: pd.Series, day_first: bool | None = None) -> np.ndarray:
    """Days since 1970. `day_first` settles dates whose order the column itself leaves open."""
    if column.dtype.kind == "M":
        return _since_1970(pd.to_datetime(column, utc=True))
    indices, texts = distinct(column)
    shown = day_comes_first(texts)
    day_first = day_first if shown is None else shown
    forms = [_YEAR_LAST.fullmatch(text.strip().lower()) for text in texts]
    doubtful = [form is not None and int(form[1]) != int(form[3]) for form in forms]
    if day_first is None and any(doubtful):
        remedy = "which may put either the day or the month first. Write dates as 2024-01-31."
        _refuse(column, indices, doubtful, remedy)
    for index, form in enumerate(forms):
        if form and int(form[3 if day_first else 1]) > 12:
            texts[index] = "a date in the other order"
    spelt = pd.Series([text.strip() if looks_like_date(text) else None for text in texts])
    moments = pd.to_datetime(spelt, format="ISO8601", utc=True, errors="coerce")
    found = _since_1970(moments)
    for index in np.flatnonzero(np.isnan(found) & spelt.notna()).tolist():
        first = bool(day_first and forms[index])
        moment = pd.to_datetime([spelt[index]], format="mixed", dayfirst=first, errors="coerce")
        found[index] = _since_1970(pd.Series(pd.to_datetime(moment, utc=True)))[0]
    values = [
        None if np.isnan(v) and not is_blank(t) else v for v, t in zip(found, texts, strict=True)
    ]
    return _spread(column, indices, values, "which is not a date. Write dates as 2024-01-31.")


def _since_1970(moments: pd.Series) -> np.ndarray:
    elapsed = (moments - pd.Timestamp("1970-01-01", tz="UTC")) / pd.Timedelta(days=1)
    return elapsed.to_numpy(dtype=float, na_value=np.nan, copy=True)


def _spread(
    column: pd.Series, indices: np.ndarray, values: list[float | None], complaint: str
) -> np.ndarray:
    """Give each row the value of its spelling, refusing spellings that have none."""
    if None in values:
        _refuse(column, indices, [value is None for value in values], complaint)
    return np.array(values, dtype=float)[indices]


def _refuse(column: pd.Series, indices: np.ndarray, bad: list[bool], complaint: str) -> None:
    row = int(np.array(bad)[indices].argmax())
    raise InputError(
        f"Column {column.name!r}, row {column.index[row]}, "
        f"holds {listing([column.iloc[row]])}, {complaint}"
    )
