"""Run folders that earlier versions wrote. They must open for good, so never regenerate them."""

import json
import shutil

import pytest
import torch
from conftest import FIXTURES, TASKS
from safetensors.torch import load_file, save_file

import foretell

FORMAT_1 = FIXTURES / "format-1"
EXPECTED = json.loads((FORMAT_1 / "expected.json").read_bytes())
PRETRAINED = FORMAT_1.with_name("format-1-pretrained")  # on a random 12-layer Llama, in `base`
FROM_BASE = json.loads((PRETRAINED / "expected.json").read_bytes())
FORMAT_2 = FORMAT_1.with_name("format-2")
SECOND = json.loads((FORMAT_2 / "more.json").read_bytes())
for kind, runs in json.loads((FORMAT_2 / "expected.json").read_bytes()).items():
    SECOND[kind] |= runs
FORMAT_3 = FORMAT_1.with_name("format-3")
THIRD = json.loads((FORMAT_3 / "expected.json").read_bytes())
FORMAT_4 = FORMAT_1.with_name("format-4")
FOURTH = json.loads((FORMAT_4 / "expected.json").read_bytes())


def rounded_alike(value):
    if isinstance(value, dict):
        return {name: rounded_alike(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(rounded_alike, value))
    return pytest.approx(value, rel=1e-4, abs=1e-5) if isinstance(value, float) else value


@pytest.mark.parametrize("task", TASKS)
def test_a_stored_run_loads_and_predicts_the_same(task):
    model, expected = foretell.load(FORMAT_1 / task), EXPECTED[task]
    assert (model.task, model.summary["steps"]) == (task, 40)
    found = (model.evaluate if task == "lm" else model.predict)(expected["data"])
    if task == "lm":  # a later version may add figures
        found = {key: found[key] for key in expected["result"]}
    for result in found if task == "tag" else ():  # format 1 gave none
        assert len(result.pop("entities")) == result["labels"].count("B-colour")
    assert found == rounded_alike(expected["result"])


@pytest.mark.parametrize("name", FROM_BASE["finished"])
def test_a_stored_fine_tuned_run_predicts_and_evaluates_the_same(name):
    model, expected = foretell.load(PRETRAINED / name), FROM_BASE["finished"][name]
    for found, stored in zip(model.predict(expected["data"]), expected["result"], strict=True):
        assert {key: found[key] for key in stored} == rounded_alike(stored)
    assert model.evaluate(expected["labelled"])["loss"] == rounded_alike(expected["loss"])


def logged_losses(folder):
    log = map(json.loads, (folder / "metrics.jsonl").read_bytes().splitlines())
    return [entry.get("valid", entry)["loss"] for entry in log]


def test_a_stored_checkpoint_resumes_to_the_same_model(tmp_path):
    run = shutil.copytree(FORMAT_1 / "unfinished", tmp_path / "run")
    foretell.train(**EXPECTED["unfinished"], out=run, resume=True)
    assert logged_losses(run) == pytest.approx(logged_losses(FORMAT_1 / "tag"), rel=1e-4)
    resumed, whole = (load_file(folder / "model.safetensors") for folder in (run, FORMAT_1 / "tag"))
    torch.testing.assert_close(resumed, whole, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", FROM_BASE["unfinished"])
def test_a_stored_fine_tuning_resumes_to_the_same_losses(tmp_path, monkeypatch, name):
    run, expected = shutil.copytree(PRETRAINED / name, tmp_path / "run"), FROM_BASE["unfinished"]
    monkeypatch.chdir(PRETRAINED)
    foretell.train(**expected[name]["options"], out=run, resume=True)
    assert logged_losses(run) == pytest.approx(expected[name]["losses"], rel=1e-5)


def test_a_stored_run_on_the_former_default_base_resumes_on_that_base(tmp_path):
    stored = json.loads((PRETRAINED / "default-base.json").read_bytes())
    run = shutil.copytree(PRETRAINED / "unfinished-default-base", tmp_path / "run")
    summary = foretell.train(**stored["options"], out=run, resume=True).summary
    assert logged_losses(run) == pytest.approx(stored["losses"], rel=1e-5)
    assert summary["settings"]["base"] == "HuggingFaceTB/SmolLM2-135M"


@pytest.mark.parametrize("name", SECOND["finished"])
def test_a_run_of_format_2_predicts_and_evaluates_the_same(name):
    model, expected = foretell.load(FORMAT_2 / name), SECOND["finished"][name]
    assert model.evaluate(expected["data"])["loss"] == rounded_alike(expected["loss"])
    if model.task != "lm":
        for found, stored in zip(model.predict(expected["data"]), expected["result"], strict=True):
            assert {key: found[key] for key in stored} == rounded_alike(stored)


@pytest.mark.parametrize("name", SECOND["unfinished"])
def test_a_checkpoint_of_format_2_resumes_to_the_same_losses(tmp_path, monkeypatch, name):
    run, expected = shutil.copytree(FORMAT_2 / name, tmp_path / "run"), SECOND["unfinished"][name]
    monkeypatch.chdir(FORMAT_2)
    foretell.train(**expected["options"], out=run, resume=True)
    assert logged_losses(run) == pytest.approx(expected["losses"], rel=1e-4)


@pytest.mark.parametrize("name", SECOND["language"])
def test_a_decoder_of_format_2_scores_the_same(monkeypatch, name):
    monkeypatch.chdir(FORMAT_2)
    expected = SECOND["language"][name]
    score = foretell.LanguageModel.load(name).score(expected["text"])
    assert score.log_prob == pytest.approx(expected["log_prob"], rel=1e-5)


@pytest.mark.parametrize("name", THIRD["finished"])
def test_a_run_or_export_of_format_3_predicts_and_evaluates_the_same(name):
    model, expected = foretell.load(FORMAT_3 / name), THIRD["finished"][name]
    assert model.evaluate(expected["data"])["loss"] == rounded_alike(expected["loss"])
    for found, stored in zip(model.predict(expected["data"]), expected["result"], strict=True):
        assert {key: found[key] for key in stored} == rounded_alike(stored)


@pytest.mark.parametrize("name", THIRD["unfinished"])
def test_a_checkpoint_of_format_3_resumes_to_the_same_losses(tmp_path, monkeypatch, name):
    run, expected = shutil.copytree(FORMAT_3 / name, tmp_path / "run"), THIRD["unfinished"][name]
    monkeypatch.chdir(FORMAT_3)
    resume = foretell.distill if name == "unfinished-student" else foretell.train
    resume(**expected["options"], out=run, resume=True)
    assert logged_losses(run) == pytest.approx(expected["losses"], rel=1e-4)


@pytest.mark.parametrize(
    ("run", "weights", "rows"),
    [
        (FORMAT_1 / "classify", "saved", "held_out"),
        (FORMAT_2 / "lower-layers", "saved", "held_out"),
        (FORMAT_2 / "chosen-encoder", "probe", "folds"),
    ],
)
def test_an_earlier_run_keeps_its_summary_and_says_whose_figures_they_are(run, weights, rows):
    stored = json.loads((run / "foretell.json").read_bytes())["summary"]
    stored.pop("validation", None)
    summary = foretell.load(run).summary
    assert {key: summary[key] for key in stored} == stored
    assert summary["valid_of"] == {"weights": weights, "rows": rows}
    assert "usually" not in summary["validation"]


def test_a_run_of_format_2_notices_that_its_base_has_changed(tmp_path, monkeypatch):
    run = shutil.copytree(FORMAT_2 / "lower-layers", tmp_path / "format-2" / "run")
    base = shutil.copytree(PRETRAINED / "base", tmp_path / "format-1-pretrained" / "base")
    weights = load_file(PRETRAINED / "base" / "model.safetensors")
    save_file({name: weight * 1.01 for name, weight in weights.items()}, base / "model.safetensors")
    monkeypatch.chdir(run.parent)
    with pytest.raises(foretell.InputError, match="has changed"):
        foretell.train("lm", ["the cat sat on the mat " * 9], base=run, out="new")


@pytest.mark.parametrize("name", FOURTH["finished"])
def test_a_cascade_of_format_4_and_its_export_predict_the_same(name):
    model, expected = foretell.load(FORMAT_4 / name), FOURTH["finished"][name]
    assert model.predict(expected["data"]) == rounded_alike(expected["result"])


def test_a_language_model_of_format_4_scores_the_same_with_its_counts():
    expected = FOURTH["language"]["counts"]
    score = foretell.load(FORMAT_4 / "counts").score(expected["text"])
    assert score.log_prob == pytest.approx(expected["log_prob"], rel=1e-5)
