"""Exported files in runtimes and clients that never import this package."""

import json
import os
from unittest import mock

import numpy as np
import pytest

from keras_csvae import CSVAE, export
from tests.helpers import (
    ROOT,
    SMALL,
    blobs,
    mixed_table,
    need,
    python,
    raw_feed,
    real_table,
    set_probabilities,
)
from tests.test_export_kinds import feed_of, orders

CLIENTS = ROOT / "export"


def openvino(path, feed):
    try:
        with mock.patch.dict(os.environ, CI="true"):  # Or it would report that it was imported.
            import openvino as ov
    except ImportError:
        need(False, "openvino")
    return ov.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(feed)


def assert_answers(output, model, frame):
    answers = [json.loads(line) for line in output.splitlines()]
    np.testing.assert_allclose(
        [a["probabilities"] for a in answers], model.predict(frame), atol=1e-5
    )
    assert [a["decision"] for a in answers] == model.decide(frame).tolist()


@pytest.fixture(scope="module", params=["mixed", "thyroid", "bank", "alloys"])
def shipped(request, tmp_path_factory):
    """A model, its ONNX file, and raw rows with respelt and unseen categories."""
    frame, labels = mixed_table(1000) if request.param == "mixed" else real_table(request.param)
    folder, model = tmp_path_factory.mktemp(request.param), CSVAE(seed=0, epochs=2)
    model.fit(frame, labels, verbose=0)
    export.to_onnx(model, folder / "m.onnx")
    frame = frame.sample(1000, random_state=0).reset_index(drop=True)
    for column in model.schema.categorical:
        frame.loc[:99, column.name] = " " + frame[column.name][:100].str.swapcase()
        frame.loc[100, column.name] = "ñever 见"
    frame.to_csv(folder / "rows.csv", index=False)
    return model, frame, folder


def test_every_runtime_gives_pythons_answers(shipped):
    model, frame, folder = shipped
    assert_answers(
        python(CLIENTS / "onnxruntime_client.py", folder / "m.onnx", folder / "rows.csv"),
        model,
        frame,
    )
    feed = raw_feed(json.loads((folder / "m.onnx.json").read_text("utf-8")), frame)
    path = folder / "m.onnx"
    if "categorical" in feed:  # OpenVINO has no strings.
        path = export.to_onnx(model, folder / "codes.onnx", text=False).path
        feed = {"numeric": feed["numeric"], "codes": model.schema.encode(frame).codes}
    found = openvino(path, feed)
    np.testing.assert_allclose(found["probabilities"], model.predict(frame), atol=1e-5)
    assert model.classes[found["decision"]].tolist() == model.decide(frame).tolist()


@pytest.fixture(scope="module")
def shipped_text(tmp_path_factory):
    """A model of dates, codes and free text; its files; and rows, of which some are awkward."""
    folder, model = tmp_path_factory.mktemp("text"), CSVAE(seed=0, **SMALL)
    model.fit(*orders(), verbose=0)
    export.to_onnx(model, folder / "m.onnx")
    frame = orders(100, seed=1, start="2023-09-01")[0]
    frame.loc[:2, "shop"] = [" SHOP  007\t", "Shop 999", ""]
    frame.loc[:2, "note"] = ['TRÈS-bien, "broken"\n東😀', "", "late " * 30_000]
    frame.to_csv(folder / "rows.csv", index=False)
    return model, frame, folder


def test_every_runtime_reads_dates_codes_and_free_text(shipped_text):
    model, frame, folder = shipped_text
    files = folder / "m.onnx", folder / "rows.csv"
    assert_answers(python(CLIENTS / "onnxruntime_client.py", *files), model, frame)
    path = export.to_onnx(model, folder / "codes.onnx", text=False).path
    card, rows = json.loads((folder / "m.onnx.json").read_text("utf-8")), model.schema.encode(frame)
    feed = {"numeric": feed_of(card, frame)["numeric"], "codes": rows.codes, "words": rows.words}
    found = openvino(path, feed)["probabilities"]
    np.testing.assert_allclose(found, model.predict(frame), atol=1e-4)  # It rounds dates apart.


def test_the_tensorflow_client_gives_pythons_answers(fitted, table, tmp_path):
    export.to_saved_model(fitted, tmp_path / "served")
    table[0].to_csv(tmp_path / "rows.csv", index=False)
    assert_answers(
        python(CLIENTS / "tensorflow_client.py", tmp_path / "served", tmp_path / "rows.csv"),
        fitted,
        table[0],
    )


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
    assert openvino(tmp_path / "m.onnx", {"numeric": np.float32([[1, np.nan, np.inf, -4]])})[
        "decision"
    ].tolist() == [decision]


def test_no_client_imports_the_package():
    assert not [
        path
        for path in CLIENTS.glob("*.py")
        if "import keras" in path.read_text() or "from keras" in path.read_text()
    ]
