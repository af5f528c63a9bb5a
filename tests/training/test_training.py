import copy
import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import PLAN, prose, tiny

import foretell
from foretell.inference.windows import Window
from foretell.models.backbone import Backbone
from foretell.options import Training
from foretell.tasks.lm.model import LanguageModelling
from foretell.tasks.scratch import size_model
from foretell.tokens.tree import micro_batches
from foretell.training.loop import Stage, epoch_order, fit
from foretell.training.muon import Muon, orthogonalise
from foretell.training.optimisers import Optimiser, State
from foretell.training.plan import Budget

SMALL = {"layers": 1, "width": 32, "context": 16}


def test_openai_adam_matches_its_formula():
    model = torch.nn.Linear(3, 2).double()
    optimiser = Optimiser(model, replace(PLAN, optimiser="openai_adam"))
    expected = [weight.detach().clone() for weight in model.parameters()]
    moments = [(0, 0), (0, 0)]
    torch.manual_seed(0)
    for step, scale in enumerate([1e-7, 1e-7, 5.0, 0.1], 1):  # epsilon matters, then the clip
        gradients = [scale * torch.randn_like(weight) for weight in expected]
        for weight, gradient in zip(model.parameters(), gradients, strict=True):
            weight.grad = gradient.clone()
        optimiser.clip()
        optimiser.step(step, 0.5)
        norm = math.sqrt(sum(gradient.square().sum() for gradient in gradients))
        rate = 0.01 * 0.5 * math.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        for at, weight in enumerate(expected):
            gradient = gradients[at] / max(1, norm)
            mean = 0.9 * moments[at][0] + 0.1 * gradient
            square = 0.999 * moments[at][1] + 0.001 * gradient**2
            moments[at] = mean, square
            weight -= rate * (mean / (square.sqrt() + 1e-8) + 0.1 * weight * (weight.ndim > 1))
        torch.testing.assert_close(list(model.parameters()), expected, atol=1e-10, rtol=0)


