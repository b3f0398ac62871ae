"""Which rows each member holds out."""

from dataclasses import replace

import numpy as np

from csvae_core.copies import hash_rows
from csvae_core.errors import InputError
from csvae_core.tables.rows import Rows
from keras_csvae.engine.data import Blocks, cell_bits, tell_copies_apart

NEVER_HELD_OUT = -1
_MARKS, _MARKED_ROWS = 16, 2000
_SAMPLE_ROWS, _SAMPLE_CELLS = 14_000, 2_000_000


def fold_count(members: int) -> int:
    """With fewer than five, a member would train on too few of the rows."""
    return max(members, 5)


def row_draws(rows: Rows, seed: int) -> np.ndarray:
    """A number in [0, 1) for each row that depends on its content, not on its position."""
    hashes = hash_rows([*cell_bits(rows), rows.labels], len(rows), seed)
    return (tell_copies_apart(hashes) >> np.uint64(11)) / 2.0**53


def drawn_rows(draws: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """A sample of rows that does not depend on the table's order, nor on their folds."""
    chosen = np.flatnonzero(draws * 2**20 % 1 < chances)  # The high digits decide the fold.
    return chosen[np.argsort(draws[chosen])]


def row_marks(blocks: Blocks, seed: int) -> list[float]:
    """The smallest draws of a few rows. A table that has them all is, or includes, this one."""
    return list(np.sort(row_draws(blocks[0][:_MARKED_ROWS], seed))[:_MARKS].tolist())


def has_marks(blocks: Blocks, seed: int, marks: list[float]) -> bool:
    found = [np.isin(marks, row_draws(blocks[index], seed)) for index in range(len(blocks))]
    return bool(np.any(found, axis=0).all())


def folds_by_cuts(cuts: np.ndarray, rows: Rows, draws: np.ndarray) -> np.ndarray:
    return np.asarray((draws[:, None] > cuts[rows.labels]).sum(axis=1))


def group_folds(groups: np.ndarray, labels: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """A fold for each group id, sharing out first the groups that hold the rarest classes."""
    sizes = np.bincount(groups)
    rarest = np.full(len(sizes), np.inf)
    np.minimum.at(rarest, groups, np.bincount(labels)[labels])
    random = np.random.default_rng(seed)
    order = np.lexsort((random.random(len(sizes)), -sizes, rarest))
    # Each run of `folds` like groups goes to different folds, in an order of its own.
    laps = random.permuted(np.tile(np.arange(folds), (len(sizes) // folds + 1, 1)), axis=1)
    laps[0] = np.arange(folds)  # So that the first folds have groups even if there are few.
    return laps.ravel()[np.argsort(order)]


def validation_rows(
    labels: np.ndarray, groups: np.ndarray | None, share: float, seed: int
) -> np.ndarray:
    """Mark a share of each class, or of the groups, leaving every class a row to train on."""
    if groups is not None:
        return np.asarray(group_folds(groups, labels, max(2, round(1 / share)), seed)[groups] == 0)
    random, marked = np.random.default_rng(seed), np.zeros(len(labels), dtype=bool)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        count = min(len(rows) - 1, max(1, round(share * len(rows))))
        marked[random.choice(rows, count, replace=False)] = True
    return marked


class Folds:
    """Stratified folds that keep a row in its fold when the table is reordered or grows.

    Each class's draws are cut at their quantiles. The model saves the cuts, so a later `fit`
    holds the same rows out of the same members, and its calibration stays honest.

    Attributes:
        draws: those of each block's rows.
        sample: at most a few thousand rows a class, weighted to stand for the whole table.
        held_out: for each member, its rows of `sample`.
        judged: those rows, member after member.
        unjudged: the classes with too few rows to hold any out.
    """

    def __init__(self, blocks: Blocks, members: int, seed: int, cuts: np.ndarray | None) -> None:
        self.seed, self.count = seed, fold_count(members)
        self.draws: list[np.ndarray] = []
        self._of_group: np.ndarray | None = None
        if blocks.whole is not None and blocks.whole.groups[0] >= 0:
            groups = blocks.whole.groups
            self.count = min(self.count, len(np.unique(groups)))
            if self.count < 2:
                raise InputError("All training rows are in one group; holding some out takes two.")
            self._of_group = group_folds(groups, blocks.whole.labels, self.count, seed)
        self.sample, draws = self._draw_sample(blocks)
        by_class = [draws[self.sample.labels == label] for label in range(len(blocks.counts))]
        inner = np.arange(1, self.count) / self.count
        self.cuts = cuts
        if cuts is None and self._of_group is None:
            self.cuts = np.array([np.quantile(d, inner) if len(d) > 1 else inner for d in by_class])
        self.unjudged = np.zeros(len(by_class), dtype=bool)
        folds = self.of(self.sample, draws)
        for label in range(len(by_class)):
            self.unjudged[label] = len(np.unique(folds[self.sample.labels == label])) < 2
        self.of_member = np.arange(members) % self.count
        folds = self.of(self.sample, draws)
        self.held_out = [np.flatnonzero(folds == fold) for fold in self.of_member]
        self.judged = self.sample[np.concatenate(self.held_out)]

    def _draw_sample(self, blocks: Blocks) -> tuple[Rows, np.ndarray]:
        width = blocks.cells / blocks.counts.sum()
        most = max(100, min(_SAMPLE_ROWS, _SAMPLE_CELLS / width) / np.sqrt(len(blocks.counts)))
        share = np.minimum(1, most / np.maximum(1, blocks.counts))
        parts, all_draws = [], []
        for index in range(len(blocks)):
            rows = blocks[index]
            draws = row_draws(rows, self.seed)
            self.draws.append(draws)
            chosen = drawn_rows(draws, share[rows.labels])
            parts.append(rows[chosen])
            all_draws.append(draws[chosen])
        sample = Rows.join(parts)
        drawn = np.bincount(sample.labels, sample.weights, len(share))
        weights = sample.weights * (blocks.totals / np.maximum(drawn, 1e-30))[sample.labels]
        return replace(sample, weights=weights), np.concatenate(all_draws)

    def of(self, rows: Rows, draws: np.ndarray) -> np.ndarray:
        if self._of_group is not None:
            folds = self._of_group[rows.groups]
        else:
            assert self.cuts is not None
            folds = folds_by_cuts(self.cuts, rows, draws)
        return np.where(self.unjudged[rows.labels], NEVER_HELD_OUT, folds)
