"""Many jobs' members side by side, in shards that each run as one compiled program."""

import logging
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, partial
from types import TracebackType
from typing import Any, Self, TypeVar

import keras
import numpy as np
from keras import ops

from csvae_core import interrupts
from csvae_core.tables.rows import Rows
from keras_csvae.engine import backend
from keras_csvae.engine.backend import Program, Tensor
from keras_csvae.engine.feed import HYPERPARAMETERS, Arrays
from keras_csvae.engine.job import Job, Snapshot, Stage
from keras_csvae.engine.layout import Layout, Parts

CPU_SHARD = 5  # More members than this fall out of a core's cache.
_FEWEST_SOURCES = 16
_log = logging.getLogger(__name__)
Scorer = Callable[[], list[np.ndarray]]  # Gives each member's logits.
_Result = TypeVar("_Result")


@dataclass
class Shard:
    """The tensors of some of a wave's members, on one device."""

    members: np.ndarray  # Positions in the wave. The last repeats to fill the shard.
    device: Any
    weights: Tensor = None  # Those being trained, packed.
    fixed: Tensor = None  # The rest, packed, where a call is known not to change them.
    state: list[Tensor] = field(default_factory=list)  # The rest, where it may.
    hyperparameters: dict[str, Tensor] = field(default_factory=dict)

    def distinct(self, sources: np.ndarray) -> tuple[np.ndarray, Tensor]:
        """The sources that its members read, and each member's place among those.

        The trials of a search read the same few folds, which then travel to the device just once.
        Their number is rounded up so that similar waves share a program. Where that would save
        nothing, each member has a source of its own, in order.

        Args:
            sources: a number for each of the wave's members.
        """
        own = sources[self.members]
        found, places = np.unique(own, return_inverse=True)
        count = max(_FEWEST_SOURCES, 1 << (len(found) - 1).bit_length())
        if count >= len(own):
            found, places, count = own, np.arange(len(own)), len(own)
        return np.resize(found, count), backend.to_device(places.astype(np.int32), self.device)


def for_members(sources: Tensor, places: Tensor, axis: int) -> Tensor:
    """In a program, give each member its own copy of what `Shard.distinct` chose."""
    if sources.shape[axis] == places.shape[0]:
        return sources
    return ops.take(sources, places, axis=axis)


def shard_size(members: int) -> int:
    """How many of a wave's members one program takes."""
    if backend.accelerator_bytes():
        return math.ceil(members / len(backend.devices()))
    lanes = max(backend.cores(), len(backend.devices()))
    return math.ceil(members / (lanes * math.ceil(members / (lanes * CPU_SHARD))))


