"""Encoded rows: the one form in which tables reach the models."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

# The keys of a model's inputs. No user's dict of columns is likely to have them.
NUMERIC, CODES = "encoded_numeric", "encoded_codes"


@dataclass(frozen=True)
class Rows:
    """Numbers with NaN for blank, and category codes, with what training adds to them.

    A number is its cell's value less its column's `offset`, which is 0 for most columns.
    """

    numeric: np.ndarray  # float32 [rows, numeric columns]
    codes: np.ndarray  # int32 [rows, category columns]
    labels: np.ndarray  # int32 [rows], indices into the classes
    weights: np.ndarray  # float32 [rows], how many cases each row stands for
    groups: np.ndarray  # int32 [rows], or -1 where rows are independent

    @classmethod
    def of(cls, numeric: np.ndarray, codes: np.ndarray, **known: np.ndarray | None) -> "Rows":
        fill = {"labels": np.int32(0), "weights": np.float32(1), "groups": np.int32(-1)}
        rows = cls(numeric, codes, **{k: np.broadcast_to(v, len(codes)) for k, v in fill.items()})
        return replace(rows, **{k: v for k, v in known.items() if v is not None})

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        return cls(*map(np.concatenate, zip(*(part.arrays() for part in parts), strict=True)))

    def arrays(self) -> list[np.ndarray]:
        return [getattr(self, field.name) for field in fields(self)]

    def inputs(self) -> dict[str, np.ndarray]:
        """What a model is called on."""
        both = {NUMERIC: self.numeric, CODES: self.codes}
        return {key: array for key, array in both.items() if array.shape[-1]}

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Any) -> "Rows":
        return Rows(*(array[index] for array in self.arrays()))
