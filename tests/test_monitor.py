"""The monitor as users meet it. Its statistics are tested in test_monitor_statistics.py."""

import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from keras_csvae import CSVAE, CostMatrix, InputError, Policy, load_model, monitor
from tests.helpers import COSTS, ROOT, SMALL, mixed_table

FRAUD_COSTS = {"fraud": {"ok": "amount"}, "ok": {"fraud": 5}}
NOTES = ["parcel", "late", "thanks", "card", "again", "gift", "wire", "door", "fits", "well", "box"]


def payments(rows=3000, seed=0, start="2024-01-01", days=182):
    """Every kind of column. `paid` and `billed` are alike, and `fee` matters only to costs."""
    random = np.random.default_rng(seed)
    minutes = 1440 * random.integers(days, size=rows) + random.normal(780, 150, rows).astype(int)
    base, gap = random.normal(size=(2, rows))
    frame = pd.DataFrame(
        {
            "amount": random.lognormal(3.5, 1, rows).round(2),
            "channel": random.choice(["web", "shop", "phone"], rows),
            **{name: random.normal(5, 1, rows).round(2) for name in ("v1", "v2", "v3", "v4")},
            "paid": (base + gap).round(3),
            "billed": (base - gap).round(3),
            "balance": (gap + random.normal(0, 0.5, rows)).round(3),
            "celsius": random.normal(15, 6, rows).round(1),
            "flagged": random.random(rows) < 0.04,
            "shop": [f"S{n}" for n in random.integers(150, size=rows)],
            "wait": pd.to_timedelta(random.exponential(600, rows).round(), "s"),
            "when": pd.Timestamp(start) + pd.to_timedelta(minutes, "min"),
            "note": [" ".join(words) for words in random.choice(NOTES, (rows, 5))],
            "fee": random.uniform(1, 3, rows).round(2),
        }
    )
    risk = 2 * (frame["channel"] == "phone") + 4 * frame["flagged"] + gap - 3.5
    risk += frame[["v1", "v2", "v3", "v4"]].sub(5) @ [1.2, 0.6, -0.6, 0.4]
    return frame, np.where(random.random(rows) < expit(risk), "fraud", "ok")


@pytest.fixture(scope="module")
def model():
    policy = Policy(FRAUD_COSTS, actions={"review": "2 * fee"})
    model = CSVAE(policy, seed=0, columns={"fee": "ignore"}, **SMALL | {"epochs": 10})
    model.fit(*payments(), verbose=0)
    assert {c.kind for c in model.schema.used} == {
        *("number", "boolean", "category", "code", "duration", "date", "text")
    }
    return model


@pytest.fixture(scope="module")
def fresh():
    return payments(2000, seed=1)[0]


def faults(drift):
    return drift.columns.loc[drift.columns["alert"], "fault"].to_dict()


def cost_of(model, decisions, frame, y):
    prices = model.pricing.for_table(frame).prices(np.searchsorted(model.classes, y))
    return prices[model.policy.answers == decisions[:, None]].mean()


@pytest.mark.parametrize("seed", range(1, 6))
def test_it_is_quiet_on_fresh_rows_from_the_same_source(fitted, fitted_sdae, model, seed):
    for own in (fitted, fitted_sdae):
        assert monitor(own, *mixed_table(30 * seed**3, seed)).alerts == []
    assert monitor(model, *payments(2 * seed**6, seed)).alerts == []


def test_one_row_is_no_drift_and_none_is_refused(model, fresh):
    assert not monitor(model, fresh[:1], ["ok"]).drifted
    with pytest.raises(InputError, match="at least one row"):
        monitor(model, fresh[:0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f, y: (f.assign(age=np.nan), None), "100% of the values are blank in column 'age'"),
        (lambda f, y: (f.fillna({"city": "Oslo", "score": -9}), None), "blank in column 'score'"),
        (
            lambda f, y: (f.assign(code=f["code"].replace("007", "8")), None),
            r"3\d% of the values are unseen in column 'code'",
        ),
        (lambda f, y: (f.assign(amount=f["amount"] * 100), None), "out of range"),
        (lambda f, y: (f.assign(amount=np.inf), None), "'amount' is stuck at inf"),
        (lambda f, y: (f[f["age"] < 50], None), "'age' has moved: .* are (below|at most) (49|5.)"),
        (lambda f, y: (f[f["member"] | (f["age"] > 60)], None), r"'member' has moved: \d"),
        (lambda f, y: (f[y != "ok"], None), "'fraud' is .* of answers"),
        (lambda f, y: (f[y != "ok"], None), "The scores for .*'fraud'"),
        (lambda f, y: (f[y != "watch"], y[y != "watch"]), "'watch' is 0.0% of labels"),
        (lambda f, y: (f.assign(age=79, amount=80.0, score=2.0), None), "reconstruct"),
        (lambda f, y: (f, y[::-1]), "where the model expected"),
    ],
    ids=range(12),
)
def test_it_names_each_kind_of_drift(fitted, change, message):
    drift = monitor(fitted, *change(*mixed_table(1000, seed=1)))
    assert drift.drifted
    assert any(re.search(message, alert) for alert in drift.alerts), drift.alerts


