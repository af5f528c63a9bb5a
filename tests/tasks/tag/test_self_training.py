"""Unlabelled text for a tagger."""

import random

import pytest
import torch
from conftest import COLOURS, stopped_at, write_jsonl
from safetensors.torch import load_file

import foretell
from foretell.errors import InputError
from foretell.runs.description import read_description
from foretell.tasks import bases
from foretell.tasks.tag import data, self_training, teachers

FILLERS = "the a sat ran flew on under quickly and then it slept".split()


def sentences(count, seed):
    """Each has a colour inside a pet, between other words."""
    draw, rows = random.Random(seed), []
    for _ in range(count):
        before, after = (" ".join(draw.choices(FILLERS, k=4)) for _ in range(2))
        colour, start = draw.choice(COLOURS), len(before) + 1
        end = start + len(colour)
        spans = [[start, end + 5, "pet"], [start, end, "colour"]]
        rows.append({"text": f"{before} {colour} bird {after}", "spans": spans})
    return rows


TRAIN, VALID, HIDDEN = sentences(40, 0), sentences(110, 1), sentences(30, 2)
TEXTS = [row["text"] for row in HIDDEN]


@pytest.fixture
def options(encoders):
    return {"base": encoders["bert"].folder, "steps": 120, "lr": 5e-3, "valid": VALID}


def stored_spans(run):
    return read_description(run)["origin"].decisions.pseudo_labels.spans


def test_the_student_learns_what_the_teacher_marked(options, tmp_path, monkeypatch):
    """The teacher is made to call every "it" a pet, which no labelled sentence does."""
    usual = teachers._entities

    def with_it(trained, items):
        extra = [
            [
                (*at, "pet")
                for at, word in zip(split.offsets, split.units, strict=True)
                if word == "it"
            ]
            for split in items
        ]
        return [
            sorted(found + more) for found, more in zip(usual(trained, items), extra, strict=True)
        ]

    monkeypatch.setattr(teachers, "_entities", with_it)
    train, valid = (
        [row for row in rows if "it" not in row["text"].split()] for rows in (TRAIN, VALID)
    )
    texts = [f"it {text}" for text in TEXTS]
    model = foretell.train("tag", train, unlabelled=texts, **options | {"valid": valid})
    assert model.summary["unlabelled"] == {"read": 30, "used": 30, "reason": None}
    assert model.summary["valid"]["examples"] == len(valid)
    (prediction,) = model.predict(["it sat on a red bird then"])
    assert [entity["text"] for entity in prediction["entities"]] == ["it", "red bird", "red"]
    assert (
        model.evaluate([row | {"text": f"it {row['text']}", "spans": []} for row in HIDDEN])[
            "learned_rows"
        ]
        == 30
    )


@pytest.fixture
def default_bases(encoders, monkeypatch):
    monkeypatch.setattr(bases, "is_english", lambda texts: True)
    monkeypatch.setattr(bases, "_ENGLISH_WORDS", encoders["bert"].folder)
    monkeypatch.setattr(bases, "_SECOND_TEACHER", encoders["roberta"].folder)


@pytest.mark.parametrize(
    ("untrained", "marking", "words"),
    [("bert", ["bert", "roberta"], ["one", "six"]), ("roberta", ["bert"], ["one", "and"])],
)
def test_a_second_teacher_marks_with_the_first_if_it_validates_better(
    default_bases, tmp_path, monkeypatch, untrained, marking, words
):
    """Each is sure that one word is a colour, and gives another word less support than doubt."""
    usual, train, families = teachers.Teacher.logits, teachers.Teacher.train, []
    opinions = {"bert": [40, -20, 10, -30], "roberta": [-20, 40, -30, 10]}

    def opinionated(teacher, items):
        families.append(family := teacher.task.backbone.family)
        outputs = [torch.full_like(logits, -40) for logits in usual(teacher, items)]
        for logits in outputs:  # these columns are a colour's start, end and inside
            logits[[0, 2, 4, 6], ::2] = torch.tensor(opinions[family]).double()[:, None]
        return outputs

    def train_one(teacher, **rows):
        if teacher.task.backbone.family != untrained:
            train(teacher, **rows)

    monkeypatch.setattr(teachers.Teacher, "logits", opinionated)
    monkeypatch.setattr(teachers.Teacher, "train", train_one)
    texts = ["one two six ten and a cat"]
    foretell.train("tag", TRAIN, valid=VALID, unlabelled=texts, epochs=2, out=tmp_path)
    assert families == marking
    assert [texts[0][start:end] for start, end, _ in stored_spans(tmp_path)[0]] == words


def test_a_second_teacher_that_is_missing_is_refused_with_a_remedy(default_bases, monkeypatch):
    monkeypatch.setattr(bases, "_SECOND_TEACHER", "./missing")
    with pytest.raises(InputError, match="To do without it, add"):
        foretell.train("tag", TRAIN, unlabelled=TEXTS, epochs=1)
    for remedy in {"base": bases._ENGLISH_WORDS, "epochs": 1}, {"steps": 3}:
        model = foretell.train("tag", TRAIN, unlabelled=TEXTS, **remedy)
        assert model.summary["unlabelled"]["read"] == len(TEXTS)


