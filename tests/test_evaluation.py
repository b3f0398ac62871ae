import json
from html.parser import HTMLParser

import numpy as np
import pytest
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from keras_csvae import CostMatrix, CSVAEClassifier, InputError, cross_validate, score
from keras_csvae.evaluation.folds import Fold
from keras_csvae.evaluation.splits import Experiment
from tests.helpers import COSTS, SMALL, blobs, mixed_table

TWO = CostMatrix([[0, 1], [4, 0]])


class Given(ClassifierMixin, BaseEstimator):
    """Takes the first column as the probability of class 1."""

    classes_ = np.array([0, 1])

    def predict_proba(self, X):
        return np.column_stack([1 - X[:, 0], X[:, 0]])


@pytest.fixture(scope="module")
def report():
    return cross_validate(LogisticRegression(), *blobs(1000), costs=TWO)


def test_the_figures_are_scikit_learns_on_the_same_folds(report):
    x, y = blobs(1000)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    probabilities = cross_val_predict(LogisticRegression(), x, y, cv=folds, method="predict_proba")
    decisions, own = TWO.decide(probabilities), report.summary.loc["model"]
    np.testing.assert_allclose(report.predictions[["p_0", "p_1"]], probabilities, atol=1e-6)
    assert report.cost == pytest.approx(TWO.mean_cost(y, decisions))
    assert report.savings == pytest.approx(1 - report.cost / min(4 * y.mean(), 1 - y.mean()))
    assert own["auc"] == pytest.approx(metrics.roc_auc_score(y, probabilities[:, 1]))
    assert own["f_beta"] == pytest.approx(metrics.fbeta_score(y, decisions, beta=2))
    assert report.confusion.to_numpy().tolist() == metrics.confusion_matrix(y, decisions).tolist()
    assert report.confusion_cost.to_numpy().sum() == pytest.approx(1000 * report.cost)
    assert own["cost_low"] < report.cost < own["cost_high"]
    assert report.summary.index.tolist() == ["model", "boosted trees", "best constant"]
    assert json.loads(report.to_json())["summary"]["model"]["cost"] == pytest.approx(report.cost)
    assert "<table" in report._repr_html_()


def test_the_report_says_so_when_the_trees_win():
    x, _ = blobs(1000)
    found = cross_validate(LinearSVC(), x, (x[:, 2] * x[:, 3] > 0.5).astype(int))
    assert found.difference["low"] > 0
    assert "dearer than boosted trees" in str(found)


def test_our_folds_trained_together_match_separate_fits_and_never_see_their_test_rows(table):
    (frame, labels), classifier = table, CSVAEClassifier(COSTS, random_state=0, **SMALL)
    splits = list(StratifiedKFold(3).split(frame, labels))
    train, test = splits[0]
    wanted = classifier.fit(frame.iloc[train], labels[train]).predict_proba(frame.iloc[test[1:]])
    frame.loc[test[0], ["amount", "city"]] = [1e12, "Only here"]
    found = cross_validate(classifier, frame, labels, cv=splits, baseline=False)
    np.testing.assert_allclose(
        found.predictions.filter(like="p_").iloc[test[1:]], wanted, atol=2e-4
    )
    assert found.cost == pytest.approx(COSTS.mean_cost(labels, found.predictions["decision"]))


@pytest.mark.parametrize(
    "estimator",
    [CSVAEClassifier(random_state=0, **SMALL), LogisticRegression()],
    ids=["ours", "other"],
)
def test_tiny_classes_give_no_nan_and_are_named_as_deciding_the_result(estimator):
    x, y = blobs(104)[0], np.repeat(["common", "rare", "single"], [100, 3, 1])
    found = cross_validate(estimator, x + 9 * (y != "common")[:, None], y)
    assert np.isfinite(found.summary).all(axis=None)
    assert "'rare' (3), 'single' (1)" in found.notes[0]
    assert "A few rows decide this result" in found.notes[1]


@pytest.mark.parametrize("by", ["groups", "times"])
def test_groups_and_time_reach_the_outer_and_the_inner_splits(by):
    x, y = blobs(600)
    marks = x[:, 3] = np.random.default_rng(0).integers(40, size=600)
    experiment = Experiment(x, y, **{by: marks})
    for split in experiment.splits(3):
        assert set(marks[split.train]).isdisjoint(marks[split.test])
        assert by == "groups" or marks[split.train].max() < marks[split.test].min()
        feed = Fold.of(CSVAEClassifier(), experiment, split).job.feed
        block = feed.block(0)
        for own, held in zip(block.members, feed.folds.held_out, strict=True):
            held_marks = set(feed.folds.sample[held].numeric[:, 3])
            assert held_marks
            assert held_marks.isdisjoint(block.table["encoded_numeric"][own, 3])
    with pytest.raises(InputError, match=r"both sides|later than"):
        experiment.splits(KFold(3))


