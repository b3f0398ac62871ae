"""Small tables and settings. Tests that share their shapes also share compiled programs."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from keras_csvae import CostMatrix

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("KERAS_CSVAE_DATA", ROOT.parent / "shared" / "data"))
SMALL = {"members": 2, "encoder": (16,), "waves": 2, "epochs": 4, "learning_rate": 0.02}
# Two thirds of the time to trace and compile, where a model cannot share its programs.
PLAIN = SMALL | {"scaling": "symmetric", "waves": 0, "thresholds": 0, "solver": "adamw"}
AS_SHIPPED = {"XLA_FLAGS": ""}  # For a process that compiles as a user's does: see conftest.py.
# Asymmetric, and not in sorted order.
COSTS = CostMatrix(
    {
        "ok": {"watch": 1, "fraud": 2},
        "watch": {"ok": 3, "fraud": 1},
        "fraud": {"ok": 12, "watch": 4},
    }
)


def mixed_table(rows=600, seed=0):
    """Numbers, text, booleans and blanks, with three classes of unequal size."""
    random = np.random.default_rng(seed)
    labels = random.choice(3, rows, p=[0.7, 0.2, 0.1])
    frame = pd.DataFrame(
        {
            "amount": np.exp(random.normal(labels * 1.5, 0.6)).round(2),
            "age": random.integers(18, 80, rows),
            "score": random.normal(-labels, 0.7).round(3),
            "city": np.where(
                random.random(rows) < 0.2 + 0.3 * labels,
                "Zürich",
                random.choice(["Oslo", "東京"], rows),
            ),
            "code": random.choice(["007", "012", "100"], rows),
            "member": random.random(rows) < 0.4,
        }
    )
    frame["score"] = frame["score"].mask(random.random(rows) < 0.1)
    frame["city"] = frame["city"].mask(random.random(rows) < 0.05)
    return frame, np.array(["ok", "watch", "fraud"])[labels]


def blobs(rows=400, share=0.25, gap=1.5, seed=0):
    """Four numeric columns, two of which tell two classes apart."""
    random = np.random.default_rng(seed)
    y = (random.random(rows) < share).astype(int)
    x = random.normal(size=(rows, 4)) + gap * y[:, None] * [1, 1, 0, 0]
    return x.astype(np.float32), y


def need(present, what):
    """CI installs everything, so there a missing runtime is a failure and not a skip."""
    if not present:
        (pytest.fail if os.environ.get("KERAS_CSVAE_ALL_RUNTIMES") else pytest.skip)(
            f"needs {what}"
        )


def real_table(name):
    paths = list(DATA.glob(f"{name}.csv*"))
    if not paths:
        pytest.skip(f"{name} is not in {DATA}; set KERAS_CSVAE_DATA")
    frame = pd.read_csv(paths[0])
    return frame.drop(columns="label"), frame["label"]


def raw_feed(card, frame):
    """A frame as an exported file takes it."""
    feed = {
        "numeric": frame[card["numeric"]].to_numpy(np.float32),
        "categorical": frame[card["categorical"]].astype(object).fillna("").to_numpy(object),
    }
    return {name: cells for name, cells in feed.items() if cells.shape[1]}


def job_of(estimator, X, y):
    return estimator.job(estimator.new_model(), X, y)


def set_probabilities(model, probabilities):
    """Make a model give these probabilities for every row."""
    model.calibration.update({"scale": [[0.0]], "offsets": np.log([probabilities])})


def python(*arguments, env=None, **options):
    """Run Python in a new process, and return its output."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(ROOT)} | (env or {}),
        capture_output=True,
        encoding="utf-8",
        timeout=600,
        **options,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout
