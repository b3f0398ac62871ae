"""One way to run tasks, whichever joblib backend is active."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Generic, Protocol, Self, TypeVar, cast

import joblib
from joblib.parallel import LokyBackend, get_active_backend

from csvae_core.errors import InputError
from csvae_core.tasks import parcels
from csvae_core.tasks.processes import JoblibPool

Shared = TypeVar("Shared")
Result = TypeVar("Result")


class _Pool(Protocol):
    @property
    def count(self) -> int: ...

    def run(self, calls: Iterable[bytes]) -> Iterator[bytes]: ...

    def close(self) -> None: ...


class Workers(Generic[Shared]):
    """Calls functions on one large object, which each worker gets once. A context manager.

    Nothing starts, and nothing is sent, until there is work.

    Args:
        n_jobs: as in scikit-learn. None follows `joblib.parallel_config`.
        count_gpus: this machine's. Each of its worker processes takes one.
    """

    def __init__(
        self, shared: Shared, n_jobs: int | None = 1, count_gpus: Callable[[], int] = lambda: 0
    ) -> None:
        if n_jobs is not None and (not hasattr(n_jobs, "__index__") or n_jobs == 0):
            raise InputError(
                f"n_jobs must be a number of processes, or -1 for one a core, not {n_jobs!r}."
            )
        self.shared, self._n_jobs, self._count_gpus = shared, n_jobs, count_gpus
        self._pool: _Pool | None = None
        self._is_started = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._pool is not None:
            self._pool.close()

    @property
    def count(self) -> int:
        """How many tasks can run at once."""
        pool = self._started()
        return 1 if pool is None else pool.count

    def run(self, calls: Iterable[Callable[[Shared], Result]]) -> Iterator[Result]:
        """Each call's result, as it ends. Calls are taken only a little before their turn."""
        if (pool := self._started()) is None:
            yield from (call(self.shared) for call in calls)
            return
        with closing(pool.run(map(parcels.pack_call, calls))) as results:  # type: ignore[type-var]
            for packed in results:
                yield cast(Result, parcels.unpack_result(packed))

    def _started(self) -> _Pool | None:
        if not self._is_started:
            self._pool, self._is_started = self._start(), True
        return self._pool

    def _start(self) -> _Pool | None:
        """None if the work is best done in this process."""
        if self._n_jobs == 1:
            return None
        backend, _ = get_active_backend()
        count = joblib.effective_n_jobs(self._n_jobs)  # On Dask, this waits for a first worker.
        if type(backend).__name__ == "DaskDistributedBackend":
            from csvae_core.tasks import dask

            if dask.is_worker():
                return None
            shared = parcels.pack_shared(self.shared)
            return dask.DaskPool(backend.client, shared, backend.submit_kwargs)
        gpus = self._count_gpus() if count > 1 and isinstance(backend, LokyBackend) else 0
        count = min(count, gpus or count)
        if count == 1:
            return None
        return JoblibPool(backend, count, parcels.pack_shared(self.shared), gpus)
