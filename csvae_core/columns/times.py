"""Dates and durations, as numbers of days."""

import re
import zoneinfo
from dataclasses import asdict, dataclass, replace
from datetime import UTC, date, datetime, timedelta, timezone
from typing import Self

import numpy as np
import pandas as pd

from csvae_core.columns.base import Column, NotPlain, Sample
from csvae_core.columns.numbers import Numeric
from csvae_core.columns.spans import REAL_DAYS, seasons_recur, without_stand_ins, without_strays
from csvae_core.errors import warn
from csvae_core.tables import parse
from csvae_core.tables.blur import blurred_range
from csvae_core.tables.dates import Calendar, century_around, looks_like_date
from csvae_core.tables.parse import Evidence

_MICROSECONDS = {"D": 86_400e6, "h": 3600e6, "min": 60e6, "s": 1e6, "ms": 1e3, "us": 1}
_PERIODS = (0.125, 1.0, 7.0, 28.0)
_FEWEST_PERIODS, _ROWS_A_PERIOD = 20, 15
_DURATION = re.compile(r"-?\d+ days?,? \+?\d\d?:\d\d:\d\d(\.\d+)?")  # As pandas writes it.
_PLAIN_DATE = re.compile(
    r"\d{4}-\d\d-\d\d"
    r"(?:[ T](?:[01]\d|2[0-3]):\d\d(?::\d\d(?:\.\d{1,6})?)?(?:Z|[-+]\d\d:[0-5]\d)?)?",
    re.ASCII,
)
_EPOCH, _DAY = datetime(1970, 1, 1), timedelta(days=1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
_TICKS_A_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}


@dataclass(frozen=True)
class Timed(Numeric):
    """Days, which come back as finely as they were given.

    Attributes:
        step: the pandas frequency of which every training value is a multiple.
        unit: that of the training column's dtype.
    """

    step: str = "s"
    unit: str = "us"

    def takes_as_is(self, dtype: np.dtype) -> bool:
        return False

    def encode_cell(self, cell: object) -> float:
        return np.nan if cell is pd.NaT else super().encode_cell(cell)

    def _microseconds(self, days: np.ndarray) -> np.ndarray:
        return np.asarray((self.within_range(days) * _MICROSECONDS["D"]).round())


def _step_of(days: np.ndarray) -> str:
    for step, length in _MICROSECONDS.items():
        steps = days * (_MICROSECONDS["D"] / length)
        if np.allclose(steps, steps.round(), rtol=1e-15, atol=0):
            return step
    return "us"


def _unit_of(cells: pd.Series) -> str:
    return str(cells.dt.unit) if _holds_times(cells) else "us"


def _holds_times(cells: pd.Series) -> bool:
    """Arrow's plain dates have neither a unit nor a zone."""
    return cells.dtype.kind in "mM" and not str(cells.dtype).startswith(("date32", "date64"))


@dataclass(frozen=True)
class Duration(Timed):
    kind = "duration"

    @classmethod
    def recognise(cls, sample: Sample) -> str | None:
        if sample.cells.dtype.kind == "m":
            return f"its type is {sample.cells.dtype}"
        if not sample.texts:
            return None
        is_typed = pd.api.types.infer_dtype(sample.cells) == "timedelta"
        are_durations = is_typed or all(map(_DURATION.fullmatch, sample.texts))
        return "it holds durations" if are_durations else None

    def learn_values(self, finite: np.ndarray, sample: Sample) -> Column:
        return replace(self, step=_step_of(finite), unit=_unit_of(sample.cells))

    def encode(self, cells: pd.Series, evidence: Evidence | None = None) -> np.ndarray:
        return parse.durations(cells)

    def encode_cell(self, cell: object) -> float:
        return cell / _DAY if isinstance(cell, timedelta) else super().encode_cell(cell)

    def decode(self, encoded: np.ndarray) -> pd.Series:
        lengths = pd.Series(self._microseconds(encoded).astype("timedelta64[us]"))
        return lengths.dt.round(self.step).dt.as_unit(self.unit)

    def quote(self, value: float) -> str:
        return f"{value:.4g} days"


