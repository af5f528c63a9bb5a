"""A tagger of few texts is trained again from its base, on all of them."""

import shutil
from types import SimpleNamespace

import pytest
import torch
from conftest import stopped_at
from safetensors.torch import load_file
from test_self_training import HIDDEN, TEXTS, TRAIN

import foretell
from foretell.options import Reading, Training
from foretell.runs.description import read_description
from foretell.tasks.tag import retraining, teachers
from foretell.tasks.tag.data import read_data
from foretell.tasks.tag.model import Tagging
from foretell.training import loop


@pytest.fixture
def options(encoders):
    return {"base": encoders["bert"].folder, "epochs": 6, "lr": 5e-3}


def assert_same_weights(*runs):
    weights = (load_file(run / "model.safetensors") for run in runs)
    torch.testing.assert_close(*weights, atol=1e-5, rtol=0)


def test_it_is_the_model_of_all_rows_and_the_estimate_is_of_rows_unseen(options, tmp_path):
    by_text = {row["text"]: row for row in TRAIN}
    split = read_data(TRAIN, None, Training(), Reading()).split
    train, held_out = ([by_text[item.raw] for item in part] for part in split)
    summary = foretell.train("tag", TRAIN, out=tmp_path / "twice", **options).summary
    foretell.train("tag", train + held_out, valid=HIDDEN, out=tmp_path / "all", **options)
    assert_same_weights(tmp_path / "twice", tmp_path / "all")
    assert (
        summary["valid"] == foretell.train("tag", train, valid=held_out, **options).summary["valid"]
    )
    assert (summary["rows_used"], summary["valid_of"]["weights"]) == (len(TRAIN), "earlier")


@pytest.mark.parametrize("step", [20, 54, 57])  # the first stage ends at 54
@pytest.mark.parametrize("more", [{"freeze": 0, "depth": 1}, {"lora": 2}])
def test_either_stage_resumes_without_the_base(options, tmp_path, monkeypatch, step, more):
    options |= more | {"base": shutil.copytree(options["base"], tmp_path / "base")}
    foretell.train("tag", TRAIN, out=tmp_path / "whole", **options)
    with stopped_at(monkeypatch, step):
        foretell.train("tag", TRAIN, out=tmp_path / "parted", **options)
    shutil.rmtree(options["base"])
    foretell.train("tag", TRAIN, out=tmp_path / "parted", resume=True, **options)
    assert_same_weights(tmp_path / "parted", tmp_path / "whole")


def test_dropped_pseudo_labels_stay_dropped_also_on_resuming(options, tmp_path, monkeypatch):
    def wrong(trained, items):
        return [[(*at, "pet") for at in item.offsets] for item in items]

    monkeypatch.setattr(teachers, "_entities", wrong)
    options |= {"unlabelled": TEXTS, "out": tmp_path, "batch_size": 4}
    with stopped_at(monkeypatch, step=105):  # which only the last stage has
        foretell.train("tag", TRAIN, **options)
    model = foretell.train("tag", TRAIN, resume=True, **options)
    assert (model.summary["unlabelled"]["used"], model.summary["rows_used"]) == (0, len(TRAIN))
    result = model.evaluate(HIDDEN)
    assert result["entity_f1"] > 0.95 and result["learned_rows"] == 0


def test_only_the_saved_model_learns_from_a_teacher_that_saw_held_out_rows(options, monkeypatch):
    """That teacher is made to call each text's first word a pet, which no labelled text does."""
    entities, rows_learned = teachers._entities, []

    def counting(stage, state):
        rows_learned.append(len(stage.draw(None)))
        loop.fit(stage, state)

    def marking(trained, items):
        found = entities(trained, items)
        if rows_learned[-1] == len(TRAIN):
            return [[(0, 4, "pet"), *spans] for spans in found]
        return found

    monkeypatch.setattr(teachers, "loop", SimpleNamespace(fit=counting))
    options |= {"unlabelled": [f"zebu {text}" for text in TEXTS]}
    plain = foretell.train("tag", TRAIN, **options)
    monkeypatch.setattr(teachers, "_entities", marking)
    model = foretell.train("tag", TRAIN, **options)
    assert sorted(set(rows_learned)) == [36, 40]
    assert model.summary["valid"] == plain.summary["valid"]
    for each, has_learned in (plain, False), (model, True):
        (prediction,) = each.predict([f"zebu {TRAIN[0]['text']}"])
        assert ("zebu" in [entity["text"] for entity in prediction["entities"]]) == has_learned


def test_the_first_model_is_kept_if_the_second_goes_wrong(options, monkeypatch):
    usual, calls = Tagging.start_from_counts, []

    def spoiled(task, examples):
        calls.append(usual(task, examples))
        if len(calls) == 2:
            task.head.bias.data.fill_(-1e4)

    monkeypatch.setattr(Tagging, "start_from_counts", spoiled)
    model = foretell.train("tag", TRAIN, **options)
    assert model.summary["valid_of"]["weights"] == "saved"
    assert model.evaluate(HIDDEN)["entity_f1"] > 0.95


def test_otherwise_a_short_pass_takes_in_the_held_out_rows(options, tmp_path, monkeypatch):
    def retrains(name, **changes):
        foretell.train("tag", TRAIN, out=tmp_path / name, **options | {"epochs": 1} | changes)
        return read_description(tmp_path / name)["origin"].decisions.retrains

    assert retrains("usual")
    assert not retrains("steps", epochs=None, steps=20)
    assert not retrains("new", base="scratch")
    monkeypatch.setattr(retraining, "_FEW_HELD_OUT", 2)
    assert not retrains("many")
