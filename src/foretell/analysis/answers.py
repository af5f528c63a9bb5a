"""Each row's label and a model's answer by name, so that models with other classes compare."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from foretell.changes import changed
from foretell.data.classes import class_key, listed, renamed
from foretell.data.tag.entities import Entity, entities, is_bio, spans_of
from foretell.data.tag.records import filled
from foretell.data.text.label_sets import label_sets
from foretell.data.text.records import Text, usable
from foretell.errors import InputError
from foretell.files.tables import Source
from foretell.options import Reading
from foretell.predict.codec import Codec
from foretell.predict.labels import LabelType, MultiLabel, is_unfilled
from foretell.predict.tagging import TagCodec
from foretell.predict.text import TextCodec

Marks = set[Entity]  # the label of a whole text starts and ends at 0


class Names:
    """Gives a class one name in the data and in every model. --none-label becomes None."""

    def __init__(self, reading: Reading, settings: Sequence[dict[str, Any]]) -> None:
        """A model with no stored classes answers zero-shot, and has those of the data."""
        stored = list(map(_classes, settings))
        alike = any(len(set(map(class_key, classes))) < len(classes) for classes in stored)
        self.reading, self._key = reading, str if alike or reading.label_kind else class_key
        self._by_key: dict[str, Any] = {}
        if reading.none_label:
            self._by_key[self._key(reading.none_label)] = None
        self.met: dict[str, Any] = {}  # by the name as it was written
        self.classes = [set(map(self._name, own)) - {None} if own else None for own in stored]

    def _name(self, name: str) -> Any:
        if name not in self.met:
            new = renamed(self.reading, name)
            self.met[name] = self._by_key.setdefault(self._key(new), new)
        return self.met[name]

    def marks(self, found: Iterable[tuple[int, int, str | None]]) -> Marks:
        marks = set()
        for start, end, label in found:
            name = None if label is None else self._name(label)
            if name is not None:
                marks.add((start, end, name))
        return marks

    def wanted(self, found: Sequence[Entity], where: str) -> Marks:
        new = [label for *_, label in found if label not in self.met]
        for label in [renamed(self.reading, written) for written in new]:
            if self._key(label) not in self._by_key and None not in self.classes:
                raise InputError(
                    f"{where} has the label {label[:80]!r}, which none of the models knows; they "
                    f"know {listed([*filter(None, self._by_key.values())])}. If it is one of "
                    "those, add --rename OLD=NEW. If it means no class, name it in --none-label."
                )
            if (name := self._by_key.get(self._key(label))) not in (None, label):
                changed("labels_merged", 1, f"Reading the label {label!r} as {name!r}.")
        return self.marks(found)

    def refuse_unmatched(self) -> None:
        unmatched = [("--rename", old) for old in self.reading.rename or () if old not in self.met]
        if self.reading.none_label and None not in self.met.values():
            unmatched.append(("--none-label", self.reading.none_label))
        for flag, name in unmatched:
            raise InputError(
                f"{flag} names {name[:80]!r}, which is no label of the data or of a model. Those "
                f"are {listed(list(self.met))}. Correct it, or leave it out."
            )


def labelled_rows(
    codec: Codec[Any, Any], data: Source, names: Names
) -> tuple[list[Any], list[Marks]]:
    """Return the labelled rows, even of classes that the model lacks, and their labels."""
    items: list[Any]
    if isinstance(codec, TagCodec):
        items = filled(codec.read(data, names.reading, labels=True), data)
        spans = spans_of if codec.decoder.finds_entities else _units
        labels = [item.spans or spans(item.labels, item.offsets) for item in items]
        # A tag that the model has stands in for those that it may lack.
        items = [
            replace(item, labels=codec.settings.labels[:1] * len(item.units), spans=None)
            for item in items
        ]
    elif isinstance(codec, TextCodec) and codec.task == "classify":
        rows = list(codec.read(data, names.reading, labels=True))
        several = codec.metric == "micro_f1"
        items = usable(rows, names.reading, data, several, classes=True)
        written = _written(codec.label_type, items, names)
        labels = [[(0, 0, label) for label in row] for row in written]
    else:
        items = codec.labelled(data, names.reading)
        return items, [_option(item, item.label) for item in items if codec.task == "choose"]
    wanted = [names.wanted(row, item.record.where) for row, item in zip(labels, items, strict=True)]
    names.refuse_unmatched()
    return items, wanted


def require_known_names(codec: TextCodec, texts: list[Text], reading: Reading) -> None:
    """Refuse a --rename or --none-label that names no label of the rows or of the model."""
    if not reading.rename and not reading.none_label:
        return
    names = Names(reading, [codec.stored()])
    if isinstance(codec.label_type, MultiLabel):
        labels = [label for row in _written(codec.label_type, texts, names) for label in row]
    else:
        labels = [text.label for text in texts]
    names.marks((0, 0, label) for label in labels)
    names.refuse_unmatched()
    for label in codec.label_type.labels:
        if names.met[label] is None and (name := renamed(reading, label)) != reading.none_label:
            raise InputError(
                f"--none-label names {reading.none_label!r}, and the model spells that class "
                f"{name!r}. Spell it as the model does."
            )


def predicted_marks(item: Any, result: dict[str, Any], names: Names) -> Marks:
    """`result` is what `predict` gives for the item."""
    if "entities" in result:
        return names.marks(
            (entity["start"], entity["end"], entity["label"]) for entity in result["entities"]
        )
    if "tokens" in result:
        return names.marks(_units(result["labels"], item.offsets))
    if isinstance(result.get("label"), int):
        return _option(item, result["label"])
    return names.marks((0, 0, label) for label in result.get("labels", [result.get("label")]))


def _classes(settings: dict[str, Any]) -> list[str]:
    labels: list[str] = settings.get("labels", [])
    if "per" in settings and (is_bio(labels) or settings.get("iob1")):
        return sorted({kind for label in labels for *_, kind in entities([label])})
    return labels


def _written(label_type: LabelType, texts: list[Text], names: Names) -> list[list[str]]:
    """The model's own parser refuses the flags of another kind, and rows that await a label."""
    plain = replace(names.reading, rename=None, none_label=None)
    label_type.parse(texts if any(map(is_unfilled, texts)) else [], plain)
    if not isinstance(label_type, MultiLabel):
        return [[text.label] for text in texts]
    reading = replace(plain, label_separator=plain.label_separator or label_type.separator)
    return label_sets(texts, reading, list(names.met))


def _units(labels: Sequence[str], offsets: Sequence[tuple[int, int]]) -> list[Entity]:
    return [(*span, label) for span, label in zip(offsets, labels, strict=True)]


def _option(question: Any, index: int) -> Marks:
    return {(index, 0, question.choices[index])}
