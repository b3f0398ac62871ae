"""What a cell means is fixed by training, whatever batch, container or runtime it arrives in."""

import json
import re
import unicodedata
import warnings
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csvae_core.columns.categories import BLANK, MAX_CATEGORIES, UNSEEN, Category
from csvae_core.columns.patterns import bit_patterns
from csvae_core.errors import DataWarning, InputError
from csvae_core.schema import Schema
from csvae_core.tables.frames import as_frame
from csvae_core.tables.labels import class_indices, find_classes, typed_labels
from csvae_core.tables.read import read_table


def frame_of(cells, delimiter=None, **others):
    frame = pd.DataFrame({"a": cells, **others})
    if delimiter:
        frame.attrs["delimiter"] = delimiter
    return frame


def learned(frame, kinds=None, **options):
    """A schema as it is after saving and loading."""
    frame = frame if isinstance(frame, pd.DataFrame) else frame_of(frame)
    config = Schema.infer(frame, kinds, **options).get_config()
    return Schema.from_config(json.loads(json.dumps(config)))


def values(schema, cells, delimiter=None, **others):
    return (schema.encode(frame_of(cells, delimiter, **others)).numeric + schema.offsets)[:, 0]


def codes(schema, cells):
    return schema.encode({"a": cells}).codes[:, 0].tolist()


def days(*moments):
    return [pd.Timestamp(moment, tz="UTC").timestamp() / 86400 for moment in moments]


def outcome(schema, cells, delimiter=None):
    try:
        return values(schema, cells, delimiter).tolist()
    except InputError as error:
        assert "Column 'a'" in str(error)
        return None


NUMBERS = ["1.200", "1,200", "0.5", "0,5", "950", "1.234,5", "1,234.5", "12%"]
DATES = ["03/04/2024", "13/04/2024", "04/13/2024", "2024-04-03", "03.04.2024", "5/5/55"]
TRAINED = [
    (NUMBERS, learned(["1,5", "2"])),
    (NUMBERS, learned(["1.5", "2"])),
    (NUMBERS, learned([1.5, 2.0])),
    (DATES, learned(["31/01/2024", "01/02/2024"])),
    (DATES, learned(["01/31/2024", "01/02/2024"])),
    (DATES, learned(["2024-01-31", "2024-02-01"])),
]


@pytest.mark.parametrize(("spellings", "schema"), TRAINED)
@given(st.data())
def test_cutting_the_batches_differently_leaves_the_values_as_they_were(spellings, schema, data):
    cells = data.draw(st.lists(st.sampled_from(spellings), min_size=2, max_size=4))
    cut = data.draw(st.integers(1, len(cells) - 1))
    whole, head, tail = (outcome(schema, part) for part in (cells, cells[:cut], cells[cut:]))
    if whole is not None:
        assert whole == head + tail
    elif getattr(schema.columns[0], "decimal_mark", True):  # Training showed how to read them.
        assert head is None or tail is None


def test_what_contradicts_training_is_refused():
    day_first, commas = learned(["31/01/2024"]), learned(["1,5", "2"])
    assert values(day_first, ["03/04/2024"]) == days("2024-04-03")
    with pytest.raises(InputError, match=r"'a', row 1, holds '04/13/2024'.* the day first"):
        values(day_first, ["03/04/2024", "04/13/2024"])
    assert values(commas, ["1.200"]) == 1200
    for delimiter in (None, ";", ","):
        assert outcome(commas, ["1.200", "0.5"], delimiter) is None


def test_points_in_a_semicolon_file_are_never_decimals_without_evidence():
    german = frame_of(["15.000", "950"], ";")
    assert values(learned(german), ["15.000", "950"], ";").tolist() == [15000, 950]
    assert values(learned(frame_of(["4.857", "5"], ";", b=["1.1", "2"])), ["4.5"], b=1) == 4.5
    for trained in ([15000, 950], ["15000.5", "950"]):
        assert outcome(learned(trained), ["15.000", "950"], ";") is None
        assert outcome(learned(trained), ["15.000", "9,5", "1,250"], ";") == [15000, 9.5, 1.25]
    doubtful = frame_of(["4.857", "4.961"], ";")
    with pytest.raises(InputError, match=r"columns=\{'a': 'number'\}.* --number a"):
        learned(doubtful)
    assert values(learned(doubtful, {"a": "number"}), ["4.857"], ";") == 4857


