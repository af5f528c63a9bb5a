"""foretell-runtime asks for a part of what foretell does. tests/runtime installs it."""

import re
import tomllib

from conftest import ROOT

from foretell.installs import LEFT_OUT

FULL, RUNTIME = (
    tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["project"]
    for folder in (ROOT, ROOT / "runtime")
)


def test_both_distributions_ask_for_the_same_versions():
    extras = FULL["optional-dependencies"]
    assert set(RUNTIME["dependencies"]) <= {*FULL["dependencies"], *extras["onnx"]}
    assert RUNTIME["optional-dependencies"] == {name: extras[name] for name in ("parquet", "serve")}
    for key in "license", "requires-python", "scripts":
        assert RUNTIME[key] == FULL[key]
    assert (ROOT / "runtime" / "LICENSE").read_bytes() == (ROOT / "LICENSE").read_bytes()


def test_every_dependency_that_the_runtime_leaves_out_is_explained():
    left_out = set(FULL["dependencies"]) - set(RUNTIME["dependencies"])
    assert {re.match(r"[\w-]+", requirement)[0] for requirement in left_out} == set(LEFT_OUT)
