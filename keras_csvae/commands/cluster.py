"""The options --jobs and --scheduler."""

import logging
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

import joblib

from csvae_core.errors import InputError
from csvae_core.tasks import Workers
from csvae_core.terminal import say
from keras_csvae.engine.backend import device_name
from keras_csvae.engine.sharing import gpu_count

_SECONDS_TO_CONNECT, _SECONDS_FOR_A_WORKER = 10, 600  # A batch queue may be slow to start one.
_log = logging.getLogger(__name__)


@contextmanager
def workers_of(arguments: Namespace) -> Iterator[None]:
    """Within the block, joblib's backend is the Dask cluster that was named, if one was."""
    if (address := arguments.scheduler) is None:
        if arguments.jobs is not None:
            _name_devices(arguments.jobs)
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
        _name_devices(None)
        yield


def _name_devices(jobs: int | None) -> None:
    """Workers' logs do not come here, so they are asked. That also has them load Keras."""
    with Workers(None, jobs, gpu_count) as workers:
        for name in workers.run([_device_name] * workers.count):
            _log.info("Device: %s.", name)


def _device_name(shared: None) -> str:
    return device_name()
