"""Files with an input for each column: their dates and names, and the SavedModel's endpoints."""

import json
import re
from datetime import datetime, timedelta

import keras
import numpy as np
import onnx
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn.datasets import load_digits

from csvae_core.card import INNER, Card
from csvae_core.onnx_graph import is_runtime_error, open_session
from csvae_core.tables.cells import NO_VALUE
from keras_csvae import CSVAE, InputError, export
from keras_csvae.export.column_inputs import column_inputs, feed_of, packed, tf_fields
from keras_csvae.export.saved_model import CARD_FILE, signature_names
from tests.helpers import COSTS, SMALL, mixed_table, raw_feed

ODD_NAMES = ["net amount", "Age", "age", "größe 東", "label", "label_", "costs", "Costs", "class"]
ODD_NAMES += ["self", "numeric", "column_0_net_amount", "a:0", "9", "_x", "None", f"{INNER}codes"]


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """A model of columns with awkward names; its rows; and the folder of its two files."""
    frame, labels = mixed_table(300)
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("odd")
    sources = ["amount", "score", "city", "member"]
    columns = {
        name: frame[sources[place % 4]].sample(frac=1, random_state=place).to_numpy()
        for place, name in enumerate(ODD_NAMES)
    }
    seconds = pd.to_timedelta(random.integers(86_400, size=300), unit="s")
    columns |= {"when": pd.Timestamp("2024-03-01") + seconds, "lag": seconds * 3}
    frame = pd.DataFrame(columns | {"meter": 1e9 + random.integers(50, size=300) + 0.25})
    model = CSVAE(COSTS, seed=0, **SMALL)
    model.fit(frame, labels, verbose=0)
    assert len(model.schema.used) == frame.shape[1]
    assert model.schema.offsets.any()  # So the days are float64.
    export.to_onnx(model, folder / "m.onnx", inputs="columns")
    export.to_saved_model(model, folder / "served", inputs="columns")
    return model, frame, folder


@pytest.fixture(scope="module")
def readers(odd):
    """Python, ONNX and TensorFlow, each as a function from a column's name and cells to days."""
    model, frame, folder = odd
    card = Card.read((folder / "m.onnx.json").read_text("utf-8"))
    inputs = {own.name: own for own in column_inputs(card)}
    proto = onnx.load(folder / "m.onnx")
    proto.graph.output.add(name=f"{INNER}numeric")
    session = open_session(proto.SerializeToString())
    row = feed_of(inputs.values(), frame[:1])

    def in_python(name, cells):
        [column] = [column for column in model.schema.numeric if column.name == name]
        return column.encode(pd.Series(cells, dtype=object, name=name))

    def in_onnx(name, cells):
        feed = {key: np.repeat(own, len(cells)) for key, own in row.items()}
        [numeric] = session.run([f"{INNER}numeric"], feed | {name: np.array(cells, object)})
        return numeric[:, card.numeric.index(name)]

    def in_tensorflow(name, cells):
        fields = tf_fields(inputs[name], tf.constant(cells, tf.string))
        return packed(card, {inputs[name]: fields}).numpy()[:, 0]

    return in_python, in_onnx, in_tensorflow


def fractions():
    return st.just("") | st.text("0123456789", min_size=1, max_size=9).map(".{}".format)


@st.composite
def iso_dates(draw):
    moment = draw(st.datetimes()).isoformat(draw(st.sampled_from("T ")), "seconds")
    moment = moment[: draw(st.sampled_from([10, 16, 19]))]
    if len(moment) == 10:
        return moment
    hours = f"{draw(st.sampled_from('+-'))}{draw(st.integers(0, 23)):02}"
    zone = draw(st.sampled_from(["", "Z", hours, f"{hours}:{draw(st.integers(0, 59)):02}"]))
    return moment + (draw(fractions()) if len(moment) == 19 else "") + zone


@st.composite
def durations(draw):
    days = f"{draw(st.integers(-100_000, 100_000))} {draw(st.sampled_from(['day', 'days']))}"
    clock = draw(st.times()).isoformat("seconds") + draw(fractions())
    return days + draw(st.sampled_from(["", f" {clock}", f" +{clock}"]))


