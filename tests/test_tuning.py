import os
import socket
import subprocess
import sys
import time

import keras_tuner
import numpy as np
import pytest
from keras_tuner import oracles

from keras_csvae import (
    CostMatrix,
    CSVAEClassifier,
    DivergedError,
    InputError,
    SMOTESDAEClassifier,
    cross_validate,
    tuning,
)
from keras_csvae.engine import backend
from keras_csvae.evaluation.splits import Experiment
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


@pytest.fixture
def runs(monkeypatch):
    """The estimators that were really trained."""
    seen, run = [], TrialRunner.run
    monkeypatch.setattr(
        TrialRunner,
        "run",
        lambda self, estimators: (seen.extend(estimators), run(self, estimators))[1],
    )
    return seen


@pytest.mark.parametrize(
    "kind", ["RandomSearch", "BayesianOptimization", "Hyperband", "GridSearch"]
)
@pytest.mark.parametrize("hypermodel", [tuning.CSVAEHyperModel, tuning.SDAEHyperModel])
def test_the_stock_tuners_work(tmp_path, table, kind, hypermodel):
    hypermodel = hypermodel(COSTS, **SMALL)
    budget = {"max_epochs": 2, "factor": 2} if kind == "Hyperband" else {"max_trials": 2}
    tuner = getattr(keras_tuner, kind)(
        hypermodel, objective=hypermodel.objective, directory=tmp_path, **budget
    )
    frame, labels = mixed_table(200, seed=1)
    tuner.search(*table, validation_data=(frame, labels), verbose=0)
    assert {trial.status for trial in tuner.oracle.trials.values()} == {"COMPLETED"}
    [model], [best] = tuner.get_best_models(), tuner.oracle.get_best_trials()
    assert COSTS.mean_cost(labels, model.decide(frame)) == pytest.approx(best.score)


@pytest.mark.parametrize(
    "kind", ["RandomSearch", "BayesianOptimization", "Hyperband", "GridSearch"]
)
def test_the_wave_tuner_takes_waves_from_any_oracle_and_resumes(
    tmp_path, table, kind, runs, capsys
):
    def run():
        hypermodel = tuning.CSVAEHyperModel(COSTS, **SMALL)
        budget = {"max_epochs": 2, "factor": 2} if kind == "Hyperband" else {"max_trials": 4}
        oracle = getattr(oracles, f"{kind}Oracle")(hypermodel.objective, **budget)
        tuner = tuning.WaveTuner(oracle, hypermodel, cv=2, wave_size=2, directory=tmp_path)
        tuner.search(*table, verbose=False)
        return tuner

    first, trained = run().trials_frame(), len(runs)
    tuner = run()
    assert len(runs) == trained >= 4
    assert tuner.trials_frame().equals(first)
    tuner.results_summary(1)
    assert f"Score: {first['cost'].min()}" in capsys.readouterr().out
    assert tuner.get_best_models()[0].settings.psi == tuner.get_best_hyperparameters()[0]["psi"]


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
    def dying(self, estimators):
        if len(runs) == 2:
            raise KeyboardInterrupt
        return run(self, estimators)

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
    assert trials["status"].tolist() == ["completed", "failed", "completed"]
    assert trials.loc[2, "log_loss"] == pytest.approx(trials.loc[0, "log_loss"], abs=1e-5)
    with pytest.raises(DivergedError, match="All 5 trials diverged"):
        search(estimator=CSVAEClassifier(**SMALL | {"learning_rate": 1e20}))


def test_a_hopeless_trial_stops_early_and_unlike_shapes_share_a_search():
    estimator = CSVAEClassifier(COSTS, random_state=0, **SMALL | {"epochs": 16})
    trials = search(
        estimator=estimator, space={"learning_rate": [0.02, 1e-7], "encoder": [(16,), (8,)]}
    ).trials
    assert (trials["status"] == "pruned").tolist() == (trials["learning_rate"] < 1e-3).tolist()
    assert trials.loc[1, "log_loss"] != trials.loc[2, "log_loss"]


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


WORKER = """
import os, sys
from keras_csvae import CSVAEClassifier, tuning
from keras_csvae.tuning.trials import TrialRunner
from tests.helpers import SMALL, blobs
if os.environ["KERASTUNER_TUNER_ID"] == "doomed":
    TrialRunner.run = lambda *_: os._exit(9)  # Dies holding two trials.
if os.environ["KERASTUNER_TUNER_ID"] == "chief":
    TrialRunner.run = lambda *_: sys.exit("the workers should have done this")
    tuning.cluster.Chief.is_alone = False
estimator = CSVAEClassifier(random_state=0, **SMALL)
options = dict(max_trials=5, cv=2, directory=sys.argv[1], wave_size=2, lease=6, refit=False)
result = tuning.search(estimator, *blobs(), **options)
print(len(result.trials) and (result.trials["status"] == "completed").sum())
"""


@pytest.fixture
def cluster_env():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return {
            "KERASTUNER_ORACLE_IP": "127.0.0.1",
            "KERASTUNER_ORACLE_PORT": str(probe.getsockname()[1]),
        }


def test_a_workers_death_loses_no_trial(tmp_path, cluster_env):
    def start(name):
        env = os.environ | cluster_env | {"KERASTUNER_TUNER_ID": name, "PYTHONPATH": str(ROOT)}
        processes.append(
            subprocess.Popen(
                [sys.executable, "-c", WORKER, tmp_path], env=env, stdout=subprocess.PIPE, text=True
            )
        )
        return processes[-1]

    processes = []
    try:
        chief = start("chief")
        while not (tmp_path / "search.json").exists() and chief.poll() is None:
            time.sleep(0.2)
        assert start("doomed").wait(200) == 9
        assert start("worker").wait(200) == 0
        assert chief.communicate(timeout=200)[0].strip() == "5"
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def test_a_chief_with_no_workers_does_the_trials_and_a_worker_with_no_chief_gives_up(
    tmp_path, cluster_env, monkeypatch
):
    for name, value in (cluster_env | {"KERASTUNER_TUNER_ID": "chief"}).items():
        monkeypatch.setenv(name, value)
    assert (
        search(directory=tmp_path, lease=0.5, max_trials=2).trials["status"].tolist()
        == ["completed"] * 2
    )
    monkeypatch.setenv("KERASTUNER_TUNER_ID", "late")
    with pytest.raises(ConnectionError, match="chief does not answer"):
        search(directory=tmp_path, lease=0.5, max_trials=2)
