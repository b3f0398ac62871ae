"""Refusing a dataset that augments its rows, since altered copies cannot be kept in one fold."""

import numpy as np

from csvae_core.errors import InputError
from csvae_core.tables.rows import Rows
from keras_csvae.autologging import unlogged
from keras_csvae.engine.data import Blocks, cell_hashes

_REMEDY = (
    "Held-out rows choose the epoch and the calibration, so they must be real rows, unlike any "
    "that were trained on. Pass the plain rows, and use the noise and input_dropout settings; "
    "or pass a table, with groups= to say which rows belong together."
)
_SEEN_BEFORE = 0.1  # Of a batch read again. It is low, since `shuffle` then `take` also varies.
_PROBES, _NEIGHBOURS, _CLASSES, _FEWEST_ROWS = 100, 300, 4, 60
_JUMP, _AGREEMENT = 3, 0.9  # A bunch ends in a step this many times the next, and has one label.


def refuse_augmented(blocks: Blocks, reread: Rows | None) -> None:
    """`reread` is the first batch of another pass over the dataset, if it can be read again."""
    if reread:
        hashes = cell_hashes(reread)
        found = [np.isin(hashes, cell_hashes(blocks[index])) for index in range(len(blocks))]
        if np.any(found, axis=0).mean() < _SEEN_BEFORE:
            raise InputError(f"The dataset gives other rows each time it is read. {_REMEDY}")
    if has_near_copies(blocks[0]):
        raise InputError(f"The dataset holds slightly altered copies of its rows. {_REMEDY}")


def has_near_copies(rows: Rows) -> bool:
    """Whether some class's rows come in tight bunches, as added noise leaves them."""
    finite = np.isfinite(rows.numeric)
    cells = np.where(finite, rows.numeric, 0).astype(float)
    head = np.sort(cells[:1000], axis=0)
    cells = cells[:, (np.diff(head, axis=0) > 0).sum(axis=0) > finite[:1000].sum(axis=0) / 2]
    if not cells.size:  # Noise would have left few values equal.
        return False
    points = (cells - cells.mean(axis=0)) / cells.std(axis=0)
    counts, random = np.bincount(rows.labels), np.random.default_rng(0)
    large_enough = [label for label in np.argsort(counts) if counts[label] >= _FEWEST_ROWS]
    for label in large_enough[:_CLASSES]:
        probes = random.permutation(np.flatnonzero(rows.labels == label))[:_PROBES]
        reach = min(_NEIGHBOURS, counts[label] // 5)  # A whole class may be one bunch.
        if _are_bunched(points, rows.labels == label, probes, reach):
            return True
    return False


@unlogged
def _are_bunched(points: np.ndarray, in_class: np.ndarray, probes: np.ndarray, reach: int) -> bool:
    from sklearn.neighbors import NearestNeighbors  # Slow to import, and only datasets need it.

    search = NearestNeighbors(n_neighbors=reach + 1, algorithm="brute").fit(points)
    distances, neighbours = (found[:, 1:] for found in search.kneighbors(points[probes]))
    # Among independent rows, the k-th step out in log distance is about 1 / k of the first.
    ranks = np.arange(1, reach)
    steps = np.median(np.diff(np.log(distances + 1e-12), axis=1), axis=0) * ranks
    agreement = np.cumsum(in_class[neighbours].mean(axis=0))[:-1] / ranks
    return any(
        steps[k - 1] > _JUMP * np.median(steps[k : 2 * k + 4]) > 0 and agreement[k - 1] > _AGREEMENT
        for k in ranks[: len(ranks) // 2]
    )
