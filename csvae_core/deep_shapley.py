"""Shapley values of a stack of dense layers, by DeepSHAP (Lundberg and Lee, 2017).

Between a row and a reference row, each activation is replaced by the straight line through its two
values. The network is then linear, and its Shapley values can be read off. This takes as long for
hundreds of columns as for ten, where sampling grows with every column.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from csvae_core.cores import one_blas_thread
from csvae_core.tables.rows import Rows

_ACTIVATIONS: dict[str | None, Callable[[np.ndarray], np.ndarray]] = {
    None: lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "tanh": np.tanh,
    "sigmoid": lambda z: (1 + np.tanh(z / 2)) / 2,
    "silu": lambda z: z * (1 + np.tanh(z / 2)) / 2,
}
_LINES = 16  # How many of the reference rows the lines are drawn to. All give the mean features.
_PIECE_ROWS, _EMBEDDED_ROWS = 64, 2048
_ALONG = np.array([0.1127, 0.5, 0.8873]), np.array([5, 8, 5]) / 18  # Gauss's rule on [0, 1].


class Dense(NamedTuple):
    kernel: np.ndarray  # [members, inputs, units]
    bias: np.ndarray  # [members, 1, units]
    activation: str | None


@dataclass(frozen=True)
class DenseStack:
    """A model that is an embedding of each column, these layers for each member, and a calibration.

    Attributes:
        embed: from rows to the first layer's inputs, [members or 1, rows, inputs].
        owners: the two columns that each input is from, [2, members, inputs]. They are the same
            for all but the gaps between dates.
        scale, offsets: of the calibration, which is applied to the members' mean.
    """

    embed: Callable[[Rows], np.ndarray]
    owners: np.ndarray
    layers: Sequence[Dense]
    scale: float
    offsets: np.ndarray

    def forward(self, embedded: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Each layer's sums before its activation, and the calibrated logits."""
        sums, x = [], embedded
        for kernel, bias, activation in self.layers:
            sums.append(x @ kernel + bias)
            x = _ACTIVATIONS[activation](sums[-1])
        return sums, self.scale * x.mean(axis=0) + self.offsets

    def gives(self, rows: Rows, probabilities: np.ndarray) -> bool:
        """Whether it is the whole model; a subclass may do more."""
        if any(layer.activation not in _ACTIVATIONS for layer in self.layers):
            return False
        return np.allclose(
            scipy.special.softmax(self.forward(self.embed(rows))[1], axis=-1),
            probabilities,
            atol=1e-4,
        )


class DeepShapley:
    def __init__(self, stack: DenseStack, reference: Rows, columns: int) -> None:
        self._stack, first = stack, stack.layers[0].kernel
        embedded = np.broadcast_to(own := stack.embed(reference), (len(first), *own.shape[1:]))
        self._mean = embedded.mean(axis=1, keepdims=True)
        lines = embedded[:, :_LINES]
        self._sums, self._logits = stack.forward(lines)
        inputs = np.tile(np.arange(first.shape[1]), 2)
        halves = np.full(len(inputs), 0.5, np.float32)
        self._by_column = [
            scipy.sparse.csr_array((halves, (own.ravel(), inputs)), (columns, first.shape[1]))
            for own in stack.owners.swapaxes(0, 1)
        ]
        # What each column of each line's end adds to the first sums: [lines * units, columns].
        centred = (lines - lines.mean(axis=1, keepdims=True)) / lines.shape[1]
        self._ends = [
            np.vstack([(by_column @ (end[:, None] * kernel)).T for end in ends])
            for by_column, ends, kernel in zip(self._by_column, centred, first, strict=True)
        ]

    def values(
        self, rows: Rows, labels: np.ndarray, totals: np.ndarray, threads: int
    ) -> np.ndarray:
        """[rows, columns], towards each row's label, adding up to `totals`."""
        parts = [np.empty((0, self._by_column[0].shape[0]))]
        with one_blas_thread(), ThreadPoolExecutor(threads) as pool:
            for start in range(0, len(rows), _EMBEDDED_ROWS):
                block = slice(start, start + _EMBEDDED_ROWS)
                embedded, own = self._stack.embed(rows[block]), labels[block]
                cuts = range(_PIECE_ROWS, len(own), _PIECE_ROWS)
                each = pool.map if cuts and threads > 1 else map
                parts += each(self._values, np.split(embedded, cuts, axis=1), np.split(own, cuts))
        values = np.concatenate(parts)
        # Only some reference rows had lines, which leaves a little over.
        shares = np.abs(values) / np.maximum(np.abs(values).sum(axis=1, keepdims=True), 1e-30)
        return np.asarray(values + shares * (totals - values.sum(axis=1))[:, None])

    def _values(self, embedded: np.ndarray, labels: np.ndarray) -> np.ndarray:
        layers, members = self._stack.layers, len(self._ends)
        sums, logits = self._stack.forward(embedded)
        top = self._slopes_of_log_odds(logits, labels) * (self._stack.scale / members)
        centred, values = embedded - self._mean, 0.0
        for member in range(members):
            slopes = top.reshape(-1, top.shape[-1]).astype(np.float32)  # [rows * lines, units]
            for level in reversed(range(1, len(layers))):
                slopes = slopes @ layers[level].kernel[member].T
                if activation := layers[level - 1].activation:
                    ends = sums[level - 1][member], self._sums[level - 1][member]
                    slopes *= _secants(_ACTIVATIONS[activation], *ends).reshape(slopes.shape)
            by_line = slopes.reshape(len(labels), -1, slopes.shape[-1])
            by_input = by_line.mean(axis=1) @ layers[0].kernel[member].T
            values += (self._by_column[member] @ (centred[member] * by_input).T).T
            values -= by_line.reshape(len(labels), -1) @ self._ends[member]
        return np.asarray(values, float)

    def _slopes_of_log_odds(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Their mean gradient along each line, [rows, lines, classes]."""
        own = np.eye(logits.shape[1])[labels][:, None]
        rivals = (
            weight
            * scipy.special.softmax(
                np.where(own, -np.inf, t * logits[:, None] + (1 - t) * self._logits), axis=-1
            )
            for t, weight in zip(*_ALONG, strict=True)
        )
        return np.asarray(own - sum(rivals))


def _secants(
    activation: Callable[[np.ndarray], np.ndarray], own: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """The slopes between each row's sums and each reference row's, [rows, lines, units]."""
    ends = ends + np.float32(1e-5)  # So that a row may be a reference row.
    rise, run = activation(own)[:, None] - activation(ends), own[:, None] - ends
    run += np.float32(1e-30)
    rise /= run
    return np.asarray(rise)
