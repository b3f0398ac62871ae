"""The compiled training loop: many steps a call, with the data on the device."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, Protocol

import keras
import numpy as np
from keras import ops

from keras_csvae.engine import backend
from keras_csvae.engine.backend import Program, Tensor
from keras_csvae.engine.feed import Arrays, Steps, batch_at, padded_table
from keras_csvae.engine.updates import State, Update
from keras_csvae.engine.wave import Wave, for_members

STEPS_PER_CALL = 128
FeedBlocks = tuple[tuple[Arrays, Steps], ...]  # A block of each feed's table, with its batches.
Logs = dict[str, Any]
Progress = Generator[tuple[int, Logs], None, None]  # The steps done this epoch, and their logs.


class Solver(Protocol):
    """A way to train a wave's current stage."""

    def epoch(self, epoch: int) -> Progress:
        """Train for an epoch, and leave the weights in the wave."""

    def cool_down(self, job: int) -> None:
        """Take a job back to its best epoch, and let its rate fall over `Schedule.cooling`."""

    def write_model(self) -> None:
        """Bring a lone job's model and optimizer up to date, for callbacks to see."""

    def read_model(self) -> None:
        """Take over what callbacks did to them."""


def run_steps(
    count: Tensor,
    loss: Callable[[Tensor, State, State], tuple[Tensor, State]],
    update: Callable[[State, State, State], tuple[State, State]],
    start: tuple[State, State, State],
) -> tuple[State, State, State]:
    """Take `count` steps of gradient descent from (weights, optimizer's state, loss's state).

    Args:
        loss: of the step's number, the weights and its state; gives the loss and a new state.
        update: of the weights, their gradients and its state; gives new weights and a new state.
    """

    def step(number: Tensor, carried: tuple[State, State, State]) -> tuple[State, State, State]:
        weights, update_state, loss_state = carried
        gradients, loss_state = backend.gradient(lambda at: loss(number, at, loss_state), weights)
        return *update(weights, gradients, update_state), loss_state

    return ops.fori_loop(0, count, step, start)


def metric_results(metrics: Sequence[keras.metrics.Metric]) -> dict[str, Tensor]:
    results: dict[str, Tensor] = {}
    for metric in metrics:
        result = metric.result()
        results |= result if isinstance(result, dict) else {metric.name: result}
    return results


