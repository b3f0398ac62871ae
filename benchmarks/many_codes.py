"""Exports of a model with one number and one column of codes such as SKU-0001234."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import tensorflow as tf

from benchmarks.harness import median_seconds, show, timed
from keras_csvae import CSVAE

ROWS_A_VALUE = 6  # A value needs five rows to be kept.


def measure(values, folder):
    random, rows = np.random.default_rng(0), ROWS_A_VALUE * values
    codes = np.repeat([f"SKU-{number:07}" for number in range(values)], ROWS_A_VALUE)
    x = pd.DataFrame({"amount": random.normal(size=rows), "sku": codes})
    model = CSVAE(seed=0, epochs=1, columns={"sku": "code"})
    model.fit(x, x["amount"] + random.normal(size=rows) > 1, verbose=0)
    onnx_seconds, _ = timed(lambda: model.export(folder / "m.onnx"))
    saved_seconds, _ = timed(lambda: model.export(folder / "served"))
    feed = {"numeric": np.zeros((1, 1), np.float32), "categorical": codes[:1, None].astype(object)}
    session = onnxruntime.InferenceSession(folder / "m.onnx")
    served = tf.saved_model.load(folder / "served")
    tensors = {name: tf.constant(cells) for name, cells in feed.items()}
    files = [path for path in (folder / "served").rglob("*") if path.is_file()]
    return {
        "ONNX, MB": (folder / "m.onnx").stat().st_size / 1e6,
        "its export, s": onnx_seconds,
        "one row, µs": 1e6 * median_seconds(lambda: session.run(None, feed), 500),
        "SavedModel, MB": sum(path.stat().st_size for path in files) / 1e6,
        "its own export, s": saved_seconds,
        "one row there, µs": 1e6 * median_seconds(lambda: served.serve(tensors), 500),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    found = {}
    for count in (4000, 300_000):
        with tempfile.TemporaryDirectory() as scratch:
            found[f"{count:,}"] = measure(count, Path(scratch))
    show("By the number of values", pd.DataFrame(found).T, 1)
