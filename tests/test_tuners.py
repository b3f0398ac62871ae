"""Keras Tuner's own tuners and oracles, with our hypermodels and `WaveTuner`."""

from typing import ClassVar

import keras
import keras_tuner
import numpy as np
import pytest
from keras_tuner import oracles

from keras_csvae import InputError, tuning
from keras_csvae.tuning.trials import TrialRunner
from tests.helpers import COSTS, SMALL, mixed_table

KINDS = ["RandomSearch", "BayesianOptimization", "Hyperband", "GridSearch"]


def wave_tuner(directory, kind="RandomSearch", trials=4, tuner=tuning.WaveTuner, **options):
    hypermodel = tuning.CSVAEHyperModel(COSTS, objective=options.pop("objective", None), **SMALL)
    budget = {"max_epochs": 2, "factor": 2} if kind == "Hyperband" else {"max_trials": trials}
    oracle = getattr(oracles, f"{kind}Oracle")(hypermodel.objective, **budget)
    return tuner(oracle, hypermodel, cv=2, wave_size=2, directory=directory, **options)


@pytest.mark.parametrize(
    ("kind", "hypermodel"),
    [
        *((kind, tuning.CSVAEHyperModel) for kind in KINDS),
        ("Hyperband", tuning.SDAEHyperModel),  # It also goes on from a saved, pretrained model.
    ],
)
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
    with pytest.raises(InputError, match="another kind of tuner"):
        wave_tuner(tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_a_killed_tuner_reloads_goes_on_and_keeps_its_best_model(
    tmp_path, table, kind, runs, capsys, monkeypatch
):
    def dying(self, units, bars):
        if len(runs) >= 2:
            raise KeyboardInterrupt
        return run(self, units, bars)

    run = TrialRunner.run
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrialRunner, "run", dying)
        wave_tuner(tmp_path, kind).search(*table, verbose=False)
    (tmp_path / "untitled_project" / "oracle.json").write_text("")
    tuner = wave_tuner(tmp_path, kind)
    begun = tuner.trials_frame()
    assert (begun["status"] == "completed").sum() == 2
    tuner.search(*table, verbose=False)
    trials, [best] = tuner.trials_frame(), tuner.get_best_models()
    assert trials["psi"][: len(begun)].equals(begun["psi"])
    assert (trials["status"] == "completed").all()
    assert len(trials) == len(runs) >= 4
    assert best.settings.psi == tuner.get_best_hyperparameters()[0]["psi"]

    reloaded = wave_tuner(tmp_path, kind)
    assert reloaded.trials_frame().equals(trials)
    reloaded.results_summary(1)
    assert f"Score: {trials['cost'].min()}" in capsys.readouterr().out
    np.testing.assert_array_equal(
        reloaded.get_best_models()[0].predict(table[0]), best.predict(table[0])
    )
    with pytest.raises(InputError, match="no saved model"):
        reloaded.get_best_models(2)
    reloaded.search(*table, verbose=False)
    assert len(runs) == len(trials)


def test_a_reloaded_tuner_is_extended_ranks_by_its_own_objective_or_is_overwritten(
    tmp_path, table, runs
):
    wave_tuner(tmp_path, "GridSearch", 2).search(*table, verbose=False)
    longer = wave_tuner(tmp_path, "GridSearch", 3, objective="macro_f1")
    longer.search(*table, verbose=False)
    assert len(runs) == 3
    assert longer.oracle.get_best_trials()[0].score == longer.trials_frame()["macro_f1"].max()
    with pytest.raises(InputError, match="other settings"):
        longer.search(*table, epochs=1, verbose=False)
    with pytest.raises(InputError, match="No trial has completed"):
        wave_tuner(tmp_path, overwrite=True).get_best_hyperparameters()


class Watcher(keras.callbacks.Callback):
    fits: ClassVar[list] = []

    def on_train_begin(self, logs=None):
        self.fits.append((self.model.record.rows, epochs := []))
        self.epochs = epochs

    def on_epoch_end(self, epoch, logs=None):
        self.epochs.append(logs["val_cost"])


class Hooked(tuning.WaveTuner):
    events: ClassVar[list] = []

    def on_search_begin(self):
        self.events.append("begin")

    def on_trial_begin(self, trial):
        self.events.append(f"+{trial.trial_id}")

    def on_trial_end(self, trial):
        super().on_trial_end(trial)
        self.events.append(f"-{trial.trial_id}")

    def on_search_end(self):
        self.events.append("end")


def test_every_fit_gets_the_callbacks_and_validates_on_its_own_training_rows(tmp_path, table):
    stop = keras.callbacks.EarlyStopping("val_cost", min_delta=100, patience=1, mode="min")
    board = keras.callbacks.TensorBoard(str(tmp_path / "logs"), write_graph=False)
    tuner = wave_tuner(tmp_path, trials=1, tuner=Hooked)
    tuner.search(*table, epochs=9, callbacks=[stop, Watcher(), board], verbose=False)
    rows, epochs = zip(*Watcher.fits, strict=True)
    assert rows == pytest.approx([240, 240, 480], abs=2)
    assert list(map(len, epochs)) == [2, 2, 2]
    assert Hooked.events == ["begin", "+0", "-0", "end"]
    logs = sorted(path.name for path in (tmp_path / "logs" / "0").iterdir())
    assert logs == ["all_rows", "fold0", "fold1"]
    with pytest.raises(InputError, match="not on validation_data"):
        tuner.search(*table, validation_data=table)
