"""The `describe` command: every guess about a file and its columns, before any training."""

from argparse import Namespace

import pandas as pd

from csvae_core.command.arguments import data_file, declared_kinds
from csvae_core.errors import listing
from csvae_core.schema import Schema
from csvae_core.tables.frames import take_column
from csvae_core.tables.labels import as_labels, class_indices, find_classes, typed_labels
from csvae_core.terminal import show

# How a date is stored, as days since 1970. Its span tells a reader more.
_DAY_COUNTS = ["low", "high", "whole", "offset", "unit", "never", "periods"]


def describe(arguments: Namespace) -> None:
    file = data_file(arguments)
    frame = file.read()
    # Each part is shown once it is known, since it may explain an error in the next.
    facts = {"file": file.name, **file.found, "rows": f"{len(frame):,}"}
    _show_facts(facts | {"columns": f"{frame.shape[1]:,}"})
    labels = None
    if arguments.target is not None:
        frame, target = take_column(frame, arguments.target)
        labels = as_labels(typed_labels(target))
        classes = find_classes(labels)
        counts = pd.Series(classes[class_indices(labels, classes)]).value_counts()
        show(f"\nThe classes in {target.name!r}:")
        _show_facts(
            {
                repr(name): f"{counts[name]:,} rows ({counts[name] / len(labels):.1%})"
                for name in classes.tolist()
            }
        )
    columns = Schema.infer(frame, declared_kinds(arguments), labels=labels).describe()
    for name, guesses in columns.astype(object).iterrows():
        if guesses["kind"] == "date" and _spelt(guesses["span"]):
            guesses = guesses.drop(_DAY_COUNTS)
        show(f"\n{name!r}: {guesses.pop('kind')}")
        known = {str(key).replace("_", " "): _spelt(value) for key, value in guesses.items()}
        _show_facts({f"  {key}": value for key, value in known.items() if value})


def _show_facts(facts: dict[str, str]) -> None:
    width = max(map(len, facts), default=0)
    for key, value in facts.items():
        show(f"{key:<{width}}  {value}")


def _spelt(value: object) -> str:
    if isinstance(value, list | tuple | dict):
        return listing(value)
    if pd.isna(value):
        return ""
    return f"{value:.10g}" if isinstance(value, float) else str(value)
