"""Telling why a column has moved. A fault is named only if undoing it explains the batch."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from csvae_core.columns.numbers import Boolean, Numeric
from csvae_core.columns.times import Date
from csvae_core.errors import listing
from csvae_core.tables.rows import Rows
from csvae_core.tables.text import as_text
from keras_csvae.evaluation.monitoring.columns import Comparison
from keras_csvae.evaluation.monitoring.shifts import Shift, is_beyond
from keras_csvae.models.aspects import HOUR, VALUES, numbers_as_rows
from keras_csvae.models.profile import is_quantity

SWAPPED, UNIT, STUCK, CLOCK, DETACHED = "swapped", "unit", "stuck", "time zone", "detached"
_FITS = 1e-3  # Undone, a column fits if its p-value is above this,
_LEFT = 1 / 3  # or if no more than this share of its distance is left.
_NEARLY_ALL = 0.01  # The share of rows that may have other values.
_SUSPECTS, _PARTNERS = 12, 40
# Powers of ten; of time; bytes; inches, feet, miles, knots, pounds, ounces and gallons.
_FACTORS = [10.0**n for n in range(1, 13)] + [7, 12, 24, 60, 365, 1440, 3600, 86_400, 1024, 2**20]
_FACTORS += [2.54, 25.4, 3.28084, 1.609344, 1.852, 2.20462, 28.3495, 3.78541]
_TEMPERATURES = {
    "Fahrenheit for Celsius": (1.8, 32.0),
    "Celsius for Fahrenheit": (1 / 1.8, -32 / 1.8),
    "kelvins for Celsius": (1.0, 273.15),
    "Celsius for kelvins": (1.0, -273.15),
}
_GROWTH = 1.5  # A smaller factor is more likely growth than a unit.


@dataclass(frozen=True)
class Fault:
    """
    Attributes:
        undone: by name, the columns at fault as they should have been; None where that is lost.
    """

    kind: str
    sentence: str
    undone: Mapping[str, Rows | None]


def swaps(comparisons: Mapping[str, Comparison]) -> Iterator[Fault]:
    """Pairs of columns, at least one of which has moved, that each hold the other's values."""
    ranked = sorted(comparisons.values(), key=lambda c: (-c.has_moved, -c.surprise, -c.distance))
    found = []
    for place, first in enumerate(ranked[:_SUSPECTS]):
        for second in ranked[place + 1 : _PARTNERS] if first.has_moved else ():
            if undone := swapped_back(first, second):
                before, after = (_misfit(*pair) for pair in ((first, second), undone))
                if after < before / 2:
                    found.append((before - after, undone))
    taken: set[str] = set()
    for _, undone in sorted(found, key=lambda candidate: -candidate[0]):
        if taken.isdisjoint(names := [own.column.name for own in undone]):
            taken.update(names)
            yield swap_of(*undone)


def swapped_back(first: Comparison, second: Comparison) -> tuple[Comparison, Comparison] | None:
    """Each column with the other's cells, if both then fit."""
    undone, distance = [], max(first.distance, second.distance)
    for own, other in ((first, second), (second, first)):
        if (read := own.reference.read(other.cells)) is None or not _fits(read, distance):
            return None
        undone.append(read)
    return undone[0], undone[1]


def swap_of(first: Comparison, second: Comparison) -> Fault:
    names = first.column.name, second.column.name
    sentence = f"Columns {names[0]!r} and {names[1]!r} look swapped: each has the other's values."
    return Fault(SWAPPED, sentence, dict(zip(names, (first.rows, second.rows), strict=True)))


def _misfit(*comparisons: Comparison) -> float:
    return sum(
        own.surprise + len(own.rows) * own.distance * bool(own.oddities) for own in comparisons
    )


def _fits(undone: Comparison, distance: float) -> bool:
    is_like = not undone.oddities and not is_beyond(undone.surprise, _FITS)
    return is_like or undone.distance < _LEFT * distance


def own_fault(comparison: Comparison) -> Fault | None:
    """A fault of this column alone, which has moved."""
    if comparison.mode and comparison.mode.share > 1 - _NEARLY_ALL:
        return _stuck(comparison) or _unit(comparison)
    # In another unit, a common value is new too.
    return _unit(comparison) or _stuck(comparison) or _clock(comparison)


def _stuck(comparison: Comparison) -> Fault | None:
    if (mode := comparison.mode) is None or not comparison.moved(mode):
        return None
    is_total = 1 - mode.share < min(_NEARLY_ALL, (1 - mode.usual) / 10)
    if not is_total and mode.share < max(0.2, 10 * mode.usual):
        return None
    column, first = comparison.column, int(mode.rows.argmax())
    if isinstance(column, Numeric) and not isinstance(column, Boolean):
        value = column.quote(float(comparison.values[first]) + column.offset)
    else:
        value = quoted(comparison.cells.iloc[first])
    sentence = (
        f"Column {column.name!r} is stuck at {value} in {mode.share:.0%} of rows; in training at "
        f"most {mode.usual:.1%} had that value."
    )
    return Fault(STUCK, sentence, {column.name: None})


