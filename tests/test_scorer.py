"""`Scorer` against the Keras model that its file came from."""

import io
import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import tensorflow as tf

import keras_csvae
from csvae_core import DataWarning, InputError, LabelledFile, Policy, Scorer
from keras_csvae import CSVAE, export
from tests.helpers import COSTS, SMALL, blobs, mixed_table, python, raw_feed


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted, atol=1e-5)
    assert found.shape == np.shape(wanted)


@pytest.fixture(scope="module")
def folder(fitted, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scorer")
    fitted.save(folder / "m.keras")
    fitted.export(folder / "m.onnx")
    mixed_table(100, seed=1)[0].to_csv(folder / "rows.csv", index=False)
    return folder


@pytest.fixture
def scorer(folder):
    return Scorer(folder / "m.onnx")


def test_a_name_that_ends_in_onnx_needs_no_format(folder, scorer):
    assert onnx.load(folder / "m.onnx").producer_name == "keras-csvae"
    assert keras_csvae.Scorer is Scorer
    assert scorer.classes.tolist() == ["fraud", "ok", "watch"]


def polars_frame(frame):
    return pytest.importorskip("polars").from_pandas(frame)


def batches(frame):
    return (frame[start : start + 2] for start in range(0, len(frame), 2))


def dataset(frame):
    filled = frame.fillna({"city": ""})
    columns = {name: np.array(cells.tolist()) for name, cells in filled.items()}
    return tf.data.Dataset.from_tensor_slices(columns).batch(2)


CONTAINERS = {
    "frame": lambda frame: frame,
    "reordered": lambda frame: frame.iloc[:, ::-1].assign(extra=1).rename(columns=str.upper),
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow types": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "categorical with blanks": lambda frame: frame.astype({"city": "category", "code": "category"}),
    "text": lambda frame: frame.astype("string"),
    "records": lambda frame: frame.to_dict("records"),
    "lists": lambda frame: frame.to_dict("list"),
    "series": lambda frame: frame.to_dict("series"),
    "array": lambda frame: frame.to_numpy(),
    "list of lists": lambda frame: frame.to_numpy().tolist(),
    "arrow": pa.Table.from_pandas,
    "polars": polars_frame,
    "generator": batches,
    "dataset": dataset,
}


@pytest.mark.parametrize("rows", [3, 60])
@pytest.mark.parametrize("container", CONTAINERS)
def test_it_takes_what_fit_takes(fitted, scorer, container, rows):
    frame, make = mixed_table(rows, seed=2)[0], CONTAINERS[container]
    frame.loc[1, ["score", "city"]] = np.nan
    assert_close(scorer.predict_proba(make(frame)), fitted.predict(frame))
    decisions = fitted.decide(frame).tolist()
    assert scorer.decide(make(frame)).tolist() == decisions
    assert scorer.score(make(frame))["decision"].tolist() == decisions


@pytest.mark.parametrize("rows", [0, 1, 33, 512, 513, 5000])
@pytest.mark.parametrize("threads", [1, 3])
def test_any_number_of_rows_on_any_threads(fitted, folder, rows, threads):
    frame, scorer = mixed_table(5000, seed=3)[0][:rows], Scorer(folder / "m.onnx", threads=threads)
    assert_close(scorer.predict_proba(frame), fitted.predict(frame))
    assert len(scorer.decide(frame)) == len(scorer.score(frame)) == rows


def test_a_dict_is_one_row(fitted, scorer, table):
    row = table[0].to_dict("records")[0]
    assert_close(scorer.predict_proba(row), fitted.predict(table[0][:1]))
    assert scorer.decide(row).tolist() == scorer.score(row)["decision"].tolist()
    first = scorer.predict_proba(row)
    for amount in (1e300, -np.inf, None, 10**25, "12.5"):
        odd = row | {"amount": amount}
        assert_close(scorer.predict_proba(odd), fitted.predict([odd] * 50)[:1])
    assert_close(first, fitted.predict(table[0][:1]))  # Later calls leave it alone.


def test_a_model_of_an_array_takes_arrays(tmp_path):
    (x, y), model = blobs(), CSVAE(seed=0, **SMALL)
    model.adapt(x, y)
    scorer, wanted = Scorer(export.to_onnx(model, tmp_path / "m.onnx").path), model.predict(x)
    for make in (np.array, np.ndarray.tolist, pd.DataFrame, scipy.sparse.csr_array):
        for rows in (1, 400):
            assert_close(scorer.predict_proba(make(x[:rows])), wanted[:rows])
    assert scorer.decide(x).dtype.kind == "i"
    with pytest.raises(InputError, match="has 3 columns"):
        scorer.predict_proba(x[:1, :3])
    with pytest.raises(InputError, match="single row in a list"):
        scorer.predict_proba(x[0])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("t.csv", {}),
        ("t.csv", {"sep": ";", "decimal": ",", "encoding": "utf-16"}),
        ("t.tsv.gz", {"sep": "\t"}),
        ("t.parquet", {}),
        ("t.xlsx", {}),
    ],
)
def test_it_reads_a_file_by_its_path(fitted, scorer, tmp_path, name, options):
    frame, path = mixed_table(60, seed=2)[0], tmp_path / name
    write = {".parquet": frame.to_parquet, ".xlsx": frame.to_excel}.get(path.suffix, frame.to_csv)
    write(path, index=False, **options)
    for given in (path, str(path), LabelledFile(path)):
        assert_close(scorer.predict_proba(given), fitted.predict(frame))
        assert scorer.decide(given).tolist() == fitted.decide(frame).tolist()
    assert scorer.score(path, keep="code")["code"].tolist() == frame["code"].tolist()


