"""The one driver: it trains a lone `fit`, the folds of a cross-validation and a search's trials."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import closing
from functools import cache
from itertools import chain, islice

import numpy as np

from csvae_core.tables.rows import Rows
from keras_csvae.engine import backend
from keras_csvae.engine.job import Job
from keras_csvae.engine.lbfgs import Lbfgs
from keras_csvae.engine.loop import CompiledLoop, Logs, Solver
from keras_csvae.engine.optimizer import CosineAdamW
from keras_csvae.engine.updates import BuiltInUpdate, KerasUpdate, is_elementwise
from keras_csvae.engine.wave import CPU_SHARD, Scorer, Wave, shard_size

_FILLS_A_SHARD = CPU_SHARD - 1  # Members.
_PRETRAINING_SALT = 2**31  # Beyond any count of steps, which salts the supervised training.
_PRETRAINING_SHARE = 0.25  # Of a time limit.
_GPU_MEMBERS = 2048
_TEST_BYTES = 2**28  # Of the test rows' inputs and logits that a wave scores at a time.
HeldOutLogits = Callable[[], list[np.ndarray]]  # For each job, as its weights then are.


class Observer:
    """Told how training is going. It may stop a job, and choose the solver and the first epoch."""

    def pretrained(self, losses: list[list[float]]) -> None:
        pass

    def start(self, wave: Wave, held_out_logits: HeldOutLogits) -> tuple[Solver, int]:
        return default_solver(wave), 0

    def epoch_begins(self, epoch: int) -> None:
        pass

    def steps_done(self, done: int, logs: Logs) -> None:
        pass

    def epoch_ends(self, epoch: int, logs: Logs) -> None:
        pass

    def training_ends(self) -> None:
        pass


def can_split(job: Job) -> bool:
    """Whether all that trains this job is known to keep its members apart."""
    known = job.model.program_key is not None and all(s.key is not None for s in job.stages)
    return known and (job.optimizer is None or is_elementwise(job.optimizer))


def default_solver(wave: Wave, salt: int = 0) -> Solver:
    job = wave.jobs[0]
    if job.solver == "lbfgs":
        return Lbfgs(wave)
    if job.optimizer is None or type(job.optimizer) is CosineAdamW:
        return CompiledLoop(wave, BuiltInUpdate(wave, job.optimizer), salt)
    return CompiledLoop(wave, KerasUpdate(wave, job.optimizer), salt)


def pretrain(wave: Wave, count: int) -> list[list[float]]:
    """Train the first `count` stages, by Adam whatever the solver. Returns their epochs' losses."""
    losses: list[list[float]] = []
    for number, stage in enumerate(wave.jobs[0].stages[:count]):
        wave.begin(stage)
        update = BuiltInUpdate(wave, None, pretraining=True)
        loop = CompiledLoop(wave, update, _PRETRAINING_SALT + number)
        now = time.monotonic()
        deadline = now + _PRETRAINING_SHARE * (wave.jobs[0].deadline - now) / count
        losses.append([])
        for epoch in range(stage.epochs):
            losses[-1].append(list(loop.epoch(epoch))[-1][1]["loss"])
            if time.monotonic() > deadline:
                break
    return losses


def train(wave: Wave, observer: Observer) -> None:
    """Train every stage, and leave each job at its best epoch."""
    jobs = wave.jobs
    observer.pretrained(pretrain(wave, len(jobs[0].stages) - 1))
    wave.begin(jobs[0].stages[-1])
    held_out_logits = _held_out_scorer(wave)
    solver, first_epoch = observer.start(wave, held_out_logits)
    for epoch in range(first_epoch, wave.stage.epochs):
        judged = [index for index, job in enumerate(jobs) if job.calibrates and not job.stopped]
        observer.epoch_begins(epoch)
        for index in judged:
            if jobs[index].schedule.cooling[:1] == range(epoch, epoch + 1):
                solver.cool_down(index)
        logs: Logs = {}
        with closing(solver.epoch(epoch)) as progress:
            for done, logs in progress:
                for job in jobs:
                    job.stopped |= job.schedule.is_late
                observer.steps_done(done, logs)
                if all(job.stopped for job in jobs):
                    break
        if judged:
            logits, snapshots = held_out_logits(), wave.snapshots()
            for index in judged:
                jobs[index].end_epoch(epoch, logits[index], snapshots[index])
        observer.epoch_ends(epoch, logs)
        if all(job.stopped for job in jobs):
            break
    observer.training_ends()
    wave.restore_best()


def _held_out_scorer(wave: Wave) -> HeldOutLogits:
    @cache
    def scorer() -> Scorer:
        folds = {id(job.feed): job.feed.folds for job in wave.jobs}
        rows = {key: [own.sample[held] for held in own.held_out] for key, own in folds.items()}
        return wave.scorer([own for job in wave.jobs for own in rows[id(job.feed)]])

    if any(job.calibrates for job in wave.jobs):
        scorer()  # Now, so that it compiles while the training program is traced.
    return lambda: [np.concatenate(own) for own in wave.by_job(scorer()())]


