"""Cutting any column into a few segments that a reader can name."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from csvae_core.columns import learn_column
from csvae_core.columns.base import Context, Ignored
from csvae_core.columns.numbers import Number
from csvae_core.columns.times import Date, Duration
from csvae_core.errors import InputError
from csvae_core.tables import parse
from csvae_core.tables.align import aligned
from csvae_core.tables.cells import CellError
from csvae_core.tables.frames import find_columns
from csvae_core.tables.text import FEWEST_ROWS, as_text, find_names, fold

# A column's name or a value for each row; a list of those; or several by name.
By: TypeAlias = Hashable | ArrayLike | Sequence[object] | Mapping[str, ArrayLike] | pd.DataFrame

_MOST_SEGMENTS, _RANGES = 13, 5  # Thirteen holds a year of months, wherever it starts.
_EDGE_SLACK = 0.03  # The share of rows that rounding may move across the edge of a range.
_PERIODS = {
    "h": "%Y-%m-%d %H:00",
    "D": "%Y-%m-%d",
    "W": "week to %Y-%m-%d",
    "M": "%Y-%m",
    "Q": "%Y Q%q",
}
_BLANK, _LATEST_DAY = "(blank)", 2_932_896  # The last day of 9999.


class Segments(NamedTuple):
    """Their names, and each row's index into those."""

    names: list[str]
    indices: np.ndarray


class Segmenter(NamedTuple):
    """Cuts a table's rows by its own columns or by others.

    Attributes:
        labels: the rows' index, by which a Series is matched.
        kinds: those that were declared for the table's columns.
    """

    table: pd.DataFrame
    labels: pd.Index | None
    kinds: Mapping[Hashable, str]

    def __call__(self, by: By) -> dict[str, Segments]:
        """By the name of each column asked for."""
        found: dict[str, Segments] = {}
        for key, given in _named(by, self.table):
            cells = self._cells(given)
            name = key or ("segment" if cells.name is None else as_text(cells.name))
            [declared] = find_names([name], list(self.kinds))
            kind = None if declared is None else list(self.kinds.values())[declared]
            unique = f"{name} ({len(found) + 1})" if name in found else name
            found[unique] = cut(cells.rename(name), None if kind == Ignored.kind else kind)
        if not found:
            raise InputError("by names no column.")
        return found

    def _cells(self, given: Any) -> pd.Series:
        if isinstance(given, tuple) or np.ndim(given) == 0:
            return self.table.iloc[:, find_columns(self.table, [given])[0]]
        if np.shape(given) != (len(self.table),):
            raise InputError(
                f"by takes a column's name, or a value for each of the {len(self.table):,} rows; "
                f"got shape {np.shape(given)}."
            )
        return pd.Series(aligned(given, self.labels, "by"))


def _named(by: By, table: pd.DataFrame) -> list[tuple[str, object]]:
    if isinstance(by, Mapping | pd.DataFrame):
        return [(as_text(name), values) for name, values in by.items()]
    if isinstance(by, list):
        is_values = len(by) == len(table) and None in find_names(by, table.columns.tolist())
        return [("", one) for one in ([by] if is_values else by)]
    return [("", by)]


def cut(cells: pd.Series, kind: str | None = None) -> Segments:
    """Dates by the calendar, numbers into ranges, and anything else by its commonest values."""
    if isinstance(cells.dtype, pd.PeriodDtype):
        if cells.nunique() <= _MOST_SEGMENTS:
            return _by_value(cells.astype("category").cat.as_ordered())
        cells = cells.dt.start_time
    evidence = parse.Evidence([], cells.attrs.get("delimiter"))
    try:
        column = learn_column(cells, kind, Context(evidence, rows=len(cells)))
    except CellError:  # Such as numbers among words, which are still values to count.
        return _by_value(cells)
    if isinstance(column, Date):
        if isinstance(cells.dtype, pd.DatetimeTZDtype):  # Days begin by the column's own clock.
            column, cells = Date(column.name, column.reason), cells.dt.tz_localize(None)
        return _with_blanks(column.encode(cells, evidence), _by_period)
    if isinstance(column, Duration):
        return _with_blanks(column.encode(cells, evidence), lambda v: _by_range(v, column.quote))
    if isinstance(column, Number):
        return _with_blanks(column.encode(cells, evidence), _by_range)
    if isinstance(column, Ignored) and cells.dtype.kind in "iuf":  # Row numbers have an order.
        return _with_blanks(parse.numbers(cells), _by_range)
    return _by_value(cells)


