"""The JavaScript module reads a file as `keras-csvae predict` does, or refuses it."""

import copy
import json
import shutil
import subprocess

import numpy as np
import onnx
import pandas as pd
import pytest

from csvae_core import Scorer
from keras_csvae import Policy, export
from tests import variants
from tests.helpers import COSTS, ROOT, blobs, mixed_table, need
from tests.javascript import (
    CLIENTS,
    MODULE,
    assert_same_answers,
    in_node,
    javascript,
    loans,
    node,
    with_policy,
    without_strings,
)
from tests.test_docs import blocks

SAVED = ROOT / "tests" / "saved"
BY_AMOUNT = {"bad": {"good": "0.01 * amount + 1"}, "good": {"bad": 4}}


def assert_as_the_command(command, pairs, keep=()):
    """Returns the command's answers."""
    outputs = []
    for (model, file), found in zip(pairs, in_node(pairs, keep), strict=True):
        status, output, error = command("predict", model, file, *(f"--keep={n}" for n in keep))
        assert status == 0 and "csv" in found, (file.name, error, found)
        try:
            assert_same_answers(found["csv"], output)
        except AssertionError as difference:
            raise AssertionError(f"{model.name} on {file.name}: {difference}") from None
        outputs.append(output)
    return outputs


def saved(frame, path):
    frame.to_csv(path, index=False)
    return path


def test_the_ordinary_forms_of_a_file_get_the_commands_answers(lender, command, tmp_path):
    kinds = {column.kind for column in lender[0].schema.columns}
    assert kinds == {"ignore", "number", "date", "duration", "boolean", "category", "code", "text"}
    files = [variants.write(own, tmp_path / f"{name}.csv") for name, own in variants.READ.items()]
    assert_as_the_command(command, [(lender[1], file) for file in files], keep=["id"])


@pytest.mark.parametrize(("forms", "status"), [(variants.REFUSED, 2), (variants.ONLY_PYTHON, 0)])
def test_other_forms_are_refused_with_what_is_wanted(lender, command, tmp_path, forms, status):
    files = [variants.write(own, tmp_path / f"{name}.csv") for name, (own, _) in forms.items()]
    results = in_node([(lender[1], file) for file in files])
    for file, (_, words), found in zip(files, forms.values(), results, strict=True):
        assert words in found.get("error", ""), file.name
        assert command("predict", lender[1], file)[0] == status, file.name


def test_every_form_of_export_gets_the_commands_answers(lender, fitted, command, tmp_path):
    frame = loans(60, seed=2)[0].astype({"member": object})
    frame.loc[:3, ["city", "shop", "member"]] = ["7", " SHOP  007", None]
    frame.loc[4, ["city", "shop", "note"]] = "new"
    mixed = mixed_table(60, seed=2)[0].assign(opened="19/07/2024", loss="$3,007.00")
    mixed.loc[:3, ["city", "code"]] = [["ZÜRICH", "7"], ["<NA>", "12.0"], ["東京 ", ""], ["?", "8"]]
    rows, mixed = saved(frame, tmp_path / "loans.csv"), saved(mixed, tmp_path / "mixed.csv")
    columns = export.to_onnx(lender[0], tmp_path / "a.onnx", inputs="columns", costs_input="rows")
    centred = export.to_onnx(lender[0], tmp_path / "b.onnx", inputs="centred", costs_input=True)
    model = copy.deepcopy(fitted)
    model.policy = Policy(COSTS.to_frame().T.to_dict() | {"fraud": {"ok": "loss", "watch": 4}})
    codes = export.to_onnx(model, tmp_path / "c.onnx", text=False)
    pairs = [(columns.path, rows), (centred.path, rows), (codes.path, mixed)]
    pairs += [(SAVED / f"format_1_{kind}.onnx", mixed) for kind in ("mixed", "codes", "compact")]
    assert_as_the_command(command, pairs)
    blank = variants.write(mixed.read_bytes().replace(b'"$3,007.00"', b""), tmp_path / "blank.csv")
    assert '"loss", row 1, holds "", which is no cost' in in_node([(codes.path, blank)])[0]["error"]

    script = """
    const found = [];
    for (const [model, file] of given) {
      found.push(await (await open(model)).score(await Table.read(readFileSync(file))));
    }
    return found;
    """
    for (model, file), answers in zip(pairs, javascript(script, pairs), strict=True):
        schema = Scorer(model).schema
        names = np.array([column.name for column in schema.used])
        odd = schema.oddities(schema.encode(pd.read_csv(file, dtype=str, keep_default_na=False)))
        assert odd["blank"].any() and odd["unseen"].any()
        for problem, flags in odd.items():
            assert [own[problem] for own in answers] == [names[row].tolist() for row in flags]


