"""Scores of probabilities and decisions, as scikit-learn and imbalanced-learn define them.

Those that every trial of a search needs are worked out here. The libraries' checks of their
arguments take ten times as long as the scores, and on a GPU that was a large part of a search.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics


@dataclass(frozen=True)
class Outcomes:
    """Test rows, and what a classifier made of them. Classes and answers are indices."""

    labels: np.ndarray
    probabilities: np.ndarray
    decisions: np.ndarray
    weights: np.ndarray
    prices: np.ndarray  # What each answer would cost for each row: [rows, answers].

    def __getitem__(self, rows: Any) -> "Outcomes":
        return Outcomes(*(array[rows] for array in vars(self).values()))

    @property
    def paid(self) -> np.ndarray:
        return np.asarray(self.prices[np.arange(len(self.labels)), self.decisions])

    @property
    def present(self) -> np.ndarray:
        return np.unique(self.labels)

    @property
    def rare(self) -> np.ndarray:
        """The classes that ranking scores average over: all that are present but the largest."""
        return np.setdiff1d(self.present, np.bincount(self.labels, self.weights).argmax())

    def cost(self) -> float:
        return float(np.average(self.paid, weights=self.weights))

    def macro_f1(self) -> float:
        return self._mean_f_score(1.0, self.present)

    def f_beta(self, beta: float) -> float:
        return self._mean_f_score(beta, self.rare)

    def g_mean(self) -> float:
        right, actual, _ = self._totals(self.present)
        recalls = _ratios(right, actual)
        return float(np.prod(recalls ** (1 / len(recalls)))) if len(recalls) else np.nan

    def _mean_f_score(self, beta: float, classes: np.ndarray) -> float:
        right, actual, answered = self._totals(classes)
        return _mean(list(_ratios((1 + beta**2) * right, beta**2 * actual + answered)))

    def _totals(self, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each class, the weight of its right answers, of its rows, and of its answers."""
        size, is_right = self.probabilities.shape[1], self.labels == self.decisions
        return (
            np.bincount(self.labels, self.weights * is_right, size)[classes],
            np.bincount(self.labels, self.weights, size)[classes],
            np.bincount(self.decisions, self.weights, size)[classes],
        )

    def ranking(self, score: Callable[..., float], label: int) -> float:
        truth = self.labels == label
        if truth.all() or not truth.any():
            return np.nan
        return float(score(truth, self.probabilities[:, label], sample_weight=self.weights))

    def auc(self) -> float:
        return _mean([self.ranking(metrics.roc_auc_score, label) for label in self.rare])

    def average_precision(self) -> float:
        return _mean([self.ranking(_average_precision, label) for label in self.rare])

    def log_loss(self) -> float:
        of_truth = self.probabilities[np.arange(len(self.labels)), self.labels]
        shares = of_truth / self.probabilities.sum(axis=1, dtype=float)
        least = np.finfo(float).eps
        return float(np.average(-np.log(np.clip(shares, least, 1 - least)), weights=self.weights))

    def reliability(self, label: int, bins: int = 10) -> pd.DataFrame:
        """Predicted and observed rates of a class. Bins narrow near 0, where rare classes live."""
        predicted = self.probabilities[:, label]
        index = np.minimum(np.sqrt(predicted) * bins, bins - 1).astype(int)
        sums = [
            np.bincount(index, self.weights * v, bins) for v in (1, predicted, self.labels == label)
        ]
        weight, *rates = (column[sums[0] > 0] for column in sums)
        rows = np.bincount(index, minlength=bins)[sums[0] > 0]
        return pd.DataFrame(
            {
                "rows": rows,
                "weight": weight,
                "predicted": rates[0] / weight,
                "observed": rates[1] / weight,
            }
        )

    def calibration_error(self) -> float:
        tables = [self.reliability(label) for label in self.rare]
        return _mean([np.average(abs(t.predicted - t.observed), weights=t.weight) for t in tables])


def _average_precision(truth: np.ndarray, scores: np.ndarray, sample_weight: np.ndarray) -> float:
    """The precision at each distinct score, weighted by the recall that it adds."""
    _, ranks = np.unique(-scores, return_inverse=True)
    found, flagged = np.bincount(ranks, sample_weight * truth), np.bincount(ranks, sample_weight)
    precisions = _ratios(found.cumsum(), flagged.cumsum())
    return float(precisions @ _ratios(found, found.sum()))


def _ratios(parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    """0 where the whole is 0."""
    return np.asarray(parts / np.where(wholes > 0, wholes, 1))


def _mean(values: list[Any]) -> float:
    return float(np.mean(values)) if values else np.nan
