"""On random files and cells, whatever JavaScript reads, Python reads alike."""

import base64
import os
import random
import sys
import unicodedata

import numpy as np
import pandas as pd

from csvae_core import column_costs
from csvae_core.columns.categories import Category
from csvae_core.columns.numbers import Boolean, Number
from csvae_core.columns.times import Date, Duration
from csvae_core.errors import InputError
from csvae_core.schema import Schema
from csvae_core.tables.read import read_table
from csvae_core.tables.text import fold
from tests.javascript import javascript

CASES = int(os.environ.get("KERAS_CSVAE_CASES", 300))
NUMBERS = ["12", "-3", "1.5", "1,5", "1.200", "1,200", "15.000", "0.125", "1,234.5", "1.234,5"]
NUMBERS += ["$7", "(4)", "0.7%", "1 200", "1e3", "+.5", "−2", "inf", "", "NA", "-", "１２", "5."]
CELLS = [*"abc", "1", "2.5", "é", "", "", " x ", "--", "Total", '"p, q"', '"r""s" ', '"t\nu"']
ODD_CELLS = ['"', 'v"', '"w"x', "#", ";", "\t", "|", ",", "\xa0", "\x1c", '"" ', "\ufeff", "’"]


def assert_never_differs(cases, results, read, least):
    """`read` raises if Python reads a case otherwise. JavaScript must answer `least` of them."""
    answered = [pair for pair in zip(cases, results, strict=True) if "error" not in pair[1]]
    for case, found in answered:
        try:
            read(case, found)
        except (AssertionError, InputError) as error:
            raise AssertionError(f"{case!r} gave {found!r}") from error
    assert least * len(cases) < len(answered) < len(cases)


def random_file(draw):
    separator, width = draw.choice(",,;\t|"), draw.randint(1, 4)

    def line():
        cells = [draw.choice(CELLS if draw.random() < 0.98 else ODD_CELLS) for _ in range(width)]
        return separator.join(cells + [""] * (draw.random() < 0.05))

    header = separator.join(draw.sample(["id", "x 1", "é2", '"k,m"', "size", "", "sum"], width))
    lines = [header, *(line() for _ in range(draw.randint(0, 8)))]
    for extra in ("", "A title", separator * (width - 1), header, " "):
        if draw.random() < 0.15:
            lines.insert(draw.choice([0, draw.randint(0, len(lines))]), extra)
    text = draw.choice(["\n", "\r\n", "\r"]).join(lines + [""] * draw.randint(0, 2))
    return text.encode(draw.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "cp1252"]), "ignore")


def test_files_have_the_same_cells_and_row_numbers(tmp_path):
    files = [random_file(random.Random(seed)) for seed in range(CASES)]
    script = """
    return Promise.all(given.map((file) => Table.read(Buffer.from(file, "base64")).catch(refusal)));
    """

    def read(content, found):
        (tmp_path / "rows.csv").write_bytes(content)
        frame = read_table(tmp_path / "rows.csv").fillna("")
        assert frame.to_dict("list") == dict(zip(found["names"], found["columns"], strict=True))
        assert frame.index.tolist() == found["numbers"]

    results = javascript(script, [base64.b64encode(file).decode() for file in files])
    assert_never_differs(files, results, read, least=0.5)


def random_date(draw):
    day, month = draw.choice(["1", "04", "12", "19", "31"]), draw.choice(["2", "04", "12"])
    year, name = draw.choice(["2024", "1999", "24", "75"]), draw.choice(["Feb", "sept.", "JULY"])
    mark = draw.choice("//-.")
    orders = [(day, month, year), (month, day, year), (year, month, day), (day, name, year)]
    date = draw.choice([*map(mark.join, orders), f"{name} {day}, {year}"])
    times = [" 7:05", "T23:59:60.5Z", " 12:30 a.m.", " 01:02:03 -0330", " 24:00", " 9:00+2"]
    return date + draw.choice([""] * 6 + times)


