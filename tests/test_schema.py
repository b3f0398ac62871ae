import json
import re
import unicodedata

import keras
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import roc_auc_score

from csvae_core.schema import Schema
from csvae_core.tables.frames import as_frame
from csvae_core.tables.patterns import fold_pattern, whole_cell
from csvae_core.tables.text import fold
from keras_csvae import CSVAE, CSVAESampler, DataWarning, InputError, export
from keras_csvae.layers.inputs import category_codes
from tests.helpers import SMALL


def encoded(cells, kind=None):
    frame = pd.DataFrame({"a": cells})
    return Schema.infer(frame, kind and {"a": kind}).encode(frame).numeric[:, 0]


def test_every_guess_can_be_inspected_and_overruled(table):
    kinds = Schema.infer(table[0]).describe()["kind"]
    assert kinds.tolist() == ["number", "number", "number", "category", "category", "boolean"]
    declared = Schema.infer(table[0], {"age": "category", "code": "number", "city": "ignore"})
    assert declared.describe().loc[["age", "code", "city"], "kind"].tolist() == [
        "category",
        "number",
        "ignore",
    ]


def test_columns_are_matched_by_name(fitted, table):
    frame, _ = table
    shuffled = frame[frame.columns[::-1]].assign(extra="x").rename(columns={"age": " AGE "})
    np.testing.assert_array_equal(fitted.predict(shuffled), fitted.predict(frame))
    with pytest.raises(InputError, match="no column 'score'"):
        fitted.predict(frame.drop(columns="score"))


def test_categories_survive_letter_case_spaces_and_decomposed_accents(fitted, table):
    frame, _ = table
    respelt = frame.assign(city=(" " + frame["city"].str.upper() + "\t").str.normalize("NFD"))
    for rows in (5, 600):  # Few rows and many take different paths.
        np.testing.assert_array_equal(fitted.predict(respelt[:rows]), fitted.predict(frame[:rows]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"amount": np.nan}, "blank in column 'amount'"),
        ({"city": "Rome"}, "unseen in column 'city'"),
    ],
)
def test_a_column_that_arrives_broken_is_reported(fitted, table, change, message):
    with pytest.warns(DataWarning, match=message):
        assert np.isfinite(fitted.predict(table[0].assign(**change))).all()


def test_ids_and_free_text_are_set_aside(table):
    frame = table[0].assign(
        row=range(600), ref=[f"A{k}" for k in range(600)], user_id=np.arange(600) * 977
    )
    with pytest.warns(DataWarning, match="'row'.*'ref'.*'user_id'"):
        assert len(Schema.infer(frame).used) == 6


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.5", "?", "NA", " 2e3 "], [1.5, np.nan, np.nan, 2000]),
        (["1,5", "1.234,5", "-3"], [1.5, 1234.5, -3]),
        (["$1,234.50", "(20.25)", "−1", "12%"], [1234.5, -20.25, -1, 0.12]),
        (["TRUE", "false", None], [1, 0, np.nan]),
        (["1970-01-31", "1970/02/02", "3 Feb 1970", "Feb 4, 1970"], [30, 32, 33, 34]),
        (["31/01/1970", "02/03/1970"], [30, 60]),
        (["1/31/1970", "2/3/1970 12:00"], [30, 33.5]),
        (pd.to_datetime(["1970-01-03", None]), [2, np.nan]),
    ],
)
def test_numbers_and_dates_read_as_people_write_them(cells, values):
    np.testing.assert_allclose(encoded(cells), values, rtol=1e-6)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["0.5", "0.7", "<0.1", "0.2"], "Column 'a', row 2, holds '<0.1', which is not a number"),
        (["1,234", "5,678"], "either decimals or thousands"),
        (["01/02/2024", "03/04/2024"], "either the day or the month"),
        (["31/01/2024", "01/31/2024"], "row 1.*not a date"),
        ([[1], [2]], "holds lists"),
    ],
)
def test_doubtful_cells_are_refused_by_row_and_column(cells, message):
    with pytest.raises(InputError, match=message):
        encoded(cells)


