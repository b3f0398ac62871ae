"""Giving a generated date the hour and weekday of a real one, in the column's own time zone."""

import numpy as np
import pandas as pd
from keras import ops

from csvae_core.columns.spans import REAL_DAYS
from csvae_core.columns.times import Date
from keras_csvae.engine.backend import Tensor
from keras_csvae.layers.calendar import DateFeatures

_MONDAY = 4  # The first, in days since 1970.


def hours_of_week(encoded: np.ndarray, date: Date) -> np.ndarray:
    """Whole local hours from Monday's midnight; NaN for a blank or a stand-in."""
    # Rounding to float32 must not take a full hour back into the one before.
    with np.errstate(invalid="ignore"):
        days = encoded.astype(float) + np.spacing(np.abs(encoded)) / 2 + date.offset + 1e-9
    is_real = (days > REAL_DAYS[0]) & (days < REAL_DAYS[1])
    seconds = (np.where(is_real, days, 0) * 86_400).astype("datetime64[s]")
    local = pd.DatetimeIndex(seconds, tz="UTC").tz_convert(date.zone or "UTC")
    return np.where(is_real, 24 * local.day_of_week + local.hour, np.nan)


class Clock:
    """Moves the values of one date column to drawn hours of the week.

    Args:
        place: the column's, among the numbers.
        hours: as in `Hand`.
    """

    def __init__(self, calendar: DateFeatures, date: Date, place: int, hours: Tensor) -> None:
        own = calendar.places.index(place)
        self._offset, self._changes = date.offset, None
        if date.zone not in (None, "UTC"):
            self._changes = calendar.changes.value[..., own], calendar.shifts.value[..., own] / 1440
        whole, nudge = ops.floor(hours), calendar.nudge.value[..., own : own + 1]
        if date.step in ("D", "h"):
            self._wanted = whole / 24
        else:  # Rounding must not take it into another hour.
            margin = ops.minimum(nudge + pd.Timedelta(1, date.step) / pd.Timedelta(days=2), 1 / 48)
            self._wanted = whole / 24 + margin + (hours - whole) * (1 / 24 - 2 * margin)
        self._is_whole, self._slack = date.whole, nudge

    def moved(self, days: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        """The nearest time within the bounds that has the hour and weekday, or else the hour."""
        ahead, result = self._ahead(days), days
        is_real = (days > REAL_DAYS[0] - self._offset) & (days < REAL_DAYS[1] - self._offset)
        lower, upper = lower - self._slack, upper + self._slack
        day = ops.floor(days)
        for period in (1, 7):
            # Whole days and the time of day are kept apart, since float32 has few digits to spare.
            wanted = self._wanted - ahead + (_MONDAY - self._offset) % period
            cycles = ops.floor((day - wanted) / period + 0.5)
            cycles = ops.maximum(cycles, ops.ceil((lower - wanted) / period))
            cycles = ops.minimum(cycles, ops.floor((upper - wanted) / period))
            found = cycles * period + wanted
            if self._changes is not None:  # The clocks may have changed in between.
                found += ahead - self._ahead(found)
            result = ops.where((found >= lower) & (found <= upper) & is_real, found, result)
        return ops.floor(result + 0.5) if self._is_whole else result

    def _ahead(self, days: Tensor) -> Tensor:
        """Of UTC, in days."""
        if self._changes is None:
            return 0.0
        changes, shifts = self._changes
        return ops.sum(ops.cast(days >= changes, "float32") * shifts, axis=-1, keepdims=True)
