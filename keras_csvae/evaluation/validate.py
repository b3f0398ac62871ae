"""Cross-validation, and scoring a fitted model on a test table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from csvae_core.costs import Costs
from csvae_core.errors import InputError, each_warning_once
from csvae_core.policy import Policy, as_policy
from csvae_core.progress import progress_bar
from csvae_core.tables.text import as_text
from csvae_core.tasks import Workers
from keras_csvae.engine.sharing import gpu_count
from keras_csvae.evaluation.assumptions import cost_basis
from keras_csvae.evaluation.baseline import BoostedTrees
from keras_csvae.evaluation.binning import By, Segmenter
from keras_csvae.evaluation.folds import Fitted, out_of_fold, probabilities_of
from keras_csvae.evaluation.inputs import features_of, labelled
from keras_csvae.evaluation.intervals import Sampling
from keras_csvae.evaluation.judge import Judge
from keras_csvae.evaluation.probe import Probe
from keras_csvae.evaluation.report import BASELINE, Report
from keras_csvae.evaluation.splits import Experiment, Split
from keras_csvae.evaluation.wrappers import (
    check_cost_columns,
    declared_kinds,
    experiment_for,
    ignored_columns,
    model_of,
    settings_of,
    unwrap,
)
from keras_csvae.models.classifier import TableClassifier


def cross_validate(
    estimator: BaseEstimator,
    X: Any,
    y: Any = None,
    *,
    costs: Costs | Policy | None = None,
    cv: Any = 5,
    groups: Any = None,
    times: Any = None,
    repeats: int = 1,
    sample_weight: Any = None,
    baseline: bool | BaseEstimator = True,
    by: By | None = None,
    name: str | None = None,
    beta: float = 2.0,
    random_state: int = 0,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Report:
    """Score any scikit-learn classifier on rows it did not train on.

    Its probabilities are turned into decisions by least expected cost. This package's own
    classifiers train all their folds together; a subclass of one has its `fit` called for each.

    Args:
        X: a table, or files to read it from. Then `y`, `groups`, `times` and `sample_weight` may
            each be the name of one of its columns.
        costs: what decisions are made and scored by: a `Policy`, or any costs that one takes.
            By default the estimator's own `costs`, or else "balanced".
        cv: a number of stratified folds, a scikit-learn splitter, or (train, test) pairs.
        groups: keep each group on one side of every split, the estimator's inner ones too.
        times: train on the past and test on the next period; inner splits keep periods whole.
            With `groups`, train on the past of other groups.
        repeats: how many times to deal the folds anew.
        baseline: a classifier to score on the same folds and by the same policy. True is
            boosted trees.
        by: give results by segment: a column's name, a value for each row, or several of those.
        name: what the report calls the data.
        beta: of the F-beta score, which is averaged over all classes but the largest.
        random_state: deals the folds.
        n_jobs: processes to spread the folds over. None follows `joblib.parallel_config`, whose
            Dask backend sends them to a cluster.
    """
    rival: BaseEstimator | None = baseline
    if isinstance(baseline, int | np.bool_):
        rival = BoostedTrees(declared_kinds(estimator) or None) if baseline else None
    for given in (estimator, *([] if rival is None else [rival])):
        if not hasattr(given, "get_params"):
            raise InputError(
                "cross_validate takes a scikit-learn classifier, such as CSVAEClassifier, not a "
                f"{type(given).__name__}."
            )
    own = getattr(unwrap(estimator)[0], "costs", "balanced")
    costs = own if costs is None else costs
    X, y, sample_weight, groups, times = labelled(
        X, y, sample_weight, groups, times, [own, costs], readers=[estimator, rival]
    )
    experiment = experiment_for(estimator, X, y, sample_weight, groups, times)
    policy = experiment.policy(costs)
    splits = experiment.splits(cv, repeats, random_state)
    judge = Judge(experiment, splits, policy)
    segmenter = Segmenter(experiment.table.frame, experiment.index, declared_kinds(estimator))
    segments = {} if by is None else segmenter(by)
    folds = len(splits) * (1 if rival is None else 2)
    with (
        each_warning_once(),
        progress_bar(folds, "fold", verbose) as bar,
        Workers(experiment, n_jobs, gpu_count) as workers,
    ):
        found, fitted = out_of_fold(estimator, workers, splits, bar.update)
        check_cost_columns(fitted, experiment.X(splits[-1].test), as_policy(own))
        others = None if rival is None else out_of_fold(rival, workers, splits, bar.update)[0]
    kinds = ["grouped"] * (groups is not None) + ["time-ordered"] * (times is not None)
    kind = ", ".join(kinds) or ("stratified" if isinstance(cv, int | np.integer) else "given")
    rule = _rule(estimator, policy)
    return Report(
        judge.outcomes(np.concatenate(found), rule),
        judge,
        Sampling(judge.rows, judge.weights, experiment.units[judge.rows]),
        method=_method(f"{len(splits)} {kind} folds", judge, rule),
        basis=cost_basis(policy, experiment.totals),
        fixed_shares=judge.is_reweighted or _is_balanced(policy),
        baseline=judge.outcomes(np.concatenate(others), _rule(rival, policy)) if others else None,
        beta=beta,
        probe=_probe(fitted, experiment, splits, judge),
        segmenter=segmenter,
        segmented=segments,
        **_names(estimator, rival, experiment, y, name),
    )


def score(
    model: Fitted,
    X: Any,
    y: Any = None,
    *,
    costs: Costs | Policy | None = None,
    groups: Any = None,
    sample_weight: Any = None,
    baseline: Fitted | None = None,
    by: By | None = None,
    name: str | None = None,
    beta: float = 2.0,
) -> Report:
    """Score a fitted Keras model or classifier on a test table, by its own policy or by another.

    Args:
        baseline: another fitted model to compare with, such as the one in use.

    The other arguments are those of `cross_validate`.
    """
    classes = _classes(model)
    if baseline is not None:
        _classes(baseline)
    keras_model = model_of(model)
    policies = [costs, None if keras_model is None else keras_model.pricing]
    X, y, sample_weight, groups, _ = labelled(
        X, y, sample_weight, groups, None, policies, features_of(keras_model), [model, baseline]
    )
    experiment = Experiment(
        X, y, sample_weight, groups, classes=classes, ignored=ignored_columns(model)
    )
    splits = [experiment.whole()]
    table = experiment.X(splits[0].test)
    policy, is_from_training = _test_policy(model, costs, experiment)
    if keras_model is not None:
        check_cost_columns(model, table, keras_model.pricing)
    judge = Judge(experiment, splits, policy)
    segmenter = Segmenter(experiment.table.frame, experiment.index, declared_kinds(model))
    segments = {} if by is None else segmenter(by)
    # Other costs ask for other decisions, as they do of `decide`.
    rule, rivals_rule = (_rule(m, policy) if costs is None else None for m in (model, baseline))
    others = None if baseline is None else probabilities_of(baseline, table, classes)
    return Report(
        judge.outcomes(probabilities_of(model, table, classes), rule),
        judge,
        Sampling(judge.rows, judge.weights, experiment.units),
        method=_method("A test table", judge, rule),
        basis=cost_basis(
            policy, experiment.totals if keras_model is None else keras_model.class_totals
        ),
        fixed_shares=_is_balanced(policy) and not is_from_training,
        baseline=None if others is None else judge.outcomes(others, rivals_rule),
        beta=beta,
        probe=_probe(model, experiment, splits, judge),
        segmenter=segmenter,
        segmented=segments,
        **_names(model, baseline, experiment, y, name),
    )


def _classes(model: Fitted) -> np.ndarray:
    if isinstance(model, TableClassifier):
        model.require_fitted("score it")
        return model.classes
    if not hasattr(model, "classes_"):
        raise InputError(
            f"score takes fitted classifiers, and this {type(model).__name__} has no classes_. "
            "Fit it first, or use cross_validate."
        )
    return np.sort(model.classes_)


def _test_policy(
    model: Fitted, costs: Costs | Policy | None, experiment: Experiment
) -> tuple[Policy, bool]:
    """The policy, and whether it takes the classes' shares from training or from the test table."""
    (inner, steps), keras_model = unwrap(model), model_of(model)
    if keras_model is None:
        policy = as_policy(getattr(inner, "costs", "balanced") if costs is None else costs)
        if policy.prevalence:
            raise InputError(
                "A prevalence needs the classes' shares in training, which a "
                f"{type(inner).__name__} does not tell. Use cross_validate, or leave it out."
            )
        return experiment.policy(policy), False
    policy = keras_model.pricing if costs is None else as_policy(costs)
    # Balanced costs that are given here follow the test table; a prevalence is against training.
    totals = keras_model.class_totals if costs is None or policy.prevalence else None
    return experiment.policy(
        policy, totals, None if steps else keras_model.schema
    ), totals is not None