def test_a_files_numbers_are_read_as_fit_reads_them(fitted, scorer, tmp_path):
    frame, path = mixed_table(40, seed=2)[0], tmp_path / "t.csv"
    frame.loc[0, "amount"] = 3007
    text = frame.assign(amount=frame["amount"].map("${:,.2f}".format)).to_csv(index=False)
    assert '"$3,007.00"' in text
    path.write_text(text, "utf-8")
    assert_close(scorer.predict_proba(path), fitted.predict(frame))
    for row in ("1,250.50,30,0.5,Oslo,007,True", "250.50,30"):
        path.write_text(f"{text}{row}\n9,30,0.5,Oslo,007,True\n", "utf-8")
        with pytest.raises(InputError, match=r"(?i)(row 41|line 42)"):
            scorer.predict_proba(path)


def test_score_keeps_the_index_and_ranks_the_rows(fitted, scorer, table):
    frame = table[0].set_axis([f"claim {n}" for n in range(600)])
    scored, shares = scorer.score(frame, keep=["age"]), ["p_fraud", "p_ok", "p_watch"]
    assert scored.columns.tolist() == ["age", "decision", *shares, "saving", "rank"]
    pd.testing.assert_series_equal(scored["age"], frame["age"])
    assert_close(scored[shares].to_numpy(), fitted.predict(frame))
    expected = fitted.policy.expected_costs(fitted.predict(frame))
    np.testing.assert_allclose(scored["saving"], expected[:, 1] - expected.min(axis=1), atol=1e-4)
    assert sorted(scored["rank"]) == list(range(1, 601))
    assert scored.sort_values("rank")["saving"].is_monotonic_decreasing


def test_another_policy_holds_for_one_call_or_once_assigned(fitted, scorer, table):
    costs = {"fraud": {"ok": "amount", "watch": 4}, "ok": {"fraud": 2, "watch": 1}}
    costs["watch"] = {"ok": 3, "fraud": 1}
    policy = Policy(costs, actions={"review": 0.5}, capacity={"review": 20})
    frame, usual = table[0], scorer.decide(table[0]).tolist()
    wanted = policy.decide(fitted.predict(frame), frame).tolist()
    assert wanted.count("review") == 20
    assert scorer.decide(frame, policy).tolist() == wanted
    assert scorer.decide(batches(frame), policy).tolist() == wanted
    assert scorer.score(frame, policy)["decision"].tolist() == wanted
    assert scorer.decide(frame).tolist() == scorer.decide(frame, COSTS).tolist() == usual != wanted
    scorer.policy = policy
    assert pickle.loads(pickle.dumps(scorer)).decide(frame).tolist() == wanted


