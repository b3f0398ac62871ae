"""An oracle's state in one file, since Keras Tuner's own many files do not survive a kill."""

import json
from pathlib import Path

import keras_tuner
import numpy as np
from keras_tuner.engine.trial import Trial, TrialStatus

from csvae_core.errors import InputError
from csvae_core.files import write_text
from keras_csvae.tuning.journal import key_of
from keras_csvae.tuning.oracle import CandidateOracle

# The first keeps its place outside its state, and the second may have been given another list.
_REPLAYED = (keras_tuner.oracles.GridSearchOracle, CandidateOracle)


def save_oracle(oracle: keras_tuner.Oracle, path: Path) -> None:
    trials = [trial.get_state() for trial in oracle.trials.values()]
    state = {"kind": _kind(oracle), "oracle": oracle.get_state(), "trials": trials}
    write_text(path, json.dumps(state, default=np.generic.item))


def restore_oracle(oracle: keras_tuner.Oracle, path: Path) -> None:
    """Trials that were running stay so. Another kind of oracle gets those that it asks for too."""
    try:
        saved = json.loads(path.read_text(encoding="utf-8"))
        trials = [Trial.from_state(state) for state in saved["trials"]]
        is_same_kind, state = saved["kind"] == _kind(oracle), saved["oracle"]
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{path} is damaged. Delete it; finished trials are kept.") from None
    if is_same_kind and not isinstance(oracle, _REPLAYED):
        oracle.trials = {trial.trial_id: trial for trial in trials}
        oracle.set_state(state)
    else:
        _replay(oracle, trials)


def _kind(oracle: keras_tuner.Oracle) -> str:
    return f"{type(oracle).__qualname__} of {oracle.objective.name}"


def _replay(oracle: keras_tuner.Oracle, trials: list[Trial]) -> None:
    ended = {key_of(t.hyperparameters): t for t in trials if t.status != TrialStatus.RUNNING}
    while (trial := oracle.create_trial("reload")).status == TrialStatus.RUNNING:
        if (saved := ended.get(key_of(trial.hyperparameters))) is None:
            return
        if saved.status == TrialStatus.COMPLETED and not saved.metrics.exists(
            oracle.objective.name
        ):
            return
        trial.metrics, trial.status, trial.message = saved.metrics, saved.status, saved.message
        oracle.end_trial(trial)
