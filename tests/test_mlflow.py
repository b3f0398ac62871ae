"""MLflow's autologging, and logged models away from this package. The store is a local file."""

import json
import logging
import os
import sys
import tomllib
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from packaging.requirements import Requirement
from sklearn.pipeline import make_pipeline

import keras_csvae
from keras_csvae import CSVAE, CSVAEClassifier, InputError, cross_validate
from keras_csvae.models import callbacks
from tests.helpers import COSTS, ROOT, SMALL, need, python
from tests.test_docs import blocks

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
QUICK = SMALL | {"epochs": 12}  # As the fixture `fitted` has it.


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    need(find_spec("mlflow"), "the mlflow extra")
    return f"sqlite:///{tmp_path_factory.mktemp('mlflow') / 'mlflow.db'}"


@pytest.fixture
def mlflow(store, tmp_path, monkeypatch):
    """MLflow with an empty experiment. It leaves nothing patched behind."""
    import mlflow

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_ID"):  # MLflow sets them.
        monkeypatch.setenv(name, "")
    mlflow.set_tracking_uri(store)
    mlflow.set_experiment(
        experiment_id=mlflow.create_experiment(str(tmp_path), (tmp_path / "artifacts").as_uri())
    )
    yield mlflow
    mlflow.autolog(disable=True)
    for flavor in (mlflow.keras, mlflow.tensorflow, mlflow.sklearn):
        flavor.autolog(disable=True)
    mlflow.utils.autologging_utils.AUTOLOGGING_INTEGRATIONS.clear()


@pytest.fixture
def no_stock_loop(monkeypatch):
    monkeypatch.setattr(callbacks, "StockLoop", lambda *given: pytest.fail("the per-batch loop"))


def runs(mlflow):
    return mlflow.search_runs(output_format="list")


def history(mlflow, run, metric):
    found = mlflow.MlflowClient().get_metric_history(run.info.run_id, metric)
    return [entry.value for entry in sorted(found, key=lambda entry: entry.step)]


@pytest.mark.parametrize("flavor", ["keras", "tensorflow", "all"])
def test_autologging_sees_a_fit_and_does_not_change_it(
    mlflow, flavor, fitted, table, no_stock_loop
):
    getattr(mlflow, flavor, mlflow).autolog(log_models=False, extra_tags={"team": "claims"})
    model = CSVAE(COSTS, seed=0, **QUICK)
    found = model.fit(*table, verbose=0, validation_freq=2).history
    [run] = runs(mlflow)
    assert (run.info.status, run.data.tags["team"]) == ("FINISHED", "claims")
    wanted = {"members": "2", "seed": "0", "costs": str(COSTS), "validation_freq": "2"}
    assert run.data.params.items() >= wanted.items()
    assert len(found["oof_cost"]) == 12
    assert history(mlflow, run, "oof_cost") == pytest.approx(found["oof_cost"])
    assert run.data.metrics["final_oof_cost"] == pytest.approx(model.training_summary["oof_cost"])
    np.testing.assert_array_equal(model.predict(table[0]), fitted.predict(table[0]))


def test_an_estimator_is_one_run_without_the_models_that_it_fits_inside(mlflow, table):
    mlflow.sklearn.autolog(log_models=False)
    CSVAE(COSTS, seed=0, **SMALL).fit(*table, verbose=0)
    cross_validate(CSVAEClassifier(COSTS, **SMALL), *table, cv=2)
    assert not runs(mlflow)
    mlflow.keras.autolog(log_models=False)
    CSVAEClassifier(COSTS, random_state=3, **SMALL).fit(*table)
    [run] = runs(mlflow)
    assert run.data.params.items() >= {"model": "CSVAEClassifier", "random_state": "3"}.items()
    assert len(history(mlflow, run, "loss")) == 4


def test_a_pipeline_speaks_for_the_estimator_inside_it(mlflow, table):
    mlflow.autolog(log_models=False, log_datasets=False)
    make_pipeline(CSVAEClassifier(COSTS, **SMALL)).fit(*table)
    [run] = runs(mlflow)
    assert run.data.params["csvaeclassifier__members"] == "2"
    assert "members" not in run.data.params


