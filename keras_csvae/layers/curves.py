"""Rising, piecewise-linear curves that scale numbers, and are flat beyond the training range."""

import operator
from functools import reduce

import numpy as np
from keras import ops
from scipy.special import ndtr, ndtri

from csvae_core.columns.numbers import LARGEST
from csvae_core.tables.blur import TABLE_REACH, blurred, blurred_range
from keras_csvae.architecture import independent_members
from keras_csvae.engine.backend import Tensor
from keras_csvae.layers.members import Constants

RANGES = {"symmetric": (-1.0, 1.0), "unit": (0.0, 1.0)}
QUANTILES = np.array([0, *ndtr(np.linspace(-2.8, 2.8, 15)), 1])
_RANK_SHARE, _HIGHEST = 0.5, 6.0
_GRID = 2.0**-21  # In float32, its multiples add up exactly in any order, as far as 8.


@independent_members
class Curves(Constants):
    """A curve for each of some numbers. A blank is read as the median.

    "rank" curves blend normal scores with a robust standardisation; "symmetric" and "unit" map the
    range to [-1, 1] and [0, 1].

    Args:
        numbers: how many there are, if that is known yet.
    """

    def __init__(self, name: str, numbers: int | None = None, scaling: str = "rank") -> None:
        super().__init__(name)
        self.scaling = scaling
        if numbers is not None:
            self.create_curves(numbers)

    def create_curves(self, numbers: int) -> None:
        segments = len(QUANTILES) - 1 if self.scaling == "rank" else 1
        shapes = {"knots": (segments + 1,), "slopes": (segments,), "floor": (), "fill": ()}
        self.create({key: np.zeros((1, 1, *shape, numbers)) for key, shape in shapes.items()})

    def adapt_curves(self, numeric: np.ndarray) -> np.ndarray:
        """Learn from [rows, numbers]. Returns which numbers have more than two values."""
        curves = [_curve(column, self.scaling) for column in np.ascontiguousarray(numeric.T)]
        if not curves:
            return np.zeros(0, bool)
        knots, heights, fill, smooth = (np.array(part).T for part in zip(*curves, strict=True))
        widths = np.diff(knots, axis=0)
        slopes = np.diff(heights, axis=0) / np.where(widths > 1 / LARGEST, widths, np.inf)
        arrays = {"knots": knots, "slopes": slopes, "floor": heights[0], "fill": fill}
        self.update({key: array[None, None] for key, array in arrays.items()})
        return np.asarray(smooth)

    def scaled(self, numeric: Tensor) -> Tensor:
        filled = ops.where(ops.isnan(numeric), self.fill.value, numeric)
        knots, slopes = self.knots.value, self.slopes.value
        # From the middle knot, most rows' sums are short and small, so runtimes round them alike.
        middle = slopes.shape[-2] // 2
        return self._height_at(middle) + rise(filled, knots, slopes, middle)

    def _height_at(self, knot: int) -> Tensor:
        if not knot:
            return self.floor.value
        knots, slopes = self.knots.value[..., : knot + 1, :], self.slopes.value[..., :knot, :]
        rises = (knots[..., 1:, :] - knots[..., :-1, :]) * slopes
        return self.floor.value + ops.sum(ops.floor(rises / _GRID + 0.5), axis=-2) * _GRID

    def curves(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each numeric column's knots and heights, for `np.interp` in either direction."""
        knots = self.knots.numpy()[0, 0].astype(float)
        rises = np.vstack(
            [self.floor.numpy()[0], np.diff(knots, axis=0) * self.slopes.numpy()[0, 0]]
        )
        return list(zip(knots.T, rises.cumsum(axis=0).T, strict=True))


def _curve(values: np.ndarray, scaling: str) -> tuple[np.ndarray, np.ndarray, float, bool]:
    """One column's knots, the curve's heights there, its median, and whether it varies much."""
    values = np.sort(values[np.abs(values) < LARGEST]).astype(float)
    values = values if len(values) else np.zeros(1)
    lower, upper = values[np.round(np.array([0.25, 0.75]) * (len(values) - 1)).astype(int)]
    # Knots and median are saved, so they are rounded until none is one row's own value.
    knots = blurred(values[:, None], QUANTILES, TABLE_REACH)[:, 0]
    knots[[0, -1]], median = blurred_range(values), knots[len(knots) // 2]
    if scaling != "rank":  # The papers scale by the very ends.
        knots = values[[0, -1]]
    smooth = bool(np.count_nonzero(np.diff(values)) > 1)
    if values[0] == values[-1]:
        return knots, np.zeros_like(knots), median, smooth
    if scaling != "rank":
        return knots, np.array(RANGES[scaling]), median, smooth
    middle_rank = (values.searchsorted(knots) + values.searchsorted(knots, "right")) / 2
    robust = (knots - median) / (upper - lower or values.std())
    scores = (ndtri((middle_rank + 0.5) / (len(values) + 1)), robust / np.hypot(1, robust / 3))
    thinned = values[:: 1 + len(values) // 5000]

    def standardised(heights: np.ndarray) -> np.ndarray:
        scaled = np.interp(thinned, knots, heights)
        return np.asarray((heights - scaled.mean()) / max(scaled.std(), 0.05))

    blend = _RANK_SHARE * standardised(scores[0]) + (1 - _RANK_SHARE) * standardised(scores[1])
    return knots, np.clip(blend, -_HIGHEST, _HIGHEST), median, smooth


def rise(x: Tensor, knots: Tensor, slopes: Tensor, origin: int = 0) -> Tensor:
    """How far piecewise-linear curves have risen at `x`, [..., rows, columns], since one knot.

    Knots and slopes are [..., 1, segments (+ 1), columns].
    """
    starts, ends = knots[..., :-1, :], knots[..., 1:, :]
    # Each segment is measured from its end that is nearer the origin.
    is_before = (np.arange(slopes.shape[-2]) < origin)[:, None]
    anchors = ops.where(is_before, ends, starts)
    segments = (anchors, starts - anchors, ends - anchors, slopes)

    def part(x: Tensor, anchor: Tensor, low: Tensor, high: Tensor, slope: Tensor) -> Tensor:
        # OpenVINO would multiply out a bare difference times the slope, and lose a date's digits.
        return ops.minimum(ops.maximum(x - anchor, low), high) * slope

    if x.shape[-2] is None:  # Runtimes that go op by op want few ops.
        return ops.sum(part(x[..., None, :], *segments), axis=-2)
    # XLA fuses the written-out sum into one pass, many times as fast as its own reduction.
    each = zip(*(ops.unstack(own, axis=-2) for own in segments), strict=True)
    return reduce(operator.add, (part(x, *segment) for segment in each))
