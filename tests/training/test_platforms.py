"""What MPS, Windows and fastai are reported to do, through mocks. None of them is run here."""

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
from foretell.nn.batch import Tree, pack
from foretell.nn.memory import release_cache
from foretell.training.devices import autocast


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
    noise = recompute.recomputed(lambda it: it * torch.rand(9, generator=generator), ones)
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
