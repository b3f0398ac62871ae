"""Writing a table in the format that its file's ending names. Text stays text."""

import gzip
import io
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from csvae_core.errors import InputError
from csvae_core.files import PathLike, replacing
from csvae_core.tables import parse
from csvae_core.tables.text import as_text
from csvae_core.terminal import printable

# The limits of Excel's format.
MAX_SHEET_ROWS, MAX_SHEET_COLUMNS, MAX_SHEET_CHARACTERS = 1_048_576, 16_384, 32_767
_MAX_SHEET_INTEGER = 10**15  # A spreadsheet keeps 15 digits.
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")

_Frames = Iterable[pd.DataFrame]


def write_table(frames: _Frames, path: PathLike | None) -> None:
    """Write frames as one table: to a file, whole or not at all, or as CSV to standard output."""
    if path is None:
        for text in _delimited(frames, ","):
            sys.stdout.write(printable(text) if sys.stdout.isatty() else text)
        return
    write = writer_for(path)
    with replacing(path) as draft:
        write(frames, draft)


def writer_for(path: PathLike) -> Callable[[_Frames, Path], None]:
    """The function that writes what the path's ending names, or an error."""
    name = Path(path).name.lower()
    packed = name.endswith(".gz")
    ending = Path(name.removesuffix(".gz")).suffix
    if ending in (".tsv", ".tab"):
        return partial(_write_text, separator="\t", packed=packed)
    if ending in (".csv", ".txt", ".dat", ".out", ".tmp") or not re.match(r"\.[a-z]", ending):
        return partial(_write_text, separator=",", packed=packed)
    if ending in (".parquet", ".pq") and not packed:
        return _write_parquet
    if ending == ".xlsx" and not packed:
        return _write_sheet
    raise InputError(
        f"A table cannot be written as {Path(path).name}. End the name in .csv, .tsv, .csv.gz, "
        ".tsv.gz, .parquet or .xlsx."
    )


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


def _lines(frame: pd.DataFrame, separator: str) -> str:
    columns = [_cells(column) for _, column in frame.items()]
    texts = (column for column in columns if column.type == pa.string())
    # Arrow quotes all text or none, and most tables need none.
    special = f'[{separator}"\r\n]'
    quoted = any(pc.any(pc.match_substring_regex(text, special)).as_py() for text in texts)
    options = csv.WriteOptions(
        include_header=False, delimiter=separator, quoting_style="needed" if quoted else "none"
    )
    written = io.BytesIO()
    csv.write_csv(pa.table(columns, names=list(map(str, frame.columns))), written, options)
    return written.getvalue().decode()


def _delimited(frames: _Frames, separator: str) -> Iterator[str]:
    for number, frame in enumerate(frames):
        if number == 0:
            yield _lines(pd.DataFrame([list(map(as_text, frame.columns))]), separator)
        yield _lines(frame, separator)


def _write_text(frames: _Frames, path: Path, *, separator: str, packed: bool) -> None:
    with gzip.open(path, "wb", compresslevel=6) if packed else path.open("wb") as file:
        for text in _delimited(frames, separator):
            file.write(text.encode())


def _write_parquet(frames: _Frames, path: Path) -> None:
    with ExitStack() as stack:
        writer = None
        for frame in frames:
            columns = [_typed(column) for _, column in frame.items()]
            table = pa.table(columns, names=list(map(as_text, frame.columns)))
            if writer is None:
                file = stack.enter_context(path.open("wb"))
                writer = stack.enter_context(parquet.ParquetWriter(file, table.schema))
            writer.write_table(table.cast(writer.schema))


def _typed(column: pd.Series) -> pa.Array:
    """The column in a type that suits later batches too, whatever this one happens to hold."""
    try:
        cells = pa.array(column, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # Such as integer classes beside an action.
        return pa.array(column.map(as_text, na_action="ignore"), pa.string(), from_pandas=True)
    if pa.types.is_dictionary(cells.type):
        return cells.cast(cells.type.value_type)
    return cells.cast(pa.string()) if pa.types.is_null(cells.type) else cells


def _write_sheet(frames: _Frames, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import Cell, WriteOnlyCell

    parts, rows = [], 1
    for frame in frames:
        parts.append(frame)
        rows += len(frame)
        if rows > MAX_SHEET_ROWS or frame.shape[1] > MAX_SHEET_COLUMNS:
            raise InputError(
                f"A sheet holds {MAX_SHEET_ROWS:,} rows of {MAX_SHEET_COLUMNS:,} columns, and "
                "this table is larger. Write it as .csv or .parquet."
            )
    table = pd.concat(parts)
    columns = [_sheet_column(column) for _, column in table.items()]
    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: object) -> Cell:
        made = WriteOnlyCell(sheet, value)
        if isinstance(value, str):
            made.data_type = "s"  # Or "=1+1" would be a formula.
        return made

    for row in zip(*columns, strict=True):
        sheet.append(list(map(cell, row)))
    book.save(path)


def _sheet_column(column: pd.Series) -> list[object]:
    """The name and then the cells. What a sheet would round or cannot hold is written as text."""
    if column.dtype == "float32":
        column = column.astype(str).astype(float)  # 0.1 stays 0.1, not 0.10000000149.
    cells: list[object] = []
    for value in [as_text(column.name), *column.astype(object).where(column.notna(), None)]:
        if isinstance(value, int | float):
            value = value if abs(value) < _MAX_SHEET_INTEGER else str(value)
        elif value is not None and not (isinstance(value, pd.Timestamp) and value.tz is None):
            value = as_text(value)
            if len(value) > MAX_SHEET_CHARACTERS or _NOT_IN_XML.search(value):
                raise InputError(
                    f"Column {column.name!r} holds control codes or over "
                    f"{MAX_SHEET_CHARACTERS:,} characters in a cell, which a sheet cannot. "
                    "Write it as .csv or .parquet."
                )
        cells.append(value)
    return cells
