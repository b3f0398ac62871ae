"""What every kind of column must be able to do."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Sample:
    """A column's training cells, and what the rest of the table says about them.

    Attributes:
        texts: some of its distinct spellings, without blanks. Empty if its dtype is not text.
        decimal_mark: the mark that the table's numbers show beyond doubt, if any.
        table_rows: how many rows the cells were drawn from. With 0, none is taken for a row id.
        declared: whether the user named the kind.
    """

    cells: pd.Series
    texts: Sequence[str]
    decimal_mark: str | None
    table_rows: int
    declared: bool

    @property
    def name(self) -> str:
        return str(self.cells.name)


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

    def encode(self, cells: pd.Series, decimal_mark: str | None = None) -> np.ndarray:
        """One number or code for each cell. `decimal_mark` is the one that their table shows."""
        raise NotImplementedError

    def decode(self, encoded: np.ndarray) -> pd.Series:
        """Numbers or codes as cells of the column's own type."""
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        """Its kind, the reason for it, and all that it learned."""
        return {"kind": self.kind} | asdict(self)


@dataclass(frozen=True)
class Ignored(Column):
    """A column that the model does not read."""

    kind = "ignore"
