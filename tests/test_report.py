"""A report says what it assumed, and cannot be taken for more than it is."""

import datetime
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from keras_csvae import CostMatrix, Policy, cross_validate, load_model, score
from keras_csvae.plotting import short_names
from tests.claims import FLAT, Knows, claims
from tests.helpers import need


def forms(report):
    return str(report), report.to_json(), report._repr_html_(), report.to_html()


def test_the_default_costs_are_shown_and_never_read_as_money():
    x, y = claims()
    report = score(Knows(), x, pd.Series(y, name="verdict"), name="claims.csv")
    for text in forms(report):
        assert "These are the default costs, so no figure here is money" in text
        assert "saves" not in text.lower()
        assert all(fact in text for fact in ("claims.csv", "verdict", str(report.date)))
        assert f"{0.5 / np.mean(y == 'ok'):.4g}"[:-1] in text
    assert abs(report.date - datetime.date.today()).days <= 1


def test_a_fitted_model_remembers_that_its_costs_were_the_default(fitted, table, tmp_path):
    fitted.save(tmp_path / "m.keras")
    model, levels = load_model(tmp_path / "m.keras"), {"fraud": "h", "watch": "m", "ok": "l"}
    assert score(model, *table).basis == "given"
    for costs, basis in [
        ("balanced", "balanced"),
        ("equal", "equal"),
        (Policy(CostMatrix.from_levels(levels, alpha=3), capacity={"fraud": 9}), "levels"),
    ]:
        model.costs = costs
        report = score(model, table[0][:300], table[1][:300])
        assert report.basis == basis
        assert "no figure here is money" in report.headline


def test_a_capacity_per_an_arrays_first_column_is_not_said_to_be_for_the_batch():
    policy = Policy(FLAT, capacity={"fraud": 3}, per=0)
    assert policy.remarks() == ["At most 3 of the rows of each day or value of 0 get 'fraud'."]


def test_counts_that_are_weighted_are_said_to_be():
    x, y = claims()
    assert "by their weights" in str(score(Knows(), x, y, sample_weight=np.arange(len(y))))
    assert "by their weights" not in str(score(Knows(), x, y))


def test_a_policy_is_shown_whole():
    costs = FLAT | {"fraud": {"ok": "0.75 * amount + 5"}}
    policy = Policy(costs, actions={"review": 0.5}, capacity={"review": 3}, per="at")
    for text in forms(score(Knows(), *claims(), costs=policy)):
        assert all(part in text for part in ("0.75 * amount + 5", "review", "At most 3 of the"))
        assert "is money" not in text


@pytest.mark.parametrize("gain", [-10.0, -0.8, -0.7])
def test_gains_change_neither_the_amount_saved_nor_its_share(gain):
    """Near -0.75 the best constant costs about nothing, so a share of that would be vast."""
    x, y = claims(2000)
    grid = pd.DataFrame([[0, 5], [1, 0]], ["fraud", "ok"], ["fraud", "ok"])
    plain, report = (score(Knows(), x, y, costs=grid + shift) for shift in (0, gain))
    assert report.cost == pytest.approx(plain.cost + gain)
    shown = ["savings", "savings_low", "savings_high", "saved", "saved_low", "saved_high"]
    np.testing.assert_allclose(report.summary[shown], plain.summary[shown], atol=1e-9)
    assert 0 < report.savings < 1
    assert report.notes == []
    assert re.match(r"The model is better .* by 0\.\d+ a row .* decisions gain \d", report.headline)
    again = report.cost_by_assumption().iloc[:, 1:] - gain
    np.testing.assert_allclose(again, plain.cost_by_assumption().iloc[:, 1:])


def test_a_model_that_does_harm_is_not_said_to_save():
    x, y = claims()
    report = score(Knows(), x.assign(risk=x["risk"][::-1].to_numpy()), y, costs=FLAT)
    assert re.match(r"The model loses \d", report.headline)
    assert re.search(r"<h1>Costs [\d.]+% more", report.to_html())


