"""Looking inside pipelines and searches for the classifier, its settings and its policy."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from csvae_core.errors import InputError, listing
from csvae_core.policy import Policy
from keras_csvae.estimators import TableEstimator, keras_model_of
from keras_csvae.evaluation.splits import Experiment
from keras_csvae.models.classifier import TableClassifier
from keras_csvae.settings import Settings


def is_search(estimator: object) -> bool:
    """Whether it is `GridSearchCV` or one of its kin."""
    return all(hasattr(estimator, name) for name in ("estimator", "cv", "refit"))


def unwrap(estimator: Any) -> tuple[Any, list[Any]]:
    """The innermost classifier, and the steps that change a table on its way there."""
    steps = []
    while isinstance(estimator, Pipeline) or is_search(estimator):
        if isinstance(estimator, Pipeline):
            steps += [step for _, step in estimator.steps[:-1] if hasattr(step, "transform")]
            estimator = estimator[-1]
        else:
            estimator = getattr(estimator, "best_estimator_", estimator.estimator)
    return estimator, steps


def final_step(estimator: Any) -> tuple[str, Any]:
    """The prefix of the last step's parameters, such as "model__", and that step."""
    prefix = ""
    while isinstance(estimator, Pipeline):
        prefix, estimator = f"{prefix}{estimator.steps[-1][0]}__", estimator[-1]
    return prefix, estimator


def model_of(estimator: object) -> TableClassifier | None:
    """The Keras model inside, if it is one of this package's and is fitted."""
    inner, _ = unwrap(estimator)
    model = keras_model_of(inner) if isinstance(inner, TableEstimator) else inner
    return model if isinstance(model, TableClassifier) else None


def settings_of(estimator: object) -> Settings | None:
    model = model_of(estimator)
    settings = unwrap(estimator)[0] if model is None else model.settings
    return settings if isinstance(settings, Settings) else None


def declared_kinds(estimator: object) -> dict[Any, str]:
    """The setting `columns`, unless other steps stand between it and the table."""
    settings = settings_of(estimator)
    return {} if settings is None or unwrap(estimator)[1] else dict(settings.columns or {})


def ignored_columns(estimator: object) -> list[Any]:
    return [name for name, kind in declared_kinds(estimator).items() if kind == "ignore"]


def experiment_for(
    estimator: object, X: Any, y: Any, sample_weight: Any, groups: Any, times: Any
) -> Experiment:
    """With the classes, and the copies, that the estimator's own `fit` would find."""
    settings = settings_of(estimator)
    if settings is None:
        return Experiment(X, y, sample_weight, groups, times)
    return Experiment(
        X,
        y,
        sample_weight,
        groups,
        times,
        classes=settings.classes,
        find_copies=settings.find_copies,
        ignored=ignored_columns(estimator),
    )


def check_cost_columns(fitted: object, X: Any, policy: Policy) -> None:
    """Refuse a pipeline that would decide by other amounts than those that it is judged by."""
    _, steps = unwrap(fitted)
    if not (steps and policy.columns):
        return
    seen = X
    for step in steps:
        seen = step.transform(seen)
    given, passed = policy.amounts(X), policy.amounts(seen)
    if given is not None and passed is not None and not np.allclose(given, passed):
        changed = np.array(policy.columns)[~np.isclose(given, passed).all(axis=0)]
        raise InputError(
            f"The pipeline changes {listing(changed)} before its classifier reads that as a cost. "
            'Let the column through as it is, with a ColumnTransformer\'s "passthrough".'
        )
