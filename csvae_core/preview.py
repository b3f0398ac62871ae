"""What a cost matrix implies, before any training."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linprog

from csvae_core.costs import Costs, as_costs, resolve_costs
from csvae_core.errors import InputError
from csvae_core.tables.labels import as_labels, class_indices, find_classes


def preview_costs(costs: Costs, y: Any = None) -> pd.DataFrame:
    """For each class, how probable it must be before it is the cheapest answer.

    Below `possible_from` it is never the answer, and from `certain_from` it always is; in between
    that depends on the other classes. NaN means never. Given labels, the frame also has each
    class's `share` and the `constant_cost` a row of always answering it.

    >>> preview_costs([[0, 1], [4, 0]])["certain_from"].round(2).tolist()
    [0.8, 0.2]
    """
    matrix, shares = as_costs(costs), None
    if y is not None:
        labels = as_labels(y)
        classes = find_classes(labels)
        shares = np.bincount(class_indices(labels, classes)) / len(labels)
        matrix = resolve_costs(matrix, classes, shares)
    if isinstance(matrix, str):
        raise InputError(f"{matrix!r} costs depend on the labels, so pass those too.")
    values = matrix.values / max(np.abs(matrix.values).max(), 1e-300)
    rows = [_thresholds(values, label) for label in range(len(values))]
    frame = pd.DataFrame(
        rows, pd.Index(matrix.classes, name="class"), ["possible_from", "certain_from"]
    )
    return (
        frame
        if shares is None
        else frame.assign(share=shares, constant_cost=shares @ matrix.values)
    )


def _thresholds(values: np.ndarray, label: int) -> tuple[float, float]:
    extra = values[:, [label]] - values  # [true, rival]: what answering `label` costs more.
    size = len(values)
    least = linprog(
        np.eye(size)[label], A_ub=extra.T, b_ub=np.zeros(size), A_eq=np.ones((1, size)), b_eq=[1]
    )
    gain, risk = -extra[label], np.maximum(np.delete(extra, label, axis=0).max(axis=0), 0)
    certain = np.nan if (gain < 0).any() else (risk / np.maximum(risk + gain, 1e-300)).max()
    return (float(least.fun) if least.success else np.nan), float(certain)
