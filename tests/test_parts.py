"""A table in several files: folders, patterns and lists."""

import datetime
import gzip
import io
import itertools
import json
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from csvae_core.errors import DataWarning, InputError
from csvae_core.pyfunc import ScoringModel
from csvae_core.schema import Schema
from csvae_core.tables import parse, read
from csvae_core.tables.paths import is_files
from keras_csvae import CSVAE, CSVAEClassifier, LabelledFile, Scorer, monitor, read_table
from tests.helpers import COSTS, SMALL, mixed_table
from tests.javascript import loans


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            parquet.write_table(pa.table(content), name)
        else:
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def rows(*numbers):
    return "id,city\n" + "".join(f"{number},Oslo\n" for number in numbers)


def ids(files):
    return list(map(int, read_table(files)["id"]))


def test_a_folder_is_read_in_natural_order_without_markers_and_empty_parts():
    write({f"t/part-{n}.csv": rows(n) for n in (10, 2, 1)})
    write({"t/part-3.csv": "", "t/part-4.csv": rows(), "t/part-5.csv.gz": gzip.compress(b"")})
    write({"t/part-6.parquet": {"other": pa.array([], pa.int8())}, "t/part-7.csv": "\n\n"})
    write(dict.fromkeys(["t/_SUCCESS", "t/.part-1.csv.crc", "t/_metadata", "t/._part-1.csv"], "?"))
    write({"t/_temporary/0/part-1.csv": rows(99), "t/z/more.csv": rows(11)})
    Path("t/z/up").symlink_to(Path("t").resolve())
    with warnings.catch_warnings(action="error"):
        table = read_table("t")
    assert table["id"].to_dict() == {1: "1", 2: "2", 3: "10", 4: "11"}
    table.to_parquet("whole.parquet")
    Path("t/z/up").unlink()
    assert ids("t/*") == ids("t/**") == ids("t/**/*.csv") == ids(Path("t").iterdir()) == ids("t")
    assert ids("t/part-?.csv") == [1, 2]
    assert ids(["t/part-10.csv", "t/_SUCCESS", Path("t/z"), "t/part-[12].csv"]) == [10, 11, 1, 2]


def test_other_files_in_a_folder_and_repeated_ones_are_named_in_a_note():
    write({"t/a.csv": rows(1), "t/README.txt": "Claims", "t/b.csv.bz2": "?"})
    with pytest.warns(DataWarning, match=r"left out 'README.txt', 'b.csv.bz2'"):
        assert ids("t") == [1]
    with pytest.warns(DataWarning, match="read once"):
        assert ids(["t/a.csv", "t/*.csv"]) == [1]
    write({"dask/0.part": rows(1), "dask/1.part": rows(2), "hive/000000_0": {"id": [3]}})
    assert (ids("dask"), ids("hive")) == ([1, 2], [3])


def test_a_name_with_a_wildcard_is_first_taken_as_it_is():
    write({"a[1].csv": rows(1), "a1.csv": rows(2), "a*.csv": rows(3), "b [x]/c.csv": rows(4)})
    assert (ids("a[1].csv"), ids("a*.csv"), ids("a?.csv")) == ([1], [3], [2, 3])
    assert ids("b [x]") == ids("b [x]/*.csv") == [4]


def test_partition_folders_are_columns_except_for_a_single_file():
    table = pa.table({"id": [1, 2, 3], "year": [2023, 2024, 2024], "_at": ["a/b ü", "007", None]})
    parquet.write_to_dataset(table, "run=7/t", ["year", "_at"])
    wanted = {"id": [1, 2, 3], "year": ["2023", "2024", "2024"], "_at": ["a/b ü", "007", None]}
    paths = sorted(Path("run=7").rglob("*.parquet"))
    for files in ("run=7/t", "run=7/t/*/*/*.parquet", paths):
        assert read_table(files).to_dict("list") == wanted
    assert read_table("run=7/t/year=2023").iloc[0].tolist() == [1, "2023", "a/b ü"]
    assert list(read_table(paths[0])) == list(read_table(paths[:1])) == ["id"]
    write({"own/id=01/a.parquet": {"id": [1]}})
    assert read_table("own").to_dict("list") == {"id": [1]}


