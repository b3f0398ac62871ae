"""An ordinary Keras layer, copied for each member."""

import itertools
import random
from collections.abc import Iterator
from contextlib import contextmanager

import keras
from keras import ops

from csvae_core.errors import InputError
from keras_csvae.engine.backend import Tensor
from keras_csvae.internals import sublayers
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
        self.__dict__["_original"] = layer  # Keras must not take it for a part of this layer.
        copies = []
        for member in range(members):
            with _seeded(seed, member, 0):
                copies.append(_from_config(layer))
        self.layers = copies

    def build(self, input_shape: Shape) -> None:
        for member, layer in enumerate(self.layers):
            with _seeded(self._seed, member, 1):
                outputs = layer(ops.zeros((2, input_shape[-1])))
            _copy_state(self._original, layer)
        if not ops.is_tensor(outputs) or len(outputs.shape) != 2:
            raise InputError(f"Layer {self.name!r} must give one tensor, [rows, units].")
        self.units = outputs.shape[-1]

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        rows = ops.unstack(with_member_axis(x))
        pairs = zip(self.layers, itertools.cycle(rows))
        outputs = [layer(own, training=training) for layer, own in pairs]
        return ops.cast(ops.stack(outputs), "float32")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (self.members, input_shape[-2], self.units)


@contextmanager
def _seeded(*seed: int) -> Iterator[None]:
    """Keras seeds every layer and initializer that has no seed from Python's own generator."""
    state = random.getstate()
    random.seed(repr(seed))
    try:
        yield
    finally:
        random.setstate(state)


def _from_config(layer: keras.Layer) -> keras.Layer:
    config = keras.saving.serialize_keras_object(layer)
    config.pop("compile_config", None)
    known = {type(own).__name__: type(own) for own in [layer, *sublayers(layer)]}
    try:
        return keras.saving.deserialize_keras_object(config, known)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Each member needs a copy of layer {layer.name!r}, which cannot be made from its "
            "config. Give it a get_config, register what it uses, and use no lambda."
        ) from error


def _copy_state(layer: keras.Layer, copy: keras.Layer) -> None:
    """What a config leaves out: the weights, what was set on them, and what is frozen."""
    pairs = list(zip([layer, *sublayers(layer)], [copy, *sublayers(copy)], strict=False))
    for own, copied in pairs:
        if type(own) is type(copied) and not own.trainable:
            copied.trainable = False
    for own, copied in pairs:
        # A layer may be only partly built, if it leaves its sublayers to their first call.
        if own.weights and len(own.weights) == len(copied.weights):
            copied.set_weights(own.get_weights())
            for weight, twin in zip(own.weights, copied.weights, strict=True):
                twin.regularizer, twin.constraint = weight.regularizer, weight.constraint
    for _, copied in pairs:
        if hasattr(copied, "finalize_state"):  # Such as Normalization, which caches its weights.
            copied.finalize_state()
