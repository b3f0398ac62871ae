"""The `cost` metric of a model whose policy is more than a cost matrix."""

import keras
import numpy as np
from keras import ops

from csvae_core.policy import Policy
from keras_csvae import internals
from keras_csvae.engine.backend import Tensor

AMOUNTS = "cost_amounts"  # The key, among a batch's inputs, of the columns that costs name.


def expected_costs(
    policy: Policy, probabilities: Tensor, amounts: Tensor | None, costs: Tensor | None = None
) -> Tensor:
    """`Policy.expected_costs` for tensors, under its own costs or a table [true, answer]."""
    corrected = with_prevalence(policy, probabilities)
    if costs is not None:
        return ops.matmul(corrected, costs)
    fixed, slopes = (np.array(term, np.float32) for term in policy.terms)
    expected = ops.matmul(corrected, fixed[0])
    for place, slope in enumerate(slopes):
        expected += ops.take(amounts, [place], axis=1) * ops.matmul(corrected, slope)
    return expected


def with_prevalence(policy: Policy, probabilities: Tensor) -> Tensor:
    """`Policy.probabilities` for tensors."""
    if not policy.prevalence:
        return probabilities
    adjusted = probabilities * policy.prior_ratios.astype(np.float32)
    return adjusted / ops.sum(adjusted, axis=1, keepdims=True)


class PolicyCost(keras.metrics.Metric):
    """The mean cost of a policy's decisions, before any capacity.

    Attributes:
        confusion: the weight of the rows so far, [true, answer].
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__(name="cost", dtype="float32")
        self.policy = policy
        shape = len(policy.classes), len(policy.answers)
        self.confusion = self.add_variable(shape, "zeros", name="confusion")
        self.paid = self.add_variable((), "zeros", name="paid")
        internals.mark_lower_is_better(self)

    def update_state(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None, amounts: Tensor = None
    ) -> None:
        if self.policy.columns and amounts is None:
            return  # An epoch's logs have `oof_cost` instead.
        classes, answers = self.confusion.shape
        cheapest = ops.argmin(expected_costs(self.policy, y_pred, amounts), axis=1)
        decided = ops.one_hot(cheapest, answers, dtype="float32")
        truth = ops.one_hot(ops.reshape(y_true, (-1,)), classes, dtype="float32")
        prices = expected_costs(self.policy, truth, amounts)  # No prevalence moves a certainty.
        if sample_weight is not None:
            decided = decided * ops.reshape(ops.cast(sample_weight, "float32"), (-1, 1))
        self.confusion.assign_add(ops.matmul(ops.transpose(truth), decided))
        self.paid.assign_add(ops.sum(prices * decided))

    def result(self) -> Tensor:
        return ops.divide_no_nan(self.paid, ops.sum(self.confusion))
