"""No flag is silently ignored: each changes the result, is refused, or is named in a warning."""

import inspect
import string
from dataclasses import fields, is_dataclass
from itertools import count

import pytest
import torch
from conftest import TASKS, prose, records_for, write_jsonl
from safetensors.torch import load, save

import foretell
from foretell.checks import flag
from foretell.cli import commands
from foretell.errors import InputError
from foretell.progress import shown
from foretell.tasks import spec_of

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
    **{"epochs": 3, "recipe": "gpt1", "preset": "llama", "tokenizer": "bpe", "vocab_size": 260},
    **{
        "layers": 3,
        "width": 48,
        "attention": "bidirectional",
        "context": 12,
        "schedule": "slanted",
    },
    **{"class_weights": "balanced", "temperature": 0, "by": "token", "context_text": "a "},
    **dict.fromkeys(["base", "valid", "unlabelled"], "./absent"),
    **{"task": "choose", "text": ["a"], "out": "./absent.xyz"},
    **{"group_by": "absent", "report": "./absent.xyz", "threshold": 1, "explain": True},
    "pair": "a",
}
OTHER_VALUES = {
    ("train", "classify", "tokenizer"): "char",
    ("train", "regress", "tokenizer"): "char",
    ("evaluate", "choose", "task"): "classify",
    ("predict", "choose", "task"): "classify",
    ("score", "lm", "text"): "a",
    ("generate", "lm", "max_tokens"): 0,
}
# These change how the work is done and not its result, whatever the task. Other tests have them.
HOW = "device precision compile micro_batch_tokens save_every resume overwrite".split()
SMALL = {"base": "scratch", "layers": 2, "width": 16, "max_tokens": 6}
CASES = [
    *(("train", task) for task in TASKS),
    *(("evaluate", task) for task in TASKS),
    *(("predict", task) for task in TASKS[1:]),
    *((name, "lm") for name in ("score", "score --text", "generate", "attention")),
]


def small(task):
    return {name: it for name, it in SMALL.items() if name != "max_tokens" or task in TASKS[2:4]}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flags")
    for task in TASKS:
        records = [{"text": prose(5, seed)} for seed in range(24)]
        records = records if task == "lm" else records_for(task, 12)
        data = write_jsonl(folder / f"{task}.jsonl", records)
        options = small(task) | {"steps": 3}
        foretell.train(task, data, out=folder / task, **options)
        # So young a model hardly reads its text, and then no flag would change its answer.
        weights = load((path := folder / task / "model.safetensors").read_bytes())
        blocks = {name: it for name, it in weights.items() if name.startswith("blocks.")}
        torch.manual_seed(0)
        path.write_bytes(
            save(weights | {name: torch.randn_like(blocks[name]) / 4 for name in blocks})
        )
    return folder


def groups_of(function):
    """Return, for each flag, the parameter whose dataclass holds it, or None."""
    groups = {}
    for name, it in inspect.signature(function).parameters.items():
        if is_dataclass(it.default):
            groups |= dict.fromkeys((field.name for field in fields(it.default)), it)
        elif it.kind == it.KEYWORD_ONLY:
            groups[name] = None
    return groups


def call(function, arguments, flags):
    groups, keywords = groups_of(function), {}
    for name, value in flags.items():
        if group := groups[name]:
            given = {it: flags[it] for it in flags if groups[it] is group}
            name, value = group.name, type(group.default)(**given)
        keywords[name] = value
    function(*arguments, **keywords)


def describe_instead_of_training(prepare, *_):
    job = prepare(None)
    task, stages = job.task, job.stages
    print(job.checksums, task.settings(), task.transformer.config, task.backbone.depth)
    print([stage.plan for stage in stages], task.head.state_dict(), job.choices)
    print(getattr(getattr(task, "target", None), "weights", None))
    raise InterruptedError


@pytest.mark.parametrize(("name", "task"), CASES)
def test_no_flag_is_silently_ignored(files, name, task, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr("foretell.api.training.train_run", describe_instead_of_training)
    function, numbers = getattr(commands, name.split()[0]), count()
    model, data = str(files / task), files / f"{task}.jsonl"
    arguments, usual = {
        "train": ((task, data), small(task) | {"out": tmp_path}),
        "score --text": ((model,), {"text": prose(5)}),
        "generate": ((model, "the"), {"seed": 0, "max_tokens": 20}),
        "attention": ((model, "the cat"), {}),
        "predict": ((model, data), {"json": True}),
    }.get(name, ((model, data), {}))

    def outcome(**flags):
        if name == "attention":
            flags = {"out": (picture := tmp_path / f"{next(numbers)}.html")} | flags
        try:
            with shown():
                call(function, arguments, usual | flags)
        except InterruptedError:
            pass
        except InputError:
            return "refused", capsys.readouterr().err
        out, err = capsys.readouterr()
        return picture.read_bytes() if name == "attention" else out, err

    plain, ignored = outcome()[0], []
    assert plain != "refused"
    own = {it.partition("=")[0] for it in spec_of(task).options.split()}
    # The data has no gap and no decimal mark, a prediction is JSON already, and tag is two-way.
    moot = {*HOW, *own & {"skip_unlabelled", "decimal"}} if name != "predict" else {*HOW, "json"}
    moot |= {"json", "out", "attention" * (task == "tag")} if name == "train" else set()
    for option in sorted(groups_of(function).keys() - moot):
        value = OTHER_VALUES.get((name.split()[0], task, option), VALUES[option])
        result, notices = outcome(**{option: value})
        if result == plain and f"{flag(option)} has no effect" not in notices:
            ignored.append(option)
    assert not ignored


def test_zero_counts_as_given(files, command):
    result = command("eval", files / "classify", files / "classify.jsonl", "--label-base", 0)
    assert result.status == 0 and "--label-base 0 has no effect" in result.err


def test_max_tokens_is_lowered_for_a_default_encoder(encoders, tmp_path):
    records, base = records_for("classify", 12), encoders["bert"].folder
    model = foretell.train("classify", records, out=tmp_path, base=base, steps=1)
    with pytest.raises(InputError, match="limit of 200"):
        model.predict(records, max_tokens=1024)
    model._checkpoint.origin["choices"] = {"base_reason": "the texts are English"}
    with pytest.warns(UserWarning, match="at most 200 tokens"):
        assert model.predict(records, max_tokens=1024) == model.predict(records)
