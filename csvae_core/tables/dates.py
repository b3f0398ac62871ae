"""Reading dates and times of day as days since 1970, in UTC."""

import re
from dataclasses import dataclass, replace
from datetime import date
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from csvae_core.tables.cells import NO_VALUE, distinct, refuse_any

# Written out because the `calendar` module's follow the locale.
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for length in range(3, len(name) + 1)
}
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_LIKE = re.compile(
    r"(?:\d{4}[-/.]\d{1,2}[-/.]\d{1,2}"
    r"|\d{1,2}([-/]|\.(?=\d\d\.|\d\.\d{4}))\d{1,2}\1(?:\d\d){1,2}"  # But not version 1.2.10.
    rf"|(?:\d{{1,2}}[ -]{_MONTH}|{_MONTH} \d{{1,2}}),?[ -](?:\d\d){{1,2}})"
    r"(?:[ t,]+\d{1,2}:\d\d.*)?"
)
_FIELDS = (
    r"^(?P<first>\d{1,4}|[a-z]+)(?P<separator>[-/. ]|\. )(?P<middle>\d{1,2}|[a-z]+)[.,]?[-/. ]"
    r"(?P<last>\d{1,4})"
    r"(?:[ t,]+(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"(?: ?(?P<half>[ap])\.?m\.?)?(?: ?(?:z|utc|gmt))?"
    r"(?: ?(?P<sign>[+-])(?P<zone_hours>\d{1,2}):?(?P<zone_minutes>\d\d)?(?: \(?[a-z ]+\)?)?)?)?$"
)
DATE_ORDERS = ("dmy", "mdy", "ymd")
_STATE_ORDER = (
    "Give --date-order dmy, mdy or ymd (date_order= in read_table and LabelledFile), convert a "
    "frame's column with pd.to_datetime(format=...), or write dates as 2024-01-31."
)
_SECONDS_A_DAY = 86_400
_EPOCH, _DAY = np.datetime64(0, "s"), np.timedelta64(1, "D")
_YEARS_AHEAD = 10  # Two-digit years may centre this far in the future, as expiry dates do.
_BIRTH = re.compile(r"birth|born|(?<![a-z])dob(?![a-z])", re.IGNORECASE)


def looks_like_date(text: str) -> bool:
    return bool(_DATE_LIKE.fullmatch(text.strip().lower()))


