"""Stopping on a signal by way of an exception, so that drafts and scratch folders are removed."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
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
    """Raise `Terminated` on Ctrl-C, SIGTERM or SIGHUP, and let no finalizer swallow it."""
    usual_hook = sys.unraisablehook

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
        if threading.current_thread() is threading.main_thread():
            _handle_signals(stack)
        stack.callback(setattr, sys, "unraisablehook", usual_hook)
        sys.unraisablehook = unraisable
        yield


def _handle_signals(stack: ExitStack) -> None:
    """A signal that is ignored, as under `nohup`, or that the caller handles, stays as it is."""

    def terminate(number: int, frame: FrameType | None) -> None:
        raise Terminated(number)

    handler: Callable[[int, FrameType | None], object] | int | None = terminate
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, terminate))
        # Some finalizers catch everything. This handler notes what it raises, for any signal.
        stack.enter_context(interrupts.remembered())
        handler = signal.getsignal(signal.SIGINT)
    for number in signal.Signals:
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL:
            stack.callback(signal.signal, number, signal.signal(number, handler))
