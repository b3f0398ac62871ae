"""Claims with a known risk of fraud, and a classifier that knows it, for judging reports."""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin

FLAT = {"ok": {"fraud": 1}, "fraud": {"ok": 30}}


class Knows(ClassifierMixin, BaseEstimator):
    """Takes the column `risk` as the probability of fraud."""

    classes_ = np.array(["fraud", "ok"])

    def fit(self, X, y, sample_weight=None):
        return self

    def predict_proba(self, X):
        return np.column_stack([X["risk"], 1 - X["risk"]])


def claims(rows=1000, seed=0, risks=(0.6, 3)):
    """Over ten days."""
    random = np.random.default_rng(seed)
    x = pd.DataFrame(
        {
            "risk": random.beta(*risks, rows),
            "amount": random.lognormal(3, 1, rows).round(2),
            "at": pd.Timestamp("2024-03-01") + pd.to_timedelta(random.random(rows) * 10, "D"),
        }
    )
    return x, np.where(random.random(rows) < x["risk"], "fraud", "ok")
