"""Exported files against Keras, CatBoost and LightGBM, each on two threads.

"raw" starts from the user's strings on every side. "coded" starts from what each side reads
fastest: category codes for ours and LightGBM, and a Pool for CatBoost.
"""

import pickle
import tempfile
from functools import partial
from pathlib import Path

import keras
import numpy as np
import onnxruntime
import pandas as pd

from benchmarks import peers, tables
from benchmarks.harness import arguments, median_seconds, show
from keras_csvae import CSVAE, export
from keras_csvae.export.graphs import numeric_dtype

THREADS, ROWS, BATCH = 2, 100_000, 1024


def onnx_side(model, path, frame, text):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(export.to_onnx(model, path, text=text).path, options)
    schema = getattr(model, "model_", model).schema
    rows, names = schema.encode(frame), [column.name for column in schema.categorical]
    feed = {"numeric": (rows.numeric + schema.offsets).astype(numeric_dtype(schema))}
    if text:
        feed["categorical"] = frame[names].astype(object).fillna("").astype(str).to_numpy(object)
    else:
        feed |= {"codes": rows.codes, "words": rows.words}
    feed = {name: np.ascontiguousarray(cells) for name, cells in feed.items() if cells.shape[1]}

    def prepare(count):  # Batches that fit in cache are faster than one huge one.
        feeds = [
            {k: v[start : min(count, start + BATCH)] for k, v in feed.items()}
            for start in range(0, count, BATCH)
        ]
        return lambda: [session.run(["probabilities", "decision"], own) for own in feeds]

    return prepare, path.stat().st_size


def catboost_side(peer, frame, text):
    from catboost import Pool

    model = peer.model_
    kinds = {
        "cat_features": model.get_cat_feature_indices(),
        "text_features": model.get_text_feature_indices(),
    }

    def prepare(count):
        if text:
            return lambda: model.predict_proba(peers.for_trees(frame[:count]), thread_count=THREADS)
        pool = Pool(peers.for_trees(frame[:count]), **kinds)
        return partial(model.predict_proba, pool, thread_count=THREADS)

    return prepare, len(pickle.dumps(peer))


def lightgbm_side(pipeline, frame, text):
    columns = pipeline[0].transform(frame)
    coded = columns.apply(lambda cells: cells.cat.codes if cells.dtype == "category" else cells)
    cells = np.ascontiguousarray(coded, np.float32)

    def prepare(count):
        if text:
            return partial(pipeline.predict_proba, frame[:count], num_threads=THREADS)
        return partial(pipeline[-1].booster_.predict, cells[:count], num_threads=THREADS)

    return prepare, len(pickle.dumps(pipeline))


def measure(x, y, folder):
    """Trains on two thirds of the rows; the compact model's cost is measured on the rest."""
    held = np.random.default_rng(0).random(len(y)) < 1 / 3
    model, frame = CSVAE(seed=0), x.sample(ROWS, replace=True, random_state=0)
    model.fit(x[~held], y[~held], verbose=0)
    compact = export.distil(model, x[~held], validation_data=(x[held], y[held]))
    trees = {
        "CatBoost": partial(catboost_side, peers.CatBoost().fit(x[~held], y[~held])),
        "LightGBM": partial(lightgbm_side, peers.lightgbm().fit(x[~held], y[~held])),
    }
    rows, wanted = {}, model.predict(frame, verbose=0)
    for text in (False, True)[: 1 + bool(model.schema.categorical)]:
        sides = {
            name: partial(onnx_side, own, folder / "m.onnx")
            for name, own in (("full ONNX", model), ("compact ONNX", compact))
        }
        for name, side in (sides | trees).items():
            prepare, size = side(frame, text)
            rows[f"{name}, {'raw' if text else 'coded'}"] = [
                1e6 * median_seconds(prepare(1), 300),
                ROWS / median_seconds(prepare(ROWS), 1 if name == "full ONNX" else 5),
                size / 1e3,
            ]
            if name == "full ONNX":
                shares, decisions = map(np.concatenate, zip(*prepare(ROWS)(), strict=True))
                differing = (decisions != model.policy.choose(wanted)).sum()
                print(
                    f"{name}: largest difference {np.abs(shares - wanted).max():.1e}, "
                    f"{differing} other decisions"
                )
    one = model.schema.encode(frame[:1]).inputs()
    rows["Keras's stock predict, coded"] = [
        1e6 * median_seconds(lambda: keras.Model.predict(model, one, verbose=0), 30),
        np.nan,
        np.nan,
    ]
    print(compact, f"That is {compact.cost / compact.full_cost - 1:+.1%}.")
    return pd.DataFrame(rows, ["one row, us", "rows a second", "file, kB"]).T


def main():
    options = arguments(__doc__, tables=["alloys", "bank"])
    for name in options.tables:
        with tempfile.TemporaryDirectory() as folder:
            show(name, measure(*tables.load(options.data, name), Path(folder)), 0)


if __name__ == "__main__":
    main()
