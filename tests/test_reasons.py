"""Reasons add up, follow exact Shapley values, and are the same from a model and from its file."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit, softmax

from csvae_core import reasons
from csvae_core.reasons import sampled_contributions
from csvae_core.reference import reference_rows
from csvae_core.tables.rows import Rows
from keras_csvae import CSVAE, SDAE, InputError, Scorer, export, load_model
from tests.business import notes, shops
from tests.helpers import ROOT, SMALL, mixed_table


def exact_shapley(log_odds, x, reference):
    """By the definition: each column's mean step over all the sets of columns before it."""
    count, values = x.shape[1], np.zeros(x.shape)
    pairs = x.iloc[np.repeat(range(len(x)), len(reference))].reset_index(drop=True)
    others = pd.concat([reference] * len(x), ignore_index=True)
    for own in map(np.array, itertools.product([False, True], repeat=count)):
        mixed = others.assign(**dict(pairs.loc[:, own].items()))
        worth = log_odds(mixed).reshape(len(x), -1).mean(axis=1)
        sizes = np.where(own, own.sum() - 1, own.sum())
        weights = [1 / (count * math.comb(count - 1, size)) for size in sizes]
        values += worth[:, None] * np.where(own, 1, -1) * weights
    return values


def every_kind(rows=1500, seed=0):
    """Fourteen columns, of which `note`, `shop` and `size` make the class, and `id` is not read."""
    random = np.random.default_rng(seed)
    frame, labels = notes(rows, seed)
    start = pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(4000, size=rows), unit="h")
    frame = frame.assign(
        **mixed_table(rows, seed)[0].drop(columns="amount"),
        shop=shops(rows, 40, seed=seed)[0]["shop"],
        start=start,
        end=start + pd.to_timedelta(random.integers(90, size=rows), unit="h"),
        wait=pd.to_timedelta(random.integers(900, size=rows), unit="s"),
        size=random.normal(size=rows),
        weight=random.normal(size=rows),
        id=[f"r{seed}-{n}" for n in range(rows)],
    )
    return frame, np.where(frame["size"] > 1.2, "large", np.where(labels, "bad", "good"))


@pytest.fixture(scope="module", params=[CSVAE, SDAE])
def wide(request):
    model = request.param(
        seed=0, **SMALL, **({"pretrain_epochs": 1} if request.param is SDAE else {})
    )
    model.fit(*every_kind(), verbose=0)
    return model


@given(st.integers(0, 100), st.integers(1, 6))
def test_any_classifiers_reasons_add_up_and_give_an_unread_column_nothing(seed, columns):
    random = np.random.default_rng(seed)
    x, reference = (pd.DataFrame(random.normal(size=(n, columns + 1))) for n in (5, 2 + seed % 19))
    weights, label = random.normal(size=(columns, 3)), random.integers(3, size=5)

    def predict(frame):
        return softmax(np.sin(frame.to_numpy()[:, 1:] @ weights) * 3, axis=1)

    found = sampled_contributions(predict, x, reference, label)
    np.testing.assert_allclose(found.sum(axis=1), logit(predict(x)[range(5), label]), atol=1e-8)
    assert np.abs(found[0]).max() < 1e-12


def test_a_linear_models_reasons_are_its_terms():
    random = np.random.default_rng(0)
    x, reference = (
        pd.DataFrame(random.normal(size=(20, 3)), columns=["a", "base", "c"]) for _ in "xr"
    )
    found = sampled_contributions(
        lambda frame: softmax(np.outer(frame @ [1, -2, 0.5], [0, 1]), axis=1), x, reference, 1
    )
    np.testing.assert_allclose(found[x.columns], (x - reference.mean()) * [1, -2, 0.5], atol=1e-9)
    np.testing.assert_allclose(found["base_"], reference.mean() @ [1, -2, 0.5])


@pytest.mark.parametrize("most_sampled", [12, 0], ids=["sampled", "deep"])
def test_the_first_reason_is_that_of_exact_shapley_values(fitted, table, monkeypatch, most_sampled):
    monkeypatch.setattr(reasons, "MOST_SAMPLED", most_sampled)
    x, reference = mixed_table(60, seed=5)[0], table[0][:32]
    exact = exact_shapley(
        lambda rows: logit(fitted.predict(rows)[:, 0].astype(float)), x, reference
    )
    found = fitted.explain(x, "fraud", reference=reference).drop(columns="base").to_numpy()
    assert np.mean(found.argmax(axis=1) == exact.argmax(axis=1)) >= 0.9
    assert np.abs(found - exact).sum() < 0.25 * np.abs(exact).sum()


