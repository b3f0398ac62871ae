"""What an exported file computes, once text has become codes. Both formats trace these."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from csvae_core.card import Card
from csvae_core.columns.categories import BLANK, FIRST_CATEGORY, UNSEEN
from csvae_core.columns.texts import FIRST_WORD, Text
from csvae_core.errors import InputError, check_choice, listing, warn
from csvae_core.onnx_reasons import describe_reasons
from csvae_core.reasons import MOST_SAMPLED
from csvae_core.tables.rows import CODES, NUMERIC, WORDS
from csvae_core.tables.text import as_text, find_names
from csvae_core.tables.words import WORD
from keras_csvae.engine import backend
from keras_csvae.estimators import TableEstimator, keras_model_of
from keras_csvae.export.column_inputs import ColumnInput, column_inputs
from keras_csvae.export.compact import Distilled
from keras_csvae.export.student import Student
from keras_csvae.layers.inputs import centred
from keras_csvae.models.classifier import TableClassifier
from keras_csvae.models.csvae import CSVAE
from keras_csvae.models.policy_cost import expected_costs, with_prevalence

Tensors = dict[str, tf.Tensor]
Exportable: TypeAlias = TableClassifier | TableEstimator | Distilled
CostsInput: TypeAlias = bool | Literal["rows"]
PARTS = ("classifier", "encoder", "generator")
_COST_INPUTS = {False: None, True: "costs", "rows": "row_costs"}


@dataclass(frozen=True)
class Graph:
    """One part of a model as a function of named tensors, with its weights as constants.

    Attributes:
        function: of `inputs`. A classifier's gives the probabilities, and `decide` the rest.
        has_text: whether each format turns `codes` and `words` into `categorical` itself.
        columns: if there are any, each format makes the other inputs out of these.
        costs_input: the name of the costs that each call must bring, if any.
        signature_inputs: with `columns` in a SavedModel, the column of each input of a signature.
    """

    model: TableClassifier | Student
    card: Card
    function: Callable[..., Tensors]
    inputs: dict[str, tf.TensorSpec]
    has_text: bool
    columns: list[ColumnInput]
    costs_input: str | None
    signature_inputs: dict[str, str] | None = None

    @property
    def part(self) -> str:
        return self.card.part

    @property
    def is_compact(self) -> bool:
        return isinstance(self.model, Student)

    def costs_spec(self, name: str | None) -> dict[str, tf.TensorSpec]:
        """That of "costs" or "row_costs"; none for None."""
        shape = self.card.policy.terms[0].shape[1:]
        specs = {"costs": shape, "row_costs": (None, *shape)}
        return {} if name is None else {name: tf.TensorSpec(specs[name], tf.float32, name)}

    def decide(self, outputs: Tensors, given: Tensors) -> Tensors:
        """The outputs of `function`, and for a classifier what its policy makes of them."""
        if self.part != "classifier":
            return outputs
        return outputs | _decide(self.card, outputs["probabilities"], given)

    def describe(self) -> str:
        """The JSON that goes in and beside the file."""
        described, schema = self.card.describe(), self.card.schema
        described["costs_input"] = self.costs_input
        if self.columns:
            described["input_columns"] = {own.name: own.column for own in self.columns}
        if self.signature_inputs:
            described["signature_inputs"] = self.signature_inputs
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
        return json.dumps(described, ensure_ascii=False, indent=1, allow_nan=False)

    def describe_reasons(self) -> str | None:
        """What a scorer needs to give reasons."""
        model, stack = self.model, None
        reference = model.reference if isinstance(model, Student) else model.record.reference
        if self.part != "classifier" or reference is None:
            return None
        if isinstance(model, TableClassifier) and len(model.schema.used) > MOST_SAMPLED:
            stack = model.dense_stack()
        return describe_reasons(reference, stack)

    def spellings(self) -> list[list[str]]:
        """For each text column, the text of each code."""
        return [
            [""] * FIRST_CATEGORY + list(map(as_text, c.categories))
            for c in self.model.schema.categorical
        ]


def graph_of(
    exportable: Exportable, part: str, text: bool, inputs: str, costs_input: CostsInput
) -> Graph:
    _check_options(part, text, inputs, costs_input)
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
    schema = model.schema
    card = Card(schema, model.policy, model.class_totals, part, inputs)
    if not text and part != "generator" and card.numeric_dtype == "float64":
        warn(
            f"Column {listing(c.name for c in schema.numeric if c.offset)} has more digits than "
            "float32 keeps, so the file takes float64, which OpenVINO rounds and LiteRT lacks. "
            'For those, export with inputs="centred".'
        )
    specs = {
        name: tf.TensorSpec((None, cells.shape[1]), cells.dtype, name)
        for name, cells in card.tensors(schema.no_rows()).items()
    }
    if part == "generator":
        model.require_generator()
        shape = (None, model.members, model.generator.noise_width(schema))
        specs = {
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
            numeric = given.pop("numeric", None)
            if numeric is not None and schema.numeric:
                if len(card.numeric) > len(schema.numeric):  # The rest are only costs.
                    numeric = tf.gather(numeric, np.arange(len(schema.numeric)), axis=1)
                is_raw = inputs != "centred"
                given["numeric"] = centred(numeric, schema.offsets) if is_raw else numeric
            return compute(model, given)

    columns = column_inputs(card) if inputs == "columns" else []
    has_text = text and bool(schema.categorical)
    return Graph(model, card, function, specs, has_text, columns, _COST_INPUTS[costs_input])


def _check_options(part: str, text: bool, inputs: str, costs_input: CostsInput) -> None:
    check_choice("part", part, PARTS)
    check_choice("inputs", inputs, ("packed", "columns", "centred"))
    check_choice("costs_input", costs_input, _COST_INPUTS)
    if costs_input and part != "classifier":
        raise InputError(f"The {part} makes no decisions, so it takes no costs_input.")
    if inputs != "packed" and part == "generator":
        raise InputError('The generator reads no columns, so leave inputs="packed".')
    if inputs == "columns" and not text:
        raise InputError('With inputs="columns" a file has strings, so it cannot take codes.')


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
    outputs = {"probabilities": model.probabilities(_cells(given))}
    # Counting odd cells would take as long as all the rest of a compact file.
    return outputs if isinstance(model, Student) else outputs | _counts(model, given)


def _decide(card: Card, probabilities: tf.Tensor, given: Tensors) -> Tensors:
    policy, amounts = card.policy, None
    if policy.columns and "costs" not in given:
        places = find_names(policy.columns, card.numeric)
        amounts = tf.cast(tf.gather(given["numeric"], places, axis=1), tf.float32)
        if card.inputs == "centred":
            amounts += card.offsets[np.array(places)].astype(np.float32)
    if "row_costs" in given:
        fixed, slopes = (np.array(term, np.float32) for term in policy.terms)
        own = fixed
        if amounts is not None:  # Not `tensordot`, whose reshaping tract cannot follow.
            own = fixed + tf.reduce_sum(amounts[:, :, None, None] * slopes, axis=1)
        costs = tf.where(tf.math.is_nan(given["row_costs"]), own, given["row_costs"])
        expected = tf.reduce_sum(with_prevalence(policy, probabilities)[:, :, None] * costs, axis=1)
    else:
        expected = expected_costs(policy, probabilities, amounts, given.get("costs"))
    decision = tf.argmin(expected, axis=1, output_type=tf.int64)
    if amounts is not None:
        # A graph cannot raise, so a row with no cost gets an index that no answer has.
        has_cost = tf.abs(tf.reduce_sum(expected, axis=1)) < np.finfo(np.float32).max
        # In 32 bits, since LiteRT warns of longer constants.
        decision = tf.where(has_cost, tf.cast(decision, tf.int32), len(policy.answers))
        decision = tf.cast(decision, tf.int64)
    return {"expected_costs": expected, "decision": decision}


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
        return tf.reduce_sum(tf.cast(tf.concat(found, axis=1), tf.float32), axis=1)

    counts = {name: count(found) for name, found in flags.items() if found}
    # LiteRT's converter would fold a product with 0 into a constant that has no rows.
    zeros = tf.minimum(counts["blank"], 0.0)
    return {name: tf.cast(counts.get(name, zeros), tf.int64) for name in flags}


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
