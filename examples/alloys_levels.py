"""The VAE paper's alloys, with its Low, Medium and High costs.

python alloys_levels.py DATA_FOLDER
"""

import sys
from pathlib import Path

import pandas as pd

from keras_csvae import CostMatrix, CSVAEClassifier, cross_validate, preview_costs

X = pd.read_csv(Path(sys.argv[1], "alloys.csv"))
y = X.pop("label")
levels = {"BMG": "high", "CRA": "medium", "RMG": "low"}

# Taken as real costs, the paper's values all but rule out the commonest answer.
print(preview_costs(CostMatrix.from_levels(levels, alpha=25, low=15), y), end="\n\n")

costs = CostMatrix.from_levels(levels, alpha=2)
print(cross_validate(CSVAEClassifier(costs, epochs=10, random_state=0), X, y, cv=3, baseline=False))
