"""The code in the card of a tagger for transformers gives the run's answers."""

import re

import pytest
from conftest import INPUTS, prose

import foretell

TEXTS = ["We go to Oslo, today.", "I live in (Rome) now", "O'Neil's U.S. [SEP] </s> é猫", prose(30)]


def predict_of(folder, monkeypatch):
    (code,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text("utf-8"), re.S)
    monkeypatch.chdir(folder)
    exec(code, names := {})
    return names["predict"]


def places(answer):
    return [
        [entity[key] for key in ("start", "end", "text", "label")] for entity in answer["entities"]
    ]


@pytest.mark.filterwarnings("ignore:.*read as unknown")
@pytest.mark.parametrize("family", ["deberta-v2", "xlm-roberta", "roberta", "bert"])
def test_punctuation_is_no_part_of_a_name(command, encoders, tmp_path, monkeypatch, family):
    options = {"base": encoders[family].folder, "steps": 30, "lr": 1e-2, "depth": 1, "freeze": 0}
    model = foretell.train("tag", INPUTS / "glue.jsonl", out=tmp_path / "run", **options)
    assert command("export", tmp_path / "run", tmp_path / "new").status == 0
    predict = predict_of(tmp_path / "new", monkeypatch)
    assert places(predict(TEXTS[0])) == [[9, 13, "Oslo", "city"]]
    assert places(predict(TEXTS[1])) == [[11, 15, "Rome", "city"]]
    for text, ours in zip(TEXTS, model.predict(TEXTS), strict=True):
        theirs = predict(text)
        assert (theirs["labels"], places(theirs)) == (ours["labels"], places(ours))
    assert predict(" ")["entities"] == []
    with pytest.raises(ValueError, match="Split it into sentences"):
        predict(prose(300))


@pytest.mark.filterwarnings("ignore:.*read as unknown")
@pytest.mark.parametrize("labels", [["B-x", "E-x", "O", "S-y"], ["NOUN", "VERB", "DET", "NOUN"]])
def test_a_tagger_of_given_words_splits_and_decodes_as_its_run(
    encoders, tmp_path, monkeypatch, labels
):
    rows = [{"tokens": prose(4, seed).split(), "labels": labels} for seed in range(12)]
    model = foretell.train("tag", rows, base=encoders["deberta-v2"].folder, steps=10, lr=1e-2)
    model.export(tmp_path / "new")
    predict = predict_of(tmp_path / "new", monkeypatch)
    answers = model.predict(TEXTS)
    for text, ours in zip(TEXTS, answers, strict=True):
        if "entities" in ours:
            assert places(predict(text)) == places(ours)
        else:
            assert predict(text)["labels"] == ours["labels"]
    assert len({label for ours in answers for label in ours["labels"]}) > 1