BLANKS = st.sampled_from(sorted(NO_VALUE)).flatmap(lambda t: st.sampled_from([t, t.upper()]))
CELLS = {"when": iso_dates(), "lag": durations()}


def assert_read_alike(readers, name, cells):
    wanted, *found = (read(name, cells) for read in readers)
    for days in found:
        np.testing.assert_allclose(days, wanted, rtol=1e-15, atol=1e-11)  # A microsecond.


@pytest.mark.parametrize("name", CELLS)
@given(data=st.data())
def test_dates_and_durations_are_read_as_python_reads_them(readers, name, data):
    assert_read_alike(readers, name, data.draw(st.lists(CELLS[name] | BLANKS, min_size=1)))


def test_every_day_of_the_calendars_cycle_is_read(readers):
    first = datetime(1896, 1, 1)  # To 2105: centuries with and without a leap day.
    days = [(first + timedelta(n)).date().isoformat() for n in range(76_500)]
    cells = [day for day in days if day[-2:] in ("01", "28", "29", "30", "31")]
    assert_read_alike(readers, "when", [*cells, "0001-01-01", "0004-02-29", "9999-12-31"])


def refusals(readers, name, cell):
    """Whether each reader refuses the cell. One that does must name the column."""
    for read in readers:
        try:
            read(name, ["", cell])
            yield False
        except Exception as error:
            is_expected = isinstance(error, InputError | tf.errors.InvalidArgumentError)
            assert is_expected or is_runtime_error(error)
            assert name in str(error)
            yield True


NO_DATES = ["2023-02-29", "1900-02-29", "2024-04-31", "2024-13-01", "0000-01-01", "0000-02-29"]
NO_DATES += ["2024-01-01 24:00", "2024-01-01 10:60", "2024-01-01T10", "2024-01-01+02:00", "19000"]
OTHER_FORMS = ["19/07/2024", "2024-1-5", " 2024-01-01", "2024-01-01\n", "٢٠٢٤-01-01", "1 days"]
OTHER_FORMS += ["2024-01-01 10:00:00+0200", "2024-01-01 10:00 pm", "2024-01-01 10:00:00,5"]
NO_DURATIONS = ["2", "2.5 days", "2 days 01:30", "2 days 24:00:00", "P2D", "01:30:00", "2024-01-01"]


@pytest.mark.parametrize(
    ("name", "cells"), [("when", NO_DATES + OTHER_FORMS), ("lag", NO_DURATIONS)]
)
def test_any_other_form_is_refused_by_name(readers, name, cells):
    for cell in cells:
        python, *files = refusals(readers, name, cell)
        assert files == [True, True], cell
        assert python or cell not in NO_DATES, cell


@pytest.mark.parametrize("name", CELLS)
@given(data=st.data())
def test_a_damaged_cell_is_refused_or_read_as_python_reads_it(readers, name, data):
    cell = data.draw(CELLS[name])
    for _ in range(2):
        start = data.draw(st.integers(0, len(cell)))
        end = start + data.draw(st.integers(0, 2))
        marks = "0123-+:. TZ" if name == "when" else "0123-+:. "
        damaged = cell[:start] + data.draw(st.text(marks, max_size=2)) + cell[end:]
        python, in_onnx, in_tensorflow = refusals(readers, name, damaged)
        assert in_onnx == in_tensorflow, damaged
        # From text, pandas reads no more than 292 years.
        if not (in_onnx or re.match(r"-?\d{6}", damaged)):
            assert not python, damaged
            assert_read_alike(readers, name, [damaged])


def test_none_is_blank_in_onnxruntime_and_no_rows_are_no_error(readers):
    assert np.isnan(readers[1]("when", [None, np.nan, pd.NaT])).all()
    assert [len(read("lag", [])) for read in readers[1:]] == [0, 0]


