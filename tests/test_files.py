import csv
import gzip
import io
import os

import numpy as np
import pandas as pd
import pytest

from csvae_core.files import replacing
from csvae_core.schema import Schema
from csvae_core.tables.labels import typed_labels
from csvae_core.tables.write import write_csv
from keras_csvae import InputError, read_table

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
        "label\n", "label\n-,,-,-,\n"
    ).encode(),
    "typeset.csv": CLEAN.replace("2 Road", "2\xa0 Road").encode(),
    "spaced.csv": CLEAN.replace(",", " , ").replace(" ,  , ", ",?,").encode(),
}


def encoded(path):
    frame = read_table(path)
    schema = Schema.infer(frame)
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


def test_labels_take_their_commonest_spelling_or_become_integers():
    assert typed_labels(pd.Series(["YES ", "yes", "no", "yes"])).tolist() == [
        "yes",
        "yes",
        "no",
        "yes",
    ]
    assert typed_labels(pd.Series(["10", "2.0", "2"])).tolist() == [10, 2, 2]
    assert typed_labels(pd.Series(["01", "1"])).tolist() == ["01", "1"]
    assert typed_labels(pd.Series(["a", "?"])).isna().tolist() == [False, True]


def test_written_text_cannot_run_as_a_formula(tmp_path):
    texts = ["=1+1", "@SUM(A1)", "-2+3", ' +cmd|"x",y', "-1", "plain\nlines"]
    write_csv([pd.DataFrame({"=name": texts, "n": -np.arange(6.0)})], tmp_path / "out.csv")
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
