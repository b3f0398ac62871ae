"""The cost-sensitive variational autoencoding classifier of Liu and Qian (2022)."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

import keras
import numpy as np
import pandas as pd
from keras import ops

from csvae_core.costs import Costs
from csvae_core.errors import InputError, check_number, listing
from csvae_core.rules import DeferredRules
from csvae_core.rules.kinds import Rule
from csvae_core.tables.frames import Table
from csvae_core.tables.labels import class_indices
from csvae_core.tables.rows import CELLS, Rows
from keras_csvae.architecture import independent_members
from keras_csvae.engine import backend
from keras_csvae.engine.backend import Tensor
from keras_csvae.layers.coders import ClassifyingDecoder, GaussianEncoder
from keras_csvae.layers.generator import FEWEST_ROWS, Generator
from keras_csvae.layers.members import MemberDense
from keras_csvae.losses import CostSensitiveCrossentropy
from keras_csvae.models import generation
from keras_csvae.models.classifier import TableClassifier
from keras_csvae.settings import CSVAE_PAPER, CSVAESettings

_MOST_GENERATED_CELLS = 500_000_000


@keras.saving.register_keras_serializable(package="keras_csvae")
@independent_members
class CSVAE(TableClassifier):
    """A variational autoencoder whose decoder also classifies, trained to avoid costly mistakes.

    loss = reconstruction + KL + psi * cross-entropy * w[true, predicted]

    w makes training lean towards costly classes, calibration takes that out again, and `decide`
    then applies the costs once, as given.

    Args:
        costs: a `Policy`, a `CostMatrix` or anything it accepts, "balanced" or "equal".
        seed: the same seed gives the same model on the same machine.
        **settings: see `keras_csvae.settings.Settings` and `CSVAESettings`.

    Attributes:
        encoder: a layer from `features(x)` to the latent mean and log variance.
        decoder: a layer from latent points to the class logits and the reconstructed features.

    Examples:
        >>> from sklearn.datasets import load_iris
        >>> x, y = load_iris(return_X_y=True, as_frame=True)
        >>> model = CSVAE(seed=0)
        >>> model.compile()
        >>> history = model.fit(x, y, verbose=0)
        >>> model.decide(x.iloc[[0, 60, 120]]).tolist()
        [0, 1, 2]
    """

    SETTINGS = CSVAESettings
    LOSS_TERMS = ("reconstruction", "kl")
    settings: CSVAESettings

    def create_layers(self) -> None:
        self.encoder = GaussianEncoder(self.settings, self.seed)
        self.decoder = ClassifyingDecoder(self.settings, self.seed)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        batch = self.read_batch(inputs, training)

        mean, log_variance = self.encoder(batch.features, noise=batch.noise, training=training)
        deviation = ops.exp(0.5 * log_variance)
        latent = mean + deviation * batch.noise.normal(mean, "latent") if batch.noise else mean
        logits, decoded = self.decoder(latent, training=training)

        # The negative log likelihood of a Gaussian with unit variance, less its constant.
        reconstruction = 0.5 * ops.sum(ops.square(decoded - batch.features), axis=-1)
        kl = 0.5 * ops.sum(mean * mean + deviation * deviation - 1 - log_variance, axis=-1)
        self.add_loss(batch.mean(reconstruction, "reconstruction_weight"), name="reconstruction")
        self.add_loss(batch.mean(kl, "kl_weight"), name="kl")

        return logits if batch.per_member else self.calibration(logits)

    def classification_loss(
        self, hyperparameters: Mapping[str, Tensor]
    ) -> CostSensitiveCrossentropy:
        return CostSensitiveCrossentropy.of_members(self.cost_matrix, hyperparameters)

    def build_head(self, classes: int) -> None:
        members, latent = self.members, self.settings.latent
        self.decoder.add_head(classes, self.scaler.width)
        self.decoder.build((members, None, latent))
        self.generator = Generator("generator", members, classes, latent, self.scaler)

    def output_layer(self) -> MemberDense:
        return self.decoder.head

    def layers_to_logits(self) -> Sequence[keras.Layer]:
        return [*self.encoder.hidden, self.encoder.posterior, *self.decoder.layers]

    @classmethod
    def paper(cls, costs: Costs = "equal", **overrides: Any) -> Self:
        """The published network and loss: inputs in [-1, 1], layers 64-32-z-32-64, equation 9.

        Mistakes weigh what they cost, unless `alpha` and `low` are given. It is one network,
        trained on every row, uncalibrated, and it decides by the most probable class.
        """
        return cls(costs, **CSVAE_PAPER | overrides)

    def latent(self, x: Table) -> np.ndarray:
        """The latent means, [rows, members, latent]. Each member has a space of its own."""
        self.require_fitted("encode rows")
        return self.infer(self.latent_means, self.schema.encode(x))

    def novelty(self, x: Table) -> np.ndarray:
        """Each row's reconstruction error. It is high for rows unlike the training rows.

        Dates do not count towards it.
        """
        self.require_fitted("score novelty")
        return np.asarray(self.infer(self.member_errors, self.schema.encode(x)).mean(axis=1))

    def generate(self, label: object, n: int, seed: int | None = None) -> pd.DataFrame:
        """`n` new rows of a class, in the training columns, units and types.

        Categories, codes and words are ones that were seen, whole numbers stay whole, values stay
        in range, and dates have the class's hours and weekdays.
        The rows keep the rules that every training row kept, such as an end after its start.
        """
        self.require_fitted("generate rows")
        check_number("n", n, 0, _MOST_GENERATED_CELLS // len(self.schema.used), whole=True)
        check_number("seed", seed or 0, 0, whole=True)
        [index] = class_indices(np.array([label], dtype=object), self.classes, "The arguments")
        return self.schema.decode(self.generate_rows(int(index), n, np.random.default_rng(seed)))

    def _autoencode(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        features = self.features(inputs)
        mean, _ = self.encoder(features)
        return features, mean, self.decoder(mean)[1]

    def latent_means(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return ops.transpose(self.encoder(self.features(inputs))[0], (1, 0, 2))

    def member_errors(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Each member's mean squared reconstruction error, [rows, members]."""
        features, _, decoded = self._autoencode(inputs)
        return ops.transpose(ops.sum(ops.square(decoded - features) * self._error_weights(), -1))

    def _error_weights(self) -> np.ndarray:
        """Equal for all features but those of dates, since every new row is later than training."""
        scaler, weights = self.scaler, np.ones(self.scaler.width, np.float32)
        if (calendar := scaler.calendar) is not None:
            weights[list(calendar.places)] = 0
            weights[scaler.cell_width : scaler.cell_width + calendar.width] = 0
            if (statistics := scaler.statistics) is not None:
                for key in range(len(calendar.keys)):
                    weights[-statistics.width :][statistics.features_of_time(key)] = 0
        return np.asarray(weights / max(1, weights.sum()))

    def learn_statistics(self, rows: Rows, held_out: np.ndarray) -> dict[str, float]:
        """What generation and monitoring need, so that they work without the training rows."""
        self.record.rules = DeferredRules(rows, self.schema)
        chosen, strides = generation.thinned(rows.labels, self.scaler.width)
        sample, rows, held_out = rows, rows[chosen], held_out[:, chosen]
        features, latents, decoded = backend.run_once(self._autoencode, rows.inputs())
        cells = slice(self.scaler.cell_width)
        encoded = features[..., cells], latents, decoded[..., cells]
        self.generator.adapt(rows, ~held_out, encoded, self.scaler, sample)
        member, row = np.nonzero(held_out if held_out.any() else ~held_out)
        own = np.broadcast_to(features, decoded.shape)[member, row]
        errors = np.square(decoded[member, row] - own) @ self._error_weights()
        weights = (rows.weights * strides)[row]
        high = np.quantile(errors, 0.95, weights=weights, method="inverted_cdf")
        return {
            "reconstruction_error": float(np.average(errors, weights=weights)),
            "reconstruction_error_95": float(high),
        }

    def generated(
        self, noise: Tensor, label: Tensor, rules: Sequence[Rule] | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each member's raw numbers and codes, and its log probability that they are `label`.

        After the codes, on the same axis, come the ids of `schema.words` words. They make up each
        text whose code is `UNSEEN`; see `Text.decode_words`. The probability is 0 for a row that
        breaks one of `rules`, by default the model's own.
        """
        rules = tuple(self.record.rules) if rules is None else rules
        *cells, faults = self.generator.rows_from(
            noise,
            label,
            lambda latent: self.decoder(latent)[1][..., : self.scaler.cell_width],
            self.scaler,
            rules,
        )
        made = {key: x for key, x in zip(CELLS, cells, strict=True) if x.shape[-1]}
        logs = ops.take(ops.log_softmax(self.member_logits(made)), label, axis=-1)
        if faults is not None:
            logs = ops.maximum(logs, generation.BROKEN / 2) + generation.BROKEN * faults
        numeric, codes, words = cells
        return numeric, ops.concatenate([codes, words], -1) if self.schema.words else codes, logs

    def able_members(self, label: int) -> np.ndarray:
        """The members that trained on enough rows of a class to generate it."""
        self.require_generator()
        return np.flatnonzero(self.generator.rows.numpy()[:, label])

    def require_generator(self) -> None:
        if not self.record_is_current():
            raise InputError(
                "To generate rows, the model must have studied its present weights. "
                "Call fit(x, y) or calibrate(x, y)."
            )

    def generate_by_member(
        self,
        members: np.ndarray,
        label: int,
        n: int,
        random: np.random.Generator,
        rules: Sequence[Rule] | None = None,
    ) -> list[Rows]:
        """`n` encoded rows from each of `members`, knowing only its training rows and `rules`."""
        decode, width = (
            partial(self.generated, rules=rules),
            self.generator.noise_width(self.schema),
        )
        return generation.draw_rows(decode, self, width, members, label, n, random)

    def generate_rows(self, label: int, n: int, random: np.random.Generator) -> Rows:
        able = self.able_members(label)
        if not len(able):
            raise InputError(
                f"The model cannot generate {listing([self.classes[label]])}: "
                "that takes a member that trained on at least "
                f"{FEWEST_ROWS} rows of the class."
            )
        rows = Rows.join(self.generate_by_member(able, label, -(-n // len(able)), random))
        return rows[random.permutation(len(rows))[:n]]
