"""Dates, codes and free text in exported files and Keras graphs."""

import unicodedata

import keras
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import tensorflow as tf
from onnx import TensorProto, helper

from csvae_core.columns.categories import BLANK, FIRST_CATEGORY, UNSEEN, Category, Code
from csvae_core.columns.texts import Text
from csvae_core.schema import Schema
from csvae_core.tables.text import fold
from keras_csvae import CSVAE, export
from keras_csvae.export.onnx_text import text_to_codes
from keras_csvae.layers import strings
from keras_csvae.layers.inputs import category_codes
from tests.helpers import SMALL
from tests.test_export import FORMATS, exported

CODES = ("São Paulo", "ÉCOLE élémentaire", "Größe", "東京", "mW", "MW", "A-1 b", "none", "Οδός")
CODES += ("02134", "7", "007", "250.80", "-12", "0", "08", "008", "-0.5", "9" * 25, "x\u2009y")
WORDS = ("bird", "été", "straße", "東", "が", "42", "οδός", "한국")


def in_onnx(schema):
    """A function from strings [rows, columns] to codes, and to word ids if there is free text."""
    names = ["codes", "words"][: 1 + bool(schema.texts)]
    graph = helper.make_graph(
        text_to_codes(schema),
        "text",
        [helper.make_tensor_value_info("categorical", TensorProto.STRING, [None, None])],
        [helper.make_tensor_value_info(name, TensorProto.INT32, None) for name in names],
    )
    versions = {"": 20, "ai.onnx.ml": 2, "com.microsoft": 1}
    opsets = [helper.make_opsetid(*pair) for pair in versions.items()]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda cells: session.run(names, {"categorical": np.array(cells, object)})


def jumbles(parts, count, longest):
    random = np.random.default_rng(0)
    parts = np.array(parts, object)
    return ["".join(random.choice(parts, random.integers(longest + 1))) for _ in range(count)]


def test_a_code_is_found_in_its_usual_respellings_as_a_category_is():
    code, category = Code("a", "", categories=CODES), Category("a", "", categories=CODES)
    changes = [str, str.upper, str.lower, str.title, str.swapcase, "0{}".format, "{}0".format]
    for text in (*CODES[:-3], "2134", "250.8", "8", "7.0", "007.00", "-012", "N/A", "", "new"):
        for change in changes:
            for form in ("NFC", "NFD"):
                cell = unicodedata.normalize(form, f"\t{change(text)} ").replace(" ", "\xa0 ")
                assert code.code(cell) == category.code(cell), cell
    assert [code.code(text) for text in CODES] == list(range(2, 2 + len(CODES)))
    assert [code.code(cell) for cell in (2134.0, None, "07")] == [11, BLANK, UNSEEN]


def test_python_onnx_and_tensorflow_give_any_cell_one_code():
    columns = [Code("a", "", categories=CODES), Category("b", "", categories=("x", "7"))]
    columns += [Code("c", "", categories=(7, 80, 0.25))]
    parts = [
        *CODES,
        *map(str.upper, CODES),
        *map(fold, CODES),
        "NA",
        "\x0b",
        "\x00",
        "25",
        "8",
        "x",
    ]
    cells = jumbles(parts + list("000..- \t\n\r\xa0\u3000") * 3, 4000, 4)
    cells += ["0" * 5000 + "7", "7." + "0" * 20, "7." + "0" * 21, " a" * 5000, "A-1  b  c"]
    cells += ["00.250"]
    run = in_onnx(Schema(columns, named=True))
    [found] = run([[cell] * 3 for cell in cells])
    for column, own in zip(columns, found.T, strict=True):
        wanted = [column.code(cell) for cell in cells]
        assert set(wanted) == set(range(FIRST_CATEGORY + len(column.categories)))
        assert own.tolist() == wanted
        assert strings.codes(column, tf.constant(cells)).numpy().tolist() == wanted
    assert run(np.empty((0, 3)))[0].shape == (0, 3)


