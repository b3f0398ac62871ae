"""Running a written file on awkward rows, and comparing it with the model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from csvae_core.card import Card
from csvae_core.columns.categories import UNSEEN
from csvae_core.errors import ExportError, collected_warnings
from csvae_core.files import PathLike
from csvae_core.scorer import Scorer
from csvae_core.tables.rows import Rows
from csvae_core.tables.text import as_text
from keras_csvae.export.graphs import Graph
from keras_csvae.export.probes import columns_feed, packed_feed, probe_frame
from keras_csvae.layers.calendar import dates_of

Arrays = dict[str, np.ndarray]
TOLERANCE = 1e-5


@dataclass(frozen=True)
class Exported:
    """A file that passed its check: on how many probe rows, and by how much it differed at most."""

    path: Path
    probe_rows: int
    largest_difference: float


def check(
    graph: Graph, run: Callable[[Arrays], Arrays], path: PathLike, scorer: Scorer | None = None
) -> Exported:
    """Raise `ExportError` unless the written file answers raw rows as the model does.

    Args:
        run: feeds the file its own inputs.
        scorer: of the same file, where one can open it.
    """
    random = np.random.default_rng(0)
    # A GPU rounds the inputs of matrix products, and the probes are meant to look broken.
    with tf.device("CPU"), collected_warnings():
        if graph.part == "generator":
            return Exported(Path(path), *_check_generator(graph, run, random))
        frame = probe_frame(graph, random)
        rows = graph.model.schema.encode(frame)
        if graph.columns:
            feed = columns_feed(graph, frame)
        else:
            feed = packed_feed(graph, Card.read(graph.describe()), frame)
        if graph.part == "encoder":
            return Exported(Path(path), len(rows), _check_encoder(graph, run(feed), rows))
        probabilities = graph.model.predict_rows(rows)
        gaps = [_check_classifier(graph, run, feed, frame, probabilities, random)]
        if scorer is not None:
            gaps.append(_check_scorer(graph, scorer, frame, probabilities))
    return Exported(Path(path), len(rows), max(gaps))


def _agree(name: str, found: np.ndarray, wanted: np.ndarray, tolerance: Any = 0.0) -> float:
    if found.shape != wanted.shape:
        raise ExportError(
            f"The exported {name!r} has shape {found.shape}, not {wanted.shape}. No file was kept."
        )
    gaps = np.where(np.isnan(wanted) & np.isnan(found), 0, np.abs(found - wanted.astype(float)))
    if not (gaps <= tolerance).all():
        raise ExportError(
            f"The exported {name!r} differs from Python's by {gaps.max():.3g} on probe rows. "
            "No file was kept."
        )
    return float(gaps.max(initial=0))


def _check_scorer(
    graph: Graph, scorer: Scorer, frame: pd.DataFrame, probabilities: np.ndarray
) -> float:
    found = scorer.predict_proba(frame)
    largest = _agree("probabilities", found, probabilities, TOLERANCE)
    for few in (slice(-3, None), slice(1)):  # Each is read and run in another way.
        _agree("probabilities", scorer.predict_proba(frame[few]), probabilities[few], TOLERANCE)
    policy = graph.card.policy.for_table(frame, graph.model.schema)
    is_same = scorer.decide(frame) == policy.decide(found)
    _agree("decision", is_same.astype(int), np.ones(len(frame)))
    return largest


def _check_classifier(
    graph: Graph,
    run: Callable[[Arrays], Arrays],
    feed: Arrays,
    frame: pd.DataFrame,
    probabilities: np.ndarray,
    random: np.random.Generator,
) -> float:
    schema = graph.model.schema
    policy = replace(graph.card.policy, capacity=None, per=None).for_table(frame, schema)
    table = np.broadcast_to(policy.table, (len(frame), *policy.table.shape[1:]))
    constant: Arrays = {}
    if graph.costs_input == "costs":
        constant["costs"] = random.random(table.shape[1:], np.float32)
        table = np.broadcast_to(constant["costs"], table.shape)
    elif graph.costs_input == "row_costs":
        other = random.random(table.shape, np.float32)
        feed = feed | {"row_costs": np.where(other < 0.2, np.float32("nan"), other)}
        table = np.where(other < 0.2, table, other)
    expected = np.einsum("rt,rta->ra", policy.probabilities(probabilities), table)
    # A prevalence multiplies an error in a probability, by as much as its ratios differ.
    ratios = policy.prior_ratios
    slack = 2 * TOLERANCE * ratios.max() / ratios.min() * np.abs(table).sum(axis=1).max(axis=1)
    oddities = {} if graph.is_compact else schema.oddities(schema.encode(frame))
    largest = 0.0
    for size in (0, 1, len(frame) // 2, len(frame)):
        found, part = run({k: v[:size] for k, v in feed.items()} | constant), slice(size)
        gap = _agree("probabilities", found["probabilities"], probabilities[part], TOLERANCE)
        largest = max(largest, gap)
        _agree("expected_costs", found["expected_costs"], expected[part], slack[part, None])
        # Another decision is right only if it is tied with the cheapest.
        chosen = np.take_along_axis(expected[part], found["decision"][:, None], axis=1)[:, 0]
        _agree("decision", chosen, expected[part].min(axis=1), slack[part])
        for name, cells in oddities.items():
            _agree(name, found[name], cells[part].sum(axis=1))
        if graph.columns:
            labels = np.array(list(map(as_text, policy.answers.tolist())))[found["decision"]]
            _agree("label", (found["label"] == labels).astype(int), np.ones(size))
    return largest


def _check_encoder(graph: Graph, found: Arrays, rows: Rows) -> float:
    wanted = {
        "latent": graph.model.infer(graph.model.latent_means, rows),
        "novelty": graph.model.infer(graph.model.member_errors, rows).mean(axis=1),
    }
    return max(
        _agree(name, found[name], own, 1e-4 * (1 + np.abs(own).max()))
        for name, own in wanted.items()
    )


def _check_generator(
    graph: Graph, run: Callable[[Arrays], Arrays], random: np.random.Generator
) -> tuple[int, float]:
    model, schema = graph.model, graph.model.schema
    largest, labels = 0.0, range(len(model.classes))
    for label in labels:
        noise = random.standard_normal((50, *graph.inputs["noise"].shape[1:]), np.float32)
        found, able = (
            run({"noise": noise, "label": np.array(label, np.int64)}),
            model.able_members(label),
        )
        _agree("valid", np.flatnonzero(found["valid"]), able)
        numeric, ids, logs = (
            np.swapaxes(made, 0, 1)[:, able]
            for made in model.generated(tf.constant(noise.swapaxes(0, 1)), label)
        )
        # Rounding can tip a rare draw to the next whole number or category.
        wrong = [~np.isclose(found["confidence"][:, able], np.exp(logs), atol=1e-3)[..., None]]
        if schema.numeric:
            own, span = found["numeric"][:, able] - schema.offsets, np.ptp(schema.ranges(), axis=0)
            wrong.append(~np.isclose(own, numeric, rtol=1e-5, atol=1e-4 * span, equal_nan=True))
            # A date's last bit can be minutes, so a row that differs by it has another confidence.
            dates = list(dates_of(schema))
            exact = (numeric + schema.offsets).astype(found["numeric"].dtype)
            is_moved = np.abs(found["numeric"][:, able] - exact)[..., dates] > 0
            wrong[0] &= ~is_moved.any(axis=-1, keepdims=True)
        for name, cells in _generated_text(graph, ids).items():
            wrong.append(found[name][:, able] != cells)
        share = np.concatenate(wrong, axis=-1).sum() / max(1, sum(w.size for w in wrong[1:]))
        largest = max(
            largest, _agree("generated cells' share", np.array(share), np.zeros(()), 0.005)
        )
    return 50 * len(labels), largest


def _generated_text(graph: Graph, ids: np.ndarray) -> Arrays:
    """What the file should make of `CSVAE.generated`'s codes and words, by output."""
    schema = graph.model.schema
    codes, words = np.split(ids, [len(schema.categorical)], axis=-1)
    if not graph.has_text:
        return {name: own for name, own in (("codes", codes), ("words", words)) if own.shape[-1]}
    cells = np.empty(codes.shape, object)
    for place, spelt in enumerate(graph.spellings()):
        cells[..., place] = np.array(spelt, object)[codes[..., place]]
    for column, place, part in schema.texts:
        is_free = codes[..., place] == UNSEEN
        made = column.decode_words(codes[is_free, place], words[is_free, part])
        cells[is_free, place] = made.astype(object).fillna("").to_numpy()
    return {"categorical": cells}
