"""Thirty trials against the defaults, on outer folds that the search never saw."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold

from benchmarks import tables
from benchmarks.harness import RESULTS, arguments, cached, show
from keras_csvae import CSVAEClassifier, tuning

TABLES = ["breast", "german", "heart", "ionosphere", "pima", "sonar", "wpbc", "oil_spill"]


def one_fold(x, y, train, test, directory):
    default, data = CSVAEClassifier(random_state=0), (x.iloc[train], y[train])
    tuned = tuning.search(default, *data, cv=3, directory=directory, verbose=False).best_estimator
    return [model.predict_proba(x.iloc[test]) for model in (default.fit(*data), tuned)]


def main():
    options, rows = arguments(__doc__, tables=TABLES, folds=[0, 1, 2]), {}
    for name in options.tables:
        x, y = tables.load(options.data, name)
        splits = list(StratifiedKFold(3, shuffle=True, random_state=0).split(x, y))
        parts = [
            cached(
                "tuning",
                f"{name}, {k}",
                partial(one_fold, x, y, *splits[k], RESULTS / "searches" / f"{name}, {k}"),
            )
            for k in options.folds
        ]
        truth = np.concatenate([y[splits[k][1]] for k in options.folds])
        default, tuned = (tables.scores(truth, found) for found in np.concatenate(parts, axis=1))
        rows[name] = {
            f"{key}, {which}": own[key]
            for key in ("cost", "log loss")
            for which, own in (("default", default), ("tuned", tuned))
        }
    frame = pd.DataFrame(rows).T
    frame.loc["mean"] = frame.mean()
    show("Three outer folds, three inner", frame)


if __name__ == "__main__":
    main()
