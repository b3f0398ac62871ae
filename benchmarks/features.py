"""Every feature through every interface, on a small and a large table that set no default.

The small one is 1,470 rows of `attrition`, the large one 200,000 rows drawn from `telecom` with
jitter. DATA is the folder of held-out tables. Times are first calls, so they include compiling.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import tensorflow as tf

from benchmarks import tables
from benchmarks.harness import arguments, median_seconds, show, timed
from keras_csvae import (
    CSVAE,
    SDAE,
    CSVAEClassifier,
    SMOTESDAEClassifier,
    cross_validate,
    export,
    load_model,
    monitor,
    tuning,
)


def command(*given):
    subprocess.run(
        [Path(sys.executable).with_name("keras-csvae"), *map(str, given)],
        check=True,
        capture_output=True,
    )


def measure(x, y, folder, rows):
    """`rows` is how many to predict or generate."""
    found, model, many = {}, CSVAE(seed=0), x.sample(rows, replace=True, random_state=0)

    def time(name, action):
        found[name], result = timed(action)
        print(name, round(found[name], 2), file=sys.stderr, flush=True)
        return result

    time("Keras: fit", lambda: model.fit(x, y, verbose=0))
    time(
        "Keras: fit again, with validation",
        lambda: CSVAE(seed=0).fit(x, y, validation_split=0.2, verbose=0),
    )
    classifier = time("scikit-learn: fit again", lambda: CSVAEClassifier().fit(x, y))
    time("Keras: predict", lambda: model.predict(many, verbose=0))
    time("scikit-learn: predict", lambda: classifier.predict(many))
    time("Keras: evaluate", lambda: model.evaluate(x, y, verbose=0))
    time("Keras: save", lambda: model.save(folder / "m.keras"))
    time("Keras: load", lambda: load_model(folder / "m.keras"))
    time("Keras: generate", lambda: model.generate(model.classes[0], rows))
    time("monitor", lambda: monitor(model, x, y))
    time("SMOTE-SDAE: fit", lambda: SMOTESDAEClassifier().fit(x, y))
    time("SDAE.paper: fit by L-BFGS", lambda: SDAE.paper().fit(x, y, verbose=0))
    report = time(
        "cross_validate, 3 folds and baseline",
        lambda: cross_validate(CSVAEClassifier(), x, y, cv=3),
    )
    time("the report's page", report.to_html)
    time(
        "search, 3 trials of 2 folds",
        lambda: tuning.search(
            CSVAEClassifier(), x, y, max_trials=3, cv=2, refit=False, verbose=False
        ),
    )
    time("export: ONNX", lambda: export.to_onnx(model, folder / "m.onnx"))
    time("export: SavedModel", lambda: export.to_saved_model(model, folder / "served"))

    card = json.loads((folder / "m.onnx.json").read_text())
    feed = {
        "numeric": many[card["numeric"]].to_numpy("f"),
        "categorical": many[card["categorical"]].to_numpy(object),
    }
    session, served = (
        onnxruntime.InferenceSession(folder / "m.onnx"),
        tf.saved_model.load(folder / "served"),
    )
    runtimes = {
        "ONNX": lambda part: session.run(None, {k: v[part] for k, v in feed.items()}),
        "SavedModel": lambda part: served.signatures["serving_default"](
            **{k: tf.constant(v[part]) for k, v in feed.items()}
        ),
    }
    for name, run in runtimes.items():
        time(
            f"{name}: predict, 1,024 rows a call",
            lambda run=run: [run(slice(s, s + 1024)) for s in range(0, rows, 1024)],
        )
        found[f"{name}: one row, ms"] = 1e3 * median_seconds(lambda run=run: run(slice(1)), 200)
    one = x[:1]
    found["Keras: one row, ms"] = 1e3 * median_seconds(lambda: model.predict(one), 200)
    found["scikit-learn: one row, ms"] = 1e3 * median_seconds(
        lambda: classifier.predict_proba(one), 200
    )

    x.assign(label=y).to_csv(folder / "data.csv", index=False)
    many.to_csv(folder / "many.csv", index=False)
    time("command: --help", lambda: command("--help"))
    time(
        "command: fit",
        lambda: command("fit", folder / "data.csv", "--target", "label", "-o", folder / "c.keras"),
    )
    time(
        "command: predict",
        lambda: command(
            "predict", folder / "c.keras", folder / "many.csv", "-o", folder / "out.csv"
        ),
    )
    time("command: export", lambda: command("export", folder / "c.keras", "-o", folder / "c.onnx"))
    return found


def main():
    options = arguments(__doc__, sizes=["small", "large"])
    x, y = tables.load(options.data, "telecom")
    random = np.random.default_rng(0)
    drawn = random.integers(len(y), size=200_000)
    large, floats = x.iloc[drawn].reset_index(drop=True), x.select_dtypes("float").columns
    large[floats] *= random.normal(1, 0.05, (len(drawn), len(floats)))
    inputs = {
        "small": (*tables.load(options.data, "attrition"), 1000),
        "large": (large, y[drawn], 1_000_000),
    }
    columns = {}
    for size in options.sizes:
        x, y, rows = inputs[size]
        with tempfile.TemporaryDirectory() as folder:
            columns[size] = measure(x, y, Path(folder), rows)
    show(
        "Seconds, but for one row. Predict and generate: 1,000 rows or a million.",
        pd.DataFrame(columns),
        2,
    )


if __name__ == "__main__":
    main()
