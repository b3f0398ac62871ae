"""Categories: which spellings are one value, and which values are kept."""

import json
import re
import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csvae_core.columns.categories import BLANK, MAX_CATEGORIES, UNSEEN, Category
from csvae_core.columns.patterns import bit_patterns
from tests.cells import codes, learned


def risky(*groups):
    """Cells and labels, from (cell, rows, share of positives)."""
    cells = [cell for cell, rows, _ in groups for _ in range(rows)]
    return cells, np.concatenate([np.arange(rows) < rows * share for _, rows, share in groups])


@pytest.mark.parametrize(("one", "other"), [("NA", None), ("NA", "?"), ("mW", "MW")])
def test_spellings_stay_apart_only_if_their_labels_differ(one, other):
    for share, distinct in ((0.5, 3), (0.03, 2)):
        cells, labels = risky((one, 100, share), (other, 120, 0.03), ("EU", 100, 0.1))
        schema = learned(cells, labels=labels)
        found = codes(schema, [one, other, "EU", f" {one} "])
        assert len(set(found)) == distinct
        assert found[0] == found[3]
        assert UNSEEN not in found


def test_a_declared_category_keeps_the_word_na():
    schema = learned(["NA", None, "EU"] * 5, {"a": "category"}, labels=np.arange(15) % 2)
    assert codes(schema, ["NA", "na", None, "EU"]) == [3, 3, BLANK, 2]


def test_a_code_is_known_without_its_zeros_unless_that_is_another_code():
    padded = learned(["02134", "1.50", "007", "07", "V57"] * 5)
    assert codes(padded, [2134, 2134.0, 1.5]) == codes(padded, ["02134", "02134", "1.50"])
    assert len({*codes(padded, ["007", "07", "02134", "1.50"]), UNSEEN}) == 5
    assert codes(padded, [7]) == [UNSEEN]
    assert codes(learned([2134, 7] * 5, {"a": "category"}), ["02134"]) == [2]


@given(st.lists(st.text("aAéÉK0.1- ", min_size=1, max_size=3), min_size=1, max_size=8), st.data())
def test_the_exported_patterns_give_the_codes_that_python_does(spellings, data):
    tidied = dict.fromkeys(" ".join(text.split()) for text in spellings)
    column = Category("a", "", categories=(*(t for t in tidied if t and "." not in t), "1.10"))
    changes = [str.swapcase, str.upper, "0{}".format, "{}0".format, " {}.0".format, str]
    for text in column.categories:
        cell = unicodedata.normalize("NFD", data.draw(st.sampled_from(changes))(text))
        found = UNSEEN
        for pattern, amount in bit_patterns(column):
            pattern = re.sub(r"\\x\{(\w+)\}", lambda code: f"\\U{int(code[1], 16):08x}", pattern)
            found += amount * bool(re.fullmatch(pattern, cell))
        assert found == column.code(cell)


def test_no_value_of_under_five_rows_is_kept():
    cells = ["common"] * 50 + ["five"] * 5 + ["ann@example.org"] * 4 + ["COMMON"] * 4
    labels = np.arange(63) >= 55
    for kinds in (None, {"a": "category"}):
        schema = learned(cells, kinds, labels=labels, weights=np.full(63, 10.0))
        assert schema.columns[0].categories == ("common", "five")
        assert "ann" not in json.dumps(schema.get_config())


def test_many_categories_are_codes_and_rates_are_weighted():
    common = np.repeat([f"shop {k}" for k in range(MAX_CATEGORIES + 100)], 8).tolist()
    cells = common + ["zz"] * 5 + [None] * 100
    labels = np.arange(len(cells)) >= len(common)
    column = learned(cells, labels=labels, weights=np.where(labels, 1.0, 10.0)).columns[0]
    assert "zz" in column.categories
    assert (column.kind, len(column.categories)) == ("code", MAX_CATEGORIES + 101)
    assert column.blank_rate == pytest.approx(100 / (10 * len(common) + 105))


@pytest.mark.parametrize("stride", [1, 10])
def test_which_categories_are_kept_says_nothing_of_labels_that_are_noise(stride):
    random = np.random.default_rng(0)
    shops, labels = (
        random.integers(3000 * stride, size=30_000 * stride),
        random.random(30_000 * stride) < 0.02,
    )
    cells = pd.Series(shops).map("shop {}".format)
    sampled = labels | (np.arange(len(labels)) % stride == 0)
    weights = np.where(labels, 1.0, stride)[sampled]
    whole = [cells.to_frame("a")] if stride > 1 else None
    schema = learned(cells[sampled].tolist(), labels=labels[sampled], weights=weights, whole=whole)
    assert labels[schema.columns[0].encode(cells) == UNSEEN].mean() == pytest.approx(0.02, rel=0.15)


def test_bytes_that_are_not_utf8_stay_different_values():
    cells = [b"caf\xe9", b"caf\xe8"]
    assert len({*codes(learned(cells * 5), cells), UNSEEN}) == 3
