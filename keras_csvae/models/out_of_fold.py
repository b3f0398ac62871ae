"""Learning class statistics, and giving each row those of rows other than itself.

A network that read statistics which hold a row's own label would trust them far too much. So a
member's training rows are split again, and each part gets the statistics of the rest.
"""

import math
import time
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from csvae_core.columns.categories import UNSEEN
from csvae_core.columns.texts import FIRST_WORD
from csvae_core.tables.rows import Rows
from csvae_core.tables.text import FEWEST_ROWS
from keras_csvae.engine import backend
from keras_csvae.engine.data import Blocks
from keras_csvae.engine.folds import Folds, drawn_rows
from keras_csvae.layers.scaler import Scaler
from keras_csvae.layers.statistics import STRONGEST, Addresses, ClassStatistics, length_feature
from keras_csvae.models.evidence import Scores, code_statistics, word_weights

_INNER_FOLDS = 4
_TEXT_WORK = 20_000_000  # Terms times classes, in the rows that the words' weights are fitted to.
_TEXT_WORK_A_SECOND = 1_000_000  # Of a time limit: about a fifth of what two cores can do.


class OutOfFold:
    """Tables learned from subsets of the folds, and which of them each member reads.

    Args:
        tables: the counted statistics and then each text's, as [subsets, slots, width].
        training: [members, folds + 1], the subset for a training row of each fold.
    """

    def __init__(self, scaler: Scaler, tables: Sequence[np.ndarray], training: np.ndarray) -> None:
        self._scaler, self._tables, self._training = scaler, tables, training

    @classmethod
    def of_layer(cls, scaler: Scaler, members: int) -> "OutOfFold":
        """From the lanes that a model holds: a training row gets the lane of its own fold."""
        layer = _layer_of(scaler)
        tables = [own.table.numpy() for own in (layer, *layer.texts)]
        return cls(scaler, tables, np.tile(np.arange(layer.folds + 1) % layer.folds, (members, 1)))

    def of_training_rows(self, rows: Rows, folds: np.ndarray) -> np.ndarray:
        """[rows, members, features]."""
        addresses = _Addresses(self._scaler, rows)
        return np.stack([self._look_up(addresses, own[folds]) for own in self._training], axis=1)

    def of_unseen_rows(self, rows: Rows, member: int) -> np.ndarray:
        """[rows, features], as the model itself will look them up."""
        layer = _layer_of(self._scaler)
        lane = member if layer.hold_out else layer.first_lane
        return self._look_up(_Addresses(self._scaler, rows), np.full(len(rows), lane))

    def _look_up(self, addresses: "_Addresses", subsets: np.ndarray) -> np.ndarray:
        counted, *texts = self._tables
        places = addresses.slots + counted.shape[1] * subsets[:, None]
        found = counted.reshape(-1, counted.shape[2]).take(places, axis=0)
        parts = [found.reshape(len(found), places.shape[1] * counted.shape[2])]
        for table, terms, scale in zip(texts, addresses.terms, addresses.scales, strict=True):
            sums = np.empty((len(found), table.shape[2]), np.float32)
            for subset in np.unique(subsets):
                sums[subsets == subset] = terms[subsets == subset] @ table[subset]
            parts += [np.clip(sums, -STRONGEST, STRONGEST), length_feature(scale)]
        return np.hstack(parts)


class _Addresses:
    """`Addresses` as arrays, with each text's terms as a sparse, scaled matrix [rows, terms]."""

    def __init__(self, scaler: Scaler, rows: Rows) -> None:
        found = Addresses(*backend.run_once(scaler.addresses, rows.inputs()))
        self.slots, self.scales = found.slots[0], [scale[0] for scale in found.scales]
        self.terms = []
        for text, [terms], scale in zip(
            _layer_of(scaler).texts, found.terms, self.scales, strict=True
        ):
            row, place = np.nonzero(terms >= FIRST_WORD)
            shape = (len(rows), text.table.shape[1])
            self.terms.append(sparse.csr_array((scale[row, 0], (row, terms[row, place])), shape))


def _layer_of(scaler: Scaler) -> ClassStatistics:
    assert scaler.statistics is not None
    return scaler.statistics


