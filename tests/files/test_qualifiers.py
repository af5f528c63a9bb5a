"""Columns that reject or correct a row, and annotators who disagree. All data is model-written."""

import csv
import json

import pytest
from conftest import INPUTS

from foretell import InputError
from foretell.changes import recorded
from foretell.files.documents import Documents
from foretell.options import Reading
from foretell.tasks.choose.records import read_questions
from foretell.tasks.replies.conversations import read_conversations
from foretell.tasks.tag.records import read_sequences
from foretell.tasks.text.records import read_texts

pytestmark = pytest.mark.filterwarnings("ignore:Leaving out", "ignore:Reading")

TASKS = {
    "classify": lambda at: {"text": f"t{at}", "label": f"c{at}"},
    "choose": lambda at: {"context": f"t{at}", "choices": ["x", "y"], "label": "xy"[at % 2]},
    "tag": lambda at: {"tokens": [f"t{at}"], "labels": ["O"]},
    "replies": lambda at: {"prompt": f"t{at}", "completion": "r"},
}


def read(task, rows):
    if task == "replies":
        return [it.text for it in read_conversations(Documents(rows, Reading()))]
    reader = {"classify": read_texts, "choose": read_questions, "tag": read_sequences}[task]
    return [it.text.split()[0] for it in reader(rows, Reading(), labels=True)]


def labels(source, **options):
    return [it.label for it in read_texts(source, Reading(**options), labels=True)]


def with_column(task, column, good, bad):
    return [TASKS[task](at) | {column: it} for at, it in enumerate([good, bad, good, good])]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    "column",
    [
        ("answer", "accept", "reject"),
        ("answer", "accept", "ignore"),
        ("status", "Validated", "Discarded"),
        ("mood.responses.status", ["submitted"], ["discarded"]),
        ("is_deleted", False, True),
        ("Exclude", "", "x"),
        ("keep", "WAHR", "FALSCH"),
        ("keep", "x", ""),
        ("sample_weight", 0.5, 0.0),
    ],
)
def test_a_row_that_is_ruled_out_is_left_out_and_counted(task, column):
    with recorded() as changes:
        assert read(task, with_column(task, *column)) == ["t0", "t2", "t3"]
    assert changes.as_result() == {"data_changes": {"rows_left_out": 1}}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("column", [("Review status", "ok", "Rejected"), ("approved", 1, 0)])
def test_a_column_that_may_rule_a_row_out_gets_a_question(task, column):
    with pytest.raises(InputError, match=f"Record 2 has .* under {column[0]}.*rename it to note"):
        read(task, with_column(task, *column))
    assert len(read(task, with_column(task, "note", *column[1:]))) == 4


@pytest.mark.parametrize(
    "column",
    [("status", "open", "closed"), ("skip", 7, 1), ("weight", 3, 0), ("answer", "Why?", "ignore")],
)
def test_an_ordinary_column_rules_nothing_out(column):
    assert len(read("classify", with_column("classify", *column))) == 4


def test_no_row_is_ruled_out_by_its_own_label_or_from_predictions():
    rows = with_column("classify", "is_deleted", 0, 1)
    assert labels(rows, label_column="is_deleted") == list("0100")
    assert len(list(read_texts(rows, Reading(), labels=False))) == 4


def test_prodigys_yes_or_no_to_one_label():
    answers = "accept", "reject", "ignore"
    rows = [{"text": it, "label": "SPAM", "answer": it} for it in answers]
    with pytest.raises(InputError, match="--label-column answer"):
        labels(rows)
    assert labels(rows, label_column="answer") == ["accept", "reject"]


def test_prodigys_accepted_options():
    rows = [{"text": "t", "accept": [it], "answer": "accept"} for it in "ab"]
    assert labels([*rows, rows[0] | {"answer": "reject"}]) == ["a", "b"]
    with pytest.raises(InputError, match="accept or label. Set --label-column"):
        labels([it | {"label": "old"} for it in rows])


def test_a_corrected_label_replaces_the_first():
    rows = with_column("classify", "Corrected label", "", "new")
    with recorded() as changes:
        assert labels(rows) == ["c0", "new", "c2", "c3"]
    assert changes.as_result() == {"data_changes": {"labels_corrected": 1}}
    assert labels(rows, label_column="label")[1] == "c1"


@pytest.mark.parametrize(
    "column", ["final_label", "label_fixed", "mood.responses", "corrected_label"]
)
def test_a_rival_label_gets_a_question(column):
    rows = with_column("classify", column, "no", "yes")
    with pytest.raises(InputError, match=f"either label or {column} .*--label-column"):
        labels(rows)
    assert labels(rows, label_column=column) == ["no", "yes", "no", "no"]


def minimal(tasks):
    return [
        {**task["data"], "id": task["id"], "s": it["result"][0]["value"]["choices"][0]}
        | {"annotator": it["completed_by"], "annotation_id": it["id"]}
        for task in tasks
        for it in task["annotations"]
    ]


def as_csv(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, sorted(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def test_annotators_vote_in_every_export(tmp_path):
    tasks = json.loads((INPUTS / "label-studio-votes.json").read_bytes())
    del tasks[0]["annotations"][0]  # which leaves a tie
    table = as_csv(tmp_path / "a.csv", minimal(tasks))
    for source, options in (tasks, {}), (minimal(tasks), {}), (table, {"label_column": "s"}):
        with recorded() as changes:
            assert labels(source, **options) == ["neg", "pos", "neg"]
        assert changes.as_result() == {"data_changes": {"rows_left_out": 1}}
    tasks[1]["annotations"][2]["ground_truth"] = True
    assert labels(tasks)[0] == "pos"


def test_annotators_vote_on_spans():
    def annotation(*starts):
        spans = [{"start": at, "end": at + 1, "labels": ["x"]} for at in starts]
        return {"result": [{"from_name": "names", "value": it} for it in spans]}

    votes = (
        [annotation(0, 4), annotation(4, 0), annotation(2)],
        [annotation(), annotation(), annotation(0)],
    )
    tasks = [{"data": {"text": "a b c"}, "annotations": it} for it in votes]
    found = read_sequences(tasks, Reading(), labels=True)
    assert [it.labels for it in found] == [["B-x", "O", "B-x"], ["O"] * 3]


def test_an_imported_label_is_never_taken_for_the_annotators(tmp_path):
    rows = json.loads((INPUTS / "ls-corrected-min.json").read_bytes())
    expected = [it["sentiment"] for it in rows]
    assert labels(rows) == labels(INPUTS / "ls-corrected-full.json") == expected
    tasks = json.loads((INPUTS / "ls-corrected-full.json").read_bytes())
    tasks[0]["annotations"][0]["result"].append({"from_name": "urgent", "value": {"rating": 1}})
    for source in as_csv(tmp_path / "a.csv", rows), tasks:
        with pytest.raises(InputError, match="could be in .*sentiment.*--label-column"):
            labels(source)
        assert labels(source, label_column="sentiment") == expected
        again = read_texts(source, Reading(), labels=True, remembered={"label": ["sentiment"]})
        assert [it.label for it in again] == expected