def test_policies_get_the_commands_decisions_savings_and_ranks(lender, command, tmp_path):
    review = {"actions": {"review": 2}}
    policies = [
        Policy(BY_AMOUNT, prevalence={"bad": 0.6}),
        Policy(BY_AMOUNT, **review, capacity={"review": 7}),
        Policy(BY_AMOUNT, **review, capacity={"review": 1}),
        Policy(BY_AMOUNT, **review, capacity={"review": 1.0}),
        Policy(BY_AMOUNT, capacity={"bad": 0.9}, fill=True),
        Policy(BY_AMOUNT, capacity={"good": 0.1}, per="city"),
        Policy(BY_AMOUNT, **review, capacity={"review": 2}, per=["member", "seen"], fill=True),
    ]
    frame = loans(200, seed=3)[0]
    frame["seen"] = frame["seen"].dt.strftime("2024-03-0%u %H:%M")
    frame.loc[:50, "city"] = frame["city"].str.upper()
    file = saved(pd.concat([frame, frame[:9]]), tmp_path / "rows.csv")  # Copies are tied.
    models = [with_policy(lender[1], p, tmp_path / f"{n}.onnx") for n, p in enumerate(policies)]
    outputs = assert_as_the_command(command, [(model, file) for model in models])
    assert len(set(outputs)) == len(policies)
    assert [output.count("review") for output in outputs[1:3]] == [7, 1]


def test_an_arrays_columns_go_by_position(command, tmp_path):
    frame, path = pd.DataFrame(blobs(20)[0]), SAVED / "format_1_array.onnx"
    files = [saved(frame, tmp_path / "a.csv"), saved(frame.add_prefix("x"), tmp_path / "b.csv")]
    assert_as_the_command(command, [(path, file) for file in files])
    frame.to_csv(files[0], index=False, header=False)
    frame.to_csv(files[1], header=list("abcd"))
    no_header, too_wide = in_node([(path, file) for file in files])
    assert "no header" in no_header["error"] and "has 5 columns" in too_wide["error"]


def test_classes_are_spelt_as_in_python(command, tmp_path):
    proto, file = onnx.load(SAVED / "format_1_array.onnx"), tmp_path / "rows.csv"
    entry, pairs = proto.metadata_props[0], []
    for place, classes in enumerate([[False, True], [-1.0, 1.0], ["=a", 'b, "c"'], [0, 2**60]]):
        entry.value = json.dumps(json.loads(entry.value) | {"classes": classes}, indent=1)
        onnx.save(proto, model := tmp_path / f"{place}.onnx")
        pairs.append((model, saved(pd.DataFrame(blobs(20)[0]), file)))
    assert_as_the_command(command, pairs[:-1])
    assert "too many digits" in in_node(pairs[-1:])[0]["error"]


def test_costs_that_are_given_are_used():
    script = """
    const [scorer, rows] = [await open(given), [[1, null, Infinity, -4]]];
    const score = (costs) => scorer.score(rows, { costs }).then(([answer]) => answer, refusal);
    return Promise.all([[[0, 1], [1e9, 0]], [[0, 1e9], [1, 0]], [[0, 1]]].map(score));
    """
    wary, bold, wrong = javascript(script, SAVED / "format_1_array.onnx")
    assert [wary["decision"], bold["decision"]] == [1, 0]
    expected = np.array(wary["probabilities"]) @ [[0, 1], [1e9, 0]]
    np.testing.assert_allclose(wary["expected_costs"], expected)
    assert "a row for each of 0, 1" in wrong["error"]


def test_records_may_hold_javascripts_own_types(lender):
    frame = loans(20, seed=4)[0]
    records = frame.astype({"wait": str}).to_json(orient="records", date_format="iso")
    script = """
    const rows = given.rows.map((row) => ({ ...row, seen: new Date(`${row.seen}Z`) }));
    return (await (await open(given.model)).score(rows)).map((answer) => answer.probabilities);
    """
    found = javascript(script, {"model": lender[1], "rows": json.loads(records)})
    np.testing.assert_allclose(found, lender[0].predict(frame), 0, 1e-5)


