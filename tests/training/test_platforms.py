"""What GPUs, Arm, Windows, containers and fastai are reported to do, through mocks."""

import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from conftest import records_for, tiny
from torch.nn import functional

import foretell
from foretell.files.destinations import check_new_file
from foretell.nn import recompute
from foretell.nn.batch import pack
from foretell.nn.memory import release_cache, require_memory
from foretell.tokens.tree import Tree
from foretell.training.devices import autocast, pick_device


@pytest.fixture
def as_if_on_mps(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_mps", True, raising=False)


def test_mps_attention_gets_no_groups_and_no_strides(request, monkeypatch):
    model, batch = tiny("llama"), pack([Tree(np.arange(5))])
    expected, attention = model(batch), functional.scaled_dot_product_attention

    def strict(query, key, value, *rest, enable_gqa):
        assert not enable_gqa and query.shape == key.shape
        assert query.is_contiguous() and key.is_contiguous() and value.is_contiguous()
        return attention(query, key, value, *rest)

    request.getfixturevalue("as_if_on_mps")
    monkeypatch.setattr(functional, "scaled_dot_product_attention", strict)
    torch.testing.assert_close(model(batch), expected)


def test_recomputing_on_mps_draws_the_same_dropout(as_if_on_mps, monkeypatch):
    generator = torch.Generator()  # which, like that of MPS, PyTorch does not restore
    monkeypatch.setattr(torch.mps, "get_rng_state", generator.get_state)
    monkeypatch.setattr(torch.mps, "set_rng_state", generator.set_state)
    ones = torch.ones(9, requires_grad=True)
    noise = recompute.recomputed(lambda values: values * torch.rand(9, generator=generator), ones)
    state = generator.get_state()
    noise.sum().backward()
    assert torch.equal(ones.grad, noise) and torch.equal(generator.get_state(), state)


@pytest.mark.parametrize(("held", "calls"), [(20, 0), (60, 1)])
def test_the_cache_of_mps_is_emptied_once_it_is_large(monkeypatch, held, calls):
    emptied = []
    monkeypatch.setattr(torch.mps, "driver_allocated_memory", lambda: held)
    monkeypatch.setattr(torch.mps, "current_allocated_memory", lambda: 10)
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 100)
    monkeypatch.setattr(torch.mps, "clear_graph_cache", lambda: None, raising=False)
    monkeypatch.setattr(torch.mps, "empty_cache", lambda: emptied.append(1))
    release_cache(torch.device("mps"))
    assert len(emptied) == calls


def test_a_model_loads_where_swap_cannot_be_measured(monkeypatch):
    def fail():
        raise RuntimeError("PdhAddEnglishCounterW failed")

    monkeypatch.setattr(psutil, "swap_memory", fail)
    assert tiny()


@pytest.mark.parametrize("refusals", [3, 15])  # the second outlasts one save
def test_a_file_that_a_scanner_holds_does_not_end_the_run(tmp_path, monkeypatch, refusals):
    replace, left = Path.replace, iter(range(refusals))

    def held(path, target):
        if next(left, None) is not None:
            raise PermissionError(13, "Access is denied")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", held)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    options = {"base": "scratch", "layers": 1, "width": 16, "steps": 3, "save_every": 1}
    foretell.train("tag", records_for("tag", 9), out=tmp_path, **options)
    assert foretell.load(tmp_path).summary["steps"] == 3
    assert not list(tmp_path.glob(".*"))


