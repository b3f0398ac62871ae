"""Mistakes in the names of files, which are found before Keras is loaded or any work is done."""

from argparse import Namespace
from pathlib import Path

from csvae_core.command.arguments import (
    check_other_ending,
    check_outputs,
    check_table_ending,
)
from csvae_core.costs import PRESETS
from csvae_core.errors import InputError, check_choice
from csvae_core.files import check_model_path

# The options that name a file to write.
_OUTPUTS = {
    "fit": ("output",),
    "evaluate": ("report", "predictions"),
    "tune": ("output", "plot"),
    "predict": ("output",),
    "generate": ("output",),
    "export": ("output",),
    "monitor": ("report",),
}
_TRAINING = ("fit", "evaluate", "tune")  # Their --model may name a kind of model.
_PLOT_ENDINGS = (".png", ".svg", ".pdf")


def check_files(arguments: Namespace) -> None:
    if arguments.command in _OUTPUTS:
        check_outputs(arguments, *_OUTPUTS[arguments.command])  # It also looks for DATA.
        _check_endings(arguments)
        _check_inputs(arguments)


def _check_endings(arguments: Namespace) -> None:
    command = arguments.command
    if command in ("fit", "tune"):
        check_model_path(arguments.output)
    elif command in ("predict", "generate"):
        check_table_ending(arguments.output)
    elif command == "export":
        check_other_ending(arguments.output, "an exported model")
    check_table_ending(getattr(arguments, "predictions", None))
    check_other_ending(getattr(arguments, "report", None), "an HTML page")
    if plot := getattr(arguments, "plot", None):
        check_choice("The ending of --plot", Path(plot).suffix.lower(), _PLOT_ENDINGS)


def _check_inputs(arguments: Namespace) -> None:
    model, costs = arguments.model, getattr(arguments, "costs", None)
    paths = [model] if arguments.command not in _TRAINING or model.endswith(".keras") else []
    paths += [costs] if costs not in (None, "-", *PRESETS) else []
    for path in paths:
        if not Path(path).exists():
            raise InputError(f"There is no file {path}.")
