"""Seeing to it that a Ctrl-C is not lost.

Python raises `KeyboardInterrupt` in whatever code is running, and drops it if that is a finalizer.
TensorFlow's graphs have many, which run at any garbage collection, and one of them hides every
exception even from `sys.unraisablehook`. So the interrupt is noted where it starts.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_raised: list[BaseException] = []  # By the handler, within the blocks that are open.


@contextmanager
def remembered() -> Iterator[None]:
    """If a Ctrl-C in this block is dropped, raise it at the next `raise_dropped` or at the end."""
    previous = signal.getsignal(signal.SIGINT) if _in_main_thread() else None
    if not callable(previous):
        yield
        return
    raise_dropped()
    is_open = True

    def handler(number: int, frame: FrameType | None) -> None:
        try:
            previous(number, frame)
        except BaseException as interrupt:
            if is_open:
                _raised.append(interrupt)
            raise

    try:
        signal.signal(signal.SIGINT, handler)
        yield
        raise_dropped()
    finally:
        is_open = False
        _raised.clear()
        if signal.getsignal(signal.SIGINT) is handler:  # Else a callback has set its own.
            signal.signal(signal.SIGINT, previous)


def raise_dropped() -> None:
    if _raised and _in_main_thread():
        raise _raised.pop()


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