@dataclass(frozen=True)
class Date(Timed):
    """Days since 1970, in UTC. `day_first`, `last_year` and `year_first` are its `Calendar`.

    Attributes:
        span: the first and last training dates, apart from strays and stand-ins for "never".
            A model reads the hour, weekday and season only of a column that has one.
        never: dates from this one on are such stand-ins.
        periods: in days, the lengths of the stretches of `span` that get class statistics.
        seasonal: whether the classes follow the season from year to year.
    """

    kind = "date"

    day_first: bool | None = None
    last_year: int | None = None
    year_first: bool = False
    zone: str | None = None
    span: tuple[float, float] | None = None
    never: float = REAL_DAYS[1]
    periods: tuple[float, ...] = ()
    seasonal: bool = False

    @classmethod
    def recognise(cls, sample: Sample) -> str | None:
        if sample.cells.dtype.kind == "M":
            return f"its type is {sample.cells.dtype}"
        dates = sum(map(looks_like_date, sample.texts))
        return "its text reads as dates" if dates > len(sample.texts) / 2 else None

    @classmethod
    def learn_format(cls, sample: Sample, reason: str) -> Self:
        return cls(sample.name, reason, **asdict(Calendar.learn(sample.cells)))

    def learn_values(self, finite: np.ndarray, sample: Sample) -> Column:
        cells, zone = sample.cells, _zone_of(sample.cells)
        days, (real, never) = finite, without_stand_ins(np.sort(finite))
        if zone:  # Local midnights are not whole days in UTC.
            finite = Calendar().read(cells.dropna().dt.tz_convert(zone).dt.tz_localize(None))
        years = (1970 + int(end // 365.2425) for end in (self.low, self.high))
        last_year = self.last_year or century_around(*years)
        column = replace(
            self, step=_step_of(finite), unit=_unit_of(cells), zone=zone, last_year=last_year
        )
        if not len(real):
            return column
        first, last = blurred_range(without_strays(real))
        rows = len(real) * max(1, sample.table.rows / len(cells))
        periods = [
            period
            for period in _PERIODS[0 if column.has_times else 1 :]
            if _FEWEST_PERIODS < (last - first) / period <= rows / _ROWS_A_PERIOD
        ]
        column = replace(column, span=(first, last), never=never, periods=tuple(periods[:2]))
        if (labels := sample.table.labels) is None or last - first < 365:
            return column
        labels = column.of_filled(labels, days, sample)
        return replace(column, seasonal=seasons_recur(days, labels, (first, last)))

    @property
    def has_times(self) -> bool:
        return self.step != "D"

    @property
    def _lacks_zone(self) -> bool:
        return self.zone is None and self.has_times

    def _needs_no_warning(self, cell: pd.Timestamp) -> bool:
        if cell.tz is None:
            return self.zone in (None, "UTC")
        return not (self._lacks_zone and cell.utcoffset())

    def encode(self, cells: pd.Series, evidence: Evidence | None = None) -> np.ndarray:
        from_file = bool(evidence and evidence.delimiter)
        if self.zone not in (None, "UTC") and cells.dtype.kind == "M" and not _zone_of(cells):
            warn(
                f"Column {cells.name!r} has no time zone, so it is read as UTC, but training's was "
                f"in {self.zone}. If these are local times, use .dt.tz_localize({self.zone!r})."
            )
        if self._lacks_zone and _zone_of(cells) not in (None, "UTC"):
            warn(
                f"Column {cells.name!r} has a time zone, so it is read in UTC, but training's had "
                "none. If those were local times, use .dt.tz_localize(None)."
            )
        calendar = Calendar(self.day_first, self.last_year, self.year_first)
        return calendar.read(cells, from_file=from_file)

    def encode_cell(self, cell: object) -> float:
        if isinstance(cell, str) and _PLAIN_DATE.fullmatch(cell):
            try:
                moment = datetime.fromisoformat(cell)
            except ValueError:
                raise NotPlain from None
            return (moment - (_UTC_EPOCH if moment.tzinfo else _EPOCH)) / _DAY
        if type(cell) is date:
            return (cell - _EPOCH.date()) / _DAY
        if type(cell) is datetime:
            cell = pd.Timestamp(cell)
        if isinstance(cell, pd.Timestamp) and self._needs_no_warning(cell):
            return int(cell.asm8.view("i8")) / _TICKS_A_DAY[cell.unit]
        return super().encode_cell(cell)

    def decode(self, encoded: np.ndarray) -> pd.Series:
        moments = pd.Series(self._microseconds(encoded).astype("datetime64[us]"))
        if self.zone is None:
            return moments.dt.round(self.step).dt.as_unit(self.unit)
        local = moments.dt.tz_localize("UTC").dt.tz_convert(self.zone)
        # An hour that the clocks repeat is taken the first time round.
        first = np.ones(len(local), bool)
        rounded = local.dt.round(self.step, ambiguous=first, nonexistent="shift_forward")
        return rounded.dt.as_unit(self.unit)

    def cast(self, decoded: pd.Series, like: pd.Series) -> pd.Series:
        if pd.api.types.infer_dtype(like) == "date":
            decoded = decoded.dt.date
        elif pd.api.types.infer_dtype(like) == "string":
            decoded = decoded.astype("string")
        elif self.zone is None and _zone_of(like):
            decoded = decoded.dt.tz_localize("UTC")
        return super().cast(decoded, like)

    def drifted(self, values: np.ndarray) -> np.ndarray:
        """Time moves on, so only dates from before training are odd."""
        return np.asarray(values < self.low)

    def quote(self, value: float) -> str:
        return str(np.datetime64(int(np.floor(value)), "D"))


def _zone_of(cells: pd.Series) -> str | None:
    """A name by which pandas finds the column's time zone again, or else UTC."""
    if cells.dtype.kind != "M" or not _holds_times(cells) or cells.dt.tz is None:
        return None
    zone = cells.dt.tz
    if isinstance(zone, timezone):  # Its own name, if it has one, may be any text.
        return str(timezone(zone.utcoffset(None)))
    is_named = isinstance(zone, zoneinfo.ZoneInfo) or hasattr(zone, "zone")
    return str(zone) if is_named else "UTC"
