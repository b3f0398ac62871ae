"""The Keras interface that every model shares, taking raw tables and any labels."""

import math
import time
from collections.abc import Container, Hashable
from importlib import import_module
from typing import Any

import keras
import numpy as np
import pandas as pd

from csvae_core import interrupts
from csvae_core.copies import originals_in
from csvae_core.files import PathLike
from keras_csvae.autologging import logged
from keras_csvae.engine.data import Source
from keras_csvae.engine.feed import HYPERPARAMETERS, NOISE_KEY, STATISTICS, WEIGHT, Resampler
from keras_csvae.engine.folds import folds_by_cuts, row_draws
from keras_csvae.engine.loop import Logs
from keras_csvae.models import calibrating, fitting, inspection
from keras_csvae.models.callbacks import Validator, fit_job
from keras_csvae.models.evaluating import EVALUATION_ROWS
from keras_csvae.models.explaining import ExplainedNetwork
from keras_csvae.models.from_labels import learn_from_labels, undone_unless_trained
from keras_csvae.models.out_of_fold import OutOfFold


class TableClassifier(ExplainedNetwork):
    """The base of `CSVAE` and `SDAE`, and of any model that trains as they do."""

    def adapt(self, x: Any, y: Any = None, sample_weight: Any = None) -> None:
        """Learn the columns and classes and create the weights, without training."""
        blocks = fitting.adapt(self, fitting.read_source(self, x, y, sample_weight))
        if self.scaler.statistics is not None and not self.record.is_trained:
            learn_from_labels(self, blocks, fitting.deal_folds(self, blocks))

    @logged("keras", "tensorflow")
    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        verbose: int | str = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: fitting.ClassWeight = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Container[int] = 1,
        *,
        groups: Any = None,
        resampler: Resampler | None = None,
    ) -> keras.callbacks.History:
        """Train, keep the epoch with the best out-of-fold log loss, and calibrate.

        The arguments are Keras's, with these differences.

        Args:
            x: a frame, an array, a dict of columns, a batched dataset or a `LabelledFile`.
            y: labels of any kind, as a vector, a column or one-hot rows.
            epochs: None trains while the held-out loss falls.
            validation_split: stratified and at random, not the last rows.
            class_weight: weighs the training only; calibration takes that out again.
            sample_weight: how many cases each row stands for, also in calibration.
            groups: rows of one group are never on both sides of a split.
            resampler: resamples each member's own training rows, after every split; see `Smote`.
        """
        deadline = time.monotonic() + (self.settings.time_limit or math.inf)
        with interrupts.remembered(), undone_unless_trained(self):
            if validation_split and validation_data is None:
                kept, held = fitting.split_off(self, x, y, sample_weight, groups, validation_split)
                source = Source.of_table(kept, fitting.data_seed(self))
                validation_data = (held.frame, held.labels, held.weights)
            else:
                source = fitting.read_source(
                    self, x, y, sample_weight, groups, steps_per_epoch, epochs
                )
            if not self.compiled:
                self.compile()
            job = fitting.make_job(
                self,
                source,
                epochs=epochs,
                batch_size=batch_size or fitting.stream_batch_size(x),
                steps_per_epoch=steps_per_epoch,
                shuffle=shuffle,
                class_weight=class_weight,
                resampler=resampler,
                deadline=deadline,
            )
            validate = self._validator(
                validation_data, validation_steps, validation_batch_size, validation_freq
            )
            return fit_job(self, job, callbacks, verbose, initial_epoch, validate)

    def _validator(
        self, data: Any, steps: int | None, batch_size: int | None, frequency: int | Container[int]
    ) -> Validator | None:
        if data is None:
            return None
        rows = self.labelled_rows(data, steps)
        # Keras's loop would take longer to start than a small table's epoch takes.
        in_one_batch = len(rows) <= (batch_size or EVALUATION_ROWS) and not self.overrides(
            "evaluate"
        )

        def validate(epoch: int, callbacks: keras.callbacks.CallbackList) -> Logs:
            if not (
                epoch + 1 in frequency
                if isinstance(frequency, Container)
                else (epoch + 1) % frequency == 0
            ):
                return {}
            if in_one_batch:
                callbacks.on_test_begin()
                logs = self.test_on_batch(rows, return_dict=True)
                callbacks.on_test_end(logs)
            else:
                logs = self.evaluate(
                    rows, batch_size=batch_size, callbacks=callbacks, return_dict=True
                )
            return {f"val_{name}": value for name, value in logs.items()}

        return validate

    def calibrate(self, x: Any, y: Any = None, sample_weight: Any = None) -> None:
        """Fit the calibration and renew the training summary, after a training loop of your own.

        Give it rows that the model did not train on, in the mix of classes that it will meet;
        "balanced" costs follow that mix. The table of the first `fit` also serves, if only
        `train_on_batch` has trained since. A model with `calibrate=False` gets only the summary.
        """
        self.require_fitted("calibrate (or call adapt(x, y))")
        self.require_sound()
        calibrating.calibrate(self, fitting.read_source(self, x, y, sample_weight))

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: fitting.ClassWeight = None,
        return_dict: bool = False,
    ) -> Any:
        """One step, in which each member skips the rows that a `fit` without groups held out.

        It gives the loss and its parts, then any metrics of the model after the step. Call
        `calibrate` when you have finished. Copies of a row that have ids of their own among the
        model's columns are known only within one batch.
        """
        self.require_fitted("train on single batches (or call adapt(x, y))")
        self.finish_compiling()
        self.end_schedule()
        rows, members = self._labelled(x, y, sample_weight), self.members
        weights = np.tile(rows.weights, (members, 1))
        folds = np.zeros(len(rows), int)
        if self.record.fold_cuts is not None:
            cuts, draws = np.array(self.record.fold_cuts), row_draws(rows, fitting.data_seed(self))
            cells = pd.DataFrame(np.column_stack([rows.numeric, rows.codes, *rows.word_hashes()]))
            draws = draws[originals_in(cells, rows.labels)] if self.settings.find_copies else draws
            folds = folds_by_cuts(cuts, rows, draws)
            if self.settings.calibrate:
                weights *= folds != np.arange(members)[:, None]
        random = np.random.default_rng([self.seed, int(self.optimizer.iterations)])
        inputs: dict[str, Any] = {
            **{name: np.tile(cells, (members, 1, 1)) for name, cells in rows.inputs().items()},
            WEIGHT: weights,
            NOISE_KEY: random.integers(2**31, size=members, dtype=np.int32),
            HYPERPARAMETERS: self.hyperparameters(),
        }
        if self.scaler.statistics is not None:
            if self.record.fold_cuts is None:
                self.warn_of_own_labels()
            statistics = OutOfFold.of_layer(self.scaler, members)
            inputs[STATISTICS] = statistics.of_training_rows(rows, folds).swapaxes(0, 1)
        labels = np.tile(rows.labels, (members, 1))
        by_class = fitting.class_weights(class_weight, self.classes, self.class_totals)
        # Another fold's statistics hold the labels of a member's held-out rows.
        kept_folds = self.record.folds_digest == self.digest() and self.scaler.statistics is None
        logs = super().train_on_batch(
            inputs, labels, weights * np.array(by_class, np.float32)[labels], return_dict=True
        )
        self.record.is_trained, self.record.folds_digest = (
            True,
            self.digest() if kept_folds else None,
        )
        if self.options.users:
            found = self.test_on_batch(rows, return_dict=True)
            logs |= {name: found[name] for name in found if name in self.options.user_names()}
        ordered = [
            logs[name] for name in dict.fromkeys([*self.metrics_names, *logs]) if name in logs
        ]
        return logs if return_dict else ordered

    def log_odds_ratios(self, column: Hashable) -> pd.DataFrame:
        """What the model learned of a column of codes, free text or dates.

        There is a row for each value, word, pair of words or stretch of local time that five rows
        have, and a column for each class. 0.7 means twice the class's usual odds. Ratios are shrunk
        towards 0 where rows are few, and take no account of the other columns.
        """
        self.require_fitted("ask what it learned")
        return inspection.log_odds_ratios(self, column)

    def summary(self, *args: Any, **kwargs: Any) -> None:
        self.require_built("ask for a summary (or call adapt(x, y))")
        super().summary(*args, **kwargs)

    def export(
        self,
        filepath: PathLike,
        format: str | None = None,
        verbose: bool | None = None,
        **options: Any,
    ) -> None:
        """Write a checked file: ONNX if its name ends in .onnx, and otherwise a SavedModel.

        The options are those of `keras_csvae.export.to_onnx`.
        """
        # It needs TensorFlow, which training does not.
        import_module("keras_csvae.export").in_format(self, filepath, format, **options)
