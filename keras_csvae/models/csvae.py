"""The cost-sensitive variational autoencoding classifier of Liu and Qian (2022)."""

from collections.abc import Mapping
from typing import Any, Self

import keras
import numpy as np
import pandas as pd
from keras import ops

from keras_csvae.costs import CostMatrix
from keras_csvae.errors import InputError, check_number, listing
from keras_csvae.models.classifier import TableClassifier
from keras_csvae.models.generator import FEWEST_ROWS, Generator
from keras_csvae.models.noise import Noise
from keras_csvae.settings import CSVAE_PAPER, CSVAESettings
from keras_csvae.tables.labels import class_indices
from keras_csvae.tables.rows import CODES, NUMERIC, Rows
from keras_csvae.tables.schema import Schema
from keras_csvae.training import backend
from keras_csvae.training.backend import Tensor
from keras_csvae.training.job import Job

_STUDIED_CELLS = 150_000  # For each class.
_GENERATED_CELLS = 1_000_000  # At a time.
_CANDIDATES = 3  # Drawn for each row that is kept.
_MOST_GENERATED_CELLS = 500_000_000


@keras.saving.register_keras_serializable(package="keras_csvae")
class CSVAE(TableClassifier):
    """A variational autoencoder whose decoder also classifies, trained to avoid costly mistakes.

    loss = reconstruction + KL + psi * cross-entropy * w[true, predicted]

    The first two terms go through `add_loss`. w leans the training, calibration takes the lean
    out again, and `decide` then applies the costs once, as given.

    Args:
        costs: a `CostMatrix` or anything it accepts, "balanced" or "equal".
        seed: the same seed gives the same model on the same machine.
        **settings: see `keras_csvae.settings.Settings` and `CSVAESettings`.

    >>> from sklearn.datasets import load_iris
    >>> x, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = CSVAE(seed=0)
    >>> model.compile()
    >>> history = model.fit(x, y, verbose=0)
    >>> model.decide(x.iloc[[0, 60, 120]]).tolist()
    [0, 1, 2]
    """

    SETTINGS = CSVAESettings
    ADDED_LOSSES = ("reconstruction", "kl")

    @classmethod
    def paper(cls, costs: Any = "equal", **overrides: Any) -> Self:
        """The published network and loss: inputs in [-1, 1], layers 64-32-z-32-64, equation 9.

        Mistakes weigh what they cost, unless `alpha` and `low` are given. It is one network,
        trained on every row, uncalibrated, and it decides by the most probable class.
        """
        return cls(costs, **CSVAE_PAPER | overrides)

    def build_body(self, schema: Schema) -> None:
        super().build_body(schema)
        settings = self.settings
        self.posterior = self.dense("posterior", settings.encoder[-1], 2 * settings.latent)
        start = np.repeat([0.0, settings.log_variance], settings.latent)
        self.posterior.bias.assign(np.tile(start, (settings.members, 1, 1)).astype(np.float32))
        self.decoder = self.dense_stack(
            "decoder", settings.latent, settings.decoder, settings.activation
        )

    def build_head(self, costs: CostMatrix) -> None:
        settings, classes = self.settings, len(costs.classes)
        self.head = self.dense("head", settings.decoder[-1], classes + self.scaler.width)
        self.generator = Generator(
            "generator", settings.members, classes, settings.latent, self.scaler
        )
        super().build_head(costs)

    def own_knobs(self, settings: Any) -> dict[str, float]:
        weight = settings.reconstruction_weight
        weight = 3 / self.scaler.width if weight is None else weight
        return {"reconstruction_weight": weight, "kl_weight": settings.kl_weight}

    def _decode(self, latent: Tensor, first: int | None = None) -> Tensor:
        """The class logits followed by the reconstruction, or only the `first` of those."""
        for layer in self.decoder:
            latent = layer(latent)
        return self.head(latent, first=first)

    def _reconstruct(self, latent: Tensor) -> Tensor:
        return self._decode(latent)[..., len(self.classes) :]

    def _latent_mean(self, features: Tensor) -> Tensor:
        return self.posterior(self.encode(features), first=self.settings.latent)

    def member_logits(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return self._decode(self._latent_mean(self.features(inputs)), len(self.classes))

    def forward(self, features: Tensor, noise: Noise | None) -> tuple[Tensor, list[Tensor]]:
        mean, log_variance = ops.split(self.posterior(self.encode(features, noise)), 2, axis=-1)
        log_variance = ops.minimum(log_variance, 10.0)  # Or one odd row could overflow the exp.
        spread = ops.exp(0.5 * log_variance)
        latent = mean + spread * noise.normal(mean, "latent") if noise else mean
        logits, decoded = ops.split(self._decode(latent), [len(self.classes)], axis=-1)
        # The negative log likelihood of a Gaussian with unit variance, less its constant.
        reconstruction = 0.5 * ops.sum(ops.square(decoded - features), axis=-1)
        kl = 0.5 * ops.sum(mean * mean + spread * spread - 1 - log_variance, axis=-1)
        weights = self.knobs.reconstruction_weight.value[:, 0], self.knobs.kl_weight.value[:, 0]
        return logits, [weights[0] * reconstruction, weights[1] * kl]

    def _autoencode(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        features = self.features(inputs)
        latent = self._latent_mean(features)
        return features, latent, self._reconstruct(latent)

    def latent_means(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return ops.transpose(self._latent_mean(self.features(inputs)), (1, 0, 2))

    def member_errors(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Each member's mean squared reconstruction error, [rows, members]."""
        features, _, decoded = self._autoencode(inputs)
        return ops.transpose(ops.mean(ops.square(decoded - features), axis=-1))

    def latent(self, x: Any) -> np.ndarray:
        """The latent means, [rows, members, latent]. Each member has a space of its own."""
        self.require_built("encode rows")
        return self.infer("latent_means", self.schema.encode(x))

    def novelty(self, x: Any) -> np.ndarray:
        """Each row's reconstruction error. It is high for rows unlike the training rows."""
        self.require_built("score novelty")
        return np.asarray(self.infer("member_errors", self.schema.encode(x)).mean(axis=1))

    def study(self, job: Job) -> dict[str, Any]:
        """Learn what generation and monitoring need, so that they work without training rows."""
        folds = job.feed.folds
        most = int(np.clip(_STUDIED_CELLS // self.scaler.width, 200, 2000))
        strides = 1 + np.bincount(folds.sample.labels) // most
        place = pd.Series(folds.sample.labels).groupby(folds.sample.labels).cumcount().to_numpy()
        chosen = np.flatnonzero(place % strides[folds.sample.labels] == 0)
        rows = folds.sample[chosen]
        held = np.array([np.isin(chosen, own) & job.feed.hold_out for own in folds.held_out])
        features, _, decoded = encoded = backend.run_once(self._autoencode, rows.inputs())
        self.generator.adapt(rows, ~held, encoded, self.scaler)
        member, row = np.nonzero(held if held.any() else ~held)
        errors = np.square(decoded[member, row] - features[0, row]).mean(axis=-1)
        weights = (rows.weights * strides[rows.labels])[row]
        return {
            "reconstruction_error": float(np.average(errors, weights=weights)),
            "reconstruction_error_95": float(
                np.quantile(errors, 0.95, weights=weights, method="inverted_cdf")
            ),
        }

    def generated(self, noise: Tensor, label: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each member's raw numbers and codes, and its log probability that they are `label`."""
        numeric, codes = self.generator.rows_from(
            noise, label, self._reconstruct, self.scaler, self.schema
        )
        made = {
            key: cells for key, cells in ((NUMERIC, numeric), (CODES, codes)) if cells.shape[-1]
        }
        return numeric, codes, ops.take(ops.log_softmax(self.member_logits(made)), label, axis=-1)

    def able_members(self, label: int) -> np.ndarray:
        """The members that trained on enough rows of a class to generate it."""
        return np.flatnonzero(self.generator.rows.numpy()[:, label])

    def generate_by_member(self, label: int, n: int, random: np.random.Generator) -> list[Rows]:
        """`n` encoded rows from each member, knowing only what that member trained on."""
        members, width = self.settings.members, self.generator.noise_width(self.schema)
        size, parts = max(16, _GENERATED_CELLS // (members * width * _CANDIDATES)), []
        for start in range(0, max(n, 1), size):
            count = max(1, min(size, n - start))
            noise = random.standard_normal((members, _CANDIDATES * count, width), np.float32)
            *made, logs = backend.run_once(self.generated, noise, np.int32(label))
            # Decoding blurs a class into its neighbours, so prefer rows that still look like it.
            kept = np.argsort(-logs - random.gumbel(size=logs.shape), axis=1)[:, :count, None]
            parts.append([np.take_along_axis(cells, kept, axis=1) for cells in made])
        numeric, codes = (np.concatenate(part, axis=1)[:, :n] for part in zip(*parts, strict=True))
        labels = np.full(n, label, np.int32)
        return [Rows.of(*own, labels=labels) for own in zip(numeric, codes, strict=True)]

    def generate_rows(self, label: int, n: int, random: np.random.Generator) -> Rows:
        able = self.able_members(label)
        if not len(able):
            raise InputError(
                f"The model cannot generate {listing([self.classes[label]])}: "
                "that takes a finished fit in which a member trained on at least "
                f"{FEWEST_ROWS} rows of the class."
            )
        parts = self.generate_by_member(label, -(-n // len(able)), random)
        rows = Rows.join([parts[member] for member in able])
        return rows[random.permutation(len(rows))[:n]]

    def generate(self, label: Any, n: int, seed: int | None = None) -> pd.DataFrame:
        """`n` new rows of a class, in the training columns, units and types.

        Categories are ones that were seen, whole numbers stay whole, and values stay in range.
        """
        self.require_built("generate rows")
        check_number("n", n, 0, _MOST_GENERATED_CELLS // len(self.schema.used), whole=True)
        check_number("seed", seed or 0, 0, whole=True)
        index = int(
            class_indices(np.array([label], dtype=object), self.classes, "The arguments")[0]
        )
        return self.schema.decode(self.generate_rows(index, n, np.random.default_rng(seed)))
