"""Each recipe's numbers stand in one place, and a budget means what it says."""

from dataclasses import replace

import pytest
from conftest import colour_texts, records_for, write_jsonl

import foretell
from foretell.checkpoints.loading import StoredModel
from foretell.options import Reading, Training
from foretell.tasks import fine_tuning, next_token, scratch
from foretell.tasks.choose import recipe as choose
from foretell.tasks.spec import prepare
from foretell.tasks.text import encoder_recipe
from foretell.training.objective import Objective
from foretell.training.optimisers import Optimiser

REPLIES = [{"prompt": row["text"][:12], "completion": row["label"]} for row in colour_texts(20)]
WITH_HEADS = "classify", "regress", "choose", "tag"


@pytest.mark.parametrize(
    ("task", "base", "module", "name"),
    [
        *((task, "encoder", encoder_recipe, "LEARNING_RATE") for task in WITH_HEADS[:2]),
        *((task, "encoder", fine_tuning, "ENCODER_LR") for task in WITH_HEADS[2:]),
        *((task, "decoder", fine_tuning, "DECODER_LR") for task in WITH_HEADS),
        *((task, "decoder", next_token, "LEARNING_RATE") for task in ("lm", "replies")),
        *((task, "scratch", scratch, "LEARNING_RATE") for task in (*WITH_HEADS, "lm", "replies")),
    ],
)
def test_a_recipes_learning_rate_is_the_runs(
    encoders, publish, monkeypatch, task, base, module, name
):
    if base != "scratch":
        decoder = base == "decoder" and publish("llama", max_position_embeddings=128)
        base = (decoder or encoders["bert"]).folder
    task, data = ("lm", REPLIES) if task == "replies" else (task, records_for(task, 20))

    def rates():
        job = prepare(task, data, None, Training(base=base), Reading())
        return [stage.plan.lr for stage in job.stages]

    usual = rates()
    monkeypatch.setattr(module, name, 2 * getattr(module, name))
    assert rates() == [2 * rate for rate in usual]


def test_the_rate_of_gpt1s_recipe_is_the_runs(published, tmp_path, monkeypatch):
    monkeypatch.setattr(choose, "GPT1_PLAN", replace(choose.GPT1_PLAN, lr=0.0123))
    options = {"base": published["gpt1"].folder, "recipe": "gpt1", "steps": 1}
    model = foretell.train("choose", records_for("choose", 9), out=tmp_path, **options)
    assert model.summary["settings"]["lr"] == 0.0123


@pytest.mark.parametrize(
    ("layers_allowed", "asked", "frozen"), [(99, None, 6), (5, None, 7), (1, None, 8), (1, 2, 2)]
)
def test_choose_trains_fewer_layers_of_a_larger_decoder(
    publish, monkeypatch, layers_allowed, asked, frozen
):
    base = publish("llama", num_hidden_layers=18).folder  # of which 12 are run
    in_a_layer = StoredModel(str(base)).config.block_weights / 18
    monkeypatch.setattr(choose, "_TRAINED_WEIGHTS", layers_allowed * in_a_layer)
    options = Training(base=base, freeze=asked)
    job = prepare("choose", records_for("choose", 20), None, options, Reading())
    assert {stage.plan.freeze for stage in job.stages} == {frozen}


@pytest.mark.parametrize("steps", [3, 10, 25])
@pytest.mark.parametrize("kind", ["encoder", "decoder", "ulmfit"])
def test_a_run_takes_the_steps_that_were_asked_for(
    encoders, published, command, tmp_path, monkeypatch, kind, steps
):
    monkeypatch.setattr(encoder_recipe, "_FEW", 10)
    taken, step = [], Optimiser.step
    monkeypatch.setattr(Optimiser, "step", lambda *given: taken.append(step(*given)))
    base = (encoders["bert"] if kind == "encoder" else published["llama"]).folder
    data = write_jsonl(tmp_path / "a.jsonl", colour_texts(120))
    flags = "--base", base, "--steps", steps, "--out", tmp_path / "run", "--json"
    recipe = ["--recipe", kind] * (kind == "ulmfit")
    summary = command("train", "classify", data, *flags, *recipe).json
    assert summary["steps"] == len(taken) == steps
    if (kind, steps) == ("decoder", 3):
        assert (summary["rows_used"], summary["examples"]) == (3 * 8, 120)


@pytest.mark.parametrize(
    ("examples", "accuracy", "trained", "kept"),
    [
        (15, 0.6, True, True),
        (15, 0.3, True, False),
        (500, 0.6, True, False),
        (15, 0.6, False, False),
    ],
)
def test_few_rows_do_not_choose_the_epoch_by_luck(examples, accuracy, trained, kept):
    class Task:
        metric, selection_score = "accuracy", Objective.selection_score

    best = {"accuracy": 0.7, "accuracy_interval": [0.45, 0.9], "loss": 1}
    later = {"examples": examples, "accuracy": accuracy, "loss": 1}
    assert Objective.replaces(Task(), later, best, trained=trained) == kept
