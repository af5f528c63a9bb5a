"""Pickles, saved folders and new runs: what each takes along from a model, and what it does not."""

import copy
import pickle
import shutil

import pytest
import torch
from conftest import FIXTURES, TASKS, colour_texts, prose, records_for

import foretell

BERT = {"base": FIXTURES / "random-bert", "steps": 1}
SCRATCH = {"base": "scratch", "tokenizer": "char", "layers": 1, "width": 16, "steps": 2}
CALIBRATED = FIXTURES / "format-3" / "threshold-fitted"  # for a target of 0.85
UNLABELLED = FIXTURES / "format-3" / "data" / "unlabelled.csv"
SECRET = "zyxwvuts"  # in no vocabulary
NEW = colour_texts(200, seed=11)

pytestmark = pytest.mark.filterwarnings("ignore:Leaving out")


def secret_rows(task):
    """Their labels are noise, so that the model makes mistakes to quote."""
    if task == "lm":
        return [f"{SECRET} {prose(8, seed)}" for seed in range(24)]
    rows = records_for(task, 40)
    if task == "tag":
        return [{"tokens": [SECRET, *it["tokens"]], "labels": [*it["labels"], "O"]} for it in rows]
    key = "context" if task == "choose" else "text"
    return [row | {key: f"{SECRET} {prose(5, seed)}"} for seed, row in enumerate(rows)]


@pytest.mark.parametrize(
    ("task", "base"), [*((task, SCRATCH) for task in TASKS), ("classify", BERT), ("tag", BERT)]
)
def test_a_pickle_holds_no_text_of_the_data(task, base):
    model = foretell.train(task, secret_rows(task), **base)
    summary = copy.deepcopy(model.summary)
    assert SECRET.encode() not in pickle.dumps(model)
    assert model.summary == summary  # whose mistakes are still there to read
    assert task == "lm" or SECRET in str(summary)


def test_a_students_pickle_holds_no_text_of_the_data():
    texts = [f"{SECRET} {prose(6, seed)}" for seed in range(520)]
    with pytest.warns(match="no threshold"):
        student = foretell.distill(CALIBRATED, unlabelled=texts, **BERT)
    assert SECRET.encode() not in pickle.dumps(student)


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def has_threshold(model):
    return "score" in model.predict(["the red cat"])[0]


@pytest.mark.parametrize("copied", [lambda it: pickle.loads(pickle.dumps(it)), copy.deepcopy])
def test_calibrating_a_copy_changes_neither_the_original_nor_its_folder(tmp_path, copied):
    run = shutil.copytree(CALIBRATED, tmp_path / "run")
    files, model = files_of(run), foretell.load(run)
    before, other = model.predict(NEW), copied(model)
    assert other.predict(NEW) == before
    other.calibrate(NEW, target=0.5)
    assert files_of(run) == files and model.predict(NEW) == before != other.predict(NEW)
    shutil.rmtree(run)
    other.calibrate(NEW, target=0.6)
    other.save(run)
    assert foretell.load(run).predict(NEW) == other.predict(NEW)


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_a_pickle_from_a_gpu_opens_without_one(monkeypatch, device):
    model = foretell.load(CALIBRATED, device="cpu")
    expected = model.predict(NEW)
    if getattr(torch, device).is_available():
        model = foretell.load(CALIBRATED, device=device)
    model._device = torch.device(device)
    pickled = pickle.dumps(model)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    opened = pickle.loads(pickled)
    assert opened._device.type == "cpu" and opened.predict(NEW) == expected


def test_a_language_model_saves_after_it_has_been_used(tmp_path):
    """At this width, large matrices are laid out by columns for generating."""
    model = foretell.train("lm", [prose(400)], **SCRATCH | {"width": 256})
    expected = model.generate("the", max_tokens=9, seed=1)
    assert not all(it.is_contiguous() for it in model._held.backbone.transformer.parameters())
    model.save(tmp_path / "first")
    foretell.load(tmp_path / "first").save(tmp_path / "second")
    pickle.loads(pickle.dumps(model)).save(tmp_path / "third")
    for name in "first", "second", "third":
        assert foretell.load(tmp_path / name).generate("the", max_tokens=9, seed=1) == expected
