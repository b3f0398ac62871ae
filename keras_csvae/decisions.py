"""From probabilities to actions: costs per row, extra actions, capacities and new prevalences."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from keras_csvae.costs import CostMatrix, aligned_probabilities, as_costs, resolve_costs
from keras_csvae.errors import InputError, check_number, listing
from keras_csvae.tables.labels import class_indices
from keras_csvae.tables.text import find_names


def decide(
    probabilities: Any,
    costs: Any,
    *,
    classes: Any = None,
    actions: Mapping[str, Any] | None = None,
    capacity: Mapping[Any, float] | None = None,
    fill: bool = False,
) -> np.ndarray:
    """The action of least expected cost for each row, from any classifier's probabilities.

    Args:
        probabilities: [rows, classes], in the order of the sorted classes.
        costs: a `CostMatrix`, or costs per row: an array [rows, true, predicted], or
            `{true: {predicted: cost}}` in which any cost may be a vector with one value a row.
        classes: the sorted classes; needed with costs per row.
        actions: answers that are not classes, each with its cost or `{true: cost}`.
        capacity: the most rows that may get an answer: a count, or a float share of the batch.
            The places go where they save the most.
        fill: use every place in `capacity`, even where another answer would be cheaper.

    >>> costs = CostMatrix({"fine": {"fraud": 1}, "fraud": {"fine": 4}})
    >>> p = [[0.99, 0.01], [0.8, 0.2], [0.3, 0.7], [0.1, 0.9]]
    >>> decide(p, costs, actions={"review": 0.5}, capacity={"fraud": 1}).tolist()
    ['fine', 'review', 'review', 'fraud']
    """
    if classes is None:
        classes = (costs if isinstance(costs, CostMatrix) else CostMatrix(costs)).classes
    classes = np.asarray(classes)
    if (classes != np.sort(classes)).any():
        raise InputError(
            "The classes, and the probabilities' columns, must be in sorted order; "
            f"got {listing(classes)}."
        )
    probabilities = np.atleast_2d(aligned_probabilities(probabilities, classes))
    table = cost_table(costs, classes, len(probabilities))
    expected = expected_costs(probabilities, table)
    answers = classes
    if actions:
        if any(index is not None for index in find_names(actions, classes.tolist())):
            raise InputError(f"The actions {listing(actions)} must not be classes.")
        prices = [_by_class(price, classes, len(probabilities)) for price in actions.values()]
        expected = np.column_stack([expected, *((probabilities * p).sum(axis=1) for p in prices)])
        answers = np.array([*classes.tolist(), *actions], dtype=object)
    if not capacity:
        return np.asarray(answers[expected.argmin(axis=1)])
    limited = class_indices(np.array(list(capacity), dtype=object), answers, "The capacities")
    places = np.array([_places(limit, len(expected)) for limit in capacity.values()])
    return np.asarray(answers[_ration(expected, limited, places, fill)])


def expected_costs(probabilities: np.ndarray, table: np.ndarray) -> np.ndarray:
    if len(table) == 1:
        return np.asarray(probabilities @ table[0])
    return np.asarray(np.einsum("rt,rtp->rp", probabilities, table))


def is_per_row(costs: Any) -> bool:
    if isinstance(costs, Mapping):
        rows = [row for row in costs.values() if isinstance(row, Mapping)]
        return any(np.ndim(cell) for row in rows for cell in row.values())
    return isinstance(costs, np.ndarray | list) and np.array(costs[:1], dtype=object).ndim == 3


def cost_table(
    costs: Any, classes: np.ndarray, rows: int, totals: np.ndarray | None = None
) -> np.ndarray:
    """Any form of costs as an array [rows or 1, true, predicted]. "balanced" needs `totals`."""
    if not is_per_row(costs):
        if totals is None and isinstance(as_costs(costs), str) and costs == "balanced":
            raise InputError("Balanced costs need the labels: pass CostMatrix.balanced(y).")
        totals = np.ones(len(classes)) if totals is None else totals
        return resolve_costs(costs, classes, totals).values[None]
    if isinstance(costs, Mapping):
        # Number the cells, and let CostMatrix check the names and put the numbers in order.
        cells = [0.0, *(cell for row in costs.values() for cell in row.values())]
        numbers = itertools.count(1)
        numbered = {true: {name: next(numbers) for name in row} for true, row in costs.items()}
        order = CostMatrix(numbered).for_classes(classes).values.astype(int)
        costs = np.moveaxis(np.array([_per_row(cell, rows) for cell in cells])[order], -1, 0)
    table = np.asarray(costs, dtype=float)
    if table.shape[1:] != (len(classes),) * 2 or len(table) not in (1, rows):
        raise InputError(
            f"Costs per row must have shape {(rows, len(classes), len(classes))}, for the classes "
            f"{listing(classes)}; got {table.shape}."
        )
    if len(bad := np.argwhere(~np.isfinite(table))):
        row, true, predicted = bad[0]
        raise InputError(
            f"At position {row}, the cost of true {listing([classes[true]])} predicted as "
            f"{listing([classes[predicted]])} is blank or infinite."
        )
    return table


def with_prevalence(
    probabilities: np.ndarray,
    classes: np.ndarray,
    trained: np.ndarray,
    prevalence: Mapping[Any, float],
) -> np.ndarray:
    """Correct probabilities for new class shares, by Bayes' rule.

    Classes that `prevalence` leaves out share the rest as they did in training. This holds when
    the classes still look as they did, and only their frequency has changed.
    """
    named = class_indices(np.array(list(prevalence), dtype=object), classes, "The prevalences")
    given = np.array(list(prevalence.values()))
    check_number("Each prevalence", given.tolist(), 1e-12, 1, many=True)
    rest = 1 - given.sum()
    if abs(rest) > 1e-6 if len(named) == len(classes) else rest <= 0:
        raise InputError(
            f"Prevalences must add up to 1 over all classes; these add up to {given.sum():g}."
        )
    trained = np.maximum(trained, 1e-12)
    shares = trained * rest / max(np.delete(trained, named).sum(), 1e-12)
    shares[named] = given
    adjusted = probabilities * (shares / trained)
    return np.asarray(adjusted / adjusted.sum(axis=1, keepdims=True))


def _per_row(cost: Any, rows: int) -> np.ndarray:
    values = np.asarray(cost, dtype=float)
    if values.shape not in ((), (rows,)):
        raise InputError(
            f"A cost must be one number or one for each of {rows:,} rows; got {values.shape}."
        )
    return np.broadcast_to(values, rows)


def _by_class(price: Any, classes: np.ndarray, rows: int) -> np.ndarray:
    """An action's cost as [rows, true class]."""
    if not isinstance(price, Mapping):
        price = dict.fromkeys(classes.tolist(), price)
    order = class_indices(np.array(list(price), dtype=object), classes, "An action's costs")
    table = np.column_stack([_per_row(cost, rows) for cost in price.values()])
    if len(set(order)) != len(classes) or not np.isfinite(table).all():
        raise InputError(f"An action needs a finite cost for each of {listing(classes)}.")
    return table[:, np.argsort(order)]


def _places(limit: float, rows: int) -> int:
    if isinstance(limit, int | np.integer) and limit >= 0:
        return min(int(limit), rows)
    if isinstance(limit, float) and 0 <= limit <= 1:
        return int(limit * rows + 1e-9)
    raise InputError(
        f"A capacity is a whole number of rows or a share from 0.0 to 1.0, not {limit!r}."
    )


def _ration(
    expected: np.ndarray, limited: np.ndarray, places: np.ndarray, fill: bool
) -> np.ndarray:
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
