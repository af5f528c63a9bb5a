"""What `help` and a type checker see of the public interface."""

import inspect
import os
import pydoc
import subprocess
import sys
from pathlib import Path
from typing import Any

from conftest import ROOT

import foretell
from foretell.integrations import sklearn


def our_functions(public):
    """A function itself, or those of a class's public methods and properties that are ours."""
    if not inspect.isclass(public):
        return [public]
    members = (
        member for key, member in inspect.getmembers(public) if key == "__init__" or key[0] != "_"
    )
    functions = filter(inspect.isroutine, (getattr(member, "fget", member) for member in members))
    return [
        function
        for function in functions
        if str(getattr(function, "__module__", "")).startswith("foretell")
    ]


def test_no_public_signature_has_loose_keywords_or_returns_any():
    public = [getattr(module, name) for module in (foretell, sklearn) for name in module.__all__]
    functions = [function for name in public for function in our_functions(name)]
    some = foretell.serve, foretell.LanguageModel.generate, foretell.Score.perplexity.fget
    assert {*some, foretell.Chat.send, sklearn.TextRegressor.__init__} <= set(functions)
    for function in functions:
        signature = inspect.signature(function)
        assert signature.return_annotation not in (Any, "Any", signature.empty), function
        for parameter in signature.parameters.values():
            assert parameter.kind != parameter.VAR_KEYWORD, function
            assert parameter.name == "self" or parameter.annotation not in (
                Any,
                "Any",
                parameter.empty,
            ), function


def test_help_shows_the_keywords_of_the_task():
    assert "lr: The peak learning rate." in pydoc.render_doc(foretell.train)
    regress = pydoc.render_doc(foretell.Regressor.predict)
    assert "explain: bool = False" in regress and "threshold" not in regress
    assert "-> list[foretell.predict.results.ValueResult]" in regress


def test_mypy_accepts_a_users_script_and_rejects_its_misspelt_keywords():
    """The project's settings are strict, so an `ignore` that hides no error is an error."""
    without_torch = "--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"
    script = Path(__file__).with_name("user_script.py")
    result = subprocess.run(
        [sys.executable, "-m", "mypy", *without_torch, "--cache-dir", os.devnull, script],
        cwd=ROOT,
        env=os.environ | {"MYPYPATH": "src"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
