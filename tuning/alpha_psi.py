"""Search alpha and psi on scikit-learn's breast cancer data. Run it again to resume or extend it.

python alpha_psi.py [TRIALS]
"""

import sys

from sklearn.datasets import load_breast_cancer

from keras_csvae import CSVAEClassifier, tuning

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
estimator = CSVAEClassifier({0: {1: 10}, 1: {0: 1}}, random_state=0)
trials = int(sys.argv[1]) if len(sys.argv) > 1 else 30

result = tuning.search(estimator, X, y, max_trials=trials, cv=3, directory="alpha_psi_trials")
print(result.trials.sort_values("cost").head(10))
print(f"Expected cost {result.best_score:.4f}; with the defaults {result.default_score:.4f}")
result.plot("alpha_psi.png")
result.best_estimator.model_.export("alpha_psi.onnx", format="onnx")
