"""Giving each worker process on this machine a GPU of its own."""

import os
import time
from contextlib import suppress
from pathlib import Path

_VISIBLE = "CUDA_VISIBLE_DEVICES"


def gpu_names(count: int) -> list[str]:
    """What CUDA calls the `count` GPUs that this process sees."""
    visible = os.environ.get(_VISIBLE)
    return visible.split(",")[:count] if visible else list(map(str, range(count)))


def claim_gpu(folder: str, names: list[str]) -> None:
    """Hide all but one free GPU from this process. Its lock goes only when the process does."""
    import fcntl  # Windows lacks it, and neither backend uses a GPU there.

    locks = [os.open(Path(folder, str(n)), os.O_CREAT | os.O_RDWR) for n in range(len(names))]
    while True:  # The worker that this one replaces may not have gone yet.
        for name, lock in zip(names, locks, strict=True):
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.environ[_VISIBLE] = name
                return
        time.sleep(0.1)