def test_all_faulty_columns_are_named_at_once_with_their_options():
    good = pd.DataFrame({"dose": ["0.5", "0.7"], "seen on": ["2024-01-31"] * 2, "b": [1.5, 2]})
    bad = pd.concat([good, good[:1].assign(dose="<0.1", **{"seen on": "2023-02-31"})])
    wanted = (
        r"'dose'.*'<0.1'.*'seen on'.*'2023-02-31'.*columns=\{.*--category dose --category 'seen on'"
    )
    for attempt in (learned, learned(good).encode):
        with pytest.raises(InputError, match=wanted):
            attempt(pd.concat([bad, good.assign(**{"seen on": "2024-02-01"})]))


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        ("2024-01-31 23:00 UTC+02:00", "2024-01-31 21:00"),
        ("31/01/2024 23:00 GMT-0530", "2024-02-01 04:30"),
        ("2024-01-31T23:00:01.25Z", "2024-01-31 23:00:01.25"),
        ("Jan. 31, 2024 12:05 AM", "2024-01-31 00:05"),
        ("3-Sept-24 1:05:09 p.m.", "2024-09-03 13:05:09"),
        ("29.02.2024", "2024-02-29"),
    ],
)
def test_a_moment_is_read_exactly(cell, moment):
    column = learned(["31/01/2024"]).columns[0]
    assert column.encode(pd.Series([cell])) == pytest.approx(days(moment), abs=1e-9, rel=0)


@pytest.mark.parametrize("cell", ["2023-02-29", "2024-01-31 25:00", "2024-01-31 10:00 EST", "7"])
def test_what_is_no_moment_is_refused(cell):
    assert outcome(learned(["31/01/2024"]), [cell]) is None


def test_two_digit_years_fall_in_the_century_of_training():
    births = learned([f"31/01/{year % 100:02}" for year in range(1940, 2005)])
    assert values(births, ["31/01/55", "31/01/03"]).tolist() == days("1955-01-31", "2003-01-31")
    soon = date.today().year + 4
    assert values(learned([f"31/01/{soon % 100}"]), [f"31/01/{soon % 100}"]) == days(
        f"{soon}-01-31"
    )
    old = learned(pd.DataFrame({"date_of_birth": [f"31/01/{soon % 100}"] * 5})).columns[0]
    assert [old.low] == days(f"{soon - 100}-01-31")
    assert values(learned(["1950-06-01"]), ["31/01/55"]) == days("1955-01-31")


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


def test_the_limit_spares_the_categories_of_a_small_class_and_rates_are_weighted():
    common = np.repeat([f"shop {k}" for k in range(MAX_CATEGORIES + 100)], 8).tolist()
    cells = common + ["zz"] * 5 + [None] * 100
    labels = np.arange(len(cells)) >= len(common)
    column = learned(cells, labels=labels, weights=np.where(labels, 1.0, 10.0)).columns[0]
    assert "zz" in column.categories
    assert len(column.categories) == MAX_CATEGORIES
    assert column.blank_rate == pytest.approx(100 / 88_105)
    assert column.unseen_rate == pytest.approx(101 * 80 / 88_105)


@pytest.mark.parametrize("stride", [1, 10])
def test_which_categories_are_kept_says_nothing_of_labels_that_are_noise(stride):
    random = np.random.default_rng(0)
    shops, labels = (
        random.integers(3000, size=30_000 * stride),
        random.random(30_000 * stride) < 0.02,
    )
    cells = pd.Series(shops).map("shop {}".format)
    sampled = labels | (np.arange(len(labels)) % stride == 0)
    weights = np.where(labels, 1.0, stride)[sampled]
    schema = learned(cells[sampled].tolist(), labels=labels[sampled], weights=weights)
    assert labels[schema.columns[0].encode(cells) == UNSEEN].mean() == pytest.approx(0.02, rel=0.15)


def test_numbers_that_name_things_are_not_quantities():
    random, rows = np.random.default_rng(0), range(400)
    serial = random.choice(10**8, 400, replace=False) + 10**8
    wanted = {
        "reference": ([f"AB{n}" if n % 10 < 3 else str(n) for n in serial], "ignore"),
        "ticket": ([f"{n}X" if n % 10 < 3 else str(n) for n in serial], "ignore"),
        "diagnosis": (["V57" if k % 50 == 0 else f"{250 + k % 20}.8" for k in rows], "category"),
        "patient_nbr": (random.choice(serial, 400), "ignore"),
        "admission_type_id": (random.integers(1, 9, 400), "category"),
        "storeID": (random.integers(1, 9, 400).astype(str), "category"),
        "atomic_number": (random.integers(1, 90, 400), "number"),
        "income_by_zip": (random.integers(20_000, 90_000, 400), "number"),
        "amount_paid": (random.integers(1, 90, 400), "number"),
    }
    with pytest.warns(DataWarning, match="Set aside 3"):
        schema = learned(pd.DataFrame({name: cells for name, (cells, _) in wanted.items()}))
    assert [column.kind for column in schema.columns] == [kind for _, kind in wanted.values()]
    with pytest.raises(InputError, match="'3kg'"):
        learned([f"{k % 30}{'kg' * (k % 10 == 3)}" for k in rows])


