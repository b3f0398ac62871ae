"""Out-of-fold probabilities: many folds in one engine run for our models, one by one for others."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from csvae_core.errors import DivergedError, InputError, listing
from csvae_core.tables.labels import class_indices
from csvae_core.tables.rows import Rows
from csvae_core.tasks import Workers
from keras_csvae.engine.driver import train_jobs
from keras_csvae.engine.job import Job
from keras_csvae.engine.sharing import device_turn
from keras_csvae.estimators import TableEstimator
from keras_csvae.evaluation.splits import Experiment, Split
from keras_csvae.evaluation.wrappers import final_step, is_search
from keras_csvae.models.classifier import TableClassifier

Fitted: TypeAlias = TableClassifier | BaseEstimator
_CELLS_AT_ONCE = 50_000_000  # Each fold holds its own encoded copy of the table.


class _Recorder(ClassifierMixin, BaseEstimator):
    """Stands at the end of a pipeline, to see what its classifier would be given."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        self.given_ = (X, y, sample_weight, groups)
        return self

    def predict_proba(self, X: Any) -> Any:
        return X


def fitted_front(estimator: BaseEstimator, experiment: Experiment, split: Split) -> BaseEstimator:
    """All but the classifier, fitted on a split's training rows."""
    prefix, _ = final_step(estimator)
    front = _Recorder()
    if prefix:
        front = clone(estimator).set_params(**{prefix.removesuffix("__"): front})
    return fit_split(front, experiment, split)


class Fold(NamedTuple):
    """A model whose columns, scaling and resampling come from a split's training rows alone."""

    model: TableClassifier
    job: Job
    test: Rows

    @classmethod
    def of(cls, estimator: BaseEstimator, experiment: Experiment, split: Split) -> "Fold":
        """`estimator` is one that trains in waves, or a pipeline that ends in one."""
        if len(found := np.unique(experiment.y(split.train))) < 2:
            raise InputError(f"A fold's training rows are all {listing(found)}. Use fewer folds.")
        front, (_, final) = fitted_front(estimator, experiment, split), final_step(estimator)
        model = clone(final).set_params(classes=experiment.classes.tolist()).new_model()
        job = final.job(model, *final_step(front)[1].given_)
        return cls(model, job, model.schema.encode(front.predict_proba(experiment.X(split.test))))


def out_of_fold(
    estimator: BaseEstimator,
    workers: Workers[Experiment],
    splits: Sequence[Split],
    on_folds: Callable[[int], object] = lambda count: None,
) -> tuple[list[np.ndarray], Fitted]:
    """Each split's test probabilities, and the Keras model or estimator of the last split."""
    train, size = _by_fit, 1
    if isinstance(estimator, TableEstimator) and estimator.trains_in_waves():
        room = max(1, _CELLS_AT_ONCE // workers.shared.table.frame.size)
        train, size = _in_waves, min(room, math.ceil(len(splits) / workers.count))
    numbered = list(enumerate(splits))
    calls = (
        partial(_task, train, estimator, dict(numbered[start : start + size]), len(splits) - 1)
        for start in range(0, len(splits), size)
    )
    results: dict[int, np.ndarray] = {}
    last = None
    for found, fitted in workers.run(calls):
        results |= found
        last = last if fitted is None else fitted
        on_folds(len(found))
    return [results[number] for number in range(len(splits))], last


def _task(
    train: Callable[[Any, Experiment, list[Split]], tuple[list[np.ndarray], Fitted]],
    estimator: BaseEstimator,
    splits: Mapping[int, Split],
    last: int,
    experiment: Experiment,
) -> tuple[dict[int, np.ndarray], Fitted | None]:
    """Only the last split's model is worth sending back."""
    with device_turn():
        found, fitted = train(estimator, experiment, list(splits.values()))
    return dict(zip(splits, found, strict=True)), fitted if last in splits else None


def _in_waves(
    estimator: BaseEstimator, experiment: Experiment, splits: list[Split]
) -> tuple[list[np.ndarray], Fitted]:
    folds = [Fold.of(estimator, experiment, split) for split in splits]
    models, jobs, tests = zip(*folds, strict=True)
    found = {}
    for index, probabilities in train_jobs(jobs, tests, write_models=True):
        if jobs[index].diverged:
            raise DivergedError(
                "Training diverged in a fold. Lower the learning_rate, alpha or psi."
            )
        found[index] = probabilities
    models[-1].calibration.set(jobs[-1].calibration)
    return [found[index] for index in range(len(splits))], models[-1]


def _by_fit(
    estimator: BaseEstimator, experiment: Experiment, splits: list[Split]
) -> tuple[list[np.ndarray], Fitted]:
    [split] = splits
    probabilities, fitted = fit_and_test(estimator, experiment, split)
    return [probabilities], fitted


def fit_and_test(
    estimator: BaseEstimator, experiment: Experiment, split: Split, **arguments: object
) -> tuple[np.ndarray, BaseEstimator]:
    """A split's test probabilities, and the clone that gave them."""
    estimator = clone(estimator)
    if isinstance(final := final_step(estimator)[1], TableEstimator):
        final.classes = experiment.classes.tolist()  # A subclass may have no such parameter.
    fit_split(estimator, experiment, split, **arguments)
    return probabilities_of(estimator, experiment.X(split.test), experiment.classes), estimator


def fit_split(
    estimator: BaseEstimator, experiment: Experiment, split: Split, **arguments: object
) -> BaseEstimator:
    """Fit on the training rows. The arguments go to the classifier, at the end of any pipeline."""
    prefix, final = final_step(estimator)
    takes_groups = is_search(final) or has_fit_parameter(final, "groups")
    if split.groups is not None and takes_groups and not _resamples(estimator):
        arguments["groups"] = split.groups
    if (weights := experiment.sample_weight(split.train)) is not None:
        if _resamples(estimator):
            raise InputError(
                "sample_weight cannot follow its rows through a pipeline's sampler. Leave one of "
                "them out, or give the sampler to SMOTESDAEClassifier(sampler=...)."
            )
        arguments["sample_weight"] = weights
    routed = {f"{prefix}{name}": value for name, value in arguments.items()}
    estimator.fit(experiment.X(split.train), experiment.y(split.train), **routed)
    return estimator


def _resamples(estimator: BaseEstimator) -> bool:
    if not isinstance(estimator, Pipeline):
        return False
    return any(hasattr(step, "fit_resample") or _resamples(step) for _, step in estimator.steps)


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
