"""A row of the user's, before and after it is labelled."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from foretell.analysis.editing import Editable, editable
from foretell.data.tag.records import Tagged, read_sequences
from foretell.data.tag.words import Span
from foretell.data.text.records import Text, read_texts
from foretell.files.columns import CHOSEN_BY, plain_name
from foretell.files.tables import Source
from foretell.options import Reading
from foretell.runs.learned import fingerprint, without_punctuation

Task = Literal["classify", "tag"]
Item = Text | Tagged
Answer = tuple[str, ...] | tuple[Span, ...]  # classes or entities; empty if it has none

LABEL_COLUMNS = {"classify": "label", "tag": "spans"}
NO_CLASS = "none"  # the label of a text that is in no class
_LINE_BREAK, _HALF_A_CHARACTER = re.compile(r"\r\n?"), re.compile(r"[\ud800-\udfff]")


class Row(NamedTuple):
    text: str  # the offsets of its entities count in this
    key: int  # which its copies and near-copies share
    source: Editable
    answer: Answer | None = None

    @property
    def number(self) -> Any:
        return self.source.added["row"]

    @property
    def chosen_by(self) -> Any:
        return self.source.added[CHOSEN_BY]

    @property
    def names(self) -> list[str]:
        """The classes that it has, or the type of each entity."""
        return [part.label if isinstance(part, Span) else part for part in self.answer or ()]

    @property
    def spans(self) -> list[Span]:
        return [part for part in self.answer or () if isinstance(part, Span)]

    def chosen(self, method: str) -> "Row":
        added = {**self.source.added, CHOSEN_BY: method}
        return self._replace(source=self.source._replace(added=added))

    def renamed(self, old: str, new: str) -> "Row":
        if old not in self.names:
            return self
        parts: list[Any] = []
        for part, name in zip(self.answer or (), self.names, strict=True):
            name = new if name == old else name
            parts.append(part._replace(label=name) if isinstance(part, Span) else name)
        return self._replace(answer=tuple(dict.fromkeys(parts)))


def text_of(item: Item) -> str:
    return item.raw if isinstance(item, Tagged) else item.text


def key_of(text: str) -> int:
    return without_punctuation(fingerprint(text))


def read_items(
    source: Source, reading: Reading, task: Task, *, paired: bool | None = False
) -> Iterator[Item]:
    if task == "tag":
        return read_sequences(source, reading, labels=False, per="word", spans=True)
    return read_texts(source, reading, labels=False, paired=paired)


def unlabelled_row(item: Item, number: int, task: Task) -> Row:
    """A column of the user's that has the name of ours is kept, as `input_label`."""
    column, record = LABEL_COLUMNS[task], item.record
    if isinstance(item, Tagged):
        item = replace(item, from_spans=True)
    source = editable(item, {column: None}, {"row": number, CHOSEN_BY: None})
    cells = {}
    for name, cell in source.cells.items():
        if plain_name(name) == column and name not in record.fields["text"]:
            name = f"input_{name}"
            while name in source.cells:
                name = f"input_{name}"
        cells[name] = cell
    text, fields = text_of(item), source.fields
    if isinstance(item, Tagged):  # a table keeps neither of these as it is, so offsets would shift
        text = _HALF_A_CHARACTER.sub("\ufffd", _LINE_BREAK.sub("\n", text))
        fields = fields | {"text": dict.fromkeys(fields["text"], text)}
    return Row(text, key_of(text), Editable(cells, fields, source.added))