def test_an_integer_category_matches_its_float_and_its_text():
    schema = Schema.infer(pd.DataFrame({"a": pd.Categorical([7, 8] * 5)}))
    for cells in ([7.0, np.nan, 9.0], ["7", "", "9"], ["7.0", None, "x"]):
        assert schema.encode({"a": cells}).codes[:, 0].tolist() == [2, 0, 1]


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow", "category", "polars", "records"])
def test_other_containers_give_the_same_answer(fitted, table, backend):
    frame, _ = table
    if backend == "polars":
        other = pytest.importorskip("polars").from_pandas(frame)
    elif backend == "records":
        other = frame.to_dict("records")
    else:
        other = (
            frame.astype("category")
            if backend == "category"
            else frame.convert_dtypes(dtype_backend=backend)
        )
    np.testing.assert_array_equal(fitted.predict(other), fitted.predict(frame))
    if backend != "category":
        assert (
            Schema.infer(as_frame(other))
            .describe()["kind"]
            .equals(fitted.schema.describe()["kind"])
        )


def test_blank_empty_constant_and_infinite_columns_give_finite_results(table):
    frame, labels = table
    frame = frame.assign(empty=np.nan, constant=3.0)
    frame.loc[:5, "amount"] = [np.inf, -np.inf, 1e300, np.nan, -1e38, 1e38]
    model = CSVAE(seed=0, **SMALL)
    history = model.fit(frame, labels, verbose=0)
    assert np.isfinite(history.history["loss"]).all()
    assert np.isfinite(model.predict(frame.assign(constant=-9.0, empty="text"))).all()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.arange(600), "600 distinct values"),
        (np.resize([0.5, 1.5], 600), "continuous"),
        (["a"] * 600, "only one class, 'a'"),
        (["a", "b", None] * 200, "blank .* in 200 rows, the first being row 2"),
        (["a", "b"] * 200, "600 rows and y has 400"),
        (np.full((600, 2), 0.5), "single 1 among zeros"),
    ],
)
def test_an_unusable_target_is_refused_with_the_reason(table, labels, message):
    with pytest.raises(InputError, match=message):
        CSVAE().fit(table[0], labels)


def test_tables_past_the_limits_are_refused():
    with pytest.raises(InputError, match="limit is 10,000"):
        as_frame(np.zeros((1, 10_001)))
    with pytest.raises(InputError, match="TruncatedSVD"):
        as_frame(sparse.csr_array((10**6, 10**6)))
    with pytest.raises(InputError, match="1,001 text columns"):
        Schema.infer(pd.DataFrame(np.full((5, 1001), "a")))


@given(
    st.text("aAsSſßẞkKKéÉıİiIσςΣ東 .0-7\t", max_size=5),
    st.sampled_from([str.upper, str.lower, str.swapcase, str.title]),
    st.sampled_from(["NFC", "NFD"]),
)
def test_the_exported_pattern_matches_exactly_the_spellings_that_fold_alike(text, change, form):
    other = unicodedata.normalize(form, f" {change(text)}")
    pattern = re.sub(
        r"\\x\{(\w+)\}",
        lambda code: f"\\U{int(code[1], 16):08x}",
        whole_cell([fold_pattern(fold(text))]),
    )
    assert bool(re.fullmatch(pattern, other)) == (fold(other) == fold(text))


def test_row_ids_are_found_in_a_sample_of_a_large_table():
    sample = pd.DataFrame({"row": np.arange(0, 10**6, 1000), "a": np.arange(1000) % 7})
    assert [column.name for column in Schema.infer(sample, rows=10**6).used] == ["a"]


def test_a_row_that_does_not_show_its_decimal_mark_follows_training():
    european = Schema.infer(pd.DataFrame({"a": ["1.234,5", "2"], "b": ["1,5", "2"]}))
    assert european.encode({"a": ["1.234"], "b": ["2"]}).numeric.tolist() == [[1234, 2]]
    with pytest.raises(InputError, match=r"'a'.*do not agree.*'b'.*decimal comma"):
        european.encode({"a": ["1.234"], "b": ["2.5"]})
    assert (
        Schema.infer(pd.DataFrame({"a": ["1,500,000", "3"]})).encode({"a": ["2,000"]}).numeric
        == 2000
    )
    with pytest.raises(InputError, match=r"'a'.*point may mark either decimals or thousands"):
        Schema.infer(pd.DataFrame({"a": ["1.234", "2.500"], "ticked": ["1,2", "2,3"]}))


