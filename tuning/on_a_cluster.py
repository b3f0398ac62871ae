"""A search on a Dask cluster. The workers need this package, and no file of yours.

    dask scheduler --host 127.0.0.1 --no-dashboard
    dask worker tcp://127.0.0.1:8786 --host 127.0.0.1 --no-dashboard --nworkers auto
    python on_a_cluster.py tcp://127.0.0.1:8786 [TRIALS]

Finished trials are kept beside this process, so running it again resumes the search.
"""

import sys

import joblib
from distributed import Client
from sklearn.datasets import load_breast_cancer

from keras_csvae import CSVAEClassifier, tuning

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
estimator = CSVAEClassifier({0: {1: 10}, 1: {0: 1}}, random_state=0)
trials = int(sys.argv[2]) if len(sys.argv) > 2 else 100

with Client(sys.argv[1]), joblib.parallel_config(backend="dask"):
    result = tuning.search(estimator, X, y, max_trials=trials, cv=3, directory="cluster_trials")
print(f"Expected cost {result.best_score:.4f}; with the defaults {result.default_score:.4f}")
result.best_estimator.model_.save("winner.keras")
