"""Opening an exported ONNX file, and cutting out of it the part that a scorer runs.

The package `onnx` would add a tenth to the scoring install, so the few fields that are needed are
declared here. Protocol Buffers keep all the others as they are.
"""

import os
from collections.abc import Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

_FATAL = 4  # A log level. Any error is raised too, so its log line would only repeat it.
_ELEMENT_TYPES = {"float32": 1, "int32": 6, "float64": 11}
# From onnx.proto: each field's number and type. A list is a repeated field.
_MESSAGES: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "Model": {"graph": (7, "Graph"), "metadata_props": (14, ["Entry"])},
    "Entry": {"key": (1, "string"), "value": (2, "string")},
    "Graph": {
        "node": (1, ["Node"]),
        "initializer": (5, ["Tensor"]),
        "input": (11, ["Value"]),
        "output": (12, ["Value"]),
        "value_info": (13, ["Value"]),
    },
    "Node": {"input": (1, ["string"]), "output": (2, ["string"]), "attribute": (5, ["Attribute"])},
    "Attribute": {"g": (6, "Graph")},
    "Tensor": {"name": (8, "string"), "raw_data": (9, "bytes")},
    "Value": {"name": (1, "string"), "type": (2, "Type")},
    "Type": {"tensor_type": (1, "TensorType")},
    "TensorType": {"elem_type": (1, "int32"), "shape": (2, "Shape")},
    "Shape": {"dim": (1, ["Dimension"])},
    "Dimension": {"dim_value": (1, "int64"), "dim_param": (2, "string")},
}


@cache
def _model_class() -> Any:
    file, field = (
        descriptor_pb2.FileDescriptorProto(name="onnx"),
        descriptor_pb2.FieldDescriptorProto,
    )
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for key, (number, kind) in fields.items():
            own = message.field.add(name=key, number=number)
            own.label = field.LABEL_REPEATED if isinstance(kind, list) else field.LABEL_OPTIONAL
            kind = kind[0] if isinstance(kind, list) else kind
            if kind in _MESSAGES:
                own.type_name = kind
            else:
                own.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Model"))


class OnnxFile:
    """Raises `google.protobuf.message.DecodeError` if the bytes are no such file."""

    def __init__(self, content: bytes) -> None:
        self._model = _model_class().FromString(content)
        self.metadata = {entry.key: entry.value for entry in self._model.metadata_props}
        self.inputs = [value.name for value in self._model.graph.input]

    def constants(self) -> dict[str, bytes]:
        return {tensor.name: tensor.raw_data for tensor in self._model.graph.initializer}

    def multiplied_by(self, kernel: str) -> str:
        """The tensor that a constant is applied to."""
        return str(next(node for node in self._model.graph.node if kernel in node.input).input[0])

    def between(self, inputs: Mapping[str, np.ndarray], output: str) -> bytes:
        """A model of the nodes that lead from tensors like these to one output."""
        whole, cut = self._model.graph, _model_class()()
        cut.CopyFrom(self._model)
        del cut.metadata_props[:]
        for name in ("node", "initializer", "input", "output", "value_info"):
            cut.graph.ClearField(name)
        needed, nodes = {output}, []
        for node in reversed(whole.node):
            if needed.intersection(node.output).difference(inputs):
                nodes.append(node)
                needed.update(_reads(node))
        cut.graph.node.extend(reversed(nodes))
        cut.graph.initializer.extend(t for t in whole.initializer if t.name in needed)
        cut.graph.output.add(name=output)
        for name, like in inputs.items():
            tensor = cut.graph.input.add(name=name).type.tensor_type
            tensor.elem_type = _ELEMENT_TYPES[like.dtype.name]
            tensor.shape.dim.add(dim_param="rows")
            tensor.shape.dim.add(dim_value=like.shape[1])
        return bytes(cut.SerializeToString())


def _reads(node: Any) -> Iterator[str]:
    """Its inputs, and those of the nodes in its branches or its loop."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)


def open_session(content: bytes, *, threads: int = 0) -> "InferenceSession":
    """Load a model on the CPU. onnxruntime's telemetry is off, unless ORT_DISABLE_TELEMETRY is 0.

    Args:
        threads: for one call; with 0, one for each core.
    """
    is_wanted = os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1") == "0"
    import onnxruntime  # It reads the variable as it starts.

    if not is_wanted:
        onnxruntime.disable_telemetry_events()  # The program may have imported it before.
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _FATAL, threads
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def is_runtime_error(error: Exception) -> bool:
    """onnxruntime's errors share no base class of their own."""
    return "onnxruntime" in type(error).__module__
