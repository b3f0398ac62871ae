"""Encoders and decoders. They take [rows, features] or [members, rows, features]."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_csvae.architecture import independent_members
from keras_csvae.engine.backend import Tensor
from keras_csvae.layers.embedding import WaveEmbedding
from keras_csvae.layers.members import (
    MemberDense,
    MemberLayer,
    Shape,
    SplitDense,
    side_by_side,
    with_member_axis,
)
from keras_csvae.layers.noise import Noise
from keras_csvae.layers.per_member import PerMember
from keras_csvae.layers.thresholds import Thresholds
from keras_csvae.settings import CSVAESettings, Settings

_GREATEST_LOG_VARIANCE = 10.0  # Or one odd row could overflow the exponential.


class Stack(MemberLayer):
    """Layers in a row.

    Attributes:
        layers: those layers, from the input to the output.
    """

    def __init__(self, name: str, settings: Settings, seed: int) -> None:
        super().__init__(name, settings.member_count, seed)
        self.layers: list[MemberLayer] = []

    def dense_layers(self, sizes: Sequence[int], activation: str) -> list[MemberDense]:
        return [
            MemberDense(f"{self.name}_{n}", size, activation, members=self.members, seed=self._seed)
            for n, size in enumerate(sizes, 1)
        ]

    def _shape_after(self, layer: MemberLayer | None, shape: Shape) -> Shape:
        """What the next layer reads; with None, what the first does."""
        return shape if layer is None else layer.compute_output_shape(shape)

    def build(self, input_shape: Shape) -> None:
        input_shape = self._shape_after(None, input_shape)
        for layer in self.layers:
            if not self.trainable:  # The layer may be newer than the freezing.
                layer.trainable = False
            layer.build(input_shape)
            input_shape = self._shape_after(layer, input_shape)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        for layer in self.layers:
            x = layer(x, training=training)
        return x

    def compute_output_shape(self, input_shape: Shape) -> Any:
        for layer in (None, *self.layers):
            input_shape = self._shape_after(layer, input_shape)
        return input_shape


@independent_members
class Encoder(Stack):
    """From scaled features to the last hidden layer, [members, rows, units].

    Attributes:
        embedding: the waves and gates, if there are any.
        thresholds: the steps, if there are any.
        hidden: the dense layers, or the one `PerMember` that copies an encoder of the user's.
    """

    def __init__(self, settings: Settings, seed: int) -> None:
        super().__init__("encoder", settings, seed)
        self.numbers = 0  # How many of the features, from the first, are numbers.
        self.embedding: WaveEmbedding | None = None
        self.thresholds: Thresholds | None = None
        self._steps = 0
        self.hidden: Sequence[MemberDense | PerMember]
        if isinstance(settings.encoder, keras.Layer):
            self.hidden = [PerMember(settings.encoder, self.members, seed=seed, name="encoder_1")]
        else:
            self._steps = settings.thresholds
            if settings.waves != 0:
                self.embedding = WaveEmbedding(
                    "embedding", settings.waves, members=self.members, seed=seed
                )
            self.hidden = self.dense_layers(settings.encoder, settings.activation)
        self.layers = [layer for layer in (self.embedding, *self.hidden) if layer is not None]

    def build(self, input_shape: Shape) -> None:
        if self.embedding is not None:
            self.embedding.numbers = self.numbers
        if self._steps and self.numbers:
            self.thresholds = Thresholds("thresholds", self._steps, self.numbers, self.members)
        super().build(input_shape)

    def _shape_after(self, layer: MemberLayer | None, shape: Shape) -> Shape:
        shape = super()._shape_after(layer, shape)
        if layer is self.embedding and self.thresholds is not None:
            return (*shape[:-1], (shape[-1] or 0) + self.thresholds.slots)
        return shape

    def call(self, x: Tensor, training: bool = False, noise: Noise | None = None) -> Tensor:
        x, mask = with_member_axis(x), None
        if noise is not None:
            x, mask = self._jittered(x, noise), noise.dropout(x, "input_dropout", "input dropout")
        x = self.embed(x, mask)
        for layer in self.hidden:
            x = layer(x, training=training)
            if noise is not None and isinstance(layer, MemberDense):
                mask = noise.dropout(x, "dropout", layer.name)
                x = x if mask is None else x * mask
        return x

    def embed(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        """What the first hidden layer reads."""
        if self.embedding is not None:
            embedded = self.embedding(features, mask)
        else:
            embedded = features if mask is None else features * mask
        if self.thresholds is None:
            return embedded
        return side_by_side([embedded, self.thresholds.steps(features)])

    def owners(self, of_features: np.ndarray) -> np.ndarray:
        """From `Scaler.owners` to those of what `embed` gives, [2, members, inputs]."""
        features = np.arange(of_features.shape[1])
        if self.embedding is not None:
            waves = np.tile(np.arange(self.embedding.numbers), self.embedding.waves)
            features = np.append(features, waves)
        sources = np.tile(features, (self.members, 1))
        if self.thresholds is not None:
            stepped = self.thresholds.heights.numpy().argmax(axis=1) % self.numbers
            sources = np.hstack([sources, stepped])
        return of_features[:, sources]

    def _jittered(self, features: Tensor, noise: Noise) -> Tensor:
        """Uniform noise on the numbers, whose standard deviation is the `noise` setting."""
        deviation = noise.level("noise")
        if deviation is None or not self.numbers:
            return features
        is_number = np.arange(features.shape[-1]) < self.numbers
        width = deviation * (12**0.5 * is_number).astype(np.float32)
        return features + (noise.uniform(features, "input") - 0.5) * width


@independent_members
class GaussianEncoder(Encoder):
    """From scaled features to the latent mean and log variance, each [members, rows, latent]."""

    def __init__(self, settings: CSVAESettings, seed: int) -> None:
        super().__init__(settings, seed)
        sizes = (settings.latent, settings.latent)
        self.posterior = SplitDense("posterior", sizes, members=self.members, seed=seed)
        self.layers.append(self.posterior)
        self._first_bias = np.repeat(
            np.array([0, settings.log_variance], np.float32), settings.latent
        )

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.posterior.bias.assign(np.tile(self._first_bias, (self.members, 1, 1)))

    def call(self, x: Tensor, training: bool = False, noise: Noise | None = None) -> list[Tensor]:
        hidden = super().call(x, training, noise)
        mean, log_variance = self.posterior(hidden, training=training)
        return [mean, ops.minimum(log_variance, _GREATEST_LOG_VARIANCE)]


@independent_members
class ClassifyingDecoder(Stack):
    """From latent points to the class logits and the reconstructed features."""

    def __init__(self, settings: CSVAESettings, seed: int) -> None:
        super().__init__("decoder", settings, seed)
        self.layers = [*self.dense_layers(settings.decoder, settings.activation)]

    def add_head(self, classes: int, features: int) -> None:
        self.head = SplitDense("head", (classes, features), members=self.members, seed=self._seed)
        self.layers.append(self.head)


@independent_members
class MirrorDecoder(Stack):
    """From an encoder's last hidden layer back to the features. Only pretraining changes it."""

    def mirror(self, sizes: Sequence[int], activations: Sequence[str | None]) -> None:
        """Give it, for each hidden layer, one that reconstructs that layer's input."""
        options = {"members": self.members, "seed": self._seed}
        self.layers = [
            MemberDense(f"decoder_{n}", size, activation, supervised=False, **options)
            for n, (size, activation) in enumerate(zip(sizes, activations, strict=True), 1)
        ][::-1]
