"""Annotations as tools export them: read rightly, or asked about."""

import csv
import json
import random

import pytest
from conftest import INPUTS, write_jsonl

import foretell
from foretell import InputError
from foretell.data.tag.records import read_sequences
from foretell.options import Reading
from foretell.tasks.tag.decisions import grain_for, uses_iob1

TINY = {"base": "scratch", "tokenizer": "char", "layers": 1, "width": 32, "heads": 2}
FLAGS = [word for name, value in TINY.items() for word in (f"--{name}", value)]


def read(source, **options):
    return list(read_sequences(source, Reading(**options), labels=True))


def names(source):
    return [item.raw[start:end] for item in read(source) for start, end, _ in item.spans]


def record(marked, shift=(0, 0)):
    """Brackets mark the span, as in "[500]mg"."""
    start, end = marked.index("[") + shift[0], marked.index("]") - 1 + shift[1]
    text = marked.replace("[", "").replace("]", "")
    return {"text": text, "spans": [{"start": start, "end": end, "label": "x"}]}


def found(predictions):
    return [
        [(entity["start"], entity["end"], entity["text"]) for entity in row["entities"]]
        for row in predictions
    ]


def test_entities_inside_words_are_found_in_unseen_text(command, tmp_path):
    data, texts = INPUTS / "span-inside-word.jsonl", ["왔다 서울에서", "take 5000mg now"]
    valid = {"text": "서울에서 왔다 왔다", "spans": [{"start": 0, "end": 2, "label": "place"}]}
    options = {"steps": 60, "lr": 0.01, "valid": [valid]}
    model = foretell.train("tag", data, out=tmp_path, **TINY, **options)
    assert found(model.predict(texts)) == [[(3, 5, "서울")], [(5, 9, "5000")]]
    assert model.predict(texts)[1]["tokens"] == ["take", "5000", "mg", "now"]
    assert model.predict([["take", "500mg", "now"]])[0]["labels"] == ["O", "B-dose", "O"]
    assert command("eval", tmp_path, data, "--json").json["entity_f1"] == 1
    assert command("predict", tmp_path, "--text", "take 500mg now").out == "[500](dose) 5:8\n"


@pytest.mark.parametrize(
    ("marked", "grain"),
    [
        (["at [5pm] in 서울에서"], "words"),
        (["[5]g of it", "[20]l of it"], "parts"),
        (["[서울]에 갔다", "[부산]은 크다"], "parts"),
        (["#Visit[Paris]", "[Samsung]은"], "parts"),
        (["[Peter]s Hund", "[Anna]s Hund", "[Tom]s Hund"], "characters"),
        (["die [Berlin]reise", "[Oulu]ssa"], "characters"),
        (["גר ב[חיפה]", "טס ל[פריז]"], "characters"),
    ],
)
def test_units_are_as_large_as_the_spans_allow(marked, grain):
    assert grain_for(read(list(map(record, marked)))) == grain


def test_a_rare_cut_word_is_widened_on_request_and_counted(tmp_path):
    records = [record(f"Ask [Omar] {index}") for index in range(20)] + [record("an [America]n")]
    with pytest.warns(UserWarning, match="1 of 21 spans cut a word, such as 'America'"):
        model = foretell.train("tag", records, out=tmp_path, steps=1, grain="words", **TINY)
    assert model.summary["data_changes"]["spans_widened"] == 1
    assert model.predict(["an American"])[0]["tokens"] == ["an", "American"]


@pytest.mark.parametrize(
    ("shift", "repair"),
    [
        ((0, -1), "add 1 to each end"),
        ((1, 0), "take 1 from each start\\."),
        ((1, 1), "take 1 from each start and end"),
        ((-1, -1), "add 1 to each start and end"),
        ((2, 3), "correct them"),
    ],
)
def test_offsets_out_of_step_get_a_question(shift, repair):
    marked = ["Ask [Omar] today", "in [New York] soon", "for [250] days", "오늘 [서울] 날씨입니다"]
    records = [record(example, shift) for example in marked]
    with pytest.raises(InputError, match=f"Record 1: .*Are the offsets wrong.*{repair}"):
        read(records)
    for row in records:
        (span,) = row["spans"]
        span["text"] = row["text"][span["start"] : span["end"]]
    assert names(records) == [row["spans"][0]["text"].strip() for row in records]


