"""Tables of what each code, stretch of time and word says of the classes.

A row costs a few look-ups, however many values there are. Each table has a lane for every fold,
which was learned without that fold's rows, and a member reads the lane of the fold that it holds
out. `keras_csvae.models.out_of_fold` learns them.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from csvae_core.columns.categories import BLANK, FIRST_CATEGORY, UNSEEN, Code
from csvae_core.columns.numbers import Number
from csvae_core.columns.texts import FIRST_WORD, NO_WORD, Text
from csvae_core.schema import Schema
from csvae_core.tables.rows import CODES, NUMERIC, WORDS
from keras_csvae.architecture import independent_members
from keras_csvae.engine.backend import Tensor
from keras_csvae.engine.folds import fold_count
from keras_csvae.layers.members import Constants, side_by_side

STRONGEST = 8.0  # A text's statistics are sums, so they are clipped to this.
_MOST_SCORES, _UNLABELLED_SCORES = 32, 8
_PAIR_FACTOR = 40_503  # Times any word's id, it still fits in 31 bits.


class Addresses(NamedTuple):
    """Each is [members or 1, rows, any].

    Attributes:
        slots: rows of `ClassStatistics.table`, one for each code, number that acts as a code, and
            key of the calendar.
        terms: for each text column, rows of its table: words, then pairs. `NO_WORD` pads them.
        scales: for each text column, 1 / the root of the number of words.
    """

    slots: Tensor
    terms: list[Tensor]
    scales: list[Tensor]


def coded_columns(schema: Schema) -> dict[int, Code]:
    return {at: c for at, c in enumerate(schema.categorical) if isinstance(c, Code)}


def coded_numbers(schema: Schema) -> dict[int, Number]:
    return {at: c for at, c in enumerate(schema.numeric) if isinstance(c, Number) and c.code_slots}


def score_count(classes: int) -> int:
    """How many numbers say what a value means for the classes; `classes` is 0 if not known."""
    if not classes:
        return _UNLABELLED_SCORES
    return 1 if classes == 2 else min(classes, _MOST_SCORES)


def length_feature(scale: Tensor) -> Tensor:
    """For arrays and tensors alike."""
    return 1 - 2 * scale


@independent_members
class WordTable(Constants):
    """A text column's words and pairs, each with the weights of two linear models."""

    in_graph = False

    def __init__(self, name: str, column: Text, lanes: int, width: int) -> None:
        super().__init__(name)
        first, second = np.reshape(column.pairs, (-1, 2)).astype(int).T
        words = FIRST_WORD + len(column.words)
        # A hash table with more slots than words, so that a slot and a first word imply the second.
        pairs = np.zeros((1, (4 * len(first) + words) | 1, 2))
        slots = (first * _PAIR_FACTOR + second) % pairs.shape[1]
        slots, kept = np.unique(slots, return_index=True)  # The commonest of those that collide.
        pairs[0, slots] = np.column_stack([first[kept], words + kept])
        self.create({"pairs": pairs, "table": np.zeros((lanes, words + len(first), width))})

    def terms(self, ids: Tensor) -> Tensor:
        first, second, pairs = ids[..., :-1], ids[..., 1:], self.pairs.value[0]
        slots = ops.mod(first * _PAIR_FACTOR + second, pairs.shape[0])
        found = ops.cast(ops.take(pairs, slots, axis=0), "int32")
        return ops.concatenate(
            [ids, ops.where(ops.equal(found[..., 0], first), found[..., 1], NO_WORD)], axis=-1
        )