def test_the_users_own_run_and_callback(mlflow, table, no_stock_loop):
    model = CSVAE(COSTS, seed=0, **SMALL)
    mlflow.keras.autolog(log_models=False, exclusive=True)
    with mlflow.start_run():
        model.fit(*table, verbose=0)
    assert not runs(mlflow)[0].data.params
    mlflow.keras.autolog(log_models=False)
    with mlflow.start_run():
        model.fit(*table, verbose=0, callbacks=[mlflow.keras.MlflowCallback()])
        assert mlflow.active_run()
    assert len(history(mlflow, runs(mlflow)[0], "loss")) == 4


def test_a_failed_fit_fails_its_run_and_a_failed_log_spares_the_fit(
    mlflow, table, caplog, monkeypatch
):
    mlflow.keras.autolog(log_models=False)
    with pytest.raises(InputError, match="epochs"):
        CSVAE(COSTS, **SMALL).fit(*table, epochs=0)
    assert [run.info.status for run in runs(mlflow)] == ["FAILED"]
    monkeypatch.setattr(logging.getLogger("mlflow"), "propagate", True)
    with mlflow.start_run():
        mlflow.log_param("members", 99)
        CSVAE(COSTS, **SMALL).fit(*table, verbose=0)
    assert "could not log the parameters" in caplog.text
    assert "final_oof_cost" in runs(mlflow)[0].data.metrics


SERVE = """
import sys
sys.modules.update(dict.fromkeys("keras keras_csvae tensorflow sklearn onnx jax".split()))
import mlflow, pandas as pd
model = mlflow.pyfunc.load_model("claims_model")
print(sys.modules["csvae_core"].__file__)
print(model.predict(pd.read_pickle("rows.pickle")).to_json(orient="split"))
"""


def test_the_recipe_gives_a_model_that_decides_without_this_package(
    mlflow, store, table, tmp_path, monkeypatch
):
    monkeypatch.setattr(mlflow, "set_tracking_uri", lambda uri: None)  # The fixture's store.
    names = {"X": table[0], "y": table[1]}
    for code in blocks(ROOT / "docs" / "mlflow.md", "python"):
        exec(code, names)
    model = names["model"]
    assert names["scored"]["decision"].tolist() == model.decide(table[0]).tolist()
    np.testing.assert_array_equal(names["same"].predict(table[0]), model.predict(table[0]))

    rows = table[0].iloc[::-1, ::-1].astype({"city": "category", "age": "Int64"}).assign(id=1)
    rows.loc[5, "age"] = pd.NA
    rows.to_pickle("rows.pickle")
    code, answer = python("-c", SERVE, cwd=tmp_path, env={"PYTHONPATH": ""}).splitlines()[-2:]
    assert "claims_model" in code
    found = pd.DataFrame(**json.loads(answer))
    assert found.index.equals(rows.index)
    assert found["decision"].tolist() == model.decide(rows).tolist()
    np.testing.assert_allclose(found.filter(like="p_"), model.predict(rows), atol=1e-5)

    def packages(lines):
        return {Requirement(line).name for line in lines}

    scoring = tomllib.loads((ROOT / "export" / "pyproject.toml").read_text())["project"]
    pinned = (tmp_path / "claims_model" / "requirements.txt").read_text().splitlines()
    assert packages(pinned) == packages(scoring["dependencies"]) | {"mlflow-skinny"}

    [file] = (tmp_path / "claims_model").rglob("model.onnx")
    keras_csvae.mlflow.save_model(file, "from_file", extra_pip_requirements=["polars"])
    assert "polars" in (tmp_path / "from_file" / "requirements.txt").read_text()
    served = mlflow.pyfunc.load_model("from_file")
    assert served.predict(rows)["decision"].tolist() == model.decide(rows).tolist()
    rows.to_csv("rows.csv")
    with pytest.raises(InputError, match="takes a table"):
        served.predict("rows.csv")
    with pytest.raises(InputError, match="holds no Keras model"):
        keras_csvae.mlflow.load_model("from_file")