class CompiledLoop:
    """Trains a wave with one XLA program for each shard. Another `salt` gives other batches."""

    def __init__(self, wave: Wave, update: Update, salt: int = 0) -> None:
        self._wave, self._update, self._salt = wave, update, salt
        self._program = Program(self._train, wave.key(wave.stage.key, update.key))
        self._tracked = [
            variable for metric in wave.stage.trackers for variable in metric.variables
        ]
        # The sum of the losses and their number, then the trackers' variables.
        zeros = [np.zeros(2, np.float32), *(np.zeros(v.shape, v.dtype) for v in self._tracked)]
        self._no_totals = [backend.to_device(zeros, shard.device) for shard in wave.shards]
        self._uploaded: list[Arrays] = []
        self._tables: dict[Any, dict[str, Tensor]] = {}  # By device.
        self._feeds = {id(job.feed): job.feed for job in wave.jobs}  # Trials share each fold's.
        self._drawn: dict[int, Future[list[FeedBlocks]]] = {}  # By epoch.
        columns = self._feed_columns()
        self._sources = [shard.distinct(columns) for shard in wave.shards]
        self._read_optimizer()

    def _feed_columns(self) -> np.ndarray:
        """Where each of the wave's members stands among those of its distinct feeds."""
        sizes = [len(feed.folds.held_out) for feed in self._feeds.values()]
        starts = dict(zip(self._feeds, np.cumsum([0, *sizes]), strict=False))
        jobs = self._wave.jobs
        return np.concatenate([starts[id(job.feed)] + np.arange(job.members) for job in jobs])

    def _read_optimizer(self) -> None:
        found = self._update.read()
        self._states, self._constants = [own[0] for own in found], [own[1] for own in found]

    def read_model(self) -> None:
        self._wave.read_models()
        self._read_optimizer()

    def cool_down(self, job: int) -> None:
        self._states = [list(state) for state in self._states]
        self._update.cool_down(job, self._states)

    def write_model(self) -> None:
        self._wave.write_models()
        self._update.write(self._states)

    def epoch(self, epoch: int) -> Progress:
        wave, done = self._wave, 0
        totals = list(self._no_totals)
        active = [index for index, shard in enumerate(wave.shards) if wave.is_active(shard)]
        for count, steps in self._calls(epoch):
            results = wave.run([self._bind(i, totals[i], count, steps) for i in active])
            logs: Logs = {}
            for index, result in zip(active, results, strict=True):
                shard = wave.shards[index]
                shard.weights, self._states[index], shard.state, totals[index], found = result
                for name, value in found.items():
                    logs[name] = logs.get(name, 0) + np.asarray(value, float) / len(active)
            done += int(count)
            yield done, {name: value.tolist() for name, value in logs.items()}

    def _calls(self, epoch: int) -> Iterator[tuple[np.ndarray, Steps]]:
        """The epoch's batches in runs of one shape, each with its number of real steps."""
        for blocks in self._blocks(epoch):
            self._upload([table for table, _ in blocks])
            shifted, offset = [], 0
            for table, steps in blocks:
                shifted.append(steps._replace(rows=steps.rows + offset))
                offset += len(table["label"])
            parts = [np.concatenate(part, axis=1) for part in zip(*shifted, strict=True)]
            for start in range(0, len(parts[0]), STEPS_PER_CALL):
                count = min(STEPS_PER_CALL, len(parts[0]) - start)
                padded = [np.zeros((STEPS_PER_CALL, *p.shape[1:]), p.dtype) for p in parts]
                for target, part in zip(padded, parts, strict=True):
                    target[:count] = part[start : start + count]
                yield np.array(count, np.int32), Steps(*padded)

    def _blocks(self, epoch: int) -> Iterable[FeedBlocks]:
        """Every feed's batches. While a GPU trains on them, the host draws the next epoch's."""
        feeds = self._feeds.values()

        def draw(number: int) -> Iterator[FeedBlocks]:
            return zip(*(feed.epoch(number, self._salt) for feed in feeds), strict=True)

        # A table of many blocks is read as it is needed, and may not fit in memory.
        if not backend.accelerator_bytes() or any(len(feed.blocks) > 1 for feed in feeds):
            return draw(epoch)
        blocks = self._drawn[epoch].result() if epoch in self._drawn else list(draw(epoch))
        self._drawn = {epoch + 1: self._wave.submit(lambda: list(draw(epoch + 1)))}
        return blocks

    def _upload(self, tables: list[Arrays]) -> None:
        if list(map(id, tables)) != list(map(id, self._uploaded)):
            self._uploaded, joined = tables, padded_table(tables)
            devices = {shard.device for shard in self._wave.shards}
            self._tables = {device: backend.to_device(joined, device) for device in devices}

    def _bind(
        self, index: int, totals: State, count: np.ndarray, steps: Steps
    ) -> Callable[[], Any]:
        shard, (columns, places) = self._wave.shards[index], self._sources[index]
        own_steps = Steps(*(part.take(columns, axis=1) for part in steps))
        return self._program.bind(
            (shard.weights, self._states[index], shard.state, totals),
            (shard.fixed, self._constants[index], shard.hyperparameters),
            (self._tables[shard.device], own_steps, places, count),
        )

    def _train(
        self, changing: tuple[Any, ...], constant: tuple[Any, ...], data: tuple[Any, ...]
    ) -> tuple[Tensor, State, State, State, dict[str, Tensor]]:
        weights, update_state, model_state, totals = changing
        (fixed, update_constants, hyperparameters), (table, steps, places, count) = constant, data
        steps = Steps(*(for_members(part, places, axis=1) for part in steps))
        wave = self._wave
        variables, frozen = [*self._tracked, *wave.state_variables], wave.fixed.pairs(fixed)

        def loss(number: Tensor, weights: State, state: State) -> tuple[Tensor, State]:
            loss_total, *values = state
            pairs = [*wave.parts.pairs(weights), *frozen, *zip(variables, values, strict=True)]
            with backend.standing_in(pairs):
                value = wave.stage.loss(*batch_at(number, table, steps, hyperparameters), True)
                updated = [variable.value for variable in variables]
            return value, [loss_total + ops.stack([value, 1.0]), *updated]

        update = partial(self._update.step, constants=update_constants)
        start = (wave.parts.cut(weights), update_state, [*totals, *model_state])
        parts, update_state, state = run_steps(count, loss, update, start)
        totals, model_state = state[: len(totals)], state[len(totals) :]
        with backend.standing_in(zip(self._tracked, totals[1:], strict=True)):
            logs = {"loss": totals[0][0] / totals[0][1]} | metric_results(wave.stage.trackers)
        return wave.parts.join(parts), update_state, model_state, totals, logs
