"""From probabilities to decisions, by least expected cost."""

import copy
import itertools
from collections.abc import Callable, Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from csvae_core.capacity import check_limit, ration_by_group
from csvae_core.column_costs import ColumnCost, column_cost, read_amounts, read_groups, spelt_cost
from csvae_core.costs import CostMatrix, Costs, as_costs, read_grid, resolve_costs
from csvae_core.errors import InputError, check_number, listing
from csvae_core.files import PathLike
from csvae_core.policy_file import policy_arguments
from csvae_core.schema import Schema
from csvae_core.tables import parse
from csvae_core.tables.align import aligned, row_index
from csvae_core.tables.frames import Table
from csvae_core.tables.labels import class_indices
from csvae_core.tables.text import as_text, find_names

# {action: cost} or {action: {true: cost}}; a cost is a number, a column, or a number for each row.
Actions: TypeAlias = Mapping[str, ArrayLike | Mapping[Any, ArrayLike]]


@dataclass(frozen=True, eq=False)
class Policy:
    """Gives each row the answer of least expected cost: sum over t of p[t] * cost[t, answer].

    It goes wherever costs go, and a model saves and exports its own.

    Args:
        costs: a `CostMatrix` or anything it accepts, "balanced" or "equal". In
            `{true: {answer: cost}}` a cost may name a column, as "amount" or "0.75 * amount + 5".
            For one batch it may also be a vector with a value for each row, and `costs` an array
            [rows, true, answer]. A Series is matched to a frame by its index.
        actions: answers that are not classes, each with its cost or `{true: cost}`.
        capacity: the most rows that may get an answer: a count, or a float share of the batch.
            The places go where they save the most.
        per: a column, or a list of them, for each of whose values the capacity holds anew. A date
            or time stands for its day.
        fill: use every place in `capacity`, even where another answer would be cheaper.
        prevalence: the classes' shares now, where they differ from training. Classes left out
            share the rest as they did then. This holds while the classes look as they did.

    Examples:
        >>> costs = {"fine": {"fraud": 5}, "fraud": {"fine": "amount"}}
        >>> policy = Policy(costs, actions={"review": 2}, capacity={"review": 1})
        >>> rows = {"amount": [10, 900, 30, 900]}
        >>> policy.decide([[0.9, 0.1], [0.9, 0.1], [0.9, 0.1], [0.1, 0.9]], rows).tolist()
        ['fine', 'review', 'fine', 'fraud']
    """

    costs: Costs
    _: KW_ONLY
    actions: Actions | None = None
    capacity: Mapping[Any, float] | None = None
    per: Hashable | list[Hashable] | None = None
    fill: bool = False
    prevalence: Mapping[Any, float] | None = None
    _classes: np.ndarray | None = field(default=None, repr=False)
    _class_totals: np.ndarray | None = field(default=None, repr=False)
    _amounts: np.ndarray | None = field(default=None, repr=False)  # [rows, columns]
    _groups: np.ndarray | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for name in ("actions", "capacity", "prevalence"):
            if not isinstance(getattr(self, name), Mapping | None):
                raise InputError(f"{name} must be a dict by name, not {getattr(self, name)!r}.")
        for limit in (self.capacity or {}).values():
            check_limit(limit)
        if self.per is not None and not self.capacity:
            raise InputError(f"per={self.per!r} says what a capacity is for, so give one too.")

    @classmethod
    def from_file(
        cls, path: PathLike, *, alpha: float = 2.0, low: float = 1.0, **options: str | None
    ) -> "Policy":
        """Read a grid as `CostMatrix.from_file` does, in which a cost may name a column.

        A further column may be headed `action NAME`, or `prevalence`. A last row may be headed
        `capacity`, `capacity per COLUMN`, or either with `filled` before it.
        """
        grid = read_grid(path, **options)
        try:
            return cls(**policy_arguments(grid, alpha, low))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def but(self, **changes: Any) -> "Policy":
        """The policy with other arguments, except where they are None."""
        given = {name: value for name, value in changes.items() if value is not None}
        if "capacity" in given and not given["capacity"]:
            given["per"] = None
        return replace(self, **given) if given else self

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

    def for_table(self, x: Table, schema: Schema | None = None) -> "Policy":
        """The policy for the rows of a table, from which it reads the columns that it names.

        Args:
            schema: a model's, so that a column of its own is read as the model reads it.
        """
        return self.for_rows(row_index(x)).with_columns_of(x, schema)

    def with_columns_of(self, x: Table, schema: Schema | None = None) -> "Policy":
        """`for_table`, but leaving any Series in its order."""
        if not self.columns and self.per is None:
            return self
        return self.with_amounts(self.amounts(x, schema), self.groups_in(x))

    def groups_in(self, x: Table) -> np.ndarray | None:
        return None if self.per is None else read_groups(x, self.group_columns)

    def amounts(
        self, x: Table, schema: Schema | None = None, *, fill: bool = False
    ) -> np.ndarray | None:
        """A table's `columns`, [rows, columns]; None if no cost names one.

        Args:
            fill: give a blank its column's median, with a warning, in place of refusing it.
        """
        return read_amounts(x, self._column_costs, schema, fill=fill) if self.columns else None

    def with_amounts(
        self, amounts: np.ndarray | None, groups: np.ndarray | None = None
    ) -> "Policy":
        """The policy for rows whose `columns`, and groups, have been read already."""
        if self.columns:
            _ = self.terms  # Worked out once, since the copy shares all that is cached.
        policy = copy.copy(self)
        vars(policy).update(_amounts=amounts, _groups=groups)
        vars(policy).pop("table", None)
        return policy

    def for_rows(self, index: pd.Index | None) -> "Policy":
        """The policy with each cost that is a Series in the order of these rows' labels."""
        if index is None or not self._series:
            return self
        return self._with_each_cost(
            lambda cost: aligned(cost, index, "a cost") if isinstance(cost, pd.Series) else cost
        )

    def _with_each_cost(self, change: Callable[[Any], Any]) -> "Policy":
        costs = _mapped(self.costs, change) if isinstance(self.costs, Mapping) else self.costs
        actions = self.actions and _mapped(self.actions, change)
        return replace(self, costs=costs, actions=actions)

    @cached_property
    def _cells(self) -> list[object]:
        costs = self.costs if isinstance(self.costs, Mapping) else {}
        return [*_leaves(costs), *_leaves(self.actions or {})]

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

    @property
    def group_columns(self) -> list[Hashable]:
        if self.per is None:
            return []
        return self.per if isinstance(self.per, list) else [self.per]

    @property
    def groups(self) -> np.ndarray | None:
        """For each row of its table, a key of the group whose capacity it shares."""
        if self.per is not None and self._groups is None:
            raise _needs_rows(self.group_columns)
        return self._groups

    @property
    def is_matrix(self) -> bool:
        """Whether it is no more than one cost matrix."""
        extras = (self.actions, self.capacity, self.prevalence, self.columns, self.is_per_row)
        return not any(extras)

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
                raise _needs_rows(self.columns)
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

    def mean_matrix(self, means: np.ndarray) -> CostMatrix:
        """The classes' costs, where each true class has these `columns`: [classes, columns]."""
        if not (isinstance(self.costs, Mapping) and any(map(column_cost, _leaves(self.costs)))):
            return self._matrix()
        count = len(self.classes)
        rows = self.with_amounts(means).table[np.arange(count), np.arange(count), :count]
        return CostMatrix(rows, classes=self.classes.tolist())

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
            raise _other_rows(rows, len(self.table))
        return self.table

    def __getitem__(self, rows: np.ndarray | slice) -> "Policy":
        """The policy for some of the rows that its costs are for."""
        amounts, groups = (None if a is None else a[rows] for a in (self._amounts, self._groups))
        if len(self.terms[0]) == 1:
            return self.with_amounts(amounts, groups)
        table, count = self.table[rows], len(self.classes)
        actions = {
            name: dict(zip(self.classes.tolist(), table[:, :, column].T, strict=True))
            for column, name in enumerate(self.actions or (), count)
        }
        known: dict[str, Any] = {"_classes": self.classes, "_amounts": None, "_groups": groups}
        return replace(self, costs=table[:, :, :count], actions=actions, **known)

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
        adjusted = checked * self.prior_ratios
        return np.asarray(adjusted / adjusted.sum(axis=-1, keepdims=True))

    @cached_property
    def prior_ratios(self) -> np.ndarray:
        """Each class's share now, over its share in training."""
        if not (prevalence := self.prevalence):
            return np.ones(len(self.classes))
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
        return self.cheapest(self.expected_costs(probabilities), self.groups)

    def cheapest(self, expected: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
        """`choose`, from the `expected_costs` and `groups` of one batch or of several joined."""
        if not self.capacity:
            return np.asarray(expected.argmin(axis=-1))
        return ration_by_group(np.atleast_2d(expected), self.limits, groups, self.fill)

    @cached_property
    def limits(self) -> dict[int, float]:
        """The capacities, by index into `answers`."""
        capacity = self.capacity or {}
        places = _positions(capacity, self.answers, "The capacities").tolist() if capacity else []
        if len(places) == len(self.answers):
            raise InputError("Leave one answer without a capacity.")
        return dict(zip(places, capacity.values(), strict=True))

    def decide(self, probabilities: ArrayLike, x: Table | None = None) -> np.ndarray:
        """Each row's answer: a label, or the name of an action.

        Args:
            x: the rows, if the policy names any of their columns.
        """
        policy = self if x is None else self.for_table(x)
        if x is not None and isinstance(probabilities, pd.DataFrame):
            probabilities = aligned(probabilities, row_index(x), "the probabilities")
        return np.asarray(self.answers[policy.choose(probabilities)])

    @property
    def usual_answer(self) -> int:
        """What rows get with no model: the largest class, or else the least costly to miss."""
        if self._class_totals is None:
            return int(np.ptp(self.terms[0][0], axis=1).argmin())
        return int((self._class_totals * self.prior_ratios).argmax())

    def check(self) -> None:
        """Refuse names that are not those of the classes, before any long work."""
        _ = self.terms, self.limits, self.prior_ratios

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

    def remarks(self) -> list[str]:
        """A sentence for each capacity and prevalence."""
        groups = self.group_columns
        per = f"of each day or value of {listing(groups)}" if groups else "of a batch"
        bound = "Exactly" if self.fill else "At most"
        limits = [
            f"{bound} {f'{100 * limit:g}%' if isinstance(limit, float) else f'{limit:,}'} of the "
            f"rows {per} get {listing([name])}."
            for name, limit in (self.capacity or {}).items()
        ]
        shares = (self.prevalence or {}).items()
        return limits + [f"{listing([k])} is taken to be {100 * v:g}% of rows." for k, v in shares]

    def get_config(self) -> dict[str, Any]:
        """Plain JSON. Dicts become lists of pairs, since their keys need not be text."""
        if self.is_per_row or any(np.ndim(cell) for cell in self._cells):  # type: ignore[arg-type]
            raise InputError(
                "A cost for each row holds for one batch, so a model cannot keep it. Put it in "
                'a column, and name that: {"fraud": {"ok": "amount"}, ...}.'
            )
        costs = self.costs
        if not (isinstance(costs, Mapping) and any(map(column_cost, _leaves(costs)))):
            costs = as_costs(costs)
        config = {name: _as_pairs(getattr(self, name)) for name in _PAIRED}
        return config | {
            "costs": costs.get_config() if isinstance(costs, CostMatrix) else _as_pairs(costs),
            "per": list(map(as_text, self.group_columns)) or None,
            "fill": bool(self.fill),
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Policy":
        costs = config["costs"]
        return cls(
            CostMatrix.from_config(costs) if isinstance(costs, Mapping) else _from_pairs(costs),
            per=config["per"],
            fill=config["fill"],
            **{name: _from_pairs(config[name]) for name in _PAIRED},
        )


_PAIRED = ("actions", "capacity", "prevalence")


def as_policy(costs: Costs | Policy) -> Policy:
    return costs if isinstance(costs, Policy) else Policy(costs)


def lasting(costs: Costs | Policy) -> CostMatrix | str | Policy:
    """Costs as a model keeps them: a preset's name, a matrix, or a policy that is more than one."""
    policy = as_policy(costs)
    return as_costs(policy.costs) if policy.is_matrix else Policy.from_config(policy.get_config())


def _as_pairs(value: object) -> Any:
    if isinstance(value, Mapping):
        return [[_as_pairs(name), _as_pairs(own)] for name, own in value.items()]
    return value.item() if isinstance(value, np.generic) else value


def _from_pairs(value: object) -> Any:
    return {name: _from_pairs(own) for name, own in value} if isinstance(value, list) else value


def decide(
    probabilities: ArrayLike,
    costs: Costs | Policy,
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
    policy = as_policy(costs).but(actions=actions, capacity=capacity, fill=fill or None)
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


def _leaves(costs: object) -> list[object]:
    if isinstance(costs, Mapping):
        return [leaf for cost in costs.values() for leaf in _leaves(cost)]
    return [costs]


def _mapped(costs: object, change: Callable[[Any], Any]) -> Any:
    if isinstance(costs, Mapping):
        return {name: _mapped(cost, change) for name, cost in costs.items()}
    return change(costs)


def _needs_rows(columns: list[Any]) -> InputError:
    return InputError(
        f"The policy reads {listing(columns)}, so it needs the rows too: "
        "use policy.decide(probabilities, x) or policy.for_table(x)."
    )


def _other_rows(rows: int, costs: int) -> InputError:
    return InputError(f"A cost must be one number or one for each of {rows:,} rows; got {costs:,}.")


def _positions(by_name: Mapping[Any, Any], names: np.ndarray, what: str) -> np.ndarray:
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
