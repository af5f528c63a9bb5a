"""Sequences of characters or words that each have a label: for tag."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate, starmap
from pathlib import Path
from typing import Any, Literal, get_args

from foretell.changes import leave_out
from foretell.checks import refuse_unused
from foretell.data.tag.conll import blocks_of_columns, conll_rows
from foretell.data.tag.entities import is_bio, is_iob1, spans_of
from foretell.data.tag.levels import have_overlap, outermost
from foretell.data.tag.schemes import is_one_tag, parse_tag
from foretell.data.tag.spans import are_spans, read_spans
from foretell.data.tag.words import Grain, Offsets, Span, split_words, tags_for
from foretell.errors import InputError
from foretell.files.columns import (
    Columns,
    Field,
    as_list,
    is_ours,
    plain_name,
    require_one_label_column,
    value_at,
)
from foretell.files.delimited import first_line_names, is_plain
from foretell.files.folders import class_folder_rows
from foretell.files.layouts import refuse_other_format
from foretell.files.several import by_file, each_file, quietly, refuse_reviewed_twice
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

Per = Literal["character", "word"]

_TEXTS = "tokens", "words", "text", "sentence", "token", "word"
_LABELS = "labels", "tags", "ner_tags", "label", "tag", "ner"
_RAW_TEXTS = "text", "sentence"
_SPLIT_TEXTS = "tokens", "words"
_SPANS = "ents", "entities", "spans", "text_pair.entities"  # the last is spaCy's pair, in Python
_CONLL_SUFFIXES = ".conll", ".bio", ".iob"
_MANY = 20  # lines or records, past which a pattern is no accident


@dataclass(frozen=True)
class Tagged:
    per: Per
    units: list[str]
    labels: list[str]  # empty if they were not read; of spans, they mark the outermost
    record: Record = field(repr=False)
    raw: str = ""  # the text as it was given, or else its units joined
    offsets: Offsets = field(default_factory=list)  # of each unit in `raw`
    from_spans: bool = False  # whether its units are those of `split_words`
    spans: list[Span] | None = None  # as they were marked, if its labels came from spans
    is_raw: bool = False  # whether its words are only what white space parts

    @property
    def text(self) -> str:
        return ("" if self.per == "character" else " ").join(self.units)

    @property
    def content(self) -> object:
        return self.units, self.spans if self.has_overlap else self.labels

    @property
    def has_overlap(self) -> bool:
        return have_overlap(self.spans or ())

    @property
    def entities(self) -> list[Span]:
        """All that it marks, by spans or by tags."""
        return self.spans or list(starmap(Span, spans_of(self.labels, self.offsets)))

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
    spans: bool = False,
) -> Iterator[Tagged]:
    """Yield every record. If `per` is None, the labels say what a unit is.

    With `spans`, a text that has no labels is split as the texts of spans are.
    """
    if labels:
        require_one_label_column(options)
    items = (
        item
        for file, own in each_file(source, options, labels)
        for item in _sequences(file, tag_fields(own, remembered)[: 1 + labels], own, per, spans)
    )
    if labels:
        labelled = list(items)
        refuse_reviewed_twice(labelled)
        yield from labelled if per else _in_one_scheme(labelled)
    else:
        yield from items


def tag_fields(options: Reading, remembered: Columns | None = None) -> list[Field]:
    label = Field.of("label", options, remembered, (*_LABELS, *_SPANS), sparse=True)
    return [Field.of("text", options, remembered, _TEXTS), label]


def holds_tags(source: Source, options: Reading) -> bool:
    """Whether the first file is CoNLL, or its labels are spans or entity tags."""
    file, own = next(each_file(source, options, labels=True))
    if suffix_of(Path(name_of(file))).startswith(_CONLL_SUFFIXES):
        return True

    def has_entities(record: Record) -> bool:
        if not record.fields["label"] or are_spans(_value(record, "label")[1]):
            return bool(record.fields["label"])
        words = _tagged(record, "word")
        return words.fits and len(words.units) > 1 and is_bio(words.labels)

    return bool(quietly(lambda: any(map(has_entities, _records(file, tag_fields(own), own, None)))))


def marks_column(item: Tagged) -> str:
    """Return the column for its spans or tags: the user's own, unless that holds the other kind."""
    column, value = next(iter(item.record.fields.get("label", {}).items()), ("", None))
    has_spans = are_spans(value) or as_list(value) == []
    usual = "spans" if item.from_spans else "labels"
    return column if column and has_spans == item.from_spans else usual


