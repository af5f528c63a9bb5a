"""Layouts that other tools write: each is read rightly, or refused with a remedy that works.

The files in inputs/layouts are model-written.
"""

import csv
import json
import re
import zipfile
from collections import Counter

import openpyxl
import pandas
import pyarrow
import pyarrow.parquet
import pytest
from conftest import INPUTS, write_jsonl

import foretell
from foretell import InputError
from foretell.data.tag.records import read_sequences
from foretell.data.text.class_list import read_classes
from foretell.data.text.label_sets import label_sets
from foretell.data.text.records import read_texts
from foretell.options import Reading

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FILES = INPUTS / "layouts"
TINY = {"base": "scratch", "tokenizer": "char", "layers": 1, "width": 32, "heads": 2, "steps": 1}
TEAMS = ["billing", "delivery", "login"]
EIGHT_EACH = dict.fromkeys(TEAMS, 8)
SURVEYMONKEY = {"text_column": "What happened?", "label_column": "Which team should see this?"}
AS_TABLE = {"delimiter": "tab", "no_header": True, "text_column": "2", "label_column": "1"}


def flags(options):
    pairs = ((f"--{name.replace('_', '-')}", value) for name, value in options.items())
    return [word for pair in pairs for word in pair if word is not True]


def pairs(source, **options):
    return [(row.text, row.label) for row in read_texts(source, Reading(**options), labels=True)]


def counts(source, **options):
    return Counter(label for _, label in pairs(source, **options))


def saved(path, text):
    path.write_text(text, encoding="utf-8")
    return path


def loaded(name):
    return json.loads((FILES / name).read_bytes())


def supports(result):
    return {name: metrics["support"] for name, metrics in result["classes"].items()}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    foretell.train("classify", FILES / "dict-of-lists.json", out=folder, **TINY)
    return folder


@pytest.mark.parametrize(
    ("name", "options", "rows", "expected"),
    [
        ("surveymonkey.csv", SURVEYMONKEY, 24, EIGHT_EACH),
        ("qualtrics.csv", {"text_column": "Q2", "label_column": "Q1"}, 24, EIGHT_EACH),
        ("merged.xlsx", {"label_separator": ";"}, 24, EIGHT_EACH | {"urgent": 12}),
        ("ls-taxonomy.json", {}, 24, {f"Support > {team}": 8 for team in TEAMS}),
        ("ls-taxonomy-imported.json", {}, 24, {f"Support > {team}": 8 for team in TEAMS}),
        ("fasttext-commas.txt", {}, 24, EIGHT_EACH | {"urgent": 6}),
        ("flair-multiline.txt", AS_TABLE, 9, {f"__label__{team}": 3 for team in TEAMS}),
        ("dict-of-lists.json", {}, 24, EIGHT_EACH),
        ("classlabel.parquet", {}, 24, EIGHT_EACH),
    ],
)
def test_every_row_is_read_with_its_labels(command, tmp_path, name, options, rows, expected):
    data = FILES / name
    arguments = data, "--out", tmp_path / "run", "--json", *flags(TINY | options)
    summary = command("train", "classify", *arguments).json
    assert (summary["examples"], summary["labels"]) == (rows, list(expected))
    model = foretell.train("classify", data, **TINY, **options)
    assert (model.summary["examples"], model.summary["labels"]) == (rows, list(expected))
    assert supports(model.evaluate(data, **options)) == expected


