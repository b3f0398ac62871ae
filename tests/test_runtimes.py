"""Exported files in tract, OpenVINO, LiteRT and bare onnxruntime."""

import os
import re
import warnings
from importlib.util import find_spec
from unittest import mock

import numpy as np
import onnxruntime
import pytest

from benchmarks.runtimes import LOADERS, write_files
from keras_csvae import CSVAE, DataWarning, Policy, Scorer, export
from keras_csvae.estimators import keras_model_of
from keras_csvae.export.graphs import graph_of
from keras_csvae.export.probes import packed_feed, probe_frame
from tests.helpers import ROOT, SMALL, blobs, mixed_table, need, set_probabilities
from tests.test_docs import blocks
from tests.test_export_kinds import orders

BY_AMOUNT = Policy(
    {
        "ok": {"watch": 1, "fraud": 5},
        "watch": {"ok": 3, "fraud": 1},
        "fraud": {"ok": "0.75 * amount + 5", "watch": 4},
    }
)


def load(runtime, folder):
    need(find_spec(runtime), runtime)
    return LOADERS[runtime](folder)


@pytest.fixture(scope="module")
def numeric():
    frame, labels = mixed_table()
    model = CSVAE(BY_AMOUNT, seed=0, **SMALL)
    model.fit(frame := frame.drop(columns=["city", "code"]), labels, verbose=0)
    return model, frame


@pytest.fixture(scope="module")
def every_kind():
    """Dates, codes and words, and costs that name a number with more digits than float32 keeps."""
    frame, labels = orders()
    frame["meter"] = 1e9 + 20 * labels + np.random.default_rng(0).integers(50, size=len(frame))
    model = CSVAE(Policy({0: {1: 1}, 1: {0: "0.000000003 * meter"}}), seed=0, **SMALL)
    model.fit(frame, labels, verbose=0)
    assert model.schema.offsets.any()
    return model, frame


# The fixture of a model, whether to distil it, and the options of its export.
CASES = {
    "numbers, with costs for each row": ("numeric", False, {"costs_input": "rows"}),
    "numbers, compact": ("numeric", True, {}),
    "categories, SDAE": ("fitted_sdae", False, {"text": False}),
    "every kind": ("every_kind", False, {"text": False, "inputs": "centred"}),
    "every kind, compact": ("every_kind", True, {"text": False, "inputs": "centred"}),
}


@pytest.fixture(scope="module", params=CASES)
def shipped(request, tmp_path_factory):
    """A folder of files; usual and awkward rows as their inputs; and Python's answers."""
    fixture, is_compact, options = CASES[request.param]
    model, folder = request.getfixturevalue(fixture), tmp_path_factory.mktemp("runtimes")
    model, frame = model if isinstance(model, tuple) else (model, mixed_table()[0])
    if is_compact:
        with mock.patch("keras_csvae.export.compact._TRANSFER_ROWS", 4000):
            model = export.distil(model, frame, steps=20, verbose=0)
    card = write_files(model, folder, **options)
    graph = graph_of(model, "classifier", False, card.inputs, False)
    frame = probe_frame(graph, np.random.default_rng(1))
    feed, rows = packed_feed(graph, card, frame), card.schema.encode(frame)
    probabilities = keras_model_of(model).predict_rows(rows)
    policy = card.policy.for_table(frame, card.schema)
    wanted = {
        "probabilities": probabilities,
        "expected_costs": policy.expected_costs(probabilities),
    }
    if "costs_input" in options:
        feed["row_costs"] = np.full((len(frame), 3, 3), np.nan, np.float32)
        feed["row_costs"][::2, :, 0] = wanted["expected_costs"][::2, 0] = 2
    if not is_compact:
        wanted |= {name: own.sum(axis=1) for name, own in card.schema.oddities(rows).items()}
    return folder, feed, wanted


