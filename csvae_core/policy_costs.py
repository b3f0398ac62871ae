"""What each answer costs for each row: the part of a policy that needs no probabilities."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from csvae_core.column_costs import ColumnCost, column_cost, read_amounts, spelt_cost
from csvae_core.costs import CostMatrix, Costs, as_costs, resolve_costs
from csvae_core.errors import InputError, listing
from csvae_core.schema import Schema
from csvae_core.tables import parse
from csvae_core.tables.align import aligned
from csvae_core.tables.frames import Table
from csvae_core.tables.labels import class_indices
from csvae_core.tables.text import find_names

# {action: cost} or {action: {true: cost}}; a cost is a number, a column, or a number for each row.
Actions: TypeAlias = Mapping[str, ArrayLike | Mapping[Any, ArrayLike]]


@dataclass(frozen=True, eq=False)
class PolicyCosts:
    """Costs and actions in any form that `Policy` takes, as one table [rows or 1, true, answer]."""

    costs: Costs
    _: KW_ONLY
    actions: Actions | None = None
    _classes: np.ndarray | None = field(default=None, repr=False)
    _class_totals: np.ndarray | None = field(default=None, repr=False)
    _amounts: np.ndarray | None = field(default=None, repr=False)  # [rows, columns]

    def for_classes(self, classes: ArrayLike, class_totals: ArrayLike | None = None) -> Self:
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

    def amounts(
        self, x: Table, schema: Schema | None = None, *, fill: bool = False
    ) -> np.ndarray | None:
        """A table's `columns`, [rows, columns]; None if no cost names one.

        Args:
            fill: give a blank its column's median, with a warning, in place of refusing it.
        """
        return read_amounts(x, self._column_costs, schema, fill=fill) if self.columns else None

    def for_rows(self, index: pd.Index | None) -> Self:
        """The policy with each cost that is a Series in the order of these rows' labels."""
        if index is None or not self._series:
            return self
        return self._with_each_cost(
            lambda cost: aligned(cost, index, "a cost") if isinstance(cost, pd.Series) else cost
        )

    def _with_each_cost(self, change: Callable[[Any], Any]) -> Self:
        costs = _mapped(self.costs, change) if isinstance(self.costs, Mapping) else self.costs
        actions = self.actions and _mapped(self.actions, change)
        return replace(self, costs=costs, actions=actions)

    @cached_property
    def _cells(self) -> list[object]:
        costs = self.costs if isinstance(self.costs, Mapping) else {}
        return [*leaves(costs), *leaves(self.actions or {})]

    @cached_property
    def _series(self) -> list[pd.Series]:
        return [cell for cell in self._cells if isinstance(cell, pd.Series)]

    @cached_property
    def _column_costs(self) -> list[ColumnCost]:
        return list(filter(None, map(column_cost, self._cells)))

    @cached_property
    def columns(self) -> list[str]:
        """Those that its costs name."""
        return list(dict.fromkeys(cost.column for cost in self._column_costs))

    @cached_property
    def classes(self) -> np.ndarray:
        """The sorted classes. Columns of probabilities follow them."""
        if self._classes is not None:
            return self._classes
        if isinstance(self.costs, Mapping) and (self.is_per_row or self.columns):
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
        """Whether `costs` has a value for each row of one batch."""
        costs = self.costs
        if isinstance(costs, Mapping):
            rows = [row for row in costs.values() if isinstance(row, Mapping)]
            return any(np.ndim(cell) for row in rows for cell in row.values())
        return isinstance(costs, np.ndarray | list) and np.array(costs[:1], dtype=object).ndim == 3

    @cached_property
    def table(self) -> np.ndarray:
        """Every cost, [rows or 1, true, answer]."""
        if self.columns:
            if self._amounts is None:
                raise needs_rows(self.columns)
            fixed, slopes = self.terms
            if len(fixed) not in (1, len(self._amounts)):
                raise _other_rows(len(self._amounts), len(fixed))
            return np.asarray(fixed + np.tensordot(self._amounts, slopes, 1))
        if any(not cost.index.equals(self._series[0].index) for cost in self._series):
            ordered = self.for_rows(self._series[0].index)
            if any(a is not b for a, b in zip(ordered._series, self._series, strict=True)):
                return ordered.table
        table = self._row_costs() if self.is_per_row else self._matrix().values[None]
        actions = [self.actions[name] for name in self.answers[table.shape[2] :] if self.actions]
        columns = [*np.moveaxis(table, 2, 0), *map(self._action_costs, actions)]
        return np.stack(_same_rows(columns), axis=2) if actions else table

    @cached_property
    def terms(self) -> tuple[np.ndarray, np.ndarray]:
        """The costs where `columns` are 0, [rows or 1, true, answer], and what a unit of each
        column adds to them, [columns, true, answer]."""

        def table_at(column: str | None) -> np.ndarray:
            def value(cell: object) -> object:
                cost = column_cost(cell)
                return cost.constant + cost.factor * (cost.column == column) if cost else cell

            return self._with_each_cost(value).table

        fixed = table_at(None)
        slopes = [table_at(column)[0] - fixed[0] for column in self.columns]
        return fixed, np.reshape(slopes, (len(slopes), *fixed.shape[1:]))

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
        order = positions(by_class, self.classes, "An action's costs")
        table = np.column_stack(_same_rows(list(map(_vector, by_class.values()))))
        if len(set(order)) != len(self.classes) or not np.isfinite(table).all():
            raise InputError(f"An action needs a finite cost for each of {listing(self.classes)}.")
        return table[:, np.argsort(order)]

    def table_for(self, rows: int) -> np.ndarray:
        """`table`, if it fits a batch of this many rows."""
        if len(self.table) not in (1, rows):
            raise _other_rows(rows, len(self.table))
        return self.table

    def prices(self, labels: np.ndarray) -> np.ndarray:
        """What each answer really costs for rows of these class indices, [rows, answers]."""
        table = self.table_for(len(labels))
        return np.asarray(table[0 if len(table) == 1 else np.arange(len(labels)), labels])

    def as_dict(self) -> dict[Any, dict[Any, float | str]]:
        """The classes' costs as `{true: {answer: cost}}`, each a number or a column's text."""
        classes = self.classes.tolist()
        cells = self.to_frame().iloc[:, : len(classes)].to_numpy(object).tolist()
        return {
            t: dict(zip(classes, row, strict=True)) for t, row in zip(classes, cells, strict=True)
        }

    def to_frame(self) -> pd.DataFrame:
        """The costs as a file would have them, with true classes as rows and answers as columns."""
        fixed, slopes = self.terms
        cells = fixed.mean(axis=0).astype(object)
        for place, true, answer in np.argwhere(slopes):
            factor, constant = slopes[place, true, answer], cells[true, answer]
            cells[true, answer] = spelt_cost(self.columns[place], factor, constant)
        true, answers = pd.Index(self.classes, name="true"), pd.Index(self.answers, name="answer")
        return pd.DataFrame(cells, true, answers).infer_objects()