@pytest.mark.filterwarnings("ignore::keras_csvae.DataWarning")
def test_amounts_in_another_unit_are_named_with_what_they_cost(model):
    frame, y = payments(4000, seed=1)
    broken = frame.assign(amount=frame["amount"] / 100)
    sound, paid = (cost_of(model, model.decide(own), frame, y) for own in (frame, broken))
    assert paid > 2 * sound
    drift = monitor(model, broken, y)
    assert faults(drift) == {"amount": "unit"}
    assert "1/100 of training's" in drift.alerts[0]
    assert drift.columns["extra_cost"].iloc[0] == pytest.approx(paid - sound, rel=0.35)


def test_a_category_that_goes_from_thirds_to_one_value_is_stuck(model, fresh):
    drift = monitor(model, fresh[:200].assign(channel="web"))
    assert faults(drift) == {"channel": "stuck"}
    assert "'channel' is stuck at 'web' in 100% of rows" in drift.alerts[0]


def test_four_stuck_columns_are_all_named(model, fresh):
    drift = monitor(model, fresh.assign(v1=0, v2=0, v3=0, v4=0))
    assert faults(drift) == dict.fromkeys(["v1", "v2", "v3", "v4"], "stuck")


def test_a_gross_fault_does_not_hide_the_effect_of_another(model, fresh):
    alone, both = (
        monitor(model, fresh.assign(v1=fresh["v1"] * 100, **more)).columns.loc["v1", "extra_cost"]
        for more in ({}, {"amount": fresh["amount"] / 100})
    )
    assert both == pytest.approx(alone, rel=0.05)


def test_shifts_are_ranked_by_their_effect_and_not_their_size(model, fresh):
    drift = monitor(model, fresh.assign(celsius=fresh["celsius"] + 9, v1=fresh["v1"] - 0.8))
    assert list(faults(drift).items()) == [("v1", ""), ("celsius", "")]
    assert drift.columns.loc["celsius", "distance"] > drift.columns.loc["v1", "distance"]


@pytest.mark.parametrize(
    ("change", "fault", "words"),
    [
        (lambda f: {"celsius": f["celsius"] * 1.8 + 32}, "unit", "Fahrenheit for Celsius"),
        (lambda f: {"wait": f["wait"] * 60}, "unit", "60 times"),
        (lambda f: {"v1": -f["v1"]}, "unit", "-1 times"),
        (lambda f: {"v2": f["v2"] * 150}, "unit", "about 150 times"),
        (lambda f: {"fee": f["fee"] * 100}, "unit", "100 times"),
        (lambda f: {"flagged": False}, "stuck", "changes"),
        (lambda f: {"shop": "S7"}, "stuck", "'S7'"),
        (lambda f: {"note": "parcel late"}, "stuck", "'parcel late'"),
        (lambda f: {"when": pd.Timestamp("2025-03-01 04:00")}, "stuck", "2025-03-01"),
        (lambda f: {"v3": f["v3"].mask(f.index % 3 == 0, 5.0)}, "stuck", "in 3[34]% of rows"),
        (lambda f: {"when": f["when"] + pd.Timedelta(hours=5)}, "time zone", "5 later"),
        (lambda f: {"when": f["when"].dt.normalize()}, "", "hours of column 'when'"),
        (lambda f: {"note": f["note"].str.replace("late", "gift")}, "", "words of column 'note'"),
        (lambda f: {"note": f["note"] + " " + f["note"]}, "", "lengths of column 'note'"),
        (lambda f: {"v1": f["celsius"], "celsius": f["v1"]}, "swapped", "'v1'"),
        (lambda f: {"shop": f["channel"], "channel": f["shop"]}, "swapped", "'shop'"),
        (lambda f: {"paid": f["billed"], "billed": f["paid"]}, "swapped", "'paid' and 'billed'"),
    ],
    ids=range(17),
)
def test_the_kind_of_fault_is_told(model, fresh, change, fault, words):
    drift = monitor(model, fresh.assign(**change(fresh)))
    assert faults(drift) == dict.fromkeys(change(fresh), fault)
    assert re.search(words, drift.alerts[0])


def test_a_column_out_of_step_with_the_rest_is_named(model, fresh):
    drift = monitor(model, fresh.assign(balance=fresh["balance"].to_numpy()[::-1]))
    assert faults(drift)["balance"] == "detached"


@pytest.mark.parametrize("days", [1, 3, 10, 30])
def test_the_same_process_a_month_later_is_no_drift(model, days):
    drift = monitor(model, *payments(3000, seed=2, start="2024-08-03", days=days))
    assert drift.alerts == []
    assert drift.columns.loc["when", "out_of_range"] == 0
    assert "Time has moved on in 'when'" in drift.notes[0]


