"""Layers whose weights have a leading member axis. Tensors are [members, rows, features]."""

import zlib
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_csvae.training.backend import Tensor
from keras_csvae.training.calibration import Calibration

ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "relu": ops.relu,
    "silu": ops.silu,
    "sigmoid": ops.sigmoid,
    "tanh": ops.tanh,
}


class MemberLayer(keras.layers.Layer):
    """A layer that is built from NumPy arrays, so that it starts the same on every backend."""

    in_engine = True  # Whether training needs its weights.

    def __init__(self, name: str) -> None:
        super().__init__(name=name, dtype="float32", autocast=False)

    def array_weight(self, name: str, value: Any, *, trainable: bool) -> keras.Variable:
        array = np.asarray(value, dtype=np.float32)
        return self.add_weight(
            shape=array.shape,
            initializer=lambda shape, dtype: array,
            trainable=trainable,
            name=name,
        )

    def draw(
        self, seed: int, members: int, draw: Callable[[np.random.Generator], Any]
    ) -> np.ndarray:
        """A draw for each member that does not depend on how many others there are."""
        name = zlib.crc32(self.name.encode())
        return np.stack([draw(np.random.default_rng([seed, name, m])) for m in range(members)])


class MemberDense(MemberLayer):
    """A dense layer for each member, with Glorot's uniform start."""

    def __init__(self, name: str, units: int, activation: str | None = None, *, seed: int) -> None:
        super().__init__(name)
        self.units, self.activation, self._seed = units, activation, seed

    def build(self, input_shape: tuple[int, None, int]) -> None:
        members, _, width = input_shape
        limit = np.sqrt(6 / (width + self.units))
        start = self.draw(
            self._seed, members, lambda r: r.uniform(-limit, limit, (width, self.units))
        )
        self.kernel = self.array_weight("kernel", start, trainable=True)
        self.bias = self.array_weight("bias", np.zeros((members, 1, self.units)), trainable=True)

    def call(self, x: Tensor, first: int | None = None) -> Tensor:
        """`first` computes only that many units, so that inference skips the rest."""
        kernel, bias = self.kernel.value, self.bias.value
        if first is not None:
            kernel, bias = kernel[:, :, :first], bias[:, :, :first]
        if x.shape[0] == 1 < kernel.shape[0]:  # Not every runtime broadcasts a batched product.
            x = ops.tile(x, (kernel.shape[0], 1, 1))
        return ACTIVATIONS[self.activation](ops.matmul(x, kernel) + bias)

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*input_shape[:-1], self.units)


class WaveEmbedding(MemberLayer):
    """A learned gate on each feature, and a few waves of learned frequency on each number.

    The waves let the first layer draw sharp thresholds. They are pairs of parabolas, which look
    like sines and cost a third as much.
    """

    _PACE = 2.0  # These few weights learn twice as fast as the rest.

    def __init__(self, name: str, numbers: int, waves: int, *, seed: int) -> None:
        super().__init__(name)
        self.numbers, self.waves, self._seed = numbers, waves, seed

    def build(self, input_shape: tuple[int, None, int]) -> None:
        members, _, width = input_shape
        self.gate = self.array_weight("gate", np.zeros((members, 1, width)), trainable=True)
        if self.numbers:
            shape = (1, self.waves, self.numbers)
            start = self.draw(
                self._seed, members, lambda r: [r.normal(0, 0.4, shape), r.random(shape)]
            )
            self.frequency = self.array_weight(
                "frequency", start[:, 0] / self._PACE, trainable=True
            )
            self.phase = self.array_weight("phase", start[:, 1] / self._PACE, trainable=True)

    def adapt(self, rows: int) -> None:
        """Make the last wave finer where there are enough rows to learn from it."""
        if self.numbers:
            frequency = self.frequency.numpy()
            frequency[:, :, -1] *= np.clip(rows / 1000, 1, 4)
            self.frequency.assign(frequency)

    def call(self, x: Tensor, smooth: Tensor, kept: Tensor | None = None) -> Tensor:
        """`smooth` is 1 for numbers with more than two values; `kept` drops whole features."""
        gate = 1 + self._PACE * self.gate.value
        gate = gate if kept is None else gate * kept
        if not self.numbers:
            return x * gate
        numbers, height = x[:, :, None, : self.numbers], 16 * smooth * gate[:, :, : self.numbers]
        turns = numbers * (self._PACE * self.frequency.value) + self._PACE * self.phase.value
        angle = turns - ops.stop_gradient(ops.floor(turns + 0.5))
        waves = angle * (0.5 - ops.abs(angle)) * height[:, :, None]
        waves = ops.reshape(waves, (self.gate.value.shape[0], -1, self.waves * self.numbers))
        return ops.concatenate([x * gate, waves], axis=-1)

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*input_shape[:-1], input_shape[-1] + self.waves * self.numbers)


class Constants(MemberLayer):
    """Named arrays that no gradient changes. As weights, they can change without a recompile."""

    def __init__(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__(name)
        for key, array in arrays.items():
            setattr(self, key, self.array_weight(key, array, trainable=False))
        self.built = True

    def update(self, arrays: Mapping[str, Any]) -> None:
        for key, array in arrays.items():
            getattr(self, key).assign(np.asarray(array, dtype=np.float32))


class Calibrator(Constants):
    """Averages the members' logits and applies the out-of-fold calibration."""

    def __init__(self, name: str, classes: int) -> None:
        super().__init__(name, {"scale": np.ones((1, 1)), "offsets": np.zeros((1, classes))})

    def set(self, calibration: Calibration) -> None:
        self.update(
            {"scale": np.full((1, 1), calibration.scale), "offsets": calibration.offsets[None]}
        )

    def call(self, logits: Tensor) -> Tensor:
        return ops.softmax(ops.mean(logits, axis=0) * self.scale.value + self.offsets.value)
