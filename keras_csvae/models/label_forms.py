"""Which form of labels a user's loss or metric takes. Its name plays no part."""

from collections.abc import Callable
from enum import Enum, auto

import keras
import numpy as np
from keras import losses, metrics, ops

from csvae_core.errors import InputError
from keras_csvae.engine.backend import Tensor

# With two classes, these mean the second one. Given one-hot rows they would pool both.
_ABOUT_ONE_CLASS = (
    *(metrics.AUC, metrics.Precision, metrics.Recall, metrics.BinaryAccuracy, metrics.BinaryIoU),
    *(metrics.TruePositives, metrics.FalsePositives, metrics.TrueNegatives, metrics.FalseNegatives),
    *(metrics.PrecisionAtRecall, metrics.RecallAtPrecision),
    *(metrics.SensitivityAtSpecificity, metrics.SpecificityAtSensitivity),
    *(metrics.BinaryCrossentropy, losses.BinaryCrossentropy, losses.BinaryFocalCrossentropy),
)


class LabelForm(Enum):
    INDICES = auto()
    ONE_HOT = auto()
    SECOND_CLASS = auto()

    def arguments(self, labels: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        """`y_true` and `y_pred`, from class indices and probabilities [rows, classes]."""
        # A tensor straight from a softmax brings its logits, which binary functions would misread.
        probabilities = probabilities * 1.0
        if self is LabelForm.ONE_HOT:
            return ops.one_hot(labels, probabilities.shape[-1], dtype="float32"), probabilities
        if self is LabelForm.SECOND_CLASS:
            return ops.cast(labels, "float32")[:, None], probabilities[:, 1:]
        return ops.cast(labels, "float32"), probabilities


def known_form(judge: object, classes: int) -> LabelForm | None:
    """The form for those of Keras's own classes that would accept a wrong one."""
    if not isinstance(judge, _ABOUT_ONE_CLASS):
        return None
    picks_classes = any(getattr(judge, key, None) is not None for key in ("class_id", "top_k"))
    whole_row = classes > 2 or picks_classes or getattr(judge, "multi_label", False)
    return LabelForm.ONE_HOT if whole_row else LabelForm.SECOND_CLASS


def tried_form(measure: Callable[[Tensor, Tensor], Tensor], name: str, classes: int) -> LabelForm:
    """Indices, as Keras would pass them, unless a trial shows that `measure` needs one-hot rows.

    The wrong form raises an error, or mixes up the rows so that their order changes the result.
    """
    # More rows than classes, with the last class in the first row alone.
    labels = np.append(classes - 1, np.arange(2 * classes + 2) % (classes - 1)).astype(np.int32)
    probabilities = np.random.default_rng(0).dirichlet(np.ones(classes), len(labels))
    probabilities[:, 0] += np.arange(len(labels)) % 3 > 0
    probabilities = (probabilities / probabilities.sum(axis=1, keepdims=True)).astype(np.float32)

    def result(form: LabelForm, order: slice) -> list[float]:
        rows = (ops.convert_to_tensor(array[order].copy()) for array in (labels, probabilities))
        return [np.mean(np.asarray(v)) for v in keras.tree.flatten(measure(*form.arguments(*rows)))]

    cause: Exception | None = None
    for form in (LabelForm.INDICES, LabelForm.ONE_HOT):
        try:
            forwards, backwards = result(form, slice(None)), result(form, slice(None, None, -1))
        except Exception as error:  # Each backend has errors of its own for unlike shapes.
            cause = cause or error
            continue
        if np.allclose(forwards, backwards, rtol=1e-3, atol=1e-6, equal_nan=True):
            return form
    raise InputError(
        f"{name!r} must take class indices [rows] or one-hot rows, and probabilities "
        f"[rows, {classes}]. With each it fails, or depends on the order of the rows."
    ) from cause
