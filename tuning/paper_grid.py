"""The VAE paper's kind of search: its network on alloys, 70 cells by 10 folds.

python paper_grid.py DATA_FOLDER [TRIALS]
"""

import sys
from pathlib import Path

import pandas as pd

from keras_csvae import CostMatrix, CSVAEClassifier, tuning

X = pd.read_csv(Path(sys.argv[1], "alloys.csv"))
y = X.pop("label")
costs = CostMatrix.from_levels({"BMG": "high", "CRA": "medium", "RMG": "low"}, alpha=2)
grid = {"alpha": [1, 1.5, 2, 3, 5, 10, 25], "psi": [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000]}

result = tuning.search(
    CSVAEClassifier.paper(costs, random_state=0),
    X,
    y,
    space=grid,
    objective="macro_f1",
    max_trials=int(sys.argv[2]) if len(sys.argv) > 2 else 71,  # Room for the preset itself.
    cv=10,
    directory="paper_grid_trials",
)
print(result.trials.pivot_table("macro_f1", "alpha", "psi").round(3))
print(result.best_params, f"expected macro F1 {result.best_score:.3f}")
result.plot("paper_grid.png")
