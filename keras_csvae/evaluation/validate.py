"""Cross-validation, and scoring a fitted model on a test table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from csvae_core.costs import Costs
from csvae_core.errors import InputError
from csvae_core.policy import Policy
from csvae_core.progress import progress_bar
from keras_csvae.estimators import TableEstimator
from keras_csvae.evaluation.baseline import BoostedTrees
from keras_csvae.evaluation.folds import (
    Fitted,
    each_warning_once,
    is_search,
    out_of_fold,
    probabilities_of,
)
from keras_csvae.evaluation.report import Report
from keras_csvae.evaluation.splits import Experiment, Split
from keras_csvae.evaluation.what_if import Probe
from keras_csvae.models.classifier import TableClassifier
from keras_csvae.settings import Settings


def cross_validate(
    estimator: BaseEstimator,
    X: Any,
    y: Any,
    *,
    costs: Costs | None = None,
    cv: Any = 5,
    groups: Any = None,
    times: Any = None,
    repeats: int = 1,
    sample_weight: Any = None,
    baseline: bool = True,
    beta: float = 2.0,
    random_state: int = 0,
    verbose: bool = False,
) -> Report:
    """Score any scikit-learn classifier on rows it did not train on.

    Its probabilities are turned into decisions by least expected cost. This package's own
    classifiers train all their folds together; a subclass of one has its `fit` called for each.

    Args:
        costs: what decisions are made and scored by: anything `decide` takes, costs per row
            too. By default the estimator's own `costs`, or else "balanced".
        cv: a number of stratified folds, a scikit-learn splitter, or (train, test) pairs.
        groups: keep each group on one side of every split, the estimator's inner ones too.
        times: train on the past and test on the next period; inner splits keep periods whole.
        repeats: how many times to deal the folds anew.
        baseline: also score boosted trees, on the same folds and by the same rule.
        beta: of the F-beta score, which is averaged over all classes but the largest.
        random_state: deals the folds.
    """
    find_copies = getattr(estimator, "find_copies", True)
    experiment = Experiment(X, y, sample_weight, groups, times, find_copies=find_copies)
    if not hasattr(estimator, "get_params"):
        raise InputError(
            "cross_validate takes a scikit-learn classifier, such as CSVAEClassifier, not a "
            f"{type(estimator).__name__}."
        )
    policies = _policies(estimator, costs, experiment)
    splits = experiment.splits(cv, repeats, random_state)
    with each_warning_once(), progress_bar(len(splits) * (1 + baseline), "fold", verbose) as bar:
        found, fitted = out_of_fold(estimator, experiment, splits, bar.update)
        trees = BoostedTrees(getattr(estimator, "columns", None))
        rival = out_of_fold(trees, experiment, splits, bar.update)[0] if baseline else None
    kind = "stratified" if isinstance(cv, int) else "given"
    if groups is not None or times is not None:
        kind = "grouped" if times is None else "time-ordered"
    method = f"{len(splits)} {kind} folds"
    return _report(experiment, splits, policies, (found, rival), fitted, method, beta)


def score(
    model: Fitted,
    X: Any,
    y: Any,
    *,
    costs: Costs | None = None,
    groups: Any = None,
    sample_weight: Any = None,
    beta: float = 2.0,
) -> Report:
    """Score a fitted Keras model or classifier on a test table, by its own costs or by others."""
    if isinstance(model, TableClassifier):
        model.require_fitted("score it")
    classes = model.classes if isinstance(model, TableClassifier) else np.sort(model.classes_)
    experiment = Experiment(X, y, sample_weight, groups, classes=classes)
    rows = np.arange(len(experiment.labels))
    if not len(rows):
        raise InputError("The test table has no rows.")
    pricing, rule = _policies(model, costs, experiment)
    policies = pricing, rule if costs is None else None  # Other costs ask for other decisions.
    found = [probabilities_of(model, experiment.X(rows), experiment.classes)]
    splits = [Split(rows[:0], rows, 0, None)]
    return _report(experiment, splits, policies, (found, None), model, "A test table", beta)


def _policies(
    estimator: Fitted, costs: Costs | None, experiment: Experiment
) -> tuple[Policy, Policy | None]:
    """What prices the decisions, and what makes them if that is the most probable class instead."""
    while isinstance(estimator, Pipeline) or is_search(estimator):
        inner = estimator[-1] if isinstance(estimator, Pipeline) else estimator.estimator
        estimator = getattr(estimator, "best_estimator_", inner)
    if isinstance(estimator, TableEstimator):
        estimator = getattr(estimator, "model_", estimator)
    settings = estimator.settings if isinstance(estimator, TableClassifier) else estimator
    most_probable = isinstance(settings, Settings) and not settings.calibrate
    pricing = experiment.policy(getattr(estimator, "costs", "balanced") if costs is None else costs)
    pricing.table_for(len(experiment.labels))  # Refuses wrong costs before any training.
    return pricing, experiment.policy("equal") if most_probable else None


def _report(
    experiment: Experiment,
    splits: Sequence[Split],
    policies: tuple[Policy, Policy | None],
    probabilities: tuple[list[np.ndarray], list[np.ndarray] | None],
    fitted: Fitted,
    method: str,
    beta: float,
) -> Report:
    rows, sizes = np.concatenate([s.test for s in splits]), [len(s.test) for s in splits]
    (pricing, rule), (found, rival), last = policies, probabilities, splits[-1].test
    outcomes = experiment.outcomes(rows, np.concatenate(found), pricing, rule)
    where = {
        "row": rows,
        "repeat": np.repeat([s.repeat for s in splits], sizes),
        "fold": np.repeat(range(len(sizes)), sizes),
    }
    by = "the most probable class" if rule else "least expected cost"
    return Report(
        experiment.classes,
        outcomes,
        pricing[rows],
        pd.DataFrame(where),
        experiment.units[rows],
        f"{method}, {len(np.unique(rows)):,} test rows, deciding by {by}.",
        baseline=experiment.outcomes(rows, np.concatenate(rival), pricing) if rival else None,
        fixed_shares=isinstance(pricing.costs, str) and pricing.costs == "balanced",
        beta=beta,
        probe=Probe(fitted, experiment.X(last), outcomes[-len(last) :], pricing[last]),
    )
