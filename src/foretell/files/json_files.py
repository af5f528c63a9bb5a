"""JSON Lines, and JSON files that hold a list of records."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from foretell import limits
from foretell.errors import InputError
from foretell.files.columns import Field
from foretell.files.layouts import FENCE
from foretell.files.text import TextFile


def json_records(file: TextFile, fields: Sequence[Field]) -> Iterator[tuple[str, Any]]:
    """Read an object on each line, or else one list of them."""
    is_list = next(file.pieces(), "").lstrip().startswith("[")  # one line may hold all of it
    lines = [] if is_list else [line.strip() for line in islice(file.lines(), 2)]
    if not is_list and (not lines or (lines[1:] and lines[0][0] + lines[0][-1] == "{}")):
        for number, line in enumerate(file.all_lines(), 1):
            if line.strip():
                yield f"{file.path} line {number}", _parse(line.rstrip(), file.path, number)
        return
    whole = _parse(file.whole(limits.JSON_FILE), file.path, 1)
    if isinstance(whole, dict) and not any(field.find(whole) for field in fields):
        lists = [value for value in whole.values() if isinstance(value, list)]
        whole = lists[0] if len(lists) == 1 else whole  # a wrapper, such as {"data": [...]}
    for number, cells in enumerate(whole if isinstance(whole, list) else [whole], 1):
        match cells:
            case [str(text), {"entities": entities}]:  # spaCy's training pairs
                cells = {"text": text, "entities": entities}
            case [str(text), {"cats": cats}]:
                cells = {"text": text, "cats": cats}
        yield f"{file.path} record {number}", cells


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
    limits.NESTING.check(_depth(value), f"{path} line {first_line}")
    return value


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [each for each in level if isinstance(each, dict | list)]:
        depth += 1
        level = [it for each in level for it in (each.values() if isinstance(each, dict) else each)]
    return depth
