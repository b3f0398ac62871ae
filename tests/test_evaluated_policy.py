"""A policy means the same in evaluation and tuning as it does when the model decides."""

import json

import keras_tuner
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from csvae_core.capacity import ration
from keras_csvae import (
    CostMatrix,
    CSVAEClassifier,
    InputError,
    Policy,
    Scorer,
    cross_validate,
    decide,
    load_model,
    score,
    tuning,
)
from keras_csvae.evaluation import validate
from keras_csvae.evaluation.rationing import Batch, ration_batches
from tests.claims import FLAT, Knows, claims
from tests.helpers import COSTS, SMALL, mixed_table

BY_AMOUNT = {"ok": {"fraud": 5}, "fraud": {"ok": "0.5 * amount + 1"}}
REVIEWED = Policy(BY_AMOUNT, actions={"review": 1}, capacity={"review": 3}, per="at")
# For `mixed_table`.
QUEUE = Policy(
    COSTS.to_frame().T.to_dict() | {"fraud": {"ok": "amount", "watch": 4}},
    actions={"review": 0.2},
    capacity={"review": 10},
    per="code",
)
QUICK = [word for name, value in SMALL.items() for word in ("--set", f"{name}={value}")]


def judged(x, y, costs, **options):
    return cross_validate(Knows(), x, y, costs=costs, baseline=False, **options)


@pytest.mark.parametrize(
    "policy",
    [
        REVIEWED,
        Policy(FLAT, capacity={"fraud": 40}),
        Policy(BY_AMOUNT, actions={"review": 1}, capacity={"review": 0.05, "fraud": 20}, fill=True),
    ],
    ids=["per day", "count", "two, filled"],
)
def test_each_repeat_is_decided_as_one_batch(policy):
    x, y = claims()
    report = judged(x, y, policy, repeats=2)
    wanted = policy.decide(Knows().predict_proba(x), x)
    for _, rows in report.predictions.groupby("repeat"):
        assert rows["decision"].tolist() == wanted.tolist()
    counts = pd.crosstab(y, wanted).reindex(columns=policy.answers, fill_value=0)
    assert report.confusion.to_numpy().tolist() == counts.to_numpy().tolist()
    assert report.confusion_cost.to_numpy().sum() == pytest.approx(1000 * report.cost)
    assert np.isfinite(report.summary).all(axis=None)
    assumed = report.cost_by_assumption().set_index("factor").loc[1]
    assert assumed.tolist() == pytest.approx([report.cost, *report.summary["cost"]])
    limited, limit = next(iter(policy.capacity.items()))
    curve = report.cost_by_capacity(limited)
    assert np.interp(limit, curve["capacity"], curve["cost"]) == pytest.approx(report.cost)


def test_an_action_is_priced_and_the_baseline_and_the_constant_keep_to_the_capacity():
    x, y = claims()
    report = cross_validate(Knows(), x, y, costs=REVIEWED, baseline=Knows(), cv=2)
    rows = report.predictions
    missed = (rows["true"] == "fraud") & (rows["decision"] == "ok")
    alarms = (rows["true"] == "ok") & (rows["decision"] == "fraud")
    total = (0.5 * x["amount"] + 1)[missed].sum() + 5 * alarms.sum() + 30
    assert report.cost == pytest.approx(total / 1000)
    assert report.difference == {"cost": 0, "low": 0, "high": 0}
    assert report.constant_answer == "ok"
    assert judged(x, y, REVIEWED.but(capacity={"fraud": 3})).constant_answer == "review"


def test_rows_that_are_part_of_their_batch_get_their_part_of_its_places():
    x, y = claims()
    in_time = judged(x, y, Policy(FLAT, capacity={"fraud": 50}), times=x["at"], cv=4)
    assert in_time.confusion["fraud"].sum() == 40  # The first of five periods is never tested.
    fifth = [(np.arange(200, 1000), np.arange(200))]
    by_day = judged(x, y, Policy(FLAT, capacity={"fraud": 2}, per="at"), cv=fifth)
    assert by_day.confusion["fraud"].sum() in (3, 4)


