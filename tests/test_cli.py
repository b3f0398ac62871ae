import gc
import io
import json
import os
import signal
import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from csvae_core.command import describe
from csvae_core.files import replacing
from keras_csvae import CSVAE, load_model
from tests.helpers import (
    AS_SHIPPED,
    COSTS,
    DATA,
    SMALL,
    mixed_table,
    python,
    raw_feed,
    real_table,
    set_probabilities,
)

QUICK = [word for name, value in SMALL.items() for word in ("--set", f"{name}={value}")]


@pytest.fixture
def folder(tmp_path, monkeypatch, fitted, table):
    """The working directory, with data.csv, costs.csv and the model m.keras."""
    monkeypatch.chdir(tmp_path)
    table[0].assign(label=table[1]).to_csv("data.csv", index=False)
    COSTS.to_frame().to_csv("costs.csv")
    fitted.save("m.keras")
    return tmp_path


def read(text):
    return pd.read_csv(io.StringIO(text), dtype={"code": str})


def test_fit_gives_the_model_that_python_gives(command, folder, table):
    status, out, err = command(
        "fit",
        "data.csv",
        "--target",
        "Label",
        "--costs",
        "costs.csv",
        *QUICK,
        "--checkpoint",
        "steps",
        "-o",
        "new.keras",
    )
    assert (status, out) == (0, "")
    assert "Saved new.keras" in err
    model = CSVAE(COSTS, seed=0, **SMALL)
    model.fit(*table, verbose=0)
    np.testing.assert_allclose(
        load_model("new.keras").predict(table[0]), model.predict(table[0]), atol=1e-6
    )


@pytest.mark.parametrize("name", ["alloys", "thyroid", "bank"])
def test_real_tables_go_through_fit_predict_and_export_as_they_are(command, tmp_path, name):
    frame, path, model = real_table(name)[0], next(DATA.glob(f"{name}.csv*")), tmp_path / "m.keras"
    short = ["--set", "epochs=1", "--set", "members=2"]
    assert command("fit", path, "--target", "label", *short, "-o", model)[0] == 0
    assert command("export", model, "-o", tmp_path / "m.onnx")[0] == 0
    answers, card = (
        read(command("predict", model, path)[1]),
        json.loads((tmp_path / "m.onnx.json").read_text()),
    )
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    probabilities, decisions = session.run(["probabilities", "decision"], raw_feed(card, frame))
    np.testing.assert_allclose(probabilities, answers.filter(like="p_"), atol=1e-5)
    assert np.array(card["classes"])[decisions].tolist() == answers["decision"].tolist()


def test_predict_writes_decisions_and_probabilities(command, folder, fitted, table):
    answers = read(command("predict", "m.keras", "data.csv", "--keep", "code")[1])
    shares = ["p_fraud", "p_ok", "p_watch"]
    assert answers.columns.tolist() == ["code", "decision", *shares, "saving", "rank"]
    assert answers["code"].tolist() == table[0]["code"].tolist()
    assert answers["decision"].tolist() == fitted.decide(table[0]).tolist()
    np.testing.assert_allclose(answers[shares], fitted.predict(table[0]), atol=1e-7)
    options = [
        "--capacity",
        "fraud",
        "5%",
        "--action",
        "review",
        "0.4",
        "--prevalence",
        "fraud",
        "0.2",
    ]
    wanted = fitted.decide(
        table[0], capacity={"fraud": 30}, actions={"review": 0.4}, prevalence={"fraud": 0.2}
    )
    assert (
        read(command("predict", "m.keras", "data.csv", *options)[1])["decision"].tolist()
        == wanted.tolist()
    )


