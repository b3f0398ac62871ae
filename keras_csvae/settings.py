"""The settings of both models, with their defaults. The estimators take the same ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import Enum, auto
from functools import partial
from typing import Any, TypeVar

import keras
import numpy as np

from csvae_core.costs import Costs
from csvae_core.errors import InputError, check_choice, check_number, listing

PerMember = float | Sequence[float]
Check = Callable[[str, Any], None]  # Of a setting's name and value.
_Value = TypeVar("_Value")
_MEMBERS, _FEW_MEMBERS = 8, 4
_SMALL_TO_LARGE = (5000, 10_000)  # Rows, between which the defaults change.


class Role(Enum):
    """What a setting acts on, which decides when it may change and what trials may share."""

    ARCHITECTURE = auto()  # Fixed once the model exists, and part of its programs' key.
    SCHEDULE = auto()  # Shapes the batches, or the course of a fit.
    CONTINUOUS = auto()  # Only a number to the compiled loop, so trials differ in it freely.
    HYPERPARAMETER = auto()  # Continuous, and passed to `call` under its own name.
    NOISE = auto()  # A hyperparameter that is not passed when it is 0, to skip its operations.


CONTINUOUS_ROLES = (Role.CONTINUOUS, Role.HYPERPARAMETER, Role.NOISE)


def setting(default: _Value, check: Check, role: Role = Role.ARCHITECTURE) -> _Value:
    return field(default=default, metadata={"check": check, "role": role})


def number(low: float = 0, high: float = np.inf, *, per_member: bool = False) -> Check:
    return partial(check_number, low=low, high=high, many=per_member)


def whole(low: int, high: float = np.inf) -> Check:
    return partial(check_number, low=low, high=high, whole=True)


def one_of(*choices: object) -> Check:
    return partial(check_choice, choices=choices)


def optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def _check_sizes(name: str, sizes: Any) -> None:
    if isinstance(sizes, keras.Layer) or np.ndim(sizes) != 1 or not len(sizes):
        raise InputError(f"{name} must list layer sizes, such as (128, 64), not {sizes!r}.")
    check_number(f"Each size in {name}", sizes, 1, 65537, whole=True, many=True)


def _check_encoder(name: str, encoder: Any) -> None:
    if not isinstance(encoder, keras.Layer):
        _check_sizes(name, encoder)


def _check_alpha(name: str, alpha: Any) -> None:
    for value in alpha if np.ndim(alpha) == 1 else [alpha]:
        optional(number())(name, value)


def _check_columns(name: str, columns: Any) -> None:
    if not isinstance(columns, Mapping):
        raise InputError(f"{name} must be {{name: kind}}, not {columns!r}.")


def _check_classes(name: str, classes: Any) -> None:
    if np.ndim(classes) != 1:
        raise InputError(f"{name} must be a list of labels, not {classes!r}.")


@dataclass(kw_only=True, repr=False, eq=False)
class Settings:
    """What `CSVAE` and `SDAE` have in common.

    On a model, `model.settings.psi = 50` takes effect. An assignment that cannot is an error: to
    a setting that shapes the network, or to one that shapes a fit while it runs.

    Attributes:
        alpha: how hard training leans on costly mistakes, which weigh low * alpha**level with
            levels from 0 to 2. None weighs each by its cost. One value, or one for each member.
        low: the weight of the cheapest mistake.
        psi: the weight of the classification loss. One number, or one for each member.
        members: how many networks are trained and averaged. None is 8, or 4 from 10,000 rows.
        calibrate: hold a fold out of each member, and use it to choose the epoch and calibrate.
            If false, every member trains on every row and `decide` gives the most probable class.
        find_copies: keep the copies of a row on one side of every split. Turn it off only if
            every row is a separate case, however many others it matches.
        encoder: the sizes of the hidden layers; or a Keras layer from scaled features to hidden
            units, which stands in for those layers and their `waves`, `thresholds` and
            `dropout`.
        activation: "relu", "silu", "sigmoid" or "tanh".
        scaling: "rank" (robust normal scores), "symmetric" ([-1, 1]) or "unit" ([0, 1]).
        waves: learned periodic features for each number. None is 4, or fewer past 150 numbers.
        thresholds: the most steps that a member may put at values where the class changes sharply.
        noise: the spread of the jitter on the scaled numbers. None follows the rows: 0.45 at
            250 or fewer, and 0 from 3,250.
        input_dropout: the share of features dropped from each training row. None follows the
            rows: 0.05 at 5,000 or fewer, and 0 from 10,000.
        dropout: the share of hidden units dropped. None is 0.1, and 0.05 from 10,000 rows.
        solver: "muon" (Muon on the hidden kernels and AdamW on the rest) or "adamw", each with a
            rate that falls to 0; "adam" (constant rate) or "lbfgs" (full batch).
        learning_rate: the peak rate of Adam, a quarter of Muon's. An optimizer given by name
            takes it too.
        weight_decay: on kernels only. None means 6,000 / rows for Muon, within 0.3 to 4; 0.05
            for AdamW; 1 / rows for L-BFGS; and otherwise the optimizer's own.
        epochs: what `fit` uses unless told. None trains while the held-out loss falls.
        time_limit: seconds for a fit, which trains until then if that helps at all. Reading the
            table and compiling come first, however long they take. The model then depends on the
            machine's speed.
        batch_size: what `fit` uses unless told. None is 64 to 512, by the number of rows.
        columns: kinds that overrule the guesses, such as {"zip": "category", "note": "ignore"}.
        classes: all the classes, if some may have no rows, or the names of one-hot columns.
    """

    alpha: float | Sequence[float | None] | None = setting(1.2, _check_alpha, Role.CONTINUOUS)
    low: float = setting(1.0, number(), Role.CONTINUOUS)
    psi: PerMember = setting(1.0, number(per_member=True), Role.HYPERPARAMETER)
    members: int | None = setting(None, optional(whole(1, 4097)))
    calibrate: bool = setting(True, one_of(True, False))
    find_copies: bool = setting(True, one_of(True, False), Role.SCHEDULE)
    encoder: Sequence[int] | keras.Layer = setting((128, 64), _check_encoder)
    activation: str = setting("relu", one_of("relu", "silu", "sigmoid", "tanh"))
    scaling: str = setting("rank", one_of("rank", "symmetric", "unit"))
    waves: int | None = setting(None, optional(whole(0, 65)))
    thresholds: int = setting(8, whole(0, 257))
    noise: float | None = setting(None, optional(number()), Role.NOISE)
    input_dropout: float | None = setting(None, optional(number(0, 1)), Role.NOISE)
    dropout: float | None = setting(None, optional(number(0, 1)), Role.NOISE)
    solver: str = setting("muon", one_of("muon", "adamw", "adam", "lbfgs"), Role.SCHEDULE)
    learning_rate: float = setting(0.006, number(), Role.CONTINUOUS)
    weight_decay: float | None = setting(None, optional(number()), Role.CONTINUOUS)
    epochs: int | None = setting(None, optional(whole(1)), Role.SCHEDULE)
    time_limit: float | None = setting(None, optional(number(1e-3)), Role.SCHEDULE)
    batch_size: int | None = setting(None, optional(whole(1)), Role.SCHEDULE)
    columns: Mapping[Any, str] | None = setting(None, optional(_check_columns))
    classes: Sequence[Any] | None = setting(None, optional(_check_classes))

    def check(self) -> None:
        for found in fields(self):
            if "check" in found.metadata:
                found.metadata["check"](found.name, getattr(self, found.name))
        for name, value in self.with_role(*CONTINUOUS_ROLES).items():
            if np.shape(value) not in ((), (self.member_count,)):
                raise InputError(
                    f"{name} must be one number, or one for each of {self.member_count} members."
                )

    @property
    def member_count(self) -> int:
        """`members`, or as many as None stands for on a small table."""
        return self.members or _MEMBERS

    def members_for(self, rows: int) -> int:
        """On a large table a member varies less, so fewer that train for longer do better."""
        values = self.with_role(*CONTINUOUS_ROLES).values()
        is_free = self.members is None and not any(np.ndim(value) for value in values)
        is_large = rows >= _SMALL_TO_LARGE[1] and not isinstance(self.encoder, keras.Layer)
        return _FEW_MEMBERS if is_free and is_large else self.member_count

    def with_role(self, *roles: Role) -> dict[str, Any]:
        """The settings that have one of these roles. One declared with none shapes the network."""
        return {
            found.name: getattr(self, found.name)
            for found in fields(self)
            if found.metadata.get("role", Role.ARCHITECTURE) in roles
        }

    def decision_costs(self, costs: Costs) -> Costs:
        """An uncalibrated model leans towards `costs` already, so it takes the likeliest class."""
        return costs if self.calibrate else "equal"

    def automatic_values(self, rows: int, features: int) -> dict[str, float]:
        """What None stands for among the hyperparameters, on a table of this size."""
        return {
            "noise": float(np.clip(130 / rows - 0.04, 0, 0.45)),
            "input_dropout": float(np.interp(rows, _SMALL_TO_LARGE, (0.05, 0))),
            "dropout": float(np.interp(rows, _SMALL_TO_LARGE, (0.1, 0.05))),
        }

    def hyperparameters(self, members: int, rows: int, features: int) -> dict[str, np.ndarray]:
        """The values that `call` is passed, each [members, 1]."""
        automatic, noises, found = (
            self.automatic_values(rows, features),
            self.with_role(Role.NOISE),
            {},
        )
        for name, given in (self.with_role(Role.HYPERPARAMETER) | noises).items():
            values = np.full(members, automatic[name] if given is None else given, np.float32)
            # An automatic level stays even at 0: without the jitter after it, XLA computes the
            # scaling again for each of its uses, which is a tenth of a fit.
            if name not in noises or given is None or values.any():
                found[name] = values[:, None]
        return found

    def watch(self, on_change: Callable[[str], None]) -> None:
        """From now on check each assignment, and tell `on_change` the setting's name."""
        vars(self)["_on_change"] = on_change

    def __setattr__(self, name: str, value: object) -> None:
        on_change = vars(self).get("_on_change")
        if on_change is not None:
            if name not in (free := self.with_role(Role.SCHEDULE, *CONTINUOUS_ROLES)):
                raise InputError(
                    f"{name!r} cannot be set on a model that exists: make a new one. "
                    f"These can: {listing(free, 40)}."
                )
            changes: dict[str, Any] = {name: value}
            replace(self, **changes).check()
        before = getattr(self, name, None)
        super().__setattr__(name, value)
        try:
            if on_change is not None:
                on_change(name)
        except Exception:
            super().__setattr__(name, before)
            raise


