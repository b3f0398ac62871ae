"""Searches and cross-validation on a Dask cluster, and through the deaths of its parts."""

import io
import os
import runpy
import signal
import subprocess
import sys
import time
from functools import partial

import joblib
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import get_task_stream
from sklearn.base import clone

from csvae_core.command import main
from csvae_core.tasks import Workers
from keras_csvae import CSVAEClassifier, DataWarning, InputError, cross_validate, tuning
from keras_csvae.tuning.trials import TrialRunner
from tests.cluster import running_cluster
from tests.helpers import COSTS, ROOT, SMALL, mixed_table

ESTIMATOR = CSVAEClassifier(COSTS, random_state=0, **SMALL)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture
def client(cluster):
    with cluster.connect() as connected:
        cluster.top_up(connected, 2)
        yield connected


def search(**options):
    options = {"max_trials": 8, "cv": 2, "refit": False, "verbose": False} | options
    return tuning.search(ESTIMATOR, *mixed_table(), **options)


@pytest.fixture(scope="module")
def serial():
    return search(n_jobs=1)


@pytest.fixture
def nothing_trains_here(serial, monkeypatch):
    monkeypatch.setattr(TrialRunner, "_folds", lambda *_: pytest.fail("The client trained."))


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found.trials, expected.trials, check_exact=True)
    assert found.best_params == expected.best_params
    assert found.best_score == expected.best_score


def test_a_cluster_gives_the_serial_result_and_each_worker_fetches_the_table_once(
    cluster, client, serial, nothing_trains_here
):
    def count_fetches():
        from csvae_core.tasks import dask

        dask.fetches, fetch = 0, dask._fetch

        def counted(name):
            dask.fetches += 1
            return fetch(name)

        dask._fetch = counted

    client.run(count_fetches)
    with joblib.parallel_config(backend="dask"), get_task_stream(client) as tasks:
        assert_same(search(), serial)
    assert len({task["worker"] for task in tasks.data}) == 2 < len(tasks.data)
    fetches = client.run(lambda: sys.modules["csvae_core.tasks.dask"].fetches)
    assert list(fetches.values()) == [1, 1]
    assert not any(
        client.run(lambda: len(sys.modules["csvae_core.tasks.parcels"]._opened)).values()
    )
    assert not client.list_datasets()
    assert not client.run_on_scheduler(lambda: "keras" in sys.modules)
    assert not list(cluster.folder.glob("worker*/*"))


def test_a_cluster_gives_the_serial_report_and_the_workers_warnings(client, table):
    X, estimator = table[0].assign(verdict=table[1]), clone(ESTIMATOR).set_params(members=4)
    with pytest.warns(DataWarning) as expected_warnings:
        expected = cross_validate(estimator, X, table[1], cv=2)
    with (
        joblib.parallel_config(backend="dask"),
        get_task_stream(client) as tasks,
        pytest.warns(DataWarning, match="verdict") as warnings,
    ):
        found = cross_validate(estimator, X, table[1], cv=2)
    assert len(tasks.data) == 4  # The baseline's folds too.
    assert {str(w.message) for w in warnings} >= {
        str(w.message) for w in expected_warnings if w.category is DataWarning
    }
    pd.testing.assert_frame_equal(found.summary, expected.summary, check_exact=True)
    pd.testing.assert_series_equal(found.importance(), expected.importance(), atol=1e-3)


def test_a_search_resumes_after_its_client_is_killed(client, tmp_path, capsys, runs):
    X, y = mixed_table()
    X.assign(label=y).to_parquet(tmp_path / "claims.parquet")
    command = ["tune", tmp_path / "claims.parquet", "--target", "label", "--folds", 2]
    command += ["--trials", 16, "-o", tmp_path / "m.keras"]
    command += [f"--set={name}={value}" for name, value in SMALL.items()]
    on_cluster = [*command, "--directory", tmp_path / "trials"]
    on_cluster = list(map(str, [*on_cluster, "--scheduler", client.scheduler.address]))

    def finished():
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("trials/results/*.npz")}

    env = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(
        [sys.executable, "-m", "csvae_core.command", *on_cluster], env=env
    ) as doomed:
        while not finished() and doomed.poll() is None:
            time.sleep(0.01)
        ports = psutil.Process(doomed.pid).net_connections()
        doomed.kill()
    assert {port.status for port in ports} == {psutil.CONN_ESTABLISHED}  # It listens on none.
    kept = finished()
    assert 0 < len(kept) < 16
    assert client.list_datasets()
    capsys.readouterr()

    assert main(on_cluster) == 0
    resumed = capsys.readouterr()
    assert "Workers at" in resumed.err and "Device: 1 CPU core" in resumed.err
    assert len(finished()) == 16
    assert kept.items() <= finished().items()
    assert not runs
    assert not client.list_datasets()
    assert main(list(map(str, command))) == 0
    found, expected = (
        pd.read_csv(io.StringIO(text)) for text in (resumed.out, capsys.readouterr().out)
    )
    pd.testing.assert_frame_equal(found, expected, check_exact=True)


def test_the_script_for_a_cluster_runs(client, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["", client.scheduler.address, "1"])
    monkeypatch.setattr("keras_csvae.CSVAEClassifier", partial(CSVAEClassifier, **SMALL))
    runpy.run_path(str(ROOT / "tuning" / "on_a_cluster.py"), run_name="__main__")
    assert "Expected cost" in capsys.readouterr().out


def test_a_worker_killed_mid_wave_changes_nothing(cluster, client, serial, nothing_trains_here):
    def doom():
        from keras_csvae.tuning.pruning import Pruner

        Pruner.epoch_ends = lambda *_: os.kill(os.getpid(), signal.SIGKILL)

    client.run(doom, workers=list(client.nthreads())[:1])
    with joblib.parallel_config(backend="dask"):
        assert_same(search(), serial)
        assert [worker.poll() for worker in cluster.workers].count(-signal.SIGKILL) == 1
        assert_same(search(), serial)  # One thread, as a GPU has, is still a cluster.


def test_errors_come_back_and_a_task_that_kills_every_worker_ends_the_run(tmp_path, monkeypatch):
    def refuse(shared):
        raise InputError(f"No good: {shared.sum()}.")

    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    with running_cluster(tmp_path) as cluster, cluster.connect() as client:
        cluster.top_up(client, 1)
        with joblib.parallel_config(backend="dask"), Workers(np.arange(4), None) as workers:
            with pytest.raises(InputError, match="No good: 6"):
                list(workers.run([refuse]))
            with pytest.raises(ChildProcessError, match="killed every worker"):
                list(workers.run([lambda _: os._exit(1)]))