def _is_balanced(policy: Policy) -> bool:
    return isinstance(policy.costs, str) and policy.costs == "balanced"


def _rule(estimator: object, policy: Policy) -> str | None:
    """An uncalibrated model answers its most probable class, unless the policy needs more."""
    settings = settings_of(estimator)
    is_plain = not (policy.actions or policy.capacity or policy.prevalence)
    return "equal" if settings is not None and not settings.calibrate and is_plain else None


def _method(tested: str, judge: Judge, rule: str | None) -> str:
    by = "the most probable class" if rule else "least expected cost"
    return f"{tested}, {len(np.unique(judge.rows)):,} test rows, deciding by {by}."


def _probe(fitted: Fitted, experiment: Experiment, splits: Sequence[Split], judge: Judge) -> Probe:
    rows, last = splits[-1].test, judge.folds == len(splits) - 1
    sampling = Sampling(rows, judge.weights[last], experiment.units[rows])
    totals = np.bincount(judge.labels, judge.weights, len(experiment.classes))
    sought = np.delete(np.arange(len(totals)), totals.argmax())
    return Probe(
        fitted, experiment.X(rows), experiment.classes, judge.labels[last], sought, sampling
    )


def _names(
    estimator: object, rival: object, experiment: Experiment, y: Any, name: str | None
) -> dict[str, Any]:
    """What the report calls the model, its baseline, the data and the target."""
    (rows, columns), target = experiment.table.frame.shape, getattr(y, "name", None)
    size = f"{rows:,} rows, {columns:,} column{'s' * (columns != 1)}"
    return {
        "model_name": type(unwrap(estimator)[0]).__name__,
        "baseline_name": BASELINE
        if isinstance(rival, BoostedTrees)
        else type(unwrap(rival)[0]).__name__,
        "data": f"{name} ({size})" if name else size,
        "target": None if target is None else as_text(target),
    }
