"""From probabilities to decisions, by least expected cost."""

import itertools
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from csvae_core.capacity import count_places, ration
from csvae_core.costs import CostMatrix, Costs, as_costs, resolve_costs
from csvae_core.errors import InputError, check_number, listing
from csvae_core.tables.align import aligned
from csvae_core.tables.labels import class_indices
from csvae_core.tables.text import find_names

# {action: cost} or {action: {true: cost}}; a cost is one number, or one for each row.
Actions: TypeAlias = Mapping[str, ArrayLike | Mapping[Any, ArrayLike]]


@dataclass(frozen=True, eq=False)
class Policy:
    """Gives each row the answer of least expected cost: sum over t of p[t] * cost[t, answer].

    Args:
        costs: a `CostMatrix` or anything it accepts, "balanced" or "equal"; or costs per row, as
            an array [rows, true, predicted] or as `{true: {predicted: cost}}` in which any cost
            may be a vector with one value a row. A Series is matched to a frame by its index.
        actions: answers that are not classes, each with its cost or `{true: cost}`.
        capacity: the most rows that may get an answer: a count, or a float share of the batch.
            The places go where they save the most.
        fill: use every place in `capacity`, even where another answer would be cheaper.
        prevalence: the classes' shares now, where they differ from training. Classes left out
            share the rest as they did then. This holds while the classes look as they did.

    Examples:
        >>> costs = {"fine": {"fraud": 1}, "fraud": {"fine": 4}}
        >>> policy = Policy(costs, actions={"review": 0.5}, capacity={"fraud": 1})
        >>> policy.decide([[0.99, 0.01], [0.8, 0.2], [0.3, 0.7], [0.1, 0.9]]).tolist()
        ['fine', 'review', 'review', 'fraud']
    """

    costs: Costs
    _: KW_ONLY
    actions: Actions | None = None
    capacity: Mapping[Any, float] | None = None
    fill: bool = False
    prevalence: Mapping[Any, float] | None = None
    _classes: np.ndarray | None = field(default=None, repr=False)
    _class_totals: np.ndarray | None = field(default=None, repr=False)

    def for_classes(self, classes: ArrayLike, class_totals: ArrayLike | None = None) -> "Policy":
        """The policy for a model's sorted classes.

        "balanced" costs and `prevalence` also need each class's total weight in training.
        """
        names = np.asarray(classes)
        if (names != np.sort(names)).any():
            raise InputError(
                "The classes, and the probabilities' columns, must be in sorted order; "
                f"got {listing(names)}."
            )
        totals = None if class_totals is None else np.asarray(class_totals, dtype=float)
        return replace(self, _classes=names, _class_totals=totals)

    def for_rows(self, index: pd.Index | None) -> "Policy":
        """The policy with each cost that is a Series in the order of these rows' labels."""
        if index is None or not self._series:
            return self
        return replace(
            self, costs=_in_order(self.costs, index), actions=_in_order(self.actions, index)
        )

    @cached_property
    def _series(self) -> list[pd.Series]:
        return [*_series_in(self.costs), *_series_in(self.actions)]

    @cached_property
    def classes(self) -> np.ndarray:
        """The sorted classes. Columns of probabilities follow them."""
        if self._classes is not None:
            return self._classes
        if isinstance(self.costs, Mapping) and self.is_per_row:
            return _numbered_cells(self.costs).classes
        if isinstance(self.costs, str) or self.is_per_row:
            raise InputError("These costs do not name the classes, so pass those too.")
        costs = self.costs if isinstance(self.costs, CostMatrix) else CostMatrix(self.costs)
        return costs.classes

    @cached_property
    def answers(self) -> np.ndarray:
        """The classes, then the actions."""
        if not self.actions:
            return self.classes
        if any(index is not None for index in find_names(self.actions, self.classes.tolist())):
            raise InputError(f"The actions {listing(self.actions)} must not be classes.")
        return np.array([*self.classes.tolist(), *self.actions], dtype=object)

    @cached_property
    def is_per_row(self) -> bool:
        costs = self.costs
        if isinstance(costs, Mapping):
            rows = [row for row in costs.values() if isinstance(row, Mapping)]
            return any(np.ndim(cell) for row in rows for cell in row.values())
        return isinstance(costs, np.ndarray | list) and np.array(costs[:1], dtype=object).ndim == 3

    @cached_property
    def table(self) -> np.ndarray:
        """Every cost, [rows or 1, true, answer]."""
        if any(not cost.index.equals(self._series[0].index) for cost in self._series):
            ordered = self.for_rows(self._series[0].index)
            if any(a is not b for a, b in zip(ordered._series, self._series, strict=True)):
                return ordered.table
        table = self._row_costs() if self.is_per_row else self._matrix().values[None]
        actions = [self.actions[name] for name in self.answers[table.shape[2] :] if self.actions]
        columns = [*np.moveaxis(table, 2, 0), *map(self._action_costs, actions)]
        return np.stack(_same_rows(columns), axis=2) if actions else table

    def _matrix(self) -> CostMatrix:
        costs, totals = as_costs(self.costs), self._class_totals
        if isinstance(costs, CostMatrix) and self._classes is None:
            return costs
        if totals is None and costs == "balanced":
            raise InputError("Balanced costs need the labels: pass CostMatrix.balanced(y).")
        totals = np.ones(len(self.classes)) if totals is None else totals
        return resolve_costs(costs, self.classes, totals)

    def _row_costs(self) -> np.ndarray:
        classes = self.classes
        if isinstance(self.costs, Mapping):
            cells = [0.0, *(cell for row in self.costs.values() for cell in row.values())]
            order = _numbered_cells(self.costs).for_classes(classes).values.astype(int)
            table = np.moveaxis(np.array(_same_rows(list(map(_vector, cells))))[order], -1, 0)
        else:
            table = np.asarray(self.costs, dtype=float)
        if table.shape[1:] != (len(classes),) * 2:
            raise InputError(
                f"Costs per row must have shape (rows, {len(classes)}, {len(classes)}), for the "
                f"classes {listing(classes)}; got {table.shape}."
            )
        if len(bad := np.argwhere(~np.isfinite(table))):
            row, true, predicted = bad[0]
            raise InputError(
                f"At position {row}, the cost of true {listing([classes[true]])} predicted as "
                f"{listing([classes[predicted]])} is blank or infinite."
            )
        return table

    def _action_costs(self, cost: ArrayLike | Mapping[Any, ArrayLike]) -> np.ndarray:
        """One action's costs, [rows or 1, true]."""
        by_class = cost if isinstance(cost, Mapping) else dict.fromkeys(self.classes.tolist(), cost)
        order = _positions(by_class, self.classes, "An action's costs")
        table = np.column_stack(_same_rows(list(map(_vector, by_class.values()))))
        if len(set(order)) != len(self.classes) or not np.isfinite(table).all():
            raise InputError(f"An action needs a finite cost for each of {listing(self.classes)}.")
        return table[:, np.argsort(order)]

    def table_for(self, rows: int) -> np.ndarray:
        """`table`, if it fits a batch of this many rows."""
        if len(self.table) not in (1, rows):
            raise InputError(
                f"A cost must be one number or one for each of {rows:,} rows; "
                f"got {len(self.table):,}."
            )
        return self.table

    def __getitem__(self, rows: np.ndarray | slice) -> "Policy":
        """The policy for some of the rows that its costs are for."""
        if len(self.table) == 1:
            return self
        table, count = self.table[rows], len(self.classes)
        actions = {
            name: dict(zip(self.classes.tolist(), table[:, :, column].T, strict=True))
            for column, name in enumerate(self.actions or (), count)
        }
        return replace(self, costs=table[:, :, :count], actions=actions, _classes=self.classes)

    def prices(self, labels: np.ndarray) -> np.ndarray:
        """What each answer really costs for rows of these class indices, [rows, answers]."""
        table = self.table_for(len(labels))
        return np.asarray(table[0 if len(table) == 1 else np.arange(len(labels)), labels])

    def probabilities(self, probabilities: ArrayLike) -> np.ndarray:
        """A model's probabilities, corrected for `prevalence` by Bayes' rule.

        A frame's columns are matched to the classes by name.
        """
        checked = _by_class(probabilities, self.classes)
        if not self.prevalence:
            return checked
        adjusted = checked * self._prior_ratios(self.prevalence)
        return np.asarray(adjusted / adjusted.sum(axis=-1, keepdims=True))

    def _prior_ratios(self, prevalence: Mapping[Any, float]) -> np.ndarray:
        if self._class_totals is None:
            raise InputError(
                "A prevalence needs the classes' shares in training: use model.decide."
            )
        named = _positions(prevalence, self.classes, "The prevalences")
        given = np.array(list(prevalence.values()))
        check_number("Each prevalence", given.tolist(), 1e-12, 1, many=True)
        rest = 1 - given.sum()
        if abs(rest) > 1e-6 if len(named) == len(self.classes) else rest <= 0:
            raise InputError(
                f"Prevalences must add up to 1 over all classes; these add up to {given.sum():g}."
            )
        trained = np.maximum(self._class_totals / self._class_totals.sum(), 1e-12)
        shares = trained * rest / max(np.delete(trained, named).sum(), 1e-12)
        shares[named] = given
        return np.asarray(shares / trained)

    def expected_costs(self, probabilities: ArrayLike) -> np.ndarray:
        """Each answer's expected cost, [rows, answers]."""
        corrected = self.probabilities(probabilities)
        index = probabilities.index if isinstance(probabilities, pd.DataFrame) else None
        table = self.for_rows(index).table_for(len(np.atleast_2d(corrected)))
        if len(table) == 1:
            return np.asarray(corrected @ table[0])
        return np.asarray(np.einsum("rt,rta->ra", corrected, table))

    def choose(self, probabilities: ArrayLike) -> np.ndarray:
        """Each row's index into `answers`. A tie goes to the first."""
        expected = self.expected_costs(probabilities)
        if not self.capacity:
            return np.asarray(expected.argmin(axis=-1))
        expected = np.atleast_2d(expected)
        limited = _positions(self.capacity, self.answers, "The capacities")
        places = [count_places(limit, len(expected)) for limit in self.capacity.values()]
        return ration(expected, limited, np.array(places), self.fill)

    def decide(self, probabilities: ArrayLike) -> np.ndarray:
        """Each row's answer: a label, or the name of an action."""
        return np.asarray(self.answers[self.choose(probabilities)])