def test_every_kind_of_column_has_its_share(wide, monkeypatch):
    x, labels = every_kind(40, seed=1)
    x.index = x.index[::-1] + 100
    assert wide.explainer()._deep is not None
    found = wide.explain(x, labels)
    assert found.columns.tolist() == [*x.columns, "base"] and found.index.equals(x.index)
    own = wide.predict(x)[range(40), np.searchsorted(wide.classes, labels)]
    np.testing.assert_allclose(found.sum(axis=1), logit(own.astype(float)), atol=1e-3)
    assert not found["id"].any()
    assert set(found[labels == "large"].drop(columns="base").idxmax(axis=1)) == {"size"}
    assert set(found[labels == "bad"].drop(columns="base").idxmax(axis=1)) >= {"note"}
    monkeypatch.setattr(reasons, "MOST_SAMPLED", 99)
    monkeypatch.setattr(wide, "_kept", None)
    sampled = wide.explain(x, labels)
    assert wide.explainer()._deep is None
    assert (found - sampled).abs().to_numpy().sum() < 0.2 * sampled.abs().to_numpy().sum()


def test_each_input_of_the_network_is_credited_to_its_own_column(wide):
    x, stack = every_kind(200, seed=1)[0], wide.dense_stack()
    before = stack.embed(wide.schema.encode(x))
    for place, column in enumerate(wide.schema.used):
        other = x.assign(**{column.name: x[column.name].array[::-1]})
        moved = (stack.embed(wide.schema.encode(other)) != before).any(axis=1)
        assert moved.any() and (stack.owners == place).any(axis=0)[moved].all(), column.name


def test_a_file_gives_the_models_reasons(wide, tmp_path):
    x = every_kind(30, seed=1)[0]
    scorer = Scorer(export.to_onnx(wide, tmp_path / "m.onnx", inputs="columns").path)
    assert scorer.explainer()._deep is not None
    np.testing.assert_allclose(scorer.explain(x, "bad"), wide.explain(x, "bad"), atol=2e-3)


def test_a_rows_reasons_do_not_depend_on_its_batch_or_on_saving(fitted, table, tmp_path):
    fitted.save(tmp_path / "m.keras")
    alone = load_model(tmp_path / "m.keras").explain(table[0].iloc[[7]], "watch")
    np.testing.assert_allclose(alone, fitted.explain(table[0][:50], "watch").iloc[[7]], atol=1e-4)
    assert fitted.explain(table[0][:0], "watch").shape == (0, 7)


def test_predict_names_the_main_reasons_in_the_users_words(fitted, table, tmp_path, command):
    table[0][:60].to_csv(tmp_path / "rows.csv", index=False)
    fitted.export(tmp_path / "m.onnx")
    arguments = tmp_path / "m.onnx", tmp_path / "rows.csv", "-o", tmp_path / "out.csv"
    assert command("predict", *arguments, "--reasons", 2, "--action", "review", 0.4)[0] == 0
    found = pd.read_csv(tmp_path / "out.csv")
    assert found.columns[-4:].tolist() == ["reason_1", "effect_1", "reason_2", "effect_2"]
    assert (found["decision"] == "review").any() and found["reason_1"].notna().all()
    frauds = table[0][:60][found["decision"] == "fraud"]
    values = fitted.explain(frauds, "fraud").drop(columns="base")
    wanted = [f"{name} = {frauds.loc[row, name]}" for row, name in values.idxmax(axis=1).items()]
    assert found["reason_1"][frauds.index].tolist() == wanted
    np.testing.assert_allclose(found["effect_1"][frauds.index], values.max(axis=1), atol=1e-3)


def test_one_row_is_drawn(fitted, table, tmp_path):
    [axes] = fitted.plot_reasons(table[0].iloc[3], "fraud", tmp_path / "row.png", most=4).axes
    names = [label.get_text() for label in axes.get_yticklabels()]
    assert names[-1] == "2 more" and f"amount = {table[0]['amount'][3]}" in names
    assert (tmp_path / "row.png").stat().st_size


def test_reference_rows_follow_the_table_but_hold_no_rows_values():
    random = np.random.default_rng(0)
    first = random.lognormal(size=3000)
    numeric = np.column_stack([first, first + random.normal(0, 0.05, 3000)]).astype(np.float32)
    numeric[::4, 1] = np.nan
    found = reference_rows(Rows.of(numeric, np.int32(first > 1)[:, None]))
    assert not np.isin(found.numeric, numeric).any()
    assert np.median(found.numeric[:, 0]) == pytest.approx(1, abs=0.1)
    assert 0.1 < np.isnan(found.numeric[:, 1]).mean() < 0.4
    assert pd.DataFrame(found.numeric).corr().iloc[0, 1] > 0.9


def test_no_reference_row_is_a_rare_real_row_where_columns_are_coarse():
    codes = np.random.default_rng(0).integers(2, 5, (300, 6), np.int32)
    found = reference_rows(Rows.of(np.empty((300, 0), np.float32), codes))
    assert len(found) == 64 and not (found.codes[:, None] == codes).all(axis=2).any()


def test_wrong_requests_are_refused(fitted, table):
    with pytest.raises(InputError, match="'fruad'"):
        fitted.explain(table[0], "fruad")
    with pytest.raises(InputError, match="one for each of 600 rows"):
        fitted.explain(table[0], ["ok", "fraud"])
    old = load_model(ROOT / "tests" / "saved" / "format_1_csvae.keras")
    with pytest.raises(InputError, match="no reference rows"):
        old.explainer()
