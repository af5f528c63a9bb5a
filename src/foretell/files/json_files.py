"""JSON Lines, and JSON files that hold a list of records."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from foretell import limits
from foretell.errors import InputError
from foretell.files.by_column import Table, tables_of
from foretell.files.columns import Field, plain_name
from foretell.files.label_studio import is_export
from foretell.files.layouts import FENCE
from foretell.files.text import TextFile


def json_tables(file: TextFile, fields: Sequence[Field]) -> Iterator[Table]:
    """Read an object on each line, or else one list of them."""
    is_list = next(file.pieces(), "").lstrip().startswith("[")  # one line may hold all of it
    lines = [] if is_list else [line.strip() for line in islice(file.lines(), 2)]
    are_objects = len(lines) > 1 and lines[0].startswith("{") and lines[0].endswith("}")
    if not is_list and (not lines or are_objects):
        stripped = enumerate(map(str.rstrip, file.all_lines()), 1)
        rows = ((number, _parse(text, file.path, number)) for number, text in stripped if text)
        return tables_of(rows, f"{file.path} line ")
    whole = _parse(file.whole(limits.JSON_FILE), file.path, 1)
    records = _in_object(whole, fields, file.path) if isinstance(whole, dict) else whole
    cells = map(_from_spacy, records if isinstance(records, list) else [records])
    return tables_of(enumerate(cells, 1), f"{file.path} record ")


def _from_spacy(record: Any) -> Any:
    match record:
        case [str(text), {"entities": entities}]:
            return {"text": text, "entities": entities}
        case [str(text), {"cats": cats}]:
            return {"text": text, "cats": cats}
    return record


def _in_object(whole: dict[str, Any], fields: Sequence[Field], path: Path) -> list[Any]:
    """A file's one object is a record, wraps a list of them, or holds a table by its columns."""
    found = [address for field in fields for address in field.find(whole)]
    lists = [value for value in whole.values() if isinstance(value, list)]
    if not found and len(lists) == 1 and not _are_plain(lists[0]):  # as in {"data": [...]}
        return lists[0]
    if ".json" not in map(str.lower, path.suffixes) or is_export(whole):
        return [whole]
    columns = {name: _column(value) for name, value in whole.items()}
    if found:
        name = found[0][0]
        is_sentence = plain_name(name) in ("tokens", "words") and _are_plain(columns[name])
        if is_sentence or not columns[name] or any(isinstance(v, dict) for v in columns[name]):
            return [whole]
    is_table = len({len(column) for column in columns.values()}) == 1 and all(columns.values())
    if is_table and (found or any(map(_are_plain, columns.values()))):
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    is_nested = len(lists) > 1 or all(isinstance(value, list | dict) for value in whole.values())
    if whole and (fields[0].name == "text" if found else is_nested):
        raise InputError(
            f"{path} is one JSON object, with the keys {', '.join(list(whole)[:10])[:200]}. Write "
            'a list with an object for each row, as in [{"text": "Hi", "label": "greeting"}]. '
            "If it holds several splits, give each a file."
        )
    return [whole]


def _column(value: Any) -> list[Any]:
    """Return a column's cells, or none if it is no column. pandas keys them by the row's number."""
    if isinstance(value, dict) and all(map(str.isdecimal, value)):
        return list(value.values())
    return value if isinstance(value, list) else []


def _are_plain(values: list[Any]) -> bool:
    return bool(values) and not any(isinstance(value, list | dict) for value in values)


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        if fence := re.search("^```", text, re.MULTILINE):
            line = first_line + text.count("\n", 0, fence.start())
            raise InputError(f"{path} line {line} {FENCE}") from None
        line = first_line + error.lineno - 1
        raise InputError(
            f"{path} line {line} is not valid JSON ({error.msg}, column {error.colno}). "
            "Give one object on each line, or one list of objects."
        ) from None
    except (RecursionError, ValueError):
        raise InputError(
            f"{path} line {first_line} holds JSON too deep or large to read."
        ) from None
    if text.count("[") + text.count("{") > limits.NESTING.most:
        limits.NESTING.check(_depth(value), f"{path} line {first_line}")
    return value


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while containers := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = []
        for container in containers:
            level += container.values() if isinstance(container, dict) else container
    return depth
