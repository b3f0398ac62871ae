"""The models behave as a Keras user expects."""

import random

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_csvae import CSVAE, CostMatrix, DataWarning, DivergedError, InputError, LabelledFile
from keras_csvae.engine import data
from tests.helpers import COSTS, SMALL, blobs, mixed_table

PARTS = ("reconstruction", "kl", "classification")


def small(**settings):
    return CSVAE(**{"seed": 0} | SMALL | settings)


def trained(x, y=None, settings=None, **arguments):
    model = small(**settings or {})
    model.fit(x, y, verbose=0, **arguments)
    return model


def test_compile_and_fit_with_no_other_argument_give_a_good_model(capsys):
    model = CSVAE()
    model.compile()
    history = model.fit(*mixed_table(1500))
    frame, labels = mixed_table(3000, seed=1)
    assert model.classes.tolist() == ["fraud", "ok", "watch"]
    assert CostMatrix.balanced(labels).mean_cost(labels, model.decide(frame)) < 0.2
    np.testing.assert_allclose(model.predict(frame).mean(axis=0), [0.1, 0.7, 0.2], atol=0.03)
    assert model.training_summary["best_epoch"] == np.argmin(history.history["oof_log_loss"]) + 1
    assert "Epoch 2/" in capsys.readouterr().out


def test_validation_history_and_evaluate_agree_and_parts_add_up(table):
    model, validation = small(), mixed_table(333, seed=1)
    history = model.fit(*table, validation_data=validation, verbose=0).history
    for prefix in ("", "val_"):
        np.testing.assert_allclose(
            sum(np.array(history[prefix + p]) for p in PARTS), history[f"{prefix}loss"], rtol=1e-5
        )
    found = model.evaluate(*validation, verbose=0, return_dict=True)
    assert found == model.evaluate(*validation, verbose=0, return_dict=True)
    assert found["loss"] == pytest.approx(
        history["val_loss"][model.training_summary["best_epoch"] - 1]
    )
    assert found["cost"] == pytest.approx(
        model.costs.mean_cost(validation[1], model.decide(validation[0]))
    )
    assert model.evaluate(*validation, batch_size=100, verbose=0) == pytest.approx(
        [found[name] for name in model.metrics_names], rel=1e-4
    )


def test_callbacks_stop_checkpoint_and_steer(table, tmp_path):
    model = small(epochs=30)
    callbacks = [
        keras.callbacks.EarlyStopping("val_cost", patience=2, restore_best_weights=True),
        keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", "val_cost", save_best_only=True),
        keras.callbacks.LearningRateScheduler(lambda epoch: 0.02 if epoch < 3 else 0.0),
    ]
    history = model.fit(*table, validation_split=0.3, callbacks=callbacks, verbose=0).history
    assert len(history["loss"]) <= 5
    assert history["oof_log_loss"][-1] == pytest.approx(history["oof_log_loss"][2], abs=1e-5)
    best = keras.saving.load_model(tmp_path / "best.keras")
    np.testing.assert_array_equal(best.predict(table[0]), model.predict(table[0]))


def test_a_callback_can_change_a_loss_weight_without_recompiling(table):
    model = small()
    mute = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: setattr(model.settings, "kl_weight", 0)
    )
    kl = model.fit(*table, callbacks=[mute], verbose=0).history["kl"]
    assert kl[0] > 0 == kl[1]


def test_validation_split_is_stratified_on_sorted_labels():
    x, y = blobs(1000)[0], np.repeat([0, 1], [950, 50])
    model = small(epochs=1)
    model.compile(metrics=[keras.metrics.TruePositives(thresholds=0.0, name="positives")])
    history = model.fit(x, y, validation_split=0.2, verbose=0)
    assert model.training_summary["class_rows"] == [760, 40]
    assert history.history["val_positives"] == [10]


def test_every_form_of_labels_and_dataset_trains_alike():
    x, y = blobs()
    wanted, names = trained(x, y, batch_size=64).predict(x), np.array(["a", "b"])
    for labels in (y, y[:, None], np.eye(2)[y], names[y], y.astype(bool)):
        np.testing.assert_allclose(trained(x, labels, batch_size=64).predict(x), wanted, atol=1e-6)
        dataset = tf.data.Dataset.from_tensor_slices((x, labels)).shuffle(400).batch(64)
        np.testing.assert_allclose(trained(dataset).predict(x), wanted, atol=1e-6)


def test_datasets_may_hold_named_text_columns_or_repeat_for_ever(table):
    frame, labels = table[0].fillna({"city": ""}), table[1]
    dataset = tf.data.Dataset.from_tensor_slices(
        ({name: cells.to_numpy() for name, cells in frame.items()}, labels)
    ).batch(60)
    model = trained(dataset.repeat(), steps_per_epoch=10, validation_data=dataset)
    assert model.training_summary["rows"] == 600
    np.testing.assert_array_equal(model.predict(dataset), model.predict(frame))
    with pytest.raises(InputError, match="repeats for ever"):
        trained(dataset.repeat())
    with pytest.raises(InputError, match="Batch it first"):
        trained(dataset.unbatch())


