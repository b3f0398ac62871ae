"""The stacked denoising autoencoder of Zhang, Song, Pei and Jiang's SMOTE-SDAE."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import keras
import numpy as np
import pandas as pd
from keras import ops

from keras_csvae.costs import CostMatrix
from keras_csvae.errors import DivergedError, InputError, check_number
from keras_csvae.models import fitting
from keras_csvae.models.classifier import TableClassifier
from keras_csvae.models.noise import Noise
from keras_csvae.settings import SDAE_PAPER, SDAESettings
from keras_csvae.tables.chunks import Chunk, frames
from keras_csvae.tables.frames import as_frame
from keras_csvae.tables.rows import NOISE_KEY, WEIGHT
from keras_csvae.tables.schema import Schema
from keras_csvae.training.backend import Tensor
from keras_csvae.training.batch import pretrain
from keras_csvae.training.data import Blocks, Source
from keras_csvae.training.feed import Feed
from keras_csvae.training.folds import Folds
from keras_csvae.training.job import Job, Stage


@keras.saving.register_keras_serializable(package="keras_csvae")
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
        pretraining_history: a History for each layer, from the last pretraining.

    >>> from sklearn.datasets import load_iris
    >>> x, y = load_iris(return_X_y=True)
    >>> model = SDAE(seed=0)
    >>> len(model.pretrain(x))  # all the rows; a History for each layer
    2
    >>> history = model.fit(x[::3], y[::3], verbose=0)  # the labelled ones
    """

    SETTINGS = SDAESettings

    @classmethod
    def paper(cls, costs: Any = "equal", **overrides: Any) -> Self:
        """The published method: inputs in [0, 1], two sigmoid layers, Gaussian noise, L-BFGS.

        It is one network, trained on every row, uncalibrated, and it decides by the most probable
        class. `corruption=0` gives the paper's SAE.
        """
        return cls(costs, **SDAE_PAPER | overrides)

    def build_body(self, schema: Schema) -> None:
        super().build_body(schema)
        settings = self.settings
        sizes = [self.scaler.width, *settings.encoder]
        # A sigmoid can reconstruct only what lies in [0, 1].
        bounded = [settings.scaling == "unit"] + [True] * len(settings.encoder)
        self.decoder = [
            self.dense(
                f"decoder_{k + 1}",
                sizes[k + 1],
                sizes[k],
                "sigmoid" if bounded[k] and settings.activation == "sigmoid" else None,
            )
            for k in range(len(settings.encoder))
        ]
        for layer in self.decoder:
            layer.trainable = False  # Fine-tuning has no use for them.

    def build_head(self, costs: CostMatrix) -> None:
        self.head = self.dense("head", self.settings.encoder[-1], len(costs.classes))
        super().build_head(costs)

    def own_knobs(self, settings: Any) -> dict[str, float]:
        return {"corruption": settings.corruption}

    def member_logits(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return self.forward(self.features(inputs), None)[0]

    def forward(self, features: Tensor, noise: Noise | None) -> tuple[Tensor, list[Tensor]]:
        return self.head(self.encode(features, noise)), []

    def pretraining_stages(self) -> list[Stage]:
        return [
            Stage(
                f"denoise {k}",
                [*encoder.weights, *decoder.weights],
                ("reconstruction",),
                partial(self._denoise, k),
            )
            for k, (encoder, decoder) in enumerate(zip(self.encoder, self.decoder, strict=True))
        ]

    def _denoise(self, level: int, x: Mapping[str, Tensor], *unused: Tensor) -> dict[str, Tensor]:
        clean = self.features(x)
        for below, layer in enumerate(self.encoder[:level]):
            clean = layer(clean if below else self.embed(clean))
        noise, amount, corrupt = Noise(x[NOISE_KEY]), self.knobs.corruption.value, clean
        if self.settings.corruption and self.settings.masking:
            corrupt = clean * noise.kept(clean, amount, "corruption")
        elif self.settings.corruption:
            corrupt = clean + amount * noise.normal(clean, "corruption")
        decoded = self.decoder[level](
            self.encoder[level](corrupt if level else self.embed(corrupt))
        )
        return {
            "reconstruction": ops.mean(
                0.5 * ops.sum(ops.square(decoded - clean), axis=-1) * x[WEIGHT]
            )
        }

    def pretrain(
        self, x: Any, *, epochs: int | None = None, batch_size: int | None = None
    ) -> list[keras.callbacks.History]:
        """Train each layer as a denoising autoencoder on rows that need no labels."""
        if self.training_summary is not None:
            raise InputError(
                "Pretrain before fit: afterwards it would undo what the labels taught."
            )
        epochs = self.settings.pretrain_epochs if epochs is None else epochs
        check_number("epochs", epochs, 1, whole=True)
        frame, seed = pd.concat(map(as_frame, frames(x))), fitting.data_seed(self)
        source = Source.of_table(Chunk(frame, np.zeros(len(frame), int)), seed)
        fitting.adapt_body(self, source)
        blocks = Blocks(source, self.schema, np.zeros(1, int), seed)
        folds = Folds(blocks, self.settings.members, seed, None)
        batch_size = batch_size or self.settings.batch_size
        feed = Feed(
            blocks, folds, hold_out=False, seed=self.seed, epochs=epochs, batch_size=batch_size
        )
        values = [variable.numpy() for variable in self.member_weights()]
        self.before_training(
            Job(self, feed, values, self.settings.learning_rate, 0.0, "adamw", epochs)
        )
        return list(self.pretraining_history)

    def before_training(self, job: Job) -> None:
        if job.pretrain_epochs:
            histories = pretrain([job], self.pretraining_stages(), job.pretrain_epochs)
            if job.diverged:
                raise DivergedError("Pretraining diverged. Lower the learning_rate.")
            fitting.adopt(job)
            self.pretraining_history = histories
        self.memory.pretrained = True
