"""The `.keras` format: plain JSON beside the weights, written whole or not at all."""

import inspect
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from csvae_core.costs import CostMatrix
from csvae_core.errors import DivergedError, InputError, listing
from csvae_core.files import PathLike, check_model_path, replacing
from csvae_core.policy import Policy
from keras_csvae import internals
from keras_csvae.architecture import weights_aside
from keras_csvae.internals import sublayers
from keras_csvae.layers.statistics import coded_numbers
from keras_csvae.models import format_1
from keras_csvae.models.objective import CompiledNetwork
from keras_csvae.models.record import TrainingRecord
from keras_csvae.settings import Role

FORMAT_VERSION = 2
_CONFIG_KEYS = ("format_version", "name", "costs", "seed", "settings")
_OF_THE_TABLE = ("columns", "classes")  # Settings that a record's schema and costs make moot.


class SavedNetwork(CompiledNetwork):
    """Saving and loading. Layers' attribute names are part of the format.

    The config holds what `clone_model` should copy: the settings, and the table's shape. All that
    describes the trained weights is stored with them, and so also goes through `save_weights`.
    """

    def get_config(self) -> dict[str, Any]:
        known = {"self", *_CONFIG_KEYS, *self.settings.with_role(*Role)}
        arguments = inspect.signature(type(self).__init__).parameters.values()
        extras = [
            a.name
            for a in arguments
            if a.name not in known and a.kind not in (a.VAR_POSITIONAL, a.VAR_KEYWORD)
        ]
        if extras and not self.overrides("get_config"):
            raise NotImplementedError(
                f"{type(self).__name__} takes {listing(extras)}, so it needs a get_config that "
                "adds them to super().get_config()."
            )
        undecided = {"members": None} if self.may_have_fewer_members else {}
        return {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "costs": _costs_config(self.given_costs),
            "seed": self.given_seed,
            "settings": _plain(self.settings.with_role(*Role) | undecided),
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: Any = None) -> Self:
        check_version(config)
        settings = {k: _restored(k, v, custom_objects) for k, v in config["settings"].items()}
        if config["format_version"] == 1:
            settings = format_1.settings(settings)
        extras = {key: value for key, value in config.items() if key not in _CONFIG_KEYS}
        costs = _costs_from(config["costs"])
        return cls(costs=costs, seed=config["seed"], name=config["name"], **settings | extras)

    def get_build_config(self) -> dict[str, Any] | None:
        if self.record.schema is None:
            return None
        state = {
            "record": self.record.untrained().get_config(),
            "seed": self.seed,
            "frozen": [
                n for n, layer in enumerate([self, *sublayers(self)]) if not layer.trainable
            ],
        }
        # One string, so that Keras never mistakes a user's column or category for an object.
        return {"state": json.dumps(state)}

    def build_from_config(self, config: Mapping[str, Any]) -> None:
        state = json.loads(config["state"])
        state = state if "record" in state else format_1.build_state(state)
        record = TrainingRecord.from_config(state["record"])
        self.seed, self.record = state["seed"], record
        self.build_for_columns(self.schema)
        if record.costs is not None:
            self.build_for_classes(record.costs)
        for position, layer in enumerate([self, *sublayers(self)]):
            if layer.trainable == (position in state["frozen"]):
                layer.trainable = not layer.trainable

    def compile_from_config(self, config: Mapping[str, Any]) -> None:
        super().compile_from_config(format_1.compile_config(config))

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        is_current = self.record_is_current()  # This may renew it.
        record = self.record.get_config() | (
            {} if is_current else {"summary": None, "digest": None}
        )
        state = {"record": record, "costs": _costs_config(self.given_costs), "fixed": self._fixed()}
        store["state"] = np.frombuffer(json.dumps(state).encode(), np.uint8)

    def _fixed(self) -> dict[str, Any]:
        """What another model's weights must agree on to mean the same here."""
        fixed = self.settings.with_role(Role.ARCHITECTURE)
        plain = {k: v for k, v in fixed.items() if not isinstance(v, keras.Layer)}
        variables = [*self.graph_variables, *weights_aside(self.scaler)]
        shapes = {"weights' shapes": [tuple(variable.shape) for variable in variables]}
        if self.record.schema is not None:  # The layers for these kinds know them by their places.
            numbers = coded_numbers(self.schema)
            shapes["order of columns"] = [
                (place, column.kind, getattr(column, "code_slots", 0))
                for place, column in enumerate(self.schema.used)
                if column.kind in ("date", "code", "text") or place in numbers
            ]
        return _plain({k: v for k, v in plain.items() if k not in _OF_THE_TABLE} | shapes)

    def load_own_variables(self, store: Any) -> None:
        if "state" not in store.keys():  # noqa: SIM118 (A store has no `in`.)
            super().load_own_variables(store)
            if self.record.schema is not None:
                format_1.load_weights(self, internals.saved_group(store))
            return
        state = json.loads(store["state"].tobytes())
        own = self._fixed()
        if unlike := [
            name for name, value in state["fixed"].items() if own.get(name, value) != value
        ]:
            raise InputError(f"These weights are for a model that differs in {listing(unlike)}.")
        super().load_own_variables({key: store[key] for key in store.keys() - {"state"}})
        self._adopt(TrainingRecord.from_config(state["record"]), _costs_from(state["costs"]))

    def _adopt(self, record: TrainingRecord, given_costs: CostMatrix | str | Policy) -> None:
        if record.costs is not None and record.costs == self.record.costs:
            record.costs = self.record.costs  # So that the metrics need not be built again.
        self.record, self.given_costs = record, given_costs
        if record.schema is not None:
            self.scaler.schema = record.schema
        self.forget_programs()

    def load_weights(self, filepath: PathLike, skip_mismatch: bool = False, **options: Any) -> None:
        """Keras's. The columns, costs and training summary come with the weights.

        If the file does not fit, the model stays as it was.
        """
        self.require_built("load weights (or call adapt(x, y))")
        before = self.record, self.given_costs, self.get_weights()
        try:
            if not skip_mismatch and (saved := format_1.saved_state(filepath)):
                self._adopt(TrainingRecord.from_config(saved[0]), _costs_from(saved[1]))
            super().load_weights(filepath, skip_mismatch, **options)
        except BaseException:
            self._adopt(*before[:2])
            self.set_weights(before[2])
            raise

    def require_sound(self) -> None:
        is_finite = all(np.isfinite(weight.numpy()).all() for weight in self.trainable_weights)
        if self.record.diverged or not is_finite:
            raise DivergedError(
                "This model's training diverged, so it will not be saved or exported."
            )

    def save(self, filepath: PathLike, overwrite: bool = True, **options: Any) -> None:
        """Write a `.keras` file. If that fails, an older file at the same path stays whole."""
        check_model_path(filepath)
        self._write(super().save, filepath, overwrite, options)

    def save_weights(self, filepath: PathLike, overwrite: bool = True) -> None:
        if not str(filepath).endswith(".weights.h5"):
            raise InputError(f"The name of a weights file must end in .weights.h5; got {filepath}.")

        def write(draft: Path) -> None:
            draft.write_bytes(internals.weights_file(self))

        self._write(write, filepath, overwrite, {})

    def _write(
        self, save: Callable[..., None], path: PathLike, overwrite: bool, options: dict[str, Any]
    ) -> None:
        self.require_sound()
        if not overwrite and Path(path).exists():
            raise FileExistsError(f"{path} exists, and overwrite is False.")
        with replacing(path) as draft:
            save(draft, **options)


