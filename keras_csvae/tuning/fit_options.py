"""The arguments of Keras's `fit` that a tuner's `search` takes."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import keras

from csvae_core.errors import InputError

_USUAL_SPLIT = 0.2
_PLACES = ("log_dir", "filepath", "filename", "backup_dir")  # Often with the time in them.


@dataclass(frozen=True)
class FitOptions:
    """
    Attributes:
        validation_split: the share of a fold's training rows that give the callbacks their `val_`
            logs. The fold's test rows cannot, since they would then steer the training.
    """

    epochs: int | None = None
    batch_size: int | None = None
    callbacks: Sequence[keras.callbacks.Callback] = ()
    validation_split: float | None = None

    def __post_init__(self) -> None:
        try:
            copy.deepcopy(self.callbacks)
        except TypeError as error:
            raise InputError(
                f"Each fit gets copies of the callbacks, and one cannot be copied: {error}."
            ) from None

    @property
    def settings(self) -> dict[str, int]:
        given = {"epochs": self.epochs, "batch_size": self.batch_size}
        return {name: value for name, value in given.items() if value is not None}

    def arguments(self, trial: str, fold: int | None = None) -> dict[str, object]:
        """For one fit, of a fold or of all the rows."""
        if not self.callbacks:
            return {}
        callbacks = copy.deepcopy(list(self.callbacks))
        for callback in callbacks:
            if isinstance(callback, keras.callbacks.TensorBoard):
                part = "all_rows" if fold is None else f"fold{fold}"
                callback.log_dir = str(Path(callback.log_dir, trial, part))
        share = self.validation_split
        if share is None and any(
            str(getattr(c, "monitor", "")).startswith("val_") for c in callbacks
        ):
            share = _USUAL_SPLIT
        return {"callbacks": callbacks} | ({"validation_split": share} if share else {})

    def described(self) -> list[object]:
        """What a result depends on. That leaves out where a callback writes."""
        found: list[object] = [self.settings, self.validation_split]
        for callback in self.callbacks:
            own = {
                name: value
                for name, value in vars(callback).items()
                if (isinstance(value, int | float | str) or callable(value))
                and not name.startswith("_")
                and name not in _PLACES
            }
            found += [type(callback).__qualname__, own]
        return found
