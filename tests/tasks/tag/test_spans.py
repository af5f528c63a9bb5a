"""Entities as character spans."""

import json
import random

import pytest
from conftest import INPUTS

from foretell import InputError
from foretell.data.tag.entities import spans_of
from foretell.data.tag.records import read_sequences
from foretell.data.tag.words import split_words
from foretell.options import Reading

TEXT = "😀😀 Zoe\u0308 Smith, hi"
SPAN = {"start": 3, "end": 13, "label": "PER"}
QUOTED = {"start": 3, "end": 13, "text": TEXT[3:13], "labels": ["PER"]}
WHO = {"annotator": 1, "annotation_id": 1, "created_at": "", "updated_at": "", "lead_time": 1}
HASHES = {"_input_hash": 1, "_task_hash": 2}
TOKENS = [{"text": "😀", "start": 0, "end": 1, "id": 0}]


def read(source, labels=True, **keywords):
    return list(read_sequences(source, Reading(), labels=labels, **keywords))


def task(text, *values):
    result = [{"from_name": "ner", "type": "labels", "value": value} for value in values]
    return {"id": 1, "data": {"text": text}, "annotations": [{"result": result}]}


LAYOUTS = {
    "ours": [{"text": TEXT, "spans": [SPAN]}, {"text": "No", "spans": []}],
    "doccano": [
        {"id": 1, "text": TEXT, "label": [[5, 15, "PER"]]},
        {"id": 2, "text": "No", "label": []},
    ],
    "doccano's graphemes": [
        {"id": 1, "text": TEXT, "label": [[3, 12, "PER"]]},
        {"id": 2, "text": "No", "label": []},
    ],
    "doccano's relations": [
        {
            "id": 1,
            "text": TEXT,
            "entities": [{"label": "PER", "start_offset": 5, "end_offset": 15}],
        },
        {"id": 2, "text": "No", "entities": []},
    ],
    "Prodigy": [
        {"text": TEXT, "tokens": TOKENS, "spans": [SPAN], "answer": "accept", **HASHES},
        {"text": TEXT, "tokens": TOKENS, "spans": [SPAN], "answer": "reject", **HASHES},
        {"text": "No", "tokens": TOKENS, "answer": "accept", **HASHES},
    ],
    "spaCy": [{"text": TEXT, "ents": [SPAN], "tokens": TOKENS}, {"text": "No", "ents": []}],
    "spaCy's pairs": [(TEXT, {"entities": [(3, 13, "PER")]}), ("No", {"entities": []})],
    "Label Studio": [task(TEXT, QUOTED), task("No"), task("Later") | {"annotations": []}],
    "early Label Studio": [task(TEXT, QUOTED | {"start": 5, "end": 15}), task("No")],
    "minimal Label Studio": [
        {"text": TEXT, "id": 1, "names": [QUOTED], "mood": "calm", **WHO},
        {"text": "No", "id": 2, **WHO},
    ],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_entities(tmp_path, layout):
    (tmp_path / "a.json").write_text(json.dumps(LAYOUTS[layout]), encoding="utf-8")
    for source in LAYOUTS[layout], tmp_path / "a.json":
        first, second = read(source)
        assert first.units == ["😀", "😀", "Zoe\u0308", "Smith", ",", "hi"]
        assert first.labels == ["O", "O", "B-PER", "I-PER", "O", "O"]
        assert (first.raw, first.spans, first.from_spans) == (TEXT, [(3, 13, "PER")], True)
        assert (second.per, second.labels, second.spans) == ("word", ["O"], [])
        assert read(source, False, per="word", spans=True)[0].offsets == first.offsets
        assert read(source, False, per="word")[0].units == TEXT.split()


def test_doccanos_triples():
    found = read(INPUTS / "span-triples.jsonl")
    assert (len(found), found[1].labels) == (12, ["O", "O", "B-LOC", "I-LOC", "O"])


def test_where_words_cannot_tell_the_unit_the_tool_does():
    record = {"text": "😀我在北京住", "label": [[4, 6, "LOC"]]}
    assert read([record | {"id": 1}])[0].spans == [(3, 5, "LOC")]
    assert read([record])[0].spans == [(4, 6, "LOC")]


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([[0, 99, "x"]], "out of range"),
        ([[-1, 3, "x"]], "out of range"),
        ([[3, 4, "x"]], "but spaces"),
        ([{"start": 0, "end": 3, "label": "x", "text": "Lee"}], "covers 'Ann', but quotes 'Lee'"),
        ([{"start": 0, "end": 3}], "is not a span"),
        ([[0.5, 3, "x"]], "is not a span"),
    ],
)
def test_a_bad_span_is_named_with_its_record(spans, message):
    with pytest.raises(InputError, match=f"Record 2: .*{message}"):
        read([{"text": "Hi", "spans": []}, {"text": "Ann Lee", "spans": spans}])


def test_tags_win_over_spans_beside_them():
    (found,) = read([{"tokens": ["Ann"], "tags": ["B-x"], "entities": [[0, 1, "x"]]}])
    assert (found.labels, found.from_spans, found.spans) == (["B-x"], False, None)


def test_every_unit_has_its_offsets():
    for source, per in ([" a  b,\nc"], "word"), ([["a b", "c"]], "word"), (["a b"], "character"):
        (found,) = read(source, False, per=per)
        assert [found.raw[start:end] for start, end in found.offsets] == found.units
    assert read([" a  b"], False, per="word")[0].raw == " a  b"


def test_words():
    words = ["Ann", "'", "s", "👩‍👩‍👧", "🇳🇴", "🇸🇪", "東", "京", "ー", "x2", "ที่", "นี่", "हिन्दी", "!"]
    text = "".join(words)
    assert [text[start:end] for start, end in split_words(text)] == words


@pytest.mark.parametrize("seed", range(5))
def test_spans_go_to_tags_and_back(seed):
    draw = random.Random(seed)
    common = "ab1 \n\r\x1c,\u0301\u200d\u0600\ufe0f猫😀🇳ก"
    for _ in range(100):
        anything = [chr(draw.randrange(draw.choice([0x3000, 0x110000]))) for _ in range(9)]
        text = "".join(draw.choices([*common, *anything], k=draw.randint(1, 30))) + " a"
        words, spans, at = split_words(text), [], 0
        assert "".join("".join(text[a:b] for a, b in words).split()) == "".join(text.split())
        while (at := at + draw.randrange(3)) < len(words):
            last = min(at + draw.randrange(3), len(words) - 1)
            spans.append((words[at][0], words[last][1], draw.choice(["x", "B", "a-B", "猫"])))
            at = last + 1
        listed = [dict(zip(SPAN, span, strict=True)) for span in draw.sample(spans, len(spans))]
        (found,) = read([{"text": text, "spans": listed}])
        assert spans_of(found.labels, found.offsets) == found.spans == spans