def test_it_warns_of_a_broken_column_and_names_a_missing_one(scorer, table):
    with pytest.warns(DataWarning, match="unseen in column 'city', such as 'Rome'"):
        scorer.predict_proba(table[0].assign(city="Rome"))
    with pytest.raises(InputError, match="no column 'age'"):
        scorer.predict_proba(table[0].drop(columns="age"))


def test_a_pickle_needs_no_file(folder, tmp_path, table):
    scorer = Scorer(shutil.copy(folder / "m.onnx", tmp_path))
    pickled = pickle.dumps(scorer)
    (tmp_path / "m.onnx").unlink()
    pd.testing.assert_frame_equal(pickle.loads(pickled).score(table[0]), scorer.score(table[0]))


def test_threads_share_one_scorer(folder, scorer):
    frame, fresh = mixed_table(1500, seed=4)[0], Scorer(folder / "m.onnx")
    tables = [*frame[:400].to_dict("records"), frame, frame[:7], frame[700:]]
    tables = [tables[n] for n in np.random.default_rng(0).permutation(len(tables))]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(fresh.predict_proba, tables))
    for own, x in zip(found, tables, strict=True):
        np.testing.assert_array_equal(own, scorer.predict_proba(x))


@pytest.mark.parametrize(("asked", "name"), [(False, None), (True, "costs"), ("rows", "row_costs")])
def test_costs_are_an_input_only_if_asked_for_and_then_required(
    fitted, table, tmp_path, capfd, asked, name
):
    path, frame = export.to_onnx(fitted, tmp_path / "m.onnx", costs_input=asked).path, table[0]
    capfd.readouterr()
    session = onnxruntime.InferenceSession(path)
    assert not capfd.readouterr().err
    assert not session.get_overridable_initializers()
    card = json.loads((tmp_path / "m.onnx.json").read_text("utf-8"))
    feed = raw_feed(card, frame)
    assert card["costs_input"] == name
    assert {own.name for own in session.get_inputs()} == {*feed, name} - {None}
    assert Scorer(path).decide(frame).tolist() == fitted.decide(frame).tolist()
    if asked:
        with pytest.raises(ValueError, match=name):
            session.run(None, feed)
        equal = 1 - np.eye(3, dtype=np.float32)
        feed[name] = equal if name == "costs" else np.tile(equal, (len(frame), 1, 1))
        [decisions] = session.run(["decision"], feed)
        assert decisions.tolist() == fitted.predict(frame).argmax(axis=1).tolist()


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--keep code --row-numbers --capacity fraud 5% --action review 0.4",
        "--prevalence fraud 0.2 --row-cost fraud ok amount",
    ],
)
def test_the_command_answers_alike_from_either_file(command, folder, options):
    def answers(model):
        status, out, _ = command("predict", folder / model, folder / "rows.csv", *options.split())
        assert status == 0
        return pd.read_csv(io.StringIO(out))

    pd.testing.assert_frame_equal(answers("m.onnx"), answers("m.keras"), atol=1e-5, rtol=1e-4)


def test_score_is_what_the_command_writes_and_neither_imports_keras(folder, scorer):
    script = """
import sys
import csvae_core
from csvae_core.command import main
csvae_core.Scorer("m.onnx").score("rows.csv")
status = main(["predict", "m.onnx", "rows.csv"])
heavy = {"keras", "tensorflow", "keras_csvae", "sklearn", "onnx", "scipy.special", "scipy.sparse"}
sys.exit(status or ", ".join(heavy & set(sys.modules)) or 0)
"""
    written = pd.read_csv(io.StringIO(python("-c", script, cwd=folder)))
    scored = scorer.score(folder / "rows.csv").reset_index(drop=True)
    pd.testing.assert_frame_equal(written, scored, check_dtype=False)
