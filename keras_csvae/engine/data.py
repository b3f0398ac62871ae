"""Training rows in blocks of bounded size, whether they came as a table or as a stream."""

import itertools
import math
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from csvae_core.chunks import Chunk, batches, chunk_reader
from csvae_core.copies import chance_matches, find_originals, hash_rows, holds_ids
from csvae_core.errors import InputError
from csvae_core.families import find_families
from csvae_core.policy import Policy
from csvae_core.schema import Schema
from csvae_core.tables.labels import MAX_CLASSES, find_classes
from csvae_core.tables.rows import Rows
from keras_csvae.engine.sample import ClassSample

BLOCK_ROWS, BLOCK_CELLS = 2**16, 2**23
STREAM_CELLS_IN_MEMORY = 10_000_000


@dataclass
class Source:
    """What one pass over the labelled rows found, before anything is encoded."""

    read: Callable[[], Iterator[Chunk]]
    rows: int
    labels: np.ndarray  # The distinct labels.
    sample: Chunk  # For the schema and the scaling; see `ClassSample`.
    whole: Chunk | None  # Every row, if they are in memory.
    # A pipeline repeats rows to train on them more; in a table, each copy is a case.
    is_pipeline: bool = False
    reread: Chunk | None = None  # A pipeline's first batch, on another pass.

    def classes(self) -> np.ndarray:
        """How many rows each spelling has decides which spellings are one class."""
        sample = self.sample
        assert sample.weights is not None
        rows = np.append(np.zeros(len(self.labels)), sample.weights)
        return find_classes(np.append(self.labels, sample.labels), rows)

    @classmethod
    def of_table(cls, chunk: Chunk, seed: int) -> "Source":
        labels, chunk = _few_enough(pd.unique(chunk.labels)), _without_weightless(chunk)
        sample = ClassSample(seed)
        sample.add(chunk)
        return cls([chunk].__iter__, len(chunk), labels, sample.rows(), chunk)

    @classmethod
    def of_stream(cls, read: Callable[[], Iterator[Chunk]], seed: int) -> "Source":
        sample, labels = ClassSample(seed), np.empty(0, object)
        rows, is_large = 0, False
        for chunk in read():
            labels = _few_enough(pd.unique(np.append(labels, pd.unique(chunk.labels))))
            rows += len(chunk)
            is_large = rows * chunk.frame.shape[1] > STREAM_CELLS_IN_MEMORY
            sample.add(_without_weightless(chunk))
            if is_large:
                sample.thin()
        if not rows:
            raise InputError("The dataset has no rows.")
        if not is_large:
            return replace(cls.of_table(sample.everything(), seed), labels=labels)
        return cls(lambda: map(_without_weightless, read()), rows, labels, sample.rows(), None)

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


def cell_bits(rows: Rows) -> list[np.ndarray]:
    """Each column as integers that are equal where the cells are."""
    # Adding 0 makes -0.0 and 0.0 alike, and the layout makes each column one run of memory.
    numeric = np.add(rows.numeric, np.float32(0), order="F")
    if not np.isfinite(numeric).all():
        numeric = np.nan_to_num(numeric, copy=False, nan=-1e37)
    return [*numeric.view(np.int32).T, *rows.codes.T, *rows.word_hashes()]


def cell_hashes(rows: Rows, columns: list[int] | None = None) -> np.ndarray:
    bits = cell_bits(rows)
    return hash_rows(bits if columns is None else (bits[index] for index in columns), len(rows))


def _few_enough(labels: np.ndarray) -> np.ndarray:
    if len(labels) > MAX_CLASSES:
        find_classes(list(labels))  # Refuses now, not after the rest of the file.
    return labels


def _without_weightless(chunk: Chunk) -> Chunk:
    if chunk.weights is None or chunk.weights.all():
        return chunk
    return chunk[chunk.weights > 0]