def decide(
    probabilities: ArrayLike,
    costs: Costs,
    *,
    classes: ArrayLike | None = None,
    actions: Actions | None = None,
    capacity: Mapping[Any, float] | None = None,
    fill: bool = False,
) -> np.ndarray:
    """`Policy(costs, ...).decide(probabilities)`, for any classifier's probabilities.

    Args:
        probabilities: [rows, classes], in the order of the sorted classes.
        classes: the sorted classes; needed where the costs do not name them.
    """
    policy = Policy(costs, actions=actions, capacity=capacity, fill=fill)
    if classes is not None:
        policy = policy.for_classes(classes)
    return np.atleast_1d(policy.decide(probabilities))


def _by_class(probabilities: ArrayLike, classes: np.ndarray) -> np.ndarray:
    if isinstance(probabilities, pd.DataFrame):
        order = class_indices(probabilities.columns, classes, "The probabilities' columns")
        probabilities = probabilities.iloc[:, np.argsort(order)]
    array = np.asarray(probabilities, dtype=float)
    if array.shape[-1:] != (len(classes),) or not (array >= 0).all():
        raise InputError(
            f"Probabilities need one column for each of {listing(classes)}, with no NaN or "
            f"negative value; got shape {array.shape}."
        )
    return array


def _series_in(costs: object) -> list[pd.Series]:
    if isinstance(costs, Mapping):
        return [series for cost in costs.values() for series in _series_in(cost)]
    return [costs] if isinstance(costs, pd.Series) else []


def _in_order(costs: Any, index: pd.Index) -> Any:
    if isinstance(costs, Mapping):
        return {name: _in_order(cost, index) for name, cost in costs.items()}
    return aligned(costs, index, "a cost") if isinstance(costs, pd.Series) else costs


def _positions(by_name: Mapping[Any, Any], names: np.ndarray, what: str) -> np.ndarray:
    return class_indices(np.array(list(by_name), dtype=object), names, what)


def _numbered_cells(costs: Mapping[Any, Any]) -> CostMatrix:
    """Each cell's number from 1, so that `CostMatrix` checks the names and sorts the cells."""
    numbers = itertools.count(1)
    return CostMatrix({true: {name: next(numbers) for name in row} for true, row in costs.items()})


def _vector(cost: ArrayLike) -> np.ndarray:
    values = np.atleast_1d(np.asarray(cost, dtype=float))
    if values.ndim > 1:
        raise InputError(f"A cost must be one number or one for each row; got {values.shape}.")
    return values


def _same_rows(costs: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    if len(lengths := {len(cost) for cost in costs} - {1}) > 1:
        raise InputError(f"Costs per row must be for the same rows; got {listing(lengths)} rows.")
    return tuple(np.broadcast_arrays(*costs))
