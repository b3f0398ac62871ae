"""Tasks on the cluster behind joblib's Dask backend.

They go straight to that backend's client, since `joblib.Parallel` there waits for ever on a task
that kills its workers, loses the table with the worker that held it, and does not use a cluster
of one thread, which is what one GPU is.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from uuid import uuid4

import numpy as np
from distributed import Client, KilledWorker, Scheduler, as_completed, get_client, get_worker

from csvae_core.tasks import parcels

_PREFIX = "keras-csvae"
_TASKS_A_THREAD = 2  # One to run and one waiting, so that no worker waits for this process.


def is_worker() -> bool:
    """Whether this is itself a task, which would hold a thread while it waited for others."""
    with suppress(ValueError):
        return get_worker() is not None
    return False


class DaskPool:
    """The scheduler holds the shared object, and a worker fetches it for its first task.

    So no worker's death can lose it, and a worker may join at any time.

    Args:
        options: for `Client.submit`, such as `resources`.
    """

    def __init__(self, client: Client, shared: np.ndarray, options: Mapping[str, object]) -> None:
        self._client, self._options = client, options
        self._name = f"{_PREFIX}/{client.id}/{uuid4().hex}"
        self._clear_abandoned()
        client.publish_dataset(shared, name=self._name)

    @property
    def count(self) -> int:
        return max(1, int(sum(self._client.nthreads().values())))

    def run(self, calls: Iterable[bytes]) -> Iterator[bytes]:
        calls, futures = iter(calls), as_completed(loop=self._client.loop)
        try:
            self._fill(futures, calls)
            for future in futures:
                yield future.result()
                self._fill(futures, calls)
        except KilledWorker as error:
            raise ChildProcessError(
                "A task killed every worker that tried it, most likely for want of memory. "
                "Give the workers more, or fewer threads."
            ) from error
        except CancelledError as error:
            raise ConnectionError(
                "The Dask scheduler has gone, or has cancelled the tasks. Run this again."
            ) from error
        finally:
            futures.clear()  # Dask cancels the tasks that nothing refers to.

    def _fill(self, futures: as_completed, calls: Iterator[bytes]) -> None:
        room = max(0, _TASKS_A_THREAD * self.count - futures.count())
        for call in itertools.islice(calls, room):
            key = f"{_PREFIX}-{uuid4().hex}"
            arguments = (call, self._name, _fetch)
            futures.add(self._client.submit(parcels.run_call, *arguments, key=key, **self._options))

    def close(self) -> None:
        if self._client.status == "running":
            self._clear(self._name)

    def _clear_abandoned(self) -> None:
        """A client that was killed has left its table behind."""
        names = [name for name in self._client.list_datasets() if str(name).startswith(_PREFIX)]
        clients = self._client.run_on_scheduler(_client_ids) if names else []
        for name in names:
            if not any(name.startswith(f"{_PREFIX}/{client}/") for client in clients):
                self._clear(name)

    def _clear(self, name: str) -> None:
        with suppress(OSError):  # A worker may be dying, or the scheduler.
            self._client.unpublish_dataset(name)
            self._client.run(parcels.forget, name, on_error="ignore")


def _fetch(name: str) -> np.ndarray:
    return np.asarray(get_client().get_dataset(name))


def _client_ids(dask_scheduler: Scheduler) -> list[str]:
    return list(dask_scheduler.clients)
