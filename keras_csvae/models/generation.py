"""Drawing new rows from a CSVAE's members, and keeping those that look like their class."""

from collections.abc import Callable

import numpy as np

from csvae_core.tables.rows import Rows
from keras_csvae.engine import backend
from keras_csvae.engine.backend import Tensor

# From noise [members, rows, width] and a class: numbers, codes and the class's log probability.
Decode = Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]
_CELLS_AT_ONCE = 1_000_000
_CANDIDATES = 3  # Drawn for each row that is kept.
_STUDIED_CELLS = 150_000  # For each class.


def draw_rows(
    decode: Decode, members: int, width: int, label: int, n: int, random: np.random.Generator
) -> list[Rows]:
    """`n` encoded rows of a class from each member."""
    size, parts = max(16, _CELLS_AT_ONCE // (members * width * _CANDIDATES)), []
    for start in range(0, max(n, 1), size):
        count = max(1, min(size, n - start))
        noise = random.standard_normal((members, _CANDIDATES * count, width), np.float32)
        *made, log_probabilities = backend.run_once(decode, noise, np.int32(label))
        # Decoding blurs a class into its neighbours, so prefer rows that still look like it.
        scores = log_probabilities + random.gumbel(size=log_probabilities.shape)
        kept = np.argsort(-scores, axis=1)[:, :count, None]
        parts.append([np.take_along_axis(cells, kept, axis=1) for cells in made])
    numeric, codes = (np.concatenate(part, axis=1)[:, :n] for part in zip(*parts, strict=True))
    labels = np.full(n, label, np.int32)
    return [Rows.of(*cells, labels=labels) for cells in zip(numeric, codes, strict=True)]


def thinned(labels: np.ndarray, features: int) -> tuple[np.ndarray, np.ndarray]:
    """Enough rows of each class to describe it, and how many rows each of those stands for."""
    strides = 1 + np.bincount(labels) // int(np.clip(_STUDIED_CELLS // features, 200, 2000))
    chosen = [np.flatnonzero(labels == label)[::stride] for label, stride in enumerate(strides)]
    rows = np.sort(np.concatenate(chosen))
    return rows, strides[labels[rows]]
