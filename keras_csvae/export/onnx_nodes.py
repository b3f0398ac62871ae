"""Writing ONNX nodes, by tf2onnx or by hand."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

OPSET = 18
_value = helper.make_tensor_value_info


def converted(
    function: Callable[..., dict[str, tf.Tensor]], inputs: Sequence[tf.TensorSpec]
) -> onnx.ModelProto:
    traced = tf.function(function, autograph=False)
    return tf2onnx.convert.from_function(traced, list(inputs), opset=OPSET)[0]


def strings(*values: str) -> np.ndarray:
    """A constant. A plain string among a node's inputs would be the name of a tensor."""
    return np.array(values, object)


class Nodes(list[onnx.NodeProto]):
    """A graph's nodes in order. Tensors are known by their names, which start with the prefix."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def add(self, op: str, *inputs: ArrayLike, output: str | None = None, **attributes: Any) -> str:
        """Append a node. Inputs that are not names become constants."""
        names = [self._name_of(given) for given in inputs]
        output = output or f"{self._prefix}/{len(self)}"
        self.append(helper.make_node(op, names, [output], **attributes))
        return output

    def _name_of(self, given: ArrayLike) -> str:
        if isinstance(given, str):
            return given
        return self.add("Constant", value=numpy_helper.from_array(np.asarray(given)))

    def branch(self, result: str) -> onnx.GraphProto:
        return helper.make_graph(self, self._prefix, [], [_value(result, TensorProto.INT32, None)])

    def look_up(self, texts: str, table: Mapping[str, int], default: int) -> str:
        return self.add(
            "LabelEncoder",
            texts,
            domain="ai.onnx.ml",
            keys_strings=list(table),
            values_int64s=list(table.values()),
            default_int64=default,
        )

    def spell(self, places: str, texts: Sequence[str]) -> str:
        return self.add(
            "LabelEncoder",
            places,
            domain="ai.onnx.ml",
            keys_int64s=range(len(texts)),
            values_strings=texts,
            default_string="",
        )

    def lower(self, texts: str) -> str:
        """A to Z alone, in a vector that is not empty. Only the locale "C" is on every machine."""
        return self.add(
            "StringNormalizer", texts, case_change_action="LOWER", is_case_sensitive=1, locale="C"
        )

    def split(self, texts: str, delimiter: str) -> str:
        """One more axis, filled up with empty strings."""
        pieces = self.add("StringSplit", texts, delimiter=delimiter)
        self[-1].output.append(f"{pieces}/count")
        return pieces

    def concat(self, first: ArrayLike, *rest: ArrayLike) -> str:
        """Strings, element by element."""
        joined = self._name_of(first)
        for part in rest:
            joined = self.add("StringConcat", joined, part)
        return joined

    def with_spare(self, cells: str) -> str:
        """The cells as a vector with one more, for the operators that refuse an empty batch."""
        return self.add("Concat", self.add("Reshape", cells, [-1]), strings(""), axis=0)

    def without_spare(self, results: str) -> str:
        return self.add("Slice", results, [0], [-1], [0])

    def for_each(
        self, vector: str, function: Callable[["Nodes", str], str], dtype: int, width: int
    ) -> str:
        """[elements, width], from a function of each element as a vector of one."""
        body, element = self._loop_body(vector)
        result = _value(function(body, element), dtype, [width])
        return self._loop(vector, body, [], [result], [])

    def joined(self, vector: str) -> str:
        """All the strings run together, as a vector of one."""
        body, element = self._loop_body(vector)
        before = f"{body._prefix}/before"
        inputs, outputs = (
            [_value(name, TensorProto.STRING, [1])]
            for name in (before, body.concat(before, element))
        )
        return self._loop(vector, body, inputs, outputs, [strings("")])

    def _loop_body(self, vector: str) -> tuple["Nodes", str]:
        body = Nodes(f"{self._prefix}/{len(self)}/loop")
        return body, body.add("Gather", vector, body.add("Reshape", f"{body._prefix}/step", [1]))

    def _loop(
        self,
        vector: str,
        body: "Nodes",
        inputs: Sequence[onnx.ValueInfoProto],
        outputs: Sequence[onnx.ValueInfoProto],
        starts: Sequence[np.ndarray],
    ) -> str:
        step = _value(f"{body._prefix}/step", TensorProto.INT64, [])
        going = _value(f"{body._prefix}/going", TensorProto.BOOL, [])
        still_going = _value(body.add("Identity", going.name), TensorProto.BOOL, [])
        graph = helper.make_graph(
            body, body._prefix, [step, going, *inputs], [still_going, *outputs]
        )
        return self.add("Loop", self.add("Size", vector), np.True_, *starts, body=graph)
