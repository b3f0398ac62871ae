"""One job under Keras's `fit` contract: callbacks, validation, the progress bar and History."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from keras_csvae.errors import InputError
from keras_csvae.training import backend
from keras_csvae.training.adam import AdamRunner, Progress, calls, padded_table
from keras_csvae.training.feed import Steps, batch_at
from keras_csvae.training.job import Job
from keras_csvae.training.lbfgs import LbfgsRunner
from keras_csvae.training.optimizer import CosineAdamW
from keras_csvae.training.wave import Wave

Validator = Callable[[int, keras.callbacks.CallbackList], dict[str, float]]
_BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")


def fit_job(
    job: Job, callbacks: Any, verbose: Any, initial_epoch: int, validate: Validator | None
) -> keras.callbacks.History:
    """Train the job's model by the quickest loop that honours what the user asked for.

    - The engine's own loop, when the optimizer, loss and metrics are the built-in ones.
    - A compiled loop over the model's `train_step`, when any of them is the user's.
    - Keras's stock loop, for a per-batch callback, `run_eagerly` or `jit_compile=False`.

    All three see the same batches and the same noise.
    """
    model, feed = job.model, job.feed
    if isinstance(callbacks, keras.callbacks.CallbackList):
        callbacks = callbacks.callbacks
    given = keras.tree.flatten(callbacks) if callbacks else []
    stock = model.wants_stock_loop or any(map(_watches_batches, given))
    if job.solver == "lbfgs" and (stock or not model.is_portable):
        raise InputError(
            "L-BFGS takes no batches, so it cannot serve per-batch callbacks, run_eagerly, or a "
            "loss or metrics of your own. Leave those out, or use solver='adamw'."
        )
    for callback in given:
        _point_the_way(callback, model)
    watched = bool(validate) or not all(getattr(c, "reads_only_logs", False) for c in given)
    salt = 0 if initial_epoch else int(model.optimizer.iterations.numpy())
    with Wave([job], model.main_stage()) as wave:
        wave.prepare_review()
        runner: Any = None
        if job.solver == "lbfgs":
            runner = LbfgsRunner(wave, feed.epochs - initial_epoch)
        elif not stock:
            runner = (
                AdamRunner(wave, feed.epochs, salt)
                if model.is_portable
                else _TrainStepRunner(job, salt)
            )
        keeper = _Keeper(wave, runner, validate, watched=watched, first_epoch=initial_epoch)
        keeper.callbacks = keras.callbacks.CallbackList(
            [keeper, *given],
            add_history=True,
            add_progbar=verbose != 0,
            verbose=verbose,
            epochs=feed.epochs,
            steps=feed.steps,
            model=model,
        )
        if stock:
            keras.Model.fit(
                model,
                _stock_batches(job, initial_epoch, salt),
                epochs=feed.epochs,
                steps_per_epoch=feed.steps,
                initial_epoch=initial_epoch,
                callbacks=keeper.callbacks,
                shuffle=False,
            )
        else:
            _run_epochs(model, runner, keeper, initial_epoch, feed.epochs)
    model._initial_epoch = None  # BackupAndRestore leaves it set.
    return model.history


def _point_the_way(callback: keras.callbacks.Callback, model: keras.Model) -> None:
    """Tell EarlyStopping and its kin whether less is better; Keras knows only its own metrics."""
    if getattr(callback, "mode", None) == "auto" and hasattr(callback, "monitor"):
        ways = dict.fromkeys(("oof_log_loss", "oof_cost", *model.main_stage().names), "down")
        ways |= {m.name: m._direction for m in model.metrics if hasattr(m, "_direction")}
        way = ways.get(callback.monitor.removeprefix("val_"))
        callback.mode = {"down": "min", "up": "max"}.get(way or "", "auto")


def _watches_batches(callback: keras.callbacks.Callback) -> bool:
    frequency = getattr(callback, "save_freq", None) or getattr(callback, "update_freq", None)
    if frequency == "epoch" or isinstance(callback, keras.callbacks.ProgbarLogger):
        return False
    return any(
        getattr(getattr(callback, hook), "__func__", None)
        is not getattr(keras.callbacks.Callback, hook)
        for hook in _BATCH_HOOKS
    )


def _run_epochs(
    model: keras.Model, runner: Any, keeper: "_Keeper", first: int, epochs: int
) -> None:
    callbacks, logs = keeper.callbacks, {}
    model.stop_training = False
    callbacks.on_train_begin()
    for epoch in range(model._initial_epoch or first, epochs):
        callbacks.on_epoch_begin(epoch)
        keeper.take_changes()
        callbacks.on_train_batch_begin(0)
        for done, logs in runner.epoch(epoch):
            callbacks.on_train_batch_end(done - 1, logs)
        callbacks.on_epoch_end(epoch, logs)
        if model.stop_training:
            break
    model.optimizer.finalize_variable_values(model.trainable_weights)
    callbacks.on_train_end(keeper.logs)


def _stock_batches(job: Job, first_epoch: int, salt: int) -> Iterator[Any]:
    for epoch in range(first_epoch, job.feed.epochs):
        for table, steps in job.feed.epoch(epoch, salt):
            data = backend.to_device((table, steps))
            for step in range(len(steps.rows)):
                yield keras.tree.map_structure(np.asarray, batch_at(step, *data))


class _TrainStepRunner:
    """Loops over the model's own `train_step`, with the weights in the model's variables."""

    def __init__(self, job: Job, salt: int) -> None:
        self._job, self._salt = job, salt
        self._loop = backend.train_step_loop(job.model, batch_at)

    def epoch(self, epoch: int) -> Progress:
        model, done = self._job.model, 0
        model.reset_metrics()
        for table, steps in self._job.feed.epoch(epoch, self._salt):
            on_device = backend.to_device(padded_table([table]))
            for count, piece in calls(steps):
                self._loop(backend.to_device(count), on_device, Steps(*backend.to_device(piece)))
                done += int(count)
                yield (
                    done,
                    {name: np.asarray(v).tolist() for name, v in model.training_logs().items()},
                )


class _Keeper(keras.callbacks.Callback):
    """Runs before the user's callbacks, so that they always see a current, calibrated model."""

    callbacks: keras.callbacks.CallbackList

    def __init__(
        self,
        wave: Wave,
        runner: Any,
        validate: Validator | None,
        *,
        watched: bool,
        first_epoch: int,
    ) -> None:
        super().__init__()
        self._wave, self._job, self._runner = wave, wave.jobs[0], runner
        self._validate, self._watched, self._first_epoch = validate, watched, first_epoch
        self._in_wave = isinstance(runner, AdamRunner | LbfgsRunner)  # Else in the variables.
        self._stale = True
        self.logs: dict[str, float] = {}

    def on_train_begin(self, logs: Any = None) -> None:
        optimizer, job, feed = self.model.optimizer, self._job, self._job.feed
        if isinstance(optimizer, CosineAdamW):
            first_step = int(optimizer.iterations.numpy()) - self._first_epoch * feed.steps
            length = feed.epochs * feed.steps * (job.solver != "adam")
            optimizer.plan.assign(np.array([first_step, length, job.weight_decay], np.float32))

    def take_changes(self) -> None:
        """Let the engine see what callbacks did to the weights or the learning rate."""
        if self._in_wave and self._stale:
            self._pull()
            if isinstance(self._runner, AdamRunner):
                self._runner.load(self.model.optimizer)
            self._stale = self._watched

    def _pull(self) -> None:
        self._job.values = [variable.numpy() for variable in self.model.member_weights()]
        self._wave.reload()

    def _push(self, *, best: bool) -> None:
        self._wave.store(best=best)
        if self._in_wave or best:
            for index, variable in zip(
                self._wave.trained.indices, self._wave.trained.variables, strict=True
            ):
                variable.assign(self._job.values[index])
        if isinstance(self._runner, AdamRunner):
            self._runner.save(self.model.optimizer)
        self.model.calibration.set(self._job.calibration)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        job = self._job
        if not self._in_wave:
            self._pull()
        logs.update(self._wave.review(epoch)[0])
        job.diverged |= not np.isfinite(logs["loss"])
        self.model.stop_training |= job.stopped or job.diverged
        if self._watched:
            self._push(best=False)
        if self._validate and not job.diverged:
            logs.update(self._validate(epoch, self.callbacks))
        self.logs = logs

    def on_train_end(self, logs: Any = None) -> None:
        if self._stale:
            self._pull()
        # Averaged weights have only now been put in place, and a resumed fit may have run no epoch.
        if self.model.optimizer.use_ema or not self.logs:
            self._job.best, self._job.stopped = None, False
            self._wave.review(self._job.feed.epochs - 1)
        self._push(best=True)
