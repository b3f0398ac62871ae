"""Accepting the containers that people keep tables in."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy
from numpy.typing import ArrayLike

from csvae_core.errors import InputError, listing
from csvae_core.tables.align import aligned, row_index
from csvae_core.tables.text import as_text, find_names

# Also a list of records, a sparse matrix, or anything that speaks Arrow, such as a Polars frame.
Table: TypeAlias = pd.DataFrame | Mapping[str, ArrayLike] | ArrayLike

MAX_COLUMNS = 10_000
MAX_SPARSE_CELLS = 250_000_000
_FEW_ROWS, _FEW_CELLS = 32, 1000


def as_frame(x: Any) -> pd.DataFrame:
    """A pandas view of a frame, array, dict of columns, list of records or sparse matrix."""
    if isinstance(x, pd.DataFrame):
        frame = x
    elif hasattr(x, "toarray") and scipy.sparse.issparse(x):
        if x.shape[0] * x.shape[-1] > MAX_SPARSE_CELLS:
            raise InputError(
                f"A sparse matrix is made dense, up to {MAX_SPARSE_CELLS:,} cells; this one has "
                f"shape {x.shape}. Reduce it first, for example with TruncatedSVD."
            )
        return as_frame(x.toarray())
    elif hasattr(x, "__arrow_c_stream__") and not isinstance(x, pd.Series):
        frame = _from_arrow(pa.table(x))
    elif isinstance(x, Mapping):
        frame = _from_columns(x)
    elif isinstance(x, list) and x and isinstance(x[0], Mapping):
        frame = pd.DataFrame(x)
    else:
        frame = _from_array(x)
    if frame.shape[1] > MAX_COLUMNS:
        raise InputError(f"The table has {frame.shape[1]:,} columns; the limit is {MAX_COLUMNS:,}.")
    if not frame.columns.is_unique:
        repeated = frame.columns[frame.columns.duplicated()].unique()
        raise InputError(f"Columns are matched by name, and {listing(repeated)} appears twice.")
    return frame


def few_records(x: Any) -> list[Mapping[Any, object]] | None:
    """A table's rows as dicts, if they are so few that pandas' cost for each column would rule."""
    if isinstance(x, dict):
        return [x]  # If its values are columns, they will not pass for cells.
    if isinstance(x, list):
        return x if len(x) <= _FEW_ROWS and all(isinstance(row, dict) for row in x) else None
    if isinstance(x, pd.DataFrame) and _are_few(x.shape) and x.columns.is_unique:
        names = x.columns.tolist()
        return [dict(zip(names, row, strict=True)) for row in x.to_numpy(object).tolist()]
    return None


def few_array_rows(x: Any, names: list[str]) -> list[Mapping[Any, object]] | None:
    """`few_records` for an array of numbers, or a list of lists, with these columns."""
    if type(x) is np.ndarray and x.ndim == 2 and x.dtype.kind in "iuf" and _are_few(x.shape):
        x = x.tolist()
    if not isinstance(x, list) or len(x) > _FEW_ROWS:
        return None
    if not all(isinstance(row, list) and len(row) == len(names) for row in x):
        return None
    return [dict(zip(names, row, strict=True)) for row in x]


def _are_few(shape: tuple[int, ...]) -> bool:
    """Many columns of numbers are quicker to copy in bulk."""
    return shape[0] <= _FEW_ROWS and shape[0] * shape[1] <= _FEW_CELLS


def _from_arrow(table: pa.Table) -> pd.DataFrame:
    """Integers with blanks stay integers: as floats, long ones would run together."""
    gappy = {c.type for c in table.columns if c.null_count}
    nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    return table.to_pandas(types_mapper=lambda kind: nullable.get(kind) if kind in gappy else None)


def _from_columns(x: Mapping[str, Any]) -> pd.DataFrame:
    """Series that hold the first one's index labels in another order are aligned with it."""
    index = row_index(*x.values())
    columns = {}
    for name, cells in x.items():
        if isinstance(cells, pd.Series):
            columns[name] = aligned(cells, index, f"column {name!r}").array
        else:
            columns[name] = np.ravel(_as_array(cells))
    if len({len(cells) for cells in columns.values()}) > 1:
        raise InputError(f"The columns {listing(columns)} must have one value for each row.")
    return pd.DataFrame(columns, index=index).infer_objects()


def _from_array(x: Any) -> pd.DataFrame:
    array = _as_array(x)
    if array.ndim != 2 or array.dtype.kind == "c":
        raise InputError(
            "x must be a table of real numbers or text, shaped (rows, columns); "
            f"got {type(x).__name__} of shape {array.shape}. Put a single row in a list."
        )
    frame = pd.DataFrame(array, copy=False)
    return frame.infer_objects() if array.dtype == object else frame


def _as_array(cells: Any) -> np.ndarray:
    # NumPy would turn a list that mixes numbers and text into text.
    return np.array(cells, dtype=object) if isinstance(cells, list | tuple) else np.asarray(cells)


def has_names(frame: pd.DataFrame) -> bool:
    return not (
        frame.columns.dtype.kind in "iu" and frame.columns.equals(pd.RangeIndex(frame.shape[1]))
    )


def find_columns(frame: pd.DataFrame, names: list[Any]) -> list[int]:
    """The position of each named column, or an error that shows the difference."""
    offered = frame.columns.tolist()
    found = find_names(names, offered)
    missing = [as_text(name) for name, index in zip(names, found, strict=True) if index is None]
    if missing:
        others = [name for index, name in enumerate(offered) if index not in found]
        raise InputError(
            f"The table has no column {listing(missing)}."
            + (f" Its other columns are {listing(others, 20)}." if others else "")
        )
    return [index for index in found if index is not None]


def take_column(frame: pd.DataFrame, name: Any) -> tuple[pd.DataFrame, pd.Series]:
    """Split one column from the rest."""
    label = frame.columns[find_columns(frame, [name])[0]]
    return frame.drop(columns=label), frame[label]
