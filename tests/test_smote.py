"""The shortcuts that keep SMOTE-SDAE quick on large tables."""

import numpy as np
import pandas as pd
import pytest
from imblearn.metrics.pairwise import ValueDifferenceMetric
from sklearn.metrics import pairwise_distances

from csvae_core.chunks import Chunk
from keras_csvae import SDAE, CSVAEClassifier, SMOTESDAEClassifier, resampling
from tests.helpers import blobs, job_of


def adapted(model, x, y):
    model.adapt(x, y)
    return Chunk.of(x, y).encode(model.schema, model.classes)


@pytest.mark.parametrize("rate", [0.004, 1, None])
def test_regions_share_out_the_new_rows_and_keep_them_near_their_parents(monkeypatch, rate):
    model, (x, y) = SDAE(seed=0), blobs(3000)
    rows = adapted(model, x, y)

    def made():
        new = resampling.Smote(model, rate)(rows, 0)[1]
        assert (new.labels == 1).all()
        assert (rows.labels[new.parents] == 1).all()
        return np.linalg.norm(new.numeric - rows.numeric[new.parents], axis=1)

    exact = made()
    monkeypatch.setattr(resampling, "_SEARCHED_ROWS", 200)
    rough = made()
    assert len(rough) == len(exact) > 0
    assert not np.array_equal(rough, exact)
    assert len(exact) < 100 or rough.mean() < 1.2 * exact.mean()


def test_the_papers_preset_searches_the_whole_class(monkeypatch):
    model = SDAE.paper(seed=0)
    rows = adapted(model, *blobs())
    exact = resampling.Smote(model)(rows, 0)[1]
    monkeypatch.setattr(resampling, "_SEARCHED_ROWS", 20)
    np.testing.assert_array_equal(resampling.Smote(model)(rows, 0)[1].numeric, exact.numeric)


def test_categories_alone_are_as_far_apart_as_the_value_difference_metric_says():
    random = np.random.default_rng(0)
    codes, y = random.integers([2, 3, 7], size=(300, 3)), random.integers(4, size=300)
    model = SDAE(seed=0)
    rows = adapted(model, pd.DataFrame(np.array(list("abcdefg"))[codes]), y)
    points = resampling._Space(rows[y == 2], model.scaler).class_profiles(rows)
    wanted = ValueDifferenceMetric(k=2, r=2).fit(codes, y).pairwise(codes[y == 2])
    np.testing.assert_allclose(pairwise_distances(points) ** 2, wanted, atol=1e-9)


def test_made_rows_draw_no_more_of_a_large_majority():
    x, y = blobs(20_000, share=0.05)
    plain, smoted = (
        job_of(kind(random_state=0), x, y) for kind in (CSVAEClassifier, SMOTESDAEClassifier)
    )
    assert plain.feed.steps < smoted.feed.steps < 1.3 * plain.feed.steps
    np.testing.assert_allclose(smoted.feed.class_shares[1], 2 * y.mean() / (1 + y.mean()), 0.02)
