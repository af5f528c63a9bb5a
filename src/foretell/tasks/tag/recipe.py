"""Tagging: characters from scratch, and words and spans from a trained base."""

from dataclasses import replace

from foretell.checks import refuse
from foretell.data.classes import Classes, class_key, class_names
from foretell.data.splits import Labelled
from foretell.data.tag.entities import Scheme, is_bio
from foretell.data.tag.records import Tagged, filled, read_sequences
from foretell.data.tag.schemes import parse_tag
from foretell.errors import InputError
from foretell.files.columns import columns_to_remember
from foretell.files.picked import was_picked
from foretell.files.tables import Source, name_of
from foretell.inference.windows import window_size
from foretell.models.backbone import Backbone
from foretell.options import Reading, Training
from foretell.predict.tagging import targets_of
from foretell.progress import notify
from foretell.tasks import bases, fine_tuning
from foretell.tasks.spec import Export, Recipe, Start, TaskSpec
from foretell.tasks.tag.decisions import grain_for, levels_for, uses_iob1
from foretell.tasks.tag.depth import best_depth
from foretell.tasks.tag.model import Tagging
from foretell.training import ranks
from foretell.training.devices import pick_device

_OVERLAP = 64  # tokens on each side of a window, but at most a quarter of it
_DEEP, _LOWER_DEPTH = 12, 3 / 4  # an encoder of so many layers may be read this far up


def _read(
    train: Source, valid: Source | None, options: Training, reading: Reading
) -> Labelled[Tagged]:
    everything = list(read_sequences(train, reading, labels=True))
    sequences = filled(everything, train)
    per, spans = sequences[0].per, sequences[0].from_spans
    labels = _labels(sequences, name_of(train))
    facts = {"examples": len(everything), "labels": labels}
    if spans:
        facts["spans"] = sum(len(sequence.spans or ()) for sequence in sequences)
    held_out, finds_entities = None, uses_iob1(sequences) or is_bio(labels)
    if valid is not None:
        held_out = filled(read_sequences(valid, reading, labels=True, per=per, spans=spans), valid)
        classes, scheme = Classes(labels), Scheme(labels) if finds_entities else None
        for sequence in held_out:  # find an unknown label before the model loads
            targets_of(sequence, classes, scheme)
    return Labelled(
        name=name_of(train),
        train=sequences,
        valid=held_out,
        facts=facts,
        reading=reading,
        seed=options.seed,
        picked=[index for index, tagged in enumerate(sequences) if was_picked(tagged.record.cells)],
    )


def _labels(sequences: list[Tagged], name: str) -> list[str]:
    if not sequences[0].from_spans:
        seen = (label for sequence in sequences for label in sequence.labels)
        return class_names(seen, name, exact=sequences[0].per == "character")  # "a" is not "A"
    types = [span.label for sequence in sequences for span in sequence.spans or ()]
    if not types:
        raise InputError(f"{name} has no entity to learn from. Mark some spans.")
    # The empty name stands for no entity. Any type may turn out to be several words long.
    types = list(filter(None, class_names(["", *types], name)))
    return [*(f"{role}-{kind}" for role in "BI" for kind in types), "O"]


def _build(data: Labelled[Tagged], options: Training) -> Start[Tagging]:
    per, labels = data.train[0].per, data.facts["labels"]
    if not data.train[0].from_spans:
        refuse(options, ["grain"], "is for entities that are marked as spans. Give such data")
    grain = grain_for(data.train, options.grain, exact=not options.grain)
    levels = levels_for(data.train)
    if per == "word":
        choice = bases.for_words([item.raw for item in data.split.train], options)
    else:
        choice = bases.Choice(bases.named(options, None))
    bases.require_classes_kept(choice.base, "tag", labels, _kind)
    if not choice.base and not options.attention:
        options = replace(options, attention="bidirectional")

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
            levels=levels,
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
    start = fine_tuning.build(choice, data, options, make_task, tokens=tokens)
    return start._replace(plans=fine_tuning.with_all_rows(start.plans[0], data))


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
    recipe_for=lambda *_: Recipe(_read, _build, fine_tuning.schedule),
    restore=Tagging.restore,
    export=_export,
)
