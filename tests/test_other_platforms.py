"""Faults of other platforms and libraries, imitated here as their trackers describe them."""

import errno
import io
import os
import re
import subprocess
import sys
import tomllib

import pytest
import torch
from conftest import ROOT
from packaging.requirements import Requirement

from foretell.nn import vocabulary


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_no_product_is_written_to_a_slice_as_macos_14_would_lose_it(monkeypatch, dtype):
    mm = torch.mm

    def faulty(left, right, *, out):
        if out.is_contiguous() and not out.storage_offset():
            mm(left, right, out=out)

    monkeypatch.setattr(torch, "mm", faulty)
    monkeypatch.setattr(vocabulary, "_SLICE_WEIGHTS", 40)
    monkeypatch.setattr(vocabulary, "_CHUNK_LOGITS", 60)
    torch.manual_seed(0)
    hidden, matrix, targets = torch.randn(7, 8), torch.randn(20, 8).to(dtype), torch.arange(7)
    expected = (hidden @ matrix.float().T).log_softmax(dim=1)[targets, targets]
    torch.testing.assert_close(vocabulary.target_log_probs(hidden, matrix, targets), expected)


def test_a_mac_gets_no_torch_whose_causal_attention_sees_the_future():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    versions = [
        needed.specifier
        for needed in map(Requirement, project["dependencies"])
        if needed.name == "torch"
        and (not needed.marker or needed.marker.evaluate({"sys_platform": "darwin"}))
    ]
    assert not all("2.12.1" in allowed for allowed in versions)
    assert all("2.13.0" in allowed for allowed in versions)


@pytest.mark.parametrize("method", ["write", "flush"])
def test_a_pipe_that_closes_on_windows_is_no_error(command, published, monkeypatch, method):
    def fail(*_, **__):
        raise OSError(errno.EINVAL, "Invalid argument")

    arguments = "score", published["gpt2"].folder, "--text", "the cat"
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", type("Closed", (io.StringIO,), {method: fail})())
        result = command(*arguments)
    assert (result.status, result.err) == (0, "")
    monkeypatch.setattr(
        "foretell.checkpoints.loading.made_ready", fail
    )  # from anywhere else, it is one
    assert command(*arguments).status == 2


def test_the_benchmarks_turn_off_onnx_runtimes_telemetry():
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    code = "import harness, os; assert os.environ['ORT_DISABLE_TELEMETRY'] == '1'"
    subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT / "benchmarks", env=environment, check=True
    )
    for script in (ROOT / "benchmarks").glob("*.py"):
        before, *after = re.split(r"(?:import|from) onnxruntime", script.read_text("utf-8"))
        assert not after or "import harness" in before, script
