"""Reading labelled texts as people save them."""

import csv
import io

import openpyxl
import pytest

from foretell import InputError
from foretell.changes import recorded
from foretell.data.classes import Classes
from foretell.data.text.classes import find_classes
from foretell.data.text.label_words import words_for
from foretell.data.text.numbers import read_numbers
from foretell.data.text.records import read_texts, usable
from foretell.options import Reading

ROWS = [
    ("Très bon; “really”, yes", "7"),
    ('Two\nlines, one "quote"', "10"),
    ("long " * 40_000 + "end", "7"),
    ("NA", "10"),
]


def read(source, labels=True, **options):
    texts = read_texts(source, Reading(**options), labels=labels)
    return [(*text.parts, text.label) for text in texts]


def table(rows, delimiter=",", ending="\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=ending).writerows(rows)
    return text.getvalue()


def with_labels(*labels):
    records = [{"text": f"text {index}", "label": label} for index, label in enumerate(labels)]
    return list(read_texts(records, Reading(), labels=True))


CLEAN = [("text", "label"), *ROWS]
SAVED_AS = {
    "semicolons": table(CLEAN, ";").encode(),
    "sep line": ("sep=;\n" + table(CLEAN, ";")).encode(),
    "titles": table([("Our reviews", ""), ("March",), (), *CLEAN]).encode(),
    "blank rows": table([*CLEAN[:2], (), ("", ""), *CLEAN[2:], ()]).encode(),
    "byte-order mark": table(CLEAN).encode("utf-8-sig"),
    "UTF-16 with no mark": table(CLEAN).encode("utf-16-le"),
    "UTF-16": table(CLEAN, "\t").encode("utf-16"),
    "CRLF": table(CLEAN).replace("\n", "\r\n").encode(),
    "CR": table(CLEAN).replace("\n", "\r").encode(),
    "header": table([(" Text ", "LABEL "), *ROWS]).encode(),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_file_gives_the_clean_files_records_however_it_was_saved(tmp_path, way):
    (tmp_path / "a.csv").write_bytes(SAVED_AS[way])
    assert read(tmp_path / "a.csv") == ROWS


def test_numeric_labels_in_a_workbook_are_whole(tmp_path):
    book = openpyxl.Workbook()
    for row in ("Text", "Label"), ("a", 7), ("b", 10.0):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx") == [("a", "7"), ("b", "10")]


def test_pairs_are_found_under_their_usual_names(tmp_path):
    mrpc = '\ufeffQuality\t#1 ID\t#1 String\t#2 String\n1\t5\t"Go," he said.\tHe said "go\n'
    (tmp_path / "mrpc.txt").write_text(mrpc, encoding="utf-8")
    assert read(tmp_path / "mrpc.txt") == [('"Go," he said.', 'He said "go', "1")]
    record = {"premise": "a", "hypothesis": "b", "label": 0}
    assert read([record]) == [("a", "b", "0")]
    assert read([record], text_column=["premise", "hypothesis"]) == [("a\nb", "0")]


def test_two_possible_label_columns_are_ambiguous():
    record = {"text": "a", "category": "book", "sentiment": "good"}
    with pytest.raises(InputError, match="category or sentiment. Set --label-column"):
        read([record])
    assert read([record | {"label": "x"}]) == [("a", "x")]


def test_html_line_breaks_become_newlines():
    assert read(["a<br /><BR>b <i>c</i>"], labels=False) == [("a\n\nb <i>c</i>", "")]


def test_imdb_is_read_as_downloaded(tmp_path):
    files = "train/pos/1", "train/neg/2", "train/unsup/3", "train/urls", "test/pos/4", "README"
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{name}.txt").write_text(name[-1], encoding="utf-8")
    assert read(tmp_path / "train") == [("2", "neg"), ("1", "pos")]
    assert read(tmp_path) == [("4", "pos")]
    training = read_texts(tmp_path, Reading(), labels=True, split="train")
    assert [text.label for text in training] == ["neg", "pos"]
    (tmp_path / "test").rename(tmp_path / "val")
    assert read(tmp_path) == [("4", "pos")]
    assert read(tmp_path / "train/unsup", labels=False) == [("3", "")]


def test_plain_lines_are_texts_unless_the_first_names_the_column(tmp_path):
    for content in "One, two\nThree\n\n", "text\nOne, two\nThree\n":
        (tmp_path / "a.txt").write_text(content, encoding="utf-8")
        assert read(tmp_path / "a.txt", labels=False) == [("One, two", ""), ("Three", "")]


def test_an_occasional_spelling_joins_its_class():
    with recorded() as changes, pytest.warns(UserWarning, match="Reading the label"):
        texts = with_labels("Spam", "spam ", "spam", "7", "7.0", "7", "7.0")
        assert find_classes(texts, "a", literal=False) == ["7", "spam"]
        assert {
            Classes(["7", "spam"]).index(label, "") for label in ("Spam", "spam.", "ｓｐａｍ")
        } == {1}
    assert changes.as_result() == {"data_changes": {"labels_merged": 4}}


@pytest.mark.parametrize("spellings", [("Mb", "MB"), ("us", "US"), ("m2", "m²"), ("No", "No.")])
def test_common_spellings_get_a_question(spellings):
    texts = with_labels(*spellings * 2, spellings[0], "other")
    with pytest.raises(InputError, match="has both .*--label-kind text"):
        find_classes(texts, "a", literal=False)
    assert set(find_classes(texts, "a", literal=True)) == {*spellings, "other"}


@pytest.mark.filterwarnings("ignore:Reading the label")
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a", "A", "a"], "only one class, 'a'"),
        (["x", "y", "z"], "column label .* different value in every row"),
        ([0.1, 0.2, 0.3], "or train regress"),
        (["Billing", "Login", "Billing; Login", "Login"], "Record 3 seems to hold several labels"),
        (["a", "b", "a, b", "b"], "several labels"),
        (["1", "2", "1,2", "2"], "several labels"),
        (["Billing", "Login", "Billing & Login", "Login"], "several labels"),
        (["a", "['a', 'c']", "a"], "several labels"),
        *(
            (["z", cell, "z"], "Record 2 seems to hold several")
            for cell in ("[a, c]", "{a,c}", 'c("a", "c")', "{a: 1}", "a,c", "[1. 0.]", "0 1 0")
        ),
        (["a", "b", "a b", "b"], "several labels"),
        (["a", '{"name": "a"}', "a"], "Record 2: label holds an object"),
        ([{"a": 0.7, "b": 0.3}], "holds an object"),
        ([{"a": 1}, {"a": 0}], "--label-column label.a"),
        (["a", ["a", "c"], "a"], "Record 2: label holds several labels"),
    ],
)
def test_a_column_that_holds_no_classes_is_named(labels, message):
    with pytest.raises(InputError, match=message):
        find_classes(with_labels(*labels), "a", literal=False)


