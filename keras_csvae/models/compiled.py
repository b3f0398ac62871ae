"""What `compile` was given: the user's loss and metrics, each fed labels in the form it expects."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_csvae.errors import InputError
from keras_csvae.training.backend import Tensor

_TWO_CLASS_METRICS = (
    *(keras.metrics.AUC, keras.metrics.Precision, keras.metrics.Recall),
    *(keras.metrics.TruePositives, keras.metrics.FalsePositives),
    *(keras.metrics.TrueNegatives, keras.metrics.FalseNegatives),
    *(keras.metrics.PrecisionAtRecall, keras.metrics.RecallAtPrecision),
    *(keras.metrics.SensitivityAtSpecificity, keras.metrics.SpecificityAtSensitivity),
)


def as_expected(judge: Any, labels: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """Indices for a sparse loss or metric, the second class for a binary one, else one-hot."""
    function = getattr(judge, "fn", None) or getattr(judge, "_fn", None)
    name = (type(judge).__name__ + getattr(function, "__name__", "")).lower()
    if "sparse" in name:
        return labels, probabilities
    classes = probabilities.shape[-1]
    whole_row = any(getattr(judge, key, None) is not None for key in ("class_id", "top_k"))
    binary = "binary" in name or isinstance(judge, _TWO_CLASS_METRICS)
    if classes == 2 and binary and not (whole_row or getattr(judge, "multi_label", False)):
        return ops.cast(labels, "float32")[..., None], probabilities[..., 1:]
    return ops.one_hot(labels, classes, dtype="float32"), probabilities


class Compiled:
    """Kept out of Keras's tracking, so that no metric's running total is saved with the model."""

    def __init__(self, loss: Any, metrics: Any, weighted_metrics: Any) -> None:
        self.loss = None if loss in (None, "auto") else _loss(loss)
        self.metrics = [_metric(metric) for metric in keras.tree.flatten(metrics or [])]
        self.weighted_metrics = [
            _metric(metric) for metric in keras.tree.flatten(weighted_metrics or [])
        ]
        for metric in self.weighted_metrics:
            if metric.name in [other.name for other in self.metrics]:
                metric.name = f"weighted_{metric.name}"
        self.users = self.metrics + self.weighted_metrics
        self.terms: dict[str, keras.metrics.Mean] = {}
        self.cost: list[keras.metrics.Metric] = []

    def build(self, terms: tuple[str, ...], cost: keras.metrics.Metric, classes: int) -> None:
        self.terms = {name: keras.metrics.Mean(name=name, dtype="float32") for name in terms}
        self.cost = [cost] * (cost.name not in [metric.name for metric in self.users])
        labels, even = np.zeros(2, np.int32), np.full((2, classes), 1 / classes, np.float32)
        for metric in self.users:  # Some make their variables on first use, which a loop forbids.
            metric.update_state(*as_expected(metric, *map(ops.convert_to_tensor, (labels, even))))
            metric.reset_state()

    def all_metrics(self) -> list[keras.metrics.Metric]:
        return [*self.terms.values(), *self.cost, *self.users]


def _loss(loss: Any) -> keras.losses.Loss:
    loss = keras.losses.get(loss)
    if getattr(loss, "from_logits", False):
        raise InputError(
            "This model gives probabilities, so its loss must not set from_logits=True."
        )
    return loss if isinstance(loss, keras.losses.Loss) else _FunctionLoss(loss)


@keras.saving.register_keras_serializable(package="keras_csvae", name="FunctionLoss")
class _FunctionLoss(keras.losses.Loss):
    def __init__(self, fn: Any) -> None:
        super().__init__()
        self.fn = keras.losses.get(fn)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return self.fn(y_true, y_pred)

    def get_config(self) -> dict[str, Any]:
        return {"fn": keras.saving.serialize_keras_object(self.fn)}


def _metric(metric: Any) -> keras.metrics.Metric:
    if metric in ("accuracy", "acc"):
        return keras.metrics.CategoricalAccuracy(name=metric)
    metric = keras.metrics.get(metric)
    if isinstance(metric, keras.metrics.Metric):
        return metric
    return keras.metrics.MeanMetricWrapper(metric, name=metric.__name__)
