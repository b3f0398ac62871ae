"""Sharing out a limited number of places among rows, where they save the most."""

from collections.abc import Mapping

import numpy as np
import scipy  # Its parts load on first use, which spares a scorer's start.

from csvae_core.errors import InputError

_TOLERANCE = 1e-7  # HiGHS's own, below which it takes two gains for equal.
_LARGEST_GAIN = 1e5  # Gains are scaled to this, so that the tolerance is 1e-12 of the largest.


def check_limit(limit: float) -> None:
    is_count = isinstance(limit, int | np.integer) and limit >= 0
    if not is_count and not (isinstance(limit, float) and 0 <= limit <= 1):
        raise InputError(
            f"A capacity is a whole number of rows or a share from 0.0 to 1.0, not {limit!r}."
        )


def count_places(limit: float, rows: int) -> int:
    return int(limit * rows + 1e-9) if isinstance(limit, float) else min(int(limit), rows)


def ration_by_group(
    expected: np.ndarray, limits: Mapping[int, float], groups: np.ndarray | None, fill: bool
) -> np.ndarray:
    """Each row's answer, where every group has the same limits, by the answer's index."""
    chosen, limited = expected.argmin(axis=1), np.array(list(limits))
    may_run_short = fill and groups is not None
    groups = np.zeros(len(expected)) if groups is None else groups
    if len(groups) != len(expected):
        raise InputError(f"There are {len(groups):,} rows, and {len(expected):,} probabilities.")
    order = np.argsort(groups, kind="stable")
    for rows in np.split(order, 1 + np.flatnonzero(np.diff(groups[order]))):
        places = np.array([count_places(limit, len(rows)) for limit in limits.values()])
        if may_run_short:  # A quiet day fills the first capacities, as far as its rows go.
            places = np.diff(np.minimum(places.cumsum(), len(rows)), prepend=0)
        wanted = np.bincount(chosen[rows], minlength=expected.shape[1])[limited]
        if fill or (wanted > places).any():
            chosen[rows] = ration(expected[rows], limited, places, fill)
    return np.asarray(chosen)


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
    rows = _contenders(gains, places.sum(), fill)
    if len(rows):
        answers = _assign(gains[rows], places, fill)
        rows, answers = rows[answers < len(limited)], answers[answers < len(limited)]
        taken = fill | (gains[rows, answers] > 0)
        chosen[rows[taken]] = limited[answers[taken]]
    return np.asarray(chosen)


def _contenders(gains: np.ndarray, places: int, fill: bool) -> np.ndarray:
    """The rows that can matter: those among some answer's best, as many as there are places."""
    if places == 0:
        return np.empty(0, int)
    rank = max(0, len(gains) - places)
    is_best = gains >= np.partition(gains, rank, axis=0)[rank]
    return np.flatnonzero((is_best & (fill | (gains > 0))).any(axis=1))


def _assign(gains: np.ndarray, places: np.ndarray, fill: bool) -> np.ndarray:
    """For each row, the column of `gains` that it gets; one past the last if it gets none.

    This is a transportation problem, solved exactly by iterative disaggregation. The linear program
    over groups of rows, each with its mean gains, puts a price on each answer's places. A group
    whose rows prefer different answers at those prices is split. Once none does, the prices prove
    the groups' plan optimal for the rows too. Splitting is much like bisection, so that takes a few
    dozen passes over the rows, and the program stays small.
    """
    scale = _LARGEST_GAIN / max(np.abs(gains).max(), 1e-300)
    gains = np.column_stack([gains * scale, np.zeros(len(gains))])
    rows, answers = np.arange(len(gains)), np.arange(gains.shape[1])
    groups = np.zeros(len(gains), int)
    while True:
        sizes = np.bincount(groups)
        membership = scipy.sparse.csc_array((np.ones(len(rows)), groups, np.arange(len(rows) + 1)))
        means = membership @ gains / sizes[:, None]
        plan, prices = _solve_groups(means, sizes, places, fill)
        net = gains - prices
        own_best, group_best = net.argmax(axis=1), (means - prices).argmax(axis=1)[groups]
        is_content = net[rows, own_best] - net[rows, group_best] <= _TOLERANCE
        preferred = groups * len(answers) + np.where(is_content, group_best, own_best)
        numbers = np.cumsum(np.bincount(preferred) > 0) - 1
        if numbers[-1] + 1 == len(sizes):
            break
        groups = numbers[preferred]
    # A group shares out several answers only where they are tied, so its first rows go first.
    assigned = np.empty(len(gains), int)
    assigned[np.argsort(groups, kind="stable")] = np.tile(answers, len(sizes)).repeat(plan.ravel())
    return assigned


def _solve_groups(
    gains: np.ndarray, sizes: np.ndarray, places: np.ndarray, fill: bool
) -> tuple[np.ndarray, np.ndarray]:
    """How many of each group's rows get each answer, and each answer's price (its dual value).

    The last answer has no limit, and so no price.
    """
    groups, limited = len(sizes), len(places)
    by_group = scipy.sparse.kron(
        scipy.sparse.eye_array(groups), np.ones((1, limited)), format="csr"
    )
    by_answer = scipy.sparse.kron(
        np.ones((1, groups)), scipy.sparse.eye_array(limited), format="csr"
    )
    solution = scipy.optimize.linprog(
        -gains[:, :-1].ravel(),
        A_ub=by_group if fill else scipy.sparse.vstack([by_group, by_answer]),
        b_ub=sizes if fill else np.append(sizes, places),
        A_eq=by_answer if fill else None,
        b_eq=places if fill else None,
        method="highs-ds",  # The simplex method ends on a corner, and the corners are whole.
    )
    plan = solution.x.round().astype(int).reshape(groups, limited)
    duals = (solution.eqlin if fill else solution.ineqlin).marginals[-limited:]
    return np.column_stack([plan, sizes - plan.sum(axis=1)]), np.append(-duals, 0)
