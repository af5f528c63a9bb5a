"""No flag is silently ignored: each changes the result, or is refused by name."""

import csv
import inspect
import json
import re
import string
from collections import Counter
from itertools import count

import numpy as np
import openpyxl
import pytest
import torch
from conftest import TASKS, prose, records_for, write_jsonl
from safetensors.torch import load, save

import foretell
from foretell.checks import flag
from foretell.cli import commands
from foretell.errors import InputError
from foretell.options.tasks import TRAIN, AnyTrain
from foretell.progress import shown, worded_by

# Each differs from the default and from what the data implies. A new flag needs a value here.
# Some are only refused here, such as those that name a file. Further tests show their effect.
VALUES = {
    **dict.fromkeys("text_column context_column choice_column label_column".split(), ["absent"]),
    **{"feature_column": ["absent"], "weight_column": "absent"},
    **dict.fromkeys("multi_label skip_unlabelled no_header unfreeze lines json".split(), True),
    **dict.fromkeys("trailing_space split_punctuation reply".split(), True),
    **{"system": "a", "stop": list(string.printable)},
    **dict.fromkeys("steps batch_size seed heads freeze lora samples top_k".split(), 2),
    **dict.fromkeys("lr dropout weight_decay lm_weight layer_decay top_p".split(), 0.321),
    **dict.fromkeys("depth label_base lm_epochs layer head stride".split(), 1),
    **{"pair_column": "absent", "label_separator": "e", "label_kind": "letter", "decimal": "comma"},
    **{"delimiter": ";", "encoding": "utf-16", "sheet": "2", "prompt": "So", "max_tokens": 5},
    **{"label_words": "red=a,green=b,blue=c", "long": "tail", "pair_order": "both", "time": "9s"},
    **{"epochs": 3, "recipe": "ulmfit", "preset": "llama", "tokenizer": "bpe", "vocab_size": 260},
    **{"layers": 3, "width": 48, "attention": "bidirectional", "context": 12, "window": 12},
    **{"class_weights": "balanced", "temperature": 0, "by": "token", "context_text": "a "},
    **dict.fromkeys(["base", "valid", "unlabelled", "classes"], "./absent"),
    **{"task": "tag", "text": ["a"], "out": "./absent.xyz", "schedule": "slanted", "pair": "a"},
    **{"group_by": "absent", "report": "./absent.xyz", "threshold": 1, "explain": True},
    **{"none_label": "red", "rename": ["red=green"], "where": ["absent=1"]},
    **{"grain": "characters"},
}
OTHER_VALUES = {
    ("train", "classify", "tokenizer"): "char",
    ("train", "regress", "tokenizer"): "char",
    ("train", "choose", "recipe"): "gpt1",
    ("train", "tag", "attention"): "causal",
    ("evaluate", "tag", "task"): "regress",
    ("predict", "tag", "task"): "regress",
    ("score", "lm", "text"): "a",
    ("generate", "lm", "max_tokens"): 0,
}
# These change how the work is done and not its result, whatever the task. Other tests have them.
HOW = "device precision threads compile micro_batch_tokens save_every resume overwrite".split()
SMALL = {"base": "scratch", "layers": 2, "width": 16, "max_tokens": 6}
CASES = [
    *(("train", task) for task in TASKS),
    *(("evaluate", task) for task in TASKS),
    *(("predict", task) for task in TASKS[1:]),
    *((name, "lm") for name in ("score", "score --text", "generate", "attention")),
]


def small(task):
    return {name: value for name, value in SMALL.items() if name in TRAIN[task].options}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flags")
    for task in TASKS:
        records = [{"text": prose(5, seed)} for seed in range(24)]
        records = records if task == "lm" else records_for(task, 12)
        data = write_jsonl(folder / f"{task}.jsonl", records)
        foretell.train(task, data, out=folder / task, steps=3, **small(task))
        # So young a model hardly reads its text, and then no flag would change its answer.
        weights = load((path := folder / task / "model.safetensors").read_bytes())
        blocks = {name: weight for name, weight in weights.items() if name.startswith("blocks.")}
        if task == "tag":  # it would find no entity, since those are rare
            weights["head.bias"] = torch.zeros_like(weights["head.bias"])
        torch.manual_seed(0)
        path.write_bytes(
            save(weights | {name: torch.randn_like(blocks[name]) / 4 for name in sorted(blocks)})
        )
    return folder


