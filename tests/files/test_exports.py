"""Exports of labelling tools, each known by all of its columns. All data is model-written."""

import csv
import json

import pytest
from conftest import INPUTS

from foretell import InputError
from foretell.changes import recorded
from foretell.data.choose.records import read_questions
from foretell.data.conversations import read_conversations
from foretell.data.tag.records import read_sequences
from foretell.data.text.records import read_texts
from foretell.files.documents import Documents
from foretell.options import Reading

pytestmark = pytest.mark.filterwarnings("ignore:Leaving out", "ignore:Reading")

TASKS = {
    "classify": lambda at: {"text": f"t{at}", "label": f"c{at}"},
    "choose": lambda at: {"context": f"t{at}", "choices": ["x", "y"], "label": "xy"[at % 2]},
    "tag": lambda at: {"tokens": [f"t{at}"], "labels": ["O"]},
    "replies": lambda at: {"prompt": f"t{at}", "completion": "r"},
}


def read(task, rows):
    if task == "replies":
        return [row.text for row in read_conversations(Documents(rows, Reading()))]
    reader = {"classify": read_texts, "choose": read_questions, "tag": read_sequences}[task]
    return [item.text.split()[0] for item in reader(rows, Reading(), labels=True)]


def labels(source, **options):
    return [text.label for text in read_texts(source, Reading(**options), labels=True)]


def with_column(task, column, good, bad):
    return [
        TASKS[task](index) | {column: cell} for index, cell in enumerate([good, bad, good, good])
    ]


HASHES = {"_input_hash": 1, "_task_hash": 2}
ARGILLA_1 = {"annotation": "", "annotation_agent": "ann"}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("answer", ["reject", "ignore"])
def test_prodigys_answer_counts_only_beside_its_hashes(task, answer):
    rows = with_column(task, "answer", "accept", answer)
    assert len(read(task, rows)) == 4
    with recorded() as changes:
        assert read(task, [row | HASHES for row in rows]) == ["t0", "t2", "t3"]
    assert changes.as_result() == {"data_changes": {"rows_left_out": 1}}


def test_an_export_is_read_completely_or_refused():
    rows = [row | HASHES for row in with_column("classify", "answer", "accept", "maybe")]
    with pytest.raises(InputError, match="Record 2: Prodigy's answer must be"):
        labels(rows)
    assert len(list(read_texts(rows, Reading(), labels=False))) == 4


def test_prodigys_yes_or_no_to_one_label():
    answers = "accept", "reject", "ignore"
    rows = [{"text": answer, "label": "SPAM", "answer": answer} | HASHES for answer in answers]
    with pytest.raises(InputError, match="--label-column answer"):
        labels(rows)
    assert labels(rows, label_column="answer") == ["accept", "reject"]


def test_prodigys_accepted_options():
    rows = [{"text": "t", "accept": [label], "answer": "accept"} | HASHES for label in "ab"]
    assert labels([*rows, rows[0] | {"answer": "reject"}]) == ["a", "b"]
    with pytest.raises(InputError, match="accept or label. Set --label-column"):
        labels([row | {"label": "old"} for row in rows])


def test_argillas_status_counts_only_beside_its_annotation():
    rows = with_column("classify", "status", "Validated", "Discarded")
    assert labels(rows) == ["c0", "c1", "c2", "c3"]
    assert labels([row | ARGILLA_1 for row in rows]) == ["c0", "c2", "c3"]


def test_argillas_submitted_responses_vote(tmp_path):
    answers = [
        (["good"], ["submitted"]),
        (["bad"], ["discarded"]),
        (["good", "bad", "bad"], ["submitted"] * 3),
        (["good", "bad"], ["submitted"] * 2),
        (["bad", "good"], ["draft", "submitted"]),
        (None, None),
    ]
    rows = [
        {"text": "t", "label": "old", "mood.responses": given, "mood.responses.status": statuses}
        for given, statuses in answers
    ]
    for source in rows, as_csv(tmp_path / "a.csv", rows):
        with pytest.raises(InputError, match="under mood.responses. Set --label-column"):
            labels(source)
        with recorded() as changes:
            assert labels(source, label_column="mood.responses") == ["good", "bad", "good"]
        assert changes.as_result() == {"data_changes": {"rows_left_out": 3}}


@pytest.mark.parametrize("column", ["label", "kto_tag"])
def test_preference_data_says_of_every_reply_whether_it_is_wanted(column):
    assert read("replies", with_column("replies", column, True, False)) == ["t0", "t2", "t3"]
    assert len(read("replies", with_column("replies", column, "maths", "false"))) == 4


def test_a_released_file_from_review_keeps_its_corrections_and_its_pairs(tmp_path):
    (path := tmp_path / "checked.csv").write_text(
        "text,hypothesis,label,corrected_label,row,suggested_label,doubt,same_text_as\n"
        "a,b,x,y,2,y,0.9,\nc,d,x,,1,x,0.1,\n",
        encoding="utf-8-sig",
    )
    rows = read_texts(path, Reading(), labels=True)
    assert [(text.parts, text.label) for text in rows] == [(("a", "b"), "y"), (("c", "d"), "x")]


def minimal(tasks):
    return [
        {**task["data"], "id": task["id"], "s": annotation["result"][0]["value"]["choices"][0]}
        | {"annotator": annotation["completed_by"], "annotation_id": annotation["id"]}
        | {"created_at": "", "updated_at": "", "lead_time": 1}
        for task in tasks
        for annotation in task["annotations"]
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
        spans = [{"start": index, "end": index + 1, "labels": ["x"]} for index in starts]
        return {"result": [{"from_name": "names", "value": span} for span in spans]}

    votes = (
        [annotation(0, 4), annotation(4, 0), annotation(2)],
        [annotation(), annotation(), annotation(0)],
    )
    tasks = [{"data": {"text": "a b c"}, "annotations": vote} for vote in votes]
    found = read_sequences(tasks, Reading(), labels=True)
    assert [item.labels for item in found] == [["B-x", "O", "B-x"], ["O"] * 3]


def test_an_imported_label_is_never_taken_for_the_annotators(tmp_path):
    rows = json.loads((INPUTS / "ls-corrected-min.json").read_bytes())
    expected = [row["sentiment"] for row in rows]
    assert labels(rows) == labels(INPUTS / "ls-corrected-full.json") == expected
    tasks = json.loads((INPUTS / "ls-corrected-full.json").read_bytes())
    tasks[0]["annotations"][0]["result"].append({"from_name": "urgent", "value": {"rating": 1}})
    for source in as_csv(tmp_path / "a.csv", rows), tasks:
        with pytest.raises(InputError, match="could be in .*sentiment.*--label-column"):
            labels(source)
        assert labels(source, label_column="sentiment") == expected
        again = read_texts(source, Reading(), labels=True, remembered={"label": ["sentiment"]})
        assert [text.label for text in again] == expected
