"""The kinds of column whose cells each become one code."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import scipy

from csvae_core.columns.base import Column, Ignored, NotPlain, Sample
from csvae_core.columns.spellings import Spellings, Value
from csvae_core.tables import parse
from csvae_core.tables.cells import is_missing
from csvae_core.tables.keys import key_table, keys_of
from csvae_core.tables.parse import Evidence
from csvae_core.tables.text import BLANKS, FEWEST_ROWS, as_text, fold, tidy, unpadded

BLANK, UNSEEN, FIRST_CATEGORY = 0, 1, 2
MAX_CATEGORIES, MAX_CODES = 32, 1_000_000  # A column with more categories holds codes.
_MOST_DECLARED = 128  # If the user said that they are categories.
_MOST_COUNTS = 8_000_000  # Codes times classes, in one column.
_COMMON = 0.01  # Of the rows: a code with so many is also read as a category of its own.
_REPEATS = 0.002  # Of a sample's rows. With fewer, counting a whole table's ids is not worth it.
_COVERED = 0.2  # Of the rows: with fewer in values of five rows, a varied column holds ids.
_SMALL_CLASS = 0.1  # Of the largest class's rows.
_CHANCE = 0.05  # That any value of a column seems to mark a class, when none does.
# Runtimes turn a missing string into "None", so it is blank unless it was a category.
_BLANK_KEYS = dict.fromkeys([*sorted(BLANKS), "none"], BLANK)


@dataclass(frozen=True)
class Category(Column):
    """Values from a list, each seen in at least five rows.

    A cell is matched whatever its spacing, letter case and padding with zeros, unless training
    had categories that differ in just that.

    Attributes:
        blank_word: how training wrote its blanks, if as a word such as NA.
        dtype: that of the training column, if it was numeric or categorical.
    """

    kind = "category"

    categories: tuple[str | float, ...] = ()
    blank_word: str | None = None
    dtype: str | None = None

    @classmethod
    def recognise(cls, sample: Sample) -> str | None:
        is_categorical = isinstance(sample.cells.dtype, pd.CategoricalDtype)
        return "its type is categorical" if is_categorical else "it holds text"

    @classmethod
    def learn(cls, sample: Sample, reason: str) -> Column:
        spellings = Spellings(sample)
        distinct, filled = spellings.distinct, spellings.filled
        values, blank = spellings.values() if distinct < filled else ([], None)
        most = _MOST_DECLARED if sample.declared else MAX_CATEGORIES
        if sample.table.is_partial and most < distinct < (1 - _REPEATS) * filled:
            return Code.of_values(sample, reason, spellings, values, blank)
        is_varied = distinct > max(20, filled / 2) and not sample.declared
        if is_varied and sum(value.rows for value in values) < _COVERED * filled:
            return Ignored(sample.name, "it looks like row ids")
        kind = Code if len(values) > most else cls
        if kind is Category:
            values = fairly_chosen(values, sample)
        if not values:
            why = "none of its values has five rows" if filled else "it is empty"
            return Ignored(sample.name, why)
        if rare := distinct - len({fold(value.spelling) for value in values} - BLANKS):
            reason += f"; {rare:,} rare values count as unseen"
        return kind.of_values(sample, reason, spellings, values, blank)

    @classmethod
    def of_values(
        cls,
        sample: Sample,
        reason: str,
        spellings: Spellings,
        values: list[Value],
        blank: Value | None,
    ) -> Self:
        dtype = sample.cells.dtype
        has_word = blank and blank.rows == len(sample.cells) - spellings.filled and blank.spelling
        column = cls(
            sample.name,
            reason,
            categories=tuple(value.spelling for value in values),
            blank_word=str(blank.spelling) if blank and has_word else None,
            dtype="category" if isinstance(dtype, pd.CategoricalDtype) else sample.number_dtype,
        )
        codes = column.codes_of(spellings.texts)[spellings.indices]
        return replace(
            column, blank_rate=sample.rate(codes == BLANK), unseen_rate=sample.rate(codes == UNSEEN)
        )

    @property
    def one_hot_codes(self) -> list[int]:
        """The codes that each get a feature. An unseen value gets none."""
        return self._first_codes(len(self.categories))

    def _first_codes(self, count: int) -> list[int]:
        own = range(FIRST_CATEGORY, FIRST_CATEGORY + count)
        return [BLANK, *own] if self.blank_rate else list(own)

    @cached_property
    def codes_by_spelling(self) -> dict[str, int]:
        """Under the categories' own spellings, which most cells have."""
        numbered = reversed(list(enumerate(self.categories, FIRST_CATEGORY)))
        return {as_text(category): code for code, category in numbered}

    @cached_property
    def codes_by_key(self) -> dict[str, int]:
        """Under the keys of `fold`. Of categories that differ only in case, the first."""
        numbered = list(enumerate(self.categories, FIRST_CATEGORY))
        return _BLANK_KEYS | {fold(category): code for code, category in reversed(numbered)}

    @cached_property
    def codes_by_case(self) -> dict[str, int]:
        """The other categories that differ only in case, under the keys of `tidy`."""
        numbered = enumerate(self.categories, FIRST_CATEGORY)
        return {tidy(c): code for code, c in numbered if self.codes_by_key[fold(c)] != code}

    @cached_property
    def codes_by_numeral(self) -> dict[str, int]:
        """The categories that their number alone identifies, under the keys of `unpadded`."""
        codes = defaultdict(list)
        for key, code in self.codes_by_key.items():
            codes[unpadded(key)].append(code)
        return {numeral: own[0] for numeral, own in codes.items() if numeral and len(own) == 1}

    def code(self, value: object) -> int:
        if value is None:
            return BLANK
        if self.codes_by_case and (code := self.codes_by_case.get(tidy(value))):
            return code
        key = fold(value)
        if key in self.codes_by_key or not self.codes_by_numeral:
            return self.codes_by_key.get(key, UNSEEN)
        return self.codes_by_numeral.get(unpadded(key) or "", UNSEEN)

    def codes_of(self, texts: list[str]) -> np.ndarray:
        known = self.codes_by_spelling
        return np.array([known.get(text) or self.code(text) for text in texts], dtype=np.int32)

    def encode(self, cells: pd.Series, evidence: Evidence | None = None) -> np.ndarray:
        indices, texts = parse.distinct(cells)
        return np.asarray(self.codes_of(texts)[indices])

    def encode_cell(self, cell: object) -> int:
        text = cell if type(cell) is str else plain_text(cell)
        return self.codes_by_spelling.get(text) or self.code(text)

    def decode(self, encoded: np.ndarray) -> pd.Series:
        cells = np.array([self.blank_word, None, *self.categories], dtype=object)[encoded]
        if self.dtype == "category":
            listed = [*self.categories, *filter(None, [self.blank_word])]
            return pd.Series(pd.Categorical(cells, categories=listed))
        has_no_blank = self.dtype and self.dtype.startswith(("int", "uint"))
        fits = not has_no_blank or (encoded >= FIRST_CATEGORY).all()
        return pd.Series(cells.tolist(), dtype=self.dtype if fits else object)

    def cast(self, decoded: pd.Series, like: pd.Series) -> pd.Series:
        """Categories such as intervals are kept as text, so the real cells give their type."""
        is_categorical = isinstance(like.dtype, pd.CategoricalDtype)
        real = like.dtype.categories if is_categorical else like.dropna().unique()
        typed = {
            self.code(cell): cell for cell in real if is_categorical or not isinstance(cell, str)
        }
        typed.pop(UNSEEN, None)
        cells = map(typed.get, self.encode(decoded).tolist(), decoded.tolist())
        return pd.Series(list(cells), dtype=like.dtype)


