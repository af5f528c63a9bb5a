"""What the commands print for people."""

import json
import shlex

import pytest
from conftest import TASKS, records_for, write_jsonl
from rich.cells import cell_len
from test_report import NO_LABELS, PILES, checkpoint, classified

from foretell.cli.printing import print_comparison, print_predictions, print_result, print_training


@pytest.fixture
def printed(capsys):
    def call(function, *arguments, **keywords):
        function(*arguments, as_json=False, **keywords)
        return capsys.readouterr().out

    return call


@pytest.mark.parametrize("name", ["a_long_name_" * 12, "分类" * 40, "\x1b[2J"])
def test_training_ends_with_a_screenful(printed, name):
    valid = classified([f"{index}{name}" for index in range(77)]) | {"majority_baseline": 0.1}
    summary = checkpoint("classify", valid).summary | {
        "validation": "Measured by cross-validation. " * 6,
        "valid_of": {"weights": "probe", "rows": "folds"},
        "rows_used": 202,
        "data_changes": {"rows_left_out": 3, "texts_shortened": 1200},
    }
    out = printed(print_training, summary, "classify", "my runs/a")
    lines = out.splitlines()
    assert len(lines) <= 24 and max(map(cell_len, lines)) <= 100 and "\x1b" not in out
    assert lines[0] == (
        "The estimated accuracy is 0.8750 (95%: 0.8012 to 0.9234), "
        "against a majority baseline of 0.1000."
    )
    assert lines[1].startswith("Measured by") and "macro" not in out
    assert "Weakest first, 5 of 77:" in lines and "\n76" in out
    assert "Trained a classifier from scratch on 202 of 1,200 examples: 300 steps in 12 s." in lines
    assert "Changes to the data: rows left out (3), texts shortened (1,200)." in lines
    assert lines[-3] == "  foretell eval 'my runs/a' TEST_DATA"
    assert lines[-1] == "  foretell calibrate 'my runs/a' DATA --target 0.95"


@pytest.mark.parametrize("task", [*TASKS, "replies"])
def test_the_next_commands_work(command, tmp_path, task):
    records = records_for(task, 20)
    if task == "replies":
        records = [{"prompt": row["text"], "completion": row["label"]} for row in records]
    data, run = write_jsonl(tmp_path / "a.jsonl", records), tmp_path / "my run"
    small = "--base", "scratch", "--layers", 1, "--width", 16, "--steps", 1
    out = command("train", task.replace("replies", "lm"), data, "--out", run, *small).out
    assert out.startswith("The ") and len(out.splitlines()) <= 22
    assert ("--reply" in out) == (task == "replies")
    assert ("foretell calibrate" in out) == (task == "classify")
    for line in out.partition("Next, ")[2].splitlines()[1:3]:
        arguments = [data if word.endswith("_DATA") else word for word in shlex.split(line)[1:]]
        assert command(*arguments, *["--max-tokens", 2] * ("generate" in line)).status == 0


def test_a_run_with_no_figures_and_one_as_json(printed, capsys):
    summary = checkpoint("lm", {}).summary | {"valid": {}, "validation": "Nothing was held out."}
    assert printed(print_training, summary, "lm", "run").startswith("Nothing was held out.\n\nTra")
    print_training(summary, "lm", "run", True)
    assert json.loads(capsys.readouterr().out) == summary


@pytest.mark.parametrize(("pile", "said"), PILES)
def test_a_run_with_no_labelled_rows(printed, pile, said):
    summary = checkpoint("classify", {}).summary | NO_LABELS | {"unlabelled": pile}
    out = " ".join(printed(print_training, summary, "classify", "run").split())
    assert out.startswith("The model had no labelled rows, so its accuracy is unknown. Trained")
    assert said in out and "label a few rows and test it" in out and "0 examples" not in out


@pytest.mark.parametrize(("columns", "fits"), [(80, False), (200, True)])
def test_eval_prints_a_matrix_only_if_it_fits(printed, monkeypatch, columns, fits):
    monkeypatch.setenv("COLUMNS", str(columns))
    out = printed(print_result, classified([f"a_class_name_{index}" for index in range(8)]))
    assert ("true \\ predicted" in out) == fits != ("--report draws it" in out)
    assert max(map(len, out.splitlines())) <= columns