@pytest.mark.parametrize(
    ("risk", "options", "decisions"),
    [(0.1, [], [0, 0]), (0.3, [], [1, 1]), (0.1, ["--row-cost", 1, 0, "miss"], [0, 1])],
)
def test_the_worked_decisions(command, folder, risk, options, decisions):
    model, frame = (
        CSVAE([[0, 1], [4, 0]], **SMALL),
        pd.DataFrame({"a": [0.5, 1.5], "miss": [2, 100]}),
    )
    model.adapt(frame[["a"]], [0, 1])
    set_probabilities(model, [1 - risk, risk])
    model.save("two.keras")
    frame.to_csv("two.csv", index=False)
    assert (
        read(command("predict", "two.keras", "two.csv", *options)[1])["decision"].tolist()
        == decisions
    )


def test_evaluate_cross_validates_or_scores_a_saved_model(command, folder, fitted, table):
    common = ["evaluate", "data.csv", "--target", "label"]
    status, out, _ = command(
        *common,
        *QUICK,
        "--model",
        "smote-sdae",
        "--folds",
        2,
        "--group",
        "age",
        "--report",
        "r.html",
        "--predictions",
        "p.csv",
    )
    assert status == 0
    assert "2 grouped folds, 600 test rows" in out
    assert "<svg" in (folder / "r.html").read_text("utf-8")
    assert pd.read_csv("p.csv")["row"].tolist() == list(range(1, 601))
    found = json.loads(command(*common, "--model", "m.keras", "--json")[1])
    assert found["summary"]["model"]["cost"] == pytest.approx(
        COSTS.mean_cost(table[1], fitted.decide(table[0]))
    )