def as_csv(path, text, span, ending="\r\n"):
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [("text", "entities"), (text, json.dumps([span]))]
        csv.writer(file, lineterminator=ending).writerows(rows)
    return path


def test_offsets_may_count_a_windows_line_break_as_one_or_two(command, tmp_path):
    data, text = INPUTS / "spans-crlf.csv", "Dear team,\r\n\r\nplease ask Omar today."
    assert names(data) == ["Omar"]
    for start in 23, 25:
        span = [start, start + 4, "PER"]
        assert names([{"text": text, "entities": [span]}]) == ["Omar"]
        for ending in "\r\n", "\n":
            assert names(as_csv(tmp_path / "a.csv", text, span, ending)) == ["Omar"]
    assert names([{"id": 1, "text": "😀 a\n\nask Omar now", "label": [[12, 16, "x"]]}]) == ["Omar"]
    assert names([{"text": "Zoë and Chloë met Omar now", "label": [[20, 24, "x"]]}]) == ["Omar"]
    assert names([record("안녕\n\n\n나는 [서울]에서")]) == ["서울"]
    span = {"start": 23, "end": 27, "label": "PER"}
    valid = write_jsonl(
        tmp_path / "valid.jsonl", [{"text": "Dear team,\n\nplease ask Omar", "entities": [span]}]
    )
    flags = "--valid", valid, "--steps", 30, "--lr", 0.01, "--out", tmp_path / "run"
    assert command("train", "tag", data, *FLAGS, *flags).status == 0
    assert found(foretell.load(tmp_path / "run").predict(data)) == [[(23, 27, "Omar")]]


def test_line_breaks_that_fit_both_ways_get_a_question(tmp_path):
    path, span = tmp_path / "a.csv", {"start": 6, "end": 8, "label": "x"}
    with pytest.raises(InputError, match='one character, or as two.*its "text"'):
        read(as_csv(path, "你好\r\n我在北京住", span))
    assert names(as_csv(path, "你好\r\n我在北京住", span | {"text": "北京"})) == ["北京"]
    assert names(as_csv(path, "你好\n我们在北京住", span)) == ["北京"]  # as Excel saves it


def test_an_unfinished_export_gets_a_question_and_both_answers_work(command, tmp_path):
    data, flags = (
        INPUTS / "doccano-unfinished.jsonl",
        (*FLAGS, "--steps", 1, "--out", tmp_path / "a"),
    )
    with pytest.raises(InputError, match="last 6 records, from .* line 3 on.*move a record"):
        foretell.train("tag", data, out=tmp_path / "a")
    asked = command("train", "tag", data, *flags)
    assert asked.status == 2 and "--skip-unlabelled" in asked.err
    result = command("train", "tag", data, *flags, "--skip-unlabelled", "--json").json
    assert result["data_changes"]["rows_left_out"] == 6
    first, *rest = map(json.loads, data.read_text("utf-8").splitlines())
    assert len(read(write_jsonl(tmp_path / "moved.jsonl", [*rest, first]))) == 8


def test_a_name_inside_another_word_does_not_make_a_file_look_unfinished():
    def rows(name, last):
        spans = [{"start": 0, "end": len(name), "label": "company"}]
        return [{"text": f"{name} 1", "spans": spans}] * 9 + [{"text": last, "spans": []}] * 4

    assert len(read(rows("eon", "i paid someone"))) == 13
    for name, last in ("eon", "i paid eon."), ("北京市", "我在北京市工作"):
        with pytest.raises(InputError, match="last 4 records"):
            read(rows(name, last))