def test_groups_keep_their_intervals_and_fit(printed, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    names = "pearson", "spearman", "rmse", "mae"
    metrics = dict.fromkeys(names, 0.5) | {f"{name}_interval": [0.25, 1] for name in names}
    groups = {"a": metrics, "b": metrics | {"mae_interval": None}}
    out = printed(print_result, {"examples": 2, "group_by": "team", "groups": groups})
    assert out.count("0.5000 (95%: 0.2500 to 1.0000)") == 7 and "interval" not in out
    assert max(map(len, out.splitlines())) <= 80 and out.count("\nteam ") == 2


def test_eval_leads_with_the_rows_that_were_not_learned(printed):
    result = {"examples": 9, "accuracy": 1.0, "learned_rows": 7}
    out = printed(print_result, result | {"unseen": {"examples": 2, "accuracy": 0.5}})
    assert out == (
        "The model had learned from 7 of these 9 rows.\n\n"
        "On the other rows:\nexamples  2\naccuracy  0.5000\n\n"
        "Everything below is of all 9 rows, on which the accuracy is 1.0000.\n"
    )
    assert "No other row is left" in printed(print_result, result | {"unseen": {"examples": 0}})
    assert printed(print_result, result | {"learned_rows": 0}) == "examples  9\naccuracy  1.0000\n"


@pytest.mark.parametrize("left", [0, 1])
def test_a_comparison_on_too_few_unseen_rows(printed, left):
    unseen = {"examples": left} | ({"mae": 0.75, "mae_interval": None} if left else {})
    model = {"mae": 0.5, "mae_interval": [0.25, 0.6], "unseen": unseen}
    costs = {"parameters": 1, "megabytes": 90.4, "examples_per_second": 2.5}
    difference = {"model": "b", "baseline": "a", "difference": 0.0 if left else None}
    result = {"metric": "mae", "examples": 9, "learned_rows": 9 - left, "unseen_examples": left}
    result["models"] = [{"model": name} | model | costs for name in "ab"]
    result["differences"] = [difference | {"interval": None, "better": None}]
    out = printed(print_comparison, result)
    assert "0.5000 (95%: 0.2500 to 0.6000)" in out and f"from {9 - left} of these 9 rows" in out
    assert ("b      0.7500" in out) == bool(left) and out.endswith("undefined     cannot tell\n")


def tagged(words, tags, *entities):
    found = [{"text": text, "label": label} for text, label in entities]
    return {"tokens": words.split(), "labels": tags.split(), "entities": found}


@pytest.mark.parametrize(
    ("prediction", "line"),
    [
        (
            tagged("May saw May Lee", "O O B-P I-P", ("May  Lee", "P")),
            "May saw [May Lee](P)",
        ),
        (
            tagged("(Ann), a Rome Rome", "P-S O O L-S", ("Ann", "P"), ("Rome", "L")),
            "([Ann](P)), a Rome [Rome](L)",
        ),
        (tagged("在 北 京", "O B-L I-L", ("北京", "L")), "在[北京](L)"),
        (tagged("no one\x1b", "O O"), "no one\\x1b"),
        ({"tokens": ["the", "cat"], "labels": ["DET", None]}, "the/DET cat/(unsure)"),
        ({"tokens": ["a", "a"], "labels": ["0", "1"]}, "0 1"),
        ({"labels": ["a", "b"], "probabilities": {}}, "a, b"),
        ({"labels": [], "probabilities": {}}, ""),
        ({"value": 2.5, "shortened": True}, "2.5\t(shortened)"),
        (
            {"label": "a", "probabilities": {"a": 0.5}, "unknown": True},
            "a\t0.5000\t(no word is known to the model)",
        ),
    ],
)
def test_a_prediction_is_one_line(printed, prediction, line):
    assert printed(print_predictions, [prediction]) == line + "\n"
