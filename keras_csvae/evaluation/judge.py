"""Deciding test rows as a policy would in use, and pricing those decisions."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from csvae_core.costs import Costs, resolve_costs
from csvae_core.policy import Policy
from keras_csvae.evaluation.rationing import Batch, find_batches, ration_batches
from keras_csvae.evaluation.scores import Outcomes
from keras_csvae.evaluation.splits import Experiment, Split


class Judge:
    """The test rows of some splits, one after another, under a policy for the whole table.

    A capacity is for the whole table, or for each of its groups, once in each repeat. Rows that
    were split from the training table have its mix of classes, so they are weighed to the policy's
    prevalence. A table with no training rows is taken as it is.

    Attributes:
        policy: for the test rows.
        rows: each one's position in the table.
        prices: what each answer would really cost, [rows, answers].
        is_reweighted: whether `weights` give the classes the policy's prevalence.
    """

    def __init__(self, experiment: Experiment, splits: Sequence[Split], policy: Policy) -> None:
        policy.check()
        policy.table_for(len(experiment.labels))  # Refuses wrong costs before any training.
        sizes = [len(split.test) for split in splits]
        self.rows = np.concatenate([split.test for split in splits])
        self.repeats = np.repeat([split.repeat for split in splits], sizes)
        self.folds = np.repeat(range(len(splits)), sizes)
        self.policy, self.labels = policy[self.rows], experiment.labels[self.rows]
        self.weights = experiment.weights[self.rows]
        self.prices = self.policy.prices(self.labels)
        self._totals = experiment.totals
        self._groups = np.zeros(len(experiment.labels)) if policy.groups is None else policy.groups
        self._uncorrected = self.policy.but(prevalence={}) if policy.prevalence else self.policy
        self._prior_ratios = np.tile(policy.prior_ratios, (len(splits), 1))
        self.is_reweighted = bool(policy.prevalence) and len(splits[0].train) > 0
        if self.is_reweighted:
            stated = experiment.totals * policy.prior_ratios
            for ratios, split in zip(self._prior_ratios, splits, strict=True):
                trained = experiment.labels[split.train], experiment.weights[split.train]
                ratios[:] = _ratios_to(stated, *trained)
            self.weights = self.weights * _ratios_to(stated, self.labels, self.weights)[self.labels]

    def outcomes(self, probabilities: np.ndarray, rule: Costs | None = None) -> Outcomes:
        """What the policy makes of a model's own probabilities.

        Args:
            rule: other costs of the classes to decide by. The prices stay the policy's.
        """
        if self.policy.prevalence:
            probabilities = probabilities * self._prior_ratios[self.folds]
            probabilities /= probabilities.sum(axis=1, keepdims=True)
        if rule is None:
            expected = self.expected_costs(probabilities)
        else:
            matrix = resolve_costs(rule, self.policy.classes, self._totals)
            expected = matrix.expected(probabilities)
        decisions = self.cheapest(expected)
        return Outcomes(self.labels, probabilities, decisions, self.weights, self.prices)

    def expected_costs(self, corrected: np.ndarray) -> np.ndarray:
        """From the probabilities of `outcomes`, which have the prevalence in them already."""
        return self._uncorrected.expected_costs(corrected)

    def cheapest(
        self, expected: np.ndarray, limits: Mapping[int, float] | None = None
    ) -> np.ndarray:
        """Each row's index into the answers, within the policy's capacities or within `limits`."""
        limits = self.policy.limits if limits is None else limits
        if not limits:
            return np.asarray(expected.argmin(axis=1))
        return ration_batches(expected, self.weights, self.batches, limits, self.policy.fill)

    @cached_property
    def batches(self) -> list[Batch]:
        return find_batches(self._groups, self.rows, self.repeats)

    def best_constant(self, prices: np.ndarray) -> int:
        """The cheapest answer that every row could get, which rules out one with a capacity."""
        totals = self.weights @ prices
        totals[list(self.policy.limits)] = np.inf
        cheapest = np.isclose(totals, totals.min(), rtol=1e-6, atol=0)  # Balanced costs tie.
        sizes = np.bincount(self.labels, self.weights, len(totals))
        return int(np.where(cheapest, sizes, -1).argmax())


def _ratios_to(stated: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A factor for each class that gives these rows the stated mix, and keeps their total."""
    totals = np.bincount(labels, weights, len(stated))
    present = totals > 0
    ratios = np.ones(len(stated))
    ratios[present] = stated[present] / stated[present].sum() * totals.sum() / totals[present]
    return ratios
