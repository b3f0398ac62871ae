"""Learned periodic features for numbers."""

import numpy as np
from keras import ops

from keras_csvae.architecture import independent_members
from keras_csvae.engine.backend import Tensor
from keras_csvae.layers.members import MemberLayer, Shape

_PACE = 2.0  # These few weights learn twice as fast as the rest.
_WAVES, _MOST_WAVES = 4, 600  # For each number, and for all together.


@independent_members
class WaveEmbedding(MemberLayer):
    """A learned gate on each feature, and a few waves of learned frequency on each number.

    The waves let the first layer draw sharp thresholds. They are pairs of parabolas, which look
    like sines and cost a third as much.

    Attributes:
        numbers: how many of the features, from the first, are numbers.
        waves: for each number. None gives four, or fewer if the numbers are many.
    """

    def __init__(self, name: str, waves: int | None, *, members: int, seed: int) -> None:
        super().__init__(name, members, seed)
        self.waves, self.numbers, self._may_have_fewer = waves or _WAVES, 0, waves is None

    def build(self, input_shape: Shape) -> None:
        if self._may_have_fewer and self.numbers:
            self.waves = min(self.waves, _MOST_WAVES // self.numbers)
            self.numbers = self.numbers if self.waves else 0
        gate = np.zeros((self.members, 1, input_shape[-1] or 0))
        self.gate = self.array_weight("gate", gate, trainable=True)
        if self.numbers:
            shape = (1, self.waves, self.numbers)
            start = self.draw(lambda r: [r.normal(0, 0.4, shape), r.random(shape)]) / _PACE
            self.frequency = self.array_weight("frequency", start[:, 0], trainable=True)
            self.phase = self.array_weight("phase", start[:, 1], trainable=True)
            self.smooth = self.array_weight(
                "smooth", np.ones((1, 1, self.numbers)), trainable=False
            )

    def adapt(self, rows: int, smooth: np.ndarray) -> None:
        """Give waves only to `smooth` numbers, and a finer last one where rows are many."""
        if self.numbers:
            frequency = self.frequency.numpy()
            frequency[:, :, -1] *= np.clip(rows / 1000, 1, 4)
            self.frequency.assign(frequency)
            self.smooth.assign(smooth[None, None].astype(np.float32))

    def start_gates(self, gates: np.ndarray) -> None:
        """Set the gates of the first features, [members, features]."""
        gate = self.gate.numpy()
        gate[:, 0, : gates.shape[1]] = (gates - 1) / _PACE
        self.gate.assign(gate)

    def call(self, x: Tensor, scale: Tensor | None = None) -> Tensor:
        """`scale` is a dropout mask, which drops a feature together with its waves."""
        gate = 1 + _PACE * self.gate.value
        gate = gate if scale is None else gate * scale
        if not self.numbers:
            return x * gate
        numbers = x[:, :, None, : self.numbers]
        height = 16 * self.smooth.value * gate[:, :, : self.numbers]
        turns = numbers * (_PACE * self.frequency.value) + _PACE * self.phase.value
        angle = turns - ops.stop_gradient(ops.floor(turns + 0.5))
        waves = angle * (0.5 - ops.abs(angle)) * height[:, :, None]
        waves = ops.reshape(waves, (self.gate.value.shape[0], -1, self.waves * self.numbers))
        return ops.concatenate([x * gate, waves], axis=-1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (self.members, input_shape[-2], (input_shape[-1] or 0) + self.waves * self.numbers)
