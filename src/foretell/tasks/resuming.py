"""Resuming a run that was started before format 4, when its data was read in another way."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from shlex import quote
from typing import Any

from foretell.checkpoints.folder import Checkpoint
from foretell.data.splits import Labelled, checksum
from foretell.data.text.class_list import class_records
from foretell.data.text.label_words import spoken_name
from foretell.data.text.records import Text
from foretell.errors import InputError
from foretell.files.columns import plain_name
from foretell.files.tables import Record
from foretell.options import Reading, Training

_MAX_VALUES = 8  # in a column that said yes or no
# The columns that were tried, in order.
_SECOND_TEXTS = "text_pair", "text2", "sentence2", "hypothesis", "question2", "#2 String"
_CLASS_NAMES = "label", "class", "labels", "classes", "name", "text", "category", "intent"
_DESCRIPTIONS = "description", "desc", "definition", "meaning", "name"


def was_plain_text(stored: Checkpoint) -> bool:
    """Whether it learned plain text, as it did from replies beside a column named review."""
    return stored.task == "lm" and "reply_window" not in stored.task_settings


def with_its_classes(stored: Checkpoint, options: Training, reading: Reading) -> Training:
    """Put the classes in the run's own words, which lacked signs and some descriptions."""
    if options.classes is None or isinstance(options.classes, Iterator):
        return options
    classes: list[Any] = []  # `read_classes` takes them as they are
    for record in class_records(options.classes, reading.encoding):
        columns = _first_column(record, _CLASS_NAMES), _first_column(record, _DESCRIPTIONS)
        name, about = (
            record.string(record.cells.get(column), column).strip() for column in columns
        )
        if name:
            parts = spoken_name(name, signs=False), "" if columns[0] == columns[1] else about
            classes.append(Text(parts, name, record))
    are_its_own = checksum(classes) == stored.origin.checksums.get("classes")
    return replace(options, classes=classes) if are_its_own else options


def rows_it_lacked(stored: Checkpoint, data: Labelled[Any]) -> list[str]:
    """Return the places of the rows that a later file overruled. Or say which flag to add."""
    items, wanted = data.train, stored.origin.checksums.get("training data")
    if not items or not hasattr(items[0], "record") or checksum(items) == wanted:
        return []
    if stored.task_settings.get("paired") and not items[0].paired:
        column = _first_column(items[0].record, _SECOND_TEXTS)
        remedy = f"add --pair-column {quote(column)}" if column else "give the same data"
        raise InputError(f"The run was started on pairs of texts. To resume it, {remedy}")
    overruled = _overruled(items)
    if checksum(item for item in items if item.record.where not in overruled) == wanted:
        return sorted(overruled)
    for condition, kept in _filtered(items):
        if checksum(kept) == wanted:
            raise InputError(
                f"The run was started on {len(kept):,} of these {len(items):,} rows. "
                f"To resume it, add --where {quote(condition)}"
            )
    return []


def _first_column(record: Record, names: Sequence[str]) -> str:
    columns = {plain_name(column): column for column in record.cells}
    return next((columns[name] for name in map(plain_name, names) if name in columns), "")


def _overruled(items: Sequence[Any]) -> set[str]:
    """The last file that had a text, case and spacing aside, gave all of its labels."""
    rows = [
        ("".join(item.text.casefold().split()), item.record.source, str(item.content[-1]).lower())
        for item in items
    ]
    last, given = {text: file for text, file, _ in rows}, set(rows)
    return {
        item.record.where
        for item, (text, _, label) in zip(items, rows, strict=True)
        if (text, last[text], label) not in given
    }


def _filtered(items: Sequence[Any]) -> Iterator[tuple[str, list[Any]]]:
    """Yield each simple condition, with the rows that meet it."""
    for column in dict.fromkeys(name for item in items for name in item.record.cells):
        cells = [item.record.cells.get(column) for item in items]
        rows = [
            ("" if cell is None else str(cell), item)
            for cell, item in zip(cells, items, strict=True)
        ]
        values = sorted({cell for cell, _ in rows})
        if len(values) <= _MAX_VALUES:
            for value in values:
                yield f"{column}={value}", [item for cell, item in rows if cell == value]
            for value in values:
                yield f"{column}!={value}", [item for cell, item in rows if cell != value]
