"""Tagging: characters from scratch, and words from a trained base."""

from dataclasses import replace

from foretell.files.columns import columns_to_remember
from foretell.files.tables import Source, name_of
from foretell.options import Reading, Training
from foretell.tasks import fine_tuning
from foretell.tasks.classes import Classes, class_names
from foretell.tasks.splits import split_records
from foretell.tasks.tag.model import Tagging, filled
from foretell.tasks.tag.records import Tagged, read_sequences
from foretell.training.job import Job, chosen_base


def prepare(train: Source, valid: Source | None, options: Training, reading: Reading) -> Job:
    everything = list(read_sequences(train, reading, labels=True))
    sequences = filled(everything, train)
    per = sequences[0].per
    base = chosen_base(options, fine_tuning.DEFAULT_BASE if per == "word" else None)
    seen = (label for sequence in sequences for label in sequence.labels)
    labels = class_names(seen, name_of(train), exact=per == "character")  # "a" is not "A"
    held_out = None
    if valid is not None:
        held_out = filled(read_sequences(valid, reading, labels=True, per=per), valid)
        _require_known(labels, held_out)
    split = split_records(sequences, held_out, options.seed, name_of(train))

    if not base and not options.attention:
        options = replace(options, attention="bidirectional")
    texts = [" " + it.text if per == "word" else it.text for it in split.train]
    begun = fine_tuning.start(base, texts, options)
    task = Tagging(
        begun.transformer,
        begun.tokenizer,
        labels=labels,
        per=per,
        look_ahead=begun.transformer.config.causal and not options.attention,
        window=options.context,
        depth=fine_tuning.reading_depth(begun, options),
        columns=columns_to_remember(reading),
    )
    return fine_tuning.job(task, begun, split, len(everything), options)


def _require_known(labels: list[str], sequences: list[Tagged]) -> None:
    """Encoding would find an unknown label too, but only after the model has loaded."""
    classes = Classes(labels)
    for sequence in sequences:
        for label in sequence.labels:
            classes.index(label, sequence.record.where)
