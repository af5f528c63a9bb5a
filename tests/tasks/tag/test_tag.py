import random

import pytest
from conftest import records_for

import foretell
from foretell.data.tag.entities import entities, span_metrics
from foretell.data.tag.records import read_sequences
from foretell.options import Reading

SENTENCES = [(["#", "Zoë", '"ran'], ["O", "B-PER", "O"]), (["#tag", "Oslo"], ["O", "B-LOC"])]
SMALL = {"layers": 1, "width": 32}


def read(source, labels=True, per=None, **options):
    sequences = read_sequences(source, Reading(**options), labels=labels, per=per)
    return [(sequence.units, sequence.labels) for sequence in sequences]


def saved(folder, name, text):
    (folder / name).write_bytes(text.encode())
    return folder / name


def test_conll_columns_however_they_are_laid_out(tmp_path):
    draw = random.Random(0)
    for _ in range(200):
        gap, middle = draw.choice(["\t", " ", "   "]), draw.choice([[], ["NN"], ["NN", "_"]])
        top = draw.choice(["", "\ufeff", "\n", "-DOCSTART- -X- O\n\n", "# id = 1 of 2\n"])
        top = draw.choice([top, gap.join(["Token", *middle, "Label"]) + "\n"])
        blocks = (
            "".join(
                gap.join([word, *middle, tag]) + "\n" for word, tag in zip(*sentence, strict=True)
            )
            for sentence in SENTENCES
        )
        text = top + draw.choice(["\n", "\t\n", " \n\n"]).join(blocks)
        text = text.removesuffix(draw.choice(["", "\n"])).replace("\n", draw.choice(["\n", "\r\n"]))
        name = draw.choice(["a.conll", "a.txt", "a.tsv"])
        assert read(saved(tmp_path, name, text)) == SENTENCES, text


def test_conll_u_gives_words_and_parts_of_speech(tmp_path):
    rows = [("1-2", "du", "_"), ("1", "de", "ADP"), ("2", "le", "DET")]
    text = "# text = du\n" + "".join(f"{a}\t{b}\t_\t{c}" + "\t_" * 6 + "\n" for a, b, c in rows)
    assert read(saved(tmp_path, "a.conllu", text)) == [(["de", "le"], ["ADP", "DET"])]
    assert read(tmp_path / "a.conllu", label_column="1") == [(["de", "le"], ["1", "2"])]


def test_a_header_names_conll_columns_and_a_column_of_numbers_is_passed_over(tmp_path):
    expected = [(["EU", "acts"], ["B-ORG", "O"]), (["Go"], ["O"])]
    named = "id\tword\ttag\tpos\n1\tEU\tB-ORG\tN\n2\tacts\tO\tV\n\n1\tGo\tO\tV\n"
    assert read(saved(tmp_path, "a.tsv", named)) == expected
    assert read(tmp_path / "a.tsv", label_column="POS")[0][1] == ["N", "V"]
    assert read(saved(tmp_path, "a.txt", "# newdoc\n7 EU B-ORG\n7 acts O\n\n8 Go O\n")) == expected


def test_all_records_decide_what_a_unit_is():
    words = [{"text": "I", "labels": "O"}, {"text": "We ran", "labels": "O B-x"}]
    assert read(words)[1] == (["We", "ran"], ["O", "B-x"])
    assert read([{"text": "[[]]", "labels": "1221"}]) == [(list("[[]]"), list("1221"))]
    assert read([{"tokens": "['a' \"b's\"]", "labels": "[3 0]"}]) == [(["a", "b's"], ["3", "0"])]


def test_tables_and_columns_are_told_apart_whatever_the_flags(tmp_path):
    numbers = {"text_column": "1", "label_column": "2"}
    table = saved(tmp_path, "a.tsv", "line\tcounts\nab a\t0001\n")
    assert read(table, **numbers) == [(list("ab a"), list("0001"))]
    columns = saved(tmp_path, "a.txt", "Text O\nAnn B-x\n\nHi O\n")
    assert read(columns, no_header=True, **numbers)[0] == (["Text", "Ann"], ["O", "B-x"])
    assert read(columns, False, "word") == [(["Text", "Ann"], []), (["Hi"], [])]