def test_an_unwritable_folder_is_found_without_tempfile(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(13, "Access is denied")

    monkeypatch.setattr(Path, "touch", refuse)
    monkeypatch.delattr(tempfile, "TemporaryFile")
    with pytest.raises(foretell.InputError, match="Cannot write .*Access is denied"):
        check_new_file(tmp_path / "a.csv", [".csv"])


@pytest.mark.parametrize("bf16", [False, True])
def test_the_callers_precision_stands(bf16):
    with torch.autocast("cpu", torch.float16), autocast(torch.device("cpu"), bf16=bf16):
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.float16


def test_mps_attention_has_dropout_without_a_gradient(as_if_on_mps, monkeypatch):
    def refuse(*_, **__):
        raise NotImplementedError("scaled_dot_product_attention for MPS does not support dropout")

    model, batch = tiny().train(), pack([Tree(np.arange(9))])
    model.attention_dropout = 0.5
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    monkeypatch.setattr(functional, "scaled_dot_product_attention", refuse)
    with torch.no_grad():
        assert not torch.equal(model(batch), model(batch))


def test_cuda_attention_leaves_out_cudnn(monkeypatch):
    attention, allowed = functional.scaled_dot_product_attention, []

    def watched(*inputs, **options):
        allowed.append(torch.backends.cuda.cudnn_sdp_enabled())
        return attention(*inputs, **options)

    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(functional, "scaled_dot_product_attention", watched)
    tiny()(pack([Tree(np.arange(5))]))
    assert allowed == [False, False] and torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize(
    ("gpu", "built", "device"),
    [
        ((7, 0), "sm_75 sm_80 sm_120 compute_120", "cpu"),
        ((8, 9), "sm_75 sm_86", "cuda"),
        ((12, 0), "sm_80 sm_90", "cpu"),
        ((12, 0), "sm_90a compute_90", "cuda"),
        ((9, 4), "gfx942", "cuda"),
    ],
)
def test_a_gpu_with_no_kernels_is_passed_over(monkeypatch, gpu, built, device):
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", built.split)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: gpu)
    assert pick_device("auto").type == device
    if device == "cpu":
        with pytest.raises(foretell.InputError, match="Use --device cpu"):
            pick_device("cuda")


@pytest.fixture
def engine():
    usual = torch.backends.quantized.engine
    yield torch.backends.quantized
    torch.backends.quantized.engine = usual


@pytest.mark.skipif(
    "qnnpack" not in torch.backends.quantized.supported_engines, reason="needs QNNPACK"
)
def test_int8_takes_qnnpack_on_arm(published, engine, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    exact, rounded = (
        foretell.load(published["llama"].folder, precision=precision).score("the cat sat").log_prob
        for precision in ("fp32", "int8")
    )
    assert engine.engine == "qnnpack" and rounded == pytest.approx(exact, rel=0.02)


def test_int8_without_its_operators_is_refused(command, published, monkeypatch):
    monkeypatch.setattr(torch.ops, "quantized", object())
    arguments = "score", published["llama"].folder, "--text", "a", "--precision"
    result = command(*arguments, "int8")
    assert result.status == 2 and "--precision fp32" in result.err
    assert command(*arguments, "fp32").status == 0


@pytest.mark.parametrize(
    ("line", "folder", "limit", "usage", "prefix"),
    [
        ("0::/", "", "memory.max", "memory.current", ""),
        ("0::/job/step", "job", "memory.max", "memory.current", ""),
        (
            "4:memory:/docker/a",
            "memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_",
        ),
    ],
)
def test_a_containers_limit_counts(tmp_path, monkeypatch, line, folder, limit, usage, prefix):
    stat = f"anon 500\n{prefix}active_file 100\n{prefix}inactive_file 300\n"
    (group := tmp_path / folder).mkdir(exist_ok=True)
    for name, text in {limit: "1000\n", usage: "900\n", "memory.stat": stat, "own": line}.items():
        (group / name).write_text(text, encoding="utf-8")
    monkeypatch.setattr("foretell.nn.memory._CGROUPS", tmp_path)
    monkeypatch.setattr("foretell.nn.memory._MY_CGROUPS", group / "own")
    require_memory(500, "It", "Stop")
    with pytest.raises(foretell.InputError, match="is free"):
        require_memory(501, "It", "Stop")
    (group / limit).write_text("max\n", encoding="utf-8")
    require_memory(501, "It", "Stop")
