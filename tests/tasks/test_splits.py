"""No figure comes from a row that the weights have learned from, or from a copy of one."""

import json
import random
import re
from collections import Counter

import pytest
from conftest import INPUTS, TASKS, WORDS, colour_texts, prose, records_for, write_jsonl

import foretell
from foretell.data.splits import folds, hold_out
from foretell.options import Reading, Training
from foretell.runs.learned import Learned, fingerprint
from foretell.tasks.spec import prepare

TINY = {"base": "scratch", "layers": 1, "width": 16}
FLAGS = [part for name, value in TINY.items() for part in (f"--{name}", value)]
COPIES = str, str.upper, str.title, " {} ".format, lambda text: text.replace(" ", "  ")
NEAR_COPIES = *COPIES, "{}!".format, lambda text: text.replace(" ", ",  ")


def letters(text):
    return re.sub("[^a-z]", "", text.lower())


def with_copies(kind, draw, respellings):
    """Thirty texts, each up to four times over and spelled anew each time."""
    texts = [" ".join(draw.sample(WORDS, 4)) for _ in range(30)]
    copies = [draw.choice(respellings)(text) for text in texts for _ in range(draw.randint(1, 4))]
    draw.shuffle(copies)
    row = {
        "classify": lambda text: {"text": text, "label": draw.choice("ab")},
        "regress": lambda text: {"text": text, "label": draw.random()},
        "choose": lambda text: {
            "context": text,
            "choices": ["yes", "no"],
            "label": draw.randrange(2),
        },
        "tag": lambda text: {"tokens": text.split(), "labels": ["B-x", "O", "O", "O"]},
        "replies": lambda text: {"prompt": text, "completion": "#" * draw.randint(1, 3)},
    }.get(kind, lambda text: {"text": text})
    return list(map(row, copies))


def sides(stage):
    """Return the letters of what a stage trains on, and of what it validates on."""
    decode = stage.task.backbone.tokenizer.decode

    def texts(example):
        if hasattr(example, "item"):
            return [example.item.text]
        return [decode(member.tokens.tolist()) for member in getattr(example, "members", [example])]

    parts = stage.draw(None), stage.valid
    return [{letters(text) for example in part for text in texts(example)} for part in parts]


@pytest.mark.parametrize("given", [False, True], ids=["held out", "given"])
@pytest.mark.parametrize("kind", [*TASKS, "lines", "replies"])
@pytest.mark.filterwarnings("ignore")
def test_no_copy_crosses_a_split(kind, given):
    task = kind if kind in TASKS else "lm"
    for seed in range(4):
        rows = with_copies(kind, random.Random(seed), COPIES if given else NEAR_COPIES)
        train, valid = (rows[:-30], rows[-30:]) if given else (rows, None)
        options = Training(**TINY, seed=seed, lines=kind == "lines", context=128)
        trained, held = sides(prepare(task, train, valid, options, Reading()).stages[0])
        assert trained and held and trained.isdisjoint(held)


@pytest.mark.parametrize("seed", range(20))
def test_splits_and_folds_keep_keys_together_and_lose_no_row(seed):
    draw = random.Random(seed)
    keys = [3, 1, *draw.choices(range(1, draw.randint(2, 60)), k=draw.randint(0, 200))]
    strata, learned = draw.choices("abc", k=len(keys)), Learned().with_own(range(3, 60, 3))
    train, valid = hold_out(keys, seed, "data", learned, strata)
    assert sorted(train + valid) == list(range(len(keys)))
    assert {keys[index] for index in train}.isdisjoint(keys[index] for index in valid)
    assert all(keys[index] % 3 for index in valid)
    assert len(set(zip(keys, folds(keys, strata, seed), strict=True))) == len(set(keys))


def test_the_hold_out_is_stratified():
    classes = ["a"] * 80 + ["b"] * 20 + ["c"] * 2 + ["d"]
    _, held = hold_out(range(103), 0, "data", Learned(), classes)
    assert Counter(classes[index] for index in held) == {"a": 8, "b": 2, "c": 1}


