"""Dates and durations: their order, century, zone and unit."""

from datetime import date

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csvae_core.errors import DataWarning, InputError
from csvae_core.schema import Schema
from csvae_core.tables.read import read_table
from tests.cells import days, frame_of, learned, outcome, values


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


def test_a_duration_needs_its_unit():
    schema = learned(pd.to_timedelta([6, 12], unit="h"))
    assert values(schema, ["0 days 06:00:00", "12h"]).tolist() == [0.25, 0.5]
    assert outcome(schema, [21600]) is None
    assert outcome(learned([6, 12]), pd.to_timedelta([6], unit="h")) is None
    assert learned(["0 days 06:00:00"] * 5).columns[0].high == 0.25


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


def test_times_with_a_zone_are_named_if_training_had_none():
    times = pd.Series(pd.date_range("2024-06-01", periods=50, freq="7h"), name="when")
    schema = Schema.infer(times.to_frame())
    for rows in (1, 50):
        with pytest.warns(DataWarning, match="'when' has a time zone"):
            schema.encode(times[:rows].dt.tz_localize("Europe/Berlin").to_frame())
