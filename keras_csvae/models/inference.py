"""Running a trained model over any number of rows, with programs of only two sizes."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from keras_csvae.tables.rows import Rows
from keras_csvae.training import backend
from keras_csvae.training.backend import Tensor

_SMALL, _CPU_ROWS, _GPU_ROWS = 4, 512, 16384


def infer(
    model: Any, method: str, rows: Rows, on_piece: Callable[[int], None] | None = None
) -> np.ndarray:
    """Apply one of the model's methods, which maps inputs to [rows, ...], piece by piece."""
    variables = model.member_weights() if model._is_ours else model.weights
    values = [variable.value for variable in variables]
    wide = max(1, model.scaler.width * model.settings.members // 8000)  # Keeps wide pieces small.
    large = (_GPU_ROWS if backend.accelerator_bytes() else _CPU_ROWS) // min(wide, 16)
    size = _SMALL if len(rows) <= 4 * _SMALL else large
    inputs, devices = rows.inputs(), backend.devices()

    def piece_at(start: int) -> dict[str, np.ndarray]:
        piece = {
            name: np.zeros((size, cells.shape[1]), cells.dtype) for name, cells in inputs.items()
        }
        for name, cells in inputs.items():
            piece[name][: len(cells) - start] = cells[start : start + size]
        return piece

    def apply(values: list[Tensor], piece: dict[str, Tensor]) -> Tensor:
        with backend.standing_in(zip(variables, values, strict=True)), backend.full_precision():
            return getattr(model, method)(piece)

    lanes = []
    for device in devices:
        own = values if device is None else backend.to_device(values, device)
        lanes.append((backend.program((model.blueprint, method), apply, own, piece_at(0)), own))

    def run(start: int) -> np.ndarray:
        program, own = lanes[start // size % len(lanes)]
        return np.asarray(program(own, piece_at(start)))[: len(rows) - start]

    first = run(0)
    results = np.empty((len(rows), *first.shape[1:]), first.dtype)
    results[:size] = first
    if len(rows) > size:
        starts = range(size, len(rows), size)
        pool = ThreadPoolExecutor(max(backend.cores(), len(devices)))
        try:
            for start, result in zip(starts, pool.map(run, starts), strict=True):
                results[start : start + size] = result
                if on_piece:
                    on_piece(start + len(result))
        finally:
            pool.shutdown(cancel_futures=True)
    return results
