"""Training rows in blocks of bounded size, whether they came as a table or as a stream."""

import itertools
import math
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from csvae_core.chunks import Chunk, batches, chunk_reader
from csvae_core.errors import InputError
from csvae_core.schema import Schema
from csvae_core.tables.labels import MAX_CLASSES, find_classes
from csvae_core.tables.rows import Rows

BLOCK_ROWS, BLOCK_CELLS = 2**16, 2**22
SAMPLE_ROWS, SAMPLE_CELLS = 100_000, 3_000_000
STREAM_CELLS_IN_MEMORY = 10_000_000


@dataclass
class Source:
    """What one pass over the labelled rows found, before anything is encoded."""

    read: Callable[[], Iterator[Chunk]]
    rows: int
    labels: np.ndarray  # The distinct labels.
    sample: Chunk  # A uniform sample, for the schema and the scaling.
    whole: Chunk | None  # Every row, if they are in memory.

    @classmethod
    def of_table(cls, chunk: Chunk, seed: int) -> "Source":
        labels, chunk = pd.unique(chunk.labels), _without_weightless(chunk)
        most = _sample_size(chunk)
        sample = chunk
        if len(chunk) > most:
            sample = chunk[np.sort(np.random.default_rng(seed).choice(len(chunk), most, False))]
        return cls([chunk].__iter__, len(chunk), labels, sample, chunk)

    @classmethod
    def of_stream(cls, read: Callable[[], Iterator[Chunk]], seed: int) -> "Source":
        random = np.random.default_rng(seed)
        kept: list[Chunk] = []
        labels: dict[Any, None] = {}
        rows, share = 0, 1.0
        for chunk in read():
            labels |= dict.fromkeys(pd.unique(chunk.labels))
            if len(labels) > MAX_CLASSES:
                find_classes(list(labels))  # Refuses now, not after the rest of the file.
            rows += len(chunk)
            kept.append(chunk if share == 1 else chunk[random.random(len(chunk)) < share])
            if rows * chunk.frame.shape[1] > STREAM_CELLS_IN_MEMORY:
                while sum(map(len, kept)) > _sample_size(chunk):
                    kept, share = [c[random.random(len(c)) < 0.7] for c in kept], share * 0.7
        if not kept:
            raise InputError("The dataset has no rows.")
        if share == 1:
            return cls.of_table(Chunk.join(kept), seed)
        sample = _without_weightless(Chunk.join(kept))
        found = np.array(list(labels), dtype=object)
        return cls(lambda: map(_without_weightless, read()), rows, found, sample, None)

    @classmethod
    def of_repeating(cls, x: Any, classes: Any, steps: int, epochs: int, seed: int) -> "Source":
        """Read an endless stream an epoch at a time, until an epoch brings no new row."""
        stream = batches(x, steps * epochs)
        kept, seen = [], np.empty(0, np.uint64)
        while parts := list(chunk_reader(itertools.islice(stream, steps), classes)()):
            chunk = Chunk.join(parts)
            cells = chunk.frame.assign(**{"\0label": chunk.labels})
            keys = tell_copies_apart(pd.util.hash_pandas_object(cells, index=False).to_numpy())
            new = ~np.isin(keys, seen)
            if not new.any():
                break
            kept.append(chunk[new])
            seen = np.concatenate([seen, keys[new]])
        return cls.of_stream(kept.__iter__, seed)


def tell_copies_apart(hashes: np.ndarray) -> np.ndarray:
    """Rehash so that the first, second and later copies of a row each have a key of their own."""
    copy = pd.Series(hashes).groupby(hashes, sort=False).cumcount().to_numpy(np.uint64)
    return pd.util.hash_array(hashes + copy * np.uint64(0x9E3779B97F4A7C15))


def _sample_size(chunk: Chunk) -> int:
    return min(SAMPLE_ROWS, max(2000, SAMPLE_CELLS // max(1, chunk.frame.shape[1])))


def _without_weightless(chunk: Chunk) -> Chunk:
    if chunk.weights is None or chunk.weights.all():
        return chunk
    return chunk[chunk.weights > 0]


class Blocks:
    """Encoded rows dealt at random into blocks, so that each is a fair sample of a sorted file.

    A stream too large for memory is dealt into temporary files, which go when this object does.
    """

    def __init__(self, source: Source, schema: Schema, classes: np.ndarray, seed: int) -> None:
        self.cells = source.rows * len(schema.used)
        self._count = math.ceil(max(1, source.rows / BLOCK_ROWS, self.cells / BLOCK_CELLS))
        self.counts = np.zeros(len(classes), dtype=np.int64)  # Rows in each class.
        self.totals = np.zeros(len(classes))  # Their weight.
        self.whole: Rows | None = None
        self._folder = None if source.whole is not None else tempfile.TemporaryDirectory()
        random = np.random.default_rng(seed)
        for chunk in source.read():
            rows = chunk.encode(schema, classes)
            np.add.at(self.counts, rows.labels, 1)
            self.totals += np.bincount(rows.labels, rows.weights, len(classes))
            self._homes = random.integers(self._count, size=len(rows), dtype=np.uint16)
            if self._folder is None:
                self.whole = rows
            else:
                self._write(rows)

    def _write(self, rows: Rows) -> None:
        arrays = rows.arrays()
        self._record = np.dtype([(f"f{i}", a.dtype, a.shape[1:]) for i, a in enumerate(arrays)])
        records = np.empty(len(rows), self._record)
        for index, array in enumerate(arrays):
            records[f"f{index}"] = array
        for block in range(self._count):
            with self._path(block).open("ab") as file:
                file.write(records[self._homes == block].tobytes())

    def _path(self, block: int) -> Path:
        assert self._folder is not None
        return Path(self._folder.name, str(block))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, block: int) -> Rows:
        if self.whole is not None:
            return (
                self.whole if self._count == 1 else self.whole[np.flatnonzero(self._homes == block)]
            )
        records = np.fromfile(self._path(block), self._record)
        return Rows(*(records[name] for name in self._record.names or ()))