def learn_tables(
    scaler: Scaler, blocks: Blocks, folds: Folds, deadline: float = math.inf
) -> OutOfFold:
    """Fill the layer's lanes, and return them with the tables that only training needs."""
    layer = _layer_of(scaler)
    subsets, training = _subsets(layer, folds)
    distinct, places = np.unique(subsets, axis=0, return_inverse=True)
    scores = Scores(len(blocks.counts), layer.scores)
    affordable = _TEXT_WORK_A_SECOND * (deadline - time.monotonic()) / max(1, len(layer.texts))
    counts, texts = _count(scaler, blocks, folds, np.clip(affordable, _TEXT_WORK / 20, _TEXT_WORK))
    ends = layer.ends.numpy().ravel().astype(int)
    # The counts of a column of codes' rare values say nothing of how common a new one is.
    rare = layer.starts.numpy().ravel().astype(int)[: len(layer.places)] + UNSEEN
    tables = [code_statistics(counts, distinct, ends, rare, scores)]
    tables += [word_weights(*text, distinct, scores) for text in texts]
    lanes = places[: layer.lanes]
    for own, table in zip((layer, *layer.texts), tables, strict=True):
        own.table.assign(table[lanes])
    # The lanes come first, so that a member finds its own under its number.
    order = [*lanes, *np.setdiff1d(np.arange(len(distinct)), lanes)]
    renumbered = np.array([order.index(place) for place in places])
    return OutOfFold(scaler, [table[order] for table in tables], renumbered[training])


def _subsets(layer: ClassStatistics, folds: Folds) -> tuple[np.ndarray, np.ndarray]:
    """The folds that each table is learned from, the lanes first; and `OutOfFold`'s `training`.

    After the folds comes one more, of the rows that are never held out.
    """
    every = np.arange(folds.count + 1)
    subsets = [every != lane % folds.count for lane in range(layer.lanes)]
    if not layer.hold_out:
        subsets[layer.first_lane] = every >= 0
        subsets.append(every < folds.count)
        own_fold = np.append(np.arange(folds.count), layer.lanes)
        training = np.tile(own_fold, (len(folds.of_member), 1))
    else:
        training = np.empty((len(folds.of_member), len(every)), int)
        for member, held_out in enumerate(folds.of_member):
            inner = (every - held_out - 1) % folds.count % _INNER_FOLDS
            training[member] = len(subsets) + inner
            subsets += [(every != held_out) & (inner != part) for part in range(_INNER_FOLDS)]
    has_rows = np.append(np.ones(folds.count, bool), folds.unjudged.any())
    return np.array(subsets) & has_rows, training


def _count(
    scaler: Scaler, blocks: Blocks, folds: Folds, text_work: float
) -> tuple[np.ndarray, list[tuple[sparse.csr_array, Rows, np.ndarray]]]:
    """The rows in each [fold, slot, class]; and for each text a sample's terms, rows and folds."""
    layer, classes = _layer_of(scaler), len(blocks.counts)
    shape = (folds.count + 1, layer.table.shape[1], classes)
    counts, slot_rows = np.zeros(np.prod(shape), np.float32), np.zeros(shape[1], int)
    usual_weights = blocks.totals / np.maximum(1, blocks.counts)
    parts, shares = [], None
    for index in range(len(blocks)):
        rows, draws = blocks[index], folds.draws[index]
        own, addresses = folds.of(rows, draws) % shape[0], _Addresses(scaler, rows)
        cells = (own[:, None] * shape[1] + addresses.slots) * classes + rows.labels[:, None]
        # A heavy row, such as one with copies, is still only one row's evidence.
        evidence = np.minimum(1, rows.weights / usual_weights[rows.labels], dtype=np.float32)
        np.add.at(counts, cells.ravel(), np.repeat(evidence, cells.shape[1]))
        slot_rows += np.bincount(addresses.slots.ravel(), minlength=shape[1])
        if addresses.terms:
            if shares is None:
                work = classes * max(terms.nnz for terms in addresses.terms) / len(rows)
                shares = _class_shares(blocks.counts, text_work / max(1, work))
            kept = drawn_rows(draws, shares[rows.labels])
            parts.append((rows[kept], own[kept], *(terms[kept] for terms in addresses.terms)))
    counts = counts.reshape(shape)
    counts[:, slot_rows < FEWEST_ROWS] = 0  # Or a quiet day would give its rows' labels away.
    if not parts:
        return counts, []
    samples, their_folds, *texts = zip(*parts, strict=True)
    sample, sample_folds = Rows.join(samples), np.concatenate(their_folds)
    return counts, [(sparse.vstack(t, "csr"), sample, sample_folds) for t in texts]


def _class_shares(counts: np.ndarray, rows: float) -> np.ndarray:
    """The share of each class to take, for about so many rows with the small classes whole."""
    if counts.sum() <= rows:
        return np.ones(len(counts))
    quotas = np.sort(counts)
    taken = np.cumsum(quotas) + quotas * np.arange(len(quotas))[::-1]
    quota = np.interp(rows, np.append(0, taken), np.append(0, quotas))
    return np.asarray(np.minimum(1, quota / np.maximum(1, counts)))
