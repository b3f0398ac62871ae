"""Stopping on a signal by way of an exception, so that drafts and scratch folders are removed."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

from csvae_core import interrupts


class Terminated(KeyboardInterrupt):
    """The process was told to end. Whatever cleans up after Ctrl-C does so after this."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """Raise `Terminated` on SIGTERM or SIGHUP, and let no finalizer swallow an interrupt."""
    usual_hook = sys.unraisablehook

    def terminate(number: int, frame: FrameType | None) -> None:
        raise Terminated(number)

    def unraisable(report: "sys.UnraisableHookArgs") -> None:
        # Python drops an exception raised in `__del__` or a garbage collector's callback, and
        # one raised here too. A profile function can raise it from the next call instead.
        interrupt = report.exc_value

        def raise_again(frame: FrameType, event: str, argument: object) -> None:
            # At the start of `__exit__`, the exception would skip the very cleaning up.
            if interrupt and event == "c_call" and frame.f_code.co_name != "__exit__":
                raise interrupt  # This also removes the profile function.

        if isinstance(interrupt, KeyboardInterrupt):
            sys.setprofile(raise_again)
        else:
            usual_hook(report)

    with ExitStack() as stack:
        stack.enter_context(interrupts.remembered())  # For finalizers that catch everything.
        if threading.current_thread() is threading.main_thread():
            for number in signal.Signals:
                # A signal that is ignored, as under `nohup`, stays so.
                wanted = number.name in ("SIGTERM", "SIGHUP")
                if wanted and signal.getsignal(number) == signal.SIG_DFL:
                    stack.callback(signal.signal, number, signal.signal(number, terminate))
        stack.callback(setattr, sys, "unraisablehook", usual_hook)
        sys.unraisablehook = unraisable
        yield
