"""From probabilities to decisions, by least expected cost."""

import copy
from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from csvae_core.capacity import check_limit, ration_by_group
from csvae_core.column_costs import read_groups
from csvae_core.costs import CostMatrix, Costs, as_costs, read_grid
from csvae_core.errors import InputError, check_number, listing
from csvae_core.files import PathLike
from csvae_core.policy_config import arguments_of, config_of
from csvae_core.policy_costs import Actions as Actions
from csvae_core.policy_costs import PolicyCosts, names_a_column, needs_rows, positions
from csvae_core.policy_file import policy_arguments
from csvae_core.schema import Schema
from csvae_core.tables.align import aligned, row_index
from csvae_core.tables.frames import Table
from csvae_core.tables.labels import class_indices
from csvae_core.tables.text import as_text


@dataclass(frozen=True, eq=False)
class Policy(PolicyCosts):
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

    _: KW_ONLY
    capacity: Mapping[Any, float] | None = None
    per: Hashable | list[Hashable] | None = None
    fill: bool = False
    prevalence: Mapping[Any, float] | None = None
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

    @property
    def group_columns(self) -> list[Hashable]:
        if self.per is None:
            return []
        return self.per if isinstance(self.per, list) else [self.per]

    @property
    def groups(self) -> np.ndarray | None:
        """For each row of its table, a key of the group whose capacity it shares."""
        if self.per is not None and self._groups is None:
            raise needs_rows(self.group_columns)
        return self._groups

    @property
    def is_matrix(self) -> bool:
        """Whether it is no more than one cost matrix."""
        extras = (self.actions, self.capacity, self.prevalence, self.columns, self.is_per_row)
        return not any(extras)

    def mean_matrix(self, means: np.ndarray) -> CostMatrix:
        """The classes' costs, where each true class has these `columns`: [classes, columns]."""
        if not names_a_column(self.costs):
            return self._matrix()
        count = len(self.classes)
        rows = self.with_amounts(means).table[np.arange(count), np.arange(count), :count]
        return CostMatrix(rows, classes=self.classes.tolist())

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
        named = positions(prevalence, self.classes, "The prevalences")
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
        places = positions(capacity, self.answers, "The capacities").tolist() if capacity else []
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
        """Plain JSON."""
        if self.is_per_row or any(np.ndim(cell) for cell in self._cells):  # type: ignore[arg-type]
            raise InputError(
                "A cost for each row holds for one batch, so a model cannot keep it. Put it in "
                'a column, and name that: {"fraud": {"ok": "amount"}, ...}.'
            )
        config = config_of(
            self.costs, actions=self.actions, capacity=self.capacity, prevalence=self.prevalence
        )
        per = list(map(as_text, self.group_columns)) or None
        return config | {"per": per, "fill": bool(self.fill)}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Policy":
        return cls(**arguments_of(config))


def as_policy(costs: Costs | Policy) -> Policy:
    return costs if isinstance(costs, Policy) else Policy(costs)


def lasting(costs: Costs | Policy) -> CostMatrix | str | Policy:
    """Costs as a model keeps them: a preset's name, a matrix, or a policy that is more than one."""
    policy = as_policy(costs)
    return as_costs(policy.costs) if policy.is_matrix else Policy.from_config(policy.get_config())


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
