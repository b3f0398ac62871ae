"""Each member's batches, as indices into a table that stays on the device."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from keras import ops

from csvae_core.tables.rows import CODES, NUMERIC, WORDS, Rows
from keras_csvae.engine.backend import Tensor
from keras_csvae.engine.data import Blocks
from keras_csvae.engine.folds import Folds

# Given a member's own training rows and its number: which of them to keep, and new rows for it.
Resampler = Callable[[Rows, int], tuple[slice, Rows]]
Arrays = dict[str, np.ndarray]
# What a batch's inputs hold besides its cells.
WEIGHT, NOISE_KEY, HYPERPARAMETERS = "row_weight", "noise_key", "hyperparameters"
STATISTICS = "class_statistics"

_CACHED_CELLS = 2**25
_BATCH_SIZES = {1000: 64, 4000: 128, 30_000: 256, math.inf: 512}  # By the rows that are drawn.
_EPOCH_ROWS = 70_000  # A longer wait between two looks at the held-out loss would waste time.
_MOST_EPOCHS, _MOST_EPOCHS_IN_TIME = 200, 10_000
# Without held-out rows to go by, the length of training follows the table's size.
_ROWS_TO_SEE, _MOST_BLIND_EPOCHS, _FEWEST_STEPS = 320_000, 70, 200
_MAJORITY_RATIO, _MAJORITY_ROWS = 6, 4000


class Steps(NamedTuple):
    """A run of batches. Only the first `counts` rows of a batch are real; the rest pad it."""

    rows: np.ndarray  # [steps, members, batch size]
    counts: np.ndarray  # [steps, members]
    keys: np.ndarray  # [steps, members], the seeds of the noise
    members: np.ndarray  # [steps, members], each one's number in its own ensemble


class Statistics(Protocol):
    """Features that are learned from labels, and so differ with the member that reads them."""

    def of_training_rows(self, rows: Rows, folds: np.ndarray) -> np.ndarray:
        """[rows, members, features], none learned from the row's own label."""

    def of_unseen_rows(self, rows: Rows, member: int) -> np.ndarray:
        """[rows, features], for rows that the member does not train on."""


@dataclass(frozen=True)
class Block:
    table: Arrays
    members: list[np.ndarray]  # Each member's rows of the table.
    children: int = 0  # How many of the first member's were made from real ones, as by SMOTE.


def padded_table(tables: Sequence[Arrays]) -> Arrays:
    """The tables end to end, padded to a round length so that similar sizes share a program."""
    rows = sum(len(table["label"]) for table in tables)
    width = sum(math.prod(column.shape[1:]) for column in tables[0].values())
    length = max(8192 if width <= 32 else 1024, 1 << (rows - 1).bit_length())  # Up to 1 MB is free.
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
    cells = {
        name: ops.take(column, rows, axis=0) for name, column in table.items() if name != STATISTICS
    }
    x = {name: cells[name] for name in (NUMERIC, CODES) if name in cells}
    if STATISTICS in table:
        _, members, width = table[STATISTICS].shape
        own = rows * members + steps.members[step][:, None]
        x[STATISTICS] = ops.take(ops.reshape(table[STATISTICS], (-1, width)), own, axis=0)
    x |= {
        WEIGHT: cells[WEIGHT] * share,
        NOISE_KEY: steps.keys[step],
        HYPERPARAMETERS: hyperparameters,
    }
    return x, cells["label"], cells["class_weight"] * share


