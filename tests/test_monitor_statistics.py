"""The monitor's histograms, tests and repairs, without a model."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from csvae_core.columns import learn_column
from csvae_core.columns.drift import deviates
from keras_csvae.evaluation.monitoring.columns import Reference
from keras_csvae.evaluation.monitoring.repairs import mapped_back
from keras_csvae.evaluation.monitoring.shifts import Shift
from keras_csvae.models.histograms import Histogram, Strata
from keras_csvae.models.profile import _strata

SOURCES = {
    "smooth": lambda random, n: random.lognormal(size=n),
    "counts": lambda random, n: random.poisson(2, n),
    "sparse": lambda random, n: (random.random(n) < 0.02) * random.normal(size=n),
    "blanks": lambda random, n: np.where(random.random(n) < 0.3, np.nan, random.random(n)),
}


def one_stratum(rows):
    return Strata(np.zeros(rows, int), np.ones(rows), 1)


def histogram_of(values):
    return Histogram.of_numbers(np.float32(values), one_stratum(len(values)))


@pytest.mark.parametrize("table", [(0, 200, 500, 10_000), (9, 200, 20, 5000), (70, 100, 40, 100)])
def test_deviates_are_close_to_fishers_exact_test(table):
    count, rows, then, trained = table
    score = deviates(count, rows, then / trained, trained)
    side = "greater" if score > 0 else "less"
    exact = stats.fisher_exact([[count, rows - count], [then, trained - then]], side).pvalue
    assert abs(score) == pytest.approx(stats.norm.isf(exact), abs=0.25)


@pytest.mark.parametrize("source", [*SOURCES, "codes"])
@pytest.mark.parametrize(("trained", "rows"), [(300, 5000), (5000, 200)])
def test_p_values_are_not_too_small_on_rows_from_the_same_source(source, trained, rows):
    random, p_values = np.random.default_rng(0), []
    for _ in range(150):
        if source == "codes":
            then, now = (np.float32(random.integers(100, size=n)) for n in (trained, rows))
            histogram = Histogram.of_codes(then, one_stratum(trained))
        else:
            then, now = (np.float32(SOURCES[source](random, n)) for n in (trained, rows))
            histogram = histogram_of(then)
        p_values.append(np.exp(-Shift.of(histogram, now).surprise))
    assert np.mean(np.array(p_values) < 0.1) <= 0.1
    assert min(p_values) > 1e-4


def test_distance_is_that_of_kolmogorov_and_smirnov():
    random = np.random.default_rng(0)
    then, now = random.normal(size=5000), random.normal(0.5, size=2000)
    distance = Shift.of(histogram_of(then), np.float32(now)).distance
    assert distance == pytest.approx(stats.ks_2samp(then, now).statistic, abs=0.01)


@given(st.lists(st.floats(width=32) | st.integers(0, 3).map(float), min_size=1, max_size=80))
def test_a_saved_histogram_counts_its_own_rows_as_it_did(values):
    values = np.float32(values)
    saved = Histogram.from_config(json.loads(json.dumps(histogram_of(values).get_config())))
    np.testing.assert_allclose(saved.counts[0], saved.count(values))
    assert Shift.of(saved, values).surprise == 0


@given(st.integers(0, 1000), st.integers(30, 3000))
def test_no_point_of_a_histogram_is_one_rows_value(seed, rows):
    values = np.float32(np.random.default_rng(seed).lognormal(size=rows))
    assert np.isin(histogram_of(values).points, values).mean() < 0.1


@given(st.lists(st.integers(0, 60), min_size=2, max_size=12), st.integers(2, 8))
def test_a_stratum_has_twenty_rows_unless_it_is_the_only_one(counts, most):
    rows = np.bincount(_strata(np.array(counts), most), counts)
    assert len(rows) <= most
    assert len(rows) == 1 or rows.min() >= 20


def test_strata_mix_in_any_proportions():
    values = np.float32([0] * 90 + [1] * 10 + [1] * 100)
    histogram = Histogram.of_codes(values, Strata(np.repeat([0, 1], 100), np.ones(200), 2))
    mixed = histogram.mixed(np.array([0.9, 0.1]))
    np.testing.assert_allclose(mixed.shares, [0.81, 0.19, 0, 0])
    assert mixed.rows == pytest.approx(100 / (0.9**2 + 0.1**2))


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("change", [np.exp, np.zeros_like, lambda x: x * np.nan, lambda x: x])
def test_a_column_that_is_mapped_back_has_not_moved(source, change):
    random = np.random.default_rng(0)
    then, now = (pd.Series(SOURCES[source](random, 3000), name="a", dtype=float) for _ in "ab")
    reference = Reference(learn_column(then), {"values": histogram_of(then)}, 3000, 0.005)
    rows = mapped_back(reference.read(pd.Series(change(now))), random, None)
    assert not reference.read(pd.Series(rows.numeric[:, 0])).has_moved
    if change is np.exp and source == "smooth":
        assert stats.spearmanr(rows.numeric[:, 0], now).statistic > 0.99