@pytest.mark.parametrize("words", [1, 501, 2000])
def test_onnx_finds_a_respaced_code_of_any_number_of_words(words):
    run = in_onnx(Schema([Code("a", "", categories=(" ".join("w" * words),))], named=True))
    [found] = run([["\nW " * count] for count in (words, words + 1)])
    assert found.ravel().tolist() == [FIRST_CATEGORY, UNSEEN]


def test_python_onnx_and_tensorflow_give_any_cell_the_same_words():
    column = Text("a", "", words=WORDS, length=4)
    parts = [*WORDS, *map(str.upper, WORDS), *(unicodedata.normalize("NFD", w) for w in WORDS)]
    parts += [*"   ,.-_'\n\t\x00\xa0\u0301\u200d😀⺀ー。²İ\U00020000", "new"]
    cells = [*jumbles(parts, 2000, 9), "bird " * 40_000]
    wanted, run = column.word_ids_of(cells), in_onnx(Schema([column], named=True))
    np.testing.assert_array_equal(run([[cell] for cell in cells])[1], wanted)
    np.testing.assert_array_equal(strings.word_ids(column, tf.constant(cells)), wanted)
    cell = unicodedata.normalize("NFD", "BIRD,Été😀が東 42")
    assert column.word_ids_of([cell, "?"]).tolist() == [[2, 3, 6, 5], [0, 0, 0, 0]]
    assert run(np.empty((0, 1)))[1].shape == (0, 4)
    assert strings.word_ids(column, tf.constant([], tf.string)).shape == (0, 4)


@pytest.mark.parametrize("dtype", ["int64", "float64"])
def test_a_tensor_of_numbers_finds_its_codes_among_many(dtype):
    numbers = np.random.default_rng(0).permutation(5000) * 3 + 2**40
    column = Code("a", "", categories=tuple(numbers.tolist()))
    cells = np.array([*numbers, *(numbers + 1), 0], dtype)
    found = category_codes(column, tf.constant(cells))
    assert found.numpy().tolist() == [*range(2, 5002), *[UNSEEN] * 5001]


def orders(rows=1500, seed=0, start="2023-01-01"):
    """A zoned time, a code and free text each move the risk."""
    random = np.random.default_rng(seed)
    minutes = pd.to_timedelta(random.integers(400 * 1440, size=rows), unit="min")
    placed = (pd.Timestamp(start, tz="UTC") + minutes).tz_convert("Europe/Zurich")
    shop = random.integers(60, size=rows)
    vocabulary = ["late", "broken", "très", "bien", "fine", "box", "again", "the", "東", "blue"]
    notes = [" ".join(random.choice(vocabulary, random.integers(2, 7))) for _ in range(rows)]
    frame = pd.DataFrame(
        {
            "placed": placed,
            "amount": random.normal(size=rows).round(2),
            "shop": [f"Shop {n:03}" for n in shop],
            "channel": random.choice(["web", "phone"], rows),
            "note": pd.Series(notes).mask(random.random(rows) < 0.1, "No remarks"),
        }
    )
    odds = 3 * (shop % 3 == 0) + 3 * frame["note"].str.contains("broken") + 2 * (placed.hour < 6)
    return frame, (odds + random.logistic(size=rows) > 3).astype(int).to_numpy()


@pytest.fixture(scope="module")
def model():
    fitted = CSVAE(seed=0, **SMALL | {"epochs": 8})
    fitted.fit(*orders(), verbose=0)
    kinds = [column.kind for column in fitted.schema.columns]
    assert kinds == ["date", "number", "code", "category", "text"]
    return fitted


@pytest.fixture(scope="module")
def later():
    """Rows from within training's span and after it, with some awkward text."""
    frame = orders(400, seed=1, start="2023-09-01")[0]
    frame.loc[:3, "shop"] = [" SHOP  007\t", "Shop 999", "", "shop 001"]
    frame.loc[:4, "note"] = ["BROKEN, très-bien!", "zzz", "", "NO  remarks", "late " * 99]
    return frame