def test_only_the_unlabelled_end_is_left_out_and_a_finished_file_is_not_asked_about():
    def rows(pattern, **more):
        return [
            {"text": "Omar left", "label": [[0, 4, "x"]], **more}
            if mark == "x"
            else {"text": "It left", "label": [], **more}
            for mark in pattern
        ]

    with pytest.raises(InputError, match="last 9 records"):
        read(rows("xx.xx.xxxx" * 3 + "." * 9))
    with pytest.warns(UserWarning, match="last 2 records"):
        assert len(read(rows("x.x.."), skip_unlabelled=True)) == 3
    assert len(read(rows("xx" + "." * 30, answer="accept", _input_hash=1, _task_hash=2))) == 32
    draw = random.Random(0)
    for _ in range(100):
        assert len(read(rows(["x", *draw.choices("x...", k=30)]))) == 31


def test_records_with_no_labels_can_be_left_out():
    for labelled in record("Ask [Omar]"), {"text": "Ask Omar", "labels": ["O", "B-x"]}:
        with pytest.warns(UserWarning, match="Leaving out 1 .*Record 1"):
            assert len(read([{"text": "Later"}, labelled], skip_unlabelled=True)) == 1


def test_types_with_no_prefix_are_entities(command, tmp_path):
    data, text = INPUTS / "no-prefix.conll", "The soup of New Harbour pleased Captain Nobody."
    valid = [{"tokens": text.split()[1:5], "labels": ["O", "O", "place", "place"]}]
    model = foretell.train("tag", data, valid=valid, out=tmp_path, steps=120, lr=0.01, **TINY)
    (prediction,) = model.predict([text])
    assert found([prediction]) == [[(12, 23, "New Harbour"), (32, 46, "Captain Nobody")]]
    assert prediction["labels"][2:5] == ["O", "place", "place"]
    result = command("eval", tmp_path, data, "--json").json
    assert result["entity_f1"] == 1 and result["entity_types"].keys() == {"person", "place"}


def test_parts_of_speech_stay_plain_tags_and_a_stray_label_is_named():
    def tagged(tags):
        return read([{"tokens": ["a"] * len(tags.split()), "labels": tags.split()}])

    for tags in "DET NOUN VERB NOUN O", "O V O N O", "NOUN VERB":
        assert not uses_iob1(tagged(tags))
    with pytest.raises(InputError, match="Record 1 has the label '0'"):
        uses_iob1(tagged("O O B-x I-x O B-x O 0 O B-y"))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.conll", (INPUTS / "ls-export.conll").read_text("utf-8")),
        ("a.txt", (INPUTS / "ls-export.conll").read_text("utf-8")),
        ("a.conll", "Ask O\nAcme B-Company Name\ntoday O\n\nHi O\nOmar B-PER\n"),
        ("a.tsv", "Ask\tO\nAcme\tB-Company Name\ntoday\tO\n\nHi\tO\nOmar\tB-PER\n"),
    ],
    ids=["Label Studio", "as text", "spaces", "tabs"],
)
def test_a_type_may_hold_a_space(command, tmp_path, name, text):
    (data := tmp_path / name).write_text(text, encoding="utf-8")
    assert [item.labels for item in read(data)] == [["O", "B-Company Name", "O"], ["O", "B-PER"]]
    result = command("train", "tag", data, *FLAGS, "--steps", 1, "--out", tmp_path / "a", "--json")
    assert result.json["labels"] == ["B-Company Name", "B-PER", "O"]


@pytest.mark.parametrize("label", ["place", "B-Company Name"])
def test_a_first_entity_is_no_title_or_header(tmp_path, label):
    (tmp_path / "a.conll").write_text(f"Acme {label}\n\n" + "it O\nran O\n\n" * 9, encoding="utf-8")
    assert read(tmp_path / "a.conll")[0].labels == [label]


def test_a_measure_does_not_hide_an_inclusive_end():
    with pytest.raises(InputError, match="Record 2: a span covers 'Oma'"):
        read([record("take [500]mg"), record("Ask [Oma]r"), record("See [Oslo]")])
