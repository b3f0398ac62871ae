"""The cells of a spreadsheet, as text."""

import re
import zipfile
from typing import BinaryIO

import pyarrow as pa
from python_calamine import (
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from csvae_core.errors import InputError, listing, warn
from csvae_core.tables.layout import grid_of
from csvae_core.tables.source import Source
from csvae_core.tables.text import as_text, find_names

# The end of a formula element, with no value after it.
_UNCALCULATED = re.compile(rb"(?:</f>|<f [^<>]*/>)\s*(?:<v ?/>|<v></v>|</c>)")


def read_sheet(source: Source, wanted: str | None) -> tuple[str, pa.Table]:
    """The name and the grid of the wanted sheet, or of the largest one that is not hidden."""
    with source.binary() as file, CalamineWorkbook.from_filelike(file) as book:
        sheet = _largest(book, source.name) if wanted is None else _named(book, source.name, wanted)
        rows = sheet.to_python(preserve_errors=True, empty_as_none=True)
        top, left = sheet.start or (0, 0)
        # A cell merged down over several rows shows its value in each of them.
        for (first, column), (last, _) in _merged(sheet):
            if top <= first and 0 <= column - left < sheet.width:
                for row in rows[first - top + 1 : last - top + 1]:
                    row[column - left] = rows[first - top][column - left]
        if _may_hold_bare_formulas(file):
            _refuse_bare_formulas(file, source.name, sheet)
    return sheet.name, grid_of(source.name, [list(map(_text, row)) for row in rows])


def _text(cell: object) -> str:
    if isinstance(cell, CellError):
        return cell.value  # Such as #DIV/0!, as in the CSV file that a spreadsheet would save.
    return "" if cell is None else as_text(cell)


def _load(book: CalamineWorkbook, name: str) -> CalamineSheet:
    try:
        return book.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:  # In an ODS file.
        return book.get_sheet_by_name(name, load_merged_cells=False)


def _merged(sheet: CalamineSheet) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    try:
        return sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        return []


def _named(book: CalamineWorkbook, name: str, wanted: str) -> CalamineSheet:
    (index,) = find_names([wanted], book.sheet_names)
    if index is None:
        raise InputError(
            f"{name} has no sheet {wanted!r}. Its sheets are {listing(book.sheet_names, 20)}."
        )
    return _load(book, book.sheet_names[index])


def _largest(book: CalamineWorkbook, name: str) -> CalamineSheet:
    shown = (
        _load(book, sheet.name)
        for sheet in book.sheets_metadata
        if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
    )
    sheets = sorted((s for s in shown if s.height), key=lambda s: -s.height * s.width)
    remedy = "Name one with --sheet (sheet= in Python)."
    if not sheets:
        hidden = f" but for any hidden sheet among {listing(book.sheet_names)}. {remedy}"
        raise InputError(f"{name} is empty{hidden if len(book.sheet_names) > 1 else '.'}")
    if len(sheets) > 1:
        first, second = (sheet.height * sheet.width for sheet in sheets[:2])
        found = f"{name} has the sheets {listing(sheet.name for sheet in sheets)}."
        if second > first / 2:
            raise InputError(f"{found} {remedy}")
        warn(f"{found} Only the largest, {sheets[0].name!r}, was read.")
    return sheets[0]


def _may_hold_bare_formulas(file: BinaryIO) -> bool:
    """A quick look, which spares nearly every workbook a second and much slower reading."""
    if not zipfile.is_zipfile(file):
        return False
    with zipfile.ZipFile(file) as archive:
        parts = (part for part in archive.namelist() if re.match(r"xl/worksheets/.*\.xml$", part))
        return any(_UNCALCULATED.search(archive.read(part)) for part in parts)


def _refuse_bare_formulas(file: BinaryIO, name: str, sheet: CalamineSheet) -> None:
    """Programs other than spreadsheets save a formula without its value, which reads as blank."""
    import openpyxl

    formulas, values = (
        openpyxl.load_workbook(file, read_only=True, data_only=stored)[sheet.name]
        for stored in (False, True)
    )
    for cells in (formulas, values):
        cells.reset_dimensions()  # Some programs state a wrong size.
    for row, stored in zip(formulas.iter_rows(), values.iter_rows(), strict=True):
        for cell, value in zip(row, stored, strict=True):
            # A formula whose value is empty text is marked "str".
            if cell.data_type == "f" and value.value is None and value.data_type != "str":
                raise InputError(
                    f"{name}: cell {cell.coordinate} of sheet {sheet.name!r} holds a formula with "
                    "no stored value. Open the file in a spreadsheet and save it."
                )