@pytest.mark.parametrize(
    "cells",
    [
        np.resize([20240115, 20240116], 100),
        np.resize([0, 0, 0, 20240115, 20240116], 100),
        1_700_000_000_000 + np.arange(100) % 50,
        5e6 + np.arange(100) / 100,
        pd.date_range("2024-01-31", periods=100, freq="s"),
    ],
)
def test_close_values_stay_apart_and_come_back(cells):
    schema = learned(cells)
    rows = schema.encode({"a": cells})
    assert len(np.unique(rows.numeric)) == len(np.unique(cells))
    assert not schema.oddities(rows)["out_of_range"].any()
    assert schema.decode(rows)["a"].tolist() == list(cells)


def test_ordinary_columns_need_no_offset():
    random, rows = np.random.default_rng(0), 50_000
    frame = pd.DataFrame(
        {
            "height": random.normal(170, 10, rows),
            "revenue": random.lognormal(17, 2, rows).round(),
            "price": random.lognormal(8, 2, rows).round(2),
            "day": pd.to_datetime(random.integers(19_000, 20_000, rows), unit="D"),
            "moment": pd.to_datetime(random.integers(1.6e9, 1.7e9, rows), unit="s"),
        }
    )
    assert not learned(frame).offsets.any()


@pytest.mark.parametrize(
    "cells",
    [
        pd.Series(pd.to_timedelta(np.arange(40) % 8 + 1, unit="h")).dt.as_unit("s"),
        pd.Series(pd.to_timedelta([*range(0, 3900, 100), None], unit="ms")).dt.as_unit("ns"),
        pd.Series(pd.date_range("2024-03-20", periods=40, tz="Europe/Zurich", unit="ms")),
        pd.Series(pd.date_range("2024-03-20", periods=40, freq="min", tz="+05:30")),
        pd.Series(np.arange(40) / 100 + 19.99).round(2),
        pd.Series(np.arange(40) % 7, dtype="int8"),
        pd.Series([1, 2, None, 4] * 10, dtype="Int16"),
        pd.Series([0.1, 0.7] * 20, dtype="float32"),
        pd.Series(["a", "b"] * 20, dtype="category"),
        pd.Series(["EU", "NA"] * 20),
    ],
)
def test_a_column_comes_back_in_its_own_type_unit_and_precision(cells):
    schema = learned(cells)
    back = schema.decode(schema.encode({"a": cells}))["a"]
    pd.testing.assert_series_equal(back, cells, check_names=False, check_exact=True)


@pytest.mark.parametrize(
    "cells",
    [
        pd.Series(["1,5", "1.234,25", None]),
        pd.Series(["31/01/2024", "01/02/2024", None]),
        pd.Series([date(2024, 1, 31), date(2024, 2, 1)]),
        pd.Series(pa.array([date(2024, 1, 31)]), dtype=pd.ArrowDtype(pa.date32())),
        pd.Series(pd.cut([1, 9] * 5, 2)),
        pd.Series(pd.to_timedelta([1, 2], unit="h")).astype(object),
    ],
)
def test_new_cells_can_be_put_below_the_real_ones(cells):
    schema = learned(cells)
    rows = schema.encode({"a": cells})
    made = schema.columns[0].cast(schema.decode(rows)["a"], cells)
    assert made.dtype == cells.dtype
    again = schema.encode({"a": pd.concat([cells, made])})[len(cells) :]
    np.testing.assert_array_equal(again.numeric, rows.numeric)
    np.testing.assert_array_equal(again.codes, rows.codes)


def test_a_duration_needs_its_unit():
    schema = learned(pd.to_timedelta([6, 12], unit="h"))
    assert values(schema, ["0 days 06:00:00", "12h"]).tolist() == [0.25, 0.5]
    assert outcome(schema, [21600]) is None
    assert outcome(learned([6, 12]), pd.to_timedelta([6], unit="h")) is None
    assert learned(["0 days 06:00:00"] * 5).columns[0].high == 0.25


