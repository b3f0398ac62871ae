"""Out-of-fold probabilities: all folds in one engine run for our models, one by one for others."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from csvae_core.errors import DataWarning, DivergedError, InputError, listing
from csvae_core.tables.labels import class_indices
from csvae_core.tables.rows import Rows
from keras_csvae.engine.driver import train_jobs
from keras_csvae.engine.job import Job
from keras_csvae.estimators import TableEstimator
from keras_csvae.evaluation.splits import Experiment, Split
from keras_csvae.evaluation.wrappers import is_search
from keras_csvae.models.classifier import TableClassifier

Fitted: TypeAlias = TableClassifier | BaseEstimator
_CELLS_AT_ONCE = 50_000_000  # Each fold holds its own encoded copy of the table.


class Fold(NamedTuple):
    """A model whose columns, scaling and resampling come from a split's training rows alone."""

    model: TableClassifier
    job: Job
    test: Rows

    @classmethod
    def of(cls, estimator: TableEstimator, experiment: Experiment, split: Split) -> "Fold":
        X, y = experiment.X(split.train), experiment.y(split.train)
        if len(found := np.unique(y)) < 2:
            raise InputError(f"A fold's training rows are all {listing(found)}. Use fewer folds.")
        model = clone(estimator).set_params(classes=experiment.classes.tolist()).new_model()
        job = estimator.job(model, X, y, experiment.sample_weight(split.train), split.groups)
        return cls(model, job, model.schema.encode(experiment.X(split.test)))


@contextmanager
def each_warning_once() -> Iterator[None]:
    """Every fold would say the same about the data."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        yield
    for found in {str(item.message): item for item in caught}.values():
        warnings.warn_explicit(found.message, found.category, found.filename, found.lineno)


def out_of_fold(
    estimator: BaseEstimator,
    experiment: Experiment,
    splits: Sequence[Split],
    on_fold: Callable[[], object] = lambda: None,
) -> tuple[list[np.ndarray], Fitted]:
    """Each split's test probabilities, and the Keras model or estimator of the last split."""
    results = [np.empty(0)] * len(splits)
    if not (isinstance(estimator, TableEstimator) and estimator.trains_in_waves()):
        for index, split in enumerate(splits):
            fitted = _fitted(estimator, experiment, split)
            results[index] = probabilities_of(fitted, experiment.X(split.test), experiment.classes)
            on_fold()
        return results, fitted
    at_once = max(1, _CELLS_AT_ONCE // experiment.table.frame.size)
    for start in range(0, len(splits), at_once):
        folds = [Fold.of(estimator, experiment, s) for s in splits[start : start + at_once]]
        _, jobs, tests = zip(*folds, strict=True)
        for index, probabilities in train_jobs(jobs, tests, write_models=True):
            if jobs[index].diverged:
                raise DivergedError(
                    "Training diverged in a fold. Lower the learning_rate, alpha or psi."
                )
            results[start + index] = probabilities
            on_fold()
    folds[-1].model.calibration.set(folds[-1].job.calibration)
    return results, folds[-1].model


def _fitted(estimator: BaseEstimator, experiment: Experiment, split: Split) -> BaseEstimator:
    estimator, arguments = clone(estimator), {}
    final, prefix = estimator, ""
    if isinstance(estimator, Pipeline):
        final, prefix = estimator[-1], f"{estimator.steps[-1][0]}__"
    if isinstance(final, TableEstimator):
        final.classes = experiment.classes.tolist()  # A subclass may have no such parameter.
    resamples = bool(prefix) and any(hasattr(step, "fit_resample") for _, step in estimator.steps)
    takes_groups = is_search(final) or has_fit_parameter(final, "groups")
    if split.groups is not None and takes_groups and not resamples:
        arguments[f"{prefix}groups"] = split.groups
    if (weights := experiment.sample_weight(split.train)) is not None:
        arguments[f"{prefix}sample_weight"] = weights
    estimator.fit(experiment.X(split.train), experiment.y(split.train), **arguments)
    return estimator


def probabilities_of(fitted: Fitted, X: Any, classes: np.ndarray) -> np.ndarray:
    """A column for each class, also where the model never saw one or gives only labels."""
    if isinstance(fitted, TableClassifier):
        found, known = fitted.predict(X, verbose=0), fitted.classes
    elif hasattr(fitted, "predict_proba"):
        found, known = fitted.predict_proba(X), fitted.classes_
    else:
        return np.asarray(np.eye(len(classes))[class_indices(fitted.predict(X), classes)])
    probabilities = np.zeros((len(found), len(classes)))
    probabilities[:, class_indices(known, classes)] = found
    return probabilities / probabilities.sum(axis=1, keepdims=True)
