"""The one-call search: cross-validated trials, a winner that noise cannot pick, an honest score."""

import copy
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras_tuner
import numpy as np
import pandas as pd
from keras_tuner.engine.trial import Trial
from sklearn.base import BaseEstimator, clone

from csvae_core.costs import Costs
from csvae_core.errors import InputError, check_number
from csvae_core.files import PathLike, replacing
from csvae_core.policy import Policy
from csvae_core.tables.labels import as_labels, find_classes
from keras_csvae.estimators import TableEstimator
from keras_csvae.evaluation.inputs import labelled
from keras_csvae.evaluation.scores import Outcomes
from keras_csvae.evaluation.wrappers import final_step
from keras_csvae.tuning.hypermodels import OBJECTIVES, TableHyperModel
from keras_csvae.tuning.journal import key_of
from keras_csvae.tuning.oracle import named_oracle
from keras_csvae.tuning.space import DEFAULTS
from keras_csvae.tuning.study import Study
from keras_csvae.tuning.tuner import WaveTuner, refuse_chief

_PER_MEMBER = {"alpha", "psi"}  # Trials that differ only in these can live in one model.


@dataclass
class SearchResult:
    """What `search` found.

    Attributes:
        best_estimator: the winner, fitted on every row; None with `refit=False`.
        best_params: how it differs from the estimator that was given, for `set_params`.
        best_score: an estimate of its score that the choice cannot flatter: each fold is scored
            with the trials that the other folds would have chosen.
        default_score: the score of the estimator as it was given, on the same folds.
        trials: every trial's values, status and scores, and whether it was `chosen`.
    """

    tuner: WaveTuner
    objective: str
    trials: pd.DataFrame
    best_params: dict[str, Any]
    best_estimator: BaseEstimator | None = None
    best_score: float = np.nan
    default_score: float = np.nan

    def plot(self, path: PathLike | None = None) -> Any:
        """The score over the first two settings searched, and its progress; a Matplotlib figure."""
        from keras_csvae.tuning.plot import draw

        drawn = draw(self.trials, self.objective)
        if path is not None:
            with replacing(path) as draft:
                drawn.savefig(draft, dpi=110)
        return drawn


class _SearchTuner(WaveTuner):
    """Begins with the estimator as given, which may lie outside any oracle's space.

    Its oracle always starts afresh and is answered from the journal, so that the same arguments
    give the same search, whatever else the directory holds.
    """

    RELOADS = False

    def __init__(
        self, oracle: keras_tuner.Oracle, hypermodel: TableHyperModel, **options: Any
    ) -> None:
        super().__init__(oracle, hypermodel, **options)
        given = hypermodel.space.declared()
        if not hypermodel.space.holds_given:
            given.values[DEFAULTS] = True
        grid_begins_there = self._is_grid and oracle.get_space().values == given.values
        self._given = [] if grid_begins_there else [Trial(given, trial_id="given")]

    def trials(self) -> list[Trial]:
        return [*self._given, *super().trials()]

    def _planned_trials(self) -> int | None:
        most = self.oracle.max_trials
        return None if most is None else most + len(self._given)

    def save(self) -> None:
        """The journal is all that a rerun needs."""

    def _record(self, trial: Trial, metrics: dict[str, float]) -> None:
        if trial not in self._given:
            return super()._record(trial, metrics)
        for name, value in metrics.items():
            trial.metrics.register(name, OBJECTIVES.get(name.removeprefix("val_"), "min"))
            trial.metrics.update(name, value)
        return self.oracle.score_trial(trial)

    def on_trial_end(self, trial: Trial) -> None:
        if trial not in self._given:
            super().on_trial_end(trial)

    def _keep_best(self, study: Study) -> None:
        """`search` has its own rule for the winner."""


