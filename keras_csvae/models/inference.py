"""Running a trained model over any number of rows, with programs of only two sizes."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from keras_csvae.tables.rows import Rows
from keras_csvae.training import backend
from keras_csvae.training.backend import Tensor

_SMALL, _CPU_ROWS, _GPU_ROWS = 4, 512, 16384


class Inference:
    """A model's compiled methods. Looking one up again would cost more than scoring a row."""

    def __init__(self, model: Any, variables: list[Any]) -> None:
        self._model, self._variables = model, variables
        self._programs: dict[Any, Callable[..., Tensor]] = {}
        wide = np.clip(model.scaler.width * model.settings.members // 8000, 1, 16)
        self._large = int((_GPU_ROWS if backend.accelerator_bytes() else _CPU_ROWS) // wide)

    def __call__(
        self, method: str, rows: Rows, on_piece: Callable[[int], None] | None = None
    ) -> np.ndarray:
        """Apply one of the model's methods, which maps inputs to [rows, ...], piece by piece."""
        size, inputs = _SMALL if len(rows) <= 4 * _SMALL else self._large, rows.inputs()
        values = [variable.value for variable in self._variables]
        lanes = []
        for device in backend.devices():
            own = values if device is None else backend.to_device(values, device)
            if (key := (method, size, device)) not in self._programs:
                name, example = (self._model.blueprint, method), _piece(inputs, 0, size)
                self._programs[key] = backend.program(
                    name, partial(self._apply, method), own, example
                )
            lanes.append(partial(self._programs[key], own))

        def run(start: int) -> np.ndarray:
            return np.asarray(lanes[start // size % len(lanes)](_piece(inputs, start, size)))[
                : len(rows) - start
            ]

        first = run(0)
        results = np.empty((len(rows), *first.shape[1:]), first.dtype)
        results[:size] = first
        if len(rows) > size:
            starts, pool = (
                range(size, len(rows), size),
                ThreadPoolExecutor(max(backend.cores(), len(lanes))),
            )
            try:
                for start, result in zip(starts, pool.map(run, starts), strict=True):
                    results[start : start + size] = result
                    if on_piece:
                        on_piece(start + len(result))
            finally:
                pool.shutdown(cancel_futures=True)
        return results

    def _apply(self, method: str, values: list[Tensor], piece: dict[str, Tensor]) -> Tensor:
        with (
            backend.standing_in(zip(self._variables, values, strict=True)),
            backend.full_precision(),
        ):
            return getattr(self._model, method)(piece)


def _piece(inputs: dict[str, np.ndarray], start: int, size: int) -> dict[str, np.ndarray]:
    piece = {name: np.zeros((size, cells.shape[1]), cells.dtype) for name, cells in inputs.items()}
    for name, cells in inputs.items():
        piece[name][: len(cells) - start] = cells[start : start + size]
    return piece
