from functools import partial
from typing import ClassVar

import keras
import keras_tuner
import numpy as np
import pandas as pd
import pytest
from imblearn.pipeline import Pipeline as ResamplingPipeline
from imblearn.under_sampling import RandomUnderSampler
from keras_tuner import oracles
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

from csvae_core.tasks import Workers
from keras_csvae import (
    CostMatrix,
    CSVAEClassifier,
    DataWarning,
    DivergedError,
    InputError,
    LabelledFile,
    SMOTESDAEClassifier,
    cross_validate,
    tuning,
)
from keras_csvae.engine import backend
from keras_csvae.evaluation.inputs import labelled
from keras_csvae.evaluation.splits import Experiment
from keras_csvae.tuning.fit_options import FitOptions
from keras_csvae.tuning.journal import Journal, _spelt
from keras_csvae.tuning.searching import choose
from keras_csvae.tuning.trials import TrialRunner
from tests.helpers import COSTS, ROOT, SMALL, blobs, mixed_table


def search(*data, estimator=None, **options):
    estimator = estimator or CSVAEClassifier(COSTS, random_state=0, **SMALL)
    return tuning.search(
        estimator,
        *data or mixed_table(),
        **{"max_trials": 5, "cv": 2, "verbose": False, "refit": False} | options,
    )


def test_a_trial_in_a_wave_scores_what_it_scores_alone(table):
    trials = search(wave_size=5, prune=False).trials
    for trial in (0, 3):
        values = {} if trial == 0 else trials.loc[trial, ["alpha", "psi"]].to_dict()
        alone = cross_validate(
            CSVAEClassifier(COSTS, random_state=0, **SMALL | values), *table, cv=2, baseline=False
        )
        assert trials.loc[trial, "log_loss"] == pytest.approx(
            alone.summary.loc["model", "log_loss"], abs=1e-4
        )
    assert trials["log_loss"].nunique() == 5


def test_equal_predictions_score_equally_whatever_alpha_and_psi(table):
    hypermodel, experiment = tuning.CSVAEHyperModel(COSTS), Experiment(*table)
    probabilities = np.random.default_rng(0).dirichlet([1, 1, 1], 600)
    judge = hypermodel.judge(experiment, [experiment.whole()])
    mild, steep = (
        judge.outcomes(probabilities, hypermodel.rule(estimator))
        for estimator in (CSVAEClassifier(COSTS, alpha=a, psi=a) for a in (1, 25))
    )
    assert hypermodel.metrics(mild, hypermodel.objective) == hypermodel.metrics(
        steep, hypermodel.objective
    )
    with pytest.raises(InputError, match="alpha and psi rescale it"):
        tuning.WaveTuner(oracles.RandomSearchOracle("val_loss"), hypermodel)


def test_a_search_returns_a_fitted_winner_a_frame_and_a_plot(table, tmp_path):
    result = search(refit=True)
    assert result.trials.loc[0, ["alpha", "psi", "cost"]].tolist() == [
        1.2,
        1.0,
        pytest.approx(result.default_score),
    ]
    assert result.best_estimator.members == 2 * result.trials["chosen"].sum()
    assert COSTS.mean_cost(table[1], result.best_estimator.predict(table[0])) < 0.5
    result.plot(tmp_path / "search.png")
    assert (tmp_path / "search.png").read_bytes().startswith(b"\x89PNG")


def test_the_winners_score_is_not_the_one_it_was_picked_on(monkeypatch):
    monkeypatch.setattr(tuning.searching, "choose", lambda scores, *_: [scores[:, 0].argmin()])
    estimator = CSVAEClassifier(random_state=0, **SMALL)
    gaps = []
    for seed in range(3):  # The two are equal where one trial happens to win without every fold.
        data = blobs(300, gap=0, seed=seed)
        result = search(*data, estimator=estimator, max_trials=20, cv=4, average=1)
        gaps.append(result.best_score - result.trials.query("chosen")["cost"].item())
    assert sum(gaps) > 0


def test_the_defaults_give_way_only_to_a_clear_gain():
    noisy = np.array([[0.5, 0.3, 0.4], [0.3, 0.4, 0.4], [0.9, 0.9, 0.9]])
    assert choose(np.c_[noisy.mean(axis=1), [3, 2, 1]], noisy, True, 1) == [0]
    assert choose(np.c_[noisy.mean(axis=1), [3, 2, 1]], noisy, True, 4) == [0, 1]
    clear = np.array([[0.5, 0.51, 0.5], [0.3, 0.3, 0.31]])
    assert choose(np.c_[clear.mean(axis=1), [1, 2]], clear, True, 4) == [1]


