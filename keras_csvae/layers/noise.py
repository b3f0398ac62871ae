"""Noise that is a pure function of each member's key.

A hash of (key, row, column) fuses into the operation that uses it, is the same on every backend,
and gives a member the same noise whoever trains beside it. Keras's random ops do none of these.
"""

import math
import zlib
from collections.abc import Mapping

import numpy as np
from keras import ops

from keras_csvae.engine.backend import Tensor


class Noise:
    """Draws for tensors shaped [members, rows, columns]. `use` keeps draws apart.

    Args:
        keys: a seed for each member.
        hyperparameters: the levels of noise, each [members, 1]. One that is missing is 0.
    """

    def __init__(self, keys: Tensor, hyperparameters: Mapping[str, Tensor] | None = None) -> None:
        self._keys = ops.cast(keys, "uint32")[:, None, None]
        self._levels = hyperparameters or {}

    def level(self, setting: str) -> Tensor | None:
        return self._levels[setting][:, :, None] if setting in self._levels else None

    def uniform(self, like: Tensor, use: str) -> Tensor:
        """Strictly between 0 and 1."""
        rows, columns = (_counted(size) for size in ops.shape(like)[1:])
        bits = rows[:, None] * np.uint32(0x9E3779B1) + np.uint32(zlib.crc32(use.encode()))
        bits = self._keys + bits + columns * np.uint32(0x7FEB352D)
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):  # MurmurHash3's finaliser.
            bits = ops.bitwise_xor(bits, ops.right_shift(bits, shift)) * np.uint32(factor)
        return (ops.cast(ops.cast(ops.right_shift(bits, 9), "int32"), "float32") + 0.5) * 2.0**-23

    def normal(self, like: Tensor, use: str) -> Tensor:
        return math.sqrt(2) * ops.erfinv(2 * self.uniform(like, use) - 1)

    def mask(self, like: Tensor, rate: Tensor, use: str) -> Tensor:
        """0 with probability `rate`, else 1."""
        return ops.cast(self.uniform(like, use) >= rate, "float32")

    def dropout(self, like: Tensor, setting: str, use: str) -> Tensor | None:
        """What dropout multiplies by at this setting's rate; None if that is 0."""
        rate = self.level(setting)
        return None if rate is None else self.mask(like, rate, use) * (1 / (1 - rate))


def _counted(size: int | Tensor) -> Tensor:
    """0, 1, 2 ... in NumPy where the size is known, which leaves less to trace and compile."""
    if isinstance(size, int):
        return np.arange(size, dtype=np.uint32)
    return ops.cast(ops.arange(size, dtype="int32"), "uint32")