def _members_a_core(job: Job) -> int:
    """As many whole jobs as suit its cache."""
    return job.members * (CPU_SHARD // job.members) or CPU_SHARD


def _steady_shard_size(job: Job) -> int:
    """A large ensemble is halved, so that one alone in its wave still keeps two cores busy."""
    if job.members < _FILLS_A_SHARD:
        return _members_a_core(job)
    return math.ceil(job.members / (2 * math.ceil(job.members / (2 * CPU_SHARD))))


def wave_capacity(job: Job) -> int:
    """How many jobs like this one to train side by side."""
    members: float = _members_a_core(job) * backend.cores()
    if memory := backend.accelerator_bytes():
        shapes, judged = [v.shape for v in job.model.graph_variables], job.feed.folds.judged
        parameters = sum(math.prod(shape[1:]) for shape in shapes)
        activations = 2 * job.feed.batch_size * sum(s[-2] for s in shapes if len(s) > 2)
        held_out = (judged.numeric.size + judged.codes.size) / job.members
        member_bytes = 4 * (12 * parameters + 12 * activations + held_out)
        members = min(_GPU_MEMBERS, memory / 2 / member_bytes) * len(backend.devices())
    return max(1, int(members // job.members))


def train_jobs(
    jobs: Sequence[Job],
    tests: Sequence[Rows],
    observer: Observer | None = None,
    *,
    write_models: bool = False,
    steady: bool = False,
) -> Iterator[tuple[int, np.ndarray]]:
    """Train jobs that `can_split`, yielding each one's index and its test rows' probabilities.

    Jobs of one shape and schedule share waves. A diverged job gives NaN and harms no other.

    Args:
        steady: on a CPU, size a shard by its job alone. Rounding depends on that size, so then
            results do not depend on the cores, or on what else is in the wave. Ensembles that
            fill a shard always are; smaller ones pay for it in padding when they are few.
    """
    groups: dict[Hashable, list[int]] = defaultdict(list)
    models = {id(job.model): job.model for job in jobs}  # Trials share each fold's model.
    keys = {name: model.program_key for name, model in models.items()}
    for index, job in enumerate(jobs):
        feed, stages = job.feed, tuple((stage.key, stage.epochs) for stage in job.stages)
        schedule = (job.solver, stages, feed.batch_size, feed.steps_per_block, feed.steps)
        groups[keys[id(job.model)], tuple(job.hyperparameters), schedule].append(index)
    # One shard size for all, so that a last, smaller wave reuses the compiled programs.
    largest = max(groups.values(), key=len)
    waves = math.ceil(len(largest) / wave_capacity(jobs[largest[0]]))
    size = shard_size(math.ceil(len(largest) / waves) * jobs[largest[0]].members)
    for group in groups.values():
        is_steady = steady or jobs[group[0]].members >= _FILLS_A_SHARD
        if is_steady and not backend.accelerator_bytes():
            size = _steady_shard_size(jobs[group[0]])
        count = math.ceil(len(group) / wave_capacity(jobs[group[0]]))
        for indices in np.array_split(group, count):
            with Wave([jobs[index] for index in indices], size) as wave:
                scorers = _test_scorers(wave, [tests[index] for index in indices])
                if len(wave.jobs[0].stages) == 1:  # Then it can compile beside the training loop.
                    scorers = chain(list(islice(scorers, 1)), scorers)
                train(wave, observer or Observer())
                probabilities = _test_probabilities(wave, scorers)
                if write_models:
                    wave.write_models()
            yield from zip(indices.tolist(), probabilities, strict=True)


def _test_scorers(wave: Wave, tests: list[Rows]) -> Iterator[Scorer]:
    """A scorer for each piece of the jobs' test rows."""
    feed = wave.jobs[0].feed
    one_row = feed.unseen_inputs(tests[0][:1], 0)
    row_bytes = sum(cells.nbytes for cells in one_row.values()) + 4 * len(feed.class_shares)
    size = max(feed.batch_size, _TEST_BYTES // (row_bytes * len(wave.owners)))
    distinct = {id(test): test for test in tests}
    for start in range(0, max(map(len, tests)), size):
        pieces = {key: test[start : start + size] for key, test in distinct.items()}
        yield wave.scorer([pieces[id(tests[owner])] for owner in wave.owners])


def _test_probabilities(wave: Wave, scorers: Iterator[Scorer]) -> list[np.ndarray]:
    parts: list[list[np.ndarray]] = [[] for _ in wave.jobs]
    for score in scorers:
        for own, logits in zip(parts, wave.by_job(score()), strict=True):
            own.append(np.mean(logits, axis=0))
    return [
        np.full(logits.shape, np.nan) if job.diverged else job.calibration.probabilities(logits)
        for job, logits in zip(wave.jobs, map(np.concatenate, parts), strict=True)
    ]
