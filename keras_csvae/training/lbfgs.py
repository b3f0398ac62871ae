"""Full-batch training by SciPy's L-BFGS, on compiled gradients summed over chunks of rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult, minimize
from threadpoolctl import threadpool_limits

from keras_csvae.training import backend
from keras_csvae.training.adam import Progress, padded_table
from keras_csvae.training.backend import Tensor
from keras_csvae.training.feed import Steps, batch_at
from keras_csvae.training.optimizer import decays
from keras_csvae.training.wave import Wave

ITERATIONS_PER_EPOCH = 5
CHUNK_ROWS = 4096


class Objective:
    """One member's mean loss over all its rows, plus weight_decay / 2 * |kernels|**2."""

    def __init__(self, wave: Wave, member: int, chunk_rows: int = CHUNK_ROWS) -> None:
        self._wave, self._job = wave, wave.jobs[wave.owners[member]]
        self._member = member - wave.starts[wave.owners[member]]
        fixed = wave.fixed.pack(
            (self._job.values[i] for i in wave.fixed.indices), self._job.members
        )
        self._fixed = backend.to_device(fixed[self._member, None])
        layout = wave.trained
        self._penalty = self._job.weight_decay * np.repeat(
            [decays(v) for v in layout.variables], layout.sizes
        )
        rows = len(self._job.feed.block(0).members[self._member])
        self._size = min(chunk_rows, 64 * -(-rows // 64))
        self._kept = list(self._chunks()) if len(self._job.feed.blocks) == 1 else None

    def _chunks(self) -> Iterator[tuple[int, Any]]:
        feed = self._job.feed
        for block in map(feed.block, range(len(feed.blocks))):
            table, rows = (
                backend.to_device(padded_table([block.table])),
                block.members[self._member],
            )
            for start in range(0, len(rows), self._size):
                own = rows[start : start + self._size]
                parts = ([[np.resize(own, self._size)]], [[len(own)]], [[0]])
                steps = Steps(*(np.array(part, np.int32) for part in parts))
                yield len(own), (self._fixed, table, backend.to_device(steps))

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        weights, wave = backend.to_device(point[None].astype(np.float32)), self._wave
        value, slope, rows = 0.0, np.zeros_like(point), 0
        for count, data in self._kept or self._chunks():
            run = backend.program(
                (wave.key, wave.stage.name, "slope"), self._measure, weights, *data
            )
            chunk_slope, chunk_value = run(weights, *data)
            value += count * float(chunk_value)
            slope += count * np.asarray(chunk_slope)[0]
            rows += count
        pull = self._penalty * point
        return value / rows + pull @ point / 2, slope / rows + pull

    def _measure(
        self, weights: Tensor, fixed: Tensor, table: Any, steps: Steps
    ) -> tuple[Tensor, Tensor]:
        wave = self._wave

        def loss(weights: Tensor) -> tuple[Tensor, Tensor]:
            with backend.standing_in(wave.trained.pairs(weights) + wave.fixed.pairs(fixed)):
                # No noise: a line search needs the same loss each time it asks.
                total = sum(wave.stage.terms(*batch_at(0, table, steps), training=False).values())
            return total, total

        return backend.gradient(loss, weights)


class LbfgsRunner:
    """Solves each member in one run, then replays the path a few iterations an epoch.

    Stopping SciPy at every epoch would throw away the curvature it has learnt. The replay lets
    the out-of-fold choice of epoch, validation and callbacks work as they do with Adam.
    """

    def __init__(self, wave: Wave, epochs: int) -> None:
        self.wave, self._epochs = wave, epochs
        self._paths: list[list[tuple[float, np.ndarray]]] = []
        self._replayed = 0

    def epoch(self, epoch: int) -> Progress:
        if not self._paths:
            with threadpool_limits(1):  # BLAS threads only fight XLA's over vectors this short.
                self._paths = [self._solve(*pair) for pair in enumerate(self.wave.weights())]
        points = [path[min(self._replayed, len(path) - 1)] for path in self._paths]
        self._replayed += 1
        self.wave.set_weights(np.stack([weights for _, weights in points]))
        yield self.wave.jobs[0].feed.steps, {"loss": float(np.mean([loss for loss, _ in points]))}

    def _solve(self, member: int, start: np.ndarray) -> list[tuple[float, np.ndarray]]:
        path, iterations = [], 0

        def record(intermediate_result: OptimizeResult) -> None:
            nonlocal iterations
            iterations += 1
            if iterations % ITERATIONS_PER_EPOCH == 0:
                path.append((float(intermediate_result.fun), intermediate_result.x.astype("f")))

        result = minimize(
            Objective(self.wave, member),
            start.astype(float),
            jac=True,
            method="L-BFGS-B",
            callback=record,
            options={"maxiter": self._epochs * ITERATIONS_PER_EPOCH},
        )
        reason = str(result.message).strip(": ")
        if reason.startswith("ABNORMAL"):
            reason = "the line search found no lower loss"
        job = self.wave.jobs[self.wave.owners[member]]
        job.notes.append(f"{reason} (after {result.nit} iterations)")
        job.diverged |= not np.isfinite(result.fun)
        return [*path, (float(result.fun), result.x.astype("f"))]