def test_a_sorted_file_too_large_for_memory_trains_calibrated(tmp_path, monkeypatch):
    for name, value in {
        "STREAM_CELLS_IN_MEMORY": 5000,
        "BLOCK_ROWS": 1000,
    }.items():
        monkeypatch.setattr(data, name, value)
    monkeypatch.setattr("keras_csvae.engine.sample.SAMPLE_ROWS", 1500)
    monkeypatch.setattr("csvae_core.tables.read.BATCH_CELLS", 4000)
    monkeypatch.setattr("csvae_core.chunks.BATCH_CELLS", 4000)
    frame, labels = mixed_table(5000)
    frame.assign(label=labels).sort_values("label").to_parquet(
        tmp_path / "big.parquet", index=False
    )
    model, fresh = trained(LabelledFile(tmp_path / "big.parquet", "label")), mixed_table(5000, 1)
    assert model.training_summary["rows"] == 5000
    np.testing.assert_allclose(model.predict(fresh[0]).mean(axis=0), [0.1, 0.7, 0.2], atol=0.02)
    assert model.evaluate(*fresh, verbose=0, return_dict=True)["cost"] < 0.2


def test_rows_of_zero_weight_leave_no_trace(table):
    frame, labels = table
    weights = np.arange(600) < 500
    poisoned = frame.assign(
        amount=frame["amount"].where(weights, 1e9), city=frame["city"].where(weights, "Rome")
    )
    with_weights = trained(poisoned, labels, sample_weight=weights)
    np.testing.assert_array_equal(
        with_weights.predict(frame), trained(frame[:500], labels[:500]).predict(frame)
    )


def test_the_users_metrics_and_loss_get_labels_in_their_own_form():
    from sklearn.metrics import roc_auc_score

    x, y = blobs()
    model = small()
    metrics = [
        "accuracy",
        keras.metrics.SparseCategoricalAccuracy(name="sparse"),
        keras.metrics.AUC(name="auc"),
    ]
    model.compile("adam", "sparse_categorical_crossentropy", metrics=metrics)
    history = model.fit(x, y, verbose=0).history
    assert history["accuracy"] == history["sparse"]
    found, probabilities = model.evaluate(x, y, verbose=0, return_dict=True), model.predict(x)
    assert found["accuracy"] == pytest.approx((probabilities.argmax(axis=1) == y).mean())
    assert found["auc"] == pytest.approx(roc_auc_score(y, probabilities[:, 1]), abs=0.01)


def test_calling_summary_and_single_batches_work(table, capsys):
    model, (frame, labels) = small(), table
    with pytest.raises(InputError, match="Call fit"):
        model.predict(frame)
    model.adapt(frame, labels)
    model.summary(expand_nested=True)
    assert "encoder_1" in capsys.readouterr().out
    before = model.test_on_batch(frame, labels)[0]
    for _ in range(10):
        model.train_on_batch(frame, labels)
    assert model.test_on_batch(frame, labels)[0] < before
    np.testing.assert_allclose(model(frame), model.predict(frame), atol=1e-5)
    assert len(model.losses) == 2
    assert model.predict(frame[:0]).shape == (0, 3)


def test_a_numeric_model_is_a_layer_like_any_other():
    x, y = blobs()
    model, inputs = trained(x, y), keras.Input((4,))
    np.testing.assert_allclose(keras.Model(inputs, model(inputs))(x), model.predict(x), atol=1e-5)


def test_a_frozen_layer_stays_as_it_was(table):
    model = trained(*table)
    model.encoder.hidden[0].trainable = False
    model.compile()
    frozen, free = model.encoder.hidden[0].kernel.numpy(), model.decoder.head.kernel.numpy()
    model.fit(*table, verbose=0)
    assert (model.encoder.hidden[0].kernel.numpy() == frozen).all()
    assert (model.decoder.head.kernel.numpy() != free).any()


def test_a_seed_fixes_the_model_whatever_the_order_of_rows_or_names_of_classes(table):
    frame, labels = table
    states = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
    wanted = trained(frame, labels, {"costs": COSTS}).predict(frame)
    renamed = CostMatrix(
        COSTS.to_frame().iloc[::-1].rename(index=str.upper, columns=str.upper) * 1000
    )
    again = trained(frame[::-1], np.char.upper(labels[::-1]), {"costs": renamed})
    np.testing.assert_allclose(again.predict(frame), wanted, atol=1e-5)
    assert not np.allclose(
        trained(frame, labels, {"costs": COSTS, "seed": None}).predict(frame), wanted, atol=1e-3
    )
    assert states == (random.getstate(), np.random.get_state()[1].tolist())  # noqa: NPY002


def test_tiny_classes_are_named_and_harm_nothing():
    x, y = blobs(104)[0], np.repeat(["common", "rare", "single"], [100, 3, 1])
    with pytest.warns(DataWarning, match=r"'rare' \(3\), 'single' \(1\)"):
        assert np.isfinite(trained(x, y).predict(x)).all()


def test_steep_costs_that_rule_an_answer_out_are_reported():
    x, y = blobs(gap=0.7)
    with pytest.warns(DataWarning, match="almost never answers 0"):
        trained(x, y, {"costs": CostMatrix.from_levels({0: "low", 1: "high"}, alpha=25, low=15)})


@pytest.mark.parametrize("rate", [1e4, 1e20])
def test_a_diverged_model_cannot_be_used_or_saved(table, tmp_path, rate):
    model = small(learning_rate=rate)
    for action in (
        lambda: model.fit(*table, verbose=0),
        lambda: model.predict(table[0]),
        lambda: model.save(tmp_path / "m.keras"),
    ):
        with pytest.raises(DivergedError):
            action()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"psi": -1}, "psi must be"),
        ({"members": 0}, "members must be"),
        ({"alpha": [1, 2]}, "each of 8 members"),
        ({"costs": "steep"}, "'balanced', 'equal'"),
        ({"encoder": 64}, "layer sizes"),
    ],
)
def test_a_bad_setting_is_refused_at_once(settings, message):
    with pytest.raises(InputError, match=message):
        CSVAE(**settings)
