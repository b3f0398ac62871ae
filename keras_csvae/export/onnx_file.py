"""ONNX export through tf2onnx."""

from pathlib import Path

import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from csvae_core.errors import ExportError
from csvae_core.files import PathLike
from keras_csvae.export.checks import Arrays, Exported, check, description
from keras_csvae.export.destination import replacing_export
from keras_csvae.export.graphs import Exportable, Graph, graph_of
from keras_csvae.export.onnx_text import TOKENIZER_DOMAIN, codes_to_text, text_to_codes
from keras_csvae.export.runtime import open_session

_OPSET, _TEXT_OPSET, _ML_OPSET = 18, 20, 2  # RegexFullMatch came with opset 20.
_PRODUCER = "keras-csvae"


def to_onnx(
    model: Exportable, path: PathLike, *, part: str = "classifier", text: bool = True
) -> Exported:
    """Write an ONNX file that goes from raw rows to decisions, and its JSON as `<path>.json`.

    The file is first run in onnxruntime on probe rows with blanks, extremes and unseen
    categories. If it differs from Python, `ExportError` is raised and older files stay whole.
    Only an earlier export is replaced: any other file of either name is an `InputError`.

    Args:
        model: a fitted Keras model or estimator, or the result of `distil`.
        part: "classifier", or a CSVAE's "encoder" or "generator".
        text: if false, the file takes int32 `codes` in place of the strings `categorical`, for
            runtimes without strings: 0 for blank, 1 for unseen, then the JSON's categories.
            With free text it also takes int32 `words`, as the JSON's `texts` describes.
    """
    graph = graph_of(model, part, text)
    with replacing_export(graph, path, _foreign_files) as draft:
        draft.write_bytes(convert(graph).SerializeToString())
        try:
            session = open_session(draft)
            names = [output.name for output in session.get_outputs()]

            def run(feed: Arrays) -> Arrays:
                return dict(zip(names, session.run(None, feed), strict=True))

            return check(graph, run, path)
        except Exception as error:  # onnxruntime's errors share no base class of their own.
            if "onnxruntime" not in type(error).__module__:
                raise
            raise ExportError(
                f"The exported file does not run in onnxruntime, so it was not kept: {error}"
            ) from error


def _foreign_files(file: Path) -> list[Path]:
    content = file.read_bytes()
    try:
        is_export = onnx.ModelProto.FromString(content).producer_name == _PRODUCER
    except DecodeError:
        is_export = False
    return [] if is_export or not content else [file]  # `tempfile` makes empty ones to be filled.


def convert(graph: Graph) -> onnx.ModelProto:
    function = tf.function(
        lambda *given: graph.function(**dict(zip(graph.inputs, given, strict=True))),
        autograph=False,
    )
    proto, _ = tf2onnx.convert.from_function(function, list(graph.inputs.values()), opset=_OPSET)
    body, schema = proto.graph, graph.model.schema
    for value in (*body.input, *body.output):
        dimensions = value.type.tensor_type.shape.dim
        if dimensions and not dimensions[0].HasField("dim_value"):
            dimensions[0].dim_param = "cost_rows" if value.name == "row_costs" else "rows"
    # An input that has an initializer may be left out.
    body.initializer.extend(
        numpy_helper.from_array(np.array(v), name) for name, v in graph.defaults.items()
    )
    del proto.opset_import[:]
    proto.opset_import.append(helper.make_opsetid("", _TEXT_OPSET if graph.has_text else _OPSET))
    if graph.has_text:
        proto.opset_import.append(helper.make_opsetid("ai.onnx.ml", _ML_OPSET))
        core = list(body.node)
        generates = graph.part == "generator"
        nodes = (
            core + codes_to_text(schema, graph.spellings())
            if generates
            else text_to_codes(schema) + core
        )
        del body.node[:]
        body.node.extend(nodes)
        values = body.output if generates else body.input
        by_name = {value.name: value for value in values}
        codes = by_name["codes"]
        codes.name, codes.type.tensor_type.elem_type = "categorical", TensorProto.STRING
        if schema.texts:
            values.remove(by_name["words"])
            if not generates:
                proto.opset_import.append(helper.make_opsetid(TOKENIZER_DOMAIN, 1))
    first = ["probabilities", "expected_costs", "decision"]
    body.output.sort(key=lambda value: [*first, value.name].index(value.name))
    proto.ir_version, proto.producer_name = 9, _PRODUCER
    helper.set_model_props(proto, {"keras_csvae": description(graph)})
    onnx.checker.check_model(proto)
    return proto
