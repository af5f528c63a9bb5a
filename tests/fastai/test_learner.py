"""Run by `make test-fastai`, without conftest.py: fastai's environment has no transformers."""

import random
import shutil
from pathlib import Path

import pytest
import torch
from fastai.callback.training import GradientAccumulation
from fastai.learner import Learner
from fastai.optimizer import Optimizer

import foretell
from foretell.checkpoints.folder import load, load_log
from foretell.integrations.fastai import learner
from foretell.runs.learned import fingerprint

ENCODER = Path(__file__).parents[1] / "fixtures" / "random-bert"
SMALL = {"base": "scratch", "layers": 2, "width": 32, "batch_size": 8}
COLOURS = "red", "green", "blue"


def records(task, count=160):
    """Whether a text holds an x decides its label."""
    draw, made = random.Random(0), []
    for number in range(count):
        label, letters = number % 2, "".join(draw.choices("abc", k=draw.randint(2, 8)))
        text = letters + "x" * label
        options = ["x", letters[:2]] if label == 0 else [letters[:2], "x"]
        fields = {
            "choose": {"context": letters, "choices": options},
            "tag": {"labels": "0" * len(letters) + "1" * label},
        }
        made.append({"text": text, "label": label} | fields.get(task, {}))
    return made


@pytest.fixture(autouse=True)
def seeded_and_elsewhere(tmp_path, monkeypatch):
    torch.manual_seed(0)  # under fastai, dropout draws from the caller's random state
    monkeypatch.chdir(tmp_path)  # lr_find writes a folder of its own


@pytest.mark.parametrize("task", ["lm", "choose", "classify", "regress", "tag"])
def test_one_cycle_learns_and_saves_an_ordinary_run(task):
    learn = learner(task, records(task), tokenizer="char", **SMALL)  # bpe hides the x in words
    assert isinstance(learn, Learner)
    before = learn.validate()[0]
    learn.fit_one_cycle(3, slice(3e-3, 1e-2))
    assert isinstance(learn.opt, Optimizer)
    loss, *metric = learn.validate()
    assert loss < 0.8 * before
    summary = learn.save_run("run").summary
    assert summary["epochs"] == pytest.approx(3)
    assert foretell.load("run").summary == summary
    if metric:
        saved = summary["valid"].get("accuracy", summary["valid"].get("pearson"))
        assert metric[0] == pytest.approx(saved, abs=1e-4)
        assert saved > 0.9
    with pytest.raises(foretell.InputError, match="already holds a run"):
        learn.save_run("run")


@pytest.mark.parametrize("task", ["choose", "classify", "regress", "tag"])
def test_an_encoder_learns_and_its_frozen_layers_can_be_unfrozen(task):
    learn = learner(task, records(task), base=ENCODER, freeze=1)
    assert len(learn.dls.valid.dataset) == 16
    learn.unfreeze()
    lowest = learn.opt.param_lists[0]
    before, loss = [weight.clone() for weight in lowest], learn.validate()[0]
    learn.fit_one_cycle(10, 3e-3)  # long enough to beat the probe that a head may start from
    assert learn.validate()[0] < 0.8 * loss
    assert not any(map(torch.equal, before, lowest))
    assert learn.save_run("run").summary["valid"]["examples"] == 16


def test_groups_are_layers_with_their_own_rates_and_can_be_frozen():
    learn = learner("choose", records("choose"), lm_weight=0.5, **SMALL)
    learn.fit_one_cycle(1, slice(1e-4, 1e-1))
    rates = [hyper["lr"] for hyper in learn.opt.hypers]
    assert [rate / rates[0] for rate in rates] == pytest.approx([1, 10, 100, 1000])
    learn.freeze_to(2)
    before = [[weight.clone() for weight in group] for group in learn.opt.param_lists]
    learn.fit(1)
    pairs = zip(before, learn.opt.param_lists, strict=True)
    assert [all(map(torch.equal, *pair)) for pair in pairs] == [True, True, False, False]


