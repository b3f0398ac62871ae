"""Rewriting what tf2onnx writes into forms that other runtimes than onnxruntime also read."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from keras_csvae.export.onnx_nodes import Nodes

_OPEN_END = 10**9  # tf2onnx ends an open slice here, or further out.


def make_portable(body: onnx.GraphProto, largest_integer: int) -> None:
    """Change no result. No integer output may be negative or above `largest_integer`."""
    constants = {tensor.name: tensor for tensor in body.initializer}
    outputs, nodes = {value.name for value in body.output}, Nodes("portable")
    replaced: set[str] = set()
    for node in body.node:
        if node.op_type == "Slice" and constants.keys() >= set(node.input[1:]):
            bounds = [numpy_helper.to_array(constants[name]) for name in node.input[1:]]
            _add_slice(nodes, node, *bounds)
            replaced.update(node.input[1:])
        elif node.output[0] in outputs and _casts_to_int64(node):
            # tract takes the result of such a cast for a size, which it cannot return.
            places = nodes.add("Cast", node.input[0], to=TensorProto.INT32)
            integers = np.arange(largest_integer + 1, dtype=np.int64)
            nodes.add("Gather", integers, places, output=node.output[0])
        else:
            nodes.append(node)
        if node.output[0] in outputs:  # tract knows an output by the name of its node.
            nodes[-1].name = node.output[0]
    del body.node[:]
    body.node.extend(nodes)
    # onnxruntime warns of a constant that no node reads.
    for name in replaced - {name for node in nodes for name in node.input}:
        body.initializer.remove(constants[name])


def _add_slice(
    nodes: Nodes,
    node: onnx.NodeProto,
    starts: np.ndarray,
    ends: np.ndarray,
    axes: np.ndarray | None = None,
    steps: np.ndarray | None = None,
) -> None:
    """Without the axes that it takes whole: tract cannot tell that rows are fewer than the end."""
    axes = np.arange(len(starts)) if axes is None else axes
    steps = np.ones_like(starts) if steps is None else steps
    is_cut = (starts != 0) | (ends < _OPEN_END) | (steps != 1)
    if not is_cut.any():
        nodes.add("Identity", node.input[0], output=node.output[0])
        return
    bounds = (own[is_cut].astype(np.int64) for own in (starts, ends, axes, steps))
    nodes.add("Slice", node.input[0], *bounds, output=node.output[0])


def _casts_to_int64(node: onnx.NodeProto) -> bool:
    return node.op_type == "Cast" and helper.get_node_attr_value(node, "to") == TensorProto.INT64
