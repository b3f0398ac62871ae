"""Copies of a row stay on one side of every split, and rows that match by chance do not."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier

from csvae_core.copies import originals_in
from csvae_core.families import related_rows
from csvae_core.tables.rows import Rows
from keras_csvae import CSVAE, DataWarning, InputError, LabelledFile, cross_validate
from keras_csvae.engine.augmentation import has_near_copies
from keras_csvae.evaluation.splits import Experiment
from keras_csvae.models import fitting
from tests.helpers import SMALL, blobs

pytestmark = pytest.mark.filterwarnings("ignore::keras_csvae.DataWarning")
SEEDS = st.integers(0, 1000)


def noise(rows=400, columns=8, seed=0, share=0.1):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, columns))).add_prefix("x")
    return frame, (random.random(rows) < share).astype(int)


def repeated(y, how, seed=0):
    """Each row's original, in a shuffled table of copies."""
    random = np.random.default_rng(seed)
    times = {
        "evenly": 4,
        "by a join": random.integers(1, 7, len(y)),
        "by oversampling": np.where(y == 1, 9, 1),
    }[how]
    return random.permutation(np.repeat(np.arange(len(y)), times))


WAYS = st.sampled_from(["evenly", "by a join", "by oversampling"])


def trained(x, y=None, **options):
    model = CSVAE(seed=0, **SMALL)
    model.fit(x, y, verbose=0, **options)
    return model


@given(SEEDS, WAYS, st.integers(1, 6), st.sampled_from([None, "counted", "text", "scattered"]))
def test_copies_are_found_whatever_their_ids(seed, how, columns, ids):
    x, y = noise(200, columns, seed)
    rows = repeated(y, how, seed)
    frame, count = x.iloc[rows], np.arange(len(rows))
    if ids:
        kinds = {"counted": count, "text": [f"r{n}" for n in count], "scattered": count**2 + 10**6}
        frame = frame.assign(key=kinds[ids])
    originals = originals_in(frame, y[rows])
    np.testing.assert_array_equal(pd.factorize(originals)[0], pd.factorize(rows)[0])


@given(SEEDS, st.integers(1, 7), st.integers(2, 3))
def test_rows_that_match_by_chance_are_different_rows(seed, columns, values):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.integers(values, size=(20 * values**columns + 500, columns)))
    labels = random.random(len(frame)) < 0.1 + 0.2 * frame[0]
    assert len(np.unique(originals_in(frame, labels.to_numpy()))) == len(frame)


