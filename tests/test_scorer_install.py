"""The scoring install in export/ keeps in step with the whole package. .ci/run installs it."""

import ast
import sys
import tomllib
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.helpers import ROOT

WHOLE, SCORING = (
    tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["project"]
    for folder in (ROOT, ROOT / "export")
)


def floors(project):
    """Ceilings are left out: those of the whole package are for TensorFlow's sake."""
    return {
        canonicalize_name(own.name): [s.version for s in own.specifier if s.operator == ">="]
        for own in map(Requirement, project["dependencies"])
    }


def test_its_version_command_and_floors_are_the_whole_packages():
    for key in ("version", "requires-python", "license", "scripts"):
        assert SCORING[key] == WHOLE[key]
    assert floors(SCORING) == {name: floors(WHOLE)[name] for name in floors(SCORING)}


def test_it_depends_on_just_what_its_code_imports():
    modules = set()
    for path in (ROOT / "csvae_core").rglob("*.py"):
        if path.parent.name == "tasks":  # Only training uses it.
            continue
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module.partition(".")[0])
    providers = metadata.packages_distributions() | {"google": ["protobuf"]}
    others = modules - sys.stdlib_module_names - {"csvae_core", "pyspark"}  # A Spark user has it.
    assert {canonicalize_name(providers[name][0]) for name in others} == set(floors(SCORING))
