"""How a wave arranges its weights and rows changes no result."""

from collections import OrderedDict
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_csvae import CSVAE, CSVAEClassifier
from keras_csvae.engine import backend, driver, layout, wave
from keras_csvae.engine.layout import Layout, Parts
from tests.helpers import SMALL, job_of, mixed_table


@given(st.lists(st.sampled_from([1, 3, 100, 300]), min_size=1, max_size=6), st.integers(1, 3))
def test_parts_hold_each_variable_once(sides, lanes):
    variables = [SimpleNamespace(shape=(lanes, side, side)) for side in sides]
    whole = Layout(variables, per_member=True)
    packed = np.arange(lanes * sum(whole.sizes), dtype=np.float32).reshape(lanes, -1)
    parts = Parts(whole, lanes)
    cut = parts.cut(packed)
    assert sum(part.shape[1] for part in cut) == packed.shape[1]
    np.testing.assert_array_equal(parts.join(cut), packed)


@pytest.mark.parametrize("optimizer", ["auto", "rmsprop"])
def test_weights_in_parts_train_as_packed_ones_do(table, monkeypatch, optimizer):
    def trained():
        model = CSVAE(seed=0, **SMALL)
        model.compile(optimizer)
        model.fit(*table, epochs=1, verbose=0)
        return [variable.numpy() for variable in (*model.weights, *model.optimizer.variables)]

    packed, counts = trained(), []

    def counted_parts(*arguments):
        counts.append(len((parts := Parts(*arguments)).layouts))
        return parts

    monkeypatch.setattr(layout, "_LARGE_VALUES", 0)
    monkeypatch.setattr(wave, "Parts", counted_parts)
    monkeypatch.setattr(backend, "_shared_traces", OrderedDict())
    for found, expected in zip(trained(), packed, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-2, atol=1e-3)
    assert min(counts) > 2


def test_trials_that_share_folds_in_one_large_shard_give_what_they_give_apart(monkeypatch):
    estimator = CSVAEClassifier(random_state=0, **SMALL)
    folds = [job_of(estimator, *mixed_table(seed=seed)) for seed in range(2)]
    rows = [fold.model.schema.encode(mixed_table(150, seed=9)[0]) for fold in folds]

    def probabilities():
        rates = np.linspace(0.005, 0.02, 5)
        jobs = [replace(fold, learning_rate=rate) for rate in rates for fold in folds]
        found = dict(driver.train_jobs(jobs, rows * len(rates)))
        return np.array([found[index] for index in range(len(jobs))])

    apart = probabilities()
    monkeypatch.setattr(backend, "accelerator_bytes", lambda: 2**34)  # As on a GPU.
    monkeypatch.setattr(backend, "_shared_traces", OrderedDict())
    monkeypatch.setattr(driver, "_TEST_BYTES", 1)  # The test rows then come in several pieces.
    np.testing.assert_allclose(probabilities(), apart, atol=1e-3)
    assert np.abs(apart[0] - apart[-2]).max() > 0.01
