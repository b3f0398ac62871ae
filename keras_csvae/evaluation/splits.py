"""Stratified, repeated, grouped and time-ordered splits of a labelled table."""

import warnings
from collections.abc import Hashable, Iterable, Iterator, Sequence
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
from csvae_core.schema import Schema
from csvae_core.tables.align import aligned, row_index
from csvae_core.tables.labels import class_indices, find_classes
from csvae_core.tables.text import find_names
from keras_csvae.engine.folds import group_folds
from keras_csvae.estimators import is_array

_INNER_PERIODS, _UNIT_PERIODS = 8, 50
_MOST_WITHHELD = 0.25  # Of the past, before a period's groups are tested in two halves.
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
        ignored: Sequence[Hashable] = (),
    ) -> None:
        """
        Args:
            ignored: columns that the model does not read, and that cannot tell copies apart.
        """
        self.table = Chunk.of(X, y, sample_weight, groups, classes=classes)
        self._X = X if is_array(X) and hasattr(X, "shape") else self.table.frame
        self.classes = find_classes(self.table.labels if classes is None else classes)
        self.labels = class_indices(self.table.labels, self.classes)
        self.weights = (
            np.ones(len(self.labels))
            if self.table.weights is None
            else self.table.weights.astype(float)
        )
        self.totals = np.bincount(self.labels, self.weights, len(self.classes))
        self.index = row_index(X, y, sample_weight, groups)
        times = aligned(times, self.index, "times")
        self._moments = None if times is None else _time_ranks(times, len(self.labels))
        frame = self.table.frame
        unread = [at for at in find_names(ignored, frame.columns.tolist()) if at is not None]
        read = frame.drop(columns=frame.columns[unread]) if unread else frame
        self._relatives = Relatives(read, self.labels, search=find_copies and read.shape[1] > 0)
        self.units = self._relatives.firsts if groups is None else np.asarray(self.table.groups)
        if self._moments is not None:
            self.units = _periods(_group_moments(self._moments, self.table.groups), _UNIT_PERIODS)

    def X(self, rows: np.ndarray) -> Any:
        return _safe_indexing(self._X.tocsr() if hasattr(self._X, "tocsr") else self._X, rows)

    def y(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.classes[self.labels[rows]])

    def sample_weight(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.table.weights is None else self.table.weights[rows]

    def policy(
        self, costs: Costs | Policy, totals: np.ndarray | None = None, schema: Schema | None = None
    ) -> Policy:
        """For the whole table. `totals` and `schema` are a model's, if it trained on another."""
        policy = as_policy(costs).for_classes(
            self.classes, self.totals if totals is None else totals
        )
        return policy.for_rows(self.index).with_columns_of(self.table.frame, schema)

    def whole(self) -> Split:
        """The table as a test table, with no training rows."""
        if not len(rows := np.arange(len(self.labels))):
            raise InputError("The test table has no rows.")
        return Split(rows[:0], rows, 0, None)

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
        if not pairs:
            raise InputError(
                "There is no split with both training and test rows. With groups and times, some "
                "group must have rows later than another's."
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
            inner = _periods(_group_moments(self._moments[rows], inner), _INNER_PERIODS)
        # A single group cannot be split, so there the inner split falls back to rows.
        return inner if inner is not None and len(np.unique(inner)) > 1 else None

    def _folds(self, count: int, seed: int, repeat: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        groups, moments = self.table.groups, self._moments
        if moments is not None:
            periods = _periods(moments, count + 1)
            if periods.max() < 1:
                raise InputError("All rows have the same time, so they cannot be split by it.")
            for period in range(1, periods.max() + 1):
                past, present = np.flatnonzero(periods < period), np.flatnonzero(periods == period)
                yield from (
                    [(past, present)] if groups is None else _apart(past, present, groups, seed)
                )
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


def _apart(
    past: np.ndarray, present: np.ndarray, groups: np.ndarray, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Splits that test all of a period, and train on the past of other groups only."""
    tested = np.random.default_rng(seed).permutation(np.unique(groups[present]))
    parts = 1 if np.isin(groups[past], tested).mean() <= _MOST_WITHHELD else 2
    for part in np.array_split(tested, parts):
        train, test = past[~np.isin(groups[past], part)], present[np.isin(groups[present], part)]
        if len(train) and len(test):
            yield train, test


def _group_moments(moments: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Each row's group's place in time, so that a period holds only whole groups."""
    if groups is None:
        return moments
    codes = np.unique(groups, return_inverse=True)[1]
    means = np.bincount(codes, moments) / np.bincount(codes)
    return np.asarray(np.argsort(np.argsort(means, kind="stable"))[codes])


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