def test_more_trials_build_no_models_and_compile_nothing(monkeypatch):
    search(max_trials=2)
    built, build = [], CSVAEClassifier.MODEL.build_head
    monkeypatch.setattr(
        CSVAEClassifier.MODEL, "build_head", lambda *given: built.append(build(*given))
    )
    monkeypatch.setattr(backend, "_trace", lambda *_: pytest.fail("traced again"))
    assert len(search(max_trials=8).trials) == 8
    assert len(built) == 2  # One for each fold.


def test_a_killed_search_does_only_the_rest_and_refuses_other_work(
    tmp_path, table, runs, monkeypatch
):
    def dying(self, units, bars):
        if len(runs) == 2:
            raise KeyboardInterrupt
        return run(self, units, bars)

    run = TrialRunner.run
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrialRunner, "run", dying)
        search(directory=tmp_path, wave_size=1)
    (tmp_path / "oracle.json").write_text("")
    assert (search(directory=tmp_path).trials["status"] == "completed").sum() == len(runs) == 5
    for options, what in [
        ({"estimator": CSVAEClassifier("equal", random_state=0, **SMALL)}, "costs"),
        ({"space": ["psi"]}, "search space"),
        ({"cv": 3}, "folds"),
    ]:
        with pytest.raises(InputError, match=f"other {what}"):
            search(directory=tmp_path, **options)
    with pytest.raises(InputError, match="other data"):
        search(table[0].assign(age=table[0]["age"] + 1), table[1], directory=tmp_path)


def test_a_diverged_trial_harms_no_other_and_all_failing_is_said():
    trials = search(space={"learning_rate": [1e20, 0.02]}, wave_size=3).trials
    assert trials["status"].tolist() == ["completed", "failed"]
    assert trials.loc[0, "log_loss"] == search(max_trials=1).trials.loc[0, "log_loss"]
    with pytest.raises(DivergedError, match="All 5 trials diverged"):
        search(estimator=CSVAEClassifier(**SMALL | {"learning_rate": 1e20}))


def test_a_hopeless_trial_stops_early_and_unlike_shapes_share_a_search():
    estimator = CSVAEClassifier(COSTS, random_state=0, **SMALL | {"epochs": 16})
    trials = search(
        estimator=estimator, space={"learning_rate": [0.02, 1e-7], "encoder": [(16,), (8,)]}
    ).trials
    assert (trials["status"] == "pruned").tolist() == (trials["learning_rate"] < 1e-3).tolist()
    assert trials["log_loss"].nunique() == 4


def test_smotes_rate_and_k_can_be_searched():
    estimator = SMOTESDAEClassifier(COSTS, random_state=0, pretrain_epochs=1, **SMALL)
    trials = search(
        estimator=estimator, space={"smote_rate": [0.5, 2.0], "k_neighbors": [1, 9]}
    ).trials
    assert trials["log_loss"].nunique() == 5


@pytest.mark.parametrize("learn", ["values", "levels"])
def test_learning_the_costs_improves_on_a_poor_guess(learn):
    guess = CostMatrix.from_levels({0: "low", 1: "high"}, alpha=30)
    estimator = CSVAEClassifier(guess, random_state=0, **SMALL)
    result = search(
        *blobs(800), estimator=estimator, learn_costs=learn, space=[], max_trials=8, cv=3
    )
    assert result.best_score > result.default_score + 0.1
    assert result.best_params["costs"].values[1, 0] < 30


def test_the_chiefs_variables_get_one_line_that_points_to_the_changelog(monkeypatch):
    monkeypatch.setenv("KERASTUNER_ORACLE_IP", "127.0.0.1")
    hypermodel = tuning.CSVAEHyperModel()
    for call in (search, lambda: tuning.WaveTuner(oracles.RandomSearchOracle(), hypermodel)):
        with pytest.raises(InputError, match=r"\A.*CHANGELOG.md.*\Z"):
            call()
    assert "KERASTUNER_" in (ROOT / "CHANGELOG.md").read_text("utf-8")


def test_no_private_part_of_keras_tuner_is_imported():
    sources = [path.read_text("utf-8") for path in (ROOT / "keras_csvae").rglob("*.py")]
    assert any("import keras_tuner" in source for source in sources)
    assert not any("keras_tuner.src" in source for source in sources)


