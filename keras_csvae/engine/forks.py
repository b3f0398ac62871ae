"""A fork copies the backend's state but not its threads, so work in the child hangs or aborts."""

import os

from csvae_core.errors import ForkError
from keras_csvae import internals

_is_stranded = False


def refuse_stranded_child() -> None:
    """A child is sound only if its parent had not yet started the backend."""
    if _is_stranded:
        raise ForkError(
            "This process was forked from one that had already used TensorFlow or JAX, and "
            "neither survives a fork. Start workers with multiprocessing.get_context('spawn') or "
            "with joblib, or make and load models only after the fork (in Gunicorn, without "
            "--preload)."
        )


def _after_fork() -> None:
    global _is_stranded
    _is_stranded = internals.runtime_has_started()
    internals.abandon_sessions()


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_after_fork)
