"""The compiled loop gives what Keras's own would, whatever was fitted before."""

from dataclasses import fields

import keras
import numpy as np
import pytest
from keras import ops
from sklearn.datasets import load_breast_cancer, load_wine

from keras_csvae import (
    CSVAE,
    SDAE,
    InputError,
)
from keras_csvae.engine import backend
from keras_csvae.settings import CONTINUOUS_ROLES, Role
from tests.fits import LOOPS, fitted_on, plain, small
from tests.helpers import blobs


def test_a_fit_does_not_depend_on_an_earlier_one(monkeypatch):
    def probabilities(scaling):
        model = SDAE.paper(seed=0, scaling=scaling, pretrain_epochs=2, epochs=2)
        return fitted_on(blobs(), model).predict(blobs()[0])

    monkeypatch.setattr(backend, "_shared_traces", type(backend._shared_traces)())
    alone = probabilities("symmetric")
    backend._shared_traces.clear()
    probabilities("unit")
    np.testing.assert_array_equal(probabilities("symmetric"), alone)


OTHER_VALUES = {
    "members": 3,
    "calibrate": False,
    "encoder": (8,),
    "activation": "tanh",
    "scaling": "unit",
    "waves": 1,
    "thresholds": 2,
    "columns": {3: "number"},
    "classes": [0, 1],
    "latent": 3,
    "decoder": (8,),
    "log_variance": 0.0,
    "masking": True,
    "relative_corruption": False,
}


@pytest.mark.parametrize("kind", [CSVAE, SDAE])
def test_every_setting_and_layer_that_can_shape_a_graph_is_in_its_key(kind):
    def key(change=lambda model: None, **settings):
        model = small(kind, **settings)
        model.adapt(*blobs())
        change(model)
        return model.program_key

    usual = key()
    assert usual == key(seed=1, psi=3, dropout=0.3, epochs=9) is not None
    for name in kind.SETTINGS().with_role(Role.ARCHITECTURE):
        assert key(**{name: OTHER_VALUES[name]}) != usual, name
    assert key(lambda model: setattr(model.encoder.hidden[0], "activation", "tanh")) != usual
    assert key(lambda model: setattr(model.encoder.hidden[0], "activation", ops.tanh)) is None
    assert key(lambda model: setattr(model, "call", model.call)) is None
    assert key(lambda model: setattr(model, "compute_loss", lambda *given: 0)) is None
    assert all(field.metadata["role"] in Role for field in fields(kind.SETTINGS))


def test_hyperparameters_are_not_weights(fitted):
    names = {weight.name for weight in fitted.weights}
    assert names.isdisjoint([*fitted.settings.with_role(*CONTINUOUS_ROLES), "cost_weights"])


@pytest.mark.parametrize("optimizer", ["auto", "adam"])
def test_every_loop_honours_regularizers_and_constraints_alike(optimizer):
    def run(penalty, **options):
        model = (small if optimizer == "auto" else plain)()  # Muon, or Keras's Adam.
        model.compile(optimizer, **options)
        model.adapt(*blobs())
        model.encoder.hidden[0].kernel.regularizer = penalty
        model.decoder.layers[0].kernel.constraint = keras.constraints.NonNeg()
        loss = model.fit(*blobs(), verbose=0).history["loss"]
        assert model.decoder.layers[0].kernel.numpy().min() == 0
        return model.encoder.hidden[0].kernel.numpy(), loss

    compiled, stock = (run(keras.regularizers.L2(0.5), **loop) for loop in LOOPS.values())
    for found, wanted in zip(compiled, stock, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-3)
    assert np.linalg.norm(compiled[0]) < 0.5 * np.linalg.norm(run(None)[0])


def test_a_regularizer_weighs_the_same_on_a_member_whatever_the_ensemble():
    kernels = []
    for members in (1, 3):
        model = plain(members=members, epochs=1, batch_size=100)
        model.compile("sgd")
        model.adapt(*blobs())
        model.encoder.hidden[0].kernel.regularizer = keras.regularizers.L2(1.0)
        kernels.append(fitted_on(blobs(), model).encoder.hidden[0].kernel.numpy()[0])
    np.testing.assert_allclose(*kernels, atol=1e-5)


def test_lbfgs_and_pretraining_honour_a_regularizer_and_lbfgs_refuses_a_constraint():
    def norm(epochs, pretrain_epochs, **extras):
        model = SDAE.paper(seed=0, members=2, epochs=epochs, pretrain_epochs=pretrain_epochs)
        model.adapt(*blobs())
        kernel = model.encoder.hidden[0].kernel
        for name, value in extras.items():
            setattr(kernel, name, value)
        model.pretrain(blobs()[0]) if pretrain_epochs else model.fit(*blobs(), verbose=0)
        return np.linalg.norm(kernel.numpy())

    penalty = keras.regularizers.L2(0.1)
    assert norm(3, 0, regularizer=penalty) < 0.5 * norm(3, 0)
    assert norm(3, 5, regularizer=penalty) < 0.5 * norm(3, 5)
    with pytest.raises(InputError, match="constraint"):
        norm(3, 0, constraint=keras.constraints.NonNeg())


@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
@pytest.mark.parametrize("seed", range(3))
def test_the_papers_plain_gradient_step_learns(load, seed):
    (x, y), model = load(return_X_y=True), CSVAE.paper(seed=seed)
    model.compile("sgd")
    assert (fitted_on((x, y), model).decide(x) == y).mean() > 0.9


def test_neither_preset_decays_its_weights():
    assert CSVAE.paper().settings.weight_decay == SDAE.paper().settings.weight_decay == 0


def test_running_eagerly_gives_the_same_model():
    model = small(epochs=1)
    model.compile(run_eagerly=True, metrics=["accuracy"])
    found, wanted = (fitted_on(blobs(150), own) for own in (model, small(epochs=1)))
    np.testing.assert_allclose(found.predict(blobs()[0]), wanted.predict(blobs()[0]), atol=1e-4)


def test_the_stock_loop_sees_a_regularizer_that_was_set_between_fits():
    model = plain(epochs=1)
    model.compile(jit_compile=False)
    model.fit(*blobs(), verbose=0)
    model.encoder.hidden[0].kernel.regularizer = keras.regularizers.L2(10.0)
    assert model.fit(*blobs(), verbose=0).history["loss"][0] > 20
