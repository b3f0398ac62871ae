"""Many jobs' members side by side, in shards that each run as one compiled program."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_csvae.tables.rows import Rows
from keras_csvae.training import backend
from keras_csvae.training.backend import Tensor
from keras_csvae.training.job import Job, Stage

CPU_SHARD = 5  # More members than this fall out of a core's cache.


class Layout:
    """Some of a model's weights packed into one [members, parameters] array."""

    def __init__(self, every: Sequence[keras.Variable], indices: Iterable[int]) -> None:
        self.indices = list(indices)
        self.variables = [every[index] for index in self.indices]
        self.sizes = [math.prod(variable.shape[1:]) for variable in self.variables]

    def pack(self, arrays: Iterable[Any], members: int) -> np.ndarray:
        flat = (np.asarray(a).reshape(a.shape[0], -1) for a in arrays)
        return np.hstack([np.broadcast_to(a, (members, a.shape[1])) for a in flat])

    def unpack(self, packed: Any) -> list[Any]:
        """Split an array or a tensor into the shapes of the variables."""
        library = np if isinstance(packed, np.ndarray) else ops
        parts = library.split(packed, np.cumsum(self.sizes)[:-1].tolist(), axis=1)
        shapes = [(packed.shape[0], *variable.shape[1:]) for variable in self.variables]
        return [library.reshape(part, shape) for part, shape in zip(parts, shapes, strict=True)]

    def pairs(self, packed: Any) -> list[tuple[keras.Variable, Any]]:
        return list(zip(self.variables, self.unpack(packed), strict=True))


@dataclass
class Shard:
    members: np.ndarray  # Positions in the wave. The last repeats to fill the shard.
    jobs: list[Job]
    device: Any
    weights: Tensor
    fixed: Tensor

    @property
    def active(self) -> bool:
        return not all(job.stopped for job in self.jobs)


def shard_size(members: int) -> int:
    """How many of a wave's members one program takes."""
    if backend.accelerator_bytes():
        return math.ceil(members / len(backend.devices()))
    lanes = max(backend.cores(), len(backend.devices()))
    return math.ceil(members / (lanes * math.ceil(members / (lanes * CPU_SHARD))))