def _costs_config(costs: CostMatrix | str | Policy) -> dict[str, Any] | str:
    return costs if isinstance(costs, str) else costs.get_config()


def _costs_from(config: Mapping[str, Any] | str) -> CostMatrix | str | Policy:
    if isinstance(config, str):
        return config
    return Policy.from_config(config) if "actions" in config else CostMatrix.from_config(config)


def _plain(settings: Mapping[str, Any]) -> dict[str, Any]:
    def as_json(value: Any) -> Any:
        is_layer = isinstance(value, keras.Layer)
        return (
            keras.saving.serialize_keras_object(value) if is_layer else np.asarray(value).tolist()
        )

    # As pairs, because JSON would turn the integer names of an array's columns into text.
    paired = {k: list(v.items()) if isinstance(v, Mapping) else v for k, v in settings.items()}
    return dict(json.loads(json.dumps(paired, default=as_json)))


def _restored(name: str, value: Any, custom_objects: Any) -> Any:
    if isinstance(value, dict) and "class_name" in value:
        return keras.saving.deserialize_keras_object(value, custom_objects)
    if name == "columns" and value is not None:
        return {tuple(key) if isinstance(key, list) else key: kind for key, kind in value}
    return tuple(value) if isinstance(value, list) else value


def check_version(config: Mapping[str, Any]) -> None:
    if config["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"The model has format {config['format_version']}, and this keras-csvae reads up to "
            f"{FORMAT_VERSION}. Upgrade keras-csvae."
        )