def test_lr_find_suggests_a_rate_and_leaves_no_trace():
    learn = learner("classify", records("classify"), **SMALL)
    before = [weight.clone() for weight in learn.model.parameters()]
    assert 1e-7 < learn.lr_find(num_it=40, show_plot=False).valley < 10
    assert all(map(torch.equal, before, learn.model.parameters()))
    assert learn.save_run("run").summary["steps"] == 0


def test_options_reach_the_optimiser_and_only_matrices_decay():
    learn = learner("classify", records("classify"), lr=0.1, weight_decay=0.5, **SMALL)
    learn.fit(0)  # makes the optimiser
    weights = [weight for group in learn.opt.param_lists for weight in group]
    before = [weight.clone() for weight in weights]
    for weight in weights:
        weight.grad = torch.zeros_like(weight)
    learn.opt.step()
    for weight, earlier in zip(weights, before, strict=True):
        torch.testing.assert_close(weight, earlier * (0.95 if weight.ndim == 2 else 1))


def test_the_log_has_each_epoch_when_gradients_accumulate():
    learn = learner("classify", records("classify"), **SMALL)
    learn.fit(2, cbs=GradientAccumulation(16))
    summary = learn.save_run("run").summary
    assert (summary["steps"], summary["epochs"]) == (len(learn.dls.train), pytest.approx(2))
    log = load_log(Path("run"))
    assert [round(entry["epoch"]) for entry in log if "valid" in entry] == [1, 2, 2]


@pytest.mark.parametrize("given", [False, True])
def test_a_saved_run_says_what_it_learned_and_quotes_none_of_it(given):
    rows = [
        {"text": f"secret {'a' * (index // 7)} {'b' * (index % 7)}c", "label": index % 3}
        for index in range(40)
    ]
    data = rows[:30] if given else rows
    with pytest.warns(match="Leaving out 1 rows"):
        blank = [{"text": "", "label": 0}]
        learn = learner("classify", data + blank, valid=rows[30:] if given else None, base=ENCODER)
    learn.fit(1)
    summary = learn.save_run("run").summary
    place = "validation" if given else "held-out"
    count = len(learn.dls.valid.dataset)
    assert summary["validation"] == f"Measured on {count} {place} examples."
    assert summary["data_changes"] == {"rows_left_out": 1}
    learned, held = (
        load(Path("run")).learned,
        {example.item.text for example in learn.dls.valid.dataset},
    )
    unseen = {row["text"] for row in rows if fingerprint(row["text"], "classify") not in learned}
    assert unseen == held and summary["rows_used"] == 40 - count
    for name, quotes in ("foretell.json", False), ("metrics.jsonl", False), ("report.html", True):
        assert ("secret" in Path("run", name).read_text(encoding="utf-8")) == quotes
    with pytest.raises(foretell.InputError, match="overwrite=True"):
        learn.save_run("run")


def test_what_cannot_work_is_refused():
    learner("lm", records("lm"), **SMALL).save_run("base")
    with pytest.raises(foretell.InputError, match="has 2 layers"):
        learner("lm", records("lm"), base="base", freeze=3)
    learn = learner("classify", records("classify"), **SMALL)
    with pytest.raises(foretell.InputError, match="Call save_run"):
        learn.get_preds()
    learn.model.task.head.weight.data.fill_(torch.nan)
    with pytest.raises(foretell.InputError, match="diverged"):
        learn.save_run("run")
    assert not Path("run/foretell.json").exists()


def test_a_run_says_that_an_earlier_threshold_is_gone():
    calibrated = shutil.copytree(ENCODER.with_name("format-3") / "threshold-fitted", "calibrated")
    rows = [
        {"text": f"the {colour} {'a' * n}", "label": colour}
        for colour in COLOURS
        for n in range(1, 15)
    ]
    with pytest.warns(match="no threshold.* the base "):
        learn = learner("classify", rows, base=calibrated)
    with pytest.warns(match="no threshold.* the overwritten run "):
        model = learn.save_run(calibrated, overwrite=True)
    assert model.summary["dropped_threshold"] == {"of": "overwritten run", "target": 0.85}
