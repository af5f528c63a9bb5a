"""What pages and the terminal tell a reader about real models, from the command and from Python."""

import json
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from conftest import COLOURS, FIXTURES, colour_texts, prose, records_for, write_jsonl
from sklearn.dummy import DummyRegressor
from sklearn.metrics import mean_absolute_error
from test_report import words

import foretell
from foretell.cli.printing import print_predictions, print_result
from foretell.progress import shared_folder
from foretell.reports.results import write_evaluation
from foretell.runs.learned import PSEUDO_LABELLED, fingerprint
from foretell.tasks.distill import recipe

BERT = str(FIXTURES / "random-bert")
SMALL = {"base": "scratch", "layers": 1, "width": 16}
UNLABELLED = list(dict.fromkeys(row["text"] for row in colour_texts(260, seed=1)))


def read(path):
    return words(path.read_text(encoding="utf-8"))


@pytest.fixture
def evaluated(command, tmp_path):
    """Return the result, the terminal's text and the page, which Python and the command share."""

    def evaluate(run, rows):
        data = write_jsonl(tmp_path / "rows.jsonl", rows)
        result = foretell.load(run).evaluate(data, report=tmp_path / "python.html")
        outcome = command("eval", run, data, "--report", tmp_path / "command.html")
        assert outcome.status == 0, outcome.err
        assert read(tmp_path / "command.html") == read(tmp_path / "python.html")
        return result, " ".join(outcome.out.split()), read(tmp_path / "python.html")

    return evaluate


