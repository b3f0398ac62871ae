"""What metrics and a Keras optimizer add to a fit. Each option starts in a new process."""

from functools import partial
from pathlib import Path

import keras
import numpy as np
import pandas as pd

from benchmarks import tables
from benchmarks.harness import arguments, in_new_process, show, timed
from keras_csvae import CSVAE

OPTIONS = {
    "plain": dict,
    "metrics": lambda: {"metrics": ["accuracy", keras.metrics.AUC(), keras.metrics.Recall()]},
    "adam": lambda: {"optimizer": "adam"},
}


def fit(option, x, y):
    model = CSVAE(seed=0)
    model.compile(**OPTIONS[option]())
    model.fit(x, y, verbose=0)


def seconds_of(option, folder, name):
    """The first fit, and the median of three more, each of a new model."""
    keras.ops.zeros(1)
    first, *later = [
        timed(partial(fit, option, *tables.load(Path(folder), name)))[0] for _ in range(4)
    ]
    return first, float(np.median(later))


def main():
    options, rows = arguments(__doc__, tables=["heart", "german", "spambase", "credit"]), {}
    for name in options.tables:
        found = {
            option: in_new_process(seconds_of, option, options.data, name) for option in OPTIONS
        }
        for index, fit_number in enumerate(("first fit", "refit")):
            plain = found["plain"][index]
            ratios = {f"{o}, times plain": found[o][index] / plain for o in list(OPTIONS)[1:]}
            rows[f"{name}, {fit_number}"] = {"plain, s": plain} | ratios
    show("A fit with each option", pd.DataFrame(rows).T, 2)


if __name__ == "__main__":
    main()
