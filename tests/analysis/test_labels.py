"""`review` and `suggest`, and the files that they write to edit and train on."""

import csv
import json
import random
from unittest.mock import ANY

import numpy as np
import openpyxl
import pytest
import torch
from conftest import COLOURS, WORDS, colour_texts, records_for, write_jsonl
from sklearn import linear_model, preprocessing

import foretell
from foretell.analysis import review as reviewing
from foretell.annotation import picking
from foretell.annotation import suggest as suggesting
from foretell.api.labels import review, suggest
from foretell.data import splits
from foretell.errors import InputError
from foretell.files.columns import as_list
from foretell.options import Reading, Training
from foretell.runs.learned import fingerprint
from foretell.tasks.spec import restored
from foretell.tasks.tag.recipe import TAG
from foretell.tasks.text.data import find_labels, read_data

PLANTED = 4, 17, 33


def plain_texts(count):
    """Each is mostly its colour, which even a random model sees."""
    return [
        {"text": f"{(COLOURS[index % 3] + ' ') * 8}{WORDS[index % 17]} {WORDS[index // 17]}"}
        | {"label": COLOURS[index % 3]}
        for index in range(count)
    ]


def noisy_texts(count=60):
    rows = plain_texts(count)
    for index in PLANTED:
        rows[index]["label"] = COLOURS[(index + 1) % 3]
    return rows


def saved(path, rows):
    if path.suffix == ".jsonl":
        return write_jsonl(path, rows)
    table = [list(rows[0]), *(list(row.values()) for row in rows)]
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for cells in table:
            book.active.append(cells)
        book.save(path)
    else:
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(table)
    return path


