"""The sample of a large table from which its columns and their scaling are learned."""

from dataclasses import replace

import numpy as np
import pandas as pd

from csvae_core.chunks import Chunk

SAMPLE_ROWS, SAMPLE_CELLS = 100_000, 3_000_000
_FEWEST_ROWS = 2000


class ClassSample:
    """A uniform sample of rows as they stream by, and with it every row of the small classes.

    Attributes:
        counts: the rows seen so far, under each label.
    """

    def __init__(self, seed: int) -> None:
        self.counts: dict[object, int] = {}
        self._random = np.random.default_rng(seed)
        self._parts: list[tuple[Chunk, np.ndarray, np.ndarray]] = []  # With classes and draws.

    def add(self, chunk: Chunk) -> None:
        codes, labels = pd.factorize(chunk.labels)
        for label, count in zip(labels, np.bincount(codes), strict=True):
            self.counts[label] = self.counts.get(label, 0) + int(count)
        places = {label: place for place, label in enumerate(self.counts)}
        classes = np.array([places[label] for label in labels], int)[codes]
        self._parts.append((chunk, classes, self._random.random(len(chunk))))

    def everything(self) -> Chunk:
        """The rows that have not been dropped by `thin`."""
        return Chunk.join([chunk for chunk, _, _ in self._parts])

    def thin(self) -> None:
        """Drop the rows that can no longer be in the sample: a class's share only ever falls."""
        shares = self._shares()
        for index, (chunk, classes, draws) in enumerate(self._parts):
            if not (kept := draws < shares[classes]).all():
                self._parts[index] = chunk[kept], classes[kept], draws[kept]

    def rows(self) -> Chunk:
        """The sample. Its weights are how many rows of the table each row stands for."""
        self.thin()
        classes = np.concatenate([classes for _, classes, _ in self._parts])
        return replace(self.everything(), weights=1 / self._shares()[classes])

    def _shares(self) -> np.ndarray:
        counts, width = np.array(list(self.counts.values())), self._parts[0][0].frame.shape[1]
        size = min(SAMPLE_ROWS, max(_FEWEST_ROWS, SAMPLE_CELLS // max(1, width)))
        # Room is shared equally among the classes, and what a small one leaves goes to the rest.
        room, quota = max(size / 2, 2 * _FEWEST_ROWS), 0.0
        for done, count in enumerate(np.sort(counts)):
            quota = room / (len(counts) - done)
            room -= min(count, quota)
        return np.minimum(1, np.maximum(size / max(1, counts.sum()), quota / counts))
