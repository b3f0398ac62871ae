"""Codes, free text and dates, in generation and in SMOTE."""

import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csvae_core.rules import learn_rules
from csvae_core.rules.kinds import Lookup
from csvae_core.schema import Schema
from keras_csvae import CSVAE, load_model
from keras_csvae.layers.repair import _rank
from tests.helpers import SMALL

WORDS = {
    "ok": ["thanks", "quick", "parcel", "lovely", "again", "fits", "well"],
    "fraud": ["urgent", "gift", "card", "abroad", "reroute", "now", "wire"],
}


def orders(rows=6000, towns=600, seed=0):
    """Fraud comes on weekend nights, in its own words, from a third of the towns and tills."""
    random = np.random.default_rng(seed)
    y = np.where(random.random(rows) < 0.3, "fraud", "ok")
    y[:12] = "test"
    is_fraud = y == "fraud"
    town = random.integers(towns, size=rows) // (1 + 2 * is_fraud) * (1 + 2 * is_fraud)
    till = random.integers(90, size=rows) // (1 + 2 * is_fraud) * (1 + 2 * is_fraud)
    weekday = np.where(is_fraud, random.integers(5, 7, rows), random.integers(5, size=rows))
    minutes = np.where(is_fraud, random.integers(180, 300, rows), random.integers(540, 1020, rows))
    days = pd.to_timedelta(7 * random.integers(60, size=rows) + weekday, "D")
    placed = pd.Timestamp("2023-01-02") + days + pd.to_timedelta(minutes, "min")
    shipped = placed.normalize() + pd.to_timedelta(24 * random.integers(1, 9, rows) + 11, "h")
    notes = [" ".join(random.choice(WORDS.get(c, WORDS["ok"]), random.integers(4, 8))) for c in y]
    frame = pd.DataFrame(
        {
            "amount": random.lognormal(3 + is_fraud, 1).round(2),
            "town": [f"T{n}" for n in town],
            "country": [f"C{n % 20}" for n in town],
            "people": 1000.0 + 7.5 * town,
            "till": 100 + 7 * till,
            "placed": placed.tz_localize("Europe/Zurich"),
            "shipped": shipped.tz_localize("Europe/Zurich"),
            "note": pd.Series(notes).mask(random.random(rows) < 0.2, "Leave at the door."),
            "coupon": pd.Series([f"K{n}" for n in random.integers(200, size=rows)]),
        }
    )
    frame["coupon"] = frame["coupon"].mask(random.random(rows) < 0.4).mask(y == "test", "SECRET")
    return frame, y


@pytest.fixture(scope="module")
def model():
    model = CSVAE(seed=0, **SMALL)
    model.fit(*orders(), verbose=0)
    kinds = model.schema.describe()["kind"]
    assert kinds[["town", "coupon", "note", "placed"]].tolist() == ["code", "code", "text", "date"]
    assert model.schema.describe()["code_slots"]["till"]
    return model


@pytest.fixture(scope="module")
def made(model):
    return model.generate("fraud", 1500, seed=0)


def fraud():
    frame, y = orders()
    return frame[y == "fraud"]


def test_codes_are_the_classs_own_and_keep_their_rules(made):
    real = fraud()
    assert made.dtypes.equals(real.dtypes)
    for name in ("town", "till", "coupon"):
        assert set(made[name].dropna()) <= set(real[name])
        assert made[name].nunique() > 0.8 * real[name].nunique()
    assert made["coupon"].isna().mean() == pytest.approx(0.4, abs=0.06)
    towns = real.drop_duplicates("town").set_index("town")
    for name in ("country", "people"):
        assert (made[name] == made["town"].map(towns[name])).all()


def test_dates_keep_their_local_hours_and_weekdays_and_their_order(made):
    assert made["placed"].dt.day_of_week.isin([5, 6]).mean() > 0.99
    assert made["placed"].dt.hour.isin([3, 4]).mean() > 0.97  # float32 blurs two minutes.
    assert made["placed"].dt.month.nunique() == 12
    assert (made["shipped"].dt.hour == 11).mean() > 0.98
    assert (made["shipped"] - made["placed"]).dt.days.between(0, 8).all()


def test_text_is_a_known_cell_or_the_classs_words(made):
    is_known = made["note"] == "Leave at the door."
    assert is_known.mean() == pytest.approx(0.2, abs=0.08)
    words = made["note"][~is_known].str.split()
    assert set(words.explode()) == set(WORDS["fraud"])
    assert set(words.str.len()) == {4, 5, 6, 7}


def test_a_small_class_has_the_decks_of_all_rows(model):
    assert (model.generate("test", 300, seed=0)["coupon"] == "SECRET").mean() < 0.2


def test_the_decks_are_saved(model, made, tmp_path):
    model.save(tmp_path / "m.keras")
    assert load_model(tmp_path / "m.keras").generate("fraud", 1500, seed=0).equals(made)


def test_a_rule_is_found_for_thousands_of_codes_that_a_sample_has_few_rows_of():
    town = np.arange(40_000) % 8000
    frame = pd.DataFrame({"town": [f"T{n}" for n in town], "people": 0.5 + town * 7919 % 8000})
    schema = Schema.infer(frame)
    sample = schema.encode(frame.sample(12_000, random_state=0))
    [rule] = learn_rules(sample, schema)
    assert isinstance(rule, Lookup)
    assert len(rule.levels) == len(np.unique(sample.codes))


@given(st.integers(0, 2100))
def test_a_rank_is_that_of_searchsorted(count):
    edges, x = np.arange(count, dtype="f") * 2, np.arange(-1, 2 * count + 2, dtype="f")[:, None]
    found = keras.ops.convert_to_numpy(_rank(keras.ops.convert_to_tensor(x), edges))
    assert np.array_equal(found, edges.searchsorted(x))