def test_plain_sentences_are_not_taken_for_columns(tmp_path):
    path = saved(tmp_path, "a.txt", "Bob ran home\nAnn saw it\n\nWe like Paris\n")
    assert [len(units) for units, _ in read(path, False, "word")] == [3, 3, 0, 3]


def test_records_of_characters_or_words(tmp_path):
    assert read([{"text": " ab", "labels": "010"}]) == [([" ", "a", "b"], ["0", "1", "0"])]
    words = [(["Go", "home"], ["V", "N"])]
    assert read([{"tokens": ["Go", "home"], "labels": ["V", "N"]}]) == words
    assert read(saved(tmp_path, "a.tsv", "Text\tLabels\nGo home\tV N\n\n")) == words
    assert read(saved(tmp_path, "a.csv", "tokens,tags\n\"['Go', 'home']\",V N\n")) == words
    assert read(saved(tmp_path, "a.conll", "Go\nhome\n"), False, "word") == [(["Go", "home"], [])]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.conll", "a O\nb O\nc\n", "line 3 has 1 columns, where most have 2"),
        ("a.conll", "a\nb\n", "has no labels"),
        ("a.jsonl", '{"text": "a bc", "labels": "010"}', "4 characters but 3 labels"),
        ("a.csv", "text,label\n" + "EU,B-ORG\n" * 20, "Each record .* is one word"),
        ("a.jsonl", '{"tokens": ["a", "b"], "labels": ["O", null]}', "2 words but 1 labels"),
    ],
)
def test_faults_are_named(tmp_path, name, text, message):
    with pytest.raises(foretell.InputError, match=message):
        read(saved(tmp_path, name, text))


def test_entities_match_a_search_of_every_span():
    def is_entity(tags, start, end, kind):
        inside, before = f"I-{kind}", ["O", *tags][start]
        opens = tags[start] == f"B-{kind}" or (tags[start] == inside and before[2:] != kind)
        return opens and set(tags[start + 1 : end]) <= {inside} and [*tags, "O"][end] != inside

    draw = random.Random(0)
    spans = [(start, end, kind) for end in range(7) for start in range(end) for kind in "xy"]
    for _ in range(200):
        tags = draw.choices(["O", "B-x", "I-x", "B-y", "I-y"], k=6)
        assert set(entities(tags)) == {span for span in spans if is_entity(tags, *span)}
    assert list(entities(["S-x", "S-x", "B-x", "E-x"])) == [(0, 1, "x"), (1, 2, "x"), (2, 4, "x")]
    scores = span_metrics([[(0, 2, "x"), (3, 4, "x")]], [[(0, 1, "x"), (3, 4, "x")]])
    assert scores == {"entity_precision": 0.5, "entity_recall": 0.5, "entity_f1": 0.5}


@pytest.mark.parametrize(("attention", "learns"), [(None, True), ("causal", False)])
def test_only_bidirectional_attention_learns_what_comes_next(tmp_path, attention, learns):
    draw = random.Random(0)
    texts = ["".join(draw.choices("ab", k=draw.randint(3, 8))) for _ in range(600)]
    records = [{"text": text, "labels": text[1:] + "."} for text in texts]
    foretell.train("tag", records, out=tmp_path, steps=200, attention=attention, lr=0.02, **SMALL)
    model = foretell.load(tmp_path)
    assert (model.summary["valid"]["accuracy"] > 0.9) == learns
    if learns:
        assert model.predict(["abba", ""]) == [
            {"tokens": list("abba"), "labels": list("bba.")},
            {"tokens": [], "labels": []},
        ]
        with pytest.raises(foretell.InputError, match="bidirectional"):
            model.generate("a")


def test_words_are_tagged_from_a_base_in_windows_of_any_number(published, tmp_path):
    base = published["llama"].folder
    foretell.train("tag", records_for("tag", 100), out=tmp_path, base=base, epochs=3, lr=3e-3)
    model = foretell.load(tmp_path)
    assert model.evaluate(records_for("tag", 30, seed=1))["entity_f1"] > 0.9
    (prediction,) = model.predict(["the red cat " * 400 + "x" * 99])
    assert len(prediction["labels"]) == 1201
    assert prediction["labels"][1::3].count("B-colour") > 360
