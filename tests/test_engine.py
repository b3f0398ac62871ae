import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from keras_csvae import CSVAE, CostMatrix, CSVAEClassifier, SMOTESDAEClassifier
from keras_csvae.engine import backend
from keras_csvae.engine.calibration import Calibration
from keras_csvae.engine.driver import train_jobs
from keras_csvae.engine.folds import group_folds
from tests.helpers import SMALL, blobs, job_of, mixed_table


def test_the_engine_the_compiled_train_step_and_the_stock_loop_agree(table):
    batches = []
    count = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: batches.append(batch)
    )
    runs = []
    for metrics, callbacks in [(None, None), (["accuracy"], None), (None, [count])]:
        model = CSVAE(seed=0, **SMALL)
        model.compile(metrics=metrics)
        history = model.fit(*table, callbacks=callbacks, verbose=0).history
        runs.append((model.predict(table[0]), history["loss"], history["oof_log_loss"]))
    assert batches == list(range(8)) * 4
    for run in runs[1:]:
        for found, wanted in zip(run, runs[0], strict=True):
            np.testing.assert_allclose(found, wanted, atol=2e-4)


def test_the_built_in_adam_is_keras_adam():
    x, y = blobs()
    own, stock = (CSVAE.paper(seed=0, epochs=2) for _ in range(2))
    stock.compile(keras.optimizers.Adam(0.001))
    for model in (own, stock):
        model.fit(x, y, verbose=0)
    np.testing.assert_allclose(own.predict(x), stock.predict(x), atol=1e-4)


def test_a_member_learns_the_same_whoever_trains_beside_it(table):
    kernels = []
    for alpha, psi in [((1.5, 1.0), (1.0, 1.0)), ((1.5, 4.0, 2.0), (1.0, 9.0, 0.1))]:
        model = CSVAE(seed=0, alpha=alpha, psi=psi, **SMALL | {"members": len(psi), "epochs": 1})
        model.fit(*table, verbose=0)
        kernels.append(model.encoder.hidden[0].kernel.numpy())
    np.testing.assert_allclose(kernels[0][0], kernels[1][0], atol=1e-5)
    assert not np.allclose(kernels[0][1], kernels[1][1], atol=1e-3)


@pytest.mark.parametrize("kind", [CSVAEClassifier, SMOTESDAEClassifier])
def test_jobs_in_one_wave_give_what_they_give_alone(kind):
    tables, (test, _) = [mixed_table(seed=seed) for seed in range(3)], mixed_table(50, seed=9)
    estimator = kind(random_state=0, **SMALL)
    jobs = [job_of(estimator, *own) for own in tables]
    together = dict(train_jobs(jobs, [job.model.schema.encode(test) for job in jobs]))
    np.testing.assert_allclose(
        together[2], estimator.fit(*tables[2]).predict_proba(test), atol=2e-4
    )


def test_each_epoch_shows_a_member_each_of_its_rows_once_and_none_it_holds_out(table):
    feed = job_of(CSVAEClassifier(random_state=0), *table).feed
    [(cells, steps)] = feed.epoch(0)
    everything = sorted(map(bytes, cells["encoded_numeric"]))
    for member, held in enumerate(feed.folds.held_out):
        seen = np.concatenate(
            [
                rows[:count]
                for rows, count in zip(steps.rows[:, member], steps.counts[:, member], strict=True)
            ]
        )
        both = [*cells["encoded_numeric"][seen], *feed.folds.sample[held].numeric]
        assert sorted(map(bytes, both)) == everything
        assert (
            np.abs(np.bincount(feed.folds.sample[held].labels) - feed.blocks.counts / 8).max() <= 1
        )


def test_a_later_fit_holds_the_same_rows_out_of_the_same_members(table):
    from keras_csvae.models import fitting

    def held_out(frame, labels):
        folds = fitting.make_job(model, fitting.read_source(model, frame, labels)).feed.folds
        return [set(map(bytes, folds.sample[held].numeric)) for held in folds.held_out]

    model, (frame, labels) = CSVAE(), table
    first = held_out(frame[:400], labels[:400])
    assert all(
        before < after
        for before, after in zip(first, held_out(frame[::-1], labels[::-1]), strict=True)
    )


@given(st.integers(0, 1000), st.integers(2, 6))
def test_group_folds_share_out_a_rare_classs_groups(seed, folds):
    groups = np.repeat(np.arange(30), np.random.default_rng(seed).integers(1, 9, 30))
    labels = (groups < folds).astype(int)
    assert sorted(group_folds(groups, labels, folds, seed)[:folds]) == list(range(folds))


def test_a_second_fit_of_the_same_shape_compiles_nothing(table, monkeypatch):
    CSVAE(seed=0, **SMALL).fit(*table, verbose=0)
    monkeypatch.setattr(backend, "_trace", lambda *_: pytest.fail("traced again"))
    CSVAE(seed=1, alpha=3, psi=2, **SMALL).fit(table[0][:570], table[1][:570], epochs=2, verbose=0)


def test_calibration_recovers_a_known_distortion():
    random = np.random.default_rng(0)
    truth = random.normal(0, 1.5, (20_000, 3))
    labels = (softmax(truth, axis=1).cumsum(axis=1) < random.random((20_000, 1))).sum(axis=1)
    distorted = 3 * truth + [4, 0, -2]
    calibration, _ = Calibration.identity(3).refit(distorted, labels, np.ones(20_000))
    np.testing.assert_allclose(
        calibration.probabilities(distorted), softmax(truth, axis=1), atol=0.03
    )


@pytest.mark.parametrize(
    "estimator",
    [
        CSVAEClassifier(CostMatrix([[0, 1], [500, 0]]), alpha=5),
        CSVAEClassifier(class_weight={0: 1, 1: 50}),
        CSVAEClassifier(generated_rate=10),
        SMOTESDAEClassifier(smote_rate=None, pretrain_epochs=1),
    ],
    ids=["steep costs", "class weight", "generated rows", "smote"],
)
def test_probabilities_stay_honest_however_training_leans(estimator):
    estimator.set_params(random_state=0, **SMALL | {"epochs": None})
    estimator.fit(*blobs(20_000, share=0.02, gap=1))
    fresh, _ = blobs(50_000, share=0.02, gap=1, seed=1)
    assert estimator.predict_proba(fresh)[:, 1].mean() == pytest.approx(0.02, abs=0.005)


def test_sample_weights_count_in_calibration():
    x, y = blobs(4000, share=0.5, gap=0)
    model = CSVAE(seed=0, **SMALL)
    model.fit(x, y, sample_weight=np.where(y, 1, 9), verbose=0)
    assert model.predict(x)[:, 1].mean() == pytest.approx(0.1, abs=0.02)
