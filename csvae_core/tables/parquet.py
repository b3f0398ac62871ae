"""The rows of a Parquet file, in its own types."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from csvae_core.tables.source import Source

_DASK_NO_NAME = "__null_dask_index__"  # What Dask calls an index that has no name.
# With a null among them, integers would become floats, which cannot tell long ids apart.
_NULLABLE = {
    pa.from_numpy_dtype(np.dtype(f"{sign}int{bits}".lower())): pd.api.types.pandas_dtype(
        f"{sign}Int{bits}"
    )
    for sign in ("", "U")
    for bits in (8, 16, 32, 64)
}


def exact_pandas(table: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    gaps = any(cells.null_count and cells.type in _NULLABLE for cells in table.columns)
    return table.to_pandas(types_mapper=_NULLABLE.get if gaps else None)


def parquet_types(source: Source) -> dict[str, pa.DataType] | None:
    """Each column's type; None if the file has no rows."""
    with source.binary() as stream, parquet.ParquetFile(stream) as file:
        types = {field.name: field.type for field in file.schema_arrow}
        return types if file.metadata.num_rows else None


def parquet_frames(source: Source, batch_cells: int) -> Iterator[pd.DataFrame]:
    """Batches whose rows are numbered from 1. A named pandas index becomes a column."""
    with source.binary() as stream, parquet.ParquetFile(stream, pre_buffer=False) as file:
        schema, seen = file.schema_arrow, 0
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        # A RangeIndex is stored as its start and step, which Arrow applies only to a whole file.
        ranges = [index for index in indexes if isinstance(index, dict) and index["name"]]
        batches = file.iter_batches(max(1, batch_cells // max(1, len(schema))))
        for batch in batches if file.metadata.num_rows else [schema.empty_table()]:
            frame = exact_pandas(batch)
            for index in ranges:
                steps = np.arange(seen, seen + len(frame))
                frame.index = pd.Index(index["start"] + index["step"] * steps, name=index["name"])
            named = (name for name in frame.index.names if name and name != _DASK_NO_NAME)
            levels = [name for name in named if name not in frame.columns]
            frame = frame.reset_index(levels) if levels else frame
            yield frame.set_axis(pd.RangeIndex(seen + 1, seen + len(frame) + 1))
            seen += len(frame)