def test_repeats_do_not_count_as_more_rows():
    once, thrice = (
        cross_validate(LogisticRegression(), *blobs(), repeats=n, baseline=False) for n in (1, 3)
    )
    assert thrice.predictions["repeat"].value_counts().tolist() == [400] * 3
    assert thrice.confusion.to_numpy().sum() == pytest.approx(400)
    widths = [
        r.summary.loc["model", "cost_high"] - r.summary.loc["model", "cost_low"]
        for r in (once, thrice)
    ]
    assert widths[1] == pytest.approx(widths[0], rel=0.2)


def test_costs_per_row_decide_and_score():
    misses = np.array([2, 100, 2, 100])
    found = score(Given(), np.full((4, 1), 0.1), [1, 1, 0, 0], costs={0: {1: 1}, 1: {0: misses}})
    assert found.predictions["decision"].tolist() == [0, 1, 0, 1]
    assert found.predictions["cost"].tolist() == [2, 0, 0, 1]


def test_intervals_cover_a_known_cost():
    random, covered = np.random.default_rng(0), []
    for _ in range(120):
        risk = random.choice([0.02, 0.6], 300, p=[0.9, 0.1])
        own = score(
            Given(), risk[:, None], (random.random(300) < risk).astype(int), costs=TWO
        ).summary.loc["model"]
        covered.append(own["cost_low"] <= 0.9 * 0.02 * 4 + 0.1 * 0.4 <= own["cost_high"])
    assert 0.9 <= np.mean(covered) <= 0.99


@pytest.mark.parametrize("floor", [{"recall": 0.98}, {"precision": 0.9}, {"recall": 0.1}])
def test_a_floor_is_met_by_its_costs_at_its_price(report, floor):
    found, rows = report.floor(1, **floor), report.predictions
    decisions = found.costs.decide(rows[["p_0", "p_1"]].to_numpy())
    [(name, least)] = floor.items()
    assert getattr(metrics, f"{name}_score")(rows["true"], decisions) == pytest.approx(
        getattr(found, name)
    )
    assert getattr(found, name) >= least
    assert TWO.mean_cost(rows["true"], decisions) - report.cost == pytest.approx(found.price)
    assert (found.costs == TWO.for_classes([0, 1])) == (least == 0.1)


def test_the_what_if_curves_pass_through_the_reported_cost(report):
    assert report.cost_by_assumption().set_index("factor").loc[1, "decided again"] == pytest.approx(
        report.cost
    )
    capacity = report.cost_by_capacity(1)["cost"]
    assert (capacity.iloc[0], capacity.iloc[-1]) == pytest.approx(
        (4 * blobs(1000)[1].mean(), report.cost)
    )
    assert set(report.importance().index[:2]) == {0, 1}


def test_the_page_is_self_contained_and_users_text_stays_text(table, tmp_path):
    name, label = "</text><script>x</script>", "$\\bad{<i>&$"
    frame, labels = (
        table[0].rename(columns={"amount": name}),
        np.where(table[1] == "fraud", label, table[1].astype(object)),
    )
    cross_validate(CSVAEClassifier(random_state=0, **SMALL), frame, labels, cv=3).to_html(
        tmp_path / "r.html"
    )
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = (
        (lambda tag, attributes: tags.append((tag, dict(attributes)))),
        texts.append,
    )
    parser.feed((tmp_path / "r.html").read_text("utf-8"))
    names = [tag for tag, _ in tags]
    assert names.count("svg") == 6
    assert not {"script", "i", "img", "link"} & set(names)
    assert all(
        value.startswith("#")
        for _, given in tags
        for key, value in given.items()
        if key.endswith(("href", "src"))
    )
    assert name in texts
    assert label in texts


def test_a_fitted_model_is_scored_on_a_test_table(fitted):
    frame, labels = mixed_table(500, seed=2)
    assert score(fitted, frame, labels).cost == pytest.approx(
        COSTS.mean_cost(labels, fitted.decide(frame))
    )


def test_a_classifier_inside_a_pipeline_is_judged_by_its_own_costs():
    (x, y), steep = blobs(), CostMatrix([[0, 1], [50, 0]])
    pipeline = make_pipeline(StandardScaler(), CSVAEClassifier(steep, random_state=0, **SMALL)).fit(
        x, y
    )
    assert score(pipeline, x, y).cost == pytest.approx(steep.mean_cost(y, pipeline.predict(x)))


def test_repeats_deal_groups_of_unequal_size_anew():
    groups = np.repeat(np.arange(20), np.arange(20) + 10)
    splits = Experiment(*blobs(len(groups)), groups=groups).splits(2, repeats=3)
    assert len({tuple(split.test) for split in splits}) == 6
