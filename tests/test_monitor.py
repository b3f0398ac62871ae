import numpy as np
import pandas as pd
import pytest

from keras_csvae import monitor
from tests.helpers import mixed_table


@pytest.mark.parametrize("seed", range(1, 6))
def test_monitor_is_quiet_on_fresh_rows_from_the_same_source(fitted, fitted_sdae, seed):
    for model in (fitted, fitted_sdae):
        assert monitor(model, *mixed_table(30 * seed**3, seed)).alerts == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f, y: (f.assign(age=np.nan), None), "100% of the values are blank in column 'age'"),
        (
            lambda f, y: (f.assign(code=f["code"].replace("007", "8")), None),
            r"3\d% of the values are unseen in column 'code'",
        ),
        (lambda f, y: (f.assign(amount=f["amount"] * 100), None), "out of range"),
        (lambda f, y: (f[y != "ok"], None), "'fraud' is .* of answers"),
        (lambda f, y: (f.assign(age=79, amount=80.0, score=2.0), None), "reconstruct"),
        (lambda f, y: (f, y[::-1]), "where the model expected"),
    ],
    ids=range(6),
)
def test_monitor_names_each_kind_of_drift(fitted, change, message):
    drift = monitor(fitted, *change(*mixed_table(1000, seed=1)))
    assert drift.drifted
    assert pd.Series(drift.alerts).str.contains(message).any()