def traffic(count, seed):
    """A third of the texts name no colour, so that their labels can only be guessed."""
    vague = [
        {"text": prose(6, 1000 * seed + index), "label": COLOURS[index % 3]}
        for index in range(count // 2)
    ]
    return colour_texts(count, seed, longest=9) + vague


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    run = tmp_path_factory.mktemp("classifier")
    foretell.train("classify", traffic(200, 1), base=BERT, steps=60, lr=3e-3, freeze=0, out=run)
    return run


@pytest.fixture(scope="module")
def calibrated(classifier, tmp_path_factory):
    foretell.load(classifier).save(run := tmp_path_factory.mktemp("calibrated"))
    foretell.calibrate(run, traffic(300, 2), target=0.9)
    return run


def test_a_calibrated_model_lists_every_mistake_and_keeps_its_threshold(calibrated, evaluated):
    rows = traffic(100, 3)
    answers = foretell.load(calibrated).predict(rows)
    wrong = [
        answer
        for row, answer in zip(rows, answers, strict=True)
        if max(answer["probabilities"], key=answer["probabilities"].get) != row["label"]
    ]
    given = sum(answer["label"] is not None for answer in wrong)
    assert 0 < given < len(wrong) - 10
    result, terminal, page = evaluated(calibrated, rows)
    assert f"{len(wrong)} of 150 rows are wrong. All are listed. {given} of them would" in page
    assert page.count("rows.jsonl line") == len(wrong)
    assert page.count("not answered") == len(wrong) - given
    assert [row["answered"] for row in result["mistakes"]] == [index < given for index in range(10)]
    assert "has a stored threshold" in page and "at least 90% of its answers" in page
    assert "The threshold is stored" in terminal and result["calibration"]["target"] == 0.9
    assert f"Its likeliest class is right on {1 - len(wrong) / 150:.1%} of 150 rows" in page
    assert "--threshold" not in page + terminal and "falls short" not in page


def test_a_page_says_when_the_stored_threshold_misses_its_target(calibrated, evaluated):
    page = evaluated(calibrated, [row | {"label": "red"} for row in traffic(30, 3)])[2]
    assert "That falls short of the target." in page


def test_only_a_stored_threshold_is_called_stored(calibrated, command, tmp_path):
    data = write_jsonl(tmp_path / "rows.jsonl", traffic(20, 3))
    assert "stored" not in command("eval", calibrated, data, "--threshold", 0.5).out
    foretell.load(calibrated).save(tmp_path / "copy")
    page = read(tmp_path / "copy" / "report.html")
    assert "has a stored threshold" in page and "--threshold" not in page


def test_the_report_of_a_model_trained_further_says_that_it_has_no_threshold(calibrated, tmp_path):
    with pytest.warns(UserWarning, match="no threshold"):
        foretell.train("classify", traffic(30, 7), base=calibrated, steps=1, out=tmp_path)
    page = read(tmp_path / "report.html")
    assert "The threshold of the base did not carry over" in page and "--target 0.9 on" in page
    assert "has a stored threshold" not in page and "--target 0.95" not in page


def test_with_a_none_label_giving_no_label_can_be_the_mistake(classifier, tmp_path):
    def with_none(rows):
        return [row if row["label"] in row["text"] else row | {"label": "other"} for row in rows]

    model, rows = foretell.load(classifier), with_none(traffic(100, 3))
    model.save(tmp_path / "run")
    model = foretell.load(tmp_path / "run")
    foretell.calibrate(model, with_none(traffic(300, 2)), target=0.9, none_label="other")
    given = [answer["label"] or "other" for answer in model.predict(rows)]
    wrong = [label for label, row in zip(given, rows, strict=True) if label != row["label"]]
    model.evaluate(rows, none_label="other", report=tmp_path / "a.html")
    page = read(tmp_path / "a.html")
    assert "giving no label counts as other." in page
    assert f"{len(wrong)} of 150 rows are wrong. All are listed." in page
    assert page.count("not answered") == wrong.count("other") > 0


def test_a_stored_threshold_of_0_is_said_to_answer_everything(classifier, evaluated, tmp_path):
    foretell.load(classifier).save(tmp_path / "run")
    with pytest.warns(UserWarning):
        assert foretell.calibrate(tmp_path / "run", traffic(100, 2), target=0.5)["threshold"] == 0
    _, terminal, page = evaluated(tmp_path / "run", traffic(20, 3))
    assert all("It is 0, so every text is answered." in shown for shown in (terminal, page))


def test_an_unsure_prediction_with_a_high_probability_gives_its_score(capsys):
    unsure = {"label": None, "probabilities": {"a": 0.927, "b": 0.073}}
    print_predictions([unsure | {"score": 0.4}, unsure | {"score": 0.927}], as_json=False)
    assert capsys.readouterr().out.splitlines() == [
        "(unsure)\t0.9270\t(its score, 0.4000, is below the threshold)",
        "(unsure)\t0.9270",
    ]


def of_kind(kind, count, seed=0):
    rows = records_for(kind if kind in ("regress", "choose") else "classify", count, seed)
    if kind == "several":  # the label "cat" is noise, which is missed more often than swapped
        return [
            row | {"label": [row["label"], *["cat"] * (index % 2)]}
            for index, row in enumerate(rows)
        ]
    if kind == "pairs":
        return [row | {"text_pair": "it slept"} for row in rows]
    if kind == "replies":
        return [{"prompt": row["text"], "completion": row["label"]} for row in rows]
    if kind in ("entities", "tag"):
        rows = records_for("tag", count, seed)
    if kind == "tag":
        names = {"O": "other", "B-colour": "colour"}
        return [row | {"labels": [names[tag] for tag in row["labels"]]} for row in rows]
    return rows


TASK_OF = {"several": "classify", "pairs": "classify", "entities": "tag", "replies": "lm"}


@pytest.mark.parametrize(
    ("kind", "sentence"),
    [
        ("classify", "reads a text and gives it one of 3 classes: blue, green and red."),
        ("pairs", "reads a pair of texts and gives it one of 3 classes: blue, green and red."),
        (
            "several",
            "reads a text and gives it none, one or several of 4 labels: blue, cat, green and red.",
        ),
        ("regress", "reads a text and predicts a number for it."),
        ("entities", "reads a text and marks the entities in it, of 1 type: colour."),
        ("tag", "reads a text and gives each word one of 2 tags: colour and other."),
        ("choose", "reads a question and picks one of its options."),
        ("lm", "predicts the next token of a text"),
        ("replies", "reads a prompt and writes a reply."),
    ],
)
def test_every_page_says_what_its_model_does(kind, sentence, evaluated, tmp_path):
    run, rows = tmp_path / "run", of_kind(kind, 20)
    foretell.train(TASK_OF.get(kind, kind), rows, steps=1, out=run, **SMALL)
    assert f"This model {sentence}" in read(run / "report.html")
    assert f"This model {sentence}" in evaluated(run, of_kind(kind, 9, seed=1))[2]
    if kind not in ("lm", "replies"):
        foretell.compare(of_kind(kind, 9, seed=1), run, run, report=tmp_path / "both.html")
        assert f"Each model {sentence}" in read(tmp_path / "both.html")


def test_a_regressor_is_held_against_the_median(command, evaluated, tmp_path):
    def baseline(rows):
        labels = [row["label"] for row in rows]
        predictions = DummyRegressor(strategy="median").fit(labels, labels).predict(labels)
        return mean_absolute_error(labels, predictions)

    rows = [{"text": prose(9, index), "label": index**2} for index in range(40)]
    train, valid = (write_jsonl(tmp_path / f"{index}.jsonl", rows[index::2]) for index in (0, 1))
    small = "--base", "scratch", "--layers", 1, "--width", 16, "--steps", 1
    run, expected = tmp_path / "run", baseline(rows[1::2])
    out = command("train", "regress", train, "--valid", valid, "--out", run, *small).out
    assert f"median baseline of {expected:.4f}" in " ".join(out.split())
    sentence = f"median label would have an error of {expected:.4g}, which is at least as good."
    result, terminal, page = evaluated(run, rows[1::2])
    assert result["median_baseline"] == pytest.approx(expected)
    assert f"median baseline {expected:.4f}" in terminal
    assert sentence in page and sentence in read(run / "report.html")


def test_the_commonest_mistake_of_several_labels_need_not_be_a_swap(evaluated, tmp_path):
    foretell.train("classify", of_kind("several", 40), steps=5, out=tmp_path / "run", **SMALL)
    rows, counts = of_kind("several", 30, seed=1), Counter()
    for row, answer in zip(rows, foretell.load(tmp_path / "run").predict(rows), strict=True):
        true, given = set(row["label"]), set(answer["labels"])
        counts.update([(label, "missed") for label in true - given])
        counts.update([(label, "extra") for label in given - true])
    result, terminal, page = evaluated(tmp_path / "run", rows)
    listed = result["commonest_mistakes"]
    assert {(row["label"], row["kind"]): row["count"] for row in listed} == counts
    label, kind, count = listed[0].values()
    assert count == max(counts.values())
    assert all(pair["count"] < count for pair in result["confused_pairs"])
    verb = "miss" if kind == "missed" else "wrongly give"
    assert f"Its commonest mistake is to {verb} {label} ({count} times)." in page
    assert f"The commonest mistakes: label mistake count {label} " in terminal


@pytest.fixture(scope="module")
def constant(tmp_path_factory):
    """Return a model of pairs that nearly always gives this one of three classes."""

    def train(label):
        run = tmp_path_factory.mktemp(label)
        rows = [row | {"label": label} for row in of_kind("pairs", 60)]
        train, valid = rows[9:] + of_kind("pairs", 3, seed=9), rows[:9]
        foretell.train("classify", train, valid=valid, steps=9, lr=0.01, out=run, **SMALL)
        return run

    return train


@pytest.mark.filterwarnings("ignore:.*(shortened|validation)")
def test_a_long_first_text_does_not_hide_the_second(constant, command, evaluated, tmp_path):
    rows = [
        {"text": prose(200, index), "text_pair": f"the {index * 'a '}black bird", "label": "blue"}
        for index in range(3)
    ]
    red, green = constant("red"), constant("green")
    result, terminal, page = evaluated(red, rows)
    assert all(mistake["text"].endswith("black bird") for mistake in result["mistakes"])
    compared = command(
        "compare", tmp_path / "rows.jsonl", red, green, "--report", tmp_path / "a.html"
    )
    for shown in terminal, page, compared.out, read(tmp_path / "a.html"):
        assert all(row["text_pair"] in shown for row in rows)


@pytest.mark.filterwarnings("ignore:.*validation")
def test_compare_lists_rows_that_went_from_one_wrong_answer_to_another(constant, command, tmp_path):
    rows = [row | {"label": "blue"} for row in of_kind("pairs", 4, seed=5)]
    rows.append({"text": "the tree", "text_pair": "it ran", "label": "green"})
    data, runs = write_jsonl(tmp_path / "rows.jsonl", rows), (constant("green"), constant("red"))
    (pair,) = foretell.compare(data, *runs, report=tmp_path / "a.html")["differences"]
    assert [len(pair[kind]) for kind in ("broken", "mended", "still_wrong")] == [1, 0, 4]
    assert {row["label"]: row["still_wrong"] for row in pair["classes"]} == {
        "green": 4,
        "red": 4,
        "blue": 0,
    }
    page, terminal = read(tmp_path / "a.html"), command("compare", data, *runs).out
    assert "4 rows went from one wrong answer to another" in page and "green (5)" in page
    assert all(f"still wrong rows.jsonl line {line} " in page for line in (1, 2, 3, 4))
    assert "still wrong, in another way: 4." in terminal and "\nrows.jsonl line 1: " in terminal


def test_a_row_is_named_without_the_folder_that_all_share(classifier, evaluated, tmp_path):
    result, terminal, page = evaluated(classifier, traffic(40, 4))
    assert result["mistakes"][0]["where"].startswith(str(tmp_path / "rows.jsonl"))
    assert terminal.count("rows.jsonl line") == 5 and str(tmp_path) not in terminal
    assert page.count("rows.jsonl line") > 5 and f"{tmp_path}/rows.jsonl line" not in page
    assert shared_folder(["data/2024/a.csv line 7", "data/2025/a.csv line 7"]) == "data/"
    assert shared_folder(["Record 1", "Record 12"]) == shared_folder([]) == ""


def test_figures_are_given_once_when_a_row_was_learned(classifier, evaluated):
    rows = [{"text": prose(12, index) + " red", "label": COLOURS[index % 2]} for index in range(20)]
    result, terminal, page = evaluated(classifier, rows + traffic(200, 1)[:1])
    assert result["learned_rows"] == 1
    assert terminal.count("macro f1") == 1 and page.count("examples") == 1
    assert f"examples 20 loss {result['unseen']['loss']:.4f}" in terminal
    assert f"all 21 rows, on which the accuracy is {result['accuracy']:.4f}." in terminal
    assert f"all 21 rows, on which the accuracy is {result['accuracy']:.1%}." in page


@pytest.mark.parametrize(
    ("trained", "calibrated", "complete", "said"),
    [
        (0, 0, False, "It is not known whether the model has seen these rows."),
        (0, 3, False, "has seen at least 3 of these 9 rows. It is not known whether the model"),
        (0, 3, True, "The model was calibrated on 3 of these 9 rows."),
        (1, 2, True, "had learned from, or was calibrated on, 3 of these 9 rows."),
    ],
)
def test_rows_that_may_have_been_seen_are_never_called_new(
    trained, calibrated, complete, said, capsys, tmp_path
):
    rest = {"examples": 6, "accuracy": 0.5}
    seen = {"trained": trained, "calibrated": calibrated, "complete": complete}
    result = {"examples": 9, "accuracy": 0.75, "learned_rows": 3, "unseen": rest, "seen": seen}
    if not complete:
        seen |= {"rest": rest} if calibrated else {}
        result = {"examples": 9, "accuracy": 0.75, "learned_rows": None, "seen": seen}
    print_result(result, as_json=False)
    write_evaluation(tmp_path / "a.html", result, title="A classifier", data="a.csv")
    terminal, page = " ".join(capsys.readouterr().out.split()), read(tmp_path / "a.html")
    for shown in terminal, page:
        assert said in shown and "not learned" not in shown and "unseen" not in shown
        assert f"examples {6 if calibrated else 9} accuracy" in shown


@pytest.mark.parametrize("kind", ["classify", "several", "regress", "entities", "tag"])
def test_a_students_report_sets_it_beside_its_teacher(
    kind, classifier, command, monkeypatch, tmp_path
):
    monkeypatch.setattr(recipe, "_MIN_TEXTS", 100)
    teacher, run = classifier, tmp_path / "student"
    if kind != "classify":
        budget = {"base": BERT, "steps": 25, "lr": 3e-3, "freeze": 0, "out": tmp_path / "teacher"}
        foretell.train(TASK_OF.get(kind, kind), of_kind(kind, 60), **budget)
        teacher = budget["out"]
    if kind == "classify":
        unlabelled = write_jsonl(tmp_path / "pool.jsonl", [{"text": text} for text in UNLABELLED])
        given = "--unlabelled", unlabelled, "--base", BERT, "--steps", 1, "--out", run
        assert f"student of {teacher} from" in " ".join(
            command("distill", teacher, *given).out.split()
        )
    else:
        foretell.distill(teacher, unlabelled=UNLABELLED, base=BERT, steps=1, out=run)
    student, page = foretell.load(run), read(run / "report.html")
    summary = student.summary
    assert f"learned to answer as its teacher {teacher} does." in page
    assert ("blue, green and red" in page) == (kind == "classify")
    for ratio, more, less in (
        (summary["teacher"]["megabytes"] / summary["student"]["megabytes"], "smaller", "larger"),
        (
            np.divide(*(summary[role]["texts_per_second"] for role in ("student", "teacher"))),
            "faster",
            "slower",
        ),
    ):
        assert f"{max(ratio, 1 / ratio):,.1f} times {more if ratio >= 1 else less}" in page

    key = {"classify": "label", "regress": "value"}.get(kind, "labels")
    learned = student._checkpoint.learned
    held_out = [text for text in UNLABELLED if fingerprint(text, PSEUDO_LABELLED) not in learned]
    sides = (model.predict(held_out) for model in (student, foretell.load(teacher)))
    differing = [text for text, a, b in zip(held_out, *sides, strict=True) if a[key] != b[key]]
    listed = page.partition("Disagreements")[2].partition("Curves")[0]
    assert differing and "teacher student" in listed
    assert listed.count(" line " if kind == "classify" else "Record ") == len(differing)
    if kind != "regress":
        assert f"differ on {len(differing)} of {len(held_out)} texts." in listed
    if kind not in ("entities", "tag"):  # whose texts are broken up by marks
        assert all(text in listed for text in differing)
    assert not any(text in json.dumps(summary) for text in differing)


@pytest.mark.parametrize("flag", ["--unlabelled", "--classes=a.csv"])
def test_a_flag_of_another_task_is_not_taken_for_a_misspelling(command, flag):
    outcome = command("train", "choose", "a.csv", flag, "b.txt")
    assert outcome.status == 2 and "applies only to classify" in outcome.err
    assert "Did you mean" not in outcome.err
    assert "Did you mean --epochs" in command("train", "choose", "a.csv", "--epoch", 1).err


def test_unlabelled_text_for_multiple_choice_is_refused_alike_in_python(command):
    refusal = "applies only to classify, regress, tag, not to choose. Leave it out."
    with pytest.raises(foretell.InputError, match=refusal):
        foretell.train("choose", "a.csv", unlabelled="b.txt")
    error = command("train", "choose", "a.csv", "--unlabelled", "b.txt").err
    assert f"--unlabelled {refusal}" in error and "--skip" not in error


def test_printing_a_result_needs_neither_pytorch_nor_matplotlib():
    script = """
import sys
sys.modules["torch"] = sys.modules["matplotlib"] = None
from foretell.cli.printing import print_result
print_result({"examples": 2, "accuracy": 0.5}, as_json=False)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "examples  2\naccuracy  0.5000\n", done.stderr
