"""How long training lasts, what it starts from, and Muon."""

import math

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from keras_csvae import CSVAE, CSVAEClassifier
from keras_csvae.engine import schedule
from keras_csvae.engine.optimizer import muon_steps
from keras_csvae.engine.schedule import Schedule
from keras_csvae.layers.thresholds import find_thresholds
from tests.business import drawn
from tests.helpers import SMALL, blobs

OPEN_ENDED = SMALL | {"epochs": None}


def course(loss, deadline=math.inf, clock=None):
    plan = Schedule(200, 50, 0.1, 0.7, deadline)
    for epoch in range(200):
        if clock is not None:
            clock.append(clock[-1] + 1)
        if plan.end_epoch(epoch, loss(epoch)):
            return plan.cooling
    raise AssertionError("It never ended.")


def test_training_is_long_only_where_the_loss_still_falls():
    overfit = course(lambda epoch: 0.4 + 0.02 * abs(epoch - 2))
    level = course(lambda epoch: 0.4 + 0.2 / (1 + epoch) ** 2)
    falling = course(lambda epoch: 0.6 / (1 + epoch) ** 0.2)
    assert overfit.stop < level.stop < 20 and falling.stop > 100
    assert len(overfit) == 3  # As many epochs as it took to reach the best one.


@pytest.mark.parametrize("seconds", [6, 15, 40])
def test_a_time_limit_is_used_and_leaves_room_to_cool_down(seconds, monkeypatch):
    clock = [0]
    monkeypatch.setattr(schedule.time, "monotonic", lambda: clock[-1])
    cooling = course(lambda epoch: 0.4 + 0.2 / (1 + epoch) ** 2, seconds, clock)
    assert seconds - 1 <= cooling.stop <= seconds and len(cooling) >= seconds // 4


def test_a_fit_that_is_out_of_time_still_gives_a_calibrated_model():
    x, y = blobs()
    model = CSVAE(seed=0, time_limit=0.001, **OPEN_ENDED)
    assert model.fit(x, y, verbose=0).epoch == [0]
    assert model.predict(x, verbose=0)[:, 1].mean() == pytest.approx(y.mean(), abs=0.03)


def test_keras_own_loop_cools_down_as_the_compiled_one_does():
    x, y = blobs(1500)
    histories = []
    for jit_compile in ("auto", False):
        model = CSVAE(seed=0, **OPEN_ENDED | {"learning_rate": 0.002})
        model.compile(jit_compile=jit_compile)
        histories.append(model.fit(x, y, verbose=0).history["oof_log_loss"])
    assert len(histories[0]) < 60
    np.testing.assert_allclose(*histories, atol=2e-3)


@pytest.mark.parametrize("shape", [(2, 40, 16), (3, 8, 32)])
def test_muon_keeps_a_matrixs_directions_and_evens_out_their_sizes(shape):
    matrices = np.random.default_rng(0).normal(size=shape).astype("f") * np.linspace(
        0.3, 1, shape[2], dtype="f"
    )
    left, _, right = np.linalg.svd(matrices, full_matrices=False)
    [step] = muon_steps([matrices])
    sizes = left.swapaxes(1, 2) @ np.asarray(step) @ right.swapaxes(1, 2)
    sizes /= 4 * math.sqrt(max(1, shape[2] / shape[1]))
    diagonal = np.diagonal(sizes, axis1=1, axis2=2)
    np.testing.assert_allclose(sizes, diagonal[..., None] * np.eye(sizes.shape[1]), atol=0.01)
    assert diagonal.min() > 0.3 and diagonal.max() < 2.1


def test_members_follow_the_rows_unless_something_counts_on_eight():
    def members(rows, **settings):
        model = CSVAE(**settings)
        model.adapt(*blobs(rows))
        return model.settings.members, model.encoder.hidden[0].kernel.shape[0]

    assert members(400) == (8, 8) and members(12_000) == (4, 4)
    assert members(12_000, members=8) == members(12_000, psi=[1] * 8) == (8, 8)


@pytest.mark.parametrize("seed", range(3))
def test_a_threshold_is_found_at_a_cliff_and_not_on_a_slope(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(3000, 5)).astype("f")
    [found] = find_thresholds(x, 5, (x[:, 3] > 0.7).astype(int))
    assert found.number == 3 and found.value == pytest.approx(0.7, abs=0.01)
    assert not find_thresholds(x, 5, drawn(random, 2 * x[:, 3]))


def test_a_few_columns_that_matter_are_found_among_many():
    x = np.random.default_rng(0).normal(size=(2400, 400)).astype("f")
    y = drawn(np.random.default_rng(1), 1.5 * x[:, 7] + x[:, 99] ** 2 - 3)
    classifier = CSVAEClassifier(random_state=0, **SMALL).fit(x[:1200], y[:1200])
    assert roc_auc_score(y[1200:], classifier.predict_proba(x[1200:])[:, 1]) > 0.8
