import keras
import numpy as np
import pytest
from scipy.special import log_softmax

from csvae_core.tables.rows import NUMERIC
from keras_csvae import CSVAE, CostMatrix, CostSensitiveCrossentropy, MeanCost
from keras_csvae.engine import backend
from keras_csvae.engine.feed import NOISE_KEY
from keras_csvae.layers.noise import Noise
from tests.helpers import blobs

TWO = [[0, 1], [4, 0]]


@pytest.mark.parametrize("truth", [[1], [[1]], [[0.0, 1.0]]])
@pytest.mark.parametrize("output", [[[0.8, 0.2]], [[0.2]]])
def test_the_papers_worked_loss(truth, output):
    assert float(CostSensitiveCrossentropy(TWO, psi=2)(truth, output)) == pytest.approx(
        12.876, abs=1e-3
    )


def test_a_row_classed_rightly_still_has_a_gradient():
    loss = CostSensitiveCrossentropy(TWO, from_logits=True)
    slope, _ = backend.gradient(
        lambda z: (loss(np.array([1]), z), None), backend.to_device(np.array([[0, 2]], "f"))
    )
    np.testing.assert_allclose(slope, [[0.1192, -0.1192]], atol=1e-4)


def test_mean_cost_decides_by_least_expected_cost_and_takes_weights():
    outputs = np.array([[0.9, 0.1], [0.7, 0.3], [0.7, 0.3]], "f")
    assert float(MeanCost(TWO)([1, 1, 0], outputs, sample_weight=[2, 1, 1])) == pytest.approx(9 / 4)
    assert float(MeanCost(TWO, most_probable=True)([1, 1, 0], outputs)) == pytest.approx(8 / 3)


def test_the_loss_and_metric_train_and_reload_on_a_plain_keras_model(tmp_path):
    x, y = blobs()
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, "softmax")])
    model.compile(
        keras.optimizers.Adam(0.05), CostSensitiveCrossentropy(TWO), metrics=[MeanCost(TWO)]
    )
    stop = keras.callbacks.EarlyStopping("cost", patience=9)
    history = model.fit(x, y, epochs=8, callbacks=[stop], verbose=0).history
    assert stop.best == min(history["cost"]) < 0.5
    model.save(tmp_path / "plain.keras")
    cost = keras.saving.load_model(tmp_path / "plain.keras").evaluate(x, y, verbose=0)[1]
    assert cost == pytest.approx(
        CostMatrix(TWO).mean_cost(y, CostMatrix(TWO).decide(model.predict(x, verbose=0)))
    )


def test_the_paper_preset_is_the_published_network_and_equation_nine():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(50, 94)).astype("f"), random.integers(3, size=50)
    costs = CostMatrix.from_levels({0: "high", 1: "medium", 2: "low"}, alpha=25, low=15)
    model = CSVAE.paper(costs, seed=0)
    model.adapt(x, y)
    layers = [*model.encoder.layers, *model.decoder.layers]
    assert [layer.kernel.shape[1:] for layer in layers] == [
        (94, 64),
        (64, 32),
        (32, 4),
        (2, 32),
        (32, 64),
        (64, 97),
    ]
    for layer in layers:
        layer.bias.assign(random.normal(0, 0.1, layer.bias.shape).astype("f"))
    keys = np.array([7], np.int32)
    found = model.compute_loss(
        y=y[None], y_pred=model({NUMERIC: x[None], NOISE_KEY: keys}, training=True)
    )

    def dense(index, h):
        return h @ layers[index].kernel.numpy()[0] + layers[index].bias.numpy()[0]

    scaled = 2 * (x - x.min(axis=0)) / np.ptp(x, axis=0) - 1
    mean, log_variance = np.split(dense(2, dense(1, dense(0, scaled).clip(0)).clip(0)), 2, axis=1)
    z = mean + np.exp(log_variance / 2) * np.asarray(Noise(keys).normal(mean[None], "latent"))[0]
    logits, decoded = np.split(dense(5, dense(4, dense(3, z).clip(0)).clip(0)), [3], axis=1)
    reconstruction = 0.5 * ((decoded - scaled) ** 2).sum(axis=1)
    kl = -0.5 * (1 + log_variance - mean**2 - np.exp(log_variance)).sum(axis=1)
    table_one = np.array([[1, 9375, 9375], [375, 1, 375], [15, 15, 1]])
    classification = (
        -log_softmax(logits, axis=1)[range(50), y] * table_one[y, logits.argmax(axis=1)]
    )
    np.testing.assert_allclose(model.losses, [reconstruction.mean(), kl.mean()], rtol=1e-4)
    assert float(found) == pytest.approx(
        (reconstruction + kl + 100 * classification).mean(), rel=1e-4
    )


def test_the_noise_is_standard_normal_and_unrelated_across_keys_rows_and_uses():
    noise, like = Noise(np.array([1, 2], np.int32)), np.zeros((2, 400, 100), "f")
    first, other = np.asarray(noise.normal(like, "a")), np.asarray(noise.normal(like, "b"))
    assert (first.mean(), first.std(), (first**4).mean()) == pytest.approx((0, 1, 3), abs=0.05)
    for left, right in [
        (first[0], first[1]),
        (first, other),
        (first[:, 1:], first[:, :-1]),
        (first[..., 1:], first[..., :-1]),
    ]:
        assert abs(np.corrcoef(left.ravel(), right.ravel())[0, 1]) < 0.02