@given(st.integers(0, 1000), st.booleans(), st.booleans())
def test_a_weight_takes_as_many_places_as_that_many_rows(seed, is_twofold, fill):
    random = np.random.default_rng(seed)
    expected, weights = random.random((400, 4)), random.integers(1, 4, 400)
    limits = {1: 60, 3: 30} if is_twofold else {1: 60}
    chosen = ration_batches(expected, weights * 1.0, [Batch(np.arange(400), 1.0)], limits, fill)
    copied = expected.repeat(weights, axis=0)
    best = ration(copied, np.array(list(limits)), np.array(list(limits.values())), fill)
    for answer, places in limits.items():
        assert abs(weights[chosen == answer].sum() - places) <= 2
    least = copied[np.arange(len(copied)), best].sum()
    assert weights @ expected[np.arange(400), chosen] == pytest.approx(least, rel=0.012)


def test_a_thinned_table_with_a_prevalence_scores_as_the_population_does():
    x, y = claims(40_000, risks=(0.3, 6))
    policy = Policy(FLAT, capacity={"fraud": 0.05})
    truth = score(Knows(), x, y, costs=policy)
    kept = (y == "fraud") | (np.random.default_rng(1).random(len(y)) < 0.1)
    thinned = x[kept].assign(risk=lambda x: x["risk"] / (x["risk"] + 0.1 * (1 - x["risk"])))
    share = float(np.mean(y == "fraud"))
    report = judged(thinned, y[kept], policy.but(prevalence={"fraud": share}), cv=2)
    assert report.cost == pytest.approx(truth.cost, rel=0.06)
    assert report.confusion.loc["fraud"].sum() == pytest.approx(share * kept.sum())
    assert report.confusion["fraud"].sum() == pytest.approx(0.05 * kept.sum(), rel=0.02)
    np.testing.assert_allclose(report.predictions["p_fraud"], x["risk"][kept], atol=0.01)
    assert "Rows are weighed to that mix" in str(report)


def test_a_test_table_is_taken_as_it_is_and_decided_as_the_model_decides(fitted):
    (x, y), policy = mixed_table(500, seed=2), QUEUE.but(prevalence={"fraud": 0.01})
    report = score(fitted, x, y, costs=policy)
    assert report.predictions["decision"].tolist() == fitted.decide(x, policy).tolist()
    assert report.per_class["rows"].tolist() == np.unique(y, return_counts=True)[1].tolist()
    assert any("but the policy expects 1.0%" in note for note in report.notes)
    with pytest.raises(InputError, match="shares in training"):
        score(Knows(), *claims(), costs=Policy(FLAT, prevalence={"fraud": 0.01}))


@pytest.mark.parametrize(
    ("policy", "floor"),
    [
        (Policy(BY_AMOUNT), {"recall": 0.9}),
        (Policy(BY_AMOUNT, actions={"review": 4}), {"recall": 0.7}),
        (REVIEWED, {"recall": 0.8}),
        (Policy(BY_AMOUNT, capacity={"fraud": 150}), {"precision": 0.47}),
    ],
)
def test_a_floor_keeps_the_rest_of_the_policy(policy, floor):
    x, y = claims()
    report = judged(x, y, policy)
    found, [(name, least)] = report.floor("fraud", **floor), floor.items()
    assert report.per_class.loc["fraud", name] < least <= getattr(found, name) < least + 0.03
    saved = Policy.from_config(json.loads(json.dumps(found.costs.get_config())))
    decisions = saved.decide(Knows().predict_proba(x), x)
    assert np.mean(decisions[y == "fraud"] == "fraud") == pytest.approx(found.recall)
    assert np.mean(y[decisions == "fraud"] == "fraud") == pytest.approx(found.precision)
    places = [policy.answers.tolist().index(answer) for answer in decisions]
    paid = policy.for_table(x).prices((y == "ok") * 1)[np.arange(1000), places]
    assert paid.mean() - report.cost == pytest.approx(found.price)


