"""A Dask scheduler and its workers, each a process of its own in a folder of its own."""

import os
import subprocess
import sys
from contextlib import contextmanager

from distributed import Client

from tests.helpers import ROOT

LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    def __init__(self, folder):
        self.folder, self.workers, self.processes = folder, [], []
        self._file = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0")

    def _start(self, role, *options):
        home = self.folder / f"{role}{len(self.processes)}"
        home.mkdir()
        command = [sys.executable, "-m", "dask", role, *LOCAL, "--scheduler-file", self._file]
        env = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
        with (self.folder / f"{home.name}.log").open("w") as log:
            process = subprocess.Popen([*command, *options], cwd=home, env=env, stderr=log)
        self.processes.append(process)
        return process

    def connect(self):
        return Client(scheduler_file=str(self._file), timeout=120)

    def top_up(self, client, count):
        """Replace the workers that have died. None has a nanny to do that."""
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < count:
            self.workers.append(self._start("worker", "--nthreads", "1", "--no-nanny"))
        client.wait_for_workers(count, timeout=120)


@contextmanager
def running_cluster(folder):
    cluster = Cluster(folder)
    try:
        yield cluster
    finally:
        for process in cluster.processes:
            process.kill()
            process.wait()
