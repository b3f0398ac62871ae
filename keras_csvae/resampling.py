"""Synthetic minority rows. A member's are made from its own training rows alone."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from imblearn.over_sampling import SMOTE, SMOTEN, SMOTENC
from sklearn.base import BaseEstimator, clone

from csvae_core.columns.base import Ignored
from csvae_core.errors import check_number, listing, warn
from csvae_core.rules import learn_rules
from csvae_core.schema import Schema
from csvae_core.tables.labels import class_indices
from csvae_core.tables.rows import Rows
from keras_csvae.models.csvae import CSVAE
from keras_csvae.models.network import Network

_SMOTEN_ROWS = 3000  # Of each class: SMOTEN holds the distances between all pairs.


def shortfalls(labels: np.ndarray, rate: float | None) -> Iterator[tuple[int, int, int]]:
    """Each minority class, its rows, and how many to add: `rate` for each, up to the majority."""
    counts = np.bincount(labels)
    for label, count in enumerate(counts):
        missing = counts.max() - count
        wanted = missing if rate is None else min(missing, round(rate * count))
        if count and wanted:
            yield label, int(count), int(wanted)


def _weighed_like(new: Rows, real: Rows) -> Rows:
    """Give each new row the mean weight of its class."""
    means = np.bincount(real.labels, real.weights) / np.maximum(1, np.bincount(real.labels))
    return replace(new, weights=means[new.labels].astype(np.float32))


@dataclass
class Smote:
    """imbalanced-learn's SMOTE as a `resampler` for `fit`: SMOTENC or SMOTEN where there is text.

    Neighbours are found among the scaled numbers. A new row is blank where its nearer parent is.
    A class with k rows or fewer uses those it has, and a class of one row is left as it is.

    Args:
        model: the model being fitted, whose scaling is used.
        rate: the paper's N, new rows for each minority row. None matches the largest class.
        k_neighbors: the paper's k.
        sampler: any imbalanced-learn sampler, to use instead. It is given the real labels.
    """

    model: Network
    rate: float | None = None
    k_neighbors: int = 5
    sampler: BaseEstimator | None = None

    def __post_init__(self) -> None:
        check_number("k_neighbors", self.k_neighbors, 1, whole=True)
        if self.rate is not None:
            check_number("smote_rate", self.rate)

    def __call__(self, rows: Rows, member: int) -> tuple[slice, Rows]:
        seed = int(np.random.default_rng([self.model.seed, member]).integers(2**31))
        if self.sampler is not None:
            sampler = clone(self.sampler)
            if sampler.get_params().get("random_state", 0) is None:
                sampler.set_params(random_state=seed)
            kept, new = self._resample(sampler, rows, self.model.classes)
            return kept, _weighed_like(new, rows)
        kind = SMOTE if not rows.codes.shape[1] else SMOTENC if rows.numeric.shape[1] else SMOTEN
        parts = [rows[:0]]
        for label, count, wanted in shortfalls(rows.labels, self.rate):
            if count > 1:
                minority = np.flatnonzero(rows.labels == label)
                rest = np.flatnonzero(rows.labels != label)
                if kind is SMOTEN:
                    minority, rest = minority[:_SMOTEN_ROWS], rest[: 20 * _SMOTEN_ROWS]
                else:  # These look at no other class, and only insist that there is one.
                    rest = rest[:1]
                sampler = (partial(SMOTENC, "auto") if kind is SMOTENC else kind)(
                    sampling_strategy={label: len(minority) + wanted},
                    k_neighbors=min(self.k_neighbors, len(minority) - 1),
                    random_state=seed + label,
                )
                chosen, indices = (
                    np.concatenate([minority, rest]),
                    np.arange(len(self.model.classes)),
                )
                parts.append(self._resample(sampler, rows[chosen], indices)[1])
        return slice(None), _weighed_like(Rows.join(parts), rows)

    def _resample(
        self, sampler: BaseEstimator, rows: Rows, classes: np.ndarray
    ) -> tuple[slice, Rows]:
        """`classes` are the names under which the sampler knows the labels."""
        scaler, blank = self.model.scaler, np.isnan(rows.numeric)
        filled, curves = np.where(blank, scaler.fill.numpy()[0], rows.numeric), scaler.curves()
        scaled = [np.interp(column, *curve) for column, curve in zip(filled.T, curves, strict=True)]
        gappy = np.flatnonzero(blank.any(axis=0))
        knows_text = isinstance(sampler, SMOTENC | SMOTEN)
        seen = [np.unique(column) for column in rows.codes.T]
        text = [
            c[:, None] if knows_text else c[:, None] == s
            for c, s in zip(rows.codes.T, seen, strict=True)
        ]
        parts = [np.reshape(scaled, (len(scaled), len(rows))).T, blank[:, gappy], *text]
        table = np.hstack(parts, dtype=float)
        if isinstance(sampler, SMOTENC):
            sampler.set_params(
                categorical_features=list(range(table.shape[1] - len(text), table.shape[1]))
            )
        result, labels = sampler.fit_resample(table, classes[rows.labels])
        only_added = np.array_equal(result[: len(table)], table)
        start = len(table) * only_added
        numbers, gaps, *text = np.split(
            result[start:], np.cumsum([p.shape[1] for p in parts])[:-1], axis=1
        )
        numeric = np.empty(numbers.shape, np.float32)
        for column, (knots, heights) in enumerate(curves):
            numeric[:, column] = np.interp(numbers[:, column], heights, knots)
        numeric[:, gappy] = np.where(gaps > 0.5, np.nan, numeric[:, gappy])
        codes = np.empty((len(numeric), len(text)), np.int32)
        for column, cells in enumerate(text):
            codes[:, column] = cells[:, 0] if knows_text else seen[column][cells.argmax(axis=1)]
        return slice(start), Rows.of(numeric, codes, labels=class_indices(labels[start:], classes))


@dataclass
class Generated:
    """Rows from a fitted CSVAE, as a `resampler` for a second one with the same folds.

    Member m of the second model gets rows only from member m of the first, which held out the
    same rows. So no held-out row reaches it, even by way of the generator. For the same reason
    the rules are learned afresh from its own rows: the first model's are those of all rows.
    """

    generator: CSVAE
    rate: float

    def __call__(self, rows: Rows, member: int) -> tuple[slice, Rows]:
        random = np.random.default_rng([self.generator.seed, member])
        rules = learn_rules(rows, self.generator.schema)
        parts = [
            self.generator.generate_by_member(np.array([member]), label, wanted, random, rules)[0]
            for label, _, wanted in shortfalls(rows.labels, self.rate)
            if member in self.generator.able_members(label)
        ]
        return slice(None), _weighed_like(Rows.join([rows[:0], *parts]), rows)


def generated_table(
    model: CSVAE, frame: pd.DataFrame, labels: np.ndarray, counts: Mapping[Any, int]
) -> tuple[pd.DataFrame, np.ndarray]:
    """The table and its labels, followed by `counts` new rows of each class."""
    random, indices = np.random.default_rng(model.seed), class_indices(labels, model.classes)
    parts, sources = [frame], [np.arange(len(labels))]
    for name, count in counts.items():
        label = int(class_indices([name], model.classes)[0])
        sources.append(np.resize(np.flatnonzero(indices == label), count))
        real = frame.iloc[sources[-1]]
        if len(model.able_members(label)):
            made = model.schema.decode(model.generate_rows(label, count, random))
            parts.append(_typed_like(made, real, model.schema))
        elif count:
            warn(
                f"Class {listing([name])} has too few rows to learn from, so its rows are repeated."
            )
            parts.append(real)
    return pd.concat(parts, ignore_index=True), labels[np.concatenate(sources)]


def _typed_like(new: pd.DataFrame, real: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """New rows in the types of real ones, which also fill the columns that were set aside."""
    real, columns = real.reset_index(drop=True), {}
    for column, (name, cells), (_, values) in zip(
        schema.columns, real.items(), new.items(), strict=True
    ):
        columns[name] = cells if isinstance(column, Ignored) else column.cast(values, cells)
    return pd.DataFrame(columns).set_axis(real.columns, axis=1)
