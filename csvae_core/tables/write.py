"""Writing CSV in which text stays text."""

import io
import sys
from collections.abc import Iterable
from contextlib import ExitStack

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from csvae_core.files import PathLike, replacing
from csvae_core.tables import parse
from csvae_core.tables.text import as_text


def defused(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    risky = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    harmless = text in ("+", "-") or (text[1:].replace(".", "", 1).isdecimal() and text[0] in "+-")
    return f"'{text}" if risky and not harmless else text


def _cells(column: pd.Series) -> pa.Array:
    if column.dtype.kind in "iuf":
        return pa.array(column, from_pandas=True)
    indices, texts = parse.distinct(column.dt.date if _whole_days(column) else column)
    return pa.array([defused(text) or None for text in texts], pa.string()).take(indices)


def _whole_days(column: pd.Series) -> bool:
    return column.dtype.kind == "M" and bool(
        (column.dropna() == column.dropna().dt.normalize()).all()
    )


def _lines(frame: pd.DataFrame) -> str:
    columns = [_cells(column) for _, column in frame.items()]
    texts = (column for column in columns if column.type == pa.string())
    # Arrow quotes all text or none, and most tables need none.
    quoted = any(pc.any(pc.match_substring_regex(text, '[,"\r\n]')).as_py() for text in texts)
    options = csv.WriteOptions(include_header=False, quoting_style="needed" if quoted else "none")
    written = io.BytesIO()
    csv.write_csv(pa.table(columns, names=list(map(str, frame.columns))), written, options)
    return written.getvalue().decode()


def write_csv(frames: Iterable[pd.DataFrame], path: PathLike | None) -> None:
    """Write frames as one table, to a file (whole or not at all) or to standard output."""
    with ExitStack() as stack:
        out = sys.stdout
        if path is not None:
            draft = stack.enter_context(replacing(path))
            out = stack.enter_context(draft.open("w", encoding="utf-8", newline=""))
        for number, frame in enumerate(frames):
            if number == 0:
                out.write(_lines(pd.DataFrame([list(map(as_text, frame.columns))])))
            out.write(_lines(frame))
