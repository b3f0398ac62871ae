"""The models we compare with, at their default settings.

CatBoost and LightGBM get categories as their own kind of feature, and each date as seconds, hour,
weekday and month. CatBoost reads free text itself; LightGBM cannot, so it gets tf-idf columns.
The others get text one-hot encoded.
"""

from typing import Any

import numpy as np
import pandas as pd
from imblearn.ensemble import BalancedRandomForestClassifier
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import OneHotEncoder

REBALANCED = ["SMOTE + LightGBM", "balanced forest"]
# The peers must be told which columns are free text. Our models are told nothing.
FREE_TEXT = {"remarks", "review", "emp_title"}


def date_parts(name: str, cells: pd.Series) -> dict[str, np.ndarray]:
    dates = cells.array
    seconds = dates.as_unit("s").asi8
    parts = {f"{name}_{k}": getattr(dates, k) for k in ("hour", "weekday", "month")}
    return {name: np.where(dates.isna(), np.nan, seconds) if cells.hasnans else seconds} | parts


def for_trees(x: pd.DataFrame) -> pd.DataFrame:
    """Dates as numbers, and text without blanks."""
    columns = {}
    for name, cells in x.items():
        if cells.dtype.kind == "M":
            columns |= date_parts(name, cells)
        else:
            columns[name] = cells if cells.dtype.kind in "biuf" else cells.fillna("").astype(str)
    return pd.DataFrame(columns, index=x.index)


def categories_of(x: pd.DataFrame) -> list[str]:
    return [n for n, cells in x.items() if cells.dtype.kind not in "biuf" and n not in FREE_TEXT]


def _catboost(x: pd.DataFrame, **settings: Any) -> Any:
    from catboost import CatBoostClassifier

    kinds = {"cat_features": categories_of(x), "text_features": list(FREE_TEXT & set(x)) or None}
    return CatBoostClassifier(verbose=0, allow_writing_files=False, **kinds, **settings)


class CatBoost(ClassifierMixin, BaseEstimator):
    def fit(self, x: pd.DataFrame, y: np.ndarray) -> "CatBoost":
        x = for_trees(x)
        self.model_ = _catboost(x).fit(x, y)
        self.classes_ = self.model_.classes_
        return self

    def predict_proba(self, x: pd.DataFrame) -> np.ndarray:
        return self.model_.predict_proba(for_trees(x))


class BaggedCatBoost(ClassifierMixin, BaseEstimator):
    """As our ensemble: each model stops by a fold that it holds out, and those calibrate them."""

    def fit(self, x: pd.DataFrame, y: np.ndarray) -> "BaggedCatBoost":
        self.classes_, y = np.unique(y, return_inverse=True)
        x, self.models_, logs = for_trees(x), [], np.empty((len(y), len(self.classes_)))
        for own, held in StratifiedKFold(5, shuffle=True, random_state=0).split(x, y):
            model = _catboost(x, early_stopping_rounds=100)
            self.models_.append(model.fit(x.iloc[own], y[own], eval_set=(x.iloc[held], y[held])))
            logs[held] = model.predict_log_proba(x.iloc[held])

        def loss(point: np.ndarray) -> float:
            found = log_softmax((1 + point[0]) * logs + point[1:], axis=1)
            return point[0] ** 2 + 0.025 * point[1:] @ point[1:] - found[range(len(y)), y].sum()

        self.calibration_ = minimize(loss, np.zeros(1 + len(self.classes_))).x
        return self

    def predict_proba(self, x: pd.DataFrame) -> np.ndarray:
        logs = np.mean([model.predict_log_proba(for_trees(x)) for model in self.models_], axis=0)
        return softmax((1 + self.calibration_[0]) * logs + self.calibration_[1:], axis=1)


class LightGBMColumns(TransformerMixin, BaseEstimator):
    def fit(self, x: pd.DataFrame, y: Any = None) -> "LightGBMColumns":
        x = for_trees(x)
        self.categories_ = {name: pd.Index(x[name].unique()) for name in categories_of(x)}
        words = {"ngram_range": (1, 2), "min_df": 5, "max_features": 2000, "dtype": np.float32}
        self.words_ = {name: TfidfVectorizer(**words).fit(x[name]) for name in FREE_TEXT & set(x)}
        return self

    def transform(self, x: pd.DataFrame) -> pd.DataFrame:
        x = for_trees(x).reset_index(drop=True)
        for name, known in self.categories_.items():
            x[name] = pd.Categorical.from_codes(known.get_indexer(x[name]), known)
        texts = [pd.DataFrame(own.transform(x.pop(n)).toarray()) for n, own in self.words_.items()]
        return pd.concat([x, *texts], axis=1, ignore_index=True)


def one_hot(numbers: Any = "passthrough") -> Any:
    text = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (text, make_column_selector(dtype_exclude="number")),
    )


def filled() -> SimpleImputer:
    return SimpleImputer(strategy="median", keep_empty_features=True)


def lightgbm(*steps: Any, **settings: Any) -> Any:
    from lightgbm import LGBMClassifier

    return make_pipeline(*(steps or [LightGBMColumns()]), LGBMClassifier(verbose=-1, **settings))


def smote_lightgbm() -> Any:
    return lightgbm(one_hot(filled()), SMOTE(random_state=0))


def balanced_forest() -> Any:
    forest = BalancedRandomForestClassifier(n_jobs=-1, random_state=0)
    return make_pipeline(one_hot(filled()), forest)


def tabm() -> Any:
    from benchmarks.tabm_peer import TabMClassifier

    return make_pipeline(one_hot(filled()), TabMClassifier())
