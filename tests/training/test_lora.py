"""LoRA, frozen weights in half precision, and folders that hold only what they need."""

import copy
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
from conftest import TASKS, colour_texts, prose, randomised, records_for, round_to_bf16
from safetensors.torch import load, save

import foretell
from foretell.checkpoints import folder as runs
from foretell.checkpoints.loading import load_backbone
from foretell.inference.windows import Window
from foretell.nn.linear import LORA_ALPHA
from foretell.options import Training
from foretell.tasks.lm.model import LanguageModelling
from foretell.training.devices import fitted_to
from foretell.training.loop import accumulate_gradients, set_up
from foretell.training.plan import Budget, Plan

THEIRS = {
    "attention.input": "self_attn.q_proj self_attn.k_proj self_attn.v_proj",
    "attention.output": "self_attn.o_proj",
    "mlp.gate": "mlp.gate_proj",
    "mlp.input": "mlp.up_proj",
    "mlp.output": "mlp.down_proj",
}
USUAL = {"lr": 1, "weight_decay": 0, "warmup": 1, "cooldown": 1, "checks": 1}
PLAN = Plan(budget=Budget(), batch_size=2, optimiser="adamw", lora=3, **USUAL)


def weights_in(folder, name="model.safetensors"):
    return load(Path(folder, name).read_bytes())


@pytest.fixture
def half(publish):
    return round_to_bf16(publish("llama", num_hidden_layers=4).folder)