def columns_of(frame):
    days = (frame["placed"] - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    return {name: cells.to_numpy() for name, cells in frame.assign(placed=days).items()}


def feed_of(card, frame):
    columns = columns_of(frame)
    dtypes = {"numeric": card["numeric_dtype"], "categorical": object}
    return {
        key: np.column_stack([columns[name] for name in card[key]]).astype(dtype)
        for key, dtype in dtypes.items()
    }


@FORMATS
def test_a_file_reads_dates_codes_and_text_as_python_does(model, later, tmp_path, format):
    card, run = exported(model, tmp_path, format)
    found = run(**feed_of(card, later))
    np.testing.assert_allclose(found["probabilities"], model.predict(later), atol=1e-5)
    assert found["unseen"][:6].tolist() == [0, 2, 0, 0, 0, 0]
    assert found["blank"][:4].tolist() == [0, 0, 2, 0]


def test_the_json_says_how_to_make_the_words(model, later, tmp_path):
    card, run = exported(model, tmp_path, "onnx", part="encoder", text=False)
    [text], rows = card["texts"], model.schema.encode(later)
    known = [text["ids"][word] for word in ("broken", "très", "bien")]
    assert rows.words[0].tolist() == known + [0] * (text["length"] - 3)
    found = run(numeric=feed_of(card, later)["numeric"], codes=rows.codes, words=rows.words)
    np.testing.assert_allclose(found["latent"], model.latent(later), atol=1e-4)


def test_a_file_without_free_text_is_standard_and_holds_the_read_lanes_once(tmp_path):
    frame, labels = orders(600)
    model = CSVAE(seed=0, **SMALL, calibrate=False)
    model.adapt(frame[["shop"]], labels)
    table = model.scaler.statistics.table
    table.assign(np.random.default_rng(0).normal(size=table.shape))
    file = onnx.load(export.to_onnx(model, tmp_path / "m.onnx").path)
    assert {opset.domain for opset in file.opset_import} == {"", "ai.onnx.ml"}
    content = file.SerializeToString()
    assert [content.count(lane.tobytes()) for lane in table.numpy()[::-1]][:2] == [1, 0]


def test_a_compact_file_follows_the_model_on_codes_text_and_later_dates(
    model, later, tmp_path, monkeypatch
):
    monkeypatch.setattr("keras_csvae.export.compact._TRANSFER_ROWS", 10_000)
    compact = export.distil(model, orders()[0], hidden=(32,), steps=600, verbose=False)
    card, run = exported(compact, tmp_path, "onnx")
    gaps = np.abs(run(**feed_of(card, later))["probabilities"] - model.predict(later))
    is_later = later["placed"] > orders()[0]["placed"].max()
    assert gaps[is_later].mean() < 0.03
    assert gaps[~is_later].mean() < 0.03


@FORMATS
def test_an_exported_generator_writes_codes_and_text(model, tmp_path, format):
    card, run = exported(model, tmp_path, format, part="generator")
    noise = np.random.default_rng(0).standard_normal((100, *card["noise"]), np.float32)
    cells = run(noise=noise, label=np.array(1))["categorical"].reshape(-1, 3).T
    shops, _, notes = ({c if isinstance(c, str) else c.decode() for c in own} for own in cells)
    assert len(shops) > 20
    assert shops <= set(card["categories"][0])
    new = notes - set(card["categories"][2])
    assert len(new) > 50
    assert {word for note in new for word in note.split(" ")} <= set(model.schema.texts[0][0].words)


def test_a_keras_graph_reads_dates_codes_and_text(model, later):
    inputs = model.as_functional().input
    tensors = {
        name: tf.constant(cells, inputs[name].dtype) for name, cells in columns_of(later).items()
    }
    for graph in (model.as_functional(), keras.Model(inputs, model(inputs))):
        found = graph.predict(tensors, batch_size=200, verbose=0)
        np.testing.assert_allclose(found, model.predict(later), atol=1e-5)
