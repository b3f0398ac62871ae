"""How many threads this process should keep busy."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from threadpoolctl import ThreadpoolController

# The files that hold a container's quota and period, for versions 2 and 1 of Linux's cgroups.
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))
_CGROUP = Path("/sys/fs/cgroup")


def cores() -> int:
    """The cores that the process may run on, within its container's quota and OMP_NUM_THREADS.

    joblib sets that variable in its workers, so that they share a machine's cores.
    """
    if hasattr(os, "sched_getaffinity"):
        limits = [len(os.sched_getaffinity(0))]
    else:
        limits = [os.cpu_count() or 1]
    if quota := _quota(_CGROUP):
        limits.append(quota)
    if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        limits.append(int(threads))
    return max(1, min(limits))


@cache
def _quota(cgroup: Path) -> int | None:
    for names in _QUOTA_FILES:
        try:
            quota, period = map(int, " ".join((cgroup / n).read_text() for n in names).split())
        except (OSError, ValueError):  # There is no such file, or its quota is "max".
            continue
        if quota > 0 and period > 0:
            return math.ceil(quota / period)
    return None


class _BlasLimit:
    """The limit is the whole process's, so it lasts until the last of its holders lets go."""

    def __init__(self) -> None:
        self._lock, self._holders, self._limit = threading.Lock(), 0, ExitStack()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep BLAS to one thread. Its own spin after a small product, on cores that ours need."""
        with self._lock:
            if not self._holders:
                self._limit.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limit.close()


one_blas_thread = _BlasLimit().held


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
