"""Each member's batches, as indices into a table that stays on the device."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from keras import ops

from csvae_core.tables.rows import CODES, NUMERIC, Rows
from keras_csvae.engine.backend import Tensor
from keras_csvae.engine.data import Blocks
from keras_csvae.engine.folds import Folds, row_draws

# Given a member's own training rows and its number: which of them to keep, and new rows for it.
Resampler = Callable[[Rows, int], tuple[slice, Rows]]
Arrays = dict[str, np.ndarray]
# What a batch's inputs hold besides its cells.
WEIGHT, NOISE_KEY, HYPERPARAMETERS = "row_weight", "noise_key", "hyperparameters"

_CACHED_CELLS = 2**22
_ROWS_TO_SEE, _MOST_EPOCHS, _FEWEST_STEPS = 320_000, 70, 200
_MAJORITY_RATIO, _MAJORITY_ROWS = 6, 4000


class Steps(NamedTuple):
    """A run of batches. Only the first `counts` rows of a batch are real; the rest pad it."""

    rows: np.ndarray  # [steps, members, batch size]
    counts: np.ndarray  # [steps, members]
    keys: np.ndarray  # [steps, members], the seeds of the noise


@dataclass(frozen=True)
class Block:
    table: Arrays
    members: list[np.ndarray]  # Each member's rows of the table.


def padded_table(tables: Sequence[Arrays]) -> Arrays:
    """The tables end to end, padded to a round length so that similar sizes share a program."""
    rows = sum(len(table["label"]) for table in tables)
    length = max(1024, 1 << (rows - 1).bit_length())
    joined = {}
    for name, first in tables[0].items():
        joined[name] = np.zeros((length, *first.shape[1:]), first.dtype)
        np.concatenate([table[name] for table in tables], out=joined[name][:rows])
    return joined


def batch_at(
    step: Tensor, table: dict[str, Tensor], steps: Steps, hyperparameters: dict[str, Tensor]
) -> tuple[dict[str, Tensor], Tensor, Tensor]:
    """Gather one batch as (x, y, sample_weight), each with a leading member axis."""
    rows, counts = steps.rows[step], ops.cast(steps.counts[step], "float32")[:, None]
    size = rows.shape[-1]
    real = ops.cast(np.arange(size, dtype=np.float32) < counts, "float32")
    share = real * (size / ops.maximum(counts, 1.0))  # So that a plain mean ignores the padding.
    cells = {name: ops.take(column, rows, axis=0) for name, column in table.items()}
    x = {name: cells[name] for name in (NUMERIC, CODES) if name in cells}
    x |= {
        WEIGHT: cells[WEIGHT] * share,
        NOISE_KEY: steps.keys[step],
        HYPERPARAMETERS: hyperparameters,
    }
    return x, cells["label"], cells["class_weight"] * share


class Feed:
    """The batches of one ensemble. A member's batches depend on nothing but its rows and seed.

    With `epochs=None` the length of training follows the table, and an epoch takes a fresh
    sample of a very large majority class, weighted up to stand for the whole.
    """

    def __init__(
        self,
        blocks: Blocks,
        folds: Folds,
        *,
        hold_out: bool,
        seed: int,
        epochs: int | None,
        batch_size: int | None,
        steps_per_epoch: int | None = None,
        shuffle: bool = True,
        class_weights: np.ndarray | None = None,
        resampler: Resampler | None = None,
    ) -> None:
        self.blocks, self.folds, self.hold_out, self.seed = blocks, folds, hold_out, seed
        self._shuffle, self._resampler = shuffle, resampler
        self._fills_batches = steps_per_epoch is not None
        self._cache: dict[int, Block] = {}
        first = self._deal(0)
        labels = first[0].labels[first[1][0]]
        counts = np.bincount(labels, minlength=len(blocks.counts)) * len(blocks)
        self._majority, self._kept = int(counts.argmax()), 1.0
        if epochs is None and steps_per_epoch is None and shuffle:
            wanted = max(_MAJORITY_ROWS, _MAJORITY_RATIO * (counts.sum() - counts.max()))
            self._kept = min(1.0, wanted / counts.max())
        self._weigh_classes(class_weights, counts)
        self._cache[0] = self._tabulate(*first)

        rows = blocks.counts.sum()
        self.batch_size = batch_size or (64 if rows < 2000 else 128 if rows < 20_000 else 256)
        longest = max(len(self._order(self._cache[0], m, None)) for m in range(len(first[1])))
        slack = 1 if len(blocks) == 1 else 1.02  # Blocks differ a little in size.
        self.steps_per_block = math.ceil(slack * longest / self.batch_size)
        if steps_per_epoch:
            self.steps_per_block = math.ceil(steps_per_epoch / len(blocks))
        self.steps = self.steps_per_block * len(blocks)
        self.stops_early = epochs is None
        by_rows = min(_MOST_EPOCHS, math.ceil(_ROWS_TO_SEE / (self.steps * self.batch_size)))
        by_steps = min(_FEWEST_STEPS // self.steps, _FEWEST_STEPS // 2)
        self.epochs = max(by_rows, by_steps, 2) if epochs is None else epochs

    def _weigh_classes(self, class_weights: np.ndarray | None, counts: np.ndarray) -> None:
        weights = np.ones(len(counts)) if class_weights is None else class_weights.copy()
        weights[self._majority] /= self._kept
        drawn = counts * np.where(np.arange(len(counts)) == self._majority, self._kept, 1)
        self._class_weights = weights / np.average(weights, weights=drawn)
        mass = drawn * weights * self.blocks.totals / np.maximum(1, self.blocks.counts)
        self.class_shares = np.maximum(mass / mass.sum(), 1e-6)  # As the loss sees them.

    def _deal(self, index: int) -> tuple[Rows, list[np.ndarray]]:
        rows = self.blocks[index]
        draws = row_draws(rows, self.folds.seed)
        order = np.argsort(draws) if self._shuffle else np.arange(len(rows))
        folds = self.folds.of(rows, draws)[order]
        members = [order[folds != f] if self.hold_out else order for f in self.folds.of_member]
        parts = [rows]
        if self._resampler is not None:
            for member, own in enumerate(members):
                start = sum(map(len, parts))
                kept, new = self._resampler(rows[own], member)
                parts.append(new)
                members[member] = np.concatenate([own[kept], start + np.arange(len(new))])
        return Rows.join(parts), members

    def _tabulate(self, rows: Rows, members: list[np.ndarray]) -> Block:
        weights = rows.weights * (self.blocks.counts.sum() / self.blocks.totals.sum())
        table = rows.inputs() | {
            "label": rows.labels,
            WEIGHT: weights.astype(np.float32),
            "class_weight": (weights * self._class_weights[rows.labels]).astype(np.float32),
        }
        return Block(table, members)

    def block(self, index: int) -> Block:
        block = self._cache.get(index) or self._tabulate(*self._deal(index))
        if self.blocks.cells <= _CACHED_CELLS:
            self._cache[index] = block
        return block

    def _order(self, block: Block, member: int, random: np.random.Generator | None) -> np.ndarray:
        rows = block.members[member]
        rows = random.permutation(rows) if random and self._shuffle else rows
        if self._kept == 1:
            return rows
        common = block.table["label"][rows] == self._majority
        # Every so-many-th row of the majority, which keeps the shuffled order even.
        taken = np.diff(np.floor(np.cumsum(common) * self._kept), prepend=0) > 0
        return np.asarray(rows[taken | ~common])

    def epoch(self, epoch: int, salt: int = 0) -> Iterator[tuple[Arrays, Steps]]:
        """The epoch's batches, a block at a time. Another `salt` gives other batches and noise."""
        steps, size = self.steps_per_block, self.batch_size
        for index in range(len(self.blocks)):
            block, members = self.block(index), []
            for member in range(len(block.members)):
                random = np.random.default_rng([self.seed, salt, epoch, index, member])
                order = self._order(block, member, random)
                if self._fills_batches:
                    order = np.resize(np.roll(order, -epoch * steps * size), steps * size)
                # Spread evenly, since a last batch of one or two rows would take a wild step.
                total = min(len(order), steps * size)
                counts = total // steps + (np.arange(steps) < total % steps)
                slots = (np.cumsum(counts) - counts)[:, None] + np.arange(size)
                keys = random.integers(2**31, size=steps)
                members.append((order.take(slots, mode="wrap"), counts, keys))
            parts = (np.stack(part, axis=1, dtype=np.int32) for part in zip(*members, strict=True))
            yield block.table, Steps(*parts)
