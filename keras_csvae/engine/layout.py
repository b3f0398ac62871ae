"""Many variables as one array, so that an optimizer's step is one operation."""

import math
from collections.abc import Iterable, Sequence

import keras
import numpy as np
from keras import ops

from keras_csvae.engine.backend import Tensor


class Layout:
    """Packs variables into [lanes, parameters]: a lane for each member, or one lane for all."""

    def __init__(self, variables: Sequence[keras.Variable], *, per_member: bool) -> None:
        self.variables, self.per_member = list(variables), per_member
        self._shapes = [tuple(v.shape[1:] if per_member else v.shape) for v in variables]
        self._sizes = [math.prod(shape) for shape in self._shapes]

    def pack(self, arrays: Iterable[np.ndarray], lanes: int) -> np.ndarray:
        """A weight that all members share is repeated in each lane."""
        packed, start = np.empty((lanes, sum(self._sizes)), np.float32), 0
        for array, size in zip(arrays, self._sizes, strict=True):
            packed[:, start : start + size] = np.reshape(array, (-1, size)) if size else 0
            start += size
        return packed

    def pack_tensors(self, tensors: Iterable[Tensor]) -> Tensor:
        pairs = zip(tensors, self._sizes, strict=True)
        return ops.concatenate([ops.reshape(tensor, (-1, size)) for tensor, size in pairs], axis=1)

    def unpack(self, packed: Tensor) -> list[Tensor]:
        """Split an array or a tensor into the shapes of the variables."""
        if not self.variables:
            return []
        library = np if isinstance(packed, np.ndarray) else ops
        parts = library.split(packed, np.cumsum(self._sizes)[:-1].tolist(), axis=1)
        lanes = (packed.shape[0],) if self.per_member else ()
        return [
            library.reshape(part, lanes + shape)
            for part, shape in zip(parts, self._shapes, strict=True)
        ]

    def pairs(self, packed: Tensor) -> list[tuple[keras.Variable, Tensor]]:
        return list(zip(self.variables, self.unpack(packed), strict=True))

    def kernel_mask(self) -> np.ndarray:
        """1 for each parameter of a kernel, else 0."""
        return np.repeat([is_kernel(v) for v in self.variables], self._sizes).astype(np.float32)


def is_kernel(variable: keras.Variable) -> bool:
    return bool(variable.name.split(":")[0].endswith("kernel"))
