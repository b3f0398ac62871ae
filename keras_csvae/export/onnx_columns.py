"""The ONNX nodes that give a file an input for each column."""

from collections.abc import Sequence

import onnx
import tensorflow as tf
from onnx import TensorProto, compose, helper

from csvae_core.card import INNER
from csvae_core.tables.text import as_text
from keras_csvae.export.column_inputs import (
    BLANK_PATTERN,
    EXAMPLES,
    FIELDS,
    PATTERNS,
    ColumnInput,
    numeric_specs,
    packed,
)
from keras_csvae.export.graphs import Graph
from keras_csvae.export.onnx_nodes import Nodes, converted, strings

_ELEMENT_TYPES = {"float64": TensorProto.DOUBLE, "bool": TensorProto.BOOL}


def take_columns(body: onnx.GraphProto, graph: Graph) -> None:
    """Put nodes that pack the columns before those of a graph with packed inputs."""
    costs = [value for value in body.input if value.name == graph.costs_input]
    _hide_names(body, {value.name for value in (*body.output, *costs)})
    nodes = Nodes(f"{INNER}columns")
    if graph.card.numeric:
        body.initializer.extend(_pack_numbers(nodes, graph))
    if texts := [own.name for own in graph.columns if own.kind == "text"]:
        columns = [nodes.add("Unsqueeze", name, [1]) for name in texts]
        nodes.add("Concat", *columns, axis=1, output=f"{INNER}categorical")
    nodes.extend(body.node)
    if graph.part == "classifier":
        labels = nodes.spell("decision", list(map(as_text, graph.card.policy.answers.tolist())))
        nodes.add("Identity", labels, output="label")
        body.output.append(helper.make_tensor_value_info("label", TensorProto.STRING, ["rows"]))
    inputs = [
        helper.make_tensor_value_info(
            own.name, _ELEMENT_TYPES.get(own.dtype, TensorProto.STRING), ["rows"]
        )
        for own in graph.columns
    ]
    del body.node[:], body.input[:]
    body.node.extend(nodes)
    body.input.extend([*inputs, *costs])


def _hide_names(body: onnx.GraphProto, kept: set[str]) -> None:
    """So that a column may have any name."""
    for value in (*body.input, *body.output, *body.initializer, *body.value_info):
        value.name = value.name if value.name in kept else INNER + value.name
    for node in body.node:
        for names in (node.input, node.output):
            names[:] = [name if name in kept or not name else INNER + name for name in names]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _hide_names(attribute.g, kept)


def _pack_numbers(nodes: Nodes, graph: Graph) -> Sequence[onnx.TensorProto]:
    """Add the nodes that make `numeric`, and return their constants."""
    columns, specs = zip(*numeric_specs(graph.columns), strict=True)

    def pack(*given: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"numeric": packed(graph.card, dict(zip(columns, given, strict=True)))}

    prefix = f"{INNER}packing/"
    body = compose.add_prefix_graph(converted(pack, specs).graph, prefix)
    for own, spec in zip(columns, specs, strict=True):
        cells = _fields(nodes, own) if own.kind in FIELDS else own.name
        nodes.add("Identity", cells, output=prefix + spec.name)
    nodes.extend(body.node)
    nodes.add("Identity", f"{prefix}numeric", output=f"{INNER}numeric")
    return list(body.initializer)


def _fields(nodes: Nodes, own: ColumnInput) -> str:
    """As `tf_fields`. ONNX has no patterns that rewrite, so the cells are split mark by mark."""

    def pieces(texts: str, mark: str, count: int = 2) -> list[str]:
        split = nodes.split(nodes.concat(texts, strings(mark * (count - 1))), mark)
        return [nodes.add("Gather", split, place, axis=1) for place in range(count)]

    cells = nodes.with_spare(own.name)
    is_blank = nodes.add("RegexFullMatch", cells, pattern=BLANK_PATTERN)
    cells = _sound(nodes, own, nodes.add("Where", is_blank, strings(""), cells))
    if own.kind == "date":
        *fields, rest, behind = pieces(cells, "-", 4)
        rest, ahead = pieces(rest, "+")
        rest, after_t = pieces(pieces(rest, "Z")[0], "T")
        day, after_space = pieces(rest, " ")
        fields += [day, *pieces(nodes.concat(after_t, after_space), ":", 3)]
        fields += [*pieces(ahead, ":"), *pieces(behind, ":")]
    else:
        days, _, clock = pieces(cells, " ", 3)
        fields = [days, *pieces(clock, ":", 3)]
    table = nodes.add("Concat", *(nodes.add("Unsqueeze", part, [1]) for part in fields), axis=1)
    missing = strings("NaN", *["0"] * (len(fields) - 1))
    table = nodes.add("Where", nodes.add("Equal", table, strings("")), missing, table)
    return nodes.without_spare(nodes.add("Cast", table, to=TensorProto.DOUBLE))


def _sound(nodes: Nodes, own: ColumnInput, cells: str) -> str:
    """The cells, if all match. A look-up past a table's end raises an error that names its node."""
    is_sound = nodes.add("RegexFullMatch", cells, pattern=f"(?:{PATTERNS[own.kind]})?")
    places = nodes.add("Cast", nodes.add("Not", is_sound), to=TensorProto.INT64)
    nothing = nodes.add("Gather", strings(""), places)
    nodes[-1].name = f"Column {own.column!r} needs cells such as {EXAMPLES[own.kind]}"
    return nodes.concat(cells, nothing)
