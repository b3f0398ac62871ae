"""Keras's own `train_step`, a batch at a time, for what a compiled loop cannot serve."""

import keras
import numpy as np

from keras_csvae.engine import backend
from keras_csvae.engine.feed import batch_at
from keras_csvae.engine.loop import Logs, Progress
from keras_csvae.engine.optimizer import CosineAdamW
from keras_csvae.engine.wave import Wave


class StockLoop:
    """Trains a lone job in its model's own variables, on the compiled loop's batches and noise."""

    def __init__(self, wave: Wave, model: keras.Model, salt: int = 0) -> None:
        self._wave, self._model, self._salt = wave, model, salt

    def epoch(self, epoch: int) -> Progress:
        job, model, done = self._wave.jobs[0], self._model, 0
        totals: Logs = {}
        try:
            for table, steps in job.feed.epoch(epoch, self._salt):
                on_device = backend.to_device((table, steps))
                for step in range(len(steps.rows)):
                    batch = batch_at(step, on_device[0], on_device[1], job.hyperparameters)
                    x, y, weights = keras.tree.map_structure(np.asarray, batch)
                    logs = keras.Model.train_on_batch(model, x, y, weights, return_dict=True)
                    totals = {name: totals.get(name, 0) + np.array(logs[name]) for name in logs}
                    done += 1
                    if done % model.steps_per_execution == 0 or done == job.feed.steps:
                        yield done, {name: (t / done).tolist() for name, t in totals.items()}
        finally:  # Also when a callback ends the epoch early.
            self._wave.read_models()

    def cool_down(self, job: int) -> None:
        optimizer = self._model.optimizer
        if isinstance(optimizer, CosineAdamW) and optimizer.plan.numpy()[1]:
            optimizer.cool_down(self._wave.rewind(job))
            self._wave.write_models()

    def write_model(self) -> None:
        """The model already holds everything."""

    def read_model(self) -> None:
        """The next step will read the model itself."""
