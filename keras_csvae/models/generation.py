"""Drawing new rows from a CSVAE's members, and keeping those that look like their class."""

from collections.abc import Callable

import numpy as np

from csvae_core.schema import Schema
from csvae_core.tables.rows import Rows
from keras_csvae.engine import backend
from keras_csvae.engine.backend import Tensor

# From noise [members, rows, width] and a class, to what `CSVAE.generated` returns.
Decode = Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]
_CELLS_AT_ONCE = 2_000_000
_CANDIDATES = 3  # Drawn for each row that is kept.
_STUDIED_CELLS = 150_000  # For each class.
_MOST_ROUNDS = 20  # Of drawing again for rows that break a rule.
BROKEN = -1e3  # Added to a row's log probability for each rule that it breaks.


def draw_rows(
    decode: Decode,
    schema: Schema,
    shape: tuple[int, int],
    members: np.ndarray,
    label: int,
    n: int,
    random: np.random.Generator,
) -> list[Rows]:
    """`n` encoded rows of a class from each of `members`. `shape` is one row's noise, for all."""
    size, parts = max(16, _CELLS_AT_ONCE // (shape[0] * shape[1] * _CANDIDATES)), []
    for start in range(0, max(n, 1), size):
        count, made = max(1, min(size, n - start)), []
        for rounds in range(1, _MOST_ROUNDS + 1):
            noise = random.standard_normal((shape[0], _CANDIDATES * count, shape[1]), np.float32)
            made.append([x[members] for x in backend.run_once(decode, noise, np.int32(label))])
            sound = np.sum([(logs > BROKEN).sum(axis=1) for *_, logs in made], axis=0).min()
            is_hopeless = (sound + 3) * _MOST_ROUNDS / rounds < count
            if sound >= count or is_hopeless:
                break
        *cells, log_probabilities = (np.concatenate(x, axis=1) for x in zip(*made, strict=True))
        # Decoding blurs a class into its neighbours, so prefer rows that still look like it.
        scores = log_probabilities + random.gumbel(size=log_probabilities.shape)
        kept = np.argsort(-scores, axis=1)[:, :count, None]
        parts.append([np.take_along_axis(x, kept, axis=1) for x in cells])
    numeric, ids = (np.concatenate(part, axis=1)[:, :n] for part in zip(*parts, strict=True))
    codes, words = np.split(ids, [len(schema.categorical)], axis=-1)
    labels = np.full(n, label, np.int32)
    return [Rows.of(numeric[m], codes[m], words=words[m], labels=labels) for m in range(len(ids))]


def thinned(labels: np.ndarray, features: int) -> tuple[np.ndarray, np.ndarray]:
    """Enough rows of each class to describe it, and how many rows each of those stands for."""
    strides = 1 + np.bincount(labels) // int(np.clip(_STUDIED_CELLS // features, 200, 2000))
    chosen = [np.flatnonzero(labels == label)[::stride] for label, stride in enumerate(strides)]
    rows = np.sort(np.concatenate(chosen))
    return rows, strides[labels[rows]]
