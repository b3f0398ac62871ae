"""`Scorer` on every kind of column, from every kind of ONNX file."""

from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest

from csvae_core import Scorer
from keras_csvae import CSVAE, export
from tests.helpers import SMALL
from tests.test_export_kinds import orders
from tests.test_scorer import assert_close


def every_kind(rows, seed=0, start="2023-01-01"):
    (frame, labels), random = orders(rows, seed, start), np.random.default_rng(seed)
    frame["born"] = pd.Timestamp("1970-01-01") + pd.to_timedelta(
        random.integers(9e3, size=rows), "D"
    )
    frame["waited"] = pd.to_timedelta(random.integers(500, size=rows) + 200 * labels, "min")
    frame["paid"] = random.random(rows) < 0.3 + 0.3 * labels
    frame["meter"] = 1.7e9 + random.integers(50, size=rows) + 20 * labels
    return frame, labels


@pytest.fixture(scope="module")
def of_every_kind():
    model = CSVAE(seed=0, **SMALL)
    model.fit(*every_kind(1000), verbose=0)
    kinds = {column.kind for column in model.schema.columns}
    assert kinds == {"date", "number", "code", "category", "text", "duration", "boolean"}
    return model


@pytest.mark.parametrize(
    "options", [{}, {"text": False, "inputs": "centred"}, {"inputs": "columns"}], ids=str
)
def test_every_kind_of_column_in_every_kind_of_file(of_every_kind, tmp_path, options):
    scorer = Scorer(export.to_onnx(of_every_kind, tmp_path / "m.onnx", **options).path)
    frame = every_kind(200, seed=1, start="2023-09-01")[0]
    frame.loc[:2, "shop"] = [" SHOP  007\t", "Shop 999", None]
    frame.loc[:2, "note"] = ['TRÈS-bien, "broken"\n東😀', None, "late " * 300]
    frame.loc[3, ["placed", "born", "waited"]] = pd.NaT
    wanted = of_every_kind.predict(frame)
    frame.to_csv(tmp_path / "t.csv", index=False)
    in_seconds = frame.astype({"born": "datetime64[s]", "shop": "category"})
    for x in (frame, in_seconds, tmp_path / "t.csv"):
        assert_close(scorer.predict_proba(x), wanted)
    one_by_one = [scorer.predict_proba(row)[0] for row in frame.to_dict("records")]
    assert_close(np.array(one_by_one), wanted)

    ends = ["0001-01-01", "9999-12-31"]
    for rows in (2, 200):
        spelt = frame[:rows].assign(born=np.resize(ends, rows))
        days = scorer.schema.encode(spelt).numeric[:2] + scorer.schema.offsets
        assert days[:, 2].tolist() == [-719_162, 2_932_896]
        for typed in (
            np.resize(np.array(ends, "datetime64[s]"), rows),
            *(list(map(kind.fromisoformat, spelt["born"])) for kind in (date, datetime)),
        ):
            found = scorer.predict_proba(spelt.assign(born=typed))
            assert_close(found, of_every_kind.predict(spelt))
