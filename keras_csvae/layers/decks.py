"""What generation draws from a class's own rows, since no decoder could give it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from keras import ops

from csvae_core.columns.categories import BLANK, FIRST_CATEGORY, UNSEEN
from csvae_core.columns.numbers import LARGEST
from csvae_core.columns.texts import FIRST_WORD, NO_WORD, Text
from csvae_core.schema import Schema
from csvae_core.tables.blur import COMMON_ROWS
from csvae_core.tables.rows import Rows
from keras_csvae.architecture import independent_members
from keras_csvae.engine.backend import Tensor
from keras_csvae.layers.calendar import dates_of
from keras_csvae.layers.members import Constants
from keras_csvae.layers.statistics import coded_columns, coded_numbers

_FEWEST_CARDS, _MOST_CARDS = 64, 1024  # In one deck.
_CARDS_A_MEMBER = 65_536  # Over all classes and columns, as far as `_FEWEST_CARDS` allows.


class Hand(NamedTuple):
    """One draw from the decks. Each is [members, rows, 1], under the column's place in `Rows`.

    Attributes:
        codes: never blank. For free text, `UNSEEN` means that the cell is made of `words`.
        blanks: 1 where a code is to be blank all the same.
        numbers: `LARGEST` if the column has no value that may be named.
        hours: of the local week, from Monday's midnight, with a fraction.
        words: [members, rows, length].
    """

    codes: dict[int, Tensor]
    blanks: dict[int, Tensor]
    numbers: dict[int, Tensor]
    hours: dict[int, Tensor]
    words: dict[int, Tensor]


class Stock(NamedTuple):
    """The values of some rows, from which decks are filled. NaN is never taken.

    Attributes:
        cells: [rows, decks other than those of words].
        words: for each text column, [rows, length].
    """

    cells: np.ndarray
    words: list[np.ndarray]


def needs_decks(schema: Schema) -> bool:
    return bool(coded_columns(schema) or coded_numbers(schema) or dates_of(schema))


@independent_members
class Decks(Constants):
    """For each member and class, a fixed number of codes, hours of the week and words.

    A deck is cut into the shares of the class's latent clusters, so a row's cards suit its other
    cells. Each deck is filled on its own, and so no two cards tell of one row.
    """

    in_graph = False

    def __init__(self, members: int, classes: int, schema: Schema) -> None:
        super().__init__("decks", members)
        codes, texts = coded_columns(schema), [place for _, place, _ in schema.texts]
        places = ([*codes], [*codes], [*coded_numbers(schema)], [*dates_of(schema)], texts)
        self.places = tuple(map(tuple, places))
        self.lengths = tuple(text.length for text, _, _ in schema.texts)
        single = sum(map(len, places))
        # The deck of each draw: one from each, but as many words as a cell may have.
        self._of_draw = np.repeat(np.arange(single + len(texts)), [1] * single + [*self.lengths])
        self.draws, decks = len(self._of_draw), single + len(texts)
        unnamed = [UNSEEN if isinstance(c, Text) else FIRST_CATEGORY for c in codes.values()]
        defaults = (unnamed, 0, LARGEST, 0, 1, FIRST_WORD)
        self._defaults = np.concatenate(
            [np.full(len(own), d) for own, d in zip((*places, texts), defaults, strict=True)]
        )[:, None]
        self.size = int(np.clip(_CARDS_A_MEMBER // (classes * decks), _FEWEST_CARDS, _MOST_CARDS))
        self.create({"cards": np.zeros((members, classes, decks, self.size))})

    def stock(self, rows: Rows, hours: np.ndarray, sample: Rows, schema: Schema) -> Stock:
        """`hours` are those of the dates. A number counts if five rows of `sample` hold it."""
        coded, _, numbers, _, texts = map(list, self.places)
        codes = rows.codes[:, coded]
        is_known = (codes >= FIRST_CATEGORY) | ((codes == UNSEEN) & np.isin(coded, texts))
        parts = [np.where(is_known, codes, np.nan), codes == BLANK]
        for place in numbers:
            values, counts = np.unique(sample.numeric[:, place], return_counts=True)
            common = values[(counts >= COMMON_ROWS) & (np.abs(values) < LARGEST)]
            own = rows.numeric[:, [place]]
            parts.append(np.where(np.isin(own, common), own, np.nan))
        parts.append(hours)
        words = []
        for _, place, part in schema.texts:
            ids = rows.words[:, part]
            is_known = (ids >= FIRST_WORD) & (rows.codes[:, [place]] == UNSEEN)
            counts = is_known.sum(axis=1, keepdims=True)
            parts.append(np.where(counts > 0, counts, np.nan))
            words.append(np.where(is_known, ids.astype(np.float32), np.nan))
        return Stock(np.hstack(parts, dtype=np.float32), words)

    def filled(
        self,
        stock: Stock,
        clusters: Sequence[np.ndarray],
        random: np.random.Generator,
        otherwise: np.ndarray | None = None,
    ) -> np.ndarray:
        """[decks, size], from these groups of rows. `otherwise` fills a deck that gets no card."""
        rows, sizes = np.concatenate(clusters), np.array(list(map(len, clusters)))
        owners = np.cumsum(sizes).searchsorted((np.arange(self.size) + 0.5) * len(rows) / self.size)
        parts = [_picked(stock.cells[rows], sizes, owners, random)]
        for words in stock.words:
            each = sizes * words.shape[1]
            parts.append(_picked(words[rows].reshape(-1, 1), each, owners, random))
        cards = np.hstack(parts).T
        return np.where(np.isnan(cards), self._defaults if otherwise is None else otherwise, cards)

    def deal(self, label: Tensor, start: Tensor, end: Tensor, uniform: Tensor) -> Hand:
        """Draw from the part of each deck between `start` and `end`, which lie in [0, 1].

        Args:
            uniform: [members, rows, draws].
        """
        members, classes, decks, size = self.cards.shape
        depth = ops.minimum((start + uniform * (end - start)) * size, size - 0.01)
        tops = size * (np.arange(members)[:, None, None] * classes * decks + self._of_draw)
        places = ops.cast(depth, "int32") + tops.astype(np.int32) + label * (decks * size)
        cards = ops.take(ops.reshape(self.cards.value, (-1,)), places, axis=0)
        groups, first = [], 0
        for own in self.places:
            groups.append({place: cards[..., at : at + 1] for at, place in enumerate(own, first)})
            first += len(own)
        codes, blanks, numbers, hours, counts = groups
        for at, place in enumerate(hours, len(codes) + len(blanks) + len(numbers)):
            within = depth[..., at : at + 1]  # Where on its card a draw fell is a draw of its own.
            hours[place] += (within - ops.floor(within)) * 0.998 + 0.001
        words = {}
        for (place, count), length in zip(counts.items(), self.lengths, strict=True):
            is_used = np.arange(length, dtype=np.float32) < count
            words[place] = ops.where(is_used, cards[..., first : first + length], float(NO_WORD))
            first += length
        return Hand(codes, blanks, numbers, hours, words)


def _picked(
    values: np.ndarray, sizes: np.ndarray, owners: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """For each of `owners` and each column, a value of that group, or else of any.

    Args:
        values: [rows, columns], in groups of `sizes` rows.
    """
    is_missing = np.isnan(values)
    present_first = np.argsort(is_missing, axis=0, kind="stable")
    counts = np.add.reduceat(~is_missing, np.cumsum(sizes) - sizes, dtype=int)
    starts = np.where(counts, np.cumsum(counts, axis=0) - counts, 0)[owners]
    counts = np.where(counts, counts, counts.sum(axis=0))[owners]
    ranks = starts + (random.random(counts.shape) * counts).astype(int)
    columns = np.arange(values.shape[1])
    return np.asarray(values[present_first[ranks, columns], columns])
