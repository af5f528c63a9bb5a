"""A model as a folder that runs with onnxruntime and tokenizers alone, by the code in its card."""

import json
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jinja2
import regex  # type: ignore[import-untyped]

from foretell.checkpoints.folder import Checkpoint
from foretell.data.tag.entities import transitions
from foretell.data.tag.words import PATTERNS, Grain
from foretell.errors import InputError
from foretell.export.card import opening
from foretell.export.transformers import exported_tokenizer
from foretell.options import ExportPrecision
from foretell.runs import atomic
from foretell.tasks import spec_of
from foretell.tasks.spec import restored
from foretell.tasks.tag.model import Tagging
from foretell.tasks.text.model import TextModel

_GRAPHEME = (  # a flag, a joined emoji or any other character, and then its marks
    r"(?:[\p{GCB=RI}]{2}|[\p{ExtPict}](?:[\p{GCB=Extend}]*\u200d[\p{ExtPict}])*|.)"
    r"[\p{GCB=Extend}\p{GCB=SpacingMark}\u200d]*"
)


def export(checkpoint: Checkpoint, folder: Path, precision: ExportPrecision = "fp32") -> None:
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise InputError('--format onnx needs the onnx extra: pip install ".[onnx]"')
    from foretell.export.onnx_graph import Padded, write_graph

    task, backbone = restored(checkpoint), checkpoint.backbone
    if not (backbone.is_encoder and isinstance(task, TextModel | Tagging)):
        raise InputError(
            "--format onnx takes a classifier, regressor or tagger on an encoder. Train one with "
            "a --base such as FacebookAI/roberta-base, or choose another --format."
        )
    model = spec_of(checkpoint.task).export(task)

    segments = isinstance(task, TextModel) and bool(task.paired) and model.template.segmented
    inputs = ["input_ids", "attention_mask", *["token_type_ids"] * segments]
    # The user's labels go here, and so never into the card's code.
    config = {"id2label": dict(enumerate(model.labels)), **model.settings, **_for_tags(task)}
    card = _templates.get_template("onnx_card.md").render(
        opening=opening(checkpoint, model, "onnx"),
        task=task,
        model=model,
        inputs=inputs,
        precision=precision,
    )
    texts = {
        "config.json": json.dumps(config) + "\n",
        "tokenizer.json": exported_tokenizer(backbone, model)[0].to_str(),
        "README.md": card,
    }
    with atomic.filling(folder) as aside:
        for name, text in texts.items():
            (aside / name).write_text(text, encoding="utf-8")
        write_graph(aside / "model.onnx", Padded(backbone, model), inputs, precision)


def _for_tags(task: TextModel | Tagging) -> dict[str, Any]:
    """Return which tag may follow which, and how raw text is split, where a tagger needs them."""
    config: dict[str, Any] = {}
    if isinstance(task, Tagging) and task.finds_entities:
        config["may_follow"] = (
            (transitions(tuple(task.labels), task.iob1) == 0).astype(int).tolist()
        )
    if isinstance(task, Tagging) and task.from_spans:
        config["word_pattern"] = word_pattern(task.grain)
    return config


def word_pattern(grain: Grain) -> str:
    """Return the pattern of `split_words` for Python's own `re`, with each property spelled out."""
    everything = "".join(map(chr, range(sys.maxunicode + 1)))

    def ranges(match: regex.Match) -> str:
        runs = regex.findall(match[0] + "+", everything)
        return "".join(f"{run[0]}-{run[-1]}" for run in runs)

    pattern = PATTERNS[grain].pattern.replace(r"\X", _GRAPHEME).replace("++", "+")
    return regex.sub(r"\\p\{.+?\}", ranges, pattern)


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
