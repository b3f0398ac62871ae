"""AutoGluon's default preset with its tree models and a minute, on the files in a folder.

`business.py` runs this in an environment of its own:
pip install "autogluon.tabular[lightgbm,catboost,xgboost]" pyarrow
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from autogluon.tabular import TabularPredictor

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    predictor = TabularPredictor("label", eval_metric="log_loss", path=str(folder / "models"))
    predictor.fit(
        pd.read_parquet(folder / "train.parquet"),
        time_limit=60,
        excluded_model_types=["NN_TORCH", "FASTAI"],
    )
    probabilities = predictor.predict_proba(pd.read_parquet(folder / "test.parquet"))
    np.save(folder / "probabilities.npy", probabilities.sort_index(axis=1).to_numpy())
