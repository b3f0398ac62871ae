"""From the arguments of `fit` to a job for the engine."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from csvae_core.chunks import (
    Chunk,
    LabelledFile,
    batch_rows,
    batches,
    chunk_reader,
    is_dataset,
    is_stream,
    read_again,
)
from csvae_core.copies import originals_in
from csvae_core.costs import CostMatrix, Costs
from csvae_core.errors import InputError, check_number, listing
from csvae_core.families import Relatives
from csvae_core.policy import Policy, as_policy
from csvae_core.schema import Schema
from csvae_core.tables.labels import class_indices, find_classes
from csvae_core.tables.paths import is_files
from keras_csvae.engine.augmentation import refuse_augmented
from keras_csvae.engine.data import Blocks, Source
from keras_csvae.engine.feed import Feed, Resampler
from keras_csvae.engine.folds import Folds, row_marks, validation_rows
from keras_csvae.engine.job import Job
from keras_csvae.models.from_labels import learn_from_labels
from keras_csvae.models.leaks import warn_of_leaks
from keras_csvae.models.network import Network
from keras_csvae.models.objective import CompiledNetwork
from keras_csvae.settings import Settings

ClassWeight: TypeAlias = Mapping[Any, float] | str | None
_LBFGS_EPOCHS, _ADAMW_DECAY, _MUON_DECAY = 30, 0.05, 6000


def data_seed(model: Network) -> int:
    """Splits do not vary without a seed, so that a rerun can go on from a checkpoint."""
    saved = model.record.data_seed
    return (model.given_seed or 0) if saved is None else saved


def one_hot_names(model: Network) -> Any:
    """The classes that one-hot columns stand for, as far as they are known."""
    if model.settings.classes is None and model.record.costs is not None:
        return model.classes
    return model.settings.classes


def read_source(
    model: Network,
    x: Any,
    y: Any,
    weights: Any = None,
    groups: Any = None,
    steps: int | None = None,
    epochs: int | None = None,
) -> Source:
    classes = one_hot_names(model)
    if not is_stream(x):
        return Source.of_table(Chunk.of(x, y, weights, groups, classes=classes), data_seed(model))
    if not (is_files(x) or (y is None and weights is None and groups is None)):
        raise InputError(
            "A dataset brings its own labels and weights: pass no y, sample_weight or groups."
        )
    if steps:
        source = Source.of_repeating(x, classes, steps, epochs or 100, data_seed(model))
    else:
        source = Source.of_stream(chunk_reader(x, classes), data_seed(model))
    is_pipeline = not isinstance(x, LabelledFile)
    return replace(source, is_pipeline=is_pipeline, reread=read_again(x, classes))


def split_off(
    model: Network, x: Any, y: Any, weights: Any, groups: Any, share: float
) -> tuple[Chunk, Chunk]:
    """Training and validation rows, stratified by class or keeping groups whole; copies too."""
    check_number("validation_split", share, 0, 1)
    if is_stream(x):
        raise InputError("validation_split needs a table. With a dataset, pass validation_data.")
    chunk = Chunk.of(x, y, weights, groups, classes=one_hot_names(model))
    labels = class_indices(chunk.labels, find_classes(chunk.labels))
    relatives = Relatives(chunk.frame, labels, search=model.settings.find_copies)
    dealt, places = relatives.dealt(chunk.groups)
    marked = validation_rows(labels[dealt], chunk.groups, share, data_seed(model))[places]
    train, test = np.flatnonzero(~marked), np.flatnonzero(marked)
    return chunk[relatives.unrelated(train, test)], chunk[test]


def stream_batch_size(x: Any) -> int | None:
    """The batch size that a tf.data.Dataset or a PyDataset was given."""
    if is_dataset(x):
        return next((batch_rows(batch[0]) for batch in batches(x, 1)), None)
    return None


def adapt_to_columns(model: Network, source: Source) -> None:
    """Learn the columns and their scaling, unless that has been done."""
    if model.scaler.is_adapted:
        return
    if not len(source.sample):
        raise InputError("There are no rows to learn from, or every sample_weight is zero.")
    sample = _without_copies(source) if model.settings.find_copies else source.sample
    schema = model.record.schema or Schema.infer(
        sample.frame,
        model.settings.columns,
        source.rows,
        labels=sample.labels,
        weights=sample.weights,
        whole=None if len(source.sample) >= source.rows else (c.frame for c in source.read()),
        named_classes=0 if model.settings.classes is None else len(model.settings.classes),
    )
    rows, rows_in_all = schema.encode(sample.frame), source.rows * len(sample) // len(source.sample)
    if model.record.schema is None:
        model.choose_members(rows_in_all)
        model.build_for_columns(schema)
    smooth = model.scaler.adapt(rows)
    if model.encoder.embedding is not None:
        model.encoder.embedding.adapt(rows_in_all, smooth)


def _without_copies(source: Source) -> Chunk:
    """Copies would make an id look like a feature, and one row's value like a category."""
    sample = source.sample
    originals = originals_in(sample.frame, sample.labels)
    is_original = originals == np.arange(len(sample))
    if is_original.all():
        return sample
    if not source.is_pipeline:
        sample = replace(sample, weights=np.bincount(originals, sample.weights, len(sample)))
    return sample[is_original]


