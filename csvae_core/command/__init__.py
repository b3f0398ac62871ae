"""The `keras-csvae` command. Help and usage errors import nothing that is slow to load."""

import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from csvae_core.command.notices import only_our_logs
from csvae_core.command.parser import USER_ERROR, build_parser
from csvae_core.command.signals import Terminated, stopping_cleanly
from csvae_core.terminal import say

INTERRUPTED, BROKEN_PIPE = 130, 141
_SIGNALLED = 128  # Shells add this to the number of the signal that ended a process.
# The module whose function of that name runs a command. It is loaded only then.
_HOMES = {
    "costs": "csvae_core.command.costs",
    "describe": "csvae_core.command.describe",
    "predict": "csvae_core.command.predict",
    "page": "csvae_core.command.page",
    "demo": "keras_csvae.commands.demo",
    **dict.fromkeys(["fit", "evaluate", "tune"], "keras_csvae.commands.train"),
    **dict.fromkeys(["generate", "export", "monitor"], "keras_csvae.commands.use"),
}


def _say(kind: str, message: object) -> None:
    say(f"keras-csvae: {kind}: {' '.join(str(message).split())}")


@contextmanager
def _notes_said(said: set[str]) -> Iterator[None]:
    """Show each warning about the data once, and no other warning."""
    from csvae_core.errors import DataWarning

    def note(message: Warning | str, category: type[Warning], *place: object) -> None:
        if issubclass(category, DataWarning) and str(message) not in said:
            said.add(str(message))
            _say("note", message)

    with warnings.catch_warnings(action="always", category=DataWarning):
        warnings.showwarning = note  # type: ignore[assignment]
        yield


def _run(arguments: Namespace) -> int:
    from csvae_core.command.checks import check_files
    from csvae_core.command.loading import import_quietly
    from csvae_core.errors import DivergedError, ExportError, InputError

    said: set[str] = set()
    try:
        with _notes_said(said):
            check_files(arguments)
        home = import_quietly(_HOMES[arguments.command], f"The command {arguments.command!r}")
        command: Callable[[Namespace], int | None] = getattr(home, arguments.command)
        with _notes_said(said):
            status = command(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has all it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except (InputError, DivergedError, ExportError, OSError) as error:
        _say("error", error)
        return USER_ERROR
    return status or 0


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    if hasattr(sys.stdout, "reconfigure"):  # Results are UTF-8 whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")
    try:
        with stopping_cleanly(), only_our_logs():
            return _run(arguments)
    except KeyboardInterrupt as stop:
        _say("stopped", "interrupted; older files are as they were.")
        return _SIGNALLED + stop.number if isinstance(stop, Terminated) else INTERRUPTED
