"""The models as parts: their layers, an encoder of one's own, Functional models and own loops."""

import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn.metrics import log_loss

from keras_csvae import (
    CSVAE,
    SDAE,
    CSVAEClassifier,
    DataWarning,
    InputError,
    cross_validate,
    export,
    monitor,
)
from tests.helpers import COSTS, PLAIN, SMALL, blobs, mixed_table


def own_encoder():
    layers = keras.layers
    return keras.Sequential(
        [layers.Dense(12, "relu"), layers.BatchNormalization(momentum=0.5), layers.Dropout(0.1)]
    )


def columns_of(frame):
    text = {name: frame[name].fillna("").to_numpy(object) for name in ("city", "code")}
    numbers = {name: frame[name].to_numpy(np.float32) for name in frame if name not in text}
    return {name: tf.constant(cells) for name, cells in (numbers | text).items()}


def test_the_encoder_and_decoder_are_the_model(fitted, fitted_sdae, table):
    frame, _ = table
    features = fitted.features(frame)
    mean, log_variance = fitted.encoder(features)
    logits, decoded = fitted.decoder(mean)
    np.testing.assert_allclose(np.swapaxes(mean, 0, 1), fitted.latent(frame), atol=1e-4)
    np.testing.assert_allclose(fitted.calibration(logits), fitted.predict(frame), atol=1e-5)
    np.testing.assert_array_equal(fitted.encoder(features[0])[1], log_variance)
    assert decoded.shape[1:] == fitted_sdae.decoder(fitted_sdae.encoder(features)).shape[1:]
    assert decoded.shape[1:] == features.shape[1:]


@pytest.mark.parametrize("kind", ["fitted", "fitted_sdae"])
def test_the_functional_form_answers_alike_and_is_drawn_in_full(request, kind, table):
    model = request.getfixturevalue(kind)
    functional = model.as_functional()
    np.testing.assert_allclose(functional(columns_of(table[0])), model.predict(table[0]), atol=1e-5)
    pytest.importorskip("pydot")
    try:
        drawn = keras.utils.model_to_dot(functional, show_shapes=True).to_string()
    except ImportError:
        pytest.skip("Graphviz is not installed")
    assert all(f"<b>{name}</b>" in drawn for name in ("city", "scaler", "encoder", "calibration"))


def test_a_fitted_model_with_text_goes_inside_a_functional_model(table, tmp_path):
    (frame, labels), model = table, CSVAE(seed=0, **SMALL)
    model.fit(frame, labels, verbose=0)
    model.trainable = False
    frame = frame.assign(city=frame["city"].replace({"Oslo": " OSLO", "東京": "Rome"}))
    columns, wanted = columns_of(frame), model.predict(frame)
    inputs = {
        name: keras.Input((), dtype=cells.dtype.name, name=name) for name, cells in columns.items()
    }
    inner = model(inputs, training=False)
    outer = keras.Model(inputs, [inner, keras.layers.Dense(1)(inner)])
    outer.compile("adam", [None, "mse"])
    outer.fit(columns, [np.zeros(600), frame["age"].to_numpy("f")], verbose=0)
    outer.save(tmp_path / "outer.keras")
    for whole in (outer, keras.saving.load_model(tmp_path / "outer.keras")):
        np.testing.assert_allclose(whole.predict(columns, verbose=0)[0], wanted, atol=1e-5)
        assert len(whole.trainable_weights) == 2
    for wrong, message in [
        (inputs | {"city": keras.Input(())}, "'city' holds text"),
        (inputs | {"age": keras.Input((), dtype="string")}, "'age' takes numbers"),
        ({"age": inputs["age"]}, "no column 'amount'"),
        (keras.Input((3,)), "6 columns"),
    ]:
        with pytest.raises(InputError, match=message):
            model(wrong)


def test_categories_that_are_numbers_may_come_as_numbers():
    x, y = blobs()
    x[:, 2] = np.where(y, 7, np.arange(400) % 2)
    model = CSVAE(seed=0, columns={2: "category"}, **SMALL)
    model.fit(x, y, verbose=0)
    x[:2, 2] = np.nan, 5
    np.testing.assert_allclose(model(tf.constant(x)), model.predict(x), atol=1e-5)


@pytest.mark.parametrize("kind", [CSVAE, SDAE])
def test_an_encoder_of_ones_own_trains_saves_and_exports(kind, table, tmp_path):
    encoder, (frame, labels) = own_encoder(), mixed_table(2000, seed=1)
    model, again = (kind(COSTS, seed=0, **SMALL | {"encoder": encoder, "epochs": 8}) for _ in "12")
    for own in (model, again):
        own.fit(*table, verbose=0)
    wanted = model.predict(frame)
    np.testing.assert_array_equal(again.predict(frame), wanted)
    assert log_loss(labels, wanted) < 0.4
    first, second = (copy.get_weights() for copy in model.encoder.hidden[0].layers)
    assert not encoder.built
    assert not any(map(np.array_equal, first, second))  # The moving statistics too.
    model.save(tmp_path / "m.keras")
    np.testing.assert_array_equal(
        keras.saving.load_model(tmp_path / "m.keras").predict(frame), wanted
    )
    assert export.to_onnx(model, tmp_path / "m.onnx").largest_difference < 1e-5