def test_harmful_pseudo_labels_are_dropped(options, monkeypatch):
    def wrong(trained, items):
        return [[(*at, "pet") for at in item.offsets] for item in items]

    monkeypatch.setattr(teachers, "_entities", wrong)
    model = foretell.train("tag", TRAIN, unlabelled=TEXTS, **options)
    assert model.summary["unlabelled"]["used"] == 0
    assert "worse" in model.summary["unlabelled"]["reason"]
    result = model.evaluate(HIDDEN)
    assert result["entity_f1"] > 0.95 and result["learned_rows"] == 0


def test_only_new_texts_are_read_and_never_their_labels(options, tmp_path):
    wrong = [row | {"spans": [[0, 1, "other"]]} for row in HIDDEN]
    path = write_jsonl(tmp_path / "texts.jsonl", wrong + wrong + TRAIN + VALID)
    model = foretell.train("tag", TRAIN, unlabelled=path, out=tmp_path / "run", **options)
    assert model.summary["unlabelled"]["read"] == 30
    truth = sorted(sorted(map(tuple, row["spans"])) for row in HIDDEN)
    assert sorted(map(sorted, stored_spans(tmp_path / "run"))) == truth


def test_tags_of_words_take_raw_lines(command, options, tmp_path):
    def tagged(row):
        words = row["text"].split()
        return {
            "tokens": words,
            "labels": ["S-colour" if word in COLOURS else "O" for word in words],
        }

    train = write_jsonl(tmp_path / "train.jsonl", list(map(tagged, TRAIN)))
    (texts := tmp_path / "texts.txt").write_text("".join(f"{text}.\n" for text in TEXTS))
    flags = "--base", options["base"], "--steps", 90, "--lr", 5e-3, "--out", tmp_path / "run"
    result = command("train", "tag", train, "--unlabelled", texts, *flags)
    assert "30 of 30 unlabelled texts" in " ".join(result.out.split())
    assert {label for spans in stored_spans(tmp_path / "run") for *_, label in spans} == {"colour"}
    assert foretell.load(tmp_path / "run").evaluate(list(map(tagged, VALID)))["entity_f1"] > 0.95


def test_it_resumes_to_the_same_weights_on_the_same_texts(options, tmp_path, monkeypatch):
    options = options | {"steps": 30, "valid": None}

    def train(name, texts=TEXTS, **more):
        foretell.train("tag", TRAIN, unlabelled=texts, out=tmp_path / name, **options, **more)

    with stopped_at(monkeypatch, step=9):
        train("parted")
    for other in None, TEXTS[1:]:
        with pytest.raises(InputError, match="unlabelled text has changed"):
            train("parted", other, resume=True)
    train("parted", resume=True)
    train("whole")
    weights = (load_file(tmp_path / name / "model.safetensors") for name in ("parted", "whole"))
    torch.testing.assert_close(*weights, atol=1e-6, rtol=0)


def test_what_cannot_be_used_is_refused(options, monkeypatch):
    with pytest.raises(InputError, match="no text that is not labelled"):
        foretell.train("tag", TRAIN, unlabelled=[TRAIN[0]["text"], ""], **options)
    parts_of_speech = [{"tokens": [word, "ran"], "labels": ["NOUN", "VERB"]} for word in FILLERS]
    with pytest.raises(InputError, match="is for entities"):
        foretell.train("tag", parts_of_speech, unlabelled=TEXTS, base=options["base"])
    monkeypatch.setattr(data, "_MAX_CHARACTERS", 10)
    with pytest.raises(InputError, match="Split them"):
        foretell.train("tag", TRAIN, unlabelled=TEXTS, **options)


def test_a_short_time_marks_only_some_texts(options, monkeypatch):
    monkeypatch.setattr(teachers, "_MARKED_AT_ONCE", 4)
    monkeypatch.setattr(self_training, "_MARKING_FRACTION", 1e-9)
    model = foretell.train("tag", TRAIN, unlabelled=TEXTS, base=options["base"], time="0.1s")
    use = model.summary["unlabelled"]
    assert use["read"] == 4 and model.evaluate(HIDDEN)["learned_rows"] == use["used"]


def test_a_new_model_keeps_its_own_batch_size():
    options = {"base": "scratch", "steps": 3}
    alone, taught = (
        foretell.train("tag", TRAIN, unlabelled=texts, **options) for texts in (None, TEXTS)
    )
    assert taught.summary["settings"]["batch_size"] == alone.summary["settings"]["batch_size"]


def test_each_file_of_a_folder_is_a_text(options, tmp_path):
    for number, text in enumerate(TEXTS[:3]):
        (tmp_path / f"{number}.txt").write_text(f"{text}\n{text}")
    model = foretell.train("tag", TRAIN, unlabelled=tmp_path, base=options["base"], steps=2)
    assert model.summary["unlabelled"]["read"] == 3
    assert model.predict(tmp_path) == model.predict([f"{text}\n{text}" for text in TEXTS[:3]])


def test_the_rows_that_the_teacher_read_count_as_used(options):
    texts = [row["text"] for row in sentences(300, 3)]
    summary = foretell.train("tag", TRAIN, unlabelled=texts, **options | {"steps": 30}).summary
    assert summary["epochs"] < 1 and summary["rows_used"] == len(TRAIN)
