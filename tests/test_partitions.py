"""The recipes of docs/batches.md, on real clusters, against the plain scorer."""

import os
import pickle
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from importlib.util import find_spec
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from csvae_core import InputError, PartitionScorer, Policy, Scorer, partitions
from tests.helpers import ROOT, need
from tests.javascript import loans, with_policy

PAGE = (ROOT / "docs" / "batches.md").read_text("utf-8")
START, DASK, SPARK, WITHOUT_CAPACITY, DECIDE = re.findall(r"```python\n(.*?)```", PAGE, re.S)
POLICY = Policy({"bad": {"good": "0.004 * amount"}, "good": {"bad": 1}}, prevalence={"bad": 0.3})
LOCAL = "127.0.0.1"


@pytest.fixture(autouse=True)
def environment():
    """A local Dask cluster sets OMP_NUM_THREADS here too, so later fits would have one core."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture
def model_file(lender, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return with_policy(lender[1], POLICY, tmp_path / "m.onnx")


@pytest.fixture
def rows():
    """Every kind of column, with nulls only in later rows, so that batches differ in type."""
    frame = loans(200, seed=1)[0].astype({"member": "boolean", "meter": "Int64"})
    frame["seen"] = frame["seen"].dt.tz_localize("UTC")
    for place, name in enumerate(frame.columns.drop(["id", "amount"])):
        frame.loc[150 + place :: 20, name] = None
    return frame


def follow_the_page(recipe, collect, rows, model_file, **names):
    def collected():
        hidden = model_file.rename("hidden")  # The workers have no copy of the file.
        exec(recipe, names)
        found = collect(names["answers"])
        hidden.rename(model_file)
        return found.sort_values("id", ignore_index=True)

    scorer = Scorer(model_file)
    exec(START, names)
    found, wanted = collected(), scorer.score(rows, keep=["id"], reasons=1).drop(columns="rank")
    found, wanted = (f.astype({"reason_1": "string"}) for f in (found, wanted))
    for frame in (found, wanted):  # The rest spells a cell, as each engine has typed it.
        frame["reason_1"] = frame["reason_1"].str.split().str[0]
    pd.testing.assert_frame_equal(found, wanted, check_dtype=False, atol=1e-5)

    exec(WITHOUT_CAPACITY, names)
    names["collected"] = collected()
    exec(DECIDE, names)
    decisions = names["decisions"]["decision"]
    assert decisions.tolist() == scorer.decide(rows, names["policy"]).tolist()
    assert (decisions == "review").sum() == 20


def on_a_worker():
    """How many scorers this process has opened, and whether it has loaded Keras."""
    import sys

    from csvae_core import partitions

    return partitions._open.cache_info().misses, "keras" in sys.modules


def by_value(function):
    """A copy that workers can run without importing this module, which imports Keras."""
    return type(function)(function.__code__, {"__name__": "__main__"})


def test_the_recipe_for_dask(rows, model_file, tmp_path):
    need(find_spec("distributed"), "Dask")
    import dask.dataframe as dd
    from dask.dataframe.utils import assert_eq
    from distributed import Client

    def collect(answers):
        found = answers.compute()
        assert_eq(answers, found)  # That the meta is true.
        return found

    table = dd.from_pandas(rows, npartitions=5)
    table = table[table["id"] >= "00040"]  # Empties the first partition.
    options = {"host": LOCAL, "dashboard_address": None, "local_directory": tmp_path}
    with Client(n_workers=1, threads_per_worker=2, **options) as client:
        follow_the_page(DASK, collect, rows[40:].reset_index(drop=True), model_file, table=table)
        assert list(client.run(by_value(on_a_worker)).values()) == [(2, False)]


def test_the_recipe_for_spark(rows, model_file, tmp_path, monkeypatch):
    need(find_spec("pyspark") and shutil.which("java"), "PySpark and Java")
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

    variables = {"SPARK_LOCAL_IP": LOCAL, "PYSPARK_PYTHON": sys.executable, "PYTHONPATH": ROOT}
    for name, value in variables.items():
        monkeypatch.setenv(name, os.fspath(value))
    settings = {
        "spark.driver.host": LOCAL,
        "spark.driver.bindAddress": LOCAL,
        "spark.ui.enabled": "false",
        "spark.local.dir": str(tmp_path),
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.sql.session.timeZone": "Asia/Tokyo",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "60",
    }
    typed = rows.assign(
        amount=rows["amount"].map("{:.2f}".format).map(Decimal), opened=rows["opened"].dt.date
    )
    typed["seen"] = typed["seen"].dt.as_unit("us")
    spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    java = SparkContext._gateway
    try:
        table = spark.createDataFrame(pa.table(typed))
        table = table.unionAll(table.where("id = 'none'"))  # Adds empty partitions.
        types = {"decimal", "date", "timestamp", "interval", "bigint", "boolean", "double"}
        assert types <= {re.match("[a-z]+", kind)[0] for _, kind in table.dtypes}
        follow_the_page(SPARK, lambda a: a.toPandas(), rows, model_file, table=table, spark=spark)
    finally:
        spark.stop()
        java.shutdown()
        java.proc.stdin.close()  # Its Java process then ends.
        java.proc.wait()


def test_answers_and_their_types_do_not_depend_on_the_cut(rows, model_file):
    rows = rows.assign(rank=1)
    scoring = PartitionScorer(model_file, "equal", keep=["rank", "seen"], reasons=2)
    partitions._open.cache_clear()
    pieces = [rows[:0], rows[:1], rows[1:150], rows[150:]]
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda piece: pickle.loads(pickle.dumps(scoring))(piece), pieces))
    assert partitions._open.cache_info().misses == 1
    assert all(dict(part.dtypes) == scoring.dask_meta(rows.dtypes) for part in parts)
    wanted = Scorer(model_file).score(rows, "equal", keep=["rank", "seen"], reasons=2)
    pd.testing.assert_frame_equal(pd.concat(parts[1:]), wanted.drop(columns="rank_"), atol=1e-5)


def test_what_partitions_cannot_honour_is_refused_before_any_work(rows, model_file):
    limited = POLICY.but(capacity={"bad": 5}, per="city")
    with pytest.raises(InputError, match="each partition would use up anew"):
        PartitionScorer(with_policy(model_file, limited, "limited.onnx"))
    with pytest.raises(InputError, match="each partition would use up anew"):
        PartitionScorer(model_file, limited)
    with pytest.raises(InputError, match="holds for one batch"):
        PartitionScorer(model_file, {"bad": {"good": np.ones(200)}, "good": {"bad": 1}})
    with pytest.raises(InputError, match="no column 'shop'"):
        PartitionScorer(model_file).dask_meta(rows.dtypes.drop("shop"))