class Blocks:
    """Encoded rows dealt at random into blocks, so that each is a fair sample of a sorted file.

    A stream too large for memory is dealt into temporary files, which go when this object does.

    Args:
        merge_copies: keep only the first of a row's copies, so that no split can part them. It
            has the weight of them all, unless a pipeline made them.
        statistics: how many a row will be given in training. A block may hold four times as many
            of those as of cells, since it keeps fewer copies of them.
        policy: the rows keep the columns that its costs name.

    Attributes:
        counts: the rows of each class.
        totals: their weight.
        copies: the rows of each class that were merged into others.
        mean_amounts: those columns' means, [classes, columns].
    """

    def __init__(
        self,
        source: Source,
        schema: Schema,
        classes: np.ndarray,
        seed: int,
        *,
        merge_copies: bool = False,
        statistics: int = 0,
        policy: Policy | None = None,
    ) -> None:
        width = len(schema.used) + schema.words
        self._count = math.ceil(
            max(1, source.rows / BLOCK_ROWS, source.rows * (width + statistics / 4) / BLOCK_CELLS)
        )
        self.whole: Rows | None = None
        self._folder = None if source.whole is not None else tempfile.TemporaryDirectory()
        self._weights: np.ndarray | None = None  # Of every row, once some have been merged away.
        self._random, parts, compared = np.random.default_rng(seed), [], None
        for chunk in source.read():
            rows = chunk.encode(schema, classes, policy)
            homes = self._random.integers(self._count, size=len(rows), dtype=np.uint16)
            compared = compared or _columns_without_ids(rows, schema)
            hashes = cell_hashes(rows, compared) if merge_copies else np.empty(0, np.uint64)
            parts.append((homes, rows.labels, rows.weights, hashes, rows.amounts))
            if self._folder is None:
                self.whole = rows
            else:
                self._write(rows, homes)
        self._homes, labels, weights, hashes, amounts = map(
            np.concatenate, zip(*parts, strict=True)
        )
        given = np.bincount(labels, minlength=len(classes))
        if merge_copies and compared:
            originals = find_originals(hashes, labels, partial(self._chance, compared))
            weights = self._merge(originals, weights, add_up=not source.is_pipeline)
        if merge_copies and self.whole and self.whole.groups[0] < 0:
            self.whole = _in_families(self.whole)
        self.counts = np.bincount(labels[weights > 0], minlength=len(classes))
        self.totals = np.bincount(labels, weights, len(classes))
        self.copies = given - self.counts
        self.mean_amounts = np.zeros((len(classes), amounts.shape[1]))
        for means, column in zip(self.mean_amounts.T, amounts.T, strict=True):
            sums = np.bincount(labels, weights * column, len(classes))
            means[:] = sums / np.maximum(self.totals, 1e-30)
        self.cells = int(self.counts.sum()) * width

    def _chance(self, columns: list[int], rows: np.ndarray, matches: np.ndarray) -> np.ndarray:
        sample, expected = _columns(self[0], columns), np.empty(len(rows))
        for block in np.unique(self._homes[rows]):
            here = self._homes[rows] == block
            places = np.flatnonzero(self._homes == block).searchsorted(rows[here])
            cells = _columns(self[block][places], columns)
            expected[here] = chance_matches(cells, sample, matches[here], len(self._homes))
        return expected

    def _merge(self, originals: np.ndarray, weights: np.ndarray, *, add_up: bool) -> np.ndarray:
        is_original = originals == np.arange(len(originals))
        if is_original.all():
            return weights
        merged = np.bincount(originals, weights, len(weights)) if add_up else weights * is_original
        merged = merged.astype(np.float32)
        if self.whole is None:
            self._weights = merged
        else:
            self.whole = replace(self.whole, weights=merged)[is_original]
            self._count = math.ceil(self._count * is_original.mean())
            self._homes = self._random.integers(self._count, size=len(self.whole), dtype=np.uint16)
        return merged

    def _write(self, rows: Rows, homes: np.ndarray) -> None:
        arrays = rows.arrays()
        self._record = np.dtype([(f"f{i}", a.dtype, a.shape[1:]) for i, a in enumerate(arrays)])
        records = np.empty(len(rows), self._record)
        for index, array in enumerate(arrays):
            records[f"f{index}"] = array
        for block in range(self._count):
            with self._path(block).open("ab") as file:
                file.write(records[homes == block].tobytes())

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
        rows = Rows(*(records[name] for name in self._record.names or ()))
        if self._weights is None:
            return rows
        weights = self._weights[self._homes == block]
        return replace(rows, weights=weights)[weights > 0]


def _in_families(rows: Rows) -> Rows:
    """Rows that differ cannot be merged, so those that one row gave rise to become a group."""
    firsts = find_families(_columns(rows), rows.labels)
    return rows if firsts is None else replace(rows, groups=pd.factorize(firsts)[0])


def _columns_without_ids(rows: Rows, schema: Schema) -> list[int]:
    numeric = enumerate(zip(schema.numeric, rows.numeric.T, strict=True))
    ids = {index for index, (column, cells) in numeric if holds_ids(column, cells)}
    return [index for index in range(len(schema.used) + bool(schema.words)) if index not in ids]


def _columns(rows: Rows, chosen: list[int] | None = None) -> list[np.ndarray]:
    every = [*rows.numeric.T, *rows.codes.T, *rows.word_hashes()]
    return every if chosen is None else [every[index] for index in chosen]
