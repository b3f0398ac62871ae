"""A text file's cells in Python's types, for code that has no schema to read them by."""

import re

import numpy as np
import pandas as pd

from csvae_core.columns import learn_column
from csvae_core.columns.base import Context
from csvae_core.columns.numbers import Boolean, Number
from csvae_core.columns.times import Date, Duration
from csvae_core.tables import parse

# Those that a float holds exactly, and that lose no leading zero.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")
_MILLISECONDS_A_DAY = 86_400_000


def with_types(frame: pd.DataFrame) -> pd.DataFrame:
    """Numbers, booleans, dates and durations as such, and blanks as NaN. `007` stays text."""
    if "delimiter" not in frame.attrs:  # Parquet has its types.
        return frame
    columns = [cells for _, cells in frame.items()]
    table = Context(parse.Evidence(columns, frame.attrs["delimiter"]))
    return pd.DataFrame({cells.name: _typed(cells, table) for cells in columns}, frame.index)


def _typed(cells: pd.Series, table: Context) -> np.ndarray:
    column = learn_column(cells, table=table)
    if isinstance(column, Date | Duration):
        milliseconds = np.round(column.encode(cells, table.evidence) * _MILLISECONDS_A_DAY)
        return milliseconds.astype(
            "datetime64[ms]" if isinstance(column, Date) else "timedelta64[ms]"
        )
    if isinstance(column, Number | Boolean):
        values = column.encode(cells, table.evidence)
        return (
            values.astype(bool) if isinstance(column, Boolean) and not column.blank_rate else values
        )
    indices, texts = parse.distinct(cells)
    filled = [np.nan if parse.is_blank(text) else text for text in texts]
    # A model reads ids, codes and constants otherwise, but other code knows them as numbers.
    are_numbers = all(_PLAIN_NUMBER.fullmatch(text) for text in filled if isinstance(text, str))
    return np.asarray(np.array(filled, float if are_numbers else object)[indices])