def test_a_trained_frozen_encoder_keeps_its_weights_in_every_member():
    encoder = keras.Sequential([keras.Input((4,)), keras.layers.Dense(6, "tanh")])
    encoder.trainable = False
    model = CSVAE(seed=0, **PLAIN | {"encoder": encoder})
    model.fit(*blobs(), verbose=0)
    for copy in model.encoder.hidden[0].layers:
        assert all(map(np.array_equal, copy.get_weights(), encoder.get_weights()))


def test_an_estimator_with_its_own_encoder_is_cross_validated_and_pickled():
    estimator = CSVAEClassifier(random_state=0, **PLAIN | {"encoder": own_encoder()})
    x, y = blobs()
    assert cross_validate(estimator, x, y, cv=2, baseline=False).summary.loc["model", "auc"] > 0.85
    copy = pickle.loads(pickle.dumps(estimator.fit(x, y)))
    np.testing.assert_array_equal(copy.predict_proba(x), estimator.predict_proba(x))


@pytest.mark.parametrize("as_tensors", [False, True])
def test_a_loop_of_ones_own_is_calibrated_afterwards(as_tensors):
    (x, y), (held, held_y), (fresh, _) = (blobs(2000, 0.1, 1, seed) for seed in range(3))
    y, held_y = y + 5, held_y + 5  # Labels that are not their own indices.
    model, optimizer = CSVAE([[0, 1], [9, 0]], seed=0, **SMALL), keras.optimizers.Adam(0.02)
    model.adapt(x, y)
    for rows in np.array_split(np.arange(2000), 20):
        features, labels = (tf.constant(a[rows]) if as_tensors else a[rows] for a in (x, y))
        with tf.GradientTape() as tape:
            probabilities = model(features, training=True)
            loss = model.compute_loss(
                features, labels, probabilities, np.where(y[rows] == 6, 9.0, 1).astype("f")
            )
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
    assert model.predict(fresh)[:, 1].mean() > 0.2
    with pytest.raises(InputError, match="calibrate"):
        model.generate(6, 1)
    model.calibrate(held, held_y)
    assert model.predict(fresh)[:, 1].mean() == pytest.approx(0.1, abs=0.02)
    assert model.training_summary["oof_log_loss"] == pytest.approx(
        log_loss(held_y, model.predict(held)), rel=1e-3
    )
    assert model.training_summary["oof_log_loss"] < 0.28
    assert model.generate(6, 200, seed=0)[0].mean() > 0.5
    assert not monitor(model, fresh).drifted


def test_calibrating_on_the_training_table_stays_out_of_fold():
    (x, y), model = blobs(300, gap=0), CSVAE(seed=0, **SMALL)
    model.fit(x, y, verbose=0)
    before = model.training_summary["oof_log_loss"]
    model.calibrate(x[::-1], y[::-1])
    assert model.training_summary["oof_log_loss"] == pytest.approx(before, rel=1e-4)


@pytest.mark.parametrize("fit", [{}, {"groups": np.arange(300) // 3}, {"validation_split": 0.1}])
def test_rows_that_were_trained_on_never_sharpen_the_model_or_pass_for_held_out(fit):
    (x, y), model = blobs(300), CSVAE(seed=0, **SMALL)
    model.fit(x, y, verbose=0, **fit)
    if not fit:  # As a loop that takes no notice of the folds would leave it.
        model.decoder.head.kernel.assign(0.1 * model.decoder.head.kernel)
    scale = model.calibration.get().scale
    with pytest.warns(DataWarning, match="Calibrate on held-out rows"):
        model.calibrate(x, y)
    assert model.calibration.get().scale == pytest.approx(scale, rel=1e-2)
    assert "oof_log_loss" not in model.training_summary


def test_calibrating_renews_an_uncalibrated_models_summary_and_needs_every_class():
    (x, y), model = blobs(), CSVAE.paper(seed=0, epochs=1)
    model.fit(x, y, verbose=0)
    model.train_on_batch(x, y)
    before = model.predict(x)
    model.calibrate(x, y)
    np.testing.assert_array_equal(model.predict(x), before)
    assert len(model.generate(1, 3)) == 3
    with pytest.raises(InputError, match="rows of class 1"):
        model.calibrate(x[y == 0], y[y == 0])


@keras.saving.register_keras_serializable(package="tests")
class Block(keras.layers.Layer):
    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.scale, self.first = keras.layers.Normalization(), keras.layers.Dense(8, "relu")
        self.dropout, self.second = keras.layers.Dropout(0.2), keras.layers.Dense(8)

    def build(self, input_shape):
        self.scale.build(input_shape)

    def call(self, x):
        return self.second(self.dropout(self.first(self.scale(x))))


def test_a_layers_copies_follow_the_seed_and_keep_all_that_its_config_leaves_out(tmp_path):
    def fit(block):
        model = CSVAE(seed=0, **PLAIN | {"encoder": block, "epochs": 1})
        model.fit(x, y, verbose=0)
        return model

    (x, y), block = blobs(), Block()
    np.testing.assert_array_equal(fit(Block()).predict(x), fit(Block()).predict(x))
    block(x)
    block.scale.adapt(3 * x + 1)
    block.first.trainable = False
    model = fit(block)
    model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    np.testing.assert_array_equal(loaded.predict(x), model.predict(x))
    for copy in (*model.encoder.hidden[0].layers, *loaded.encoder.hidden[0].layers):
        np.testing.assert_array_equal(copy.first(copy.scale(x)), block.first(block.scale(x)))
        assert len(copy.trainable_weights) == 2
