"""The commands that use a saved model or a costs file."""

from argparse import Namespace
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from csvae_core.command.arguments import (
    amount,
    check_other_ending,
    check_outputs,
    check_table_ending,
    data_file,
    read_costs,
    with_row_costs,
)
from csvae_core.costs import resolve_costs
from csvae_core.errors import InputError
from csvae_core.policy import Policy
from csvae_core.progress import progress_bar
from csvae_core.schema import Schema
from csvae_core.tables.frames import find_columns, take_column
from csvae_core.tables.labels import typed_labels
from csvae_core.tables.write import write_table
from csvae_core.terminal import say, show
from keras_csvae.models.csvae import CSVAE
from keras_csvae.models.loading import load_model

_Scored = tuple[pd.DataFrame, np.ndarray, np.ndarray]  # Kept columns, probabilities and costs.


def predict(arguments: Namespace) -> None:
    check_outputs(arguments, "output")
    check_table_ending(arguments.output)
    model, file = load_model(arguments.model, compile=False), data_file(arguments)
    default = model.costs if arguments.row_cost else model.policy.costs
    costs = resolve_costs(read_costs(arguments) or default, model.classes, model.class_totals)
    actions, capacity, prevalence = (
        {name: amount(f"--{option}", text) for name, text in getattr(arguments, option)}
        for option in ("action", "capacity", "prevalence")
    )

    def scored() -> Iterator[_Scored]:
        with progress_bar(None, "row", shown=True) as bar:
            for frame in file.frames():
                kept = frame.iloc[:, find_columns(frame, arguments.keep)]
                table = with_row_costs(costs, arguments.row_cost, frame)
                yield (
                    kept,
                    model.predict(_features(arguments, frame, model.schema), verbose=0),
                    table,
                )
                bar.update(len(frame))

    def answered(kept: pd.DataFrame, probabilities: np.ndarray, table: np.ndarray) -> pd.DataFrame:
        policy = Policy(
            table, actions=actions, capacity=capacity, fill=arguments.fill, prevalence=prevalence
        ).for_classes(model.classes, model.class_totals)
        decisions = pd.Series(policy.decide(probabilities), name="decision")
        if actions:  # One type for the column, whichever answers a batch has.
            decisions = decisions.astype(str)
        corrected = policy.probabilities(probabilities).astype(np.float32)
        frame = pd.DataFrame(corrected, columns=[f"p_{name}" for name in model.classes])
        answers = pd.concat([decisions, frame], axis=1).set_axis(kept.index)
        return pd.concat([kept, answers], axis=1)

    batches: Iterable[_Scored] = scored()
    if capacity:  # The places are shared out over the whole file.
        kept, probabilities, tables = zip(*batches, strict=True)
        table = np.concatenate(tables) if arguments.row_cost else tables[0]
        batches = [(pd.concat(kept), np.concatenate(probabilities), table)]
    lines = _line_for_line(answered(*batch) for batch in batches)
    if arguments.row_numbers:
        lines = (frame.rename_axis("row").reset_index(allow_duplicates=True) for frame in lines)
    write_table(lines, arguments.output)


def _line_for_line(batches: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Put an empty row for each that the reader left out, so that the nth answer is row n's."""
    written = 0
    for answers in batches:
        last = answers.index[-1] if len(answers) else written
        if last - written > len(answers):
            nullable = answers.astype({"decision": object})  # Or integers would become floats.
            answers = nullable.reindex(pd.RangeIndex(written + 1, last + 1))
        yield answers
        written = last


def _features(arguments: Namespace, frame: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """Give the columns of a file with no header the names that they had in training."""
    if arguments.header is not False:
        return frame
    names = [column.name for column in schema.columns]
    if frame.shape[1] > len(names):
        if set(names) <= set(map(str, frame.columns)):  # It is laid out as the training file was.
            frame = frame[list(map(int, names))]
        elif frame.iloc[:, len(names) :].isna().all(axis=None):  # Each line ends in a separator.
            frame = frame.iloc[:, : len(names)]
    named = schema.named and frame.shape[1] == len(names)
    return frame.set_axis(names if named else range(frame.shape[1]), axis=1)


def generate(arguments: Namespace) -> None:
    check_outputs(arguments, "output")
    check_table_ending(arguments.output)
    model = load_model(arguments.model, compile=False)
    if not isinstance(model, CSVAE):
        raise InputError(f"{arguments.model} is not a csvae model, so it cannot generate rows.")
    write_table([model.generate(arguments.label, arguments.n, arguments.seed)], arguments.output)


def export(arguments: Namespace) -> None:
    from keras_csvae import export as exporting

    check_outputs(arguments, "output")
    check_other_ending(arguments.output, "an exported model")
    model = load_model(arguments.model, compile=False)
    typical = arguments.data and _features(arguments, data_file(arguments).read(), model.schema)
    exported = exporting.distil(model, typical) if arguments.data else model
    done = exporting.in_format(
        exported, arguments.output, arguments.format, part=arguments.part, text=not arguments.codes
    )
    say(
        f"Wrote {done.path} and {done.path}.json. On {done.probe_rows} probe rows it differs from "
        f"Python by at most {done.largest_difference:.1e}."
    )


def monitor(arguments: Namespace) -> int:
    from keras_csvae.evaluation.monitor import monitor as compare

    model = load_model(arguments.model, compile=False)
    frame, labels = data_file(arguments).read(), None
    if arguments.target is not None:
        frame, target = take_column(frame, arguments.target)
        labels = typed_labels(target)
    drift = compare(model, _features(arguments, frame, model.schema), labels)
    show(drift.to_json() if arguments.json else drift)
    return int(drift.drifted)
