"""SavedModel export, with the same inputs and outputs as ONNX."""

import keyword
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from csvae_core.columns.categories import UNSEEN
from csvae_core.columns.texts import FIRST_WORD
from csvae_core.files import PathLike
from csvae_core.tables.text import as_text
from keras_csvae.export.checks import Arrays, Exported, check
from keras_csvae.export.column_inputs import FIELDS, packed, tf_fields
from keras_csvae.export.destination import replacing_export
from keras_csvae.export.graphs import CostsInput, Exportable, Graph, Tensors, graph_of
from keras_csvae.layers import strings

Specs = dict[str, tf.TensorSpec]
CARD_FILE = "keras_csvae.json"
_OWN_FOLDERS = ("assets", "variables")
_OWN_FILES = (
    CARD_FILE,
    "saved_model.pb",
    "fingerprint.pb",
    "variables/variables.index",
    "variables/variables.data-00000-of-00001",
)
# The outputs by which an exported classifier, encoder and generator are known.
_OWN_OUTPUTS = (
    {"probabilities", "expected_costs", "decision"},
    {"latent", "novelty"},
    {"confidence", "valid"},
)


def to_saved_model(
    model: Exportable,
    path: PathLike,
    *,
    part: str = "classifier",
    text: bool = True,
    inputs: str = "packed",
    costs_input: CostsInput = False,
) -> Exported:
    """Write a SavedModel with Keras's endpoint `serve`, which takes a dict of inputs.

    Its JSON is `keras_csvae.json` in the folder, and also `<path>.json`. The arguments and the
    check are `to_onnx`'s. A classifier also has the signatures `with_costs` and `with_row_costs`.
    """
    graph = graph_of(model, part, text, inputs, costs_input)
    if graph.columns:
        specs = _input_specs(graph)
        graph = replace(
            graph, signature_inputs={specs[c.name].name: c.column for c in graph.columns}
        )
    with replacing_export(graph, path, _foreign_files, folder=True) as draft:
        module, signatures = _module(graph)
        tf.saved_model.save(module, str(draft), signatures=signatures)
        (draft / CARD_FILE).write_text(graph.describe(), encoding="utf-8")
        loaded = tf.saved_model.load(str(draft))

        def run(feed: Arrays) -> Arrays:
            tensors = {
                name: tf.constant(a, tf.string if a.dtype == object else None)
                for name, a in feed.items()
            }
            found = {name: np.array(t) for name, t in loaded.serve(tensors).items()}
            return {
                name: np.char.decode(a.astype(bytes)) if a.dtype == object else a
                for name, a in found.items()
            }

        return check(graph, run, path)


def _foreign_files(folder: Path) -> list[Path]:
    own_files = _OWN_FILES if _is_export(folder / "saved_model.pb") else ()

    def foreign_in(parent: Path) -> Iterator[Path]:
        for entry in sorted(parent.iterdir()):
            name = entry.relative_to(folder).as_posix()
            if entry.is_symlink():
                yield entry
            elif entry.is_dir() and name in _OWN_FOLDERS:
                yield from foreign_in(entry)
            elif entry.is_dir() or name not in own_files:
                yield entry

    return list(foreign_in(folder))


def _is_export(file: Path) -> bool:
    try:
        graphs = SavedModel.FromString(file.read_bytes()).meta_graphs if file.is_file() else []
    except DecodeError:
        return False
    outputs = [set(graph.signature_def["serving_default"].outputs) for graph in graphs]
    return any(found >= own for found in outputs for own in _OWN_OUTPUTS)


def _spelt(graph: Graph, codes: tf.Tensor, words: tf.Tensor) -> tf.Tensor:
    """Generated cells as text. Free text whose code is unseen is made of its known words."""
    cells = list(map(tf.gather, graph.spellings(), tf.unstack(codes, axis=-1)))
    for column, place, part in graph.model.schema.texts:
        spaced = [""] * FIRST_WORD + [f"{word} " for word in column.words]
        joined = tf.strings.reduce_join(tf.gather(spaced, words[..., part]), axis=-1)
        is_free = tf.equal(codes[..., place], UNSEEN)
        cells[place] = tf.where(is_free, tf.strings.strip(joined), cells[place])
    return tf.stack(cells, axis=-1)