def test_tune_generate_export_monitor_and_costs(command, folder):
    status, out, _ = command(
        "tune",
        "data.csv",
        "--target",
        "label",
        *QUICK,
        "--trials",
        3,
        "--folds",
        2,
        "--plot",
        "s.svg",
        "-o",
        "t.keras",
    )
    assert (status, len(read(out))) == (0, 3)
    made = read(command("generate", "t.keras", "--label", "fraud", "-n", 9)[1])
    assert made.shape == (9, 6)
    assert set(made["code"]) <= {"007", "012", "100"}
    assert command("export", "t.keras", "--format", "saved_model", "-o", "served")[0] == 0
    assert (folder / "served" / "saved_model.pb").exists()
    assert command("monitor", "m.keras", "data.csv", "--target", "label")[0] == 0
    mixed_table()[0].assign(city="Rome").to_csv("drifted.csv", index=False)
    status, out, _ = command("monitor", "m.keras", "drifted.csv", "--json")
    assert (status, json.loads(out)["drifted"]) == (1, True)
    assert "certain_from" in command("costs", "costs.csv", "data.csv", "--target", "label")[1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit nothing.csv --target label -o m.keras", "no file nothing.csv"),
        ("fit data.csv --target lable -o m.keras", "no column 'lable'"),
        ("fit data.csv --target amount -o m.keras", "distinct values"),
        ("fit data.csv --target code --costs costs.csv -o m.keras", "leave out class '007'"),
        ("fit data.csv --target label --set psi=-1 -o m.keras", "psi must be"),
        ("fit data.csv --target label --set members=[1,2] -o m.keras", "members must be"),
        ("fit data.csv --target label --set columns=x -o m.keras", "columns must be"),
        ("fit data.csv --target label --set calibrate=nope -o m.keras", "calibrate must be"),
        ("fit data.csv --target label --set size=1 -o m.keras", "not 'size'"),
        ("fit data.csv --target label -o absent/m.keras", "does not exist"),
        ("fit data.csv --target label -o m.h5", "end in .keras"),
        ("predict data.csv data.csv", "is not an ONNX file from keras-csvae"),
        ("generate data.csv --label ok -n 1", "not a whole keras-csvae model"),
        ("predict m.keras costs.csv -o out.csv", "no column 'amount'"),
        ("predict m.keras data.csv -o data.csv", "already an input"),
        ("predict m.keras data.csv -o out.json", "End the name in .csv"),
        ("export m.keras -o data.csv", "would hold an exported model"),
        ("evaluate data.csv --target label --report costs.csv", "would hold an HTML page"),
        ("monitor m.keras data.csv --sheet Data", "sheet does not apply"),
        ("export m.keras --compact data.csv --encoding ascii -o m.onnx", "is not ascii"),
        ("fit data.csv --target label --encoding ascii -o m.keras", "is not ascii"),
        ("export m.keras -o m.keras", "already an input"),
        ("generate m.keras --label x -n 1", "the classes are"),
        ("evaluate data.csv --target label --time city", "must give each row a time"),
    ],
)
def test_a_mistake_is_one_line_and_status_two_and_harms_no_file(command, folder, line, message):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    status, out, err = command(*line.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_an_interrupt_exits_cleanly(command, folder, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(CSVAE, "fit", interrupt)
    status, _, err = command("fit", "data.csv", "--target", "label", "-o", "m.keras")
    assert (status, err.count("\n")) == (130, 1)


@pytest.mark.skipif(os.name != "posix", reason="signals")
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
@pytest.mark.parametrize("collecting", [False, True])
def test_a_signal_stops_the_command_and_leaves_no_draft(
    command, tmp_path, monkeypatch, request, number, status, collecting
):
    class Garbage:
        def __del__(self):
            signal.raise_signal(number)

    def work(arguments):
        with replacing(tmp_path / "out.csv") as draft:
            draft.write_text("half")
            if collecting:
                cycle = Garbage()
                cycle.itself = cycle
                del cycle
                gc.collect(0)
            else:
                signal.raise_signal(number)

    monkeypatch.setattr(describe, "describe", work)
    # A shell starts a background job with Ctrl-C ignored.
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, usual))
    assert command("describe", "data.csv")[0] == status
    assert not list(tmp_path.iterdir())
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_the_nth_answer_is_that_of_the_nth_row(command, folder):
    header, *rows = (folder / "data.csv").read_text("utf-8").splitlines()
    clean = command("predict", "m.keras", "data.csv")[1].splitlines()
    spaced = [header, *rows[:3], ",,,,,,", *rows[3:], ",,,,,,"]
    (folder / "spaced.csv").write_text("\n".join(spaced), "utf-8")
    _, out, err = command("predict", "m.keras", "spaced.csv")
    assert out.splitlines() == [*clean[:4], ",,,,,", *clean[4:]]
    assert "rows 4, 602 (empty)" in err
    options = ["--row-numbers", "--capacity", "fraud", "9", "-o", "out.parquet"]
    assert command("predict", "m.keras", "spaced.csv", *options)[0] == 0
    answers = pd.read_parquet("out.parquet")
    assert answers["row"].tolist() == list(range(1, 602))
    assert answers.loc[answers["decision"].isna(), "row"].tolist() == [4]


def test_a_file_without_a_header_is_trained_on_and_answered(command, folder, table):
    frame, labels = table
    frame.to_csv("bare.csv", header=False, index=False)
    frame.set_axis(labels).to_csv("labelled.csv", header=False)
    assert "--no-header" in command("predict", "m.keras", "bare.csv")[2]
    named = command("predict", "m.keras", "data.csv")[1]
    assert command("predict", "m.keras", "bare.csv", "--no-header")[1] == named
    fit = ["fit", "labelled.csv", "--no-header", "--target", 0, *QUICK, "-o", "n.keras"]
    assert "600 rows" in command(*fit)[2]
    answers = command("predict", "n.keras", "bare.csv", "--no-header")[1]
    assert len(read(answers)) == 600
    assert command("predict", "n.keras", "labelled.csv", "--no-header")[1] == answers


