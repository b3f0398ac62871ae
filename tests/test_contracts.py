"""The fast path keeps what Keras and scikit-learn promise: nothing is skipped or ignored."""

from dataclasses import fields

import keras
import numpy as np
import pytest
from imblearn.over_sampling import SMOTE
from keras import ops
from sklearn.datasets import load_breast_cancer, load_wine

from csvae_core.chunks import Chunk
from keras_csvae import (
    CSVAE,
    SDAE,
    CSVAEClassifier,
    DataWarning,
    InputError,
    cross_validate,
    monitor,
    tuning,
)
from keras_csvae.engine import backend
from keras_csvae.engine.stock import StockLoop
from keras_csvae.internals import is_decayed
from keras_csvae.resampling import Smote
from keras_csvae.settings import CONTINUOUS_ROLES, Role
from tests.helpers import COSTS, SMALL, blobs, mixed_table

LOOPS = {"compiled": {}, "stock": {"jit_compile": False}}


def small(kind=CSVAE, **settings):
    return kind(**{"seed": 0} | SMALL | settings)


def fitted_on(data, model, **arguments):
    model.fit(*data, verbose=0, **arguments)
    return model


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


class Shuffling(CSVAEClassifier):
    def fit(self, X, y, **arguments):
        return super().fit(X, np.random.default_rng(0).permutation(y), **arguments)


def test_an_estimators_own_fit_runs_in_folds_and_trials():
    data, estimator = blobs(1500), Shuffling(random_state=0, **SMALL)
    report = cross_validate(estimator, *data, cv=3, baseline=False)
    assert report.summary.loc["model", "log_loss"] > 0.5  # 0.31 if it had learned.
    result = tuning.search(estimator, *data, max_trials=2, cv=2, verbose=False)
    assert type(result.best_estimator) is Shuffling
    assert result.trials["log_loss"].min() > 0.5


@pytest.mark.parametrize("optimizer", ["auto", "adam"])
def test_every_loop_honours_regularizers_and_constraints_alike(optimizer):
    def run(penalty, **options):
        model = small()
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
        model = small(members=members, epochs=1, batch_size=100)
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


class WithDense(CSVAE):
    def __init__(self, *arguments, **settings):
        super().__init__(*arguments, **settings)
        self.extra = keras.layers.Dense(4)

    def features(self, x):
        return self.extra(super().features(x))


def test_a_subclasss_plain_layer_ends_at_the_same_epoch_as_the_rest():
    model, by_epoch = small(WithDense, epochs=12), []
    keep = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: by_epoch.append([w.numpy() for w in model.trainable_weights])
    )
    with pytest.warns(DataWarning, match="All members share"):
        model.fit(*blobs(150, gap=0), callbacks=[keep], verbose=0)
    best = model.training_summary["best_epoch"]
    assert best < 12
    assert not np.array_equal(by_epoch[best - 1][-2], by_epoch[-1][-2])
    for weight, wanted in zip(model.trainable_weights, by_epoch[best - 1], strict=True):
        np.testing.assert_array_equal(weight.numpy(), wanted)


@pytest.mark.parametrize(
    "method",
    ["build", "call", "compute_loss", "compute_metrics", "train_step", "test_step", "predict_step"],
)
def test_a_models_overrides_run(method):
    calls = []

    def spy(self, *arguments, **options):
        calls.append(method)
        return getattr(CSVAE, method)(self, *arguments, **options)

    if method == "call":

        def spy(self, inputs, training=False):
            calls.append(method)
            return CSVAE.call(self, inputs, training)

    (x, y), model = blobs(), small(type("Spying", (CSVAE,), {method: spy}), epochs=1)
    model.fit(x, y, verbose=0, validation_data=(x, y) if method == "test_step" else None)
    probabilities = model.predict(x)
    assert calls
    np.testing.assert_allclose(
        probabilities, fitted_on((x, y), small(epochs=1)).predict(x), atol=1e-4
    )


def test_a_term_added_in_compute_loss_has_its_full_weight_and_a_tracker_is_logged():
    class Penalised(CSVAE):
        def __init__(self, **settings):
            super().__init__(**settings)
            self.tracker = keras.metrics.Mean(name="penalty")

        def compute_loss(self, x, y, y_pred, sample_weight=None):
            penalty = ops.sum(ops.square(self.encoder.hidden[0].kernel)) / self.settings.members
            self.tracker.update_state(penalty)
            return super().compute_loss(x, y, y_pred, sample_weight) + penalty

    models = small(Penalised, epochs=1), small(epochs=1)
    for model in models:
        model.compile("sgd")
        model.adapt(*blobs())
    models[1].encoder.hidden[0].kernel.regularizer = keras.regularizers.L2(1.0)
    own, usual = (model.fit(*blobs(), verbose=0).history for model in models)
    assert own["loss"] == pytest.approx(usual["loss"], rel=1e-5)
    parts = sum(own[name][0] for name in ("penalty", "classification", "reconstruction", "kl"))
    assert parts == pytest.approx(own["loss"][0], rel=1e-4)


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
    wanted = fitted_on((x, y), small(epochs=1)).predict(x)
    for loss in (losses.sparse_categorical_crossentropy, losses.categorical_crossentropy):
        model = small(epochs=1)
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
        model = small(epochs=2)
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
    steered = fitted_on(table, small(), callbacks=[steer])
    constant = fitted_on(table, small(solver="adam", weight_decay=0.05))
    assert steered.history.history["learning_rate"] == pytest.approx([0.02] * 4)
    np.testing.assert_array_equal(steered.predict(table[0]), constant.predict(table[0]))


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
    model = small(epochs=1)
    model.compile(jit_compile=False)
    model.fit(*blobs(), verbose=0)
    model.encoder.hidden[0].kernel.regularizer = keras.regularizers.L2(10.0)
    assert model.fit(*blobs(), verbose=0).history["loss"][0] > 20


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
    model, optimizer = small(epochs=1), keras.optimizers.AdamW(0.02, weight_decay=0.5)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    model.compile(optimizer)
    fitted_on(blobs(), model).encoder.trainable = False
    head = fitted_on(blobs(), model).decoder.head
    assert [is_decayed(model.optimizer, weight) for weight in head.weights] == [True, False]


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


def test_a_subclasss_own_arguments_are_saved_or_asked_for():
    class Scaled(CSVAE):
        def __init__(self, factor=1.0, **arguments):
            super().__init__(**arguments)
            self.factor = factor

    class Saved(Scaled):
        def get_config(self):
            return super().get_config() | {"factor": self.factor}

    assert keras.models.clone_model(Saved(3.0)).factor == 3
    with pytest.raises(NotImplementedError, match="'factor'"):
        Scaled(3.0).get_config()


def test_an_estimator_with_its_own_constructor_is_validated_and_searched():
    class Small(CSVAEClassifier):
        def __init__(self, psi=1.0):
            super().__init__(psi=psi, random_state=0, **SMALL)

    assert cross_validate(Small(), *blobs(), cv=2, baseline=False).savings > 0.4
    result = tuning.search(Small(), *blobs(), space=["psi"], max_trials=2, cv=2, verbose=False)
    assert type(result.best_estimator) is Small


def test_the_logged_recall_is_of_the_class_that_was_rare_in_training():
    (x, y), model = blobs(900, share=0.8), fitted_on(blobs(), small(costs="equal"))
    found = model.evaluate(x, y, verbose=0, return_dict=True)["decision_recall"]
    assert found == pytest.approx(model.decide(x)[y == 1].mean())
