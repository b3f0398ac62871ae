"""Files written by version 0.2.0, and what it answered with them. Never replace those.

The models were fitted on `loans(600)`, which has every kind of column, and the CSVAE has a policy
with a cost that names a column, an action and a capacity.
"""

import io
import json
import shutil

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from keras_csvae import Scorer, load_model, monitor, read_table
from tests.helpers import ROOT
from tests.javascript import in_node, loans

SAVED = ROOT / "tests" / "saved"
WANTED = json.loads((SAVED / "format_2.json").read_text("utf-8"))
ROWS = SAVED / "format_2_rows.csv"


@pytest.mark.parametrize("load", [load_model, keras.saving.load_model])
@pytest.mark.parametrize("kind", ["csvae", "sdae"])
def test_a_model_gives_its_answers_also_when_saved_again(kind, load, tmp_path):
    wanted, model, rows = WANTED[kind], load(SAVED / f"format_2_{kind}.keras"), read_table(ROWS)
    model.save(tmp_path / "again.keras")
    for opened in (model, load(tmp_path / "again.keras")):
        np.testing.assert_allclose(opened.predict(rows), wanted["probabilities"], atol=1e-5)
        assert opened.decide(rows).tolist() == wanted["decisions"]
        assert opened.training_summary["rows"] == 600
        assert opened.schema.describe()["kind"].tolist() == WANTED["kinds"]


def test_a_model_explains_generates_monitors_and_trains_on_as_it_did():
    wanted, model = WANTED["csvae"], load_model(SAVED / "format_2_csvae.keras")
    reasons = model.explain(read_table(ROWS), "bad")
    np.testing.assert_allclose(reasons["base"], wanted["base"], atol=1e-4)
    made = model.generate("bad", 4, seed=0)["amount"]
    np.testing.assert_allclose(made, wanted["generated_amounts"], rtol=1e-3)
    batch = loans(600, seed=1)[0]
    assert not monitor(model, batch).drifted
    assert monitor(model, batch.assign(amount=batch["amount"] * 100)).drifted
    history = model.fit(*loans(600), epochs=1, verbose=0).history
    assert history["loss"][0] == pytest.approx(wanted["next_loss"], rel=1e-3)


def test_its_weights_load_into_a_model_like_it():
    model = load_model(SAVED / "format_2_sdae.keras")
    model.set_weights([np.zeros_like(weight) for weight in model.get_weights()])
    model.load_weights(SAVED / "format_2_sdae.weights.h5")
    found = model.predict(read_table(ROWS))
    np.testing.assert_allclose(found, WANTED["sdae"]["probabilities"], atol=1e-5)


@pytest.mark.parametrize("kind", ["packed", "columns", "compact"])
def test_an_onnx_file_gives_its_answers_in_python_and_node(kind):
    path, wanted = SAVED / f"format_2_{kind}.onnx", WANTED.get(kind, WANTED["csvae"])
    np.testing.assert_allclose(Scorer(path).predict_proba(ROWS), wanted["probabilities"], atol=1e-5)
    assert Scorer(path).decide(ROWS).tolist() == wanted["decisions"]
    answers = pd.read_csv(io.StringIO(in_node([(path, ROWS)])[0]["csv"]))
    assert answers["decision"].tolist() == wanted["decisions"]
    np.testing.assert_allclose(answers[["p_bad", "p_good"]], wanted["probabilities"], atol=1e-5)


def test_a_saved_model_gives_its_answers(tmp_path):
    shutil.unpack_archive(SAVED / "format_2_saved_model.zip", tmp_path)
    serve = tf.saved_model.load(tmp_path).signatures["serving_default"]
    specs, wanted = serve.structured_input_signature[1], WANTED["saved_model"]
    found = serve(**{k: tf.constant(v, specs[k].dtype) for k, v in wanted["feed"].items()})
    np.testing.assert_allclose(found["probabilities"], wanted["probabilities"], atol=1e-5)
