"""What a subclass of a model or an estimator overrides is never skipped."""

import keras
import numpy as np
import pytest
from keras import ops

from keras_csvae import (
    CSVAE,
    CSVAEClassifier,
    DataWarning,
    cross_validate,
    tuning,
)
from tests.fits import fitted_on, plain, small
from tests.helpers import SMALL, blobs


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


class WithDense(CSVAE):
    def __init__(self, *arguments, **settings):
        super().__init__(*arguments, **settings)
        self.extra = keras.layers.Dense(4, kernel_initializer=keras.initializers.GlorotUniform(0))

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

    (x, y), model = blobs(), plain(type("Spying", (CSVAE,), {method: spy}), epochs=1)
    model.fit(x, y, verbose=0, validation_data=(x, y) if method == "test_step" else None)
    probabilities = model.predict(x)
    assert calls
    np.testing.assert_allclose(
        probabilities, fitted_on((x, y), plain(epochs=1)).predict(x), atol=1e-4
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

    models = plain(Penalised, epochs=1), plain(epochs=1)
    for model in models:
        model.compile("sgd")
        model.adapt(*blobs())
    models[1].encoder.hidden[0].kernel.regularizer = keras.regularizers.L2(1.0)
    own, usual = (model.fit(*blobs(), verbose=0).history for model in models)
    assert own["loss"] == pytest.approx(usual["loss"], rel=1e-5)
    parts = sum(own[name][0] for name in ("penalty", "classification", "reconstruction", "kl"))
    assert parts == pytest.approx(own["loss"][0], rel=1e-4)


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