class Wave:
    """Holds the weights of jobs of one shape and schedule while they train. A context manager.

    XLA keeps a small network on one core, so on a CPU each core takes a shard of the members.
    On a GPU one shard holds them all. Members never meet, so the split changes no result.

    Args:
        size: the members in a shard; by default, what suits the device.
        split: if false, the members may meet, so the one job stays in one piece.
    """

    def __init__(self, jobs: Sequence[Job], size: int | None = None, *, split: bool = True) -> None:
        self.jobs, self.model, self.split = jobs, jobs[0].model, split
        self._model_key = self.model.program_key
        self.owners = np.repeat(np.arange(len(jobs)), [job.members for job in jobs])
        total, devices = len(self.owners), backend.devices()
        size = (size or shard_size(total)) if split else total
        self.shards = [
            Shard(np.minimum(np.arange(start, start + size), total - 1), devices[n % len(devices)])
            for n, start in enumerate(range(0, total, size))
        ]
        self._starts = np.cumsum([0] + [job.members for job in jobs])
        self._pool = ThreadPoolExecutor(max(backend.cores(), len(devices)))
        self._variables = self.model.graph_variables
        self._arrange(jobs[0].stages[0])
        self.read_models()

    def __enter__(self) -> Self:
        _log.info("Device: %s.", backend.device_name())
        self._exits = ExitStack()
        self._exits.enter_context(interrupts.remembered())
        self._exits.enter_context(backend.one_blas_thread())
        self._exits.callback(self._pool.shutdown, cancel_futures=True)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        at: TracebackType | None,
    ) -> None:
        self._exits.__exit__(kind, error, at)

    def begin(self, stage: Stage) -> None:
        """Go on to train another stage's weights."""
        if stage is not self.stage:
            values = self._values()
            self._arrange(stage)
            self._load(values)

    def _arrange(self, stage: Stage) -> None:
        self.stage, chosen = stage, set(map(id, stage.weights))
        self._is_trained = tuple(id(variable) in chosen for variable in self._variables)
        trained, others = self._sorted(self._variables)
        self.trained = Layout(trained, per_member=self.split)
        self.parts = Parts(self.trained, len(self.shards[0].members) if self.split else 1)
        self.fixed = Layout(others if self.split else [], per_member=self.split)
        self.state_variables = [] if self.split else others
        self._logits = Program(self._member_logits, self.key("logits"))

    def _sorted(self, items: Sequence[_Result]) -> tuple[list[_Result], list[_Result]]:
        """One item for each variable, as those of the trained variables and the others."""
        pairs = list(zip(items, self._is_trained, strict=True))
        return [item for item, on in pairs if on], [item for item, on in pairs if not on]

    def key(self, *parts: Hashable | None) -> Hashable | None:
        """The key of a program over this wave's tensors that also depends on `parts`."""
        known = self._model_key is not None and None not in parts
        return (self._model_key, self._is_trained, self.split, *parts) if known else None

    def lanes(self, job: int) -> slice:
        """A job's rows in a packed array."""
        return slice(*self._starts[job : job + 2]) if self.split else slice(0, 1)

    def spread(self, array: np.ndarray) -> list[Tensor]:
        """Put each shard's part of an array with a row for each lane on its device."""
        return [
            backend.to_device(array[shard.members] if self.split else array, shard.device)
            for shard in self.shards
        ]

    def gather(self, parts: Iterable[Tensor]) -> np.ndarray:
        return np.concatenate([np.asarray(part) for part in parts])[: len(self.owners)]

    def run(self, calls: Sequence[Callable[[], _Result]]) -> list[_Result]:
        """Make one call for each shard, side by side."""
        if len(calls) == 1:
            return [calls[0]()]
        return list(self._pool.map(lambda call: call(), calls))

    def submit(self, call: Callable[[], _Result]) -> Future[_Result]:
        """Start a call in the background. It is dropped or waited for as the wave ends."""
        return self._pool.submit(call)

    def is_active(self, shard: Shard) -> bool:
        return not all(self.jobs[owner].stopped for owner in self.owners[shard.members])

    def read_models(self) -> None:
        """Take every weight from the jobs' models, and the hyperparameters from the jobs."""
        models = {id(job.model): job.model for job in self.jobs}
        values = {key: [v.numpy() for v in model.graph_variables] for key, model in models.items()}
        self._load([values[id(job.model)] for job in self.jobs])
        joined = {
            name: np.concatenate([job.hyperparameters[name] for job in self.jobs])
            for name in self.jobs[0].hyperparameters
        }
        for shard in self.shards:
            own = {name: array[shard.members] for name, array in joined.items()}
            shard.hyperparameters = backend.to_device(own, shard.device)

    def write_models(self) -> None:
        """Give each job's model what training has changed. No two jobs may share a model."""
        for job, values in zip(self.jobs, self._values(), strict=True):
            for variable, value in zip(job.model.graph_variables, values, strict=True):
                if value.shape == tuple(variable.shape):  # Else it is shared, and so was fixed.
                    variable.assign(value)

    def _load(self, values: Sequence[Sequence[np.ndarray]]) -> None:
        packed: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # Trials share their fold's values.
        for job, own in zip(self.jobs, values, strict=True):
            if id(own) not in packed:
                (trained, others), lanes = self._sorted(own), job.members if self.split else 1
                packed[id(own)] = (
                    self.trained.pack(trained, lanes),
                    self.fixed.pack(others if self.split else [], lanes),
                )
        weights, fixed = zip(*(packed[id(own)] for own in values), strict=True)
        self.set_weights(np.concatenate(weights))
        for shard, part in zip(self.shards, self.spread(np.concatenate(fixed)), strict=True):
            shard.fixed = part
            shard.state = backend.to_device([] if self.split else others, shard.device)

    def _values(self) -> list[list[np.ndarray]]:
        """For each job, an array for each variable."""
        weights, fixed = self.weights(), self.gather(shard.fixed for shard in self.shards)
        values = []
        for lanes in map(self.lanes, range(len(self.jobs))):
            trained = iter(self.trained.unpack(weights[lanes]))
            others = iter(self.fixed.unpack(fixed[lanes]) + self._state())
            values.append([next(trained if on else others) for on in self._is_trained])
        return values

    def _state(self) -> list[np.ndarray]:
        return [np.asarray(tensor) for tensor in self.shards[0].state]

    def weights(self) -> np.ndarray:
        return self.gather(shard.weights for shard in self.shards)

    def set_weights(self, weights: np.ndarray) -> None:
        for shard, part in zip(self.shards, self.spread(weights), strict=True):
            shard.weights = part

    def restore_best(self) -> None:
        """Put each job back to its best epoch, or mark it as diverged."""
        weights = self.weights()
        for index, job in enumerate(self.jobs):
            job.diverged |= job.is_hopeless or not np.isfinite(weights[self.lanes(index)]).all()
        if kept := [n for n, job in enumerate(self.jobs) if job.best and not job.diverged]:
            self._restore(weights, kept)

    def rewind(self, job: int) -> int:
        """Put a job back to its best epoch. Returns the steps of its cooldown."""
        self._restore(self.weights(), [job])
        return len(self.jobs[job].schedule.cooling) * self.jobs[job].feed.steps

    def _restore(self, weights: np.ndarray, jobs: list[int]) -> None:
        for index in jobs:
            if best := self.jobs[index].best:
                weights[self.lanes(index)], state = best.snapshot
                self.shards[0].state = backend.to_device(state, self.shards[0].device)
        self.set_weights(weights)

    def pairs(
        self, weights: Tensor, fixed: Tensor, state: list[Tensor]
    ) -> list[tuple[keras.Variable, Tensor]]:
        """Each of the model's variables, with the tensor that stands in for it."""
        stateful = zip(self.state_variables, state, strict=True)
        return [*self.trained.pairs(weights), *self.fixed.pairs(fixed), *stateful]

    def _member_logits(
        self,
        variables: tuple[Tensor, Tensor, list[Tensor]],
        cells: dict[str, Tensor],
        places: Tensor,
        hyperparameters: dict[str, Tensor],
    ) -> Tensor:
        inputs = {name: for_members(own, places, axis=0) for name, own in cells.items()}
        with backend.standing_in(self.pairs(*variables)):
            return self.model.member_logits(inputs | {HYPERPARAMETERS: hyperparameters})

    def scorer(self, rows: Sequence[Rows]) -> Scorer:
        """A function that gives each member's logits on its own `rows`, as the weights then are."""
        size = 2 * min(512, self.jobs[0].feed.batch_size)
        length = size * max(1, math.ceil(max(map(len, rows)) / size))
        sources, cells = self._distinct_inputs(rows)
        pieces, places = [], []
        for shard in self.shards:
            chosen, own_places = shard.distinct(sources)
            own = list(_pieces([cells[source] for source in chosen], length, size))
            pieces.append(backend.to_device(own, shard.device))
            places.append(own_places)

        def bind(index: int, piece: Arrays) -> Callable[[], Tensor]:
            shard = self.shards[index]
            variables = (shard.weights, shard.fixed, shard.state)
            return self._logits.bind(variables, piece, places[index], shard.hyperparameters)

        def joined(calls: list[Callable[[], Tensor]]) -> np.ndarray:
            return np.hstack([np.asarray(call()) for call in calls])

        def score() -> list[np.ndarray]:
            calls = [
                partial(joined, [bind(index, piece) for piece in own])
                for index, own in enumerate(pieces)
            ]
            logits = self.gather(self.run(calls))
            return [own[: len(wanted)] for own, wanted in zip(logits, rows, strict=True)]

        # Start compiling now, while the caller traces the training program.
        self.submit(bind(0, pieces[0][0]))
        return score

    def _distinct_inputs(self, rows: Sequence[Rows]) -> tuple[np.ndarray, list[Arrays]]:
        """Which inputs each member reads, and those inputs. A fold's trials read the same."""
        numbers: dict[tuple[int, int, int], int] = {}
        inputs: list[Arrays] = []
        sources = []
        for place, (owner, own) in enumerate(zip(self.owners.tolist(), rows, strict=True)):
            feed, member = self.jobs[owner].feed, int(place - self._starts[owner])
            sources.append(numbers.setdefault((id(feed), id(own), member), len(inputs)))
            if sources[-1] == len(inputs):
                inputs.append(feed.unseen_inputs(own, member))
        return np.array(sources), inputs

    def by_job(self, items: Sequence[_Result]) -> list[Sequence[_Result]]:
        """One item for each member, as each job's items."""
        return [
            items[start:end] for start, end in zip(self._starts, self._starts[1:], strict=False)
        ]

    def snapshots(self) -> list[Callable[[], Snapshot]]:
        """For each job, a way to keep it as it is now. The weights are fetched only if asked."""
        weights = cache(self.weights)

        def snapshot(job: int) -> Snapshot:
            return Snapshot(np.array(weights()[self.lanes(job)]), self._state())

        return [partial(snapshot, job) for job in range(len(self.jobs))]


def _pieces(members: list[Arrays], length: int, size: int) -> Iterator[Arrays]:
    """The members' inputs in pieces of one shape, [members, size, columns]."""
    stacked = {
        name: np.zeros((len(members), length, cells.shape[1]), cells.dtype)
        for name, cells in members[0].items()
    }
    for member, inputs in enumerate(members):
        for name, cells in inputs.items():
            stacked[name][member, : len(cells)] = cells
    for start in range(0, length, size):
        yield {name: cells[:, start : start + size] for name, cells in stacked.items()}