def leaves(costs: object) -> list[object]:
    if isinstance(costs, Mapping):
        return [leaf for cost in costs.values() for leaf in leaves(cost)]
    return [costs]


def _mapped(costs: object, change: Callable[[Any], Any]) -> Any:
    if isinstance(costs, Mapping):
        return {name: _mapped(cost, change) for name, cost in costs.items()}
    return change(costs)


def needs_rows(columns: list[Any]) -> InputError:
    return InputError(
        f"The policy reads {listing(columns)}, so it needs the rows too: "
        "use policy.decide(probabilities, x) or policy.for_table(x)."
    )


def _other_rows(rows: int, costs: int) -> InputError:
    return InputError(f"A cost must be one number or one for each of {rows:,} rows; got {costs:,}.")


def positions(by_name: Mapping[Any, Any], names: np.ndarray, what: str) -> np.ndarray:
    return class_indices(np.array(list(by_name), dtype=object), names, what)


def _numbered_cells(costs: Mapping[Any, Any]) -> CostMatrix:
    """Each cell's number from 1, so that `CostMatrix` checks the names and sorts the cells."""
    numbers = itertools.count(1)
    if not all(isinstance(row, Mapping) for row in costs.values()):
        raise InputError("A dict of costs has the form {true: {predicted: cost}}.")
    return CostMatrix({true: {name: next(numbers) for name in row} for true, row in costs.items()})


def _vector(cost: ArrayLike) -> np.ndarray:
    if isinstance(cost, str):
        number = parse.number(cost)
        if number is None:
            raise InputError(f"A cost is a number or a column, not {cost!r}.")
        cost = number
    values = np.atleast_1d(np.asarray(cost, dtype=float))
    if values.ndim > 1:
        raise InputError(f"A cost must be one number or one for each row; got {values.shape}.")
    return values


def _same_rows(costs: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    if len(lengths := {len(cost) for cost in costs} - {1}) > 1:
        raise InputError(f"Costs per row must be for the same rows; got {listing(lengths)} rows.")
    return tuple(np.broadcast_arrays(*costs))


def names_a_column(costs: Costs) -> bool:
    return isinstance(costs, Mapping) and any(map(column_cost, leaves(costs)))
