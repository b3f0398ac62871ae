"""The distributions of training's columns and scores, which a model keeps for `monitor`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from csvae_core.columns.base import Column
from csvae_core.columns.categories import FIRST_CATEGORY
from csvae_core.columns.numbers import Numeric
from csvae_core.columns.texts import FIRST_WORD
from csvae_core.columns.times import Date
from csvae_core.tables.rows import Rows
from keras_csvae.models.aspects import LENGTH, VALUES, WORDS, aspects, watched, watched_scores
from keras_csvae.models.histograms import Histogram, Strata
from keras_csvae.models.network import Network
from keras_csvae.models.relations import MOST_COLUMNS, Numbers, Relations

_MOST_STRATA, _STRATA_TIMES_COLUMNS = 8, 2000
_FEWEST_ROWS = 20  # Of a stratum, so that its histograms describe no one row.
_MOST_SCORES = 30


@dataclass(frozen=True)
class Profile:
    """Histograms by stratum, so that they can follow the prevalence of any later policy.

    Attributes:
        columns: by name, then by aspect.
        scores: of the log odds of held-out rows, by the index of the class.
        by_member: whether each of those rows was scored by one member, not by the ensemble.
        strata: that of each class.
    """

    columns: Mapping[str, Mapping[str, Histogram]]
    scores: Mapping[int, Histogram] = field(default_factory=dict)
    by_member: bool = False
    strata: Sequence[int] = ()
    relations: Relations = field(default_factory=Relations)

    @classmethod
    def learn(
        cls, model: Network, rows: Rows, scored: tuple[Rows, np.ndarray] | None, *, by_member: bool
    ) -> Self:
        """
        Args:
            rows: a weighted sample of the labelled rows.
            scored: held-out rows and their probabilities, if there are any.
        """
        columns = watched(model.schema, rows, model.pricing.columns)
        counts = np.bincount(rows.labels, minlength=len(model.classes))
        of_class = _strata(counts, np.clip(_STRATA_TIMES_COLUMNS // len(columns), 2, _MOST_STRATA))
        strata = Strata(of_class[rows.labels], rows.weights.astype(float), of_class.max() + 1)
        histograms = {column.name: _histograms(column, own, strata) for column, own in columns}
        scores = {}
        if scored is not None:
            held, probabilities = scored
            held_strata = Strata(of_class[held.labels], held.weights.astype(float), strata.size)
            largest = np.argsort(-np.bincount(rows.labels, rows.weights, len(counts)))
            for label in (largest[1:] if len(counts) == 2 else largest[:_MOST_SCORES]).tolist():
                scores[label] = Histogram.of_numbers(
                    watched_scores(probabilities[:, label]), held_strata
                )
        profile = cls(histograms, scores, by_member and bool(scores), of_class.tolist())
        related = [(c, own) for c, own in columns if is_quantity(c)][:MOST_COLUMNS]
        if len(related) < 2:
            return profile
        numbers = profile.mixed(np.bincount(rows.labels, rows.weights, len(counts))).numbers(
            related
        )
        names = [column.name for column, _ in related]
        return replace(profile, relations=Relations.learn(names, numbers, strata.weights))

    def mixed(self, class_totals: np.ndarray, growth: float = 1.0) -> Self:
        """The profile of a table whose classes are in these proportions. See `Histogram.mixed`."""
        weights = np.bincount(self.strata, class_totals)
        columns = {
            name: {aspect: histogram.mixed(weights, growth) for aspect, histogram in own.items()}
            for name, own in self.columns.items()
        }
        scores = {label: histogram.mixed(weights) for label, histogram in self.scores.items()}
        return replace(self, columns=columns, scores=scores, strata=[0] * len(self.strata))

    def numbers(self, columns: Sequence[tuple[Column, Rows]]) -> Numbers:
        """Columns of quantities, as `relations` reads them."""
        values, ranks = [], []
        for column, rows in columns:
            assert isinstance(column, Numeric)
            values.append(rows.numeric[:, 0].astype(float) + column.offset)
            ranks.append(self.columns[column.name][VALUES].ranks(rows.numeric[:, 0]))
        return Numbers(np.transpose(values), np.transpose(ranks))

    def get_config(self) -> dict[str, Any]:
        return {
            "columns": {
                name: {aspect: histogram.get_config() for aspect, histogram in own.items()}
                for name, own in self.columns.items()
            },
            "scores": [[label, own.get_config()] for label, own in self.scores.items()],
            "by_member": self.by_member,
            "strata": list(self.strata),
            "relations": self.relations.get_config(),
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        columns = {
            name: {aspect: Histogram.from_config(saved) for aspect, saved in own.items()}
            for name, own in config["columns"].items()
        }
        scores = {label: Histogram.from_config(saved) for label, saved in config["scores"]}
        relations = Relations.from_config(config["relations"])
        return cls(columns, scores, config["by_member"], config["strata"], relations)


def is_quantity(column: Column) -> bool:
    return isinstance(column, Numeric) and not isinstance(column, Date)


def _strata(counts: np.ndarray, most: int) -> np.ndarray:
    """One for each of the largest classes, and the last for all the rest."""
    order = np.argsort(-counts, kind="stable")
    last = min(most - 1, int(np.count_nonzero(counts >= _FEWEST_ROWS)))
    if last and counts[order[last:]].sum() < _FEWEST_ROWS:
        last -= 1
    return np.asarray(np.minimum(np.argsort(order), last))


def _histograms(column: Column, rows: Rows, strata: Strata) -> dict[str, Histogram]:
    found = {}
    for aspect, values in aspects(column, rows).items():
        counted = np.ones(len(values), bool) if aspect == VALUES else ~np.isnan(values)
        values, own = values[counted], strata.of_rows(counted)
        if aspect == LENGTH or (aspect == VALUES and isinstance(column, Numeric)):
            found[aspect] = Histogram.of_numbers(values, own)
        else:
            first = {VALUES: FIRST_CATEGORY, WORDS: FIRST_WORD}.get(aspect, 0)
            found[aspect] = Histogram.of_codes(values, own, first)
    return found
