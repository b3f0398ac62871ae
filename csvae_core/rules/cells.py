"""Encoded rows as the one matrix that rules are found in, and what counts as more than chance."""

from functools import cached_property

import numpy as np

from csvae_core.columns.categories import BLANK, FIRST_CATEGORY, UNSEEN
from csvae_core.columns.numbers import LARGEST, Number
from csvae_core.schema import Schema
from csvae_core.tables.rows import Rows

_FALSE_ALARMS = 0.01  # How often a search of independent columns may find a rule.


def is_beyond_chance(log_chance: np.ndarray | float, tests: int) -> np.ndarray:
    """Whether independent columns would not keep a rule, of `tests` tried (Bonferroni's bound)."""
    return np.asarray(log_chance < np.log(_FALSE_ALARMS / max(1, tests)))


class Cells:
    """The numbers, then the category codes, then a flag for each of those that is 1 where blank.

    Attributes:
        values: [rows, columns]. NaN stands for a blank, an unseen category or an infinity.
            All free text that is no known cell is one value.
        numbers: how many of the columns, from the first, are numbers.
        origins: what encoding subtracted from each number.
    """

    def __init__(self, rows: Rows, schema: Schema) -> None:
        least = np.full(len(schema.categorical), FIRST_CATEGORY)
        least[[place for _, place, _ in schema.texts]] = UNSEEN
        parts = [
            np.where(np.abs(rows.numeric) < LARGEST, rows.numeric, np.nan),
            np.where(rows.codes >= least, rows.codes, np.nan),
            np.isnan(rows.numeric),
            rows.codes == BLANK,
        ]
        self.values = np.asfortranarray(np.hstack(parts, dtype=np.float32))
        self.numbers, self._used = len(schema.numeric), len(schema.used)
        self.origins = schema.offsets
        self._coded = {
            at for at, c in enumerate(schema.numeric) if isinstance(c, Number) and c.code_slots
        }
        self.whole = np.array([column.whole for column in schema.numeric], bool)
        self.low, self.high = np.fmin.reduce(self.values), np.fmax.reduce(self.values)
        self.varied = np.flatnonzero(self.low < self.high)

    def __len__(self) -> int:
        return len(self.values)

    def is_text(self, column: int) -> bool:
        return self.numbers <= column < self._used

    def holds_codes(self, column: int) -> bool:
        return self.is_text(column) or column in self._coded

    @cached_property
    def levels(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """Each varied column's distinct values, sorted, and how many rows hold each."""
        columns = {int(column): self.values[:, column] for column in self.varied}
        return {c: np.unique(v[~np.isnan(v)], return_counts=True) for c, v in columns.items()}

    @cached_property
    def indicators(self) -> list[int]:
        """The numbers that are only ever 0 or 1."""
        found = self.levels.items()
        return [c for c, (v, _) in found if c < self.numbers and np.array_equal(v, [0, 1])]

    @cached_property
    def quantities(self) -> list[int]:
        """The numbers that have more than two values."""
        return [c for c, (v, _) in self.levels.items() if c < self.numbers and len(v) > 2]

    def rows_holding(self, column: int, values: np.ndarray) -> np.ndarray:
        """How many rows hold each of these values of a column."""
        levels, counts = self.levels[column]
        return np.asarray(counts[np.minimum(levels.searchsorted(values), len(levels) - 1)])
