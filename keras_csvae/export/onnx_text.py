"""The ONNX nodes between text and category codes, which tf2onnx cannot write."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from csvae_core.columns.categories import UNSEEN, Category
from csvae_core.columns.patterns import bit_patterns, exact_codes


class _Nodes(list[onnx.NodeProto]):
    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def add(self, op: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        """Append a node. Inputs that are not names become constants."""
        names = [
            i
            if isinstance(i, str)
            else self.add("Constant", value=numpy_helper.from_array(np.asarray(i)))
            for i in inputs
        ]
        output = output or f"{self._prefix}/{len(self)}"
        self.append(helper.make_node(op, names, [output], **attributes))
        return output

    def branch(self, result: str) -> onnx.GraphProto:
        return helper.make_graph(
            self, self._prefix, [], [helper.make_tensor_value_info(result, TensorProto.INT32, None)]
        )


def text_to_codes(columns: Sequence[Category]) -> list[onnx.NodeProto]:
    """`categorical` to `codes`: one lookup for all cells, and patterns only if one is odd."""
    nodes, exact = _Nodes("text"), [exact_codes(column) for column in columns]
    # Number every spelling of any column; then a table gives its code in each column, or -1.
    spellings = list(dict.fromkeys(text for codes in exact for text in codes))
    table = [[*(codes.get(text, -1) for text in spellings), -1] for codes in exact]
    numbered = nodes.add(
        "LabelEncoder",
        "categorical",
        domain="ai.onnx.ml",
        keys_strings=spellings,
        values_int64s=range(len(spellings)),
        default_int64=len(spellings),
    )
    places = nodes.add(
        "Add", numbered, np.arange(len(columns), dtype=np.int64) * (len(spellings) + 1)
    )
    looked_up = nodes.add("Gather", np.array(table, np.int32).ravel(), places)
    odd = nodes.add("Less", nodes.add("ReduceMin", looked_up, keepdims=0), np.int32(0))

    usual, matched, parts = _Nodes("usual"), _Nodes("matched"), []
    for index, column in enumerate(columns):
        cells = matched.add("Gather", "categorical", np.array([index], np.int64), axis=1)
        terms = [
            matched.add(
                "Where",
                matched.add("RegexFullMatch", cells, pattern=pattern),
                np.float32(amount),
                np.float32(0),
            )
            for pattern, amount in bit_patterns(column)
        ]
        parts.append(matched.add("Sum", np.float32(UNSEEN), *terms))
    slow = matched.add("Cast", matched.add("Concat", *parts, axis=1), to=TensorProto.INT32)
    nodes.add(
        "If",
        odd,
        output="codes",
        then_branch=matched.branch(slow),
        else_branch=usual.branch(usual.add("Identity", looked_up)),
    )
    return nodes


def codes_to_text(spellings: Sequence[Sequence[str]]) -> list[onnx.NodeProto]:
    """`codes` to `categorical`, for the generator."""
    nodes, texts = _Nodes("text"), [text for column in spellings for text in column]
    starts = np.cumsum([0, *map(len, spellings)], dtype=np.int64)[:-1]
    places = nodes.add("Add", nodes.add("Cast", "codes", to=TensorProto.INT64), starts)
    nodes.add(
        "LabelEncoder",
        places,
        output="categorical",
        domain="ai.onnx.ml",
        keys_int64s=range(len(texts)),
        values_strings=texts,
        default_string="",
    )
    return nodes
