"""The commands that use a saved model or a costs file."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from keras_csvae.cli.arguments import amount, check_outputs, read_costs, say, with_row_costs
from keras_csvae.costs import resolve_costs
from keras_csvae.decisions import decide, with_prevalence
from keras_csvae.errors import InputError
from keras_csvae.models.saving import load_model
from keras_csvae.progress import progress_bar
from keras_csvae.tables.chunks import typed_labels
from keras_csvae.tables.frames import find_columns, take_column
from keras_csvae.tables.read import TableFile, read_table
from keras_csvae.tables.write import write_csv


def predict(arguments: Namespace) -> None:
    check_outputs(arguments, "output")
    model, file = load_model(arguments.model, compile=False), TableFile(arguments.data)
    totals = np.array(model.memory.class_totals)
    default = model.costs if arguments.row_cost else model.decision_costs
    costs = resolve_costs(read_costs(arguments) or default, model.classes, totals)
    actions, capacity, prevalence = (
        {name: amount(f"--{option}", text) for name, text in getattr(arguments, option)}
        for option in ("action", "capacity", "prevalence")
    )

    def scored() -> Iterator[tuple[pd.DataFrame, np.ndarray, np.ndarray]]:
        with progress_bar(None, "row", shown=True) as bar:
            for frame in file.frames():
                shares = model.predict(frame, verbose=0)
                if prevalence:
                    shares = with_prevalence(
                        shares, model.classes, totals / totals.sum(), prevalence
                    )
                kept = frame.iloc[:, find_columns(frame, arguments.keep)]
                yield kept, shares, with_row_costs(costs, arguments.row_cost, frame)
                bar.update(len(frame))

    def answered(kept: pd.DataFrame, shares: np.ndarray, table: np.ndarray) -> pd.DataFrame:
        decisions = decide(
            shares,
            table,
            classes=model.classes,
            actions=actions,
            capacity=capacity,
            fill=arguments.fill,
        )
        frame = pd.DataFrame(shares, columns=[f"p_{name}" for name in model.classes])
        return pd.concat(
            [kept.reset_index(drop=True), pd.Series(decisions, name="decision"), frame], axis=1
        )

    batches: Any = scored()
    if capacity:  # The places are shared out over the whole file.
        kept, shares, tables = zip(*batches, strict=True)
        batches = [
            (
                pd.concat(kept),
                np.concatenate(shares),
                np.concatenate(tables) if arguments.row_cost else tables[0],
            )
        ]
    write_csv((answered(*batch) for batch in batches), arguments.output)


def generate(arguments: Namespace) -> None:
    check_outputs(arguments, "output")
    model = load_model(arguments.model, compile=False)
    if not hasattr(model, "generate"):
        raise InputError(f"{arguments.model} is not a csvae model, so it cannot generate rows.")
    write_csv([model.generate(arguments.label, arguments.n, arguments.seed)], arguments.output)


def export(arguments: Namespace) -> None:
    from keras_csvae import export as exporting

    check_outputs(arguments, "output")
    model = load_model(arguments.model, compile=False)
    if arguments.compact:
        model = exporting.distil(model, read_table(arguments.compact))
    done = exporting.in_format(
        model, arguments.output, arguments.format, part=arguments.part, text=not arguments.codes
    )
    say(
        f"Wrote {done.path} and {done.path}.json. On {done.probe_rows} probe rows it differs from "
        f"Python by at most {done.largest_difference:.1e}."
    )


def monitor(arguments: Namespace) -> int:
    from keras_csvae.evaluation.monitor import monitor as compare

    model, frame, labels = (
        load_model(arguments.model, compile=False),
        read_table(arguments.data),
        None,
    )
    if arguments.target is not None:
        frame, target = take_column(frame, arguments.target)
        labels = typed_labels(target)
    drift = compare(model, frame, labels)
    print(drift.to_json() if arguments.json else drift)
    return int(drift.drifted)


def costs(arguments: Namespace) -> None:
    from keras_csvae.evaluation.preview import preview_costs

    if (arguments.data is None) != (arguments.target is None):
        raise InputError("Give DATA and --target together, or neither.")
    labels = arguments.data and typed_labels(
        take_column(read_table(arguments.data), arguments.target)[1]
    )
    print(
        "How probable a class must be before it can be the cheapest answer, and "
        "before it always is:"
    )
    print(
        preview_costs(read_costs(arguments), labels).to_string(
            float_format="{:.4g}".format, na_rep="never"
        )
    )
