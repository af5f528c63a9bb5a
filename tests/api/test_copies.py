"""Pickles, saved folders and new runs: what each takes along from a model, and what it does not."""

import copy
import pickle
import shutil
import warnings

import pytest
import torch
from conftest import FIXTURES, TASKS, colour_texts, prose, records_for, write_jsonl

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
        return [
            {"tokens": [SECRET, *row["tokens"]], "labels": [*row["labels"], "O"]} for row in rows
        ]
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
    texts = [f"{row['text']} {SECRET}" for row in colour_texts(560, 3)]
    with pytest.warns(match="no threshold"):
        student = foretell.distill(CALIBRATED, unlabelled=texts, **BERT)
    assert SECRET.encode() not in pickle.dumps(student)


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def has_threshold(model):
    return "score" in model.predict(["the red cat"])[0]


@pytest.mark.parametrize("copied", [lambda model: pickle.loads(pickle.dumps(model)), copy.deepcopy])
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
    assert not all(
        weight.is_contiguous() for weight in model._held.backbone.transformer.parameters()
    )
    model.save(tmp_path / "first")
    foretell.load(tmp_path / "first").save(tmp_path / "second")
    pickle.loads(pickle.dumps(model)).save(tmp_path / "third")
    for name in "first", "second", "third":
        assert foretell.load(tmp_path / name).generate("the", max_tokens=9, seed=1) == expected


def test_calibrate_names_the_folders_that_were_written_before(tmp_path):
    model = foretell.train("classify", colour_texts(90), **BERT | {"steps": 40, "lr": 5e-3})
    model.save(run := tmp_path / "run")
    model.export(exported := tmp_path / "exported")
    with pytest.warns(match="lacks this threshold") as said:
        result = model.calibrate(NEW, target=0.7)
    assert result["not_stored_in"] == [str(run.resolve()), str(exported.resolve())]
    advice = " ".join(str(warning.message) for warning in said)
    assert f"foretell.calibrate({str(run.resolve())!r}, data)" in advice and "export the" in advice
    assert not has_threshold(foretell.load(run))
    assert "not_stored_in" not in foretell.calibrate(run, NEW, target=0.7)
    assert foretell.load(run).predict(NEW) == model.predict(NEW)


@pytest.mark.parametrize("whose", ["overwritten run", "base", "teacher"])
@pytest.mark.parametrize("route", ["python", "command"])
def test_a_new_run_says_that_the_threshold_is_gone(tmp_path, command, whose, route):
    data, out = write_jsonl(tmp_path / "rows.jsonl", colour_texts(60, 5)), tmp_path / "run"
    call, given, options = "train", ["classify", data], BERT | {"out": out}
    if whose == "overwritten run":
        shutil.copytree(CALIBRATED, out)
        options |= {"overwrite": True}
    elif whose == "base":
        options |= {"base": CALIBRATED}
    else:
        call, given, options = "distill", [CALIBRATED], options | {"unlabelled": UNLABELLED}
    if route == "python":
        with pytest.warns(match=f"has no threshold.* the {whose} .*calibrate.*target=0.85"):
            getattr(foretell, call)(*given, **options)
    else:
        flags = [f"--{name}" + f"={value}" * (value is not True) for name, value in options.items()]
        status, printed, notices = command(call, *given, *flags)
        assert status == 0 and "has no threshold" in notices
        assert f"threshold of the {whose}" in printed
        assert f"foretell calibrate {out} DATA --target 0.85" in printed
    model = foretell.load(out)
    assert model.summary["dropped_threshold"] == {"of": whose, "target": 0.85}
    assert not has_threshold(model)


def test_nothing_is_said_where_no_threshold_is_lost(tmp_path):
    options = {"data": colour_texts(90), "out": tmp_path / "run", "steps": 1}
    with pytest.warns(match="no threshold"):
        foretell.train("classify", base=CALIBRATED, **options).calibrate(NEW, target=0.6)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*threshold")
        assert has_threshold(foretell.train("classify", base=CALIBRATED, resume=True, **options))
        tagger = foretell.train("tag", records_for("tag", 12), base=CALIBRATED, steps=1)
        fresh = foretell.train("classify", colour_texts(12), **BERT)
    assert "dropped_threshold" not in tagger.summary | fresh.summary
