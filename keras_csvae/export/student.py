"""The small networks that an ensemble is distilled into."""

from collections.abc import Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from csvae_core.columns.categories import FIRST_CATEGORY
from csvae_core.columns.numbers import LARGEST
from csvae_core.tables.rows import CODES, NUMERIC, Rows
from keras_csvae.engine import backend
from keras_csvae.engine.backend import Tensor
from keras_csvae.layers.embedding import WaveEmbedding
from keras_csvae.layers.members import Constants, MemberDense
from keras_csvae.layers.scaler import Scaler
from keras_csvae.models.classifier import TableClassifier

_EMBEDDING, _ROWS_AT_ONCE = 4, 8192
_MOST_WAVED = 32  # Numbers.
_FEATURES = "features"


class Student(keras.Model):
    """A plain ReLU network. A subclass says what it reads of a row."""

    def __init__(self, teacher: TableClassifier) -> None:
        super().__init__(dtype="float32")
        self.schema, self.classes, self.policy = teacher.schema, teacher.classes, teacher.policy
        self.class_totals, self.cost_matrix = teacher.class_totals, teacher.cost_matrix
        self.scaler: Scaler | None = None
        self.reference = teacher.record.reference

    def create_stack(self, width: int, hidden: Sequence[int], seed: int) -> None:
        widths = [width, *hidden, len(self.classes)]
        names = [
            *(f"encoder_{n}" for n in range(1, len(hidden) + 1)),
            "head",
        ]  # As Muon knows them.
        self.stack = [
            MemberDense(name, units, members=1, seed=seed)
            for name, units in zip(names, widths[1:], strict=True)
        ]
        for layer, inputs in zip(self.stack, widths, strict=False):
            layer.build((1, None, inputs))
        self.built = True

    def prepare(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The work that no trained weight enters, which training therefore does once."""
        return dict(inputs)

    def first_product(self, inputs: Mapping[str, Tensor], kernel: Tensor) -> Tensor:
        """The prepared rows' features times the first layer's kernel."""
        raise NotImplementedError

    def logits(self, prepared: Mapping[str, Tensor]) -> Tensor:
        first, *rest = self.stack
        hidden = self.first_product(prepared, first.kernel.value[0]) + first.bias.value[0, 0]
        for layer in rest:
            hidden = ops.matmul(ops.relu(hidden), layer.kernel.value[0]) + layer.bias.value[0, 0]
        return hidden

    def probabilities(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return ops.softmax(self.logits(self.prepare(inputs)))

    def prepare_rows(self, rows: Rows) -> dict[str, np.ndarray]:
        parts = [backend.run_once(self.prepare, piece) for piece in _pieces(rows)]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def predict_rows(self, rows: Rows) -> np.ndarray:
        return np.concatenate([backend.run_once(self.probabilities, p) for p in _pieces(rows)])


def _pieces(rows: Rows) -> list[dict[str, np.ndarray]]:
    starts = range(0, max(1, len(rows)), _ROWS_AT_ONCE)
    return [rows[start : start + _ROWS_AT_ONCE].inputs() for start in starts]


def student_of(teacher: TableClassifier, rows: Rows, hidden: Sequence[int]) -> Student:
    """The quickest kind that can read the teacher's columns."""
    if teacher.scaler.calendar is None and teacher.scaler.statistics is None:
        return CellStudent(teacher, rows, hidden)
    return FeatureStudent(teacher, hidden)


class FeatureStudent(Student):
    """Reads the teacher's own features, with class statistics averaged over its members."""

    scaler: Scaler

    def __init__(self, teacher: TableClassifier, hidden: Sequence[int]) -> None:
        super().__init__(teacher)
        self.scaler = Scaler("scaler", teacher.scaler.scaling)
        self.scaler.build_for(self.schema, 1, hold_out=True)
        statistics = teacher.scaler.statistics
        means = (
            {id(t): read.mean(axis=0) for t, read in statistics.read_lanes()} if statistics else {}
        )
        for own, theirs in zip(self.scaler.weights, teacher.scaler.weights, strict=True):
            value = means[id(theirs)] if id(theirs) in means else theirs.numpy()
            own.assign(np.broadcast_to(value, own.shape))
        width, self.embedding = self.scaler.width, _waves_like(teacher)
        if self.embedding is not None:
            width += self.embedding.waves * self.embedding.numbers
        self.create_stack(width, hidden, teacher.seed)

    def prepare(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {_FEATURES: ops.squeeze(self.scaler(inputs), 0)}

    def first_product(self, inputs: Mapping[str, Tensor], kernel: Tensor) -> Tensor:
        features = inputs[_FEATURES]
        if self.embedding is not None:
            features = ops.squeeze(self.embedding(ops.expand_dims(features, 0)), 0)
        return ops.matmul(features, kernel)


def _waves_like(teacher: TableClassifier) -> WaveEmbedding | None:
    """An embedding that starts as the first member's, unless waves would take most of the time."""
    theirs = getattr(getattr(teacher, "encoder", None), "embedding", None)
    if not isinstance(theirs, WaveEmbedding) or not 0 < theirs.numbers <= _MOST_WAVED:
        return None
    own = WaveEmbedding("embedding", theirs.waves, members=1, seed=teacher.seed)
    own.numbers = theirs.numbers
    own.build((1, None, teacher.scaler.width))
    own.set_weights([weight[:1] for weight in theirs.get_weights()])
    return own


class CellStudent(Student):
    """Reads clipped numbers and short category embeddings, which take few passes a row."""

    def __init__(self, teacher: TableClassifier, rows: Rows, hidden: Sequence[int]) -> None:
        super().__init__(teacher)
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
        width = len(low) * (1 + self.flagged) + len(sizes) * _EMBEDDING
        self.create_stack(width, hidden, teacher.seed)

    def first_product(self, inputs: Mapping[str, Tensor], kernel: Tensor) -> Tensor:
        parts, numbers = [], self.numbers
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
        return ops.matmul(parts[0] if len(parts) == 1 else ops.concatenate(parts, axis=1), kernel)
