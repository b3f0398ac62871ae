"""The boosted trees that every report is compared with."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import HistGradientBoostingClassifier

from csvae_core.columns.numbers import LARGEST
from csvae_core.schema import Schema
from csvae_core.tables.frames import as_frame


class BoostedTrees(ClassifierMixin, BaseEstimator):
    """scikit-learn's gradient boosting on a raw table, restrained so that its probabilities hold.

    At its own defaults it is overconfident on small tables, which would flatter any rival.
    """

    def __init__(self, columns: Mapping[Any, str] | None = None) -> None:
        self.columns = columns

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        frame = as_frame(X)
        self.schema_ = Schema.infer(frame, self.columns, labels=np.asarray(y))
        if sample_weight is not None:  # The trees' penalties assume that a row weighs about 1.
            weights = np.asarray(sample_weight, dtype=float)
            sample_weight = weights / weights[weights > 0].mean()
        few = [len(column.categories) < 250 for column in self.schema_.categorical]
        self.trees_ = HistGradientBoostingClassifier(
            learning_rate=0.05,
            max_iter=int(np.clip(3 * np.sqrt(len(frame)), 40, 250)),
            max_leaf_nodes=int(np.clip(len(frame) // 300, 6, 24)),
            l2_regularization=1.0,
            max_features=0.5,
            categorical_features=[False] * len(self.schema_.numeric) + few,
            early_stopping=False,  # Its inner split would ignore groups and time.
            random_state=0,
        ).fit(self._table(frame), y, sample_weight)
        self.classes_ = self.trees_.classes_
        return self

    def _table(self, X: Any) -> np.ndarray:
        rows = self.schema_.encode(X)
        return np.hstack([np.clip(rows.numeric, -LARGEST, LARGEST), rows.codes])

    def predict_proba(self, X: Any) -> np.ndarray:
        return np.asarray(self.trees_.predict_proba(self._table(X)))

    def predict(self, X: Any) -> np.ndarray:
        return np.asarray(self.classes_[self.predict_proba(X).argmax(axis=1)])