@pytest.mark.parametrize("runtime", LOADERS)
def test_a_runtime_loads_in_silence_and_gives_pythons_answers(shipped, runtime, capfd):
    folder, feed, wanted = shipped
    capfd.readouterr()
    with warnings.catch_warnings(action="error", category=UserWarning):
        if runtime == "onnxruntime":
            onnxruntime.InferenceSession(folder / "m.onnx")  # With its own level of logging.
        run = load(runtime, folder)
    for rows in (None, 1, 7):
        found = run({name: cells[:rows] for name, cells in feed.items()})
        for name, own in wanted.items():
            slack = 1e-5 * (np.abs(own).max() if name == "expected_costs" else 1)
            np.testing.assert_allclose(found[name], own[:rows], rtol=0, atol=slack, err_msg=name)
        assert found["decision"].dtype == np.int64
        assert found["decision"].tolist() == wanted["expected_costs"][:rows].argmin(1).tolist()
    # LiteRT always says which kernels it has chosen.
    assert not re.sub("INFO: .*\n", "", "".join(capfd.readouterr()))


@pytest.mark.parametrize("runtime", LOADERS)
@pytest.mark.parametrize("shipped", ["numbers, compact"], indirect=True)
def test_a_row_without_its_cost_gets_no_answer(shipped, runtime):
    numeric = np.float32([[np.nan, 30, 0, 1], [np.inf, 30, 0, 1], [2, 30, 0, 1]])
    found = load(runtime, shipped[0])({"numeric": numeric})["decision"]
    assert (found == 3).tolist() == [True, True, False]


def test_long_numbers_are_float64_unless_centred(every_kind, tmp_path):
    model, frame = every_kind
    with pytest.warns(DataWarning, match="'meter' has more digits.*inputs=\"centred\""):
        path = export.to_onnx(model, tmp_path / "m.onnx", text=False).path
    rows = model.schema.encode(frame)
    feed = {
        "numeric": rows.numeric + model.schema.offsets,
        "codes": rows.codes,
        "words": rows.words,
    }
    found = load("tract", tmp_path)(feed)["probabilities"]
    np.testing.assert_allclose(found, Scorer(path).predict_proba(frame), atol=1e-5)


def test_onnxruntime_loads_a_file_with_strings_in_silence(every_kind, tmp_path, capfd):
    path = export.to_onnx(
        every_kind[0], tmp_path / "m.onnx", inputs="columns", costs_input=True
    ).path
    capfd.readouterr()
    onnxruntime.InferenceSession(path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("costs", "probabilities", "decision"),
    [
        ([[0, 1], [4, 0]], [0.9, 0.1], 0),
        ([[0, 1], [4, 0]], [0.7, 0.3], 1),
        ([[0, 1, 1], [2, 0, 1], [20, 5, 0]], [0.7, 0.2, 0.1], 2),
    ],
)
def test_the_worked_decisions_hold_in_other_runtimes(tmp_path, costs, probabilities, decision):
    x, model = blobs()[0], CSVAE(costs, seed=0, **SMALL)
    model.adapt(x, np.arange(400) % len(costs))
    set_probabilities(model, probabilities)
    export.to_onnx(model, tmp_path / "m.onnx")
    for runtime in ("tract", "openvino"):
        found = load(runtime, tmp_path)({"numeric": np.float32([[1, np.nan, np.inf, -4]])})
        assert found["decision"].tolist() == [decision]


def test_the_pages_code_gives_pythons_decisions(fitted, table, tmp_path, monkeypatch):
    for runtime in LOADERS:
        need(find_spec(runtime), runtime)
    monkeypatch.chdir(tmp_path)
    names, answered = {"model": fitted, "X": table[0]}, 0
    for code in blocks(ROOT / "docs" / "runtimes.md", "python"):
        with mock.patch.dict(os.environ, CI="true"):  # For OpenVINO's telemetry.
            exec(code, names)
        if "decision" in names:
            assert (
                fitted.classes[names.pop("decision")].tolist() == fitted.decide(table[0]).tolist()
            )
            answered += 1
    assert answered == 5
