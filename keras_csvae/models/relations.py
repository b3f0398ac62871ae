"""How a table's numbers go together, which no histogram of one column shows."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from keras_csvae.models.histograms import effective_rows

MOST_COLUMNS, _MOST_TWINS = 64, 128
_ALIKE = 0.4  # Kolmogorov-Smirnov distance. Past it, a swap shows in the histograms of 200 rows.
_FEWEST_ROWS, _ROWS_A_COLUMN = 100, 5
_RIDGE = 0.01


class Numbers(NamedTuple):
    """Some rows' numbers, each [rows, columns].

    Attributes:
        values: in the columns' own units.
        ranks: among training's values, from -1 to 1.
    """

    values: np.ndarray
    ranks: np.ndarray


@dataclass(frozen=True)
class Link:
    """A linear guess, from the other columns' ranks, at one column's or at the order of two.

    Two columns with the same distribution can be swapped without changing a histogram. The other
    columns still tell which of them should be the greater, and a swap turns that guess around.

    Attributes:
        places: the column, or the two.
        coefficients: for each column, then a constant.
        agreement, variance: the mean and variance of `agreements`, on rows that were not fitted.
    """

    places: Sequence[int]
    coefficients: Sequence[float]
    agreement: float = 0.0
    variance: float = 0.0

    def guess(self, numbers: Numbers) -> np.ndarray:
        return np.asarray(numbers.ranks @ self.coefficients[:-1] + self.coefficients[-1])

    def agreements(self, numbers: Numbers) -> np.ndarray:
        """For each row, the guess times the truth."""
        return np.asarray(self.guess(numbers) * _target(self.places, numbers))


@dataclass(frozen=True)
class Relations:
    """Links among the columns `names`, whose agreement was measured on `rows` effective rows."""

    names: Sequence[str] = ()
    links: Sequence[Link] = ()
    rows: float = 0.0

    @classmethod
    def learn(cls, names: Sequence[str], numbers: Numbers, weights: np.ndarray) -> Self:
        if effective_rows(weights) < max(_FEWEST_ROWS, _ROWS_A_COLUMN * len(names)):
            return cls()
        fitted, judged = (Numbers(*(a[half::2] for a in numbers)) for half in (0, 1))
        design = np.column_stack([fitted.ranks, np.ones(len(fitted.ranks))])
        weighted = design.T * weights[::2] / weights[::2].sum()
        gram = weighted @ design + _RIDGE * np.eye(len(names) + 1)
        rows, links = effective_rows(weights[1::2]), []
        for places in [*([at] for at in range(len(names))), *_twins(numbers.values)]:
            others, solution = np.delete(np.arange(len(gram)), places), np.zeros(len(gram))
            moments = (weighted @ _target(places, fitted))[others]
            solution[others] = np.linalg.solve(gram[np.ix_(others, others)], moments)
            coefficients = solution.round(3).tolist()
            agreements = Link(places, coefficients).agreements(judged)
            mean = np.average(agreements, weights=weights[1::2])
            variance = np.average((agreements - mean) ** 2, weights=weights[1::2])
            if mean > 3 * np.sqrt(variance / rows) + 1e-4:  # Or it could tell nothing.
                links.append(Link(places, coefficients, float(mean), float(variance)))
        return cls(list(names), links, rows)

    def get_config(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return cls(config["names"], [Link(**link) for link in config["links"]], config["rows"])


def _target(places: Sequence[int], numbers: Numbers) -> np.ndarray:
    if len(places) == 1:
        return np.asarray(numbers.ranks[:, places[0]])
    first, second = (numbers.values[:, place] for place in places)
    return np.asarray((first > second).astype(float) - (first < second))


def _twins(values: np.ndarray) -> list[list[int]]:
    """The pairs of columns whose distributions are most alike."""
    ordered = np.sort(values, axis=0)
    grid = ordered[np.linspace(0, len(ordered) - 1, 18).astype(int)[1:-1]].ravel()
    below = np.array([column.searchsorted(grid, "right") for column in ordered.T]) / len(ordered)
    pairs = np.transpose(np.triu_indices(len(below), 1))
    distances = np.abs(below[pairs[:, 0]] - below[pairs[:, 1]]).max(axis=1)
    nearest = np.argsort(distances, kind="stable")[:_MOST_TWINS]
    return list(pairs[nearest[distances[nearest] < _ALIKE]].tolist())