class Wave:
    """The members of jobs that share a blueprint and a schedule. Use it as a context manager.

    XLA keeps a small network on one core, so on a CPU each core takes a shard of the members.
    On a GPU one shard holds them all. Members never meet, so the split changes no result.
    """

    def __init__(self, jobs: Sequence[Job], stage: Stage, size: int | None = None) -> None:
        self.jobs, self.stage, self.model = jobs, stage, jobs[0].model
        every, chosen = self.model.member_weights(), set(map(id, stage.weights))
        self.trained = Layout(every, (i for i, v in enumerate(every) if id(v) in chosen))
        self.fixed = Layout(every, (i for i, v in enumerate(every) if id(v) not in chosen))
        self.key = (self.model.blueprint, tuple(self.trained.indices))
        self.starts = np.cumsum([0] + [job.members for job in jobs])
        self.owners = np.repeat(np.arange(len(jobs)), [job.members for job in jobs])
        total, devices = len(self.owners), backend.devices()
        size = size or shard_size(total)
        self.shards = []
        for number, start in enumerate(range(0, total, size)):
            members = np.minimum(np.arange(start, start + size), total - 1)
            owners = [jobs[owner] for owner in np.unique(self.owners[members])]
            self.shards.append(Shard(members, owners, devices[number % len(devices)], None, None))
        self.reload()
        self.pool = ThreadPoolExecutor(max(backend.cores(), len(devices)))
        self._held_out: Callable[[], list[np.ndarray]] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.pool.shutdown(cancel_futures=True)

    def spread(self, array: np.ndarray) -> list[Tensor]:
        """Put each shard's part of a per-member array on its device."""
        return [backend.to_device(array[shard.members], shard.device) for shard in self.shards]

    def gather(self, parts: Iterable[Tensor]) -> np.ndarray:
        return np.concatenate([np.asarray(part) for part in parts])[: len(self.owners)]

    def reload(self) -> None:
        """Take every weight from the jobs' values."""
        for name, layout in (("weights", self.trained), ("fixed", self.fixed)):
            packed = [
                layout.pack((j.values[i] for i in layout.indices), j.members) for j in self.jobs
            ]
            for shard, part in zip(self.shards, self.spread(np.concatenate(packed)), strict=True):
                setattr(shard, name, part)

    def weights(self) -> np.ndarray:
        return self.gather(shard.weights for shard in self.shards)

    def set_weights(self, weights: np.ndarray) -> None:
        for shard, part in zip(self.shards, self.spread(weights), strict=True):
            shard.weights = part

    def store(self, *, best: bool = False) -> None:
        """Write the trained weights, or each job's best, into the jobs' values."""
        for job, packed in zip(self.jobs, np.split(self.weights(), self.starts[1:-1]), strict=True):
            job.diverged |= not np.isfinite(packed).all()
            job.diverged |= best and job.is_hopeless
            if best and job.best and not job.diverged:
                packed, job.calibration = job.best.weights, job.best.calibration
            job.values = list(job.values)
            for index, value in zip(self.trained.indices, self.trained.unpack(packed), strict=True):
                job.values[index] = value

    def scorer(self, rows: Sequence[Rows]) -> Callable[[], list[np.ndarray]]:
        """A function that gives each member's logits on its own `rows`, as the weights then are."""
        size = 2 * min(512, self.jobs[0].feed.batch_size)
        length = size * max(1, math.ceil(max(map(len, rows)) / size))

        def forward(weights: Tensor, fixed: Tensor, inputs: dict[str, Tensor]) -> Tensor:
            with backend.standing_in(self.trained.pairs(weights) + self.fixed.pairs(fixed)):
                return self.model.member_logits(inputs)

        work = []
        for shard in self.shards:
            pieces = list(_padded([rows[m] for m in shard.members], length, size))
            pieces = backend.to_device(pieces, shard.device)
            run = backend.program(
                (self.key, "logits"), forward, shard.weights, shard.fixed, pieces[0]
            )
            work.append((shard, run, pieces))

        def score_shard(shard: Shard, run: Callable[..., Tensor], pieces: list[Any]) -> np.ndarray:
            return np.hstack(
                [np.asarray(run(shard.weights, shard.fixed, piece)) for piece in pieces]
            )

        def score() -> list[np.ndarray]:
            logits = self.gather(self.pool.map(lambda task: score_shard(*task), work))
            return [own[: len(wanted)] for own, wanted in zip(logits, rows, strict=True)]

        # Start compiling now, while the caller traces the training program.
        self.pool.submit(score_shard, work[0][0], work[0][1], work[0][2][:1])
        return score

    def prepare_review(self) -> None:
        if any(job.calibrates for job in self.jobs):
            feeds = {id(job.feed): job.feed.folds for job in self.jobs}
            rows = {key: [f.sample[held] for held in f.held_out] for key, f in feeds.items()}
            self._held_out = self.scorer([own for job in self.jobs for own in rows[id(job.feed)]])

    def review(self, epoch: int) -> list[dict[str, float]]:
        """Let each job judge the weights as they stand on its held-out rows."""
        logs: list[dict[str, float]] = [{} for _ in self.jobs]
        if self._held_out is not None:
            logits, every = self._held_out(), cache(self.weights)  # Fetched only if one improved.

            def weights(members: slice) -> np.ndarray:
                return np.array(every()[members])

            for index, job in enumerate(self.jobs):
                if job.calibrates and not job.stopped:
                    own = slice(*self.starts[index : index + 2])
                    logs[index] = job.review(
                        epoch, np.concatenate(logits[own]), partial(weights, own)
                    )
        return logs


def _padded(members: list[Rows], length: int, size: int) -> Iterator[dict[str, np.ndarray]]:
    """The members' inputs in pieces of one shape, [members, size, columns]."""
    stacked = {
        name: np.zeros((len(members), length, cells.shape[1]), cells.dtype)
        for name, cells in members[0].inputs().items()
    }
    for member, rows in enumerate(members):
        for name, cells in rows.inputs().items():
            stacked[name][member, : len(cells)] = cells
    for start in range(0, length, size):
        yield {name: cells[:, start : start + size] for name, cells in stacked.items()}
