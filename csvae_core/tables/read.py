"""Reading CSV, TSV, Parquet and xlsx files, a batch of rows at a time."""

import csv
import zipfile
import zlib
from collections.abc import Iterator

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError

from csvae_core.errors import InputError, check_choice, warn
from csvae_core.files import PathLike
from csvae_core.tables.dates import DATE_ORDERS
from csvae_core.tables.delimited import DelimitedText
from csvae_core.tables.frames import as_frame
from csvae_core.tables.layout import Layout
from csvae_core.tables.parquet import parquet_frames
from csvae_core.tables.parse import WORKBOOK
from csvae_core.tables.source import WINDOWS, Source
from csvae_core.tables.workbook import read_sheet

BATCH_CELLS = 2_000_000
_TEXT, _PARQUET, _WORKBOOK = "delimited text", "Parquet", "workbook"
_SIGNATURES = {b"PAR1\x15": _PARQUET, b"PK\x03\x04": _WORKBOOK, b"\xd0\xcf\x11\xe0": _WORKBOOK}
# Not .xls, under which many systems export text.
_ENDINGS = dict.fromkeys([".parquet", ".pq"], _PARQUET) | dict.fromkeys(
    [".xlsx", ".xlsm", ".ods"], _WORKBOOK
)
_OPTIONS = {_TEXT: ("encoding", "sep", "header"), _WORKBOOK: ("sheet", "header"), _PARQUET: ()}
_DAMAGE = (
    *(csv.Error, pa.ArrowException, CalamineError, zipfile.BadZipFile, zlib.error),
    *(OSError, EOFError, UnicodeError),
)


class TableFile:
    """A table on disk that can be read many times without holding it in memory.

    The arguments are those of `read_table`.

    Attributes:
        found: what the latest reading took the file to be, such as its encoding and separator.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        encoding: str | None = None,
        sep: str | None = None,
        sheet: str | None = None,
        header: bool | None = None,
        date_order: str | None = None,
    ) -> None:
        self._source = Source(path, encoding)
        self.path, self.name = self._source.path, self._source.name
        sep = "\t" if sep in ("\\t", "tab") else sep
        if sep is not None and (len(sep) != 1 or sep in '"\r\n'):
            raise InputError(f"sep must be one character, such as ';', or tab; not {sep!r}.")
        if header is not None and not isinstance(header, bool):
            raise InputError(f"header must be True, False, or None to find out; not {header!r}.")
        if date_order is not None:
            check_choice("date_order", date_order, DATE_ORDERS)
        self._encoding, self._sep, self._sheet, self._header = encoding, sep, sheet, header
        self._date_order = date_order
        self.found: dict[str, str] = {}

    def frames(self) -> Iterator[pd.DataFrame]:
        """The rows in batches, each indexed by row number."""
        for frame in self._frames():
            if self._date_order is not None:
                frame.attrs["date_order"] = self._date_order
            yield frame

    def _frames(self) -> Iterator[pd.DataFrame]:
        try:
            form = self._format()
            self.found = {"format": form}
            if form == _PARQUET:
                yield from map(as_frame, parquet_frames(self._source, BATCH_CELLS))
            elif form == _WORKBOOK:
                self.found["sheet"], grid = read_sheet(self._source, self._sheet)
                for frame in self._laid_out(iter([grid])):
                    frame.attrs["delimiter"] = WORKBOOK
                    yield frame
            else:
                yield from self._delimited()
        except _DAMAGE as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"{self.name} cannot be read as a table: {cause}") from error

    def read(self) -> pd.DataFrame:
        return pd.concat(self.frames())

    def _format(self) -> str:
        with self._source.binary() as file:
            start = file.read(8)
        signed = (form for signature, form in _SIGNATURES.items() if start.startswith(signature))
        form = next(signed, _ENDINGS.get(self.path.suffix.lower(), _TEXT))
        given = {
            "encoding": self._encoding,
            "sep": self._sep,
            "sheet": self._sheet,
            "header": False if self._header is False else None,
        }
        for option, value in given.items():
            if value is not None and option not in _OPTIONS[form]:
                raise InputError(
                    f"{self.name} is a {form} file, to which {option} does not apply. Leave it out."
                )
        return form

    def _delimited(self) -> Iterator[pd.DataFrame]:
        text = DelimitedText(self._source, self._sep)
        self.found |= {"encoding": self._source.encoding, "separator": repr(text.separator)}
        if self._encoding is None and self._source.encoding == WINDOWS:
            warn(
                f"{self.name} is not UTF-8, so it was read as Windows-1252. For another code "
                "page, give --encoding (encoding= in Python)."
            )
        for frame in self._laid_out(text.grids(BATCH_CELLS)):
            frame.attrs["delimiter"] = text.separator  # Evidence of how numbers are written.
            yield frame

    def _laid_out(self, grids: Iterator[pa.Table]) -> Iterator[pd.DataFrame]:
        layout = Layout(self.name, self._header)
        yield from layout.frames(grids)
        self.found["header"] = (
            "none; columns are numbered from 0"
            if self._header is False
            else ("below a title" if layout.titles else "the first row")
        )
        if notes := "; ".join(layout.notes()):
            self.found["left out"] = notes
            warn(f"{self.name}: left out {notes}.")


def read_table(
    path: PathLike,
    *,
    encoding: str | None = None,
    sep: str | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    date_order: str | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV (either may be gzipped), Parquet or xlsx file as the command line does.

    Cells of text files and sheets stay text, so `007` and `NA` are as they were typed; a model's
    schema decides what they mean. The index is the row number, from 1 below the header. Rows
    that hold no data, such as empty ones, keep their numbers and are named in a warning.

    Args:
        path: the file, or "-" for standard input.
        encoding: needed only if the text is not UTF-8, UTF-16 or Windows-1252.
        sep: the character between cells. By default, a comma, semicolon, tab or bar.
        sheet: the name of a workbook's sheet. By default, the largest that is not hidden.
        header: False if no row names the columns, which are then numbered from 0. True if one
            does, though it looks like data.
        date_order: "dmy", "mdy" or "ymd", for dates such as `02/01/23` that do not show theirs.
    """
    return TableFile(
        path, encoding=encoding, sep=sep, sheet=sheet, header=header, date_order=date_order
    ).read()
