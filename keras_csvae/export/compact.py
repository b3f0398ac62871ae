"""One small network that imitates an ensemble, for files that must score many rows quickly."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops
from sklearn.neighbors import NearestNeighbors

from csvae_core.columns.categories import FIRST_CATEGORY
from csvae_core.columns.numbers import LARGEST
from csvae_core.errors import InputError, check_number
from csvae_core.policy import Policy
from csvae_core.tables.frames import Table
from csvae_core.tables.rows import CODES, NUMERIC, Rows
from keras_csvae.engine import backend
from keras_csvae.engine.backend import Program, Tensor
from keras_csvae.engine.layout import Layout
from keras_csvae.engine.loop import run_steps
from keras_csvae.engine.updates import State, adamw_step
from keras_csvae.estimators import TableEstimator, keras_model_of
from keras_csvae.layers.members import Constants, MemberDense
from keras_csvae.models.classifier import TableClassifier

_TRANSFER_ROWS, _TRANSFER_CELLS, _REAL_ROWS = 400_000, 40_000_000, 40_000
_BATCH, _STEPS_PER_CALL, _EMBEDDING = 512, 100, 4
_LEARNING_RATE, _WEIGHT_DECAY = 0.008, 0.01


class Student(keras.Model):
    """A plain ReLU network on clipped numbers and short category embeddings: few passes a row."""

    def __init__(self, teacher: TableClassifier, rows: Rows, hidden: Sequence[int]) -> None:
        super().__init__(dtype="float32")
        self.schema, self.classes, self.policy = (
            teacher.schema,
            teacher.classes,
            teacher.policy,
        )
        self.flagged = bool(teacher.scaler.flags)
        fill = teacher.scaler.fill.numpy()[0]
        filled = np.where(np.abs(rows.numeric) < LARGEST, rows.numeric, fill).astype(float)
        low, high = (
            np.quantile(filled, [0.001, 0.999], axis=0, method="nearest")
            if filled.size
            else (fill[0],) * 2
        )
        low, high = np.where(low < high, (low, high), self.schema.ranges())
        clipped = np.clip(filled, low, high)
        spread = np.maximum(clipped.std(axis=0), 0.02 * (high - low))
        scale = 1 / np.where(spread > 1 / LARGEST, spread, np.inf)
        self.numbers = Constants("numbers")
        self.numbers.create(
            {
                "fill": fill,
                "low": low,
                "high": high,
                "centre": clipped.mean(axis=0),
                "scale": scale,
            },
        )
        sizes = [FIRST_CATEGORY + len(column.categories) for column in self.schema.categorical]
        self.starts = np.cumsum([0, *sizes], dtype=np.int32)[:-1]
        if sizes:
            start = np.random.default_rng(teacher.seed).normal(size=(1, sum(sizes), _EMBEDDING))
            self.table = self.add_weight(
                shape=start.shape, initializer=lambda shape, dtype: start.astype("f"), name="table"
            )
        widths = [
            len(low) * (1 + self.flagged) + len(sizes) * _EMBEDDING,
            *hidden,
            len(self.classes),
        ]
        self.stack = [
            MemberDense(f"dense_{k}", units, members=1, seed=teacher.seed)
            for k, units in enumerate(widths[1:])
        ]
        for layer, width in zip(self.stack, widths, strict=False):
            layer.build((1, None, width))
        self.built = True

    def logits(self, inputs: Mapping[str, Tensor]) -> Tensor:
        parts, numbers = [], self.numbers
        kernel = self.stack[0].kernel.value[0]
        if NUMERIC in inputs:
            blank = ops.isnan(inputs[NUMERIC])
            filled = ops.where(blank, numbers.fill.value, inputs[NUMERIC])
            parts.append(
                ops.minimum(ops.maximum(filled, numbers.low.value), numbers.high.value)
                - numbers.centre.value
            )
            parts += [ops.cast(blank, "float32")] if self.flagged else []
            # Scaling the kernel instead of the rows folds into a constant on export.
            rest = kernel.shape[0] - len(self.schema.numeric)
            kernel = kernel * ops.pad(numbers.scale.value, [[0, rest]], constant_values=1)[:, None]
        if CODES in inputs:
            embedded = tf.gather(self.table.value[0], inputs[CODES] + self.starts)
            parts.append(ops.reshape(embedded, (-1, len(self.starts) * _EMBEDDING)))
        hidden = parts[0] if len(parts) == 1 else ops.concatenate(parts, axis=1)
        for index, layer in enumerate(self.stack):
            hidden = (
                ops.matmul(ops.relu(hidden), layer.kernel.value[0])
                if index
                else ops.matmul(hidden, kernel)
            )
            hidden = hidden + layer.bias.value[0, 0]
        return hidden

    def probabilities(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return ops.softmax(self.logits(inputs))

    def predict_rows(self, rows: Rows) -> np.ndarray:
        starts = range(0, max(1, len(rows)), 65536)
        return np.concatenate(
            [backend.run_once(self.probabilities, rows[s : s + 65536].inputs()) for s in starts]
        )


@dataclass(repr=False)
class Distilled:
    """A compact model for `to_onnx` or `to_saved_model`, and how it compares with the full one.

    Attributes:
        agreement: the share of checked rows on which the two decide alike.
        cost: its mean cost on those rows.
        full_cost: the full model's.
        basis: which rows those were, and whether their costs are real or expected.
    """

    model_: Student
    agreement: float
    cost: float
    full_cost: float
    basis: str

    def __repr__(self) -> str:
        return (
            f"The compact model decides as the full one on {self.agreement:.2%} of {self.basis} "
            f"{self.cost:.4g} a row against {self.full_cost:.4g}."
        )


def distil(
    model: TableClassifier | TableEstimator,
    x: Table,
    *,
    validation_data: Any = None,
    hidden: Sequence[int] = (128, 64),
    steps: int = 20_000,
    verbose: bool = True,
) -> Distilled:
    """Train one small network to give the ensemble's probabilities, on and between the rows `x`.

    Args:
        x: typical rows, such as the training rows. They need no labels.
        validation_data: (x, y) that the model never trained on, to compare real costs. Without
            it a tenth of `x` is set aside, and costs are those that the full model expects.
        hidden: the sizes of the hidden layers.
        steps: how many batches to train on.
        verbose: print the comparison to standard error.
    """
    model = keras_model_of(model)
    if not isinstance(model, TableClassifier):
        raise InputError(
            f"distil takes a fitted model or estimator of this package, not {model!r}."
        )
    model.require_fitted("distil it")
    check_number("steps", steps, 1, whole=True)
    check_number("Each size in hidden", list(hidden), 1, whole=True, many=True)
    random = np.random.default_rng(model.seed)
    rows = model.schema.encode(x)
    if len(rows) < 20:
        raise InputError(f"Distilling needs at least 20 typical rows; got {len(rows)}.")
    rows = rows[random.permutation(len(rows))[: 2 * _REAL_ROWS]]
    if validation_data is None:
        checked, rows = rows[: len(rows) // 10], rows[len(rows) // 10 :]
    else:
        checked = model.labelled_rows(validation_data)
    student = Student(model, rows, hidden)
    transfer_set = _transfer_set(model, rows[:_REAL_ROWS], random)
    _train_student(student, transfer_set, model.predict_rows(transfer_set), steps, random)

    full, compact = model.predict_rows(checked), student.predict_rows(checked)
    decisions, pricing = (
        [model.policy.choose(found) for found in (compact, full)],
        Policy(model.costs),
    )
    prices = (
        pricing.expected_costs(full) if validation_data is None else pricing.prices(checked.labels)
    )
    costs = [
        float(np.average(prices[np.arange(len(checked)), own], weights=checked.weights))
        for own in decisions
    ]
    basis = f"{len(checked):,} " + (
        "rows set aside, at an expected cost of"
        if validation_data is None
        else "validation rows, at a cost of"
    )
    result = Distilled(
        student, float(np.mean(decisions[0] == decisions[1])), costs[0], costs[1], basis
    )
    if verbose:
        print(result, file=sys.stderr)
    return result


def _transfer_set(teacher: TableClassifier, rows: Rows, random: np.random.Generator) -> Rows:
    """Points on the lines between neighbouring rows, which is where new rows tend to fall."""
    count = min(_TRANSFER_ROWS, _TRANSFER_CELLS // len(teacher.schema.used))
    pieces = (rows[start : start + 4096].inputs() for start in range(0, len(rows), 4096))
    features = np.concatenate([backend.run_once(teacher.features, piece)[0] for piece in pieces])
    neighbours = (
        NearestNeighbors(n_neighbors=12, algorithm="brute")
        .fit(features)
        .kneighbors(return_distance=False)
    )
    first = random.integers(len(rows), size=count)
    own, other = rows[first], rows[neighbours[first, random.integers(12, size=count)]]
    along = random.uniform(-0.3, 0.6, (count, 1)).astype(np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        between = own.numeric + along * (other.numeric - own.numeric)
    between = np.where(
        [column.whole for column in teacher.schema.numeric], between.round(), between
    )
    numeric = np.where(np.isfinite(between), between, own.numeric)
    codes = np.where(random.random(own.codes.shape) < np.abs(along), other.codes, own.codes)
    # A few blank and unseen cells, so that the student treats them as the teacher does.
    codes = np.where(
        random.random(codes.shape) < 0.003, random.integers(FIRST_CATEGORY, size=codes.shape), codes
    )
    return Rows.of(numeric, codes.astype(np.int32))


def _train_student(
    student: Student,
    transfer_set: Rows,
    targets: np.ndarray,
    steps: int,
    random: np.random.Generator,
) -> None:
    layout = Layout(student.trainable_weights, per_member=True)
    # Weigh rows by what a wrong decision there would cost, or rare classes would be neglected.
    stakes = targets @ np.ptp(student.policy.table[0], axis=1)
    weighted = targets * (stakes / max(stakes.mean(), 1e-30))[:, None].astype(np.float32)

    def train(weights: Tensor, state: State, table: dict[str, Tensor], rows: Tensor) -> Any:
        def loss(step: Tensor, weights: Tensor, no_state: State) -> tuple[Tensor, State]:
            batch = {name: tf.gather(column, rows[step]) for name, column in table.items()}
            with backend.standing_in(layout.pairs(weights)):
                log_probabilities = ops.log_softmax(student.logits(batch))
            return -ops.mean(ops.sum(batch["targets"] * log_probabilities, axis=1)), no_state

        update = partial(adamw_step, rate=_LEARNING_RATE, decay=_WEIGHT_DECAY)
        return run_steps(_STEPS_PER_CALL, loss, update, (weights, state, []))[:2]

    weights = layout.pack((variable.numpy() for variable in layout.variables), 1)
    state = [np.zeros_like(weights), np.zeros_like(weights), np.array([0, 0, steps], np.float32)]
    program = Program(train, None)
    table = backend.to_device(transfer_set.inputs() | {"targets": weighted})
    for _ in range(0, steps, _STEPS_PER_CALL):
        rows = random.integers(len(transfer_set), size=(_STEPS_PER_CALL, _BATCH), dtype=np.int32)
        weights, state = program(weights, state, table, rows)
    for variable, value in layout.pairs(np.asarray(weights)):
        variable.assign(value)