def quoted(cell: object) -> str:
    return listing([as_text(cell)])


def _unit(comparison: Comparison) -> Fault | None:
    column = comparison.column
    if not is_quantity(column) or isinstance(column, Boolean) or VALUES not in comparison.shifts:
        return None
    ratio = _ratio(comparison)
    known = [f**power * np.sign(ratio) for f in (1, *_FACTORS) for power in (1, -1)]
    near = sorted({f for f in known if f != 1 and 1 / 2 < f / ratio < 2})
    # Each has a handicap: a unit that exists is likelier than one that fits the batch's luck.
    guesses = [(f"are {_times(factor)} training's", factor, 0.0, 1.0) for factor in near]
    guesses += [(f"look like {name}", *line, 1.5) for name, line in _TEMPERATURES.items()]
    if np.isfinite(ratio) and not 1 / _GROWTH < ratio < _GROWTH:
        guesses.append((f"are about {_times(float(f'{ratio:.2g}'))} training's", ratio, 0.0, 2.0))
    fitting, slid = [], _slid(comparison)
    for words, factor, constant, handicap in guesses:
        undone = _converted(comparison, factor, constant)
        if 0 < factor != 1 and slid < undone.distance:
            continue  # The values have moved without spreading.
        if _fits(undone, comparison.distance) and _misfit(undone) < _misfit(comparison) / 2:
            fitting.append((handicap * undone.distance, words, undone))
    if not fitting:
        return None
    _, words, undone = min(fitting, key=lambda guess: guess[0])
    sentence = f"Column {column.name!r} seems to have changed its unit: its values {words}."
    return Fault(UNIT, sentence, {column.name: undone.rows})


def _slid(comparison: Comparison) -> float:
    """The distance that is left once a constant has brought the median back."""
    if not len(values := comparison.values[np.isfinite(comparison.values)]):
        return np.inf
    [median] = comparison.reference.histograms[VALUES].quantiles(np.array([0.5]))
    return _converted(comparison, 1, float(np.median(values)) - float(median)).distance


def _ratio(comparison: Comparison) -> float:
    """Of the typical size of the values that are not 0, now and in training. NaN if none is."""
    column = comparison.column
    assert isinstance(column, Numeric)
    trained = comparison.reference.histograms[VALUES].quantiles(np.linspace(0, 1, 4001))
    sizes, signs = [], []
    for encoded in (comparison.values, trained):
        values = encoded[np.isfinite(encoded)].astype(float) + column.offset
        if not len(values := values[values != 0]):
            return np.nan
        sizes.append(np.log(np.quantile(np.abs(values), np.linspace(0.25, 0.9, 14))).mean())
        signs.append(np.sign(values).mean())
    return float(np.exp(sizes[0] - sizes[1]) * (-1 if signs[0] * signs[1] < -0.25 else 1))


def _times(factor: float) -> str:
    if 0 < factor < 1 / 2:
        return f"1/{1 / factor:,.{0 if factor < 1e-3 else 1}f}".removesuffix(".0") + " of"
    return f"{factor:,.0f} times" if abs(factor) >= 100 else f"{factor:.4g} times"


def _converted(comparison: Comparison, factor: float, constant: float) -> Comparison:
    column = comparison.column
    assert isinstance(column, Numeric)
    values = (comparison.values.astype(float) + column.offset - constant) / factor
    # The division must not leave a value a hair's breadth from one that has a bin of its own.
    decimals = 0 if column.whole else getattr(column, "decimals", None)
    values = values if decimals is None else values.round(decimals)
    with np.errstate(over="ignore"):
        rows = numbers_as_rows(values - column.offset)
    return Comparison(comparison.reference, rows, comparison.cells)


def _clock(comparison: Comparison) -> Fault | None:
    column, shift = comparison.column, comparison.shifts.get(HOUR)
    if not isinstance(column, Date) or shift is None or not comparison.moved(shift):
        return None
    hours = comparison.aspects[HOUR][~np.isnan(comparison.aspects[HOUR])]
    options = itertools.chain(range(-11, 0), range(1, 13))
    ahead = min(options, key=lambda n: Shift.of(shift.histogram, (hours - n) % 24).distance)
    rows = numbers_as_rows(comparison.values - ahead / 24)
    if not _fits(Comparison(comparison.reference, rows, comparison.cells), comparison.distance):
        return None
    sentence = (
        f"Column {column.name!r} seems to be in another time zone: its hours are {abs(ahead)} "
        f"{'later' if ahead > 0 else 'earlier'} than training's."
    )
    return Fault(CLOCK, sentence, {column.name: rows})