@given(st.lists(st.sampled_from(ODD_NAMES) | st.text("aA_1 é"), unique=True))
@example(["a b", "column_0_a_b", "ROW_COSTS"])
def test_a_signatures_names_are_distinct_arguments(names):
    found = [*signature_names(names), "row_costs"]
    assert len({name.lower() for name in found}) == len(names) + 1
    compile(f"def signature(self, costs, {', '.join(found)}): pass", "", "exec")


def tensors(frame, columns):
    """By a card's mapping from inputs to columns."""

    def tensor(cells):
        if cells.dtype.kind in "OMm":
            return tf.constant(cells.astype("string").fillna("").tolist())
        return tf.constant(cells.to_numpy())

    return {name: tensor(frame[column]) for name, column in columns.items()}


def test_every_signature_takes_odd_names_as_the_card_in_the_folder_says(odd):
    model, frame, folder = odd
    card = json.loads((folder / "served" / CARD_FILE).read_text("utf-8"))
    assert card == json.loads((folder / "served.json").read_text("utf-8"))
    assert card["signature_inputs"]["when"] == "when"
    loaded, feed = tf.saved_model.load(folder / "served"), tensors(frame, card["signature_inputs"])
    other = np.float32([[0, 1, 30], [9, 0, 1], [1, 4, 0]])
    calls = {
        "serve": ({}, None),
        "serving_default": ({}, None),
        "with_costs": ({"costs": tf.constant(other)}, other),
        "with_row_costs": ({"row_costs": tf.tile(other[None], (len(frame), 1, 1))}, other),
    }
    assert set(loaded.signatures) == set(calls)
    for name, (extra, costs) in calls.items():
        found = loaded.signatures[name](**feed, **extra)
        np.testing.assert_allclose(found["probabilities"], model.predict(frame), atol=1e-5)
        assert found["label"].numpy().astype(str).tolist() == model.decide(frame, costs).tolist()
    with pytest.raises(tf.errors.InvalidArgumentError, match="when needs cells such as 2024"):
        loaded.signatures["serve"](**feed | {"when": tf.fill([len(frame)], "2023-02-31")})


def test_a_keras_layer_never_rounds_long_numbers(odd):
    model, frame, folder = odd
    card = json.loads((folder / "served" / CARD_FILE).read_text("utf-8"))
    feed = tensors(frame, card["input_columns"])
    found = keras.layers.TFSMLayer(str(folder / "served"), dtype="float64")(feed)
    np.testing.assert_allclose(found["probabilities"], model.predict(frame), atol=1e-5)
    with pytest.raises(ValueError, match="float64"):
        keras.layers.TFSMLayer(str(folder / "served"))(feed)


@pytest.mark.parametrize("inputs", ["packed", "columns"])
def test_a_saved_model_is_a_keras_layer(fitted, table, tmp_path, inputs):
    path, frame = export.to_saved_model(fitted, tmp_path / "served", inputs=inputs).path, table[0]
    card = json.loads((path / CARD_FILE).read_text("utf-8"))
    if inputs == "columns":
        feed = tensors(frame.astype({"age": float}), card["input_columns"])
    else:
        feed = {name: tf.constant(cells) for name, cells in raw_feed(card, frame).items()}
    symbolic = {
        name: keras.Input(cells.shape[1:], dtype=cells.dtype.name, name=name)
        for name, cells in feed.items()
    }
    layer = keras.layers.TFSMLayer(str(path))
    for found in (layer(feed), keras.Model(symbolic, layer(symbolic)).predict(feed, verbose=0)):
        np.testing.assert_allclose(found["probabilities"], fitted.predict(frame), atol=1e-5)


def test_columns_whose_greatest_value_is_0_export_and_a_lone_input_needs_no_dict(tmp_path):
    x, y = load_digits(return_X_y=True)
    x = np.column_stack([x, -x[:, 20]])[:400]
    model = CSVAE(seed=0, **SMALL)
    model.fit(x, y[:400], verbose=0)
    model.export(tmp_path / "served")
    used = x[:, [int(column.name) for column in model.schema.numeric]]
    assert (used.max(axis=0) == 0).any()
    found = keras.layers.TFSMLayer(str(tmp_path / "served"))(used)
    np.testing.assert_allclose(found["probabilities"], model.predict(x), atol=1e-5)