def test_keras_tuners_oracles_choose_the_trials_of_a_search(tmp_path, runs):
    assert type(search(max_trials=3).tuner.oracle) is oracles.RandomSearchOracle
    runs.clear()
    grid = search(space={"psi": [1.0, 2.0], "alpha": [1.0, 2.0]}, directory=tmp_path)
    assert type(grid.tuner.oracle) is oracles.GridSearchOracle
    assert len(grid.trials.drop_duplicates(["alpha", "psi"])) == len(runs) == 5  # None in vain.
    covered = search(space={"alpha": [3.0, 1.2, 5.0]}, max_trials=3)
    assert covered.trials["alpha"].tolist() == [1.2, 3.0, 5.0]
    assert covered.default_score == covered.trials["cost"][0]
    assert len(search(max_trials=1).trials) == 1
    own = oracles.BayesianOptimizationOracle(
        keras_tuner.Objective("val_log_loss", "min"), max_trials=3, num_initial_points=2, seed=1
    )
    result = search(oracle=own, wave_size=2)
    assert (result.objective, len(result.trials), own.trials) == ("log_loss", 4, {})
    with pytest.raises(InputError, match="objective is 'log_loss'"):
        search(oracle=own, objective="cost")
    with pytest.raises(InputError, match="'bayesian', not 'halton'"):
        search(oracle="halton")


def test_a_longer_search_extends_a_shorter_one(tmp_path, runs):
    short, long = (search(directory=tmp_path, max_trials=count).trials for count in (3, 5))
    assert long.drop(columns="chosen")[:3].equals(short.drop(columns="chosen"))
    assert len(runs) == 5
    next(tmp_path.glob("results/*.npz")).write_bytes(b"")
    with pytest.raises(InputError, match=r"npz is damaged"):
        search(directory=tmp_path)


class Remembering(TransformerMixin, BaseEstimator):
    seen: ClassVar[list] = []

    def __init__(self, dropped="score"):
        self.dropped = dropped

    def fit(self, X, y=None):
        self.seen.append(set(X.index))
        self.is_fitted_ = True
        return self

    def transform(self, X):
        return X.drop(columns=self.dropped)


def test_a_pipelines_steps_are_fitted_once_a_fold_on_its_training_rows(table):
    final = CSVAEClassifier(COSTS, random_state=0, **SMALL)
    pipeline = Pipeline([("drop", Remembering()), ("model", final)])
    Remembering.seen.clear()
    result = search(estimator=pipeline, space=["model__alpha", "psi"], refit=True)
    first, second, whole = Remembering.seen
    assert not first & second
    assert first | second == whole
    plain = search(table[0].drop(columns="score"), table[1])
    pd.testing.assert_frame_equal(result.trials, plain.trials)
    assert isinstance(result.best_estimator, Pipeline)
    assert result.best_params == {f"model__{k}": v for k, v in plain.best_params.items()}
    assert COSTS.mean_cost(table[1], result.best_estimator.predict(table[0])) < 1
    assert not hasattr(final, "model_")


def test_a_pipelines_own_settings_are_searched_and_guard_its_directory(tmp_path, table):
    def pipeline(dropped):
        steps = [("drop", Remembering(dropped)), ("fewer", RandomUnderSampler(random_state=0))]
        return ResamplingPipeline([*steps, ("model", CSVAEClassifier(random_state=0, **SMALL))])

    space = {"drop__dropped": ["score", "age"]}
    trials = search(estimator=pipeline("score"), space=space, directory=tmp_path).trials
    alone = cross_validate(pipeline("age"), *table, cv=2, baseline=False)
    assert trials["drop__dropped"].tolist() == ["score", "age"]
    assert trials["log_loss"][1] == pytest.approx(alone.summary.loc["model", "log_loss"], abs=1e-3)
    with pytest.raises(InputError, match="other pipeline steps"):
        search(estimator=pipeline("age"), space=space, directory=tmp_path)
    with pytest.raises(InputError, match="not 'drop__kept'"):
        search(estimator=pipeline("age"), space={"drop__kept": [1]})
    with pytest.raises(InputError, match="through a pipeline's sampler"):
        search(estimator=pipeline("age"), sample_weight=np.ones(600))
    with pytest.raises(InputError, match="ends in one, not Remembering"):
        search(estimator=pipeline("age")[:1])


