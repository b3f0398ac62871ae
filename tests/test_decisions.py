import itertools
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from csvae_core import capacity
from keras_csvae import InputError, Policy, decide
from tests.helpers import COSTS


def test_each_row_is_decided_by_its_own_costs():
    probabilities = [[0.9, 0.1], [0.9, 0.1]]
    as_array = np.array([[[0, 1], [2, 0]], [[0, 1], [100, 0]]])
    assert decide(probabilities, as_array, classes=[0, 1]).tolist() == [0, 1]
    by_name = {"yes": {"no": [2, 100]}, "no": {"yes": 1}}
    assert decide(probabilities, by_name, classes=["no", "yes"]).tolist() == ["no", "yes"]


@pytest.mark.parametrize("prevalence", [0.01, 0.1, 0.5])
def test_a_capacity_is_met_exactly_in_every_batch(prevalence):
    risk = np.random.default_rng(0).beta(1, 1 / prevalence, 1000).round(2)  # With many ties.
    probabilities, costs = np.column_stack([1 - risk, risk]), [[0, 1], [9, 0]]
    chosen = decide(probabilities, costs, capacity={1: 0.05}, fill=True) == 1
    assert chosen.sum() == 50
    assert risk[chosen].min() >= risk[~chosen].max()
    at_most = decide(probabilities, costs, capacity={1: 50}) == 1
    assert at_most.sum() == min(50, (decide(probabilities, costs) == 1).sum())


@given(st.integers(0, 10_000), st.booleans())
def test_several_capacities_give_the_cheapest_assignment(seed, fill):
    probabilities = np.random.default_rng(seed).dirichlet([1, 2, 1], 6)
    expected = COSTS.expected(probabilities)
    answers = decide(probabilities, COSTS, capacity={"fraud": 2, "watch": 1}, fill=fill)
    plans = np.array(list(itertools.product(range(3), repeat=6)))
    used = np.column_stack([(plans == 0).sum(axis=1), (plans == 2).sum(axis=1)])
    allowed = plans[(used == [2, 1] if fill else used <= [2, 1]).all(axis=1)]
    plan = np.searchsorted(COSTS.classes, answers)
    assert plan.tolist() in allowed.tolist()
    assert expected[range(6), plan].sum() == pytest.approx(
        expected[range(6), allowed].sum(axis=1).min()
    )


def least_cost(expected, limited, places, fill):
    """By the linear program with a variable for each row and answer."""
    rows, answers = expected.shape
    once = np.kron(np.eye(rows), np.ones(answers))
    room = np.kron(np.ones(rows), np.eye(answers)[limited])
    if fill:
        equal = {"A_eq": np.vstack([once, room]), "b_eq": np.append(np.ones(rows), places)}
        return linprog(expected.ravel(), **equal).fun
    return linprog(expected.ravel(), room, places, once, np.ones(rows)).fun


@pytest.mark.parametrize("kind", ["distinct", "tied", "on a line", "skewed"])
@given(seed=st.integers(0, 10_000), fill=st.booleans())
def test_capacities_cost_what_the_linear_program_finds(kind, seed, fill):
    random = np.random.default_rng(seed)
    rows, answers = random.integers(1, 150), random.integers(3, 8)
    expected = {
        "distinct": random.normal(size=(rows, answers)),
        "tied": random.integers(3, size=(rows, answers)).astype(float),
        "on a line": random.dirichlet([1, 4], rows) @ random.integers(4, size=(2, answers)),
        "skewed": random.random((rows, answers)) * random.lognormal(0, 4, (rows, 1)),
    }[kind]
    limited = random.permutation(answers)[: random.integers(2, answers)]
    total = random.choice([rows, random.integers(rows + 1 if fill else 2 * rows)])
    places = random.multinomial(total, random.dirichlet(np.ones(len(limited))))
    chosen = capacity.ration(expected, limited, places, fill)
    used = np.bincount(chosen, minlength=answers)[limited]
    assert (used == places if fill else used <= places).all()
    costs = expected[np.arange(rows), chosen]
    assert costs.sum() == pytest.approx(least_cost(expected, limited, places, fill), rel=1e-7)
    if not fill:  # No place is spent on a row that gains nothing by it.
        unlimited = np.delete(expected, limited, axis=1).min(axis=1)
        assert (costs < unlimited)[np.isin(chosen, limited)].all()


def test_tied_rows_get_places_in_their_order():
    answers = decide([[0.5, 0.1, 0.4]] * 6, COSTS, capacity={"fraud": 2, "watch": 1})
    assert answers.tolist() == ["fraud", "fraud", "watch", "ok", "ok", "ok"]


def test_the_linear_programs_stay_small_for_many_rows(monkeypatch):
    solver = Mock(wraps=linprog)
    monkeypatch.setattr("scipy.optimize.linprog", solver)
    probabilities = np.random.default_rng(0).dirichlet([1, 2, 1], 100_000)
    answers = decide(probabilities, COSTS, capacity={"fraud": 0.2, "watch": 0.3})
    assert [(answers == name).sum() for name in ("fraud", "watch")] == [20_000, 30_000]
    assert sum(len(call.args[0]) for call in solver.call_args_list) < 10_000


def test_review_takes_the_doubtful_rows():
    answers = decide(
        [[0.99, 0.01], [0.6, 0.4], [0.02, 0.98]],
        [[0, 5], [5, 0]],
        actions={"review": {0: 1, 1: 1.5}},
    )
    assert answers.tolist() == [0, "review", 1]


def test_a_new_prevalence_follows_bayes_rule():
    policy = Policy("equal", prevalence={"yes": 0.1}).for_classes(["no", "yes"], [50, 50])
    adjusted = policy.probabilities([[0.5, 0.5]])
    np.testing.assert_allclose(adjusted, [[0.9, 0.1]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["ok", "fraud", "watch"]}, "sorted order"),
        ({"capacity": {"nope": 1}}, "'nope'"),
        ({"capacity": {"fraud": 1.5}}, "share from 0.0 to 1.0"),
        ({"capacity": {"fraud": 1, "ok": 1, "watch": 1}}, "Leave one answer"),
        ({"actions": {"OK": 1}}, "must not be classes"),
        ({"actions": {"review": {"ok": 1}}}, "finite cost for each"),
    ],
)
def test_a_faulty_policy_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        decide([[0.2, 0.5, 0.3]], COSTS, **options)


def test_a_model_decides_by_new_costs_capacity_and_prevalence(fitted, table):
    frame, _ = table
    usual = fitted.decide(frame)
    assert (usual == COSTS.decide(fitted.predict(frame))).all()
    assert (
        fitted.decide(frame, "equal") == fitted.classes[fitted.predict(frame).argmax(axis=1)]
    ).all()
    assert (fitted.decide(frame, capacity={"fraud": 10}) == "fraud").sum() == 10
    assert (fitted.decide(frame, prevalence={"fraud": 0.001}) == "fraud").sum() < (
        usual == "fraud"
    ).sum()