def blocks_of(model: Network, source: Source, classes: np.ndarray) -> Blocks:
    """The encoded rows. Those held out of a member or a statistic must not return as copies."""
    layer = model.scaler.statistics
    holds_out = model.settings.find_copies and (model.settings.calibrate or layer is not None)
    statistics = 0 if layer is None else layer.width * model.members
    blocks = Blocks(
        source,
        model.schema,
        classes,
        data_seed(model),
        merge_copies=holds_out,
        statistics=statistics,
        policy=as_policy(model.given_costs),
    )
    if holds_out and source.is_pipeline and blocks.counts.any():
        reread = model.schema.encode(source.reread.frame) if source.reread else None
        refuse_augmented(blocks, reread)
    return blocks


def adapt(model: Network, source: Source) -> Blocks:
    """Encode the rows. The first time, also learn the columns, classes and costs, and build."""
    record = model.record
    if record.costs is not None and model.scaler.is_adapted:
        blocks = blocks_of(model, source, model.classes)
        frame = source.sample.frame  # The first fit's scaling stays.
        model.schema.warn_if_broken(model.schema.encode(frame), frame)
        if model.pricing.columns:
            record.costs = mean_costs(model.given_costs, model.classes, blocks)
        return blocks
    named = one_hot_names(model)
    classes = source.classes() if named is None else find_classes(named)
    _check_policy(as_policy(model.given_costs), classes, source.sample.frame)
    adapt_to_columns(model, source)
    blocks = blocks_of(model, source, classes)
    if np.count_nonzero(blocks.totals) < 2:
        raise InputError(
            f"Only one class, {listing(classes[blocks.totals > 0])}, has rows with any weight."
        )
    record.class_totals, record.rows = blocks.totals.tolist(), int(blocks.counts.sum())
    record.data_seed, record.row_marks = data_seed(model), row_marks(blocks, data_seed(model))
    costs = mean_costs(model.given_costs, classes, blocks)
    if record.costs is None:
        model.build_for_classes(costs)
    record.costs = costs  # A clone was built with another table's.
    return blocks


def _check_policy(policy: Policy, classes: np.ndarray, frame: pd.DataFrame) -> None:
    """Refuse the names of classes or columns that the table lacks, before any long work."""
    policy = policy.for_classes(classes, np.ones(len(classes)))
    policy.check()
    policy.for_table(frame.iloc[:0])


def mean_costs(costs: Costs | Policy, classes: np.ndarray, blocks: Blocks) -> CostMatrix:
    """The matrix that training leans by. A cost that names a column counts as its mean."""
    return as_policy(costs).for_classes(classes, blocks.totals).mean_matrix(blocks.mean_amounts)


