"""What kind of column this is, and how its cells become numbers or codes."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from keras_csvae.errors import InputError
from keras_csvae.tables import parse
from keras_csvae.tables.text import BLANKS, fold

KINDS = ("number", "boolean", "date", "category", "ignore")
BLANK, UNSEEN, FIRST_CATEGORY = 0, 1, 2
MAX_CATEGORIES = 1000
LARGEST = 1e30  # Leaves room to subtract two values in float32.
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index)$|^unnamed)|[a-z]I[dD]$")


@dataclass(frozen=True)
class Column:
    """One column as the training rows showed it."""

    name: str
    kind: str
    reason: str
    blank_rate: float = 0.0
    unseen_rate: float = 0.0
    categories: tuple[Any, ...] = ()
    low: float = 0.0
    high: float = 0.0
    whole: bool = False
    day_first: bool | None = None
    decimal_mark: str | None = None

    @cached_property
    def codes_by_key(self) -> dict[str, int]:
        # Runtimes turn a missing string into "None", so it is blank unless it was a category.
        codes = dict.fromkeys([*sorted(BLANKS), "none"], BLANK)
        return codes | {fold(c): code for code, c in enumerate(self.categories, FIRST_CATEGORY)}

    def code(self, value: Any) -> int:
        return BLANK if value is None else self.codes_by_key.get(fold(value), UNSEEN)

    def codes(self, cells: pd.Series) -> np.ndarray:
        indices, texts = parse.distinct(cells)
        return np.array([self.code(text) for text in texts], dtype=np.int32)[indices]

    def values(self, cells: pd.Series, mark: str | None) -> np.ndarray:
        if self.kind == "date":
            return parse.days(cells, self.day_first)
        return parse.booleans(cells) if self.kind == "boolean" else self._numbers(cells, mark)

    def _numbers(self, cells: pd.Series, mark: str | None) -> np.ndarray:
        """Cells that do not show their decimal mark follow their table, or else training."""
        if not parse.holds_numbers(cells.dtype) and "," in (mark, self.decimal_mark):
            mark = parse.decimal_mark([cells], 5000) or mark
        return parse.numbers(cells, mark or self.decimal_mark)

    def restore(self, encoded: np.ndarray) -> Any:
        """Turn values or codes back into cells of the column's own type."""
        if self.kind == "category":
            return pd.Series([None, None, *self.categories], dtype=object)[encoded].tolist()
        values = np.clip(encoded.astype(float), self.low, self.high)
        values = values.round() if self.whole else values
        if self.kind == "date":
            return pd.to_datetime(values, unit="D").round("s")
        if not self.whole:
            return values
        plain, nullable = ("bool", "boolean") if self.kind == "boolean" else ("int64", "Int64")
        return pd.Series(values).astype(nullable if self.blank_rate else plain)


def describe(
    cells: pd.Series, kind: str | None, mark: str | None, *, table_rows: int = 0
) -> Column:
    """Study a column, guessing its kind unless one is declared.

    `cells` may be a sample of `table_rows` rows. With 0, numbers are never taken for row ids.
    """
    declared = kind is not None
    kind, reason = (kind, "declared") if kind else _guess_kind(cells, mark)
    column = Column(str(cells.name), kind, reason)
    if kind == "ignore":
        return column
    if kind == "category":
        return _with_categories(column, cells, declared)
    if kind == "date" and cells.dtype.kind != "M":
        column = replace(column, day_first=parse.day_comes_first(parse.distinct(cells)[1]))
    if kind == "number" and not parse.holds_numbers(cells.dtype):
        own = parse.decimal_mark([cells], 5000)
        if (
            mark == ","
            and own is None
            and not declared
            and cells.astype(str).str.contains(".", regex=False).any()
        ):
            raise InputError(
                f"The points in column {cells.name!r} may mark decimals or thousands, since other "
                "columns have decimal commas. "
                "Remove thousands separators, or declare this column a number to read them as such."
            )
        mark = own or mark
        column = replace(column, decimal_mark=mark)
    values = column.values(cells, mark)
    finite = values[np.abs(values) < LARGEST]
    if not len(finite):
        return replace(column, kind="ignore", reason="it is empty")
    column = replace(
        column,
        blank_rate=float(np.isnan(values).mean()),
        low=float(finite.min()),
        high=float(finite.max()),
        whole=bool((finite == finite.round()).all() and np.abs(finite).max() < 2**62),
    )
    if (
        table_rows
        and not declared
        and kind == "number"
        and _counts_rows(column, values, table_rows)
    ):
        return Column(column.name, "ignore", "it looks like row ids")
    return column


