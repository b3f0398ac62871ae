"""Whether a batch's values are distributed as training's were."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from csvae_core.columns.drift import deviates
from keras_csvae.models.histograms import Histogram

# The chance of a false alarm in one batch, shared out so that it adds up to 1 in 100.
COLUMNS_CHANCE = 0.005  # For all columns together.
CHECK_CHANCE = 0.001  # For each of: relations, scores, answers, classes and cost.
LARGE = 0.1  # The share of rows that must have moved, for a shift to count whatever its effect.


@dataclass(frozen=True)
class Shift:
    """A batch beside a histogram of training.

    Attributes:
        now, then: the share of the rows in each bin.
        distance: the least share of the rows that would have to change. It is the
            Kolmogorov-Smirnov distance if the values have an order, or else the total variation.
        surprise: minus the log of the p-value, which is often too small for a float.
    """

    histogram: Histogram
    now: np.ndarray
    then: np.ndarray
    distance: float
    surprise: float

    @classmethod
    def of(cls, histogram: Histogram, values: np.ndarray, rows: int | None = None) -> "Shift":
        """
        Args:
            rows: how many of the values are independent, if not all.
        """
        counts, rows = histogram.count(values), rows or len(values)
        now, then = counts / len(values), histogram.expected(counts)
        is_used = (now > 0) | (then > 0)
        by_bin = deviates(now[is_used] * rows, rows, then[is_used], histogram.rows)
        scores, distance = by_bin, np.abs(now - then).sum() / 2
        if histogram.ordered:
            below, usual = np.cumsum(now[:-1]), np.cumsum(then[:-1])
            scores = np.append(by_bin, deviates(below * rows, rows, usual, histogram.rows))
            distance = max(np.abs(below - usual).max(), np.abs(now - then).max())
        # The largest z-score finds a change in one place, and the chi-square one spread over many.
        largest = surprise_of(np.abs(scores).max(), tests=2 * len(scores))
        spread = _chi_square_surprise(by_bin**2 @ (1 - then[is_used]), is_used.sum() - 1)
        return cls(histogram, now, then, float(distance), max(0, max(largest, spread) - np.log(2)))


def surprise_of(score: float, tests: float = 1) -> float:
    """Minus the log of the chance that any of so many z-scores is this high (Bonferroni)."""
    return max(0.0, float(-special.log_ndtr(-score) - np.log(tests)))


def is_beyond(surprise: float, chance: float) -> bool:
    return bool(surprise > -np.log(chance))


def _chi_square_surprise(statistic: float, freedom: int) -> float:
    """By Wilson and Hilferty's cube root, whose tail is slightly heavier than the true one."""
    if freedom < 1:
        return 0.0
    variance = 2 / (9 * freedom)
    return surprise_of((np.cbrt(statistic / freedom) - 1 + variance) / np.sqrt(variance))
