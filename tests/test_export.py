import errno
import json
import os
import shutil

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import tensorflow as tf

from keras_csvae import CSVAE, SDAE, CSVAEClassifier, ExportError, InputError, export
from keras_csvae.export import graphs, onnx_file
from tests.helpers import SMALL, blobs, mixed_table, raw_feed, set_probabilities

OUTPUTS = {"probabilities", "expected_costs", "decision", "blank", "unseen", "out_of_range"}
FORMATS = pytest.mark.parametrize("format", ["onnx", "saved_model"])


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def exported(model, folder, format, **options):
    """Export, and return the JSON and a function that runs the file."""
    path = export.in_format(model, folder / format, format, **options).path
    card = json.loads((folder / f"{format}.json").read_text("utf-8"))
    if format == "onnx":
        session = onnxruntime.InferenceSession(path)
        assert json.loads(session.get_modelmeta().custom_metadata_map["keras_csvae"]) == card
        names = [output.name for output in session.get_outputs()]
        return card, lambda **feed: dict(zip(names, session.run(None, feed), strict=True))
    loaded = tf.saved_model.load(str(path))

    def run(**feed):
        name = (
            "with_costs"
            if "costs" in feed
            else "with_row_costs"
            if "row_costs" in feed
            else "serving_default"
        )
        tensors = {
            k: tf.constant(v, tf.string if v.dtype == object else None) for k, v in feed.items()
        }
        return {key: value.numpy() for key, value in loaded.signatures[name](**tensors).items()}

    return card, run


@FORMATS
@pytest.mark.parametrize("kind", ["fitted", "fitted_sdae"])
def test_a_file_answers_as_python_does_for_any_batch(request, tmp_path, format, kind):
    model, (frame, _) = request.getfixturevalue(kind), mixed_table(1000, seed=3)
    frame.loc[0, ["amount", "score", "city", "code"]] = [np.inf, np.nan, "Rome", None]
    frame.loc[1:5, "city"] = [" oslo", "ZÜRICH\t", "Zu\u0308rich", "N/A", "東京"]
    card, run = exported(model, tmp_path, format)
    for size in (0, 1, 7, 1000):
        found = run(**raw_feed(card, frame[:size]))
        assert set(found) == OUTPUTS
        np.testing.assert_allclose(found["probabilities"], model.predict(frame[:size]), atol=1e-5)
        assert (
            np.array(card["classes"])[found["decision"]].tolist()
            == model.decide(frame[:size]).tolist()
        )
    assert found["decision"].dtype == np.int64
    assert [found[name][0] for name in ("blank", "unseen", "out_of_range")] == [2, 1, 1]
    assert not found["unseen"][1:].any()


@FORMATS
def test_the_worked_decisions_and_costs_given_at_serving_time(tmp_path, format):
    (x, y), model = blobs(), CSVAE([[0, 1], [4, 0]], seed=0, **SMALL)
    model.adapt(x, y)
    for risk, decision in [(0.3, 1), (0.1, 0)]:
        set_probabilities(model, [1 - risk, risk])
        _, run = exported(model, tmp_path, format)
        assert run(numeric=x[:1])["decision"].tolist() == model.decide(x[:1]).tolist() == [decision]
    _, run = exported(model, tmp_path, format, costs_input=True)
    assert run(numeric=x[:1], costs=np.float32([[0, 1], [20, 0]]))["decision"].tolist() == [1]
    _, run = exported(model, tmp_path, format, costs_input="rows")
    per_row = np.float32([[[0, 1], [2, 0]], [[np.nan, np.nan], [100, np.nan]]])
    assert run(numeric=x[:2], row_costs=per_row)["decision"].tolist() == [0, 1]

    model = CSVAE([[0, 1, 1], [2, 0, 1], [20, 5, 0]], seed=0, **SMALL)
    model.adapt(x, np.arange(400) % 3)
    set_probabilities(model, [0.7, 0.2, 0.1])
    found = exported(model, tmp_path, format)[1](numeric=x[:1])
    np.testing.assert_allclose(found["expected_costs"], [[2.4, 1.2, 0.9]], rtol=1e-5)
    assert found["decision"].tolist() == [2]