@independent_members
class ClassStatistics(Constants):
    """Features are `scores` log odds ratios and a log count for each code and key of the calendar;
    then for each text, twice `scores` sums over its words, and its length.

    Args:
        time_slots: the size of each key of the calendar.
        hold_out: if false, all members read one more lane, learned from every row.
    """

    in_graph = False

    def __init__(
        self, schema: Schema, time_slots: Sequence[int], members: int, *, hold_out: bool
    ) -> None:
        super().__init__("statistics")
        codes, numbers = coded_columns(schema), coded_numbers(schema)
        self.places, self.number_places = tuple(codes), tuple(numbers)
        self.parts = tuple((place, part.start, part.stop) for _, place, part in schema.texts)
        self.scores, self.hold_out, self.folds = (
            score_count(schema.classes),
            hold_out,
            fold_count(members),
        )
        if hold_out:
            self.lanes, self.readers, self.first_lane = self.folds, members, 0
        else:
            self.lanes, self.readers, self.first_lane = self.folds + 1, 1, self.folds
        sizes = [FIRST_CATEGORY + len(column.categories) for column in codes.values()]
        sizes += [*(FIRST_CATEGORY + column.code_slots for column in numbers.values()), *time_slots]
        self.width = len(sizes) * (self.scores + 1) + len(self.parts) * (2 * self.scores + 1)
        ends = np.cumsum(sizes)[None, None]
        table = np.zeros((self.lanes, sum(sizes), self.scores + 1), np.float32)
        self.create({"starts": ends - sizes, "ends": ends, "table": table})
        if numbers:
            low, high = schema.ranges()[:, None, None, list(numbers)]
            slots = [[[column.code_slots for column in numbers.values()]]]
            self.create({"low": low, "high": high, "modulus": slots})
        self.texts = [
            WordTable(f"words_{n}", column, self.lanes, 2 * self.scores)
            for n, (column, _, _) in enumerate(schema.texts, 1)
        ]

    def read_lanes(self) -> list[tuple[keras.Variable, np.ndarray]]:
        """Each table, with the lanes of it that some member reads."""
        read = slice(self.first_lane, self.first_lane + self.readers)
        return [(own.table, own.table.numpy()[read]) for own in (self, *self.texts)]

    def features_of_time(self, key: int) -> list[int]:
        """Which features come from a key of the calendar."""
        start = (len(self.places) + len(self.number_places) + key) * (self.scores + 1)
        return list(range(start, start + self.scores + 1))

    def addresses(self, cells: Mapping[str, Tensor], time_slots: list[Tensor]) -> Addresses:
        parts = time_slots
        if self.number_places:
            parts = [self._number_codes(cells[NUMERIC]), *parts]
        if self.places:
            codes = ops.take(cells[CODES], np.array(self.places, np.int32), axis=-1)
            parts = [ops.cast(codes, "float32"), *parts]
        slots = ops.minimum(side_by_side(parts) + self.starts.value, self.ends.value - 1)
        terms, scales = [], []
        for text, (place, start, stop) in zip(self.texts, self.parts, strict=True):
            is_filled = ops.cast(ops.not_equal(cells[CODES][..., place, None], BLANK), "int32")
            ids = cells[WORDS][..., start:stop] * is_filled
            count = ops.sum(ops.cast(ids > NO_WORD, "float32"), axis=-1, keepdims=True)
            terms.append(text.terms(ids))
            scales.append(1 / ops.sqrt(ops.maximum(count, 1.0)))
        return Addresses(ops.cast(slots, "int32"), terms, scales)

    def _number_codes(self, numeric: Tensor) -> Tensor:
        values = ops.take(numeric, np.array(self.number_places, np.int32), axis=-1)
        is_blank, low = ops.isnan(values), self.low.value
        values = ops.where(is_blank, low, values)
        is_known = (values >= low) & (values <= self.high.value)
        distance = ops.cast(ops.where(is_known, values - low, 0.0), "int32")
        slots = ops.cast(ops.mod(distance, ops.cast(self.modulus.value, "int32")), "float32")
        return ops.where(
            is_blank, float(BLANK), ops.where(is_known, FIRST_CATEGORY + slots, float(UNSEEN))
        )

    def look_up(self, addresses: Addresses) -> Tensor:
        """Each member's features, [readers, rows, width]."""
        found = self._rows_of(self.table.value, addresses.slots)
        parts = [ops.reshape(found, (found.shape[0], -1, found.shape[2] * found.shape[3]))]
        for text, terms, scale in zip(self.texts, *addresses[1:], strict=True):
            sums = ops.sum(self._rows_of(text.table.value, terms), axis=2) * scale
            parts += [ops.clip(sums, -STRONGEST, STRONGEST), length_feature(scale)]
        return side_by_side(parts)

    def _rows_of(self, table: Tensor, rows: Tensor) -> Tensor:
        lanes, size, width = table.shape
        first = min(self.first_lane, lanes - self.readers)  # An export keeps only `read_lanes`.
        starts = size * (first + np.arange(self.readers, dtype=np.int32))
        return ops.take(ops.reshape(table, (-1, width)), rows + starts[:, None, None], axis=0)
