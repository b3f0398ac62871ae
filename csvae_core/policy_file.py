"""Reading a whole policy from a costs file."""

import re
from typing import Any

import numpy as np
import pandas as pd

from csvae_core.column_costs import column_cost
from csvae_core.costs import LEVELS, CostMatrix, Grid, is_price, matrix_of
from csvae_core.errors import InputError, listing, warn
from csvae_core.tables import parse
from csvae_core.tables.text import as_text, find_names, fold

_CAPACITY = re.compile(r"(?P<filled>filled )?capacity(?: per (?P<per>.+))?", re.IGNORECASE)
_ACTION = re.compile(r"action[:\s]\s*(?P<name>.+)", re.IGNORECASE)
_THOUSANDS = re.compile(r"(?<![\d.])[1-9]\d{0,2}\.\d{3}(?!\d)")
_PREVALENCE = "prevalence"


def policy_arguments(grid: pd.DataFrame, alpha: float, low: float) -> dict[str, Any]:
    """The arguments of `Policy`, from a grid with true classes as rows and answers as columns."""
    arguments: dict[str, Any] = {}
    is_class = np.array([at is not None for at in find_names(grid.index, grid.columns.tolist())])
    heads = [_CAPACITY.fullmatch(" ".join(as_text(name).split())) for name in grid.index]
    is_capacity = ~is_class & np.array(list(map(bool, heads)))
    if is_capacity.sum() > 1:
        raise InputError("Give every capacity in one row.")
    capacities, grid = grid[is_capacity], grid[~is_capacity]
    places = find_names(grid.columns, grid.index.tolist())
    others = [name for name, at in zip(grid.columns, places, strict=True) if at is None]
    square, answers = grid.drop(columns=others), {name: name for name in grid if name not in others}
    for name in others:
        if action := _ACTION.fullmatch(as_text(name).strip()):
            answers[name] = action["name"]
            arguments.setdefault("actions", {})[action["name"]] = _filled(grid[name])
        elif fold(name) == _PREVALENCE:
            arguments["prevalence"] = _filled(grid[name])
        elif any(map(is_price, [*grid[name], *capacities[name]])):
            raise InputError(
                f"Costs must be square, with the same classes as rows and as columns. The rows are "
                f"{listing(grid.index)}, and there is a column {name!r}. If that is an answer but "
                f"no class, head it 'action {name}'."
            )
        elif all(map(_is_formula, grid[name])):
            warn(f"Column {name!r} of the costs was taken for remarks, not for 'action {name}'.")
    _refuse_doubtful_points(grid)
    cells = square.to_numpy().ravel()
    # Among levels, another word is a slip and not a column.
    if any(map(column_cost, cells)) and not any(fold(cell) in LEVELS for cell in cells):
        arguments["costs"] = _with_columns(square)
    else:
        arguments["costs"] = matrix_of(square, alpha, low)
    if is_capacity.any():
        head = heads[is_capacity.argmax()]
        assert head is not None
        limits = capacities.iloc[0][list(answers)].dropna().items()
        arguments["capacity"] = {
            answers[name]: limit_from(cell, f"The capacity of {name!r}")
            for name, cell in limits
            if not parse.is_blank(as_text(cell))
        }
        arguments |= {"fill": bool(head["filled"]), "per": head["per"]}
    return arguments


def limit_from(cell: object, what: str) -> float:
    """A count such as 100 or 1.00, or a share such as 0.05 or 5%."""
    text = as_text(cell).strip()
    readings = {parse.number(text, mark) for mark in ".,"} - {None}
    if len(readings) > 1:
        raise InputError(
            f"{what} is {text!r}, whose separator may mark either decimals or thousands. Write a "
            "count as 1000, and a share as 5%."
        )
    value = next(iter(readings), None)
    if value is None or not np.isfinite(value):
        raise InputError(f"{what} needs a number, not {text!r}.")
    return int(value) if value.is_integer() and "%" not in text else value


def _is_formula(cell: object) -> bool:
    """Whether it is more likely a cost than a remark."""
    cost = column_cost(cell)
    return cost is not None and (cost.column != cost.text or cost.text.isidentifier())


def _refuse_doubtful_points(grid: pd.DataFrame) -> None:
    """Where cells are parted by semicolons, a point may stand between thousands."""
    costs = filter(None, map(column_cost, grid.to_numpy().ravel()))
    for cost in costs if grid.attrs.get("delimiter") == ";" else ():
        if _THOUSANDS.search(cost.text.replace(cost.column, "")):
            raise InputError(
                f"The point in {cost.text!r} may mark either decimals or thousands. Write 1.5 or "
                "1500."
            )


def _filled(cells: pd.Series) -> dict[object, float | str]:
    """By class, the cells that are not blank: numbers, or the text of a column's cost."""
    is_column = np.array([column_cost(cell) is not None for cell in cells])
    numbers = parse.numbers(cells.mask(is_column))
    return {
        name: cell if named else float(number)
        for name, cell, number, named in zip(cells.index, cells, numbers, is_column, strict=True)
        if named or not np.isnan(number)
    }


def _with_columns(square: pd.DataFrame) -> Grid:
    is_column = square.map(lambda cell: column_cost(cell) is not None)
    numbers = CostMatrix(square.astype(object).mask(is_column, "0")).to_frame()
    classes = numbers.index.tolist()
    rows, columns = (find_names(classes, names.tolist()) for names in square.axes)
    cells = np.where(is_column.iloc[rows, columns], square.iloc[rows, columns], numbers)
    return {
        true: dict(zip(classes, row, strict=True))
        for true, row in zip(classes, cells.tolist(), strict=True)
    }
