"""Running a trained model over any number of rows, with programs of only two or three sizes."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import keras
import numpy as np

from csvae_core.cores import cores
from keras_csvae.engine import backend, barriers
from keras_csvae.engine.backend import Program, Tensor
from keras_csvae.engine.feed import Arrays

# A model's method, from encoded inputs to [rows, ...].
RowFunction = Callable[[dict[str, Tensor]], Tensor]
_SMALL_ROWS, _CPU_ROWS, _GPU_ROWS = 4, 512, 16384
_CPU_BYTES = 64 * 2**20  # For a piece on each core.
_GPU_SHARE = 1 / 16  # Of its memory, for a piece.
_PIECES_A_GPU = 2  # At once, so that one is copied while the other runs.
_BYTES_A_VALUE = 16  # A program holds about four float32 copies of what each layer reads.
_MOST_PIECES = 4  # Of one size, before the next size is used.


def piece_sizes(row_bytes: int, accelerator_bytes: int) -> list[int]:
    """The numbers of rows to compile for: rising powers of two, each within its memory."""

    def fitting(memory: float, most: int) -> int:
        rows = int(np.clip(memory // row_bytes, _SMALL_ROWS, most))
        return 1 << (rows.bit_length() - 1)

    sizes = {_SMALL_ROWS, fitting(_CPU_BYTES, _CPU_ROWS)}
    if accelerator_bytes:
        sizes.add(fitting(_GPU_SHARE * accelerator_bytes, _GPU_ROWS))
    return sorted(sizes)


class Inference:
    """A model's compiled methods.

    Args:
        key: the model's `program_key`.
        row_values: how many numbers all the members' layers read for one row.
    """

    def __init__(
        self, variables: Sequence[keras.Variable], key: Hashable | None, row_values: int
    ) -> None:
        self._variables, self._key = variables, key
        self._programs: dict[RowFunction, Program] = {}
        self._sizes = piece_sizes(_BYTES_A_VALUE * row_values, backend.accelerator_bytes())

    def __call__(
        self, method: RowFunction, inputs: Arrays, on_progress: Callable[[int], None] | None = None
    ) -> np.ndarray:
        if method not in self._programs:
            key = None if self._key is None else (self._key, method.__func__)  # type: ignore[attr-defined]
            self._programs[method] = Program(partial(self._apply, method), key)
        program, count = self._programs[method], len(next(iter(inputs.values())))
        size = next((n for n in self._sizes if count <= _MOST_PIECES * n), self._sizes[-1])
        values = [variable.value for variable in self._variables]
        by_device = [backend.to_device(values, device) for device in backend.devices()]

        def run(start: int) -> np.ndarray:
            own = by_device[start // size % len(by_device)]
            return np.asarray(program(own, _piece(inputs, start, size)))[: count - start]

        first = run(0)
        for own in by_device[1:]:  # Tracing needs this thread's settings of Keras.
            program.bind(own, _piece(inputs, 0, size))
        results = np.empty((count, *first.shape[1:]), first.dtype)
        results[:size] = first
        if starts := range(size, count, size):
            pool = ThreadPoolExecutor(_pieces_at_once())
            try:
                for start, result in zip(starts, pool.map(run, starts), strict=True):
                    results[start : start + size] = result
                    if on_progress:
                        on_progress(start + len(result))
            finally:
                pool.shutdown(cancel_futures=True)
        return results

    def _apply(self, method: RowFunction, values: list[Tensor], piece: dict[str, Tensor]) -> Tensor:
        pairs = zip(self._variables, values, strict=True)
        with backend.standing_in(pairs), backend.full_precision(), barriers.raised():
            return method(piece)


def _pieces_at_once() -> int:
    devices = len(backend.devices())
    return _PIECES_A_GPU * devices if backend.accelerator_bytes() else max(cores(), devices)


def _piece(inputs: Arrays, start: int, size: int) -> Arrays:
    piece = {
        name: np.zeros((size, *cells.shape[1:]), cells.dtype) for name, cells in inputs.items()
    }
    for name, cells in inputs.items():
        piece[name][: len(cells) - start] = cells[start : start + size]
    return piece
