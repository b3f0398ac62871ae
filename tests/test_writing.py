"""Written tables keep their cells, and a failed write harms no older file."""

import csv
import os

import numpy as np
import openpyxl
import pandas as pd
import pytest

from csvae_core.files import replacing
from csvae_core.tables.write import write_table
from tests.test_files import cells


@pytest.mark.parametrize(
    ("ending", "reader"),
    [
        ("csv.gz", pd.read_csv),
        ("TSV", pd.read_table),
        ("parquet", pd.read_parquet),
        ("xlsx", pd.read_excel),
    ],
)
def test_a_table_is_written_as_its_ending_says(tmp_path, ending, reader):
    first = pd.DataFrame({"city": [None], "n": [1], "p": np.float32([0.25])})
    second = pd.DataFrame({"city": ["Zürich,\tCH"], "n": [2], "p": np.float32([0.5])})
    write_table([first, second], tmp_path / f"t.{ending}")
    assert cells(reader(tmp_path / f"t.{ending}")) == [["", 1, 0.25], ["Zürich,\tCH", 2, 0.5]]


def test_a_sheet_keeps_formulas_and_long_ids_as_text(tmp_path):
    write_table([pd.DataFrame({"=a": ["=1+1"], "id": [2**60]})], tmp_path / "t.xlsx")
    written = [cell for row in openpyxl.load_workbook(tmp_path / "t.xlsx").active for cell in row]
    assert [cell.value for cell in written] == ["=a", "id", "=1+1", str(2**60)]
    assert {cell.data_type for cell in written} == {"s"}


def test_written_text_cannot_run_as_a_formula(tmp_path):
    texts = ["=1+1", "@SUM(A1)", "-2+3", ' +cmd|"x",y', "-1", "plain\nlines"]
    write_table([pd.DataFrame({"=name": texts, "n": -np.arange(6.0)})], tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "n"]
    assert [row[0] for row in rows] == [f"'{text}" for text in texts[:4]] + texts[4:]
    assert [float(row[1]) for row in rows] == [0, -1, -2, -3, -4, -5]


@pytest.mark.parametrize("fault", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_older_file_and_no_litter(tmp_path, fault):
    (tmp_path / "out").write_text("older")
    with pytest.raises(type(fault)), replacing(tmp_path / "out") as draft:
        draft.write_text("half")
        raise fault
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out", "older")]


@pytest.mark.skipif(os.name != "posix", reason="links and modes")
def test_a_write_keeps_the_files_mode_and_follows_a_link(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    with replacing(tmp_path / "link") as draft:
        draft.write_text("new")
    assert (tmp_path / "real").read_text() == "new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600
