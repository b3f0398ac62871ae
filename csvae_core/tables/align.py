"""Matching pandas arguments to a table's rows by their index."""

from typing import Any, TypeVar

import numpy as np
import pandas as pd

from csvae_core.errors import InputError

T = TypeVar("T")


def row_index(*arguments: object) -> pd.Index | None:
    """The index of the first argument that has one."""
    return next((a.index for a in arguments if isinstance(a, pd.Series | pd.DataFrame)), None)


def aligned(values: T, index: pd.Index | None, name: str) -> T:
    """`values` in the order of `index`, if they have the same labels; otherwise as they are."""
    if index is None or not isinstance(values, pd.Series | pd.DataFrame):
        return values
    own = values.index
    if own.equals(index) or not _same_labels(own, index):
        return values
    # After a shuffle, 0, 1, 2... may be the rows' own labels or fresh ones; nothing shows which.
    if not index.is_unique or _counts_rows(own) or _counts_rows(index):
        raise InputError(
            f"The index of {name} has the rows' labels in another order, so it could be matched "
            "by label or by position. Reorder it, as with .loc[x.index], or pass .to_numpy()."
        )
    reordered: Any = values.iloc[own.get_indexer(index)]
    return reordered


def _same_labels(one: pd.Index, other: pd.Index) -> bool:
    if len(one) != len(other) or one.nlevels != other.nlevels:
        return False
    codes = one.append(other).factorize(use_na_sentinel=False)[0]
    return np.array_equal(np.sort(codes[: len(one)]), np.sort(codes[len(one) :]))


def _counts_rows(index: pd.Index) -> bool:
    return index.name is None and index.equals(pd.RangeIndex(len(index)))
