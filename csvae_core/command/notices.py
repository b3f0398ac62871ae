"""Which log records a command shows: ours, once each, and none from the libraries under it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from csvae_core.terminal import say


class _SayOnce(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._said:
            self._said.add(message)
            say(message)


@contextmanager
def only_our_logs() -> Iterator[None]:
    """Enter this before the libraries are imported. It leaves logging as it found it."""
    # Python, absl and TensorFlow each print to standard error only if the root has no handler.
    root, silence = logging.getLogger(), logging.NullHandler()
    ours, shown = logging.getLogger("keras_csvae"), _SayOnce()
    level = ours.level
    root.addHandler(silence)
    ours.addHandler(shown)
    ours.setLevel(logging.INFO)
    try:
        yield
    finally:
        ours.setLevel(level)
        ours.removeHandler(shown)
        root.removeHandler(silence)
