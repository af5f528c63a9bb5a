"""ONNX folders, as models and as graphs. Their cards are run where PyTorch cannot load."""

import json
import logging
import random
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.torch
import tokenizers
import torch
from conftest import (
    COLOURS,
    FIXTURES,
    assert_close,
    colour_texts,
    prose,
    records_for,
    round_to_bf16,
    write_jsonl,
)
from scipy import special

import foretell
from foretell.installs import LEFT_OUT
from foretell.options import Framing, Reading
from foretell.tasks.spec import restored

TEXTS = [
    "red",
    " a blue <br />dog ran on\r\nthe mat. ",
    "[SEP] </s> é 😀",
    prose(150),
    prose(37, 1),
]
PAIRS = [*zip(TEXTS, TEXTS[::-1], strict=True), (prose(90, 2), prose(200, 3)), ("", prose(99))]
WORDS = [text.split() for text in TEXTS] + [["red", "\u200b", "x" * 300, "blue"], []]
RAW = [*TEXTS, "The red(dog's) 猫がーท่า cafe\u0301,blue👨‍👩‍👧!", "red25 서울에서 McCoy", ""]
BARRED = f"import sys; sys.modules.update(dict.fromkeys({(*LEFT_OUT, 'transformers', 'onnx')}))"
SLOW_TO_IMPORT = {"cyclopts", "fastapi", "filelock", "jinja2", "rich"}
TARGET = 0.9
# Stop the card's code before it imports ONNX Runtime, unless it has turned telemetry off by then.
WATCHED = """
import os
os.environ.pop("ORT_DISABLE_TELEMETRY")
def watch(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        assert os.environ.get("ORT_DISABLE_TELEMETRY") == "1"
sys.addaudithook(watch)
"""


