"""From raw numbers and category codes to the features that a network reads and reconstructs."""

import operator
from functools import reduce

import keras
import numpy as np
from keras import ops
from scipy.special import ndtr, ndtri

from csvae_core.columns.categories import BLANK, FIRST_CATEGORY
from csvae_core.columns.numbers import LARGEST
from csvae_core.schema import Schema
from csvae_core.tables.blur import TABLE_REACH, blurred, blurred_range
from csvae_core.tables.rows import CODES, NUMERIC, Rows
from keras_csvae.architecture import independent_members
from keras_csvae.engine.backend import Tensor
from keras_csvae.layers.inputs import encoded_cells, members_of
from keras_csvae.layers.members import Constants, Shape, with_member_axis

RANGES = {"symmetric": (-1.0, 1.0), "unit": (0.0, 1.0)}
_QUANTILES = np.array([0, *ndtr(np.linspace(-2.8, 2.8, 15)), 1])
_RANK_SHARE, _INDICATOR_GAIN, _HIGHEST = 0.5, 0.7, 6.0


@independent_members
class Scaler(Constants):
    """Features are [scaled numbers, blank flags, one-hot categories], learned from training rows.

    Each number goes through a rising, piecewise-linear curve that is flat beyond the training
    range, so outliers and infinities are harmless. "rank" curves blend normal scores with a
    robust standardisation; "symmetric" and "unit" map the range to [-1, 1] and [0, 1].
    """

    schema: Schema

    def __init__(self, name: str, scaling: str) -> None:
        super().__init__(name)
        self.scaling = scaling

    def build(self, input_shape: Shape) -> None:
        """For `schema`, which must be set first."""
        schema = self.schema
        numbers, codes = len(schema.numeric), indicator_codes(schema)
        flags = numbers * any(column.blank_rate for column in schema.numeric)
        # Folds often differ by a rare category. A round width lets them share a program.
        slots = -(-len(codes) // 8) * 8
        segments = len(_QUANTILES) - 1 if self.scaling == "rank" else 1
        owner, code = np.full((2, 1, 1, slots), -1.0)
        owner[..., : len(codes)], code[..., : len(codes)] = np.reshape(codes, (-1, 2)).T
        arrays = {
            "knots": np.zeros((1, 1, segments + 1, numbers)),
            "slopes": np.zeros((1, 1, segments, numbers)),
            **{key: np.zeros((1, 1, numbers)) for key in ("floor", "fill")},
            **{key: np.zeros((1, 1, flags + slots)) for key in ("gain", "shift")},
            "owner": owner,
            "code": code,
            "adapted": np.zeros((1, 1)),  # A weight, so that it is 1 wherever the curves go.
        }
        self.create(arrays)
        self.numbers, self.flags = numbers, flags
        self.width = numbers + flags + slots

    @property
    def is_adapted(self) -> bool:
        return bool(self.built and self.adapted.numpy().any())

    @property
    def output_shape(self) -> tuple[int, None, int]:
        return (1, None, self.width)

    def adapt(self, rows: Rows) -> np.ndarray:
        """Learn from training rows. Returns which numbers have more than two values."""
        schema, smooth = self.schema, np.zeros(0, bool)
        curves = [self._curve(column) for column in np.ascontiguousarray(rows.numeric.T)]
        if curves:
            knots, heights, fill, smooth = (np.array(part).T for part in zip(*curves, strict=True))
            widths = np.diff(knots, axis=0)
            slopes = np.diff(heights, axis=0) / np.where(widths > 1 / LARGEST, widths, np.inf)
            arrays = {"knots": knots, "slopes": slopes, "floor": heights[0], "fill": fill}
            self.update({key: array[None, None] for key, array in arrays.items()})
        seen = [column.blank_rate for column in schema.numeric][: self.flags]
        seen += [np.mean(rows.codes[:, owner] == code) for owner, code in indicator_codes(schema)]
        rates = np.pad(seen, (0, self.width - self.numbers - len(seen)))
        low, high = RANGES.get(
            self.scaling, (-_INDICATOR_GAIN * rates, _INDICATOR_GAIN * (1 - rates))
        )
        # A flag that training never raised has no trained weights behind it, so it stays silent.
        self.update({"gain": [[(high - low) * (rates > 0)]], "shift": [[low * (rates > 0)]]})
        self.update({"adapted": [[1]]})
        return smooth

    def _curve(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, float, bool]:
        """One column's knots, the curve's heights there, its median, and whether it varies much."""
        values = np.sort(values[np.abs(values) < LARGEST]).astype(float)
        values = values if len(values) else np.zeros(1)
        lower, upper = values[np.round(np.array([0.25, 0.75]) * (len(values) - 1)).astype(int)]
        # Knots and median are saved, so they are rounded until none is one row's own value.
        knots = blurred(values[:, None], _QUANTILES, TABLE_REACH)[:, 0]
        knots[[0, -1]], median = blurred_range(values), knots[len(knots) // 2]
        if self.scaling != "rank":  # The papers scale by the very ends.
            knots = values[[0, -1]]
        smooth = bool(np.count_nonzero(np.diff(values)) > 1)
        if values[0] == values[-1]:
            return knots, np.zeros_like(knots), median, smooth
        if self.scaling != "rank":
            return knots, np.array(RANGES[self.scaling]), median, smooth
        middle_rank = (values.searchsorted(knots) + values.searchsorted(knots, "right")) / 2
        robust = (knots - median) / (upper - lower or values.std())
        scores = (ndtri((middle_rank + 0.5) / (len(values) + 1)), robust / np.hypot(1, robust / 3))
        thinned = values[:: 1 + len(values) // 5000]

        def standardised(heights: np.ndarray) -> np.ndarray:
            scaled = np.interp(thinned, knots, heights)
            return np.asarray((heights - scaled.mean()) / max(scaled.std(), 0.05))

        blend = _RANK_SHARE * standardised(scores[0]) + (1 - _RANK_SHARE) * standardised(scores[1])
        return knots, np.clip(blend, -_HIGHEST, _HIGHEST), median, smooth

    def call(self, inputs: Tensor) -> Tensor:
        """From any tensors that `encoded_cells` takes to [members or 1, rows, features]."""
        inputs = {k: with_member_axis(v) for k, v in encoded_cells(inputs, self.schema).items()}
        features, indicators = [], []
        if self.numbers:
            blank, knots = ops.isnan(inputs[NUMERIC]), self.knots.value
            filled = ops.where(blank, self.fill.value, inputs[NUMERIC])
            features.append(self.floor.value + rise(filled, knots, self.slopes.value))
            indicators = [blank] if self.flags else []
        if CODES in inputs:
            codes = ops.cast(inputs[CODES], "float32")
            columns = np.arange(codes.shape[-1], dtype=np.float32)[:, None]
            # A product copies each column's code to its slots, whichever slots a member has.
            copies = ops.matmul(codes, ops.cast(ops.equal(self.owner.value, columns), "float32"))
            indicators.append(ops.equal(copies, self.code.value))
        if indicators:
            raised = ops.concatenate([ops.cast(part, "float32") for part in indicators], axis=-1)
            features.append(raised * self.gain.value + self.shift.value)
        return features[0] if len(features) == 1 else ops.concatenate(features, axis=-1)

    def compute_output_spec(self, inputs: Tensor) -> keras.KerasTensor:
        return keras.KerasTensor((members_of(inputs) or 1, None, self.width))

    def curves(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each numeric column's knots and heights, for `np.interp` in either direction."""
        knots = self.knots.numpy()[0, 0].astype(float)
        rises = np.vstack(
            [self.floor.numpy()[0], np.diff(knots, axis=0) * self.slopes.numpy()[0, 0]]
        )
        return list(zip(knots.T, rises.cumsum(axis=0).T, strict=True))


def rise(x: Tensor, knots: Tensor, slopes: Tensor) -> Tensor:
    """How far piecewise-linear curves have risen at `x`, [..., rows, columns].

    Knots and slopes are [..., 1, segments (+ 1), columns].
    """

    def part(x: Tensor, start: Tensor, end: Tensor, slope: Tensor) -> Tensor:
        return (ops.minimum(ops.maximum(x, start), end) - start) * slope

    if x.shape[-2] is None:  # Runtimes that go op by op want few ops.
        return ops.sum(
            part(x[..., None, :], knots[..., :-1, :], knots[..., 1:, :], slopes), axis=-2
        )
    # XLA fuses the written-out sum into one pass, many times as fast as its own reduction.
    points, steep = ops.unstack(knots, axis=-2), ops.unstack(slopes, axis=-2)
    return reduce(operator.add, map(part, [x] * len(steep), points, points[1:], steep))


def indicator_codes(schema: Schema) -> list[tuple[int, int]]:
    """The (category column, code) of each one-hot slot. An unseen value raises none."""
    return [
        (owner, code)
        for owner, column in enumerate(schema.categorical)
        for code in [BLANK, *range(FIRST_CATEGORY, FIRST_CATEGORY + len(column.categories))]
        if code != BLANK or column.blank_rate
    ]
