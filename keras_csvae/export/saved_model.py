"""SavedModel export, with the same inputs and outputs as ONNX."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from csvae_core.columns.categories import UNSEEN
from csvae_core.columns.texts import FIRST_WORD
from csvae_core.files import PathLike
from keras_csvae.export.checks import Arrays, Exported, check
from keras_csvae.export.destination import replacing_export
from keras_csvae.export.graphs import Exportable, Graph, Tensors, graph_of
from keras_csvae.layers import strings

_OWN_FOLDERS = ("assets", "variables")
_OWN_FILES = (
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
    model: Exportable, path: PathLike, *, part: str = "classifier", text: bool = True
) -> Exported:
    """Write a SavedModel, and its JSON as `<path>.json`. The arguments and check are `to_onnx`'s.

    A signature has no optional inputs, so beside `serving_default` a classifier has `with_costs`
    and `with_row_costs`.
    """
    graph = graph_of(model, part, text)
    with replacing_export(graph, path, _foreign_files, folder=True) as draft:
        module = _module(graph)
        tf.saved_model.save(module, str(draft), signatures=dict(module.entries))
        loaded = tf.saved_model.load(str(draft))

        def run(feed: Arrays) -> Arrays:
            signature = next(
                (f"with_{name}" for name in graph.defaults if name in feed), "serving_default"
            )
            tensors = {
                name: tf.constant(a, tf.string if a.dtype == object else None)
                for name, a in feed.items()
            }
            found = {
                name: np.array(t) for name, t in loaded.signatures[signature](**tensors).items()
            }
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


def _module(graph: Graph) -> tf.Module:
    required = {name: spec for name, spec in graph.inputs.items() if name not in graph.defaults}
    if graph.has_text and "codes" in required:
        required["categorical"] = tf.TensorSpec(
            required.pop("codes").shape, tf.string, "categorical"
        )
        required.pop("words", None)
    schema = graph.model.schema

    @tf.function(autograph=False)
    def serve(given: Tensors) -> Tensors:
        given = dict(given)
        if "categorical" in given:
            cells = tf.unstack(given.pop("categorical"), axis=1)
            given["codes"] = tf.stack(list(map(strings.codes, schema.categorical, cells)), axis=1)
            if schema.texts:
                ids = [strings.word_ids(column, cells[place]) for column, place, _ in schema.texts]
                given["words"] = tf.concat(ids, axis=1)
        outputs = graph.function(**given)
        if graph.has_text and "codes" in outputs:
            outputs["categorical"] = _spelt(graph, outputs.pop("codes"), outputs.pop("words", None))
        return outputs

    # One trace for every signature, so that the weights are stored once.
    shared = serve.get_concrete_function(
        required | {name: graph.inputs[name] for name in graph.defaults}
    )

    def entry(specs: dict[str, tf.TensorSpec]) -> Any:
        def call(*given: tf.Tensor) -> Any:
            defaults = {name: tf.constant(value) for name, value in graph.defaults.items()}
            return shared(defaults | dict(zip(specs, given, strict=True)))

        return tf.function(call, list(specs.values()), autograph=False)

    module = tf.Module()
    optional = {
        f"with_{name}": entry(required | {name: graph.inputs[name]}) for name in graph.defaults
    }
    module.entries = {"serving_default": entry(required)} | optional
    return module
