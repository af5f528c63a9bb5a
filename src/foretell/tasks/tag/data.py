"""A user's tagged sentences, read and checked before any model loads."""

from copy import copy
from dataclasses import dataclass, field
from functools import cached_property

from foretell.checks import refuse
from foretell.data.classes import Classes, class_names
from foretell.data.splits import Labelled, checksum
from foretell.data.tag.entities import Scheme, is_bio
from foretell.data.tag.records import Tagged, filled, read_sequences
from foretell.data.unlabelled import new_texts
from foretell.errors import InputError
from foretell.files.columns import columns_to_remember
from foretell.files.picked import was_picked
from foretell.files.several import as_files
from foretell.files.tables import Source, name_of
from foretell.models.files import Weights
from foretell.options import Reading, Training
from foretell.predict.tagging import targets_of
from foretell.tasks.tag.decisions import uses_iob1

_MAX_TEXTS, _MAX_CHARACTERS = 4000, 400_000  # unlabelled; about 100,000 tokens


@dataclass(kw_only=True)
class Sentences(Labelled[Tagged]):
    unlabelled_source: Source | None = None
    untrained: Weights = field(default_factory=dict)  # where a second training starts

    @property
    def checksums(self) -> dict[str, int]:
        more = {"unlabelled text": checksum(self.unlabelled)} if self.unlabelled else {}
        return super().checksums | more

    def for_another_model(self) -> "Sentences":
        """Return the same texts and split, without this model's tokens."""
        other = copy(self)
        other._examples = None
        return other

    @cached_property
    def unlabelled(self) -> list[Tagged]:
        """The texts to self-train on. Any labels in their file are never read."""
        if (source := self.unlabelled_source) is None:
            return []
        items = read_sequences(
            source,
            Reading(encoding=self.reading.encoding, sheet=self.reading.sheet),
            labels=False,
            per=self.train[0].per,
            remembered=columns_to_remember(self.reading),
            spans=self.train[0].from_spans,
        )
        labelled = self.keys(self.train + (self.valid or []))
        kept, room = [], _MAX_CHARACTERS
        for item in new_texts(items, name_of(source), labelled, self.past.key, _MAX_TEXTS):
            if len(item.raw) <= room:
                kept.append(item)
                room -= len(item.raw)
        if not kept:
            raise InputError(
                f"Each text in {name_of(source)} has over {_MAX_CHARACTERS:,} characters. "
                "Split them into paragraphs, one on each line."
            )
        return kept


def read_data(
    train: Source, valid: Source | None, options: Training, reading: Reading
) -> Sentences:
    everything = list(read_sequences(train, reading, labels=True))
    sequences = filled(everything, train)
    per, spans = sequences[0].per, sequences[0].from_spans
    labels = _labels(sequences, name_of(train))
    facts = {"examples": len(everything), "labels": labels}
    if spans:
        facts["spans"] = sum(len(sequence.spans or ()) for sequence in sequences)
    held_out, finds_entities = None, uses_iob1(sequences) or is_bio(labels)
    if not finds_entities:
        refuse(options, ["unlabelled"], "is for entities, and these tags mark none. Leave it out")
    if valid is not None:
        held_out = filled(read_sequences(valid, reading, labels=True, per=per, spans=spans), valid)
        classes, scheme = Classes(labels), Scheme(labels) if finds_entities else None
        for sequence in held_out:  # find an unknown label before the model loads
            targets_of(sequence, classes, scheme)
    return Sentences(
        name=name_of(train),
        train=sequences,
        valid=held_out,
        facts=facts,
        reading=reading,
        seed=options.seed,
        picked=[index for index, tagged in enumerate(sequences) if was_picked(tagged.record.cells)],
        unlabelled_source=as_files(options.unlabelled),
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
