"""Settings, frozen layers and callbacks take effect or are refused."""

import keras
import numpy as np
import pytest
from imblearn.over_sampling import SMOTE

from csvae_core.chunks import Chunk
from keras_csvae import (
    CSVAE,
    SDAE,
    CSVAEClassifier,
    InputError,
    tuning,
)
from keras_csvae.internals import is_decayed
from keras_csvae.resampling import Smote
from tests.fits import fitted_on, plain, small
from tests.helpers import COSTS, SMALL, blobs


@pytest.mark.parametrize("kind", [CSVAE, SDAE])
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_frozen_encoder_stays_as_it_was(kind, when, table):
    model = small(kind)
    if when == "after":
        model.fit(*table, verbose=0)
    model.encoder.trainable = False
    model.adapt(*table)
    frozen, free = model.encoder.get_weights(), model.output_layer().kernel.numpy()
    model.fit(*table, verbose=0)
    assert all(map(np.array_equal, frozen, model.encoder.get_weights()))
    assert not np.array_equal(free, model.output_layer().kernel.numpy())
    model.encoder.trainable = True
    model.fit(*table, verbose=0)
    assert not all(map(np.array_equal, frozen, model.encoder.get_weights()))


def test_an_assigned_setting_takes_effect_or_is_refused(table):
    model = small()
    model.compile()
    model.settings.psi, model.settings.learning_rate = 50, 0.01
    wanted = fitted_on(table, small(psi=50, learning_rate=0.01))
    np.testing.assert_array_equal(
        fitted_on(table, model).predict(table[0]), wanted.predict(table[0])
    )
    before = model.evaluate(*table, verbose=0, return_dict=True)["classification"]
    model.settings.psi = 5
    after = model.evaluate(*table, verbose=0, return_dict=True)["classification"]
    assert after == pytest.approx(before / 10)
    for name, value, message in [("latent", 2, "make a new one"), ("psi", -1, "psi must be")]:
        with pytest.raises(InputError, match=message):
            setattr(model.settings, name, value)
    assert (model.settings.latent, model.settings.psi) == (16, 5)


@pytest.mark.parametrize(
    "steer",
    [
        keras.callbacks.LearningRateScheduler(lambda epoch: 0.02),
        keras.callbacks.ReduceLROnPlateau(patience=99),
    ],
    ids=["scheduler", "plateau"],
)
def test_the_rate_that_a_callback_logs_is_the_rate_used(steer, table):
    steered = fitted_on(table, small(solver="adamw"), callbacks=[steer])
    constant = fitted_on(table, small(solver="adam", weight_decay=0.05))
    assert steered.history.history["learning_rate"] == pytest.approx([0.02] * 4)
    np.testing.assert_array_equal(steered.predict(table[0]), constant.predict(table[0]))


def test_a_samplers_strategy_names_the_users_classes():
    x, y = blobs(600)[0], np.repeat([1, 2, 3], [450, 100, 50])
    model = SDAE(seed=0)
    model.adapt(x, y)
    rows = Chunk.of(x, y).encode(model.schema, model.classes)
    _, new = Smote(model, sampler=SMOTE(sampling_strategy={2: 300}))(rows, 0)
    assert model.classes[new.labels].tolist() == [2] * 200


def test_a_search_takes_alpha_none_and_a_numpy_seed(table):
    estimator = CSVAEClassifier(COSTS, alpha=None, random_state=np.int64(7), **SMALL)
    for space in (None, ["psi"]):
        result = tuning.search(estimator, *table, space=space, max_trials=3, cv=2, verbose=False)
        assert result.best_estimator.model_.seed == 7
        assert len(result.best_estimator.predict(table[0])) == 600


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: setattr(model.settings, "weight_decay", 9), "weight_decay cannot change"),
        (lambda model: setattr(model.settings, "batch_size", 8), "batch_size cannot change"),
        (lambda model: setattr(model.encoder, "trainable", False), "cannot be frozen"),
    ],
    ids=["decay", "batch", "freeze"],
)
def test_what_a_callback_cannot_change_is_refused(change, message):
    model = small()
    meddler = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: change(model))
    with pytest.raises(InputError, match=message):
        model.fit(*blobs(), callbacks=[meddler], verbose=0)
    assert model.settings.weight_decay is model.settings.batch_size is None


def test_freezing_keeps_what_the_optimizer_excludes_from_decay():
    model, optimizer = plain(epochs=1), keras.optimizers.AdamW(0.02, weight_decay=0.5)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    model.compile(optimizer)
    fitted_on(blobs(), model).encoder.trainable = False
    head = fitted_on(blobs(), model).decoder.head
    assert [is_decayed(model.optimizer, weight) for weight in head.weights] == [True, False]