def _in_one_scheme(items: list[Tagged]) -> list[Tagged]:
    """Where files mark their entities in different ways, give all of them words and BIO tags.

    Tags cannot hold entities that overlap, so if any do, all of the files get spans.
    """
    files = by_file(items)
    if len(files) < 2:
        return items
    kinds, schemes = set(), set()
    for file in files:
        tags = list({tag for item in file for tag in item.labels})
        kinds.add((file[0].per, "O" in tags or is_bio(tags)))
        marks = any(tag.role in "ES" for tag in filter(None, map(parse_tag, tags)))
        schemes.add((file[0].from_spans, marks, is_iob1(item.labels for item in file)))
        if len(kinds) > 1:
            raise InputError(
                f"{items[0].record.source} and {file[0].record.source} hold different kinds of "
                "tags. Give files that all mark entities, all tag words, or all tag characters."
            )
    if len(schemes) == 1 or kinds != {("word", True)}:
        return items
    if any(item.has_overlap for item in items):
        return [in_pieces(item, "words", item.entities) for item in items]
    items = list(map(with_conll_words, items))
    tagged = (replace(item, from_spans=False, spans=None) for item in items)
    return [replace(item, labels=tags_for(item.entities, item.offsets)) for item in tagged]


def _sequences(
    source: Source, fields: list[Field], options: Reading, per: Per | None, spans: bool
) -> Iterator[Tagged]:
    labels = len(fields) > 1
    records: Iterable[Record] = _records(source, fields, options, "word" if spans else per)
    if labels:
        records = list(records)
        if (lists := _span_lists(records, fields[1], preferred=spans)) is not None:
            if per == "character":
                raise InputError(f"{name_of(source)} has spans, but this model tags characters.")
            texts = [_raw_text(record, fields[0]) for record in records]
            for row, found in read_spans(zip(records, texts, lists, strict=True), source, options):
                yield _split(row.record, row.text, split_words(row.text), found)
            return
        if options.skip_unlabelled:
            unlabelled = [record.where for record in records if not record.text("label")]
            leave_out(unlabelled, "unlabelled records")
            records = [record for record in records if record.text("label")] or records
        if lacking := next((record for record in records if not record.fields["label"]), None):
            raise fields[1].missing(lacking.where, lacking.columns or ())
    if per is None:
        records = list(records)
        per = "word" if spans else _unit_of(records, name_of(source))
    for record in records:
        if spans and not labels and (raw := _raw_text(record, fields[0])) is not None:
            yield _split(record, raw, split_words(raw))
            continue
        sequence = _tagged(record, per)
        if labels and not sequence.fits:
            raise InputError(
                f"{record.where} has {len(sequence.units):,} {per}s but "
                f"{sum(map(bool, sequence.labels)):,} labels. "
                f"Give each {per} one{', spaces included' if per == 'character' else ''}."
            )
        yield sequence


def with_conll_words(item: Tagged) -> Tagged:
    """Split raw text as a CoNLL file would have it. Words that came with tags stay as they are."""
    if item.from_spans or (item.is_raw and not item.labels):
        return _split(item.record, item.raw, split_words(item.raw, as_conll=True), item.spans)
    return item


def in_pieces(item: Tagged, grain: Grain, spans: list[Span]) -> Tagged:
    return _split(item.record, item.raw, split_words(item.raw, grain), spans)


def _span_lists(records: list[Record], label: Field, *, preferred: bool) -> list[Any] | None:
    """Return each record's spans as they are written, or None if the labels are tags."""
    in_label = [next(iter(record.fields["label"].values()), None) for record in records]
    we_wrote_spans = is_ours(records[0].cells) and set(records[0].fields["label"]) == {"spans"}
    if we_wrote_spans or any(map(are_spans, in_label)):
        return in_label
    beside = [None if label.given else _first_of(_SPANS, record) for record in records]
    if any(map(are_spans, beside)):
        if preferred or not all(map(_has_tags, records)):
            return beside
    empty = all(as_list(value) == [] for value in in_label)
    return in_label if empty and any(_first_of(_RAW_TEXTS, record) for record in records) else None


def _has_tags(record: Record) -> bool:
    fits = (_tagged(record, per).fits for per in get_args(Per))
    return bool(record.fields["label"]) and bool(quietly(lambda: any(fits)))


def _split(record: Record, raw: str, offsets: Offsets, spans: list[Span] | None = None) -> Tagged:
    words = [raw[start:end] for start, end in offsets]
    labels = [] if spans is None else tags_for(outermost(spans), offsets)
    return Tagged("word", words, labels, record, raw, offsets, from_spans=True, spans=spans)