def test_numbered_columns_are_matched_by_their_numbers():
    frame = pd.DataFrame([[1.5, 10], [2.5, 20]])
    assert Schema.infer(frame).encode(frame[[1, 0]]).numeric.tolist() == [[1.5, 10], [2.5, 20]]


@pytest.fixture(scope="module")
def fine_grained():
    """A model whose label is decided by digits that float32 lacks, and by letter case."""
    random = np.random.default_rng(0)
    y = random.integers(2, size=400)
    frame = pd.DataFrame(
        {
            "day": 20240115 + y,
            "wait": pd.to_timedelta(random.integers(1, 9, 400), unit="h"),
            "unit": np.where(random.random(400) < 0.3 + 0.4 * y, "mW", "MW"),
            "zip": random.choice(["02134", "10001"], 400),
        }
    )
    sampler = CSVAESampler(random_state=0, sampling_strategy={1: 250}, **SMALL)
    return sampler.fit_resample(frame, y)[0], sampler.model_, frame, y


def test_the_sampler_returns_each_column_as_finely_as_it_was_given(fine_grained):
    table, _, frame, _ = fine_grained
    made = table[len(frame) :]
    assert made.dtypes.equals(frame.dtypes)
    assert set(made["day"]) == {20240116}
    assert made["wait"].nunique() > 4
    assert set(made["wait"]) <= set(frame["wait"])


def test_an_exported_file_and_a_keras_graph_keep_the_digits_and_spellings(fine_grained, tmp_path):
    _, model, frame, y = fine_grained
    wanted = model.predict(frame)
    assert roc_auc_score(y, wanted[:, 1]) > 0.99
    assert len(model.schema.categorical[0].categories) == 2
    export.to_onnx(model, tmp_path / "m.onnx")
    export.to_onnx(model, tmp_path / "made.onnx", part="generator")
    card = json.loads((tmp_path / "m.onnx.json").read_text("utf-8"))
    raw = frame.assign(wait=frame["wait"] / pd.Timedelta(days=1), zip=frame["zip"].str.lstrip("0"))
    raw["unit"] += " "
    feed = {
        "numeric": raw[card["numeric"]].to_numpy(card["numeric_dtype"]),
        "categorical": raw[card["categorical"]].to_numpy(object),
    }
    [found] = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["probabilities"], feed)
    np.testing.assert_allclose(found, wanted, atol=1e-5)
    functional = model.as_functional()
    tensors = {
        name: keras.ops.convert_to_tensor(raw[name].tolist(), cells.dtype)
        for name, cells in functional.input.items()
    }
    np.testing.assert_allclose(functional(tensors), wanted, atol=1e-5)
    with pytest.raises(InputError, match="'day' has more digits than float32"):
        model(tensors | {"day": keras.ops.cast(tensors["day"], "float32")})


@pytest.mark.parametrize(("first", "dtype"), [(2**40, "float64"), (2**60, "int64")])
def test_long_codes_stay_apart_in_a_keras_graph(first, dtype):
    column = Schema.infer(pd.DataFrame({"a": pd.Categorical([first, first + 1] * 5)})).columns[0]
    cells = keras.ops.convert_to_tensor([first + 1, first, first + 2], dtype)
    assert np.asarray(category_codes(column, cells)).tolist() == [3, 2, 1]


def test_a_model_merges_stray_labels_quotes_unseen_values_and_saves_a_pivot(tmp_path):
    frame = pd.DataFrame({("pay", 1): np.arange(60) / 7, ("city", 1): ["Oslo", "Bern"] * 30})
    labels = np.array(["ok"] * 40 + ["fraud"] * 18 + ["Fraud"] * 2)
    model = CSVAE(columns={("city", 1): "category"}, **SMALL)
    model.adapt(frame, labels)
    assert model.classes.tolist() == ["fraud", "ok"]
    model.save(tmp_path / "m.keras")
    with pytest.warns(DataWarning, match="such as 'Roma'"):
        keras.saving.load_model(tmp_path / "m.keras").predict(frame.replace("Bern", "Roma"))
