"""The model card of an exported folder. It holds figures and settings, and no training text."""

import json
import re

from huggingface_hub import try_to_load_from_cache

from foretell.runs.folder import Checkpoint
from foretell.tasks.classify import Classification

_FIGURES = "accuracy", "macro_f1", "perplexity", "bits_per_byte"
_LEARNED = None, "char", "bpe"  # any other tokenizer is a published model's
_LONG = {
    "head-tail": "read the first quarter of the room from its start, and the rest from its end",
    "head": "read its start",
    "tail": "read its end",
    "windows": "split it into windows of even length, and averaged their logits",
}


def model_card(checkpoint: Checkpoint, classifier: Classification | None) -> str:
    summary = checkpoint.summary or {}
    base, valid = summary.get("settings", {}).get("base", ""), summary.get("valid", {})
    pipeline = "text-classification" if classifier else "text-generation"
    lines = ["---", "library_name: transformers", f"pipeline_tag: {pipeline}"]
    if re.fullmatch(r"\w+([.-]\w+)*/\w+([.-]\w+)*", base) and try_to_load_from_cache(
        base, "config.json"
    ):
        lines.append(f"base_model: {base}")  # it came from the hub, so it is no local path
    lines += ["---", "", "# A model exported from Foretell", ""]
    if figures := [f"{it.replace('_', ' ')} {valid[it]:.3f}" for it in _FIGURES if valid.get(it)]:
        lines += [f"On its validation data: {', '.join(figures)}.", ""]

    if base == "scratch" and checkpoint.origin.get("flags", {}).get("--tokenizer") in _LEARNED:
        lines += ["Its vocabulary was learned from its training text.", ""]

    example = '{"text": "One text.", "text_pair": "The other."}'
    example = example if classifier and classifier.paired else '"Some text."'
    room = min(50, checkpoint.transformer.config.context // 2)
    example += "" if classifier else f", max_new_tokens={room}"
    lines += ["```python", "from transformers import pipeline", ""]
    lines += [f'pipeline("{pipeline}", model="THIS_FOLDER")({example})', "```", "", "## Input", ""]
    start = f"the start token (id {checkpoint.tokenizer.start})"
    if classifier is None:
        return "\n".join([*lines, f"Every text must follow {start}. The tokenizer adds it.", ""])

    layout = classifier.layout
    texts = "the first text, a line break, the second text" if classifier.paired else "the text"
    lines += [
        f"The model must read {start}, {texts}, and then this cue (ids {layout.cue.tolist()}):",
        "",
        "    " + json.dumps(checkpoint.tokenizer.decode(layout.cue.tolist()), ensure_ascii=False),
        "",
        "The tokenizer adds all of that. It also strips outer spaces, and turns HTML line breaks",
        "into newlines. The logits are already divided by the fitted temperature.",
        "",
        f"Training read at most {layout.max_tokens} tokens at once. Of a longer text, Foretell",
        f"{_LONG[layout.long]}. `truncation=True` keeps only the start, and the cue.",
    ]
    if len(columns := (classifier.columns or {}).get("text", [])) > 1:
        lines += ["", f"The text was {len(columns)} columns, joined by line breaks."]
    if classifier.paired and classifier.pair_order == "both":
        lines += ["", "Foretell read each pair in both orders, and averaged the logits."]
    return "\n".join([*lines, ""])
