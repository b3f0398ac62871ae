"""One policy, with costs that name columns: in Python, in files, in a model and in its exports."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csvae_core.column_costs import column_cost, spelt_cost
from csvae_core.onnx_graph import open_session
from keras_csvae import (
    CSVAE,
    CostMatrix,
    DataWarning,
    InputError,
    LabelledFile,
    Policy,
    Scorer,
    export,
    load_model,
    monitor,
    preview_costs,
)
from tests.helpers import COSTS, SMALL, mixed_table

FRAUD = {"ok": {"fraud": 5}, "fraud": {"ok": "amount"}}
CLAIMS = {
    "ok": {"watch": 1, "fraud": "2 * fee + 1"},
    "watch": {"ok": 3, "fraud": 1},
    "fraud": {"ok": "amount", "watch": 4},
}


def claims(rows=600, seed=0):
    frame, labels = mixed_table(rows, seed)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(rows) % 96, unit="h")
    return frame.assign(fee=np.arange(rows) % 7 / 4, day=days), labels


def by_hand(frame):
    """CLAIMS and a review, [rows, true, answer], in the order fraud, ok, watch."""
    table = np.tile([[0, 0, 4, 0.3], [0, 0, 1, 0.3], [1, 3, 0, 0.3]], (len(frame), 1, 1))
    table[:, 0, 1], table[:, 1, 0] = frame["amount"], 2 * frame["fee"] + 1
    return table


@pytest.fixture(scope="module")
def model():
    policy = Policy(CLAIMS, actions={"review": 0.3}, capacity={"review": 5}, per="day")
    model = CSVAE(policy, seed=0, columns={"fee": "ignore", "day": "ignore"}, **SMALL)
    model.fit(*claims(), verbose=0)
    return model


@given(
    st.text(min_size=1).filter(lambda name: name == name.strip() and name.isprintable()),
    st.sampled_from([1, -1, 0.75, -2e-5, 300]),
    st.sampled_from([0, 5, -0.25, 1e20]),
)
def test_any_columns_cost_reads_back(name, factor, constant):
    cost = column_cost(spelt_cost(name, factor, constant))
    assert (cost.column, cost.factor, cost.constant) == (name, factor, constant)


def test_a_cost_is_read_from_its_column():
    rows, risk = pd.DataFrame({"Amount": ["$10", "$1,200.00", "46"]}), [[0.1, 0.9]] * 3
    assert Policy(FRAUD).decide(risk, rows).tolist() == ["ok", "fraud", "fraud"]
    expected = Policy(FRAUD).for_table(rows).expected_costs(risk)
    np.testing.assert_allclose(expected, [[4.5, 1], [4.5, 120], [4.5, 4.6]])


@pytest.mark.parametrize(
    ("rows", "cost", "message"),
    [
        (None, "amount", "reads 'amount', so it needs the rows"),
        ({"sum": [1]}, "amount", "no column 'amount'"),
        ({"amount": [np.nan]}, "amount", "Column 'amount', row 0, has no cost"),
        ({"when": pd.to_datetime(["2024-01-01"])}, "0,5 * when", "'when' holds dates"),
        ({"loss - 2": [1], "loss": [1]}, "loss - 2", "both a column and a formula"),
    ],
)
def test_a_cost_that_cannot_be_read_is_refused(rows, cost, message):
    with pytest.raises(InputError, match=message):
        Policy({"ok": {"fraud": 5}, "fraud": {"ok": cost}}).decide([[0.5, 0.5]], rows)


@pytest.mark.parametrize(
    "days",
    [
        ["2024-01-05 09:00", "2024-01-05T23:59:00-08:00", "2024-01-06", "2024-01-06 01:00"],
        ["5/1/2024", "05/01/2024 8:15", "6/1/2024", "6/1/2024"],
        pd.to_datetime(
            ["2024-01-05 01:00", "2024-01-05 23:00", "2024-01-06 00:00", "2024-01-06 05:00"]
        ).tz_localize("Asia/Tokyo"),
        ["North", " north", 7, 7.0],
    ],
)
def test_a_capacity_holds_for_each_day_or_group(days):
    policy = Policy(FRAUD, capacity={"fraud": 1}, per="day")
    rows = pd.DataFrame({"amount": [900, 800, 20, 30], "day": days})
    assert policy.decide([[0.5, 0.5]] * 4, rows).tolist() == ["fraud", "ok", "ok", "fraud"]


@given(st.integers(0, 1000), st.booleans())
def test_groups_are_decided_as_batches_of_their_own(seed, fill):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame({"amount": random.gamma(1, 50, 40), "team": random.integers(3, size=40)})
    risk = random.dirichlet([1, 3], 40)
    alone = Policy(FRAUD, actions={"call": 2}, capacity={"fraud": 2, "call": 0.2}, fill=fill)
    found = alone.but(per="team").decide(risk, rows)
    for own in rows.groupby("team").indices.values():
        assert found[own].tolist() == alone.decide(risk[own], rows.iloc[own]).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "true,ok,fraud,action review,prevalence\nok,0,5.5,2,\nfraud,amount,0,2,0.5%\n"
        "capacity per day,,,50,\n",
        ";Fraud;OK;Action: review;Prevalence;why\nCapacity per day;;;50,00;;\n"
        "ok;5,5;;2;;a call\nfraud;;amount;2;0,005;\n",
    ],
)
def test_a_file_holds_a_whole_policy(tmp_path, text):
    (tmp_path / "costs.csv").write_text(text)
    policy = Policy.from_file(tmp_path / "costs.csv")
    assert policy.to_frame().to_numpy().tolist() == [[0, "amount", 2], [5.5, 0, 2]]
    assert (policy.capacity, policy.per) == ({"review": 50}, "day")
    assert policy.prevalence == {"fraud": 0.005}


def test_a_plain_file_is_its_matrix_and_an_unclear_column_is_named(tmp_path):
    path = tmp_path / "costs.csv"
    COSTS.to_frame().assign(review="handling").to_csv(path)
    with pytest.warns(DataWarning, match="'review' of the costs was taken for remarks"):
        assert Policy.from_file(path).costs == COSTS
    path.write_text("true,a,b\na,0,hgih\nb,low,0\n")
    with pytest.raises(InputError, match="must be low, medium or high"):
        Policy.from_file(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("true,ok,fraud,share\nok,0,5,98%\nfraud,100,0,2%\n", "head it 'action share'"),
        ("true,ok,fraud,call\nok,0,5,fee\nfraud,9,0,fee\ncapacity,,,5\n", "head it 'action call'"),
        ("true;ok;fraud\nok;0;5\nfraud;100;0\ncapacity;;1.000\n", "decimals or thousands"),
        ("true;ok;fraud\nok;0;5\nfraud;1.500 * amount;0\n", "decimals or thousands"),
    ],
)
def test_a_file_that_could_mean_two_things_is_refused(tmp_path, text, message):
    (tmp_path / "costs.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        Policy.from_file(tmp_path / "costs.csv")


def test_a_quiet_day_fills_what_it_can():
    limits = {"fraud": 2, "call": 2}
    policy = Policy(FRAUD, actions={"call": "$2"}, capacity=limits, per="day", fill=True)
    found = policy.decide([[0.1, 0.9]] * 8, {"amount": [9] * 8, "day": [1] * 3 + [2] * 5})
    assert sorted(found[:3]) == ["call", "fraud", "fraud"] and list(found[3:]).count("call") == 2


def test_a_model_follows_its_policy_and_saves_it(model, tmp_path):
    frame, _ = claims(200, seed=1)
    expected = np.einsum("rt,rta->ra", model.predict(frame), by_hand(frame))
    cheapest = np.array(["fraud", "ok", "watch", "review"])[expected.argmin(axis=1)]
    assert model.decide(frame, capacity={}).tolist() == cheapest.tolist()
    decisions = model.decide(frame)
    reviews = pd.Series(decisions == "review").groupby(frame["day"].dt.date).sum()
    assert reviews.max() == 5 and reviews.sum() < (cheapest == "review").sum()
    model.save(tmp_path / "m.keras")
    frame.to_csv(tmp_path / "rows.csv", index=False)
    loaded = load_model(tmp_path / "m.keras")
    assert loaded.decide(LabelledFile(tmp_path / "rows.csv")).tolist() == decisions.tolist()


def test_the_costs_that_a_model_reports_are_its_policys(model):
    frame, labels = claims()
    classes, table = np.unique(labels, return_inverse=True)[1], by_hand(frame)
    chosen = np.einsum("rt,rta->ra", model.predict(frame), table).argmin(axis=1)
    paid = table[np.arange(len(frame)), classes, chosen].mean()
    assert model.evaluate(frame, labels, verbose=0, return_dict=True)["cost"] == pytest.approx(paid)
    assert model.training_summary["oof_cost"] == pytest.approx(paid, rel=0.3)
    assert model.costs.values[0, 1] == pytest.approx(frame["amount"][classes == 0].mean())
    assert preview_costs(model.policy, labels, frame).loc["ok", "constant_cost"] == pytest.approx(
        table[np.arange(len(frame)), classes, 1].mean()
    )


def test_a_feed_that_lost_its_costs_can_still_be_monitored(model):
    frame, _ = claims(seed=1)
    with pytest.warns(DataWarning, match="'amount' gives no cost in 300 rows"):
        drift = monitor(model, frame.assign(amount=frame["amount"][::2]))
    assert "'amount'" in " ".join(drift.alerts)


def test_a_policy_may_be_assigned_but_not_one_for_a_single_batch(model, tmp_path):
    model.save(tmp_path / "m.keras")
    own, (frame, labels) = load_model(tmp_path / "m.keras"), claims(100)
    own.policy = Policy(COSTS, prevalence={"fraud": 0.001})
    assert own.decide(frame).tolist() == model.decide(frame, own.policy).tolist()
    assert "oof_cost" not in own.training_summary
    paid = COSTS.mean_cost(labels, own.decide(frame))
    assert own.evaluate(frame, labels, verbose=0, return_dict=True)["cost"] == pytest.approx(paid)
    with pytest.raises(InputError, match="Put it in a column"):
        own.policy = Policy(CLAIMS | {"fraud": {"ok": frame["amount"], "watch": 4}})
    with pytest.raises(InputError, match="cannot follow a policy"):
        CSVAE.paper(Policy(CLAIMS))


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (Policy(CLAIMS), "no column 'fee'"),
        (Policy(COSTS, capacity={"reveiw": 3}), "reveiw"),
        (Policy(COSTS, capacity={"fraud": 3}, per="day"), "no column 'day'"),
    ],
)
def test_a_policy_that_does_not_fit_the_table_is_refused_before_training(policy, message):
    with pytest.raises(InputError, match=message):
        CSVAE(policy, **SMALL).fit(*mixed_table(), verbose=0)


def test_the_graph_has_the_part_that_is_per_row_and_the_scorer_the_rest(model, tmp_path):
    frame, _ = claims(200, seed=1)
    path = export.to_onnx(model, tmp_path / "m.onnx", inputs="columns").path
    assert Scorer(path).decide(frame).tolist() == model.decide(frame).tolist()
    session, wanted = open_session(path.read_bytes()), model.decide(frame, capacity={}).tolist()
    frame.loc[0, "fee"] = np.nan
    feed = {
        own.name: frame[own.name].fillna("").to_numpy(object)
        if own.type == "tensor(string)"
        else frame[own.name].to_numpy(bool if own.type == "tensor(bool)" else float)
        for own in session.get_inputs()
    }
    assert session.run(["label"], feed)[0].tolist() == ["", *wanted[1:]]


def test_predict_gives_a_work_queue_however_the_file_is_cut(model, tmp_path, command, monkeypatch):
    frame, _ = claims(200, seed=1)
    frame.assign(saving=7).to_parquet(tmp_path / "rows.parquet")
    model.save(tmp_path / "m.keras")
    monkeypatch.setattr("csvae_core.tables.read.BATCH_CELLS", 200)
    files = tmp_path / "m.keras", tmp_path / "rows.parquet", "-o", tmp_path / "queue.csv"
    assert command("predict", *files, "--keep", "saving")[0] == 0
    queue = pd.read_csv(tmp_path / "queue.csv")
    assert set(queue.pop("saving")) == {7}
    queue = queue.rename(columns={"saving_": "saving"})
    assert queue["decision"].tolist() == model.decide(frame).tolist()
    expected = np.einsum("rt,rta->ra", model.predict(frame), by_hand(frame))
    chosen = pd.Index(["fraud", "ok", "watch", "review"]).get_indexer(queue["decision"])
    saving = expected[:, 1] - expected[np.arange(200), chosen]
    np.testing.assert_allclose(queue["saving"], saving, atol=1e-4)
    for _, day in queue.groupby(frame["day"].dt.date):
        day = day.sort_values("rank")
        assert day["rank"].tolist() == list(range(1, len(day) + 1))
        assert day["saving"].is_monotonic_decreasing


def test_options_give_a_command_its_policy(tmp_path, command):
    frame, labels = claims()
    frame.assign(label=labels).to_csv(data := tmp_path / "claims.csv", index=False)
    options = ["--row-cost", "fraud", "ok", "amount", "--action", "review", "0.5 * fee"]
    options += ["--capacity", "review", "2%", "--per", "day", "--ignore", "fee", "--ignore", "day"]
    options += [word for pair in SMALL.items() for word in ("--set", "{}={}".format(*pair))]
    status, _, said = command(
        "fit", data, "--target", "label", *options, "-o", tmp_path / "m.keras"
    )
    assert (
        status == 0 and "At most 2% of the rows of each day or value of 'day' get 'review'." in said
    )
    policy = load_model(tmp_path / "m.keras").policy
    assert policy.to_frame().loc["fraud"].tolist() == [0, "amount", 1, "0.5 * fee"]
    assert policy.but(capacity={}).per is None
    more = ["--action", "call", "9", "--capacity", "fraud", "1", "-o", tmp_path / "m.onnx"]
    assert command("export", tmp_path / "m.keras", *more)[0] == 0
    assert Scorer(tmp_path / "m.onnx").policy.capacity == {"review": 0.02, "fraud": 1}
    assert isinstance(CSVAE(Policy(COSTS)).costs, CostMatrix)
