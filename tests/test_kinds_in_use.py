"""Codes, free text and dates, in generation, SMOTE, monitoring, reports and the command."""

import warnings
from dataclasses import replace

import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from imblearn.over_sampling import SMOTENC, BorderlineSMOTE, RandomOverSampler
from imblearn.under_sampling import RandomUnderSampler
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from csvae_core.chunks import Chunk
from csvae_core.rules import learn_rules
from csvae_core.rules.kinds import Lookup
from csvae_core.schema import Schema
from keras_csvae import CSVAE, SDAE, DataWarning, InputError, load_model, monitor
from keras_csvae.evaluation.baseline import BoostedTrees
from keras_csvae.layers.repair import _rank
from keras_csvae.models.leaks import warn_of_leaks
from keras_csvae.resampling import Generated, Smote, generated_table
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
    # Keeping the surest draws leans the share by whatever the model has made of blanks.
    assert made["coupon"].isna().mean() == pytest.approx(0.4, abs=0.1)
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


def test_generated_rows_join_real_ones(model):
    frame, y = orders()
    table, labels = generated_table(model, frame, y, {"fraud": 200})
    assert table.dtypes.equals(frame.dtypes)
    assert table["note"].notna().all()
    assert len(labels) == len(table) == len(frame) + 200
    rows = Chunk.of(frame, y).encode(model.schema, model.classes)
    assert Generated(model, 0.1)(rows, 0)[1].words.shape[1] == rows.words.shape[1]


@pytest.fixture(
    scope="module",
    params=[["amount", "country", "till", "placed"], [], ["country"]],
    ids=["mixed", "only codes", "no numbers"],
)
def adapted(request):
    frame, y = orders(1500, towns=60)
    frame, y, model = frame[["town", "note", *request.param]][12:], y[12:], SDAE(seed=0, **SMALL)
    model.adapt(frame, y)
    return model, Chunk.of(frame, y).encode(model.schema, model.classes)


@pytest.mark.parametrize(
    "sampler",
    [None, SMOTENC("auto"), BorderlineSMOTE(), RandomOverSampler(), RandomUnderSampler()],
    ids=lambda sampler: type(sampler).__name__,
)
def test_a_resampled_row_has_the_codes_words_and_dates_of_its_parent(adapted, sampler):
    model, rows = adapted
    if isinstance(sampler, BorderlineSMOTE):  # It needs classes that mix.
        rows = replace(rows, labels=np.roll(rows.labels, 700))
        rows = rows[np.random.default_rng(0).permutation(len(rows))]
    kept, new = Smote(model, sampler=sampler)(rows, 0)
    assert np.ptp(np.bincount(np.concatenate([rows[kept].labels, new.labels]))) == 0
    assert np.array_equal(new.labels, rows.labels[new.parents])
    assert len(set(new.parents)) > 100
    if isinstance(sampler, RandomUnderSampler):
        assert len(set(new.parents)) == len(new)
    made, parents = model.schema.decode(new), model.schema.decode(rows[new.parents])
    inherited = made.columns.difference(["amount", "country"])
    assert made[inherited].equals(parents[inherited])
    if sampler is None and "amount" in made:
        assert (made["amount"] != parents["amount"]).mean() > 0.8
        assert np.log(made["amount"]).corr(np.log(parents["amount"])) > 0.9


def later(rows=2000):
    frame, y = (part[12:] for part in orders(rows, seed=1))
    for name in ("placed", "shipped"):
        local = frame[name].dt.tz_localize(None) + pd.Timedelta(weeks=104)
        frame[name] = local.dt.tz_localize("Europe/Zurich")
    return frame, y


def test_later_dates_are_no_drift_but_earlier_ones_and_another_mix_are(model):
    frame, y = later()
    assert monitor(model, frame, y).alerts == []
    model.predict(frame, verbose=0)  # Any warning would fail the test.
    assert "'fraud' is" in " ".join(monitor(model, frame[y == "fraud"]).alerts)
    early = frame.assign(placed=frame["placed"] - pd.Timedelta(weeks=400))
    assert "out of range in column 'placed'" in monitor(model, early).alerts[0]


def test_new_codes_and_unknown_text_are_named(model):
    frame = later()[0].assign(town="elsewhere", note="ganz andere Worte")
    for name in ("town", "note"):
        expected = f"100% of the values are unseen in column '{name}'"
        assert expected in " ".join(monitor(model, frame).alerts)
        with pytest.warns(DataWarning, match=expected):
            model.predict(frame, verbose=0)


def test_text_whose_vocabulary_has_moved_is_named(model):
    frame = later()[0]
    frame["note"] = frame["note"].str.replace(r"thanks|quick|parcel|urgent", "neu", regex=True)
    assert "vocabulary of column 'note' has moved" in " ".join(monitor(model, frame).alerts)
    with pytest.warns(DataWarning, match="vocabulary of column 'note'"):
        model.predict(frame, verbose=0)