@pytest.mark.parametrize(
    ("task", "names", "options", "cause"),
    [
        ("classify", "spacy-partial.jsonl", {}, "whether 'urgent' holds.*spaCy"),
        ("classify", "ls-url.json", {}, "a link to a file, /data/upload/3/"),
        ("classify", "codes.csv codes-next.csv", {}, "'01'.*'1'.*leading zeros"),
        ("classify", "flair-multiline.txt", {}, "several lines.*delimiter.+tab.+no.header"),
        ("classify", "flair-multiline.txt", {"skip_unlabelled": True}, "several lines"),
        ("classify", "fasttext-comma.txt", {}, "only a space ends a label"),
        ("classify", "fasttext-comma.txt", {"label_separator": ","}, "only a space ends a label"),
        ("classify", "fasttext-comma.txt", {"label_kind": "text"}, "only a space ends a label"),
        ("classify", "splits.json", {}, "one JSON object, with the keys train.*give each a file"),
        ("classify", "spark.csv", {}, "line 2.*backslash"),
        ("classify", "numbered.csv", {"classes": FILES / "classes-nested.json"}, "are nested"),
        ("classify", "numbered.csv", {"classes": FILES / "classes-by-line.txt"}, "0,NAME"),
        ("tag", "gliner.json", {"text_column": "tokenized_text"}, "count words, as GLiNER's"),
        ("tag", "widen.jsonl", {}, "3 of 33 spans cut a word.*'Berlin'.*grain..?characters"),
    ],
)
def test_a_refusal_names_the_layout(command, tmp_path, task, names, options, cause):
    data = [FILES / name for name in names.split()]
    refused = command("train", task, *data, "--out", tmp_path / "run", *flags(options))
    assert refused.status == 2 and re.search(cause, " ".join(refused.err.split()))
    with pytest.raises(InputError, match=cause):
        foretell.train(task, data, **options)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("spark.csv", r'\\"', '""'), ("fasttext-comma.txt", r"(?m)^(\w+),", r"\1 ")],
)
def test_the_advised_replacement_works(tmp_path, name, old, new):
    path = saved(tmp_path / name, re.sub(old, new, (FILES / name).read_text("utf-8")))
    assert counts(path) == EIGHT_EACH
    assert pairs(path)[0][0].startswith("I was charged twice for one order")


def test_texts_in_place_of_label_studios_links_are_read(tmp_path):
    tasks = loaded("ls-url.json")
    for number, task in enumerate(tasks):
        task["data"] = dict.fromkeys(task["data"], f"Message {number}")
    path = saved(tmp_path / "a.json", json.dumps(tasks))
    assert (counts(path), pairs(path)[0][0]) == (EIGHT_EACH, "Message 0")


def test_codes_that_are_spelled_alike_are_one_class(tmp_path):
    text = (FILES / "codes-next.csv").read_text("utf-8")
    padded = saved(tmp_path / "a.csv", re.sub(r",(\d),(?=\d,)", r",0\1,", text))
    model = foretell.train("classify", [FILES / "codes.csv", padded], **TINY)
    assert model.summary["labels"] == ["01", "02", "03"]


def test_each_split_is_read_from_a_file_of_its_own(tmp_path):
    for name, rows in loaded("splits.json").items():
        objects = [{"text": text, "label": label} for text, label in rows]
        assert pairs(saved(tmp_path / f"{name}.json", json.dumps(objects))) == [*map(tuple, rows)]


def test_nested_classes_are_read_in_either_advised_shape(tmp_path):
    nested = loaded("classes-nested.json")["intents"]
    described = {name: about["description"] for name, about in nested.items()}
    for flat, descriptions in (described, [*described.values()]), ([*nested], [""] * len(nested)):
        classes = read_classes(saved(tmp_path / "a.json", json.dumps(flat)))
        assert [each.label for each in classes] == list(nested)
        assert [each.parts[1] for each in classes] == descriptions


def test_a_backslash_is_named_where_it_adds_a_cell(tmp_path):
    with pytest.raises(InputError, match="3 cells.*backslash"):
        pairs(saved(tmp_path / "a.csv", 'text,label\n"Say \\", then go,a\n'))
    assert pairs(saved(tmp_path / "a.csv", 'text,label\n"C:\\",a\n')) == [("C:\\", "a")]


def test_predict_answers_each_row_once(command, run):
    for name, options in ("dict-of-lists.json", {}), ("qualtrics.csv", {"text_column": "Q2"}):
        assert len(command("predict", run, FILES / name, "--json", *flags(options)).json) == 24
        assert len(foretell.load(run).predict(FILES / name, **options)) == 24


