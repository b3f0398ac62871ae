"""From the arguments of `fit` to a job for the engine, and from a finished job to a model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keras_csvae.costs import resolve_costs
from keras_csvae.errors import DivergedError, InputError, check_number, listing, warn
from keras_csvae.tables.chunks import Chunk, batch_rows, batches, chunk_reader, is_stream
from keras_csvae.tables.labels import class_indices, find_classes
from keras_csvae.tables.schema import Schema
from keras_csvae.training import backend
from keras_csvae.training.data import Blocks, Source
from keras_csvae.training.feed import Feed, Resampler
from keras_csvae.training.folds import Folds, validation_rows
from keras_csvae.training.job import Job

FEW_ROWS = 10  # A class with fewer cannot be judged.


@dataclass
class Memory:
    """What a model remembers of its training, besides weights. All of it is plain JSON."""

    class_totals: list[float] | None = None
    fold_cuts: list[list[float]] | None = None
    pretrained: bool = False
    diverged: bool = False
    summary: dict[str, Any] | None = None


def data_seed(model: Any) -> int:
    """Splits do not vary without a seed, so that a rerun can go on from a checkpoint."""
    return int(model.given_seed or 0)


def read_source(
    model: Any, x: Any, y: Any, weights: Any, groups: Any, steps: int | None, epochs: int | None
) -> Source:
    classes = model.settings.classes if model.settings.classes is not None else model.classes
    if not is_stream(x):
        return Source.of_table(Chunk.of(x, y, weights, groups, classes=classes), data_seed(model))
    if not (y is None and weights is None and groups is None):
        raise InputError(
            "A dataset brings its own labels and weights: pass no y, sample_weight or groups."
        )
    if steps:
        return Source.of_repeating(x, classes, steps, epochs or 100, data_seed(model))
    return Source.of_stream(chunk_reader(x, classes), data_seed(model))


def split_off(
    model: Any, x: Any, y: Any, weights: Any, groups: Any, share: float
) -> tuple[Chunk, Chunk]:
    """Training and validation rows, stratified by class or keeping groups whole."""
    check_number("validation_split", share, 0, 1)
    if is_stream(x):
        raise InputError("validation_split needs a table. With a dataset, pass validation_data.")
    chunk = Chunk.of(x, y, weights, groups, classes=model.settings.classes)
    labels = class_indices(chunk.labels, find_classes(chunk.labels))
    marked = validation_rows(labels, chunk.groups, share, data_seed(model))
    return chunk[~marked], chunk[marked]


def stream_batch_size(x: Any) -> int | None:
    """The batch size that a tf.data.Dataset or a PyDataset was given."""
    if hasattr(x, "as_numpy_iterator") or hasattr(x, "on_epoch_end"):
        return next((batch_rows(batch[0]) for batch in batches(x, 1)), None)
    return None


def adapt_body(model: Any, source: Source) -> None:
    if model.schema is None:
        if not len(source.sample):
            raise InputError("There are no rows to learn from, or every sample_weight is zero.")
        schema = Schema.infer(source.sample.frame, model.settings.columns, source.rows)
        rows = schema.encode(source.sample.frame)
        model.build_body(schema)
        model.scaler.adapt(rows, schema)
        if model.settings.waves:
            model.embedding.adapt(source.rows)


def adapt(model: Any, source: Source) -> Blocks:
    """Encode the rows. The first time, also learn the columns, classes and costs, and build."""
    if model.classes is not None:
        return Blocks(source, model.schema, model.classes, data_seed(model))
    named = model.settings.classes
    classes = find_classes(source.labels if named is None else named)
    resolve_costs(model.costs, classes, np.ones(len(classes)))  # Refuses wrong names early.
    adapt_body(model, source)
    blocks = Blocks(source, model.schema, classes, data_seed(model))
    if np.count_nonzero(blocks.totals) < 2:
        raise InputError(
            f"Only one class, {listing(classes[blocks.totals > 0])}, has rows with any weight."
        )
    model.build_head(resolve_costs(model.costs, classes, blocks.totals))
    model.knobs.update(model.knob_values(model.settings, int(blocks.counts.sum())))
    model.memory.class_totals = blocks.totals.tolist()
    return blocks


def make_job(
    model: Any,
    source: Source,
    *,
    epochs: int | None = None,
    batch_size: int | None = None,
    steps_per_epoch: int | None = None,
    shuffle: bool = True,
    class_weight: Any = None,
    resampler: Resampler | None = None,
    solver: str | None = None,
) -> Job:
    settings, memory = model.settings, model.memory
    solver = solver or settings.solver
    for name, value in (
        ("epochs", epochs),
        ("batch_size", batch_size),
        ("steps_per_epoch", steps_per_epoch),
    ):
        if value is not None:
            check_number(name, value, 1, whole=True)
    blocks = adapt(model, source)
    cuts = None if memory.fold_cuts is None else np.array(memory.fold_cuts)
    folds = Folds(blocks, settings.members, data_seed(model), cuts)
    if folds.cuts is not None:
        memory.fold_cuts = folds.cuts.tolist()
    feed = Feed(
        blocks,
        folds,
        hold_out=settings.calibrate,
        seed=model.seed,
        epochs=epochs or settings.epochs or (30 if solver == "lbfgs" else None),
        batch_size=batch_size or settings.batch_size,
        steps_per_epoch=steps_per_epoch,
        shuffle=shuffle,
        class_weights=class_weights(class_weight, model.classes, blocks.totals),
        resampler=resampler,
    )
    if settings.calibrate and not model.head.bias.numpy().any():
        _start_from(model, feed.class_shares)
    pretrain_epochs = 0 if memory.pretrained else getattr(settings, "pretrain_epochs", 0)
    return Job(
        model,
        feed,
        [variable.numpy() for variable in model.member_weights()],
        settings.learning_rate,
        _weight_decay(settings, solver, blocks),
        solver,
        min(pretrain_epochs, 2 * feed.epochs) if feed.stops_early else pretrain_epochs,
    )


def _start_from(model: Any, class_shares: np.ndarray) -> None:
    """Make an untrained model answer the class rates for every row.

    Small tables peak within a few epochs, before training could wash out a random start.
    """
    kernel, bias = model.head.kernel.numpy(), model.head.bias.numpy()
    kernel[..., : len(class_shares)], bias[..., : len(class_shares)] = 0, np.log(class_shares)
    model.head.kernel.assign(kernel)
    model.head.bias.assign(bias)


def vary(job: Job, settings: Any, costs: Any) -> Job:
    """An untrained job like this one, with other costs and continuous settings."""
    model, blocks = job.model, job.feed.blocks
    costs = resolve_costs(costs, model.classes, blocks.totals)
    knobs = model.knob_values(settings, int(blocks.counts.sum()))
    changed = {id(getattr(model.knobs, name)): value for name, value in knobs.items()}
    changed[id(model.lean.emphasis)] = model.lean_values(settings, costs)["emphasis"]
    pairs = zip(model.member_weights(), job.values, strict=True)
    values = [np.asarray(changed.get(id(variable), value), np.float32) for variable, value in pairs]
    decay = _weight_decay(settings, job.solver, blocks)
    return replace(
        job, values=values, learning_rate=settings.learning_rate, weight_decay=decay, notes=[]
    )


def _weight_decay(settings: Any, solver: str, blocks: Blocks) -> float:
    if settings.weight_decay is not None:
        return float(settings.weight_decay)
    rows = int(blocks.counts.sum())
    return {"adamw": 0.05, "adam": 0.0, "lbfgs": 1 / rows}[solver]


def class_weights(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        return np.asarray(1 / np.maximum(totals, totals[totals > 0].min()))
    if not isinstance(class_weight, Mapping):
        raise InputError(
            f'class_weight must be {{class: weight}} or "balanced", not {class_weight!r}.'
        )
    check_number("Each class_weight", list(class_weight.values()), 1e-12, many=True)
    keys = np.array(list(class_weight), dtype=object)
    # Keras users key by index; that is safe where the classes are not numbers themselves.
    by_index = classes.dtype.kind == "U" and all(key in range(len(classes)) for key in keys)
    weights = np.ones(len(classes))
    weights[keys.astype(int) if by_index else class_indices(keys, classes, "The class weights")] = (
        list(class_weight.values())
    )
    return weights


def adopt(job: Job) -> None:
    """Give the job's model the weights that the job has reached."""
    for variable, value in zip(job.model.member_weights(), job.values, strict=True):
        variable.assign(value)


