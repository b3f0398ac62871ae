"""Reading a table from a file as people save it, or refusing it with the cause."""

import csv
import gzip
import io
import os
import sys
import tempfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from csvae_core.costs import CostMatrix
from csvae_core.errors import DataWarning, InputError
from csvae_core.schema import Schema
from csvae_core.tables import read
from csvae_core.tables.read import TableFile, read_table
from csvae_core.tables.write import write_table

CLEAN = """city,code,amount,rate,label
Zürich,007,1234.5,0.25,yes
#2 Road,012,,1.125,no
Oslo,007,-20.25,2.5,no
"""
SAVED_AS = {
    "plain.csv": CLEAN.encode(),
    "bom.CSV": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "windows.csv": CLEAN.encode("cp1252"),
    "unicode.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "packed.tsv.gz": gzip.compress(CLEAN.replace(",", "\t").encode()),
    "european titled.csv": b"Claims, March\n" + CLEAN.replace(",", ";").replace(".", ",").encode(),
    "packed without saying.csv": gzip.compress(CLEAN.encode()),
    "european.csv": CLEAN.replace(",", ";").replace(".", ",").encode(),
    "titled [1].csv": f"Claims in March,,,,\n\n{CLEAN},,,,\n  \n".encode(),
    "noted.csv": f"Exported on Monday\n{CLEAN}".encode(),
    "commented.csv": f"sep=,\n# Source: claims\n{CLEAN}".replace(
        "label\n", "label\n----,,-,--,\n"
    ).encode(),
    "wide comments.csv": f"# Claims, March, by city, net, final\n# by: Ann\n{CLEAN}".encode(),
    "wider comment.csv": f"#{', note' * 12}\n{CLEAN}".encode(),
    "unmarked.csv": CLEAN.encode("utf-16-le"),
    "typeset.csv": CLEAN.replace("2 Road", "2\xa0 Road").encode(),
    "windows on a mac.csv": CLEAN.replace("\n", "\r").encode("cp1252"),
    "big-endian.csv": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "text.xls": CLEAN.replace(",", "\t").encode(),
    "grouped.csv": f"Where,,Money,Money,Result\n{CLEAN}".encode(),
    "joined.csv": CLEAN.replace("Oslo", "city,code,amount,rate,label\nOslo").encode(),
    "summed.csv": f"{CLEAN}Total,,1214.25,,\n".encode(),
    "padded quotes.csv": CLEAN.replace("Oslo,007,", '"Oslo" , "007" ,').encode(),
    "spaced.csv": CLEAN.replace(",", " , ").replace(" ,  , ", ",?,").encode(),
}


def encoded(path):
    frame = read_table(path)
    schema = Schema.infer(pd.concat([frame] * 5))  # A category needs five rows.
    rows = schema.encode(frame)
    return schema.get_config(), np.nan_to_num(rows.numeric).tolist(), rows.codes.tolist()


@pytest.mark.parametrize("name", [*SAVED_AS, "sheet.xlsx", "columns.parquet"])
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, name):
    (tmp_path / "clean.csv").write_text(CLEAN, encoding="utf-8")
    frame = pd.read_csv(io.StringIO(CLEAN), dtype={"code": str})
    if name in SAVED_AS:
        (tmp_path / name).write_bytes(SAVED_AS[name])
    else:
        indexed = frame.set_index("city")
        (indexed.to_excel if name.endswith("xlsx") else indexed.to_parquet)(tmp_path / name)
    config, numeric, codes = encoded(tmp_path / name)
    assert (numeric, codes) == encoded(tmp_path / "clean.csv")[1:]
    assert numeric == [[1234.5, 0.25], [0, 1.125], [-20.25, 2.5]]
    assert [
        [" ".join(text.split()) for text in c["categories"]] for c in config["columns"][:2]
    ] == [
        ["#2 Road", "Oslo", "Zürich"],
        ["007", "012"],
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"", "is empty"),
        ("t.csv", b"a,b,c\n1,2,3\n4,5,6\n7,8", "row 3 ends before column 'c'"),
        ("t.csv", b"a,b,c\n1,2,3\n4,5,6,7\n7,8,9\n", "row 2 has a value under no name"),
        ("t.csv", b"a,a\n1,2\n", "two columns named 'a'"),
        ("t.csv.gz", gzip.compress(CLEAN.encode())[:30], "cannot be read"),
        ("t.xlsx", b"not a workbook", "cannot be read"),
        ("t.parquet", b"not parquet", "cannot be read"),
    ],
    ids=range(7),
)
def test_a_damaged_file_is_refused_with_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="t.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture(params=["one batch", "many batches"])
def batches(request, monkeypatch):
    if request.param == "many batches":
        monkeypatch.setattr(read, "BATCH_CELLS", 1)


def cells(frame):
    return frame.fillna("").to_numpy().tolist()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("rows", [1, 40_000])
def test_an_accent_is_read_however_late_it_comes(saved, encoding, end, rows):
    last = ["Zürich", "„groß“ – 5 €"]
    text = end.join(["BMI,note", *["Oslo,plain"] * rows, ",".join(last), ""])
    frame = read_table(saved(text.encode(encoding)))
    assert (frame.columns.tolist(), cells(frame)[-1]) == (["BMI", "note"], last)


