"""The compiled training loop: many AdamW steps a call, with the data on the device."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from keras import ops

from keras_csvae.training import backend
from keras_csvae.training.backend import Tensor
from keras_csvae.training.feed import Steps, Table, batch_at
from keras_csvae.training.optimizer import CosineAdamW, adamw, decays
from keras_csvae.training.wave import Shard, Wave

STEPS_PER_CALL = 128
Progress = Iterator[tuple[int, dict[str, float]]]  # Steps done this epoch, and the mean loss terms.


def padded_table(tables: Sequence[Table]) -> Table:
    """The tables end to end, padded to a round length so that similar sizes share a program."""
    rows = sum(len(table["label"]) for table in tables)
    length = max(1024, 1 << (rows - 1).bit_length())
    joined = {}
    for name, first in tables[0].items():
        joined[name] = np.zeros((length, *first.shape[1:]), first.dtype)
        np.concatenate([table[name] for table in tables], out=joined[name][:rows])
    return joined


def calls(steps: Steps) -> Iterator[tuple[np.ndarray, Steps]]:
    """Cut a run of batches into pieces of one shape, each with its number of real steps."""
    for start in range(0, len(steps.rows), STEPS_PER_CALL):
        count = min(STEPS_PER_CALL, len(steps.rows) - start)
        piece = Steps(*(np.zeros((STEPS_PER_CALL, *part.shape[1:]), part.dtype) for part in steps))
        for padded, part in zip(piece, steps, strict=True):
            padded[:count] = part[start : start + count]
        yield np.array(count, np.int32), piece


class AdamRunner:
    """Trains a wave with the built-in optimizer, each job at its own rate and decay."""

    def __init__(
        self, wave: Wave, epochs: int, salt: int = 0, *, pretraining: bool = False
    ) -> None:
        self.wave, self.salt, self._pretraining = wave, salt, pretraining
        job, layout = wave.jobs[0], wave.trained
        # Steps taken, the step the schedule began at, and its length.
        self.clock = np.array([0, 0, epochs * job.feed.steps * (job.solver != "adam")], np.float32)
        self._moments = [[zeros, zeros] for zeros in wave.spread(np.zeros_like(wave.weights()))]
        self._decayed = np.repeat([decays(v) for v in layout.variables], layout.sizes).astype("f")
        self._set_rates()
        self._source: list[Table] = []
        self._tables: dict[Any, Any] = {}
        self._programs: dict[Any, Any] = {}  # By device and table length.

    def _set_rates(self) -> None:
        rates = np.array([[j.learning_rate, j.weight_decay] for j in self.wave.jobs], np.float32)
        rates[:, 1] *= not self._pretraining  # The decay is chosen for the main stage's solver.
        self._rates = self.wave.spread(rates[self.wave.owners])

    def load(self, optimizer: CosineAdamW) -> None:
        """Go on from a Keras optimizer's state."""
        wave, job = self.wave, self.wave.jobs[0]
        first_step, length, job.weight_decay = optimizer.plan.numpy()
        job.learning_rate = float(optimizer.learning_rate.numpy())
        self.clock = np.array([optimizer.iterations.numpy(), first_step, length], np.float32)
        both = (wave.trained.pack(m, job.members) for m in (optimizer.first, optimizer.second))
        self._moments = [list(pair) for pair in zip(*map(wave.spread, both), strict=True)]
        self._set_rates()

    def save(self, optimizer: CosineAdamW) -> None:
        optimizer.iterations.assign(int(self.clock[0]))
        for index, variables in enumerate((optimizer.first, optimizer.second)):
            packed = self.wave.gather(moments[index] for moments in self._moments)
            for variable, value in zip(variables, self.wave.trained.unpack(packed), strict=True):
                variable.assign(value)

    def epoch(self, epoch: int) -> Progress:
        wave, done = self.wave, 0
        feeds = {id(job.feed): job.feed for job in wave.jobs}
        slots = [list(feeds).index(id(job.feed)) for job in wave.jobs]
        totals: dict[str, float] = {}
        for blocks in zip(*(feed.epoch(epoch, self.salt) for feed in feeds.values()), strict=True):
            tables = [table for table, _ in blocks]
            self._upload(tables)
            offsets = np.cumsum([0] + [len(table["label"]) for table in tables], dtype=np.int32)
            shifted = [
                s._replace(rows=s.rows + o) for (_, s), o in zip(blocks, offsets, strict=False)
            ]
            parts = zip(*(shifted[slot] for slot in slots), strict=True)
            for count, steps in calls(Steps(*(np.concatenate(part, axis=1) for part in parts))):
                tasks = [self._task(i, count, steps) for i, s in enumerate(wave.shards) if s.active]
                run = map if len(tasks) == 1 else wave.pool.map
                for sums in run(lambda task: task(), tasks):
                    for name, value in sums.items():
                        totals[name] = totals.get(name, 0) + value / len(tasks)
                self.clock = self.clock + np.array([count, 0, 0], np.float32)
                done += int(count)
                logs = {name: total / done for name, total in totals.items()}
                yield done, {"loss": sum(logs.values())} | logs

    def _upload(self, tables: list[Table]) -> None:
        if list(map(id, tables)) != list(map(id, self._source)):
            self._source, arrays = tables, (padded_table(tables), self._decayed)
            devices = {shard.device for shard in self.wave.shards}
            self._tables = {device: backend.to_device(arrays, device) for device in devices}

    def _task(self, index: int, count: np.ndarray, steps: Steps) -> Any:
        shard: Shard = self.wave.shards[index]
        own = Steps(*(part.take(shard.members, axis=1) for part in steps))
        arguments = (
            (shard.weights, *self._moments[index]),
            (shard.fixed, self._rates[index], *self._tables[shard.device]),
            (self.clock, count, own),
        )
        if (
            place := (shard.device, len(self._tables[shard.device][0]["label"]))
        ) not in self._programs:
            key = (self.wave.key, self.wave.stage.name)
            self._programs[place] = backend.program(key, self._train, *arguments)
        run = self._programs[place]

        def task() -> dict[str, float]:
            (shard.weights, *self._moments[index]), sums = run(*arguments)
            return {name: float(value) for name, value in sums.items()}

        return task

    def _train(self, state: Any, constants: Any, schedule: Any) -> tuple[Any, dict[str, Tensor]]:
        (fixed, rates, table, decayed), (clock, count, steps) = constants, schedule
        wave = self.wave
        frozen = wave.fixed.pairs(fixed)

        def body(step: Tensor, carried: Any) -> Any:
            (weights, first, second), sums = carried
            batch = batch_at(step, table, steps)

            def loss(weights: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
                with backend.standing_in(wave.trained.pairs(weights) + frozen):
                    terms = wave.stage.terms(*batch)
                # The sum over members, so that none's gradient depends on how many there are.
                return sum(terms.values()) * weights.shape[0], terms

            slope, terms = backend.gradient(loss, weights)
            now = clock + ops.cast(step, "float32") * np.array([1, 0, 0], np.float32)
            decay = rates[:, 1:] * decayed
            state = adamw(weights, slope, first, second, rate=rates[:, :1], decay=decay, clock=now)
            return state, {name: sums[name] + terms[name] for name in sums}

        sums = {name: ops.zeros(()) for name in wave.stage.names}
        return ops.fori_loop(0, count, body, (state, sums))
