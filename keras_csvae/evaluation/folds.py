"""Out-of-fold probabilities: all folds in one engine run for our models, one by one for others."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from keras_csvae.errors import DataWarning, DivergedError, InputError, listing
from keras_csvae.estimators import TableEstimator
from keras_csvae.evaluation.splits import Experiment, Split
from keras_csvae.models import fitting
from keras_csvae.tables.labels import class_indices
from keras_csvae.tables.rows import Rows
from keras_csvae.training.batch import train_jobs
from keras_csvae.training.job import Job

_CELLS_AT_ONCE = 50_000_000  # Each fold holds its own encoded copy of the table.


def fold_job(estimator: TableEstimator, experiment: Experiment, split: Split) -> tuple[Job, Rows]:
    """A job whose columns, scaling and resampling come from the split's training rows alone."""
    train = split.train
    if len(found := np.unique(experiment.y(train))) < 2:
        raise InputError(f"A fold's training rows are all {listing(found)}. Use fewer folds.")
    estimator = replace(estimator, classes=experiment.classes.tolist())  # type: ignore[call-arg]
    job = estimator.job(
        experiment.X(train), experiment.y(train), experiment.sample_weight(train), split.groups
    )
    return job, job.model.schema.encode(experiment.X(split.test))


@contextmanager
def each_warning_once() -> Iterator[None]:
    """Every fold would say the same about the data."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        yield
    for found in {str(item.message): item for item in caught}.values():
        warnings.warn_explicit(found.message, found.category, found.filename, found.lineno)


def out_of_fold(
    estimator: Any,
    experiment: Experiment,
    splits: Sequence[Split],
    on_fold: Callable[[], None] = lambda: None,
) -> tuple[list[np.ndarray], Any]:
    """Each split's test probabilities, and the Keras model or estimator of the last split."""
    results: list[Any] = [None] * len(splits)
    if not (isinstance(estimator, TableEstimator) and estimator.trains_in_one_job):
        for index, split in enumerate(splits):
            fitted = _fitted(estimator, experiment, split)
            results[index] = probabilities_of(fitted, experiment.X(split.test), experiment.classes)
            on_fold()
        return results, fitted
    at_once = max(1, _CELLS_AT_ONCE // experiment.table.frame.size)
    for start in range(0, len(splits), at_once):
        jobs, tests = zip(
            *(fold_job(estimator, experiment, s) for s in splits[start : start + at_once]),
            strict=True,
        )
        for index, probabilities in train_jobs(jobs, tests):
            if jobs[index].diverged:
                raise DivergedError(
                    "Training diverged in a fold. Lower the learning_rate, alpha or psi."
                )
            results[start + index] = probabilities
            on_fold()
    fitting.adopt(jobs[-1])
    jobs[-1].model.calibration.set(jobs[-1].calibration)
    return results, jobs[-1].model


def _fitted(estimator: Any, experiment: Experiment, split: Split) -> Any:
    estimator, arguments = clone(estimator), {}
    final, prefix = estimator, ""
    if isinstance(estimator, Pipeline):
        final, prefix = estimator[-1], f"{estimator.steps[-1][0]}__"
    if isinstance(final, TableEstimator):
        final.set_params(classes=experiment.classes.tolist())
    resamples = bool(prefix) and any(hasattr(step, "fit_resample") for _, step in estimator.steps)
    takes_groups = isinstance(final, BaseSearchCV) or has_fit_parameter(final, "groups")
    if split.groups is not None and takes_groups and not resamples:
        arguments[f"{prefix}groups"] = split.groups
    if (weights := experiment.sample_weight(split.train)) is not None:
        arguments[f"{prefix}sample_weight"] = weights
    return estimator.fit(experiment.X(split.train), experiment.y(split.train), **arguments)


def probabilities_of(fitted: Any, X: Any, classes: np.ndarray) -> np.ndarray:
    """A column for each class, also where the model never saw one or gives only labels."""
    if hasattr(fitted, "schema"):
        found, known = fitted.predict(X, verbose=0), fitted.classes
    elif hasattr(fitted, "predict_proba"):
        found, known = fitted.predict_proba(X), fitted.classes_
    else:
        return np.asarray(np.eye(len(classes))[class_indices(fitted.predict(X), classes)])
    probabilities = np.zeros((len(found), len(classes)))
    probabilities[:, class_indices(known, classes)] = found
    return probabilities / probabilities.sum(axis=1, keepdims=True)
