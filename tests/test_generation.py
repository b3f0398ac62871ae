import numpy as np
import pandas as pd
import pytest
from imblearn.ensemble import BalancedBaggingClassifier
from imblearn.pipeline import make_pipeline
from imblearn.utils.estimator_checks import parametrize_with_checks
from sklearn.linear_model import LogisticRegression

from keras_csvae import CSVAE, CSVAESampler, DataWarning, InputError
from tests.helpers import PLAIN, SMALL, blobs


def test_rows_come_in_the_users_columns_units_and_types(fitted, table):
    frame, labels = table
    made, real = fitted.generate("fraud", 2000, seed=0), frame[labels == "fraud"]
    assert made.dtypes.equals(frame.dtypes)
    assert set(made["code"]) == {"007", "012", "100"}
    assert set(made["city"].dropna()) <= set(real["city"].dropna())
    assert made["amount"].between(frame["amount"].min(), frame["amount"].max()).all()
    assert made["amount"].median() == pytest.approx(real["amount"].median(), rel=0.25)
    assert made["score"].isna().mean() == pytest.approx(real["score"].isna().mean(), abs=0.06)
    assert (fitted.decide(made) == "fraud").mean() > 0.7
    assert made.merge(frame).shape[0] < 5


def test_a_seed_fixes_the_rows(fitted):
    assert fitted.generate("watch", 7, seed=1).equals(fitted.generate("watch", 7, seed=1))
    assert not fitted.generate("watch", 7, seed=1).equals(fitted.generate("watch", 7, seed=2))
    assert fitted.generate("watch", 0).shape == (0, 6)
    with pytest.raises(InputError, match="'nope', but the classes are"):
        fitted.generate("nope", 1)


def test_columns_that_vary_together_still_do():
    x, y = blobs(1000)
    x[:, 3] = x[:, 2] + 0.1 * x[:, 3]
    model = CSVAE(seed=0, **SMALL | {"epochs": 20})
    model.fit(x, y, verbose=0)
    assert model.generate(1, 1000, seed=0).corr().loc[2, 3] > 0.8


def test_a_table_of_text_alone_generates_only_seen_categories(table):
    frame, model = table[0][["city", "code"]], CSVAE(seed=0, **SMALL)
    model.fit(frame, table[1], verbose=0)
    made = model.generate("fraud", 500, seed=0)
    assert all(set(made[name].dropna()) <= set(frame[name].dropna()) for name in frame)


def test_the_sampler_balances_and_restores_the_containers(table):
    frame, labels = table[0].astype({"code": "category"}), pd.Series(table[1], name="label")
    X, y = CSVAESampler(random_state=0, **SMALL).fit_resample(frame, labels)
    assert X.dtypes.equals(frame.dtypes)
    assert X[:600].equals(frame)
    assert X["code"].notna().all()
    assert y.name == "label"
    assert y.value_counts().nunique() == 1


def test_the_sampler_works_in_a_pipeline_and_repeats_a_class_too_small_to_learn():
    x, y = blobs()
    pipeline = make_pipeline(CSVAESampler(random_state=0, **SMALL), LogisticRegression())
    assert pipeline.fit(x, y).score(x, y) > 0.8
    with pytest.warns(DataWarning, match="too few rows to learn from"):
        _, labels = CSVAESampler(random_state=0, **SMALL).fit_resample(
            x, (np.arange(400) < 2).astype(int)
        )
    assert np.bincount(labels).tolist() == [398, 398]


TINY = PLAIN | {"scaling": "rank", "members": 1, "epochs": 1}


@parametrize_with_checks([CSVAESampler(random_state=0, **TINY)])
def test_imbalanced_learns_own_checks(estimator, check):
    check(estimator)


def test_the_sampler_works_inside_balanced_bagging():
    bagging = BalancedBaggingClassifier(
        LogisticRegression(), n_estimators=2, sampler=CSVAESampler(**SMALL), random_state=0
    )
    assert bagging.fit(*blobs()).score(*blobs(seed=1)) > 0.8
