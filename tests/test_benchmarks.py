"""Every benchmark starts on the present code, and is in the index. None is timed here."""

import ast
import re
import runpy
import sys
from pkgutil import resolve_name

import pytest
from conftest import ROOT

FOLDER = ROOT / "benchmarks"
SCRIPTS = sorted(path.name for path in FOLDER.glob("*.py"))
COMMANDS = [name for name in SCRIPTS if name != "harness.py"]


def names_from_foretell(source):
    """Yield each name that is imported from the package, inside functions too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and (node.module or "").split(".")[0] == "foretell":
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "foretell":
            yield f"foretell.{node.attr}"


@pytest.mark.parametrize("script", COMMANDS)
def test_a_benchmark_answers_help(script, monkeypatch, capsys, tmp_path):
    """A peer that the dev extra lacks must be imported inside the function that uses it."""
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(sys, "argv", [script, "--help"])
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="^0$"):
        runpy.run_path(str(FOLDER / script), run_name="__main__")
    assert capsys.readouterr().out.startswith("usage:")


def test_every_name_that_a_benchmark_takes_from_foretell_exists():
    sources = ((FOLDER / script).read_bytes() for script in SCRIPTS)
    names = {name for source in sources for name in names_from_foretell(source)}
    assert "foretell.server.shapes.shape_of" in names  # which is imported inside a function
    for name in sorted(names):
        resolve_name(name)


def test_the_index_has_a_row_for_every_command_and_for_no_other():
    index = (FOLDER / "README.md").read_text("utf-8")
    assert sorted(re.findall(r"^\| `(\w+\.py)` \|", index, re.MULTILINE)) == COMMANDS
