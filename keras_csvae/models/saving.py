"""The `.keras` format: plain JSON beside the weights, written whole or not at all."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from keras_csvae.costs import CostMatrix
from keras_csvae.errors import DivergedError, InputError
from keras_csvae.files import PathLike, replacing
from keras_csvae.models.fitting import Memory
from keras_csvae.models.network import MemberNetwork
from keras_csvae.tables.schema import Schema

FORMAT_VERSION = 1
_PACKAGE = "keras_csvae>"


class SavedNetwork(MemberNetwork):
    """Saving and loading. Layers' attribute names are part of the format."""

    def get_config(self) -> dict[str, Any]:
        settings = asdict(self.settings)
        # As pairs, because JSON would turn the integer names of an array's columns into text.
        settings["columns"] = settings["columns"] and list(settings["columns"].items())
        return {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "costs": self.costs if isinstance(self.costs, str) else self.costs.get_config(),
            "seed": self.given_seed,
            "settings": json.loads(json.dumps(settings, default=lambda array: array.tolist())),
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: Any = None) -> Self:
        _check_version(config)
        settings = {
            k: tuple(v) if isinstance(v, list) else v for k, v in config["settings"].items()
        }
        settings["columns"] = settings["columns"] and dict(settings["columns"])
        costs = config["costs"]
        costs = costs if isinstance(costs, str) else CostMatrix.from_config(costs)
        return cls(costs, seed=config["seed"], name=config["name"], **settings)

    def get_build_config(self) -> dict[str, Any] | None:
        if self.schema is None:
            return None
        state = {
            "schema": self.schema.get_config(),
            "memory": asdict(self.memory),
            "seed": self.seed,
        }
        # One string, so that Keras never mistakes a user's column or category for an object.
        return {
            "state": json.dumps(
                state | {"costs": None if self.classes is None else self.costs.get_config()}
            )
        }

    def build_from_config(self, config: Mapping[str, Any]) -> None:
        state = json.loads(config["state"])
        self.seed, self.memory = state["seed"], Memory(**state["memory"])
        self.build_body(Schema.from_config(state["schema"]))
        if state["costs"]:
            self.build_head(CostMatrix.from_config(state["costs"]))

    def get_compile_config(self) -> dict[str, Any]:
        if not self.compiled:
            return {}
        config = super().get_compile_config()
        given = {
            name: getattr(self._compiled, name) for name in ("loss", "metrics", "weighted_metrics")
        }
        given["optimizer"] = "lbfgs" if self._solver == "lbfgs" else self.optimizer
        kept = {name: config[name] for name in ("run_eagerly", "steps_per_execution")}
        kept["jit_compile"] = False if self.wants_stock_loop else "auto"
        return kept | {
            name: keras.saving.serialize_keras_object(value) for name, value in given.items()
        }

    def compile_from_config(self, config: Mapping[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))

    def require_sound(self) -> None:
        if self.memory.diverged or not all(
            np.isfinite(v.numpy()).all() for v in self.trainable_weights
        ):
            raise DivergedError(
                "This model's training diverged, so it will not be saved or exported."
            )

    def save(self, filepath: PathLike, overwrite: bool = True, **options: Any) -> None:
        """Write a `.keras` file. If that fails, an older file at the same path stays whole."""
        self.require_sound()
        check_model_path(filepath)
        if not overwrite and Path(filepath).exists():
            raise FileExistsError(f"{filepath} exists, and overwrite is False.")
        with replacing(filepath) as draft:
            super().save(draft, **options)

    def save_weights(self, filepath: PathLike, overwrite: bool = True) -> None:
        self.require_sound()
        if not overwrite and Path(filepath).exists():
            raise FileExistsError(f"{filepath} exists, and overwrite is False.")
        with replacing(filepath) as draft:
            super().save_weights(draft)


def check_model_path(path: PathLike) -> None:
    if Path(path).suffix != ".keras":
        raise InputError(f"A model's file name must end in .keras; got {path}.")


def _check_version(config: Mapping[str, Any]) -> None:
    if config["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"The model has format {config['format_version']}, and this keras-csvae reads up to "
            f"{FORMAT_VERSION}. Upgrade keras-csvae."
        )


def load_model(path: PathLike, *, compile: bool = True) -> Any:
    """`keras.saving.load_model` in safe mode, with one clear line for a file that is not ours."""
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with zipfile.ZipFile(path) as archive:
            saved = json.loads(archive.read("config.json"))
            damaged = archive.testzip()
        if damaged or not str(saved.get("registered_name")).startswith(_PACKAGE):
            fault = "damaged" if damaged else "a Keras model, but not one from keras-csvae"
            raise InputError(f"{path} is {fault}.")
        _check_version(saved["config"])
        return keras.saving.load_model(Path(path).resolve(), compile=compile, safe_mode=True)
    except InputError:
        raise
    except (
        zipfile.BadZipFile,
        OSError,
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
    ) as error:
        cause = str(error).split("\n")[0][:120]
        raise InputError(
            f"{path} is not a whole keras-csvae model; it may be cut short or damaged ({cause})."
        ) from error
