"""Codes and free text: what is learned, and that no row's label reaches its own features."""

from dataclasses import replace

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from csvae_core.columns.categories import UNSEEN
from csvae_core.columns.texts import FIRST_WORD
from csvae_core.errors import InputError
from csvae_core.schema import Schema
from keras_csvae import CSVAE, SDAE, CSVAEClassifier, load_model
from keras_csvae.engine.feed import STATISTICS
from keras_csvae.models import fitting
from keras_csvae.models.evidence import log_odds_ratios
from keras_csvae.models.from_labels import learn_from_labels
from keras_csvae.models.out_of_fold import learn_tables
from tests.business import events, notes, shops
from tests.helpers import SMALL, job_of


def everything(rows=1500, seed=0):
    parts = shops(rows, 60, seed=seed), notes(rows, seed), events(rows, days=60, seed=seed)
    frame = parts[0][0].assign(note=parts[1][0]["note"], when=parts[2][0]["when"])
    return frame, sum(labels for _, labels in parts).clip(0, 2)


def fit(x, y, model=CSVAE, **settings):
    fitted = model(seed=0, **SMALL | settings)
    fitted.fit(x, y, verbose=0)
    return fitted


def auc(model, x, y):
    return roc_auc_score(y, model.predict(x, verbose=0)[:, 1])


@pytest.fixture(scope="module")
def mixed():
    return fit(*everything())


@pytest.mark.parametrize("model", [CSVAE, SDAE])
@pytest.mark.parametrize(("table", "least"), [(shops, 0.76), (notes, 0.88)])
def test_both_models_learn_from_codes_and_from_pairs_of_words(model, table, least):
    assert auc(fit(*table(), model), *table(seed=1)) > least


def test_whole_numbers_that_act_as_codes_are_learned_and_a_quantity_stays_plain():
    def numbered(seed):
        x, y = shops(seed=seed)
        return x.assign(
            shop=x["shop"].str[1:].astype(int), amount=(20 * x["amount"]).round() + 30 * y
        ), y

    model = fit(*numbered(0))
    assert [bool(column.code_slots) for column in model.schema.numeric] == [True, False]
    x, y = numbered(1)
    assert auc(model, x.assign(amount=15), y) > 0.72


@pytest.mark.parametrize("settings", [{}, {"calibrate": False, "alpha": 1}, {"solver": "lbfgs"}])
def test_codes_that_say_nothing_do_not_make_a_model_sure(settings):
    x, y = shops(3000, 400, spread=0)
    model = fit(pd.concat([x] * 3, ignore_index=True), np.tile(y, 3), **settings)
    x, y = shops(3000, 400, spread=0, seed=1)
    assert log_loss(y, model.predict(x, verbose=0)) < 1.02 * log_loss(y, np.full(len(y), y.mean()))


def test_no_label_reaches_its_own_row_or_a_member_that_holds_it_out():
    x, y = everything()
    model = CSVAE(seed=0, **SMALL)
    blocks = fitting.adapt(model, fitting.read_source(model, x, y))
    folds, rows = fitting.deal_folds(model, blocks), blocks.whole
    own = folds.of(rows, folds.draws[0])
    folds.of = lambda *_: own  # A row's fold would move with its label.

    def statistics(labels):
        blocks.whole = replace(rows, labels=labels)
        return learn_tables(model.scaler, blocks, folds).of_training_rows(rows, own)

    before = statistics(rows.labels)
    after = statistics(np.where(own == 0, (rows.labels + 1) % 3, rows.labels))
    np.testing.assert_allclose(after[own != 0, 0], before[own != 0, 0], atol=1e-6)
    np.testing.assert_allclose(after[own == 0, 1], before[own == 0, 1], atol=1e-6)
    assert np.abs(after - before)[own == 2, 1].max() > 0.1


def test_the_graph_looks_up_what_the_held_out_rows_were_given():
    x, y = everything()
    job = job_of(CSVAEClassifier(random_state=0, **SMALL), x, y)
    scaler, rows = job.model.scaler, job.model.schema.encode(everything(200, seed=1)[0])
    found = np.asarray(scaler.statistics.look_up(scaler.addresses(rows.inputs())))
    for member in range(2):
        given = job.feed.unseen_inputs(rows, member)[STATISTICS]
        np.testing.assert_allclose(found[member], given, atol=1e-5)
    assert np.abs(found[0] - found[1]).max() > 0.1


def test_ratios_shrink_to_nothing_only_where_values_differ_by_chance():
    random = np.random.default_rng(0)
    rates = {"chance": np.full(500, 0.2), "real": random.beta(1, 4, 500)}
    positive = {name: random.binomial(30, rate) for name, rate in rates.items()}
    ratios = {n: log_odds_ratios(np.column_stack([30 - k, k]))[:, 1] for n, k in positive.items()}
    assert ratios["chance"].std() < 0.1 and ratios["real"].std() > 0.7


def test_a_model_with_every_kind_is_saved_and_cloned_whole(mixed, tmp_path):
    x, _ = everything(300, seed=1)
    mixed.save(tmp_path / "m.keras")
    mixed.save_weights(tmp_path / "m.weights.h5")
    clone = keras.models.clone_model(mixed)
    clone.load_weights(tmp_path / "m.weights.h5")
    for model in (load_model(tmp_path / "m.keras"), clone):
        np.testing.assert_array_equal(model.predict(x, verbose=0), mixed.predict(x, verbose=0))