def test_a_model_that_cannot_be_followed_is_refused_by_name(lender, tmp_path):
    def changed(name, **fields):
        proto = onnx.load(lender[1])
        entry = proto.metadata_props[0]
        entry.value = json.dumps(json.loads(entry.value) | fields)
        onnx.save(proto, tmp_path / name)
        return tmp_path / name

    two = Policy(BY_AMOUNT, actions={"review": 2}, capacity={"review": 3, "bad": 5})
    clock = {"columns": [{"name": "at", "kind": "clock"}], "named": True}
    models = {
        'a capacity for each of "review", "bad"': with_policy(lender[1], two, tmp_path / "a"),
        "has format 3": changed("b", format_version=3),
        "a model's encoder": changed("c", part="encoder"),
        '"at" is of the kind "clock"': changed("d", schema=clock),
        "is damaged": variants.write(lender[1].read_bytes()[:-9], tmp_path / "e"),
        "not an ONNX file": variants.write(variants.PLAIN, tmp_path / "f"),
        'needs them for "shop", "note"': without_strings(lender[1], tmp_path / "g"),
    }
    results = in_node([(model, tmp_path / "f") for model in models.values()])
    for words, found in zip(models, results, strict=True):
        assert words in found["error"]


def test_the_client_prints_json_lines_and_trusts_no_json_beside_the_model(lender, tmp_path):
    frame, model = loans(5, seed=5)[0].assign(city="Paris"), tmp_path / "m.onnx"
    shutil.copy(lender[1], model)
    shutil.copy(SAVED / "format_1.json", tmp_path / "m.onnx.json")
    done = node("node_client.js", model, saved(frame, tmp_path / "rows.csv"), "--keep", "id")
    lines = pd.DataFrame(map(json.loads, done.stdout.splitlines()))
    np.testing.assert_allclose(lines["probabilities"].tolist(), lender[0].predict(frame), 0, 1e-5)
    assert lines["decision"].tolist() == lender[0].decide(frame).tolist()
    assert [lines["unseen"][0], lines["columns"][0]["unseen"]] == [1, ["city"]]
    assert lines["kept"][4] == {"id": "00004-5"}

    piped = node("node_client.js", model, "-", "--csv", input=frame.to_csv())
    assert piped.stdout.startswith("decision,p_bad,p_good,saving,rank\n")
    refused = node("node_client.js", model, tmp_path / "absent.csv")
    assert (refused.returncode, refused.stdout, refused.stderr.count("\n")) == (2, "", 1)


def test_the_example_in_the_docs_runs_on_an_installed_copy(tmp_path):
    need(shutil.which("npm"), "npm")
    install = ["npm", "install", "--offline", "--no-audit", "--install-links", MODULE]
    (tmp_path / "package.json").write_text("{}")
    subprocess.run(install, cwd=tmp_path, check=True, capture_output=True)
    runtime = "node_modules/onnxruntime-node"
    (tmp_path / runtime).symlink_to(CLIENTS / runtime)
    shutil.copy(SAVED / "format_1_mixed.onnx", tmp_path / "m.onnx")
    frame = mixed_table(5)[0].assign(opened="2024-01-31")
    saved(frame, tmp_path / "rows.csv")
    [code] = blocks(ROOT / "docs" / "javascript.md", "js")
    done = node(variants.write(code, tmp_path / "example.mjs"), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    expected = Scorer(tmp_path / "m.onnx").score(frame, keep=["amount"])
    assert_same_answers(done.stdout, expected.to_csv(index=False))


def test_the_client_turns_telemetry_off_before_loading_onnxruntime(tmp_path, monkeypatch):
    shutil.copytree(CLIENTS, tmp_path / "export", ignore=shutil.ignore_patterns("node_modules"))
    shutil.copytree(MODULE, tmp_path / MODULE.relative_to(ROOT))
    stand_in = tmp_path / "node_modules" / "onnxruntime-node" / "index.js"
    stand_in.parent.mkdir(parents=True)
    stand_in.write_text("console.log(process.env.ORT_DISABLE_TELEMETRY); process.exit();")
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    assert node(tmp_path / "export" / "node_client.js", "m.onnx", "rows.csv").stdout == "1\n"
