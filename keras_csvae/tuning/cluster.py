"""Keras Tuner's chief and workers, with leases so that a death loses nothing and hangs nothing.

The chief has no authentication or encryption. Bind it to a network you trust.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import grpc
from keras_tuner.engine.trial import Trial, TrialStatus
from keras_tuner.src import protos
from keras_tuner.src.distribute.oracle_chief import OracleServicer

from csvae_core.errors import InputError


class Chief:
    """An oracle whose trials go back in the queue when their worker falls silent."""

    def __init__(self, oracle: Any, lease: float) -> None:
        self._oracle, self._lease, self._lock = oracle, lease, threading.RLock()
        self._heard: dict[str, float] = {}
        self._last_word = time.monotonic()
        self.finished = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._oracle, name)

    @property
    def is_alone(self) -> bool:
        return time.monotonic() - self._last_word > self._lease

    def _hear(self, trial_id: str) -> None:
        self._heard[trial_id] = time.monotonic()
        if threading.current_thread().name.startswith("oracle"):  # Not the chief's own work.
            self._last_word = time.monotonic()

    def create_trial(self, tuner_id: str) -> Trial:
        with self._lock:
            oracle = self._oracle
            for holder, held in list(oracle.ongoing_trials.items()):
                if time.monotonic() - self._heard[held.trial_id] > self._lease:
                    oracle._retry_queue.append(oracle.ongoing_trials.pop(holder).trial_id)
            trial = oracle.create_trial(tuner_id)
            self._hear(trial.trial_id)
            if trial.status == TrialStatus.STOPPED and oracle.ongoing_trials:
                trial.status = TrialStatus.IDLE  # Stay, in case another worker dies.
            self.finished |= trial.status == TrialStatus.STOPPED
            return trial

    def get_trial(self, trial_id: str) -> Trial:
        self._hear(trial_id)
        return self._oracle.get_trial(trial_id)

    def update_trial(self, *arguments: Any, **options: Any) -> Trial:
        with self._lock:
            return self._oracle.update_trial(*arguments, **options)

    def end_trial(self, trial: Trial) -> None:
        with self._lock:  # A worker that was given up for dead may still report.
            with suppress(ValueError):
                self._oracle._retry_queue.remove(trial.trial_id)
            if trial.trial_id not in self._oracle.end_order:
                self._oracle.end_trial(trial)

    @contextmanager
    def serving(self) -> Iterator[None]:
        address = f"{os.environ['KERASTUNER_ORACLE_IP']}:{os.environ['KERASTUNER_ORACLE_PORT']}"
        server = grpc.server(ThreadPoolExecutor(1, "oracle"), options=[("grpc.so_reuseport", 0)])
        protos.get_service_grpc().add_OracleServicer_to_server(OracleServicer(self), server)
        try:
            server.add_insecure_port(address)
        except RuntimeError:
            raise InputError(f"The chief cannot listen on {address}. Is it in use?") from None
        server.start()
        try:
            yield
            time.sleep(2)  # Idle workers ask twice a second, and so learn that it is over.
        finally:
            server.stop(grace=1).wait()


class ImpatientStub:
    """A worker's line to the chief, which gives up after a lease and not after an hour."""

    def __init__(self, stub: Any, seconds: float) -> None:
        self._stub, self._seconds = stub, seconds

    def __getattr__(self, name: str) -> Callable[..., Any]:
        call = getattr(self._stub, name)
        return lambda request, **options: call(request, **options | {"timeout": self._seconds})


@contextmanager
def renewing(oracle: Any, trials: list[Trial], lease: float) -> Iterator[None]:
    """Tell the chief, while the block runs, that these trials are still in hand."""
    over = threading.Event()

    def beat() -> None:
        with suppress(grpc.RpcError):  # The main thread will meet the same error, and report it.
            while not over.wait(lease / 5):
                for trial in trials:
                    oracle.get_trial(trial.trial_id)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        over.set()
