"""Dates: what recurs is learned in local time, and the future is met without the past's details."""

from datetime import timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from csvae_core.columns.spans import seasons_recur
from keras_csvae import CSVAE
from tests.business import drawn, events
from tests.helpers import SMALL


def fit(x, y, **settings):
    model = CSVAE(seed=0, **SMALL | {"epochs": 8} | settings)
    model.fit(x, y, verbose=0)
    return model


def loss(model, x, y):
    return log_loss(y, model.predict(x, verbose=0))


def test_days_are_known_in_the_past_and_only_what_recurs_in_the_future():
    x, y = events()
    dated, undated = fit(x, y), fit(x[["amount"]], y)
    past, future = events(seed=1), events(start="2023-08-01", seed=2)
    assert loss(dated, *past) < 0.8 * loss(undated, *past)
    assert loss(dated, *future) < 0.95 * loss(undated, *future)


@pytest.mark.parametrize("solver", ["muon", "lbfgs"])
def test_a_date_that_told_only_of_the_past_does_no_harm_later(solver):
    def table(start, seed):
        x, _ = events(4000, start, seed=seed)
        x["when"] = x["when"].dt.floor("D")
        x["opened"] = events(4000, "2022-01-01", 60, seed=9 + seed)[0]["when"].dt.floor("D")
        in_outage = x["when"].between("2023-06-10", "2023-07-20")
        return x, drawn(
            np.random.default_rng(20 + seed), (x["amount"] + 4 * in_outage - 2).to_numpy()
        )

    (x, y), future = table("2023-01-01", 0), table("2023-08-01", 1)
    x.loc[0, "when"] = pd.Timestamp("2032-03-01")  # A typo is no reason to trust 2023's autumn.
    dated, undated = fit(x, y, solver=solver), fit(x[["amount"]], y, solver=solver)
    assert loss(dated, *future) < 1.03 * loss(undated, *future)


@pytest.mark.parametrize(
    "zone",
    [None, "America/New_York", "Australia/Lord_Howe", timezone(timedelta(hours=5.5), "India")],
)
def test_the_hour_and_weekday_are_the_local_clocks(zone):
    x, y = events(500, days=700, zone=zone)
    model = CSVAE(seed=0, **SMALL)
    model.adapt(x, y)
    when = pd.Series(pd.date_range("2022-06-01", "2031-01-01", freq="7h", tz=zone))
    numeric = model.schema.encode(pd.DataFrame({"when": when, "amount": 0.0})).numeric
    hour_of_week = model.scaler.calendar.read(numeric[None]).slots[0][..., 0]
    np.testing.assert_array_equal(np.ravel(hour_of_week), 1 + 24 * when.dt.weekday + when.dt.hour)


@pytest.mark.parametrize(
    ("logit", "recurs"),
    [
        (lambda days: np.sin(days / 58.13) + days / 400, True),
        (lambda days: 2.0 * (days > 500), False),
        (lambda days: 3.0 * (abs(days - 135) < 35), False),
        (lambda days: 2 * np.sin(days / 150), False),
    ],
)
def test_what_happened_once_is_no_season(logit, recurs):
    random = np.random.default_rng(0)
    days = random.uniform(0, 800, 8000)
    assert seasons_recur(days, drawn(random, logit(days) - 2), (0, 800)) == recurs


def test_a_season_seen_twice_and_a_gap_between_dates_hold_in_the_future():
    def table(start, seed):
        random = np.random.default_rng(10 + seed)
        ordered = events(3000, start, 800, seed=seed)[0]["when"].dt.floor("D")
        delay = random.integers(10, size=3000)
        x = pd.DataFrame({"ordered": ordered, "sent": ordered + pd.to_timedelta(delay, unit="D")})
        causes = (delay > 5, ordered.dt.month.isin([11, 12, 1]).to_numpy())
        return x, drawn(random, 4 * causes[0] + 4 * causes[1] - 4), causes

    model, (x, _, causes) = fit(*table("2020-01-01", 0)[:2]), table("2023-01-01", 1)
    risk = model.predict(x, verbose=0)[:, 1]
    assert roc_auc_score(causes[0][~causes[1]], risk[~causes[1]]) > 0.95
    assert roc_auc_score(causes[1][~causes[0]], risk[~causes[0]]) > 0.95


@pytest.mark.parametrize("never", ["9999-12-31", "2049-12-31"])
def test_a_date_that_stands_for_never_is_not_taken_for_the_end_of_training(never):
    x, y = events(500)
    x["when"] = x["when"].dt.as_unit("s").mask(y == 1, pd.Timestamp(never))
    model = CSVAE(seed=0, **SMALL)
    model.adapt(x, y)
    when = np.array(["2023-03-01", "2024-03-01", never, "NaT"], "datetime64[s]")
    numeric = model.schema.encode(pd.DataFrame({"when": when, "amount": 0.0})).numeric
    assert np.ravel(model.scaler.calendar.read(numeric[None]).hidden).tolist() == [0, 1, 0, 0]