def test_a_floor_that_cannot_be_had_says_why():
    x, y = claims()
    with pytest.raises(InputError, match="within the capacity"):
        judged(x, y, Policy(FLAT, capacity={"fraud": 10})).floor("fraud", recall=0.5)
    with pytest.raises(InputError, match="Put it in a column"):
        judged(x, y, FLAT | {"fraud": {"ok": x["amount"]}}).floor("fraud", recall=0.5)


def test_an_export_follows_a_floor_under_column_costs(fitted, table, tmp_path):
    x, y = table
    found = score(fitted, x, y, costs=QUEUE).floor("watch", recall=0.9)
    fitted.save(tmp_path / "m.keras")
    model = load_model(tmp_path / "m.keras")
    model.policy = found.costs
    model.export(tmp_path / "m.onnx")
    by_function = decide(fitted.predict(x, verbose=0), found.costs.for_table(x))
    for decisions in (by_function, model.decide(x), Scorer(tmp_path / "m.onnx").decide(x)):
        assert np.mean(decisions[y == "watch"] == "watch") == pytest.approx(found.recall)


def test_an_arrays_columns_are_named_by_position():
    x, y = claims()
    array = np.column_stack([x["risk"], x["amount"], x["at"].dt.day])
    policy = Policy(FLAT | {"fraud": {"ok": "`1`"}}, capacity={"fraud": 2}, per=2)
    rows = cross_validate(LogisticRegression(), array, y, costs=policy, baseline=False).predictions
    assert (rows["decision"] == "fraud").groupby(array[:, 2]).sum().tolist() == [2] * 10
    missed = rows.query("true == 'fraud' and decision == 'ok'")
    assert missed["cost"].tolist() == x["amount"][missed["row"]].tolist()


def test_a_pipeline_is_judged_by_its_own_policy_unless_it_changes_the_amounts(table):
    classifier = CSVAEClassifier(QUEUE, random_state=0, **SMALL)
    older = FunctionTransformer(lambda x: x.assign(age=x["age"] + 1))
    pipeline = make_pipeline(older, classifier).fit(*table)
    decisions = score(pipeline, *table).predictions["decision"]
    assert decisions.tolist() == pipeline.predict(table[0]).tolist()
    older.func = lambda x: x.assign(amount=x["amount"] / 2)
    with pytest.raises(InputError, match="The pipeline changes 'amount'"):
        cross_validate(pipeline, *table, cv=2, baseline=False)


def test_a_search_scores_by_the_policy_ships_it_and_resumes_under_no_other(table, tmp_path):
    estimator = CSVAEClassifier(random_state=0, **SMALL)
    policy = QUEUE.but(prevalence={"fraud": 0.02})
    options = {"max_trials": 2, "cv": 2, "verbose": False, "directory": tmp_path, "average": 1}
    result = tuning.search(estimator, *table, costs=policy, **options)
    alone = cross_validate(clone(estimator).set_params(costs=policy), *table, cv=2, baseline=False)
    assert result.default_score == pytest.approx(alone.cost, rel=1e-3)
    assert np.sum(result.best_estimator.predict(table[0]) == "review") == 30
    for other in ({"capacity": {"review": 11}}, {"per": "city"}, {"prevalence": {"fraud": 0.03}}):
        with pytest.raises(InputError, match="other costs"):
            tuning.search(estimator, *table, costs=policy.but(**other), **options)


def test_learned_costs_keep_the_capacity_and_refuse_amounts():
    levels = CostMatrix.from_levels({"fraud": "high", "ok": "low"}, alpha=2)
    space = tuning.CSVAEHyperModel(
        Policy(levels, capacity={"fraud": 9}), learn_costs="values"
    ).space
    hp = keras_tuner.HyperParameters()
    hp.values = {"medium_over_low": 3.0, "high_over_medium": 5.0}
    learned = space.estimator_for(hp).costs
    assert (learned.capacity, learned.costs.values[0, 1]) == ({"fraud": 9}, pytest.approx(15))
    with pytest.raises(InputError, match="cannot stand beside"):
        tuning.CSVAEHyperModel(REVIEWED, learn_costs="levels")


