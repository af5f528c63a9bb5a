"""A classifier or regressor in the terms of transformers' heads."""

import json
from typing import Any

from foretell.errors import InputError
from foretell.tasks.spec import Export
from foretell.tasks.text.model import TextModel
from foretell.tasks.text.targets import OneClass, SeveralLabels

_LONG = {
    "head-tail": "read the first quarter of the room from its start, and the rest from its end",
    "head": "read its start",
    "tail": "read its end",
    "windows": "split it into windows of even length, and averaged their outputs",
}


def export(task: TextModel) -> Export:
    framing = task.codec.settings
    head, (scale, shift) = task.head, task.target.scale_and_shift()
    if shift and head.bias is None:
        raise InputError(
            "A regress head on a decoder cannot be exported: it adds the labels' mean, and a "
            "decoder's head in transformers has no bias. Train with an encoder as the base."
        )
    notes = [
        "The tokenizer adds every token that the model needs. It also strips outer spaces, and "
        "turns HTML line breaks into newlines. Logits are already divided by the fitted "
        "temperature, and a value is in the labels' own units.",
        f"Training read at most {framing.max_tokens} tokens at once. Of a longer text, Foretell "
        f"{_LONG[framing.long]}. `truncation=True` keeps only the start.",
    ]
    if not task.backbone.is_encoder:
        prompt = json.dumps(
            task.backbone.tokenizer.decode(task.codec.template.end), ensure_ascii=False
        )
        notes.append(f"This prompt follows each text:\n\n    {prompt}")
    columns = (framing.columns or {}).get("text", [])
    if len(columns) > 1:
        notes.append(f"The text was {len(columns)} columns, joined by line breaks.")
    if framing.paired and framing.pair_order == "both":
        notes.append("Foretell read each pair in both orders, and averaged the outputs.")
    settings: dict[str, Any] = {"problem_type": task.target.problem_type}
    if isinstance(task.target, SeveralLabels):
        settings["threshold"] = threshold = round(task.target.threshold_in_use, 4)
        notes.append(f"A text has each label whose probability is at least {threshold}.")
    if isinstance(task.target, OneClass) and (gate := task.target.gate):
        settings |= {"threshold": gate.threshold, "score_weights": gate.weights}
        settings |= {"score_columns": gate.columns, "abstains": gate.abstains}
        notes.append(
            f"It was calibrated for an accuracy of {gate.target}: Foretell gives no label where "
            f"{'its fitted score' if gate.weights else 'the top probability'} is below "
            f"{gate.threshold}. transformers cannot apply that, and labels every text, so the "
            "promise does not hold here. The ONNX export and `foretell.load` apply it."
        )
    pair = '{"text": "One text.", "text_pair": "The other."}'
    return Export(
        head="sequence",
        template=task.codec.template,
        max_tokens=framing.max_tokens,
        weight=head.matrix.detach() * scale,
        bias=None if head.bias is None else head.bias.detach() * scale + shift,
        labels=task.target.labels,
        settings=settings,
        example=pair if framing.paired else '"Some text."',
        notes=notes,
    )
