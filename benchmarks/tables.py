"""The benchmark tables, and the folds and scores that every benchmark shares."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score, log_loss, roc_auc_score

from csvae_core.tasks import Workers

SDAE_PAPER = ["breast", "german", "heart", "ionosphere", "pima", "sonar", "spambase", "wpbc"]
SUITE = [
    "alloys",
    *SDAE_PAPER,
    *["mammography", "oil_spill", "thyroid", "page_blocks", "churn", "bank", "credit"],
]
# Never used to choose a default. `python -m benchmarks.held_out` writes them.
HELD_OUT = ["caravan", "card_default", "attrition", "mortgages", "telecom", "hpc_jobs"]
ALLOY_LEVELS = {
    "BMG": {"CRA": "high", "RMG": "high"},
    "CRA": {"BMG": "medium", "RMG": "medium"},
    "RMG": {"BMG": "low", "CRA": "low"},
}


def load(folder: Path, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Read one table, leaving out classes of under three rows (thyroid has one)."""
    frame = pd.read_csv(next(folder.glob(f"{name}.csv*")))
    frame = frame[frame.groupby("label")["label"].transform("size") > 2].reset_index(drop=True)
    return frame.drop(columns="label"), frame["label"].to_numpy(dtype=str)


def folds(x: Any, y: np.ndarray, seed: int = 0) -> list[tuple[np.ndarray, np.ndarray]]:
    """Stratified folds that keep a row's copies together, the same for every model."""
    from keras_csvae.evaluation.splits import Experiment

    splits = Experiment(x, y).splits(10 if len(y) < 7000 else 5, seed=seed)
    return [(split.train, split.test) for split in splits]


def scores(
    y: np.ndarray, probabilities: np.ndarray, *, rebalanced: bool = False
) -> dict[str, float]:
    """Score pooled out-of-fold probabilities, whose columns follow the sorted classes.

    A `rebalanced` model has already moved its probabilities to equal class shares.
    """
    _, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
    probabilities = probabilities / probabilities.sum(axis=1, keepdims=True, dtype=float)
    evidence = probabilities * counts if rebalanced else probabilities
    recall = balanced_accuracy_score(labels, (evidence / counts).argmax(axis=1))
    rare = [k for k in range(len(counts)) if k != counts.argmax()]
    # Steep costs: missing a class costs five times what its rarity alone would charge.
    miss = np.where(np.arange(len(counts)) == counts.argmax(), 1, 5) / counts
    steep = miss[:, None] * (1 - np.eye(len(counts)))
    steep_cost = steep[labels, (evidence @ steep).argmin(axis=1)].sum()
    return {
        "cost": (1 - recall) / (1 - 1 / len(counts)),
        "steep cost": steep_cost / (counts @ steep).min(),
        "log loss": log_loss(labels, probabilities),
        "AUC": np.mean([roc_auc_score(labels == k, probabilities[:, k]) for k in rare]),
    }


def out_of_fold(
    estimator: Any, x: Any, y: np.ndarray, splits: list[Any], weights: np.ndarray | None = None
) -> np.ndarray:
    """Probabilities [repeats, rows, classes], each from a model that never saw the row."""
    from keras_csvae.evaluation import folds as engine
    from keras_csvae.evaluation.splits import Experiment

    experiment = Experiment(x, y, weights)
    checked = experiment.splits(splits)
    found = np.zeros((checked[-1].repeat + 1, len(y), len(experiment.classes)))
    for split, own in zip(
        checked, engine.out_of_fold(estimator, Workers(experiment), checked)[0], strict=True
    ):
        found[split.repeat, split.test] = own
    return found


def trials_out_of_fold(
    estimators: list[Any], x: Any, y: np.ndarray, splits: list[Any]
) -> np.ndarray:
    """The same for many settings trained as waves: [settings, rows, classes]."""
    from keras_csvae.evaluation.splits import Experiment
    from keras_csvae.tuning.dispatch import Dispatcher
    from keras_csvae.tuning.trials import Plan, TrialRunner

    experiment = Experiment(x, y)
    workers = Workers(TrialRunner(experiment, experiment.splits(splits)))
    plans = [Plan(str(index), estimator, "one shape") for index, estimator in enumerate(estimators)]
    found = np.zeros((len(estimators), len(y), len(experiment.classes)))
    for key, result in Dispatcher(workers, len(splits), None, prune=False).train(plans):
        found[int(key), np.concatenate([test for _, test in splits])] = result.probabilities
    return found