def test_a_date_order_that_was_stated_in_training_is_not_needed_again(command, folder, table):
    months = np.resize([f"01/{month:02}/2023" for month in range(1, 13)], 600)
    table[0].assign(month=months, label=table[1]).to_csv("monthly.csv", index=False)
    fit = ["fit", "monthly.csv", "--target", "label", *QUICK, "-o", "monthly.keras"]
    status, _, error = command(*fit)
    assert status == 2 and "--date-order dmy" in error
    assert command(*fit, "--date-order", "dmy")[0] == 0
    assert load_model("monthly.keras").schema.describe().loc["month", "day_first"] is True
    assert command("predict", "monthly.keras", "monthly.csv")[0] == 0


def test_an_input_is_not_replaced_under_another_name(command, folder, monkeypatch):
    os.link("data.csv", "same.csv")
    assert "already an input" in command("predict", "m.keras", "data.csv", "-o", "same.csv")[2]
    with (folder / "data.csv").open() as redirected:
        monkeypatch.setattr(sys, "stdin", redirected)
        assert "already an input" in command("predict", "m.keras", "-", "-o", "data.csv")[2]
    (folder / "costs.csv").chmod(0o444)
    assert "read-only" in command("predict", "m.keras", "data.csv", "-o", "costs.csv")[2]


def test_escape_codes_never_reach_a_terminal(command, folder, table, monkeypatch):
    code = "\x1b[2J\x9b"
    frame = table[0].assign(city=code + table[0]["city"], label=[code + y for y in table[1]])
    frame.rename(columns={"age": f"{code}age"}).to_csv("odd.csv", index=False)
    grid = COSTS.to_frame().add_prefix(code).add_prefix(code, axis=0)
    grid.to_csv("odd_costs.csv")
    for line in [
        ["describe", "odd.csv", "--target", "label"],
        ["costs", "odd_costs.csv"],
        ["fit", "odd.csv", "--target", "label", *QUICK, "-o", "odd.keras"],
        ["evaluate", "odd.csv", "--target", "label", "--model", "odd.keras"],
        ["monitor", "odd.keras", "odd.csv", "--target", "label"],
        ["predict", "odd.keras", "odd.csv", "--keep", "city"],
    ]:
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        status, out, err = command(*line)
        assert status == 0
        assert not {"\x1b", "\x9b"} & set(out + err), line


def test_describe_shows_the_guesses_without_keras(tmp_path, table):
    frame = table[0].assign(label=table[1], city="Zürich")
    frame.to_csv(tmp_path / "t.csv", sep=";", encoding="cp1252", index=False)
    script = """
import sys
sys.modules["keras"] = None
from csvae_core.command import main
sys.exit(main(["describe", "t.csv", "--target", "label", "--category", "age"]))
"""
    shown = " ".join(python("-c", script, cwd=tmp_path).split())
    for guess in ["encoding cp1252", "separator ';'", "rows 600", "'amount': number"]:
        assert guess in shown
    assert "'age': category" in shown
    assert f"'fraud' {sum(table[1] == 'fraud')} rows" in shown


def test_help_and_usage_errors_import_nothing_heavy():
    script = """
import sys
from csvae_core import command
for arguments in (["--help"], ["fit", "--help"], ["predict", "--help"], ["fit"]):
    try:
        command.main(arguments)
    except SystemExit as stop:
        print("status", stop.code, {"numpy", "keras", "keras_csvae"} & set(sys.modules))
"""
    statuses = [line for line in python("-c", script).splitlines() if line.startswith("status")]
    assert statuses == ["status 0 set()"] * 3 + ["status 2 set()"]


def test_a_real_process_reads_standard_input_and_prints_no_noise(folder, fitted, table):
    done = subprocess.run(
        [sys.executable, "-m", "csvae_core.command", "predict", "m.keras", "-"],
        input=(folder / "data.csv").read_bytes(),
        env=os.environ | AS_SHIPPED,
        capture_output=True,
        check=True,
    )
    assert (done.stderr, len(done.stdout.splitlines())) == (b"", 601)
    found = read(done.stdout.decode()).filter(like="p_")
    np.testing.assert_allclose(found, fitted.predict(table[0]), atol=1e-5)