@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_orthogonalising_keeps_singular_vectors_and_evens_out_their_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonalise(matrix[None])[0] @ right.T
    torch.testing.assert_close(core, core.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < core.diag().min() <= core.diag().max() < 1.25


def test_muon_agrees_with_pytorchs():
    torch.manual_seed(0)
    ours = [torch.nn.Parameter(torch.randn(shape)) for shape in [(24, 8), (24, 8), (8, 24)]]
    theirs, start = copy.deepcopy(ours), copy.deepcopy(ours)
    settings = {"lr": 0.1, "weight_decay": 0.1, "momentum": 0.9}
    optimisers = Muon(ours, **settings), torch.optim.Muon(theirs, **settings)
    for _ in range(3):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    for one, other, first in zip(ours, theirs, start, strict=True):
        assert (one - other).norm() < 0.05 * (other - first).norm()  # theirs iterates in bf16


@pytest.mark.parametrize("count", [1, 7, 8, 203])
def test_sortish_order_holds_each_example_once(count):
    examples = [Window(np.zeros(2 + index % 50)) for index in range(count)]
    order = epoch_order(examples, 8, np.random.default_rng(0), by_length=True)
    assert sorted(order) == list(range(count))


def test_sortish_batches_are_of_like_length_and_new_in_each_epoch():
    sizes = np.random.default_rng(0).permutation(800) + 2
    examples = [Window(np.zeros(size)) for size in sizes]
    first, second = (
        epoch_order(examples, 8, np.random.default_rng(seed), by_length=True).reshape(-1, 8)
        for seed in (0, 1)
    )
    assert np.ptp(sizes[first], axis=1).mean() < 50
    assert not set(map(frozenset, first)) & set(map(frozenset, second))
    assert abs(np.corrcoef(np.arange(25), sizes[first[:25, 0]])[0, 1]) < 0.6


def test_micro_batches_are_bounded_by_tokens():
    examples = [Window(np.zeros(size + 1)) for size in [3, 40, 9, 9, 10, 2]]
    assert list(micro_batches(examples, 20)) == [[1], [4, 2], [3, 0], [5]]


def test_the_best_weights_are_kept_not_the_last():
    task = LanguageModelling(Backbone(tiny(), tokenizer=None))
    train, valid = [Window(np.array([1, 2, 3, 4]))], [Window(np.array([1, 2, 3, 7]))]
    plan = replace(PLAN, budget=Budget(steps=60), checks=5)
    state = State(task, plan)
    fit(Stage(task, lambda _: train, valid, plan), state)
    losses = [entry["valid"]["loss"] for entry in state.history.log if "valid" in entry]
    assert len(losses) == 5
    assert task.measure(valid)["loss"] == min(losses) < losses[-1]


def test_size_and_regularisation_follow_the_text_and_the_budget():
    def sized(tokens, seconds):
        config, plan = size_model(67, tokens, Budget(seconds=seconds), Training(), example=None)
        return config.block_weights, plan

    assert sized(10**6, 5)[0] < sized(10**6, 100)[0] < sized(10**6, 600)[0] < sized(10**8, 10**4)[0]
    assert sized(10**5, 600)[0] < sized(10**6, 600)[0]
    small, large = sized(10**5, 60)[1], sized(10**7, 60)[1]
    assert small.dropout > large.dropout == 0
    assert small.weight_decay > large.weight_decay


@pytest.mark.parametrize("tokenizer", ["char", "bpe"])
def test_a_model_learns_and_its_folder_gives_the_same_model(tmp_path, tokenizer, capfd):
    valid = [prose(200, seed=1)]
    model = foretell.train(
        "lm", [prose(3000)], valid=valid, out=tmp_path, steps=80, tokenizer=tokenizer, **SMALL
    )
    assert capfd.readouterr() == ("", "")
    # The text has 17 equally likely words of about 4.4 bytes: 1.1 bits a byte, with the spacing.
    assert 1.0 < model.summary["valid"]["bits_per_byte"] < 1.5
    loaded = foretell.load(tmp_path)
    assert model.summary["valid"] == loaded.summary["valid"]
    assert loaded.evaluate(valid).items() >= model.summary["valid"].items()
    assert loaded.generate("the", seed=0) == model.generate("the", seed=0)
    log = (tmp_path / "metrics.jsonl").read_text(encoding="utf-8").splitlines()
    assert json.loads(log[-1])["step"] == 80


def test_a_seed_fixes_the_run_and_the_callers_random_state_is_left_alone(tmp_path):
    state = torch.get_rng_state()
    for name, seed in ("a", 1), ("b", 1), ("c", 2):
        foretell.train("lm", [prose(500)], out=tmp_path / name, steps=5, dropout=0.2, seed=seed)
    first, same, other = ((tmp_path / name / "model.safetensors").read_bytes() for name in "abc")
    assert first == same != other
    assert torch.equal(torch.get_rng_state(), state)


def test_budgets_in_epochs_and_time(tmp_path):
    lines = [f"line {number}" for number in range(10)]
    shared = {"valid": ["line 10"], "lines": True, "batch_size": 4, **SMALL}
    assert foretell.train("lm", lines, out=tmp_path / "a", epochs=2, **shared).summary["steps"] == 6
    summary = foretell.train("lm", [prose(9000)], out=tmp_path / "b", time="0.3s").summary
    assert summary["seconds"] >= 0.3 / 4  # validation may take the rest
    assert summary["epochs"] < 100


def test_lines_train_a_model_that_samples_new_names(tmp_path):
    names = [
        a + b + c for a in ("ka", "mi", "lo", "su") for b in "rnlts" for c in ("a", "el", "in")
    ]
    model = foretell.train(
        "lm", ["\n".join(names[::2])], out=tmp_path, lines=True, steps=60, **SMALL
    )
    samples = {model.generate(seed=seed) for seed in range(40)}
    assert all(len(sample) < 12 and "\n" not in sample for sample in samples)
    assert samples & set(names[1::2])
    assert foretell.load(tmp_path).evaluate(["kara\nmisel"])["tokens"] == 5 + 6


def test_text8_models_start_with_a_space(tmp_path):
    foretell.train("lm", [prose(300).replace("\n", " ")], out=tmp_path, steps=1)
    vocabulary = json.loads((tmp_path / "tokenizer.json").read_bytes())["model"]["vocab"]
    description = json.loads((tmp_path / "foretell.json").read_bytes())
    assert description["tokens"]["start"] == vocabulary[" "]


@pytest.mark.parametrize("family", ["gpt1", "llama"])
def test_training_continues_from_a_base(published, tmp_path, family):
    base, valid = published[family].folder, [prose(100, seed=1)]
    model = foretell.train("lm", [prose(2000)], valid=valid, out=tmp_path, base=base, steps=15)
    before = foretell.load(base).evaluate(valid)
    assert model.summary["valid"]["tokens"] == before["tokens"]
    assert model.summary["valid"]["loss"] < before["loss"] - 0.5


def test_a_short_corpus_shrinks_the_context(tmp_path):
    model = foretell.train("lm", ["the cat sat on the mat and slept"], out=tmp_path, steps=2)
    assert model.summary["valid"]["window"] == 14


def test_divergence_is_an_error_and_saves_nothing(tmp_path):
    with pytest.raises(foretell.InputError, match="lower `lr`"):
        foretell.train("lm", [prose(300)], out=tmp_path / "run", steps=30, lr=1e30, **SMALL)
    assert not (tmp_path / "run").exists()
