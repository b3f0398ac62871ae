"""A few rows are read a cell at a time, which must give what a whole column gives."""

from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from csvae_core import DataWarning, InputError
from csvae_core.columns.base import NotPlain
from csvae_core.columns.categories import Category, Code
from csvae_core.columns.numbers import Boolean, Number
from csvae_core.columns.texts import Text
from csvae_core.columns.times import Date, Duration
from csvae_core.schema import Schema

VALUES = ("Oslo", "Zürich", "mW", "MW", "007", 12, 0.5, "True", "no remarks")
WORDS = ("no", "remarks", "été", "東", "42")
BLANKS = st.sampled_from([None, np.nan, pd.NA, pd.NaT, "", "N/A"])
NUMBERS = st.one_of(
    st.floats(),
    st.integers(-(2**62), 2**62),
    st.integers(-999, 999).map(lambda eighths: np.float32(eighths / 8)),
    st.integers(-99, 99).map(np.int64),
    st.booleans(),
    st.sampled_from(["$3,007.00", "1,5", "٣", Decimal("2.5")]),
    st.from_regex(r"-?[0-9]{1,5}(\.[0-9]{1,5})?", fullmatch=True),
)
PARTS = [*map(str, VALUES), *WORDS, "OSLO", "Zu\u0308rich", "7", *" ,-_\t\xa0", "😀"]
TEXTS = st.lists(st.sampled_from(PARTS), max_size=6).map("".join)
OFFSETS = st.integers(-720, 840).map(lambda minutes: timezone(timedelta(minutes=minutes)))
MOMENTS = st.datetimes(datetime(1, 1, 2), datetime(9999, 12, 30), timezones=st.none() | OFFSETS)
DATES = st.one_of(
    MOMENTS,
    MOMENTS.map(pd.Timestamp),
    MOMENTS.map(str),
    MOMENTS.map(lambda moment: moment.isoformat(timespec="minutes").replace("+00:00", "Z")),
    st.dates(),
    st.dates().map(str),
    st.sampled_from(["2023-02-31", "2024-01-01 24:00", "19/07/2024", "0000-01-01", 19_000]),
)
LENGTHS = st.timedeltas(timedelta(-9999), timedelta(9999))
KINDS = [
    (Number("number", ""), NUMBERS),
    (Number("long", "", offset=1.7e9, decimal_mark=","), NUMBERS),
    (Boolean("boolean", ""), st.sampled_from([True, False, np.True_, 0, 1.0, 2, "no"])),
    (Date("date", "", offset=19_000.0), DATES),
    (Date("zoned", "", zone="Europe/Zurich"), DATES),
    (Duration("duration", ""), LENGTHS | LENGTHS.map(pd.Timedelta) | st.sampled_from(["1 day", 3])),
    (Category("category", "", categories=VALUES), TEXTS | NUMBERS | st.sampled_from(VALUES)),
    (Code("code", "", categories=VALUES), TEXTS | NUMBERS | st.sampled_from(VALUES)),
    (Text("text", "", categories=VALUES, words=WORDS, length=4), TEXTS | NUMBERS),
]
SCHEMA = Schema([column for column, _ in KINDS], named=True)
MOMENT = datetime(2024, 7, 19, 23, 30, tzinfo=UTC)
USUAL = [1.5, 1_700_000_001, True, "2024-07-19", MOMENT, timedelta(hours=6), "Oslo", 7, "No, été"]
ROW = dict(zip(SCHEMA.describe().index, USUAL, strict=True))


def by_columns(schema, x):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Schema, "read_cells", lambda *arguments: None)
        return schema.encode(x)


def assert_same(found, wanted):
    for own, other in zip(found.arrays(), wanted.arrays(), strict=True):
        np.testing.assert_array_equal(own, other, strict=True)


@pytest.mark.parametrize(("column", "cells"), KINDS, ids=list(ROW))
@settings(max_examples=150)
@given(data=st.data())
def test_a_plain_cell_is_read_as_its_column_would_be(column, cells, data):
    cell = data.draw(cells | BLANKS)
    try:
        found = column.encode_cell(cell)
    except NotPlain:
        return
    for dtype in (None, object):
        whole = pd.Series([cell], dtype=dtype, name=column.name)
        if whole.notna().all() or dtype:  # Alone, a blank would give its column any type.
            np.testing.assert_allclose(found, column.encode(whole)[0], rtol=1e-14, atol=1e-13)


CELLS = TEXTS | BLANKS | st.sampled_from(VALUES)


@given(st.lists(st.fixed_dictionaries(dict.fromkeys(list(ROW)[-3:], CELLS)), min_size=1))
def test_records_get_the_codes_and_words_of_their_frame(texts):
    records = [ROW | own for own in texts[:5]]
    frame = pd.DataFrame(records, dtype=object)
    assert_same(SCHEMA.encode(records), by_columns(SCHEMA, frame))


@pytest.mark.parametrize("blank", [None, *ROW])
def test_usual_rows_never_wait_for_pandas(blank, monkeypatch):
    records = [ROW, ROW | {blank: None} if blank else ROW]
    frame = pd.DataFrame(records)
    tables = [records[1], records, frame, frame[1:], frame.convert_dtypes(), frame.iloc[:, ::-1]]
    wanted = [by_columns(SCHEMA, x) for x in tables]
    monkeypatch.delattr(Schema, "_locate")
    for x, rows in zip(tables, wanted, strict=True):
        assert_same(SCHEMA.encode(x), rows)


def test_a_short_array_is_read_as_a_long_one_is(monkeypatch):
    columns = [Number("0", "", offset=1e9), Category("1", "", categories=(3, 7)), Number("2", "")]
    schema = Schema(columns, named=False)
    array = np.array([[1e9 + 1, 7, 1e300], [np.nan, 4, -0.5], [1e9, np.nan, np.inf]])
    wanted = by_columns(schema, array)
    with pytest.raises(InputError, match="has 2 columns"):
        schema.encode(array[:, :2])
    monkeypatch.delattr(Schema, "_locate")
    assert_same(schema.encode(array), wanted)
    assert_same(schema.encode(array.tolist()), wanted)
    assert wanted.numeric[0].tolist() == [1, np.inf]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"number": "many"}, "'number', row 0, holds 'many'"),
        ({"date": "2023-02-31"}, "not a date"),
        ({"duration": 3}, "not a duration"),
        ({"boolean": "maybe"}, "neither true nor false"),
        ({"category": {"a": 1}}, "containers"),
    ],
)
def test_a_lone_row_is_refused_as_a_table_is(change, message):
    with pytest.raises(InputError, match=message):
        SCHEMA.encode([ROW | change])


def test_a_lone_row_is_warned_of_and_matched_as_a_table_is():
    with pytest.warns(DataWarning, match="no time zone"):
        SCHEMA.encode(pd.DataFrame([ROW | {"zoned": MOMENT.replace(tzinfo=None)}]))
    shouted = {name.upper(): cell for name, cell in ROW.items()}
    assert_same(SCHEMA.encode(shouted), SCHEMA.encode(ROW))
    with pytest.raises(InputError, match="no column 'code'"):
        SCHEMA.encode({name: cell for name, cell in ROW.items() if name != "code"})