def search(
    estimator: BaseEstimator,
    X: Any,
    y: Any = None,
    *,
    costs: Costs | Policy | None = None,
    max_trials: int = 30,
    cv: Any = 5,
    directory: PathLike | None = None,
    space: Sequence[str] | Mapping[str, Any] | None = None,
    oracle: str | keras_tuner.Oracle | None = None,
    objective: str | None = None,
    learn_costs: str | None = None,
    groups: Any = None,
    times: Any = None,
    sample_weight: Any = None,
    average: int = 4,
    refit: bool = True,
    wave_size: int | None = None,
    prune: bool = True,
    n_jobs: int | None = None,
    verbose: bool = True,
) -> SearchResult:
    """Search an estimator's settings by cross-validation, starting from those it was given.

    The given settings are dropped only if a trial beats them by two standard errors. When only
    alpha and psi are searched, the best trials that are level with each other become members of
    one larger ensemble.

    Args:
        estimator: a `CSVAEClassifier`, a `SMOTESDAEClassifier`, or a pipeline that ends in one.
        costs: costs or a `Policy` in place of the estimator's own. The winner has them too.
        directory: keeps finished trials, so that a rerun resumes or extends the search.
        space: setting names, or `{name: (low, high) or [choices]}`. By default alpha and psi.
        oracle: "random", "grid", "bayesian", or any Keras Tuner oracle, which then has its own
            limit in place of `max_trials`. By default the grid if it fits, and otherwise random.
        objective: "cost" under the estimator's policy, "macro_f1", "g_mean", "average_precision"
            or "log_loss". By default "cost", or "macro_f1" when learning the costs.
        learn_costs: "values" searches how much more medium and high mistakes cost, keeping the
            estimator's ranking. "levels" also searches which class gets which level.
        average: the most trials to merge into the winner; 1 keeps its size.

    The other arguments are those of `cross_validate` and `WaveTuner`.
    """
    check_number("max_trials", max_trials, 1, whole=True)
    check_number("average", average, 1, whole=True)
    refuse_chief()
    if not isinstance(final := final_step(estimator)[1], TableEstimator):
        raise InputError(
            "search takes a CSVAEClassifier, a SMOTESDAEClassifier or a pipeline that ends in "
            f"one, not {type(final).__name__}."
        )
    estimator = clone(estimator)
    _, final = final_step(estimator)
    if costs is not None:
        final.set_params(costs=costs)
    # Read here, since learning the costs needs the classes before there is a tuner.
    X, y, sample_weight, groups, times = labelled(
        X, y, sample_weight, groups, times, [final.costs], readers=[estimator]
    )
    if learn_costs and final.classes is None:
        final.set_params(classes=find_classes(as_labels(y)).tolist())
    if isinstance(oracle, keras_tuner.Oracle):
        objective = _objective_of(oracle, objective)
    hypermodel = TableHyperModel(
        estimator=estimator, space=space, objective=objective, learn_costs=learn_costs
    )
    if isinstance(oracle, keras_tuner.Oracle):
        oracle = copy.deepcopy(oracle)  # So that it can serve again.
    else:
        oracle = named_oracle(oracle, hypermodel.objective, hypermodel.space, max_trials)
    with ExitStack() as stack:
        folder = Path(directory or stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        options = {"cv": cv, "wave_size": wave_size, "prune": prune, "n_jobs": n_jobs}
        tuner = _SearchTuner(
            oracle, hypermodel, directory=folder.parent, project_name=folder.name, **options
        )
        tuner.search(X, y, groups=groups, times=times, sample_weight=sample_weight, verbose=verbose)
        mergeable = (
            {name for trial in tuner.trials() for name in trial.hyperparameters.values}
            <= {DEFAULTS, *_PER_MEMBER}
            and final.calibrate
            and {"members", *_PER_MEMBER} <= set(final.get_params())
        )
        return _conclude(tuner, average if mergeable else 1, refit)


def _objective_of(oracle: keras_tuner.Oracle, objective: str | None) -> str | None:
    """The oracle and the choice of the winner must go by the same one."""
    own = str(oracle.objective.name).removeprefix("val_")
    if own in OBJECTIVES and objective not in (None, own):
        raise InputError(f"The oracle's objective is {own!r}, and search was given {objective!r}.")
    return own if own in OBJECTIVES else objective


def _conclude(tuner: WaveTuner, average: int, refit: bool) -> SearchResult:
    assert tuner.study is not None
    study, name = tuner.study, tuner.hypermodel.score
    distinct: dict[str, Trial] = {}  # An oracle may name the same values twice.
    for trial in tuner.completed():
        distinct.setdefault(key_of(trial.hyperparameters), trial)
    completed = list(distinct.values())
    trials = [trial.hyperparameters for trial in completed]
    sign = 1 if OBJECTIVES[name] == "min" else -1
    folds = np.repeat(range(len(study.splits)), [len(split.test) for split in study.splits])
    masks = [folds == fold for fold in range(len(study.splits))]

    def loss(outcomes: Outcomes) -> float:
        return sign * float(getattr(outcomes, name)())

    def losses(outcomes: Outcomes) -> tuple[float, float]:
        return loss(outcomes), outcomes.log_loss()

    # Each trial's loss and log loss on all rows, on each fold, and on all but each fold.
    subsets = [folds >= 0, *masks, *(~mask if len(masks) > 1 else mask for mask in masks)]
    subsets = [np.flatnonzero(mask) for mask in subsets]  # Positions select rows faster.
    results = filter(None, map(study.outcomes, trials))
    table = np.array([[losses(own[rows]) for rows in subsets] for own in results])
    overall, by_fold, without_fold = np.split(table, [1, 1 + len(masks)], axis=1)
    has_default = completed[0] is tuner.trials()[0]
    parts = []
    for fold, mask in enumerate(masks):
        others = np.delete(by_fold[..., 0], fold, axis=1)
        picks = choose(without_fold[:, fold], others, has_default, average)
        averaged = study.outcomes(*(trials[i] for i in picks))
        assert averaged is not None  # None of these diverged.
        parts.append(vars(averaged[mask]).values())
    cross_fitted = Outcomes(*map(np.concatenate, zip(*parts, strict=True)))

    picks = choose(overall[:, 0], by_fold[..., 0], has_default, average)
    winner, frame = _merged(study, [trials[i] for i in picks]), tuner.trials_frame()
    chosen = [completed[i] for i in picks]
    frame["chosen"] = [trial in chosen for trial in tuner.trials()]
    return SearchResult(
        tuner,
        name,
        frame,
        tuner.hypermodel.space.changes(winner),
        study.refit(winner) if refit else None,
        sign * loss(cross_fitted),
        sign * overall[0, 0, 0] if has_default else np.nan,
    )


def choose(scores: np.ndarray, by_fold: np.ndarray, has_default: bool, most: int) -> list[int]:
    """Up to `most` trials that are not clearly worse than the best, the default first if it is one.

    Among those the objective is mostly noise, so they go by log loss, which is far steadier.
    """
    losses, log_losses = scores.T
    best = np.argsort(losses)[0]
    errors = pd.DataFrame(by_fold - by_fold[best]).sem(axis=1).to_numpy()
    # Few folds give a rough error, and the best of many is lucky, so no error counts as small.
    errors = np.fmax(errors, np.nan_to_num(np.median(errors)))
    level = ~(losses - losses[best] > 2 * errors)
    ranked = dict.fromkeys([0] * has_default + np.lexsort((losses, log_losses.round(4))).tolist())
    return [index for index in ranked if level[index]][:most]


def _merged(study: Study, trials: list[keras_tuner.HyperParameters]) -> BaseEstimator:
    winner, *rest = map(study.estimator_for, trials)
    if not rest:
        return winner
    first, *_ = finals = [final_step(estimator)[1] for estimator in (winner, *rest)]
    members = first.members_for(len(study.experiment.table))
    values = {
        name: np.concatenate([np.broadcast_to(getattr(own, name), members) for own in finals])
        for name in _PER_MEMBER
    }
    first.set_params(
        members=members * len(trials), **{k: tuple(v.tolist()) for k, v in values.items()}
    )
    return winner
