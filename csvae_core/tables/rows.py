"""Encoded rows: the one form in which tables reach the models."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

# The keys of a model's inputs. No user's dict of columns is likely to have them.
NUMERIC, CODES, WORDS = CELLS = "encoded_numeric", "encoded_codes", "encoded_words"


@dataclass(frozen=True)
class Rows:
    """Numbers with NaN for blank, category codes and word ids, with what training adds to them.

    A number is its cell's value less its column's `offset`, which is 0 for most columns.
    """

    numeric: np.ndarray  # float32 [rows, numeric columns]
    codes: np.ndarray  # int32 [rows, category columns]
    labels: np.ndarray  # int32 [rows], indices into the classes
    weights: np.ndarray  # float32 [rows], how many cases each row stands for
    groups: np.ndarray  # int32 [rows], or -1 where rows are independent
    words: np.ndarray  # int32 [rows, the lengths of the free-text columns added up]
    parents: np.ndarray  # int32 [rows], the real row that a resampler made each from, or -1
    amounts: np.ndarray  # float32 [rows, the columns that a policy's costs name], where needed

    @classmethod
    def of(cls, numeric: np.ndarray, codes: np.ndarray, **known: np.ndarray | None) -> "Rows":
        given = {name: array for name, array in known.items() if array is not None}
        return cls(numeric, codes, **_unknown(len(codes)) | given)

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        if len({part.amounts.shape[1] for part in parts}) > 1:  # Made rows have none.
            parts = [replace(part, amounts=part.amounts[:, :0]) for part in parts]
        return cls(*map(np.concatenate, zip(*(part.arrays() for part in parts), strict=True)))

    def arrays(self) -> list[np.ndarray]:
        return [getattr(self, field.name) for field in fields(self)]

    def inputs(self) -> dict[str, np.ndarray]:
        """What a model is called on."""
        cells = {NUMERIC: self.numeric, CODES: self.codes, WORDS: self.words}
        return {key: array for key, array in cells.items() if array.shape[-1]}

    def word_hashes(self) -> list[np.ndarray]:
        """One column of integers that are equal where the words are; none without free text."""
        if not self.words.shape[1]:
            return []
        factors = np.cumprod(np.full(self.words.shape[1], 1_000_003), dtype=np.int32)
        return [self.words @ factors]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Any) -> "Rows":
        return Rows(*(array[index] for array in self.arrays()))


class Cells(NamedTuple):
    """One row of `Rows`, as Python's numbers."""

    numeric: list[float]
    codes: list[int]
    words: list[int]

    @staticmethod
    def join(rows: Sequence["Cells"], **known: np.ndarray | None) -> Rows:
        numeric, codes, words = zip(*rows, strict=True)
        with np.errstate(over="ignore"):  # Beyond float32 is infinite, and the model clips it.
            numbers = np.array(numeric, np.float32)
        return Rows.of(numbers, np.array(codes, np.int32), words=np.array(words, np.int32), **known)


@lru_cache(16)
def _unknown(rows: int) -> dict[str, np.ndarray]:
    """What rows have until more is known. These arrays take no memory, and cannot be written."""
    fill = {"labels": np.int32(0), "weights": np.float32(1)}
    fill |= {"groups": np.int32(-1), "parents": np.int32(-1)}
    return {name: np.broadcast_to(value, rows) for name, value in fill.items()} | {
        "words": np.empty((rows, 0), np.int32),
        "amounts": np.empty((rows, 0), np.float32),
    }
