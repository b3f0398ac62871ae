"""What an exported file computes, once text has become codes. Both formats trace these."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from csvae_core.columns.categories import BLANK, FIRST_CATEGORY, UNSEEN
from csvae_core.columns.texts import FIRST_WORD, Text
from csvae_core.errors import InputError, check_choice
from csvae_core.schema import Schema
from csvae_core.tables.rows import CODES, NUMERIC, WORDS
from csvae_core.tables.text import as_text
from csvae_core.tables.words import WORD
from keras_csvae.engine import backend
from keras_csvae.estimators import TableEstimator, keras_model_of
from keras_csvae.export.compact import Distilled
from keras_csvae.export.student import Student
from keras_csvae.layers.inputs import centred
from keras_csvae.models.classifier import TableClassifier
from keras_csvae.models.csvae import CSVAE

Tensors = dict[str, tf.Tensor]
Exportable: TypeAlias = TableClassifier | TableEstimator | Distilled
PARTS = ("classifier", "encoder", "generator")


@dataclass(frozen=True)
class Graph:
    """One part of a model as a function of named tensors, with its weights as constants.

    With `has_text`, each format turns the inputs or outputs `codes` and `words` into
    `categorical` itself.
    """

    model: TableClassifier | Student
    part: str
    function: Callable[..., Tensors]
    inputs: dict[str, tf.TensorSpec]
    defaults: dict[str, np.ndarray]  # For the inputs that may be left out.
    has_text: bool

    @property
    def is_compact(self) -> bool:
        return isinstance(self.model, Student)

    def describe(self) -> dict[str, Any]:
        """The JSON that goes in and beside the file."""
        model, schema = self.model, self.model.schema
        described = {
            "format_version": 1,
            "part": self.part,
            "classes": model.classes.tolist(),
            "numeric": [column.name for column in schema.numeric],
            "categorical": [column.name for column in schema.categorical],
            "costs": model.policy.table[0].tolist(),
            "numeric_dtype": numeric_dtype(schema),
            "kinds": [column.kind for column in schema.numeric],
            "ranges": [[column.low, column.high] for column in schema.numeric],
            "categories": [list(map(as_text, column.categories)) for column in schema.categorical],
        }
        if schema.texts and not self.has_text:
            described["word_pattern"] = WORD
            described["texts"] = [
                {
                    "name": column.name,
                    "length": column.length,
                    "words": column.words,
                    "ids": dict(sorted(column.ids_by_spelling.items())),
                }
                for column, _, _ in schema.texts
            ]
        if self.part == "generator":
            described["noise"] = self.inputs["noise"].shape[1:].as_list()
        return described

    def spellings(self) -> list[list[str]]:
        """For each text column, the text of each code."""
        return [
            [""] * FIRST_CATEGORY + list(map(as_text, c.categories))
            for c in self.model.schema.categorical
        ]


def numeric_dtype(schema: Schema) -> str:
    """That of a file's `numeric`: float64 only if a column has more digits than float32 keeps."""
    return "float64" if schema.offsets.any() else "float32"


def graph_of(exportable: Exportable, part: str, text: bool) -> Graph:
    check_choice("part", part, PARTS)
    model = keras_model_of(exportable)
    if isinstance(model, TableClassifier):
        model.require_fitted("export")
        model.require_sound()
    elif not isinstance(model, Student):
        raise InputError(
            "Export takes a fitted model or estimator of this package, not this "
            f"{type(model).__name__}."
        )
    if part != "classifier" and not isinstance(model, CSVAE):
        raise InputError(f"Only a CSVAE has the part {part!r}.")
    schema, classes = model.schema, len(model.classes)
    inputs = {
        "numeric": tf.TensorSpec((None, len(schema.numeric)), numeric_dtype(schema), "numeric"),
        "codes": tf.TensorSpec((None, len(schema.categorical)), tf.int32, "codes"),
        "words": tf.TensorSpec((None, schema.words), tf.int32, "words"),
    }
    inputs, defaults = {name: spec for name, spec in inputs.items() if spec.shape[1]}, {}
    if part == "classifier":
        inputs["costs"] = tf.TensorSpec((classes, classes), tf.float32, "costs")
        inputs["row_costs"] = tf.TensorSpec((None, classes, classes), tf.float32, "row_costs")
        defaults["costs"] = model.policy.table[0].astype(np.float32)
        defaults["row_costs"] = np.full((1, classes, classes), np.nan, np.float32)
    elif part == "generator":
        model.require_generator()
        shape = (None, model.members, model.generator.noise_width(schema))
        inputs = {
            "noise": tf.TensorSpec(shape, tf.float32, "noise"),
            "label": tf.TensorSpec((), tf.int64, "label"),
        }
    compute: Callable[..., Tensors] = {
        "classifier": _classify,
        "encoder": _encode,
        "generator": _generate,
    }[part]
    weights = _weights(model, part)

    def function(**given: tf.Tensor) -> Tensors:
        with backend.standing_in((variable, tf.constant(value)) for variable, value in weights):
            if "numeric" in given:
                given["numeric"] = centred(given["numeric"], schema.offsets)
            return compute(model, given)

    return Graph(model, part, function, inputs, defaults, text and bool(schema.categorical))