def opened(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(map(json.loads, file) if path.suffix == ".jsonl" else csv.DictReader(file))


def as_trained(source, **flags):
    """What `train classify` learns from."""
    data = read_data(find_labels, source, None, Training(), Reading(**flags))
    assert data.train  # or any two files would compare equal
    return sorted((text.parts, reviewing._named(data.target, text.target)) for text in data.train)


@pytest.fixture(scope="module")
def base(encoders):
    return encoders["bert"].folder


@pytest.fixture(scope="module")
def run(base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels") / "run"
    foretell.train("classify", plain_texts(30), out=folder, base=base, steps=1)
    return folder


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_planted_labels_come_first(family, encoders, published, command, tmp_path):
    blank, unlabelled = {"text": " ", "label": "red"}, {"text": "the cat", "label": ""}
    data = saved(tmp_path / "a.csv", [blank, unlabelled, *noisy_texts()])
    flags = "--base", (encoders | published)[family].folder, "--skip-unlabelled"
    found = command("review", data, *flags, "--json").json
    assert sorted(row["row"] for row in found) == list(range(3, 63))
    assert list(found[0]) == ["row", "text", "label", "suggested", "score"]
    assert (scores := [row["score"] for row in found]) == sorted(scores, reverse=True)
    assert {row["row"]: row["suggested"] for row in found[:3]} == {
        index + 3: COLOURS[index % 3] for index in PLANTED
    }
    printed = command("review", data, *flags).out.splitlines()
    assert [int(line.split()[0]) for line in printed[1:4]] == [row["row"] for row in found[:3]]


def test_scores_are_scikit_learns_out_of_fold_probabilities():
    data = read_data(find_labels, colour_texts(45), None, Training(), Reading())
    wanted = data.target.wanted(data.train).numpy()
    states = np.random.default_rng(0).normal(size=(45, 6)) + 2 * np.eye(3, 6)[wanted]
    scores, _ = reviewing.judge(torch.tensor(states).float(), data.train, data.target, 45)
    keys = [fingerprint(text.text) for text in data.train]
    folds, logits = np.array(splits.folds(keys, wanted.tolist(), 0)), np.zeros((45, 3))
    for held in (folds == fold for fold in set(folds)):
        scaled = preprocessing.StandardScaler().fit(states[~held]).transform(states)
        probe = linear_model.LogisticRegression(C=1 / reviewing._MIN_PENALTY, tol=1e-8)
        logits[held] = probe.fit(scaled[~held], wanted[~held]).decision_function(scaled[held])
    probabilities = (torch.tensor(logits) / data.target.temperature).softmax(dim=1)
    assert scores == pytest.approx((1 - probabilities[range(45), wanted]).tolist(), abs=0.01)


def test_copies_with_different_labels_come_first(base, tmp_path):
    rows = plain_texts(30)
    tie, outvoted = {"text": rows[0]["text"].upper(), "label": "blue"}, rows[1] | {"label": "red"}
    found = review([*rows, tie, rows[1], outvoted], base=base, out=tmp_path / "out.jsonl")
    top = {row["row"]: (row["suggested"], row["score"]) for row in found[:3]}
    assert top == {31: ("red", 1), 33: ("green", 1), 1: ("red", 1)} and found[2]["row"] == 1
    others = {row["row"]: row["same_text_as"] for row in opened(tmp_path / "out.jsonl")}
    assert {row: other for row, other in others.items() if other} == {
        1: 31,
        31: 1,
        2: 33,
        32: 33,
        33: 2,
    }


@pytest.mark.parametrize("count", [1, 2])
def test_a_rare_class_is_named_and_does_not_outrank_wrong_labels(count, base, command, tmp_path):
    rare = [{"text": "black " * 8 + word, "label": "7"} for word in WORDS[:count]]
    data = saved(tmp_path / "a.csv", noisy_texts() + rare)
    result = command("review", data, "--base", base, "--json")
    assert {row["row"] - 1 for row in result.json[:3]} == set(PLANTED)
    assert "Too few rows have '7'" in result.err


def test_the_smallest_data_that_trains_can_be_reviewed(base):
    rows = plain_texts(4)
    found = review([rows[0], rows[1], rows[3]], base=base)
    assert sorted(row["row"] for row in found) == [1, 2, 3]
    assert all(0 <= row["score"] <= 1 for row in found)


def test_several_labels(base):
    draw, rows = random.Random(0), []
    for index in range(80):
        names = sorted(draw.sample(COLOURS[:3], draw.randint(0, 2)))
        words = (names or ["the"]) * (8 // max(1, len(names)))
        rows.append(
            {"text": " ".join([*words, WORDS[index % 17], WORDS[index // 17]]), "labels": names}
        )
    index = next(index for index, row in enumerate(rows) if len(row["labels"]) == 1)
    true, rows[index]["labels"] = (
        rows[index]["labels"],
        sorted({*COLOURS[:3]} - {*rows[index]["labels"]}),
    )
    first = review(iter(rows), base=base)[0]
    assert (first["row"], first["label"], first["suggested"]) == (
        index + 1,
        rows[index]["labels"],
        true,
    )


def test_both_texts_of_a_pair_are_read(base):
    rows = [{"text": "the cat", "text_pair": row.pop("text")} | row for row in noisy_texts()]
    assert {row["row"] - 1 for row in review(rows, base=base)[:3]} == set(PLANTED)


@pytest.mark.parametrize(
    ("given", "written"), [("csv", "csv"), ("xlsx", "csv"), ("jsonl", "jsonl")]
)
def test_a_reviewed_file_is_edited_and_trained_on(given, written, base, command, tmp_path):
    rows = [
        {"id": f"t{index}", "review": row["text"], "sentiment": row["label"]}
        for index, row in enumerate(noisy_texts())
    ]
    data, out = saved(tmp_path / f"a.{given}", rows), tmp_path / f"out.{written}"
    assert command("review", data, "--base", base, "--out", out).status == 0
    assert as_trained(out) == as_trained(data)
    edited = opened(out)
    assert list(edited[0]) == [*rows[0], "row", "suggested_label", "doubt", "same_text_as"]
    assert all(rows[int(row["row"]) - 1].items() <= row.items() for row in edited)
    for row in edited[:3]:
        row["sentiment"] = row["suggested_label"]
    assert as_trained(saved(out, edited)) == as_trained(plain_texts(60))
    trained = command("train", "classify", out, "--base", base, "--out", tmp_path / "run", "--json")
    assert trained.json["examples"] == 60 and trained.json["valid"]["accuracy"] == 1


LAYOUTS = {
    "own names": (
        lambda text, label: {"what's up": text, "intent": label, "text": "x", "label": "y"},
        {"text_column": "what's up", "label_column": "intent"},
    ),
    "rival labels": (
        lambda text, label: {"text": text, "sentiment": label, "score": 3},
        {"label_column": "sentiment"},
    ),
    "joined texts": (
        lambda text, label: {"subject": ["and", "then"], "body": text, "label": label, "row": 9},
        {"text_column": ["subject", "body"]},
    ),
    "pairs": (
        lambda text, label: {"a": "the cat", "b": text, "label": label},
        {"text_column": "1", "pair_column": "2"},
    ),
    "nested": (
        lambda text, label: {"data": {"body": text, "kind": label}},
        {"text_column": "data.body", "label_column": "data.kind"},
    ),
    "formulas": (lambda text, label: {"text": "@it " + text, "label": "+" + label}, {}),
    "separated": (
        lambda text, label: {"text": text, "labels": label + "/black" * (label == "red")},
        {"label_separator": "/"},
    ),
    "0/1 columns": (
        lambda text, label: {
            "text": text,
            **{colour: int(colour == label) for colour in COLOURS[:2]},
        },
        {"label_column": COLOURS[:2]},
    ),
    "gaps": (
        lambda text, label: {"text": text * ("cat" not in text), "label": label * ("dog" in text)},
        {"skip_unlabelled": True},
    ),
    "Label Studio": (
        lambda text, label: {
            "id": 1,
            "data": {"message": text},
            "annotations": [{"result": [{"from_name": "kind", "value": {"choices": [label]}}]}]
            * ("cat" not in text),
        },
        {},
    ),
}


@pytest.fixture
def two_folds(monkeypatch):
    monkeypatch.setattr("foretell.data.splits._FOLDS", 2)


@pytest.mark.usefixtures("two_folds")
@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_written_so_that_training_needs_no_flags(layout, suffix, base, tmp_path):
    make, flags = LAYOUTS[layout]
    texts = plain_texts(60 if layout == "gaps" else 9)
    rows, first, second = (
        [make(**row) for row in texts],
        *(tmp_path / f"{n}.{suffix}" for n in "12"),
    )
    found = review(rows, base=base, out=first, **flags)
    assert len(found) == len(as_trained(rows, **flags))
    assert all(texts[row["row"] - 1]["text"] in row["text"] for row in found)
    skip = {"skip_unlabelled": layout in ("gaps", "Label Studio")}
    assert (
        as_trained(first, **skip) == as_trained(first, **flags | skip) == as_trained(rows, **flags)
    )
    assert sorted(int(row["row"]) for row in opened(first)) == list(range(1, len(rows) + 1))
    if suffix == "csv":  # a second round adds no more columns
        review(first, base=base, out=second, **skip)
        assert as_trained(second, **skip) == as_trained(first, **skip)
        assert opened(second)[0].keys() <= opened(first)[0].keys()


def test_an_apostrophe_in_the_users_own_file_stays(tmp_path):
    rows = [{"text": "'- so", "label": label} for label in "aab"]
    assert as_trained(saved(tmp_path / "a.csv", rows))[0] == (("'- so",), "a")


@pytest.mark.parametrize("seed", range(5))
def test_representatives_are_those_of_plain_greedy_facility_location(seed):
    draw = np.random.default_rng(seed)
    states, weights = draw.normal(size=(40, 5)), draw.uniform(size=40)
    directions = preprocessing.normalize(preprocessing.scale(states))
    cosines, picked = (directions @ directions.T).clip(0), []
    for _ in range(6):
        picked.append(max(range(40), key=lambda index: cosines[[*picked, index]].max(0) @ weights))
    assert picking.representatives(torch.tensor(states), torch.tensor(weights), 6) == picked


@pytest.mark.parametrize("count", [1, 4, 23, 99])
def test_a_long_shortlist_is_dealt_into_parts_that_avoid_each_other(count, monkeypatch):
    monkeypatch.setattr(picking, "_MAX_COMPARED", 12)
    kinds = torch.arange(23) // 6
    picked = picking.representatives(torch.eye(4)[kinds], torch.ones(23), count)
    assert len(set(picked)) == len(picked) == min(count, 23)
    assert len(set(kinds[picked].tolist())) == min(count, 4)


def test_suggestions_are_among_the_rows_that_predict_is_least_sure_of(run, monkeypatch):
    monkeypatch.setattr(suggesting, "_TEXTS_AT_ONCE", 7)
    model, unlabelled = foretell.load(run), list({row["text"]: 0 for row in colour_texts(60, 1)})
    probabilities = np.sort(
        [list(result["probabilities"].values()) for result in model.predict(unlabelled)]
    )
    least_sure = (probabilities[:, -1] - probabilities[:, -2]).argsort() + 1
    found = suggest(model, iter(unlabelled), count=2)
    assert len(found) == 2 and found == suggest(run, unlabelled, count=2)
    assert all(
        row["row"] in least_sure[:20] and row["text"] == unlabelled[row["row"] - 1] for row in found
    )
    monkeypatch.setattr(suggesting, "SHORTLIST", 1)
    assert {row["row"] for row in suggest(model, unlabelled, count=5)} == set(least_sure[:5])


def test_no_copy_or_empty_text_is_suggested(run, command, tmp_path):
    (unlabelled := tmp_path / "pool.txt").write_text(
        "red cat\n\nRed  cat\nblue dog\n", encoding="utf-8"
    )
    result = command("suggest", run, unlabelled, "--json")
    assert sorted(result.json, key=str) == [
        {"row": 1, "text": "red cat", "chosen_by": "uncertainty"},
        {"row": 4, "text": "blue dog", "chosen_by": "uncertainty"},
    ]
    assert "only 2 different texts" in result.err
    assert "blue dog" in command("suggest", run, unlabelled).out


@pytest.mark.parametrize(
    ("given", "written", "more", "column"),
    [
        ("csv", "csv", {"score": 5}, "label"),
        ("xlsx", "csv", {"category": ""}, "category"),
        ("jsonl", "jsonl", {"label": -1}, "label"),
    ],
)
def test_suggested_rows_are_edited_and_trained_on(given, written, more, column, run, tmp_path):
    truth, out = plain_texts(40), tmp_path / f"out.{written}"
    rows = [{"id": f"t{index}", "text": row["text"]} | more for index, row in enumerate(truth)]
    found = suggest(run, saved(tmp_path / f"a.{given}", rows), count=20, out=out)
    edited, predictions = opened(out), foretell.load(run).predict([row["text"] for row in found])
    assert list(edited[0]) == [*rows[0] | {column: ""}, "row", "suggested_label"]
    assert [row["id"] for row in edited] == [f"t{row['row'] - 1}" for row in found]
    assert len(edited) == 10  # the model has learned the other 30
    assert not any(row[column] for row in edited)
    for refused in as_trained, foretell.load(run).evaluate:
        with pytest.raises(InputError, match="has no label"):
            refused(out)
    saved(out, edited := [row | {column: row["suggested_label"]} for row in edited])
    assert as_trained(out) == as_trained([a | b for a, b in zip(found, predictions, strict=True)])
    edited[0][column] = "black"
    merged = saved(
        out, edited + [edited[0] | {"text": row["text"], column: row["label"]} for row in truth[:3]]
    )
    model = foretell.train("classify", merged, out=tmp_path / "run", base=str(run), steps=1)
    assert "black" in model.summary["labels"]


def test_suggest_keeps_the_labels_that_rows_have(run, tmp_path):
    new = plain_texts(33)[30:]
    unlabelled = [row | {"label": "black"} for row in new]
    suggest(run, unlabelled, out=tmp_path / "out.csv")
    assert {row["label"] for row in opened(tmp_path / "out.csv")} == {"black"}
    unlabelled = [
        {"text": row["text"], "Category": row["label"] * (index < 1)}
        for index, row in enumerate(new)
    ]
    suggest(run, unlabelled, out=(out := tmp_path / "some.csv"))
    assert {row["row"]: row["Category"] for row in opened(out)} == {"1": "red", "2": "", "3": ""}
    assert "label" not in opened(out)[0]


@pytest.mark.usefixtures("two_folds")
@pytest.mark.parametrize("layout", ["own names", "pairs", "separated", "0/1 columns"])
def test_suggest_writes_the_columns_that_the_model_was_trained_from(layout, base, tmp_path):
    make, flags = LAYOUTS[layout]
    rows, out = [make(**row) for row in plain_texts(30)], tmp_path / "out.csv"
    others = [make(**row) for row in plain_texts(60)[30:]]
    model = foretell.train("classify", others, out=tmp_path / "run", base=base, steps=1, **flags)
    unlabelled = [
        {name: row[name] for name in row if name in ("text", "what's up", *"ab")} for row in rows
    ]
    reading = {name: value for name, value in flags.items() if not name.startswith("label")}
    suggest(model, unlabelled, out=out, **reading)
    edited, columns = opened(out), np.ravel(flags.get("label_column", "label")).tolist()
    assert not any(row[name] for row in edited for name in columns)
    for row in edited:
        true = rows[int(row["row"]) - 1]
        row |= {name: true.get(name, true.get("labels")) for name in columns}
    saved(out, edited)
    separator = {name: value for name, value in flags.items() if name == "label_separator"}
    assert as_trained(out, **separator) == as_trained(out, **flags) == as_trained(rows, **flags)
    assert as_trained([write_jsonl(tmp_path / "a.jsonl", others), out], **flags) == as_trained(
        others + rows, **flags
    )


@pytest.mark.usefixtures("two_folds")
@pytest.mark.parametrize("layout", ["separated", "0/1 columns"])
def test_an_unfilled_row_is_not_one_with_no_labels(layout, base, command, tmp_path):
    (make, flags), run = LAYOUTS[layout], tmp_path / "run"
    rows = [make(**row) for row in plain_texts(12)]
    model = foretell.train("classify", rows, out=run, base=base, steps=1, **flags)
    unlabelled = saved(
        tmp_path / "pool.csv", [{"text": row["text"]} for row in plain_texts(24)[12:]]
    )
    answers = [{"red": 1, "green": 0}, {"red": 0, "green": 1}, {"red": 0, "green": 0}]
    if layout == "separated":
        answers = [{"label": label} for label in ('["red", "black"]', '["green"]')] + [
            {"label": []}
        ]
    for out in tmp_path / "out.csv", tmp_path / "out.jsonl":
        assert (
            "your training data and this file"
            in command("suggest", run, unlabelled, "--out", out).err
        )
        assert command("eval", run, out).status == 2
        with pytest.raises(InputError):
            as_trained(out)
        edited = opened(out)
        saved(out, [a | b for a, b in zip(edited, answers, strict=False)] + edited[3:])
        for refused in as_trained, model.evaluate:
            with pytest.raises(InputError, match="9 of 12 rows have not.*skip.unlabelled"):
                refused(out)
        assert sorted(len(labels) > 0 for _, labels in as_trained(out, skip_unlabelled=True)) == [
            0,
            1,
            1,
        ]


@pytest.mark.usefixtures("two_folds")
def test_review_keeps_a_row_with_no_ticks_as_one_with_no_labels(base, tmp_path):
    rows = [
        {"text": row["text"], **{name: "x" * (name == row["label"]) for name in COLOURS[:2]}}
        for row in plain_texts(9)
    ]
    review(rows, base=base, out=(out := tmp_path / "out.csv"), label_column=COLOURS[:2])
    assert as_trained(out) == as_trained(rows, label_column=COLOURS[:2])


@pytest.mark.usefixtures("two_folds")
def test_reviews_advice_trains_on_a_file_with_unlabelled_rows(base, command, tmp_path):
    data = saved(tmp_path / "a.csv", [*plain_texts(9), {"text": "the cat", "label": ""}])
    said = command(
        "review", data, "--base", base, "--skip-unlabelled", "--out", out := tmp_path / "b.csv"
    ).err
    assert "train classify on it with --skip-unlabelled." in said and len(opened(out)) == 10
    assert len(as_trained(out, skip_unlabelled=True)) == 9


def test_refusals(run, base, published, command, tmp_path):
    data = saved(tmp_path / "a.csv", plain_texts(9))
    empty = saved(tmp_path / "empty.jsonl", [{"text": " "}])
    foretell.train("regress", records_for("regress", 9), out=tmp_path / "r", base=base, steps=1)
    for arguments, message in [
        (("review", data, "--base", "absent/model", "--out", data), "already exists"),
        (("review", empty, "--base", "absent/model"), "no label column"),
        (("review", data, "--base", "scratch"), "needs a trained model"),
        (("review", data, "--base", base, "--decimal", "comma"), "Unknown option: --decimal"),
        (("suggest", run, data, "--count", 0), "--count must be"),
        (("suggest", run, empty, "--out", tmp_path / "out.csv"), "no row with a text"),
        (("suggest", tmp_path / "r", data), "this model is for regress"),
        (("suggest", published["gpt2"].folder, data), "this model has learned no labels"),
    ]:
        result = command(*arguments)
        assert result.status == 2 and message in result.err and not result.out
    assert not (tmp_path / "out.csv").exists()
    assert "Unknown option: --multi-label" in command("suggest", run, data, "--multi-label").err
    with pytest.raises(InputError, match="no keyword 'epochs'"):
        review(data, epochs=2)


def test_suggest_skips_what_the_model_has_learned(run, command, tmp_path):
    task = restored(foretell.load(run)._checkpoint)
    known = [
        row["text"]
        for row in plain_texts(30)
        if fingerprint(row["text"], "classify") in task.learned
    ]
    unlabelled = saved(
        tmp_path / "a.csv",
        [{"text": text} for text in [known[0].upper() + ".", *known[1:5], "a dog"]],
    )
    result = command("suggest", run, unlabelled, "--json")
    assert [row["row"] for row in result.json] == [6] and "Skipping 5 texts" in result.err
    with pytest.raises(InputError, match="has learned from every text"):
        suggest(run, known)


@pytest.mark.usefixtures("two_folds")
def test_review_keeps_every_row_and_column_whatever_they_are_called(base, tmp_path):
    rows = [
        row | {"id": str(index), "keep": "yes", "corrected_label": ""}
        for index, row in enumerate(plain_texts(12))
    ]
    rows[2]["keep"], rows[3]["corrected_label"] = "no", "blue"
    rows = [row | {"hypothesis": "no second text"} for row in rows]
    review(data := saved(tmp_path / "a.csv", rows), base=base, out=tmp_path / "out.csv")
    assert as_trained(tmp_path / "out.csv") == as_trained(data) == as_trained(plain_texts(12))
    written = sorted(opened(tmp_path / "out.csv"), key=lambda row: int(row["row"]))
    written = [row | {"corrected_label": row["input_corrected_label"]} for row in written]
    assert [{name: row[name] for name in rows[0]} for row in written] == rows
    found = review(data, base=base, where="keep=yes", out=tmp_path / "kept.csv")
    assert sorted(row["row"] for row in found) == [1, 2, *range(4, 13)]
    assert len(opened(tmp_path / "kept.csv")) == 11


@pytest.mark.usefixtures("two_folds")
@pytest.mark.filterwarnings("ignore:Leaving out")
def test_review_of_argillas_export_keeps_the_votes(base, tmp_path):
    rows = plain_texts(12)
    responses = [([row["label"]], ["submitted"]) for row in rows[:10]]
    responses += [(["red", "blue"], ["submitted"] * 2), (["red"], ["discarded"])]
    records = [
        {"text": row["text"], "c.responses": given, "c.responses.status": statuses}
        for row, (given, statuses) in zip(rows, responses, strict=True)
    ]
    review(records, base=base, label_column="c.responses", out=tmp_path / "out.csv")
    assert len(opened(tmp_path / "out.csv")) == 12
    assert as_trained(tmp_path / "out.csv", skip_unlabelled=True) == as_trained(rows[:10])


@pytest.mark.usefixtures("two_folds")
def test_several_files_are_reviewed_into_one(base, command, tmp_path):
    rows = plain_texts(12)
    later = [{"review": row["text"], "label": row["label"]} for row in rows[8:]]
    later.append({"review": rows[0]["text"], "label": "blue"})
    files = saved(tmp_path / "a.csv", rows[:8]), saved(tmp_path / "b.jsonl", later)
    found = command("review", *files, "--base", base, "--out", tmp_path / "out.csv", "--json").json
    assert sorted(row["row"] for row in found) == list(range(1, 14))
    assert as_trained(tmp_path / "out.csv") == as_trained([*rows, rows[0] | {"label": "blue"}])


def sentences(count):
    """Each has one colour, which is its entity, as words with tags."""
    return [
        {"tokens": [WORDS[index % 17], "red", WORDS[index // 17]], "tags": ["O", "B-COLOUR", "O"]}
        for index in range(count)
    ]


def tags_trained(source, **flags):
    data = TAG.recipe_for(source, Reading()).read(source, None, Training(), Reading(**flags))
    assert data.train
    return sorted((item.units, item.labels) for item in data.train)


@pytest.mark.usefixtures("two_folds")
@pytest.mark.parametrize(("given", "written"), [("a.txt", "b.csv"), ("a.jsonl", "b.jsonl")])
def test_a_missed_entity_comes_first(given, written, base, command, tmp_path):
    rows, data, out = sentences(60), tmp_path / given, tmp_path / written
    rows[7]["tags"] = ["O"] * 3
    start = len(WORDS[7]) + 1
    if given == "a.txt":
        lines = (map("{} {}\n".format, *row.values()) for row in rows)
        data.write_text("\n".join(map("".join, lines)))
    else:
        ends = [
            (" ".join(row["tokens"]), len(row["tokens"][0]) + 4, row["tags"][1] != "O")
            for row in rows
        ]
        write_jsonl(
            data,
            [
                {"text": text, "label": [[index - 3, index, "COLOUR"]] * has}
                for text, index, has in ends
            ],
        )
    first = review(data, base=base)[0]
    entity = {"start": start, "end": start + 3, "text": "red", "label": "COLOUR"}
    assert (first["row"], first["label"], first["suggested"]) == (8, [], [entity])
    printed = command("review", data, "--base", base, "--task", "tag", "--out", out).out
    assert printed.splitlines()[1].split()[2:5] == ["none", "red", "(COLOUR)"]
    assert tags_trained(out) == tags_trained(data)


@pytest.mark.parametrize("written", ["next.csv", "next.jsonl"])
def test_suggested_sentences_are_filled_in_and_trained_on(written, base, command, tmp_path):
    data, out = write_jsonl(tmp_path / "a.jsonl", sentences(12)), tmp_path / written
    model = foretell.train("tag", data, out=tmp_path / "run", base=base, steps=3, lr=0.01)
    texts = ["dog and red", "red tree slept", "it ran"]
    unlabelled = saved(tmp_path / "pool.csv", [{"text": text, "label": "spam"} for text in texts])
    assert command("suggest", tmp_path / "run", unlabelled, "--out", out).status == 0
    rows = sorted(opened(out), key=lambda row: int(row["row"]))
    for row, predicted in zip(rows, model.predict(texts), strict=True):
        predictions = [entity | {"confidence": ANY} for entity in as_list(row["suggested_label"])]
        assert not row["spans"] and predictions == predicted["entities"]
    for row, spans in zip(rows, ['[[8, 11, "COLOUR"]]', '[[0, 3, "COLOUR"]]', "[]"], strict=True):
        with pytest.raises(InputError, match="has no spans"):
            tags_trained([data, saved(out, rows)])
        row["spans"] = spans
    new = [item for item in tags_trained([data, saved(out, rows)]) if " ".join(item[0]) in texts]
    assert [tags for _, tags in new] == [["O", "O", "B-COLOUR"], ["O", "O"], ["B-COLOUR", "O", "O"]]
