"""Running a written file on awkward rows, and comparing it with the model."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from csvae_core.columns.categories import UNSEEN
from csvae_core.errors import ExportError
from csvae_core.files import PathLike
from csvae_core.policy import Policy
from keras_csvae.export.graphs import Graph
from keras_csvae.export.probes import probe_table
from keras_csvae.layers.calendar import dates_of

Arrays = dict[str, np.ndarray]
TOLERANCE = 1e-5


@dataclass(frozen=True)
class Exported:
    """A file that passed its check: on how many probe rows, and by how much it differed at most."""

    path: Path
    probe_rows: int
    largest_difference: float


def sidecar(path: PathLike) -> Path:
    return Path(f"{Path(path)}.json")


def description(graph: Graph) -> str:
    return json.dumps(graph.describe(), ensure_ascii=False, indent=1)


def check(graph: Graph, run: Callable[[Arrays], Arrays], path: PathLike) -> Exported:
    """Raise `ExportError` unless `run`, which feeds the written file, answers as the model does."""
    random = np.random.default_rng(0)
    compare = {
        "classifier": _check_classifier,
        "encoder": _check_encoder,
        "generator": _check_generator,
    }
    with tf.device("CPU"):  # A GPU rounds the inputs of matrix products.
        rows, difference = compare[graph.part](graph, run, random)
    return Exported(Path(path), rows, difference)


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


def _check_classifier(
    graph: Graph, run: Callable[[Arrays], Arrays], random: np.random.Generator
) -> tuple[int, float]:
    model = graph.model
    feed, rows = probe_table(graph, random)
    probabilities, default = model.predict_rows(rows), graph.defaults["costs"]
    oddities = {} if graph.is_compact else model.schema.oddities(rows)
    counts = {name: cells.sum(axis=1) for name, cells in oddities.items()}
    other = random.random((len(rows), *default.shape), np.float32)
    trials: list[tuple[int, Arrays, np.ndarray]]
    trials = [(size, {}, default[None]) for size in (0, 1, len(rows) // 2, len(rows))]
    trials += [(7, {"costs": other[0]}, other[:1]), (len(rows), {"row_costs": other}, other)]
    largest = 0.0
    for size, costs, table in trials:
        found = run({name: cells[:size] for name, cells in feed.items()} | costs)
        largest = max(
            largest,
            _agree("probabilities", found["probabilities"], probabilities[:size], TOLERANCE),
        )
        expected, slack = (
            Policy(table).for_classes(model.classes).expected_costs(probabilities[:size]),
            2 * TOLERANCE * np.abs(table).sum(axis=1).max(),
        )
        _agree("expected_costs", found["expected_costs"], expected, slack)
        # Another decision is right only if it is tied with the cheapest.
        chosen = np.take_along_axis(expected, found["decision"][:, None], axis=1)[:, 0]
        _agree("decision", chosen, expected.min(axis=1), slack)
        for name, wanted in counts.items():
            _agree(name, found[name], wanted[:size])
    return len(rows), largest


def _check_encoder(
    graph: Graph, run: Callable[[Arrays], Arrays], random: np.random.Generator
) -> tuple[int, float]:
    feed, rows = probe_table(graph, random)
    found = run(feed)
    wanted = {
        "latent": graph.model.infer(graph.model.latent_means, rows),
        "novelty": graph.model.infer(graph.model.member_errors, rows).mean(axis=1),
    }
    return len(rows), max(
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