@dataclass(kw_only=True, repr=False, eq=False)
class CSVAESettings(Settings):
    """What `CSVAE` adds.

    Attributes:
        latent: the size of the latent space.
        decoder: the sizes of the decoder's hidden layers.
        reconstruction_weight: multiplies half the summed squared error. None means 3 / features,
            and 0.5 / features from 10,000 rows.
        kl_weight: multiplies the KL divergence from the standard normal.
        log_variance: where the latent log variance starts.
    """

    latent: int = setting(16, whole(1, 4097))
    decoder: Sequence[int] = setting((64,), _check_sizes)
    reconstruction_weight: float | None = setting(None, optional(number()), Role.HYPERPARAMETER)
    kl_weight: float = setting(0.001, number(), Role.HYPERPARAMETER)
    log_variance: float = setting(-4.0, number(-20, 20))

    def automatic_values(self, rows: int, features: int) -> dict[str, float]:
        weight = float(np.interp(rows, _SMALL_TO_LARGE, (3, 0.5)))  # It restrains, as noise does.
        return super().automatic_values(rows, features) | {
            "reconstruction_weight": weight / features
        }


@dataclass(kw_only=True, repr=False, eq=False)
class SDAESettings(Settings):
    """What `SDAE` adds. Its alpha defaults to 1, since SMOTE does the leaning.

    Attributes:
        corruption: the spread of the Gaussian noise in pretraining, or the share of inputs that
            masking zeroes. 0 gives the paper's plain stacked autoencoder, SAE.
        relative_corruption: measure that spread in units of the spread of each layer's own
            input, so that the noise cannot drown a layer whose input happens to be faint.
        masking: corrupt by zeroing inputs instead of adding noise.
        pretrain_epochs: for each layer; 0 skips pretraining. With `epochs=None`, a large table
            gets only enough to see about 64,000 rows, and at least one.
    """

    alpha: float | Sequence[float | None] | None = setting(1.0, _check_alpha, Role.CONTINUOUS)
    corruption: float = setting(0.3, number(), Role.NOISE)
    relative_corruption: bool = setting(True, one_of(True, False))
    masking: bool = setting(False, one_of(True, False))
    pretrain_epochs: int = setting(10, whole(0), Role.SCHEDULE)

    def check(self) -> None:
        super().check()
        if self.masking:
            check_number("corruption", self.corruption, 0, 1)