class _Fields:
    """The parts of each spelling, found by Arrow for all at once. A missing part is NaN or ""."""

    def __init__(self, texts: list[str]) -> None:
        cells = pc.utf8_lower(pc.utf8_trim_whitespace(pa.array(texts, pa.large_string())))
        self.blank = np.asarray(pc.is_in(cells, pa.array(NO_VALUE, cells.type)))
        self._parts = pc.extract_regex(cells, _FIELDS)
        first, middle, last = map(self.number, ("first", "middle", "last"))
        first_month, middle_month = self._month("first"), self._month("middle")
        year_first = (self._length("first") == 4) & ~np.isnan(first)
        month_first = ~np.isnan(first_month)
        self.year = np.where(year_first, first, last)
        self.year_digits = np.where(year_first, 4, self._length("last"))
        # Where the order is open, these two are as if the day came first.
        self.day = np.select([year_first, month_first], [last, middle], first)
        self.month = np.where(month_first, first_month, np.fmin(middle, middle_month))
        all_digits = ~year_first & ~np.isnan(first + middle)
        self.dotted = all_digits & self.equals("separator", ".")
        self.open_order = all_digits & ~self.dotted
        # Such as 24-01-31, whose year may stand at either end.
        self.open_year = all_digits & (self._length("first") == 2) & (self.year_digits == 2)

    def put_year_first(self) -> None:
        moved, day, year = self.open_year, self.day, self.year
        self.year, self.day = np.where(moved, day, year), np.where(moved, year, day)
        self.open_order, self.dotted = self.open_order & ~moved, self.dotted & ~moved

    def fit_year_first(self) -> np.ndarray:
        """Which spellings are another date if the year comes first."""
        is_date = ~np.isnan(_whole_days(2000 + self.day, self.month, self.year))
        return np.asarray(self.open_year & is_date & (self.day != self.year))

    def suggest_year_first(self, usual_year: int) -> np.ndarray:
        """`fit_year_first`, if all may be read so and then fall in fewer, or likelier, years."""

        def scatter(years: np.ndarray) -> tuple[int, float]:
            distances = np.abs((years - usual_year + 50) % 100 - 50)
            return len(np.unique(years)), float(distances.sum())

        fits = self.fit_year_first()
        all_fit = (fits | (self.day == self.year))[self.open_year].all()
        is_closer = scatter(self.day[self.open_year]) < scatter(self.year[self.open_year])
        return np.asarray(fits & all_fit & (is_closer | (self.day > 31)))

    def text(self, name: str) -> pa.Array:
        return self._parts.field(name)

    def equals(self, name: str, text: str) -> np.ndarray:
        return np.asarray(pc.equal(self.text(name), text))

    def number(self, name: str) -> np.ndarray:
        digits = pc.if_else(pc.ascii_is_decimal(self.text(name)), self.text(name), None)
        return np.asarray(digits.cast(pa.float64()))

    def _length(self, name: str) -> np.ndarray:
        return np.asarray(pc.binary_length(self.text(name)))

    def _month(self, name: str) -> np.ndarray:
        found = pc.index_in(self.text(name), pa.array(_MONTH_NUMBERS, pa.large_string()))
        return np.asarray(pa.array(_MONTH_NUMBERS.values(), pa.float64()).take(found))

    def day_comes_first(self) -> bool | None:
        """What the first spelling that shows the order says."""
        by_day = self.dotted | (self.open_order & (self.day > 12))
        shown = np.flatnonzero(by_day | (self.open_order & (self.month > 12)))
        return bool(by_day[shown[0]]) if len(shown) else None

    def seconds(self) -> np.ndarray:
        """Since the date's midnight in UTC; NaN if the clock has no such time."""
        names = ("hour", "minute", "second", "fraction", "zone_hours", "zone_minutes")
        hour, minute, second, fraction, zone_hours, zone_minutes = np.nan_to_num(
            [self.number(name) for name in names]
        )
        valid = (hour < 24) & (minute < 60) & (second < 61) & (zone_hours < 24)
        hour = np.select(
            [self.equals("half", "a"), self.equals("half", "p")], [hour % 12, hour % 12 + 12], hour
        )
        ahead = np.where(self.equals("sign", "-"), -1, 1) * (60 * zone_hours + zone_minutes)
        seconds = 60 * (60 * hour + minute - ahead) + second
        return np.where(valid, seconds + fraction / 10.0 ** self._length("fraction"), np.nan)


@dataclass(frozen=True)
class Calendar:
    """How a column's dates were written in training.

    Attributes:
        day_first: whether `03/04/2024` is in April, if training showed it.
        last_year: the latest year that two digits can stand for. By default, 49 years from now.
        year_first: whether `24-01-31` is in 2024.

    An order that the user stated for a file, which is in its columns' `attrs`, comes first.
    """

    day_first: bool | None = None
    last_year: int | None = None
    year_first: bool = False

    @classmethod
    def learn(cls, column: pd.Series) -> "Calendar":
        if column.dtype.kind == "M" or _plain_dates(column) is not None:
            return cls()
        indices, texts = distinct(column)
        fields = _Fields(texts)
        found = cls()._settle(column, indices, fields, own_evidence=True)
        short = fields.year[(fields.year_digits == 2) & ~np.isnan(fields.year)].astype(int)
        last_year = (
            _place_years(short, bool(_BIRTH.search(str(column.name)))) if len(short) else None
        )
        return replace(found, last_year=last_year)

    def _settle(
        self, column: pd.Series, indices: np.ndarray, fields: _Fields, *, own_evidence: bool
    ) -> "Calendar":
        """The calendar for these cells, whose `fields` get their years from the right end."""
        found = self
        if (stated := column.attrs.get("date_order")) and (fields.open_order | fields.dotted).any():
            day_first = None if stated == "ymd" else stated == "dmy"
            found = replace(self, day_first=day_first, year_first=stated == "ymd")
            complaint = "whose points put the day first. Write dates as 2024-01-31."
            refuse_any(column, indices, fields.dotted & (stated == "mdy"), complaint)
        if found.year_first:
            fields.put_year_first()
        elif found.day_first is None:
            usual_year = self.last_year - 49 if self.last_year else date.today().year
            doubtful = (
                fields.suggest_year_first(usual_year) if own_evidence else fields.fit_year_first()
            )
            complaint = f"whose year may stand at either end. {_STATE_ORDER}"
            refuse_any(column, indices, doubtful, complaint)
        if found.day_first is None and own_evidence:
            found = replace(found, day_first=fields.day_comes_first())
        return found

    def read(self, column: pd.Series, *, from_file: bool = False) -> np.ndarray:
        """Days since 1970. Where training showed no order, only a text file may show its own."""
        if column.dtype.kind == "M":
            if not isinstance(column.dtype, np.dtype):
                column = pd.to_datetime(column, utc=True).dt.tz_localize(None)
            return days_since_1970(column.to_numpy(f"datetime64[{column.dt.unit}]"))
        if (quick := _plain_dates(column)) is not None:
            return quick
        indices, texts = distinct(column)
        fields = _Fields(texts)
        day_first = self._settle(column, indices, fields, own_evidence=from_file).day_first
        day, month = fields.day, fields.month
        if day_first is None:
            doubtful = fields.open_order & (day != month) & (np.maximum(day, month) <= 12)
            doubt = f"which may put either the day or the month first. {_STATE_ORDER}"
            refuse_any(column, indices, doubtful, doubt)
        swapped = fields.open_order & (month > 12 if day_first is None else not day_first)
        day, month = np.where(swapped, month, day), np.where(swapped, day, month)
        order = f"which is not a date with the {'day' if day_first else 'month'} first, as the "
        order += f"column's others are. {_STATE_ORDER}"
        refuse_any(column, indices, fields.open_order & (month > 12) & (day <= 12), order)
        last_year = self.last_year or date.today().year + 49
        year = np.select(
            [fields.year_digits == 4, fields.year_digits == 2],
            [fields.year, last_year - (last_year - fields.year) % 100],
            np.nan,
        )
        days = (_whole_days(year, month, day) * _SECONDS_A_DAY + fields.seconds()) / _SECONDS_A_DAY
        complaint = "which is not a date. Write dates as 2024-01-31 or 2024-01-31 23:00+02:00."
        refuse_any(column, indices, np.isnan(days) & ~fields.blank, complaint)
        return np.asarray(days[indices])


