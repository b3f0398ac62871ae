"""Turning arguments into costs, paths and numbers."""

import os
import stat
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from csvae_core.command.parser import DECLARED_KINDS
from csvae_core.costs import PRESETS, CostMatrix
from csvae_core.errors import InputError
from csvae_core.files import check_destination
from csvae_core.tables import parse
from csvae_core.tables.frames import take_column
from csvae_core.tables.labels import class_indices
from csvae_core.tables.read import TableFile
from csvae_core.tables.write import writer_for

# A model or a page written under such a name is a slip, and would replace a table or a model.
_OTHER_ENDINGS = (".csv", ".tsv", ".gz", ".parquet", ".pq", ".xlsx", ".xls", ".ods", ".keras")


def reading_options(arguments: Namespace) -> dict[str, Any]:
    """The options of `read_table` that were given for DATA."""
    names = ("encoding", "sep", "sheet", "header", "date_order")
    return {name: getattr(arguments, name) for name in names}


def data_file(arguments: Namespace) -> TableFile:
    return TableFile(arguments.data, **reading_options(arguments))


def declared_kinds(arguments: Namespace) -> dict[str, str]:
    return {name: kind for kind in DECLARED_KINDS for name in getattr(arguments, kind)}


def check_outputs(arguments: Namespace, *names: str) -> None:
    """Before any long work: can the results be written, and would they replace an input?"""
    inputs = [getattr(arguments, name, None) for name in ("data", "model", "costs")]
    taken = {_identity(path) for path in inputs if path and (path == "-" or Path(path).exists())}
    for path in filter(None, (getattr(arguments, name) for name in names)):
        if path == "-":
            raise InputError("An output needs a file name. Leave -o out for standard output.")
        target = check_destination(path, folder=getattr(arguments, "format", "") == "saved_model")
        if _identity(path) in taken:
            raise InputError(
                f"{path} is already an input or output of this command. Choose another name."
            )
        if target.exists() and not target.stat().st_mode & stat.S_IWUSR:
            raise InputError(f"{path} is read-only. Choose another name.")
        taken.add(_identity(path))


def _identity(path: str) -> object:
    """What is equal for all names of one file: links, other letter case, or standard input."""
    try:
        found = os.fstat(sys.stdin.fileno()) if path == "-" else Path(path).stat()
    except OSError:
        return Path(path).resolve()
    return found.st_dev, found.st_ino


def check_table_ending(path: str | None) -> None:
    if path is not None:
        writer_for(path)


def check_other_ending(path: str | None, content: str) -> None:
    if path is not None and Path(path).suffix.lower() in _OTHER_ENDINGS:
        raise InputError(f"{path} would hold {content}, which its ending does not name. Change it.")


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
