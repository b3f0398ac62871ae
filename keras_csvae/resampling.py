"""Synthetic minority rows. A member's are made from its own training rows alone."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from imblearn.over_sampling import SMOTE, SMOTEN, SMOTENC
from sklearn.base import BaseEstimator, clone
from sklearn.metrics import pairwise_distances_argmin

from csvae_core.columns.base import Ignored
from csvae_core.errors import check_number, listing, warn
from csvae_core.rules import learn_rules
from csvae_core.schema import Schema
from csvae_core.tables.labels import class_indices
from csvae_core.tables.rows import Rows
from keras_csvae.autologging import unlogged
from keras_csvae.layers.calendar import dates_of
from keras_csvae.layers.scaler import Scaler
from keras_csvae.layers.statistics import coded_columns, coded_numbers
from keras_csvae.models.csvae import CSVAE
from keras_csvae.models.network import Network

_SEARCHED_ROWS = 2048  # The search for neighbours grows with the square of the rows.
_MARK = 2.0**-26  # Times a row's number, it tells rows apart and moves no distance that matters.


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


class _Space:
    """Rows as a sampler sees them, and the way back.

    A sampler sees no code, text or number that acts as a code, since nothing lies between two of
    those. A new row takes them from a parent, and its dates too, for their hours and weekdays.

    Attributes:
        numbers: the scaled numbers, then a flag for each of those that has blanks.
        categories: the codes of the columns that have few values.
        inherits: whether a new row takes anything from a parent.
    """

    def __init__(self, rows: Rows, scaler: Scaler) -> None:
        schema, self.rows = scaler.schema, rows
        self._seen = np.delete(np.arange(len(schema.numeric)), list(coded_numbers(schema)))
        self._few = np.delete(np.arange(len(schema.categorical)), list(coded_columns(schema)))
        self._copied = [*coded_numbers(schema), *dates_of(schema)]
        self.inherits = bool(self._copied or coded_columns(schema))
        curves, numeric = scaler.curves(), rows.numeric[:, self._seen]
        self._curves, blank = [curves[place] for place in self._seen], np.isnan(numeric)
        scaled = np.where(blank, scaler.fill.numpy()[0][:, self._seen], numeric).astype(float)
        for column, curve in enumerate(self._curves):
            scaled[:, column] = np.interp(scaled[:, column], *curve)
        self._gappy = np.flatnonzero(blank.any(axis=0))
        self.numbers = np.hstack([scaled, blank[:, self._gappy]])
        self.categories = rows.codes[:, self._few]
        self._levels = [np.unique(column) for column in self.categories.T]

    def one_hot(self) -> np.ndarray:
        pairs = zip(self.categories.T, self._levels, strict=True)
        parts = [codes[:, None] == levels for codes, levels in pairs]
        return np.hstack([self.numbers[:, :0], *parts])

    def points(self) -> np.ndarray:
        """The rows as far apart as SMOTENC puts them, which itself takes many times as long."""
        # Another category is as far away as the median deviation of the numbers.
        weight = max(float(np.median(self.numbers.std(axis=0))), 1e-3) / np.sqrt(2)
        return np.hstack([self.numbers, weight * self.one_hot()])

    def class_profiles(self, everyone: Rows) -> np.ndarray:
        """The rows as points, with each category at its shares of the classes in `everyone`."""
        parts = []
        for own, codes in zip(self.categories.T, everyone.codes[:, self._few].T, strict=True):
            counts = np.zeros((codes.max() + 1, everyone.labels.max() + 1))
            np.add.at(counts, (codes, everyone.labels), 1)
            shares = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
            # A rotation keeps the distances, in no more coordinates than there are categories.
            parts.append(np.transpose(np.linalg.qr(shares.T, mode="r"))[own])
        return np.hstack(parts)

    def categories_of(self, one_hot: np.ndarray) -> np.ndarray:
        codes, start = np.empty((len(one_hot), len(self._levels)), np.int32), 0
        for column, levels in enumerate(self._levels):
            codes[:, column] = levels[one_hot[:, start : start + len(levels)].argmax(axis=1)]
            start += len(levels)
        return codes

    def new_rows(
        self, numbers: np.ndarray, categories: np.ndarray, labels: np.ndarray, parents: np.ndarray
    ) -> Rows:
        """`parents` may be -1 if nothing is inherited."""
        new, seen = self.rows[parents], len(self._seen)
        numeric = np.empty((len(parents), seen), np.float32)
        for column, (knots, heights) in enumerate(self._curves):
            numeric[:, column] = np.interp(numbers[:, column], heights, knots)
        numeric[:, self._gappy] = np.where(numbers[:, seen:] > 0.5, np.nan, numeric[:, self._gappy])
        is_made = ~np.isin(self._seen, self._copied)
        new.numeric[:, self._seen[is_made]] = numeric[:, is_made]
        new.codes[:, self._few] = categories
        return Rows.of(new.numeric, new.codes, words=new.words, labels=labels, parents=parents)


class _TracedSMOTE(SMOTE):
    """It notes each new row's nearer parent, and the neighbours of the row that it started from."""

    def _generate_samples(
        self,
        X: np.ndarray,
        nn_data: np.ndarray,
        nn_num: np.ndarray,
        rows: np.ndarray,
        cols: np.ndarray,
        steps: np.ndarray,
        *more: object,
    ) -> np.ndarray:
        self.parents_ = np.where(steps[:, 0] > 0.5, nn_num[rows, cols], rows)
        self.neighbours_ = nn_num[rows]
        return np.asarray(super()._generate_samples(X, nn_data, nn_num, rows, cols, steps, *more))


