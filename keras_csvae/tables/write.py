"""Writing CSV in which text stays text."""

import sys
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_csvae.files import PathLike, replacing
from keras_csvae.tables import parse
from keras_csvae.tables.text import as_text


def defused(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    risky = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    harmless = text in ("+", "-") or (text[1:].replace(".", "", 1).isdecimal() and text[0] in "+-")
    return f"'{text}" if risky and not harmless else text


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if any(c in text for c in ',"\r\n') else text


def _cells(column: pd.Series) -> pa.Array:
    if column.dtype.kind in "iuf":
        return pa.array(column, from_pandas=True).cast(pa.string()).fill_null("")
    indices, texts = parse.distinct(column.dt.date if _whole_days(column) else column)
    return pa.array([_quoted(defused(text)) for text in texts], pa.string()).take(indices)


def _whole_days(column: pd.Series) -> bool:
    return column.dtype.kind == "M" and bool(
        (column.dropna() == column.dropna().dt.normalize()).all()
    )


def write_csv(frames: Iterable[pd.DataFrame], path: PathLike | None) -> None:
    """Write frames as one table, to a file (whole or not at all) or to standard output."""
    with ExitStack() as stack:
        out: Any = sys.stdout
        if path is not None:
            out = stack.enter_context(
                stack.enter_context(replacing(path)).open("w", encoding="utf-8", newline="")
            )
        for number, frame in enumerate(frames):
            if number == 0:
                out.write(
                    ",".join(_quoted(defused(as_text(name))) for name in frame.columns) + "\n"
                )
            lines = pc.binary_join_element_wise(
                *(_cells(column) for _, column in frame.items()), ","
            )
            out.write("\n".join([*lines.to_pylist(), ""]))