def test_the_unnamed_index_that_dask_writes_is_no_column():
    pd.DataFrame({"id": [1, 2]}, pd.Index([5, 3], name="__null_dask_index__")).to_parquet("a.pq")
    assert read_table("a.pq").to_dict("list") == {"id": [1, 2]}


NOON = datetime.datetime(2024, 1, 31, 12)


@pytest.mark.parametrize(
    ("one", "other", "wanted"),
    [
        (pa.array([1], pa.int8()), [2**60 + 1, None], [1, 2**60 + 1, None]),
        ([1], pa.array([None], pa.int32()), [1, None]),
        ([1], [2.5], [1.0, 2.5]),
        ([None], [NOON], [None, NOON]),
        ([None], [True], [None, True]),
        ([float("nan")], ["a"], [None, "a"]),
        ([7], ["007"], ["7", "007"]),
        (pa.array(["a"]).dictionary_encode(), pa.array(["b"], pa.large_string()), ["a", "b"]),
        (pa.array([NOON], pa.timestamp("ms")), pa.array([NOON], pa.timestamp("ns")), [NOON] * 2),
        ([NOON.date()], [NOON], ["2024-01-31", "2024-01-31 12:00:00"]),
    ],
)
def test_types_that_drift_become_one(one, other, wanted, monkeypatch):
    write({"t/1.parquet": {"x": one, "id": [0]}})
    write({"t/2.parquet": {"id": [0] * len(other), "x": other}})
    cells = read_table("t")["x"]
    assert cells.astype(object).where(cells.notna(), None).tolist() == wanted
    monkeypatch.setattr(read, "BATCH_CELLS", 1)
    assert (
        len({frame["x"].dtype.kind for frame in read.TableFile("t").frames() if frame["x"].count()})
        == 1
    )


def test_each_part_has_its_own_format_and_notation():
    write(
        {
            "t/1.csv": 'city,amount\nZürich,"1,200.5"\nOslo,0.125\n',
            "t/2.csv": "Amount;city\n1.200,5;Zürich\n0,125;Oslo\n".encode("cp1252"),
            "t/3.csv": "city;amount\nZürich;1,250\n",
            "t/4.tsv": "city\tamount\nOslo\t1.250\n".encode("utf-16"),
            "t/5.parquet": {"amount": [1.125, None], "city": ["Zürich", "Oslo"]},
        }
    )
    table = read_table("t")
    assert table["city"].tolist() == ["Zürich", "Oslo"] * 4
    wanted = [1200.5, 0.125, 1200.5, 0.125, 1.25, 1.25, 1.125, np.nan]
    np.testing.assert_array_equal(parse.numbers(table["amount"]), wanted)


@settings(max_examples=15)
@given(st.lists(st.integers(0, 60), max_size=5), st.randoms(), st.sampled_from([1, 10**6]))
def test_any_cut_into_files_of_any_format_reads_as_the_whole(tmp_path_factory, cuts, random, cells):
    whole, folder = mixed_table(60)[0], tmp_path_factory.mktemp("parts")
    ends = [0, *sorted(cuts), 60]
    for number, (start, end) in enumerate(itertools.pairwise(ends)):
        part = whole.iloc[start:end].sample(frac=1, axis=1, random_state=random.randrange(99))
        match random.choice(["parquet", ",", ";"]):
            case "parquet":
                part.to_parquet(folder / f"{number}.parquet")
            case sep:
                decimal = "," if sep == ";" else "."
                part.to_csv(folder / f"{number}.csv", index=False, sep=sep, decimal=decimal)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(read, "BATCH_CELLS", cells)
        table = read_table(folder)
    schema = Schema.infer(whole)
    assert table.index.tolist() == list(range(1, 61))
    np.testing.assert_array_equal(schema.encode(table).numeric, schema.encode(whole).numeric)
    np.testing.assert_array_equal(schema.encode(table).codes, schema.encode(whole).codes)


