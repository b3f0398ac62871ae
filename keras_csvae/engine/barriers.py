"""Limits on how XLA rearranges a trained model. Training and exported graphs have none."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from keras_csvae import internals
from keras_csvae.engine.backend import Tensor

_are_raised: ContextVar[bool] = ContextVar("barriers", default=False)


@contextmanager
def raised() -> Iterator[None]:
    """Let `barrier` act, while a program is traced for XLA."""
    token = _are_raised.set(True)
    try:
        yield
    finally:
        _are_raised.reset(token)


def barrier(x: Tensor) -> Tensor:
    """`x`, computed once and on its own, where XLA would fold it into each of its uses."""
    return internals.optimization_barrier(x) if _are_raised.get() else x
