"""The one-call search: cross-validated trials, a winner that noise cannot pick, an honest score."""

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
from keras_tuner.src.distribute import utils as roles
from sklearn.base import clone

from csvae_core.costs import Costs
from csvae_core.errors import InputError, check_number
from csvae_core.files import PathLike, replacing
from csvae_core.policy import Policy
from csvae_core.tables.labels import as_labels, find_classes
from keras_csvae.estimators import TableEstimator, seed_from
from keras_csvae.evaluation.scores import Outcomes
from keras_csvae.tuning.hypermodels import OBJECTIVES, TableHyperModel
from keras_csvae.tuning.oracle import CandidateOracle, spread
from keras_csvae.tuning.space import DEFAULTS
from keras_csvae.tuning.tuner import WaveTuner

_PER_MEMBER = {"alpha", "psi"}  # Trials that differ only in these can live in one model.


@dataclass
class SearchResult:
    """What `search` found. In a worker process only `tuner` is set.

    Attributes:
        best_estimator: the winner, fitted on every row; None with `refit=False`.
        best_params: how it differs from the estimator that was given.
        best_score: an estimate of its score that the choice cannot flatter: each fold is scored
            with the trials that the other folds would have chosen.
        default_score: the score of the estimator as it was given, on the same folds.
        trials: every trial's values, status and scores, and whether it was `chosen`.
    """

    tuner: WaveTuner
    objective: str
    trials: pd.DataFrame
    best_params: dict[str, Any]
    best_estimator: TableEstimator | None = None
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


def search(
    estimator: TableEstimator,
    X: Any,
    y: Any,
    *,
    costs: Costs | Policy | None = None,
    max_trials: int = 30,
    cv: Any = 5,
    directory: PathLike | None = None,
    space: Sequence[str] | Mapping[str, Any] | None = None,
    objective: str | None = None,
    learn_costs: str | None = None,
    groups: Any = None,
    times: Any = None,
    sample_weight: Any = None,
    average: int = 4,
    refit: bool = True,
    wave_size: int | None = None,
    prune: bool = True,
    lease: float = 60.0,
    verbose: bool = True,
) -> SearchResult:
    """Search an estimator's settings by cross-validation, starting from those it was given.

    The given settings are dropped only if a trial beats them by two standard errors. When only
    alpha and psi are searched, the best trials that are level with each other become members of
    one larger ensemble.

    Args:
        costs: costs or a `Policy` in place of the estimator's own. The winner has them too.
        directory: keeps finished trials, so that a rerun resumes or extends the search.
        space: setting names, or `{name: (low, high) or [choices]}`. By default alpha and psi.
        objective: "cost" under the estimator's policy, "macro_f1", "g_mean", "average_precision"
            or "log_loss". By default "cost", or "macro_f1" when learning the costs.
        learn_costs: "values" searches how much more medium and high mistakes cost, keeping the
            estimator's ranking. "levels" also searches which class gets which level.
        average: the most trials to merge into the winner; 1 keeps its size.

    The other arguments are those of `cross_validate` and `WaveTuner`.
    """
    check_number("max_trials", max_trials, 1, whole=True)
    check_number("average", average, 1, whole=True)
    if not isinstance(estimator, TableEstimator):
        raise InputError(
            "search takes a CSVAEClassifier or a SMOTESDAEClassifier, not "
            f"{type(estimator).__name__}."
        )
    if roles.has_chief_oracle() and directory is None:
        raise InputError("A chief and its workers need a directory that they all share.")
    if costs is not None:
        estimator = clone(estimator).set_params(costs=costs)
    if learn_costs and estimator.classes is None:
        estimator = clone(estimator).set_params(classes=find_classes(as_labels(y)).tolist())
    hypermodel = TableHyperModel(
        estimator=estimator, space=space, objective=objective, learn_costs=learn_costs
    )
    hp = keras_tuner.HyperParameters()
    hypermodel.space.declare(hp)
    candidates = [
        hp.values | {DEFAULTS: True},
        *spread(hp, max_trials - 1, seed_from(hypermodel.space.estimator.random_state)),
    ]
    with ExitStack() as stack:
        folder = Path(directory or stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        oracle = CandidateOracle(hypermodel.objective, candidates)
        options = {"cv": cv, "wave_size": wave_size, "prune": prune, "lease": lease}
        tuner = WaveTuner(
            oracle, hypermodel, directory=folder.parent, project_name=folder.name, **options
        )
        tuner.search(X, y, groups=groups, times=times, sample_weight=sample_weight, verbose=verbose)
        if roles.has_chief_oracle() and not roles.is_chief_oracle():
            return SearchResult(tuner, hypermodel.score, pd.DataFrame(), {})
        mergeable = (
            set(hypermodel.space.ranges) <= _PER_MEMBER
            and not learn_costs
            and estimator.calibrate
            and {"members", *_PER_MEMBER} <= set(estimator.get_params())
        )
        return _conclude(tuner, average if mergeable else 1, refit)


def _conclude(tuner: WaveTuner, average: int, refit: bool) -> SearchResult:
    name, trials = tuner.hypermodel.score, tuner.completed()
    sign = 1 if OBJECTIVES[name] == "min" else -1
    folds = np.repeat(range(len(tuner.splits)), [len(split.test) for split in tuner.splits])
    masks = [folds == fold for fold in range(len(tuner.splits))]

    def loss(outcomes: Outcomes) -> float:
        return sign * float(getattr(outcomes, name)())

    # Each trial's loss and log loss on all rows, on each fold, and on all but each fold.
    subsets = [folds >= 0, *masks, *(~mask if len(masks) > 1 else mask for mask in masks)]
    results = filter(None, map(tuner.outcomes, trials))
    table = np.array(
        [[(loss(own[rows]), own[rows].log_loss()) for rows in subsets] for own in results]
    )
    overall, by_fold, without_fold = np.split(table, [1, 1 + len(masks)], axis=1)
    has_default = bool(trials[0].hyperparameters.values.get(DEFAULTS))
    parts = []
    for fold, mask in enumerate(masks):
        others = np.delete(by_fold[..., 0], fold, axis=1)
        picks = choose(without_fold[:, fold], others, has_default, average)
        parts.append(vars(tuner.outcomes(*(trials[i] for i in picks))[mask]).values())  # type: ignore[index]
    cross_fitted = Outcomes(*map(np.concatenate, zip(*parts, strict=True)))

    chosen = [trials[i] for i in choose(overall[:, 0], by_fold[..., 0], has_default, average)]
    winner, given = _merged(tuner, chosen), tuner.hypermodel.space.estimator.get_params(deep=False)
    frame = tuner.trials_frame()
    frame["chosen"] = frame.index.isin([int(trial.trial_id) for trial in chosen])
    return SearchResult(
        tuner,
        name,
        frame,
        {
            key: value
            for key, value in winner.get_params(deep=False).items()
            if repr(value) != repr(given[key])
        },
        tuner.refit(winner) if refit else None,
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


def _merged(tuner: WaveTuner, trials: list[Trial]) -> TableEstimator:
    first, *rest = estimators = [tuner.estimator_for(trial) for trial in trials]
    if not rest:
        return first
    members = first.members_for(len(tuner.experiment.table))
    values = {
        name: np.concatenate([np.broadcast_to(getattr(e, name), members) for e in estimators])
        for name in _PER_MEMBER
    }
    return first.set_params(
        members=members * len(trials), **{k: tuple(v.tolist()) for k, v in values.items()}
    )
