"""The benchmark tables, and the folds and scores that every benchmark shares."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score, log_loss, roc_auc_score
from sklearn.model_selection import StratifiedKFold

SDAE_PAPER = ["breast", "german", "heart", "ionosphere", "pima", "sonar", "spambase", "wpbc"]
SUITE = [
    "alloys",
    *SDAE_PAPER,
    *["mammography", "oil_spill", "thyroid", "page_blocks", "churn", "bank", "credit"],
]
# Never used to choose a default. `python -m benchmarks.held_out` writes them.
HELD_OUT = ["caravan", "car_insurance", "attrition", "hmda", "telecom", "hpc_jobs"]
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


def folds(y: np.ndarray, seed: int = 0) -> list[tuple[np.ndarray, np.ndarray]]:
    splitter = StratifiedKFold(10 if len(y) < 7000 else 5, shuffle=True, random_state=seed)
    return list(splitter.split(y, y))


def scores(y: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    """Score pooled out-of-fold probabilities, whose columns follow the sorted classes."""
    _, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
    probabilities = probabilities / probabilities.sum(axis=1, keepdims=True, dtype=float)
    recall = balanced_accuracy_score(labels, (probabilities / counts).argmax(axis=1))
    rare = [k for k in range(len(counts)) if k != counts.argmax()]
    # Steep costs: missing a class costs five times what its rarity alone would charge.
    miss = np.where(np.arange(len(counts)) == counts.argmax(), 1, 5) / counts
    steep = miss[:, None] * (1 - np.eye(len(counts)))
    steep_cost = steep[labels, (probabilities @ steep).argmin(axis=1)].sum()
    return {
        "cost": (1 - recall) / (1 - 1 / len(counts)),
        "steep cost": steep_cost / (counts @ steep).min(),
        "log loss": log_loss(labels, probabilities),
        "AUC": np.mean([roc_auc_score(labels == k, probabilities[:, k]) for k in rare]),
    }
