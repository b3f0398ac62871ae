"""Running a trained model in compiled pieces."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csvae_core.rules.kinds import Lookup
from keras_csvae import CSVAE
from keras_csvae.engine import backend
from keras_csvae.models import generation, inference
from tests.helpers import SMALL, mixed_table


@given(st.integers(100, 10**7), st.sampled_from([0, 4 * 2**30, 80 * 2**30]))
def test_pieces_fit_in_memory_and_a_few_rows_are_padded_little(row_bytes, memory):
    sizes = inference.piece_sizes(row_bytes, memory)
    assert sizes == sorted(sizes)
    assert sizes[-1] * row_bytes <= max(64 * 2**20, memory / 16)
    assert all(size <= 512 for size in sizes[:2]) or sizes[1] * row_bytes > 64 * 2**20
    assert memory or sizes[-1] <= 512


@pytest.mark.parametrize(("rows", "size"), [(16, 4), (17, 512), (2049, 16384)])
def test_an_accelerator_gets_the_smallest_piece_that_suits(monkeypatch, rows, size):
    with monkeypatch.context() as patch:
        patch.setattr(backend, "accelerator_bytes", lambda: 8 * 2**30)
        run, shapes = inference.Inference([], None, 1000), []

    def doubled(inputs):
        shapes.append(inputs["x"].shape[0])
        return 2 * inputs["x"]

    x = np.arange(3 * rows, dtype=np.float32).reshape(rows, 3)
    np.testing.assert_array_equal(run(doubled, {"x": x}), 2 * x)
    assert shapes == [size]


def test_compiled_pieces_give_what_a_plain_call_does(fitted):
    frame, _ = mixed_table(1300, seed=1)
    np.testing.assert_allclose(fitted.predict(frame), fitted(frame), atol=1e-5)


def test_compiled_generation_gives_the_same_rows_and_finds_fractional_keys(monkeypatch):
    random = np.random.default_rng(0)
    plan, y = random.integers(12, size=600), random.integers(2, size=600)
    rates = np.round(0.05 + 0.01 * np.arange(12), 2)
    frame = pd.DataFrame({"rate": rates[plan], "tier": np.array(list("abc"))[plan % 3]})
    model = CSVAE(seed=0, **SMALL)
    model.fit(frame.assign(score=random.normal(y).round(2)), y, verbose=0)
    assert any(isinstance(rule, Lookup) and rule.key == 0 for rule in model.record.rules)
    eager = model.generate(1, 700, seed=0)
    monkeypatch.setattr(generation, "_EAGER_PARTS", 0)
    compiled = model.generate(1, 700, seed=0)
    tiers = frame.drop_duplicates("rate").set_index("rate")["tier"]
    assert (compiled["rate"].map(tiers) == compiled["tier"]).all()
    assert (compiled == eager).all(axis=1).mean() > 0.98
