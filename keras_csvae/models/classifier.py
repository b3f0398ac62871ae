"""The Keras interface that CSVAE and SDAE share, taking raw tables and any labels."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from keras_csvae.costs import CostMatrix
from keras_csvae.decisions import cost_table, decide, with_prevalence
from keras_csvae.errors import DivergedError, InputError
from keras_csvae.models import fitting
from keras_csvae.models.compiled import Compiled
from keras_csvae.models.losses import MeanCost
from keras_csvae.models.saving import SavedNetwork
from keras_csvae.tables.chunks import Chunk, chunk_reader, frames, is_stream
from keras_csvae.tables.rows import CODES, NOISE_KEY, NUMERIC, WEIGHT, Rows
from keras_csvae.training import backend
from keras_csvae.training.data import Source
from keras_csvae.training.feed import Resampler
from keras_csvae.training.fit import Validator, fit_job
from keras_csvae.training.folds import folds_by_cuts, row_draws
from keras_csvae.training.job import Job
from keras_csvae.training.optimizer import CosineAdamW

_EVALUATION_ROWS = 2048


class TableClassifier(SavedNetwork):
    """`compile`, `fit`, `evaluate`, `predict` and `decide`.

    Attributes:
        classes: the sorted labels; the columns of `predict` follow them.
        costs: the `CostMatrix` in use.
        schema: the columns; `schema.describe()` shows every guess.
        training_summary: the chosen epoch, out-of-fold log loss and cost, and the like.
    """

    def compile(
        self,
        optimizer: Any = "auto",
        loss: Any = None,
        *,
        metrics: Any = None,
        weighted_metrics: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: bool | str = "auto",
    ) -> None:
        """Every argument is optional, and `fit` calls this if you have not.

        Args:
            optimizer: "auto" follows the `solver` setting; or "lbfgs", or any Keras optimizer.
            loss: stands in for the cross-entropy; psi and the cost weights still multiply it.
            metrics: any Keras metrics. Each is given labels in the form it expects.
        """
        self._solver = "lbfgs" if optimizer == "lbfgs" else None
        if optimizer in ("auto", "lbfgs"):
            optimizer = CosineAdamW(self.settings.learning_rate)
        self._compiled = Compiled(loss, metrics, weighted_metrics)
        self.wants_stock_loop = run_eagerly or jit_compile is False
        super().compile(
            optimizer,
            run_eagerly=run_eagerly,
            steps_per_execution=steps_per_execution,
            jit_compile=jit_compile,
        )
        if not isinstance(self.optimizer, CosineAdamW):
            self._solver = "adam"  # The user's optimizer takes batches, whatever `solver` says.
        if self.classes is not None:
            self._finish_compiling()

    def build_head(self, costs: CostMatrix) -> None:
        super().build_head(costs)
        if self.compiled:
            self._finish_compiling()

    def _finish_compiling(self) -> None:
        if not self.compiled:
            self.compile()
        elif not self._compiled.terms:
            if not self.optimizer.built:
                self.optimizer.build(self.trainable_variables)
            cost = MeanCost(self.costs, most_probable=not self.settings.calibrate)
            self._compiled.build(self.main_stage().names, cost, len(self.classes))

    @property
    def is_portable(self) -> bool:
        """Whether the engine's own loop does all that was asked for in `compile`."""
        plain = self._compiled.loss is None and not self._compiled.users
        return plain and self._is_ours and type(self.optimizer) is CosineAdamW

    @property
    def training_summary(self) -> dict[str, Any] | None:
        return self.memory.summary

    @property
    def decision_costs(self) -> CostMatrix:
        """What `decide` uses by default. Uncalibrated models take the most probable class."""
        return self.costs if self.settings.calibrate else CostMatrix.equal(self.classes)

    def adapt(self, x: Any, y: Any = None, sample_weight: Any = None) -> None:
        """Learn the columns and classes and create the weights, without training."""
        fitting.adapt(self, fitting.read_source(self, x, y, sample_weight, None, None, None))

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        verbose: Any = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: Any = 1,
        *,
        groups: Any = None,
        resampler: Resampler | None = None,
    ) -> keras.callbacks.History:
        """Train, keep the epoch with the best out-of-fold log loss, and calibrate.

        The arguments are Keras's, with these differences.

        Args:
            x: a frame, an array, a dict of columns, a batched dataset or a `LabelledFile`.
            y: labels of any kind, as a vector, a column or one-hot rows.
            epochs: None follows the size of the table.
            validation_split: stratified and at random, not the last rows.
            class_weight: leans the training only; calibration takes the lean out again.
            sample_weight: how many cases each row stands for, also in calibration.
            groups: rows of one group are never on both sides of a split.
            resampler: resamples each member's own training rows, after every split; see `Smote`.
        """
        if validation_split and validation_data is None:
            kept, held = fitting.split_off(self, x, y, sample_weight, groups, validation_split)
            source = Source.of_table(kept, fitting.data_seed(self))
            validation_data = (held.frame, held.labels, held.weights)
        else:
            source = fitting.read_source(self, x, y, sample_weight, groups, steps_per_epoch, epochs)
        job = fitting.make_job(
            self,
            source,
            epochs=epochs,
            batch_size=batch_size or fitting.stream_batch_size(x),
            steps_per_epoch=steps_per_epoch,
            shuffle=shuffle,
            class_weight=class_weight,
            resampler=resampler,
            solver=self._solver if self.compiled else None,
        )
        self._finish_compiling()
        validate = self._validator(
            validation_data, validation_steps, validation_batch_size, validation_freq
        )
        self.before_training(job)
        history = fit_job(job, callbacks, verbose, initial_epoch, validate)
        fitting.conclude(self, job)
        return history

    def before_training(self, job: Job) -> None:
        """A subclass's chance to pretrain."""

    def study(self, job: Job) -> dict[str, Any]:
        """A subclass's chance to learn more from the trained weights, and add to the summary."""
        return {}

    def _validator(
        self, data: Any, steps: int | None, batch_size: int | None, frequency: Any
    ) -> Validator | None:
        if data is None:
            return None
        rows = self.labelled_rows(data, steps)

        def validate(epoch: int, callbacks: keras.callbacks.CallbackList) -> dict[str, float]:
            if not self._should_eval(epoch, frequency):
                return {}
            if len(rows) > (batch_size or _EVALUATION_ROWS):
                logs = self.evaluate(rows, None, batch_size, callbacks=callbacks, return_dict=True)
            else:  # Keras's loop would take longer to start than a small table's epoch takes.
                callbacks.on_test_begin()
                logs = self.test_on_batch(rows, return_dict=True)
                callbacks.on_test_end(logs)
            return {f"val_{name}": value for name, value in logs.items()}

        return validate

    def labelled_rows(self, data: Any, steps: int | None = None) -> Rows:
        """Encode `validation_data`: a dataset, (x, y) or (x, y, sample_weight)."""
        x, y, weights = (
            (data, None, None) if is_stream(data) else keras.utils.unpack_x_y_sample_weight(data)
        )
        return self._labelled(x, y, weights, steps)

    def _labelled(self, x: Any, y: Any, weights: Any, steps: int | None = None) -> Rows:
        if isinstance(x, Rows):
            return x
        classes = self.classes if self.settings.classes is None else self.settings.classes
        chunks = (
            chunk_reader(x, classes, steps)()
            if is_stream(x)
            else [Chunk.of(x, y, weights, classes=classes)]
        )
        parts = [chunk.encode(self.schema, self.classes) for chunk in chunks]
        if not sum(part.weights.sum() for part in parts):
            raise InputError("There are no rows with any weight to evaluate.")
        rows = Rows.join(parts)
        self.schema.warn_if_broken(rows)
        return replace(rows, weights=rows.weights / rows.weights.mean())

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """The loss and its parts, the mean cost and any metrics, for the calibrated ensemble."""
        self.require_built("evaluate")
        self._finish_compiling()
        rows = self._labelled(x, y, sample_weight, steps)
        size = min(batch_size or _EVALUATION_ROWS, len(rows))
        size += -size % len(backend.devices())
        inputs, labels, weights = _whole_batches(
            rows[: steps * size] if steps and not is_stream(x) else rows, size
        )
        return super().evaluate(
            inputs, labels, size, verbose, weights, callbacks=callbacks, return_dict=return_dict
        )

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        self.require_built("evaluate")
        self._finish_compiling()
        batch = _whole_batches(self._labelled(x, y, sample_weight), len(backend.devices()))
        return super().test_on_batch(*batch, return_dict=return_dict)

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """One step, in which each member still skips its held-out rows. It does not recalibrate."""
        self.require_built("train on single batches (or call adapt(x, y))")
        self._finish_compiling()
        rows, members = self._labelled(x, y, sample_weight), self.settings.members
        weights = np.tile(rows.weights, (members, 1))
        if self.settings.calibrate and self.memory.fold_cuts is not None:
            draws = row_draws(rows, fitting.data_seed(self))
            weights *= (
                folds_by_cuts(np.array(self.memory.fold_cuts), rows, draws)
                != np.arange(members)[:, None]
            )
        lean = fitting.class_weights(class_weight, self.classes, np.array(self.memory.class_totals))
        step = np.random.default_rng([self.seed, int(self.optimizer.iterations.numpy())])
        inputs = {name: np.tile(cells, (members, 1, 1)) for name, cells in rows.inputs().items()}
        inputs |= {WEIGHT: weights, NOISE_KEY: step.integers(2**31, size=members, dtype=np.int32)}
        labels = np.tile(rows.labels, (members, 1))
        return super().train_on_batch(
            inputs, labels, weights * lean[labels].astype("f"), return_dict=return_dict
        )

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        self.require_built("call it")
        if isinstance(inputs, keras.KerasTensor) or keras.ops.is_tensor(inputs):
            if self.schema.categorical or inputs.shape[-1] != len(self.schema.columns):
                raise InputError(
                    f"A tensor must have the model's {len(self.schema.columns)} "
                    "columns, all numbers."
                )
            inputs = {
                NUMERIC: keras.ops.take(
                    keras.ops.cast(inputs, "float32"), self.schema.positions, axis=1
                )
            }
        elif not (isinstance(inputs, Mapping) and (NUMERIC in inputs or CODES in inputs)):
            inputs = self.schema.encode(inputs).inputs()
        return super().__call__(inputs, *args, **kwargs)

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> np.ndarray:
        """Calibrated probabilities, [rows, classes]. The model picks its own batch size."""
        self.require_built("predict")
        hooks = keras.callbacks.CallbackList(callbacks, model=self) if callbacks else None
        if hooks:
            hooks.on_predict_begin()
        parts = [np.empty((0, len(self.classes)), np.float32)]
        for step, frame in enumerate(frames(x, steps)):
            if hooks:
                hooks.on_predict_batch_begin(step)
            rows = self.schema.encode(frame)
            self.schema.warn_if_broken(rows)
            # "auto" shows a bar only where there is time to see one.
            shown = verbose == 1 or (verbose == "auto" and len(rows) > 200_000)
            bar = keras.utils.Progbar(len(rows), unit_name="row") if shown else None
            parts.append(self.predict_rows(rows, bar.update if bar else None))
            if hooks:
                hooks.on_predict_batch_end(step, {"outputs": parts[-1]})
        if hooks:
            hooks.on_predict_end()
        return parts[1] if len(parts) == 2 else np.concatenate(parts)

    def predict_rows(self, rows: Rows, on_progress: Any = None) -> np.ndarray:
        """`predict` for rows that are already encoded."""
        probabilities = self.infer("probabilities", rows, on_progress)
        if self.memory.diverged or np.isnan(probabilities.sum()):
            raise DivergedError("This model's training diverged, so it cannot predict.")
        return probabilities

    def predict_on_batch(self, x: Any) -> np.ndarray:
        return self.predict(x, verbose=0)

    def decide(
        self,
        x: Any,
        costs: Any = None,
        *,
        actions: Mapping[str, Any] | None = None,
        capacity: Mapping[Any, float] | None = None,
        fill: bool = False,
        prevalence: Mapping[Any, float] | None = None,
    ) -> np.ndarray:
        """The label of least expected cost for each row.

        Args:
            costs: other costs than the model's, or costs per row. No retraining is needed.
            actions: answers that are not classes; see `keras_csvae.decide`.
            capacity: the most rows that may get an answer; see `keras_csvae.decide`.
            fill: use every place in `capacity`.
            prevalence: the classes' shares now, where they differ from training.
        """
        probabilities, totals = self.predict(x, verbose=0), np.array(self.memory.class_totals)
        if prevalence:
            probabilities = with_prevalence(
                probabilities, self.classes, totals / totals.sum(), prevalence
            )
        table = (
            self.decision_costs.values[None]
            if costs is None
            else cost_table(costs, self.classes, len(probabilities), totals)
        )
        return decide(
            probabilities,
            table,
            classes=self.classes,
            actions=actions,
            capacity=capacity,
            fill=fill,
        )

    def summary(self, *args: Any, **kwargs: Any) -> None:
        self.require_built("ask for a summary (or call adapt(x, y))")
        super().summary(*args, **kwargs)

    def export(
        self, filepath: Any, format: str = "tf_saved_model", verbose: Any = None, **options: Any
    ) -> None:
        """Write a checked ONNX file or SavedModel; see `keras_csvae.export`."""
        from keras_csvae import export  # It needs TensorFlow, which training does not.

        export.in_format(self, filepath, format, **options)


def _whole_batches(rows: Rows, size: int) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """Fill the last batch with weightless copies: one shape to compile, which devices divide."""
    slots = np.arange(len(rows) + -len(rows) % size)
    padded = rows[slots % len(rows)]
    weights = padded.weights * (slots < len(rows)) * np.float32(len(slots) / rows.weights.sum())
    return padded.inputs() | {WEIGHT: weights}, padded.labels, weights
