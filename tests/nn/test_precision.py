import json
import shutil

import numpy as np
import pytest
import torch
from conftest import TASKS, prose, records_for, round_to_bf16, tiny

import foretell
from foretell.nn.batch import pack
from foretell.nn.precision import Int8Product
from foretell.tokens.tree import Tree
from foretell.training import devices


def test_int8_keeps_small_channels_and_small_tokens_beside_large_ones():
    torch.manual_seed(0)
    inputs, weight, bias = torch.randn(6, 128), torch.randn(40, 128), torch.randn(40)
    inputs[:, 5] = 30
    inputs[0] *= 1000

    def error(found):
        exact = inputs @ weight.T + bias
        return (found - exact).norm(dim=1) / exact.norm(dim=1)

    product = Int8Product(weight, bias)
    assert error(product(inputs)).max() < 0.02
    assert error(torch.cat([product(row[None]) for row in inputs])).max() < 0.02
    step = inputs[:, 5:6] / 127  # without the rotation, even exact weights do worse
    assert error((inputs / step).round() * step @ weight.T + bias).min() > 0.02


def test_int8_does_not_overflow_where_every_weight_and_input_is_the_largest():
    """An odd width is not rotated. Only an x86 processor without VNNI could overflow."""
    found = Int8Product(torch.ones(4, 33))(torch.ones(2, 33))
    torch.testing.assert_close(found, torch.full((2, 4), 33.0), atol=0, rtol=0.01)


@pytest.mark.parametrize("preset", ["modern", "llama", "gpt2"])
@pytest.mark.parametrize("sizes", [(5,), (5, 5), (3, 9, 6)])
def test_spare_tokens_change_no_state_and_no_gradient(preset, sizes):
    model, random = tiny(preset), np.random.default_rng(0)
    batch = pack([Tree(random.integers(20, size=size)) for size in sizes])
    results = []
    for each in batch, batch.with_padding(7):
        hidden = model(each)[: sum(sizes)]
        results.append(
            [hidden, *torch.autograd.grad(hidden.sin().sum(), model.blocks.parameters())]
        )
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("task", TASKS)
def test_every_task_answers_nearly_alike_in_lower_precision(published, encoders, tmp_path, task):
    base = (published["llama"] if task in ("lm", "choose") else encoders["mpnet"]).folder
    data = records_for(task, 20)
    exact = foretell.train(task, data, out=tmp_path, base=base, steps=3).evaluate(data)["loss"]
    assert foretell.load(tmp_path).evaluate(data)["loss"] == pytest.approx(exact, abs=1e-5)
    for precision in "bf16", "int8":
        found = foretell.load(tmp_path, device="cpu", precision=precision).evaluate(data)["loss"]
        assert found != exact and found == pytest.approx(exact, rel=0.03, abs=0.01)


@pytest.mark.parametrize(
    ("family", "task", "options"),
    [
        *(("llama", task, {}) for task in TASKS),
        *(("mpnet", task, {}) for task in ("classify", "regress", "tag")),
        ("llama", "classify", {"label_words": "none", "depth": 1}),
        ("llama", "classify", {"lm_weight": 0.5}),
        ("llama", "classify", {"recipe": "ulmfit"}),
        ("llama", "classify", {"lora": 2}),
        ("llama", "choose", {"recipe": "gpt1"}),
    ],
)
def test_a_base_stored_in_bf16_trains_as_the_same_numbers_in_fp32_do(
    published, encoders, tmp_path, family, task, options
):
    data, losses = records_for(task, 20), []
    for dtype in torch.bfloat16, torch.float32:
        base = shutil.copytree((published | encoders)[family].folder, tmp_path / str(dtype))
        round_to_bf16(base, stored_as=dtype)
        given = {"out": base / "run", "base": base, "steps": 3, "freeze": 1, "precision": "fp32"}
        losses.append(foretell.train(task, data, **given, **options).evaluate(data)["loss"])
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


def test_an_export_keeps_the_stored_weights_whatever_the_precision(published, tmp_path):
    for precision in "fp32", "int8":
        foretell.load(published["llama"].folder, precision=precision).export(tmp_path / precision)
    assert len({file.read_bytes() for file in tmp_path.glob("*/model.safetensors")}) == 1


@pytest.mark.parametrize("first", [False, True])
def test_a_resumed_run_keeps_the_precision_that_auto_chose(tmp_path, monkeypatch, first):
    def train(name, **more):
        options = {"layers": 1, "width": 32, "steps": 6, "save_every": 2, "device": "cpu"}
        return foretell.train("lm", [prose(400)], out=tmp_path / name, **options | more)

    def stop_late(device, seed, steps=iter(range(9))):  # noqa: B008
        if next(steps) == 4:
            raise KeyboardInterrupt
        devices.seed_dropout(device, seed)

    monkeypatch.setattr(devices, "is_quick_at_bf16", lambda _: True)
    monkeypatch.setattr(devices, "_WIDE_ENOUGH_FOR_BF16", 1 if first else 100)
    whole = train("whole").summary
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr("foretell.training.loop.seed_dropout", stop_late)
        train("cut")
    stored = json.loads((tmp_path / "cut" / "foretell.json").read_bytes())
    assert stored["origin"]["plans"][0]["bf16"] == whole["settings"]["bf16"] == first
    monkeypatch.setattr(devices, "_WIDE_ENOUGH_FOR_BF16", 100 if first else 1)
    assert train("cut", resume=True).summary["valid"]["loss"] == whole["valid"]["loss"]
