"""Every loss, metric and optimizer given to `compile` takes effect or is refused."""

import keras
import numpy as np
import pytest
from keras import ops

from keras_csvae import (
    CSVAE,
    DataWarning,
    InputError,
)
from keras_csvae.engine import backend
from keras_csvae.engine.stock import StockLoop
from tests.fits import fitted_on, plain, small
from tests.helpers import blobs


def sparse_accuracy(y_true, y_pred):
    return ops.mean(ops.equal(y_true, ops.cast(ops.argmax(y_pred, axis=-1), y_true.dtype)))


def one_hot_accuracy(y_true, y_pred):
    return ops.equal(ops.argmax(y_true, axis=-1), ops.argmax(y_pred, axis=-1))


@pytest.mark.parametrize("name", ["mine", "my_sparse_one", "my_binary_one"])
def test_a_function_gets_the_labels_it_needs_whatever_its_name(name):
    def named(function):
        def renamed(y_true, y_pred):
            return function(y_true, y_pred)

        renamed.__name__ = f"{name}_{function.__name__[0]}"
        return renamed

    (x, y), losses = blobs(), keras.losses
    wanted = fitted_on((x, y), plain(epochs=1)).predict(x)
    for loss in (losses.sparse_categorical_crossentropy, losses.categorical_crossentropy):
        model = plain(epochs=1)
        model.compile(loss=named(loss), metrics=[named(sparse_accuracy), named(one_hot_accuracy)])
        np.testing.assert_allclose(fitted_on((x, y), model).predict(x), wanted, atol=1e-4)
        found = model.evaluate(x, y, verbose=0, return_dict=True)
        accuracy = (model.predict(x).argmax(axis=1) == y).mean()
        assert [found[f"{name}_s"], found[f"{name}_o"]] == pytest.approx([accuracy] * 2)


@pytest.mark.parametrize("classes", [2, 3])
def test_kerass_own_metrics_give_what_they_give_by_hand(classes):
    x, y = blobs()[0], np.arange(400) % classes
    makers = {
        "indices": ["SparseCategoricalAccuracy", "SparseCategoricalCrossentropy"],
        "one-hot": ["CategoricalAccuracy", "CategoricalCrossentropy", "KLDivergence", "F1Score"],
        "binary": ["AUC", "Recall", "BinaryAccuracy", "TruePositives", "BinaryCrossentropy"],
    }
    makers["one-hot"] += ["MeanSquaredError", "TopKCategoricalAccuracy", "CategoricalHinge"]
    model = small()
    model.compile(
        metrics=[getattr(keras.metrics, n)(name=n) for own in makers.values() for n in own]
    )
    found = fitted_on((x + y[:, None], y), model).evaluate(
        x + y[:, None], y, verbose=0, return_dict=True
    )
    p = model.predict(x + y[:, None])
    forms = {"indices": (y, p), "one-hot": (np.eye(classes)[y], p)}
    forms["binary"] = (y[:, None], p[:, 1:]) if classes == 2 else forms["one-hot"]
    for form, names in makers.items():
        for name in names:
            wanted = getattr(keras.metrics, name)()(*forms[form])
            np.testing.assert_allclose(found[name], wanted, rtol=1e-3, err_msg=name)


def test_a_metric_that_takes_no_form_of_labels_is_refused_by_name():
    model = small()
    model.compile(metrics=[keras.metrics.MeanMetricWrapper(lambda t, p: t @ p @ t, name="odd")])
    with pytest.raises(InputError, match="'odd' must take class indices"):
        model.fit(*blobs())


