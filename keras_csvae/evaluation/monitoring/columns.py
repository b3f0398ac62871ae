"""One column of a batch, compared with training in each of its aspects."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from csvae_core.columns.base import Column
from csvae_core.columns.categories import FIRST_CATEGORY
from csvae_core.columns.drift import Rates, deviates
from csvae_core.columns.numbers import Numeric
from csvae_core.columns.times import Date
from csvae_core.errors import InputError
from csvae_core.schema import Schema
from csvae_core.tables import parse
from csvae_core.tables.rows import Rows
from csvae_core.tables.text import FEWEST_ROWS
from keras_csvae.evaluation.monitoring.shifts import LARGE, Shift, is_beyond, surprise_of
from keras_csvae.models.aspects import HOUR, VALUES, WEEKDAY, aspects, local_days
from keras_csvae.models.histograms import Histogram

_RISE = 0.05  # Of the cells that were sound: so many more blank, unseen or out of range is large.
_TRIED_ROWS = 100
_SNAPSHOTS = 0.01  # Where one moment had this share of training's rows, a batch may be just one.


class Mode(NamedTuple):
    """A batch's commonest value.

    Attributes:
        rows: marks those that have it.
        usual: the most that its share can have been in training.
    """

    rows: np.ndarray
    usual: float
    surprise: float

    @property
    def share(self) -> float:
        return float(self.rows.mean())


@dataclass(frozen=True)
class Reference:
    """What training showed of a column.

    Attributes:
        histograms: by aspect.
        trained: the rows of the training table.
        chance: the column's allowance of false alarms.
    """

    column: Column
    histograms: Mapping[str, Histogram]
    trained: int
    chance: float

    @cached_property
    def schema(self) -> Schema:
        return Schema([self.column], named=True)

    def read(self, cells: pd.Series) -> "Comparison | None":
        """Any cells, taken for this column's. None if it could not hold them."""
        frame = cells.to_frame(self.column.name)
        with warnings.catch_warnings(action="ignore"):
            try:
                self.schema.encode(frame.iloc[:_TRIED_ROWS])  # Most that fail, fail at once.
                return Comparison(self, self.schema.encode(frame), cells)
            except InputError:
                return None


