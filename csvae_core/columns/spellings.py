"""Which of a training column's spellings are one value, and which are values of their own."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import scipy

from csvae_core.columns.base import Sample
from csvae_core.tables import parse
from csvae_core.tables.text import BLANKS, FEWEST_ROWS, fold, tidy

_CHANCE = 0.001  # Of parting two spellings whose labels differ by luck alone.


@dataclass
class Value:
    """Some of a column's rows, under their commonest spelling.

    Attributes:
        classes: how many of the rows each class has.
        weight: how many of the table's rows they stand for, in each class.
    """

    spelling: str | float
    classes: np.ndarray
    weight: np.ndarray

    @property
    def rows(self) -> int:
        return int(self.classes.sum())


class Spellings:
    """A column's distinct spellings, under the key that `fold` gives them."""

    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self.indices, self.texts = parse.distinct(sample.cells)
        self._rows = np.bincount(self.indices, minlength=len(self.texts))
        self._words: dict[str, list[int]] = defaultdict(list)
        for index in np.flatnonzero(self._rows).tolist():
            self._words[fold(self.texts[index])].append(index)
        blank = [index for key in BLANKS for index in self._words.get(key, ())]
        self.filled = len(self.indices) - int(self._rows[blank].sum())
        self.distinct = len(self._words.keys() - BLANKS)

    def values(self) -> tuple[list[Value], Value | None]:
        """Those with enough rows, each word's commonest first; and the rows that are blank."""
        by_spelling = self._by_spelling()
        words = {
            key: [by_spelling[index] for index in indices]
            for key, indices in sorted(self._words.items())
            if indices[0] in by_spelling
        }
        blanks = {key: _joined(words[key]) for key in words if key in BLANKS}
        usual = blanks.get("") or max(blanks.values(), key=lambda value: value.rows, default=None)
        values, blank = [], []
        for key, spelt in words.items():
            if key in blanks and not self._is_a_name(key, blanks[key], usual):
                blank += spelt
            elif sum(value.rows for value in spelt) >= FEWEST_ROWS:
                values += self._parted_by_case(spelt)
        return values, _joined(blank) if blank else None

    def _by_spelling(self) -> dict[int, Value]:
        """Rare words are left out, since there may be nearly as many as rows."""
        table, rows = self._sample.table, self._rows.tolist()
        wanted = [
            index
            for key, indices in self._words.items()
            if key in BLANKS or sum(rows[index] for index in indices) >= FEWEST_ROWS
            for index in indices
        ]
        places = np.full(len(self.texts), len(wanted))
        places[wanted] = range(len(wanted))
        labels = np.zeros(len(self.indices), int) if table.labels is None else table.labels
        shape = (len(wanted) + 1, int(labels.max(initial=0)) + 1)
        slots = places[self.indices] * shape[1] + labels
        classes, weight = (
            np.bincount(slots, weights, shape[0] * shape[1]).reshape(shape)
            for weights in (None, table.weights)
        )
        some_row = np.zeros(len(self.texts), int)
        some_row[self.indices] = np.arange(len(self.indices))
        cells, found = self._sample.cells.iloc[some_row[wanted]].tolist(), {}
        for place, (index, cell) in enumerate(zip(wanted, cells, strict=True)):
            is_number = isinstance(cell, int | float) and self.texts[index]
            spelling = cell if is_number else self.texts[index].strip()
            found[index] = Value(spelling, classes[place], weight[place])
        return found

    def _is_a_name(self, key: str, word: Value, usual: Value | None) -> bool:
        """Whether a word such as NA is a value, and not one more way to write a blank."""
        if key in ("", "nan", "<na>") or word.rows < FEWEST_ROWS or usual is None:
            return False  # Those are what programs make of a missing value.
        if self._sample.declared:
            return True
        return word is not usual and (self._sample.table.labels is None or _differ(word, usual))

    def _parted_by_case(self, spelt: list[Value]) -> list[Value]:
        if len(spelt) == 1:
            return spelt
        cased = defaultdict(list)
        for value in spelt:
            has_case = tidy(value.spelling).lower() != tidy(value.spelling).upper()
            cased[tidy(value.spelling) if has_case else ""].append(value)
        usual, *others = _commonest_first([_joined(values) for values in cased.values()])
        apart = [value for value in others if value.rows >= FEWEST_ROWS and _differ(value, usual)]
        strays = [value for value in others if not any(value is own for own in apart)]
        return [_joined([usual, *strays]), *apart]


def _commonest_first(values: list[Value]) -> list[Value]:
    return sorted(values, key=lambda value: (-value.rows, str(value.spelling)))


def _joined(values: list[Value]) -> Value:
    classes = np.sum([value.classes for value in values], axis=0)
    weight = np.sum([value.weight for value in values], axis=0)
    return Value(_commonest_first(values)[0].spelling, classes, weight)


def _differ(one: Value, other: Value) -> bool:
    """Whether their rows' classes differ by more than chance, by the G-test."""
    counts = np.array([one.classes, other.classes])
    counts = counts[:, counts.any(axis=0)]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    statistic = 2 * scipy.special.xlogy(counts, counts / expected).sum()
    return counts.shape[1] > 1 and bool(
        scipy.special.chdtrc(counts.shape[1] - 1, statistic) < _CHANCE
    )