def _plain_dates(column: pd.Series) -> np.ndarray | None:
    """The days, if every cell is ISO text with no zone. This is the quick, usual case."""
    try:
        cells = pa.array(column, pa.large_string(), from_pandas=True)
        # Arrow would also take an hour with no minutes, and is slow to refuse other text.
        if not pc.all(pc.match_substring_regex(cells, r"^\d{4}-\d\d-\d\d($|.\d\d:)")).as_py():
            return None
        moments = np.asarray(cells.cast(pa.timestamp("us")))
    except (pa.ArrowException, TypeError):  # pandas raises the second for periods.
        return None
    return days_since_1970(moments)


def days_since_1970(moments: np.ndarray | np.datetime64) -> np.ndarray:
    """In the moments' own unit: pandas would take nanoseconds, which overflow by the year 2262."""
    return np.asarray((moments - _EPOCH) / _DAY)


def nearest_compact_dates(numbers: np.ndarray) -> np.ndarray:
    """The nearest number that spells a day, as 20240131 does, from 1900 to 2099. NaN stays."""
    spelt = _compact_dates()
    nearest = spelt[np.searchsorted((spelt[:-1] + spelt[1:]) / 2, numbers)]
    return np.where(np.isnan(numbers), np.nan, nearest)


@cache
def _compact_dates() -> np.ndarray:
    days = pd.date_range("1900-01-01", "2099-12-31")
    return np.asarray(10_000 * days.year + 100 * days.month + days.day, dtype=float)


def _whole_days(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Since 1970; NaN where the calendar has no such day."""
    months = np.nan_to_num((year - 1970) * 12 + month - 1).astype(int)
    start, end = (
        (months + ahead).astype("datetime64[M]").astype("datetime64[D]").astype(int)
        for ahead in (0, 1)
    )
    valid = (year > 0) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)
    return np.where(valid, start + day - 1, np.nan)


def _place_years(short: np.ndarray, are_births: bool) -> int:
    """Put two-digit years in one run, in the latest century that leaves it mostly in the past."""
    years = np.unique(short)
    first = int(years[np.diff(years, prepend=years[-1] - 100).argmax()])  # After the widest gap.
    later = (short - first) % 100
    now = date.today().year
    latest_first = now - later.max() if are_births else now + _YEARS_AHEAD - np.median(later)
    first += 100 * int((latest_first - first) // 100)
    return century_around(first, first + int(later.max()))


def century_around(first_year: int, last_year: int) -> int:
    """The last of the hundred years that have these two in their middle."""
    return last_year + max(0, 99 - (last_year - first_year)) // 2
