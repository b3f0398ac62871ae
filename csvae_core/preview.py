"""What a cost matrix implies, before any training."""

from typing import Any

import numpy as np
import pandas as pd
import scipy

from csvae_core.costs import Costs
from csvae_core.errors import InputError, listing
from csvae_core.policy import Policy, as_policy
from csvae_core.tables.align import aligned, row_index
from csvae_core.tables.frames import Table
from csvae_core.tables.labels import as_labels, class_indices, find_classes


def preview_costs(costs: Costs | Policy, y: Any = None, X: Table | None = None) -> pd.DataFrame:
    """For each class, how probable it must be before it is the cheapest answer.

    Below `possible_from` it is never the answer, and from `certain_from` it always is; in between
    that depends on the other classes. NaN means never. Given labels, the frame also has each
    class's `share` and the `constant_cost` a row of always answering it. A column that a cost names
    is taken at its mean in `X`, by class.

    >>> preview_costs([[0, 1], [4, 0]])["certain_from"].round(2).tolist()
    [0.8, 0.2]
    """
    policy, shares = as_policy(costs), None
    if y is not None:
        labels = as_labels(aligned(y, row_index(X), "y"))
        classes = find_classes(labels)
        indices = class_indices(labels, classes)
        policy = policy.for_classes(classes, np.bincount(indices))
        shares = np.bincount(indices) / len(labels) * policy.prior_ratios
    elif isinstance(policy.costs, str):
        raise InputError(f"{policy.costs!r} costs depend on the labels, so pass those too.")
    fixed, slopes = policy.terms
    table = fixed.mean(axis=0)
    if policy.columns:
        if X is None or y is None:
            raise InputError(f"These costs name {listing(policy.columns)}, so pass the table too.")
        means = pd.DataFrame(policy.amounts(X)).groupby(indices).mean().to_numpy()
        table = table + np.einsum("tc,cta->ta", means, slopes)
    values = table / max(np.abs(table).max(), 1e-300)
    rows = [_thresholds(values, label) for label in range(len(values))]
    frame = pd.DataFrame(
        rows, pd.Index(policy.classes, name="class"), ["possible_from", "certain_from"]
    )
    if shares is None:
        return frame
    return frame.assign(share=shares, constant_cost=(shares @ table)[: len(frame)])


def _thresholds(values: np.ndarray, label: int) -> tuple[float, float]:
    extra = values[:, [label]] - values  # [true, rival]: what answering `label` costs more.
    size, rivals = values.shape
    least = scipy.optimize.linprog(
        np.eye(size)[label], A_ub=extra.T, b_ub=np.zeros(rivals), A_eq=np.ones((1, size)), b_eq=[1]
    )
    gain, risk = -extra[label], np.maximum(np.delete(extra, label, axis=0).max(axis=0), 0)
    certain = np.nan if (gain < 0).any() else (risk / np.maximum(risk + gain, 1e-300)).max()
    return (float(least.fun) if least.success else np.nan), float(certain)