def test_an_answer_depends_on_neither_the_batch_nor_the_case_of_the_words(mixed):
    x, _ = everything(100, seed=1)
    whole = mixed.predict(x, verbose=0)
    np.testing.assert_allclose(mixed.predict(x[:1], verbose=0), whole[:1], atol=1e-6)
    shouted = x.assign(note=x["note"].str.upper().str.replace(" ", " - "))
    np.testing.assert_allclose(mixed.predict(shouted, verbose=0), whole, atol=1e-6)


def test_a_small_second_fit_keeps_the_statistics_of_the_first():
    model, (x, y) = fit(*shops()), shops(seed=1)
    model.fit(x[:300], y[:300], verbose=0)
    assert auc(model, x[300:], y[300:]) > 0.75


def test_a_refused_fit_or_load_leaves_the_model_as_it_was(tmp_path):
    x, y = events(1500, days=60)
    model, swapped = fit(x, y), fit(x[["amount", "when"]], y)
    before = model.predict(x, verbose=0)
    with pytest.raises(InputError, match="class weights"):
        model.fit(x, 1 - y, class_weight={7: 2})
    swapped.save_weights(tmp_path / "m.weights.h5")
    with pytest.raises(ValueError, match="order of columns"):
        model.load_weights(tmp_path / "m.weights.h5")
    np.testing.assert_array_equal(model.predict(x, verbose=0), before)


def test_a_members_thresholds_and_gates_owe_nothing_to_the_rows_it_holds_out():
    x = np.random.default_rng(0).normal(size=(1500, 40)).astype("f")
    y, learned = (x[:, 0] > 0.5).astype(int), []
    for is_scrambled in (False, True):
        model = CSVAE(seed=0, **SMALL)
        blocks = fitting.adapt(model, fitting.read_source(model, x, y))
        folds = fitting.deal_folds(model, blocks)
        if is_scrambled:
            held_out = folds.held_out[0]
            folds.sample.labels[held_out] = folds.sample.numeric[held_out, 1] > 0
        learn_from_labels(model, blocks, folds)
        learned.append(
            [model.encoder.thresholds.values.numpy(), model.encoder.embedding.gate.numpy()]
        )
    for plain, scrambled in zip(*learned, strict=True):
        np.testing.assert_allclose(plain[0], scrambled[0], atol=1e-5)
    assert not np.allclose(learned[0][1][1], learned[1][1][1])  # The other member's gates.


def test_which_words_a_sample_keeps_says_nothing_of_labels_that_are_noise():
    random = np.random.default_rng(0)
    words, y = random.integers(12_000, size=(60_000, 3)), random.random(60_000) < 0.03
    x = pd.DataFrame({"note": [f"w{a} w{b} w{c}" for a, b, c in words]})
    sampled = y | (np.arange(len(y)) % 4 == 0)
    weights = np.where(y, 1.0, 4)[sampled]
    schema = Schema.infer(x[sampled], rows=len(y), labels=y[sampled], weights=weights, whole=[x])
    known = (schema.encode(x).words >= FIRST_WORD).sum(axis=1)
    assert roc_auc_score(y, known) == pytest.approx(0.5, abs=0.025)


def test_single_batches_are_given_no_label_of_their_own():
    x, y = shops(1200, 200, spread=0.7)
    model = CSVAE(seed=0, **SMALL)
    model.adapt(x, y)
    losses = [model.train_on_batch(x, y, return_dict=True)["classification"] for _ in range(25)]
    # With its own label in a shop's six rows, a row would be far easier than a fresh one.
    assert losses[-1] > 0.95 * log_loss(y, np.full(len(y), y.mean()))


def test_codes_are_counted_in_the_whole_table_and_not_in_its_sample():
    common, rare = np.repeat(np.arange(2000), 5), np.arange(5000, 6000)
    cells = np.random.default_rng(0).permutation(np.concatenate([common, rare, [7000] * 5]))
    frame = pd.DataFrame({"user": [f"u{n}" for n in cells], "n": np.linspace(0, 1, len(cells))})
    frame.loc[cells == 7000, "n"] = 0.5  # One row, five times.
    schema = Schema.infer(frame[:1500], rows=len(frame), whole=[frame])
    assert len(schema.categorical[0].categories) == 2000
    np.testing.assert_array_equal(schema.encode(frame).codes[:, 0] == UNSEEN, cells >= 5000)


def test_negatives_that_were_thinned_and_weighted_up_do_not_make_noise_look_like_skill():
    random = np.random.default_rng(0)
    y = random.random(40_000) < 0.03
    x = pd.DataFrame({"user": [f"u{n}" for n in random.integers(2000, size=len(y))]})
    x["amount"], kept = random.normal(size=len(y)), y | (random.random(len(y)) < 0.2)
    model = CSVAE(seed=0, **SMALL)
    model.fit(x[kept], y[kept], sample_weight=np.where(y, 1, 5)[kept], verbose=0)
    assert not model.training_summary["beats_constant"]


def test_only_words_of_five_rows_are_kept():
    x, y = notes(300)
    x.loc[:3, "note"] += " Abernathy abernathy"
    x.loc[10:14, "note"] += " Ünïque"
    [column] = Schema.infer(x.astype({"note": "category"}), labels=y).categorical
    assert column.kind == "text" and "abernathy" not in column.words and "ünïque" in column.words
