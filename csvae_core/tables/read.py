"""Reading CSV, TSV, Parquet and xlsx files, a batch of rows at a time."""

import glob
import gzip
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from csvae_core.errors import InputError, listing, warn
from csvae_core.files import PathLike
from csvae_core.tables.frames import MAX_COLUMNS, as_frame
from csvae_core.tables.text import as_text

BATCH_CELLS = 2_000_000
MAX_DECODED_BYTES = 128 * 2**20  # Larger text files are read in place, and must be UTF-8.
_SPARE_COLUMNS = 4
_HEAD_CHARACTERS = 2**19
# Left to guess the layout, DuckDB takes rows for comments or titles and drops them in silence.
_LAYOUT: dict[str, Any] = {
    "auto_detect": False,
    "header": False,
    "quotechar": '"',
    "escapechar": '"',
    "null_padding": True,
    "na_values": "\x01",  # So that an empty cell differs from one that its line lacks.
    "parallel": False,
}


class TableFile:
    """A table on disk that can be read many times without holding it in memory.

    Text files keep their cells as text, so that `007` stays `007`; the model's schema decides
    what they mean. Rows are numbered from 1. The path "-" is standard input.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.name = "Standard input" if str(path) == "-" else str(path)
        if str(path) != "-" and (not self.path.exists() or self.path.is_dir()):
            raise InputError(f"There is no file {path}.")

    def frames(self) -> Iterator[pd.DataFrame]:
        import clevercsv
        import duckdb
        from python_calamine import CalamineError

        suffix, seen = self.path.suffix.lower(), 0
        if suffix in (".parquet", ".pq"):
            frames = self._parquet()
        else:
            is_sheet = suffix in (".xlsx", ".xlsm", ".xls", ".ods")
            frames = self._below_header(self._sheet() if is_sheet else self._delimited())
        faults = (
            clevercsv.Error,
            duckdb.Error,
            pa.ArrowException,
            CalamineError,
            zipfile.BadZipFile,
            zlib.error,
        )
        try:
            for frame in frames:
                yield as_frame(frame).set_axis(pd.RangeIndex(seen + 1, seen + len(frame) + 1))
                seen += len(frame)
        except (*faults, OSError, EOFError, UnicodeError) as error:
            cause = " ".join(str(error).split("Possible")[0].split())[:300]
            raise InputError(f"{self.name} cannot be read as a table: {cause}") from error

    def read(self) -> pd.DataFrame:
        return pd.concat(self.frames())

    def _parquet(self) -> Iterator[pd.DataFrame]:
        from pyarrow import parquet

        with parquet.ParquetFile(self.path, pre_buffer=False) as file:
            if not file.metadata.num_rows:
                yield file.schema_arrow.empty_table().to_pandas()
            for batch in file.iter_batches(max(1, BATCH_CELLS // max(1, len(file.schema)))):
                frame = batch.to_pandas()
                yield frame.reset_index() if any(frame.index.names) else frame

    def _sheet(self) -> Iterator[pa.Table]:
        from python_calamine import CalamineWorkbook

        with CalamineWorkbook.from_path(self.path) as book:
            every = (book.get_sheet_by_name(n, load_merged_cells=False) for n in book.sheet_names)
            sheets = sorted((s for s in every if s.height), key=lambda s: -s.height * s.width)
            if len(sheets) > 1:
                first, second = (sheet.height * sheet.width for sheet in sheets[:2])
                found = f"{self.name} has the sheets {listing(sheet.name for sheet in sheets)}."
                if second > first / 2:
                    raise InputError(f"{found} Save the table's sheet alone.")
                warn(f"{found} Only the largest, {sheets[0].name!r}, was read.")
            for sheet in sheets[:1]:
                columns = zip(*sheet.to_python(), strict=True)
                yield pa.table({str(i): list(map(as_text, c)) for i, c in enumerate(columns)})

    @cached_property
    def _utf8_path(self) -> str:
        import ftfy

        with sys.stdin.buffer if str(self.path) == "-" else self.path.open("rb") as file:
            packed = file.peek(2).startswith(b"\x1f\x8b")  # type: ignore[union-attr]
            if not packed and self.path.is_file() and self.path.stat().st_size > MAX_DECODED_BYTES:
                return str(self.path.resolve())
            stream: Any = gzip.open(file) if packed else file  # noqa: SIM115
            data = stream.read(MAX_DECODED_BYTES + 1)
            self._scratch = tempfile.TemporaryDirectory()
            copy = Path(self._scratch.name, "table.csv")
            with copy.open("wb") as out:
                if len(data) <= MAX_DECODED_BYTES:
                    text = ftfy.guess_bytes(data)[0]
                    data = text.replace("\r\n", "\n").replace("\r", "\n").encode()
                while data:
                    out.write(data)
                    data = stream.read(2**24)
        return str(copy)

    def _delimited(self) -> Iterator[pa.Table]:
        """The cells of a text file. An empty cell is "", and one that its line lacks is null."""
        import clevercsv
        import duckdb

        with Path(self._utf8_path).open(encoding="utf-8-sig") as file:
            head = file.read(_HEAD_CHARACTERS)
        lines = head.splitlines(keepends=True)[:100]
        if not lines:
            return
        dialect = clevercsv.Detector().detect("".join(lines)[: 2**15], delimiters=list(",;\t|"))
        delimiter = (dialect and dialect.delimiter) or ","
        width = max(map(len, clevercsv.reader(lines, delimiter=delimiter, quotechar='"'))) or 1
        if width > MAX_COLUMNS:
            raise InputError(f"{self.name} has {width:,} columns; the limit is {MAX_COLUMNS:,}.")
        with duckdb.connect(config={"threads": 1, "memory_limit": "1GB"}) as database:
            database.execute("set enable_progress_bar = false")
            # Spare columns let a row that is too long be reported by its number.
            columns = {str(index): "VARCHAR" for index in range(width + _SPARE_COLUMNS)}
            cells = database.read_csv(
                glob.escape(self._utf8_path), sep=delimiter, columns=columns, **_LAYOUT
            )
            for batch in cells.to_arrow_reader(max(200, BATCH_CELLS // width)):
                yield pa.Table.from_batches([batch])

    def _below_header(self, grids: Iterator[pa.Table]) -> Iterator[pd.DataFrame]:
        """Name the columns after the header, and leave out titles, empty rows and empty margins."""
        names: list[str | None] = []
        seen = 0
        for grid in grids:
            cells = [pc.utf8_trim_whitespace(column) for column in grid.columns]
            filled = np.array([np.asarray(pc.fill_null(pc.not_equal(c, ""), False)) for c in cells])
            keep = np.array(filled.any(axis=0))
            if not names:
                # A row of dashes under the header is a rule, or stands for no units.
                dashes = [pc.match_substring_regex(c, "^-*$").fill_null(True) for c in cells]
                keep &= ~np.all(dashes, axis=0)
                if not keep.any():
                    continue
                header = _header_row(filled)
                names = [column[header].as_py() for column in cells]
                keep[: header + 1] = False
            columns = {}
            for index, (name, column) in enumerate(zip(names, cells, strict=True)):
                # A corner cell is often empty, above row names. Other columns need a name.
                name = name or ("Unnamed" if index == 0 and filled[0, keep].any() else None)
                column = column.filter(keep)
                ragged = np.asarray(column.is_null()) if name else filled[index, keep]
                if ragged.any():
                    fault = f"ends before column {name!r}" if name else "has a value under no name"
                    raise InputError(
                        f"{self.name}: row {seen + ragged.argmax() + 1} {fault}. Each row needs "
                        f"one cell for each name in the header: {listing(filter(None, names))}."
                    )
                if name in columns:
                    raise InputError(f"{self.name} has two columns named {name!r}. Rename one.")
                if name:
                    columns[name] = pc.if_else(pc.equal(column, ""), None, column)
            seen += int(keep.sum())
            yield pa.table(columns).to_pandas()
        if not names:
            raise InputError(f"{self.name} is empty.")


def _header_row(filled: np.ndarray) -> int:
    """The first row with a name over most columns in use; a title fills only a cell or two."""
    widths = filled[:, :100].sum(axis=0)
    return int(np.argmax(widths > widths.max() / 2))


def read_table(path: PathLike) -> pd.DataFrame:
    """Read a CSV, TSV (either may be gzipped), Parquet or xlsx file as the command line does."""
    return TableFile(path).read()