def _with_blanks(values: np.ndarray, divide: Callable[[np.ndarray], Segments]) -> Segments:
    filled, indices = ~np.isnan(values), np.zeros(len(values), int)
    names: list[str] = []
    if filled.any():
        names, indices[filled] = divide(values[filled].astype(float))
    indices[~filled] = len(names)
    return Segments([*names, _BLANK], indices)


def _by_period(days: np.ndarray) -> Segments:
    """The shortest periods of which there are few enough; failing those, years or runs of them."""
    seconds = (np.clip(days, -719_162, _LATEST_DAY) * 86_400).round()
    moments = pd.DatetimeIndex(seconds.astype("datetime64[s]"))
    is_one_day = np.ptp(seconds) < 86_400 and (seconds % 86_400).any()
    for period, spelling in _PERIODS.items():
        indices, periods = moments.to_period(period).factorize(sort=True)
        if is_one_day if period == "h" else len(periods) <= _MOST_SEGMENTS:
            return Segments(pd.PeriodIndex(periods).strftime(spelling).tolist(), indices)
    return _by_range(moments.year.to_numpy(float))


def _spelt(value: float) -> str:
    """With no more digits than float32 keeps, and no comma in a year."""
    return f"{value:,.0f}" if 10_000 <= abs(value) < 1e15 and value % 1 == 0 else f"{value:.7g}"


def _by_range(values: np.ndarray, spell: Callable[[float], str] = _spelt) -> Segments:
    """Each value if there are few, or else ranges of about equal size with round edges."""
    found = _ranges(values, spell)
    return found if len(set(found.names)) == len(found.names) else _ranges(values, str)


def _ranges(values: np.ndarray, spell: Callable[[float], str]) -> Segments:
    distinct, indices = np.unique(values, return_inverse=True)
    if len(distinct) <= _MOST_SEGMENTS:
        return Segments(list(map(spell, distinct)), indices)
    ordered = np.sort(values)
    edges = _edges(ordered)
    starts = [0, *np.searchsorted(ordered, edges), len(ordered)]
    names = []
    for at in range(len(edges) + 1):
        if ordered[starts[at]] == ordered[starts[at + 1] - 1]:
            names.append(spell(ordered[starts[at]]))
        elif at == len(edges):
            names.append(f"{spell(edges[-1])} and over" if edges else "all")
        else:
            names.append(
                (f"{spell(edges[at - 1])} to " if at else "") + f"under {spell(edges[at])}"
            )
    return Segments(names, np.searchsorted(edges, values, side="right"))


def _edges(ordered: np.ndarray) -> list[float]:
    """Each range takes its share of the rows that are left, so a common value spoils no other."""
    edges, start = list[float](), 0
    for left in range(_RANGES, 1, -1):
        edge = ordered[start + (len(ordered) - start) // left]
        slack = _EDGE_SLACK * (len(ordered) - start)
        if edge == ordered[start]:
            after = np.searchsorted(ordered, edge, side="right")
            if after == len(ordered):
                break
            edge, slack = ordered[after], 0
        exact = np.searchsorted(ordered, edge)
        for digits in range(1, 18):  # Seventeen give the edge itself.
            rounded = float(f"{edge:.{digits}g}")
            end = int(np.searchsorted(ordered, rounded))
            if start < end < len(ordered) and abs(end - exact) <= slack:
                break
        edges.append(rounded)
        start = end
    return edges


def _by_value(cells: pd.Series) -> Segments:
    """The commonest values. Those that few rows have are pooled, since one could name a person."""
    spellings, texts = parse.distinct(cells)
    values, keys = pd.factorize(np.array(list(map(fold, texts)), object))
    names = np.array(texts, object)[np.unique(values, return_index=True)[1]]
    values = values[spellings]
    rows = np.bincount(values, minlength=len(keys))
    filled = [at for at in np.argsort(-rows, kind="stable") if rows[at] and keys[at]]
    most = _MOST_SEGMENTS - (len(filled) > _MOST_SEGMENTS)
    kept = [at for at in filled[:most] if rows[at] >= FEWEST_ROWS]
    if isinstance(cells.dtype, pd.CategoricalDtype) and cells.dtype.ordered:
        order = list(map(fold, cells.dtype.categories))
        kept.sort(key=lambda at: order.index(keys[at]))
    places = np.where(keys == "", len(kept) + 1, len(kept))
    places[kept] = range(len(kept))
    pooled = len(filled) - len(kept)
    rest = f"({pooled:,} other value{'s' * (pooled != 1)})"
    return Segments([*(name.strip() for name in names[kept]), rest, _BLANK], places[values])
