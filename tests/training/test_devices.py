"""bf16 on any machine; the rest only where there is a GPU."""

import json

import pytest
import torch
from conftest import TASKS, records_for

import foretell
from foretell.nn.precision import is_quick_at_bf16

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
mps = pytest.mark.skipif(not torch.mps.is_available(), reason="needs Apple's MPS")


def losses(task, base, out, **options):
    model = foretell.train(task, records_for(task, 20), out=out, base=base, steps=4, **options)
    log = map(json.loads, (out / "metrics.jsonl").read_bytes().splitlines())
    return [*(entry["loss"] for entry in log if "loss" in entry), model.summary["valid"]["loss"]]


@pytest.mark.parametrize(
    ("task", "family"), [*((task, "llama") for task in TASKS), ("classify", "mpnet")]
)
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"device": "cpu", "precision": "bf16"}, 0.05),
        pytest.param({"device": "cuda", "precision": "fp32"}, 1e-3, marks=cuda),
        pytest.param({"device": "cuda", "precision": "bf16"}, 0.05, marks=cuda),
        pytest.param({"device": "cuda", "precision": "fp32", "compile": True}, 1e-3, marks=cuda),
        pytest.param({"device": "mps"}, 1e-3, marks=mps),
    ],
)
def test_training_agrees_with_fp32_on_the_cpu(
    published, encoders, tmp_path, task, family, options, tolerance
):
    base = (published | encoders)[family].folder  # the default classifier is on MPNet
    expected = losses(task, base, tmp_path / "plain", device="cpu")
    found = losses(task, base, tmp_path / "other", **options)
    assert found == pytest.approx(expected, rel=tolerance)
    if options.get("precision") == "bf16":
        assert found != expected


@cuda
def test_cuda_scores_and_samples_as_the_cpu_does(published):
    cpu, gpu = (
        foretell.load(published["gpt2"].folder, device=device) for device in ("cpu", "cuda")
    )
    assert gpu.score("the cat").log_prob == pytest.approx(cpu.score("the cat").log_prob, abs=1e-3)
    assert gpu.generate("the", temperature=0) == cpu.generate("the", temperature=0)


@pytest.mark.parametrize(
    ("instructions", "quick"),
    [
        ("avx2 sse4a", False),
        ("avx512_bf16", False),
        ("avx512_bf16 sse4a", True),
        ("amx_bf16", True),
    ],
)
def test_bf16_is_chosen_for_a_processor_that_is_quick_at_it(monkeypatch, instructions, quick):
    monkeypatch.setattr(
        torch.cpu, "get_capabilities", lambda: dict.fromkeys(instructions.split(), True)
    )
    assert is_quick_at_bf16(torch.device("cpu")) == quick


def test_bf16_is_chosen_for_a_recent_gpu(monkeypatch):
    for capability, quick in ((7, 5), False), ((8, 0), True):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _, value=capability: value)
        assert is_quick_at_bf16(torch.device("cuda")) == quick
