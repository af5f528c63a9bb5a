"""No flag is silently ignored: each changes the result, or is refused by name."""

import inspect
import re
import string
from itertools import count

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
VALUES = {
    **dict.fromkeys("text_column context_column choice_column label_column".split(), ["absent"]),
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
    return {name: it for name, it in SMALL.items() if name in TRAIN[task].options}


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
        blocks = {name: it for name, it in weights.items() if name.startswith("blocks.")}
        if task == "tag":  # it would find no entity, since those are rare
            weights["head.bias"] = torch.zeros_like(weights["head.bias"])
        torch.manual_seed(0)
        path.write_bytes(
            save(weights | {name: torch.randn_like(blocks[name]) / 4 for name in blocks})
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
    options = {it.name for it in parameters if it.kind == it.KEYWORD_ONLY} - {*HOW}
    # The data has no gap and no decimal mark, and a prediction is JSON already.
    options -= {"skip_unlabelled", "decimal"} & TRAIN[task].options.keys()
    options -= {"train": {"json", "out"}, "predict": {"json"}}.get(name, set())
    for option in sorted(options):
        value = OTHER_VALUES.get((name.split()[0], task, option), VALUES[option])
        try:
            if outcome(**{option: value}) == plain:
                faults[option] = "ignored"
        except InputError as error:
            if not names_it(str(error), option, value):
                faults[option] = str(error)
    assert not faults


@pytest.mark.parametrize("task", TASKS)
def test_a_foreign_flag_is_a_parse_error_and_a_foreign_keyword_is_refused(command, task):
    foreign = AnyTrain.options.keys() - TRAIN[task].options.keys()
    assert ("lines" in foreign) == (task != "lm") and ("decimal" in foreign) == (task != "regress")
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
    page = command("train", "classify", "--help").out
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
