"""What a date says besides how late it is: the hour, weekday and season, and gaps between dates.

The finer a model knows the past, the worse it meets the future. So a date later than training's
is *hidden*: the model reads only what recurs. Training hides dates at random, to teach it how.
"""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from keras import ops

from csvae_core.columns.times import Date
from csvae_core.schema import Schema
from csvae_core.tables.rows import Rows
from keras_csvae.architecture import independent_members
from keras_csvae.engine.backend import Tensor
from keras_csvae.layers.curves import Curves
from keras_csvae.layers.members import Constants, side_by_side
from keras_csvae.layers.noise import Noise

_HIDDEN_ROWS, _HIDDEN_DATES = 0.3, 0.8  # Of the training rows; and of such a row's several dates.
_LEAP_CYCLE = 1461  # Days in four years.
_CLOCKLIKE = 0.15  # A gap that is this correlated with one of its dates would give that date away.
MOST_GAPPED = 4  # Date columns, between each two of which the gap is read.
_ZONE_CHANGES, _YEARS_AHEAD = 128, 25
_GAIN = 0.7
_WAVES = np.array([[1, 1, 2, 2], [0, 0.25, 0, 0.25]], np.float32)  # Harmonics, and phases in turns.


class Reading(NamedTuple):
    """Each is [members or 1, rows, any].

    Attributes:
        hidden: 1 for each date that is hidden, else 0.
        slots: if there are keys, one tensor of the stretches that the row lies in; 0 if blank.
    """

    features: Tensor
    hidden: Tensor
    slots: list[Tensor]


class Key(NamedTuple):
    """One way to cut a date column into stretches that get class statistics."""

    date: int
    period: float | None  # In days. None is the hour of the week, which is never hidden.


def dates_of(schema: Schema) -> dict[int, Date]:
    """The columns that a calendar reads, by their place among the numbers."""
    return {at: c for at, c in enumerate(schema.numeric) if isinstance(c, Date) and c.span}


