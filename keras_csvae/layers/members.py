"""Layers whose weights have a leading member axis."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from csvae_core.deep_shapley import Dense
from keras_csvae.architecture import independent_members
from keras_csvae.engine.backend import Tensor, to_device
from keras_csvae.engine.calibration import Calibration

Shape = tuple[int | None, ...]


def with_member_axis(x: Tensor) -> Tensor:
    """Rows without a member axis go to every member."""
    return ops.expand_dims(x, 0) if len(x.shape) == 2 else x


def side_by_side(parts: list[Tensor]) -> Tensor:
    """Concatenate features, of which some may be shared by all members and some not."""
    members = max(part.shape[0] for part in parts)
    parts = [p if p.shape[0] == members else ops.tile(p, (members, 1, 1)) for p in parts]
    return parts[0] if len(parts) == 1 else ops.concatenate(parts, axis=-1)


def _tensor(value: ArrayLike) -> Tensor:
    """Keras's own conversion would have JAX compile a program for each shape."""
    return to_device(np.array(value, dtype=np.float32))


class MemberLayer(keras.layers.Layer):
    """A layer that starts from NumPy arrays, and so the same on every backend."""

    in_graph = True  # Whether a training step may read its weights.

    def __init__(self, name: str, members: int = 1, seed: int = 0) -> None:
        super().__init__(name=name, dtype="float32", autocast=False)
        self.members, self._seed = members, seed
        self._is_migrated = False

    def array_weight(self, name: str, value: ArrayLike, *, trainable: bool) -> keras.Variable:
        array = _tensor(value)
        return self.add_weight(
            shape=tuple(array.shape),
            initializer=lambda shape, dtype: array,
            trainable=trainable,
            name=name,
        )

    def draw(self, draw: Callable[[np.random.Generator], ArrayLike]) -> np.ndarray:
        """A draw for each member that does not depend on how many others there are."""
        name = zlib.crc32(self.name.encode())
        generators = (np.random.default_rng([self._seed, name, m]) for m in range(self.members))
        return np.stack([draw(generator) for generator in generators])

    def migrate(self, values: Sequence[np.ndarray]) -> None:
        """Take an older file's weights now, and ignore what Keras's loader then offers."""
        self._is_migrated = [v.shape for v in values] == [tuple(w.shape) for w in self.weights]
        if self._is_migrated:  # Otherwise the loader will report that they do not fit.
            self.set_weights(values)

    def load_own_variables(self, store: Any) -> None:
        if not self._is_migrated:
            super().load_own_variables(store)
        self._is_migrated = False


@independent_members
class MemberDense(MemberLayer):
    """A dense layer for each member, with Glorot's uniform start.

    Its kernel is [members, inputs, units], and its bias [members, 1, units].

    Args:
        supervised: if false, `fit` leaves its weights to a stage of pretraining.
    """

    def __init__(
        self,
        name: str,
        units: int,
        activation: str | None = None,
        *,
        members: int,
        seed: int,
        supervised: bool = True,
    ) -> None:
        super().__init__(name, members, seed)
        self.units, self.activation, self.supervised = int(units), activation, supervised

    def build(self, input_shape: Shape) -> None:
        shape = (input_shape[-1] or 0, self.units)
        limit = np.sqrt(6 / sum(shape))
        kernel = self.draw(lambda generator: generator.uniform(-limit, limit, shape))
        bias = np.zeros((self.members, 1, self.units))
        self.kernel = self.array_weight("kernel", kernel, trainable=self.supervised)
        self.bias = self.array_weight("bias", bias, trainable=self.supervised)

    def call(self, x: Tensor) -> Tensor:
        return keras.activations.get(self.activation)(
            _affine(x, self.kernel.value, self.bias.value)
        )

    def compute_output_shape(self, input_shape: Shape) -> Any:
        return (self.members, input_shape[-2], self.units)

    def first_output(self) -> Dense:
        """The weights behind its output, or behind the first of two."""
        return Dense(self.kernel.numpy(), self.bias.numpy(), self.activation)


def _affine(x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    x = with_member_axis(x)
    if x.shape[0] == 1 < kernel.shape[0]:  # Not every runtime broadcasts a batched product.
        x = ops.tile(x, (kernel.shape[0], 1, 1))
    return ops.matmul(x, kernel) + bias


@independent_members
class SplitDense(MemberDense):
    """A linear layer with two outputs: its first `split` units, and the rest."""

    def __init__(self, name: str, sizes: tuple[int, int], *, members: int, seed: int) -> None:
        super().__init__(name, sum(sizes), members=members, seed=seed)
        self.split = sizes[0]

    def call(self, x: Tensor, training: bool = False) -> list[Tensor]:
        kernel, bias = self.kernel.value, self.bias.value
        if training:
            return ops.split(_affine(x, kernel, bias), [self.split], axis=-1)
        # Two products, so that a compiled or exported graph drops the one it does not use.
        parts = (slice(self.split), slice(self.split, None))
        return [_affine(x, kernel[:, :, part], bias[:, :, part]) for part in parts]

    def first_output(self) -> Dense:
        kernel, bias, activation = super().first_output()
        return Dense(kernel[..., : self.split], bias[..., : self.split], activation)

    def compute_output_shape(self, input_shape: Shape) -> list[Shape]:
        sizes = (self.split, self.units - self.split)
        return [(self.members, input_shape[-2], size) for size in sizes]


class Constants(MemberLayer):
    """Named arrays that are learned from the data, but by no gradient."""

    def create(self, arrays: Mapping[str, ArrayLike]) -> None:
        for key, array in arrays.items():
            setattr(self, key, self.array_weight(key, array, trainable=False))
        self.built = True

    def update(self, arrays: Mapping[str, ArrayLike]) -> None:
        for key, array in arrays.items():
            getattr(self, key).assign(_tensor(array))


@independent_members
class Calibrator(Constants):
    """From the members' logits to probabilities: softmax(scale * their mean + offsets)."""

    def build(self, input_shape: Shape) -> None:
        self.create({"scale": np.ones((1, 1)), "offsets": np.zeros((1, input_shape[-1] or 0))})

    def get(self) -> Calibration:
        return Calibration(self.scale.numpy().item(), self.offsets.numpy()[0].astype(float))

    def set(self, calibration: Calibration) -> None:
        self.update({"scale": [[calibration.scale]], "offsets": calibration.offsets[None]})

    def call(self, logits: Tensor) -> Tensor:
        return ops.softmax(ops.mean(logits, axis=0) * self.scale.value + self.offsets.value)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[1:]