def test_a_column_far_from_training_is_named_with_examples():
    random = np.random.default_rng(0)

    def month(start):
        when = pd.date_range(start, periods=600, freq="h")
        amounts = random.uniform(5, 90, 600).round(2)
        return pd.DataFrame({"amount": amounts, "city": ["Oslo", "Bern"] * 300, "when": when})

    schema, later = learned(month("2024-01-01")), month("2024-03-01")
    with warnings.catch_warnings(action="error"):
        schema.warn_if_broken(schema.encode(later), later)
    broken = later.assign(amount=1250.0, city=["Oslo", "Bern", "Roma"] * 200)
    wanted = "33% .*unseen.*'city', such as 'Roma'.*100% .*range.*'amount', such as 1250"
    with pytest.warns(DataWarning, match=wanted):
        schema.warn_if_broken(schema.encode(broken), broken)
    with pytest.warns(DataWarning, match="'when', such as 1970-01-01"):
        schema.warn_if_broken(schema.encode(month("1970-01-01")))


def test_columns_without_names_are_matched_with_a_warning():
    frame = pd.DataFrame({"a": [1.5, 2], "b": [3.5, 4]})
    with pytest.warns(UserWarning, match="X does not have valid feature names"):
        learned(frame).encode(frame.to_numpy())
    with pytest.warns(UserWarning, match="fitted without feature names"):
        learned(as_frame(frame.to_numpy())).encode(frame)


def test_the_columns_of_a_pivot_are_found_and_come_back():
    long = pd.DataFrame({"who": [1, 1, 2, 2], "month": [1, 2, 1, 2], "pay": [1.5, 2.5, 3.5, 4.5]})
    wide = long.pivot(index="who", columns="month").reset_index(drop=True)
    schema = learned(wide, {("pay", 2): "number"})
    back = schema.decode(schema.encode(wide.iloc[:, ::-1]))
    pd.testing.assert_frame_equal(back, wide, check_names=False)


def test_a_dict_of_series_is_aligned_by_label():
    a = pd.Series([1.0, 2, 3], index=["x", "y", "z"])
    assert as_frame({"a": a, "b": a[::-1]})["b"].tolist() == [1, 2, 3]
    twice = a.set_axis(["x", "x", "z"])
    with pytest.raises(InputError, match=r"'b' has .* another order"):
        as_frame({"a": twice, "b": twice[::-1]})


def test_long_integers_with_blanks_survive_arrow():
    table = pa.table({"a": [2**60, 2**60 + 1, None]})
    assert as_frame(table)["a"][:2].tolist() == [2**60, 2**60 + 1]


@pytest.mark.filterwarnings("ignore::csvae_core.errors.DataWarning")
@pytest.mark.parametrize(
    ("rows", "classes"),
    [
        ({"ok": 90, "fraud": 20, "Fraud": 2, "ok ": 30}, ["fraud", "ok"]),
        ({"ok": 90, "OK": 80, "fraud": 20, "Fraud": 15}, ["fraud", "ok"]),
        ({"ok": 90, "OK": 80, "fraud": 20}, ["fraud", "ok"]),
        ({"a": 20, "A": 15, "other": 30, "Other": 10}, ["A", "a", "other"]),
        ({"yes": 20, "Yes": 15, "no": 50}, ["no", "yes"]),
        ({"a": 20, "A": 15, "b": 50, "B": 1}, ["A", "a", "b"]),
        (
            {"ok": 90, "ok.": 1, "\uff4f\uff4b": 1, "'ok'": 1, "o\u200bk": 1, "bad": 9},
            ["bad", "ok"],
        ),
        ({"<=50K": 90, "<=50K.": 40, ">50K": 30, ">50K.": 15}, ["<=50K", ">50K"]),
        ({"A": 90, "A+": 2, "A-": 9, "!": 9}, ["!", "A", "A+", "A-"]),
        ({"NA": 20, "EU": 50}, ["EU", "NA"]),
        ({"NA": 2, "EU": 50, "US": 9}, None),
        ({"?": 20, "EU": 50, "US": 9}, None),
        ({"NA": 20, "0": 50, "1": 9}, None),
    ],
)
def test_python_and_a_file_have_the_same_classes(rows, classes):
    cells = pd.Series(np.repeat(list(rows), list(rows.values())))
    for labels in (cells, typed_labels(cells).fillna("")):
        if classes is None:
            with pytest.raises(InputError, match="blank"):
                find_classes(labels)
        else:
            assert find_classes(labels).tolist() == classes
            assert set(class_indices(labels, np.array(classes))) == set(range(len(classes)))


