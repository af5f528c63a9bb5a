"""Entities as character spans, in the layouts of annotation tools."""

from collections.abc import Iterable, Mapping
from itertools import takewhile
from math import prod
from typing import Any

import regex  # type: ignore[import-untyped]

from foretell.changes import changed, leave_out
from foretell.data.tag.levels import in_reading_order
from foretell.data.tag.offsets import Marked, Unit, Written, check_in_step, placed, unit_of
from foretell.data.tag.words import Span
from foretell.errors import InputError
from foretell.files.columns import as_list, fold, is_ours, is_prodigys
from foretell.files.label_studio import is_export
from foretell.files.tables import Record, Source
from foretell.options import Reading

_KEYS = (
    ("start", "start_offset", "start_char", "begin"),
    ("end", "end_offset", "end_char"),
    ("label", "labels", "type"),
)


def are_spans(value: Any) -> bool:
    """Tell a list of spans from a list of tags."""
    items = as_list(value)
    first = items[0] if items and items != [value] else None
    return isinstance(first, Mapping | list | tuple) and len(first) > 1


def read_spans(
    given: Iterable[tuple[Record, str | None, Any]], source: Source, options: Reading
) -> list[tuple[Marked, list[Span]]]:
    """Given each record's raw text and list, return the labelled rows and their spans in order."""
    rows, unlabelled = [], []
    for record, text, listed in given:
        # Prodigy may leave out an empty list.
        is_open = listed is None and not record.fields["label"] and not is_prodigys(record.cells)
        if is_open or (is_ours(record.cells) and listed in (None, "")):
            unlabelled.append(record.where)
        elif text is None:
            raise InputError(
                f"{record.where} has spans, but no raw text for them to count characters in. Name "
                "its one column with --text-column. If they count words, as GLiNER's do, write a "
                'tag for each word instead: {"tokens": ["Ask", "Omar"], "labels": ["O", "B-name"]}.'
            )
        else:
            items = [] if listed is None or listed == "" else as_list(listed)
            rows.append(
                Marked(record, text, [span for item in items for span in _parse(item, record)])
            )
    if unlabelled and not options.skip_unlabelled:
        raise InputError(
            f'{unlabelled[0]} has no spans. If it has no entity, add "spans": []. '
            "If it is not labelled yet, add --skip-unlabelled."
        )
    leave_out(unlabelled, "unlabelled records")
    unit = unit_of(rows, source, options.encoding)
    found = [(row, _checked(row, unit)) for row in rows]
    check_in_step(rows, unit)
    tail = list(takewhile(_may_be_unlabelled, reversed(rows)))[::-1]
    if not 0 < len(tail) < len(rows):
        return found
    done, which = found[: -len(tail)], f"last {len(tail):,} records, from {tail[0].record.where} on"
    if options.skip_unlabelled:
        changed("rows_left_out", len(tail), f"Leaving out the {which}: they have no spans.")
        return done
    if _looks_unfinished(done, tail):
        raise InputError(
            f"The {which}, have no spans. Are they not labelled yet? Then add --skip-unlabelled. "
            "If they have no entities, move a record that has one to the end."
        )
    return found


def _may_be_unlabelled(row: Marked) -> bool:
    """Prodigy and Label Studio say that a record was seen. doccano exports the others too."""
    cells = row.record.cells
    return not (row.spans or is_prodigys(cells) or is_export(cells) or is_ours(cells))


def _looks_unfinished(done: list[tuple[Marked, list[Span]]], tail: list[Marked]) -> bool:
    """Whether a random order would seldom end in so many records with no spans."""
    empty = sum(not spans for _, spans in done)
    chance = prod((empty + count) / (len(done) + count) for count in range(1, len(tail) + 1))
    names = {row.text[start:end] for row, spans in done for start, end, _ in spans}
    opening = " ".join(row.text for row in tail[:100])
    long_names = (name for name in names if len(name) > 2)
    if chance < 0.05 and any(_stands_in(opening, name) for name in long_names):  # unmarked
        return True
    stated = "spans" in tail[0].record.cells  # in our own layout, an empty list means no entity
    return not stated and chance < (0.05 if len(tail) > len(done) else 0.001)


def _stands_in(text: str, name: str) -> bool:
    """Part of a word does not count, except in scripts with no capitals, which may lack spaces."""
    alone = rf"(?<!\p{{Cased}}){regex.escape(name)}(?!\p{{Cased}})"
    return name in text and bool(regex.search(alone, text))


def _parse(item: Any, record: Record) -> list[Written]:
    """Return one for each of its labels. Label Studio can give a span several."""
    values, quote, is_open = item, None, True
    if isinstance(item, Mapping):
        named = {fold(str(key)): value for key, value in item.items()}
        values = [next((named[key] for key in keys if key in named), None) for keys in _KEYS]
        quote = named["text"] if isinstance(named.get("text"), str) else None
        is_open = quote is not None or "start_offset" in named
    match values:
        case [start, end, str() | int() | [str(), *_] as given]:
            names = [given] if isinstance(given, str | int) else given
            labels = [str(name).strip() if isinstance(name, str | int) else "" for name in names]
            start, end = (record.string(offset, "a span").strip() for offset in (start, end))
            whole = all(
                offset.removeprefix("-").isdecimal() and len(offset) < 19 for offset in (start, end)
            )
            if whole and all(labels):
                return [Written(int(start), int(end), label, quote, is_open) for label in labels]
    raise InputError(
        f"{record.where}: {str(item)[:80]} is not a span. Give each a start, an end and a label, "
        'as in {"start": 0, "end": 4, "label": "person"}.'
    )


def _checked(row: Marked, unit: Unit) -> list[Span]:
    places, where = placed(row.text, row.spans, unit), row.record.where
    if None in places:
        span = row.spans[places.index(None)]
        (unquoted,) = placed(row.text, [span._replace(quote=None)], unit)
        if unquoted:
            covered = row.text[unquoted.start : unquoted.end]
            fault = f"covers {covered[:80]!r}, but quotes {str(span.quote)[:80]!r}"
        elif 0 <= span.start <= span.end <= len(row.text):
            fault = "covers no whole character but spaces"
        else:
            fault = f"is out of range for a text of {len(row.text):,} characters"
        raise InputError(
            f"{where}: the span from {span.start} to {span.end} {fault}. "
            "Correct it; offsets count from 0, and exclude the end."
        )
    return in_reading_order(set(filter(None, places)))