@dataclass(frozen=True)
class Comparison:
    """A column's `rows`, which have no other column, and the `cells` that they encode."""

    reference: Reference
    rows: Rows
    cells: pd.Series

    @property
    def column(self) -> Column:
        return self.reference.column

    @cached_property
    def aspects(self) -> dict[str, np.ndarray]:
        return aspects(self.column, self.rows)

    @property
    def values(self) -> np.ndarray:
        return self.aspects[VALUES]

    @cached_property
    def shifts(self) -> dict[str, Shift]:
        """For each aspect that both training and the batch have."""
        found = {}
        for aspect, values in self.aspects.items():
            histogram = self.reference.histograms.get(aspect)
            counted = values if aspect == VALUES else values[~np.isnan(values)]
            if histogram is None or not histogram.rows or not len(counted):
                continue
            if aspect == VALUES and isinstance(self.column, Date):  # Time is expected to move on.
                histogram = _blanks_alone(histogram)
            found[aspect] = Shift.of(histogram, counted, self._independent_rows(aspect))
        return found

    def _independent_rows(self, aspect: str) -> int | None:
        """Rows with one time stamp, as in a monthly snapshot, show its hour or weekday once."""
        if aspect not in (HOUR, WEEKDAY) or not isinstance(self.column, Date):
            return None
        days = local_days(self.column, self.values[~np.isnan(self.aspects[aspect])])
        if aspect == HOUR:
            return len(np.unique(days))
        distinct = np.unique(np.floor(days))
        return len(distinct) if len(distinct) <= max(1, np.ptp(distinct) / 2) else None

    @cached_property
    def rates(self) -> Rates:
        return Rates.of([self.column], self.rows, self.reference.schema.oddities(self.rows))

    @cached_property
    def oddities(self) -> list[str]:
        """The ways in which too many cells are odd. Blanks are a bin of the histogram."""
        reference = self.reference
        rises = self.rates.rises(_RISE, reference.chance / self._tests, reference.trained)
        return [what for what, _ in rises if what != "blank"]

    @cached_property
    def mode(self) -> Mode | None:
        """None if no value repeats, or if it is a date that a whole batch may well share."""
        histogram, is_filled = self.reference.histograms.get(VALUES), ~np.isnan(self.values)
        if histogram is None or not histogram.rows or not is_filled.any():
            return None
        keys = self.values
        if not isinstance(self.column, Numeric) and (keys < FIRST_CATEGORY).mean() > _RISE:
            keys = parse.distinct(self.cells)[0]  # Unseen values all have the same code.
        distinct, counts = np.unique(keys[is_filled], return_counts=True)
        rows = keys == distinct[counts.argmax()]
        value = self.values[rows][:1]
        if counts.max() < FEWEST_ROWS or self._may_be_one_moment(value[0], counts.max()):
            return None
        usual = max(histogram.top, FEWEST_ROWS / histogram.rows)
        if not isinstance(self.column, Date):
            usual = min(usual, self.shifts[VALUES].then[histogram.bins(value)[0]])
        score = float(deviates(counts.max(), len(rows), usual, histogram.rows))
        return Mode(rows, float(usual), surprise_of(score, tests=len(distinct)))

    def _may_be_one_moment(self, value: float, rows: int) -> bool:
        if not isinstance(column := self.column, Date):
            return False
        top, day = self.reference.histograms[VALUES].top, value + column.offset
        if rows <= top * self.reference.trained or rows < len(self.rows) / 2:
            return True
        is_later = last_day(column) - 1 < day < column.never
        return bool(is_later and (not column.has_times or top > _SNAPSHOTS))

    @property
    def _tests(self) -> int:
        return len(self.aspects) + 2  # The mode and the odd cells too.

    @cached_property
    def surprise(self) -> float:
        found = [own.surprise for own in (*self.shifts.values(), self.mode) if own]
        return max(0.0, max(found, default=0) - float(np.log(self._tests)))

    def moved(self, part: Shift | Mode | None) -> bool:
        """Whether one aspect, or the mode, differs from training's beyond chance."""
        return part is not None and is_beyond(part.surprise, self.reference.chance / self._tests)

    @cached_property
    def has_moved(self) -> bool:
        return is_beyond(self.surprise, self.reference.chance) or bool(self.oddities)

    @cached_property
    def distance(self) -> float:
        """The greatest among its aspects, or if it has moved, among those that have."""
        found = [s.distance for s in self.shifts.values() if self.moved(s) or not self.has_moved]
        if self.mode and self.moved(self.mode):
            found.append(self.mode.share - self.mode.usual)
        found += [self.rates.odd[o].mean() - self.rates.usual[o][0] for o in self.oddities]
        return float(max(found, default=0))

    @property
    def blanks_moved(self) -> bool:
        if (shift := self.shifts.get(VALUES)) is None:
            return False
        blanks = Shift.of(_blanks_alone(shift.histogram), self.values)
        return self.moved(blanks) and blanks.distance > min(_RISE, self.distance / 2)

    @property
    def is_large(self) -> bool:
        if not self.has_moved:
            return False
        is_blanker = self.distance > _RISE and self.blanks_moved
        return self.distance >= LARGE or is_blanker or bool(self.oddities)


def last_day(column: Date) -> float:
    return column.span[1] if column.span else column.high


def _blanks_alone(histogram: Histogram) -> Histogram:
    counts = np.array([[histogram.counts[:, :-1].sum(), histogram.counts[:, -1].sum()]])
    return Histogram(histogram.points[:0], counts, ordered=False)
