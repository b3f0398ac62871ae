"""The settings of both models, with their defaults. The estimators take the same ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np

from keras_csvae.errors import InputError, check_choice, check_number

PerMember = float | Sequence[float]


@dataclass(kw_only=True, repr=False, eq=False)
class Settings:
    """What `CSVAE` and `SDAE` have in common.

    Attributes:
        alpha: how hard training leans on costly mistakes, which weigh low * alpha**level with
            levels from 0 to 2. None weighs each by its cost. One number, or one for each member.
        low: the weight of the cheapest mistake.
        psi: the weight of the classification loss. One number, or one for each member.
        members: how many networks are trained and averaged.
        calibrate: hold a fold out of each member, and use it to choose the epoch and calibrate.
            If false, every member trains on every row and `decide` gives the most probable class.
        encoder: the sizes of the hidden layers.
        activation: "relu", "silu", "sigmoid" or "tanh".
        scaling: "rank" (robust normal scores), "symmetric" ([-1, 1]) or "unit" ([0, 1]).
        waves: learned periodic features for each number; 0 for none.
        noise: the spread of the jitter on the scaled numbers. None follows the rows: 0.45 at
            250 or fewer, and 0 from 3,250.
        input_dropout: the share of features dropped from each training row.
        dropout: the share of hidden units dropped.
        solver: "adamw" (cosine schedule), "adam" (constant rate) or "lbfgs" (full batch).
        learning_rate: the peak rate of Adam.
        weight_decay: on kernels only. None means 0.05 for AdamW and 1 / rows for L-BFGS.
        epochs: what `fit` uses unless told. None follows the table, and stops early on overfitting.
        batch_size: what `fit` uses unless told. None is 64, 128 or 256, by the number of rows.
        columns: kinds that overrule the guesses, such as {"zip": "category", "note": "ignore"}.
        classes: all the classes, if some may have no rows, or the names of one-hot columns.
    """

    alpha: PerMember | None = 1.2
    low: float = 1.0
    psi: PerMember = 1.0
    members: int = 8
    calibrate: bool = True
    encoder: Sequence[int] = (128, 64)
    activation: str = "relu"
    scaling: str = "rank"
    waves: int = 4
    noise: float | None = None
    input_dropout: float = 0.05
    dropout: float = 0.1
    solver: str = "adamw"
    learning_rate: float = 0.006
    weight_decay: float | None = None
    epochs: int | None = None
    batch_size: int | None = None
    columns: Mapping[Any, str] | None = None
    classes: Sequence[Any] | None = None

    # Settings that are only numbers to the compiled program, so trials may differ in them freely.
    CONTINUOUS: ClassVar[tuple[str, ...]] = (
        *("alpha", "low", "psi", "learning_rate", "weight_decay"),
        *("noise", "input_dropout", "dropout"),
    )
    # Those among them that leave their operations out of the program when they are 0.
    SKIPPED_AT_ZERO: ClassVar[tuple[str, ...]] = ("noise", "input_dropout", "dropout")

    def check(self) -> None:
        check_number("members", self.members, 1, 4097, whole=True)
        check_number("waves", self.waves, 0, 65, whole=True)
        _check_layers("encoder", self.encoder)
        check_choice("activation", self.activation, ("relu", "silu", "sigmoid", "tanh"))
        check_choice("scaling", self.scaling, ("rank", "symmetric", "unit"))
        check_choice("solver", self.solver, ("adamw", "adam", "lbfgs"))
        check_choice("calibrate", self.calibrate, (True, False))
        if not isinstance(self.columns, Mapping | None) or np.ndim(np.array(self.classes)) != (
            self.classes is not None
        ):
            raise InputError("columns must be {name: kind}, and classes a list of labels.")
        for name in ("low", "psi", "learning_rate"):
            check_number(name, getattr(self, name), many=name == "psi")
        for name in ("input_dropout", "dropout"):
            check_number(name, getattr(self, name), 0, 1)
        for name in ("alpha", "noise", "weight_decay"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), many=name == "alpha")
        for name in ("epochs", "batch_size"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), 1, whole=True)
        for name in ("alpha", "psi"):
            if np.shape(getattr(self, name)) not in ((), (self.members,)):
                raise InputError(
                    f"{name} must be one number, or one for each of {self.members} members."
                )

    def structure(self) -> tuple[Any, ...]:
        """Equal for settings that can share a model's graph and its batches."""
        shaping = (f.name for f in fields(self) if f.name not in self.CONTINUOUS)
        active = (getattr(self, name) != 0 for name in self.SKIPPED_AT_ZERO)
        return (*(repr(getattr(self, name)) for name in shaping), *active)


@dataclass(kw_only=True, repr=False, eq=False)
class CSVAESettings(Settings):
    """What `CSVAE` adds.

    Attributes:
        latent: the size of the latent space.
        decoder: the sizes of the decoder's hidden layers.
        reconstruction_weight: multiplies half the summed squared error. None means 3 / features.
        kl_weight: multiplies the KL divergence from the standard normal.
        log_variance: where the latent log variance starts.
    """

    latent: int = 16
    decoder: Sequence[int] = (64,)
    reconstruction_weight: float | None = None
    kl_weight: float = 0.001
    log_variance: float = -4.0

    CONTINUOUS = (*Settings.CONTINUOUS, "reconstruction_weight", "kl_weight")

    def check(self) -> None:
        super().check()
        check_number("latent", self.latent, 1, 4097, whole=True)
        _check_layers("decoder", self.decoder)
        check_number("kl_weight", self.kl_weight)
        check_number("log_variance", self.log_variance, -20, 20)
        if self.reconstruction_weight is not None:
            check_number("reconstruction_weight", self.reconstruction_weight)


@dataclass(kw_only=True, repr=False, eq=False)
class SDAESettings(Settings):
    """What `SDAE` adds. Its alpha defaults to 1, since SMOTE does the leaning.

    Attributes:
        corruption: the spread of the Gaussian noise in pretraining, or the share of inputs that
            masking zeroes. 0 gives the paper's plain stacked autoencoder, SAE.
        masking: corrupt by zeroing inputs instead of adding noise.
        pretrain_epochs: for each layer; 0 skips pretraining. With `epochs=None`, a large table
            gets at most twice as many as its fine-tuning.
    """

    alpha: PerMember | None = 1.0
    corruption: float = 0.3
    masking: bool = False
    pretrain_epochs: int = 10

    CONTINUOUS = (*Settings.CONTINUOUS, "corruption")
    SKIPPED_AT_ZERO = (*Settings.SKIPPED_AT_ZERO, "corruption")

    def check(self) -> None:
        super().check()
        check_choice("masking", self.masking, (True, False))
        check_number("corruption", self.corruption, 0, 1 if self.masking else np.inf)
        check_number("pretrain_epochs", self.pretrain_epochs, 0, whole=True)


def _check_layers(name: str, sizes: Any) -> None:
    if np.ndim(sizes) != 1 or not len(sizes):
        raise InputError(f"{name} must list layer sizes, such as (128, 64), not {sizes!r}.")
    check_number(f"Each size in {name}", sizes, 1, 65537, whole=True, many=True)


_PLAIN: dict[str, Any] = {
    "members": 1,
    "calibrate": False,
    "waves": 0,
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
    "pretrain_epochs": 50,
    "learning_rate": 0.03,
    "solver": "lbfgs",
    "epochs": 20,
    "weight_decay": 1e-4,
}
