"""A lone job under Keras's `fit` contract: callbacks, metrics, validation and History."""

from collections.abc import Callable, Sequence

import keras
import numpy as np
from keras import callbacks as stock

from csvae_core.errors import DivergedError, InputError
from keras_csvae import internals
from keras_csvae.engine import driver
from keras_csvae.engine.driver import HeldOutLogits
from keras_csvae.engine.job import Job, Review
from keras_csvae.engine.loop import Logs, Solver
from keras_csvae.engine.optimizer import CosineAdamW
from keras_csvae.engine.stock import StockLoop
from keras_csvae.engine.updates import branches
from keras_csvae.engine.wave import Wave
from keras_csvae.models import summary
from keras_csvae.models.epoch_metrics import EpochMetrics
from keras_csvae.models.objective import CompiledNetwork

Validator = Callable[[int, stock.CallbackList], Logs]  # Of the epoch; gives the `val_` logs.
_BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")
_MAY_ACT_BY_EPOCH = (stock.ModelCheckpoint, stock.BackupAndRestore, stock.TensorBoard)
_STEER_THE_RATE = (stock.LearningRateScheduler, stock.ReduceLROnPlateau)


def fit_job(
    model: CompiledNetwork,
    job: Job,
    callbacks: Sequence[stock.Callback] | stock.CallbackList | None,
    verbose: int | str,
    initial_epoch: int,
    validate: Validator | None,
) -> stock.History:
    if isinstance(callbacks, stock.CallbackList):
        callbacks = callbacks.callbacks
    given = keras.tree.flatten(callbacks) if callbacks else []
    observer = _KerasObserver(model, job, given, verbose, initial_epoch, validate)
    model.forget_programs()
    model.train_function = None  # It may be from before a regularizer was set.
    try:
        with Wave([job], split=driver.can_split(job) and not observer.uses_stock_loop) as wave:
            driver.train(wave, observer)
            observer.finish()
    finally:
        model.refresh_record = None
        model.end_schedule()
    model.record.diverged = job.diverged
    if job.diverged:
        raise DivergedError(
            "Training diverged, and this model cannot be used. Start a new one with a lower "
            "learning_rate, alpha or psi."
        )
    summary.warn_of_surprises(model, job.feed.blocks, job.feed.folds.unjudged & job.feed.hold_out)
    return model.history


