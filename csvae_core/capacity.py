"""Sharing out a limited number of places among rows, where they save the most."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from csvae_core.errors import InputError


def count_places(limit: float, rows: int) -> int:
    if isinstance(limit, int | np.integer) and limit >= 0:
        return min(int(limit), rows)
    if isinstance(limit, float) and 0 <= limit <= 1:
        return int(limit * rows + 1e-9)
    raise InputError(
        f"A capacity is a whole number of rows or a share from 0.0 to 1.0, not {limit!r}."
    )


def ration(expected: np.ndarray, limited: np.ndarray, places: np.ndarray, fill: bool) -> np.ndarray:
    """The cheapest assignment that gives each limited answer at most its places."""
    free = np.setdiff1d(np.arange(expected.shape[1]), limited)
    if not len(free) or (fill and places.sum() > len(expected)):
        raise InputError(
            "Leave one answer without a capacity, and fill no more places than there are rows."
        )
    chosen = free[expected[:, free].argmin(axis=1)]
    gains = expected[:, free].min(axis=1, keepdims=True) - expected[:, limited]
    if len(limited) == 1:
        best = np.argsort(-gains[:, 0], kind="stable")[: places[0]]
        chosen[best if fill else best[gains[best, 0] > 0]] = limited[0]
        return np.asarray(chosen)
    # A transport problem, whose corners are whole. Only each answer's best rows can matter.
    ranks = np.argsort(np.argsort(-gains, axis=0), axis=0)
    rows, answers = np.nonzero((ranks < places.sum()) & (fill | (gains > 0)))
    if len(rows):
        ones, pairs = np.ones(len(rows)), np.arange(len(rows))
        once = sparse.csr_array((ones, (rows, pairs)))
        room = sparse.csr_array((ones, (answers, pairs)), shape=(len(limited), len(rows)))
        gain = gains[rows, answers] / max(np.abs(gains).max(), 1e-300)
        solution = linprog(
            -gain,
            A_ub=sparse.vstack([once, room]),
            b_ub=np.append(np.ones(once.shape[0]), places),
            A_eq=room if fill else None,
            b_eq=places if fill else None,
            method="highs-ds",
        )
        taken = solution.x > 0.5
        chosen[rows[taken]] = limited[answers[taken]]
    return np.asarray(chosen)
