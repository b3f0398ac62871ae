"""The questions that need a fitted model as well as its test rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.utils import _safe_indexing

from csvae_core.errors import collected_warnings
from csvae_core.reasons import MOST_SAMPLED, sampled_contributions
from csvae_core.tables.frames import as_frame
from keras_csvae.evaluation.folds import Fitted, probabilities_of
from keras_csvae.evaluation.intervals import Sampling, interval
from keras_csvae.evaluation.wrappers import model_of, unwrap
from keras_csvae.models.classifier import TableClassifier
from keras_csvae.models.csvae import CSVAE

_EXPLAINED_ROWS, _REFERENCE_ROWS, _PLOTTED_ROWS = 1000, 64, 1200
# Sampling a row's contributions takes predictions for each column, so wide tables get fewer rows.
_SAMPLED_CELLS, _FEWEST_SAMPLED_ROWS, _MOST_QUICK_COLUMNS = 10_000, 60, 500
_EVEN_PART = 0.3  # Of the explained rows: these are shared evenly, so that rare classes have some.
_LEAST_VOTE = 1e-3


@dataclass
class Probe:
    """A fitted model, and rows that it never trained on.

    Attributes:
        labels: each row's index into `classes`.
        sought: the classes whose odds importance is about.
    """

    fitted: Fitted
    X: Any
    classes: np.ndarray
    labels: np.ndarray
    sought: np.ndarray
    sampling: Sampling

    @property
    def _model(self) -> TableClassifier | None:
        """This package's model, if it reads the table directly."""
        return None if unwrap(self.fitted)[1] else model_of(self.fitted)

    @cached_property
    def _needs_sampling(self) -> bool:
        model = self._model
        return model is None or len(model.schema.used) <= MOST_SAMPLED or not model.dense_stack()

    @property
    def has_quick_importance(self) -> bool:
        return not self._needs_sampling or self.X.shape[1] <= _MOST_QUICK_COLUMNS

    def _frame(self, rows: np.ndarray) -> pd.DataFrame:
        return as_frame(_safe_indexing(self.X, rows)).reset_index(drop=True)

    def _sample(self, most: int, even_part: float) -> tuple[np.ndarray, np.ndarray]:
        """About this many rows that have weight, and the chance that each had of being taken."""
        random, labels = np.random.default_rng(0), self.labels
        weighted = np.flatnonzero(self.sampling.weights > 0)
        sizes, totals = np.bincount(labels[weighted]), np.bincount(labels, self.sampling.weights)
        rows, chances = [], []
        for label in np.flatnonzero(sizes):
            share = (
                even_part / np.count_nonzero(sizes) + (1 - even_part) * totals[label] / totals.sum()
            )
            own = random.permutation(weighted[labels[weighted] == label])[: 1 + int(most * share)]
            rows.append(own)
            chances.append(np.full(len(own), len(own) / sizes[label]))
        return np.concatenate(rows), np.concatenate(chances)

    @cached_property
    def importance(self) -> pd.DataFrame:
        """Each column's mean absolute contribution to the log odds of the `sought` classes."""
        most = _EXPLAINED_ROWS
        if self._needs_sampling:
            most = int(np.clip(_SAMPLED_CELLS // self.X.shape[1], _FEWEST_SAMPLED_ROWS, most))
        rows, chances = self._sample(most, _EVEN_PART)
        # The rows take the classes in turn, so that many classes cost no more than one.
        turns = int(np.clip(most // len(rows), 1, len(self.sought)))
        rows, chances = rows.repeat(turns), chances.repeat(turns)
        with collected_warnings():
            sizes = self._contributions(rows, np.resize(self.sought, len(rows))).abs()
        sampling = replace(self.sampling[rows], weights=self.sampling.weights[rows] / chances)
        values, is_sought = sizes.to_numpy(), np.isin(self.labels[rows], self.sought)
        _, draws = sampling.draws(values, values, is_sought, fixed_shares=True)
        means = np.average(values, axis=0, weights=sampling.weights)
        found = [(mean, *interval(own, mean)) for mean, own in zip(means, draws.T, strict=True)]
        table = pd.DataFrame(found, sizes.columns, ["importance", "low", "high"])
        return table.sort_values("importance", ascending=False, kind="stable")

    def _typical_rows(self) -> np.ndarray:
        """Drawn by weight, with each class in its share."""
        random = np.random.default_rng(1)
        order = np.lexsort([random.random(len(self.labels)), self.labels])
        totals = self.sampling.weights[order].cumsum()
        is_costly = self._needs_sampling and self.X.shape[1] > _REFERENCE_ROWS
        count = _REFERENCE_ROWS // 2 if is_costly else _REFERENCE_ROWS
        levels = (random.permutation(count) + 0.5) / count * totals[-1]
        return np.asarray(order[totals.searchsorted(levels)])

    def _contributions(self, rows: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
        x, model = self._frame(rows), self._model
        reference = self._frame(self._typical_rows())
        if model is not None:  # A fold's model has no reference rows of its own.
            given = reference if model.record.reference is None else None
            return model.explain(x, self.classes[labels], reference=given).iloc[:, :-1]

        def predict(frame: pd.DataFrame) -> np.ndarray:
            X = frame if isinstance(self.X, pd.DataFrame) else frame.to_numpy()
            return probabilities_of(self.fitted, X, self.classes)

        # A vote of 0, as a forest gives, has no log odds. It counts as just below any other.
        found = predict(x)
        least = 0 if found.all() else min(_LEAST_VOTE, found[found > 0].min() / 2)
        values = sampled_contributions(
            lambda f: np.maximum(predict(f), least), x, reference, labels
        )
        return values.iloc[:, :-1]

    def latent(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The first member's latent means on their two main axes, and the rows' labels."""
        rows, _ = self._sample(_PLOTTED_ROWS, even_part=1)
        if not isinstance(model := self._model, CSVAE) or len(rows) < 2:
            return None
        with collected_warnings():
            points = model.latent(self._frame(rows))[:, 0]
        points = np.pad(points, ((0, 0), (0, 1)))  # A latent space may have one dimension.
        with np.errstate(invalid="ignore"):  # Or no variance.
            return PCA(2, svd_solver="full").fit_transform(points), self.labels[rows]