@pytest.mark.parametrize(
    ("files", "given", "message"),
    [
        ({"t/_SUCCESS": ""}, "t", "The folder t has no CSV, TSV, Parquet or xlsx file."),
        ({"t/a.json": "{}"}, "t", "only 'a.json'"),
        ({"t/a.csv": "", "t/b.csv": ""}, "t", "Every file of t is empty"),
        ({"t/a.csv": rows(1)}, "t/*.tsv", "no table matches"),
        ({"t/a.csv": rows(1)}, ["t/a.csv", "t/b.csv"], "no file t/b.csv"),
        ({}, [], "got no paths"),
        ({}, ["Oslo", "007"], "put a single row in a list"),
        ({}, [["Oslo", "007"]], "Expected a file"),
        ({"t/a.csv": rows(1)}, "", "There is no file"),
        (
            {"t/a.csv": rows(1), "t/b.csv": "id,town\n1,Oslo\n"},
            "t",
            "t/b.csv does not have the columns of t/a.csv: it lacks 'city' and adds 'town'",
        ),
        ({"t/a.csv": rows(1), "t/b.csv": "2,Oslo\n"}, "t", "Each file needs its own header"),
        ({"t/k=1/a.csv": rows(1), "t/z.csv": rows(2)}, "t", "lacks 'k'"),
        ({"t/a.csv": rows(1), "t/b.csv": rows(2) + "3\n"}, "t", "t/b.csv: row 2 ends"),
        ({"t/a.pq": {"id": [1]}, "t/b.pq": "PAR1"}, "t", "t/b.pq cannot be read"),
        ({"t/a.pq": {"id": [2**60 + 1]}, "t/b.pq": {"id": [0.5]}}, "t", "t/a.pq: column 'id'"),
        *(
            ({"t/a.pq": {"id": [1]}, "t/_delta_log/0.json": "{}"}, given, "Delta Lake")
            for given in ("t", "t/*.pq", ["t/_delta_log", "t/a.pq"])
        ),
    ],
)
def test_an_error_says_what_is_wrong_and_where(files, given, message):
    write(files)
    with pytest.raises(InputError, match=re.escape(message)):
        read_table(given)


def test_a_bad_cell_is_placed_in_its_own_file(fitted):
    X, y = mixed_table(40)
    good = X.assign(label=y)
    for column, cell in (("age", "old"), ("label", None)):
        bad = good.astype(object)
        bad.loc[2, column] = cell
        write({"t/1.csv": good.to_csv(index=False), "t/2.csv": bad.to_csv(index=False)})
        with pytest.raises(InputError, match=r"row 3 of t/2\.csv"):
            fitted.evaluate(LabelledFile("t", "label"), verbose=0)


def test_paths_are_not_taken_for_rows_nor_rows_for_paths(lender):
    X = loans()[0].head(3)
    write({"a.csv": X.to_csv(index=False)})
    scorer, as_text = Scorer(lender[1]), read_table("a.csv")
    wanted = scorer.predict_proba(X)
    for x in (["a.csv"], (Path("a.csv"),), as_text.to_dict("records"), as_text.values.tolist()):
        np.testing.assert_allclose(scorer.predict_proba(x), wanted, atol=1e-6)
    assert not any(map(is_files, [[], [["a.csv"]], {"a.csv": 1}, ["a.csv", 1], np.array(["a"])]))


