"""Sequences of characters or words that each have a label: for tag."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from foretell.errors import InputError
from foretell.files.columns import Columns, Field, as_list
from foretell.files.delimited import first_line_names, is_plain
from foretell.files.tables import (
    TABLE_SUFFIXES,
    Record,
    Source,
    as_path,
    as_records,
    line_records,
    name_of,
    read_records,
    suffix_of,
)
from foretell.files.text import TextFile
from foretell.options import Reading
from foretell.tasks.tag.conll import blocks_of_columns, conll_rows

Per = Literal["character", "word"]

_TEXTS = "tokens", "words", "text", "sentence", "token", "word"
_LABELS = "labels", "tags", "ner_tags", "label", "tag", "ner"
_CONLL_SUFFIXES = ".conll", ".bio", ".iob"
_MANY = 20  # lines or records, past which a pattern is no accident


@dataclass(frozen=True)
class Tagged:
    per: Per
    units: list[str]
    labels: list[str]  # empty if they were not read
    record: Record = field(repr=False)

    @property
    def text(self) -> str:
        return ("" if self.per == "character" else " ").join(self.units)

    @property
    def content(self) -> object:
        return self.units, self.labels

    @property
    def fits(self) -> bool:
        return len(self.units) == len(self.labels) and all(self.labels)


def read_sequences(
    source: Source,
    options: Reading,
    *,
    labels: bool,
    per: Per | None = None,
    remembered: Columns | None = None,
) -> Iterator[Tagged]:
    """Yield every record. If `per` is None, the labels say what a unit is."""
    fields = [Field.of("text", options, remembered, _TEXTS)]
    if labels:
        fields.append(Field.of("label", options, remembered, _LABELS))
    records: Iterable[Record] = _records(source, fields, options, per)
    if per is None:
        records = list(records)
        per = _unit_of(records, name_of(source))
    for record in records:
        sequence = _tagged(record, per)
        if labels and not sequence.fits:
            raise InputError(
                f"{record.where} has {len(sequence.units):,} {per}s but "
                f"{sum(map(bool, sequence.labels)):,} labels. "
                f"Give each {per} one{', spaces included' if per == 'character' else ''}."
            )
        yield sequence


def _unit_of(records: list[Record], name: str) -> Per:
    """Return the unit that the labels of more records fit."""
    words, characters = ([_tagged(it, per) for it in records] for per in ("word", "character"))
    if len(records) >= _MANY and all(len(it.units) <= 1 and it.fits for it in words):
        if not all(it.fits for it in characters):
            raise InputError(
                f"Each record of {name} is one word. Put a whole sentence in each, or save it as "
                "a .conll file with a blank line after each sentence."
            )
    by_word, by_character = (sum(it.fits for it in each) for each in (words, characters))
    is_text = isinstance(next(iter(records[0].fields["text"].values())), str)
    spaced = any(" " in it.labels for it in characters)
    tied_for_words = by_word == by_character and (spaced or not is_text)
    return "word" if by_word > by_character or tied_for_words else "character"


def _tagged(record: Record, per: Per) -> Tagged:
    units = _items(record, "text", per)
    labels = _items(record, "label", per) if "label" in record.fields else []
    if per == "character" and labels and len(labels) != len(units):  # a list, written as text
        labels = listed if (listed := _items(record, "label", "word"))[1:] else labels
    return Tagged(per, units, labels, record)


def _items(record: Record, name: str, per: Per) -> list[str]:
    """Return a list's items, or the characters or words of a text."""
    (column, value), *others = record.fields[name].items()
    if others:
        value = record.text(name)
    if per == "character" and isinstance(value, str):
        return list(value)
    listed = as_list(value)
    if isinstance(value, str) and not all(isinstance(item, str | int) for item in listed):
        listed = [value]  # brackets, but no list of words
    items = [record.string(item, column) for item in listed]
    if isinstance(value, list) or len(items) != 1:
        return items
    return list(items[0]) if per == "character" else items[0].split()


def _records(
    source: Source, fields: list[Field], options: Reading, per: Per | None
) -> Iterator[Record]:
    path = as_path(source)
    if path is None or suffix_of(path) in TABLE_SUFFIXES - {".tsv", ".tab"}:
        return read_records(source, fields, options)
    file = TextFile(path, options.encoding)
    match _format_of(file, fields, options, per):
        case "table":
            return read_records(file, fields, options)
        case "lines":
            return line_records(file, fields)
    standard = [
        Field.of("text", Reading(), None, _TEXTS),
        Field.of("label", Reading(), None, _LABELS),
    ]
    return as_records(conll_rows(file, fields), standard[: len(fields)], str(path))


def _format_of(
    file: TextFile, fields: list[Field], options: Reading, per: Per | None
) -> Literal["table", "lines", "conll"]:
    if suffix_of(file.path).startswith(_CONLL_SUFFIXES):
        return "conll"
    rows = blocks_of_columns(file)
    if len(fields) == 1 and is_plain(file, fields[0], options):
        # A few sentences may have equal lengths by chance.
        sure = len(rows) >= _MANY or any(row[1:] == [] or row[-1] == "O" for row in rows)
        return "conll" if sure and per != "character" else "lines"
    if rows and not any(" " in row[-1] for row in rows):  # a table's cell holds many labels
        return "conll"
    if options.no_header or options.delimiter or suffix_of(file.path) in TABLE_SUFFIXES:
        return "table"
    header = dict.fromkeys(first_line_names(file))
    return "table" if all(it.find(header) and not it.by_number for it in fields) else "conll"
