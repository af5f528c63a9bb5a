"""A model as a folder that runs in ONNX Runtime, with no PyTorch."""

from importlib.util import find_spec
from pathlib import Path

import jinja2
import tokenizers

from foretell.checkpoints.folder import Checkpoint
from foretell.engines.torch import size_of
from foretell.errors import InputError
from foretell.export.card import opening
from foretell.export.transformers import post_processor
from foretell.files.run_files import TOKENIZER
from foretell.options import ExportPrecision
from foretell.runs import atomic, schema
from foretell.runs.onnx_folder import CONFIG, GRAPH, GraphDescription, config_text
from foretell.runs.schema import Json
from foretell.tasks import spec_of
from foretell.tasks.spec import restored
from foretell.tasks.tag.model import Tagging
from foretell.tasks.text.model import TextModel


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

    is_paired = bool(checkpoint.task_settings.get("paired"))
    segments = is_paired and model.template.segmented
    inputs = ["input_ids", "attention_mask", *["token_type_ids"] * segments]
    card = _templates.get_template("onnx_card.md").render(
        opening=opening(checkpoint, model, "onnx"),
        model=model,
        example=_example(checkpoint.task_settings),
        inputs=inputs,
        precision=precision,
    )
    tokenizer = tokenizers.Tokenizer.from_str(backbone.tokenizer.backend.to_str())  # a copy
    tokenizer.post_processor = post_processor(tokenizer, model.template)
    texts = {
        CONFIG: config_text(_description(checkpoint, task)),
        TOKENIZER: tokenizer.to_str(),
        "README.md": card,
    }
    with atomic.filling(folder) as aside:
        for name, text in texts.items():
            (aside / name).write_text(text, encoding="utf-8")
        write_graph(aside / GRAPH, Padded(backbone, model), inputs, precision)


def _description(checkpoint: Checkpoint, task: TextModel | Tagging) -> GraphDescription:
    backbone, fitted = checkpoint.backbone, {}
    if isinstance(task, TextModel):
        fitted = {name: float(getattr(task.target, name)) for name in task.target.FITTED}
    return GraphDescription(
        format_version=schema.FORMAT_VERSION,
        task=checkpoint.task,
        task_settings=checkpoint.task_settings,
        tokens=schema.TOKENS.store(backbone.tokenizer) | {"chat": None},
        template=schema.TEMPLATE.store(backbone.template),
        fitted=fitted,
        context=backbone.transformer.config.context,
        layers=backbone.depth,
        parameters=size_of(task)[0],
    )


def _example(settings: Json) -> str:
    """Return a row for the card's code. The names of the user's columns never go there."""
    if (settings.get("columns") or {}).get("text", [])[1:]:
        return "row"
    return '("One text.", "The other.")' if settings.get("paired") else '"Some text."'


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
