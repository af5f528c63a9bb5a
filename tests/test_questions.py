import pytest

from foretell import InputError
from foretell.options import Reading
from foretell.tasks.choose.records import read_questions

OPTIONS = ["yes", "no"]
ARC_CHOICES = [{"text": "yes", "label": "A"}, {"text": "no", "label": "B"}]


def read(source, **options):
    questions = list(read_questions(source, Reading(**options), labels=True))
    return [(question.context, question.choices, question.label) for question in questions]


def labelled(labels, choices=("x", "y", "z")):
    return [{"context": "c", "choices": choices, "label": label} for label in labels]


@pytest.mark.parametrize(
    "record",
    [
        {"context": "Is it so?", "choices": OPTIONS, "label": "No"},
        {"context": "Is it", "question": "so?", "options": "['yes', 'no']", "answer": "b"},
        {"Context": "Is it so?", "choice2": "no", "Choice1": "yes", "choice3": "", "label": "B"},
        {
            "question": "Is it so?",
            "choices": {"text": OPTIONS, "label": ["1", "2"]},
            "answerKey": "2",
        },
        {"premise": "Is it", "question": "so?", "option_a": "yes", "Option B": "no", "label": "no"},
        {"question": {"stem": "Is it so?", "choices": ARC_CHOICES}, "answerKey": "B"},
        {f"InputSentence{at}": text for at, text in enumerate(["Is", "it", "so?", ""], 1)}
        | {"RandomFifthSentenceQuiz1": "yes", "RandomFifthSentenceQuiz2": "no"}
        | {"AnswerRightEnding": "2"},
    ],
)
def test_public_layouts(record):
    assert read([record]) == [("Is it so?", OPTIONS, 1)]


def test_hellaswag_and_piqa_with_unlabelled_rows():
    hellaswag = [{"ctx_a": "A", "ctx": "A b", "endings": OPTIONS, "label": it} for it in ("0", "")]
    piqa = [{"goal": "A b", "sol1": "yes", "sol2": "no", "label": it} for it in (0, -1)]
    assert read(hellaswag) == read(piqa) == [("A b", OPTIONS, 0), ("A b", OPTIONS, None)]


def test_ten_options_are_ordered_by_number():
    record = {f"choice{at}": f"o{at}" for at in range(11, 0, -1)} | {"context": "", "label": "K"}
    assert read([record]) == [("", [f"o{at}" for at in range(1, 12)], 10)]


@pytest.mark.parametrize(
    ("records", "options", "expected"),
    [
        (labelled([0, 2.0, "1.0"]), {}, [0, 2, 1]),
        (labelled([1, 3]), {}, [0, 2]),
        (labelled([1, 2]), {"label_base": 0}, [1, 2]),
        (labelled([1, 2]), {"label_base": 1}, [0, 1]),
        (labelled(["C", " a"]), {}, [2, 0]),
        (labelled(["0", "1"], ["0", "1"]), {}, [0, 1]),
        (labelled(["0", "-1"], ["-1", "0"]), {"label_kind": "text"}, [1, 0]),
        (labelled(["a"], ["b", "a"]), {"label_kind": "letter"}, [0]),
    ],
)
def test_labels_are_read_one_way_for_the_whole_file(records, options, expected):
    assert [label for _, _, label in read(records, **options)] == expected


@pytest.mark.parametrize(
    ("records", "message"),
    [
        (labelled([0, 1, 7]), "Record 3: the label '7' is none of the 3 options"),
        (labelled(["A", "B", 0]), "Record 3"),
        (labelled([1, 2]), "column label .* --label-base"),
        (labelled(["0", "1"], ["1", "0"]), "or its text.*--label-kind"),
        (labelled([-1, None]), "no labels"),
        (labelled([0], ["x", " ", "z"]), "Record 1: option 2 of choices is empty"),
        (labelled([0], "x"), "fewer than two options"),
        ([{"context": "c", "choice1": "x", "choice2": "", "label": 0}], "choice2 is empty"),
        ([{"context": "c", "choices": OPTIONS}], "no label column.*--label-column"),
        ([{"story": "c", "choices": OPTIONS, "label": 0}], "no context column.*--context-column"),
    ],
)
def test_a_fault_is_named_with_its_remedy(records, message):
    with pytest.raises(InputError, match=message):
        read(records)
