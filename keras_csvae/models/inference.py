"""Running a trained model over any number of rows, with programs of only two sizes."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import keras
import numpy as np

from csvae_core.tables.rows import Rows
from keras_csvae.engine import backend
from keras_csvae.engine.backend import Program, Tensor
from keras_csvae.engine.feed import Arrays

# A model's method, from encoded inputs to [rows, ...].
RowFunction = Callable[[dict[str, Tensor]], Tensor]
_SMALL_ROWS, _CPU_ROWS, _GPU_ROWS = 4, 512, 16384
_WIDE = 8000  # Features times members, from which a piece gets fewer rows.


class Inference:
    """A model's compiled methods.

    Args:
        key: the model's `program_key`.
        width: its features times its members.
    """

    def __init__(
        self, variables: Sequence[keras.Variable], key: Hashable | None, width: int
    ) -> None:
        self._variables, self._key = variables, key
        self._programs: dict[RowFunction, Program] = {}
        rows = _GPU_ROWS if backend.accelerator_bytes() else _CPU_ROWS
        self._large = rows // int(np.clip(width // _WIDE, 1, 16))

    def __call__(
        self, method: RowFunction, rows: Rows, on_progress: Callable[[int], None] | None = None
    ) -> np.ndarray:
        if method not in self._programs:
            key = None if self._key is None else (self._key, method.__func__)  # type: ignore[attr-defined]
            self._programs[method] = Program(partial(self._apply, method), key)
        program, inputs = self._programs[method], rows.inputs()
        size = _SMALL_ROWS if len(rows) <= 4 * _SMALL_ROWS else self._large
        values = [variable.value for variable in self._variables]
        by_device = [
            values if device is None else backend.to_device(values, device)
            for device in backend.devices()
        ]

        def run(start: int) -> np.ndarray:
            own = by_device[start // size % len(by_device)]
            return np.asarray(program(own, _piece(inputs, start, size)))[: len(rows) - start]

        first = run(0)
        for own in by_device[1:]:  # Tracing needs this thread's settings of Keras.
            program.bind(own, _piece(inputs, 0, size))
        results = np.empty((len(rows), *first.shape[1:]), first.dtype)
        results[:size] = first
        if starts := range(size, len(rows), size):
            pool = ThreadPoolExecutor(max(backend.cores(), len(by_device)))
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
        with backend.standing_in(pairs), backend.full_precision():
            return method(piece)


def _piece(inputs: Arrays, start: int, size: int) -> Arrays:
    piece = {name: np.zeros((size, cells.shape[1]), cells.dtype) for name, cells in inputs.items()}
    for name, cells in inputs.items():
        piece[name][: len(cells) - start] = cells[start : start + size]
    return piece
