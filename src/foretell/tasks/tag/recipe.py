"""Tagging: characters from scratch, and words and spans from a trained base."""

from dataclasses import replace
from functools import partial

from foretell.checks import refuse
from foretell.data.classes import class_key
from foretell.data.tag.entities import is_bio
from foretell.data.tag.schemes import parse_tag
from foretell.data.tag.words import Grain
from foretell.errors import InputError
from foretell.files.columns import columns_to_remember
from foretell.inference.windows import window_size
from foretell.models.backbone import Backbone
from foretell.options import Training
from foretell.progress import notify
from foretell.tasks import bases, fine_tuning
from foretell.tasks.spec import Export, Recipe, Start, TaskSpec
from foretell.tasks.tag import retraining, self_training
from foretell.tasks.tag.data import Sentences, read_data
from foretell.tasks.tag.decisions import grain_for, max_span_for, uses_iob1
from foretell.tasks.tag.depth import best_depth
from foretell.tasks.tag.model import Tagging
from foretell.training import ranks
from foretell.training.devices import pick_device
from foretell.training.job import Job

_OVERLAP = 64  # tokens on each side of a window, but at most a quarter of it
_DEEP, _LOWER_DEPTH = 12, 3 / 4  # an encoder of so many layers may be read this far up


def _build(data: Sentences, options: Training) -> Start[Tagging]:
    per, labels = data.train[0].per, data.facts["labels"]
    if not data.train[0].from_spans:
        refuse(options, ["grain"], "is for entities that are marked as spans. Give such data")
    grain = grain_for(data.train, options.grain, exact=not options.grain)
    max_span = max_span_for(data.train, grain)
    if data.unlabelled:  # so a bad file is found before the base loads
        notify(f"Read {len(data.unlabelled):,} new unlabelled texts.")
    if per == "word":
        choice = bases.for_words([item.raw for item in data.split.train], options)
    else:
        choice = bases.Choice(bases.named(options, None))
    bases.require_classes_kept(choice.base, "tag", labels, _kind)
    if not choice.base and not options.attention:
        options = replace(options, attention="bidirectional")
    untrained = partial(_untrained, grain=grain, max_span=max_span)
    start = untrained(choice, data, options)
    if data.unlabelled:
        start = self_training.with_teachers(start, data, options, untrained)
    return retraining.with_last_stage(start, data)


def _untrained(
    choice: bases.Choice, data: Sentences, options: Training, *, grain: Grain, max_span: int
) -> Start[Tagging]:
    per, labels = data.train[0].per, data.facts["labels"]

    def make_task(backbone: Backbone) -> Tagging:
        window = window_size(backbone.transformer.config, options.context)
        task = Tagging(
            backbone,
            labels=labels,
            per=per,
            look_ahead=backbone.transformer.config.causal and not options.attention,
            window=window,
            overlap=min(_OVERLAP, window // 4),
            from_spans=data.train[0].from_spans,
            grain=grain,
            max_span=max_span,
            iob1=uses_iob1(data.train),
            factored=is_bio(labels),
            columns=columns_to_remember(data.reading),
        )
        train = data.encoded_split(task).train
        if task.finds_entities:
            task.start_from_counts(train)
        lower = max(round(backbone.depth * _LOWER_DEPTH), options.freeze or 0)
        if backbone.is_encoder and backbone.depth >= max(_DEEP, lower + 1) and not options.depth:
            task.to(pick_device(options.device))
            depths = lower, backbone.depth
            backbone.depth = ranks.on_leader(lambda: best_depth(task, train, depths))
            notify(f"The head reads layer {backbone.depth}, where these tags are clearest.")
        return task

    tokens = "char", " " if per == "word" else ""
    return fine_tuning.build(choice, data, options, make_task, tokens=tokens)


def _schedule(start: Start[Tagging], data: Sentences) -> Job:
    job = fine_tuning.schedule(start, data)
    if start.decisions.retrains:
        job = retraining.from_the_start(job, start.task, data)
    if start.decisions.pseudo_labels is not None:
        job = self_training.with_pseudo_labels(job, start.task, data)
    return job


def _kind(label: str) -> str:
    """The tags of one type of entity are one class, whatever their scheme."""
    tag = parse_tag(label)
    return class_key(tag.type if tag else label)


def _export(task: Tagging) -> Export:
    settings = task.codec.settings
    if not task.backbone.is_encoder or settings.per != "word":
        raise InputError(
            "A tag head can be exported only if it reads words with an encoder: no other is "
            "like a head in transformers. Train with a base such as FacebookAI/roberta-base."
        )
    how = "on its own, as with `is_split_into_words=True`"
    notes = [
        f"Each word was tokenised {'as it stands in raw text' if settings.from_spans else how}. "
        "Its label is that of its first token."
    ]
    return Export(
        head="token",
        template=task.backbone.template,
        max_tokens=settings.window,
        weight=task.head.matrix.detach(),
        bias=task.balanced(task.head.bias.detach()),
        labels=task.labels,
        notes=notes,
    )


TAG = TaskSpec(
    recipe_for=lambda *_: Recipe(read_data, _build, _schedule),
    restore=Tagging.restore,
    export=_export,
)
