"""Labelled rows as the user gave them: all at once, or in a stream of batches."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from csvae_core.errors import InputError
from csvae_core.files import PathLike
from csvae_core.policy import Policy
from csvae_core.schema import Schema
from csvae_core.tables.align import aligned, row_index
from csvae_core.tables.frames import as_frame, take_column
from csvae_core.tables.labels import as_labels, as_weights, class_indices, typed_labels
from csvae_core.tables.paths import is_files
from csvae_core.tables.read import BATCH_CELLS, TableFile
from csvae_core.tables.rows import Rows


@dataclass(frozen=True)
class Chunk:
    """Rows with their labels, and optionally weights and groups, checked against each other."""

    frame: pd.DataFrame
    labels: np.ndarray
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None

    @classmethod
    def of(
        cls, x: Any, y: Any, weights: Any = None, groups: Any = None, *, classes: Any = None
    ) -> "Chunk":
        index = row_index(x, y, weights)
        y, weights = aligned(y, index, "y"), aligned(weights, index, "sample_weight")
        frame, labels, groups = as_frame(x), as_labels(y, classes), aligned(groups, index, "groups")
        if groups is not None:
            groups = pd.factorize(np.asarray(groups).ravel(), sort=True, use_na_sentinel=False)[0]
        for name, values in (("y", labels), ("groups", groups)):
            if values is not None and len(values) != len(frame):
                raise InputError(f"x has {len(frame):,} rows and {name} has {len(values):,}.")
        return cls(frame, labels, as_weights(weights, len(frame)), groups)

    @classmethod
    def join(cls, parts: Sequence["Chunk"]) -> "Chunk":
        if len(parts) == 1:
            return parts[0]
        weights = [part.weights for part in parts if part.weights is not None]
        return cls(
            pd.concat([part.frame for part in parts]),
            np.concatenate([part.labels for part in parts]),
            np.concatenate(weights) if weights else None,
        )

    def encode(self, schema: Schema, classes: np.ndarray, policy: Policy | None = None) -> Rows:
        """With the columns that the costs of `policy` name."""
        amounts = policy.amounts(self.frame, schema) if policy is not None else None
        return schema.encode(
            self.frame,
            labels=class_indices(self.labels, classes),
            weights=self.weights,
            groups=self.groups,
            amounts=None if amounts is None else amounts.astype(np.float32),
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Any) -> "Chunk":
        rest = (None if a is None else a[index] for a in (self.weights, self.groups))
        return Chunk(self.frame.iloc[index], self.labels[index], *rest)


class LabelledFile:
    """A table on disk and its target column, to pass as `x` when it may not fit in memory.

    `predict` needs no target. The path, which may stand for several files, and the options are
    those of `read_table`.
    """

    def __init__(
        self,
        path: PathLike | Iterable[PathLike] | TableFile,
        target: str | None = None,
        **options: Any,
    ) -> None:
        self.file = path if isinstance(path, TableFile) else TableFile(path, **options)
        self.target = target

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        for frame in self.file.frames():
            features, labels = self._split(frame)
            yield (features,) if labels is None else (features, labels)

    def read(self) -> tuple[pd.DataFrame, pd.Series | None]:
        """All the rows at once: their features, and their labels if there is a target."""
        return self._split(self.file.read())

    def _split(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series | None]:
        if self.target is None:
            return frame, None
        features, target = take_column(frame, self.target)
        return features, typed_labels(target)


def is_on_disk(x: object) -> bool:
    """Whether `x` is paths or a `LabelledFile`."""
    return isinstance(x, LabelledFile) or is_files(x)


def is_stream(x: Any) -> bool:
    """Whether `x` yields batches: a tf.data.Dataset, a PyDataset, a generator or files."""
    return isinstance(x, Iterator) or is_on_disk(x) or is_dataset(x)


def is_dataset(x: object) -> bool:
    """Whether `x` is a tf.data.Dataset or a PyDataset, which can be read again."""
    return any(hasattr(type(x), name) for name in ("as_numpy_iterator", "on_epoch_end"))


def batches(x: Any, steps: int | None = None) -> Iterator[tuple[Any, ...]]:
    """One pass over a stream, or its first `steps` batches, as (x,), (x, y) or (x, y, weights)."""
    if is_files(x):
        x = LabelledFile(x)
    elif hasattr(x, "as_numpy_iterator"):
        if steps is None and x.cardinality() == -1:
            raise InputError("The dataset repeats for ever. Say how many steps to take from it.")
        x = x.as_numpy_iterator()
    elif hasattr(x, "on_epoch_end"):
        x = map(x.__getitem__, range(x.num_batches or steps or len(x)))
    for batch in itertools.islice(x, steps):
        yield batch if isinstance(batch, tuple) else (batch,)


def chunk_reader(x: Any, classes: Any, steps: int | None = None) -> Callable[[], Iterator[Chunk]]:
    """A function that reads a labelled stream from its start, in chunks of a useful size."""
    if is_files(x) or (isinstance(x, LabelledFile) and x.target is None):
        raise InputError('Name the column of labels, as in LabelledFile(path, "label").')

    def read() -> Iterator[Chunk]:
        for merged in _merged(batches(x, steps)):
            yield Chunk.of(*(*merged, None)[: max(2, len(merged))], classes=classes)

    # A generator can be read only once, so its batches are kept.
    return list(read()).__iter__ if isinstance(x, Iterator) else read


def read_again(x: Any, classes: Any) -> Chunk | None:
    """A dataset's first batch on a later pass; None for a stream that has only one."""
    if hasattr(x, "as_numpy_iterator"):
        x = x.take(1).repeat(2).skip(1)  # Under a seed, a new iterator would draw the same noise.
    return next(chunk_reader(x, classes, 1)(), None) if is_dataset(x) else None


def batch_rows(features: Any) -> int:
    """How many rows a batch has."""
    first = next(iter(features.values())) if isinstance(features, Mapping) else features
    if np.ndim(first) < (1 if isinstance(features, Mapping) else 2):
        raise InputError("The dataset yields single rows. Batch it first: dataset.batch(128).")
    return int(np.shape(first)[0])


def _merged(stream: Iterator[tuple[Any, ...]]) -> Iterator[list[Any]]:
    """Join small batches as arrays, since a frame for each would cost more than training on it."""
    pending: list[tuple[Any, ...]] = []
    cells = 0
    for batch in stream:
        pending.append(batch)
        rows = batch_rows(batch[0])
        cells += rows * (len(batch[0]) if isinstance(batch[0], Mapping) else np.shape(batch[0])[1])
        if cells >= BATCH_CELLS / 2:
            yield [_concatenate(parts) for parts in zip(*pending, strict=True)]
            pending, cells = [], 0
    if pending:
        yield [_concatenate(parts) for parts in zip(*pending, strict=True)]


def _concatenate(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], Mapping):
        return {name: _concatenate([part[name] for part in parts]) for name in parts[0]}
    return (
        pd.concat(parts)
        if isinstance(parts[0], pd.DataFrame | pd.Series)
        else np.concatenate(parts)
    )


def frames(x: Any, steps: int | None = None) -> Iterator[Any]:
    """The features of a table or of a stream, whatever else its batches hold."""
    if is_stream(x):
        yield from (merged[0] for merged in _merged(batch[:1] for batch in batches(x, steps)))
    else:
        yield x
