"""Turning arguments into costs, paths and numbers."""

import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd

from csvae_core.costs import PRESETS, CostMatrix
from csvae_core.errors import InputError
from csvae_core.files import check_destination
from csvae_core.tables import parse
from csvae_core.tables.frames import take_column
from csvae_core.tables.labels import class_indices


def say(message: str) -> None:
    print(message, file=sys.stderr)


def check_outputs(arguments: Namespace, *names: str) -> None:
    """Before any long work: can the results be written, and would they replace an input?"""
    if getattr(arguments, "output", None) == "-":
        raise InputError("-o needs a file name. Leave it out for standard output.")
    inputs = [getattr(arguments, name, None) for name in ("data", "model", "costs", "compact")]
    taken = [Path(path).resolve() for path in inputs if path and Path(path).exists()]
    for path in filter(None, (getattr(arguments, name) for name in names)):
        target = check_destination(path, folder=getattr(arguments, "format", "") == "saved_model")
        if target in taken:
            raise InputError(
                f"{path} is already an input or output of this command. Choose another name."
            )
        taken.append(target)


def read_costs(arguments: Namespace) -> CostMatrix | str | None:
    """The --costs argument as a matrix or a preset; None if it was left out."""
    if arguments.costs is None or (
        arguments.costs in PRESETS and not Path(arguments.costs).exists()
    ):
        return arguments.costs
    return CostMatrix.from_file(
        arguments.costs, alpha=arguments.level_step, low=arguments.level_low
    )


def with_row_costs(
    costs: CostMatrix, row_costs: list[list[str]], frame: pd.DataFrame
) -> np.ndarray:
    """The matrix as [rows or 1, true, answer], with each --row-cost cell taken from its column."""
    if not row_costs:
        return costs.values[None]
    table = np.tile(costs.values, (len(frame), 1, 1))
    columns = [take_column(frame, name)[1] for *_, name in row_costs]
    mark = parse.decimal_mark(columns)
    for (true, answer, _), cells in zip(row_costs, columns, strict=True):
        values = parse.numbers(cells, mark)
        if not np.isfinite(values).all():
            raise InputError(
                f"Column {cells.name!r}, row "
                f"{cells.index[np.isfinite(values).argmin()]}, has no cost."
            )
        row, column = class_indices([true, answer], costs.classes, "The --row-cost arguments")
        table[:, row, column] = values
    return table


def amount(option: str, text: str) -> float:
    """A count such as 100, or a number such as 0.05 or 5%."""
    value = parse.number(text)
    if value is None or not np.isfinite(value):
        raise InputError(f"{option} needs a number, not {text!r}.")
    return int(text) if text.isdecimal() else value
