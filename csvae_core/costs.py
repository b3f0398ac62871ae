"""What each mistake costs."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from csvae_core.errors import InputError, check_choice, check_number, listing
from csvae_core.files import PathLike
from csvae_core.tables import parse
from csvae_core.tables.align import aligned, row_index
from csvae_core.tables.labels import (
    as_labels,
    as_weights,
    class_indices,
    find_classes,
    typed_labels,
)
from csvae_core.tables.read import read_table
from csvae_core.tables.text import as_text, find_names, fold

if TYPE_CHECKING:
    from csvae_core.policy import Policy

# {true: {predicted: cost}}, a frame with true classes as rows, or a square array.
Grid: TypeAlias = Mapping[Any, Any] | pd.DataFrame | ArrayLike

PRESETS = ("balanced", "equal")
LEVELS = {"low": 0, "l": 0, "medium": 1, "m": 1, "high": 2, "h": 2}


class CostMatrix:
    """The cost of answering `predicted` when the truth is `true`, by class name.

    `values` is `{true: {predicted: cost}}`, a frame with true classes as rows, or a square array
    whose rows and columns follow `classes`. A right answer that is left out costs 0. An array
    without `classes` follows the sorted labels of whatever data it is used with.

    >>> costs = CostMatrix({"fraud": {"fine": 4}, "fine": {"fraud": 1}})
    >>> costs.decide([[0.9, 0.1], [0.7, 0.3]]).tolist()  # columns: fine, fraud
    ['fine', 'fraud']

    Attributes:
        classes: the class names, sorted.
        values: the costs, [true, predicted], in the order of `classes`.
    """

    def __init__(self, values: Grid, *, classes: Sequence[Any] | None = None) -> None:
        self.named = classes is not None or isinstance(values, Mapping | pd.DataFrame)
        self.classes, cells = _square(values, classes)
        delimiter = values.attrs.get("delimiter") if isinstance(values, pd.DataFrame) else None
        self.values = _numbers(self.classes, cells, delimiter)
        self.values.flags.writeable = False
        self._levels: np.ndarray | None = None

    @classmethod
    def from_levels(
        cls, levels: Grid, *, alpha: float, low: float = 1.0, classes: Sequence[Any] | None = None
    ) -> "CostMatrix":
        """Price "low", "medium" and "high" mistakes at low, low * alpha and low * alpha**2.

        `levels` is a grid of those words, or `{true: word}` for all of a class's mistakes.
        Right answers cost 0, also where the grid has the paper's 1 on its diagonal.
        """
        check_number("alpha", alpha, 1)
        check_number("low", low, 1e-12)
        if isinstance(levels, Mapping) and all(isinstance(v, str) for v in levels.values()):
            levels = {t: {p: word for p in levels if p != t} for t, word in levels.items()}
        names, cells = _square(levels, classes)
        powers = np.zeros(cells.shape)
        for (true, predicted), cell in np.ndenumerate(cells):
            if true != predicted and fold(cell) in LEVELS:
                powers[true, predicted] = LEVELS[fold(cell)]
            elif true != predicted or not (_is_empty(cell) or fold(cell) in ("0", "1")):
                wanted = "blank, 0 or 1" if true == predicted else "low, medium or high"
                raise InputError(f"{_cell(names, true, predicted)} must be {wanted}, not {cell!r}.")
        costs = cls(low * alpha**powers * (1 - np.eye(len(names))), classes=names.tolist())
        costs.named = classes is not None or isinstance(levels, Mapping | pd.DataFrame)
        costs._levels = powers
        return costs

    @classmethod
    def from_file(
        cls,
        path: PathLike,
        *,
        alpha: float = 2.0,
        low: float = 1.0,
        encoding: str | None = None,
        sep: str | None = None,
        sheet: str | None = None,
    ) -> "CostMatrix":
        """Read a grid with true classes down the first column and predicted ones across the top.

        Its cells are numbers, or level words that `alpha` and `low` price as in `from_levels`.
        The other options are those of `read_table`. `Policy.from_file` also reads costs that name
        a column, actions and capacities.
        """
        grid = read_grid(path, encoding=encoding, sep=sep, sheet=sheet)
        names = set(map(fold, grid.index))
        grid = grid[
            [name for name in grid if fold(name) in names or any(map(is_price, grid[name]))]
        ]
        try:
            return matrix_of(grid, alpha, low)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @classmethod
    def balanced(cls, y: Any, sample_weight: Any = None) -> "CostMatrix":
        """Price each class's errors by its rarity in `y`: mean cost is 1 - balanced accuracy."""
        labels = as_labels(y)
        weights = as_weights(aligned(sample_weight, row_index(y), "sample_weight"), len(labels))
        classes = find_classes(labels)
        totals = np.bincount(class_indices(labels, classes), weights)
        return resolve_costs("balanced", classes, totals)

    @classmethod
    def equal(cls, classes: Any) -> "CostMatrix":
        """Price every mistake at 1: mean cost is the error rate."""
        names = find_classes(classes)
        return cls(1 - np.eye(len(names)), classes=names.tolist())

    @property
    def levels(self) -> np.ndarray:
        """How grave each mistake is, from 0 to 2: its level, or its log cost spread over 0 to 2."""
        if self._levels is not None:
            return self._levels
        regret = self.values - np.diag(self.values)[:, None]
        logs = np.log(regret[regret > 0])
        levels = np.zeros_like(regret)
        if len(logs) and np.ptp(logs) > 1e-9:
            levels[regret > 0] = 2 * (logs - logs.min()) / np.ptp(logs)
        return levels

    def for_classes(self, classes: Any) -> "CostMatrix":
        """The same costs under the data's own class names, which must be the same set."""
        wanted, own = np.sort(classes).tolist(), self.classes.tolist()
        if self.named and repr(wanted) == repr(own):  # By spelling, since True == 1.
            return self
        if not self.named and len(wanted) != len(own):
            raise InputError(
                f"The costs are for {len(own)} classes; the data has {listing(wanted)}."
            )
        found = find_names(wanted, own) if self.named else list(range(len(own)))
        missing = [name for name, index in zip(wanted, found, strict=True) if index is None]
        unknown = [name for index, name in enumerate(own) if index not in found]
        if missing or unknown:
            faults = [f"leave out class {listing(missing)}"] * bool(missing)
            faults += [f"name {listing(unknown)}, which no row has"] * bool(unknown)
            raise InputError(
                f"The costs {' and '.join(faults)}. The classes are {listing(wanted)}."
            )
        order = np.ix_(np.array(found), np.array(found))
        costs = CostMatrix(self.values[order], classes=wanted)
        costs._levels = None if self._levels is None else self._levels[order]
        return costs

    def expected(self, probabilities: ArrayLike) -> np.ndarray:
        """Each answer's expected cost, [rows, classes]. A frame's columns are matched by name."""
        return self._policy().expected_costs(probabilities)

    def decide(self, probabilities: ArrayLike) -> np.ndarray:
        """The label of least expected cost for each row; a tie goes to the first class."""
        return self._policy().decide(probabilities)

    def _policy(self) -> "Policy":
        from csvae_core.policy import Policy  # It is built on this module.

        return Policy(self)

    def mean_cost(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> float:
        index = row_index(y_true, y_pred)
        true, predicted = as_labels(y_true), as_labels(aligned(y_pred, index, "y_pred"))
        sample_weight = aligned(sample_weight, index, "sample_weight")
        if len(true) != len(predicted):
            raise InputError(f"y_true has {len(true):,} rows and y_pred has {len(predicted):,}.")
        costs = self if self.named else self._for_labels(np.concatenate([true, predicted]))
        paid = costs.values[
            class_indices(true, costs.classes), class_indices(predicted, costs.classes)
        ]
        return float(np.average(paid, weights=as_weights(sample_weight, len(paid))))

    def _for_labels(self, labels: np.ndarray) -> "CostMatrix":
        if labels.dtype.kind == "b":
            return self.for_classes(np.array([False, True]))
        positional = set(labels.tolist()) <= set(self.classes.tolist())
        return self if positional else self.for_classes(find_classes(labels))

    def to_frame(self) -> pd.DataFrame:
        true, predicted = (
            pd.Index(self.classes, name="true"),
            pd.Index(self.classes, name="predicted"),
        )
        return pd.DataFrame(self.values, index=true, columns=predicted)

    def get_config(self) -> dict[str, Any]:
        return {
            "values": self.values.tolist(),
            "classes": self.classes.tolist() if self.named else None,
            "levels": None if self._levels is None else self._levels.tolist(),
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "CostMatrix":
        costs = cls(config["values"], classes=config["classes"])
        costs._levels = None if config["levels"] is None else np.array(config["levels"])
        return costs

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CostMatrix) and self.get_config() == other.get_config()

    def __hash__(self) -> int:
        return hash(self.values.tobytes())

    def __repr__(self) -> str:
        classes = f", classes={self.classes.tolist()}" if self.named else ""
        return f"CostMatrix({self.values.tolist()}{classes})"


Costs: TypeAlias = CostMatrix | Grid | str  # A string is the name of a preset.


def read_grid(path: PathLike, **options: Any) -> pd.DataFrame:
    """A costs file's cells, with its true classes as the index."""
    table = read_table(path, header=True, **options)
    # The true classes are in the column whose cells repeat the header; as a rule the first.
    headers = set(map(fold, table.columns))
    side = max(table, key=lambda name: len(set(map(fold, table[name])) & headers - {fold(name)}))
    return table.drop(columns=side).set_axis(typed_labels(table[side]).fillna("").tolist())


def matrix_of(grid: pd.DataFrame, alpha: float, low: float) -> CostMatrix:
    """From a grid of numbers or of level words."""
    if any(fold(cell) in LEVELS for cell in grid.to_numpy().ravel()):
        return CostMatrix.from_levels(grid, alpha=alpha, low=low)
    return CostMatrix(grid)


def as_costs(costs: Costs) -> CostMatrix | str:
    """A `CostMatrix`, or the name of a preset that waits for the data."""
    if isinstance(costs, str):
        check_choice("costs, unless a matrix or CostMatrix.from_file(path),", costs, PRESETS)
        return costs
    return costs if isinstance(costs, CostMatrix) else CostMatrix(costs)


def resolve_costs(costs: Costs, classes: np.ndarray, totals: np.ndarray) -> CostMatrix:
    """The matrix for data whose sorted `classes` have these total weights."""
    costs = as_costs(costs)
    if isinstance(costs, CostMatrix):
        return costs.for_classes(classes)
    if costs == "equal":
        return CostMatrix.equal(classes)
    totals = np.where(totals > 0, totals, totals[totals > 0].min())
    miss = totals.sum() / (len(classes) * totals)
    return CostMatrix(miss[:, None] * (1 - np.eye(len(classes))), classes=classes.tolist())


def _square(values: Grid, classes: Sequence[Any] | None) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and the cells as given, in that order."""
    if isinstance(values, pd.DataFrame):
        rows, columns, cells = (
            values.index.tolist(),
            values.columns.tolist(),
            values.to_numpy(object),
        )
    elif isinstance(values, Mapping):
        if not all(isinstance(row, Mapping) for row in values.values()):
            raise InputError("A dict of costs has the form {true: {predicted: cost}}.")
        rows = list(values)
        columns = list(dict.fromkeys([*rows, *(name for row in values.values() for name in row)]))
        cells = np.array([[values[t].get(p) for p in columns] for t in rows], dtype=object)
    else:
        cells = np.array(values, dtype=object)
        if cells.ndim != 2 or cells.shape[0] != cells.shape[1]:
            raise InputError(f"Costs must be a square matrix; got shape {cells.shape}.")
        rows = columns = list(range(len(cells)) if classes is None else classes)
        if len(rows) != len(cells):
            raise InputError(f"The costs have {len(cells)} rows for the classes {listing(rows)}.")
    for names in (rows, columns):
        texts = pd.Index([as_text(name) for name in names])
        if (texts == "").sum() > 1:
            raise InputError("Some costs have no class beside them. Name each row's true class.")
        if texts.has_duplicates:
            raise InputError(f"The costs list class {listing(texts[texts.duplicated()])} twice.")
    found = find_names(rows, columns)
    if None in found or len(rows) != len(columns):
        raise InputError(
            "Costs must be square, with the same classes as rows and as columns. "
            f"The rows are {listing(rows)}; the columns are {listing(columns)}."
        )
    if len(rows) < 2:
        raise InputError("Costs need at least two classes.")
    ordered = find_classes(np.array(rows, dtype=object))
    order = np.argsort(np.array(rows))
    return ordered, cells[order][:, np.array(found)[order]]


def _numbers(classes: np.ndarray, cells: np.ndarray, delimiter: str | None) -> np.ndarray:
    mark = _decimal_mark(classes, cells, delimiter)
    values = np.zeros(cells.shape)
    for (true, predicted), cell in np.ndenumerate(cells):
        if true == predicted and (cell is None or (_is_empty(cell) and not _is_nan(cell, cells))):
            continue
        value = parse.number(cell, mark) if isinstance(cell, str) else cell
        if not isinstance(value, int | float | np.number) or not abs(float(value)) < 1e30:
            found = "is missing" if cell is None else f"is {listing([cell])}"
            hint = " For level words, use CostMatrix.from_levels." * (fold(cell) in LEVELS)
            raise InputError(
                f"{_cell(classes, true, predicted)} {found}; it must be a finite number.{hint}"
            )
        values[true, predicted] = value
    return values


def _decimal_mark(classes: np.ndarray, cells: np.ndarray, delimiter: str | None) -> str:
    """The mark by which a column of data with the same text would be read."""
    is_text = np.array([[isinstance(cell, str) for cell in row] for row in cells])
    if not is_text.any():
        return "."
    texts = pd.Series(cells[is_text], classes[is_text.nonzero()[0]], name="costs")
    return parse.Notation.learn(texts, parse.Evidence([], delimiter)).mark or "."


def is_price(cell: Any) -> bool:
    """A column with no class's name and no such cell is a remark."""
    return fold(cell) in LEVELS or any(map(str.isdecimal, as_text(cell).lstrip(" -$€£(")[:1]))


def _is_empty(cell: Any) -> bool:
    return parse.is_blank(as_text(cell))


def _is_nan(cell: Any, cells: np.ndarray) -> bool:
    """A NaN among numbers is a fault; among text it is how pandas spells an empty cell."""
    return isinstance(cell, float) and str not in map(type, cells.ravel())


def _cell(classes: np.ndarray, true: int, predicted: int) -> str:
    return (
        f"The cost of true {listing([classes[true]])} predicted as {listing([classes[predicted]])}"
    )
