"""Reading a column one distinct spelling at a time, and refusing cells by row and column."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd

from csvae_core.errors import InputError, listing
from csvae_core.tables.text import BLANKS, as_text

NO_VALUE = BLANKS | {"none", "-"}


class CellError(InputError):
    """A cell cannot be read. Declaring its column to be of the kind `settled_by` would help."""

    settled_by = "category"


class PartStarts(dict[int, str]):
    """The file that begins at each row number, for the `attrs` of a table of several files."""

    def __deepcopy__(self, memo: object) -> Self:
        return self  # pandas copies `attrs` at every step, and all batches must have equal ones.


def row_name(column: pd.Series, position: int) -> str:
    """What a message calls a row: in a table of several files, its place in its own."""
    label, starts = column.index[position], column.attrs.get("parts")
    if not isinstance(starts, PartStarts) or not isinstance(label, int | np.integer):
        return f"row {label}"
    start = max((start for start in starts if start <= label), default=1)
    return f"row {label - start + 1} of {starts[start]}"


def distinct(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's index into the column's distinct spellings. Missing cells are spelt ""."""
    try:
        indices, values = pd.factorize(column)
    except TypeError:
        error = CellError(
            f"Column {column.name!r} holds lists or other containers. "
            "Each cell must be a string or a number."
        )
        error.settled_by = "ignore"
        raise error from None
    return np.where(indices < 0, len(values), indices), [*map(as_text, values.tolist()), ""]


def is_missing(cell: object) -> bool:
    """`pd.isna` for one cell of the usual types. A list is not missing."""
    is_nan = isinstance(cell, float) and cell != cell
    return is_nan or cell is None or cell is pd.NA or cell is pd.NaT


def is_blank(text: str) -> bool:
    """Whether text among numbers, booleans or dates stands for no value."""
    return text.strip().lower() in NO_VALUE


def refuse_any(
    column: pd.Series,
    indices: np.ndarray,
    bad: Sequence[bool] | np.ndarray,
    complaint: str,
    settled_by: str = "category",
) -> None:
    """Name the first row whose spelling is `bad`, if there is one."""
    if np.any(bad):
        row = int(np.asarray(bad)[indices].argmax())
        error = CellError(
            f"Column {column.name!r}, {row_name(column, row)}, "
            f"holds {listing([column.iloc[row]])}, {complaint}"
        )
        error.settled_by = settled_by
        raise error


def spread(
    column: pd.Series, indices: np.ndarray, values: Sequence[float | None], complaint: str
) -> np.ndarray:
    """Give each row the value of its spelling, refusing spellings that have none."""
    refuse_any(column, indices, [value is None for value in values], complaint)
    return np.array(values, dtype=float)[indices]