def test_a_stock_tuners_trial_is_scored_by_the_policy(table):
    hypermodel, hp = tuning.CSVAEHyperModel(QUEUE, **SMALL), keras_tuner.HyperParameters()
    model, test = hypermodel.build(hp), mixed_table(300, seed=1)
    found = hypermodel.fit(hp, model, *table, validation_data=test)
    assert found["val_cost"] == pytest.approx(score(model, *test).cost)
    # Where reviews are free and all else costs 1, the cost shows the share that got a place.
    ones = Policy(np.ones((3, 3)), actions={"review": 0}, capacity={"review": 60})
    hypermodel = tuning.CSVAEHyperModel(ones, **SMALL)
    assert hypermodel.fit(hp, hypermodel.build(hp), *table)["val_cost"] == pytest.approx(0.9, 0.01)


@pytest.mark.parametrize(
    ("options", "kinds"),
    [
        (
            "--row-cost fraud ok amount --ignore day --ignore branch --ignore loss",
            {"amount": "number"},
        ),
        ("--row-cost fraud ok loss --ignore day --ignore branch --ignore loss", {"loss": "ignore"}),
        (
            "--row-cost fraud ok loss --weight loss --group branch --time day --per day "
            "--capacity fraud 2",
            {"loss": "ignore", "day": "ignore", "branch": None},
        ),
    ],
    ids=["a feature", "ignored", "taken out"],
)
def test_evaluate_judges_the_model_that_fit_ships(
    options, kinds, command, table, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(600) // 30, "D")
    extras = {"day": days, "branch": np.arange(600) // 7, "loss": 1, "label": table[1]}
    table[0].assign(**extras).to_csv("data.csv", index=False)
    line = ["data.csv", "--target", "label", *options.split(), *QUICK]
    reports, run = [], validate.cross_validate
    monkeypatch.setattr(
        validate, "cross_validate", lambda *a, **k: (reports.append(run(*a, **k)), reports[0])[1]
    )
    assert command("evaluate", *line, "--folds", 2, "--no-baseline")[0] == 0
    assert command("fit", *line, "-o", "m.keras")[0] == 0
    shipped, evaluated = load_model("m.keras"), reports[0].probe.fitted
    found = shipped.schema.describe()["kind"].to_dict()
    assert found == evaluated.schema.describe()["kind"].to_dict()
    assert {name: found.get(name) for name in kinds} == kinds
    assert shipped.policy.get_config() == evaluated.policy.get_config()
    scoring = ["data.csv", "--target", "label", *options.split(), "--model", "m.keras"]
    assert command("evaluate", *scoring, "--predictions", "p.csv")[0] == 0
    assert command("predict", "m.keras", "data.csv", "-o", "d.csv")[0] == 0
    assert pd.read_csv("p.csv")["decision"].equals(pd.read_csv("d.csv")["decision"])


def test_an_ignored_column_is_as_good_as_dropped(table):
    x, y = table
    doubled = pd.concat([x, x[:200]], ignore_index=True), np.append(y, y[:200])
    noted = doubled[0].assign(**{f"note {n}": np.arange(800) * 0.37 + n for n in range(5)})
    ignoring = CSVAEClassifier(columns=dict.fromkeys(noted.columns[6:], "ignore"))
    splits = validate.experiment_for(ignoring, noted, doubled[1], None, None, None).splits(2)
    assert np.isin(range(200), splits[0].test).tolist() == (
        np.isin(range(600, 800), splits[0].test).tolist()
    )


def test_classes_that_the_estimator_names_are_those_that_are_scored(table):
    x, y = table
    estimator = CSVAEClassifier(COSTS, classes=["fraud", "ok", "watch"], random_state=0, **SMALL)
    folds = StratifiedKFold(2)
    report = cross_validate(estimator, x[y != "watch"], y[y != "watch"], cv=folds, baseline=False)
    assert report.per_class["rows"]["watch"] == 0
