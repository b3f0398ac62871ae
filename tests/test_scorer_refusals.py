"""`Scorer` says what is wrong with a file that it cannot use."""

import io
import json
import zipfile

import onnx
import pytest

from csvae_core import InputError, Scorer


def with_card(content, **changes):
    model = onnx.load_from_string(content)
    [entry] = [entry for entry in model.metadata_props if entry.key == "keras_csvae"]
    entry.value = json.dumps(json.loads(entry.value) | changes)
    return model.SerializeToString()


def without(content, part):
    model = onnx.load_from_string(content)
    del part(model)[:]
    return model.SerializeToString()


def zipped(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("config.json", "{}")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"", "is damaged"),
        (lambda content: content[: len(content) // 2], "is damaged"),
        (lambda content: content[:-1], "is damaged"),
        (lambda content: b"a,b\n1,2\n", "not an ONNX file"),
        (zipped, "Export it first"),
        (lambda content: without(content, lambda m: m.metadata_props), "not an ONNX file from"),
        (lambda content: without(content, lambda m: m.graph.initializer), "cannot load"),
        (lambda content: without(content, lambda m: m.graph.node), "cannot load"),
        (lambda content: with_card(content, schema=None), "is damaged"),
        (lambda content: with_card(content, policy=[]), "is damaged"),
        (lambda content: with_card(content, format_version=99), "Upgrade keras-csvae"),
        (lambda content: with_card(content, part="encoder"), "needs a classifier"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused(lender, tmp_path, damage, message):
    (tmp_path / "m.onnx").write_bytes(damage(lender[1].read_bytes()))
    with pytest.raises(InputError, match=message):
        Scorer(tmp_path / "m.onnx")


def test_other_mistakes_are_explained(lender):
    path, folder = lender[1], lender[1].parent
    for attempt, message in [
        (lambda: Scorer(folder / "absent.onnx"), "no file"),
        (lambda: Scorer(folder), "not a SavedModel"),
        (lambda: Scorer(path, threads=0), "threads must be"),
        (lambda: Scorer(path).predict_proba(folder / "absent.csv"), "no file"),
    ]:
        with pytest.raises(InputError, match=message):
            attempt()
