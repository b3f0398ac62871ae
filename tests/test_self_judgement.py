"""What a model and a report say of themselves is true."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csvae_core.chunks import Chunk
from csvae_core.schema import Schema
from keras_csvae import CSVAE, CSVAEClassifier, DataWarning, cross_validate
from keras_csvae.engine.data import Source
from keras_csvae.models.leaks import warn_of_leaks
from tests.helpers import SMALL, blobs


@pytest.mark.parametrize("streamed", [False, True])
def test_the_sample_of_a_large_table_has_every_row_of_the_small_classes(streamed, monkeypatch):
    monkeypatch.setattr("keras_csvae.engine.data.STREAM_CELLS_IN_MEMORY", 1000)
    monkeypatch.setattr("keras_csvae.engine.sample.SAMPLE_ROWS", 5000)
    labels = np.repeat(["ok", "watch", "fraud"], [200_000, 900, 60])
    table = Chunk.of(pd.DataFrame({"x": np.arange(len(labels))}), labels)
    parts = [table[start : start + 9000] for start in range(0, len(table), 9000)]
    source = Source.of_stream(parts.__iter__, 0) if streamed else Source.of_table(table, 0)
    sample = source.sample
    assert set(range(200_000, len(labels))) <= set(sample.frame["x"])
    assert len(sample) < 7000
    assert sample.weights[sample.labels == "ok"].sum() == pytest.approx(200_000, rel=0.05)
    assert sample.frame["x"][sample.labels == "ok"].median() == pytest.approx(100_000, rel=0.05)


def test_a_few_merchants_that_mark_a_rare_class_are_learned(monkeypatch):
    monkeypatch.setattr("keras_csvae.engine.sample.SAMPLE_ROWS", 3000)
    random = np.random.default_rng(0)
    merchant = np.concatenate([random.integers(120, size=40_000), np.repeat([-1, -2, -3], 20)])
    x = pd.DataFrame({"x": random.normal(size=len(merchant)), "merchant": merchant.astype(str)})
    model = CSVAE(seed=0, columns={"merchant": "category"}, **SMALL | {"epochs": None})
    with pytest.warns(DataWarning, match="'merchant' alone"):
        model.fit(x, merchant < 0, verbose=0)
    assert model.training_summary["oof_cost"] < 0.02


def leaks(frame, labels):
    schema, indices = Schema.infer(frame), np.unique(labels, return_inverse=True)[1]
    with warnings.catch_warnings(record=True, action="always") as caught:
        warn_of_leaks(schema, schema.encode(frame, labels=indices))
    return " ".join(str(found.message) for found in caught)


def test_a_column_that_gives_the_label_away_is_named(table):
    frame, labels = table
    is_fraud, random = labels == "fraud", np.random.default_rng(0)
    assert not leaks(frame, labels)
    assert "Column 'label' alone" in leaks(frame.assign(label=labels), labels)
    for cells in (
        is_fraud * random.lognormal(size=600),
        np.where(is_fraud, random.normal(size=600), np.nan),
        np.where(is_fraud, random.choice(["a", "c"], 600), random.choice(["b", "d"], 600)),
    ):
        assert "Column 'refund' alone" in leaks(frame.assign(refund=cells), is_fraud)


@given(st.integers(0, 1000), st.integers(20, 300))
def test_noise_gives_nothing_away(seed, rows):
    random = np.random.default_rng(seed)
    assert not leaks(pd.DataFrame(random.normal(size=(rows, 30))), random.random(rows) < 0.5)


def test_cross_validation_names_such_a_column_too(table):
    frame, labels = table
    with pytest.warns(DataWarning, match="Column 'label' alone"):
        cross_validate(
            CSVAEClassifier(**SMALL), frame.assign(label=labels), labels, cv=2, baseline=False
        )


def test_the_unit_of_the_weights_changes_no_score():
    x, y = blobs()
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    scores = [
        cross_validate(
            CSVAEClassifier(random_state=0, **SMALL), x, y, sample_weight=weights * unit, cv=2
        ).summary
        for unit in (1, 2**-9)
    ]
    pd.testing.assert_frame_equal(*scores, atol=1e-4)


def test_a_model_that_has_learned_nothing_says_so(fitted):
    x, y = blobs(gap=0)
    with pytest.warns(DataWarning) as caught:
        CSVAE([[0, 1], [1, 0]], seed=0, **SMALL).fit(x, y, verbose=0)
    assert ["no better than a constant" in str(found.message) for found in caught] == [True]
    assert fitted.training_summary["beats_constant"]
