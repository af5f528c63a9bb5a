"""Several labels for a text, and the names of classes as words."""

import pytest

from foretell import InputError
from foretell.data.text.label_sets import has_several_labels, label_sets
from foretell.data.text.label_words import spoken_name, words_for
from foretell.data.text.records import read_texts, usable
from foretell.options import Reading

SETS = [["a", "b"], ["a"], []]


def with_labels(*labels):
    records = [{"text": f"text {index}", "labels": label} for index, label in enumerate(labels)]
    return list(read_texts(records, Reading(), labels=True))


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (SETS, {}),
        (["['a', 'b']", "['a']", "[]"], {}),
        (["['a' 'b']", "a", None], {}),
        (["{'b', 'a'}", "('a',)", "[]"], {}),
        (['{"choices": ["a", "b"]}', "a", ""], {}),
        ([{"a": 1.0, "b": True}, {"a": 1, "b": 0.0}, "{'a': 0, 'b': False}"], {}),
        (["a; b;", "a", ""], {"multi_label": True}),
        (["a#b", "a", ""], {"multi_label": True}),
        (["[a, b]", "[a]", "[]"], {"multi_label": True}),
        (["a b a", "a", ""], {"label_separator": " "}),
    ],
)
def test_lists_and_separated_cells(cells, options):
    texts, reading = with_labels(*cells), Reading(**options)
    assert has_several_labels(texts, reading)
    assert label_sets(usable(texts, reading, [], several=True), reading) == SETS


def test_lists_of_one_are_single_labels_and_checksums_cover_several():
    texts = with_labels(["a"], ["b"], "['a']", "a;b")
    assert not has_several_labels(texts, Reading())
    assert [text.label for text in texts] == ["a", "b", "a", "a;b"]
    assert texts[0].content == (("text 0",), "a")
    assert with_labels(["a", "b"])[0].content != with_labels(["a", "c"])[0].content
    with pytest.raises(InputError, match="Record 1: labels holds several labels"):
        usable(with_labels(*SETS), Reading(), [])


def test_a_column_for_each_label(tmp_path):
    path, reading = tmp_path / "a.csv", Reading(label_column=["a", "b"])
    path.write_text("text;a;b\nx;1,0;TRUE\ny;Yes;no\nz;0E+00;\n", encoding="utf-8")
    texts = list(read_texts(path, reading, labels=True))
    assert has_several_labels(texts, reading)
    assert label_sets(texts, reading) == SETS
    again = read_texts(path, Reading(), labels=True, remembered={"label": ["a", "b"]})
    assert label_sets(list(again), Reading()) == SETS
    with pytest.raises(InputError, match="Record 1: b holds '2'"):
        label_sets(list(read_texts([{"text": "x", "a": 1, "b": 2}], reading, labels=True)), reading)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["a, b; c", "c"], "--label-separator"),
        (["Arts, crafts", "Sport"], "--label-separator"),
        (["a b", "a", "b"], "--label-separator"),
        ([[0, 1, 0], [1, 1, 0]], "list of 0s and 1s"),
        ([[0, 1], [1, 0], None], "list of 0s and 1s"),
        (["[0.9, 0.1]", "[0.25, 0.75]"], "or of probabilities"),
        (["1;0", "0;1"], "list of 0s and 1s"),
        ([["a", "a", "b"], ["b", "b"], ["a", "b"]], "votes"),
    ],
)
def test_doubt_gets_a_question(cells, message):
    with pytest.raises(InputError, match=message):
        label_sets(with_labels(*cells), Reading(multi_label=True))


def test_a_models_labels_settle_the_separator():
    assert label_sets(with_labels("a,b"), Reading(), known=["a", "b"]) == [["a", "b"]]
    assert label_sets(with_labels("a, b"), Reading(), known=["a, b", "c"]) == [["a, b"]]


def test_a_question_mark_does_not_switch_label_words_off():
    assert words_for(["card_lost", "card_payment?"], None) == ["card lost", "card payment"]
    assert words_for(["what", "what?"], None) is None


def test_spoken_names():
    names = {
        "card_lost": "card lost",
        "weather/find": "weather find",
        "BookRestaurant": "book restaurant",
        "reverted_card_payment?": "reverted card payment",
        "ATMSupport": "ATM support",
        "SPAM": "spam",
        "5_stars": "5 stars",
        "मौसम_खोज": "मौसम खोज",
        "猫": "猫",
    } | dict.fromkeys(["3", "-1.5", "LABEL_1", "c17", "A", "class_b", ""], "")
    assert {label: spoken_name(label) for label in names} == names
