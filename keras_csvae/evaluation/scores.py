"""Scores of probabilities and decisions, from scikit-learn and imbalanced-learn."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from imblearn.metrics import geometric_mean_score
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
        return self._decided(metrics.f1_score, average="macro", zero_division=0)

    def f_beta(self, beta: float) -> float:
        return self._decided(
            metrics.fbeta_score, beta=beta, average="macro", zero_division=0, labels=self.rare
        )

    def g_mean(self) -> float:
        with warnings.catch_warnings(action="ignore"):
            return self._decided(geometric_mean_score)

    def _decided(self, score: Callable[..., float], **options: Any) -> float:
        options = {"labels": self.present, "sample_weight": self.weights} | options
        return (
            float(score(self.labels, self.decisions, **options))
            if len(options["labels"])
            else np.nan
        )

    def ranking(self, score: Callable[..., float], label: int) -> float:
        truth = self.labels == label
        if truth.all() or not truth.any():
            return np.nan
        return float(score(truth, self.probabilities[:, label], sample_weight=self.weights))

    def auc(self) -> float:
        return _mean([self.ranking(metrics.roc_auc_score, label) for label in self.rare])

    def average_precision(self) -> float:
        return _mean([self.ranking(metrics.average_precision_score, label) for label in self.rare])

    def log_loss(self) -> float:
        """scikit-learn's, without the checks that took most of a search's time on a GPU."""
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


def _mean(values: list[Any]) -> float:
    return float(np.mean(values)) if values else np.nan