def test_files_are_searched_and_validated_as_their_table_is(tmp_path, table):
    X, y = table
    shops = np.arange(len(X)) // 10
    whole = X.assign(label=y, shop=shops)
    for number, start in enumerate((0, 300)):
        whole[start : start + 300].to_parquet(tmp_path / f"part-{number}.parquet", index=False)
    expected = search(X, y, groups=shops.astype(str), max_trials=2).trials
    for files in [(tmp_path, "label"), (LabelledFile(tmp_path / "*.parquet", "label"),)]:
        found = search(*files, groups="shop", max_trials=2).trials
        pd.testing.assert_frame_equal(found, expected)
    estimator = CSVAEClassifier(COSTS, random_state=0, **SMALL)
    report = cross_validate(estimator, tmp_path, "label", groups="shop", cv=2, baseline=False)
    assert report.summary.loc["model", "cost"] == pytest.approx(expected["cost"][0])
    with pytest.raises(InputError, match="y is missing"):
        search(tmp_path)


def test_a_trial_is_pruned_the_same_whenever_the_first_one_ends(monkeypatch):
    estimator = CSVAEClassifier(COSTS, random_state=0, **SMALL | {"epochs": 16})
    options = {"estimator": estimator, "space": {"learning_rate": [0.02, 1e-7]}}
    together = search(**options, wave_size=3).trials
    run = Workers.run
    monkeypatch.setattr(Workers, "run", lambda self, calls: run(self, list(calls)[::-1]))
    backwards = search(**options, wave_size=1).trials
    assert together["status"].tolist() == ["completed", "pruned"]
    pd.testing.assert_frame_equal(backwards, together, atol=1e-6)


def test_a_pruned_trial_is_trained_again_once_pruning_is_off(tmp_path, runs):
    estimator = CSVAEClassifier(COSTS, random_state=0, **SMALL | {"epochs": 16})
    options = {"estimator": estimator, "space": {"learning_rate": [1e-7]}, "directory": tmp_path}
    for prune, status, trained in [
        (True, "pruned", 2),
        (True, "pruned", 2),
        (False, "completed", 3),
    ]:
        assert search(**options, prune=prune).trials["status"][1] == status
        assert len(runs) == trained


def test_a_list_of_candidates_is_trained_as_it_is_written(runs):
    def among(*candidates):
        oracle = tuning.CandidateOracle(tuning.CSVAEHyperModel().objective, candidates)
        return search(space={"psi": [1.0, 2.0]}, oracle=oracle).trials

    assert among({"psi": 7.0})["psi"].tolist() == [run.psi for run in runs] == [1, 7]
    with pytest.raises(InputError, match="'alpha', which is not searched"):
        among({"alpha": 2.0})


def test_functions_that_differ_in_what_they_captured_are_different_settings():
    def choosing(name):
        return lambda X: X[name]

    functions = [choosing("a"), choosing("b"), lambda X, n=1: X[n], lambda X, n=2: X[n]]
    functions += [partial(np.round, decimals=1), partial(np.round, decimals=2)]
    assert len({_spelt(FunctionTransformer(function)) for function in functions}) == 6
    assert _spelt(choosing("a")) == _spelt(choosing("a"))
    schedules = [keras.callbacks.LearningRateScheduler(choosing(name)) for name in "ab"]
    logs = [keras.callbacks.CSVLogger(name) for name in "ab"]
    assert len({_spelt(FitOptions(callbacks=[own]).described()) for own in schedules + logs}) == 3


@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}])
def test_other_estimators_get_a_text_files_cells_in_their_types(tmp_path, table, style):
    X, y = table
    X = X.assign(opened=pd.Timestamp("2024-01-31 08:30") + pd.to_timedelta(X["age"], "D"), one=1)
    X.assign(label=y).to_csv(tmp_path / "claims.csv", index=False, **style)
    found = labelled(tmp_path / "claims.csv", "label", readers=[Remembering()]).X
    pd.testing.assert_frame_equal(found.reset_index(drop=True), X, check_dtype=False)
    numbers = make_column_transformer(
        (SimpleImputer(), make_column_selector(dtype_include="number"))
    )
    pipeline = make_pipeline(numbers, GaussianNB())
    from_file, from_frame = (
        cross_validate(pipeline, *data, cv=2, baseline=False).summary
        for data in [(tmp_path / "claims.csv", "label"), (X, y)]
    )
    pd.testing.assert_frame_equal(from_file, from_frame)


def test_a_warning_about_the_data_comes_once_and_before_the_search_ends(table, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Journal, "__setitem__", interrupted)
    with pytest.warns(DataWarning, match="verdict") as said, pytest.raises(KeyboardInterrupt):
        search(table[0].assign(verdict=table[1]), table[1])
    messages = [str(w.message) for w in said if w.category is DataWarning]
    assert len(messages) == len(set(messages))
