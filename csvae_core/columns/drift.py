"""Naming the columns of a batch that are far from what training showed."""

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from csvae_core.columns.base import Column
from csvae_core.columns.numbers import Numeric
from csvae_core.errors import listing
from csvae_core.tables.text import as_text

# Shares of the rows that were fine in training: a rise past the first is reported, if the batch
# is large enough to show that it is past the second.
_FAR, _TOLERATED = 0.2, 0.1
_CHANCE = 1e-3
_EXAMPLES = 3


def is_far(counts: np.ndarray, rows: int, usual: np.ndarray) -> np.ndarray:
    """Whether so many odd cells among `rows` are far more than the `usual` rates explain."""
    far = counts > rows * (usual + _FAR * (1 - usual))
    if far.any():
        far &= bdtrc(counts - 1, rows, usual + _TOLERATED * (1 - usual)) < _CHANCE
    return np.asarray(far)


def of_rate(column: Column, what: str, rate: float, usual: float, cells: pd.Series | None) -> str:
    """A sentence on a column that is too often blank or unseen, as these `cells` are."""
    examples = ""
    if cells is not None:
        commonest = cells.astype(object).value_counts().index[:_EXAMPLES]
        examples = f", such as {listing(map(as_text, commonest))}"
    return (
        f"{rate:.0%} of the values are {what} in column {column.name!r}{examples}; "
        f"training had {usual:.0%}."
    )


def of_range(column: Numeric, outside: np.ndarray, rows: int) -> list[str]:
    """A sentence on the encoded numbers that are out of range, unless those are to be expected."""
    values = outside.astype(float) + column.offset
    values = values[column.drifted(values)]
    if not is_far(np.array(len(values)), rows, np.array(0.0)):
        return []
    examples = ", ".join(map(column.quote, pd.unique(values)[:_EXAMPLES]))
    return [
        f"{len(values) / rows:.0%} of the values are out of range in column {column.name!r}, such "
        f"as {examples}; training had {column.quote(column.low)} to {column.quote(column.high)}."
    ]