@pytest.mark.parametrize(("towns", "risk"), [(50, 0.5), (200, 0.5), (200, 0.9)])
def test_cases_that_share_a_town_and_all_that_follows_from_it_are_different_rows(towns, risk):
    random = np.random.default_rng(0)
    town = random.integers(towns, size=3000)
    frame = pd.DataFrame({"town": town, "postcode": town * 7, "country": town // 10})
    labels = random.random(3000) < np.where(town % 10 == 0, risk, 0.005)
    assert len(np.unique(originals_in(frame, labels))) == 3000


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("cents", [1, 100])
def test_an_amount_that_never_repeats_is_no_id(as_text, cents):
    random = np.random.default_rng(0)
    shop = random.integers(100, size=600)
    amount = random.choice(10**6, 600, replace=False) / cents
    frame = pd.DataFrame({"shop": shop, "city": shop // 2, "sector": shop % 30, "amount": amount})
    frame = frame.astype({"amount": int}) if cents == 1 else frame
    originals = originals_in(frame.astype(str) if as_text else frame, shop < 10)
    assert len(np.unique(originals)) == 600


@pytest.mark.parametrize("calibrate", [False, True])
def test_copies_count_in_a_columns_rates_but_not_towards_five_rows(calibrate):
    x, y = noise(200)
    x = x.assign(mail=[f"{n}@example.org" for n in range(200)], gaps=x["x0"].mask(x.index < 40))
    rows = np.repeat(np.arange(200), np.where(x.index < 40, 12, 5))
    model = CSVAE(calibrate=calibrate, **SMALL)
    model.adapt(x.iloc[rows], y[rows])
    found = model.schema.describe()
    assert found.loc["mail", "kind"] == "ignore"
    assert found.loc["gaps", "blank_rate"] == pytest.approx(480 / 1280)


def test_a_table_of_merchants_and_what_follows_from_them_keeps_its_rows_and_columns():
    shop = pd.Series(np.random.default_rng(0).integers(100, size=3000))
    frame = pd.DataFrame({"shop": shop.map("s{}".format), "city": (shop // 2).map("c{}".format)})
    model = CSVAE(**SMALL)
    model.adapt(frame.assign(floors=shop % 7), shop < 10)
    assert (model.record.rows, len(model.schema.used)) == (3000, 3)


def joined(x, rows, added):
    random = np.random.default_rng(0)
    children = {
        "time": pd.Timestamp("2024") + pd.to_timedelta(random.permutation(len(rows)), "s"),
        "item": random.choice(list("abcdef"), len(rows)),
        "line": pd.Series(rows).groupby(rows).cumcount().to_numpy(),
    }
    return x.iloc[rows].assign(**{name: children[name] for name in added})


@given(SEEDS, st.sets(st.sampled_from(["time", "item", "line"]), min_size=1))
def test_no_split_parts_the_rows_that_a_join_made_from_one(seed, added):
    x, y = noise(200, seed=seed)
    rows = repeated(y, "by a join", seed)
    for split in Experiment(joined(x, rows, sorted(added)), y[rows]).splits(3):
        assert not set(rows[split.train]) & set(rows[split.test])


def coarse(seed, rows=300):
    random = np.random.default_rng(seed)
    return pd.DataFrame(random.integers(4, size=(rows, 9))), (random.random(rows) < 0.2).astype(int)


@given(SEEDS, st.sets(st.sampled_from(["time", "item", "line"]), min_size=1))
def test_a_join_of_coarse_columns_is_found_and_the_plain_table_is_left_alone(seed, added):
    x, y = coarse(seed)
    rows = repeated(y, "evenly", seed)
    firsts = related_rows(joined(x, rows, sorted(added)), y[rows])
    assert (pd.Series(firsts).groupby(rows).nunique() == 1).mean() > 0.95
    plain = joined(x, np.arange(300), sorted(added))
    assert len(np.unique(related_rows(plain, y))) > 295


@pytest.mark.parametrize("shops", [20, 100])
def test_a_shops_cases_are_no_family_though_it_decides_their_label(shops):
    random = np.random.default_rng(0)
    shop, amount = random.integers(shops, size=800), random.random(800)
    described = pd.DataFrame(random.integers(4, size=(20, 6))[shop % 20])
    for cells, labels in ((pd.get_dummies(shop), shop < shops / 5), (described, shop % 20 < 4)):
        firsts = related_rows(cells.assign(amount=amount), labels.astype(int))
        assert len(np.unique(firsts)) == 800


def test_cases_of_a_few_products_or_of_a_coarse_reading_are_different_rows():
    random = np.random.default_rng(0)
    product, reading = random.integers(20, size=2000), random.normal(37, 1.5, 2000).round(1)
    for cells, labels in ((random.random((20, 2))[product], product < 3), (reading, reading > 39)):
        assert len(np.unique(originals_in(pd.DataFrame(cells), labels))) == 2000


def test_many_copies_are_announced_and_can_be_declared_separate_cases():
    x, y = noise()
    rows = repeated(y, "evenly")
    with pytest.warns(DataWarning, match="1,200 rows are copies.*find_copies=False"):
        trained(x.iloc[rows], y[rows])
    model = CSVAE(find_copies=False, **SMALL)
    model.adapt(x.iloc[rows], y[rows])
    assert model.record.rows == 1600


def test_a_default_row_is_not_copies_but_a_rare_row_copied_as_often_is():
    x, y = noise(1000)
    x.iloc[:300], y[:300], x.iloc[300:360], y[300:360] = 0.0, 0, 1.0, 1
    originals = originals_in(x, y)
    assert len(np.unique(originals[:300])) == 300
    assert len(np.unique(originals[300:360])) == 1


def test_a_coarse_table_repeated_whole_keeps_its_own_number_of_rows():
    random = np.random.default_rng(0)
    x, y = random.integers(3, size=(500, 4)), random.integers(2, size=500)
    rows = repeated(y, "evenly")
    assert len(np.unique(originals_in(pd.DataFrame(x[rows]), y[rows]))) == 500


@given(SEEDS, WAYS, st.sampled_from(["folds", "splitter", "groups", "times"]))
def test_no_outer_split_trains_on_a_copy_of_a_row_that_it_tests(seed, how, kind):
    x, y = noise(120, 3, seed, share=0.3)
    rows = repeated(y, how, seed)
    extra = {kind: np.arange(len(rows)) // 10} if kind in ("groups", "times") else {}
    cv = KFold(4) if kind == "splitter" else 4
    splits = Experiment(x.iloc[rows], y[rows], **extra).splits(cv, seed=seed)
    for split in splits:
        assert not set(rows[split.train]) & set(rows[split.test])
        assert kind != "folds" or len(split.train) + len(split.test) == len(rows)


@pytest.mark.parametrize("how", ["evenly", "by a join", "by oversampling"])
def test_repeating_rows_does_not_improve_a_report_on_noise(how):
    x, y = noise(share=0.3)
    rows = repeated(y, how)
    report = cross_validate(KNeighborsClassifier(1), x.iloc[rows], y[rows], baseline=False)
    found = report.summary.iloc[0]
    assert found["auc"] < 0.57
    assert found["cost_low"] < 0.5 < found["cost_high"]


def test_a_fit_on_a_join_of_noise_claims_no_skill():
    x, y = noise()
    rows = repeated(y, "evenly")
    model = CSVAE(seed=0, members=4, epochs=20)
    model.fit(joined(x, rows, ["time", "item"]), y[rows], verbose=0)
    assert model.training_summary["oof_log_loss"] > 0.9 * log_loss(y, [y.mean()] * 400)


def test_a_fit_on_copies_of_noise_claims_what_fresh_rows_score():
    (x, y), (fresh, truth) = noise(), noise(4000, seed=1)
    rows = repeated(y, "by a join")
    model = CSVAE(seed=0, members=4, epochs=40)
    model.fit(x.iloc[rows].assign(id=range(len(rows))), y[rows], verbose=0)
    summary = model.training_summary
    assert (summary["rows"], summary["copies"]) == (len(rows), len(rows) - 400)
    assert summary["oof_log_loss"] == pytest.approx(
        log_loss(y[rows], [y[rows].mean()] * len(rows)), abs=0.02
    )
    assert log_loss(truth, model.predict(fresh)) == pytest.approx(0.33, abs=0.02)


def test_three_yes_no_columns_are_learned_and_calibrated():
    random = np.random.default_rng(0)
    x = random.integers(2, size=(5000, 3))
    risk = np.where(x.sum(axis=1) % 2, 0.4, 0.05)
    model = trained(x, random.random(5000) < risk, epochs=10)
    assert model.training_summary["copies"] == 0
    np.testing.assert_allclose(model.predict(x)[:, 1], risk, atol=0.06)


def test_a_repeated_table_with_repeated_ids_gives_the_plain_model(table):
    frame, labels = table[0].assign(id=range(600)), table[1]
    rows = np.tile(np.arange(600), 3)
    again = trained(frame.iloc[rows], labels[rows])
    np.testing.assert_allclose(
        again.predict(frame), trained(frame, labels).predict(frame), atol=1e-4
    )


def test_copies_are_merged_across_the_blocks_of_a_large_file(tmp_path, monkeypatch):
    monkeypatch.setattr("keras_csvae.engine.data.STREAM_CELLS_IN_MEMORY", 1000)
    monkeypatch.setattr("keras_csvae.engine.data.BLOCK_ROWS", 500)
    x, y = noise()
    rows = repeated(y, "by a join")
    x.iloc[rows].assign(label=y[rows]).to_parquet(tmp_path / "t.parquet", index=False)
    model = CSVAE(seed=0, **SMALL)
    source = fitting.read_source(model, LabelledFile(tmp_path / "t.parquet", "label"), None)
    blocks = fitting.adapt(model, source)
    kept = Rows.join([blocks[index] for index in range(len(blocks))])
    assert blocks.whole is None and len(blocks) > 2
    order, wanted = np.argsort(kept.numeric[:, 0]), np.argsort(x["x0"].to_numpy())
    np.testing.assert_array_equal(kept.weights[order], np.bincount(rows)[wanted])


@pytest.mark.parametrize("grouped", [False, True])
def test_validation_split_keeps_copies_apart_from_training(grouped):
    x, y = noise()
    rows = repeated(y, "by a join")
    groups = np.arange(len(rows)) % 50 if grouped else None
    kept, held = fitting.split_off(CSVAE(), x.iloc[rows], y[rows], None, groups, 0.2)
    assert len(kept) > 100 and len(held) > 100
    assert not set(kept.frame.index) & set(held.frame.index)


def test_a_repeating_or_rebalancing_dataset_gives_the_plain_model():
    x, y = blobs()
    rows = tf.data.Dataset.from_tensor_slices((x, y))
    by_class = [tf.data.Dataset.from_tensor_slices((x[y == k], y[y == k])) for k in (0, 1)]
    even = tf.data.Dataset.sample_from_datasets([own.repeat() for own in by_class], seed=0)
    plain = trained(rows.batch(64)).predict(x)
    for dataset in (rows.repeat(3).shuffle(500, seed=0), even.take(1500)):
        np.testing.assert_allclose(trained(dataset.batch(64)).predict(x), plain, atol=1e-4)


def test_an_augmenting_dataset_is_refused_with_the_remedy():
    x, y = blobs()
    random = np.random.default_rng(0)

    class Noisy(keras.utils.PyDataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return x[index::4] + random.normal(size=(100, 4)), y[index::4]

    with pytest.raises(InputError, match=r"other rows each time.*noise"):
        trained(Noisy())
    rows = tf.data.Dataset.from_tensor_slices((x, y)).repeat(3).batch(64)
    with pytest.raises(InputError, match="other rows each time"):
        trained(rows.map(lambda x, y: (x + tf.random.normal(tf.shape(x), seed=1), y)))
    passes = ((x + random.normal(0, 0.05, x.shape), y) for _ in range(3))
    with pytest.raises(InputError, match=r"altered copies.*groups="):
        trained(passes)


@settings(max_examples=15)
@given(SEEDS, st.integers(1, 10), st.sampled_from([0.0, 10.0]))
def test_independent_rows_are_not_taken_for_altered_copies(seed, columns, gap):
    x, y = noise(500, columns, seed, share=0.3)
    cells = (x.to_numpy() + gap * y[:, None]).astype(np.float32)
    assert not has_near_copies(Rows.of(cells, np.empty((500, 0), np.int32), labels=y))


def test_a_join_of_four_coarse_columns_is_found_but_not_merchants_with_their_attributes():
    random = np.random.default_rng(0)
    parents = pd.DataFrame(random.integers([10, 12, 8, 20], size=(400, 4)), columns=list("abcd"))
    labels, rows = (random.random(400) < 0.2).astype(int), np.repeat(range(400), 5)
    joined = parents.iloc[rows].assign(price=random.random(len(rows)))
    assert len(np.unique(related_rows(joined, labels[rows]))) < 440
    merchants = joined.assign(a=rows)
    assert len(np.unique(related_rows(merchants, labels[rows]))) == len(rows)