def _weights(
    model: TableClassifier | Student, part: str
) -> list[tuple[keras.Variable, np.ndarray]]:
    """The values of the variables, less large ones that the part does not read."""
    statistics = model.scaler and model.scaler.statistics
    tables = statistics.read_lanes() if statistics else []
    unread = model.generator.variables if isinstance(model, CSVAE) and part != "generator" else []
    left_out = {id(variable) for variable in (*unread, *(table for table, _ in tables))}
    return tables + [(v, v.numpy()) for v in model.variables if id(v) not in left_out]


def _cells(given: Tensors) -> Tensors:
    names = {NUMERIC: "numeric", CODES: "codes", WORDS: "words"}
    return {key: given[name] for key, name in names.items() if name in given}


def _classify(model: TableClassifier | Student, given: Tensors) -> Tensors:
    probabilities = model.probabilities(_cells(given))
    # A NaN among a row's own costs means that the matrix applies there.
    costs = tf.where(tf.math.is_nan(given["row_costs"]), given["costs"], given["row_costs"])
    expected = tf.reduce_sum(probabilities[:, :, None] * costs, axis=1)
    decision = tf.argmin(expected, axis=1, output_type=tf.int64)
    outputs = {"probabilities": probabilities, "expected_costs": expected, "decision": decision}
    # Counting odd cells would take as long as all the rest of a compact file.
    return outputs if isinstance(model, Student) else outputs | _counts(model, given)


def _counts(model: TableClassifier, given: Tensors) -> Tensors:
    flags: dict[str, list[tf.Tensor]] = {"blank": [], "unseen": [], "out_of_range": []}
    if "numeric" in given:
        numeric, (low, high) = given["numeric"], model.schema.ranges()
        flags["blank"].append(tf.math.is_nan(numeric))
        flags["out_of_range"].append((numeric < low) | (numeric > high))
    if "codes" in given:
        flags["blank"].append(tf.equal(given["codes"], BLANK))
        unseen, texts = tf.equal(given["codes"], UNSEEN), model.schema.texts
        is_plain = [not isinstance(column, Text) for column in model.schema.categorical]
        flags["unseen"].append(unseen & is_plain if texts else unseen)
        for _, place, part in texts:  # Free text is unseen only if none of its words is known.
            highest = tf.reduce_max(tf.cast(given["words"][:, part], tf.float32), 1, keepdims=True)
            flags["unseen"].append(tf.gather(unseen, [place], axis=1) & (highest < FIRST_WORD))

    def count(found: list[tf.Tensor]) -> tf.Tensor:  # Runtimes sum floats faster than integers.
        return tf.cast(
            tf.reduce_sum(tf.cast(tf.concat(found, axis=1), tf.float32), axis=1), tf.int64
        )

    counts = {name: count(found) for name, found in flags.items() if found}
    return {name: counts.get(name, counts["blank"] * 0) for name in flags}


def _encode(model: CSVAE, given: Tensors) -> Tensors:
    cells = _cells(given)
    return {
        "latent": model.latent_means(cells),
        "novelty": tf.reduce_mean(model.member_errors(cells), axis=1),
    }


def _generate(model: CSVAE, given: Tensors) -> Tensors:
    label = tf.cast(given["label"], tf.int32)
    numeric, ids, logs = model.generated(tf.transpose(given["noise"], (1, 0, 2)), label)
    able = tf.gather(model.generator.rows.value, label, axis=1) > 0
    if model.schema.offsets.any():
        numeric = tf.cast(numeric, tf.float64) + model.schema.offsets
    schema = model.schema
    sizes = {
        "numeric": len(schema.numeric),
        "codes": len(schema.categorical),
        "words": schema.words,
    }
    codes, words = tf.split(ids, [sizes["codes"], -1], axis=-1) if schema.words else (ids, None)
    outputs = {"numeric": numeric, "codes": codes, "words": words}
    return {
        name: tf.transpose(made, (1, 0, 2)) for name, made in outputs.items() if sizes[name]
    } | {"confidence": tf.transpose(tf.exp(logs)), "valid": able}