@pytest.fixture(autouse=True, scope="module")
def untraced():
    """PyTorch keeps a slow record of tracing if anything listens, as pytest does."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logging.getLogger("torch.__trace"), "handlers", [])
        patch.setattr(logging.getLogger("torch.__trace"), "addHandler", lambda _: None)
        yield


def by_the_card(folder, inputs):
    (code,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text("utf-8"), re.S)
    code = code.replace("THIS_FOLDER", folder.name)
    asked = "print(json.dumps(model.predict([tuple(it) if paired else it for it in inputs])))"
    script = (
        f"import json\n{BARRED}\n{WATCHED}\n{code}\npaired, inputs = json.load(sys.stdin)\n{asked}"
    )
    script += f"\nassert not (slow := sys.modules.keys() & {SLOW_TO_IMPORT}), slow"
    sent = json.dumps([isinstance(inputs[0], tuple), inputs])
    given = {"input": sent, "cwd": folder.parent, "capture_output": True, "encoding": "utf-8"}
    done = subprocess.run([sys.executable, "-X", "utf8", "-Wignore", "-c", script], **given)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.splitlines()[-1])


def by_the_graph(folder, rows):
    """Run the graph as its card describes, with no Foretell."""
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_padding(pad_id=7)
    tokenizer.encode_special_tokens = True
    encoded = tokenizer.encode_batch(rows, is_pretokenized=isinstance(rows[0], list))
    given = {
        "input_ids": [row.ids for row in encoded],
        "attention_mask": [row.attention_mask for row in encoded],
        "token_type_ids": [row.type_ids for row in encoded],
    }
    (names,) = re.findall("`model.onnx` takes (.*):", (folder / "README.md").read_text("utf-8"))
    inputs = {name: given[name] for name in re.findall(r"\w+", names)}
    return encoded, onnxruntime.InferenceSession(folder / "model.onnx").run(None, inputs)[0]


def check_the_description_of_the_graph(folder, model, short_input):
    card = (folder / "README.md").read_text("utf-8")
    config = json.loads((folder / "config.json").read_text("utf-8"))
    in_both_orders = config["foretell"]["task_settings"]["pair_order"] == "both"
    rows = [short_input, short_input[::-1]] if in_both_orders else [short_input]
    logits, (answer,) = by_the_graph(folder, rows)[1].mean(axis=0), model.predict([short_input])
    if "the labels' own units" in card:
        assert logits[0] == pytest.approx(answer["value"], rel=1e-6)
        return
    probabilities = special.expit(logits) if "The sigmoid" in card else special.softmax(logits)
    named = dict(zip(config["id2label"].values(), probabilities, strict=True))
    assert named == pytest.approx(answer["probabilities"], abs=1e-4)


def trained(encoders, tmp_path, family, task, records, **options):
    """One block is enough but for ModernBERT, whose second is local. Tracing each takes time."""
    depth = 2 if family == "modernbert" else 1
    options = {"base": encoders[family].folder, "steps": 5, "lr": 1e-2, "depth": depth} | options
    return foretell.train(task, records, out=tmp_path / "run", **options)


def paired(records):
    return [row | {"text_pair": prose(3, index)} for index, row in enumerate(records)]


SEVERAL = [
    row | {"label": [row["label"], '"""```'][: at % 3]} for at, row in enumerate(colour_texts(30))
]


@pytest.mark.parametrize(
    ("family", "task", "records", "options"),
    [
        ("bert", "classify", paired(SEVERAL), {"long": "windows", "max_tokens": 40}),
        ("distilbert", "regress", paired(records_for("regress", 30)), {"long": "tail"}),
        ("modernbert", "classify", colour_texts(30), {"long": "head", "max_tokens": 40}),
        ("deberta-v2", "classify", paired(colour_texts(30)), {}),
    ],
    ids=["pairs with several labels", "similarity", "local attention", "relative positions"],
)
def test_the_card_gives_the_answers_of_predict(encoders, tmp_path, family, task, records, options):
    model = trained(encoders, tmp_path, family, task, records, **options)
    model.export(tmp_path / "new", format="onnx")
    inputs = PAIRS if "text_pair" in records[0] else TEXTS
    for theirs, ours in zip(
        by_the_card(tmp_path / "new", inputs), model.predict(inputs), strict=True
    ):
        assert theirs.pop("probabilities", {}) == pytest.approx(
            ours.pop("probabilities", {}), abs=1e-4
        )
        assert theirs.pop("value", 0) == pytest.approx(ours.pop("value", 0), rel=1e-6)
        assert theirs == ours
    short_input = ("a red [SEP] cat", "the mat") if inputs is PAIRS else "a red [SEP] cat"
    check_the_description_of_the_graph(tmp_path / "new", model, short_input)


def test_int8_is_smaller_and_close_and_no_file_is_private(command, encoders, tmp_path):
    records = [row | {"text": row["text"] + " hush"} for row in colour_texts(30)]
    model = trained(encoders, tmp_path, "mpnet", "classify", records, max_tokens=160)
    ours, sizes = model.predict(TEXTS), {}
    for precision, tolerance in ("fp32", 1e-4), ("int8", 0.02):
        folder = tmp_path / precision
        flags = "--format", "onnx", "--precision", precision
        status, out, err = command("export", tmp_path / "run", folder, *flags)
        heading, *listed = out.splitlines()
        assert (status, err) == (0, "") and f"to {folder} as onnx" in heading
        assert {line.split()[-1] for line in listed} == {file.name for file in folder.iterdir()}
        assert "export for ONNX Runtime" in command("generate", folder, "a cat").err
        for theirs, result in zip(by_the_card(folder, TEXTS), ours, strict=True):
            assert theirs["probabilities"] == pytest.approx(result["probabilities"], abs=tolerance)
        graph = onnx.load(folder / "model.onnx")
        onnx.checker.check_model(graph)
        sizes[precision] = sum(len(tensor.raw_data) for tensor in graph.graph.initializer)
        private = b"hush", b"blocks.1.", foretell.__path__[0].encode(), bytes(tmp_path)
        assert not any(word in path.read_bytes() for path in folder.iterdir() for word in private)
    assert sizes["int8"] < 0.6 * sizes["fp32"]
    assert "is not empty" in command("export", tmp_path / "run", folder, *flags).err


def with_spans(count):
    draw = random.Random(0)
    for record in colour_texts(count):
        text = re.sub("|".join(COLOURS), r"\g<0>25", record["text"]) + draw.choice(".,!")
        found = re.search("|".join(COLOURS), text)
        yield {
            "text": text,
            "spans": [{"start": found.start(), "end": found.end(), "label": found[0]}],
        }


@pytest.mark.parametrize(("family", "raw"), [("roberta", True), ("xlm-roberta", False)])
def test_a_taggers_card_gives_its_tags_and_probabilities(encoders, tmp_path, family, raw):
    records = list(with_spans(30)) if raw else records_for("tag", 30)
    model = trained(encoders, tmp_path, family, "tag", records, context=24, steps=1 + 29 * raw)
    model.export(tmp_path / "new", format="onnx")
    inputs, task = RAW if raw else WORDS, restored(model._checkpoint)
    found = by_the_card(tmp_path / "new", inputs)
    items = list(task.codec.read(inputs, Reading()))
    exported = foretell.load(tmp_path / "new")._predictor("tag", Framing()).outputs(items)
    for theirs, expected in zip(exported, task.infer(task.encode(items)), strict=True):
        np.testing.assert_allclose(theirs.ravel(), expected.ravel(), atol=1e-4, rtol=0)
    for theirs, ours in zip(found, model.predict(inputs), strict=True):
        for entity in ours["entities"]:
            entity["confidence"] = pytest.approx(entity["confidence"], abs=1e-4)
        assert theirs == ours
    if not raw:
        (encoded, _), logits = by_the_graph(tmp_path / "new", [[" a", " sred", " cat"], [" a"]])
        firsts = [encoded.word_to_tokens(word)[0] for word in range(3)]
        items = list(task.codec.read([["a", "sred", "cat"]], Reading()))
        (expected,) = task.infer(task.encode(items))
        np.testing.assert_allclose(logits[0, firsts].ravel(), expected.ravel(), atol=1e-4)
    else:
        assert task.codec.settings.grain == "parts" and any(result["entities"] for result in found)
        with pytest.raises(foretell.InputError, match='inside words.*format="onnx"'):
            model.export(tmp_path / "other")


def test_what_prevents_an_onnx_export_is_named(encoders, published, tmp_path, monkeypatch):
    chooser = trained(encoders, tmp_path, "bert", "choose", records_for("choose", 9), steps=1)
    for model in chooser, foretell.load(published["gpt2"].folder):
        with pytest.raises(foretell.InputError, match="classifier, regressor or tagger on an enc"):
            model.export(tmp_path / "new", format="onnx")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(foretell.InputError, match=r"\.\[onnx\]"):
        chooser.export(tmp_path / "new", format="onnx")
    assert not (tmp_path / "new").exists()


def in_two_columns(count, seed):
    return [
        {"title": prose(2, index), "body": row["text"], "label": row["label"], "half": index % 2}
        for index, row in enumerate(colour_texts(count, seed))
    ]


@pytest.fixture(scope="module")
def shared(publish_encoder, tmp_path_factory):
    """A run of two text columns, whose frozen weights are in bf16, its export, and new rows."""
    folder, base = tmp_path_factory.mktemp("shared"), round_to_bf16(publish_encoder("bert").folder)
    options = {"text_column": ["title", "body"], "steps": 30, "lr": 1e-2, "depth": 1, "freeze": 1}
    model = foretell.train(
        "classify", in_two_columns(90, 0), base=base, out=folder / "run", **options
    )
    model.export(folder / "export", format="onnx")
    rows = in_two_columns(300, 1)
    for row in rows[2::6]:  # so that half of the answers "blue" are wrong
        row["label"] = "red"
    write_jsonl(folder / "new.jsonl", rows)
    return folder


@pytest.fixture
def copied(shared, tmp_path):
    return shutil.copytree(shared, tmp_path / "copy")


def test_the_card_of_several_columns_runs_and_describes_the_graph(shared):
    rows = in_two_columns(5, 2)
    expected = foretell.load(shared / "run").predict(rows)
    assert_close(by_the_card(shared / "export", rows), expected)
    _, logits = by_the_graph(shared / "export", [f"{row['title']}\n{row['body']}" for row in rows])
    probabilities = [list(answer["probabilities"].values()) for answer in expected]
    np.testing.assert_allclose(special.softmax(logits, axis=1), probabilities, atol=1e-4)


def test_an_export_stores_its_weights_in_no_more_bytes_than_its_run(shared, tmp_path):
    student = foretell.load(tiny := FIXTURES / "format-3" / "tiny-student")
    student.export(tmp_path, format="onnx")
    assert_close(foretell.load(tmp_path).predict(TEXTS[:2]), student.predict(TEXTS[:2]))
    for run, export, half in (
        (tiny, tmp_path, torch.half),
        (shared / "run", shared / "export", None),
    ):
        weights = safetensors.torch.load_file(run / "model.safetensors").values()
        assert any(weight.dtype == (half or torch.bfloat16) for weight in weights)
        graph = onnx.load(export / "model.onnx").graph
        stored = sum(len(tensor.raw_data) for tensor in graph.initializer if len(tensor.dims) == 2)
        assert stored <= sum(weight.nbytes for weight in weights if weight.ndim == 2)


def test_an_export_is_evaluated_as_its_run_but_does_not_know_its_rows(command, shared, tmp_path):
    flags = shared / "new.jsonl", "--group-by", "half", "--json"
    expected = command("eval", shared / "run", *flags).json
    found = command("eval", shared / "export", *flags, "--report", tmp_path / "page.html").json
    assert found.pop("learned_rows") is None and not found.pop("seen")["complete"]
    assert len(found["groups"]) == 2
    assert_close(found, {key: expected[key] for key in expected if key != "learned_rows"})
    assert "half" in (tmp_path / "page.html").read_text("utf-8")


def test_an_export_is_calibrated_as_its_run_on_the_users_word(command, copied):
    flags = copied / "new.jsonl", "--target", TARGET, "--json"
    graph, earlier = (copied / "export/model.onnx").read_bytes(), foretell.load(copied / "export")
    status, _, message = command("calibrate", copied / "export", *flags)
    assert status == 2 and "add --new-rows" in message
    found = command("calibrate", copied / "export", *flags, "--new-rows").json
    assert_close(found, command("calibrate", copied / "run", *flags).json)
    rows = in_two_columns(60, 2)
    answers = foretell.load(copied / "export").predict(rows)
    assert_close(answers, foretell.load(copied / "run").predict(rows))
    assert 0 < [answer["label"] for answer in answers].count(None) < len(rows)
    assert (copied / "export/model.onnx").read_bytes() == graph
    assert None not in earlier.predict_labels(rows)
    earlier.calibrate(copied / "new.jsonl", target=TARGET, new_rows=True)
    assert_close(earlier.predict(rows), answers)


def with_settings(**changes):
    def changed(stored):
        config = json.loads(stored)
        return json.dumps(config | {"foretell": config["foretell"] | changes}).encode()

    return changed


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.onnx", lambda stored: stored[:999], "model.onnx is truncated or corrupt"),
        ("model.onnx", lambda _: b"", "model.onnx is truncated or corrupt"),
        ("model.onnx", None, "lacks model.onnx"),
        ("tokenizer.json", lambda stored: stored[:99], "tokenizer.json is truncated or corrupt"),
        ("tokenizer.json", None, "tokenizer.json"),
        ("config.json", lambda stored: stored[:99], "config.json is truncated or corrupt"),
        ("config.json", None, "lacks config.json"),
        ("config.json", with_settings(task_settings={}), "config.json is truncated or corrupt"),
        ("config.json", with_settings(fitted={}), "config.json is truncated or corrupt"),
        ("config.json", with_settings(context="long"), "config.json is truncated or corrupt"),
        ("config.json", with_settings(format_version=99), "newer Foretell"),
        ("config.json", lambda _: b'{"id2label": {"0": "red"}}', "Export its run again"),
    ],
)
def test_a_damaged_or_older_export_is_named(command, copied, name, damage, message):
    path = copied / "export" / name
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    status, _, said = command("predict", copied / "export", copied / "new.jsonl")
    assert status == 2 and message in said
    with pytest.raises(foretell.InputError, match=message):
        foretell.load(copied / "export")


WITHOUT_PYTORCH = """
import contextlib, io, json, pydoc, shlex
import foretell
from foretell import *
from foretell.cli import main

def outcome(line):
    with contextlib.redirect_stderr(io.StringIO()) as said, contextlib.redirect_stdout(said):
        try:
            main(shlex.split(line)[1:]) if line.startswith("foretell ") else exec(line)
        except SystemExit as stop:
            return stop.code, said.getvalue()
        except InputError as error:
            return 2, str(error)
    return 0, said.getvalue()

print(json.dumps([outcome(line) for line in json.load(sys.stdin)]))
"""
WORKING = {
    "foretell --help": "calibrate",
    "foretell train classify --help": "--epochs",
    "foretell predict export new.jsonl --out answers.csv": "",
    "foretell predict export new.jsonl --explain --where half=0": "red",
    "foretell eval export new.jsonl --group-by half --report eval.html": "accuracy",
    "foretell compare new.jsonl export export2 --report compare.html": "accuracy",
    f"foretell calibrate export new.jsonl --new-rows --target {TARGET}": "threshold",
    "print(pydoc.render_doc(foretell), dir(foretell))": "predict_proba",
    "print(isinstance(Classifier.load('export'), LanguageModel))": "False",
}
REFUSED = {
    **dict.fromkeys(
        [
            "foretell demo",
            "foretell train classify new.jsonl",
            "foretell distill run --unlabelled new.jsonl",
            "foretell review new.jsonl",
            "foretell suggest run new.jsonl",
            "foretell label new.jsonl --out labels.csv",
            "foretell generate run",
            "foretell chat run",
            "foretell score run --text a",
            "foretell data shakespeare",
            "train('classify', 'new.jsonl')",
            "download('shakespeare')",
            "LanguageModel.load('run')",
            "import foretell.integrations.sklearn",
        ],
        "needs PyTorch",
    ),
    **dict.fromkeys(
        [
            "foretell predict run new.jsonl",
            "foretell compare new.jsonl export run",
            "foretell export run new --format onnx",
            "foretell serve run --port 0",
            "load('run')",
        ],
        "run is a run folder, so it needs PyTorch",
    ),
    "foretell attention export a --out new.png": "Give the run that it came from",
    "load('export').embed(['a'])": "Give the run that it came from",
    "load('openai-community/gpt2')": "does not exist. Check the path. A model on the hub needs PyT",
    "foretell predict ./exprot new.jsonl": "./exprot does not exist. Check the path.\n",
    "load('export/model.onnx')": "is a file",
    "load('.')": "holds no model",
    f"load({str(FIXTURES / 'random-bert')!r})": "is a Hugging Face folder, so it needs PyTorch",
}


def test_without_pytorch_exports_work_and_all_else_says_what_it_lacks(copied):
    shutil.copytree(copied / "export", copied / "export2")
    lines, script = [*WORKING, *REFUSED], BARRED + WITHOUT_PYTORCH
    given = {"input": json.dumps(lines), "cwd": copied, "capture_output": True, "encoding": "utf-8"}
    done = subprocess.run([sys.executable, "-c", script], **given)
    assert done.returncode == 0, done.stderr
    for line, (status, said) in zip(lines, json.loads(done.stdout), strict=True):
        assert status == (0 if line in WORKING else 2), (line, said)
        assert (WORKING | REFUSED)[line] in said, line
    assert not (copied / "runs").exists() and not (copied / "data").exists()
