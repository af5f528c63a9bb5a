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


def test_no_public_signature_has_loose_keywords_or_returns_any():
    public = [getattr(foretell, name) for name in foretell.__all__]
    methods = [
        method
        for kind in public
        if inspect.isclass(kind) and issubclass(kind, foretell.Model)
        for name, method in inspect.getmembers(kind, inspect.isroutine)
        if not name.startswith("_")
    ]
    assert foretell.LanguageModel.generate in methods
    for function in *filter(inspect.isfunction, public), *methods:
        signature = inspect.signature(function)
        assert signature.return_annotation not in (Any, signature.empty), function
        assert all(it.kind != it.VAR_KEYWORD for it in signature.parameters.values()), function


def test_help_shows_the_keywords_of_the_task():
    assert "lr: The peak learning rate." in pydoc.render_doc(foretell.train)
    regress = pydoc.render_doc(foretell.Regressor.predict)
    assert "explain: bool = False" in regress and "threshold" not in regress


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