@pytest.mark.parametrize("city", ["Zürich", "東京", "Łódź"])
@pytest.mark.parametrize("stray", [2, 500, 30_001])
def test_a_windows_byte_in_utf8_is_refused_by_its_line(saved, city, stray):
    lines = [b"city,note", *[f"{city},plain".encode()] * 30_000]
    lines[stray - 1] = b"Oslo,caf\xe9"
    with pytest.raises(InputError, match=f"line {stray} is not utf-8 .*--encoding"):
        read_table(saved(b"\n".join(lines)))


@pytest.mark.parametrize("rows", [1, 30_000])
def test_utf8_among_windows_lines_is_refused_but_a_chance_likeness_is_not(saved, rows):
    windows = ("city,note\n" + "Zürich,a\n" * rows + "JOSÉ’S,b\n").encode("cp1252")
    assert cells(read_table(saved(windows)))[-1] == ["JOSÉ’S", "b"]
    with pytest.raises(InputError, match=f"line 2 is not utf-8 text, as line {rows + 3} is"):
        read_table(saved(windows + "Zürich,c\n".encode()))


@pytest.mark.parametrize("content", [b"1,caf\xe9", b"\0,x\n1,caf\xe9\n"])
def test_a_windows_letter_is_read_at_the_very_end_or_after_a_null(saved, content):
    assert cells(read_table(saved(b"a,b\n" + b"2,plain\n" * 20 + content)))[-1] == ["1", "café"]


def test_a_first_row_of_single_dashes_is_a_row(saved):
    assert cells(read_table(saved("age,pay\n-,-\n30,5\n"))) == [["-", "-"], ["30", "5"]]


def test_options_say_what_no_reader_can_know(saved):
    path = saved("Москва:1\nТверь:2\n".encode("cp1251"))
    frame = read_table(path, encoding="cp1251", sep=":", header=False)
    assert (frame.columns.tolist(), cells(frame)) == ([0, 1], [["Москва", "1"], ["Тверь", "2"]])
    for options, message in [
        ({"encoding": "utf-8"}, "line 1 is not utf-8"),
        ({"encoding": "klingon"}, "no encoding 'klingon'"),
        ({"sep": "::"}, "one character"),
        ({"sheet": "Data"}, "sheet does not apply"),
    ]:
        with pytest.raises(InputError, match=message):
            read_table(path, **options)


@pytest.mark.usefixtures("batches")
@pytest.mark.parametrize("column", [0, 1, 2])
@pytest.mark.parametrize("later", ["x", '"Big" Jim', '12"'])
def test_a_stray_quote_never_swallows_rows(saved, column, later):
    rows = [[f"r{number}", "b", "c"] for number in range(1, 1501)]
    rows[100][column], rows[900][column] = '"open', later
    lines = [["id", "x", "y"], *rows]
    with pytest.raises(InputError, match="line 102 opens a quote"):
        read_table(saved("\n".join(map(",".join, lines))))
    assert cells(read_table(saved("\n".join(map("\t".join, lines))))) == rows


def test_ditto_marks_are_not_a_cell_of_two_lines_but_an_address_is(saved):
    with pytest.raises(InputError, match="line 3 opens a quote"):
        read_table(saved('city,n\nOslo,1\n",2\n",3\n'))
    address = "12 Road\nOslo, Norway"
    assert cells(read_table(saved(f'n,address\n1,"{address}"\n'))) == [["1", address]]


def test_a_grid_of_costs_may_have_headings_over_both_sides(saved):
    costs = CostMatrix.from_file(saved(",,Predicted,\n,,b,a\nTrue,a,1,0\n,b,0,4\n"))
    assert costs == CostMatrix([[0, 1], [4, 0]], classes=["a", "b"])


def test_a_costs_file_is_read_by_the_rules_for_data(saved):
    costs = CostMatrix.from_file(saved("true;NA;EU\nNA;;15.000\nEU;950;0\n"))
    assert costs == CostMatrix([[0, 15_000], [950, 0]], classes=["NA", "EU"])
    with pytest.raises(InputError, match=r"row a, holds '1,500', whose comma may mark either"):
        CostMatrix.from_file(saved('true,a,b\na,0,"1,500"\nb,1,0\n'))


def test_a_fault_in_a_file_of_levels_names_the_file(saved):
    with pytest.raises(InputError, match=r"t\.csv: Some costs have no class beside them"):
        CostMatrix.from_file(saved("true,a,b\n,0,low\n,high,0\n"))


CELLS = st.text('ab1 ,;\t|"\né', max_size=5).map(lambda text: f"x{text}x")