def _raw_text(record: Record, text: Field) -> str | None:
    """Return the text before any splitting, which a record may have beside its tokens."""
    (column, value), *others = record.fields["text"].items()
    if others:
        return None if "label" in record.fields else record.text("text")
    if not isinstance(value, list) and plain_name(column) not in _SPLIT_TEXTS:
        return record.string(value, column)
    beside = None if text.given else _first_of(_RAW_TEXTS, record)
    if isinstance(beside, str):
        return beside
    return value if isinstance(value, str) and as_list(value) == [value] else None


def _first_of(names: Iterable[str], record: Record) -> Any:
    columns = record.columns or record.cells
    found = Field("", "", (), tuple((name,) for name in names)).find(columns)
    return value_at(columns, found[0]) if found else None


def _unit_of(records: list[Record], name: str) -> Per:
    """Return the unit that the labels of more records fit."""
    words, characters = (
        [_tagged(record, per) for record in records] for per in ("word", "character")
    )
    if len(records) >= _MANY and all(len(item.units) <= 1 and item.fits for item in words):
        if not all(item.fits for item in characters):
            raise InputError(
                f"Each record of {name} is one word. Put a whole sentence in each, or save it as "
                "a .conll file with a blank line after each sentence."
            )
    by_word, by_character = (sum(item.fits for item in each) for each in (words, characters))
    is_text = isinstance(next(iter(records[0].fields["text"].values())), str)
    spaced = any(" " in item.labels for item in characters)
    tied_for_words = by_word == by_character and (spaced or not is_text)
    return "word" if by_word > by_character or tied_for_words else "character"


def _tagged(record: Record, per: Per) -> Tagged:
    units = _items(record, "text", per)
    labels = _items(record, "label", per) if "label" in record.fields else []
    if per == "character" and labels and len(labels) != len(units):  # a list, written as text
        listed = _items(record, "label", "word")
        if len(listed) > 1:
            labels = listed
    column, value = _value(record, "text")
    if per == "word" and isinstance(value, str) and value.split() == units:
        offsets = [match.span() for match in re.finditer(r"\S+", value)]
        is_raw = plain_name(column) not in _SPLIT_TEXTS
        return Tagged(per, units, labels, record, value, offsets, is_raw=is_raw)
    gap = " " if per == "word" else ""
    starts = accumulate((len(unit + gap) for unit in units), initial=0)
    offsets = [(start, start + len(unit)) for start, unit in zip(starts, units, strict=False)]
    return Tagged(per, units, labels, record, gap.join(units), offsets)


def _value(record: Record, name: str) -> tuple[str, Any]:
    (column, value), *others = record.fields[name].items()
    if name == "text" and isinstance(value, list) and value and isinstance(value[0], Mapping):
        value = _first_of(_RAW_TEXTS, record) or value  # Prodigy's and spaCy's tokens are objects
    return column, record.text(name) if others else value


def _items(record: Record, name: str, per: Per) -> list[str]:
    """Return a list's items, or the characters or words of a text."""
    column, value = _value(record, name)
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
    if len(fields) > 1:  # with labels
        refuse_other_format(path)
    elif os.path.isdir(path):
        rows = class_folder_rows(path, options.encoding, labels=False, split="test")
        return as_records(rows, fields, str(path))
    file = TextFile(path, options.encoding)
    if (form := _format_of(file, fields, options, per)) == "table":
        return read_records(file, fields, options)
    refuse_unused(options, ["where"], f"{path} is no table")
    if form == "lines":
        return line_records(file, fields)
    refuse_unused(options, ["delimiter"], f"{path} is read as CoNLL, which shows its own")
    sentences = conll_rows(file, fields, no_header=options.no_header)
    return as_records(sentences, tag_fields(Reading())[: len(fields)], str(path))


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
    # A table's last cell has many tags.
    if rows and all(" " not in row[-1] or is_one_tag(row[-1]) for row in rows):
        return "conll"
    if options.no_header or options.delimiter or suffix_of(file.path) in TABLE_SUFFIXES:
        return "table"
    header = dict.fromkeys(first_line_names(file))
    are_named = all(wanted.find(header) and not wanted.by_number for wanted in fields)
    return "table" if are_named else "conll"


def filled(sequences: Iterable[Tagged], source: Source) -> list[Tagged]:
    if kept := [sequence for sequence in sequences if sequence.units]:
        return kept
    raise InputError(f"{name_of(source)} has nothing to tag: every text is empty.")
