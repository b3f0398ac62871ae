"""Tasks in other processes and threads of this machine."""

import os
import time

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn

from csvae_core.errors import DataWarning, InputError, warn
from csvae_core.tasks import Workers
from keras_csvae import CSVAEClassifier, tuning
from tests.helpers import COSTS, SMALL


def test_each_process_gets_a_gpu_of_its_own_and_one_copy_of_the_table(monkeypatch, tmp_path):
    def place(shared):
        (tmp_path / str(os.getpid())).touch()
        while len(list(tmp_path.iterdir())) < 2:  # So that one process cannot take every task.
            time.sleep(0.01)
        shared["tasks"] += 1
        output = sklearn.get_config()["transform_output"]
        warn(f"{output} {shared['cells'].sum():.0f}")
        return os.environ["CUDA_VISIBLE_DEVICES"], shared["tasks"]

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    shared = {"cells": np.ones(500_000), "tasks": 0}
    with (
        sklearn.config_context(transform_output="pandas"),
        Workers(shared, 4, lambda: 2) as workers,
    ):
        with pytest.warns(DataWarning, match="pandas 500000"):
            found = list(workers.run([place] * 6))
        assert {gpu for gpu, _ in found} == {"3", "5"}
        assert len(set(found)) == 6
        with pytest.raises(ChildProcessError, match="worker process died"):
            list(workers.run([lambda _: os._exit(1)]))


@pytest.mark.parametrize(("n_jobs", "gpus"), [(None, 0), (1, 4), (4, 1)])
def test_with_no_workers_or_one_gpu_the_work_stays_here(n_jobs, gpus):
    shared = object()
    with Workers(shared, n_jobs, lambda: gpus) as workers:
        assert list(workers.run([lambda own: own])) == [shared]


@pytest.mark.parametrize("n_jobs", [0, 1.5, "all"])
def test_a_bad_number_of_jobs_is_refused(n_jobs):
    with pytest.raises(InputError, match="n_jobs must be"):
        Workers(None, n_jobs)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_n_jobs_gives_the_serial_search(table, backend):
    def trials(n_jobs):
        estimator = CSVAEClassifier(COSTS, random_state=0, **SMALL)
        options = {"max_trials": 6, "cv": 2, "refit": False, "verbose": False}
        return tuning.search(estimator, *table, n_jobs=n_jobs, **options).trials

    with joblib.parallel_config(backend=backend):
        pd.testing.assert_frame_equal(trials(2), trials(1), check_exact=True)
