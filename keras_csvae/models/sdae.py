"""The stacked denoising autoencoder of Zhang, Song, Pei and Jiang's SMOTE-SDAE."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

import keras
import numpy as np
import pandas as pd
from keras import ops

from csvae_core.chunks import Chunk, frames
from csvae_core.costs import Costs
from csvae_core.errors import DivergedError, InputError, check_number
from csvae_core.tables.frames import as_frame
from keras_csvae.architecture import independent_members
from keras_csvae.engine import driver
from keras_csvae.engine.backend import Tensor
from keras_csvae.engine.data import Blocks, Source
from keras_csvae.engine.feed import Feed
from keras_csvae.engine.folds import Folds
from keras_csvae.engine.job import Job, Stage
from keras_csvae.engine.wave import Wave
from keras_csvae.layers.coders import Encoder, MirrorDecoder
from keras_csvae.layers.members import MemberDense, Shape
from keras_csvae.layers.noise import Noise
from keras_csvae.losses import CostSensitiveCrossentropy
from keras_csvae.models import fitting
from keras_csvae.models.classifier import TableClassifier
from keras_csvae.models.objective import summed_over_members
from keras_csvae.models.out_of_fold import OutOfFold
from keras_csvae.settings import SDAE_PAPER, SDAESettings

_PRETRAINING_ROWS = 64_000  # For each layer, unless the user has set the length of training.


@keras.saving.register_keras_serializable(package="keras_csvae")
@independent_members
class SDAE(TableClassifier):
    """A classifier whose layers are first trained, one at a time, as denoising autoencoders.

    Layer k minimises |decode(encode(corrupt(h))) - h|**2 / 2, where h is the clean output of the
    layers below. Then the whole stack is fine-tuned on the labels, by Adam or L-BFGS. The first
    `fit` does both, unless `pretrain` was called. `SMOTESDAEClassifier` adds SMOTE.

    Args:
        costs: a `CostMatrix` or anything it accepts, "balanced" or "equal".
        seed: the same seed gives the same model on the same machine.
        **settings: see `keras_csvae.settings.Settings` and `SDAESettings`.

    Attributes:
        encoder: a layer from `features(x)` to the last hidden layer.
        decoder: a layer from there back to the features, which only pretraining changes.
        pretraining_history: a History for each layer, from the last pretraining.

    Examples:
        >>> from sklearn.datasets import load_iris
        >>> x, y = load_iris(return_X_y=True)
        >>> model = SDAE(seed=0)
        >>> len(model.pretrain(x))  # all the rows; a History for each layer
        2
        >>> history = model.fit(x[::3], y[::3], verbose=0)  # the labelled ones
    """

    SETTINGS = SDAESettings
    settings: SDAESettings

    def create_layers(self) -> None:
        self.encoder = Encoder(self.settings, self.seed)
        self.decoder = MirrorDecoder("decoder", self.settings, self.seed)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        batch = self.read_batch(inputs, training)
        logits = self.head(self.encoder(batch.features, noise=batch.noise, training=training))
        return logits if batch.per_member else self.calibration(logits)

    def classification_loss(
        self, hyperparameters: Mapping[str, Tensor]
    ) -> CostSensitiveCrossentropy:
        return CostSensitiveCrossentropy.of_members(self.cost_matrix, hyperparameters)

    def denoising_loss(self, level: int, inputs: Mapping[str, Tensor], *unused: object) -> Tensor:
        """How far hidden layer `level`, and its decoder, fail to restore their corrupted input."""
        batch, hidden = self.read_batch(inputs, training=True), self.encoder.hidden

        def encode(x: Tensor, level: int, training: bool) -> Tensor:
            return hidden[level](x if level else self.encoder.embed(x), training=training)

        clean = batch.features
        for below in range(level):
            clean = encode(clean, below, training=False)
        codes = encode(self._corrupted(clean, batch.noise), level, training=True)
        decoder = self.decoder.layers[-1 - level]
        loss = batch.mean(0.5 * ops.sum(ops.square(decoder(codes) - clean), axis=-1))
        for weight in (*hidden[level].weights, *decoder.weights):
            if weight.regularizer:
                loss += weight.regularizer(weight.value) / self.members
        return summed_over_members(loss, codes.shape[0])

    def _corrupted(self, clean: Tensor, noise: Noise | None) -> Tensor:
        if noise is None or (amount := noise.level("corruption")) is None:
            return clean
        if self.settings.masking:
            return clean * noise.mask(clean, amount, "corruption")
        if self.settings.relative_corruption:
            variance = ops.mean(ops.var(clean, axis=1, keepdims=True), axis=2, keepdims=True)
            amount = amount * ops.stop_gradient(ops.sqrt(variance))
        return clean + amount * noise.normal(clean, "corruption")

    def build_body(self, features: Shape) -> None:
        super().build_body(features)
        settings, sizes = self.settings, [layer.units for layer in self.encoder.hidden]
        # A sigmoid can reconstruct only what lies in [0, 1].
        inner = "sigmoid" if settings.activation == "sigmoid" else None
        outer = inner if settings.scaling == "unit" else None
        self.decoder.mirror([self.scaler.width, *sizes[:-1]], [outer, *[inner] * len(sizes[1:])])
        self.decoder.build(self.encoder.compute_output_shape(features))

    def build_head(self, classes: int) -> None:
        self.head = MemberDense("head", classes, members=self.members, seed=self.seed)
        self.head.build(self.encoder.compute_output_shape(self.scaler.output_shape))

    def output_layer(self) -> MemberDense:
        return self.head

    def layers_to_logits(self) -> Sequence[keras.Layer]:
        return [*self.encoder.hidden, self.head]

    @classmethod
    def paper(cls, costs: Costs = "equal", **overrides: Any) -> Self:
        """The published method: inputs in [0, 1], two sigmoid layers, Gaussian noise, L-BFGS.

        It is one network, trained on every row, uncalibrated, and it decides by the most probable
        class. `corruption=0` gives the paper's SAE.
        """
        return cls(costs, **SDAE_PAPER | overrides)

    def stages(self, feed: Feed) -> list[Stage]:
        epochs = 0 if self.record.pretrained else self.settings.pretrain_epochs
        if feed.usual_epochs is not None:
            enough = round(_PRETRAINING_ROWS / (feed.steps * feed.batch_size))
            epochs = min(epochs, max(1, enough))
        return [*self._pretraining(epochs), *super().stages(feed)]

    def _pretraining(self, epochs: int) -> list[Stage]:
        stages = []
        for level, pair in enumerate(
            zip(self.encoder.hidden, self.decoder.layers[::-1], strict=True)
        ):
            weights = [*pair[0].trainable_weights, *(pair[1].weights if pair[1].trainable else [])]
            if weights and epochs:
                stages.append(
                    Stage(("denoise", level), weights, partial(self.denoising_loss, level), epochs)
                )
        return stages

    def pretrain(
        self, x: Any, *, epochs: int | None = None, batch_size: int | None = None
    ) -> list[keras.callbacks.History]:
        """Train each layer as a denoising autoencoder on rows that need no labels."""
        if self.record.is_trained:
            raise InputError(
                "Pretrain before fit: afterwards it would undo what the labels taught."
            )
        settings = self.settings
        epochs = settings.pretrain_epochs if epochs is None else epochs
        check_number("epochs", epochs, 1, whole=True)
        frame, seed = pd.concat(map(as_frame, frames(x))), fitting.data_seed(self)
        source = Source.of_table(Chunk(frame, np.zeros(len(frame), int)), seed)
        fitting.adapt_to_columns(self, source)
        if not (stages := self._pretraining(epochs)):
            raise InputError("The encoder and decoder are frozen, so there is nothing to pretrain.")
        blocks = Blocks(source, self.schema, np.zeros(1, int), seed)
        feed = Feed(
            blocks,
            Folds(blocks, self.members, seed, None),
            hold_out=False,
            seed=self.seed,
            epochs=epochs,
            batch_size=batch_size or settings.batch_size,
            statistics=self.scaler.statistics and OutOfFold.of_layer(self.scaler, self.members),
        )
        job = Job(self, feed, stages, self.hyperparameters(), "adamw", settings.learning_rate, 0.0)
        with Wave([job], split=driver.can_split(job)) as wave:
            self.end_pretraining(driver.pretrain(wave, len(stages)))
            wave.write_models()
        return list(self.pretraining_history)

    def end_pretraining(self, losses: list[list[float]]) -> None:
        if not all(np.isfinite(own).all() for own in losses):
            raise DivergedError("Pretraining diverged. Lower the learning_rate.")
        self.record.pretrained = True
        if losses:
            self.pretraining_history = list(map(_history, losses))


def _history(losses: list[float]) -> keras.callbacks.History:
    history = keras.callbacks.History()
    history.epoch = list(range(len(losses)))
    history.history = {"loss": losses, "reconstruction": list(losses)}
    return history
