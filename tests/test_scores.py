"""The scores that are worked out here equal those of scikit-learn and imbalanced-learn."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from imblearn.metrics import geometric_mean_score
from sklearn import metrics

from keras_csvae.evaluation.scores import Outcomes


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=40)
@given(st.integers(0, 2**32 - 1), st.integers(2, 4), st.integers(4, 40))
def test_scores_equal_the_libraries(seed, classes, rows):
    random = np.random.default_rng(seed)
    labels = np.append([0, 1], random.integers(classes, size=rows - 2))
    counts = random.integers(3, size=(rows, classes)) + np.eye(classes)[0]  # With ties and zeros.
    probabilities = counts / counts.sum(axis=1, keepdims=True)
    answers = np.where(random.random(rows) < 0.6, labels, random.integers(classes + 1, size=rows))
    weights = np.append([1, 2], random.choice([0, 0.5, 1, 7], rows - 2))
    outcomes = Outcomes(labels, probabilities, answers, weights, np.zeros((rows, classes + 1)))

    given = {"sample_weight": weights, "labels": outcomes.present}
    macro = given | {"average": "macro", "zero_division": 0}
    precisions = [outcomes.ranking(metrics.average_precision_score, k) for k in outcomes.rare]
    pairs = [
        (outcomes.macro_f1(), metrics.f1_score(labels, answers, **macro)),
        (
            outcomes.f_beta(2),
            metrics.fbeta_score(labels, answers, beta=2, **macro | {"labels": outcomes.rare}),
        ),
        (outcomes.g_mean(), geometric_mean_score(labels, answers, **given)),
        (outcomes.average_precision(), np.mean(precisions)),
        (
            outcomes.log_loss(),
            metrics.log_loss(labels, probabilities, **given | {"labels": range(classes)}),
        ),
    ]
    np.testing.assert_allclose(*zip(*pairs, strict=True), atol=1e-12)
