"""The JavaScript module, in Node.js."""

import json
import shutil
import subprocess

import numpy as np

from keras_csvae import export
from tests.helpers import ROOT, need

CLIENTS = ROOT / "export"


def node(*arguments):
    need(
        shutil.which("node") and (CLIENTS / "node_modules").exists(),
        "Node.js, and npm install in export/",
    )
    return subprocess.run(
        ["node", CLIENTS / "node_client.js", *arguments],
        capture_output=True,
        encoding="utf-8",
        check=True,
    ).stdout


def test_node_gives_pythons_answers(fitted, table, tmp_path):
    export.to_onnx(fitted, tmp_path / "m.onnx")
    table[0].to_csv(tmp_path / "rows.csv", index=False)
    answers = list(map(json.loads, node(tmp_path / "m.onnx", tmp_path / "rows.csv").splitlines()))
    found = [answer["probabilities"] for answer in answers]
    np.testing.assert_allclose(found, fitted.predict(table[0]), atol=1e-5)
