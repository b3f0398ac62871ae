"""The whole path on real data that scikit-learn bundles."""

import tempfile
from argparse import Namespace
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from csvae_core.costs import CostMatrix
from csvae_core.scorer import Scorer
from csvae_core.terminal import say
from keras_csvae.estimators import CSVAEClassifier
from keras_csvae.evaluation.validate import score
from keras_csvae.export import to_onnx


def demo(arguments: Namespace) -> None:
    data = load_breast_cancer(as_frame=True)
    X, y = data.data, data.target_names[data.target]
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, test_size=0.35, stratify=y, random_state=0
    )
    costs = CostMatrix({"malignant": {"benign": 10}, "benign": {"malignant": 1}})
    print("Wisconsin breast cancer data (Wolberg, Street and Mangasarian).")
    print("Missing a malignant tumour costs 10, and a false alarm costs 1.\n", flush=True)
    say(f"Training on {len(X_train)} rows...")
    classifier = CSVAEClassifier(costs, random_state=0).fit(X_train, y_train)
    print(score(classifier, X_test, y_test), end="\n\n", flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(arguments.directory or scratch)
        folder.mkdir(parents=True, exist_ok=True)
        classifier.model_.save(folder / "demo.keras")
        scorer = Scorer(to_onnx(classifier, folder / "demo.onnx").path)
    agreed = np.sum(scorer.decide(X_test) == classifier.predict(X_test))
    gap = np.abs(scorer.predict_proba(X_test) - classifier.predict_proba(X_test)).max()
    print(
        f"Exported to ONNX. onnxruntime gives Python's decision on {agreed} of "
        f"{len(X_test)} test rows,"
    )
    print(f"and its probabilities differ by at most {gap:.1e}.")
