"""What a classifier can learn from besides labelled rows: its classes' names, and plain texts."""

import heapq
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import accumulate

from foretell.errors import InputError
from foretell.files.columns import Columns, Field
from foretell.files.delimited import is_plain
from foretell.files.tables import Source, as_path, line_records, name_of, read_records, suffix_of
from foretell.files.text import TextFile
from foretell.options import Reading
from foretell.runs.learned import fingerprint
from foretell.tasks.classes import class_key
from foretell.tasks.text.label_words import spoken_name
from foretell.tasks.text.records import Text, read_texts

_MOST_TEXTS, _MOST_CHARACTERS = 8000, 600_000  # about 150,000 tokens
_NAME = Field("name", "a column named label", (), (("label",), ("class",), ("name",), ("text",)))
_DESCRIPTION = Field("description", "", (), (("description",),), required=False)


def read_classes(source: Source | Mapping[str, str]) -> list[Text]:
    """Return each class as its label, with its name in plain words and its description as parts."""
    if isinstance(source, Mapping):
        source = [{"label": name, "description": it} for name, it in source.items()]
    path, fields = as_path(source), [_NAME, _DESCRIPTION]
    is_list = (
        path and suffix_of(path) in (".txt", "") and is_plain(TextFile(path), _NAME, Reading())
    )
    records = (
        line_records(TextFile(path), fields)
        if path and is_list
        else read_records(source, fields, Reading())
    )
    classes: dict[str, Text] = {}
    for record in records:
        name, description = (record.text(it.name).strip() for it in fields)
        if description and not name or class_key(name) in classes:
            raise InputError(f"{record.where} must name a class that no other row names.")
        if name:
            classes[class_key(name)] = Text((spoken_name(name), description), name, record)
    if len(classes) < 2:
        raise InputError(f"--classes needs two classes or more, and {name_of(source)} has fewer.")
    return list(classes.values())


def as_examples(classes: Iterable[Text]) -> list[Text]:
    """A class's name is one example of it, and its description another."""
    return [
        replace(it, parts=(part,), target=at)
        for at, it in enumerate(classes)
        for part in filter(None, it.parts)
    ]


def read_pool(
    source: Source, reading: Reading, columns: Columns, labelled: Collection[int]
) -> list[Text]:
    """Return the distinct texts that have no label yet, or of a large pile a fair sample.

    Any labels in the file are never read. Hashes order the texts, so the sample needs no seed.
    """

    def new_texts() -> Iterator[tuple[int, Text]]:
        seen, form = set(labelled), Reading(encoding=reading.encoding, sheet=reading.sheet)
        for text in read_texts(source, form, labels=False, paired=False, remembered=columns):
            if text.text and (key := fingerprint(text.text, "classify")) not in seen:
                seen.add(key)
                yield key, text

    texts = [text for _, text in heapq.nsmallest(_MOST_TEXTS, new_texts(), key=lambda it: it[0])]
    if not texts:
        raise InputError(f"{name_of(source)} has no text that is not labelled already. Add others.")
    sizes = accumulate(min(len(text.text), _MOST_CHARACTERS // 300) for text in texts)
    return texts[: sum(size <= _MOST_CHARACTERS for size in sizes)]