def conclude(model: Any, job: Job) -> None:
    """Refuse a diverged model; otherwise record what training found, and say what is surprising."""
    model.memory.diverged = job.diverged
    if model.memory.diverged:
        raise DivergedError(
            "Training diverged, and this model cannot be used. Start a new one with a lower "
            "learning_rate, alpha or psi."
        )
    blocks, classes = job.feed.blocks, model.classes
    model.memory.class_totals = blocks.totals.tolist()
    summary: dict[str, Any] = {
        "rows": int(blocks.counts.sum()),
        "class_rows": blocks.counts.tolist(),
    }
    if job.notes:
        summary["lbfgs"] = job.notes
    small = (blocks.counts < FEW_ROWS) | (job.feed.folds.unjudged & job.feed.hold_out)
    if small.any():
        sizes = class_sizes(classes[small], blocks.counts[small])
        warn(
            f"Too few rows, or groups, to judge these classes: {sizes}. "
            "Do not rely on their probabilities."
        )
    if job.best is not None:
        judged, probabilities = job.judged, job.best.calibration.probabilities(job.best.logits)
    else:  # Nothing was held out, so the training rows must show the mix of answers.
        judged = job.feed.folds.sample
        probabilities = backend.run_once(model.probabilities, judged.inputs())
    decisions = model.decision_costs.expected(probabilities).argmin(axis=1)
    answered = np.bincount(decisions, judged.weights, len(classes)) / judged.weights.sum()
    summary["decision_shares"] = answered.tolist()
    if job.best is not None:
        cost = np.average(model.costs.values[judged.labels, decisions], weights=judged.weights)
        summary |= {
            "best_epoch": job.best.epoch + 1,
            "oof_log_loss": job.best.log_loss,
            "oof_cost": float(cost),
        }
        shares = blocks.totals / blocks.totals.sum()
        for note in neglected_classes(classes[~small], shares[~small], answered[~small]):
            warn(note)
    model.memory.summary = summary | model.study(job)


def class_sizes(classes: np.ndarray, counts: np.ndarray) -> str:
    return ", ".join(f"{listing([name])} ({n})" for name, n in zip(classes, counts, strict=True))


def neglected_classes(classes: np.ndarray, shares: np.ndarray, answered: np.ndarray) -> list[str]:
    return [
        f"At these costs the cheapest policy almost never answers {listing([name])}: it is "
        f"{share:.1%} of rows and {chosen:.1%} of answers. "
        "If that is not what you want, revisit the costs."
        for name, share, chosen in zip(classes, shares, answered, strict=True)
        if chosen < 0.2 * share
    ]
