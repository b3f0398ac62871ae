"""What every model here is made of: settings, a scaler, an encoder and a calibrated output."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from csvae_core.costs import CostMatrix, Costs
from csvae_core.errors import InputError, NotFittedError, check_number, listing, warn
from csvae_core.policy import Policy, as_policy, lasting
from csvae_core.schema import Schema
from csvae_core.tables.frames import Table
from csvae_core.tables.rows import CELLS, Rows
from csvae_core.tables.text import find_names
from keras_csvae import internals
from keras_csvae.architecture import Architecture, weights_aside
from keras_csvae.engine import backend, forks
from keras_csvae.engine.backend import Tensor
from keras_csvae.engine.barriers import barrier
from keras_csvae.engine.feed import HYPERPARAMETERS, NOISE_KEY, STATISTICS, WEIGHT, Arrays
from keras_csvae.layers.coders import Encoder
from keras_csvae.layers.inputs import (
    check_columns,
    encoded_cells,
    input_dtype,
    is_encoded,
    is_tensor,
    members_of,
)
from keras_csvae.layers.members import Calibrator, MemberDense, MemberLayer, Shape, with_member_axis
from keras_csvae.layers.noise import Noise
from keras_csvae.layers.scaler import Scaler
from keras_csvae.losses import cost_weights
from keras_csvae.models.inference import Inference, RowFunction
from keras_csvae.models.record import TrainingRecord, digest_of
from keras_csvae.settings import Settings


@dataclass(frozen=True)
class Batch:
    """What `call` works on.

    Attributes:
        features: scaled, [members or 1, rows, features].
        hyperparameters: each with a leading member axis.
        noise: None unless training.
        weights: of the rows, with a mean of 1, if they have any.
        per_member: whether each member has rows of its own.
    """

    features: Tensor
    hyperparameters: Mapping[str, Tensor]
    noise: Noise | None
    weights: Tensor | None
    per_member: bool

    def mean(self, per_row: Tensor, weight: str | None = None) -> Tensor:
        """The mean of a loss [members, rows], times the hyperparameter `weight`.

        `add_loss` sums what it is given, and never sees the rows' weights.
        """
        per_row = per_row if weight is None else per_row * self.hyperparameters[weight]
        return ops.mean(per_row if self.weights is None else per_row * self.weights)


class Network(keras.Model):
    """An ensemble whose every weight has a leading member axis.

    It is called in two ways. Ordinary rows go to every member, and come back as calibrated
    probabilities, [rows, classes]. A training batch gives each member rows of its own, and comes
    back as each member's logits, [members, rows, classes].
    """

    SETTINGS: ClassVar[type[Settings]]
    encoder: Encoder
    trainable: bool

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "SETTINGS" in vars(cls):  # So that help() and editors list the settings.
            own = list(inspect.signature(Network.__init__).parameters.values())[1:-1]
            settings = inspect.signature(cls.SETTINGS).parameters.values()
            cls.__signature__ = inspect.Signature([*own, *settings])

    def __init__(
        self,
        costs: Costs | Policy = "balanced",
        *,
        seed: int | None = None,
        name: str | None = None,
        **settings: Any,
    ) -> None:
        backend.take_memory_as_needed()  # The first variable starts the backend.
        super().__init__(name=name, dtype="float32", autocast=False)
        known = [field.name for field in fields(self.SETTINGS)]
        if unknown := [key for key in settings if key not in known]:
            raise TypeError(
                f"{type(self).__name__} has no setting {listing(unknown)}; "
                f"it has {listing(known, 40)}."
            )
        self._settings = self.SETTINGS(**settings)
        self._settings.check()
        self.may_have_fewer_members = self._settings.members is None  # Until it sees a table.
        self._settings.members = self._settings.member_count
        self._settings.watch(self.setting_changed)
        if seed is not None:
            check_number("seed", seed, 0, 2**32, whole=True)
        self.given_costs = self._lasting(costs)
        self.given_seed = None if seed is None else int(seed)
        self.seed = _fresh_seed() if seed is None else int(seed)
        self.record = TrainingRecord()
        self.refresh_record: Callable[[], None] | None = None  # Set while a fit runs.
        self._inference: Inference | None = None
        self.seed_generator = keras.random.SeedGenerator(self.seed)
        self.scaler = Scaler("scaler", self.settings.scaling)
        self.create_layers()

    def create_layers(self) -> None:
        """Create `encoder`, and any other layers that the settings alone determine."""
        raise NotImplementedError

    def build_body(self, features: Shape) -> None:
        """Build the layers that need no labels. Any that a hook leaves are built by one call."""
        self.encoder.numbers = self.scaler.numbers
        self.encoder.build(features)

    def build_head(self, classes: int) -> None:
        """Create and build the layers that depend on the number of classes."""
        raise NotImplementedError

    def output_layer(self) -> MemberDense:
        """The layer whose first units are the class logits."""
        raise NotImplementedError

    def choose_members(self, rows: int) -> None:
        """Settle `members=None`, unless a subclass's own layers may have counted on eight."""
        if self.may_have_fewer_members and not self.overrides("create_layers"):
            layers = internals.sublayers(self)
            members = replace(self.settings, members=None).members_for(rows)
            if all(type(layer).__module__.startswith("keras_csvae.") for layer in layers):
                vars(self.settings)["members"] = members
                for layer in layers:
                    layer.members = members if layer is not self.scaler else 1

    def build_for_columns(self, schema: Schema) -> None:
        self.record.schema, self.may_have_fewer_members = schema, False
        self.scaler.build_for(schema, self.members, hold_out=self.settings.calibrate)
        self.build_body(self.scaler.output_shape)

    def build_for_classes(self, costs: CostMatrix) -> None:
        self.record.costs = costs
        self.build_head(len(costs.classes))
        self.calibration = Calibrator("calibration")
        self.calibration.build((self.members, None, len(costs.classes)))
        self.build((None, len(self.schema.columns)))
        if not all(layer.built for layer in internals.sublayers(self)):
            schema = self.schema
            numeric, words = (
                np.zeros((2, len(schema.numeric)), "f"),
                np.zeros((2, schema.words), "i"),
            )
            codes = np.zeros((2, len(schema.categorical)), np.int32)
            self(Rows.of(numeric, codes, words=words).inputs())
        if not self.trainable:
            self.trainable = False  # Again, for the layers that are new.

    def build(self, input_shape: Shape) -> None:
        self.require_built("build it (or call adapt(x, y))")

    def require_built(self, action: str) -> None:
        if self.record.costs is None:
            raise _not_fitted(action)

    def require_fitted(self, action: str) -> None:
        """A clone is built, but has learned nothing until it is fitted or given weights."""
        forks.refuse_stranded_child()
        if self.record.costs is None or not self.scaler.is_adapted:
            raise _not_fitted(action)

    @property
    def settings(self) -> Settings:
        """See `keras_csvae.settings.Settings`."""
        return self._settings

    @property
    def members(self) -> int:
        return self.settings.member_count

    def setting_changed(self, name: str) -> None:
        """Let an assigned setting take effect, or raise an error that undoes the assignment."""
        self.forget_programs()

    def forget_programs(self) -> None:
        """Drop the traces that may hold an older state of the model."""
        self._inference = self.test_function = self.predict_function = None

    @property
    def schema(self) -> Schema:
        """The columns; `schema.describe()` shows every guess."""
        if self.record.schema is None:
            raise _not_fitted("ask for its columns")
        return self.record.schema

    @property
    def cost_matrix(self) -> CostMatrix:
        if self.record.costs is None:
            raise _not_fitted("ask for its classes")
        return self.record.costs

    @property
    def costs(self) -> CostMatrix | str | Policy:
        """The `CostMatrix` in use; before any data, the costs as they were given.

        A cost that names a column has a typical value here; `policy` has it whole. Other costs, or
        a `Policy`, may be assigned. The summary then loses the figures that were for the old ones.
        """
        return self.record.costs or self.given_costs

    @costs.setter
    def costs(self, costs: Costs | Policy) -> None:
        given = self._lasting(costs)
        if self.record.costs is not None:
            policy = as_policy(given).for_classes(self.classes, self.class_totals)
            policy.check()
            typical = np.tile(self._medians(policy.columns), (len(self.classes), 1))
            self.record.costs = policy.mean_matrix(typical)
            for name in ("oof_cost", "decision_shares"):
                (self.record.summary or {}).pop(name, None)
        self.given_costs = given
        self.setting_changed("costs")

    def _lasting(self, costs: Costs | Policy) -> CostMatrix | str | Policy:
        given = lasting(costs)
        if isinstance(given, Policy) and not self.settings.calibrate:
            raise InputError(
                "With calibrate=False a model answers the most probable class, so it cannot "
                "follow a policy. Give it a cost matrix, or set calibrate=True."
            )
        return given

    def _medians(self, names: list[str]) -> list[float]:
        """Those of training, or 1 for a column that the model does not read as a number."""
        schema = self.schema
        medians = self.scaler.fill.numpy()[0, 0] + schema.offsets
        places = find_names(names, [column.name for column in schema.numeric])
        return [1.0 if place is None else medians[place] for place in places]

    @property
    def classes(self) -> np.ndarray:
        """The sorted labels. The columns of `predict` follow them."""
        return self.cost_matrix.classes

    @property
    def class_totals(self) -> np.ndarray:
        return np.array(self.record.class_totals)

    @property
    def policy(self) -> Policy:
        """What `decide` follows, and what is saved and exported. Another may be assigned.

        An uncalibrated model takes the most probable class.
        """
        if self.settings.calibrate:
            return self.pricing
        return Policy(CostMatrix.equal(self.classes)).for_classes(self.classes, self.class_totals)

    @policy.setter
    def policy(self, policy: Policy) -> None:
        self.costs = policy

    @property
    def pricing(self) -> Policy:
        """What the decisions cost. It is `policy`, unless the model is uncalibrated."""
        given = self.given_costs
        policy = given if isinstance(given, Policy) else Policy(self.cost_matrix)
        return policy.for_classes(self.classes, self.class_totals)

    @property
    def training_summary(self) -> dict[str, Any] | None:
        """The chosen epoch, the out-of-fold log loss and cost, and the like.

        It is None once the weights are no longer those that it describes; `calibrate` renews it.
        """
        return self.record.summary if self.record_is_current() else None

    def record_is_current(self) -> bool:
        if self.refresh_record is not None:
            self.refresh_record()
        return self.record.digest is not None and self.record.digest == self.digest()

    def digest(self) -> int:
        return digest_of(v for v in self.graph_variables if v.dtype == "float32")

    @property
    def program_key(self) -> Architecture | None:
        return Architecture.of(self, self.settings)

    @property
    def graph_variables(self) -> list[keras.Variable]:
        left_out = [self.seed_generator.state, *weights_aside(self), *self.metrics_variables]
        ids = set(map(id, left_out))
        return [variable for variable in self.variables if id(variable) not in ids]

    def warn_of_shared_weights(self) -> None:
        own = (v for layer in self.layers if isinstance(layer, MemberLayer) for v in layer.weights)
        ids = set(map(id, own))
        shared = [v.path for v in self.trainable_weights if id(v) not in ids]
        if shared and self.settings.calibrate and self.members > 1:
            warn(
                f"All members share {listing(shared)}, which therefore learn from held-out rows "
                "and flatter the calibration. Wrap their layer in keras_csvae.PerMember."
            )

    def warn_of_own_labels(self) -> None:
        warn(
            "Train this way only on rows that adapt and fit have not seen. The class statistics of "
            "codes, words and dates hold those rows' own labels, and would be trusted too much."
        )

    def hyperparameters(
        self, settings: Settings | None = None, costs: CostMatrix | None = None
    ) -> Arrays:
        """The values that the loss and the noise take, by default under the model's settings."""
        settings, costs = settings or self.settings, costs or self.record.costs
        found = settings.hyperparameters(self.members, self.record.rows, self.scaler.width)
        if costs is not None:
            alphas = np.broadcast_to(np.array(settings.alpha, dtype=object), self.members)
            weights = [cost_weights(costs, alpha, settings.low) for alpha in alphas]
            found["cost_weights"] = np.array(weights, np.float32)
        return found

    def hyperparameters_in(self, inputs: Tensor) -> Mapping[str, Tensor]:
        """Those that a training batch brings, or else the model's."""
        if is_encoded(inputs) and HYPERPARAMETERS in inputs:
            return inputs[HYPERPARAMETERS]
        return {name: ops.convert_to_tensor(v) for name, v in self.hyperparameters().items()}

    def _as_tensors(self, x: Table) -> Tensor:
        """A table is encoded in Python. Tensors are left for the graph to encode."""
        parts = x.values() if isinstance(x, Mapping) else [x]
        if is_encoded(x) or any(map(is_tensor, parts)):
            return x
        return self.schema.encode(x).inputs()

    def features(self, x: Table) -> Tensor:
        """What `encoder` reads: a table's scaled features, [1 or members, rows, features]."""
        x = self._as_tensors(x)
        read = (*CELLS, STATISTICS, NOISE_KEY)
        cells = {key: x[key] for key in read if key in x} if is_encoded(x) else x
        return barrier(self.scaler(cells))  # Or it is scaled again for every wave of every member.

    def read_batch(self, inputs: Tensor, training: bool | None) -> Batch:
        extras = inputs if is_encoded(inputs) else {}
        hyperparameters, noise = self.hyperparameters_in(inputs), None
        if training:
            keys = extras.get(NOISE_KEY)
            if keys is None:
                shape = (self.members,)
                keys = keras.random.randint(shape, 0, 2**31 - 1, seed=self.seed_generator)
            noise = Noise(keys, hyperparameters)
            if self.scaler.statistics is not None and STATISTICS not in extras:
                self.warn_of_own_labels()
            if self.scaler.calendar is not None:  # It hides some dates, by the same keys.
                inputs = {**(extras or encoded_cells(inputs, self.schema)), NOISE_KEY: keys}
        per_member = members_of(inputs) is not None
        return Batch(self.features(inputs), hyperparameters, noise, extras.get(WEIGHT), per_member)

    def __call__(self, inputs: Table, *args: Any, **kwargs: Any) -> Tensor:
        self.require_built("call it")
        return super().__call__(self._as_tensors(inputs), *args, **kwargs)

    def compute_output_spec(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        if not is_encoded(inputs):
            check_columns(inputs, self.schema)
        members = members_of(inputs)
        return keras.KerasTensor((*([members] if members else []), None, len(self.classes)))

    def probabilities(self, inputs: dict[str, Tensor]) -> Tensor:
        return self(inputs, training=False)

    def member_logits(self, inputs: dict[str, Tensor]) -> Tensor:
        cells = {key: with_member_axis(inputs[key]) for key in CELLS if key in inputs}
        return self(inputs | cells, training=False)

    def logits_by_row(self, inputs: dict[str, Tensor]) -> Tensor:
        return ops.transpose(self.member_logits(inputs), (1, 0, 2))

    def end_pretraining(self, losses: list[list[float]]) -> None:
        """Told each pretraining stage's loss at each epoch, before the supervised training."""

    def overrides(self, method: str) -> bool:
        """Whether a class from outside this package, or an assignment, replaces a method."""
        owner = next(cls for cls in type(self).__mro__ if method in vars(cls))
        is_ours = owner.__module__.partition(".")[0] in ("keras", "keras_csvae")
        return method in vars(self) or not is_ours

    def learn_statistics(self, rows: Rows, held_out: np.ndarray) -> dict[str, float]:
        """A subclass's chance to learn more from trained weights, and add to the summary.

        Args:
            rows: a weighted sample of the labelled rows.
            held_out: [members, rows], true where a member must learn nothing from a row.
        """
        return {}

    def infer(
        self, method: RowFunction, rows: Rows, on_progress: Callable[[int], None] | None = None
    ) -> np.ndarray:
        """Apply one of the model's methods to any number of rows, compiled."""
        if self._inference is None:
            variables = [*self.graph_variables, *weights_aside(self.scaler)]
            self._inference = Inference(variables, self.program_key, self.row_values())
        return self._inference(method, rows.inputs(), on_progress)

    def row_values(self) -> int:
        """About how many numbers all the members' layers read for one row."""
        layer_inputs = [v.shape[-2] for v in self.weights if v.name == "kernel" and v.ndim > 1]
        words = self.schema.words * (self.scaler.statistics.scores if self.scaler.statistics else 0)
        return int(self.members * (self.scaler.width + words + sum(layer_inputs)))

    def as_functional(self) -> keras.Model:
        """The same layers as a Functional model with an input for each column.

        `keras.utils.plot_model` draws a subclassed model as one box, and this one in full.
        """
        self.require_built("draw it (or call adapt(x, y))")
        inputs = {}
        for column in self.schema.used:
            name = column.name.replace("/", "_")
            inputs[column.name] = keras.Input((), dtype=input_dtype(column), name=name)
        return keras.Model(inputs, self.call(inputs), name=self.name)


def _not_fitted(action: str) -> InputError:
    return NotFittedError(
        f"The model has seen no labelled data yet. Call fit(x, y) before you {action}."
    )


def _fresh_seed() -> int:
    """Follow `keras.utils.set_random_seed` if it was called; otherwise touch no global state."""
    if internals.is_globally_seeded():
        return int(keras.random.randint((), 0, 2**31 - 1))
    return int(np.random.default_rng().integers(2**31))
