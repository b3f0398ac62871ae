"""The examples, the runnable searches and the code in the docs all run."""

import ast
import re
import runpy
import shlex
import sys

import pytest

from docs.build_reference import reference
from keras_csvae_command import build_parser
from tests.helpers import COSTS, DATA, ROOT, mixed_table, python, real_table

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SCRIPTS = {
    "examples/keras_script.py": ([], "malignant"),
    "examples/sklearn_pipeline.py": ([], "Finding 99%"),
    "examples/alloys_levels.py": ([DATA], "The model saves"),
    "examples/row_costs.py": ([], "review"),
    "examples/generation.py": ([], "proline"),
    "tuning/alpha_psi.py": ([2], "Expected cost"),
    "tuning/paper_grid.py": ([DATA, 2], "expected macro F1"),
}
# Imports run down this list and never up.
LAYERS = [
    *("errors", "files", "progress", "plotting", "settings", "tables", "costs", "decisions"),
    *("training", "models", "resampling", "estimators", "evaluation", "tuning", "export", "cli"),
]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_runs(script, tmp_path, monkeypatch, capsys):
    arguments, expected = SCRIPTS[script]
    if DATA in arguments:
        real_table("alloys")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
    runpy.run_path(str(ROOT / script), run_name="__main__")
    assert expected in capsys.readouterr().out


def test_the_search_with_several_workers_runs(tmp_path):
    assert "Expected cost" in python(ROOT / "tuning" / "several_workers.py", 1, 2, cwd=tmp_path)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_a_pages_python_runs(page, tmp_path, monkeypatch):
    """Pages speak of a frame `X`, labels `y` of ok, watch and fraud, and files made from them."""
    monkeypatch.chdir(tmp_path)
    X, y = mixed_table(300)
    X.assign(label=y).to_parquet("claims.parquet")
    COSTS.to_frame().to_csv("costs.csv")
    names = {"X": X, "y": y}
    for code in blocks(page, "python"):
        exec(code, names)
    assert len(names) > 3


def test_the_commands_in_the_docs_parse():
    lines = [line for page in PAGES for code in blocks(page, "sh") for line in code.splitlines()]
    commands = [
        shlex.split(line, comments=True) for line in lines if line.startswith("keras-csvae")
    ]
    assert len({build_parser().parse_args(words[1:]).command for words in commands}) >= 8


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_reference_is_current():
    assert (ROOT / "docs" / "api.md").read_text("utf-8") == reference(), (
        "run docs/build_reference.py"
    )


def test_imports_run_one_way():
    for path in (ROOT / "keras_csvae").rglob("*.py"):
        own = path.relative_to(ROOT / "keras_csvae").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            parts = (getattr(node, "module", None) or "").split(".")
            if own in LAYERS and parts[0] == "keras_csvae" and len(parts) > 1:
                assert LAYERS.index(parts[1]) <= LAYERS.index(own), f"{path} imports {node.module}"
