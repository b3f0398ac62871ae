"""The commands that use a saved Keras model."""

from argparse import Namespace
from pathlib import Path

from csvae_core.chunks import LabelledFile
from csvae_core.command.arguments import (
    data_file,
)
from csvae_core.command.parser import POLICY_OPTIONS
from csvae_core.command.predict import features_of, policy_of
from csvae_core.errors import InputError
from csvae_core.tables.write import write_table
from csvae_core.terminal import say, show
from keras_csvae.models.classifier import TableClassifier
from keras_csvae.models.csvae import CSVAE
from keras_csvae.models.loading import load_model


def _with_policy(arguments: Namespace) -> TableClassifier:
    """The saved model, under the policy that any options give it."""
    model = load_model(arguments.model, compile=False)
    if any(getattr(arguments, option) for option in POLICY_OPTIONS):
        model.policy = policy_of(arguments, model)
    return model


def generate(arguments: Namespace) -> None:
    model = load_model(arguments.model, compile=False)
    if not isinstance(model, CSVAE):
        raise InputError(f"{arguments.model} is not a csvae model, so it cannot generate rows.")
    write_table([model.generate(arguments.label, arguments.n, arguments.seed)], arguments.output)


def export(arguments: Namespace) -> None:
    from keras_csvae import export as exporting

    model = _with_policy(arguments)
    typical = arguments.data and features_of(arguments, data_file(arguments).read(), model.schema)
    exported = exporting.distil(model, typical) if arguments.data else model
    done = exporting.in_format(
        exported,
        arguments.output,
        arguments.format,
        part=arguments.part,
        text=not arguments.codes,
        inputs=arguments.inputs,
        costs_input={"matrix": True, None: False}.get(arguments.costs_input, "rows"),
    )
    say(
        f"Wrote {done.path} and {done.path}.json. On {done.probe_rows} probe rows it differs from "
        f"Python by at most {done.largest_difference:.1e}."
    )


def monitor(arguments: Namespace) -> int:
    from keras_csvae.evaluation.monitor import monitor as compare

    model = _with_policy(arguments)
    file = data_file(arguments)
    frame, labels = LabelledFile(file, arguments.target).read()
    drift = compare(model, features_of(arguments, frame, model.schema), labels)
    show(drift.to_json() if arguments.json else drift)
    if arguments.report:
        drift.to_html(
            arguments.report, data=file.listing.short_name, model=Path(arguments.model).name
        )
        say(f"Wrote {arguments.report}.")
    return int(drift.drifted)
