"""Stratified, repeated, grouped and time-ordered splits of a labelled table."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, TimeSeriesSplit
from sklearn.utils import _safe_indexing

from csvae_core.chunks import Chunk
from csvae_core.columns import learn_column
from csvae_core.costs import Costs
from csvae_core.errors import InputError, check_number
from csvae_core.families import Relatives
from csvae_core.policy import Policy, as_policy
from csvae_core.tables.align import aligned, row_index
from csvae_core.tables.labels import class_indices, find_classes
from keras_csvae.engine.folds import group_folds
from keras_csvae.estimators import is_array
from keras_csvae.evaluation.scores import Outcomes

_INNER_PERIODS = 8
_MOST_BUNDLES = 1000  # StratifiedGroupKFold takes about a millisecond for each group.


@dataclass(frozen=True)
class Split:
    train: np.ndarray
    test: np.ndarray
    repeat: int
    groups: np.ndarray | None  # Of the training rows, for the splits an estimator makes inside.


class Experiment:
    """A labelled table and its splits.

    Attributes:
        labels: each row's index into `classes`.
        units: which rows vary together, for intervals: a row's group, its period, or its
            copies.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        times: Any = None,
        *,
        classes: Any = None,
        find_copies: bool = True,
    ) -> None:
        if groups is not None and times is not None:
            raise InputError("Split by groups or by times, not both.")
        self.table = Chunk.of(X, y, sample_weight, groups)
        self._X = X if is_array(X) and hasattr(X, "shape") else self.table.frame
        self.classes = find_classes(self.table.labels) if classes is None else classes
        self.labels = class_indices(self.table.labels, self.classes)
        self.weights = (
            np.ones(len(self.labels))
            if self.table.weights is None
            else self.table.weights.astype(float)
        )
        self.totals = np.bincount(self.labels, self.weights, len(self.classes))
        self._index = row_index(X, y, sample_weight, groups)
        times = aligned(times, self._index, "times")
        self._moments = None if times is None else _time_ranks(times, len(self.labels))
        self._relatives = Relatives(self.table.frame, self.labels, search=find_copies)
        self.units = self._relatives.firsts if groups is None else np.asarray(self.table.groups)
        if self._moments is not None:
            self.units = _periods(self._moments, 50)

    def X(self, rows: np.ndarray) -> Any:
        return _safe_indexing(self._X.tocsr() if hasattr(self._X, "tocsr") else self._X, rows)

    def y(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.classes[self.labels[rows]])

    def sample_weight(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.table.weights is None else self.table.weights[rows]

    def policy(self, costs: Costs | Policy) -> Policy:
        policy = as_policy(costs).for_classes(self.classes, self.totals)
        return policy.for_rows(self._index).with_columns_of(self.table.frame)

    def outcomes(
        self,
        rows: np.ndarray,
        probabilities: np.ndarray,
        pricing: Policy,
        rule: Policy | None = None,
    ) -> Outcomes:
        """`Outcomes.of` for some rows. The policies are for the whole table."""
        return Outcomes.of(
            self.labels[rows], probabilities, self.weights[rows], pricing[rows], rule
        )

    def splits(self, cv: Any, repeats: int = 1, seed: int = 0) -> list[Split]:
        """`cv` is a number of folds, a scikit-learn splitter, or (train, test) pairs.

        No split trains on a copy of a row that it tests.
        """
        check_number("repeats", repeats, 1, whole=True)
        check_number("The seed", seed, 0, 2**32 - repeats + 1, whole=True)
        if repeats > 1 and (self._moments is not None or not isinstance(cv, int | np.integer)):
            raise InputError("Only a number of folds, not in time order, can be dealt again.")
        if isinstance(cv, int | np.integer):
            check_number("The number of folds", cv, 2, whole=True)
            pairs = [
                pair
                for repeat in range(repeats)
                for pair in self._folds(int(cv), seed + repeat, repeat)
            ]
        elif hasattr(cv, "split"):
            pairs = list(cv.split(self.table.frame, self.labels, self.table.groups))
        elif isinstance(cv, Iterable):
            pairs = list(cv)
        else:
            raise InputError(
                f"cv must be a number of folds, a splitter or (train, test) pairs, not {cv!r}."
            )
        everything = np.arange(len(self.labels))
        if isinstance(cv, TimeSeriesSplit) and self._moments is None:
            self._moments = everything
        moments, groups = self._moments, self.table.groups
        splits, tested = [], np.zeros(len(everything), dtype=int)
        for train, test in ((everything[train], everything[test]) for train, test in pairs):
            sides = everything if groups is None else groups
            if np.isin(sides[test], sides[train]).any():
                raise InputError(
                    "A split has the same rows, or the same group, on both sides. "
                    "Pass cv as a number of folds."
                )
            if moments is not None and moments[train].max() > moments[test].min():
                raise InputError(
                    "A split trains on rows later than those it tests. "
                    "Pass cv as a number of folds."
                )
            train = self._relatives.unrelated(train, test)
            splits.append(Split(train, test, int(tested[test].max()), self.inner_groups(train)))
            tested[test] += 1
        return splits

    def inner_groups(self, rows: np.ndarray) -> np.ndarray | None:
        """What an estimator that trains on these rows should keep whole in splits of its own."""
        inner = None if self.table.groups is None else self.table.groups[rows]
        if self._moments is not None:
            inner = _periods(self._moments[rows], _INNER_PERIODS)
        # A single group cannot be split, so there the inner split falls back to rows.
        return inner if inner is not None and len(np.unique(inner)) > 1 else None

    def _folds(self, count: int, seed: int, repeat: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        groups, moments = self.table.groups, self._moments
        if moments is not None:
            periods = _periods(moments, count + 1)
            if periods.max() < 1:
                raise InputError("All rows have the same time, so they cannot be split by it.")
            for period in range(1, periods.max() + 1):
                yield np.flatnonzero(periods < period), np.flatnonzero(periods == period)
            return
        dealt, places = self._relatives.dealt(groups)
        splitter, labels = StratifiedKFold, self.labels[dealt]
        most = np.bincount(labels).max() if groups is None else groups.max() + 1
        if count > most:
            what = "rows in the largest class" if groups is None else "groups"
            raise InputError(f"There are only {most} {what}, too few for {count} folds.")
        if groups is not None:
            # The splitter deals given groups in one way only, so a repeat first pairs them anew.
            bundles = min(_MOST_BUNDLES, max(count, (most + 1) // 2) if repeat else most)
            if bundles < most:
                groups = group_folds(groups, labels, bundles, seed)[groups]
            splitter = StratifiedGroupKFold
            if count > np.bincount(labels).max():  # Too few rows to stratify.
                labels = np.zeros_like(labels)
        with warnings.catch_warnings():  # The report names the small classes itself.
            warnings.filterwarnings("ignore", "The least populated class")
            pairs = list(
                splitter(count, shuffle=True, random_state=seed).split(labels, labels, groups)
            )
        for _, test in pairs:
            if (is_tested := np.isin(places, test)).any():
                yield np.flatnonzero(~is_tested), np.flatnonzero(is_tested)


def _time_ranks(times: Any, rows: int) -> np.ndarray:
    cells = times if isinstance(times, pd.Series) else pd.Series(np.asarray(times), name="times")
    kind = "number" if cells.dtype.kind in "iuf" else None
    column = learn_column(cells, kind)
    if len(cells) != rows or column.kind not in ("number", "date") or column.blank_rate:
        raise InputError(
            f"Column {cells.name!r} must give each row a time, as a number or a "
            "date, with no blanks."
        )
    return np.unique(column.encode(cells), return_inverse=True)[1]


def _periods(moments: np.ndarray, count: int) -> np.ndarray:
    """Cut time into runs of about equal size, never between two rows of the same moment."""
    earlier = np.searchsorted(np.sort(moments), moments)
    return np.unique(earlier * count // len(moments), return_inverse=True)[1]
