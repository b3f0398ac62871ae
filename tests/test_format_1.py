"""Files written by version 0.1.0, and what it answered with them. Never replace those."""

import json
import pickle

import keras
import numpy as np
import pandas as pd
import pytest

from keras_csvae import CSVAE, CostMatrix, load_model, monitor
from tests.helpers import COSTS, ROOT, mixed_table

SAVED = ROOT / "tests" / "saved"
FIRST, MORE = (
    json.loads((SAVED / name).read_text("utf-8"))
    for name in ("format_1.json", "format_1_more.json")
)
ROWS = pd.DataFrame(FIRST["rows"])


@pytest.mark.parametrize("load", [load_model, keras.saving.load_model])
@pytest.mark.parametrize("kind", ["csvae", "sdae", "paper"])
def test_a_model_gives_its_answers_and_trains_on_as_it_did(kind, load, tmp_path):
    wanted, model = FIRST.get(kind, {}) | MORE[kind], load(SAVED / f"format_1_{kind}.keras")
    model.save(tmp_path / "again.keras")
    for opened in (model, load(tmp_path / "again.keras")):
        np.testing.assert_allclose(opened.predict(ROWS), wanted["probabilities"], atol=1e-5)
        assert opened.decide(ROWS).tolist() == wanted["decisions"]
        assert opened.training_summary["rows"] == 600
        assert not monitor(opened, mixed_table(100, seed=1)[0]).drifted
        if kind == "csvae":
            made = opened.generate("fraud", 4, seed=0)["amount"]
            np.testing.assert_allclose(made, FIRST["generated_amounts"], rtol=1e-3)
        history = opened.fit(*mixed_table(), epochs=1, verbose=0).history
        assert history["loss"][0] == pytest.approx(wanted["next_loss"], rel=1e-3)


def test_a_model_that_was_only_pretrained_goes_on_to_the_same_fit():
    model = load_model(SAVED / "format_1_pretrained.keras")
    model.fit(*mixed_table(), verbose=0)
    np.testing.assert_allclose(model.predict(ROWS), MORE["pretrained"]["probabilities"], atol=2e-3)


@pytest.mark.parametrize("suffix", ["weights.h5", "keras"])
def test_its_weights_load_into_a_new_model(suffix):
    model = CSVAE.paper("equal", encoder=(8, 6), decoder=(6, 8), epochs=1)
    model.compile("adam")
    model.fit(*mixed_table(), verbose=0)
    model.load_weights(SAVED / f"format_1_paper.{suffix}")
    np.testing.assert_allclose(model.predict(ROWS), MORE["paper"]["probabilities"], atol=1e-5)
    if suffix == "keras":
        assert model.costs == COSTS
    else:  # That file held weights alone.
        assert model.training_summary is None


def test_a_pickle_finds_the_cost_matrix_where_it_was():
    assert pickle.loads(b"ckeras_csvae.costs\nCostMatrix\n.") is CostMatrix
