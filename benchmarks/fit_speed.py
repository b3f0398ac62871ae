"""Default `fit` on each whole table, beside CatBoost's. Compiling is included."""

from functools import partial

import pandas as pd

from benchmarks import peers, tables
from benchmarks.harness import arguments, show, timed
from keras_csvae import CSVAEClassifier


def main():
    options = arguments(__doc__, tables=tables.SUITE, models=["CSVAE", "CSVAE again", "CatBoost"])
    makers = {"CSVAE": CSVAEClassifier, "CSVAE again": CSVAEClassifier, "CatBoost": peers.CatBoost}
    rows = {}
    for name in options.tables:
        data = tables.load(options.data, name)
        rows[name] = {
            model: timed(partial(makers[model]().fit, *data))[0] for model in options.models
        }
    frame = pd.DataFrame(rows).T
    frame.loc["sum"] = frame.sum()
    show("Seconds. 'Again' is a second fit in the process, which compiles nothing.", frame, 1)


if __name__ == "__main__":
    main()
