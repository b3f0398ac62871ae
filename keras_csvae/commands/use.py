"""The commands that use a saved model or a costs file."""

from argparse import Namespace
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from csvae_core.command.arguments import amount, check_outputs, read_costs, say, with_row_costs
from csvae_core.costs import resolve_costs
from csvae_core.errors import InputError
from csvae_core.policy import Policy
from csvae_core.progress import progress_bar
from csvae_core.tables.frames import find_columns, take_column
from csvae_core.tables.labels import typed_labels
from csvae_core.tables.read import TableFile, read_table
from csvae_core.tables.write import write_csv
from keras_csvae.models.csvae import CSVAE
from keras_csvae.models.loading import load_model

_Scored = tuple[pd.DataFrame, np.ndarray, np.ndarray]  # Kept columns, probabilities and costs.


def predict(arguments: Namespace) -> None:
    check_outputs(arguments, "output")
    model, file = load_model(arguments.model, compile=False), TableFile(arguments.data)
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
                yield kept, model.predict(frame, verbose=0), table
                bar.update(len(frame))

    def answered(kept: pd.DataFrame, probabilities: np.ndarray, table: np.ndarray) -> pd.DataFrame:
        policy = Policy(
            table, actions=actions, capacity=capacity, fill=arguments.fill, prevalence=prevalence
        ).for_classes(model.classes, model.class_totals)
        decisions = pd.Series(policy.decide(probabilities), name="decision")
        corrected = policy.probabilities(probabilities).astype(np.float32)
        frame = pd.DataFrame(corrected, columns=[f"p_{name}" for name in model.classes])
        return pd.concat([kept.reset_index(drop=True), decisions, frame], axis=1)

    batches: Iterable[_Scored] = scored()
    if capacity:  # The places are shared out over the whole file.
        kept, probabilities, tables = zip(*batches, strict=True)
        table = np.concatenate(tables) if arguments.row_cost else tables[0]
        batches = [(pd.concat(kept), np.concatenate(probabilities), table)]
    write_csv((answered(*batch) for batch in batches), arguments.output)


def generate(arguments: Namespace) -> None:
    check_outputs(arguments, "output")
    model = load_model(arguments.model, compile=False)
    if not isinstance(model, CSVAE):
        raise InputError(f"{arguments.model} is not a csvae model, so it cannot generate rows.")
    write_csv([model.generate(arguments.label, arguments.n, arguments.seed)], arguments.output)


def export(arguments: Namespace) -> None:
    from keras_csvae import export as exporting

    check_outputs(arguments, "output")
    model = load_model(arguments.model, compile=False)
    exported = (
        exporting.distil(model, read_table(arguments.compact)) if arguments.compact else model
    )
    done = exporting.in_format(
        exported, arguments.output, arguments.format, part=arguments.part, text=not arguments.codes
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
