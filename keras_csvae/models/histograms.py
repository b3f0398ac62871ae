"""Histograms of training rows that hold no row's own value, and can follow a new mix of classes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from csvae_core.columns.numbers import LARGEST
from csvae_core.tables.blur import COMMON_ROWS, TABLE_REACH, blurred

_LEVELS = np.array([0, 0.002, 0.01, 0.025, *np.linspace(0.05, 0.95, 19), 0.975, 0.99, 0.998, 1])
_SPARSE_LEVELS = np.linspace(0, 1, 9)  # Of the other values, where most rows have the same one.
_OWN_BIN = 0.005  # The share of the rows from which a single value has a bin to itself.
_MOST_NAMED, _FEWEST_ROWS = 32, 10
_CHOOSING = 4  # One row in this many chooses the commonest values, where there are too many.


class Strata(NamedTuple):
    """Each row's stratum, which is its class or a pool of classes, and its weight."""

    indices: np.ndarray
    weights: np.ndarray
    size: int  # How many strata there are.

    def of_rows(self, rows: np.ndarray) -> "Strata":
        return Strata(self.indices[rows], self.weights[rows], self.size)


def effective_rows(weights: np.ndarray) -> float:
    """How many rows of equal weight would say as much (Kish's formula)."""
    return float(weights.sum(dtype=float) ** 2 / max(np.square(weights, dtype=float).sum(), 1e-300))


@dataclass(frozen=True)
class Histogram:
    """How one quantity was distributed. Values are float32, with NaN for blank.

    Attributes:
        points: rising. If `ordered`, the edges between bins, where an edge that is given twice
            encloses that one value. Otherwise the values that have a bin, then one for the rest.
        counts: [strata, bins], in effective rows. The last bin is for blanks.
        top: the share of the rows that had the commonest value, whichever that was.
    """

    points: np.ndarray
    counts: np.ndarray
    ordered: bool
    top: float = 1.0

    @classmethod
    def of_numbers(cls, values: np.ndarray, strata: Strata) -> Self:
        finite = np.sort(values[np.abs(values) < LARGEST])
        if not len(finite):
            return cls._counted(finite, values, strata, ordered=True)
        distinct, places = np.unique(values, return_inverse=True)
        totals = np.bincount(places, strata.weights) * ~np.isnan(distinct)
        points = blurred(finite[:, None], _LEVELS, TABLE_REACH)[:, 0]
        rest = finite[finite != distinct[totals.argmax()]]
        if 2 * TABLE_REACH <= len(rest) < len(finite) / 2:
            points = np.append(points, blurred(rest[:, None], _SPARSE_LEVELS, TABLE_REACH))
        points = np.unique(points.astype(np.float32))
        ties = finite.searchsorted(points, "right") - finite.searchsorted(points)
        is_common = ties >= max(COMMON_ROWS, _OWN_BIN * len(finite))
        counted = cls._counted(points.repeat(1 + is_common), values, strata, ordered=True)
        return replace(counted, top=float(totals.max() / strata.weights.sum()))

    @classmethod
    def of_codes(cls, values: np.ndarray, strata: Strata, first: int = 0) -> Self:
        """Codes below `first` stand for many values, and get no bin of their own."""
        codes = np.nan_to_num(values, nan=-1).astype(int)
        is_named = codes >= first
        totals = np.bincount(codes[is_named], strata.weights[is_named], 1)
        top = float(totals.max() / max(strata.weights.sum(), 1e-300))
        rows, fewest = np.bincount(codes[is_named], minlength=1), _FEWEST_ROWS
        if np.count_nonzero(rows) > _MOST_NAMED:
            # The rows that made a value look common would overstate its share.
            chooses = np.arange(len(codes)) % _CHOOSING == 0
            rows, fewest = np.bincount(codes[is_named & chooses], minlength=1), COMMON_ROWS
            values, strata = values[~chooses], strata.of_rows(~chooses)
        commonest = np.argsort(-rows, kind="stable")[:_MOST_NAMED]
        points = np.sort(commonest[rows[commonest] >= fewest]).astype(np.float32)
        return replace(cls._counted(points, values, strata, ordered=False), top=top)

    @classmethod
    def _counted(
        cls, points: np.ndarray, values: np.ndarray, strata: Strata, *, ordered: bool
    ) -> Self:
        size = len(points) + 2
        empty = cls(points, np.zeros((strata.size, size)), ordered)
        cells = strata.indices * size + empty.bins(values)
        weights = np.bincount(cells, strata.weights, empty.counts.size).reshape(-1, size)
        squares = np.bincount(strata.indices, np.square(strata.weights, dtype=float), strata.size)
        scales = weights.sum(axis=1) / np.maximum(squares, 1e-300)  # As in `effective_rows`.
        return replace(empty, counts=weights * scales[:, None])

    @cached_property
    def edges(self) -> np.ndarray:
        is_repeat = np.diff(self.points, prepend=np.nan) == 0
        return np.where(is_repeat, np.nextafter(self.points, np.float32(np.inf)), self.points)

    def bins(self, values: np.ndarray) -> np.ndarray:
        if self.ordered:
            bins = self.edges.searchsorted(values, "right")
        else:
            bins = self.points.searchsorted(values)
            bins[np.append(self.points, np.nan)[bins] != values] = len(self.points)
        return np.where(np.isnan(values), len(self.points) + 1, bins)

    def count(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.bins(values), minlength=self.counts.shape[1])

    def mixed(self, weights: np.ndarray, growth: float = 1.0) -> Self:
        """With one stratum, made of the others in these proportions.

        Args:
            growth: the most that any stratum's share, and so any value's, has been multiplied by.
        """
        rows = np.maximum(self.counts.sum(axis=1), 1e-300)
        weights = weights * self.counts.any(axis=1)
        if not weights.any():
            return replace(self, counts=self.counts[:1] * 0)
        weights = weights / weights.sum()
        shares = (weights / rows) @ self.counts
        counts = shares[None] / np.sum(weights**2 / rows)
        return replace(self, counts=counts, top=min(1.0, self.top * growth))

    @property
    def rows(self) -> float:
        return float(self.counts.sum())

    @property
    def shares(self) -> np.ndarray:
        return np.asarray(self.counts.sum(axis=0) / max(self.rows, 1e-300))

    def expected(self, counts: np.ndarray) -> np.ndarray:
        """The shares to compare a batch with, given its own counts."""
        return self.shares

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Of the filled cells of an ordered histogram, taking each bin to be evenly filled."""
        if not len(self.points):
            return np.full(len(levels), np.nan, np.float32)
        below = np.cumsum(self.shares[:-1])
        return np.interp(levels * below[-1], below[:-1], self.points).astype(np.float32)

    def ranks(self, values: np.ndarray) -> np.ndarray:
        """The middle of each value's bin, among training's rows, from -1 to 1. A blank is 0."""
        filled = self.shares[:-1] / max(self.shares[:-1].sum(), 1e-300)
        return np.asarray(np.append(2 * np.cumsum(filled) - filled - 1, 0)[self.bins(values)])

    def get_config(self) -> dict[str, Any]:
        counts = self.counts.round(2)
        return {
            "points": self.points.astype(str).astype(float).tolist(),  # With float32's few digits.
            "counts": (counts if (counts % 1).any() else counts.astype(int)).tolist(),
            "ordered": self.ordered,
            "top": round(self.top, 6),
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        points, counts = np.array(config["points"], np.float32), np.array(config["counts"], float)
        return cls(points, counts, config["ordered"], config["top"])