def test_a_surveys_header_is_known_in_its_other_forms(tmp_path):
    def table(name):
        return list(csv.reader((FILES / name).read_text("utf-8").splitlines()))

    qualtrics, monkey = table("qualtrics.csv"), table("surveymonkey.csv")
    questions = {"text_column": "Q2", "label_column": "Q1"}
    for rows, options in [
        (qualtrics[:2] + qualtrics[3:], questions),  # its workbook has no ImportId
        ([row[3:] for row in qualtrics], questions),
        (qualtrics[:1] + qualtrics[3:], questions),
        (qualtrics[:15] + qualtrics[:3] + qualtrics[15:], questions),
        (qualtrics, {"text_column": qualtrics[1][4], "label_column": qualtrics[1][3]}),
        ([row[3:] for row in monkey], SURVEYMONKEY),
        (monkey[:1] + monkey[2:], SURVEYMONKEY),
    ]:
        assert counts(workbook(tmp_path / "a.xlsx", rows), **options) == EIGHT_EACH


def test_further_header_rows_may_have_a_space_after_each_delimiter(tmp_path):
    for text in (
        "text | label\n--- | ---\na | b",
        "text, label\nOpen-Ended Response, Response\na, b",
    ):
        assert pairs(saved(tmp_path / "a.txt", text)) == [("a", "b")]


