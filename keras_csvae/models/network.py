"""The graph that CSVAE and SDAE share: features, an encoder, calibrated output and the loss."""

import inspect
import uuid
from collections.abc import Hashable, Mapping
from dataclasses import fields
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from keras_csvae.costs import CostMatrix, as_costs
from keras_csvae.errors import InputError, check_number, listing
from keras_csvae.models.compiled import Compiled, as_expected
from keras_csvae.models.fitting import Memory
from keras_csvae.models.inference import Inference
from keras_csvae.models.layers import Calibrator, Constants, MemberDense, WaveEmbedding
from keras_csvae.models.losses import emphasis, weight_of_answer
from keras_csvae.models.noise import Noise
from keras_csvae.models.scaler import Scaler
from keras_csvae.settings import Settings
from keras_csvae.tables.rows import CODES, NOISE_KEY, NUMERIC, WEIGHT
from keras_csvae.tables.schema import Schema
from keras_csvae.training.backend import Tensor
from keras_csvae.training.job import Stage


class MemberNetwork(keras.Model):
    """An ensemble whose every weight has a leading member axis.

    It is called in two ways. Ordinary rows, [rows, columns], go to every member and come back as
    calibrated probabilities, [rows, classes]. A training batch, [members, rows, columns], gives
    each member its own rows and comes back as each member's logits.
    """

    SETTINGS: ClassVar[type[Settings]]
    ADDED_LOSSES: ClassVar[tuple[str, ...]] = ()  # What `call` passes to `add_loss`, in order.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "SETTINGS" in vars(cls):  # So that help() and editors list the settings.
            own = list(inspect.signature(MemberNetwork.__init__).parameters.values())[1:-1]
            cls.__signature__ = inspect.Signature(
                own + list(inspect.signature(cls.SETTINGS).parameters.values())
            )

    def __init__(
        self,
        costs: Any = "balanced",
        *,
        seed: int | None = None,
        name: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(name=name, dtype="float32", autocast=False)
        known = [field.name for field in fields(self.SETTINGS)]
        if unknown := [key for key in settings if key not in known]:
            raise TypeError(
                f"{type(self).__name__} has no setting {listing(unknown)}; "
                f"it has {listing(known, 40)}."
            )
        self.settings: Any = self.SETTINGS(**settings)
        self.settings.check()
        if seed is not None:
            check_number("seed", seed, 0, 2**32, whole=True)
        self.costs: Any = as_costs(costs)  # A CostMatrix for the data's classes, once adapted.
        self.given_seed = None if seed is None else int(seed)
        self.seed = _fresh_seed() if seed is None else int(seed)
        self.schema: Any = None
        self.classes: Any = None
        self.memory = Memory()
        self._compiled = Compiled(None, None, None)
        # A user's subclass may hold anything, so it shares compiled programs with no other model.
        self._is_ours = type(self).__module__.startswith("keras_csvae.")
        self._identity = type(self).__name__ if self._is_ours else uuid.uuid4().hex

    def build_body(self, schema: Schema) -> None:
        """Create the layers that need no labels."""
        settings = self.settings
        self.schema = schema
        self.scaler = Scaler("scaler", schema, settings.scaling)
        self.knobs = Constants("knobs", self.knob_values(settings, 1))
        self.seed_generator = keras.random.SeedGenerator(self.seed)
        width = self.scaler.width
        if settings.waves:
            self.embedding = WaveEmbedding(
                "embedding", self.scaler.numbers, settings.waves, seed=self.seed
            )
            width = self._built(self.embedding, width)
        self.encoder = self.dense_stack("encoder", width, settings.encoder, settings.activation)

    def build_head(self, costs: CostMatrix) -> None:
        """Create the layers that depend on the classes. A subclass adds its own, and `head`."""
        self.costs, self.classes = costs, costs.classes
        self.lean = Constants("lean", self.lean_values(self.settings, costs))
        self.calibration = Calibrator("calibration", len(self.classes))
        self.infer = Inference(self, self.member_weights() if self._is_ours else self.weights)
        self.built = True

    def dense(
        self, name: str, width: int, units: int, activation: str | None = None
    ) -> MemberDense:
        layer = MemberDense(name, int(units), activation, seed=self.seed)
        self._built(layer, width)
        return layer

    def dense_stack(self, name: str, width: int, sizes: Any, activation: str) -> list[MemberDense]:
        steps = enumerate(zip([width, *sizes], sizes, strict=False), 1)
        return [self.dense(f"{name}_{number}", *shape, activation) for number, shape in steps]

    def _built(self, layer: Any, width: int) -> int:
        shape = (self.settings.members, None, width)
        layer.build(shape)
        return int(layer.compute_output_shape(shape)[-1])

    def knob_values(self, settings: Any, rows: int) -> dict[str, np.ndarray]:
        """The continuous settings as arrays [members, 1, 1], for a table of this many rows."""
        values = {
            "psi": settings.psi,
            "dropout": settings.dropout,
            "input_dropout": settings.input_dropout,
        }
        values["noise"] = (
            np.clip(130 / rows - 0.04, 0, 0.45) if settings.noise is None else settings.noise
        )
        values |= self.own_knobs(settings)
        return {
            key: np.broadcast_to(v, settings.members)[:, None, None] for key, v in values.items()
        }

    def own_knobs(self, settings: Any) -> dict[str, float]:
        raise NotImplementedError

    def lean_values(self, settings: Any, costs: CostMatrix) -> dict[str, np.ndarray]:
        alphas = np.broadcast_to(settings.alpha, settings.members)
        return {"emphasis": np.stack([emphasis(costs, alpha, settings.low) for alpha in alphas])}

    @property
    def blueprint(self) -> Hashable:
        settings = self.settings
        return (
            (self._identity, settings.activation, getattr(settings, "masking", None)),
            (self.scaler.numbers, self.scaler.flags, len(self.schema.categorical)),
            tuple(getattr(settings, name) != 0 for name in settings.SKIPPED_AT_ZERO),
            tuple((variable.name, tuple(variable.shape[1:])) for variable in self.member_weights()),
        )

    def member_weights(self) -> list[keras.Variable]:
        layers = [layer for layer in self.layers if getattr(layer, "in_engine", False)]
        return [variable for layer in layers for variable in layer.weights]

    def main_stage(self) -> Stage:
        def terms(x: Any, y: Tensor, weights: Tensor, training: bool = True) -> dict[str, Tensor]:
            return self._terms(y, self(x, training=training), weights)

        return Stage("main", self.trainable_weights, (*self.ADDED_LOSSES, "classification"), terms)

    def pretraining_stages(self) -> list[Stage]:
        return []

    def features(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Scaled features, [members or 1, rows, features], from either form of input."""
        cells = {key: inputs[key] for key in (NUMERIC, CODES) if key in inputs}
        return self.scaler({key: x[None] if len(x.shape) == 2 else x for key, x in cells.items()})

    def embed(self, features: Tensor, kept: Tensor | None = None) -> Tensor:
        if self.settings.waves:
            return self.embedding(features, self.scaler.smooth.value, kept)
        return features if kept is None else features * kept

    def encode(self, features: Tensor, noise: Noise | None = None) -> Tensor:
        """The encoder's last hidden layer. Given `noise`, with the noise of training."""
        settings, knobs, kept = self.settings, self.knobs, None
        if noise and settings.noise != 0 and self.scaler.numbers:
            is_number = np.arange(self.scaler.width) < self.scaler.numbers
            spread = knobs.noise.value * (12**0.5 * is_number).astype(np.float32)
            features = features + (noise.uniform(features, "input") - 0.5) * spread
        if noise and settings.input_dropout:
            kept = noise.dropout(features, knobs.input_dropout.value, "input dropout")
        hidden = self.embed(features, kept)
        for layer in self.encoder:
            hidden = layer(hidden)
            if noise and settings.dropout:
                hidden = hidden * noise.dropout(hidden, knobs.dropout.value, layer.name)
        return hidden

    def member_logits(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """Uncalibrated logits, [members, rows, classes], by the inference path alone."""
        raise NotImplementedError

    def forward(self, features: Tensor, noise: Noise | None) -> tuple[Tensor, list[Tensor]]:
        """The members' logits, and each of `ADDED_LOSSES` as [members, rows]."""
        raise NotImplementedError

    def probabilities(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return self.calibration(self.member_logits(inputs))

    def call(self, inputs: Mapping[str, Tensor], training: bool | None = False) -> Tensor:
        keys = inputs.get(NOISE_KEY)
        is_training_batch = keys is not None
        if training and keys is None:
            keys = keras.random.randint(
                (self.settings.members,), 0, 2**31 - 1, seed=self.seed_generator
            )
        logits, added = self.forward(self.features(inputs), Noise(keys) if training else None)
        for per_row in added:
            # add_loss sums what it is given and never sees row weights, so both are done here.
            self.add_loss(ops.mean(per_row * inputs[WEIGHT] if WEIGHT in inputs else per_row))
        return logits if is_training_batch else self.calibration(logits)

    def _terms(self, y: Tensor, y_pred: Tensor, weights: Tensor | None) -> dict[str, Tensor]:
        logs = ops.log_softmax(y_pred) if len(y_pred.shape) == 3 else ops.log(y_pred + 1e-30)[None]
        labels = (
            ops.cast(y, "int32")
            if len(y.shape) == len(logs.shape) - 1
            else ops.cast(y, "int32")[None]
        )
        truth, loss = ops.one_hot(labels, logs.shape[-1], dtype="float32"), self._compiled.loss
        if loss is None:
            per_row = -ops.sum(truth * logs, axis=-1)
        else:
            per_row = loss.call(*as_expected(loss, labels, ops.exp(logs)))
        if not hasattr(loss, "costs"):  # Else the user's loss has weighed the mistakes already.
            per_row = per_row * weight_of_answer(self.lean.emphasis.value, truth, logs)
        per_row = per_row * self.knobs.psi.value[:, 0]
        classification = ops.mean(per_row if weights is None else per_row * weights)
        return dict(zip(self.ADDED_LOSSES, self.losses, strict=False)) | {
            "classification": classification
        }

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        """The added losses plus psi * cross-entropy * w, averaged over members."""
        terms = self._terms(ops.convert_to_tensor(y), y_pred, sample_weight)
        for name, tracker in self._compiled.terms.items():
            tracker.update_state(terms[name], sample_weight=ops.shape(y)[0])
        loss = sum([*terms.values(), *self.losses[len(self.ADDED_LOSSES) :]])
        if len(y_pred.shape) < 3:
            return loss
        # The value is the members' mean, for the logs. The gradient is that of their sum, so that
        # a member learns the same whatever the size of its ensemble.
        return loss + (self.settings.members - 1) * (loss - ops.stop_gradient(loss))

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        return [*super().metrics, *self._compiled.all_metrics()]

    def compute_metrics(
        self, x: Any, y: Tensor, y_pred: Tensor, sample_weight: Any = None
    ) -> dict[str, Tensor]:
        compiled, training = self._compiled, len(y_pred.shape) == 3
        probabilities = ops.reshape(
            ops.softmax(y_pred) if training else y_pred, (-1, y_pred.shape[-1])
        )
        labels, weights = ops.reshape(y, (-1,)), ops.reshape(sample_weight, (-1,))
        real = ops.cast(weights > 0, "float32")
        for metric in compiled.users + compiled.cost * (not training):
            weighted = not any(metric is other for other in compiled.metrics)
            metric.update_state(
                *as_expected(metric, labels, probabilities),
                sample_weight=weights if weighted else real,
            )
        return self.training_logs() if training else self.get_metrics_result()

    def training_logs(self) -> dict[str, Tensor]:
        """The running metrics, less the cost, which means little before calibration."""
        skipped = [metric.name for metric in self._compiled.cost]
        return {
            name: value for name, value in self.get_metrics_result().items() if name not in skipped
        }

    def compute_output_shape(self, input_shape: Any) -> tuple[None, int]:
        return (None, len(self.classes))

    def require_built(self, action: str) -> None:
        if self.classes is None:
            raise InputError(
                f"The model has seen no labelled data yet. Call fit(x, y) before you {action}."
            )


def _fresh_seed() -> int:
    """Follow `keras.utils.set_random_seed` if it was called; otherwise touch no global state."""
    from keras.src.utils.rng_utils import get_random_seed

    if get_random_seed() is None:
        return int(np.random.default_rng().integers(2**31))
    return int(keras.random.randint((), 0, 2**31 - 1))
