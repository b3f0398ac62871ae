"""Tasks on any joblib backend but Dask's."""

import math
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from uuid import uuid4

import joblib
import numpy as np
from joblib.externals.loky import process_executor
from joblib.parallel import ParallelBackendBase

from csvae_core.tasks import parcels
from csvae_core.tasks.gpus import claim_gpu, gpu_names


def _run_call(call: bytes, name: str, shared: np.ndarray) -> bytes:
    # Loky would take the folds and programs that a worker keeps for a leak, and replace it.
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf
    return parcels.run_call(call, name, shared)


class JoblibPool:
    """`count` workers of a backend. With `gpus`, each is a new process that sees one of them."""

    def __init__(
        self, backend: ParallelBackendBase, count: int, shared: np.ndarray, gpus: int
    ) -> None:
        self.count, self._shared, self._name = count, shared, uuid4().hex
        self._exits, options = ExitStack(), {}
        if gpus:
            folder = self._exits.enter_context(tempfile.TemporaryDirectory())
            options = {"initializer": claim_gpu, "initargs": (folder, gpu_names(gpus))}
        form = "generator_unordered" if backend.supports_return_generator else "list"
        parallel = joblib.Parallel(count, return_as=form, batch_size=1, **options)
        self._parallel = self._exits.enter_context(parallel)

    def run(self, calls: Iterable[bytes]) -> Iterator[bytes]:
        task = joblib.delayed(_run_call)
        try:
            yield from self._parallel(task(call, self._name, self._shared) for call in calls)
        except BrokenProcessPool as error:
            raise ChildProcessError(
                "A worker process died, most likely for want of memory. Lower n_jobs."
            ) from error

    def close(self) -> None:
        parcels.forget(self._name)  # Threads unpack it in this process.
        with warnings.catch_warnings(action="ignore"):  # That tasks were cancelled is no news.
            self._exits.close()
