"""A model as a folder that runs in ONNX Runtime, with no PyTorch."""

from importlib.util import find_spec
from pathlib import Path

import jinja2
import tokenizers
from msgspec.structs import replace

from foretell.checkpoints.folder import Checkpoint
from foretell.engines.torch import size_of
from foretell.errors import InputError
from foretell.export.card import opening
from foretell.export.transformers import post_processor
from foretell.files.run_files import STUDENTS, TOKENIZER
from foretell.options import ExportPrecision
from foretell.predict.gate import stored_gate
from foretell.progress import warn
from foretell.runs import atomic, schema
from foretell.runs.onnx_folder import CONFIG, GRAPH, GraphDescription, config_text
from foretell.runs.schema import Json
from foretell.runs.settings import cascade_of, without_promise
from foretell.tasks import spec_of
from foretell.tasks.spec import Export, restored
from foretell.tasks.tag.model import Tagging
from foretell.tasks.text.model import TextModel

_CASCADE = """
## The cascade

`model.onnx` is the last stage, and can answer alone. Foretell first runs `student1.model.onnx`,
then any `student2.model.onnx`, each with its own tokenizer, and passes on only what they doubt.
"""


def export(checkpoint: Checkpoint, folder: Path, precision: ExportPrecision = "fp32") -> None:
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise InputError('--format onnx needs the onnx extra: pip install ".[onnx]"')
    from foretell.export.onnx_graph import Padded, write_graph

    stages = dict(zip(STUDENTS, checkpoint.students, strict=False)) | {"": checkpoint}
    tasks = {prefix: restored(stage) for prefix, stage in stages.items()}
    if not (checkpoint.backbone.is_encoder and isinstance(tasks[""], TextModel | Tagging)):
        raise InputError(
            "--format onnx takes a classifier, regressor or tagger on an encoder. Train one with "
            "a --base such as FacebookAI/roberta-base, or choose another --format."
        )
    models = {prefix: spec_of(checkpoint.task).export(task) for prefix, task in tasks.items()}
    *students, description = map(_description, stages.values(), tasks.values())
    settings = _settings_in(precision, checkpoint)
    description = replace(description, students=students, task_settings=settings)
    card = _templates.get_template("onnx_card.md").render(
        opening=opening(checkpoint, models[""], "onnx"),
        model=models[""],
        example=_example(settings),
        inputs=_inputs(checkpoint, models[""]),
        precision=precision,
        max_span=settings.get("max_span"),
    )
    if students:
        card += _CASCADE
    with atomic.filling(folder) as aside:
        (aside / CONFIG).write_text(config_text(description), encoding="utf-8")
        (aside / "README.md").write_text(card, encoding="utf-8")
        for prefix, stage in stages.items():
            backbone, model = stage.backbone, models[prefix]
            tokenizer = tokenizers.Tokenizer.from_str(backbone.tokenizer.backend.to_str())  # a copy
            tokenizer.post_processor = post_processor(tokenizer, model.template)
            (aside / (prefix + TOKENIZER)).write_text(tokenizer.to_str(), encoding="utf-8")
            graph = Padded(backbone, model)
            write_graph(aside / (prefix + GRAPH), graph, _inputs(stage, model), precision)


def _settings_in(precision: ExportPrecision, checkpoint: Checkpoint) -> Json:
    """A promise does not carry over to arithmetic that it was not tested in."""
    settings, gate = checkpoint.task_settings, stored_gate(checkpoint.task_settings)
    if gate and (precision != "fp32" or gate.precision not in (None, "fp32")):
        warn(
            f"The threshold was not tested in this export's {precision}, which changes some "
            "answers. So the export refuses to predict until you calibrate it: give it rows that "
            f"the run has not learned, with --target {gate.target} and --new-rows."
        )
        settings = settings | {"calibration": settings["calibration"] | {"is_tested": False}}
    agreement = cascade_of(settings).agreement
    if precision == "fp32" or agreement is None:
        return settings
    warn(
        f"The agreement of {agreement} with the teacher was tested in fp32, and {precision} "
        "changes some answers, so this export does not promise it. See what that costs with "
        "foretell compare, or keep the promise with --precision fp32."
    )
    return without_promise(settings)


def _inputs(checkpoint: Checkpoint, model: Export) -> list[str]:
    has_segments = bool(checkpoint.task_settings.get("paired")) and model.template.segmented
    inputs = ["input_ids", "attention_mask"]
    if has_segments:
        inputs.append("token_type_ids")
    if checkpoint.task_settings.get("features"):
        inputs.append("features")
    return inputs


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
    if settings.get("features"):
        return "table"
    if len((settings.get("columns") or {}).get("text", [])) > 1:
        return "row"
    return '("One text.", "The other.")' if settings.get("paired") else '"Some text."'


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
