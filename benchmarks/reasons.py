"""How often the first reason is that of exact Shapley values, and rows explained a second."""

import math
from functools import partial

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks import business_tables, peers, tables
from benchmarks.harness import arguments, cached, median_seconds, show
from csvae_core.shapley import log_odds
from csvae_core.tables.rows import Rows
from keras_csvae import CSVAE

EXACT_ROWS, TIMED_ROWS, REAL_REFERENCES = 100, 5000, 64


def fitted(folder, name):
    if name in business_tables.BUSINESS:
        x, x_test, y, _ = business_tables.split(name)
    else:
        x, y = tables.load(folder, name)
        x, x_test, y, _ = train_test_split(x, y, test_size=0.3, stratify=y, random_state=0)
    model = CSVAE(seed=0)
    model.fit(x, y, verbose=0)
    return model, x, y, x_test


def exact_values(model, rows, reference, labels):
    """By the definition, from every set of columns and every reference row."""
    count, numbers = len(model.schema.used), len(model.schema.numeric)
    sets = (np.arange(2**count)[:, None] >> np.arange(count) & 1).astype(bool)
    by_size = np.array([1 / (count * math.comb(count - 1, k)) for k in range(count)] + [0])
    sizes = sets.sum(axis=1, keepdims=True)
    weights = np.where(sets, by_size[sizes - 1], -by_size[sizes])
    is_own, others = sets.repeat(len(reference), axis=0), Rows.join([reference] * len(sets))
    values = []
    for numeric, codes, label in zip(rows.numeric, rows.codes, labels, strict=True):
        mixed = Rows.of(
            np.where(is_own[:, :numbers], numeric, others.numeric),
            np.where(is_own[:, numbers:], codes, others.codes),
        )
        odds = log_odds(model.predict_rows(mixed))[:, label]
        values.append(odds.reshape(len(sets), -1).mean(axis=1) @ weights)
    return np.array(values)


def accuracy(folder, name):
    """For each row's decision: against the model's own reference rows, and against real ones."""
    model, x, _, x_test = fitted(folder, name)
    rows = model.schema.encode(x_test.sample(EXACT_ROWS, random_state=0))
    labels = model.policy.choose(model.predict_rows(rows))
    found = model.explainer().contributions(rows, labels)
    real = model.schema.encode(x.sample(REAL_REFERENCES, random_state=0))
    own, other = (exact_values(model, rows, r, labels) for r in (model.record.reference, real))
    agreed = [np.mean(found.argmax(axis=1) == exact.argmax(axis=1)) for exact in (own, other)]
    return [found.shape[1], *agreed, np.abs(found - own).sum() / np.abs(own).sum()]


def speed(folder, name):
    from catboost import Pool

    model, x, y, x_test = fitted(folder, name)
    rows, peer = x_test.sample(TIMED_ROWS, replace=True, random_state=0), peers.CatBoost().fit(x, y)

    def shap_values():
        pool = Pool(peers.for_trees(rows), cat_features=peer.model_.get_cat_feature_indices())
        return peer.model_.get_feature_importance(pool, type="ShapValues")

    ours = partial(model.explain, rows, model.decide(rows))
    rates = [TIMED_ROWS / median_seconds(action, 1) for action in (ours, shap_values)]
    return [len(model.schema.used), *rates, rates[0] / rates[1]]


def main():
    exact = ["pima", "mammography", "lectures", "flights", "diamonds", "storms"]
    options = arguments(__doc__, exact=exact, timed=["lectures", "storms", "spambase", "alloys"])
    headings = {
        accuracy: ["columns", "first reason agrees", "with real reference rows", "relative error"],
        speed: ["columns", "CSVAE, rows a second", "CatBoost", "ratio"],
    }
    for measure, names in ((accuracy, options.exact), (speed, options.timed)):
        found = {
            name: cached(
                "reasons", f"{name}, {measure.__name__}", partial(measure, options.data, name)
            )
            for name in names
            if name != "none"
        }
        show(measure.__name__, pd.DataFrame(found, headings[measure]).T, 2)


if __name__ == "__main__":
    main()
