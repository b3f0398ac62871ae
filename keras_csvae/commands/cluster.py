"""The option --scheduler."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

import joblib

from csvae_core.errors import InputError
from csvae_core.terminal import say

_SECONDS_TO_CONNECT, _SECONDS_FOR_A_WORKER = 10, 600  # A batch queue may be slow to start one.


@contextmanager
def workers_of(arguments: Namespace) -> Iterator[None]:
    """Within the block, joblib's backend is the Dask cluster that was named, if one was."""
    if (address := arguments.scheduler) is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask. Install keras-csvae's `dask` extra.") from None
    try:
        client = Client(address, timeout=_SECONDS_TO_CONNECT)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from None
    with client, joblib.parallel_config(backend="dask"):
        if not client.nthreads():
            say(f"Waiting for a worker to join {address}.")
            client.wait_for_workers(1, _SECONDS_FOR_A_WORKER)
        threads = client.nthreads()
        say(f"Workers at {address}: {len(threads):,}, with {sum(threads.values()):,} threads.")
        yield
