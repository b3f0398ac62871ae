"""The models we compare with, at their default settings, with text one-hot encoded."""

from typing import Any

from imblearn.ensemble import BalancedRandomForestClassifier
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

REBALANCED = ["SMOTE + LightGBM", "balanced forest"]


def one_hot(numbers: Any = "passthrough") -> Any:
    text = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (text, make_column_selector(dtype_exclude="number")),
    )


def filled() -> SimpleImputer:
    return SimpleImputer(strategy="median", keep_empty_features=True)


def catboost() -> Any:
    from catboost import CatBoostClassifier

    return make_pipeline(one_hot(), CatBoostClassifier(verbose=0, allow_writing_files=False))


def lightgbm(*steps: Any, **settings: Any) -> Any:
    from lightgbm import LGBMClassifier

    return make_pipeline(*(steps or [one_hot()]), LGBMClassifier(verbose=-1, **settings))


def smote_lightgbm() -> Any:
    return lightgbm(one_hot(filled()), SMOTE(random_state=0))


def balanced_forest() -> Any:
    forest = BalancedRandomForestClassifier(n_jobs=-1, random_state=0)
    return make_pipeline(one_hot(filled()), forest)


def tabm() -> Any:
    from benchmarks.tabm_peer import TabMClassifier

    return make_pipeline(one_hot(filled()), TabMClassifier())