def deal_folds(model: Network, blocks: Blocks) -> Folds:
    """Folds that keep each row where an earlier fit had it."""
    record = model.record
    cuts = None if record.fold_cuts is None else np.array(record.fold_cuts)
    folds = Folds(blocks, model.members, data_seed(model), cuts)
    if folds.cuts is not None:
        record.fold_cuts = folds.cuts.tolist()
    return folds


def make_job(
    model: CompiledNetwork,
    source: Source,
    *,
    epochs: int | None = None,
    batch_size: int | None = None,
    steps_per_epoch: int | None = None,
    shuffle: bool = True,
    class_weight: ClassWeight = None,
    resampler: Resampler | None = None,
    deadline: float = math.inf,
) -> Job:
    lengths = {"epochs": epochs, "batch_size": batch_size, "steps_per_epoch": steps_per_epoch}
    for name, value in lengths.items():
        if value is not None:
            check_number(name, value, 1, whole=True)
    blocks = adapt(model, source)
    settings, record = model.settings, model.record
    if not model.trainable_weights:
        raise InputError("Every layer is frozen, so fit has nothing to train. Use calibrate(x, y).")
    model.warn_of_shared_weights()
    folds = deal_folds(model, blocks)
    warn_of_leaks(model.schema, folds.sample)
    statistics = learn_from_labels(model, blocks, folds, deadline)
    record.is_trained = True
    feed = Feed(
        blocks,
        folds,
        hold_out=settings.calibrate,
        seed=model.seed,
        epochs=epochs or settings.epochs or (_LBFGS_EPOCHS if model.solver == "lbfgs" else None),
        batch_size=batch_size or settings.batch_size,
        steps_per_epoch=steps_per_epoch,
        shuffle=shuffle,
        class_weights=class_weights(class_weight, model.classes, blocks.totals),
        resampler=resampler,
        statistics=statistics,
        has_time_limit=math.isfinite(deadline),
    )
    if settings.calibrate:
        _start_from(model, feed.class_shares)
    if model.compiled:
        model.finish_compiling()
    return Job(
        model,
        feed,
        model.stages(feed),
        model.hyperparameters(),
        model.solver,
        settings.learning_rate,
        _weight_decay(settings, model.solver, blocks),
        model.optimizer if model.compiled else None,
        deadline,
    )


def _start_from(model: Network, class_shares: np.ndarray) -> None:
    """Make an untrained model answer the class rates for every row.

    Small tables peak within a few epochs, before training could wash out a random start.
    """
    layer, classes = model.output_layer(), len(class_shares)
    kernel, bias = layer.kernel.numpy(), layer.bias.numpy()
    if layer.trainable and not bias.any():
        kernel[..., :classes], bias[..., :classes] = 0, np.log(class_shares)
        layer.kernel.assign(kernel)
        layer.bias.assign(bias)


def vary(model: Network, job: Job, settings: Settings, costs: Costs | Policy) -> Job:
    """An untrained job like the model's, with other costs and continuous settings."""
    blocks = job.feed.blocks
    matrix = mean_costs(costs, model.classes, blocks)
    return replace(
        job,
        hyperparameters=model.hyperparameters(settings, matrix),
        learning_rate=settings.learning_rate,
        weight_decay=_weight_decay(settings, job.solver, blocks),
    )


def _weight_decay(settings: Settings, solver: str, blocks: Blocks) -> float:
    if settings.weight_decay is not None:
        return float(settings.weight_decay)
    rows = int(blocks.counts.sum())
    if solver == "muon":  # Few rows need much restraint, and many little.
        return float(np.clip(_MUON_DECAY / rows, 0.3, 4))
    return {"adamw": _ADAMW_DECAY, "lbfgs": 1 / rows}.get(solver, 0.0)


def class_weights(class_weight: ClassWeight, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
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
    labels = keys.astype(int) if by_index else class_indices(keys, classes, "The class weights")
    weights[labels] = list(class_weight.values())
    return weights
