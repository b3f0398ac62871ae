"""Files that version 0.1.0 exported, and what it answered with them. Never replace those."""

import io
import json
import pickle

import numpy as np
import pandas as pd
import pytest

from csvae_core import InputError, Scorer
from tests.helpers import ROOT
from tests.test_scorer import assert_close

SAVED = ROOT / "tests" / "saved"
FORMAT_1 = json.loads((SAVED / "format_1_onnx.json").read_text("utf-8"))


@pytest.mark.parametrize("kind", ["mixed", "codes", "compact"])
def test_a_file_of_format_1_gives_its_answers(command, tmp_path, kind):
    path, wanted = SAVED / f"format_1_{kind}.onnx", FORMAT_1.get(kind, FORMAT_1["mixed"])
    scorer, frame = pickle.loads(pickle.dumps(Scorer(path))), pd.DataFrame(FORMAT_1["rows"])
    typed = frame.assign(opened=pd.to_datetime(frame["opened"]))
    frame.to_csv(tmp_path / "t.csv", index=False)
    for x in (FORMAT_1["rows"], typed, tmp_path / "t.csv"):
        assert_close(scorer.predict_proba(x), wanted["probabilities"])
        assert scorer.decide(x).tolist() == wanted["decisions"]
    assert_close(scorer.predict_proba(pd.concat([typed] * 3)), wanted["probabilities"] * 3)
    written = pd.read_csv(io.StringIO(command("predict", path, tmp_path / "t.csv")[1]))
    assert written["decision"].tolist() == wanted["decisions"]
    with pytest.raises(InputError, match="does not record the order of the columns"):
        scorer.predict_proba(frame.to_numpy())


def test_a_file_of_format_1_that_was_trained_on_an_array_takes_one():
    scorer, x = Scorer(SAVED / "format_1_array.onnx"), np.array(FORMAT_1["array_rows"])
    for repeats in (1, 3):
        found = scorer.predict_proba(np.tile(x, (repeats, 1)))
        assert_close(found, FORMAT_1["array"]["probabilities"] * repeats)
    assert scorer.decide(x).tolist() == FORMAT_1["array"]["decisions"]
