"""An ordinary Keras layer, copied for each member."""

import itertools
from typing import Any

import keras
import numpy as np
from keras import ops

from csvae_core.errors import InputError
from keras_csvae.architecture import sublayers
from keras_csvae.engine.backend import Tensor
from keras_csvae.layers.members import MemberLayer, Shape, with_member_axis


class PerMember(MemberLayer):
    """Gives each member its own copy of a layer that maps [rows, features] to [rows, units].

    A layer that all members shared would learn from the rows that each holds out. The copies are
    made from the layer's config, with seeds that follow `seed`. If it is built, they all start
    from its weights. The layer itself is never changed.

    Attributes:
        layers: the copies.
    """

    def __init__(
        self, layer: keras.Layer, members: int, *, seed: int = 0, name: str | None = None
    ) -> None:
        super().__init__(name or layer.name, members, seed)
        self.layers = [_copy(layer, np.random.default_rng([seed, m])) for m in range(members)]

    def build(self, input_shape: Shape) -> None:
        for layer in self.layers:
            outputs = layer(keras.KerasTensor((None, input_shape[-1])))
        if not isinstance(outputs, keras.KerasTensor) or len(outputs.shape) != 2:
            raise InputError(f"Layer {self.name!r} must give one tensor, [rows, units].")
        self.units = outputs.shape[-1]

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        rows = ops.unstack(with_member_axis(x))
        pairs = zip(self.layers, itertools.cycle(rows))
        outputs = [layer(own, training=training) for layer, own in pairs]
        return ops.cast(ops.stack(outputs), "float32")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (self.members, input_shape[-2], self.units)


def _copy(layer: keras.Layer, seeds: np.random.Generator) -> keras.Layer:
    config = _seeded(keras.saving.serialize_keras_object(layer), seeds)
    config.pop("compile_config", None)
    known = {type(own).__name__: type(own) for own in [layer, *sublayers(layer)]}
    try:
        copy = keras.saving.deserialize_keras_object(config, known)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Each member needs a copy of layer {layer.name!r}, which cannot be made from its "
            "config. Give it a get_config, register what it uses, and use no lambda."
        ) from error
    if layer.weights:
        copy.set_weights(layer.get_weights())
    return copy


def _seeded(config: Any, seeds: np.random.Generator) -> Any:
    """The config with a seed of its own wherever it takes one."""
    if isinstance(config, list | tuple):
        return type(config)(_seeded(item, seeds) for item in config)
    if not isinstance(config, dict):
        return config
    return {
        key: int(seeds.integers(1, 2**31)) if key == "seed" else _seeded(value, seeds)
        for key, value in config.items()
    }
