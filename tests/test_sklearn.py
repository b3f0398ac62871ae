import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from keras_csvae import CSVAEClassifier, SMOTESDAEClassifier
from tests.helpers import COSTS, PLAIN, SMALL, blobs

_NOT_REPEATS = "A weighted row sits in one batch and fold; its repeats would spread over several."
_UNDONE = "class_weight leans the training only; calibration takes the lean out again."
EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": _NOT_REPEATS,
    "check_sample_weight_equivalence_on_sparse_data": _NOT_REPEATS,
    "check_class_weight_classifiers": _UNDONE,
}
# "equal" costs, because the checks expect `predict` to be the most probable class.
TINY = {
    "members": 1,
    "encoder": (8,),
    "waves": 0,
    "epochs": 12,
    "learning_rate": 0.05,
    "noise": 0.0,
    "dropout": 0.0,
    "input_dropout": 0.0,
}


@parametrize_with_checks(
    [
        CSVAEClassifier("equal", **TINY),
        SMOTESDAEClassifier("equal", pretrain_epochs=0, **PLAIN | TINY),
    ],
    expected_failed_checks=lambda estimator: EXCEPTIONS,
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_clone_and_pickle_keep_everything(table):
    frame, labels = table
    classifier = CSVAEClassifier(COSTS, random_state=0, **SMALL).fit(frame, labels)
    assert classifier.feature_names_in_.tolist() == frame.columns.tolist()
    assert (classifier.predict(frame) == COSTS.decide(classifier.predict_proba(frame))).all()
    for copy in (pickle.loads(pickle.dumps(classifier)), clone(classifier).fit(frame, labels)):
        np.testing.assert_array_equal(
            copy.predict_proba(frame[frame.columns[::-1]]), classifier.predict_proba(frame)
        )


def test_it_runs_in_a_pipeline_under_a_grid_search():
    pipeline = make_pipeline(StandardScaler(), CSVAEClassifier(random_state=0, **SMALL))
    search = GridSearchCV(
        pipeline, {"csvaeclassifier__psi": [0.0, 1.0]}, cv=2, scoring="roc_auc"
    ).fit(*blobs())
    assert search.best_params_ == {"csvaeclassifier__psi": 1.0}
    assert search.best_score_ == pytest.approx(0.92, abs=0.05)
