"""What the command answers without loading Keras."""

from importlib import metadata

import pytest

from csvae_core import command as entry
from csvae_core.command import loading


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit none.csv --target y -o m.keras", "no file none.csv"),
        ("fit t.csv --target y --costs none.csv -o m.keras", "no file none.csv"),
        ("fit t.csv --target y -o m.onnx", "must end in .keras"),
        ("fit t.csv --target y -o none/m.keras", "does not exist"),
        ("evaluate t.csv --target y --model none.keras", "no file none.keras"),
        ("evaluate t.csv --target y --report r.csv", "would hold an HTML page"),
        ("evaluate t.csv --target y --predictions p.json", "cannot be written as p.json"),
        ("tune t.csv --target y -o m.keras --plot p.gif", "The ending of --plot"),
        ("predict old.keras none.csv", "no file none.csv"),
        ("predict none.keras t.csv", "no file none.keras"),
        ("predict old.keras t.csv -o t.csv", "already an input"),
        ("generate none.keras --label a -n 1", "no file none.keras"),
        ("export old.keras --compact none.csv -o m.onnx", "no file none.csv"),
        ("export old.keras -o m.csv", "would hold an exported model"),
        ("monitor old.keras none.csv", "no file none.csv"),
    ],
)
def test_a_wrong_file_is_named_before_anything_is_loaded(
    command, tmp_path, monkeypatch, line, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("x,y\n1,a\n")
    (tmp_path / "old.keras").touch()
    monkeypatch.setattr(loading, "import_quietly", lambda *_: pytest.fail("It loaded the command."))
    status, _, errors = command(*line.split())
    assert status == 2
    assert message in errors


def test_the_version_is_that_of_the_install(capsys):
    with pytest.raises(SystemExit, match="0"):
        entry.main(["--version"])
    assert capsys.readouterr().out == f"keras-csvae {metadata.version('keras-csvae')}\n"
