"""What a classifier can learn from besides labelled rows: its classes' names, and plain texts."""

import heapq
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import accumulate

from foretell import limits
from foretell.errors import InputError
from foretell.files.columns import Columns, Field
from foretell.files.delimited import first_line_names, is_plain
from foretell.files.tables import (
    Record,
    Source,
    as_path,
    line_records,
    name_of,
    read_records,
    suffix_of,
)
from foretell.files.text import TextFile
from foretell.options import Reading
from foretell.runs.learned import fingerprint
from foretell.tasks.classes import class_key
from foretell.tasks.text.label_words import spoken_name
from foretell.tasks.text.records import Text, read_texts

_MOST_TEXTS, _MOST_CHARACTERS = 8000, 600_000  # about 150,000 tokens
_HEADERS = "label", "class", "labels", "classes"
_HEADERS_OR_CLASSES = "name", "text", "category", "intent"
_ABOUT = "description", "desc", "definition", "meaning", "name"
_NAME = Field("name", "--classes", (), tuple((it,) for it in _HEADERS + _HEADERS_OR_CLASSES))
_DESCRIPTION = Field("description", "", (), tuple((it,) for it in _ABOUT), required=False)


def read_classes(source: Source | Mapping[str, str]) -> list[Text]:
    """Return each class as its label, with its name in plain words and its description as parts."""
    header = "Give it the header label, or label and description."
    with _instead_of(_NAME.flag, f"{header} A .txt file with a name on each line needs none."):
        records = list(_class_records(source))
    classes: dict[str, Text] = {}
    for record in records:
        name, description = (record.text(it).strip() for it in ("name", "description"))
        if record.fields["description"] == record.fields["name"]:  # one column, called name
            description = ""
        if description and not name or class_key(name) in classes:
            raise InputError(f"{record.where} must name a class that no other row names.")
        if name:
            classes[class_key(name)] = Text((spoken_name(name), description), name, record)
    if len(classes) < 2:
        raise InputError(f"--classes needs two classes or more, and {name_of(source)} has fewer.")
    return list(classes.values())


def _class_records(source: Source | Mapping[str, str]) -> Iterator[Record]:
    path, fields = as_path(source), [_NAME, _DESCRIPTION]
    if path and suffix_of(path) in (".txt", ""):
        if is_plain(file := TextFile(path), _NAME, Reading()):
            return line_records(file, fields)
        if any(first_line_names(file) == {it} for it in _HEADERS_OR_CLASSES):
            raise InputError(
                f"The first line of {path} could be a header or a class. "
                "Delete it if it is a header, and move it down if it is a class."
            )
    if path and suffix_of(path) == ".json":
        with suppress(ValueError, RecursionError):  # the reader of records says what is wrong
            whole = json.loads(TextFile(path).whole(limits.JSON_FILE))
            values = whole.values() if isinstance(whole, dict) else whole
            if isinstance(whole, dict | list) and all(isinstance(it, str | None) for it in values):
                source = whole
    if isinstance(source, Mapping):
        source = [{"label": name, "description": it} for name, it in source.items()]
    return read_records(source, fields, Reading())


@contextmanager
def _instead_of(flag: str, remedy: str) -> Iterator[None]:
    """Column flags describe the labelled data, so they cannot find a column that these lack."""
    try:
        yield
    except InputError as error:
        problem, advice, _ = str(error).partition(f" Set {flag}.")
        if not advice:
            raise
        raise InputError(f"{problem} {remedy}") from None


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

    with _instead_of("--text-column", "Give its column of texts the header text."):
        texts = [it for _, it in heapq.nsmallest(_MOST_TEXTS, new_texts(), key=lambda it: it[0])]
    if not texts:
        raise InputError(f"{name_of(source)} has no text that is not labelled already. Add others.")
    sizes = accumulate(min(len(text.text), _MOST_CHARACTERS // 300) for text in texts)
    return texts[: sum(size <= _MOST_CHARACTERS for size in sizes)]
