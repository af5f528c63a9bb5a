"""Resuming a run that was started before format 4, when the reader guessed which rows count."""

from collections.abc import Iterator, Sequence
from shlex import quote
from typing import Any

from foretell.checkpoints.folder import Checkpoint
from foretell.data.splits import Labelled, checksum
from foretell.errors import InputError

_MOST_VALUES = 8  # in a column that said yes or no


def rows_it_lacked(stored: Checkpoint, data: Labelled[Any]) -> list[str]:
    """Return the places of the rows that a later file overruled. Or say which flag to add."""
    items, wanted = data.train, stored.origin.checksums.get("training data")
    if not items or not hasattr(items[0], "record") or checksum(items) == wanted:
        return []
    if stored.task_settings.get("paired") and not items[0].paired:
        raise InputError("The run was started on pairs of texts. To resume it, add --pair-column.")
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
        if len(values := sorted({cell for cell, _ in rows})) <= _MOST_VALUES:
            for value in values:
                yield f"{column}={value}", [item for cell, item in rows if cell == value]
            for value in values:
                yield f"{column}!={value}", [item for cell, item in rows if cell != value]