def _module(graph: Graph) -> tuple[tf.Module, dict[str, Any]]:
    """What is saved, and its signatures."""
    specs = _input_specs(graph)
    every = graph.costs_spec("costs") | graph.costs_spec("row_costs") | specs

    @tf.function(autograph=False)
    def network(given: Tensors) -> tuple[Tensors, Tensors]:
        given = _encoded(graph, given)
        outputs = graph.function(**given)
        if graph.has_text and "codes" in outputs:
            outputs["categorical"] = _spelt(graph, outputs.pop("codes"), outputs.pop("words", None))
        return outputs, {name: given[name] for name in given.keys() & {"numeric"}}

    shared = network.get_concrete_function(specs)  # One trace, so that weights are stored once.

    def serve(given: Tensors | tf.Tensor) -> Tensors:
        given = given if isinstance(given, dict) else dict.fromkeys(specs, given)
        given = {name: tf.cast(cells, every[name].dtype) for name, cells in given.items()}
        outputs, numeric = shared({name: given[name] for name in specs})
        costs = {name: given[name] for name in given.keys() - specs.keys()}
        outputs = graph.decide(outputs, numeric | costs)
        if graph.columns and "decision" in outputs:
            labels = [*map(as_text, graph.card.policy.answers.tolist()), ""]
            outputs["label"] = tf.gather(labels, outputs["decision"])
        return outputs

    def signature(costs_input: str | None) -> Any:
        own = specs | graph.costs_spec(costs_input)

        def call(*given: tf.Tensor) -> Tensors:
            return serve(dict(zip(own, given, strict=True)))

        return tf.function(call, list(own.values()), autograph=False).get_concrete_function()

    module = tf.Module()
    module.serve = tf.function(serve, autograph=False)
    required = specs | graph.costs_spec(graph.costs_input)
    for accepted in _float_variants(graph, required):
        module.serve.get_concrete_function(accepted)
        if len(accepted) == 1:  # As Keras has it, a lone input needs no dict.
            module.serve.get_concrete_function(*accepted.values())
    signatures = dict.fromkeys(("serve", "serving_default"), signature(graph.costs_input))
    if graph.part == "classifier":
        signatures |= {f"with_{name}": signature(name) for name in ("costs", "row_costs")}
    return module, signatures


def _float_variants(graph: Graph, specs: Specs) -> list[Specs]:
    """The inputs, and again with all floats of one type, as a Keras layer hands them on.

    float32 is left out if it would lose digits that the model reads.
    """
    dtypes = ["float64"] if graph.card.numeric_dtype == "float64" else ["float32", "float64"]
    return [specs] + [
        {
            name: tf.TensorSpec(spec.shape, dtype, spec.name) if spec.dtype.is_floating else spec
            for name, spec in specs.items()
        }
        for dtype in dtypes
    ]


def _input_specs(graph: Graph) -> Specs:
    if graph.columns:
        names = signature_names([own.name for own in graph.columns])
        return {
            own.name: tf.TensorSpec((None,), own.dtype, name)
            for own, name in zip(graph.columns, names, strict=True)
        }
    specs = dict(graph.inputs)
    if graph.has_text and "codes" in specs:
        specs["categorical"] = tf.TensorSpec(specs.pop("codes").shape, tf.string, "categorical")
        specs.pop("words", None)
    return specs


def signature_names(names: list[str]) -> list[str]:
    """A signature's inputs are Python arguments, and graph nodes whose names ignore case.

    Any name that cannot be one is spelt as `column_3_net_amount`, by its place.
    """
    counts = Counter(name.lower() for name in [*names, "costs", "row_costs", "self"])

    def can_stay(name: str) -> bool:
        is_argument = re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name) and not keyword.iskeyword(name)
        is_like_ours = re.match(r"column_\d+_", name.lower())
        return bool(is_argument and not is_like_ours and counts[name.lower()] == 1)

    return [
        name if can_stay(name) else f"column_{place}_{re.sub('[^A-Za-z0-9]', '_', name)}"
        for place, name in enumerate(names)
    ]


def _encoded(graph: Graph, given: Tensors) -> Tensors:
    """From the file's inputs to the graph's."""
    schema, cells = graph.model.schema, []
    if graph.columns:
        cells = [given[own.name] for own in graph.columns if own.kind == "text"]
        numbers = {
            own: tf_fields(own, given[own.name]) if own.kind in FIELDS else given[own.name]
            for own in graph.columns
            if own.kind != "text"
        }
        given = {"numeric": packed(graph.card, numbers)} if numbers else {}
    elif "categorical" in given:
        given = dict(given)
        cells = tf.unstack(given.pop("categorical"), axis=1)
    if cells:
        given["codes"] = tf.stack(list(map(strings.codes, schema.categorical, cells)), axis=1)
    if cells and schema.texts:
        ids = [strings.word_ids(column, cells[place]) for column, place, _ in schema.texts]
        given["words"] = tf.concat(ids, axis=1)
    return given
