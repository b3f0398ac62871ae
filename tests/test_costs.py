import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score

from keras_csvae import CostMatrix, InputError, preview_costs
from tests.helpers import COSTS


def test_two_classes_flip_at_the_cost_ratio():
    assert CostMatrix([[0, 1], [4, 0]]).decide([[0.9, 0.1], [0.7, 0.3]]).tolist() == [0, 1]


def test_three_classes_take_the_least_expected_cost():
    costs = CostMatrix([[0, 1, 1], [2, 0, 1], [20, 5, 0]])
    np.testing.assert_allclose(costs.expected([[0.7, 0.2, 0.1]]), [[2.4, 1.2, 0.9]])
    assert costs.decide([[0.7, 0.2, 0.1]]).tolist() == [2]


@given(st.permutations(range(3)), st.permutations(range(3)))
def test_the_order_classes_are_listed_in_does_not_matter(rows, columns):
    frame = COSTS.to_frame()
    assert CostMatrix(frame.iloc[rows, columns]) == COSTS
    assert CostMatrix(frame.iloc[rows, rows].to_numpy(), classes=list(frame.index[rows])) == COSTS


@given(st.floats(1e-6, 1e6), st.integers(0, 1000))
def test_the_scale_of_costs_changes_no_decision_or_level(scale, seed):
    probabilities = np.random.default_rng(seed).dirichlet([1, 1, 1], 50)
    scaled = CostMatrix(COSTS.to_frame() * scale)
    assert (scaled.decide(probabilities) == COSTS.decide(probabilities)).all()
    np.testing.assert_allclose(scaled.levels, COSTS.levels, atol=1e-9)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([[0, 1, 2], [1, 0, 2]], r"square.*\(2, 3\)"),
        ([[0, np.nan], [1, 0]], "true 0 predicted as 1 is nan"),
        ([[np.nan, 1], [1, 0]], "true 0 predicted as 0 is nan"),
        ({"a": {"b": 1}, "b": {}}, "true 'b' predicted as 'a' is missing"),
        (
            {"a": {"b": 1, "c": 1}, "b": {"a": 1}},
            "rows are 'a', 'b'; the columns are 'a', 'b', 'c'",
        ),
        ({"a": {"b": "high"}, "b": {"a": "low"}}, "from_levels"),
        (pd.DataFrame([[0, 1], [1, 0]], ["a", "a"], ["a", "b"]), "'a' twice"),
    ],
)
def test_a_faulty_matrix_is_refused_with_the_fault(values, message):
    with pytest.raises(InputError, match=message):
        CostMatrix(values)


def test_unknown_and_missing_classes_are_both_named():
    with pytest.raises(InputError, match="leave out class 'late' and name 'watch'"):
        COSTS.for_classes(["ok", "fraud", "late"])


def test_levels_are_priced_as_in_the_paper():
    costs = CostMatrix.from_levels({"RMG": "low", "BMG": "High", "CRA": "medium"}, alpha=25, low=15)
    assert costs.values.tolist() == [[0, 9375, 9375], [375, 0, 375], [15, 15, 0]]
    assert costs.levels.tolist() == [[0, 2, 2], [1, 0, 1], [0, 0, 0]]


def test_numeric_costs_spread_their_logarithms_over_the_levels():
    costs = CostMatrix([[0, 1, 1], [10, 0, 10], [100, 100, 0]])
    np.testing.assert_allclose(costs.levels.max(axis=1), [0, 1, 2])


def test_balanced_cost_is_one_minus_balanced_accuracy():
    random = np.random.default_rng(0)
    truth, answers = random.choice(list("bac"), (2, 300), p=[0.8, 0.15, 0.05])
    cost = CostMatrix.balanced(truth).mean_cost(truth, answers)
    assert cost == pytest.approx(1 - balanced_accuracy_score(truth, answers))


@pytest.mark.parametrize(
    "text",
    [
        ",no,yes\nno,0,1.5\nyes,4,0\n",
        "yes,no,remarks,true\n1.5,0,checked,no\n0,4,,yes\n",
        "true;yes;no\r\nyes;-;4\r\nno;1,5;\r\n",
        "Costs in euros,,\n\ntrue, NO , Yes\nno,0,€1.50\nyes,€4.00,0\n",
    ],
)
def test_a_costs_file_reads_however_it_was_typed(tmp_path, text):
    (tmp_path / "costs.csv").write_text(text, encoding="utf-8", newline="")
    assert CostMatrix.from_file(tmp_path / "costs.csv") == CostMatrix(
        [[0, 1.5], [4, 0]], classes=["no", "yes"]
    )


def test_a_file_can_hold_the_papers_table_one(tmp_path):
    (tmp_path / "c.csv").write_text(
        ",BMG,CRA,RMG\nBMG,1,High,High\nCRA,Medium,1,Medium\nRMG,Low,Low,1\n"
    )
    assert CostMatrix.from_file(tmp_path / "c.csv", alpha=3).values.tolist() == [
        [0, 9, 9],
        [3, 0, 3],
        [1, 1, 0],
    ]


def test_class_names_from_a_file_match_integer_labels_in_numeric_order(tmp_path):
    (tmp_path / "c.csv").write_text(",10,2\n10,0,7\n2,1,0\n")
    assert CostMatrix.from_file(tmp_path / "c.csv").values.tolist() == [
        [0, 1],
        [7, 0],
    ]


def test_the_preview_shows_thresholds_and_answers_that_are_never_given():
    costs = CostMatrix.from_levels({"BMG": "high", "CRA": "medium", "RMG": "low"}, alpha=25, low=15)
    preview = preview_costs(costs, ["RMG"] * 6 + ["CRA"] * 3 + ["BMG"])
    assert preview.loc["RMG", "possible_from"] > 0.95
    assert preview.loc["RMG", "certain_from"] == pytest.approx(9375 / 9390)
    assert preview["constant_cost"].idxmin() == "BMG"
    assert preview_costs([[0, 1], [-1, 0]]).loc[1].isna().all()
