"""A pandas argument is matched to the rows by its index, or refused."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from csvae_core.chunks import Chunk
from keras_csvae import CostMatrix, CSVAEClassifier, CSVAESampler, InputError, Policy
from keras_csvae import cross_validate as validate
from keras_csvae.evaluation.splits import Experiment
from tests.helpers import SMALL, blobs

ORDERS = st.permutations(range(12)).map(list)
INDEXES = st.sampled_from(
    [
        pd.Index([f"r{n}" for n in range(12)]),
        pd.RangeIndex(12, name="id"),
        pd.date_range("2024-01-01", periods=12),
        pd.MultiIndex.from_product([["a", "b", "c"], range(4)]),
    ]
)


def labelled(index):
    random = np.random.default_rng(0)
    cells = {"x": random.normal(size=len(index)), "y": np.arange(len(index)) % 3 == 0}
    return pd.DataFrame(cells | {"w": random.uniform(1, 9, len(index))}, index)


@given(INDEXES, ORDERS)
def test_labels_weights_groups_and_times_follow_the_index(index, order):
    table = labelled(index)
    moved = table.iloc[order]
    for y in (moved["y"], moved[["y"]], pd.get_dummies(moved["y"])):
        found = Chunk.of(table[["x"]], y, moved["w"], moved["w"].rank())
        np.testing.assert_array_equal(found.labels, table["y"])
    np.testing.assert_allclose(found.weights, table["w"], rtol=1e-6)
    np.testing.assert_array_equal(found.groups, table["w"].rank() - 1)
    for split in Experiment(table[["x"]], table["y"], times=moved["w"]).splits(2):
        assert table["w"].iloc[split.train].max() < table["w"].iloc[split.test].min()


@given(INDEXES, ORDERS, ORDERS)
def test_costs_follow_the_index(index, first, second):
    table = labelled(index)
    chance = np.linspace(0.02, 0.6, 12)
    probabilities = pd.DataFrame({"a": 1 - chance, "b": chance}, index)

    def answers(miss, review):
        costs = {"a": {"b": 1}, "b": {"a": miss}}
        return Policy(costs, actions={"review": review}).decide(probabilities).tolist()

    miss, review = table["w"], table["x"].abs()
    assert answers(miss.iloc[first], review.iloc[second]) == answers(miss.values, review.values)
    costs, moved = CostMatrix([[0, 1], [5, 0]]), table.iloc[first]
    assert costs.mean_cost(table["y"], moved["x"] > 0, moved["w"]) == costs.mean_cost(
        table["y"], table["x"] > 0, table["w"]
    )
    assert CostMatrix.balanced(table["y"], moved["w"]) == CostMatrix.balanced(
        table["y"], table["w"]
    )


def test_an_index_that_could_mean_either_is_refused_and_an_unrelated_one_is_ignored():
    plain, repeating = labelled(pd.RangeIndex(12)), labelled(pd.Index(list("aabbccddeeff")))
    for x, y in ((plain, plain[::-1]), (plain[::-1], plain), (repeating, repeating[::-1])):
        with pytest.raises(InputError, match=r"index of y .* \.loc\[x.index\]"):
            Chunk.of(x[["x"]], y["y"])
    found = Chunk.of(plain[["x"]], repeating["y"])
    np.testing.assert_array_equal(found.labels, repeating["y"])


def test_decide_and_the_report_follow_the_index_of_costs(fitted, table):
    frame = table[0].rename(index=str)
    miss = frame["amount"].sort_values()

    def costs(miss):
        cheap = {"ok": {"watch": 1, "fraud": 1}, "watch": {"ok": 1, "fraud": 1}}
        return cheap | {"fraud": {"ok": miss, "watch": miss}}

    wanted = costs(frame["amount"].to_numpy())
    np.testing.assert_array_equal(fitted.decide(frame, costs(miss)), fitted.decide(frame, wanted))
    with pytest.raises(InputError, match="index of a cost"):
        fitted.decide(table[0], costs(table[0]["amount"].sort_values()))
    found, plain = (
        validate(LogisticRegression(), frame[["age"]] / 50, table[1], costs=own, baseline=False)
        for own in (costs(miss), wanted)
    )
    pd.testing.assert_frame_equal(found.summary, plain.summary)


def test_the_estimators_follow_the_index_of_labels():
    x, y = blobs()
    x = pd.DataFrame(x).add_prefix("x").rename(index=str)
    moved = pd.Series(y, x.index, name="y").sort_values()
    assert CSVAEClassifier(random_state=0, **SMALL).fit(x, moved).score(x, moved) > 0.75
    words = np.array(["fine", "fraud"])[y]
    respelt = np.where(np.arange(len(y)) % 20, words, np.char.upper(words))
    classifier = CSVAEClassifier(random_state=0, **SMALL).fit(x, respelt)
    assert classifier.score(x, respelt) == classifier.score(x, words)
    labels = CSVAESampler(random_state=0, **SMALL).fit_resample(x, moved)[1]
    np.testing.assert_array_equal(labels[: len(y)], y)
