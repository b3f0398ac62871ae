"""The engine against stock Keras. Each timing is a new process, so it includes compiling.

Only the import is left out. The stock time for many fits is that of a few, multiplied, with or
without XLA, whichever is faster.
"""

from pathlib import Path

import keras
import numpy as np
import pandas as pd
from sklearn.model_selection import RepeatedStratifiedKFold

from benchmarks import stock, tables
from benchmarks.harness import arguments, in_new_process, show, timed
from keras_csvae import (
    CSVAE,
    CostMatrix,
    CSVAEClassifier,
    SMOTESDAEClassifier,
    cross_validate,
    tuning,
)
from keras_csvae.engine import backend

COSTS = CostMatrix.from_levels(tables.ALLOY_LEVELS, alpha=2)
GRID = {
    "alpha": [1.0, 1.5, 2.0, 3.0, 5.0, 10.0, 25.0],
    "psi": np.geomspace(1, 1000, 10).round(1).tolist(),
}
FITS = {"one fit": 1, "ten folds": 10, "grid": 700, "sonar": 100}


def seconds_of(case, folder, xla=True):
    x, y = tables.load(Path(folder), "sonar" if "sonar" in case else "alloys")
    train = tables.folds(x, y)[0][0]
    keras.ops.zeros(1)  # Starts the device, which both sides need.
    paper = CSVAEClassifier.paper(COSTS, random_state=0)
    repeated = RepeatedStratifiedKFold(n_splits=10, n_repeats=10, random_state=0)
    actions = {
        "stock": lambda: stock.fit_vae(x.iloc[train], y[train], COSTS, xla),
        "stock sonar": lambda: stock.fit_sdae(x.iloc[train], y[train], xla),
        "one fit": lambda: CSVAE.paper(COSTS, seed=0).fit(x.iloc[train], y[train], verbose=0),
        "ten folds": lambda: cross_validate(paper, x, y, cv=10, baseline=False),
        "grid": lambda: tuning.search(
            paper, x, y, cv=10, space=GRID, max_trials=71, refit=False, verbose=False
        ),
        "sonar": lambda: cross_validate(
            SMOTESDAEClassifier.paper(random_state=0), x, y, cv=repeated, baseline=False
        ),
    }
    return [timed(actions[case])[0] for _ in range(3 if case.startswith("stock") else 1)]


def device_name():
    """Asked in a new process, so that this one leaves the device to those that are timed."""
    return backend.device_name()


def main():
    options, rows, baselines = arguments(__doc__, cases=list(FITS), runs=[3]), {}, {}
    settings = [True] if keras.backend.backend() == "jax" else [True, False]
    for case in options.cases:
        kind = "stock sonar" if case == "sonar" else "stock"
        if kind not in baselines:
            baselines[kind] = {
                xla: in_new_process(seconds_of, kind, options.data, xla) for xla in settings
            }
        runs = options.runs[0] if case == "one fit" else 1
        ours = float(
            np.median([in_new_process(seconds_of, case, options.data) for _ in range(runs)])
        )
        theirs, xla = min(
            (first + (FITS[case] - 1) * float(np.mean(later)), xla)
            for xla, (first, *later) in baselines[kind].items()
        )
        rows[case] = {
            "fits": FITS[case],
            "stock Keras, s": theirs,
            "with XLA": xla,
            "keras-csvae, s": ours,
            "times as fast": theirs / ours,
        }
    show(f"On {in_new_process(device_name)}", pd.DataFrame.from_dict(rows, orient="index"), 2)


if __name__ == "__main__":
    main()