_PLAIN: dict[str, Any] = {
    "members": 1,
    "calibrate": False,
    "waves": 0,
    "thresholds": 0,
    "noise": 0.0,
    "input_dropout": 0.0,
    "dropout": 0.0,
}
# Latent size, psi, optimizer, batch size and epochs are not in the paper; they are the authors'.
CSVAE_PAPER: dict[str, Any] = _PLAIN | {
    "encoder": (64, 32),
    "latent": 2,
    "decoder": (32, 64),
    "scaling": "symmetric",
    "alpha": None,
    "psi": 100.0,
    "reconstruction_weight": 1.0,
    "kl_weight": 1.0,
    "log_variance": 0.0,
    "solver": "adam",
    "learning_rate": 0.001,
    "weight_decay": 0.0,
    "epochs": 100,
    "batch_size": 50,
}
# The paper gives no layer sizes, noise level or training lengths; these are ours.
SDAE_PAPER: dict[str, Any] = _PLAIN | {
    "encoder": (32, 16),
    "activation": "sigmoid",
    "scaling": "unit",
    "corruption": 0.1,
    "relative_corruption": False,
    "pretrain_epochs": 50,
    "learning_rate": 0.03,
    "solver": "lbfgs",
    "epochs": 20,
    "weight_decay": 0.0,
}
