"""The density-based random forest of Dong and Qian (Future Internet 14(3), 90), as a baseline.

Our choices, where we had only the method's outline: columns are scaled to [0, 1]; every class but
the largest is a minority; a seed has 5 neighbours of which 3 or 4 are of the majority; the region
grows as in DBSCAN, with the seeds' median distance to their fifth neighbour as the radius and
5 rows for a dense point; the forests have 70 and 30 trees, and each tree has one vote.
"""

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import minmax_scale

NEIGHBOURS = 5


def boundary_region(x, labels):
    index = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(minmax_scale(x))
    distances, neighbours = index.kneighbors()
    common = labels == np.bincount(labels).argmax()
    rivals = common[neighbours].sum(axis=1)
    region = ~common & (rivals > NEIGHBOURS / 2) & (rivals < NEIGHBOURS)
    if not region.any():
        return ~region
    near = index.radius_neighbors_graph(radius=np.median(distances[region, -1]))
    spreads = region | (np.diff(near.indptr) >= NEIGHBOURS)
    while ((grown := region | (near @ (region & spreads) > 0)) != region).any():
        region = grown
    return region


class DensityForest(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        x, (self.classes_, labels) = np.asarray(X), np.unique(y, return_inverse=True)
        parts = [(70, slice(None)), (30, boundary_region(x, labels))]
        self.forests_ = [
            RandomForestClassifier(n, n_jobs=-1, random_state=0).fit(x[rows], labels[rows])
            for n, rows in parts
        ]
        return self

    def predict_proba(self, X):
        votes = np.zeros((len(X), len(self.classes_)))
        for forest in self.forests_:
            votes[:, forest.classes_] += forest.n_estimators * forest.predict_proba(np.asarray(X))
        return votes / votes.sum(axis=1, keepdims=True)
