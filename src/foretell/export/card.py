"""The model card of an exported folder. It holds metrics and settings, and no training text."""

import re
import textwrap

from huggingface_hub import try_to_load_from_cache

from foretell.checkpoints.folder import Checkpoint
from foretell.export.tagger_card import tagger_usage
from foretell.metrics.scores import Metrics
from foretell.tasks.spec import Export

_METRICS = """agreement entity_f1 accuracy micro_f1 macro_f1 exact_match pearson spearman mae rmse
perplexity bits_per_byte""".split()
_LEARNED = None, "char", "bpe"  # any other tokenizer is a published model's
_PIPELINES = {
    "lm": "text-generation",
    "sequence": "text-classification",
    "token": "token-classification",
}


def model_card(checkpoint: Checkpoint, model: Export) -> str:
    lines, pipeline = [opening(checkpoint, model, "transformers")], _PIPELINES[model.head]
    if model.head == "token":
        lines.append(tagger_usage(model))
    else:
        lines += ["```python", "from transformers import pipeline", ""]
        lines += [f'pipeline("{pipeline}", model="THIS_FOLDER")({model.example})', "```", ""]
    lines += ["## Input and output", ""]
    for note in model.notes:
        lines += [note if "\n" in note else textwrap.fill(note, 100), ""]
    if checkpoint.backbone.is_encoder and model.head == "sequence":
        lines += ["Pad on the right, and run it in fp32 or bf16: its pooling overflows fp16.", ""]
    return "\n".join(lines)


def _metric_line(valid: Metrics, name: str) -> str:
    ends = valid.get(f"{name}_interval")
    interval = "95%: {:.3f} to {:.3f}".format(*ends) if ends else "no interval is known"
    return f"- {name.replace('_', ' ')} {valid[name]:.3f} ({interval})"


def opening(checkpoint: Checkpoint, model: Export, library: str) -> str:
    """Return what the card says in any format: its metadata, its title and its metrics."""
    summary, pipeline = checkpoint.summary or {}, _PIPELINES[model.head]
    base, valid = summary.get("settings", {}).get("base", ""), summary.get("valid", {})
    lines = ["---", f"library_name: {library}", f"pipeline_tag: {pipeline}"]
    is_hub_name = re.fullmatch(r"\w+([.-]\w+)*/\w+([.-]\w+)*", base)
    if is_hub_name and try_to_load_from_cache(base, "config.json"):
        lines.append(f"base_model: {base}")  # it came from the hub, so it is no local path
    lines += ["---", "", "# A model exported from Foretell", ""]
    if source := summary.get("validation"):
        lines += [textwrap.fill(source, 100), ""]
    metrics = [_metric_line(valid, name) for name in _METRICS if valid.get(name) is not None]
    if metrics:
        lines += [*metrics, "", "These were measured before the export and any quantisation.", ""]
    if base == "scratch" and checkpoint.origin.flags.get("--tokenizer") in _LEARNED:
        lines += ["Its vocabulary was learned from its training text.", ""]
    return "\n".join(lines)
