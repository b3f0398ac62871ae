"""The stretch of time that a column of dates covers, and whether its seasons recur."""

import math

import numpy as np
import scipy

from csvae_core.tables.text import FEWEST_ROWS

REAL_DAYS = (-25_566, 47_482)  # 2 January 1900 to 2100. Dates beyond, such as 9999, are stand-ins.
_STRAYS = 0.02  # Of the rows, at either end.
_YEARS_AWAY = 5 * 365
_MONTH, _FEWEST_MONTHS, _CHANCE = 365.2425 / 12, 23, 0.01


def without_stand_ins(days: np.ndarray) -> tuple[np.ndarray, float]:
    """Of sorted dates, the real ones; and the first that stands for "never", such as 2049-12-31."""
    real, never = days[(days > REAL_DAYS[0]) & (days < REAL_DAYS[1])], float(REAL_DAYS[1])
    rest = real[real < real.max(initial=0)]
    is_common = len(real) - len(rest) >= max(FEWEST_ROWS, _STRAYS * len(real))
    if len(rest) and is_common and real[-1] - rest[-1] > max(np.ptp(rest), _YEARS_AWAY):
        return rest, float(np.floor(real[-1]) - 1)
    return real, never


def without_strays(days: np.ndarray) -> np.ndarray:
    """Sorted dates, less a few that lie far from the rest. One typo must not put off the future."""
    outer = math.ceil(_STRAYS * len(days))
    bulk, gaps = days[outer:-outer], np.diff(days)
    if len(bulk) < 2:
        return days
    is_far = gaps > max(np.ptp(bulk) / 20, 3 * np.diff(bulk).max())
    before, after = np.flatnonzero(is_far[:outer]), np.flatnonzero(is_far[-outer:])
    start = before[-1] + 1 if len(before) else 0
    return days[start : len(days) - outer + after[0]] if len(after) else days[start:]


def seasons_recur(days: np.ndarray, labels: np.ndarray, span: tuple[float, float]) -> bool:
    """Whether a month's classes are alike from year to year, beyond any trend and beyond chance.

    Months are the units of the F-test, since one event sways all the rows of its time alike.
    """
    inside = (days >= span[0]) & (days <= span[1])
    months, classes = ((days[inside] - span[0]) // _MONTH).astype(int), labels.max() + 1
    size = (months.max(initial=0) + 1) * classes
    counts = np.bincount(months * classes + labels[inside], minlength=size).reshape(-1, classes)
    seen = np.flatnonzero(counts.sum(axis=1) >= FEWEST_ROWS)
    if len(seen) < _FEWEST_MONTHS:
        return False
    rates = np.sqrt(counts[seen] / counts[seen].sum(axis=1, keepdims=True))  # Of even variance.
    trend = np.vander(seen / seen.max(), 3)
    left = []
    for design in (trend, np.hstack([trend, np.eye(12)[seen % 12]])):
        solution, _, rank, _ = np.linalg.lstsq(design, rates)
        left.append((np.square(rates - design @ solution).sum(), len(seen) - rank))
    (without, more), (with_seasons, freedom) = left
    if more == freedom:
        return False
    statistic = (without - with_seasons) / (more - freedom) / max(with_seasons / freedom, 1e-12)
    return bool(scipy.special.fdtrc(more - freedom, freedom, statistic) < _CHANCE)