def test_sparse_codes_from_the_same_source_are_not_taken_for_new_ones():
    random = np.random.default_rng(0)
    first, second = (pd.DataFrame({"c": random.integers(4000, size=20_000)}) for _ in "12")
    schema = Schema.infer(first, {"c": "code"})
    schema.warn_if_broken(schema.encode(second))
    with pytest.warns(DataWarning, match="unseen in column 'c'"):
        schema.warn_if_broken(schema.encode(second + 2500))


def test_a_code_or_a_word_that_gives_the_label_away_is_named():
    frame, y = orders(3000, towns=300)
    is_fraud = np.random.default_rng(0).random(300)[frame["town"].str[1:].astype(int)] < 0.3

    def named(frame, labels):
        schema = Schema.infer(frame, labels=labels)
        with warnings.catch_warnings(record=True, action="always") as caught:
            warn_of_leaks(schema, schema.encode(frame, labels=labels.astype(int)))
        return " ".join(str(found.message) for found in caught)

    frame = frame[["town", "note", "coupon"]]
    assert not named(frame, y == "fraud")
    assert "Column 'town' alone" in named(frame, is_fraud)
    closed = frame.assign(note=frame["note"] + np.where(is_fraud, " chargeback", ""))
    assert "Column 'note' alone" in named(closed[["note", "coupon"]], is_fraud)


@pytest.mark.parametrize(("column", "least"), [("town", 0.75), ("note", 0.95), ("placed", 0.99)])
def test_the_baseline_reads_codes_words_and_the_calendar(column, least):
    (frame, y), (new, truth) = orders(3000, towns=300), orders(1000, towns=300, seed=1)
    with threadpool_limits(1):  # Threads only wait for each other on so few rows.
        risks = BoostedTrees().fit(frame[[column]], y == "fraud").predict_proba(new[[column]])
    assert roc_auc_score(truth == "fraud", risks[:, 1]) > least


def test_log_odds_ratios_name_what_marks_a_class(model):
    towns = model.log_odds_ratios("town").xs("value")["fraud"]
    assert np.mean((towns > 0) == (towns.index.str[1:].astype(int) % 3 == 0)) > 0.97
    tills = model.log_odds_ratios("till").xs("value")["fraud"]
    assert set(tills.index[tills > 0]) == set(fraud()["till"])
    note = model.log_odds_ratios("note")["fraud"]
    assert note["word", "urgent"] > 3 > -3 > note["word", "thanks"]
    assert note["pair", "gift card"] > 2
    assert abs(note["word", "door"]) < 0.2
    hours = model.log_odds_ratios("placed")["fraud"].xs("hour of the week")
    assert hours["Sunday 03:00"] > 3 > -3 > hours["Monday 10:00"]
    assert "Monday 03:00" not in hours
    with pytest.raises(InputError, match=r"of 'amount'.*'town'"):
        model.log_odds_ratios("amount")


def test_log_odds_ratios_of_two_classes_are_those_of_the_counts():
    random = np.random.default_rng(0)
    shop = random.integers(40, size=20_000)
    y, model = random.random(len(shop)) < np.where(shop < 20, 0.1, 0.5), SDAE(seed=0, **SMALL)
    model.adapt(pd.DataFrame({"shop": [f"S{n}" for n in shop]}), y)
    found = model.log_odds_ratios("shop").loc[("value", "S30")]
    assert found.tolist() == pytest.approx(np.log([3 / 7, 7 / 3]), abs=0.2)


@pytest.mark.parametrize(("step", "stretch"), [("D", "day"), ("h", "3 hours from")])
def test_log_odds_ratios_name_the_stretch_of_time_that_was_bad(step, stretch):
    steps = pd.to_timedelta(np.random.default_rng(0).integers(300, size=6000), step)
    at, bad = pd.Timestamp("2024-03-01") + steps, pd.Timestamp("2024-03-07")
    model = SDAE(seed=0, **SMALL)
    model.adapt(pd.DataFrame({"at": at}), (at == bad) | (np.arange(6000) % 20 == 0))
    assert model.log_odds_ratios("at").xs(stretch).iloc[:, 1].idxmax() == bad


def test_the_command_takes_the_kinds_and_describes_them_briefly(command, tmp_path):
    frame, y = orders(1500, towns=100)
    frame.assign(label=y)[["town", "country", "note", "label"]].to_csv(
        tmp_path / "t.csv", index=False
    )
    options = (tmp_path / "t.csv", "--target", "label", "--code", "country", "--text", "note")
    status, shown, _ = command("describe", *options)
    assert status == 0
    assert "'country': code" in shown
    assert len(shown) < 1500
    small = [f"--set={name}={value}" for name, value in SMALL.items()]
    status, _, said = command(
        "fit", *options, *small, "--time-limit=50", "-o", tmp_path / "m.keras"
    )
    assert "Columns: 2 code, 1 text." in said
    loaded = load_model(tmp_path / "m.keras")
    assert loaded.settings.time_limit == 50
    assert len(loaded.schema.describe().to_csv()) < 1000
    assert loaded.generate("fraud", 5).notna().all(axis=None)
