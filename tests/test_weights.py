"""Weights, calibration, costs and summary always belong together."""

import keras
import numpy as np
import pytest

from keras_csvae import (
    InputError,
    monitor,
)
from tests.fits import fitted_on, small
from tests.helpers import COSTS, blobs, mixed_table


def test_the_summary_is_of_the_epoch_that_early_stopping_restores(table):
    model = small(epochs=8)
    worst = keras.callbacks.EarlyStopping(
        "oof_log_loss", mode="max", patience=3, restore_best_weights=True
    )
    logs = model.fit(*table, callbacks=[worst], verbose=0).history
    summary = model.training_summary
    assert summary["best_epoch"] == worst.best_epoch + 1 != np.argmin(logs["oof_log_loss"]) + 1
    for name in ("oof_log_loss", "oof_cost"):
        assert summary[name] == pytest.approx(logs[name][worst.best_epoch], rel=1e-4)


def test_a_clone_knows_nothing_until_it_is_fitted_or_given_weights(fitted, table, tmp_path):
    clone, (frame, labels) = keras.models.clone_model(fitted), table
    assert clone.training_summary is None
    for use in (lambda: clone.predict(frame), lambda: clone.export(tmp_path / "m", format="onnx")):
        with pytest.raises(InputError, match="Call fit"):
            use()
    np.testing.assert_array_equal(fitted_on(table, clone).predict(frame), fitted.predict(frame))
    copy = keras.models.clone_model(fitted)
    copy.set_weights(fitted.get_weights())
    np.testing.assert_array_equal(copy.decide(frame), fitted.decide(frame))
    clone.train_on_batch(frame, labels)
    assert clone.training_summary is None


@pytest.mark.parametrize("name", ["m.weights.h5", "m.keras"])
def test_loaded_weights_bring_their_costs_columns_and_summary(fitted, table, tmp_path, name):
    (fitted.save if name == "m.keras" else fitted.save_weights)(tmp_path / name)
    frame, labels = table
    model = fitted_on((frame.replace("Oslo", "Bern"), labels), small(costs="equal", seed=1))
    model.load_weights(tmp_path / name)
    assert (model.costs, model.training_summary) == (COSTS, fitted.training_summary)
    np.testing.assert_array_equal(model.decide(frame), fitted.decide(frame))
    cost = model.evaluate(frame, labels, verbose=0, return_dict=True)["cost"]
    assert cost == pytest.approx(COSTS.mean_cost(labels, fitted.decide(frame)))


def test_weights_that_mean_something_else_are_refused_and_change_nothing(fitted, table, tmp_path):
    fitted.save_weights(tmp_path / "m.weights.h5")
    model = fitted_on(table, small(activation="tanh"))
    before = model.predict(table[0]), model.training_summary
    with pytest.raises(ValueError, match="differs in 'activation'"):
        model.load_weights(tmp_path / "m.weights.h5")
    np.testing.assert_array_equal(model.predict(table[0]), before[0])
    assert model.training_summary == before[1] is not None


def test_a_checkpoint_is_a_whole_model_of_its_epoch(table, tmp_path):
    saver = keras.callbacks.ModelCheckpoint(str(tmp_path / "{epoch}.keras"))
    logs = small().fit(*table, callbacks=[saver], verbose=0).history
    model = keras.saving.load_model(tmp_path / "2.keras")
    assert model.training_summary["best_epoch"] == 2
    assert model.training_summary["oof_log_loss"] == pytest.approx(
        logs["oof_log_loss"][1], rel=1e-4
    )
    assert len(model.generate("fraud", 5).dropna(how="all")) == 5
    assert not monitor(model, mixed_table(seed=1)[0]).drifted


def test_loaded_weights_keep_their_folds_under_another_seed(tmp_path):
    random, settings = np.random.default_rng(0), {"encoder": (64,), "noise": 0, "dropout": 0}
    noise = random.normal(size=(300, 20)), random.integers(2, size=300)
    source = small(seed=1, **settings)

    def save_when_overfitted(epoch, logs):
        if epoch == 39:
            source.save_weights(tmp_path / "m.weights.h5")

    saver = keras.callbacks.LambdaCallback(on_epoch_end=save_when_overfitted)
    fitted_on(noise, source, epochs=40, callbacks=[saver])
    model = small(seed=None, **settings)
    model.adapt(*noise)
    model.load_weights(tmp_path / "m.weights.h5")
    assert fitted_on(noise, model, epochs=1).training_summary["oof_log_loss"] > 0.66


def test_skipping_mismatched_weights_keeps_the_models_own_classes(tmp_path):
    source = fitted_on(blobs(), small())
    source.save_weights(tmp_path / "m.weights.h5")
    data, model = (blobs()[0], np.resize(list("abc"), 400)), small(seed=1)
    model.adapt(*data)
    with pytest.warns(UserWarning, match="could not be loaded"):
        model.load_weights(tmp_path / "m.weights.h5", skip_mismatch=True)
    assert all(map(np.array_equal, model.encoder.get_weights(), source.encoder.get_weights()))
    assert set(fitted_on(data, model).decide(data[0])) <= set("abc")
