"""Results by segment, groups and time in one split, and baselines of the user's."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

from csvae_core.columns import learn_column
from keras_csvae import CSVAE, InputError, Policy, cross_validate, score
from keras_csvae.evaluation.binning import cut
from keras_csvae.evaluation.splits import Experiment
from tests.claims import FLAT, Knows, claims
from tests.helpers import blobs

MILD = {"ok": {"fraud": 1}, "fraud": {"ok": 3}}


def names(values, kind=None, **options):
    found = cut(pd.Series(values, name="c", **options), kind)
    return [found.names[index] for index in np.unique(found.indices)]


def test_each_segments_figures_are_those_of_its_rows():
    x, y = claims(2000)
    region = pd.Series(np.where(np.arange(2000) % 4, "north", "south"), name="region")
    policy = Policy(MILD, actions={"review": 0.6})
    report = cross_validate(
        Knows(), x, y, costs=policy, by=[region, "amount"], repeats=2, baseline=False
    )
    rows = report.predictions.query("row % 4 == 0")
    own, is_fraud = report.segments.loc["region", "south"], rows["true"] == "fraud"
    wanted = {
        "rows": 500,
        "share": 0.25,
        "cost": rows["cost"].mean(),
        "miss_rate": (rows["decision"] == "ok")[is_fraud].mean(),
        "false_alarm_rate": (rows["decision"] == "fraud")[~is_fraud].mean(),
        "action_rate": (rows["decision"] == "review").mean(),
        "error_rate": ((rows["decision"] != rows["true"]) & (rows["decision"] != "review")).mean(),
        "calibration_gap": is_fraud.mean() - rows["p_fraud"].mean(),
    }
    assert own[list(wanted)].to_dict() == pytest.approx(wanted)
    for name in list(wanted)[2:]:
        assert own[f"{name}_low"] < own[name] < own[f"{name}_high"]
    for _, table in report.segments.groupby("column"):
        assert table["share"] @ table["cost"] == pytest.approx(report.cost)
        assert table["share"] @ table["saved"] == pytest.approx(report.summary["saved"]["model"])
    assert report.by_segment("amount").equals(report.segments.loc[["amount"]])
    other = report.by_segment(region, label="ok").loc["region", "south"]
    assert other["miss_rate"] == pytest.approx(own["false_alarm_rate"])
    assert json.loads(report.to_json())["segments"][1]["segment"] == "south"
    assert "By region" in str(report)


def test_a_segment_where_the_model_is_wrong_stands_out_and_the_others_do_not():
    x, y = claims(12_000)
    shop = np.arange(12_000) % 12
    x.loc[shop == 7, "risk"] /= 2
    table = score(Knows(), x, y, costs=MILD, by={"shop": shop}).segments.loc["shop"]
    is_off = (table["calibration_gap_low"] > 0) | (table["calibration_gap_high"] < 0)
    assert is_off["7"]
    assert is_off.sum() <= 2


def test_a_segment_that_is_one_group_gets_its_rows_interval():
    x, y = claims()
    shop = np.arange(1000) % 4
    grouped, plain = (score(Knows(), x, y, costs=FLAT, by=shop, groups=g) for g in (shop, None))
    assert grouped.segments.equals(plain.segments)


def test_a_series_is_matched_by_index_and_mistakes_are_refused_before_training():
    x, y = claims(200)
    x.index = x.index * 2 + 5
    report, size = score(Knows(), x, y), (x["amount"] > 20).rename("large")
    assert report.by_segment(size[::-1]).equals(report.by_segment(size))
    assert report.by_segment(size.tolist())["rows"].sum() == 200
    for by, message in [("regoin", "no column 'regoin'"), (np.arange(7), "each of the 200 rows")]:
        with pytest.raises(InputError, match=message):
            cross_validate(LogisticRegression(C=-1), x, y, by=by)


def test_columns_are_cut_as_a_reader_would_cut_them():
    fifths = ["under 200", "200 to under 400", "400 to under 600", "600 to under 800"]
    assert names(np.arange(1000) + 0.3) == [*fifths, "800 and over"]
    assert names([f"{n:,}.25" for n in range(1, 1001)])[:4] == fifths
    assert names([0] * 900 + [n + 0.5 for n in range(100)])[:2] == ["0", "0.5 to under 26"]
    assert names([2, 1, None] * 9) == ["1", "2", "(blank)"]
    assert names(["Oslo", "oslo ", "Rome", ""] * 9 + ["Ann Lee"]) == [
        "Oslo",
        "Rome",
        "(1 other value)",
        "(blank)",
    ]
    codes = names([f"S{n}" for n in range(40) for _ in range(5 + n)])
    assert (codes[0], codes[-1], len(codes)) == ("S39", "(28 other values)", 13)
    assert names(np.arange(400) % 40, "category")[-1] == "(28 other values)"
    sizes = pd.CategoricalDtype(["small", "large"], ordered=True)
    assert names(["large"] * 9 + ["small"] * 5, dtype=sizes) == ["small", "large"]
    assert names([1, "x", 2, 3] * 9) == ["1", "x", "2", "3"]
    assert names([None] * 9) == ["(blank)"]


def test_periods_are_segments_in_the_calendars_order():
    days = pd.Series(pd.date_range("2024-02-01", "2025-12-31"))
    assert names(days.dt.to_period("M")[:100]) == ["2024-02", "2024-03", "2024-04", "2024-05"]
    for period in "DM":
        assert names(days.dt.to_period(period))[:2] == ["2024 Q1", "2024 Q2"]


def test_a_column_of_daily_periods_is_read_as_its_dates():
    days = pd.Series(pd.date_range("2024-02-01", periods=60), name="day")
    column = learn_column(periods := days.dt.to_period("D"))
    assert column.encode(periods).tolist() == column.encode(days).tolist()


@pytest.mark.parametrize(
    ("days", "first"),
    [
        (3, "2024-01-01"),
        (60, "week to 2024-01-07"),
        (300, "2024-01"),
        (900, "2024 Q1"),
        (3000, "2024"),
    ],
)
def test_dates_are_cut_by_the_calendar_and_by_their_own_clock(days, first):
    moments = pd.date_range("2024-01-01", periods=days * 4, freq="6h", tz="Asia/Tokyo")
    assert names(moments)[0] == names(moments.strftime("%Y-%m-%d"))[0] == first


@given(st.lists(st.floats(-1e30, 1e30) | st.sampled_from([0.0, np.nan, np.inf]), min_size=1))
def test_any_numbers_fall_into_few_ordered_segments_with_distinct_names(values):
    values = np.array(values + [v / 3 for v in values] + [v + 1 for v in values])
    found = cut(pd.Series(values, name="c"))
    assert len(set(found.names)) == len(found.names) <= 14
    assert (np.diff(found.indices[np.argsort(values)]) >= 0).all()


@pytest.mark.parametrize(("lifetime", "count"), [(10, 3), (600, 6)], ids=["brief", "lasting"])
def test_with_groups_and_times_a_split_trains_on_the_past_of_other_groups(lifetime, count):
    times = np.arange(600)
    groups = (times + np.random.default_rng(0).integers(lifetime, size=600)) % 600 // 10
    groups[(groups == 0) & (times > 500) & (lifetime == 10)] = 99
    splits = Experiment(*blobs(600), groups=groups, times=times).splits(3)
    assert len(splits) == count
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(150, 600))
    for split in splits:
        assert set(groups[split.train]).isdisjoint(groups[split.test])
        assert split.train.max() < split.test.min()
        assert (pd.Series(split.groups).groupby(groups[split.train]).nunique() == 1).all()
    with pytest.raises(InputError, match="no split with both"):
        Experiment(*blobs(600), groups=times * 0, times=times).splits(3)


def test_any_classifier_is_a_baseline_on_the_same_folds(fitted, fitted_sdae, table):
    data, rival = blobs(), DummyClassifier()
    report = cross_validate(LogisticRegression(), *data, costs="equal", baseline=rival)
    alone = cross_validate(rival, *data, costs="equal", baseline=False)
    assert report.summary.loc["DummyClassifier"].equals(alone.summary.loc["model"])
    assert "cheaper than DummyClassifier" in report.verdict
    difference = score(fitted, *table).cost - score(fitted_sdae, *table).cost
    assert score(fitted, *table, baseline=fitted_sdae).difference["cost"] == difference
    with pytest.raises(InputError, match="not a CSVAE"):
        cross_validate(rival, *data, baseline=CSVAE())


def test_the_command_gives_segments_of_columns_that_the_model_does_not_read(
    command, fitted, table, tmp_path
):
    fitted.save(tmp_path / "m.keras")
    branch = np.where(np.arange(600) < 100, "east", "west")
    table[0].assign(branch=branch, label=table[1]).to_csv(tmp_path / "test.csv", index=False)
    line = ["evaluate", tmp_path / "test.csv", "--target", "label", "--model", tmp_path / "m.keras"]
    found = json.loads(
        command(*line, "--by", "branch", "--by", "age", "--group", "age", "--json")[1]
    )
    segments = pd.DataFrame(found["segments"]).set_index(["column", "segment"])
    assert segments.loc["branch", "rows"].to_dict() == {"west": 500, "east": 100}
    assert segments.loc["age", "rows"].sum() == 600
    assert (found["data"], found["target"]) == ("test.csv (600 rows, 7 columns)", "label")