def test_a_rare_label_that_may_be_a_typo_is_named():
    with pytest.warns(DataWarning, match="'frad', in only 1 of the rows.* means 'fraud'"):
        find_classes(["ok"] * 50 + ["fraud"] * 20 + ["frad"])
    with warnings.catch_warnings(action="error"):
        find_classes(["grade 1"] * 50 + ["grade 11", "other"])


def test_bytes_that_are_not_utf8_stay_different_values():
    cells = [b"caf\xe9", b"caf\xe8"]
    assert len({*codes(learned(cells * 5), cells), UNSEEN}) == 3


def test_a_late_word_among_integer_labels_makes_them_all_text():
    batches = [typed_labels(pd.Series(cells)) for cells in (["0", "1"], ["1", "other"])]
    labels = pd.concat(batches).to_numpy()
    classes = find_classes(pd.unique(labels))
    assert classes.tolist() == ["0", "1", "other"]
    assert class_indices(labels, classes).tolist() == [0, 1, 1, 2]


def test_a_workbooks_numbers_need_no_decimal_mark(tmp_path):
    schema = learned(frame_of(["1,5", "2,25", "1.200"], ";"))
    pd.DataFrame({"a": [1.234, 5], "b": ["x", "y"]}).to_excel(tmp_path / "t.xlsx", index=False)
    found = schema.encode(read_table(tmp_path / "t.xlsx")).numeric[:, 0]
    np.testing.assert_allclose(found, [1.234, 5])


def test_a_row_like_a_header_of_numbers_is_data(tmp_path):
    (tmp_path / "t.csv").write_text("0,1,2\n5,6,7\n0,1,2\n3,3,3\n")
    assert len(read_table(tmp_path / "t.csv", header=True)) == 3


@pytest.mark.parametrize(
    ("order", "spelling"), [("dmy", "%d/%m/%Y"), ("mdy", "%m/%d/%Y"), ("ymd", "%y-%m-%d")]
)
def test_a_stated_date_order_settles_a_file_and_is_remembered(tmp_path, order, spelling):
    moments = pd.DatetimeIndex([f"2023-{month}-{13 - month}" for month in range(1, 13)])
    path = tmp_path / "t.csv"
    pd.DataFrame({"a": moments.strftime(spelling), "b": 1.5}).to_csv(path, index=False)
    with pytest.raises(InputError, match=r"--date-order dmy, mdy or ymd \(date_order="):
        learned(read_table(path))
    stated, wanted = read_table(path, date_order=order), days(*moments)
    for schema, frame in [
        (learned(stated), read_table(path)),
        (learned(frame_of(moments, b=1.5)), stated),
        (learned(frame_of(["31/01/2023"] * 5, b=1.5)), stated),
    ]:
        assert (schema.encode(frame).numeric + schema.offsets)[:, 0].tolist() == wanted


@given(st.lists(st.dates(date(2024, 1, 1), date(2024, 12, 31)), min_size=1), st.sampled_from("-/."))
def test_a_short_year_in_front_is_never_read_as_the_day(moments, mark):
    schema = learned(["2024-01-01", "2024-12-31"])
    cells = [moment.strftime(f"%y{mark}%m{mark}%d") for moment in moments]
    for delimiter in (None, ","):
        assert outcome(schema, cells, delimiter) in (None, days(*moments))


def test_a_short_year_at_the_end_needs_no_option():
    moments = pd.date_range("2023-11-01", periods=90)
    for spelling in ("%d-%m-%y", "%m/%d/%y", "%d.%m.%y"):
        cells = moments.strftime(spelling)
        for schema in (learned(cells), learned(moments)):
            assert values(schema, cells, ",").tolist() == days(*moments)


def made_like(cells, numbers):
    column = learned(cells).columns[0]
    return column.cast(column.decode(np.array(numbers)), cells).tolist()


def test_new_percentages_and_decimals_are_written_as_the_real_ones():
    assert made_like(pd.Series(["0,7%", "80%", None]), [0.72, 0.12345]) == ["72%", "12,3%"]
    prices = pd.Series([Decimal("1.50"), Decimal("20.00"), None])
    for cells in (prices, prices.astype(pd.ArrowDtype(pa.decimal128(6, 2)))):
        assert list(map(str, made_like(cells, [3.5, 7.0]))) == ["3.50", "7.00"]


@given(st.integers(20230000, 20250000))
def test_a_new_day_written_as_an_integer_is_a_real_day(number):
    real = pd.date_range("2023-06-01", "2024-06-01").strftime("%Y%m%d").astype(int)
    (made,) = made_like(pd.Series(real.repeat(2)), [number])
    assert pd.to_datetime(str(made), format="%Y%m%d").year > 2000
    assert made == number or number not in real
