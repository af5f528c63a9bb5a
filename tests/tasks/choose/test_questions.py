import json

import pytest
import torch
from conftest import INPUTS, prose, write_jsonl

import foretell
from foretell import InputError
from foretell.data.choose.records import read_questions
from foretell.options import Reading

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
        {f"InputSentence{index}": text for index, text in enumerate(["Is", "it", "so?", ""], 1)}
        | {"RandomFifthSentenceQuiz1": "yes", "RandomFifthSentenceQuiz2": "no"}
        | {"AnswerRightEnding": "2"},
    ],
)
def test_public_layouts(record):
    assert read([record]) == [("Is it so?", OPTIONS, 1)]


def test_hellaswag_and_piqa_with_unlabelled_rows():
    hellaswag = [
        {"ctx_a": "A", "ctx": "A b", "endings": OPTIONS, "label": label} for label in ("0", "")
    ]
    piqa = [{"goal": "A b", "sol1": "yes", "sol2": "no", "label": label} for label in (0, -1)]
    assert read(hellaswag) == read(piqa) == [("A b", OPTIONS, 0), ("A b", OPTIONS, None)]


def test_ten_options_are_ordered_by_number():
    record = {f"choice{index}": f"o{index}" for index in range(11, 0, -1)} | {
        "context": "",
        "label": "K",
    }
    assert read([record]) == [("", [f"o{index}" for index in range(1, 12)], 10)]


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


PAIR = {"sentence_good": "It sat.", "sentence_bad": "It sit.", "UID": "tense", "pairID": "0"}


def test_a_minimal_pair_needs_no_context_or_label(tmp_path):
    (tmp_path / "pairs.csv").write_text(
        "id;Sentence bad;Sentence good\n1;It sit.;It sat.\n", "utf-8"
    )
    assert read([PAIR]) == read(tmp_path / "pairs.csv") == [("", ["It sat.", "It sit."], 0)]
    assert next(read_questions([PAIR], Reading(), labels=True)).record.cells == PAIR


def test_a_pair_of_words_after_a_prefix():
    record = PAIR | {"prefix": "It", "word_good": "sat", "word_bad": "sit"}
    options = {"context_column": "prefix", "choice_column": ["word_bad", "word_good"]}
    assert read([record], **options) == [("It", ["sit", "sat"], 1)]


@pytest.mark.parametrize("option", ["context_column", "label_column"])
def test_a_column_that_is_asked_of_a_pair_must_be_there(option):
    with pytest.raises(InputError, match="no column 'absent'"):
        read([PAIR], **{option: "absent"})


@torch.no_grad()
def test_minimal_pairs_are_whole_sentences_as_in_transformers(published, bpe, command, tmp_path):
    folder, reference = published["gpt2"]
    pairs = [{"sentence_good": prose(4, n), "sentence_bad": prose(4, n + 50)} for n in range(20)]
    path = write_jsonl(tmp_path / "pairs.jsonl", pairs)

    def log_prob(sentence):
        ids = torch.tensor([[0, *bpe.backend.encode(sentence).ids]])
        return -reference(ids, labels=ids).loss.item() * (ids.size(1) - 1)

    expected = torch.tensor([[log_prob(text) for text in pair.values()] for pair in pairs])
    accuracy = (expected[:, 0] > expected[:, 1]).double().mean().item()
    assert 0 < accuracy < 1
    assert command("eval", folder, path, "--task", "choose", "--json").json["accuracy"] == accuracy
    predicted = command("predict", folder, path, "--task", "choose", "--json").json
    probabilities = torch.tensor([result["probabilities"] for result in predicted])
    torch.testing.assert_close(probabilities.log(), expected.log_softmax(1), atol=1e-3, rtol=0)


def test_a_pair_of_equal_sentences_has_no_answer():
    assert [row[2] for row in read([PAIR, PAIR | {"sentence_bad": "It sat."}])] == [0, None]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ({"sentence": "Is the _ big?"}, ("Is the", ["yes big?", "no big?"])),
        ({"Sentence": "_ is it?"}, ("", ["yes is it?", "no is it?"])),
        ({"article": "Why?", "question": "It is ____."}, ("Why? It is", ["yes.", "no."])),
        ({"question": "Does for _ in x end?"}, None),
        ({"context": "my_name and __init__"}, None),
        ({"context": "___ or ___"}, None),
    ],
)
def test_an_option_fills_the_blank(cells, expected):
    (question,) = read_questions([cells | {"choices": OPTIONS}], Reading(), labels=False)
    assert question.filled == (expected or (question.context, OPTIONS))


def test_what_follows_a_blank_counts(publish, command):
    folder, path = publish("gpt2", n_positions=96).folder, INPUTS / "blank.jsonl"
    written_out = []
    for row in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
        before, after = row["sentence"].split(" _")
        choices = [row["option1"] + after, row["option2"] + after]
        written_out.append({"context": before, "choices": choices, "label": int(row["answer"]) - 1})
    model = foretell.load(folder)
    loss = pytest.approx(model.evaluate(written_out, task="choose")["loss"])
    assert model.evaluate(path, task="choose")["loss"] == loss
    assert command("eval", folder, path, "--task", "choose", "--json").json["loss"] == loss
