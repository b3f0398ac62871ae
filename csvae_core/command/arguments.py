"""Turning arguments into costs, paths and numbers."""

import os
import stat
import sys
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from csvae_core.column_costs import column_cost
from csvae_core.command.parser import DECLARED_KINDS
from csvae_core.costs import PRESETS
from csvae_core.errors import InputError
from csvae_core.files import check_destination
from csvae_core.policy import Policy
from csvae_core.policy_file import limit_from
from csvae_core.tables.labels import class_indices
from csvae_core.tables.paths import Listing
from csvae_core.tables.read import TableFile
from csvae_core.tables.text import find_names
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
    data = Listing(arguments.data) if getattr(arguments, "data", None) else None
    inputs = [getattr(arguments, name, None) for name in ("model", "costs")]
    inputs += map(str, data.paths if data else [])
    taken = {_identity(path) for path in inputs if path and (path == "-" or Path(path).exists())}
    for path in filter(None, (getattr(arguments, name) for name in names)):
        if path == "-":
            raise InputError("An output needs a file name. Leave -o out for standard output.")
        target = check_destination(path, folder=getattr(arguments, "format", "") == "saved_model")
        if _identity(path) in taken:
            raise InputError(
                f"{path} is already an input or output of this command. Choose another name."
            )
        if data and data.would_include(path):
            raise InputError(
                f"{path} would be read as a part of {data.name} the next time. Write it elsewhere."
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


def read_costs(arguments: Namespace) -> Policy | None:
    """The --costs argument; None if it was left out."""
    if arguments.costs is None:
        return None
    if arguments.costs in PRESETS and not Path(arguments.costs).exists():
        return Policy(arguments.costs)
    return Policy.from_file(arguments.costs, alpha=arguments.level_step, low=arguments.level_low)


def with_options(policy: Policy, arguments: Namespace) -> Policy:
    """A policy, with each part that an option gives in place of its own.

    With --row-cost, it must know its classes.
    """
    capacity, prevalence = (
        {name: limit_from(text, f"--{option}") for name, text in getattr(arguments, option)}
        for option in ("capacity", "prevalence")
    )
    return policy.but(
        costs=_with_row_costs(policy, arguments.row_cost) if arguments.row_cost else None,
        actions=_updated(policy.actions, dict(arguments.action)),
        capacity=_updated(policy.capacity, capacity),
        per=arguments.per or None,
        fill=arguments.fill or None,
        prevalence=prevalence or None,
    )


def _updated(old: Mapping[Any, Any] | None, new: Mapping[str, Any]) -> dict[Any, Any] | None:
    """An option speaks of one answer, and leaves the others as they were."""
    old = old or {}
    replaced = find_names(new, list(old))
    kept = {name: old[name] for place, name in enumerate(old) if place not in replaced}
    return {**kept, **new} if new else None


def _with_row_costs(policy: Policy, row_costs: list[list[str]]) -> dict[Any, dict[Any, Any]]:
    costs, classes = policy.as_dict(), policy.classes.tolist()
    for true, answer, name in row_costs:
        row, column = class_indices([true, answer], policy.classes, "The --row-cost arguments")
        costs[classes[row]][classes[column]] = name if column_cost(name) else f"`{name}`"
    return costs
