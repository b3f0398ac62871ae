"""Reading one CSV, TSV, Parquet or xlsx file, a batch of rows at a time."""

import csv
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError

from csvae_core.errors import InputError, warn
from csvae_core.files import PathLike
from csvae_core.tables.delimited import DelimitedText
from csvae_core.tables.frames import as_frame
from csvae_core.tables.layout import EmptyFileError, Layout
from csvae_core.tables.parquet import parquet_frames, parquet_types
from csvae_core.tables.parse import WORKBOOK
from csvae_core.tables.source import WINDOWS, Source
from csvae_core.tables.workbook import read_sheet

_TEXT, _PARQUET, _WORKBOOK = "delimited text", "Parquet", "workbook"
_SIGNATURES = {b"PAR1\x15": _PARQUET, b"PK\x03\x04": _WORKBOOK, b"\xd0\xcf\x11\xe0": _WORKBOOK}
# Not .xls, under which many systems export text.
_ENDINGS = dict.fromkeys([".parquet", ".parq", ".pq"], _PARQUET) | dict.fromkeys(
    [".xlsx", ".xlsm", ".ods"], _WORKBOOK
)
_OPTIONS = {_TEXT: ("encoding", "sep", "header"), _WORKBOOK: ("sheet", "header"), _PARQUET: ()}
_DAMAGE = (
    *(csv.Error, pa.ArrowException, CalamineError, zipfile.BadZipFile, zlib.error),
    *(OSError, EOFError, UnicodeError),
)


@dataclass(frozen=True)
class Outline:
    """What the start of a file shows, or the end of a Parquet file.

    Attributes:
        delimiter: that of a text file, or `WORKBOOK`; None for Parquet.
        types: of a Parquet file's columns.
    """

    delimiter: str | None
    types: dict[str, pa.DataType]


class Part:
    """One file of a table. The options are those of `read_table`.

    Attributes:
        found: what the latest reading took the file to be, such as its encoding and separator.
        rows: how many rows that reading numbered, with those that it left out.
    """

    def __init__(
        self, path: PathLike, encoding: str | None, sep: str | None, sheet: str | None
    ) -> None:
        self._source = Source(path, encoding)
        self.name = self._source.name
        self._encoding, self._sep, self._sheet = encoding, sep, sheet
        self.found: dict[str, str] = {}
        self.rows = 0

    def outline(self) -> Outline | None:
        """None for a file of no bytes, or a Parquet file of no rows, whose types mean nothing."""
        with self._naming_damage():
            form = self._format()
            if form == _PARQUET:
                types = parquet_types(self._source)
                return None if types is None else Outline(None, types)
            if form == _TEXT:
                return Outline(DelimitedText(self._source, self._sep).separator, {})
            return Outline(WORKBOOK, {}) if form else None

    def frames(self, header: bool | None, batch_cells: int) -> Iterator[pd.DataFrame]:
        """The rows in batches, each indexed by row number."""
        with self._naming_damage():
            form = self._format()
            if form is None:
                raise EmptyFileError(f"{self.name} is empty.")
            self._check_options(form, header)
            self.found, self.rows = {"format": form}, 0
            if form == _PARQUET:
                for frame in parquet_frames(self._source, batch_cells):
                    self.rows += len(frame)
                    yield as_frame(frame)
            elif form == _WORKBOOK:
                self.found["sheet"], grid = read_sheet(self._source, self._sheet)
                yield from self._laid_out(iter([grid]), header, WORKBOOK)
            else:
                text = self._text()
                yield from self._laid_out(text.grids(batch_cells), header, text.separator)

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"{self.name} cannot be read as a table: {cause}") from error

    def _format(self) -> str | None:
        with self._source.binary() as file:
            start = file.read(8)
        signed = (form for signature, form in _SIGNATURES.items() if start.startswith(signature))
        return (
            next(signed, _ENDINGS.get(self._source.path.suffix.lower(), _TEXT)) if start else None
        )

    def _check_options(self, form: str, header: bool | None) -> None:
        given = {
            "encoding": self._encoding,
            "sep": self._sep,
            "sheet": self._sheet,
            "header": False if header is False else None,
        }
        for option, value in given.items():
            if value is not None and option not in _OPTIONS[form]:
                raise InputError(
                    f"{self.name} is a {form} file, to which {option} does not apply. Leave it out."
                )

    def _text(self) -> DelimitedText:
        text = DelimitedText(self._source, self._sep)
        self.found |= {"encoding": self._source.encoding, "separator": repr(text.separator)}
        if self._encoding is None and self._source.encoding == WINDOWS:
            warn(
                f"{self.name} is not UTF-8, so it was read as Windows-1252. For another code "
                "page, give --encoding (encoding= in Python)."
            )
        return text

    def _laid_out(
        self, grids: Iterator[pa.Table], header: bool | None, delimiter: str
    ) -> Iterator[pd.DataFrame]:
        layout = Layout(self.name, header)
        for frame in layout.frames(grids):
            frame.attrs["delimiter"] = delimiter  # Evidence of how numbers are written.
            yield frame
        self.rows = layout.rows
        self.found["header"] = (
            "none; columns are numbered from 0"
            if header is False
            else ("below a title" if layout.titles else "the first row")
        )
        if notes := "; ".join(layout.notes()):
            self.found["left out"] = notes
            warn(f"{self.name}: left out {notes}.")