def test_a_class_may_have_a_comma_in_its_name():
    assert len(find_classes(with_labels(*["Arts, crafts", "Arts"] * 2), "a", literal=False)) == 2
    assert len(find_classes(with_labels(*["a;b", "a"] * 2), "a", literal=True)) == 2


def test_an_unlabelled_row_is_named_or_skipped_on_request():
    texts = with_labels("a", None, "b")
    with pytest.raises(InputError, match="Record 2 has no label.*--skip-unlabelled"):
        usable(texts, Reading(), [])
    with pytest.warns(UserWarning, match="1 rows with no label, from Record 2"):
        assert len(usable(texts, Reading(skip_unlabelled=True), [])) == 2


@pytest.mark.parametrize(
    ("labels", "decimal", "numbers"),
    [
        (["3,5", "-0,25", "4", "1.200,5"], None, [3.5, -0.25, 4, 1200.5]),
        (["3.800", "1e-2", ".5"], None, [3.8, 0.01, 0.5]),
        (["1,200.5", "3,000"], None, [1200.5, 3000]),
        (["3,800", "0,500"], None, [3.8, 0.5]),
        (["3,800"], "comma", [3.8]),
    ],
)
def test_numbers_are_read_one_way_for_the_whole_file(labels, decimal, numbers):
    assert read_numbers(with_labels(*labels), Reading(decimal=decimal)) == numbers


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["3,800", "5"], "decimals or thousands"),
        (["950", "1.200"], "decimals or thousands"),
        (["1.125", "5"], "decimals or thousands"),
        (["-1.234", "2.345"], "decimals or thousands"),
        (["1", "nan"], "Record 2: the label 'nan' is not a number"),
        (["1.5", "2.5", "3,5"], "Record 3.*other rows' decimal mark"),
    ],
)
def test_doubtful_numbers_are_refused(labels, message):
    with pytest.raises(InputError, match=message):
        read_numbers(with_labels(*labels), Reading())


def test_a_remembered_decimal_mark_is_used_where_it_fits():
    assert read_numbers(with_labels("1.200", "80"), Reading(), "comma") == [1200, 80]
    assert read_numbers(with_labels("1.2", "80"), Reading(), "comma") == [1.2, 80]


def test_a_total_row_is_no_example():
    def rows(total):
        records = [{"text": "a", "label": 1}, {"text": "Total", "label": total}]
        return list(read_texts(records, Reading(), labels=True))

    for total, classes in (1, False), (2, True):
        with pytest.raises(InputError, match="Record 2 seems to sum up"):
            usable(rows(total), Reading(), [], classes=classes)
    assert len(usable(rows(1), Reading(), [], classes=True)) == 2


def test_a_total_row_is_no_pair(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(b"text,text_pair,label\na,b,1\nc,d,2\nTotal,,3\n")
    with pytest.raises(InputError, match="line 4 seems to sum up"):
        usable(list(read_texts(path, Reading(), labels=True)), Reading(), path)


def test_in_memory_the_last_text_may_be_the_word_average(tmp_path):
    for labels, classes in ([1, 2, 5], False), ("abc", True):
        texts = "good", "bad", "average"
        rows = [{"text": text, "label": label} for text, label in zip(texts, labels, strict=True)]
        read = list(read_texts(rows, Reading(), labels=True))
        assert len(usable(read, Reading(), rows, classes=classes)) == 3
        with pytest.raises(InputError, match="sum up"):
            usable(read, Reading(), tmp_path / "rows.csv", classes=classes)


def test_a_word_for_a_missing_value_is_no_class():
    for labels in ["a", "NaN"], [1, "n/a"], [1, "None"]:
        with pytest.raises(InputError, match="Record 2 has no label.*--label-kind text"):
            usable(with_labels(*labels), Reading(), [], classes=True)
        assert len(usable(with_labels(*labels), Reading(label_kind="text"), [], classes=True)) == 2
    assert len(usable(with_labels("EU", "NA", "None"), Reading(), [], classes=True)) == 3


def test_label_words():
    assert words_for(["card_lost", "SPAM"], None) == ["card lost", "spam"]
    assert words_for(["0", "1"], None) is None
    assert words_for(["neg", "pos"], "none") is None
    assert words_for(["0", "Pos"], "pos=good, 0=bad") == ["bad", "good"]
    assert words_for(["0", "1"], {0: "bad", 1: "good"}) == ["bad", "good"]
    for option, message in ("2=x", "'2', which is not a label"), ("0=bad", "no word for .*'1'"):
        with pytest.raises(InputError, match=message):
            words_for(["0", "1"], option)