@given(
    rows=st.lists(st.lists(CELLS, min_size=4, max_size=4), min_size=1, max_size=8),
    sep=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    batch=st.sampled_from([1, 10**6]),
)
def test_what_a_csv_writer_wrote_is_read_back(tmp_path, monkeypatch, rows, sep, quoting, batch):
    monkeypatch.setattr(read, "BATCH_CELLS", batch)
    rows = rows * 60
    with (tmp_path / "t.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=sep, quoting=quoting).writerows([list("pqrs"), *rows])
    frame = read_table(tmp_path / "t.csv")
    assert (cells(frame), frame.attrs["delimiter"]) == (rows, sep)


@pytest.mark.usefixtures("batches")
def test_each_row_keeps_its_number_and_is_read_or_reported(saved):
    rows = [f"{number},NA" for number in range(1, 1001)]
    rows[0], rows[4], rows[699], rows[800], rows[999] = "--,--", ",", " , ", "-,-", "Total,"
    with pytest.warns(DataWarning) as notes:
        frame = read_table(saved("\n".join(["Claims", "n,region", *rows, *[","] * 900])))
    assert frame.index.tolist() == [n for n in range(2, 1000) if n not in (5, 700)]
    assert cells(frame.loc[[701, 801]]) == [["701", "NA"], ["-", "-"]]
    for part in ["'Claims'", "row 1 (a rule", "rows 5, 700, 1001,", "894 more", "1000 (totals)"]:
        assert part in str(notes[0].message)


@pytest.mark.parametrize(
    "text",
    [
        "0,0,1.5,ok\n1,0,2.5,ok\n0,1,0.5,fraud\n",
        "5.1,3.5,setosa\n4.9,3.0,setosa\n7.0,3.2,versicolor\n",
        "A17,2024-01-31,,Oslo\nA18,2024-02-01,3,Oslo\nB2,2024-02-07,4,Rome\n",
        "red,round,yes\nred,long,no\ngreen,round,no\nred,round,yes\ngreen,long,yes\n",
    ],
)
def test_a_first_row_of_data_is_not_taken_for_names(saved, text):
    with pytest.raises(InputError, match="--no-header"):
        read_table(saved(text))
    assert cells(read_table(saved(text), header=False)) == list(csv.reader(text.splitlines()))


@pytest.mark.parametrize(
    "text",
    [
        "0,1,2\n0,1,1\n1,0,2\n",
        "2023,2024,label\n1.5,2.5,ok\n3,1,ok\n",
        "2022,2023,2024\n900,4000,10\n3000,20,2500\n",
        "400,410.5,label\n900,4000,a\n3000,20,a\n5,7,a\n",
        "0,1\n0.5,0.2\n0.1,0.9\n",
        "age,fraud\n30,fraud\n41,ok\n52,fraud\n",
        "tags,more\na|b|c|d,e|f|g|h\na|c|d|e,b|f|g|h\n",
        "a,b\nx,y\nz,y\na,b\nx,w\n",
        "#,kind\n1,rare\n2,usual\n3,usual\n4,usual\n",
        "#id,n\n#1,?\n#2,5\n#3,6\n",
        "#name,remark\nAnn,late\nBob,ill\nEve,away\n",
    ],
)
def test_names_that_resemble_data_are_still_the_header(saved, text):
    assert read_table(saved(text)).columns.tolist() == text.split()[0].split(",")


def test_a_long_cell_is_read_and_a_bad_file_changes_nothing_for_the_next(saved, tmp_path):
    limit, long = csv.field_size_limit(), "word, " * 40_000 + "end"
    with pytest.raises(InputError, match="opens a quote"):
        read_table(saved(f'a,b\n1,"{long}\n'))
    (tmp_path / "year=2024").mkdir()
    path = saved(f'Title\na,b\n1,"{long}"\n', "year=2024/t.csv")
    assert (cells(read_table(path)), csv.field_size_limit()) == ([["1", long]], limit)


@pytest.mark.parametrize("ending", ["csv", "csv.gz", "parquet", "xlsx"])
def test_standard_input_is_read_twice_and_leaves_no_named_copy(tmp_path, monkeypatch, ending):
    write_table([pd.DataFrame({"a": ["x", "y"]})], tmp_path / f"t.{ending}")
    piped = io.BytesIO((tmp_path / f"t.{ending}").read_bytes())
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped))
    file = TableFile("-")
    assert cells(file.read()) == cells(file.read()) == [["x"], ["y"]]
    assert os.name != "posix" or not list((tmp_path / "scratch").iterdir())


def test_parquet_keeps_long_ids_beside_a_null_and_a_named_range(tmp_path, monkeypatch):
    monkeypatch.setattr(read, "BATCH_CELLS", 2)
    ids = [1234567890123456789, None, 1234567890123456790, 7]
    parquet.write_table(pa.table({"id": ids, "x": [1, 2, 3, 4]}), tmp_path / "ids.parquet")
    write_table(TableFile(tmp_path / "ids.parquet").frames(), tmp_path / "ids.csv")
    assert read_table(tmp_path / "ids.csv")["id"].dropna().map(int).tolist() == [ids[0], *ids[2:]]
    ranged = pd.DataFrame({"x": range(5)}, pd.RangeIndex(10, 20, 2, name="claim"))
    ranged.to_parquet(tmp_path / "range.parquet")
    assert read_table(tmp_path / "range.parquet")["claim"].tolist() == [10, 12, 14, 16, 18]
