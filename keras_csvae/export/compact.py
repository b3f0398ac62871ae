"""One small network that imitates an ensemble, for files that must score many rows quickly."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops
from sklearn.neighbors import NearestNeighbors

from csvae_core.columns.categories import FIRST_CATEGORY
from csvae_core.columns.texts import NO_WORD, UNKNOWN_WORD
from csvae_core.errors import InputError, check_number
from csvae_core.schema import Schema
from csvae_core.tables.frames import Table
from csvae_core.tables.rows import Rows
from keras_csvae.autologging import unlogged
from keras_csvae.engine import backend
from keras_csvae.engine.backend import Program, Tensor
from keras_csvae.engine.layout import Layout, Parts
from keras_csvae.engine.loop import run_steps
from keras_csvae.engine.updates import State, adamw_step, with_muon
from keras_csvae.estimators import TableEstimator, keras_model_of
from keras_csvae.export.student import Student, student_of
from keras_csvae.layers.calendar import dates_of
from keras_csvae.layers.statistics import coded_numbers
from keras_csvae.models.classifier import TableClassifier

_TRANSFER_ROWS, _TRANSFER_CELLS, _REAL_ROWS = 400_000, 40_000_000, 40_000
_BATCH, _STEPS_PER_CALL = 512, 100
_LATER_ROWS, _MOST_UNKNOWN_WORDS = 0.4, 0.3  # Shares of the transfer set, and of a text's words.
_LEARNING_RATE, _WEIGHT_DECAY = 0.008, 0.01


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
    steps: int = 10_000,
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
    rows = model.schema.encode(x, amounts=model.pricing.amounts(x, model.schema))
    if len(rows) < 20:
        raise InputError(f"Distilling needs at least 20 typical rows; got {len(rows)}.")
    rows = rows[random.permutation(len(rows))[: 2 * _REAL_ROWS]]
    if validation_data is None:
        checked, rows = rows[: len(rows) // 10], rows[len(rows) // 10 :]
    else:
        checked = model.labelled_rows(validation_data)
    student = student_of(model, rows, hidden)
    transfer_set = _transfer_set(model, student, rows[:_REAL_ROWS], random)
    _train_student(student, transfer_set, model.predict_rows(transfer_set), steps, random)

    full, compact = model.predict_rows(checked), student.predict_rows(checked)
    policy, pricing = (p.with_amounts(checked.amounts) for p in (model.policy, model.pricing))
    decisions = [policy.expected_costs(found).argmin(axis=1) for found in (compact, full)]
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


@unlogged
def _transfer_set(
    teacher: TableClassifier, student: Student, rows: Rows, random: np.random.Generator
) -> Rows:
    """Points on the lines between neighbouring rows, which is where new rows tend to fall."""
    schema = teacher.schema
    width = max(student.scaler.width if student.scaler else len(schema.used), schema.words)
    count = min(_TRANSFER_ROWS, _TRANSFER_CELLS // width)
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
    between = np.where([column.whole for column in schema.numeric], between.round(), between)
    numeric = np.where(np.isfinite(between), between, own.numeric)
    # Between two dates, or numbers that act as codes, lies one that is like neither.
    for place in (*dates_of(schema), *coded_numbers(schema)):
        is_taken = random.random(count) < np.abs(along[:, 0])
        numeric[:, place] = np.where(is_taken, other.numeric[:, place], own.numeric[:, place])
    _move_some_later(numeric, schema, random)
    is_swapped = random.random(own.codes.shape) < np.abs(along)
    codes, words = np.where(is_swapped, other.codes, own.codes), own.words.copy()
    for _, place, part in schema.texts:
        ids = np.where(is_swapped[:, place, None], other.words[:, part], own.words[:, part])
        # The teacher knows the words of its training rows far better than those of new ones.
        share = random.uniform(-_MOST_UNKNOWN_WORDS, _MOST_UNKNOWN_WORDS, (count, 1))
        is_lost = (random.random(ids.shape, np.float32) < share) & (ids != NO_WORD)
        words[:, part] = np.where(is_lost, UNKNOWN_WORD, ids)
    # A few blank and unseen cells, so that the student treats them as the teacher does.
    codes = np.where(
        random.random(codes.shape) < 0.003, random.integers(FIRST_CATEGORY, size=codes.shape), codes
    )
    return Rows.of(numeric, codes.astype(np.int32), words=words)


def _move_some_later(numeric: np.ndarray, schema: Schema, random: np.random.Generator) -> None:
    """A file is mostly given dates after training's, which the teacher reads in another way.

    A row's dates move together by whole weeks, which keeps their weekdays, hours and gaps.
    """
    spans = {at: np.subtract(d.span or 0, d.offset) for at, d in dates_of(schema).items()}
    if not spans:
        return
    latest = max(spans, key=lambda place: spans[place][1] + schema.offsets[place])
    weeks = random.integers(1, np.ptp(spans[latest]) // 7 + 53, len(numeric))
    days = 7 * weeks * (random.random(len(numeric)) < _LATER_ROWS)
    for place, (first, last) in spans.items():
        is_real = (numeric[:, place] >= first) & (numeric[:, place] <= last)
        numeric[:, place] += days * is_real


def _train_student(
    student: Student,
    transfer_set: Rows,
    targets: np.ndarray,
    steps: int,
    random: np.random.Generator,
) -> None:
    parts = Parts(Layout(student.trainable_weights, per_member=True), lanes=1)
    # Weigh rows by what a wrong decision there would cost, or rare classes would be neglected.
    costs = student.policy.table[0] if student.policy.is_matrix else student.cost_matrix.values
    stakes = targets @ np.ptp(costs, axis=1)
    weighted = targets * (stakes / max(stakes.mean(), 1e-30))[:, None].astype(np.float32)

    def train(weights: State, state: State, table: dict[str, Tensor], rows: Tensor) -> Any:
        def loss(step: Tensor, weights: State, no_state: State) -> tuple[Tensor, State]:
            batch = {name: tf.gather(column, rows[step]) for name, column in table.items()}
            with backend.standing_in(parts.pairs(weights)):
                log_probabilities = ops.log_softmax(student.logits(batch))
            return -ops.mean(ops.sum(batch["targets"] * log_probabilities, axis=1)), no_state

        steer, decays = partial(with_muon, parts), [_WEIGHT_DECAY] * len(weights)
        update = partial(adamw_step, rate=_LEARNING_RATE, decays=decays, steer=steer)
        return run_steps(_STEPS_PER_CALL, loss, update, (weights, state, []))[:2]

    weights = [own.pack((v.numpy() for v in own.variables), 1) for own in parts.layouts]
    state = [np.array([0, 0, steps], np.float32), *map(np.zeros_like, weights * 2)]
    program = Program(train, None)
    table = backend.to_device(student.prepare_rows(transfer_set) | {"targets": weighted})
    for _ in range(0, steps, _STEPS_PER_CALL):
        rows = random.integers(len(transfer_set), size=(_STEPS_PER_CALL, _BATCH), dtype=np.int32)
        weights, state = program(weights, state, table, rows)
    for variable, value in parts.pairs([np.asarray(part) for part in weights]):
        variable.assign(value)