class _KerasObserver(driver.Observer):
    """Callbacks always see a current, calibrated model, and what they change takes effect."""

    def __init__(
        self,
        model: CompiledNetwork,
        job: Job,
        given: list[stock.Callback],
        verbose: int | str,
        initial_epoch: int,
        validate: Validator | None,
    ) -> None:
        self._model, self._job, self._given = model, job, given
        self._initial_epoch, self._validate = initial_epoch, validate
        self.uses_stock_loop = (
            model.options.wants_stock_loop
            or model.overrides("train_step")
            or branches(model.optimizer)
            or any(map(_watches_batches, given))
        )
        if job.solver == "lbfgs" and self.uses_stock_loop:
            raise InputError(
                "L-BFGS takes no batches, so it cannot serve per-batch callbacks, run_eagerly or "
                "a train_step of your own. Leave those out, or use solver='adamw'."
            )
        for callback in given:
            _set_direction(callback, model)
        # Copying the weights in and out at each epoch is skipped where nothing would look at them.
        self._watched = bool(validate) or not all(
            getattr(c, "reads_only_logs", False) for c in given
        )
        self._callbacks = stock.CallbackList(
            given,
            add_history=True,
            add_progbar=verbose != 0,
            verbose=verbose,
            epochs=job.feed.epochs,
            steps=job.feed.steps,
            model=model,
        )
        self._metrics = EpochMetrics(model, job.feed)
        self._epochs: dict[int, int] = {}  # By the digest of the weights that they ended with.
        self._last_epoch = max(initial_epoch - 1, 0)
        self._logs: Logs = {}

    def pretrained(self, losses: list[list[float]]) -> None:
        self._model.end_pretraining(losses)

    def start(self, wave: Wave, held_out_logits: HeldOutLogits) -> tuple[Solver, int]:
        model, job, optimizer = self._model, self._job, self._model.optimizer
        self._wave, self._held_out_logits = wave, held_out_logits
        if len(job.stages) > 1:
            wave.write_models()
        if isinstance(optimizer, CosineAdamW):
            is_steered = any(isinstance(callback, _STEER_THE_RATE) for callback in self._given)
            length = 0 if is_steered else job.scheduled_steps
            optimizer.plan_fit(self._initial_epoch * job.feed.steps, length, job.weight_decay)
            self._planned_rate = optimizer.learning_rate.numpy()
        salt = 0 if self._initial_epoch else int(optimizer.iterations)
        self._solver = (
            StockLoop(wave, model, salt)
            if self.uses_stock_loop
            else driver.default_solver(wave, salt)
        )
        model.stop_training, model.refresh_record = False, self._refresh_record
        self._callbacks.on_train_begin()
        return self._solver, internals.take_restored_epoch(model) or self._initial_epoch

    def epoch_begins(self, epoch: int) -> None:
        self._callbacks.on_epoch_begin(epoch)
        self._take_changes()
        self._begin_steps(0)

    def _take_changes(self) -> None:
        if self._watched:
            if list(map(id, self._model.trainable_weights)) != list(
                map(id, self._job.stages[-1].weights)
            ):
                raise InputError(
                    "Layers cannot be frozen or thawed while a fit runs. Fit in stages."
                )
            self._yield_the_rate()
            self._job.hyperparameters = self._model.hyperparameters()
            self._solver.read_model()

    def _yield_the_rate(self) -> None:
        """A rate that a callback has set is the rate used, so the schedule ends."""
        optimizer = self._model.optimizer
        if (
            isinstance(optimizer, CosineAdamW)
            and optimizer.learning_rate.numpy() != self._planned_rate
        ):
            optimizer.drop_schedule()

    def _begin_steps(self, done: int) -> None:
        self._callbacks.on_train_batch_begin(done)
        if self.uses_stock_loop:
            self._yield_the_rate()

    def steps_done(self, done: int, logs: Logs) -> None:
        self._callbacks.on_train_batch_end(done - 1, logs)
        self._job.stopped |= self._model.stop_training
        if done < self._job.feed.steps and not self._job.stopped:
            self._begin_steps(done)

    def epoch_ends(self, epoch: int, logs: Logs) -> None:
        model, job = self._model, self._job
        job.diverged |= not np.isfinite(logs["loss"])
        self._logs, self._last_epoch = dict(logs), epoch
        if not job.diverged:
            self._logs |= self._metrics(job.latest, self._held_out_logits)
        if self._watched:
            self._solver.write_model()
            if job.latest:
                model.calibration.set(job.latest.calibration)
            self._epochs[model.digest()] = epoch
        if self._validate and not job.diverged:
            self._logs |= self._validate(epoch, self._callbacks)
        self._callbacks.on_epoch_end(epoch, self._logs)
        job.stopped |= model.stop_training or job.diverged

    def training_ends(self) -> None:
        self._take_changes()
        if self._watched:  # The stock loop reads nothing back by itself.
            self._wave.read_models()

    def finish(self) -> None:
        """Give the model its best epoch, and describe whichever weights the callbacks leave."""
        model, job = self._model, self._job
        self._solver.write_model()
        self._wave.write_models()
        model.calibration.set(job.calibration)
        best = model.digest()
        if job.best:
            self._epochs[best] = job.best.epoch
        model.optimizer.finalize_variable_values(model.trainable_weights)
        self._callbacks.on_train_end(self._logs)
        if job.best and model.digest() == best and not job.diverged:
            self._write_summary(job.best.review, job.best.epoch)
        elif not job.diverged:
            self._describe_current_weights()

    def _refresh_record(self) -> None:
        """Before a callback saves the model, or asks for its summary."""
        if self._model.record.digest != self._model.digest() and not self._job.diverged:
            self._describe_current_weights()

    def _describe_current_weights(self) -> None:
        model, job, review = self._model, self._job, None
        epoch = self._epochs.get(model.digest(), self._last_epoch)
        if job.calibrates:
            self._wave.read_models()
            [logits] = self._held_out_logits()
            if not np.isfinite(logits).all():
                job.diverged = True
                return
            review = job.review(logits, model.calibration.get())
            model.calibration.set(review.calibration)
        self._write_summary(review, epoch)

    def _write_summary(self, review: Review | None, epoch: int) -> None:
        job = self._job
        facts: Logs = {"best_epoch": epoch + 1} if review else {}
        facts |= {"lbfgs": job.lbfgs_messages} if job.lbfgs_messages else {}
        summary.write_summary(
            self._model, job.feed.blocks, job.feed.folds, review, out_of_fold=True, **facts
        )


def _set_direction(callback: stock.Callback, model: CompiledNetwork) -> None:
    """Tell EarlyStopping and its kin whether less is better; Keras knows only its own metrics."""
    if getattr(callback, "mode", None) == "auto" and hasattr(callback, "monitor"):
        directions = {metric.name: internals.direction_of(metric) for metric in model.metrics}
        directions |= dict.fromkeys(("oof_log_loss", "oof_cost", *model.options.terms), "down")
        directions |= dict.fromkeys(("decision_recall", "decision_precision"), "up")
        direction = directions.get(callback.monitor.removeprefix("val_"))
        callback.mode = {"down": "min", "up": "max"}.get(direction or "", "auto")


def is_mlflow_callback(callback: stock.Callback) -> bool:
    """By name, since MLflow need not be installed. Its Keras and TensorFlow flavors have one."""
    own = type(callback)
    return own.__name__ == "MlflowCallback" and own.__module__.startswith("mlflow.")


def _watches_batches(callback: stock.Callback) -> bool:
    """Whether any of its hooks for batches is more than one of Keras's that can go without."""
    if is_mlflow_callback(callback):
        return not callback.log_every_epoch
    frequency = getattr(callback, "save_freq", None) or getattr(callback, "update_freq", None)
    idle = [
        stock.Callback,
        stock.ProgbarLogger,
        *(_MAY_ACT_BY_EPOCH if frequency == "epoch" else ()),
    ]
    return any(
        getattr(getattr(callback, hook), "__func__", None) not in [getattr(c, hook) for c in idle]
        for hook in _BATCH_HOOKS
    )