def test_metrics_describe_the_calibrated_model_and_count_each_row_once():
    (x, y), model = blobs(2000, share=0.1), small(members=5, costs=[[0, 1], [9, 0]], alpha=5)
    counts = [
        keras.metrics.TruePositives(0.0, name="ones"),
        keras.metrics.FalsePositives(0.0, name="zeros"),
    ]
    model.compile(metrics=[*counts, keras.metrics.SparseCategoricalCrossentropy(name="log_loss")])
    logs = model.fit(x, y, validation_data=(x, y), class_weight={1: 20}, verbose=0).history
    assert [logs["ones"][-1], logs["zeros"][-1]] == pytest.approx([y.sum(), (1 - y).sum()])
    assert logs["log_loss"] == pytest.approx(logs["oof_log_loss"], rel=1e-4)
    decisions, best = model.decide(x), model.training_summary["best_epoch"] - 1
    rates = {"recall": decisions[y == 1].mean(), "precision": y[decisions == 1].mean()}
    for name, wanted in rates.items():
        assert logs[f"val_decision_{name}"][best] == pytest.approx(wanted)
        assert logs[f"decision_{name}"][best] == pytest.approx(wanted, abs=0.08)


OPTIMIZERS = {
    "adamw": lambda: keras.optimizers.AdamW(0.01, weight_decay=0.5),
    "sgd": lambda: keras.optimizers.SGD(0.02, momentum=0.9, nesterov=True),
    "nadam": lambda: keras.optimizers.Nadam(keras.optimizers.schedules.CosineDecay(0.02, 10)),
    "rmsprop": lambda: keras.optimizers.RMSprop(0.005, centered=True, clipvalue=0.1),
    "clipped": lambda: keras.optimizers.Adam(0.01, clipnorm=0.1),
    "averaged": lambda: keras.optimizers.Adam(0.01, use_ema=True, ema_momentum=0.8),
    "lamb": lambda: keras.optimizers.Lamb(0.01),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_keras_optimizer_does_in_the_compiled_loop_what_it_does_in_the_stock_one(
    name, monkeypatch
):
    def run(**options):
        model = plain(epochs=2)
        model.compile(OPTIMIZERS[name](), **options)
        return [*fitted_on(blobs(), model).trainable_weights, *model.optimizer.variables]

    stock = run(jit_compile=False)
    monkeypatch.setattr(StockLoop, "epoch", lambda *_: pytest.fail("left the compiled loop"))
    for found, wanted in zip(run(metrics=["accuracy"]), stock, strict=True):
        np.testing.assert_allclose(found.numpy(), wanted.numpy(), atol=1e-3, err_msg=found.path)


def test_a_refit_with_metrics_and_a_keras_optimizer_compiles_nothing(monkeypatch):
    def fit(seed, rate):
        model = small(seed=seed)
        model.compile(
            keras.optimizers.Adam(rate), metrics=["accuracy", keras.metrics.AUC(name="a")]
        )
        return model.fit(*blobs(), verbose=0).history

    fit(0, 0.02)
    monkeypatch.setattr(backend, "_trace", lambda *_: pytest.fail("traced again"))
    assert fit(1, 1e-9)["a"][-1] < 0.8 < fit(1, 0.03)["a"][-1]


def test_compiles_arguments_take_effect_or_are_refused_by_name(table):
    model = CSVAE(learning_rate=1e-5)
    model.compile("adam")
    assert float(model.optimizer.learning_rate) == pytest.approx(1e-5)
    with pytest.warns(DataWarning, match="keeps its own learning_rate"):
        model.compile(keras.optimizers.Adam())
    with pytest.raises(InputError, match="loss_weights"):
        model.compile(loss_weights={"kl": 2})
    weighted = small()
    weighted.compile(loss_weights=4)
    np.testing.assert_allclose(
        fitted_on(table, weighted).predict(table[0]),
        fitted_on(table, small(psi=4)).predict(table[0]),
        atol=1e-4,
    )


def test_the_logged_recall_is_of_the_class_that_was_rare_in_training():
    (x, y), model = blobs(900, share=0.8), fitted_on(blobs(), small(costs="equal"))
    found = model.evaluate(x, y, verbose=0, return_dict=True)["decision_recall"]
    assert found == pytest.approx(model.decide(x)[y == 1].mean())
