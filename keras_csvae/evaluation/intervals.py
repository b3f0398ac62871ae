"""95% intervals for means over test rows, by the Bayesian bootstrap."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

_DRAWS, _MOST_UNITS = 2000, 1000


@dataclass(frozen=True)
class Sampling:
    """How the test rows came about.

    Attributes:
        rows: each one's position in the table. One that was tested in several repeats counts once.
        units: rows of one unit are reweighted together.
    """

    rows: np.ndarray
    weights: np.ndarray
    units: np.ndarray

    def __getitem__(self, chosen: np.ndarray) -> "Sampling":
        return Sampling(self.rows[chosen], self.weights[chosen], self.units[chosen])

    def by_row(self) -> "Sampling":
        return replace(self, units=self.rows)

    @property
    def parts(self) -> np.ndarray:
        """The part of its row that each test is: a third, with three repeats."""
        return np.asarray(1 / np.bincount(self.rows)[self.rows])

    def draws(
        self,
        paid: np.ndarray,
        prices: np.ndarray,
        labels: np.ndarray,
        *,
        fixed_shares: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Plausible mean costs of several policies on these rows, each [draws, policies].

        In the first result the first policy also gives half a best and half a worst answer in each
        class (Jeffreys' prior), since a few rows that were all right, or all wrong, prove little.
        The second lacks that, for fair differences.

        Args:
            paid: what each policy paid for each row, [rows, policies].
            prices: what each answer would cost for each row, [rows, answers].
            fixed_shares: hold the classes' shares fixed, as balanced costs or a prevalence require.
        """
        random = np.random.default_rng(0)
        paid, prices, labels, units, parts, weights = (
            a[self.weights > 0]
            for a in (paid, prices, labels, self.units, self.parts, self.weights * self.parts)
        )
        present, labels = np.unique(labels, return_inverse=True)
        units = np.unique(units, return_inverse=True)[1]
        # Random bundles of independent units are independent too, and far fewer.
        bundles = random.permutation(units.max() + 1)[units] % _MOST_UNITS
        count, classes = bundles.max() + 1, len(present)
        cells = sparse.csr_array(
            (weights, (bundles * classes + labels, np.arange(len(labels)))),
            shape=(count * classes, len(labels)),
        )
        sums = (cells @ np.column_stack([np.ones(len(labels)), paid])).reshape(count, -1)
        draws = random.standard_exponential((_DRAWS, count)) @ sums
        draws = draws.reshape(_DRAWS, classes, -1)
        totals, rows = np.bincount(labels, weights), np.bincount(labels, parts)
        mass, spent = draws[..., :1], draws[..., 1:]
        extra = random.gamma(min(0.5, 2 / classes), size=(2, _DRAWS, classes)) * totals / rows
        ends = [np.bincount(labels, weights * p) / totals for p in (prices.min(1), prices.max(1))]
        more_mass = mass + extra.sum(axis=0)[..., None]
        cautious = spent * more_mass / mass
        cautious[..., 0] = spent[..., 0] + (extra * np.array(ends)[:, None]).sum(axis=0)

        def mean(spent: np.ndarray, mass: np.ndarray) -> np.ndarray:
            if fixed_shares:
                return np.average(spent / mass, axis=1, weights=totals)
            return spent.sum(axis=1) / mass.sum(axis=1)

        return mean(cautious, more_mass), mean(spent, mass)


def interval(draws: np.ndarray, estimate: float) -> tuple[float, float]:
    low, high = np.quantile(draws, [0.025, 0.975])
    return float(min(low, estimate)), float(max(high, estimate))


def with_interval(name: str, estimate: float, draws: np.ndarray) -> dict[str, float]:
    low, high = interval(draws, estimate)
    return {name: float(estimate), f"{name}_low": low, f"{name}_high": high}
