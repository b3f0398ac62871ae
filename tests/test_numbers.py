"""Numbers: their marks, their precision, and how new ones are written."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csvae_core.errors import DataWarning, InputError
from csvae_core.tables.read import read_table
from tests.cells import frame_of, learned, outcome, values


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


def test_a_workbooks_numbers_need_no_decimal_mark(tmp_path):
    schema = learned(frame_of(["1,5", "2,25", "1.200"], ";"))
    pd.DataFrame({"a": [1.234, 5], "b": ["x", "y"]}).to_excel(tmp_path / "t.xlsx", index=False)
    found = schema.encode(read_table(tmp_path / "t.xlsx")).numeric[:, 0]
    np.testing.assert_allclose(found, [1.234, 5])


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
