"""As much of a profile as a model without one has in its scaler and its schema."""

from dataclasses import dataclass, field

import numpy as np

from csvae_core.columns.categories import BLANK
from keras_csvae.layers.curves import QUANTILES
from keras_csvae.layers.scaler import indicator_codes
from keras_csvae.models.aspects import VALUES
from keras_csvae.models.histograms import Histogram
from keras_csvae.models.network import Network
from keras_csvae.models.profile import Profile

_MOST_ROWS = 2000  # A large table's scaler saw more than its share of the small classes.


@dataclass(frozen=True)
class RoughHistogram(Histogram):
    """One that is known only from quantiles, which do not say how many rows lie on each.

    Attributes:
        bounds: the least and greatest share of the filled cells below each edge, [2, edges].
    """

    bounds: np.ndarray = field(default_factory=lambda: np.empty((2, 0)))

    def expected(self, counts: np.ndarray) -> np.ndarray:
        """Of the distributions that have these quantiles, the nearest to the batch."""
        below = np.cumsum(counts[:-2]) / max(1, counts[:-1].sum())
        return _shares(np.clip(below, *self.bounds), self.shares[-1])


def rough_profile(model: Network, rows: float) -> Profile:
    schema, scaler, rows = model.schema, model.scaler, min(rows, _MOST_ROWS)
    columns = {}
    for number, (knots, _) in zip(schema.numeric, scaler.curves(), strict=True):
        levels = QUANTILES if len(knots) == len(QUANTILES) else np.array([0.0, 1.0])
        columns[number.name] = _of_quantiles(knots, levels, number.blank_rate, rows)
    # The scaler centres each indicator on its rate, unless it maps them to a fixed range.
    slots = indicator_codes(schema) if scaler.scaling == "rank" else []
    gain, shift = (
        w.numpy()[0, 0, scaler.flags :][: len(slots)] for w in (scaler.gain, scaler.shift)
    )
    rates = -shift / np.where(gain > 0, gain, 1)
    owners, codes = np.reshape(slots, (-1, 2)).T
    for place, category in enumerate(schema.categorical):
        own = (owners == place) & (codes != BLANK)
        rest = max(0, 1 - rates[own].sum() - category.blank_rate)
        counts = rows * np.array([[*rates[own], rest, category.blank_rate]])
        columns[category.name] = Histogram(codes[own].astype(np.float32), counts, ordered=False)
    by_aspect = {name: {VALUES: histogram} for name, histogram in columns.items()}
    return Profile(by_aspect, by_member=model.settings.calibrate)


def _of_quantiles(knots: np.ndarray, levels: np.ndarray, blank: float, rows: float) -> Histogram:
    points = np.unique(knots)
    first, last = knots.searchsorted(points), knots.searchsorted(points, "right") - 1
    padded = np.concatenate([[0], levels, [1]])
    # Each point has two edges: one for the rows below it, and one for those up to and at it.
    least = np.column_stack([padded[first], padded[last + 1]]).ravel()
    most = np.column_stack([padded[first + 1], padded[last + 2]]).ravel()
    below = np.column_stack([levels[first], levels[last]]).ravel()
    counts = rows * _shares(below, blank)[None]
    edges = points.repeat(2).astype(np.float32)
    return RoughHistogram(edges, counts, ordered=True, bounds=np.array([least, most]))


def _shares(below: np.ndarray, blank: float) -> np.ndarray:
    filled = np.diff(np.maximum.accumulate(below), prepend=0, append=1)
    return np.append(filled * (1 - blank), blank)
