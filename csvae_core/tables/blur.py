"""Quantiles that describe a column without repeating the value of any one row."""

import numpy as np

from csvae_core.tables.text import FEWEST_ROWS

COMMON_ROWS = FEWEST_ROWS  # A value that this many rows share is no row's own.
TABLE_REACH = 10  # For a whole column: more rows than a small class could fill on its own.


def blurred(ordered: np.ndarray, levels: np.ndarray, reach: int = COMMON_ROWS) -> np.ndarray:
    """Each column's quantiles, [levels, columns]; NaN for a column that has no values.

    A common value is given as it is. Any other is rounded, within the column's range, to the power
    of ten below its distance from the row `reach` ranks away, on the nearer side.

    Args:
        ordered: [rows, columns], each column sorted, with its blanks last as NaN.
        levels: rising, from 0 to 1.
    """
    values, steps = _values_and_steps(ordered, levels, reach)
    least, greatest = ordered[0], np.fmax.reduce(ordered, axis=0)
    multiples = np.clip(
        np.round(values / steps), np.ceil(least / steps), np.floor(greatest / steps)
    )
    return np.sort(np.where(np.isnan(steps), values, multiples * steps), axis=0)


def blurred_range(ordered: np.ndarray, reach: int = TABLE_REACH) -> tuple[float, float]:
    """A range that holds all of one column's sorted values: its ends, rounded outwards."""
    values, steps = _values_and_steps(ordered[:, None], np.array([0.0, 1.0]), reach)
    rounded = [np.floor(values[0] / steps[0]), np.ceil(values[1] / steps[1])] * steps
    return float(np.fmin(values, rounded)[0, 0]), float(np.fmax(values, rounded)[1, 0])


def power_of_ten_below(distances: np.ndarray) -> np.ndarray:
    return np.asarray(10.0 ** np.floor(np.log10(distances)))


def _values_and_steps(
    ordered: np.ndarray, levels: np.ndarray, reach: int
) -> tuple[np.ndarray, np.ndarray]:
    """The exact quantiles, and the step to round each to. That is NaN for a common value."""
    last = np.maximum(np.count_nonzero(~np.isnan(ordered), axis=0) - 1, 0)
    ranks = np.round(levels[:, None] * last).astype(int)
    shifts = np.array([-reach, reach, *range(1 - COMMON_ROWS, COMMON_ROWS)])
    places = ranks + shifts[:, None, None]
    inside = np.minimum(np.maximum(places, 0), last)
    found = ordered[inside, np.arange(ordered.shape[1])].astype(float)
    below, above, *near = np.where(places == inside, found, np.nan)
    values = near[COMMON_ROWS - 1]
    equals = np.count_nonzero(near == values, axis=0)
    distances = np.fmin(above - values, values - below)
    span = np.fmax.reduce(ordered, axis=0).astype(float) - ordered[0]
    distances = np.where(np.isnan(distances), span, distances)
    # So few rows that all are alike: only their size is left to round by.
    distances = np.where(distances > 0, distances, np.abs(values))
    is_rounded = (equals < COMMON_ROWS) & (distances > 0)
    return values, power_of_ten_below(np.where(is_rounded, distances, np.nan))
