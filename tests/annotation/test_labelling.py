"""`foretell label` through its routes, and the files that it leaves."""

import errno
import json
import os
import random
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import COLOURS, write_jsonl
from labelling_jobs import coloured, job_on, read_csv, write_csv
from sklearn import linear_model, preprocessing

from foretell.annotation import inbox as sampling
from foretell.annotation import learner, picking
from foretell.annotation.groups import find_groups
from foretell.annotation.probe import ClassProbe
from foretell.annotation.rows import Row
from foretell.errors import InputError
from foretell.files.picked import was_picked
from foretell.metrics.intervals import wilson_interval
from foretell.options import Reading


@pytest.fixture
def base(encoders):
    return encoders["bert"].folder


@pytest.fixture
def start(base, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return partial(job_on, out="labels.csv", base=base)


def test_a_job_with_no_class_and_copies_ends_in_a_calibrated_model(start, command):
    rows = coloured(240)
    rows += [rows[1] | {"id": 1000 + at} for at in range(60)]
    rows += [{"id": -at, "text": row["text"].upper() + "!"} for at, row in enumerate(rows[:90], 1)]

    def answer(text):
        return {"labels": [name for name in text.lower().split()[:1] if name != "blue"]}

    with start(write_csv(Path("inbox.csv"), rows)) as job:
        assert sum(group["size"] for group in job.get("groups")) == len(rows)
        shown = job.label(130, answer)
        drawn = [text["random"] for text in shown]
        assert drawn[:10] == ([False] * 4 + [True]) * 2 and sum(drawn) == 26
        assert not any(text["suggestions"] for text in shown if text["random"])
        suggested = [text for text in shown[100:] if not text["random"]]
        assert all(sorted(text["suggestions"]) == ["green", "red"] for text in suggested)
        curve, commands = job.get("progress")["curve"], job.commands()

    train, test = read_csv("labels.csv"), read_csv("labels-test.csv")
    plain = [{row["text"].lower().rstrip("!") for row in file} for file in (train, test)]
    assert len(plain[0]) == len(train) == 104 and not plain[0] & plain[1]
    assert Counter(row["text"] for row in test)[rows[1]["text"]] > 1 and len(test) > 26
    assert all(str(rows[int(row["row"]) - 1]["id"]) == row["id"] for row in train + test)
    assert list(train[0]) == ["id", "text", "label", "row", "chosen_by"]
    assert [row["chosen_by"] for row in (train[0], train[-1])] == ["diversity", "uncertainty"]
    assert all(map(was_picked, train)) and not any(map(was_picked, test))
    assert curve[-1]["labels"] == 104 and curve[-1]["value"] > 0.9 and len(curve) > 5
    right = round(curve[-1]["value"] * len(test))
    assert curve[-1]["interval"] == pytest.approx(wilson_interval(right, len(test)))

    assert [words[0] for words in commands] == ["train", "eval", "calibrate"]
    trained, measured, calibrated = (command(*words, "--json").json for words in commands)
    assert trained["labels"] == ["green", "none", "red"] and not trained.get("valid")
    assert measured["examples"] == calibrated["examples"] == len(test)
    assert calibrated["answered_accuracy"] >= 0.8 and calibrated["answered"] < 0.9


def test_the_commands_work_with_a_class_that_only_a_random_row_has(start, command):
    with start(coloured(60)) as job:
        job.label(19)
        job.act("label", labels=["red green"])  # which also looks like two classes
        assert "Only random rows have 'red green'" in job.get("progress")["notes"][0]
        train, evaluate = job.commands()
    assert command(*train, "--steps", 1).status == 0
    assert command(*evaluate, "--json").json["examples"] == 4


def test_several_labels_and_none_train_as_sets(start, command):
    sets = {"red": ["red", "warm"], "green": ["green"], "blue": []}
    with start(coloured(60)) as job:
        job.label(25, lambda text: {"labels": sets[text.split()[0]]})
        train, evaluate = job.commands()
    with start(coloured(60)) as job:
        job.label(1, lambda text: {"labels": sets[text.split()[0]]})
    rows = read_csv("labels.csv") + read_csv("labels-test.csv")
    assert len(rows) == 26
    assert all(json.loads(row["label"]) == sets[row["text"].split()[0]] for row in rows)
    assert command(*train, "--steps", 1, "--json").json["labels"] == ["green", "red", "warm"]
    assert command(*evaluate).status == 0


@pytest.mark.parametrize("out", ["labels.csv", "labels.jsonl"])
def test_entities_are_saved_as_spans_that_train(start, command, out):
    rows = [
        {"text": f" =👩‍👩‍👧\r\n\ud83d {row['text'][-14:]} {COLOURS[row['id'] % 3]} {row['id']}"}
        for row in coloured(40)
    ]

    def answer(text):
        colour = text.split()[-2]
        at = text.rindex(colour)
        return {"spans": [[at, at + len(colour), "colour"]] * (colour != "blue")}

    for count in 12, 13:
        with start(write_jsonl(Path("inbox.jsonl"), rows), out=out, task="tag") as job:
            for spans in [[[1, 3, "cut"]], [[1, 2, "one"], [1, 7, "other"]], [[1, 99, "long"]]]:
                assert job.send("label", spans=spans).status_code == 422
            shown = job.label(count, answer)
            commands, saved = job.commands(), job.session.labels
            assert job.get("progress")["curve"]
    assert any(text["suggestions"] for text in shown) and len(saved.train + saved.test) == 25
    found = {row.text[span.start : span.end] for row in saved.train for span in row.spans}
    assert found == {"red", "green"}
    trained = command(*commands[0], "--steps", 1, "--json").json
    assert trained["spans"] == sum(len(row.spans) for row in saved.train)
    assert command(*commands[1], "--json").json["examples"] == 5


def test_the_users_columns_stay_and_formulas_stay_text(start, command):
    rows = [
        {"message": f"=A1 {row['text']}", "label": "old", "category": "x", "row": "=1+1"}
        for row in coloured(30)
    ]
    inbox, names = write_csv(Path("inbox.csv"), rows), {"red": "=red()", "green": "@green"}

    def answer(text):
        return {"labels": [names.get(text.split()[1], "<b>blue</b>")]}

    for _ in range(2):
        with start(inbox, text_column=["message"]) as job:
            job.label(10, answer)
            train, _ = job.commands()
    saved = read_csv("labels.csv")
    assert len({row["message"] for row in saved}) == 16
    assert {row["label"] for row in saved} == {"'=red()", "'@green", "<b>blue</b>"}
    for row in saved:
        assert row["message"].startswith("'=A1") and row["input_row"] == "'=1+1"
        assert (row["input_label"], row["input_category"]) == ("old", "x")
    assert train[:4] == ["train", "classify", "labels.csv", "--base"] and train[5] == "--out"
    labels = command(*train, "--steps", 1, "--json").json["labels"]
    assert set(labels) == {"=red()", "@green", "<b>blue</b>"}


def test_edits_between_starts_and_while_it_runs_are_kept(start):
    with start(coloured(40)) as job:
        job.label(8)
        job.act("skip")
    first, emptied, deleted, *others = read_csv("labels.csv")
    edited = [first | {"label": "pink"}, emptied | {"label": ""}, *others]
    write_csv("labels.csv", [row | {"remark": f"seen {row['id']}"} for row in edited])
    with start(coloured(50)[::-1]) as job:
        assert (job.state["train"], job.state["test"], job.state["skipped"]) == (6, 1, 1)
        assert job.label(1)[0]["text"] == emptied["text"]
        rows = read_csv("labels.csv")
        assert [row["label"] for row in rows[:2]] == ["pink", emptied["label"]]
        assert [row["remark"] for row in rows] == [f"seen {row['id']}" for row in edited]

        write_csv("labels.csv", [rows[0] | {"label": "rose"}, *rows[1:]])
        assert job.send("label", labels=["red"]).status_code == 409
        assert job.send("undo").status_code == 422  # which would bring pink back
        job.label(99)
        job.act("unskip")
        job.label(99)
    rows = read_csv("labels.csv") + read_csv("labels-test.csv")
    assert rows[0]["label"] == "rose"
    assert sorted(row["text"] for row in rows) == sorted(row["text"] for row in coloured(50))


def test_classes_are_given_renamed_merged_and_undone(start):
    Path("classes.txt").write_text("red\ngreen\nblue\nblack\n", encoding="utf-8")
    with start(coloured(30), classes="classes.txt") as job:
        assert sorted(job.state["current"]["suggestions"]) == sorted(COLOURS)
        job.label(1)
        job.act("undo")
        assert not Path("labels.csv").exists()
        job.label(10)
        before = [Path(name).read_bytes() for name in ("labels.csv", "labels-test.csv")]
        job.act("rename", name="red", to="GREEN")
        assert {row["label"] for row in read_csv("labels.csv")} == {"green", "blue"}
        job.act("undo")
        assert before == [Path(name).read_bytes() for name in ("labels.csv", "labels-test.csv")]
        job.act("rename", name="red", to="Red")
        job.act("rename", name="blue", to="navy")
        job.act("remove", name="black")
        job.act("add", name="  pale   pink ")
        for name in "", "None", "a;b", '["a"]', "#N/A", "-1", "NAVY", "x" * 101, "a\x1b":
            assert job.send("add", name=name).status_code == 422, name
        assert job.send("remove", name="navy").status_code == 422
    with start(coloured(30), classes="classes.txt") as job:
        names = [each["name"] for each in job.state["classes"]]
        assert names == ["green", "navy", "pale pink", "Red"]


def test_other_files_other_copies_and_other_sites_are_refused(start, command, base):
    inbox = write_csv(Path("inbox.csv"), coloured(30))
    mine = write_csv(Path("mine-test.csv"), [{"text": "a", "label": "b"}])
    assert command("suggest", base, inbox, "--out", "next.csv").status == 0
    files = {path: path.read_bytes() for path in (inbox, mine, Path("next.csv"))}

    def refusal(out, **keywords):
        with pytest.raises(InputError) as refused, start(inbox, out=out, **keywords):
            pass
        return str(refused.value)

    for out in "inbox.csv", "mine.csv", "mine-test.csv", "next.csv":
        assert "already exists" in refusal(out)
    assert "must end in" in refusal("labels.xlsx")
    with start(inbox) as job:
        job.label(5)
        assert "Another foretell label" in refusal("labels.csv")
        assert "Another foretell label" in refusal("labels-test.csv")
        body = {"action": "skip", "version": job.state["version"]}
        foreign = job.client.post("action", json=body, headers={"Origin": "http://example.com"})
        assert foreign.status_code == 403
        assert job.client.get("state", headers={"Host": "example.com"}).status_code == 403
        for sent in b"{", b"[]", b'{"action": "label"}', b'{"action": "\xff"}':
            assert job.client.post("action", content=sent).status_code == 400
        assert job.get("state") == job.state
    assert "random rows" in refusal("labels-test.csv")
    assert "already exists" in refusal("labels.csv", task="tag")
    assert all(path.read_bytes() == content for path, content in files.items())


def test_the_page_opens_before_a_large_inbox_is_read(start, monkeypatch):
    for name, value in ("_FIRST_SECONDS", 1e-9), ("_MIN_FIRST", 5), ("_MIN_OPEN", 10):
        monkeypatch.setattr(learner, name, value)
    monkeypatch.setattr(learner, "_PICKS", 4)
    monkeypatch.setattr(learner, "_WORDS_AT_ONCE", 50)
    monkeypatch.setattr(learner, "_MAX_WORDS", {"classify": 1})
    with start(coloured(70)) as job:
        assert not job.state["all_read"]
        assert sum(group["size"] for group in job.get("groups")) == 70
        assert len({text["text"] for text in job.label(999)}) == 70


def test_random_rows_are_a_fair_sample_with_their_copies():
    texts = ["common"] * 100 + [f"text {at}" for at in range(200)]
    inboxes = [sampling.read_inbox(texts, Reading(), "classify", seed=at) for at in range(25)]
    drawn = [row for inbox in inboxes for row in inbox.random_rows[:30]]
    assert np.mean([row.text == "common" for row in drawn]) == pytest.approx(1 / 3, abs=0.05)
    assert np.mean([row.number for row in drawn]) == pytest.approx(150, abs=10)
    small = sampling.read_inbox(texts, Reading(), "classify", most=20)
    assert small.texts == inboxes[0].texts[:20] and small.copies.total() == 300


def clusters(sizes):
    kinds = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    points = torch.randn(4 + len(kinds), 16, generator=torch.Generator().manual_seed(0))
    return kinds, points[kinds] + 0.2 * points[4:]


def test_picks_avoid_what_is_labelled_and_follow_uncertainty():
    kinds, vectors = clusters([30, 20, 10, 10])
    assert sorted(kinds[picking.most_typical(vectors, 4)].tolist()) == [0, 1, 2, 3]
    assert 0 not in kinds[picking.most_typical(vectors, 3, labelled=vectors[:5])]
    assert kinds[picking.most_informative(vectors, (kinds == 3) + 0.01, 1)] == 3


def test_groups_have_their_sizes_and_telling_words():
    kinds, vectors = clusters([9, 5, 4])
    texts = [f"My {COLOURS[kind]} card, number {at}" for at, kind in enumerate(kinds)]
    groups = find_groups(texts, vectors, [1] * 17 + [11], 28)
    found = [(group["size"], group["words"]) for group in groups]
    assert found == [(14, ["blue"]), (9, ["red"]), (5, ["green"])]
    assert all(group["words"][0] in text for group in groups for text in group["examples"])


@pytest.mark.parametrize("count", [10, 40])
def test_the_probe_is_scikit_learns_ridge(count):
    draw, vectors = random.Random(0), clusters([count])[1]
    rows = [Row(str(at), at, None, (draw.choice("abc"),)) for at in range(count)]
    states, penalties = {row.text: vectors[row.key, None] for row in rows}, {}
    probe = ClassProbe(rows, {}, states, penalties)
    scaled, wanted = preprocessing.scale(vectors.double()), [row.names[0] for row in rows]
    ridge = linear_model.RidgeClassifier(alpha=penalties[count]).fit(scaled, wanted)
    expected = (ridge.decision_function(scaled) + 1) / 2
    assert probe.scores(vectors).numpy() == pytest.approx(expected, abs=2e-3)


def test_suggest_covers_the_texts_with_a_plain_encoder(command, base, tmp_path):
    rows = [row | {"team": "ab"[row["id"] % 2], "label": "old"} for row in coloured(60)]
    inbox, out = write_csv(tmp_path / "inbox.csv", rows * 2), tmp_path / "first.csv"
    first = command("suggest", base, inbox, "--count", 3, "--json").json
    assert {row["text"].split()[0] for row in first} == set(COLOURS[:3])
    result = command("suggest", base, inbox, "--count", 99, "--where", "team=b", "--out", out)
    assert "only 30 different texts" in result.err and "Fill in the labels" in result.err
    picked = read_csv(out)
    assert sorted(int(row["row"]) for row in picked) == list(range(2, 61, 2))
    assert {(row["label"], row["input_label"]) for row in picked} == {("", "old")}
    write_csv(out, [row | {"label": row["text"].split()[0]} for row in picked])
    trained = command(
        "train", "classify", out, "--base", base, "--steps", 1, "--out", tmp_path / "run", "--json"
    )
    assert trained.json["picked_rows"] == 30


def test_a_merge_on_a_full_disk_changes_neither_file(start, monkeypatch):
    with start(coloured(60)) as job:
        job.label(30)
        files = {path: path.read_bytes() for path in Path().glob("*.csv")}
        assert all(b",red," in content for content in files.values()) and len(files) == 2
        before, calls = job.state, iter([False, True])

        def fsync(descriptor):
            if next(calls):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with monkeypatch.context() as full:
            full.setattr(os, "fsync", fsync)
            refused = job.send("rename", name="red", to="green")
        assert "the disk is full" in refused.json()["detail"] and job.state == before
        assert all(path.read_bytes() == content for path, content in files.items())
        job.act("rename", name="red", to="green")


def test_one_text_is_an_inbox_too(start):
    with start(["the cat", "The cat!", " "]) as job:
        assert [group["size"] for group in job.get("groups")] == [2]
        assert len(job.label(9)) == 1 and job.commands() == []
        assert job.send("skip").status_code == 422
