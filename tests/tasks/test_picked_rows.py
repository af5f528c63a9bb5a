"""Rows that `suggest` picked for being hard are learned from, and no figure rests on them."""

import json

import pytest
from conftest import COLOURS, colour_texts, write_jsonl

import foretell
from foretell.files.picked import was_picked
from foretell.metrics.scores import ALL_MISTAKES
from foretell.tasks.tag.model import Tagging
from foretell.tasks.text.targets import OneClass

TEXTS = list({row["text"]: row for row in colour_texts(120)}.values())


def labelled(task, text, colour):
    if task == "classify":
        return {"text": text, "label": colour}
    start = text.index(next(word for word in text.split() if word in COLOURS))
    end = (text + " ").index(" ", start)
    return {"text": text, "spans": [{"start": start, "end": end, "label": colour}]}


@pytest.fixture(scope="module", params=["classify", "tag"])
def second_round(request, encoders, tmp_path_factory):
    """Return the task, its base, a file of random rows, and one of picks with wrong labels."""
    task, base, folder = request.param, encoders["bert"].folder, tmp_path_factory.mktemp("round")
    rows = [labelled(task, row["text"], row["label"]) for row in TEXTS[:30]]
    first = foretell.train(task, rows, base=base, steps=2)
    out = folder / "next.jsonl"
    foretell.suggest(first, [row["text"] for row in TEXTS[30:]], count=40, out=out)
    picks = [json.loads(line) for line in out.read_text().splitlines()]
    filled = [row | labelled(task, row["text"], COLOURS[at % 3]) for at, row in enumerate(picks)]
    return task, base, write_jsonl(folder / "first.jsonl", rows), write_jsonl(out, filled)


def test_the_figure_is_of_the_other_rows(second_round, command, tmp_path, monkeypatch):
    task, base, first, picks = second_round
    owner, scored = (Tagging if task == "tag" else OneClass), set()
    metrics = owner.metrics

    def noting(self, *arguments):
        items = [example.item for example in arguments[0]] if task == "tag" else arguments[1]
        found = metrics(self, *arguments)
        if arguments[2:] == (ALL_MISTAKES,):  # as it is for the figures that are reported
            scored.update(item.text for item in items)
        return found

    monkeypatch.setattr(owner, "metrics", noting)
    result = command("train", task, first, picks, "--base", base, "--out", tmp_path, "--json")
    model = foretell.train(task, [first, picks], base=base)
    assert scored and scored <= {row["text"] for row in TEXTS[:30]}
    for summary in result.json, model.summary:
        assert summary["picked_rows"] == 40 and "suggest or label picked" in summary["validation"]
        assert summary["rows_used"] == 70
    assert model.evaluate(picks)["learned_rows"] == 40


def test_picks_alone_give_no_figure(second_round):
    task, base, _, picks = second_round
    summary = foretell.train(task, picks, base=base, steps=2).summary
    assert not summary["valid"] and "unknown" in summary["validation"]
    assert "suggest" in summary["validation"]


def test_picks_stay_marked_through_review_which_marks_no_others(encoders, tmp_path):
    rows = TEXTS[:20] + [row | {"row": 7, "suggested_label": "red"} for row in TEXTS[20:30]]
    base, data = encoders["bert"].folder, rows
    for out in tmp_path / "once.csv", tmp_path / "twice.csv":
        foretell.review(data, base=base, out=out)
        assert foretell.train("classify", data := out, base=base).summary["picked_rows"] == 10


@pytest.mark.parametrize(
    "cells",
    [{"row": 1}, {"suggested_label": "red"}, {"row": float("nan"), "suggested_label": ""}],
)
def test_only_both_of_its_cells_mark_a_row(cells):
    assert not was_picked(cells) and was_picked({"row": 1, "suggested_label": []})