@given(st.lists(st.text("ab \n", max_size=12), min_size=2, max_size=8, unique=True))
def test_shortened_names_stay_distinct(endings):
    labels = short_names(f"A complaint about an invoice that {end} was not sent" for end in endings)
    assert len(set(labels)) == len(endings)
    assert max(map(len, labels)) <= 31


def test_importance_is_the_mean_contribution_with_an_interval_on_a_wide_rare_table():
    random = np.random.default_rng(0)
    x, slopes = random.normal(size=(6000, 170)), np.append([2, 1.5, 1], np.zeros(167))
    y = random.random(6000) < 1 / (1 + np.exp(6.5 - x @ slopes))
    assert 0.015 < y.mean() < 0.035
    model = LogisticRegression(C=0.05).fit(x[:4000], y[:4000])
    report = score(model, x[4000:], y[4000:])
    found = report.importance(intervals=True)
    assert report.importance().equals(found["importance"])
    assert set(found.index[:3]) == {0, 1, 2}
    assert (found["low"] > 0).all()
    exact = pd.Series(np.abs(model.coef_[0] * (x - x.mean(axis=0))).mean(axis=0))[found.index]
    assert exact.between(found["low"], found["high"]).mean() > 0.8


def test_our_own_importance_comes_from_explain_and_an_unread_column_has_none(fitted, table):
    x, y = table
    found = score(fitted, x, y).importance(intervals=True)
    sizes = [fitted.explain(x, label).abs().mean() for label in ("fraud", "watch")]
    exact = pd.concat(sizes, axis=1).mean(axis=1).drop("base")
    np.testing.assert_allclose(found["importance"][exact.index], exact, rtol=0.1)
    known = score(Knows(), *claims(200)).importance(intervals=True)
    np.testing.assert_allclose(known.loc[["amount", "at"]], 0, atol=1e-9)


@pytest.fixture(scope="module")
def page():
    """With long names and enough of everything to fill several sheets."""
    x, y = claims(600)
    kinds = np.where(y == "ok", "no complaint", np.where(x["amount"] > 20, "upheld", "refused"))
    labels = np.char.add("Customer complaint about an incorrect invoice, which was ", kinds)
    numbers = x.drop(columns="at")
    return cross_validate(
        LogisticRegression(), numbers, labels, cv=2, baseline=False, by=[x["at"], "amount"]
    ).to_html()


def test_long_class_names_differ_in_every_legend(page):
    legends = [svg for svg in re.findall("<svg.*?</svg>", page, re.S) if "Customer" in svg]
    assert len(legends) == 3
    assert all("upheld" in svg and "refused" in svg for svg in legends)


def test_a_phone_needs_no_scrolling_and_print_keeps_each_chart_with_its_title(page, tmp_path):
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        need(False, "playwright")
    need(shutil.which("chromium") and shutil.which("pdftotext"), "Chromium and pdftotext")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 375, "height": 700})
        tab.set_content(page)
        overflows = "all => all.map(one => one.scrollWidth - one.clientWidth)"
        assert set(tab.locator("html, .scroll").evaluate_all(overflows)) == {0}
        heights = "all => all.map(one => one.getBoundingClientRect().height)"
        assert max(tab.locator("tbody th").evaluate_all(heights)) < 100  # Four lines.
        tab.pdf(path=tmp_path / "report.pdf", format="A4")
    sheets = subprocess.check_output(["pdftotext", tmp_path / "report.pdf", "-"], text=True)
    for title, axis in [
        ("If the costs are wrong", "as a multiple of that assumed"),
        ("If the team is limited", "most rows that may get the answer"),
        ("Precision and recall", "real cases found (recall)"),
        ("Which columns matter", "mean change in log odds"),
    ]:
        [sheet] = [sheet for sheet in sheets.split("\f") if title in sheet]
        assert axis in sheet