class Feed:
    """The batches of one ensemble. A member's batches depend on nothing but its rows and seed.

    With `epochs=None` an epoch takes a fresh sample of a very large majority class, weighted up
    to stand for the whole, and of a very large table only the next few blocks.

    Attributes:
        follows_loss: whether the held-out loss decides the length of training.
        epochs: the most that there may be.
        usual_epochs: about as many as a table of this size takes; None if the user has said.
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
        statistics: Statistics | None = None,
        has_time_limit: bool = False,
    ) -> None:
        self.blocks, self.folds, self.hold_out, self.seed = blocks, folds, hold_out, seed
        self._shuffle, self._resampler, self._statistics = shuffle, resampler, statistics
        self._fills_batches = steps_per_epoch is not None
        self._cache: dict[int, Block] = {}
        self._cached_cells = 0
        first = self._deal(0)
        labels = first.table["label"][first.members[0]]
        counts = np.bincount(labels, minlength=len(blocks.counts)) * len(blocks)
        self._majority, self._kept = int(counts.argmax()), 1.0
        if epochs is None and steps_per_epoch is None and shuffle:
            minority = counts.sum() - counts.max()
            # A row made from others says nothing new, so it needs no more of the majority.
            original = minority - first.children * len(blocks)
            wanted = max(_MAJORITY_ROWS, _MAJORITY_RATIO * original, minority)
            self._kept = min(1.0, wanted / counts.max())
        self._weigh_classes(class_weights, counts)
        self._keep(0, self._weighed(first))

        rows = blocks.counts.sum() - (1 - self._kept) * blocks.counts[self._majority]
        self.batch_size = batch_size or next(
            size for most, size in _BATCH_SIZES.items() if rows < most
        )
        longest = max(len(self._order(self._cache[0], m, None)) for m in range(len(first.members)))
        slack = 1 if len(blocks) == 1 else 1.02  # Blocks differ a little in size.
        self.steps_per_block = math.ceil(slack * longest / self.batch_size)
        if steps_per_epoch:
            self.steps_per_block = math.ceil(steps_per_epoch / len(blocks))
        self.follows_loss = epochs is None and hold_out and len(folds.judged) > 0
        self.blocks_per_epoch = len(blocks)
        if self.follows_loss and not steps_per_epoch:
            parts = max(1, round(len(blocks) * longest / _EPOCH_ROWS))
            self.blocks_per_epoch = math.ceil(len(blocks) / parts)
        self.steps = self.steps_per_block * self.blocks_per_epoch
        by_rows = min(_MOST_BLIND_EPOCHS, math.ceil(_ROWS_TO_SEE / (self.steps * self.batch_size)))
        by_steps = min(_FEWEST_STEPS // self.steps, _FEWEST_STEPS // 2)
        usual = max(by_rows, by_steps, 2)
        self.usual_epochs = usual if epochs is None else None
        most = _MOST_EPOCHS_IN_TIME if has_time_limit else _MOST_EPOCHS
        self.epochs = epochs or (most if self.follows_loss else usual)

    def _weigh_classes(self, class_weights: np.ndarray | None, counts: np.ndarray) -> None:
        weights = np.ones(len(counts)) if class_weights is None else class_weights.copy()
        weights[self._majority] /= self._kept
        drawn = counts * np.where(np.arange(len(counts)) == self._majority, self._kept, 1)
        self._class_weights = weights / np.average(weights, weights=drawn)
        mass = drawn * weights * self.blocks.totals / np.maximum(1, self.blocks.counts)
        self.class_shares = np.maximum(mass / mass.sum(), 1e-6)  # As the loss sees them.

    def _deal(self, index: int) -> Block:
        rows, draws = self.blocks[index], self.folds.draws[index]
        order = np.argsort(draws) if self._shuffle else np.arange(len(rows))
        folds = self.folds.of(rows, draws)
        members = [
            order[folds[order] != held_out] if self.hold_out else order
            for held_out in self.folds.of_member
        ]
        parts, parents = [rows], [np.arange(len(rows))]
        if self._resampler is not None:
            for member, own in enumerate(members):
                start, real = sum(map(len, parts)), rows[own]
                kept, new = self._resampler(real, member)
                parts.append(new)
                parents.append(own[_parents(new, real)] if self._statistics else own[:0])
                members[member] = np.concatenate([own[kept], start + np.arange(len(new))])
        joined = Rows.join(parts)
        table = joined.inputs() | {"label": joined.labels, WEIGHT: joined.weights}
        if self._statistics is not None:
            # A made row's own statistics would hold its parent's label, which is its own.
            statistics = self._statistics.of_training_rows(rows, folds)
            table[STATISTICS] = statistics[np.concatenate(parents)] if parts[1:] else statistics
            table.pop(WORDS, None)
        return Block(table, members, int(np.count_nonzero(joined.parents[members[0]] >= 0)))

    def _weighed(self, block: Block) -> Block:
        weights = block.table[WEIGHT] * (self.blocks.counts.sum() / self.blocks.totals.sum())
        by_class = weights * self._class_weights[block.table["label"]]
        weighed = {WEIGHT: weights.astype(np.float32), "class_weight": by_class.astype(np.float32)}
        return replace(block, table=block.table | weighed)

    def _keep(self, index: int, block: Block) -> Block:
        self._cached_cells += sum(column.size for column in block.table.values())
        if self._cached_cells <= _CACHED_CELLS or not self._cache:
            self._cache[index] = block
        return block

    def block(self, index: int) -> Block:
        return self._cache.get(index) or self._keep(index, self._weighed(self._deal(index)))

    def unseen_inputs(self, rows: Rows, member: int) -> Arrays:
        """What a member is called on, for rows that it does not train on."""
        inputs = rows.inputs()
        if self._statistics is not None:
            inputs[STATISTICS] = self._statistics.of_unseen_rows(rows, member)
            inputs.pop(WORDS, None)
        return inputs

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
        first = epoch * self.blocks_per_epoch
        for index in (n % len(self.blocks) for n in range(first, first + self.blocks_per_epoch)):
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
                members.append(
                    (order.take(slots, mode="wrap"), counts, keys, np.full(steps, member))
                )
            parts = (np.stack(part, axis=1, dtype=np.int32) for part in zip(*members, strict=True))
            yield block.table, Steps(*parts)


def _parents(new: Rows, real: Rows) -> np.ndarray:
    """The real row that each new one was made from; where none is known, any of its class."""
    parents = np.array(new.parents)
    for label in np.unique(new.labels[parents < 0]):
        orphans = (parents < 0) & (new.labels == label)
        parents[orphans] = np.resize(np.flatnonzero(real.labels == label), orphans.sum())
    return parents
