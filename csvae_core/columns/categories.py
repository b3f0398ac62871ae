"""The kind of column whose cells each become one code."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from csvae_core.columns.base import Column, Ignored, Sample
from csvae_core.tables import parse
from csvae_core.tables.text import BLANKS, fold

BLANK, UNSEEN, FIRST_CATEGORY = 0, 1, 2
MAX_CATEGORIES = 1000


@dataclass(frozen=True)
class Category(Column):
    """Values from a list. Spellings that differ in letter case or spacing are one value."""

    kind = "category"

    categories: tuple[str | float, ...] = ()

    @classmethod
    def recognise(cls, sample: Sample) -> str:
        is_categorical = isinstance(sample.cells.dtype, pd.CategoricalDtype)
        return "its type is categorical" if is_categorical else "it holds text"

    @classmethod
    def learn(cls, sample: Sample, reason: str) -> Column:
        rows, spelling = _count_values(sample.cells)
        filled = rows.total()
        if not filled:
            return Ignored(sample.name, "it is empty")
        if not sample.declared and len(rows) > max(20, filled / 2):
            return Ignored(sample.name, "it looks like row ids or free text")
        # Among many categories the rare ones teach nothing, and could name a single training row.
        least = 5 if len(rows) > 100 else 1
        kept = sorted(key for key, count in rows.most_common(MAX_CATEGORIES) if count >= least)
        if not kept:
            return Ignored(sample.name, "none of its many values has five rows")
        if len(kept) < len(rows):
            reason += f"; {len(rows) - len(kept):,} rare values count as unseen"
        return cls(
            sample.name,
            reason,
            blank_rate=1 - filled / len(sample.cells),
            unseen_rate=(filled - sum(rows[key] for key in kept)) / len(sample.cells),
            categories=tuple(spelling[key] for key in kept),
        )

    @cached_property
    def codes_by_key(self) -> dict[str, int]:
        # Runtimes turn a missing string into "None", so it is blank unless it was a category.
        codes = dict.fromkeys([*sorted(BLANKS), "none"], BLANK)
        return codes | {fold(c): code for code, c in enumerate(self.categories, FIRST_CATEGORY)}

    def code(self, value: object) -> int:
        return BLANK if value is None else self.codes_by_key.get(fold(value), UNSEEN)

    def encode(self, cells: pd.Series, decimal_mark: str | None = None) -> np.ndarray:
        indices, texts = parse.distinct(cells)
        return np.array([self.code(text) for text in texts], dtype=np.int32)[indices]

    def decode(self, encoded: np.ndarray) -> pd.Series:
        values = np.array([None] * FIRST_CATEGORY + list(self.categories), dtype=object)
        return pd.Series(values[encoded].tolist())


def _count_values(cells: pd.Series) -> tuple[Counter[str], dict[str, str | float]]:
    """Under each value's folded key: its rows, and its commonest spelling."""
    indices, texts = parse.distinct(cells)
    _, first_rows, counts = np.unique(indices, return_index=True, return_counts=True)
    originals = cells.iloc[first_rows].tolist()
    rows: Counter[str] = Counter()
    spelling: dict[str, str | float] = {}
    for index in sorted(range(len(counts)), key=lambda i: (-counts[i], texts[i])):
        if (key := fold(texts[index])) not in BLANKS:
            rows[key] += int(counts[index])
            is_number = isinstance(originals[index], int | float)
            spelling.setdefault(key, originals[index] if is_number else texts[index].strip())
    return rows, spelling
