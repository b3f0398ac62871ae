"""A batch under a model's policy, and what its decisions would be with other cells."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from csvae_core.policy import Policy
from csvae_core.tables.rows import Rows
from csvae_core.tables.text import find_names
from keras_csvae.models.classifier import TableClassifier

_SAMPLE_ROWS = 5000  # Enough to know a share to about a point.


class Effect(NamedTuple):
    """What some columns' shifts do, judged by the model on the rows with those columns mapped back.

    Attributes:
        changed: the share of the decisions that differ.
        cost: how much more a row the batch's own decisions would cost.
        share: that, over the cost of the mistakes that would be left.
    """

    changed: float
    cost: float
    share: float


@dataclass(frozen=True)
class Batch:
    """
    Attributes:
        policy, pricing: the model's or the caller's, for these rows.
        amounts: the columns that the costs name, [rows, columns].
    """

    model: TableClassifier
    rows: Rows
    policy: Policy
    pricing: Policy
    amounts: np.ndarray | None

    @cached_property
    def probabilities(self) -> np.ndarray:
        return self.model.predict_rows(self.rows)

    @cached_property
    def decisions(self) -> np.ndarray:
        return self.policy.choose(self.probabilities)

    @cached_property
    def sample(self) -> np.ndarray:
        """The rows that are enough wherever the model must be run again."""
        return np.sort(np.random.default_rng(0).permutation(len(self.rows))[:_SAMPLE_ROWS])

    @cached_property
    def expected_costs(self) -> np.ndarray:
        """Of each row's decision."""
        expected = self.pricing.expected_costs(self.probabilities)
        return np.asarray(expected[np.arange(len(expected)), self.decisions])

    @cached_property
    def stake(self) -> float:
        """The expected cost a row of the mistakes alone, which gains cannot cancel."""
        least = self.pricing.probabilities(self.probabilities) * self.pricing.table.min(axis=2)
        return max(float(self.expected_costs.mean() - least.sum(axis=1).mean()), 1e-12)

    def __getitem__(self, rows: np.ndarray) -> "Batch":
        amounts = None if self.amounts is None else self.amounts[rows]
        return Batch(self.model, self.rows[rows], self.policy[rows], self.pricing[rows], amounts)

    def with_cells(self, columns: Mapping[str, Rows]) -> "Batch":
        """With other cells in these columns, for the model and for any costs that name them."""
        schema, rows = self.model.schema, self.rows
        numeric, codes, words = rows.numeric.copy(), rows.codes.copy(), rows.words.copy()
        for place, number in enumerate(schema.numeric):
            if number.name in columns:
                numeric[:, place] = columns[number.name].numeric[:, 0]
        for place, category in enumerate(schema.categorical):
            if category.name in columns:
                codes[:, place] = columns[category.name].codes[:, 0]
        for text, _, part in schema.texts:
            if text.name in columns:
                words[:, part] = columns[text.name].words
        changed = replace(self, rows=replace(rows, numeric=numeric, codes=codes, words=words))
        if self.amounts is None:
            return changed
        amounts, names = self.amounts.copy(), list(columns)
        offsets = {column.name: column.offset for column in schema.numeric}
        for own, at in zip(amounts.T, find_names(self.pricing.columns, names), strict=True):
            if at is not None and (values := columns[names[at]].numeric).size:
                exact = values[:, 0].astype(float) + offsets.get(names[at], 0)
                np.copyto(own, exact, where=np.isfinite(exact))
        policy, pricing = (p.with_amounts(amounts, p.groups) for p in (self.policy, self.pricing))
        return replace(changed, policy=policy, pricing=pricing, amounts=amounts)

    def trial(self, columns: Mapping[str, Rows]) -> "Batch":
        """`with_cells`, for as few rows as will show an effect. Under a capacity, all compete."""
        changed = self.with_cells(columns) if columns else self
        is_whole = self.policy.capacity or len(self.sample) == len(self.rows)
        return changed if is_whole else changed[self.sample]

    def effect_against(self, sound: "Batch") -> Effect:
        """What these decisions lose, if the rows should have been those of `sound`."""
        decisions, expected = self.decisions, sound.pricing.expected_costs(sound.probabilities)
        cost = float(np.mean(expected[np.arange(len(expected)), decisions] - sound.expected_costs))
        return Effect(float(np.mean(decisions != sound.decisions)), cost, cost / sound.stake)