def _commonest(codes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """From [rows, neighbours, columns] to each row's commonest codes, with ties drawn by lot."""
    votes = random.random(codes.shape, np.float32)
    for neighbour in range(codes.shape[1]):
        votes += codes == codes[:, neighbour, None]
    return np.take_along_axis(codes, votes.argmax(axis=1, keepdims=True), axis=1)[:, 0]


@dataclass
class Smote:
    """imbalanced-learn's SMOTE as a `resampler` for `fit`.

    Neighbours are found among the scaled numbers. Categories count and are chosen as in SMOTENC.
    If there are no numbers, they are compared by the value difference metric, as in SMOTEN. A new
    row has the blanks, codes, text and dates of its nearer parent, which `Rows.parents` names. A
    class with k rows or fewer uses those it has, and a class of one row is left as it is.

    With `epochs=None`, a class of over 2,048 rows is cut into regions of no more than that, and a
    row's neighbours are the nearest in its region.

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
            kept, new = _resampled(sampler, _Space(rows, self.model.scaler), self.model.classes)
            return kept, _weighed_like(new, rows)
        parts = [
            self._new_rows(rows, label, wanted, seed + label)
            for label, count, wanted in shortfalls(rows.labels, self.rate)
            if count > 1
        ]
        return slice(None), _weighed_like(Rows.join([rows[:0], *parts]), rows)

    def _new_rows(self, rows: Rows, label: int, wanted: int, seed: int) -> Rows:
        own, random = np.flatnonzero(rows.labels == label), np.random.default_rng(seed)
        space = _Space(rows[own], self.model.scaler)
        if not space.numbers.size and not space.categories.size:  # There is nothing to interpolate.
            parents = random.integers(len(own), size=wanted)
            return replace(space.rows[parents], parents=own[parents].astype(np.int32))
        points = space.points() if space.numbers.size else space.class_profiles(rows)
        regions = [np.arange(len(own))]
        if self.model.settings.epochs is None:
            regions = _regions(points, regions[0], random)
        shares = np.diff(np.cumsum([0, *map(len, regions)]) * wanted // len(own))
        k = min(self.k_neighbors, min(map(len, regions)) - 1)
        made = [
            _interpolated(points, region, int(share), k, seed)
            for region, share in zip(regions, shares, strict=True)
            if share
        ]
        new_points, parents, neighbours = map(np.concatenate, zip(*made, strict=True))
        numbers = new_points[:, : space.numbers.shape[1]]
        categories = _commonest(space.categories[neighbours], np.random.default_rng(seed))
        new = space.new_rows(numbers, categories, space.rows.labels[parents], parents)
        return replace(new, parents=own[parents].astype(np.int32))


def _regions(points: np.ndarray, rows: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    """The leaves of a random projection tree: rows are halved along the line through two."""
    if len(rows) <= _SEARCHED_ROWS:
        return [rows]
    first, second = points[random.choice(rows, 2, replace=False)]
    halves = np.array_split(rows[np.argsort(points[rows] @ (first - second), kind="stable")], 2)
    return [region for half in halves for region in _regions(points, half, random)]


@unlogged
def _interpolated(
    points: np.ndarray, region: np.ndarray, wanted: int, k: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """New points between those of `region`, their nearer parents, and the neighbours that vote."""
    table, count = points[region], len(region)
    sampler = _TracedSMOTE(sampling_strategy={0: count + wanted}, k_neighbors=k, random_state=seed)
    # It looks at no other class, and only insists that there is one.
    result, _ = sampler.fit_resample(np.vstack([table, table[:1]]), np.repeat([0, 1], [count, 1]))
    return result[count + 1 :], region[sampler.parents_], region[sampler.neighbours_]


@unlogged
def _resampled(sampler: BaseEstimator, space: _Space, classes: np.ndarray) -> tuple[slice, Rows]:
    """`classes` are the names under which the sampler knows the labels."""
    rows, width = space.rows, space.numbers.shape[1]
    takes_codes = isinstance(sampler, SMOTENC | SMOTEN)
    categories = space.categories if takes_codes else space.one_hot()
    if takes_codes and not categories.size:
        categories = np.zeros((len(rows), 1))
    # Rows that look alike to the sampler may differ in what it does not see.
    is_marked = space.inherits and not isinstance(sampler, SMOTEN)
    marks = [_MARK * np.arange(len(rows))[:, None]] if is_marked else []
    table = np.hstack([space.numbers, categories, *marks], dtype=float)
    if isinstance(sampler, SMOTENC):
        sampler.set_params(categorical_features=list(range(width, width + categories.shape[1])))
    result, names = sampler.fit_resample(table, classes[rows.labels])
    start = len(table) if np.array_equal(result[: len(table)], table) else 0
    result, labels = result[start:].astype(float), class_indices(names[start:], classes)
    parents = np.full(len(result), -1, np.int32)
    if space.inherits:
        parents = _parents(result, labels, table, rows.labels, is_marked=is_marked)
    made = result[:, width:]
    codes = made[:, : space.categories.shape[1]] if takes_codes else space.categories_of(made)
    return slice(start), space.new_rows(result[:, :width], codes, labels, parents)


def _parents(
    new: np.ndarray, labels: np.ndarray, real: np.ndarray, theirs: np.ndarray, *, is_marked: bool
) -> np.ndarray:
    """For each new row, the real row that it is, or else the nearest of its class."""
    parents, random = np.full(len(new), -1, np.int32), np.random.default_rng(0)
    if is_marked:
        named = np.clip(new[:, -1] / _MARK, 0, len(real) - 1).astype(np.int32)
        parents[:] = np.where((real[named] == new).all(axis=1), named, -1)
        new, real = new[:, :-1], real[:, :-1]
    for label in np.unique(labels[parents < 0]):
        orphans = np.flatnonzero((parents < 0) & (labels == label))
        own = np.flatnonzero(theirs == label)
        # A slight random coordinate shares the new rows out among real ones that look alike.
        points = (np.c_[x, 1e-3 * random.random(len(x))] for x in (new[orphans], real[own]))
        parents[orphans] = own[pairwise_distances_argmin(*points)]
    return parents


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
