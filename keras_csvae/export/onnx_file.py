"""ONNX export through tf2onnx."""

from pathlib import Path

import onnx
import tensorflow as tf
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper

from csvae_core.card import METADATA_KEY
from csvae_core.errors import ExportError
from csvae_core.files import PathLike
from csvae_core.onnx_graph import is_runtime_error, open_session
from csvae_core.onnx_reasons import REASONS_KEY
from csvae_core.scorer import Scorer
from keras_csvae.export.checks import Arrays, Exported, check
from keras_csvae.export.destination import replacing_export
from keras_csvae.export.graphs import CostsInput, Exportable, Graph, Tensors, graph_of
from keras_csvae.export.onnx_columns import take_columns
from keras_csvae.export.onnx_nodes import OPSET, converted
from keras_csvae.export.onnx_portable import make_portable
from keras_csvae.export.onnx_text import TOKENIZER_DOMAIN, codes_to_text, text_to_codes

_TEXT_OPSET, _ML_OPSET = 20, 2  # RegexFullMatch came with opset 20.
_PRODUCER = "keras-csvae"


def to_onnx(
    model: Exportable,
    path: PathLike,
    *,
    part: str = "classifier",
    text: bool = True,
    inputs: str = "packed",
    costs_input: CostsInput = False,
) -> Exported:
    """Write an ONNX file that goes from raw rows to decisions, and its JSON as `<path>.json`.

    The file is first run on raw probe rows with blanks, extremes and unseen categories, through
    a `Scorer` and in bare onnxruntime. If it differs from Python, `ExportError` is raised and
    older files stay whole. Only an earlier export is replaced: any other file of either name is
    an `InputError`.

    Args:
        model: a fitted Keras model or estimator, or the result of `distil`.
        part: "classifier", or a CSVAE's "encoder" or "generator".
        text: if false, the file takes int32 `codes` in place of the strings `categorical`, for
            runtimes without strings: 0 for blank, 1 for unseen, then the JSON's categories.
            With free text it also takes int32 `words`, as the JSON's `texts` describes.
        inputs: "packed" for the matrices `numeric` and `categorical`. "columns" for an input for
            each column, by name, and the decision's `label` among the outputs. "centred" is
            "packed" for runtimes without float64: `numeric` is float32, less the JSON's `offsets`.
        costs_input: if true, each call must bring `costs`, [true, answer], which replace the
            model's. With "rows" it must bring `row_costs`, in which NaN keeps the model's.
    """
    graph = graph_of(model, part, text, inputs, costs_input)
    with replacing_export(graph, path, _foreign_files) as draft:
        draft.write_bytes(content := convert(graph).SerializeToString())
        try:
            session = open_session(content)
            names = [output.name for output in session.get_outputs()]

            def run(feed: Arrays) -> Arrays:
                return dict(zip(names, session.run(None, feed), strict=True))

            return check(graph, run, path, Scorer(draft) if part == "classifier" else None)
        except Exception as error:
            if not is_runtime_error(error):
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
    specs = graph.inputs | graph.costs_spec(graph.costs_input)

    def function(*tensors: tf.Tensor) -> Tensors:
        given = dict(zip(specs, tensors, strict=True))
        return graph.decide(graph.function(**{name: given[name] for name in graph.inputs}), given)

    proto = converted(function, list(specs.values()))
    body, has_strings = proto.graph, graph.has_text or bool(graph.columns)
    # The integers are counts of a row's cells, and indices of answers.
    make_portable(body, max(len(graph.card.schema.used), len(graph.card.policy.answers)))
    for value in (*body.input, *body.output):
        dimensions = value.type.tensor_type.shape.dim
        if dimensions and not dimensions[0].HasField("dim_value"):
            dimensions[0].dim_param = "cost_rows" if value.name == "row_costs" else "rows"
    opsets = {"": _TEXT_OPSET, "ai.onnx.ml": _ML_OPSET} if has_strings else {"": OPSET}
    if graph.has_text:
        _add_text(body, graph)
        if graph.model.schema.texts and graph.part != "generator":
            opsets[TOKENIZER_DOMAIN] = 1
    if graph.columns:
        take_columns(body, graph)
    del proto.opset_import[:]
    proto.opset_import.extend(helper.make_opsetid(*pair) for pair in opsets.items())
    first = ["label", "probabilities", "expected_costs", "decision"]
    body.output.sort(key=lambda value: [*first, value.name].index(value.name))
    proto.ir_version, proto.producer_name = 9, _PRODUCER
    metadata = {METADATA_KEY: graph.describe(), REASONS_KEY: graph.describe_reasons()}
    helper.set_model_props(proto, {key: text for key, text in metadata.items() if text})
    onnx.checker.check_model(proto)
    return proto


def _add_text(body: onnx.GraphProto, graph: Graph) -> None:
    """Put `categorical` in the place of `codes` and `words`."""
    schema, core, generates = graph.model.schema, list(body.node), graph.part == "generator"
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
