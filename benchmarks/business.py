"""Decisions and time on the business tables, beside the peers. It needs no data folder.

Each model's probabilities are cached with its times, so delete benchmarks/results to time
them all in one run. AutoGluon has pins of its own: give --autogluon a Python that has it.
"""

import argparse
import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import business_tables, peers, tables
from benchmarks.harness import cached, median_seconds, show, timed
from keras_csvae import CSVAEClassifier, SMOTESDAEClassifier

MODELS = {
    "CSVAE": partial(CSVAEClassifier, random_state=0),
    "CatBoost": peers.CatBoost,
    "LightGBM": peers.lightgbm,
    "SMOTE-SDAE": partial(SMOTESDAEClassifier, random_state=0),
}
OURS = ("CSVAE", "SMOTE-SDAE")


def run(estimator, x, x_test, y):
    """The test rows' probabilities, under a first row of seconds to fit and rows a second."""
    seconds = timed(lambda: estimator.fit(x, y))[0]
    rate = len(x_test) / median_seconds(lambda: estimator.predict_proba(x_test), 3)
    probabilities = estimator.predict_proba(x_test)
    return np.vstack([np.pad([seconds, rate], (0, probabilities.shape[1] - 2)), probabilities])


def run_autogluon(python, x, x_test, y):
    with tempfile.TemporaryDirectory() as folder:
        x.assign(label=y).to_parquet(Path(folder, "train.parquet"), index=False)
        x_test.to_parquet(Path(folder, "test.parquet"), index=False)
        script = Path(__file__).with_name("autogluon_peer.py")
        subprocess.run([python, script, folder], check=True, capture_output=True)
        probabilities = np.load(Path(folder, "probabilities.npy"))
    return np.vstack([np.full(probabilities.shape[1], np.nan), probabilities])


def measure(name, makers, autogluon=None):
    """Each model's figures on one table."""
    x, x_test, y, y_test = business_tables.split(name)
    runs = {model: lambda m=make: run(m(), x, x_test, y) for model, make in makers.items()}
    if autogluon:
        runs["AutoGluon"] = partial(run_autogluon, autogluon, x, x_test, y)
    figures = {}
    for model, compute in runs.items():
        times, *probabilities = cached(
            "business", f"{name}, {model}", compute, peer=model not in OURS
        )
        figures[name, model] = tables.scores(y_test, np.array(probabilities))
        figures[name, model] |= {"fit, s": times[0], "rows predicted a second": times[1]}
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", default=list(business_tables.BUSINESS))
    parser.add_argument("--set-aside", action="store_true", help="the other seven tables")
    parser.add_argument("--models", nargs="*", default=list(MODELS), choices=list(MODELS))
    parser.add_argument("--autogluon", metavar="PYTHON")
    options, figures = parser.parse_args(), {}
    warnings.simplefilter("ignore")
    for name in business_tables.SET_ASIDE if options.set_aside else options.tables:
        figures |= measure(name, {m: MODELS[m] for m in options.models}, options.autogluon)
    frame = pd.DataFrame(figures).T
    for figure, digits in {
        "cost": 3,
        "log loss": 3,
        "fit, s": 1,
        "rows predicted a second": 0,
    }.items():
        table = frame[figure].unstack(sort=False)
        table.loc["mean"] = table.mean()
        show(figure, table, digits)


if __name__ == "__main__":
    main()