def test_later_rows_that_avoid_weekends_have_moved(model):
    frame = payments(seed=2, start="2024-08-01", days=30)[0]
    drift = monitor(model, frame[frame["when"].dt.weekday < 5])
    assert "weekdays of column 'when'" in drift.alerts[0]


def test_a_prevalence_that_the_policy_expects_is_no_drift(model):
    frame, y = payments(6000, seed=3)
    kept = (y == "fraud") | (frame.index % 8 == 0)
    frame, y = frame[kept], y[kept]
    assert "v1" in faults(monitor(model, frame, y))
    policy = model.policy.but(prevalence={"fraud": np.mean(y == "fraud")})
    assert monitor(model, frame, y, costs=policy).alerts == []


@pytest.mark.parametrize("changes", [{}, {"capacity": {"review": 2}, "per": "when"}])
def test_cost_is_that_of_the_policys_own_decisions(model, changes):
    frame, y = payments(2000, seed=1)
    policy = model.policy.but(**changes)
    drift = monitor(model, frame, y, costs=policy if changes else None)
    paid = cost_of(model, model.decide(frame, policy), frame, y)
    assert drift.checks.loc["realised cost", "now"] == pytest.approx(paid)
    assert drift.checks.loc["share answered review", "now"] > 0
    assert ("share changed by capacity" in drift.checks.index) == bool(changes)
    broken = monitor(model, frame.assign(v1=frame["v1"] / 10), costs=policy)
    assert broken.columns.loc["v1", "extra_cost"] > 0.1 * paid


def test_a_cost_column_that_training_never_read_is_said_to_be_unwatched(fitted):
    frame = mixed_table(200, seed=1)[0].assign(value=3.0)
    costs = COSTS.to_frame().T.to_dict() | {"fraud": {"ok": "value", "watch": 4}}
    drift = monitor(fitted, frame, costs=costs)
    assert not drift.drifted
    assert "'value', which the costs name" in drift.notes[0]


def test_default_costs_are_not_read_as_money_and_an_unmade_check_is_owned_up_to(fitted):
    frame = mixed_table(200, seed=1)[0]
    assert monitor(fitted, frame).notes == []
    drift = monitor(fitted, frame, costs=CostMatrix.balanced(mixed_table()[1]))
    for text in (repr(drift), drift.to_json(), drift.to_html()):
        assert "no figure here is money" in text
        assert "the shares of answers were not judged" in text


def test_a_model_of_format_1_sees_gross_faults_and_the_rest_once_calibrated():
    old, frame = load_model(ROOT / "tests/saved/format_1_csvae.keras"), mixed_table(2000, 1)[0]
    assert not monitor(old, frame).drifted
    drift = monitor(old, frame.assign(amount=frame["amount"] / 100, code="007", age=40))
    assert faults(drift) == {"amount": "unit", "code": "stuck", "age": "stuck"}
    assert "calibrate" in drift.notes[0]
    old.calibrate(*mixed_table())
    drift = monitor(old, frame)
    assert (drift.alerts, drift.notes, len(drift.scores)) == ([], [], 3)


def test_the_record_is_small_and_has_no_rows_own_value(model):
    frame, profile = payments()[0], model.record.profile
    assert len(json.dumps(profile)) < 30_000
    for name in ("amount", "paid", "fee"):
        points = np.float32(profile["columns"][name]["values"]["points"])
        extremes = np.float32([frame[name].min(), frame[name].max()])
        counts = frame[name].astype("float32").value_counts()
        assert not np.isin(extremes[counts[extremes] < 5], points).any()


def test_the_result_is_json_text_and_a_pickle_without_the_rows(model, fresh):
    drift = monitor(model, fresh.assign(v1=0))
    written = json.loads(drift.to_json())
    assert (written["drifted"], written["columns"]["v1"]["fault"]) == (True, "stuck")
    assert "'v1' is stuck at 0" in repr(drift)
    assert len(pickled := pickle.dumps(drift)) < 50_000
    assert pickle.loads(pickled).alerts == drift.alerts


def test_the_command_writes_a_page_in_which_text_stays_text(model, fresh, command, tmp_path):
    model.save(saved := tmp_path / "m.keras")
    broken = fresh.assign(channel="<script>$x$", amount=fresh["amount"] / 100, when=pd.NaT)
    broken.to_parquet(data := tmp_path / "week 3.parquet")
    status, out, _ = command("monitor", saved, data, "--report", tmp_path / "drift.html")
    page = (tmp_path / "drift.html").read_text("utf-8")
    assert (status, out.splitlines()[0]) == (1, "Drift in 2,000 rows.")
    for expected in (
        "Drift in 3 columns",
        "week 3.parquet",
        "&lt;script&gt;$x$",
        "2 * fee",
        "<svg",
    ):
        assert expected in page
    assert "<script" not in page
    assert command("monitor", saved, data, "--report", data)[0] == 2
    assert "<h1>No drift" in monitor(model, fresh).to_html()
