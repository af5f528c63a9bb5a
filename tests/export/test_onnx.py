"""ONNX folders, as models and as graphs. Their cards are run where PyTorch cannot load."""

import json
import logging
import random
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from conftest import COLOURS, colour_texts, prose, records_for

import foretell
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
BARRED = "import sys; sys.modules.update(torch=None, transformers=None, matplotlib=None, onnx=None)"
# Stop the card's code before it imports ONNX Runtime, unless it has turned telemetry off by then.
WATCHED = """
import os
os.environ.pop("ORT_DISABLE_TELEMETRY")
def watch(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        assert os.environ.get("ORT_DISABLE_TELEMETRY") == "1"
sys.addaudithook(watch)
"""


@pytest.fixture(autouse=True)
def untraced(monkeypatch):
    """PyTorch keeps a slow record of tracing if anything listens, as pytest does."""
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "addHandler", lambda _: None)


def by_the_card(folder, inputs):
    (code,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text("utf-8"), re.S)
    code = code.replace("THIS_FOLDER", folder.name)
    asked = "print(json.dumps(model.predict([tuple(it) if paired else it for it in inputs])))"
    script = (
        f"import json\n{BARRED}\n{WATCHED}\n{code}\npaired, inputs = json.load(sys.stdin)\n{asked}"
    )
    sent = json.dumps([isinstance(inputs[0], tuple), inputs])
    given = {"input": sent, "cwd": folder.parent, "capture_output": True, "encoding": "utf-8"}
    done = subprocess.run([sys.executable, "-X", "utf8", "-Wignore", "-c", script], **given)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.splitlines()[-1])


def trained(encoders, tmp_path, family, task, records, **options):
    """One block is enough but for ModernBERT, whose second is local. Tracing each takes time."""
    depth = 2 if family == "modernbert" else 1
    options = {"base": encoders[family].folder, "steps": 5, "lr": 1e-2, "depth": depth} | options
    return foretell.train(task, records, out=tmp_path / "run", **options)


def paired(records):
    return [it | {"text_pair": prose(3, at)} for at, it in enumerate(records)]


SEVERAL = [
    it | {"label": [it["label"], '"""```'][: at % 3]} for at, it in enumerate(colour_texts(30))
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


def test_int8_is_smaller_and_close_and_no_file_is_private(command, encoders, tmp_path):
    records = [it | {"text": it["text"] + " hush"} for it in colour_texts(30)]
    model = trained(encoders, tmp_path, "mpnet", "classify", records, max_tokens=160)
    ours, sizes = model.predict(TEXTS), {}
    for precision, tolerance in ("fp32", 1e-4), ("int8", 0.02):
        folder = tmp_path / precision
        flags = "--format", "onnx", "--precision", precision
        status, out, err = command("export", tmp_path / "run", folder, *flags)
        heading, *listed = out.splitlines()
        assert (status, err) == (0, "") and f"to {folder} as onnx" in heading
        assert {it.split()[-1] for it in listed} == {it.name for it in folder.iterdir()}
        assert "export for ONNX Runtime" in command("generate", folder, "a cat").err
        for theirs, it in zip(by_the_card(folder, TEXTS), ours, strict=True):
            assert theirs["probabilities"] == pytest.approx(it["probabilities"], abs=tolerance)
        graph = onnx.load(folder / "model.onnx")
        onnx.checker.check_model(graph)
        sizes[precision] = sum(len(it.raw_data) for it in graph.graph.initializer)
        private = b"hush", b"blocks.1.", foretell.__path__[0].encode(), bytes(tmp_path)
        assert not any(it in path.read_bytes() for path in folder.iterdir() for it in private)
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
    if raw:
        assert task.codec.settings.grain == "parts" and any(it["entities"] for it in found)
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
