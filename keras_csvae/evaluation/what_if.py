"""What the decisions would cost under other costs, capacities, floors or columns."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

from csvae_core.costs import CostMatrix
from csvae_core.errors import DataWarning, InputError, check_number, listing
from csvae_core.policy import Policy
from csvae_core.tables.frames import as_frame
from csvae_core.tables.labels import class_indices
from keras_csvae.estimators import keras_model_of
from keras_csvae.evaluation.folds import Fitted, probabilities_of
from keras_csvae.evaluation.scores import Outcomes
from keras_csvae.models.csvae import CSVAE

_IMPORTANCE_ROWS, _IMPORTANCE_PREDICTIONS = 4000, 400_000


@dataclass(frozen=True)
class Floor:
    """The cheapest policy that met a floor on the test rows. On new rows it holds on average.

    Attributes:
        costs: pass these to `decide`, or to an exported file, to follow the policy.
        price: the extra real cost a row, against the cheapest policy with no floor.
    """

    costs: CostMatrix
    precision: float
    recall: float
    price: float


def _ranked(
    outcomes: Outcomes, policy: Policy, label: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows by their expected gain from one answer: the order, the gains, and the mean cost of
    giving that answer to the first 0, 1, 2 ... of them and the best other answer to the rest."""
    expected = policy.expected_costs(outcomes.probabilities)
    own, expected[:, label] = expected[:, label].copy(), np.inf
    gains, otherwise = (
        expected.min(axis=1) - own,
        replace(outcomes, decisions=expected.argmin(axis=1)),
    )
    order = np.argsort(-gains, kind="stable")
    changes = (outcomes.weights * (outcomes.prices[:, label] - otherwise.paid))[order]
    return (
        order,
        gains[order],
        otherwise.cost() + np.append(0, changes.cumsum()) / outcomes.weights.sum(),
    )


def floor(
    outcomes: Outcomes,
    policy: Policy,
    name: object,
    precision: float | None,
    recall: float | None,
) -> Floor:
    if len(policy.table) > 1 or (precision is None and recall is None):
        raise InputError("A floor needs a precision or a recall, and one cost matrix for all rows.")
    check_number("A floor", [precision or 0, recall or 0], 0, 1 + 1e-9, many=True)
    label = int(class_indices([name], policy.classes)[0])
    order, gains, cost_at = _ranked(outcomes, policy, label)
    hits = np.cumsum((outcomes.weights * (outcomes.labels == label))[order])
    precisions, recalls = hits / np.cumsum(outcomes.weights[order]), hits / max(hits[-1], 1e-300)
    below = np.append(gains[1:], gains[-1] - 1)  # A threshold can fall only between unequal gains.
    allowed = np.flatnonzero(
        (gains > below) & (precisions >= (precision or 0)) & (recalls >= (recall or 0))
    )
    if not len(allowed):
        raise InputError(
            f"No threshold reaches that floor for {listing([name])}; "
            f"the best precision is {precisions.max():.3f}."
        )
    # Move the threshold no further than the floor requires; picking by realised cost would overfit.
    natural = np.count_nonzero(gains > 0) - 1
    last = allowed[np.abs(allowed - natural).argmin()]
    values = policy.table[0].copy()
    values[:, label] += 0 if last == natural else (gains[last] + below[last]) / 2
    adjusted = CostMatrix(values, classes=policy.classes.tolist())
    return Floor(
        adjusted,
        float(precisions[last]),
        float(recalls[last]),
        float(cost_at[last + 1] - cost_at[natural + 1]),
    )


def cost_by_capacity(outcomes: Outcomes, policy: Policy, name: object) -> pd.DataFrame:
    _, gains, cost_at = _ranked(outcomes, policy, int(class_indices([name], policy.classes)[0]))
    wanted = np.count_nonzero(gains > 0)
    places = np.unique(np.linspace(0, min(len(gains), 1.5 * wanted + 10), 61).astype(int))
    return pd.DataFrame(
        {"capacity": places / len(gains), "cost": cost_at[np.minimum(places, wanted)]}
    )


def cost_by_assumption(outcomes: Outcomes, policy: Policy) -> pd.DataFrame:
    rows = []
    for factor in 2.0 ** np.arange(-3, 3.1, 0.5):
        scale = np.where(np.isin(np.arange(len(policy.classes)), outcomes.rare), factor, 1.0)
        kept = replace(outcomes, prices=outcomes.prices * scale[outcomes.labels, None])
        decisions = policy.choose(outcomes.probabilities * scale)
        constant = (kept.weights @ kept.prices).min() / kept.weights.sum()
        rows.append((factor, kept.cost(), replace(kept, decisions=decisions).cost(), constant))
    return pd.DataFrame(
        rows, columns=["factor", "same decisions", "decided again", "best constant"]
    )


@dataclass
class Probe:
    """A fitted model, and rows that it never trained on, for the questions that need both."""

    fitted: Fitted
    X: Any
    outcomes: Outcomes
    policy: Policy

    def _sample(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """At most this many rows, keeping the rare classes', and weights that make up for it."""
        labels = self.outcomes.labels
        chance = np.minimum(1, most / len(self.policy.classes) / np.bincount(labels)[labels])
        rows = np.flatnonzero(np.random.default_rng(0).random(len(labels)) < chance)
        return rows, self.outcomes.weights[rows] / chance[rows]

    @cached_property
    def importance(self) -> pd.Series:
        table, random = as_frame(self.X), np.random.default_rng(0)
        budget = _IMPORTANCE_PREDICTIONS // table.shape[1]
        rows, weights = self._sample(int(np.clip(budget, 300, _IMPORTANCE_ROWS)))
        repeats = int(np.clip(budget // len(rows), 1, 5))
        rows, weights = np.tile(rows, repeats), np.tile(weights, repeats)
        outcomes, policy = replace(self.outcomes[rows], weights=weights), self.policy[rows]

        def cost(frame: pd.DataFrame) -> float:
            X = frame if isinstance(self.X, pd.DataFrame) else frame.to_numpy()
            with warnings.catch_warnings(action="ignore", category=DataWarning):
                probabilities = probabilities_of(self.fitted, X, policy.classes)
            return replace(outcomes, decisions=policy.choose(probabilities)).cost()

        sample = table.iloc[rows].reset_index(drop=True)
        intact, rises = cost(sample), {}
        for name in table.columns:
            shuffled = sample.copy(deep=False)
            shuffled[name] = table[name].iloc[random.integers(len(table), size=len(rows))].array
            rises[name] = cost(shuffled) - intact
        return pd.Series(rises, name="rise in cost").sort_values(ascending=False)

    def latent(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The first member's latent means on their two main axes, and the rows' labels."""
        model = keras_model_of(self.fitted)
        rows, _ = self._sample(1200)
        if not isinstance(model, CSVAE) or len(rows) < 2:
            return None
        points = model.latent(as_frame(self.X).iloc[rows])[:, 0]
        points = np.pad(points, ((0, 0), (0, 1)))  # A latent space may have one dimension.
        with np.errstate(invalid="ignore"):  # Or no variance.
            return PCA(2, svd_solver="full").fit_transform(points), self.outcomes.labels[rows]
