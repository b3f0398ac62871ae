"""What a cell means is fixed by training, whatever batch or container it arrives in."""

import warnings
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csvae_core.errors import DataWarning, InputError
from csvae_core.tables.frames import as_frame
from csvae_core.tables.read import read_table
from tests.cells import days, learned, outcome, values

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


def test_a_row_like_a_header_of_numbers_is_data(tmp_path):
    (tmp_path / "t.csv").write_text("0,1,2\n5,6,7\n0,1,2\n3,3,3\n")
    assert len(read_table(tmp_path / "t.csv", header=True)) == 3
