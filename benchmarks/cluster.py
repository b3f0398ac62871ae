"""A search on two one-core Dask workers, against two processes that each take half its trials.

Every process is new, so both sides pay for imports and compiling. Only Dask itself is running
beforehand. It needs Linux, to hold each process to one core.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from distributed import Client, get_task_stream

from benchmarks import tables
from benchmarks.harness import arguments, show, timed
from csvae_core.tasks import parcels

FOLDS = 5
LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def search(folder, table, candidates, scheduler_file):
    """Runs in a process of its own, and prints what it measured."""
    from keras_csvae import CSVAEClassifier, tuning
    from keras_csvae.tuning.dispatch import Dispatcher

    sizes = {"pack_shared": [], "pack_call": [], "unpack_result": []}
    for name, found in sizes.items():
        setattr(parcels, name, _measuring(getattr(parcels, name), found))
    busy, train = [], Dispatcher.train

    def timed_train(self, plans):
        """The client's own time between results is what no worker can take over."""
        start = os.times()
        yield from train(self, plans)
        busy.append(sum(os.times()[:2]) - sum(start[:2]))

    Dispatcher.train = timed_train
    x, y = tables.load(Path(folder), table)
    oracle = tuning.CandidateOracle(tuning.CSVAEHyperModel().objective, candidates)
    with ExitStack() as stack:
        tasks = None
        if scheduler_file:
            client = stack.enter_context(Client(scheduler_file=scheduler_file))
            stack.enter_context(joblib.parallel_config(backend="dask"))
            tasks = stack.enter_context(get_task_stream(client))
        estimator = CSVAEClassifier(random_state=0)
        result = tuning.search(estimator, x, y, cv=FOLDS, oracle=oracle, refit=False, verbose=False)
    spans = (
        sorted((span["start"], span["stop"]) for t in tasks.data for span in t["startstops"])
        if tasks
        else []
    )
    seconds = [stop - start for start, stop in spans]
    log_losses = result.trials["log_loss"].tolist()
    print(json.dumps({"log losses": log_losses, "tasks": seconds, "client": sum(busy), **sizes}))


def _measuring(function, sizes):
    def measured(given):
        result = function(given)
        sizes.append(len(given if isinstance(given, bytes) else result))
        return result

    return measured


def start(command, core=None, **options):
    """With `core`, the process and all its threads stay on that one."""
    pinned = [] if core is None else ["taskset", "--cpu-list", str(core)]
    return subprocess.Popen([*pinned, sys.executable, *map(str, command)], text=True, **options)


def start_search(*given, core=None):
    script = "import json, sys, benchmarks.cluster as m; m.search(*json.loads(sys.argv[1]))"
    command = ["-W", "ignore", "-c", script, json.dumps(given, default=str)]
    return start(command, core, stdout=subprocess.PIPE)


def finish(*processes):
    return [json.loads(process.communicate()[0].splitlines()[-1]) for process in processes]


def on_dask(folder, table, candidates, cores):
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        file = Path(scratch, "scheduler.json")
        roles = [(["scheduler", "--port", 0], None)]
        roles += [(["worker", "--nthreads", 1, "--no-nanny"], core) for core in cores]
        for role, core in roles:
            command = ["-m", "dask", *role, *LOCAL, "--scheduler-file", file]
            process = stack.enter_context(start(command, core, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
        with Client(scheduler_file=str(file), timeout=60) as client:
            client.wait_for_workers(len(cores))
        seconds, [found] = timed(lambda: finish(start_search(folder, table, candidates, file)))
    return seconds, found


def main():
    options = arguments(__doc__, table=["bank"], trials=[14])
    [table], [trials] = options.table, options.trials
    cores, random = sorted(os.sched_getaffinity(0))[:2], np.random.default_rng(0)
    drawn = zip(
        random.uniform(1, 4, trials - 2), 10 ** random.uniform(-1, 1, trials - 2), strict=True
    )
    candidates = [{"alpha": alpha, "psi": psi} for alpha, psi in drawn]
    halves = [candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]]
    apart, (first, second) = timed(
        lambda: finish(
            *(
                start_search(options.data, table, half, None, core=core)
                for half, core in zip(halves, cores, strict=True)
            )
        )
    )
    # Each process begins with the defaults, so the cluster trains those twice too. The second psi
    # is the same in float32, but is not taken for a repeat.
    everything = [*halves[0], {"alpha": 1.2, "psi": 1 + 1e-12}, *halves[1]]
    together, found = on_dask(options.data, table, everything, cores)
    differences = np.subtract(found["log losses"], first["log losses"] + second["log losses"])
    starts, tasks = found["tasks"][: len(cores)], found["tasks"][len(cores) :]
    assert len(tasks) == trials * FOLDS, "The two sides did not do the same work."
    figures = {
        "two independent processes, s": apart,
        "two Dask workers, s": together,
        "ratio": together / apart,
        "largest difference in a trial's log loss": float(np.abs(differences).max()),
        "tasks": len(tasks),
        "a worker's imports and first fold, s": float(np.mean(starts)),
        "its first task, which compiles, s": float(np.mean(tasks[: len(cores)])),
        "a later task, median s": float(np.median(tasks[len(cores) :])),
        "the client's CPU time for a task, ms": 1e3 * found["client"] / len(tasks),
        "the table, to each worker, kB": found["pack_shared"][0] / 1e3,
        "a task, kB": float(np.mean(found["pack_call"])) / 1e3,
        "its result, kB": float(np.median(found["unpack_result"])) / 1e3,
    }
    show(f"{trials} trials of {FOLDS} folds on {table}", pd.DataFrame({"": figures}, dtype=object))


if __name__ == "__main__":
    main()
