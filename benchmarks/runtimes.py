"""How far each runtime's answers are from Python's, on the business tables' test rows."""

import os
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import tensorflow as tf

from benchmarks.harness import show
from csvae_core.card import Card
from csvae_core.onnx_graph import open_session
from keras_csvae import CSVAE, export

ROWS = 2000


def load_onnxruntime(folder):
    session = open_session((folder / "m.onnx").read_bytes())
    names = [output.name for output in session.get_outputs()]
    return lambda feed: dict(zip(names, session.run(names, feed), strict=True))


def load_tract(folder):
    import tract

    graph = tract.onnx().load(folder / "m.onnx")
    inputs = list(map(graph.input_name, range(graph.input_count())))
    outputs = list(map(graph.output_name, range(graph.output_count())))
    runnable = graph.into_model().into_runnable()

    def run(feed):
        found = runnable.run([feed[name] for name in inputs])
        return {name: tensor.to_numpy() for name, tensor in zip(outputs, found, strict=True)}

    return run


def load_openvino(folder):
    with mock.patch.dict(os.environ, CI="true"):  # Or it would report that it was imported.
        import openvino

    options = {"INFERENCE_PRECISION_HINT": "f32"}
    return openvino.Core().compile_model(folder / "m.onnx", "CPU", options)


def load_litert(folder):
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(str(folder / "m.tflite")).get_signature_runner("serve")
    return lambda feed: runner(**feed)


# Each takes a folder from `write_files`, and gives a function from inputs to outputs by name.
LOADERS = {
    "onnxruntime": load_onnxruntime,
    "tract": load_tract,
    "openvino": load_openvino,
    "ai_edge_litert": load_litert,
}


def write_files(model, folder, **options):
    """Write the model for every runtime, and return its card."""
    export.to_onnx(model, folder / "m.onnx", **options)
    served = export.to_saved_model(model, folder / "served", **options).path
    converter = tf.lite.TFLiteConverter.from_saved_model(str(served), signature_keys=["serve"])
    (folder / "m.tflite").write_bytes(converter.convert())
    return Card.read((folder / "m.onnx.json").read_text("utf-8"))


def differences(model, x):
    """For each runtime, the largest gap in a probability; and how many decisions differ in all."""
    probabilities, decisions = model.predict(x, verbose=0), model.decide(x)
    with tempfile.TemporaryDirectory() as folder:
        card = write_files(model, Path(folder), text=False, inputs="centred")
        feed = card.tensors(model.schema.encode(x))
        found = {name: load(Path(folder))(feed) for name, load in LOADERS.items()}
    gaps = {name: np.abs(own["probabilities"] - probabilities).max() for name, own in found.items()}
    changed = sum(np.sum(model.classes[own["decision"]] != decisions) for own in found.values())
    return {name: f"{gap:.1e}" for name, gap in gaps.items()} | {"other decisions": changed}


def main():
    # The tests use the loaders, and lack the packages that hold these tables.
    from benchmarks.business_tables import BUSINESS, split

    rows = {}
    for name in BUSINESS:
        x, x_test, y, _ = split(name)
        model = CSVAE(seed=0)
        model.fit(x, y, verbose=0)
        rows[name] = differences(model, x_test[:ROWS])
    show("The largest difference from Python", pd.DataFrame(rows).T)


if __name__ == "__main__":
    main()