@independent_members
class DateFeatures(Constants):
    """Features of the date columns, in each one's own time zone."""

    def __init__(self, name: str, schema: Schema) -> None:
        super().__init__(name)
        dates = dates_of(schema)
        self.places, count = tuple(dates), len(dates)
        self.timed = tuple(n for n, date in enumerate(dates.values()) if date.has_times)
        self.has_zones = any(date.zone not in (None, "UTC") for date in dates.values())
        self.keys = tuple(Key(n, None) for n in self.timed) + tuple(
            Key(n, period) for n, date in enumerate(dates.values()) for period in date.periods
        )
        self.pairs = tuple(itertools.combinations(range(min(count, MOST_GAPPED)), 2))
        self.gaps = Curves("gaps", len(self.pairs)) if self.pairs else None
        self.width = (1 + 7 + 4) * count + 5 * len(self.timed) + len(self.pairs)
        names = ("first", "last", "never", "offset", "nudge", "fleeting")
        arrays = {name: np.zeros((1, 1, count)) for name in names}
        if self.pairs:
            arrays["clocklike"] = np.zeros((1, count, len(self.pairs)))
        if self.has_zones:
            arrays |= {k: np.zeros((1, 1, _ZONE_CHANGES, count)) for k in ("changes", "shifts")}
        self.create(arrays)

    def sizes(self, schema: Schema) -> list[int]:
        """How many slots each key has."""
        spans = [np.ptp(date.span or 0) for date in dates_of(schema).values()]
        return [
            1 + 7 * 24 if period is None else math.ceil((spans[date] + 4) / period) + 4
            for date, period in self.keys
        ]

    def owners(self) -> list[tuple[int, int]]:
        """The two numeric columns that each feature is from."""
        own = (1 + 7 + 4) * list(self.places) + 5 * [self.places[n] for n in self.timed]
        return [(at, at) for at in own] + [(self.places[a], self.places[b]) for a, b in self.pairs]

    def adapt(self, rows: Rows, schema: Schema) -> None:
        dates = list(dates_of(schema).values())
        offsets = np.array([date.offset for date in dates])
        first, last = np.transpose([date.span for date in dates]) - offsets
        # Rounding to float32 must not take a midnight back into the day before.
        nudge = 2 * np.spacing(np.float32(np.maximum(abs(first), abs(last)) + _LEAP_CYCLE))
        arrays = {
            "first": np.floor(first) - 2,
            "last": last,
            "never": [date.never for date in dates] - offsets,
            "offset": offsets,
            "nudge": nudge,
            "fleeting": [not date.seasonal for date in dates],
        }
        if self.has_zones:
            zones = [_zone_changes(d.zone or "UTC", int((d.span or (0, 0))[1])) for d in dates]
            changes, arrays["shifts"] = np.transpose(zones, (1, 2, 0))
            arrays["changes"] = changes - offsets
        self.update({name: np.array(values)[None, None] for name, values in arrays.items()})
        if self.gaps is not None:
            cells = rows.numeric[:, self.places]
            with np.errstate(invalid="ignore"):
                gaps = np.column_stack([cells[:, b] - cells[:, a] for a, b in self.pairs])
            self.gaps.adapt_curves(gaps)
            clocklike = np.zeros(self.clocklike.shape)
            for gap, pair in enumerate(self.pairs):
                ranks = (
                    pd.DataFrame(np.column_stack([gaps[:, gap], cells[:, pair]])).dropna().rank()
                )
                least = max(_CLOCKLIKE, 2 / math.sqrt(max(1, len(ranks))))
                clocklike[0, pair, gap] = ranks.corr().abs().to_numpy()[0, 1:] > least
            self.update({"clocklike": clocklike})

    def read(self, numeric: Tensor, noise: Noise | None = None) -> Reading:
        dates = ops.take(numeric, np.array(self.places, np.int32), axis=-1)
        is_blank = ops.isnan(dates)
        days = ops.clip(ops.where(is_blank, self.first.value, dates), -4e6, 4e6)
        filled = 1 - ops.cast(is_blank, "float32")
        hidden = ops.cast((days > self.last.value) & (days < self.never.value), "float32")
        if noise is not None:
            hidden = ops.maximum(hidden, self._hidden_at_random(days, noise))

        day, time = self._local(days)
        since_1970 = day + self.offset.value
        weekday = _remainder(since_1970 + 3, 7)  # Monday is 0.
        season = _remainder(since_1970, _LEAP_CYCLE) * (4 / _LEAP_CYCLE)
        season_is_shown = filled * (1 - hidden * self.fleeting.value)
        # Like features are made together, since a runtime spends a microsecond on any operation.
        count = len(self.places)
        days_of_week = np.repeat(np.arange(7, dtype=np.float32), count)
        is_weekday = ops.cast(ops.equal(_repeated(weekday, 7), days_of_week), "float32")
        parts = [
            hidden - _HIDDEN_ROWS,
            _waves(season) * _repeated(season_is_shown, 4),
            (is_weekday - 1 / 7) * _repeated(filled, 7),
        ]
        if self.timed:
            hour, has_hour = _pick(time, self.timed), _pick(filled, self.timed)
            parts.append(side_by_side([3 * hour - 1.5, _waves(hour)]) * _repeated(has_hour, 5))
        features = _GAIN * side_by_side(parts)
        if self.gaps is not None:
            gaps = [dates[..., b, None] - dates[..., a, None] for a, b in self.pairs]
            hidden_by = ops.sum(hidden[..., None] * self.clocklike.value[:, None], axis=-2)
            scaled = self.gaps.scaled(ops.concatenate(gaps, axis=-1))
            features = side_by_side([features, scaled * (1 - ops.minimum(hidden_by, 1.0))])

        return Reading(features, hidden, self._slots(day, time, weekday, filled))

    def _slots(self, day: Tensor, time: Tensor, weekday: Tensor, filled: Tensor) -> list[Tensor]:
        if not self.keys:
            return []
        slots, elapsed = [], day - self.first.value
        for date, period in self.keys:
            if period is None:
                slot = 24 * weekday + ops.floor(24 * time)
            elif period < 1:
                slot = elapsed * (1 / period) + ops.floor(time * (1 / period))
            else:
                slot = ops.floor((elapsed + 0.5) * (1 / period)) + 1
            slots.append(_pick(slot, [date]))
        has_date = _pick(filled, [key.date for key in self.keys])
        return [(1 + ops.maximum(side_by_side(slots), 0.0)) * has_date]

    def _hidden_at_random(self, days: Tensor, noise: Noise) -> Tensor:
        chosen = noise.uniform(days[..., :1], "hidden rows") < _HIDDEN_ROWS
        if len(self.places) > 1:  # An order's date will be new, but not the buyer's birth date.
            chosen = chosen & (noise.uniform(days, "hidden dates") < _HIDDEN_DATES)
        return ops.cast(chosen, "float32")

    def _local(self, days: Tensor) -> tuple[Tensor, Tensor]:
        """The day and the time of day, kept apart since runtimes would round their sum apart."""
        days = days + self.nudge.value
        day = ops.floor(days)
        if not self.has_zones:
            return day, days - day
        has_changed = ops.cast(days[..., None, :] >= self.changes.value, "float32")
        # Whole minutes add up exactly, in whatever order a runtime takes them.
        minutes = ops.floor((days - day) * 1440) + ops.sum(has_changed * self.shifts.value, axis=-2)
        carried = ops.floor((minutes + 0.5) * (1 / 1440))
        return day + carried, (minutes - 1440 * carried + 0.5) * (1 / 1440)