@dataclass(frozen=True)
class Code(Category):
    """Categories so many that a model reads their class statistics, not a feature for each.

    Cells are matched by `keys_of`, which misses only rare spaces, numbers of over 18 digits with
    other padding, and accented letters in an unusual mix of cases.

    Attributes:
        common: how many of the categories, from the first, have a feature as well.
    """

    kind = "code"

    common: int = 0

    @classmethod
    def of_values(
        cls,
        sample: Sample,
        reason: str,
        spellings: Spellings,
        values: list[Value],
        blank: Value | None,
    ) -> Self:
        weights = np.array([value.weight.sum() for value in values])
        # Common values first: a GPU's matrix products would round larger codes of one-hot slots.
        kept = np.argsort(-weights, kind="stable")[: most_codes(sample.table.classes)]
        column = super().of_values(sample, reason, spellings, [values[i] for i in kept], blank)
        total = len(sample.cells) if sample.table.weights is None else sample.table.weights.sum()
        common = int(np.count_nonzero(weights >= _COMMON * total))
        return replace(column, common=min(MAX_CATEGORIES, common))

    @property
    def one_hot_codes(self) -> list[int]:
        return self._first_codes(self.common)

    @cached_property
    def key_table(self) -> dict[str, int]:
        """Codes under the keys of `keys_of`."""
        return key_table(list(map(as_text, self.categories)), FIRST_CATEGORY, _BLANK_KEYS, UNSEEN)

    def code(self, value: object) -> int:
        if value is None:
            return BLANK
        table = self.key_table
        for key in keys_of(as_text(value)):
            if key in table:
                return table[key]
        return UNSEEN

    def extended(self, spellings: list[str], blank_rate: float, unseen_rate: float) -> Self:
        """With more values, in the column's own type."""
        values: list[str | float] = list(spellings)
        if self.dtype and self.dtype != "category":
            values = [int(s) if s.lstrip("-").isdecimal() else float(s) for s in spellings]
        return replace(
            self,
            categories=(*self.categories, *values),
            blank_rate=blank_rate,
            unseen_rate=unseen_rate,
        )


def plain_text(cell: object) -> str:
    """A lone cell as `parse.distinct` spells it."""
    if is_missing(cell):
        return ""
    if not isinstance(cell, str | int | float | np.integer):
        raise NotPlain
    return as_text(cell)


def most_codes(classes: int) -> int:
    return min(MAX_CODES, _MOST_COUNTS // max(1, classes))


def fairly_chosen(values: list[Value], sample: Sample) -> list[Value]:
    rows = np.array([value.classes for value in values])
    return list(itertools.compress(values, is_fair_to_keep(rows, sample))) if values else []


def is_fair_to_keep(rows: np.ndarray, sample: Sample) -> np.ndarray:
    """Values that a uniform sample would have, and any that marks a small class beyond chance.

    Other labels must have no say, or being kept would tell a model the labels of held-out rows.

    Args:
        rows: [values, classes], in the sample.
    """
    if (labels := sample.table.labels) is None:
        return np.ones(len(rows), bool)
    counts, totals = np.bincount(labels), np.bincount(labels, sample.table.weights)
    small = totals < _SMALL_CLASS * totals.max()
    shares = counts[small] / counts.sum()
    chances = scipy.special.bdtrc(rows[:, small] - 1, rows.sum(axis=1, keepdims=True), shares)
    marks = (chances * chances.size < _CHANCE).any(axis=1)
    # A sample favours the small classes, so thin their rows to what a uniform one would have.
    strides = totals / counts
    chance = np.minimum(1, strides / strides[counts.argmax()]) if sample.table.is_partial else 1
    uniform_rows = np.random.default_rng(0).binomial(rows, chance).sum(axis=1)
    return np.asarray(marks | (uniform_rows >= FEWEST_ROWS))
