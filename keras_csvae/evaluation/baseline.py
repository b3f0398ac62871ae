"""The boosted trees that every report is compared with."""

import itertools
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import HistGradientBoostingClassifier

from csvae_core.columns.numbers import LARGEST
from csvae_core.columns.texts import FIRST_WORD, NO_WORD, Text
from csvae_core.families import related_rows
from csvae_core.schema import Schema
from csvae_core.tables.frames import as_frame
from csvae_core.tables.rows import Rows
from keras_csvae.autologging import unlogged
from keras_csvae.layers.calendar import MOST_GAPPED, dates_of
from keras_csvae.layers.clock import hours_of_week
from keras_csvae.layers.statistics import coded_columns, coded_numbers, score_count
from keras_csvae.models.evidence import Scores, code_statistics, word_weights

_FOLDS, _TEXT_ROWS = 5, 100_000
_STOPPED_ROWS = 2000


class BoostedTrees(ClassifierMixin, BaseEstimator):
    """scikit-learn's gradient boosting on a raw table, restrained so that its probabilities hold.

    At its own defaults it is overconfident on small tables, which would flatter any rival. So
    would a poorer view of the table: it too gets the calendar, and the class statistics of codes
    and words, out of fold.
    """

    def __init__(self, columns: Mapping[Any, str] | None = None) -> None:
        self.columns = columns

    @unlogged
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        frame = as_frame(X)
        self.schema_ = Schema.infer(frame, self.columns, labels=np.asarray(y))
        if sample_weight is not None:  # The trees' penalties assume that a row weighs about 1.
            weights = np.asarray(sample_weight, dtype=float)
            sample_weight = weights / weights[weights > 0].mean()
        rows = self.schema_.encode(frame, labels=np.unique(y, return_inverse=True)[1])
        # A row's copies share its fold, or its statistics would hold its own label.
        folds = np.random.default_rng(0).permutation(len(rows)) % _FOLDS
        folds = folds[related_rows(frame, rows.labels)]
        self.statistics_ = _Statistics(self.schema_, rows, folds)
        table = self._table(rows, folds)
        few = [len(column.categories) < 250 for column in self.schema_.categorical]
        is_category = np.pad(np.array(few, bool), (0, table.shape[1] - len(few)))
        # Class statistics leave less to learn, so the usual rounds would overfit. The inner split
        # ignores groups and time, which can only make it stop later.
        can_hold_out = len(rows) >= _STOPPED_ROWS and np.bincount(rows.labels).min() > 1
        self.trees_ = HistGradientBoostingClassifier(
            learning_rate=0.05,
            max_iter=int(np.clip(3 * np.sqrt(len(frame)), 40, 250)),
            max_leaf_nodes=int(np.clip(len(frame) // 300, 6, 24)),
            l2_regularization=1.0,
            max_features=0.5,
            categorical_features=is_category,
            early_stopping=bool(self.statistics_.has_any and can_hold_out),
            random_state=0,
        ).fit(table, y, sample_weight)
        self.classes_ = self.trees_.classes_
        return self

    def _table(self, rows: Rows, folds: np.ndarray) -> np.ndarray:
        numeric = np.clip(rows.numeric, -LARGEST, LARGEST)
        parts = [*_calendar(self.schema_, numeric), *self.statistics_.features(rows, folds)]
        return np.column_stack([rows.codes, numeric, *parts])

    def predict_proba(self, X: Any) -> np.ndarray:
        rows = self.schema_.encode(X)
        return np.asarray(self.trees_.predict_proba(self._table(rows, np.full(len(rows), _FOLDS))))

    def predict(self, X: Any) -> np.ndarray:
        return np.asarray(self.classes_[self.predict_proba(X).argmax(axis=1)])


def _calendar(schema: Schema, numeric: np.ndarray) -> list[np.ndarray]:
    """Each date's weekday, hour and day of the year, and the gaps between dates."""
    dates, parts = dates_of(schema), list[np.ndarray]()
    for place, date in dates.items():
        parts.extend(np.divmod(hours_of_week(numeric[:, place], date), 24))
        parts.append((numeric[:, place] + date.offset) % 365.2425)
    pairs = itertools.combinations(list(dates)[:MOST_GAPPED], 2)
    return parts + [numeric[:, later] - numeric[:, earlier] for earlier, later in pairs]


class _Statistics:
    """What codes and words say of the classes: without each fold, and last from all rows."""

    def __init__(self, schema: Schema, rows: Rows, folds: np.ndarray) -> None:
        self._schema, classes = schema, int(rows.labels.max()) + 1
        scores = Scores(classes, score_count(classes))
        subsets = np.arange(_FOLDS + 1)[:, None] != np.arange(_FOLDS)
        self._values = [pd.Index(np.unique(cells)) for cells in self._coded(rows)]
        self._codes = []
        for values, slots in zip(self._values, self._slots(rows), strict=True):
            counts = np.zeros((_FOLDS, 1 + len(values), classes))
            np.add.at(counts, (folds, slots, rows.labels), 1)
            ends, rare = np.array([1 + len(values)]), np.zeros(0, int)
            self._codes.append(code_statistics(counts, subsets, ends, rare, scores))
        own = np.random.default_rng(0).permutation(len(rows))[:_TEXT_ROWS]
        self._words = [
            word_weights(
                _terms(text, rows.words[own, part]), rows[own], folds[own], subsets, scores
            )
            for text, _, part in schema.texts
        ]

    @property
    def has_any(self) -> bool:
        return bool(self._codes or self._words)

    def _coded(self, rows: Rows) -> list[np.ndarray]:
        numbers = [rows.numeric[:, place] for place in coded_numbers(self._schema)]
        return [*numbers, *(rows.codes[:, place] for place in coded_columns(self._schema))]

    def _slots(self, rows: Rows) -> list[np.ndarray]:
        """0 is for a value that training did not have."""
        pairs = zip(self._values, self._coded(rows), strict=True)
        return [1 + values.get_indexer(pd.Index(cells)) for values, cells in pairs]

    def features(self, rows: Rows, folds: np.ndarray) -> list[np.ndarray]:
        pairs = zip(self._codes, self._slots(rows), strict=True)
        parts = [tables[folds, slots] for tables, slots in pairs]
        for tables, (text, _, part) in zip(self._words, self._schema.texts, strict=True):
            terms, sums = _terms(text, rows.words[:, part]), np.empty((len(rows), tables.shape[2]))
            for fold in np.unique(folds):
                sums[folds == fold] = terms[folds == fold] @ tables[fold]
            parts += [sums, np.count_nonzero(rows.words[:, part] != NO_WORD, axis=1)]
        return parts


def _terms(text: Text, ids: np.ndarray) -> sparse.csr_array:
    """[rows, words and pairs], each row divided by the root of its number of words."""
    words = FIRST_WORD + len(text.words)
    known = pd.Index(np.reshape(np.array(text.pairs, int), (-1, 2)) @ [words, 1])
    pairs = ids[:, :-1].astype(int) * words + ids[:, 1:]
    found = known.get_indexer(pd.Index(pairs.ravel())).reshape(pairs.shape)
    terms = np.hstack([ids, np.where(found < 0, NO_WORD, words + found)])
    row, place = np.nonzero(terms >= FIRST_WORD)
    scales = np.maximum(1, np.count_nonzero(ids != NO_WORD, axis=1), dtype=np.float32) ** -0.5
    return sparse.csr_array((scales[row], (row, terms[row, place])), (len(ids), words + len(known)))