def _remainder(whole: Tensor, divisor: int) -> Tensor:
    """The half keeps the quotient clear of whole numbers, where runtimes might round it apart."""
    return whole - divisor * ops.floor((whole + 0.5) * (1 / divisor))


def _pick(x: Tensor, places: Sequence[int]) -> Tensor:
    """Some of the last axis. A lone column that is wanted many times is left to broadcast."""
    if x.shape[-1] == 1 or list(places) == list(range(x.shape[-1])):
        return x
    return ops.take(x, np.array(places, np.int32), axis=-1)


def _repeated(x: Tensor, times: int) -> Tensor:
    """Copies side by side. A lone column is left to broadcast."""
    return x if x.shape[-1] == 1 else ops.tile(x, (1, 1, times))


def _waves(turns: Tensor) -> Tensor:
    """The sines and the cosines of the first harmonic, and then those of the second."""
    harmonics, phases = np.repeat(_WAVES, turns.shape[-1], axis=1)
    return ops.sin(2 * math.pi * (_repeated(turns, 4) * harmonics + phases))


@lru_cache(maxsize=16)
def _zone_changes(zone: str, last: int) -> np.ndarray:
    """The days at which a zone's clocks change, and by how many minutes: [2, changes].

    The first change, which is before any date, gives the zone's difference from UTC at that time.
    """
    end = pd.Timestamp(last, unit="D", tz="UTC") + pd.DateOffset(years=_YEARS_AHEAD)
    moments = pd.date_range(end=end, periods=_ZONE_CHANGES // 2 * 365 * 48, freq="30min", unit="s")
    ahead = moments.tz_convert(zone).tz_localize(None) - moments.tz_localize(None)
    minutes = np.round(ahead.total_seconds().to_numpy() / 60)
    changed = (1 + np.flatnonzero(np.diff(minutes)))[1 - _ZONE_CHANGES :]
    found = np.zeros((2, _ZONE_CHANGES))
    found[:, 0] = -1e7, minutes[changed[0] - 1 if len(changed) else 0]
    days = moments[changed].as_unit("s").asi8 / 86_400
    found[:, 1 : 1 + len(changed)] = days, minutes[changed] - minutes[changed - 1]
    return found
