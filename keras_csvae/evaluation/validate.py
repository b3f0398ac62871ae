"""Cross-validation, and scoring a fitted model on a test table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline

from keras_csvae.decisions import cost_table, expected_costs, is_per_row
from keras_csvae.errors import InputError
from keras_csvae.estimators import TableEstimator
from keras_csvae.evaluation.baseline import BoostedTrees
from keras_csvae.evaluation.folds import each_warning_once, out_of_fold, probabilities_of
from keras_csvae.evaluation.report import Report
from keras_csvae.evaluation.scores import Outcomes, prices_for
from keras_csvae.evaluation.splits import Experiment, Split
from keras_csvae.evaluation.what_if import Probe
from keras_csvae.progress import progress_bar


def cross_validate(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    costs: Any = None,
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
    classifiers train all their folds together.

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
    experiment = Experiment(X, y, sample_weight, groups, times)
    if not hasattr(estimator, "get_params"):
        raise InputError(
            "cross_validate takes a scikit-learn classifier, such as CSVAEClassifier, not a "
            f"{type(estimator).__name__}."
        )
    core = _core(estimator)
    costs = getattr(core, "costs", "balanced") if costs is None else costs
    table = cost_table(costs, experiment.classes, len(experiment.labels), experiment.totals)
    splits = experiment.splits(cv, repeats, random_state)
    with each_warning_once(), progress_bar(len(splits) * (1 + baseline), "fold", verbose) as bar:
        found, fitted = out_of_fold(estimator, experiment, splits, bar.update)
        trees = BoostedTrees(getattr(estimator, "columns", None))
        rival = out_of_fold(trees, experiment, splits, bar.update)[0] if baseline else None
    kind = (
        "grouped" if groups is not None else "time-ordered" if times is not None else "stratified"
    )
    kind = kind if isinstance(cv, int) or kind != "stratified" else "given"
    most_probable = isinstance(core, TableEstimator) and not core.calibrate
    method = f"{len(splits)} {kind} folds"
    return _report(
        experiment, splits, costs, table, (found, rival), fitted, method, beta, most_probable
    )


def score(
    model: Any,
    X: Any,
    y: Any,
    *,
    costs: Any = None,
    groups: Any = None,
    sample_weight: Any = None,
    beta: float = 2.0,
) -> Report:
    """Score a fitted Keras model or classifier on a test table, by its own costs or by others."""
    model = getattr(model, "model_", model)
    ours = hasattr(model, "schema")
    if ours:
        model.require_built("score it")
    experiment = Experiment(
        X, y, sample_weight, groups, classes=model.classes if ours else np.sort(model.classes_)
    )
    core = _core(model)
    most_probable = costs is None and not getattr(
        getattr(core, "settings", core), "calibrate", True
    )
    costs = getattr(core, "costs", "balanced") if costs is None else costs
    rows = np.arange(len(experiment.labels))
    if not len(rows):
        raise InputError("The test table has no rows.")
    table = cost_table(costs, experiment.classes, len(rows), experiment.totals)
    found = [probabilities_of(model, experiment.X(rows), experiment.classes)]
    splits = [Split(rows[:0], rows, 0, None)]
    return _report(
        experiment, splits, costs, table, (found, None), model, "A test table", beta, most_probable
    )


def _core(estimator: Any) -> Any:
    """The classifier at the end of a pipeline or inside a search, which may have costs."""
    while isinstance(estimator, Pipeline | BaseSearchCV):
        inner = estimator[-1] if isinstance(estimator, Pipeline) else estimator.estimator
        estimator = getattr(estimator, "best_estimator_", inner)
    return estimator


def outcomes_of(
    experiment: Experiment,
    rows: np.ndarray,
    probabilities: np.ndarray,
    table: np.ndarray,
    decide_by: np.ndarray | None = None,
) -> Outcomes:
    """Decide by `decide_by` if given, else by the costs `table`, which prices the decisions."""
    rule = table if decide_by is None else decide_by
    decisions = expected_costs(probabilities, rule[rows] if len(rule) > 1 else rule).argmin(axis=1)
    labels = experiment.labels[rows]
    return Outcomes(
        labels, probabilities, decisions, experiment.weights[rows], prices_for(table, rows, labels)
    )


def _report(
    experiment: Experiment,
    splits: Sequence[Split],
    costs: Any,
    table: np.ndarray,
    probabilities: tuple[list[np.ndarray], list[np.ndarray] | None],
    fitted: Any,
    method: str,
    beta: float,
    most_probable: bool,
) -> Report:
    rows, sizes = np.concatenate([s.test for s in splits]), [len(s.test) for s in splits]
    found, rival = probabilities
    rule = 1 - np.eye(len(experiment.classes))[None] if most_probable else None
    outcomes = outcomes_of(experiment, rows, np.concatenate(found), table, rule)
    where = {
        "row": rows,
        "repeat": np.repeat([s.repeat for s in splits], sizes),
        "fold": np.repeat(range(len(sizes)), sizes),
    }
    by = "the most probable class" if most_probable else "least expected cost"
    per_row, last = is_per_row(costs), splits[-1].test
    return Report(
        experiment.classes,
        outcomes,
        table[rows] if per_row else table,
        pd.DataFrame(where),
        experiment.units[rows],
        f"{method}, {len(np.unique(rows)):,} test rows, deciding by {by}.",
        baseline=outcomes_of(experiment, rows, np.concatenate(rival), table) if rival else None,
        fixed_shares=isinstance(costs, str) and costs == "balanced",
        beta=beta,
        probe=Probe(
            fitted,
            experiment.X(last),
            experiment.classes,
            outcomes[-len(last) :],
            table[last] if per_row else table,
        ),
    )