def describe_instead_of_training(prepare, *_):
    job = prepare(None)
    task, stages = job.task, job.stages
    print(job.checksums, task.settings(), task.transformer.config, task.backbone.depth)
    print([stage.plan for stage in stages], task.head.state_dict())
    print(getattr(getattr(task, "target", None), "weights", None))
    raise InterruptedError


def names_it(message, option, value):
    """A refusal must hold the flag, or the column or path that was given to it."""
    named = "--context" if option == "window" else flag(option)
    return (
        re.search(rf"{named}(?![\w-])", message) or "absent" in str(value) and "absent" in message
    )


@pytest.mark.parametrize(("name", "task"), CASES)
def test_no_flag_is_silently_ignored(files, name, task, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr("foretell.api.training.train_run", describe_instead_of_training)
    function, numbers = getattr(commands, name.split()[0]), count()
    function = function[task].default_command if name == "train" else function
    model, data = str(files / task), files / f"{task}.jsonl"
    arguments, usual = {
        "train": (([data],), small(task) | {"out": tmp_path}),
        "score --text": ((model,), {"text": prose(5)}),
        "generate": ((model, "the"), {"seed": 0, "max_tokens": 20}),
        "attention": ((model, "the cat"), {}),
        "predict": ((model, data), {"json": True}),
    }.get(name, ((model, data), {}))

    def outcome(**flags):
        if name == "attention":
            flags = {"out": (picture := tmp_path / f"{next(numbers)}.html")} | flags
        capsys.readouterr()
        try:
            with shown(), worded_by(str):  # as `main` runs a command
                function(*arguments, **usual | flags)
        except InterruptedError:
            pass
        return picture.read_bytes() if name == "attention" else capsys.readouterr().out

    plain, faults = outcome(), {}
    parameters = inspect.signature(function).parameters.values()
    options = {
        parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY
    } - {*HOW}
    # The data has no gap and no decimal mark, and a prediction is JSON already.
    options -= {"skip_unlabelled", "decimal"} & TRAIN[task].options.keys()
    options -= {"train": {"json", "out", "help_all"}, "predict": {"json"}}.get(name, set())
    for option in sorted(options):
        value = OTHER_VALUES.get((name.split()[0], task, option), VALUES[option])
        try:
            if outcome(**{option: value}) == plain:
                faults[option] = "ignored"
        except InputError as error:
            if not names_it(str(error), option, value):
                faults[option] = str(error)
    assert not faults


@pytest.mark.parametrize(
    ("task", "option", "value"),
    [
        *(("classify", option, VALUES[option]) for option in ("lora", "layer_decay", "unfreeze")),
        *(("classify", option, VALUES[option]) for option in ("prompt", "label_words")),
        ("classify", "freeze", 1),
        ("regress", "pair_order", "fixed"),
        ("tag", "grain", "characters"),
    ],
)
def test_a_flag_that_needs_a_base_or_other_data_changes_the_run(
    published, task, option, value, capsys, monkeypatch
):
    monkeypatch.setattr("foretell.api.training.train_run", describe_instead_of_training)
    texts = records_for("classify", 12)
    records = {
        "classify": texts,
        "regress": [row | {"text_pair": "the cat"} for row in records_for("regress", 12)],
        "tag": [{"text": "red " + row["text"], "spans": [[0, 3, "colour"]]} for row in texts],
    }[task]

    def described(**flags):
        with pytest.raises(InterruptedError):
            foretell.train(task, records, base=published["llama"].folder, **flags)
        return capsys.readouterr().out

    assert described() == described() != described(**{option: value})


def test_the_label_of_a_question_is_read_as_the_flags_say(files):
    model = foretell.load(files / "choose")
    questions = [row | {"choices": ["red", "cat", "1"]} for row in records_for("choose", 6)]

    def loss(label, **flags):
        return model.evaluate([row | {"label": label} for row in questions], **flags)["loss"]

    first, second, third = map(loss, "ABC")
    assert min(np.diff(sorted([first, second, third]))) > 1e-5  # more than rounding
    assert loss("1", label_kind="index", label_base=1) == first
    assert loss("1", label_kind="index", label_base=0) == second
    assert loss("1", label_kind="text") == third


def test_a_language_model_takes_a_task_a_system_message_and_a_head(published, command, files):
    base = published["llama"].folder
    zero_shot = command("eval", base, files / "choose.jsonl", "--task", "choose", "--json").json
    assert zero_shot["examples"] == 12 and "accuracy_normalised" in zero_shot

    reply = "generate", base, "the", "--reply", "--seed", 0, "--max-tokens", 8, "--json"
    assert command(*reply, "--system", "red cat").json != command(*reply).json

    command("attention", base, "the cat", "--head", 1, "--out", out := files / "head.npz")
    assert np.load(out)["heads"].tolist() == [1]


def write_rows(path, rows, encoding="utf-8", **dialect):
    with open(path, "w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def odd_files(folder, rows):
    """Yield a flag or two, and a file that holds these rows only if it is read with them."""
    header = ["text", "label"]
    decoys = [["not this", rows[0][1]]] * len(rows)
    wide = [[*decoy, *row] for decoy, row in zip(decoys, rows, strict=True)]
    yield (
        ["--text-column", "words", "--label-column", "truth"],
        write_rows(folder / "columns.csv", [[*header, "words", "truth"], *wide]),
    )
    yield (
        ["--no-header", "--text-column", 3, "--label-column", 4],
        write_rows(folder / "bare.csv", wide),
    )
    yield ["--delimiter", "@"], write_rows(folder / "at.csv", [header, *rows], delimiter="@")
    noted = [[*header, "note"], *([*row, "café"] for row in rows)]
    yield ["--encoding", "cp1252"], write_rows(folder / "old.csv", noted, "cp1252")
    mixed = noted + [[*decoy, "tea"] for decoy in decoys]
    yield ["--where", "note=café"], write_rows(folder / "mixed.csv", mixed)
    yield ["--skip-unlabelled"], write_rows(folder / "gap.csv", [header, *rows, ["the cat", ""]])
    book = openpyxl.Workbook()
    for sheet, content in (book.active, decoys), (book.create_sheet(), rows):
        for row in header, *content:
            sheet.append(row)
    book.save(folder / "book.xlsx")
    yield ["--sheet", 2], folder / "book.xlsx"


@pytest.mark.parametrize("task", ["classify", "regress"])
def test_a_flag_for_reading_gives_the_plain_files_result(files, command, task, tmp_path):
    def measured(path, *flags):
        result = command("eval", files / task, path, "--json", *flags)
        return result.err if result.status else [result.json["examples"], result.json["loss"]]

    rows = [[record["text"], record["label"]] for record in records_for(task, 12)]
    plain = measured(files / f"{task}.jsonl")
    assert plain[0] == 12
    for flags, path in odd_files(tmp_path, rows):
        assert measured(path, *flags) == pytest.approx(plain), flags
        assert measured(path) != pytest.approx(plain), flags
    if task == "regress":
        thousands = [["text", "label"], *([text, f"{label:,}"] for text, label in rows)]
        path = write_rows(tmp_path / "thousands.csv", thousands)
        assert measured(path, "--decimal", "point") == pytest.approx(plain)
        assert measured(path, "--decimal", "comma")[1] > 10 * plain[1]


def test_the_columns_of_a_question_can_be_named(files, command, tmp_path):
    renamed = [
        {"story": "not this", "start": row["context"], "ends": row["choices"], "key": row["label"]}
        for row in records_for("choose", 12)
    ]
    flags = "--context-column", "start", "--choice-column", "ends", "--label-column", "key"
    path = write_jsonl(tmp_path / "renamed.jsonl", renamed)
    plain = command("eval", files / "choose", files / "choose.jsonl", "--json").json
    named = command("eval", files / "choose", path, "--json", *flags).json
    assert named["loss"] == pytest.approx(plain["loss"])


def test_flags_that_name_an_output_or_a_group_give_one(files, command, tmp_path):
    model, data = files / "classify", files / "classify.jsonl"
    flags = "--group-by", "label", "--report", tmp_path / "page.html", "--json"
    groups = command("eval", model, data, *flags).json["groups"]
    counts = Counter(record["label"] for record in records_for("classify", 12))
    assert {name: group["examples"] for name, group in groups.items()} == counts
    assert "Confusion matrix" in (tmp_path / "page.html").read_text("utf-8")

    command("predict", model, data, "--out", tmp_path / "out.jsonl")
    written = map(json.loads, (tmp_path / "out.jsonl").read_text("utf-8").splitlines())
    printed = command("predict", model, data, "--json").json
    assert [row["predicted_label"] for row in written] == [row["label"] for row in printed]


def test_flags_that_name_an_input_reach_training(files, command, encoders, tmp_path):
    valid = write_jsonl(tmp_path / "valid.jsonl", records_for("classify", 5, seed=1))
    texts = [{"text": prose(6, seed)} for seed in range(7)]
    (classes := tmp_path / "classes.txt").write_text("red\ngreen\nblue\npink\n", "utf-8")
    summary = command(
        *("train", "classify", files / "classify.jsonl", "--out", tmp_path / "run", "--json"),
        *("--base", encoders["bert"].folder, "--valid", valid, "--classes", classes),
        *("--unlabelled", write_jsonl(tmp_path / "texts.jsonl", texts)),
    ).json
    assert summary["settings"]["base"] == str(encoders["bert"].folder)
    assert summary["valid"]["examples"] == 5 and summary["unlabelled"]["read"] == 7
    assert "pink" in summary["labels"]


def test_a_pair_column_is_the_second_text(command, tmp_path):
    pairs = [record | {"reply": "the cat"} for record in records_for("classify", 12)]
    data, sizes = write_jsonl(tmp_path / "pairs.jsonl", pairs), ("--layers", 1, "--width", 16)
    flags = "--pair-column", "reply", "--base", "scratch", "--steps", 1, *sizes
    assert command("train", "classify", data, "--out", tmp_path / "run", *flags).status == 0
    mistakes = command("eval", tmp_path / "run", data, "--json").json["mistakes"]
    assert {mistake["parts"][1] for mistake in mistakes} == {"the cat"}
    view = "attention", tmp_path / "run", "red", "--pair", "blue", "--out", tmp_path / "pair.npz"
    assert command(*view).status == 0
    assert "blue" in "".join(np.load(tmp_path / "pair.npz")["tokens"])


@pytest.mark.parametrize("task", TASKS)
def test_a_foreign_flag_is_a_parse_error_and_a_foreign_keyword_is_refused(command, task):
    foreign = AnyTrain.options.keys() - TRAIN[task].options.keys()
    assert ("lines" in foreign) == (task != "lm")
    assert ("decimal" in foreign) == (task not in ("classify", "regress"))
    for option in foreign:
        with pytest.raises(InputError, match=option.replace("_", ".") + ".* applies only to"):
            foretell.train(task, "absent.csv", **{option: VALUES[option]})
    result = command("train", task, "absent.csv", flag(min(foreign)), "1")
    assert result.status == 2 and "Unknown option" in result.err
    assert flag(min(foreign)) in result.err


@pytest.mark.parametrize(
    ("task", "option", "value", "takers"),
    [
        ("classify", "recipe", "gpt1", "choose"),
        ("choose", "recipe", "ulmfit", "classify, regress"),
        ("classify", "label_kind", "letter", "choose"),
    ],
)
def test_a_foreign_value_is_refused(command, task, option, value, takers):
    refusal = f"applies only to {takers}, not to {task}"
    with pytest.raises(InputError, match=f'{option}="{value}" {refusal}'):
        foretell.train(task, "absent.csv", **{option: value})
    result = command("train", task, "absent.csv", flag(option), value)
    assert result.status == 2 and flag(option) in result.err and value in result.err


def test_a_tasks_help_has_an_example_and_its_own_flags_with_the_common_ones_first(command):
    page = command("train", "classify", "--help-all").out
    assert "foretell train classify reviews.csv" in page
    assert page.index("--base") < page.index("--label-column") < page.index("--lr")
    assert "--choice-column" not in page and "--lines" not in page and "gpt1" not in page


@pytest.mark.parametrize("name", ["predict", "suggest", "score"])
def test_a_command_that_reads_no_labels_has_no_flag_for_them(command, name):
    result = command(name, "no/such", "a.csv", "--label-column", "a")
    assert result.status == 2 and "Unknown option" in result.err and "--label-column" in result.err


def test_zero_counts_as_given(files, command):
    result = command("eval", files / "classify", files / "classify.jsonl", "--label-base", 0)
    assert result.status == 2 and "--label-base applies only to choose" in result.err