def random_column(draw, name, kind):
    """A column as training may have left it, and three cells."""
    if kind == "number":
        notation = {
            "decimal_mark": draw.choice([None, ".", ","]),
            "delimiter": draw.choice([None, ",", ";"]),
        }
        return Number(name, "", **notation), draw.choices(NUMBERS, k=3)
    if kind == "date":
        order = draw.choice([{}, {"day_first": True}, {"day_first": False}, {"year_first": True}])
        column = Date(name, "", last_year=draw.choice([None, 2030]), **order)
        return column, [random_date(draw), draw.choice(["", random_date(draw)]), "2024-02-29"]
    if kind == "duration":
        cells = ["2 days", "1 day, 3:04:05", "-1 days +23:00:00.5", "26:00:01", "-2 days", "NaT"]
        return Duration(name, ""), draw.choices([*cells, "-1 days 01:00:00", "5", "1 day,"], k=3)
    return Boolean(name, ""), draw.choices(["TRUE", "n", "1.0", "Yes", "0", "none", "2"], k=3)


def test_numbers_dates_and_costs_have_the_same_values():
    cases = []
    for draw in map(random.Random, range(3 * CASES)):
        kind = draw.choice(["number"] * 4 + ["cost"] * 2 + ["date"] * 4 + ["duration", "boolean"])
        names = "ab" if kind in ("number", "cost") else "a"
        drawn = [random_column(draw, name, kind.replace("cost", "number")) for name in names]
        known = drawn[: draw.randint(0, 1)] if kind == "cost" else drawn
        cases.append(
            {
                "schema": Schema([column for column, _ in known], named=True).get_config(),
                "cells": {column.name: cells for column, cells in drawn},
                "separator": draw.choice([None, ",", ";", "\t"]),
                "are_costs": kind == "cost",
            }
        )
    script = """
    const { Schema } = await part("schema.js");
    async function read({ schema: config, cells, separator, are_costs }) {
      const [schema, names] = [new Schema(config), Object.keys(cells)];
      const columns = Object.values(cells);
      const table = new Table({ names, columns, numbers: [1, 2, 3], separator });
      const found = are_costs ? schema.amounts(table, names) : schema.numbers(table, [0, 1]);
      return { values: found.map((values) => Array.from(values, String)) };
    }
    return Promise.all(given.map((own) => read(own).catch(refusal)));
    """

    def read(case, found):
        schema, frame = Schema.from_config(case["schema"]), pd.DataFrame(case["cells"])
        frame.attrs["delimiter"] = case["separator"]
        values = np.array(found["values"], float).T
        if case["are_costs"]:
            costs = list(map(column_costs.column_cost, frame))
            np.testing.assert_array_equal(values, column_costs.read_amounts(frame, costs, schema))
        else:
            np.testing.assert_array_equal(values.astype("f"), schema.encode(frame).numeric)

    assert_never_differs(cases, javascript(script, cases), read, least=0.3)


def test_cells_have_the_same_categories():
    categories = ("São Paulo", "Größe", "mW", "MW", "none", "Οδός", "İz", "ız", "007", "08", "008")
    column = Category("a", "", categories=(*categories, "2.50", "-0"))
    changes = [str, str.upper, str.lower, str.swapcase, "0{}".format, "\x1f{}.0 ".format]
    cells = [
        unicodedata.normalize(form, change(text))
        for text in (*column.categories, "7", "8", "2.5", "N/A", "NaT", "-", "", "são\xa0 paulo")
        for change in changes
        for form in ("NFC", "NFD")
    ]
    script = "return given.cells.map((await part('categories.js')).coderOf(given.categories));"
    found = javascript(script, {"cells": cells, "categories": column.categories})
    assert found == list(map(column.code, cells))


def test_the_same_letters_differ_only_in_case():
    letters = [c for c in map(chr, range(sys.maxunicode)) if c.swapcase() != c or c.isspace()]
    found = javascript("return given.map((await part('text.js')).fold);", letters)
    groups = [pd.factorize(np.array(keys))[0] for keys in (found, list(map(fold, letters)))]
    assert [c for c, one, other in zip(letters, *groups, strict=True) if one != other][:9] == []
