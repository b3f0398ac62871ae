"""Many variables as one array, so that an optimizer's step is one operation."""

import math
from collections.abc import Iterable, Sequence

import keras
import numpy as np
from keras import ops

from keras_csvae.engine.backend import Tensor

# A variable with this many values in a shard, and this share of them all, is updated on its own.
_LARGE_VALUES, _LARGE_SHARE = 2**14, 0.05


class Layout:
    """Packs variables into [lanes, parameters]: a lane for each member, or one lane for all."""

    def __init__(self, variables: Sequence[keras.Variable], *, per_member: bool) -> None:
        self.variables, self.per_member = list(variables), per_member
        self._shapes = [tuple(v.shape[1:] if per_member else v.shape) for v in variables]
        self.sizes = [math.prod(shape) for shape in self._shapes]

    def pack(self, arrays: Iterable[np.ndarray], lanes: int) -> np.ndarray:
        """A weight that all members share is repeated in each lane."""
        packed, start = np.empty((lanes, sum(self.sizes)), np.float32), 0
        for array, size in zip(arrays, self.sizes, strict=True):
            packed[:, start : start + size] = np.reshape(array, (-1, size)) if size else 0
            start += size
        return packed

    def pack_tensors(self, tensors: Iterable[Tensor]) -> Tensor:
        pairs = zip(tensors, self.sizes, strict=True)
        return ops.concatenate([ops.reshape(tensor, (-1, size)) for tensor, size in pairs], axis=1)

    def unpack(self, packed: Tensor) -> list[Tensor]:
        """Split an array or a tensor into the shapes of the variables."""
        if not self.variables:
            return []
        library = np if isinstance(packed, np.ndarray) else ops
        ends = np.cumsum(self.sizes)[:-1].tolist()
        parts = library.split(packed, ends, axis=1) if ends else [packed]
        lanes = (packed.shape[0],) if self.per_member else ()
        return [
            library.reshape(part, lanes + shape)
            for part, shape in zip(parts, self._shapes, strict=True)
        ]

    def pairs(self, packed: Tensor) -> list[tuple[keras.Variable, Tensor]]:
        return list(zip(self.variables, self.unpack(packed), strict=True))

    def kernel_mask(self) -> np.ndarray:
        """1 for each parameter of a kernel, else 0."""
        return np.repeat([is_kernel(v) for v in self.variables], self.sizes).astype(np.float32)


class Parts:
    """A layout cut up for training: an array for each large variable, and one for all the rest.

    Packing copies the weights and their gradient at every step. That costs more than it saves for
    a large variable, while each further array takes longer to compile.
    """

    def __init__(self, whole: Layout, lanes: int) -> None:
        least = max(_LARGE_VALUES / lanes, _LARGE_SHARE * sum(whole.sizes))
        groups = [[n] for n, size in enumerate(whole.sizes) if size >= least]
        small = [n for n, size in enumerate(whole.sizes) if size < least]
        self.variables, self._whole = whole.variables, whole
        self._groups = [*groups, small] if small else groups
        self.layouts = [
            Layout([whole.variables[n] for n in group], per_member=whole.per_member)
            for group in self._groups
        ]

    def unpack(self, parts: Sequence[Tensor]) -> list[Tensor]:
        """An array or a tensor for each variable."""
        found: dict[int, Tensor] = {}
        for group, layout, part in zip(self._groups, self.layouts, parts, strict=True):
            found.update(zip(group, layout.unpack(part), strict=True))
        return [found[n] for n in range(len(found))]

    def pairs(self, parts: Sequence[Tensor]) -> list[tuple[keras.Variable, Tensor]]:
        return list(zip(self.variables, self.unpack(parts), strict=True))

    def pack_tensors(self, tensors: Iterable[Tensor]) -> list[Tensor]:
        by_variable = list(tensors)
        return [
            layout.pack_tensors(by_variable[n] for n in group)
            for group, layout in zip(self._groups, self.layouts, strict=True)
        ]

    def cut(self, packed: Tensor) -> list[Tensor]:
        """The parts of a tensor in the whole layout."""
        return [packed] if len(self.layouts) == 1 else self.pack_tensors(self._whole.unpack(packed))

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        return parts[0] if len(parts) == 1 else self._whole.pack_tensors(self.unpack(parts))


def is_kernel(variable: keras.Variable) -> bool:
    return bool(variable.name.split(":")[0].endswith("kernel"))