def in_our_order(up, name, head_dim):
    """We rotate neighbouring channels, and they rotate halves."""
    if name.endswith(("q_proj", "k_proj")):
        return up.unflatten(0, (-1, 2, head_dim // 2)).transpose(1, 2).flatten(0, 2)
    return up


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_gradients_equal_pefts(publish, family, dtype):
    folder, reference = publish(family)
    reference = copy.deepcopy(reference).to(dtype)
    reference.save_pretrained(folder)
    reference = type(reference).from_pretrained(folder, dtype=torch.float32)
    settings = peft.LoraConfig(r=3, lora_alpha=LORA_ALPHA, target_modules="all-linear")
    peer = peft.get_peft_model(reference, settings)
    for name, module in peer.named_modules():
        if name.endswith("lora_B"):
            randomised(module).default.weight.data /= 10
    tokens = np.random.default_rng(0).integers(50, size=(2, 12))
    peer(torch.tensor(tokens), labels=torch.tensor(tokens)).loss.backward()

    task = LanguageModelling(load_backbone(folder))
    set_up(task, PLAN)
    expected, head_dim = {}, task.transformer.config.head_dim
    for layer, block in enumerate(task.transformer.blocks):
        for ours, names in THEIRS.items():
            adapter = block.get_submodule(ours).adapter
            theirs = {
                name: reference.model.layers[layer].get_submodule(name) for name in names.split()
            }
            downs = [layer.lora_A.default.weight for layer in theirs.values()]
            ups = {name: layer.lora_B.default.weight for name, layer in theirs.items()}
            adapter.down.data = torch.cat(downs).detach()
            adapter.up.data = torch.cat(
                [in_our_order(ups[name].data, name, head_dim) for name in ups]
            )
            expected[adapter.down] = torch.cat([down.grad for down in downs])
            expected[adapter.up] = torch.cat(
                [in_our_order(ups[name].grad, name, head_dim) for name in ups]
            )
    accumulate_gradients(task, [Window(row) for row in tokens], PLAN)
    assert {weight for weight in task.parameters() if weight.requires_grad} == set(expected)
    assert task.transformer.blocks[0].mlp.input.weight.dtype == dtype
    for weight, gradient in expected.items():
        torch.testing.assert_close(weight.grad, gradient, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("kind", ["decoder", "encoder"])
def test_a_merged_run_gives_the_figures_of_its_adapters(
    published, encoders, tmp_path, monkeypatch, task, kind
):
    # The trained weights are kept even if the probe does better, or there would be no update.
    monkeypatch.setattr("foretell.training.objective.Objective.replaces", lambda *_, **__: True)
    base = (encoders["bert"] if kind == "encoder" and task != "lm" else published["gpt2"]).folder
    data, valid = records_for(task, 20), records_for(task, 9, seed=1)
    model = foretell.train(task, data, valid=valid, out=tmp_path, base=base, lora=2, steps=6)
    before, after = load_backbone(base).transformer.state_dict(), weights_in(tmp_path)
    changed = {name for name in before if name in after and not before[name].equal(after[name])}
    assert not any("adapter" in name for name in after)
    assert all(name.endswith(("input.weight", "output.weight")) for name in changed)
    ranks = [
        int(torch.linalg.matrix_rank(after[name] - before[name], rtol=1e-3))
        for name in changed
        if "mlp" in name
    ]
    assert ranks and max(ranks) <= 2
    found = foretell.load(tmp_path).evaluate(valid)["loss"]
    assert found == pytest.approx(model.summary["valid"]["loss"], abs=1e-4)


def test_checkpoints_write_only_what_changes_and_resume_exactly(half, tmp_path, monkeypatch):
    options = {"base": half, "lora": 2, "steps": 8, "save_every": 2}
    foretell.train("lm", [prose(400)], out=tmp_path / "whole", **options)
    written, write = [], runs.write_weights

    def spy(path, weights):
        if sum(name == "trained.safetensors" for name in written) == 3:
            raise KeyboardInterrupt
        written.append(path.name)
        write(path, weights)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(runs, "write_weights", spy)
        foretell.train("lm", [prose(400)], out=tmp_path / "cut", **options)
    assert written.count("model.safetensors") == 1
    assert all("adapter" in name for name in weights_in(tmp_path / "cut", "trained.safetensors"))
    scores = {
        foretell.load(folder).score("the cat").log_prob for folder in (half, tmp_path / "cut")
    }
    assert len(scores) == 2
    foretell.train("lm", [prose(400)], out=tmp_path / "cut", resume=True, **options)
    whole, resumed = (weights_in(tmp_path / name) for name in ("whole", "cut"))
    assert all(whole[name].equal(resumed[name]) for name in whole)
    assert {weight.element_size() for weight in resumed.values() if weight.ndim == 2} == {2}
    assert not (tmp_path / "cut" / "trained.safetensors").exists()


def test_a_run_holds_the_layers_that_run_in_their_own_precision(half, tmp_path, command):
    trained = foretell.train(
        "classify", colour_texts(20), out=tmp_path, base=half, depth=2, freeze=1, steps=3
    )
    stored = weights_in(tmp_path)
    kinds = {
        name: weight.dtype for name, weight in stored.items() if name.endswith("mlp.input.weight")
    }
    assert list(kinds.items()) in (
        [
            ("blocks.0.mlp.input.weight", torch.bfloat16),
            ("blocks.1.mlp.input.weight", torch.float32),
        ][::step]
        for step in (1, -1)
    )
    # Its base still has the rest, for use as a language model.
    whole = foretell.LanguageModel(trained._checkpoint).score("a cat")
    assert foretell.LanguageModel.load(tmp_path).score("a cat") == whole
    weights = weights_in(half)
    weights["model.layers.3.mlp.up_proj.weight"] *= 2
    Path(half, "model.safetensors").write_bytes(save(weights))
    result = command("score", tmp_path, "--text", "a cat")
    assert result.status == 2 and "has changed" in result.err
    expected = trained.predict(["a red cat"])[0]["probabilities"]
    shutil.rmtree(half)
    assert foretell.load(tmp_path).predict(["a red cat"])[0]["probabilities"] == pytest.approx(
        expected
    )
    result = command("generate", tmp_path, "a", "--max-tokens", 3)
    assert result.status == 2 and "Restore that base" in result.err
    with pytest.raises(foretell.InputError, match="Restore that base"):
        foretell.train("lm", [prose(400)], out=tmp_path / "new", base=tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base": "scratch"}, "needs a trained model"),
        ({"lora": 33}, "past the model's width"),
        ({"freeze": 4}, "no layer to adapt"),
    ],
)
def test_what_cannot_work_is_refused(half, tmp_path, options, message):
    with pytest.raises(foretell.InputError, match=message):
        foretell.train("lm", [prose(400)], out=tmp_path, **{"base": half, "lora": 2} | options)


@pytest.mark.parametrize("task", ["lm", "classify"])
def test_a_model_that_cannot_fit_is_refused_before_its_weights_are_read(half, tmp_path, task):
    path = Path(half, "config.json")
    path.write_text(
        path.read_text("utf-8").replace(
            '"intermediate_size": 48', '"intermediate_size": 48000000000'
        ),
        "utf-8",
    )
    Path(half, "model.safetensors").unlink()
    with pytest.raises(foretell.InputError, match="GB is free. Give lora=16"):
        foretell.train(task, records_for(task, 20), out=tmp_path / "run", base=half)


def test_a_larger_base_takes_fewer_tokens_in_a_pass(half):
    transformer, plan = load_backbone(half).transformer, replace(PLAN, micro_batch_tokens=1024)

    def tokens(layers, asked=None, **changes):
        shape = {"width": 960, "heads": 15, "kv_heads": 5, "mlp_width": 2560}  # SmolLM2-360M's
        transformer.config = replace(transformer.config, layers=layers, own_head_dim=0, **shape)
        options = Training(micro_batch_tokens=asked)
        return fitted_to(transformer, replace(plan, **changes), options).micro_batch_tokens

    assert 256 == tokens(200) < tokens(32) < tokens(16) < tokens(8) == 1024
    assert tokens(32, freeze=24) == tokens(32, lora=0) == 1024
    assert tokens(32, asked=900) == 900
