"""What every kind of column must be able to do."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from csvae_core.tables.parse import Evidence
from csvae_core.tables.text import as_text


class NotPlain(Exception):
    """Reading a cell takes a look at its whole column, which may then refuse it."""


@dataclass(frozen=True)
class Context:
    """What the rest of the training table says about a column.

    Attributes:
        evidence: of how the table writes its numbers.
        rows: how many rows the cells were drawn from. With 0, no column is taken for ids or codes.
        labels: each row's class, counted from 0, if there are two classes or more.
        weights: how many of the table's rows each row stands for, if not one each.
        is_partial: whether the table has rows that the sample lacks, which will be counted too.
    """

    evidence: Evidence = field(default_factory=Evidence)
    rows: int = 0
    labels: np.ndarray | None = None
    weights: np.ndarray | None = None
    is_partial: bool = False

    @property
    def classes(self) -> int:
        """How many there are; 0 without labels."""
        return 0 if self.labels is None else int(self.labels.max()) + 1


@dataclass(frozen=True)
class Sample:
    """A column's training cells.

    Attributes:
        texts: some of its distinct spellings, without blanks. Empty if its dtype is not text.
        declared: whether the user named the kind.
    """

    cells: pd.Series
    texts: Sequence[str]
    table: Context
    declared: bool

    @property
    def name(self) -> str:
        return as_text(self.cells.name)

    @property
    def number_dtype(self) -> str | None:
        """The name of the cells' dtype, if they are integers or floats."""
        dtype = getattr(self.cells.dtype, "subtype", self.cells.dtype)  # Sparse ones have no name.
        return str(dtype) if self.cells.dtype.kind in "iuf" else None

    def rate(self, marked: np.ndarray) -> float:
        """The share of the table's rows that the marked ones stand for."""
        return float(np.average(marked, weights=self.table.weights))


@dataclass(frozen=True)
class Column:
    """One column as the training rows showed it. Its fields are plain JSON, and are saved."""

    kind: ClassVar[str]

    name: str
    reason: str
    blank_rate: float = 0.0
    unseen_rate: float = 0.0

    @classmethod
    def recognise(cls, sample: Sample) -> str | None:
        """Why the sample is of this kind, or None if it is not."""
        return None

    @classmethod
    def learn(cls, sample: Sample, reason: str) -> "Column":
        """The column that these cells make; an `Ignored` one if they can teach nothing."""
        return cls(sample.name, reason)

    def encode(self, cells: pd.Series, evidence: Evidence | None = None) -> np.ndarray:
        """One number or code for each cell. `evidence` is that of the cells' own table."""
        raise NotImplementedError

    def encode_cell(self, cell: object) -> float:
        """What `encode` makes of one cell, without pandas' cost for each call; or `NotPlain`."""
        raise NotPlain

    def decode(self, encoded: np.ndarray) -> pd.Series:
        """Numbers or codes as cells of the column's own type."""
        raise NotImplementedError

    def cast(self, decoded: pd.Series, like: pd.Series) -> pd.Series:
        """Decoded cells in a form that can be put below the cells `like`."""
        return decoded.astype(like.dtype)

    def describe(self) -> dict[str, Any]:
        """Its kind, the reason for it, and all that it learned."""
        return {"kind": self.kind} | {f.name: getattr(self, f.name) for f in fields(self)}


@dataclass(frozen=True)
class Ignored(Column):
    """A column that the model does not read."""

    kind = "ignore"
