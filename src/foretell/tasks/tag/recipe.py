"""Tagging: characters from scratch, and words from a trained base."""

from dataclasses import replace

from foretell.errors import InputError
from foretell.files.columns import columns_to_remember
from foretell.files.tables import Source, name_of
from foretell.options import Reading, Training
from foretell.tasks import bases, fine_tuning
from foretell.tasks.classes import Classes, class_names
from foretell.tasks.spec import Export, Start, TaskSpec
from foretell.tasks.splits import Labelled
from foretell.tasks.tag.model import Tagging, filled
from foretell.tasks.tag.records import Tagged, read_sequences


def _read(
    train: Source, valid: Source | None, options: Training, reading: Reading
) -> Labelled[Tagged]:
    everything = list(read_sequences(train, reading, labels=True))
    sequences = filled(everything, train)
    per, seen = sequences[0].per, (label for sequence in sequences for label in sequence.labels)
    labels = class_names(seen, name_of(train), exact=per == "character")  # "a" is not "A"
    held_out, classes = None, Classes(labels)
    if valid is not None:
        held_out = filled(read_sequences(valid, reading, labels=True, per=per), valid)
        for sequence in held_out:  # find an unknown label before the model loads
            for label in sequence.labels:
                classes.index(label, sequence.record.where)
    return Labelled(
        name=name_of(train),
        train=sequences,
        valid=held_out,
        facts={"examples": len(everything), "labels": labels},
        reading=reading,
        seed=options.seed,
    )


def _build(data: Labelled[Tagged], options: Training) -> Start:
    per, train = data.train[0].per, data.split.train
    base = fine_tuning.chosen_base(options, bases.DECODER if per == "word" else None)
    if not base and not options.attention:
        options = replace(options, attention="bidirectional")
    space = " " * (per == "word")
    backbone, plan = fine_tuning.start(base, lambda: [space + it.text for it in train], options)
    fine_tuning.set_depth(backbone, plan, options, top=not base)
    task = Tagging(
        backbone,
        labels=data.facts["labels"],
        per=per,
        look_ahead=backbone.transformer.config.causal and not options.attention,
        window=options.context,
        columns=columns_to_remember(data.reading),
    )
    return Start(task, plan, base)


def _export(task: Tagging) -> Export:
    if not task.backbone.is_encoder or task.per != "word":
        raise InputError(
            "A tag head can be exported only if it reads words with an encoder: no other is "
            "like a head in transformers. Train with a base such as FacebookAI/roberta-base."
        )
    weights = task.head.state_dict()
    return Export(
        head="token",
        template=task.backbone.template,
        max_tokens=task.window,
        weight=weights["weight"],
        bias=weights["bias"],
        labels=task.labels,
        example='"Some text.", aggregation_strategy="first"',
        notes=[
            "Each word was tokenised on its own, as with `is_split_into_words=True`. Its label is "
            "that of its first token."
        ],
    )


TAG = TaskSpec(
    title="A tagger",
    options=f"{fine_tuning.OPTIONS} text_column attention=bidirectional",
    has_classes=True,
    read=_read,
    build=_build,
    restore=Tagging.restore,
    schedule=fine_tuning.schedule,
    export=_export,
)
