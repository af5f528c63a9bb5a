"""The classes that --classes lists: their names, and any descriptions."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress

from foretell import limits
from foretell.data.classes import class_key
from foretell.data.text.label_words import spoken_name
from foretell.data.text.records import Text
from foretell.errors import InputError
from foretell.files.columns import Field, plain_name
from foretell.files.delimited import first_line_names, is_plain
from foretell.files.layouts import instead_of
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
from foretell.progress import notify

_HEADERS = "label", "class", "labels", "classes"
_HEADERS_OR_CLASSES = "name", "category", "intent", "text"
_DESCRIPTIONS = "description", "desc", "details", "definition", "meaning", "name", "text"
_NAME = Field("name", "--classes", (), tuple((name,) for name in _HEADERS + _HEADERS_OR_CLASSES))


def read_classes(source: Source | Mapping[str, str], encoding: str | None = None) -> list[Text]:
    """Return each class as its label, with its name in plain words and its description as parts."""
    if isinstance(source, list) and source and isinstance(source[0], Text):  # a resumed run's own
        return source
    records = class_records(source, encoding)
    column = _description_column(records)
    phrases = Counter(spoken_name(record.text("name")).casefold() for record in records)
    classes: dict[str, Text] = {}
    for record in records:
        name = record.text("name").strip()
        description = record.string(record.cells.get(column), column).strip()
        if description and not name or class_key(name) in classes:
            raise InputError(f"{record.where} must name a class that no other row names.")
        if (phrase := spoken_name(name)) and phrases[phrase.casefold()] > 1:
            phrase = name  # only its punctuation tells it from another
        if name:
            classes[class_key(name)] = Text((phrase, description), name, record)
    if len(classes) < 2:
        raise InputError(f"--classes needs two classes or more, and {name_of(source)} has fewer.")
    return list(classes.values())


def class_records(source: Source | Mapping[str, str], encoding: str | None) -> list[Record]:
    header = "Give it the header label, or label and description."
    with instead_of(_NAME.flag, f"{header} A .txt file with a name on each line needs none."):
        return list(_records(source, Reading(encoding=encoding)))


def _description_column(records: list[Record]) -> str:
    """Return the column with a usual name, or else the only other one with words. "" is none."""
    columns = {column: None for record in records for column in record.cells}
    others = [column for column in columns if column not in records[0].fields["name"]]
    named = (column for name in _DESCRIPTIONS for column in others if plain_name(column) == name)
    if usual := next(named, ""):
        return usual

    def has_words(column: str) -> bool:
        cells = [str(cell) for record in records if (cell := record.cells.get(column))]
        return 2 * sum(bool(spoken_name(cell)) for cell in cells) > len(cells)

    worded = list(filter(has_words, others))
    if len(worded) > 1:
        raise InputError(
            f"The classes of {records[0].source} could be described by {' or '.join(worded)}. "
            "Rename one to description, or add an empty column of that name."
        )
    if worded:
        notify(f"The column {worded[0]} of {records[0].source} describes the classes.")
    return "".join(worded)


def _records(source: Source | Mapping[str, str], reading: Reading) -> Iterator[Record]:
    path, name = as_path(source), name_of(source)
    if path and suffix_of(path) in (".txt", ""):
        file = TextFile(path, reading.encoding)
        if is_plain(file, _NAME, reading):
            return line_records(file, [_NAME])
        if any(first_line_names(file) == {header} for header in _HEADERS_OR_CLASSES):
            raise InputError(
                f"The first line of {path} could be a header or a class. "
                "Delete it if it is a header, and move it down if it is a class."
            )
    if path and suffix_of(path) == ".json":
        with suppress(ValueError, RecursionError):  # the reader of records says what is wrong
            whole = json.loads(TextFile(path, reading.encoding).whole(limits.JSON_FILE))
            if _lists_names(whole):
                source = whole
    if isinstance(source, Mapping):
        if any(isinstance(value, Mapping | list) for value in source.values()):
            raise InputError(
                f"The classes in {name} are nested. Write each name with its description, as in "
                '{"billing": "Charges and invoices", "login": "Signing in"}, or a list of names.'
            )
        source = [{"label": label, "description": text} for label, text in source.items()]
    return read_records(source, [_NAME], reading)


def _lists_names(whole: object) -> bool:
    """Whether JSON is a list of names or has them as keys, and is no list of records."""
    if isinstance(whole, dict):
        lists = (value for value in whole.values() if isinstance(value, list))
        return not any(isinstance(item, dict) for items in lists for item in items)
    return isinstance(whole, list) and all(isinstance(item, str | None) for item in whole)