def _guess_kind(cells: pd.Series, mark: str | None) -> tuple[str, str]:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return "category", "its type is categorical"
    kinds = {"b": "boolean", "M": "date"} | dict.fromkeys("iufm", "number")
    if cells.dtype.kind in kinds:
        return kinds[cells.dtype.kind], f"its type is {cells.dtype}"
    # Evenly spaced cells are enough for a guess; encoding then checks every cell.
    step = max(1, int(cells.count()) // 500)
    texts = [t for t in parse.distinct(cells.dropna().iloc[::step])[1] if not parse.is_blank(t)]
    if not texts:
        texts = [t for t in parse.distinct(cells)[1] if not parse.is_blank(t)]
    if not texts:
        return "category", "it holds text"
    if {fold(text) for text in texts} <= {"true", "false"}:
        if {fold(t) for t in parse.distinct(cells)[1] if not parse.is_blank(t)} <= {
            "true",
            "false",
        }:
            return "boolean", "it holds true and false"
    elif sum(map(parse.looks_like_date, texts)) > len(texts) / 2:
        return "date", "its text reads as dates"
    elif _reads_as_numbers(cells, texts, mark):
        return "number", "its text reads as numbers"
    return "category", "it holds text"


def _reads_as_numbers(cells: pd.Series, texts: list[str], mark: str | None) -> bool:
    if any(re.fullmatch(r"0\d+", text.strip()) for text in texts):
        return False  # Leading zeros make a code, such as 007.
    readable = sum(any(parse.number(t, m) is not None for m in mark or ".,") for t in texts)
    if readable < len(texts) / 2:
        return False
    if len(texts) > 12:
        return True
    # A short list such as 1, 2, 3, "more" is a set of categories; 0.5, 0.7, "<0.1" is a fault.
    every = parse.distinct(cells)[1]
    return all(parse.number(text) is not None for text in every) or any(
        re.search(r"\d[.,]\d", text) for text in every
    )


def _counts_rows(column: Column, values: np.ndarray, table_rows: int) -> bool:
    """Whole numbers that never repeat, and are either packed tight or named like an id."""
    if len(values) < 30 or not column.whole or column.blank_rate:
        return False
    packed = column.high - column.low < 2 * table_rows
    return (packed or bool(_ID_NAME.search(column.name))) and len(np.unique(values)) == len(values)


def _with_categories(column: Column, cells: pd.Series, declared: bool) -> Column:
    indices, texts = parse.distinct(cells)
    _, first_rows, counts = np.unique(indices, return_index=True, return_counts=True)
    originals = cells.iloc[first_rows].tolist()
    rows: Counter[str] = Counter()
    spelling: dict[str, Any] = {}
    for index in sorted(range(len(counts)), key=lambda i: (-counts[i], texts[i])):
        if (key := fold(texts[index])) not in BLANKS:
            rows[key] += int(counts[index])
            is_number = isinstance(originals[index], int | float)
            spelling.setdefault(key, originals[index] if is_number else texts[index].strip())
    filled = rows.total()
    if not filled:
        return replace(column, kind="ignore", reason="it is empty")
    if not declared and len(rows) > max(20, filled / 2):
        return replace(column, kind="ignore", reason="it looks like row ids or free text")
    # Among many categories the rare ones teach nothing, and could name a single training row.
    least = 5 if len(rows) > 100 else 1
    kept = sorted(key for key, count in rows.most_common(MAX_CATEGORIES) if count >= least)
    if not kept:
        return replace(column, kind="ignore", reason="none of its many values has five rows")
    pooled = f"; {len(rows) - len(kept):,} rare values count as unseen"
    return replace(
        column,
        reason=column.reason + (pooled if len(kept) < len(rows) else ""),
        categories=tuple(spelling[key] for key in kept),
        blank_rate=1 - filled / len(cells),
        unseen_rate=(filled - sum(rows[key] for key in kept)) / len(cells),
    )