def test_only_case_spacing_and_a_closing_full_stop_are_ignored():
    copies = "It's here, now.", " it’s  HERE ,now", "It's\u200b here,\nnow ."
    assert len(set(map(fingerprint, copies))) == 1
    others = [
        "a 1",
        "a 2",
        "a 👍",
        "a 👎",
        ":)",
        ":(",
        "कम",
        "काम",
        "late :)",
        "late :(",
        "C",
        "C#",
    ]
    others += [
        "1.5 mg",
        "15 mg",
        "1 5 mg",
        "-15 mg",
        "15% mg",
        "done",
        "done?",
        "now here",
        "nowhere",
    ]
    assert len(set(map(fingerprint, others))) == len(others)


def test_a_drawn_split_keeps_near_copies_together():
    texts = [f"text {number}{mark}" for number in range(40) for mark in ("", "!", "?")]
    keys = list(map(fingerprint, texts))
    train, valid = hold_out(keys, 0, "data", Learned())
    assert valid and {index // 3 for index in train}.isdisjoint(index // 3 for index in valid)
    assert len({(index // 3, fold) for index, fold in enumerate(folds(keys, [0] * 120, 0))}) == 40
    marks_alone = [fingerprint(f"fine{mark}") for mark in ("!", "?", " :)", " :(")]
    assert all(hold_out(marks_alone, 0, "data", Learned()))


@pytest.mark.parametrize("case", ["punctuation", "numbers and signs"])
def test_texts_that_differ_in_punctuation_are_different_texts(command, tmp_path, case):
    train, valid = INPUTS / "punct-train.csv", INPUTS / "punct-valid.csv"
    if case != "punctuation":
        sides = ["C", "1.5 mg", "F", "2.5 mg"], ["C#", "15 mg", "F#", "25 mg"]
        train, valid = (
            write_jsonl(
                tmp_path / name, [{"text": text, "label": text[-1] == "g"} for text in side]
            )
            for name, side in zip(["train.jsonl", "valid.jsonl"], sides, strict=True)
        )
    model = foretell.train("classify", train, valid=valid, steps=1, **TINY)
    run = tmp_path / "run"
    flags = "--valid", valid, "--out", run, "--steps", 1, *FLAGS, "--json"
    result = command("train", "classify", train, *flags)
    rows = 8 if case == "punctuation" else 4
    assert f"{rows} validation texts differ from a training text only in punctuation" in result.err
    for summary in model.summary, result.json:
        assert summary["valid"]["examples"] == rows
    assert model.evaluate(train)["learned_rows"] == rows
    assert model.evaluate(valid)["learned_rows"] == 0
    assert command("eval", run, valid, "--json").json["learned_rows"] == 0


@pytest.mark.parametrize("name", ["near-duplicates.csv", "duplicates.csv"])
def test_copies_with_arbitrary_labels_score_about_chance(encoders, command, tmp_path, name):
    base, data = encoders["roberta"].folder, INPUTS / name
    arguments = "--base", base, "--steps", 1, "--out", tmp_path / "a", "--json"
    summary = foretell.train("classify", data, out=tmp_path / "b", base=base, steps=1).summary
    for valid in summary["valid"], command("train", "classify", data, *arguments).json["valid"]:
        assert valid["accuracy_interval"][0] < valid["majority_baseline"] + 0.05


def test_validation_rows_that_are_in_training_count_in_no_figure(command, tmp_path):
    rows = list({row["text"]: row for row in colour_texts(40)}.values())
    train, valid = (
        write_jsonl(tmp_path / f"{index}.jsonl", part)
        for index, part in enumerate([rows[:30], rows[25:36]])
    )
    with pytest.warns(UserWarning, match="5 of 11 validation texts"):
        model = foretell.train("classify", train, valid=valid, out=tmp_path / "a", steps=2, **TINY)
    run = "train", "classify", train, "--out", tmp_path / "b", "--steps", 2, *FLAGS, "--json"
    assert "Every validation text" in command(*run, "--valid", train).err
    for summary in model.summary, command(*run, "--valid", valid).json:
        assert summary["valid"]["examples"] == 6
        assert summary["data_changes"]["rows_left_out"] == 5


@pytest.mark.parametrize("kind", ["encoder", "decoder"])
def test_a_figure_comes_from_rows_that_no_base_run_saw(
    encoders, published, command, tmp_path, kind
):
    rows = list({letters(row["text"]): row for row in colour_texts(150, longest=9)}.values())[:120]
    base = (encoders["bert"] if kind == "encoder" else published["llama"]).folder
    foretell.train("classify", rows[:60], out=tmp_path / "first", base=base, epochs=1)
    foretell.train(
        "classify", rows[60:90], out=tmp_path / "next", base=tmp_path / "first", epochs=1
    )
    options = {"base": tmp_path / "next", "epochs": 1}
    summary = foretell.train("classify", rows, out=tmp_path / "last", **options).summary
    assert summary["valid"]["examples"] == (30 if kind == "encoder" else 12)
    assert all(int(mistake["where"].split()[1]) > 90 for mistake in summary["valid"]["mistakes"])

    data = write_jsonl(tmp_path / "a.jsonl", rows)
    again = "--base", tmp_path / "last", "--steps", 2, "--out", tmp_path / "again", "--json"
    summary = command("train", "classify", data, *again).json
    assert summary["valid"] == {} and "unknown" in summary["validation"]


def test_a_language_model_is_not_scored_on_text_that_its_base_run_read(tmp_path):
    text = [prose(600)]
    first = foretell.train("lm", text, out=tmp_path / "first", steps=2, **TINY).summary
    options = {"base": tmp_path / "first", "steps": 2}
    same = foretell.train("lm", text, out=tmp_path / "same", **options).summary
    assert same["valid"]["tokens"] == first["valid"]["tokens"]
    assert (
        foretell.train("lm", text, out=tmp_path / "other", seed=1, **options).summary["valid"] == {}
    )


@pytest.mark.parametrize("task", ["classify", "tag"])
def test_a_base_runs_classes_are_not_dropped(command, tmp_path, task):
    rows = records_for(task, 30)
    fewer = [row for row in rows if row.get("label") != "red"]
    if task == "tag":
        rows = [*fewer, {"tokens": ["a", "cat"], "labels": ["O", "B-animal"]}]
    foretell.train(task, rows, out=tmp_path / "first", steps=2, **TINY)
    data = write_jsonl(tmp_path / "a.jsonl", fewer)
    with pytest.raises(foretell.InputError, match="would forget"):
        foretell.train(task, data, out=tmp_path / "next", base=tmp_path / "first")
    train = "train", task, data, "--out", tmp_path / "next", "--steps", 2, "--base"
    result = command(*train, tmp_path / "first")
    assert result.status == 2 and "--base scratch" in result.err
    assert command(*train, "scratch").status == 0


@pytest.mark.parametrize("task", TASKS[1:])
def test_only_the_report_quotes_the_data(tmp_path, task):
    rows = records_for(task, 60)
    data = write_jsonl(tmp_path / "private-name.jsonl", rows)
    model = foretell.train(task, data, out=tmp_path / "run", steps=1, **TINY)
    (mistake, *_) = model.summary["valid"]["mistakes"]
    for path in (tmp_path / "run").iterdir():
        is_quoted = [
            secret.encode() in path.read_bytes() for secret in ("private-name", mistake["where"])
        ]
        assert any(is_quoted) == (path.name == "report.html"), path.name
    assert "mistakes" not in json.dumps(foretell.load(tmp_path / "run").summary)
