"""Classify and regress, which differ only in their targets."""

import json
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from foretell.checks import refuse, refuse_unused
from foretell.errors import InputError
from foretell.files.columns import columns_to_remember
from foretell.files.tables import Source
from foretell.models.backbone import Backbone
from foretell.options import Framing, Reading, Training
from foretell.progress import notify
from foretell.tasks import bases, fine_tuning
from foretell.tasks.classes import class_key, class_names
from foretell.tasks.spec import Export, Start, TaskSpec
from foretell.tasks.text import encoder_recipe, ulmfit
from foretell.tasks.text.data import Texts, find_labels, find_number, read_data
from foretell.tasks.text.label_words import label_words, words_for
from foretell.tasks.text.model import TextModel
from foretell.tasks.text.records import read_texts
from foretell.tasks.text.targets import Number, OneClass, SeveralLabels
from foretell.training.job import Job

_CATEGORY = "Category:"  # a prompt that suits sentiment, topics and intents alike
_NEW_HEAD_LR_MULTIPLE = 5  # it has further to go than the rest
_LONG = {
    "head-tail": "read the first quarter of the room from its start, and the rest from its end",
    "head": "read its start",
    "tail": "read its end",
    "windows": "split it into windows of even length, and averaged their outputs",
}


def _build(data: Texts, options: Training) -> Start:
    options, target, paired = ulmfit.with_recipe(options), data.target, data.train[0].paired
    words = words_for(target.labels, options.label_words) if isinstance(target, OneClass) else None
    base, choices = fine_tuning.chosen_base(options, bases.DECODER), {}
    if not options.base:
        base, reason = bases.for_texts([text.text for text in data.train], options, paired=paired)
        choices["base_reason"] = reason
    backbone, plan = fine_tuning.start(
        base, lambda: [it.text for it in data.split.train], options, "bpe"
    )
    fine_tuning.set_depth(backbone, plan, options, top=bool(words) or not base)
    config = backbone.transformer.config
    if words and not (base and config.causal and backbone.depth == config.layers):
        refuse(options, ["label_words"], "needs all layers of a causal base. Give such a base")
        words = None
    if base and options.max_tokens:
        refuse_unused(options, ["context"], "--max-tokens says how much is read")
    is_number = isinstance(target, Number)
    prompt = ("Similarity:" if paired else "Score:") if is_number else _CATEGORY
    prompt = prompt if base and not backbone.is_encoder else ""  # nothing else has a use for one
    task = TextModel(
        backbone,
        target,
        prompt=prompt if options.prompt is None else options.prompt,
        paired=paired,
        pair_order=options.pair_order or ("both" if is_number else "fixed"),  # as GPT-1 did
        max_tokens=options.max_tokens or options.context,
        long=options.long or "head-tail",
        columns=columns_to_remember(data.reading),
    )
    if backbone.is_encoder:
        return encoder_recipe.build(Start(task, plan, base, choices), data, options)
    if words:
        notify(f"The head starts from the model's own sense of: {', '.join(words[:10])}.")
        task.start_from_words(words)
    plan = replace(plan, head_lr_multiple=1 if words else _NEW_HEAD_LR_MULTIPLE)
    return Start(task, plan, base, choices)


def _schedule(start: Start, data: Texts, options: Training) -> Job:
    is_encoder = start.task.backbone.is_encoder
    if options.class_weights and not is_encoder:
        start.task.target.weigh(data.split.train, balanced=True)
    job = (encoder_recipe if is_encoder else fine_tuning).schedule(start, data, options)
    if epochs := ulmfit.with_recipe(options).lm_epochs:
        job = ulmfit.with_lm_stage(job, epochs, data.split, data.unlabelled)
    is_default = is_encoder or "base_reason" in start.choices  # a named decoder keeps its recipe
    if data.valid is None and job.stages[-1].valid and is_default:
        job = fine_tuning.with_held_out_rows(job)
    return job


def _zero_shot(
    backbone: Backbone, framing: Framing, labelled: tuple[Source, Reading] | None
) -> TextModel:
    """The classes are those that --label-words names, and those in any labelled data."""
    seen = [it.label for it in read_texts(*labelled, labels=True) if it.label] if labelled else []
    named = list(label_words(framing.label_words))
    if seen and set(map(class_key, seen)).isdisjoint(map(class_key, named)):
        named = []  # they cannot be these classes, so `words_for` will refuse them
    labels = class_names(seen + named, "The data") if seen or named else []
    if not (words := words_for(labels, framing.label_words)):
        raise InputError(
            "Zero-shot classification needs a word for each class. "
            "Give them as --label-words pos=positive,neg=negative."
        )
    prompt = _CATEGORY if framing.prompt is None else framing.prompt
    given = asdict(replace(framing, prompt=prompt, label_words=None))
    settings: dict[str, Any] = {name: it for name, it in given.items() if it is not None}
    task = TextModel(backbone, OneClass(labels), **settings).to(backbone.transformer.device)
    task.start_from_words(words)
    return task


def _export(task: TextModel) -> Export:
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
        f"Training read at most {task.max_tokens} tokens at once. Of a longer text, Foretell "
        f"{_LONG[task.long]}. `truncation=True` keeps only the start.",
    ]
    if not task.backbone.is_encoder:
        prompt = json.dumps(task.backbone.tokenizer.decode(task.template.end), ensure_ascii=False)
        notes.append(f"This prompt follows each text:\n\n    {prompt}")
    if len(columns := (task.columns or {}).get("text", [])) > 1:
        notes.append(f"The text was {len(columns)} columns, joined by line breaks.")
    if task.paired and task.pair_order == "both":
        notes.append("Foretell read each pair in both orders, and averaged the outputs.")
    settings: dict[str, Any] = {"problem_type": task.target.problem_type}
    if isinstance(task.target, SeveralLabels):
        settings["threshold"] = threshold = round(float(task.target.threshold), 2)
        notes.append(f"A text has each label whose probability is at least {threshold}.")
    pair = '{"text": "One text.", "text_pair": "The other."}'
    return Export(
        head="sequence",
        template=task.template,
        max_tokens=task.max_tokens,
        weight=head.weight.detach() * scale,
        bias=None if head.bias is None else head.bias.detach() * scale + shift,
        labels=task.target.labels,
        settings=settings,
        example=pair if task.paired else '"Some text."',
        notes=notes,
    )


_OPTIONS = (
    f"{fine_tuning.OPTIONS} text_column pair_column skip_unlabelled prompt max_tokens long "
    "pair_order lm_epochs unlabelled recipe=ulmfit attention=bidirectional"
)
REGRESS = TaskSpec(
    title="A regression model",
    options=f"{_OPTIONS} decimal",
    read=partial(read_data, find_number),
    build=_build,
    restore=TextModel.restore,
    schedule=_schedule,
    export=_export,
)
CLASSIFY = replace(
    REGRESS,
    title="A classifier",
    options=f"{_OPTIONS} label_words label_kind class_weights multi_label label_separator",
    has_classes=True,
    read=partial(read_data, find_labels),
    zero_shot=_zero_shot,
)
