"""Full-batch training by SciPy's L-BFGS, on compiled gradients summed over chunks of rows."""

import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from csvae_core.errors import InputError
from keras_csvae.engine import backend
from keras_csvae.engine.backend import Program, Tensor
from keras_csvae.engine.feed import Steps, batch_at, padded_table
from keras_csvae.engine.loop import Progress
from keras_csvae.engine.wave import Wave

ITERATIONS_PER_EPOCH = 5
CHUNK_ROWS = 4096
_SOLVING_SHARE = 0.8  # Of a time limit. The rest is for replaying the path.


class Objective:
    """The mean loss over all rows plus weight_decay / 2 * |kernels|**2, and its gradient.

    It is for one lane of a wave: one member, or the sum over all where they cannot be split.
    """

    def __init__(self, wave: Wave, lane: int, chunk_rows: int = CHUNK_ROWS) -> None:
        owner = wave.owners[lane]
        self._wave, self.job = wave, wave.jobs[owner]
        every = list(range(self.job.members))
        self._members = [lane - wave.lanes(owner).start] if wave.split else every
        shard = wave.shards[lane // len(wave.shards[0].members)]
        fixed = np.asarray(shard.fixed)[lane % len(shard.members), None]
        hyperparameters = {name: v[self._members] for name, v in self.job.hyperparameters.items()}
        state = [np.asarray(tensor) for tensor in shard.state]
        self._constants = backend.to_device((fixed, state, hyperparameters))
        self._penalty = self.job.weight_decay * wave.trained.kernel_mask()
        self._program = Program(self._measure, wave.key(wave.stage.key, "gradient"))
        rows = max(len(self.job.feed.block(0).members[member]) for member in self._members)
        self._size = min(chunk_rows, 64 * math.ceil(rows / 64))
        self._kept = list(self._chunks()) if len(self.job.feed.blocks) == 1 else None

    def _chunks(self) -> Iterator[tuple[int, Any]]:
        feed = self.job.feed
        for block in map(feed.block, range(len(feed.blocks))):
            table = backend.to_device(padded_table([block.table]))
            members = [block.members[member] for member in self._members]
            count = math.ceil(max(map(len, members)) / self._size)
            for chunk in zip(*(np.array_split(rows, count) for rows in members), strict=True):
                rows, sizes = [np.resize(own, self._size) for own in chunk], list(map(len, chunk))
                parts = (rows, sizes, [0] * len(chunk), self._members)
                steps = Steps(*(np.array([part], np.int32) for part in parts))
                yield sum(sizes), (table, backend.to_device(steps))

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        weights = backend.to_device(point[None].astype(np.float32))
        value, gradient, rows = 0.0, np.zeros_like(point), 0
        for count, data in self._kept or self._chunks():
            chunk_gradient, chunk_value = self._program(weights, self._constants, data)
            value += count * float(chunk_value) * len(self._members)
            gradient += count * np.asarray(chunk_gradient)[0]
            rows += count
        decay = self._penalty * point
        return value / rows + decay @ point / 2, gradient / rows + decay

    def _measure(
        self, weights: Tensor, constants: tuple[Any, ...], data: tuple[Any, ...]
    ) -> tuple[Tensor, Tensor]:
        (fixed, state, hyperparameters), (table, steps), wave = constants, data, self._wave
        tracked = [variable for metric in wave.stage.trackers for variable in metric.variables]
        unused = [(v, backend.to_device(np.zeros(v.shape, v.dtype))) for v in tracked]

        def loss(weights: Tensor) -> tuple[Tensor, Tensor]:
            with backend.standing_in(wave.pairs(weights, fixed, state) + unused):
                # No noise: a line search needs the same loss each time it asks.
                value = wave.stage.loss(*batch_at(0, table, steps, hyperparameters), False)
            return value, value

        return backend.gradient(loss, weights)


class Lbfgs:
    """Solves each lane in one run, then replays the path a few iterations an epoch.

    Stopping SciPy at every epoch would throw away the curvature it has learnt. The replay lets
    the out-of-fold choice of epoch, validation and callbacks work as they do with Adam.
    """

    def __init__(self, wave: Wave) -> None:
        if any(variable.constraint for variable in wave.trained.variables):
            raise InputError("L-BFGS cannot keep to a weight's constraint. Use solver='adamw'.")
        self._wave = wave
        self._paths: list[list[tuple[float, np.ndarray]]] = []
        self._first_epoch = 0

    def epoch(self, epoch: int) -> Progress:
        wave = self._wave
        if not self._paths:
            self._first_epoch = epoch
            self._paths = [self._solve(*pair) for pair in enumerate(wave.weights())]
        points = [path[min(epoch - self._first_epoch, len(path) - 1)] for path in self._paths]
        wave.set_weights(np.stack([weights for _, weights in points]))
        yield wave.jobs[0].feed.steps, {"loss": sum(loss for loss, _ in points) / len(wave.owners)}

    def cool_down(self, job: int) -> None:
        """It has no rate."""

    def write_model(self) -> None:
        self._wave.write_models()

    def read_model(self) -> None:
        self._wave.read_models()

    def _solve(self, lane: int, start: np.ndarray) -> list[tuple[float, np.ndarray]]:
        objective, path, iterations = Objective(self._wave, lane), [], 0
        now, lanes_left = time.monotonic(), len(self._wave.weights()) - lane
        deadline = now + _SOLVING_SHARE * (objective.job.deadline - now) / lanes_left

        def record(intermediate_result: OptimizeResult) -> None:
            nonlocal iterations
            iterations += 1
            if iterations % ITERATIONS_PER_EPOCH == 0:
                path.append((float(intermediate_result.fun), intermediate_result.x.astype("f")))
            if time.monotonic() > deadline:
                raise StopIteration

        epochs = self._wave.stage.epochs - self._first_epoch
        result = minimize(
            objective,
            start.astype(float),
            jac=True,
            method="L-BFGS-B",
            callback=record,
            options={"maxiter": epochs * ITERATIONS_PER_EPOCH},
        )
        reason = str(result.message).strip(": ")
        if reason.startswith("ABNORMAL"):
            reason = "the line search found no lower loss"
        objective.job.lbfgs_messages.append(f"{reason} (after {result.nit} iterations)")
        objective.job.diverged |= not np.isfinite(result.fun)
        return [*path, (float(result.fun), result.x.astype("f"))]
