"""Reading a table from one file or many, whole or a batch of rows at a time."""

from collections.abc import Iterable, Iterator

import pandas as pd

from csvae_core.errors import InputError, check_choice, listing
from csvae_core.files import PathLike
from csvae_core.tables.dates import DATE_ORDERS
from csvae_core.tables.joining import Joining
from csvae_core.tables.part import Part
from csvae_core.tables.paths import Listing

BATCH_CELLS = 2_000_000


class TableFile:
    """A table on disk that can be read many times without holding it in memory.

    The arguments are those of `read_table`. The files are listed once, here.
    """

    def __init__(
        self,
        path: PathLike | Iterable[PathLike],
        *,
        encoding: str | None = None,
        sep: str | None = None,
        sheet: str | None = None,
        header: bool | None = None,
        date_order: str | None = None,
    ) -> None:
        self.listing = Listing(path)
        self.name = self.listing.name
        sep = "\t" if sep in ("\\t", "tab") else sep
        if sep is not None and (len(sep) != 1 or sep in '"\r\n'):
            raise InputError(f"sep must be one character, such as ';', or tab; not {sep!r}.")
        if header is not None and not isinstance(header, bool):
            raise InputError(f"header must be True, False, or None to find out; not {header!r}.")
        if date_order is not None:
            check_choice("date_order", date_order, DATE_ORDERS)
        self._parts = [Part(own, encoding, sep, sheet) for own in self.listing.paths]
        self._header, self._date_order = header, date_order

    @property
    def found(self) -> dict[str, str]:
        """What the latest reading took the files to be, such as their encoding and separator."""
        if self.listing.is_single:
            return self._parts[0].found
        found = {"parts": f"{len(self._parts):,}: {listing((p.name for p in self._parts), 3)}"}
        if keys := dict.fromkeys(key for own in self.listing.partitions() for key in own):
            found["from folder names"] = listing(keys)
        for fact in ("format", "sheet", "encoding", "separator", "header"):
            if values := dict.fromkeys(p.found[fact] for p in self._parts if fact in p.found):
                found[fact] = " or ".join(values)
        return found

    def frames(self) -> Iterator[pd.DataFrame]:
        """The rows in batches, each indexed by row number."""
        whole: Part | Joining = self._parts[0]
        if not self.listing.is_single:
            whole = Joining(self.name, self._parts, self.listing.partitions())
        for frame in whole.frames(self._header, BATCH_CELLS):
            if self._date_order is not None:
                frame.attrs["date_order"] = self._date_order
            yield frame

    def read(self) -> pd.DataFrame:
        return pd.concat(self.frames())


def read_table(
    path: PathLike | Iterable[PathLike],
    *,
    encoding: str | None = None,
    sep: str | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    date_order: str | None = None,
) -> pd.DataFrame:
    """Read CSV, TSV (either may be gzipped), Parquet or xlsx files as the command line does.

    Cells of text files and sheets stay text, so `007` and `NA` are as they were typed; a model's
    schema decides what they mean. The index is the row number, from 1 below the header. Rows
    that hold no data, such as empty ones, keep their numbers and are named in a warning.

    Args:
        path: a file, or "-" for standard input. Or a table in several files with the same
            columns: a folder, a pattern such as "claims/*.csv", or a list of any of those.
        encoding: needed only if the text is not UTF-8, UTF-16 or Windows-1252.
        sep: the character between cells. By default, a comma, semicolon, tab or bar.
        sheet: the name of a workbook's sheet. By default, the largest that is not hidden.
        header: False if no row names the columns, which are then numbered from 0. True if one
            does, though it looks like data.
        date_order: "dmy", "mdy" or "ymd", for dates such as `02/01/23` that do not show theirs.
    """
    table = TableFile(
        path, encoding=encoding, sep=sep, sheet=sheet, header=header, date_order=date_order
    ).read()
    table.attrs.pop("parts", None)  # Its owner may renumber the rows.
    return table
