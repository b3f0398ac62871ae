"""Both papers' networks from ordinary layers under ordinary `fit`: what speed is measured against.

`steps_per_execution` covers a whole epoch. Each is timed with and without XLA.
"""

import keras
import numpy as np
from imblearn.over_sampling import SMOTE
from keras import layers, ops
from sklearn.preprocessing import MinMaxScaler


class StockVAE(keras.Model):
    def __init__(self, width, classes):
        super().__init__()
        self.width = width
        self.encoder = [layers.Dense(64, "relu"), layers.Dense(32, "relu"), layers.Dense(4)]
        self.decoder = [
            layers.Dense(32, "relu"),
            layers.Dense(64, "relu"),
            layers.Dense(width + classes),
        ]
        self.seeds = keras.random.SeedGenerator(0)

    def call(self, x):
        hidden = x
        for layer in self.encoder:
            hidden = layer(hidden)
        mean, log_variance = ops.split(hidden, 2, axis=1)
        hidden = mean + ops.exp(log_variance / 2) * keras.random.normal(
            ops.shape(mean), seed=self.seeds
        )
        for layer in self.decoder:
            hidden = layer(hidden)
        self.add_loss(ops.mean(ops.sum((hidden[:, : self.width] - x) ** 2, axis=1)) / 2)
        self.add_loss(
            ops.mean(ops.sum(mean**2 + ops.exp(log_variance) - 1 - log_variance, axis=1)) / 2
        )
        return keras.activations.softmax(hidden[:, self.width :])


def _fit(model, loss, rate, x, y, batch_size, epochs, xla):
    steps = -(-len(x) // batch_size)
    model.compile(keras.optimizers.Adam(rate), loss, steps_per_execution=steps, jit_compile=xla)
    model.fit(x, y, batch_size=batch_size, epochs=epochs, verbose=0)


def fit_vae(x, y, costs, xla):
    from keras_csvae import CostSensitiveCrossentropy

    classes, labels = np.unique(y, return_inverse=True)
    x = MinMaxScaler((-1, 1)).fit_transform(x).astype("f")
    _fit(
        StockVAE(x.shape[1], len(classes)),
        CostSensitiveCrossentropy(costs, psi=100),
        1e-3,
        x,
        labels,
        50,
        100,
        xla,
    )


def fit_sdae(x, y, xla):
    """The paper preset's sizes and lengths. Keras has no L-BFGS, so 100 full-batch Adam steps."""
    x, y = SMOTE(random_state=0).fit_resample(MinMaxScaler().fit_transform(x).astype("f"), y)
    encoders, codes = [layers.Dense(32, "sigmoid"), layers.Dense(16, "sigmoid")], x
    for encoder in encoders:
        stage = keras.Sequential(
            [layers.GaussianNoise(0.1), encoder, layers.Dense(codes.shape[1], "sigmoid")]
        )
        _fit(stage, "mse", 0.03, codes, codes, 64, 50, xla)
        codes = np.asarray(encoder(codes))
    model, labels = (
        keras.Sequential([*encoders, layers.Dense(2, "softmax")]),
        np.unique(y, return_inverse=True)[1],
    )
    _fit(model, "sparse_categorical_crossentropy", 0.03, x, labels, len(x), 100, xla)