def workbook(path, rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(path)
    return path


def test_a_merged_cell_fills_only_its_own_rows_of_data(tmp_path):
    rows = [["", "Tickets"], [], ["", "text", "label"], ["", "a", "x"], ["", "b"], [], ["", "c"]]
    path = workbook(tmp_path / "a.xlsx", [*rows, ["", "d"]], ["B1:C2", "C4:C7"])
    assert pairs(path) == [("a", "x"), ("b", "x"), ("c", "x"), ("d", "")]


def test_a_workbooks_header_may_wrap_or_be_two_rows_tall(tmp_path):
    rows = [["text", "label", "Checked\nby"], ["a", "x"], ["b", "y"]]
    assert pairs(workbook(tmp_path / "a.xlsx", rows)) == [("a", "x"), ("b", "y")]
    rows = [["text", "label", "Checked"], ["", "", "by", "on"], ["a", "x"]]
    assert pairs(workbook(tmp_path / "a.xlsx", rows, ["A1:A2", "B1:B2", "C1:D1"])) == [("a", "x")]


def test_conll_columns_with_no_entity_tags_are_asked_about(tmp_path):
    path = saved(tmp_path / "a.conll", "Dogs NOUN dog\nbark VERB bark\n")
    with pytest.raises(InputError, match=r"column 2 \(NOUN, VERB\) or column 3.*--label-column"):
        list(read_sequences(path, Reading(), labels=True))
    (row,) = read_sequences(path, Reading(label_column="2"), labels=True)
    assert row.labels == ["NOUN", "VERB"]


def test_a_faulty_line_is_named_in_conll_that_is_saved_as_a_table(tmp_path):
    text = (INPUTS / "header.tsv").read_text("utf-8").replace("visit", "visit\tit")
    with pytest.raises(InputError, match="line 3 has 3 columns, where most have 2"):
        list(read_sequences(saved(tmp_path / "a.tsv", text), Reading(), labels=True))


@pytest.mark.parametrize(("rows", "cause"), [("", "no records"), ("a,b,c\n", "line 2 has 3 cells")])
def test_a_fault_in_replies_is_not_blamed_on_the_text_column(tmp_path, rows, cause):
    with pytest.raises(InputError, match=cause):
        foretell.train("lm", saved(tmp_path / "a.csv", "prompt,completion\n" + rows), **TINY)


def test_merged_rows_in_an_open_document_are_refused(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.ods", "w") as archive:
        archive.writestr("content.xml", '<table:table-cell table:number-rows-spanned="4"/>')
    with pytest.raises(InputError, match=r"merged.*\.xlsx"):
        pairs(path)


def test_spacys_labels_are_read_where_none_is_unknown():
    def sets(*cats, known=()):
        rows = [{"text": "t", "cats": each} for each in cats]
        return label_sets(list(read_texts(rows, Reading(), labels=True)), Reading(), known)

    assert sets({"a": 1, "b": 1}, {"a": 0, "b": 1}) == sets({"a": 1, "b": 1}, {"b": 1})
    with pytest.raises(InputError, match="Record 2 does not say whether 'a' holds"):
        sets({"a": 0, "b": 1}, {"a": None, "b": 1})
    with pytest.raises(InputError, match="whether 'c' holds"):
        sets({"a": 0, "b": 1}, known=["a", "b", "c"])


def test_label_studios_answers_are_never_passed_over():
    def task(*values):
        result = [{"from_name": name, "value": value} for name, value in values]
        return {"data": {"text": "t", "label": "imported"}, "annotations": [{"result": result}]}

    comment, choice = ("text", {"text": ["Typed"]}), ("team", {"choices": ["a"]})
    assert pairs([task(comment, choice)]) == [("t", "a")]
    with pytest.raises(InputError, match="answers to text are not choices"):
        pairs([task(comment)])
    box = "names", {"start": 0, "end": 1, "hypertextlabels": ["a"]}
    with pytest.raises(InputError, match="answers to names are not"):
        list(read_sequences([task(box)], Reading(), labels=True))
    own = dict.fromkeys(["annotator", "annotation_id", "created_at", "updated_at", "lead_time"], 1)
    for answer, label in ({"taxonomy": [["a", "b"]]}, "a > b"), ({"rating": 4}, "4"):
        for cell in [answer], json.dumps([answer]):
            row = {"text": "t", "label": "imported", "id": 1, "team": cell}
            assert pairs([row | own]) == [("t", label)]


def test_a_table_with_some_of_label_studios_columns_keeps_its_rows():
    own = {"id": 1, "annotator": "Ann", "annotation_id": ""}
    rows = [{"text": "t", "label": label, **own} for label in "ab"]
    assert pairs(rows) == [("t", "a"), ("t", "b")]


@pytest.mark.parametrize("between", [" ", ", ", ",", " , ", ";", "\t"])
def test_fasttexts_labels_end_before_a_separator(tmp_path, between):
    path = saved(tmp_path / "a.txt", f'__label__a{between}__label__b:c, "Hi, all\n__label__a Bye')
    assert pairs(path) == [('"Hi, all', "['a', 'b:c']"), ("Bye", "a")]


def test_a_model_knows_its_codes_without_their_zeros():
    model = foretell.train("classify", FILES / "codes.csv", **TINY)
    assert supports(model.evaluate(FILES / "codes-next.csv")) == {"01": 2, "02": 2, "03": 2}


def test_json_holds_a_table_by_its_columns(tmp_path):
    path, expected = tmp_path / "a.json", pairs(FILES / "dict-of-lists.json")
    pandas.DataFrame(expected, columns=["body", "team"]).to_json(path)
    assert pairs(path, text_column="body", label_column="team") == expected
    with pytest.raises(InputError, match="its columns are 'body', 'team'"):
        pairs(path)
    with pytest.raises(InputError, match="one JSON object"):
        pairs(saved(path, '{"text": ["a", "b"], "label": ["x"]}'))
    for whole in {"tokens": ["a"], "labels": ["O"]}, {"tokens": [["a"]], "labels": [["O"]]}:
        (row,) = read_sequences(saved(path, json.dumps(whole)), Reading(), labels=True)
        assert (row.units, row.labels) == (["a"], ["O"])


def parquet(path, columns, features):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pyarrow.parquet.write_table(pyarrow.table(columns, metadata=metadata), path)
    return path


def test_parquets_class_names_are_for_classes_only(command, run, tmp_path):
    tags = {"feature": {"names": ["O", "B-city"], "_type": "ClassLabel"}, "_type": "List"}
    columns = {"tokens": [["to", "Oslo"], ["Rome", "is"]], "ner_tags": [[0, 1], [1, 0]]}
    data = parquet(tmp_path / "a.parquet", columns, {"ner_tags": tags})
    tagger = foretell.train("tag", data, **TINY)
    assert tagger.evaluate(data)["entity_types"]["city"]["support"] == 2
    data = FILES / "classlabel.parquet"
    both = command("eval", run, data, FILES / "dict-of-lists.json", "--json").json
    assert supports(both) == dict.fromkeys(TEAMS, 16)
    numbered = foretell.train("classify", FILES / "numbered.csv", **TINY)
    assert supports(numbered.evaluate(data)) == dict.fromkeys("012", 8)
    assert foretell.train("regress", data, **TINY).summary["examples"] == 24


def test_gliners_spans_are_read_as_the_advised_tags(tmp_path):
    rows = []
    for row in loaded("gliner.json"):
        tags = ["O"] * len(row["tokenized_text"])
        for first, last, kind in row["ner"]:
            tags[first : last + 1] = [f"B-{kind}"] + [f"I-{kind}"] * (last - first)
        rows.append({"tokens": row["tokenized_text"], "labels": tags})
    found = read_sequences(write_jsonl(tmp_path / "a.jsonl", rows), Reading(), labels=True)
    assert sum(tag.startswith("B-") for row in found for tag in row.labels) == 24


def test_a_rare_span_inside_a_word_is_learned_on_request(command, tmp_path):
    arguments = FILES / "widen.jsonl", "--out", tmp_path, "--grain", "characters", "--json"
    assert command("train", "tag", *arguments, *flags(TINY)).json["data_changes"] == {}
    assert foretell.load(tmp_path).predict(["Berlinreise"])[0]["tokens"] == list("Berlinreise")


@pytest.mark.parametrize(
    ("name", "first", "last"),
    [
        ("classes-c.txt", ("C developer", ""), ("C# developer", "")),
        ("classes-sign.txt", ("income <=50 K", ""), ("income >50 K", "")),
        (
            "classes-details.csv",
            ("red", "Signing in, passwords, my profile and my personal data"),
            ("grey", "A page or the app is broken or slow"),
        ),
        (
            "classes-intent-text.csv",
            ("billing", "Charges and invoices"),
            ("delivery", "Where my parcel is"),
        ),
    ],
)
def test_each_listed_class_has_its_own_words(command, encoders, tmp_path, name, first, last):
    classes = read_classes(FILES / name)
    assert (classes[0].parts, classes[-1].parts) == (first, last)
    assert len({each.parts for each in classes}) == len(classes)
    options = {"classes": FILES / name, "base": encoders["bert"].folder}
    summary = command("train", "classify", "--out", tmp_path, "--json", *flags(options)).json
    assert summary["labels"] == foretell.train("classify", **options).summary["labels"]
    assert summary["labels"] == [each.label for each in classes]


def test_names_that_differ_only_in_punctuation_keep_it():
    names = ["grade A-", "grade A", "card_lost", "C++ developer"]
    phrases = [each.parts[0] for each in read_classes(names)]
    assert phrases == ["grade A-", "grade A", "card lost", "C++ developer"]


def test_only_a_column_of_words_describes_classes(tmp_path):
    def described(text):
        return [each.parts[1] for each in read_classes(saved(tmp_path / "a.csv", text))]

    assert described("id,label,count\n1,red,30\n2,blue,4") == ["", ""]
    assert described("id,label,about\n1,red,Stop\n2,blue,") == ["Stop", ""]
    assert described("label,owner,about,description\nred,Ann,Stop,\nblue,Bo,Go,") == ["", ""]
    with pytest.raises(InputError, match="described by owner or about"):
        described("label,owner,about\nred,Ann,Stop\nblue,Bo,Go")


def test_numbers_for_labels_get_their_names_as_advised(encoders, tmp_path):
    rows = "".join(f"{number},{team}\n" for number, team in enumerate(TEAMS))
    classes = saved(tmp_path / "a.csv", "label,description\n" + rows)
    options = {"classes": classes, "base": encoders["bert"].folder, "steps": 1}
    model = foretell.train("classify", FILES / "numbered.csv", **options)
    assert model.summary["labels"] == ["0", "1", "2"]
