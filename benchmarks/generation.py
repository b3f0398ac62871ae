"""Generated rows against SMOTE's and against none, on three folds of each suite table.

Each smaller class is filled up to the largest. All methods work in the model's scaled features,
learned from the training fold, so that their distances can be compared.
"""

from functools import partial

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import NearestNeighbors

from benchmarks import tables
from benchmarks.harness import arguments, cached, show
from csvae_core.chunks import Chunk
from csvae_core.tables.rows import Rows
from keras_csvae import CSVAE
from keras_csvae.resampling import Smote, shortfalls

METHODS = ["none", "SMOTE", "CSVAE"]
MEASURES = [
    "AP, logistic regression",
    "AP, LightGBM",
    "told from real, AUC",
    "distance to training rows",
]


def one_fold(x, y, train, test):
    model, random = CSVAE(seed=0), np.random.default_rng(0)
    model.fit(x.iloc[train], y[train], verbose=0)
    seen, fresh = (
        Chunk.of(x.iloc[rows], y[rows]).encode(model.schema, model.classes)
        for rows in (train, test)
    )
    made = Rows.join(
        [model.generate_rows(label, n, random) for label, _, n in shortfalls(seen.labels, None)]
    )
    rare = np.unique(made.labels)

    def features(rows):
        return np.asarray(model.features(rows.inputs()))[0]

    def distance(rows):
        return np.median(
            nearest.kneighbors(features(rows[random.permutation(len(rows))[:1000]]))[0]
        )

    def precision(learner, rows):
        shares = learner.fit(features(rows), rows.labels).predict_proba(features(fresh))
        return np.mean([average_precision_score(fresh.labels == k, shares[:, k]) for k in rare])

    def told_apart(rows):
        """Against as many real held-out rows of the same classes, in the user's own units."""
        fake = rows[
            np.concatenate(
                [
                    np.resize(np.flatnonzero(rows.labels == k), (real.labels == k).sum())
                    for k in rare
                ]
            )
        ]
        cells = np.vstack(
            [features(model.schema.encode(model.schema.decode(side))) for side in (real, fake)]
        )
        judge = LGBMClassifier(verbose=-1, min_child_samples=5, n_estimators=50)
        folds = StratifiedKFold(3, shuffle=True, random_state=0)
        return cross_val_score(
            judge, cells, np.arange(len(cells)) >= len(real), cv=folds, scoring="roc_auc"
        ).mean()

    real = fresh[np.isin(fresh.labels, rare)]
    real = real[random.permutation(len(real))[: len(made)]]
    nearest, results = NearestNeighbors(n_neighbors=1).fit(features(seen)), []
    for new in (seen[:0], Smote(model)(seen, 0)[1], made):
        learners = (LogisticRegression(max_iter=300), LGBMClassifier(verbose=-1))
        likeness = [told_apart(new), distance(new) / distance(real)] if len(new) else [np.nan] * 2
        results.append(
            [*(precision(learner, Rows.join([seen, new])) for learner in learners), *likeness]
        )
    return results


def measure(folder, name):
    x, y = tables.load(folder, name)
    folds = StratifiedKFold(3, shuffle=True, random_state=0).split(x, y)
    return np.mean([one_fold(x, y, *fold) for fold in folds], axis=0)


def main():
    options = arguments(__doc__, tables=tables.SUITE)
    found = np.array(
        [
            cached("generation", name, partial(measure, options.data, name))
            for name in options.tables
        ]
    )
    show(
        "Means. Distance is relative to that of real held-out rows.",
        pd.DataFrame(found.mean(axis=0), METHODS, MEASURES),
    )
    by_table = {
        measure: list(map(tuple, found[:, :, k].tolist())) for k, measure in enumerate(MEASURES)
    }
    show("By table; each cell is none, SMOTE, CSVAE", pd.DataFrame(by_table, options.tables))


if __name__ == "__main__":
    main()