def test_models_take_a_folder_that_is_partitioned_by_its_labels():
    X, y = mixed_table()
    X.assign(label=y).to_parquet("t", partition_cols=["label"], index=False)
    whole = read_table("t")
    whole.to_parquet("t.parquet")
    X, y, file = whole.drop(columns="label"), whole["label"], LabelledFile("t", "label")
    estimator = CSVAEClassifier(COSTS, random_state=0, **SMALL).fit(file, None)
    model, twin = estimator.model_, CSVAE(COSTS, seed=0, **SMALL)
    twin.fit(LabelledFile("t.parquet", "label"), verbose=0)
    np.testing.assert_allclose(model.predict("t"), twin.predict(X), atol=1e-6)
    assert estimator.predict(["t"]).tolist() == model.decide(X).tolist()
    assert model.evaluate(file, verbose=0) == model.evaluate(X, y, verbose=0)
    assert monitor(model, file).to_json() == monitor(model, X, y).to_json()
    assert monitor(model, "t").to_json() == monitor(model, X).to_json()
    model.calibrate(file)
    twin.calibrate(X, y)
    np.testing.assert_allclose(model.predict(X), twin.predict(X), atol=1e-4)
    with pytest.raises(InputError, match="Name the column of labels"):
        twin.fit("t", "label")


def test_commands_take_several_paths_and_never_write_among_them(lender, command):
    model, X = lender[1], loans()[0].head(30)
    write({f"t/{n}.csv": X.iloc[n * 10 : n * 10 + 10].to_csv(index=False) for n in range(3)})
    write({"whole.csv": X.to_csv(index=False), "t/_SUCCESS": ""})
    options = ("--capacity", "bad", 4, "--row-numbers")
    wanted = command("predict", model, "whole.csv", *options)[1]
    assert (pd.read_csv(io.StringIO(wanted))["decision"] == "bad").sum() == 4
    for data in (["t"], ["t/*.csv"], sorted(Path("t").iterdir())):
        assert command("predict", model, *data, *options)[:2] == (0, wanted)
        assert "already an input" in command("predict", model, *data, "-o", "t/1.csv")[2]
    for data in ("t", "t/*.csv", "**/?.csv"):
        assert "read as a part" in command("predict", model, data, "-o", "t/x.csv")[2]
    assert command("predict", model, "*.csv", "-o", "t/x.csv")[0] == 0
    assert re.search(r"parts +3: 't/0.csv'", command("describe", "t/[0-2].csv")[1])


def test_commands_fit_and_monitor_parts_with_no_header(command):
    X, y = mixed_table()
    for label, part in X.groupby(y):
        write({f"t/label={label}/part-0.csv": part.to_csv(index=False, header=False)})
    COSTS.to_frame().to_csv("costs.csv")
    data = (*Path("t").iterdir(), "--no-header", "--target", "label")
    small = [f"--set={name}={value}" for name, value in SMALL.items()]
    assert command("costs", "costs.csv", *data)[0] == 0
    assert command("fit", *data, *small, "--checkpoint", "saved", "-o", "m.keras")[0] == 0
    assert json.loads(command("monitor", "m.keras", *data, "--json")[1])["rows"] == len(X)
    answers = command("predict", "m.keras", "t", "--no-header", "--keep", "label")[1]
    assert pd.read_csv(io.StringIO(answers))["label"].tolist() == sorted(y)


def test_a_served_model_opens_no_file_on_request(lender):
    write({"a.csv": loans()[0].head(3).to_csv(index=False)})
    for request in ("a.csv", ["a.csv"], ("*.csv",)):
        with pytest.raises(InputError, match="takes a table"):
            ScoringModel(Scorer(lender[1])).predict(request)


def test_a_stray_cell_does_not_keep_a_parts_decimal_commas(tmp_path):
    (tmp_path / "a.csv").write_text("pay;city\n1.200;Oslo\n2,25;Rome\nask Bob;Oslo\n")
    (tmp_path / "b.csv").write_text("pay,city\n1200.5,Oslo\n")
    assert read_table(tmp_path)["pay"].tolist() == ["1200", "2.25", "ask Bob", "1200.5"]


def test_true_in_one_part_is_the_1_of_another(tmp_path):
    pd.DataFrame({"label": [True, False]}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"label": [1, 0]}).to_parquet(tmp_path / "b.parquet")
    assert read_table(tmp_path)["label"].tolist() == [1, 0, 1, 0]
