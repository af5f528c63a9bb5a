"""Files that are easy to misread. Those in inputs/ are model-written."""

import csv
import json
import os

import openpyxl
import pytest
from conftest import INPUTS

from foretell import InputError
from foretell.data.choose.records import read_questions
from foretell.data.tag.records import read_sequences
from foretell.data.text.classes import find_classes
from foretell.data.text.numbers import read_numbers
from foretell.data.text.records import read_texts, usable
from foretell.files.text import TextFile
from foretell.options import Reading


def texts(source, **options):
    return list(read_texts(source, Reading(**options), labels=True))


def pairs(source, **options):
    return [(text.text, text.label) for text in texts(source, **options)]


def with_labels(*labels):
    return texts([{"text": f"text {index}", "label": label} for index, label in enumerate(labels)])


def sentences(source, labels=True, **options):
    found = read_sequences(source, Reading(**options), labels=labels, per="word")
    return [(each.units, each.labels) for each in found]


def saved(path, text):
    path.write_text(text, encoding="utf-8")
    return path


def workbook(path, *rows, **cells):
    book = openpyxl.Workbook()
    for row in ("text", "label"), *rows:
        book.active.append(row)
    for place, value in cells.items():
        book.active[place] = value
    book.save(path)
    return path


def test_points_that_could_mark_thousands_get_a_question():
    rows = texts(INPUTS / "thousands.csv")
    for doubtful in rows, with_labels("1.200", "8"), with_labels("1.234", "-75"):
        with pytest.raises(InputError, match="--decimal"):
            read_numbers(doubtful, Reading())
    assert read_numbers(rows, Reading(decimal="comma")) == [1200, 3400, 80, 12500]
    assert read_numbers(with_labels("1.125", "5.5"), Reading()) == [1.125, 5.5]
    assert read_numbers(with_labels("1.200.000", "3.400"), Reading()) == [1_200_000, 3400]


@pytest.mark.parametrize("decimal", [None, "comma", "point"])
def test_a_workbooks_numbers_are_numbers(decimal):
    rows = texts(INPUTS / "numeric-cells.xlsx")
    assert read_numbers(rows, Reading(decimal=decimal)) == [1.125, 2.375, 250]


def test_a_far_cell_is_no_part_of_the_table(tmp_path):
    assert pairs(INPUTS / "stray-cell.xlsx") == [("a", "p"), ("c", "n")] * 5
    with pytest.warns(match="XFD1048576"):
        assert pairs(workbook(tmp_path / "a.xlsx", ("a", "p"), XFD1048576=".")) == [("a", "p")]


def test_a_workbooks_error_is_neither_empty_nor_a_class(tmp_path):
    rows = texts(workbook(tmp_path / "a.xlsx", ("a", "p"), ("b", "#N/A")))
    with pytest.raises(InputError, match="row 3 has no label, only #N/A"):
        usable(rows, Reading(), [])
    assert usable(rows, Reading(skip_unlabelled=True), []) == rows[:1]


def test_an_absurd_duration_is_named(tmp_path):
    book = openpyxl.load_workbook(workbook(tmp_path / "a.xlsx", ("a", 1e10)))
    book.active["B2"].number_format = "[h]:mm:ss"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="Sheet .* duration"):
        texts(tmp_path / "a.xlsx")


def test_a_cut_character_is_named_by_its_line():
    with pytest.raises(InputError, match="line 200 is not UTF-8: it has the byte 0xD1"):
        TextFile(INPUTS / "cut-utf8.txt").whole()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.xlsx", "a.parquet"])
def test_a_named_pipe_is_refused(tmp_path, name):
    os.mkfifo(tmp_path / name)
    with pytest.raises(InputError, match="is a pipe"):
        texts(tmp_path / name)


def test_the_csv_modules_limit_is_left_alone(tmp_path):
    limit = csv.field_size_limit()
    path = saved(tmp_path / "a.csv", f"text,label\n{'a' * (limit + 1)},1")
    assert pairs(path) == [("a" * (limit + 1), "1")]
    assert csv.field_size_limit() == limit


def test_minus_one_is_no_class_unless_on_a_scale():
    rows, skip = texts(INPUTS / "minus-one.csv"), Reading(skip_unlabelled=True)
    kept = usable(rows, skip, [], classes=True)
    assert (len(kept), find_classes(kept, "it", literal=False)) == (9, ["0", "1", "2"])
    assert usable(rows, skip, []) == rows  # to regress, it is a number
    with pytest.raises(InputError, match="line 5 has the label -1.*--skip-unlabelled"):
        find_classes(rows, "it", literal=False)
    for scale in ["-1", "0", "1"], ["-1", "1"], ["-2", "-1", "0", "1", "2"]:
        kept = usable(with_labels(*scale * 2), skip, [], classes=True)
        assert find_classes(kept, "it", literal=False) == scale


def test_joined_labels_get_a_question():
    joined = (with_labels("a", "b", f"a{mark}b", "a") for mark in (";", "|", "::", "\t", "、"))
    for rows in texts(INPUTS / "hash-joined.csv"), *joined:
        with pytest.raises(InputError, match="--label-separator.*--label-kind text"):
            find_classes(rows, "it", literal=False)
    assert find_classes(with_labels("C", "C#", "C", "C#"), "it", literal=False) == ["C", "C#"]


