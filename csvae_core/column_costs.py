"""What a policy reads of a table: costs that name a column, and the groups of a capacity."""

import math
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from csvae_core.columns.numbers import Numeric
from csvae_core.costs import LEVELS
from csvae_core.errors import InputError, listing, warn
from csvae_core.schema import Schema
from csvae_core.tables import parse
from csvae_core.tables.cells import row_name
from csvae_core.tables.dates import looks_like_date
from csvae_core.tables.frames import Table, as_frame, find_columns
from csvae_core.tables.text import find_names, fold

_NUMBER = r"\d+(?:\.\d+|,\d\d?)?(?:e[-+]?\d+)?|\.\d+"  # 1,500 could be either.
_FORMULA = re.compile(
    rf"(?P<minus>-)?\s*(?:(?P<before>{_NUMBER})\s*\*\s*)?"
    r"(?:`(?P<quoted>.+)`|(?P<name>.+?))"
    rf"(?:\s*\*\s*(?P<after>{_NUMBER}))?(?:\s+(?P<sign>[-+])\s+(?P<constant>{_NUMBER}))?"
)
_TIME_OF_DAY = re.compile(r"[ t,]+\d{1,2}:\d\d.*")


@dataclass(frozen=True)
class ColumnCost:
    """factor * column + constant, as in "amount" or "0.75 * amount + 5"."""

    text: str
    column: str
    factor: float
    constant: float


def spelt_cost(column: str, factor: float, constant: float) -> str:
    """The text that `column_cost` reads as this cost."""
    is_plain = (cost := column_cost(column)) is not None and cost.column == column
    times = {"1": "", "-1": "-"}.get(f"{factor:.12g}", f"{factor:.12g} * ")
    plus = f" {'+' if constant > 0 else '-'} {abs(constant):.12g}" if constant else ""
    return f"{times}{column if is_plain else f'`{column}`'}{plus}"


def column_cost(cell: object) -> ColumnCost | None:
    """The cost that a cell spells, unless it is a number, a level or blank."""
    return _parsed(cell.strip()) if isinstance(cell, str) else None


@lru_cache(1024)
def _parsed(text: str) -> ColumnCost | None:
    is_number = any(parse.number(text, mark) is not None for mark in ".,")
    found = _FORMULA.fullmatch(text)
    if is_number or fold(text) in LEVELS or not found:
        return None
    before, after, constant = (
        float((found[part] or missing).replace(",", "."))
        for part, missing in (("before", "1"), ("after", "1"), ("constant", "0"))
    )
    factor, constant = before * after, -constant if found["sign"] == "-" else constant
    column = found["quoted"] or found["name"]
    return ColumnCost(text, column, -factor if found["minus"] else factor, constant)


def read_amounts(
    x: Table, costs: Sequence[ColumnCost], schema: Schema | None, *, fill: bool = False
) -> np.ndarray:
    """The costs' distinct columns, [rows, columns]. One that a model reads is read as it does."""
    names = list(dict.fromkeys(cost.column for cost in costs))
    if isinstance(x, Mapping):  # One row, as a service is given it.
        row = [x.get(name) for name in names]
        if all(isinstance(cell, int | float) and math.isfinite(cell) for cell in row):
            return np.array([row], float)
    frame = as_frame(x)
    _check_names(costs, frame.columns.tolist())
    columns = [frame.iloc[:, position] for position in find_columns(frame, names)]
    known = schema.numeric if schema else []
    own = [None if at is None else known[at] for at in find_names(names, [c.name for c in known])]
    evidence = parse.Evidence(columns, frame.attrs.get("delimiter"))
    return np.column_stack(
        [_amounts(*pair, evidence, fill) for pair in zip(columns, own, strict=True)]
    )


def _check_names(costs: Sequence[ColumnCost], offered: list[Hashable]) -> None:
    for cost in costs:
        whole, column = find_names([cost.text, cost.column], offered)
        if whole is not None and whole != column:
            raise InputError(
                f"The cost {cost.text!r} is both a column and a formula. Write `{cost.text}`, "
                "with the backticks, for the column."
            )
        if column is None:
            raise InputError(
                f"The cost {cost.text!r} is no number, and the table has no column "
                f"{cost.column!r}. A cost may be a column, or a formula such as "
                f"0.75 * amount + 5. The columns are {listing(offered, 20)}."
            )


def _amounts(
    cells: pd.Series, column: Numeric | None, evidence: parse.Evidence, fill: bool
) -> np.ndarray:
    if cells.dtype.kind == "M" or (column and column.kind == "date"):
        raise InputError(f"Column {cells.name!r} holds dates, so it cannot be a cost.")
    values = column.encode(cells, evidence) if column else parse.numbers(cells, evidence.mark)
    if fill and not (is_known := np.isfinite(values)).all():
        typical = np.median(values[is_known]) if is_known.any() else 0.0
        warn(
            f"Column {cells.name!r} gives no cost in {np.sum(~is_known):,} rows, which could not "
            f"be decided. Here they count as {typical:g}."
        )
        return np.where(is_known, values, typical)
    if not np.isfinite(values).all():
        raise InputError(
            f"Column {cells.name!r}, {row_name(cells, np.isfinite(values).argmin())}, has no "
            "cost. A column that a cost names needs a number in every row."
        )
    return values


def read_groups(x: Table, names: Sequence[Hashable]) -> np.ndarray:
    """A key for each row that is equal, in any batch, where these columns are."""
    frame = as_frame(x)
    keys = {at: _group_keys(frame.iloc[:, at]) for at in find_columns(frame, list(names))}
    return np.asarray(pd.util.hash_pandas_object(pd.DataFrame(keys), index=False))


def _group_keys(cells: pd.Series) -> np.ndarray:
    if cells.dtype.kind == "M" and hasattr(cells.dt, "normalize"):  # Far fewer to spell.
        cells = cells.dt.tz_localize(None).dt.normalize()
    indices, texts = parse.distinct(cells)
    return np.asarray(pd.util.hash_array(np.array(list(map(_group_of, texts)), object))[indices])


def _group_of(text: str) -> str:
    """A date stands for its day, as it is written: by its own clock, in whatever zone."""
    if not looks_like_date(text):
        return "" if parse.is_blank(text) else fold(text)
    day = _TIME_OF_DAY.sub("", text.strip().lower())
    return " ".join(part.lstrip("0") for part in re.findall(r"\d+|[a-z]+", day))
