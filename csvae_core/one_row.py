"""Running a network on one row, where making arrays would take as long as the network does."""

from array import array
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from csvae_core.card import Card
from csvae_core.tables.rows import Cells

if TYPE_CHECKING:
    from onnxruntime import InferenceSession


class OneRow:
    """A session's inputs and output, bound once to arrays that each call overwrites.

    Only one thread may use it at a time.

    Args:
        names: the session's name for each of the card's tensors.
    """

    def __init__(self, session: "InferenceSession", card: Card, names: Mapping[str, str]) -> None:
        self._session, self._binding = session, session.io_binding()
        self._inputs = []  # Each one's place among the cells, and a view that keeps it alive.
        widths = (len(card.schema.numeric), len(card.schema.categorical), card.schema.words)
        for name, like in card.tensors(card.schema.no_rows()).items():
            row, place = np.zeros((1, like.shape[1]), like.dtype), Cells._fields.index(name)
            self._binding.bind_input(names[name], "cpu", 0, *_buffer(row))
            self._inputs.append((place, row[0, : widths[place]].data))  # Costs' columns stay 0.
        self._offsets = card.schema.offsets.tolist() if card.numeric_dtype == "float64" else None
        self._output = np.zeros((1, len(card.policy.classes)), np.float32)
        self._binding.bind_output(session.get_outputs()[0].name, "cpu", 0, *_buffer(self._output))

    def predict(self, cells: Cells) -> np.ndarray:
        """Probabilities, [1, classes]."""
        if self._offsets is not None:
            whole = [cell + own for cell, own in zip(cells.numeric, self._offsets, strict=True)]
            cells = Cells(whole, cells.codes, cells.words)
        for place, view in self._inputs:
            view[:] = array(view.format, cells[place])
        self._session.run_with_iobinding(self._binding)
        return self._output.copy()


def _buffer(row: np.ndarray) -> tuple[type, tuple[int, ...], int]:
    """As onnxruntime is told of an array. It does not keep the array alive."""
    return row.dtype.type, row.shape, row.ctypes.data