def test_fasttext(tmp_path):
    rows = texts(INPUTS / "fasttext.txt")
    assert (len(rows), rows[0].text) == (12, "We visit Oakford today")
    assert find_classes(rows, "it", literal=False) == ["billing", "login"]
    path = saved(tmp_path / "a.train", "Hi __label__a __label__b\n")
    assert pairs(path) == [("Hi", "['a', 'b']")]


def test_label_studios_classes(tmp_path):
    path, expected = INPUTS / "label-studio.json", [("t0", "Pos"), ("t1", "Neg")]
    dotted = {"text_column": "data.text", "label_column": "annotations.result.value.choices"}
    assert pairs(path) == pairs(path, **dotted) == expected
    tasks = json.loads(path.read_bytes())
    tasks[0]["annotations"].append({"result": [], "was_cancelled": True})
    tasks.append({"id": 2, "data": {"text": "t2"}, "annotations": []})
    assert pairs(tasks) == expected
    assert [text.text for text in read_texts(tasks, Reading(), labels=False)] == ["t0", "t1", "t2"]
    who = {"annotator": 1, "annotation_id": 1, "created_at": "", "updated_at": "", "lead_time": 1}
    answers = {"mood": "Pos"}, {"mood": {"choices": ["Pos", "Neg"]}}, {}
    minimal = [{"body": "t", "id": index, **answer, **who} for index, answer in enumerate(answers)]
    assert pairs(minimal) == [("t", "Pos"), ("t", "['Pos', 'Neg']"), ("t", "")]


def test_only_classify_repeats_the_label_column():
    record = {"text": "a", "context": "c", "choices": ["x", "y"], "p": 1, "q": 0}
    reading = Reading(label_column=["p", "q"])
    for read in read_questions, read_sequences:
        with pytest.raises(InputError, match="--label-column once"):
            list(read([record], reading, labels=True))
    with pytest.raises(InputError, match="--label-column once"):
        usable(texts([record], label_column=["p", "q"]), reading, [])


def test_the_tags_column_is_found_by_what_it_holds(tmp_path):
    assert sentences(INPUTS / "annotator-last.iob2")[0][1] == ["O", "O", "B-LOC", "O"]
    expected = [(["EU", "acts"], ["B-ORG", "O"])]
    for text in "EU NNP B-NP B-ORG\nacts VBZ B-VP O\n", "B-ORG EU\nO acts\n":
        assert sentences(saved(tmp_path / "a.conll", text)) == expected
    annotated = saved(tmp_path / "a.conll", "EU N ann\nacts V ann\n")
    assert sentences(annotated, label_column="2")[0][1] == ["N", "V"]
    nested = saved(tmp_path / "a.conll", "FC B-ORG O\nBasel I-ORG B-LOC\n")
    with pytest.raises(InputError, match="column 2 .* or column 3 .*--label-column"):
        sentences(nested)
    assert sentences(nested, label_column="2")[0][1] == ["B-ORG", "I-ORG"]


def test_a_header_is_no_sentence(tmp_path):
    expected = [
        (["We", "visit", "Oakford"], ["O", "O", "B-LOC"]),
        (["Elm", "Cross", "sleeps"], ["B-LOC", "I-LOC", "O"]),
    ]
    text = (INPUTS / "header.tsv").read_text(encoding="utf-8")
    for each in text, text.replace("Token\tEntity", "Wort\tKlasse"), f"All our names\t\n\t\n{text}":
        assert sentences(saved(tmp_path / "a.tsv", each)) == expected
    assert sentences(saved(tmp_path / "a.conll", "Word POS\nWe PRP\n")) == [(["We"], ["PRP"])]


@pytest.mark.parametrize(
    "dialect", [{"delimiter": ";"}, {}, {"delimiter": "\t", "quoting": csv.QUOTE_ALL}]
)
def test_conll_as_a_spreadsheet_saves_it(tmp_path, dialect):
    rows = [("Token", "Tag"), ("Ann", "B-x"), (",", "O"), ("", ""), ('"', "O"), (";", "O")]
    with (tmp_path / "a.conll").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    assert sentences(tmp_path / "a.conll") == [
        (["Ann", ","], ["B-x", "O"]),
        (['"', ";"], ["O"] * 2),
    ]


def test_hashtags_and_spaces_are_tokens(tmp_path):
    words = [word for units, _ in sentences(INPUTS / "hashtags.conll") for word in units]
    assert (len(words), words[0]) == (7, "#newparents")
    assert sentences(saved(tmp_path / "a.conll", "# note\nWe\tO\n")) == [(["We"], ["O"])]
    text = (INPUTS / "space-token.conll").read_text(encoding="utf-8")
    for name, each in ("a.conll", text), ("a.tsv", text), ("a.txt", text.replace("\t", " ")):
        found = sentences(saved(tmp_path / name, each))
        assert (len(found), found[1][0][:3]) == (12, ["We", " ", "leave"])
