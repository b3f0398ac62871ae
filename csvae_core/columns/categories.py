"""The kind of column whose cells each become one code."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from csvae_core.columns.base import Column, Ignored, Sample
from csvae_core.columns.spellings import Spellings, Value
from csvae_core.tables import parse
from csvae_core.tables.parse import Evidence
from csvae_core.tables.text import BLANKS, FEWEST_ROWS, fold, tidy, unpadded

BLANK, UNSEEN, FIRST_CATEGORY = 0, 1, 2
MAX_CATEGORIES = 1000
_SMALL_CLASS = 0.1  # Of the largest class's rows.
_CHANCE = 0.05  # That any value of a column seems to mark a class, when none does.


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
    def recognise(cls, sample: Sample) -> str:
        is_categorical = isinstance(sample.cells.dtype, pd.CategoricalDtype)
        return "its type is categorical" if is_categorical else "it holds text"

    @classmethod
    def learn(cls, sample: Sample, reason: str) -> Column:
        spellings = Spellings(sample)
        if not sample.declared and spellings.distinct > max(20, spellings.filled / 2):
            return Ignored(sample.name, "it looks like row ids or free text")
        values, blank = spellings.values()
        kept, dtype = _within_limit(values, sample) if values else [], sample.cells.dtype
        if not kept:
            why = "none of its values has five rows" if spellings.filled else "it is empty"
            return Ignored(sample.name, why)
        if rare := spellings.distinct - len({fold(value.spelling) for value in kept} - BLANKS):
            reason += f"; {rare:,} rare values count as unseen"
        has_word = blank and blank.rows == len(sample.cells) - spellings.filled and blank.spelling
        column = cls(
            sample.name,
            reason,
            categories=tuple(value.spelling for value in kept),
            blank_word=str(blank.spelling) if blank and has_word else None,
            dtype="category" if isinstance(dtype, pd.CategoricalDtype) else sample.number_dtype,
        )
        codes = column._codes(spellings.texts)[spellings.indices]
        return replace(
            column, blank_rate=sample.rate(codes == BLANK), unseen_rate=sample.rate(codes == UNSEEN)
        )

    @cached_property
    def codes_by_key(self) -> dict[str, int]:
        """Under the keys of `fold`. Of categories that differ only in case, the first."""
        # Runtimes turn a missing string into "None", so it is blank unless it was a category.
        blanks = dict.fromkeys([*sorted(BLANKS), "none"], BLANK)
        numbered = list(enumerate(self.categories, FIRST_CATEGORY))
        return blanks | {fold(category): code for code, category in reversed(numbered)}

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

    def _codes(self, texts: list[str]) -> np.ndarray:
        return np.array([self.code(text) for text in texts], dtype=np.int32)

    def encode(self, cells: pd.Series, evidence: Evidence | None = None) -> np.ndarray:
        indices, texts = parse.distinct(cells)
        return np.asarray(self._codes(texts)[indices])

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
        cells = [
            typed.get(code, cell) for code, cell in zip(self.encode(decoded), decoded, strict=True)
        ]
        return pd.Series(cells, dtype=like.dtype)


def _within_limit(values: list[Value], sample: Sample) -> list[Value]:
    """The commonest values, but first any that marks a small class beyond chance.

    Other labels must have no say, or being kept would tell a model the labels of held-out rows.
    """
    weights, rows = np.array([v.weight for v in values]), np.array([v.classes for v in values])
    marks, is_common = np.zeros(len(values), bool), np.ones(len(values), bool)
    if (labels := sample.table.labels) is not None:
        counts, totals = np.bincount(labels), np.bincount(labels, sample.table.weights)
        chances = bdtrc(rows - 1, rows.sum(axis=1, keepdims=True), counts / counts.sum())
        in_small_classes = chances[:, totals < _SMALL_CLASS * totals.max()]
        marks = (in_small_classes * in_small_classes.size < _CHANCE).any(axis=1)
        # A sample favours the small classes, so count their rows as a uniform one would have.
        strides = totals / counts
        uniform_rows = rows @ np.minimum(1, strides / strides[counts.argmax()])
        is_common = uniform_rows.round() >= FEWEST_ROWS
    order = np.lexsort([-weights.sum(axis=1), ~marks])
    order = order[(marks | is_common)[order]]
    return [values[index] for index in np.sort(order[:MAX_CATEGORIES])]
