"""Texts, or pairs of texts, that each have one label: for classify and regress."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from foretell.errors import InputError
from foretell.files.columns import Columns, Field, plain_name
from foretell.files.delimited import is_plain
from foretell.files.documents import USUAL_TEXT_COLUMNS
from foretell.files.folders import class_folder_rows
from foretell.files.tables import (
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
from foretell.progress import notify

_PAIRS = {"text1": "text2", "sentence1": "sentence2", "premise": "hypothesis"}
_PAIRS |= {"question1": "question2", "#1 String": "#2 String"}  # Quora, MRPC
_LABELS = "label", "labels", "class", "category", "sentiment", "target", "score", "Quality"
LINE_BREAK = re.compile(r"<br\s{0,9}/?>|\r\n?", re.IGNORECASE)


@dataclass(frozen=True)
class Text:
    parts: tuple[str, ...]  # one text, or two
    label: str  # as it is written; empty if it was not read
    record: Record
    target: float = 0  # what the label stands for: a class's index, or a value

    @property
    def paired(self) -> bool:
        return len(self.parts) == 2

    @property
    def text(self) -> str:
        return "\n".join(self.parts)

    @property
    def content(self) -> object:
        return self.parts, self.label


def read_texts(
    source: Source,
    options: Reading,
    *,
    labels: bool,
    paired: bool | None = None,
    remembered: Columns | None = None,
    split: str = "test",
) -> Iterator[Text]:
    """Yield every row. If `paired` is None, texts are pairs where the data has a second column."""
    if paired is False and options.pair_column:
        raise InputError("This model was trained on single texts. Leave out --pair-column.")
    firsts = USUAL_TEXT_COLUMNS if paired is False else (*USUAL_TEXT_COLUMNS, *_PAIRS)
    fields = [Field.of("text", options, remembered, firsts)]
    if paired is not False:
        seconds = "text_pair", *_PAIRS.values()
        required = bool(paired or options.pair_column)
        fields.append(Field.of("pair", options, remembered, seconds, required=required))
    if labels:
        fields.append(Field.of("label", options, remembered, _LABELS))
    for record in _records(source, fields, options, split):
        # The user may have joined the usual second text to the first.
        has_pair = record.fields.get("pair", {}).keys() - record.fields["text"].keys()
        present = ["text", "pair"] if has_pair else ["text"]
        parts = tuple(tidied(record.text(name, "\n")) for name in present)
        yield Text(parts, _label(record, fields[-1]) if labels else "", record)


def with_targets(texts: Iterable[Text], targets: Iterable[float]) -> list[Text]:
    return [replace(text, target=target) for text, target in zip(texts, targets, strict=True)]


def tidied(text: str) -> str:
    return LINE_BREAK.sub("\n", text).strip()


def usable(texts: list[Text], options: Reading, source: Source) -> list[Text]:
    """Return the rows that can be learned from or scored."""
    if blank := [text for text in texts if not any(text.parts)]:
        notify(f"Leaving out {len(blank):,} rows with no text, from {blank[0].record.where} on.")
    texts = [text for text in texts if any(text.parts)]
    if unlabelled := [text for text in texts if not text.label]:
        if not options.skip_unlabelled:
            raise InputError(
                f"{unlabelled[0].record.where} has no label ({len(unlabelled):,} of {len(texts):,} "
                "rows have none). Fill it in, or leave such rows out with --skip-unlabelled."
            )
        notify(f"Leaving out {len(unlabelled):,} rows with no label.")
    texts = [text for text in texts if text.label]
    if not texts:
        raise InputError(f"{name_of(source)} has no row with both a text and a label.")
    if halves := [text for text in texts if not all(text.parts)]:
        notify(
            f"Warning: {len(halves):,} pairs have an empty text, from {halves[0].record.where} on."
        )
    if odd := next((text for text in texts if len(text.parts) != len(texts[0].parts)), None):
        raise InputError(
            f"Only one of {texts[0].record.where} and {odd.record.where} has a second text. "
            "Give every record one, or none."
        )
    return texts


def _records(source: Source, fields: list[Field], options: Reading, split: str) -> Iterator[Record]:
    path, labels = as_path(source), fields[-1].name == "label"
    if path and os.path.isdir(path):
        rows = class_folder_rows(path, options.encoding, labels=labels, split=split)
        return as_records(rows, fields, str(path))
    if path and not labels and suffix_of(path) == ".txt":
        if is_plain(file := TextFile(path, options.encoding), fields[0], options):
            return line_records(file, fields)
    return read_records(source, fields, options)


def _label(record: Record, field: Field) -> str:
    ((column, value),) = record.fields["label"].items()
    if not field.given and plain_name(column) not in ("label", plain_name(field.usual[0][0])):
        rivals = [name for name in record.cells if plain_name(name) in map(plain_name, _LABELS)]
        if len(rivals) > 1:
            raise InputError(
                f"{record.where}: the labels could be in {' or '.join(rivals)}. Set --label-column."
            )
    if isinstance(value, list) and len(value) > 1:
        raise InputError(f"{record.where}: {column} holds several labels. Give each text one.")
    return record.text("label").strip()
