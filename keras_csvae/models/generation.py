"""Drawing new rows from a CSVAE's members, and keeping those that look like their class."""

from collections.abc import Callable
from functools import partial

import numpy as np
from keras import ops

from csvae_core.tables.rows import Rows
from keras_csvae.engine import backend
from keras_csvae.engine.backend import Tensor
from keras_csvae.models.inference import Inference
from keras_csvae.models.network import Network

# From noise [members, rows, width] and a class, to what `CSVAE.generated` returns.
Decode = Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]
_EAGER_PARTS = 10  # Compiling takes about as long as it saves on this many parts.
_CELLS_AT_ONCE = 2_000_000
_CANDIDATES = 3  # Drawn for each row that is kept.
_STUDIED_CELLS = 150_000  # For each class.
_MOST_ROUNDS = 20  # Of drawing again for rows that break a rule.
BROKEN = -1e3  # Added to a row's log probability for each rule that it breaks.


def draw_rows(
    decode: Decode,
    model: Network,
    noise_width: int,
    members: np.ndarray,
    label: int,
    n: int,
    random: np.random.Generator,
) -> list[Rows]:
    """`n` encoded rows of a class from each of `members`."""
    size, parts = max(16, _CELLS_AT_ONCE // (model.members * noise_width * _CANDIDATES)), []
    is_compiled = backend.ON_JAX or n > _EAGER_PARTS * size
    run = _compiled(decode, model, label) if is_compiled else partial(_eager, decode, label)
    for start in range(0, max(n, 1), size):
        count, made = max(1, min(size, n - start)), []
        for rounds in range(1, _MOST_ROUNDS + 1):
            shape = (model.members, _CANDIDATES * count, noise_width)
            made.append([x[members] for x in run(random.standard_normal(shape, np.float32))])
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
    codes, words = np.split(ids, [len(model.schema.categorical)], axis=-1)
    labels = np.full(n, label, np.int32)
    return [Rows.of(numeric[m], codes[m], words=words[m], labels=labels) for m in range(len(ids))]


def _eager(decode: Decode, label: int, noise: np.ndarray) -> list[np.ndarray]:
    return list(backend.run_once(decode, noise, np.int32(label)))


def _compiled(
    decode: Decode, model: Network, label: int
) -> Callable[[np.ndarray], list[np.ndarray]]:
    """As `_eager`, on every core. The graph holds the rules, so no other model can share it."""
    inference = Inference(model.weights, None, model.row_values())

    def by_row(inputs: dict[str, Tensor]) -> Tensor:
        noise = ops.transpose(inputs["noise"], (1, 0, 2))
        numeric, ids, logs = decode(noise, ops.convert_to_tensor(label, "int32"))
        joined = ops.concatenate([numeric, ops.cast(ids, "float32"), logs[..., None]], axis=-1)
        return ops.transpose(joined, (1, 0, 2))

    def run(noise: np.ndarray) -> list[np.ndarray]:
        joined = inference(by_row, {"noise": noise.swapaxes(0, 1)}).swapaxes(0, 1)
        numeric, ids = np.split(joined[..., :-1], [len(model.schema.numeric)], axis=-1)
        return [numeric, ids.astype(np.int32), joined[..., -1]]

    return run


def thinned(labels: np.ndarray, features: int) -> tuple[np.ndarray, np.ndarray]:
    """Enough rows of each class to describe it, and how many rows each of those stands for."""
    strides = 1 + np.bincount(labels) // int(np.clip(_STUDIED_CELLS // features, 200, 2000))
    chosen = [np.flatnonzero(labels == label)[::stride] for label, stride in enumerate(strides)]
    rows = np.sort(np.concatenate(chosen))
    return rows, strides[labels[rows]]
