"""Reading a whole policy from a costs file."""

import re
from typing import Any

import numpy as np
import pandas as pd

from csvae_core.column_costs import column_cost
from csvae_core.costs import LEVELS, CostMatrix, Grid, is_price, matrix_of
from csvae_core.errors import InputError, warn
from csvae_core.tables import parse
from csvae_core.tables.text import as_text, find_names, fold

_CAPACITY = re.compile(r"(?P<filled>filled )?capacity(?: per (?P<per>.+))?", re.IGNORECASE)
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
    square = grid.drop(columns=others)
    for name in others:
        column = grid[name]
        if fold(name) == _PREVALENCE:
            arguments["prevalence"] = _filled(column)
        elif any(map(_is_cost, column)):
            arguments.setdefault("actions", {})[name] = _filled(column)
        elif all(isinstance(cell, str) and cell.isidentifier() for cell in column):
            warn(
                f"Column {name!r} of the costs was taken for remarks. If it is an action whose "
                f"costs are columns, write them in backticks, as `{column.iloc[0]}`."
            )
    cells = square.to_numpy().ravel()
    # Among levels, another word is a slip and not a column.
    if any(map(column_cost, cells)) and not any(fold(cell) in LEVELS for cell in cells):
        arguments["costs"] = _with_columns(square)
    else:
        arguments["costs"] = matrix_of(square, alpha, low)
    if is_capacity.any():
        head, answers = heads[is_capacity.argmax()], [*square, *arguments.get("actions", ())]
        assert head is not None
        limits = capacities.iloc[0][answers].dropna().items()
        arguments["capacity"] = {
            name: limit_from(cell, f"The capacity of {name!r}")
            for name, cell in limits
            if not parse.is_blank(as_text(cell))
        }
        arguments |= {"fill": bool(head["filled"]), "per": head["per"]}
    return arguments


def limit_from(cell: object, what: str) -> float:
    """A count such as 100, or a number such as 0.05 or 5%."""
    text = as_text(cell).strip()
    readings = {parse.number(text, mark) for mark in ".,"} - {None}
    value = parse.number(text) if len(readings) > 1 else next(iter(readings), None)
    if value is None or not np.isfinite(value):
        raise InputError(f"{what} needs a number, not {text!r}.")
    return int(text) if text.isdecimal() else value


def _is_cost(cell: object) -> bool:
    return is_price(cell) or "`" in as_text(cell)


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
