"""Reading a workbook's sheets, formulas and merged cells."""

import zipfile

import openpyxl
import pytest

from csvae_core.errors import InputError
from csvae_core.tables.read import read_table
from tests.test_files import cells


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_hidden_sheet_is_read_only_by_name_and_errors_are_not_blanks(tmp_path):
    shown, hidden = [["a", "b"], [1, "#DIV/0!"]], [["c", "d"], *[[1, "=1+1"]] * 9]
    path = workbook(tmp_path / "t.xlsx", shown=shown, hidden=hidden)
    assert cells(read_table(path)) == [["1", "#DIV/0!"]]
    with pytest.raises(InputError, match="B2 of sheet 'hidden' holds a formula with no stored"):
        read_table(path, sheet="Hidden")
    with pytest.raises(InputError, match="sheets are 'shown', 'hidden'"):
        read_table(path, sheet="absent")


def test_a_formula_gives_its_stored_value_even_if_that_is_empty(tmp_path):
    path = workbook(tmp_path / "t.xlsx", data=[["a", "b"], [1, "=1+1"], [2, "=T(1)"]])
    with zipfile.ZipFile(path) as bare, zipfile.ZipFile(tmp_path / "stored.xlsx", "w") as stored:
        for name in bare.namelist():
            part = bare.read(name).replace(b"<v />", b"<v></v>").replace(b"<v/>", b"<v></v>")
            part = part.replace(b"1+1</f><v>", b"1+1</f><v>2")
            stored.writestr(name, part.replace(b'r="B3"', b'r="B3" t="str"'))
    assert cells(read_table(tmp_path / "stored.xlsx")) == [["1", "2"], ["2", ""]]


def test_a_cell_merged_down_fills_its_rows(tmp_path):
    path = workbook(tmp_path / "t.xlsx", data=[[], [None, "city", "n"], [None, "Oslo", 1]])
    book = openpyxl.load_workbook(path)
    book.active["C4"] = 2
    book.active.merge_cells("B3:B4")
    book.save(path)
    assert cells(read_table(path)) == [["Oslo", "1"], ["Oslo", "2"]]
