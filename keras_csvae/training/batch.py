"""Training many jobs at once: the folds of a cross-validation, or the trials of a search."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

import keras
import numpy as np

from keras_csvae.tables.rows import Rows
from keras_csvae.training import backend
from keras_csvae.training.adam import AdamRunner
from keras_csvae.training.job import Job, Stage
from keras_csvae.training.lbfgs import LbfgsRunner
from keras_csvae.training.wave import CPU_SHARD, Wave, shard_size

Watcher = Callable[[Job, int], None]  # Told of each job after each epoch; it may stop the job.


def wave_capacity(job: Job) -> int:
    """How many jobs like this one to train side by side."""
    if memory := backend.accelerator_bytes():
        parameters = sum(math.prod(value.shape[1:]) for value in job.values)
        activations = (
            2 * job.feed.batch_size * sum(value.shape[-2] for value in job.values if value.ndim > 2)
        )
        held_out = (
            len(job.judged)
            / job.members
            * (job.judged.numeric.shape[1] + job.judged.codes.shape[1])
        )
        member_bytes = 4 * (12 * parameters + 12 * activations + held_out)
        members = min(2048, memory / 2 / member_bytes) * len(backend.devices())
    else:
        members = CPU_SHARD * backend.cores()
    return max(1, int(members // job.members))


def pretrain(
    jobs: Sequence[Job], stages: Sequence[Stage], epochs: int, size: int | None = None
) -> list[keras.callbacks.History]:
    """Train each stage in turn, by Adam whatever the solver of the main stage."""
    histories = []
    for number, stage in enumerate(stages):
        history = keras.callbacks.History()
        history.epoch = list(range(epochs))
        with Wave(jobs, stage, size) as wave:
            runner = AdamRunner(wave, epochs, salt=2**31 + number, pretraining=True)
            for epoch in range(epochs):
                *_, (_, logs) = runner.epoch(epoch)
                for name, value in logs.items():
                    history.history.setdefault(name, []).append(value)
            wave.store()
        histories.append(history)
    return histories


def train_jobs(
    jobs: Sequence[Job], tests: Sequence[Rows], watcher: Watcher | None = None
) -> Iterator[tuple[int, np.ndarray]]:
    """Train the jobs, yielding each one's index and its probabilities on its test rows.

    Jobs of one shape and schedule share waves. A diverged job gives NaN and harms no other.
    """
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for index, job in enumerate(jobs):
        feed = job.feed
        schedule = (feed.batch_size, feed.steps_per_block, len(feed.blocks), feed.epochs)
        groups[job.model.blueprint, job.solver, job.pretrain_epochs, schedule].append(index)
    # One shard size for all, so that a last, smaller wave reuses the compiled programs.
    largest = max(groups.values(), key=len)
    waves = math.ceil(len(largest) / wave_capacity(jobs[largest[0]]))
    size = shard_size(math.ceil(len(largest) / waves) * jobs[largest[0]].members)
    for group in groups.values():
        count = math.ceil(len(group) / wave_capacity(jobs[group[0]]))
        for indices in np.array_split(group, count):
            wave_jobs, wave_tests = [jobs[i] for i in indices], [tests[i] for i in indices]
            yield from zip(
                indices.tolist(), _train_wave(wave_jobs, wave_tests, size, watcher), strict=True
            )


def _train_wave(
    jobs: list[Job], tests: list[Rows], size: int, watcher: Watcher | None
) -> list[np.ndarray]:
    model, epochs = jobs[0].model, jobs[0].feed.epochs
    if jobs[0].pretrain_epochs:
        pretrain(jobs, model.pretraining_stages(), jobs[0].pretrain_epochs, size)
    with Wave(jobs, model.main_stage(), size) as wave:
        wave.prepare_review()
        runner = (
            LbfgsRunner(wave, epochs) if jobs[0].solver == "lbfgs" else AdamRunner(wave, epochs)
        )
        for epoch in range(epochs):
            for _ in runner.epoch(epoch):
                pass
            wave.review(epoch)
            for job in jobs:
                if watcher and not job.stopped:
                    watcher(job, epoch)
            if all(job.stopped for job in jobs):
                break
        wave.store(best=True)
        wave.reload()
        logits = _mean_logits(wave, tests)
    return [
        np.full(own.shape, np.nan) if job.diverged else job.calibration.probabilities(own)
        for job, own in zip(jobs, logits, strict=True)
    ]


def _mean_logits(wave: Wave, tests: list[Rows], piece: int = 8192) -> list[np.ndarray]:
    parts: list[list[np.ndarray]] = [[] for _ in tests]
    for start in range(0, max(map(len, tests)), piece):
        logits = wave.scorer([tests[owner][start : start + piece] for owner in wave.owners])()
        for index, own in enumerate(parts):
            own.append(np.mean(logits[slice(*wave.starts[index : index + 2])], axis=0))
    return [np.concatenate(own) for own in parts]