@FORMATS
@pytest.mark.parametrize("fault", ["probabilities", "decision", "unseen"])
def test_a_wrong_export_raises_and_leaves_the_older_files(
    fitted, tmp_path, monkeypatch, format, fault
):
    def spoilt(*arguments):
        outputs = decide(*arguments)
        wrong = {
            "probabilities": outputs["probabilities"] * 1.0001,
            "decision": tf.argmax(outputs["probabilities"], 1),
            "unseen": outputs["unseen"] * 0,
        }
        return outputs | {fault: wrong[fault]}

    decide = graphs.Graph.decide
    if fault == "decision":
        exported(fitted, tmp_path, format)
    before = contents(tmp_path)
    monkeypatch.setattr(graphs.Graph, "decide", spoilt)
    with pytest.raises(ExportError, match=fault):
        fitted.export(tmp_path / format, format=format)
    assert contents(tmp_path) == before


def test_a_file_that_will_not_load_is_not_kept(fitted, tmp_path, monkeypatch):
    def unloadable(graph):
        proto = convert(graph)
        proto.graph.node[-1].op_type = "NoSuchOp"
        return proto

    convert = onnx_file.convert
    monkeypatch.setattr(onnx_file, "convert", unloadable)
    with pytest.raises(ExportError, match="does not run"):
        export.to_onnx(fitted, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_only_the_inference_path_is_in_the_file(fitted, tmp_path):
    graph = onnx.load(export.to_onnx(fitted, tmp_path / "m.onnx").path).graph
    shapes = [tuple(weight.dims) for weight in graph.initializer]
    assert (2, 64, 3) in shapes
    assert tuple(fitted.decoder.head.kernel.shape) not in shapes
    assert tuple(fitted.encoder.posterior.kernel.shape) not in shapes
    constants = {weight.name for weight in graph.initializer}
    assert not any(
        "Random" in node.op_type or (node.input and constants.issuperset(node.input))
        for node in graph.node
    )


@FORMATS
def test_the_encoder_and_the_generator_export(fitted, table, tmp_path, format):
    card, run = exported(fitted, tmp_path, format, part="encoder")
    found = run(**raw_feed(card, table[0]))
    np.testing.assert_allclose(found["latent"], fitted.latent(table[0]), atol=1e-4)
    np.testing.assert_allclose(found["novelty"], fitted.novelty(table[0]), atol=1e-4)
    card, run = exported(fitted, tmp_path, format, part="generator")
    noise = np.random.default_rng(0).standard_normal((200, *card["noise"]), np.float32)
    made = run(noise=noise, label=np.array(card["classes"].index("fraud")))
    assert made["valid"].all()
    assert np.median(made["numeric"][..., 0]) == pytest.approx(np.exp(3), rel=0.3)
    assert {
        text if isinstance(text, str) else text.decode()
        for text in made["categorical"][..., 1].ravel()
    } == {"007", "012", "100"}


def test_a_compact_file_agrees_with_the_full_model(fitted, table, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("keras_csvae.export.compact._TRANSFER_ROWS", 20_000)
    frame, labels = mixed_table(2000, seed=5)
    compact = export.distil(
        fitted, table[0], validation_data=(frame, labels), hidden=(32,), steps=1500
    )
    assert f"{compact.agreement:.2%}" in capsys.readouterr().err
    card, run = exported(compact, tmp_path, "onnx")
    decisions = np.array(card["classes"])[run(**raw_feed(card, frame))["decision"]]
    assert (decisions == fitted.decide(frame)).mean() == pytest.approx(compact.agreement, abs=1e-3)
    assert compact.agreement > 0.95
    assert fitted.costs.mean_cost(labels, decisions) == pytest.approx(compact.cost, abs=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_python_and_onnx_agree_on_random_schemas(tmp_path, seed):
    random = np.random.default_rng(seed)
    makers = [
        lambda: random.normal(size=80) * 10.0 ** random.integers(-8, 12),
        lambda: random.integers(3, size=80) + 1e6,
        lambda: np.full(80, 2.5),
        lambda: random.choice(["a.b", "(x)", "É", "ß", "7", "none", "a|b", "[", "\\"], 80),
        lambda: random.choice([f"k{n}" for n in range(17)], 80),
    ]
    frame = pd.DataFrame(
        {f"c{k}": makers[pick]() for k, pick in enumerate(random.integers(5, size=1 + 2 * seed))}
    )
    frame = frame.mask(random.random(frame.shape) < 0.1 * (seed % 2))
    model = [CSVAE, SDAE, CSVAE.paper, SDAE.paper, CSVAE][seed](seed=seed)
    model.adapt(frame, random.integers(2 + seed, size=80))
    card, run = exported(model, tmp_path, "onnx")
    np.testing.assert_allclose(
        run(**raw_feed(card, frame))["probabilities"], model.predict(frame), atol=1e-5
    )


def test_export_refuses_what_it_cannot_do_safely(fitted, fitted_sdae, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "saved_model.pb").touch()
    for attempt, message in [
        (lambda: export.to_saved_model(fitted, tmp_path), "no export wrote.*notes.txt"),
        (lambda: export.to_onnx(CSVAEClassifier(), tmp_path / "m.onnx"), "fitted model"),
        (
            lambda: export.to_onnx(fitted_sdae, tmp_path / "m.onnx", part="generator"),
            "Only a CSVAE",
        ),
        (lambda: fitted.export(tmp_path / "m", format="tflite"), "format must be"),
    ]:
        with pytest.raises(InputError, match=message):
            attempt()
    assert {path.name for path in tmp_path.iterdir()} == {"notes.txt", "saved_model.pb"}


@pytest.fixture(scope="module")
def earlier_exports(fitted_sdae, tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier")
    for format in ("onnx", "saved_model"):
        fitted_sdae.export(folder / format, format=format)
    return folder


@pytest.mark.parametrize("over_an_export", [False, True])
@pytest.mark.parametrize(
    ("format", "name", "text"),
    [
        ("saved_model", "saved_model/assets/logo.svg", "mine"),
        ("saved_model", "saved_model/variables/notes.txt", "mine"),
        ("saved_model", "saved_model/assets/deep/.hidden", "mine"),
        ("saved_model", "saved_model/saved_model.pb", "mine"),
        ("saved_model", "saved_model.json", '{"format_version": 1, "classes": []}'),
        ("onnx", "onnx.json", "[1, 2]"),
        ("onnx", "onnx.json", "not JSON"),
        ("onnx", "onnx", "a,b\n1,2\n"),
    ],
)
def test_an_export_replaces_no_one_elses_file(
    fitted, earlier_exports, tmp_path, over_an_export, format, name, text
):
    if over_an_export:
        shutil.copytree(earlier_exports, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text(text)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"no export wrote.*{name.removesuffix('/.hidden')}"):
        fitted.export(tmp_path / format, format=format)
    assert contents(tmp_path) == before


def test_an_export_replaces_no_other_programs_model(fitted, tmp_path):
    module = tf.Module()
    module.weight = tf.Variable(1.0)
    tf.saved_model.save(module, str(tmp_path / "saved_model"))
    onnx.save(onnx.ModelProto(producer_name="another"), tmp_path / "onnx")
    before = contents(tmp_path)
    for format in ("onnx", "saved_model"):
        with pytest.raises(InputError, match="no export wrote"):
            fitted.export(tmp_path / format, format=format)
    assert contents(tmp_path) == before


@FORMATS
def test_an_export_replaces_an_earlier_one_that_lost_its_json(
    fitted, earlier_exports, tmp_path, format
):
    shutil.copytree(earlier_exports, tmp_path, dirs_exist_ok=True)
    (tmp_path / f"{format}.json").unlink()
    assert exported(fitted, tmp_path, format, part="encoder")[0]["part"] == "encoder"


@pytest.mark.parametrize("full_at", ["the model", "the JSON"])
def test_a_full_disk_is_explained_and_leaves_the_older_export(
    fitted, earlier_exports, tmp_path, monkeypatch, full_at
):
    def fail(*arguments, **options):
        reason = os.strerror(errno.ENOSPC)
        if full_at == "the JSON":
            raise OSError(errno.ENOSPC, reason)
        raise tf.errors.ResourceExhaustedError(None, None, f"variables.tempstate1; {reason}")

    shutil.copytree(earlier_exports, tmp_path, dirs_exist_ok=True)
    before = contents(tmp_path)
    monkeypatch.setattr(
        *((os, "fsync") if full_at == "the JSON" else (tf.saved_model, "save")), fail
    )
    with pytest.raises(OSError, match=r"saved_model was not written.*Free some space") as caught:
        export.to_saved_model(fitted, tmp_path / "saved_model")
    assert caught.value.errno == errno.ENOSPC
    assert contents(tmp_path) == before
