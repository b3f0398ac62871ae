"""What each command does. `keras_csvae_command` parses the arguments and reports errors."""

from argparse import Namespace
from importlib import import_module

_MODULES = {
    **dict.fromkeys(["fit", "evaluate", "tune"], "train"),
    **dict.fromkeys(["predict", "generate", "export", "monitor", "costs"], "use"),
    "demo": "demo",
}


def run(arguments: Namespace) -> int:
    module = import_module(f"{__name__}.{_MODULES[arguments.command]}")
    return getattr(module, arguments.command)(arguments) or 0
