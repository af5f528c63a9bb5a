"""A tagger's mistakes, marked in their text."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from foretell.data.tag.entities import Entity
from foretell.data.tag.records import Tagged

_BEFORE, _AFTER = 40, 80  # characters around a passage's first wrong entity
_DEEPEST = 10  # marks inside each other

Spans = Sequence[dict[str, Any]]


class Mark(NamedTuple):
    span: dict[str, Any]
    pieces: list["str | Mark"]  # its text, with the entities inside it marked


def worst_mistakes(
    items: Sequence[Tagged],
    wanted: Sequence[list[Entity]],
    predicted: Sequence[list[Entity]],
    count: int,
) -> list[dict[str, Any]]:
    """Return passages that hold every wrong entity, first from the texts that have the most."""
    wrong = [set(true) ^ set(found) for true, found in zip(wanted, predicted, strict=True)]
    worst = sorted(range(len(items)), key=lambda row: -len(wrong[row]))
    starts = islice(((row, first) for row in worst for first in _passage_starts(wrong[row])), count)
    return [_mistake(items[row], first, wanted[row], predicted[row]) for row, first in starts]


def pieces(text: str, spans: Spans) -> list[str | Mark]:
    """Return the text with its spans marked, each inside those that contain it.

    Marks cannot cross, so a span that crosses an earlier one is repeated after the text.
    """
    whole = Mark({"end": len(text)}, [])
    opened, crossing, done = [whole], list[str | Mark](), 0

    def close_last() -> int:
        mark = opened.pop()
        mark.pieces.append(text[done : mark.span["end"]])
        return int(mark.span["end"])

    for span in sorted(spans, key=lambda span: (span["start"], -span["end"])):
        while len(opened) > 1 and opened[-1].span["end"] <= span["start"]:
            done = close_last()
        if span["end"] > opened[-1].span["end"] or len(opened) > _DEEPEST:
            crossing += [" + ", Mark(span, [text[span["start"] : span["end"]]])]
        else:
            mark = Mark(span, [])
            opened[-1].pieces.extend([text[done : span["start"]], mark])
            opened.append(mark)
            done = span["start"]
    while opened:
        done = close_last()
    return whole.pieces + crossing


def _passage_starts(wrong: set[Entity]) -> Iterator[Entity]:
    """Yield each wrong entity that the passage of an earlier one may not hold."""
    reach = -1
    for entity in sorted(wrong):
        if entity[1] > reach:
            yield entity
            reach = entity[0] + _AFTER


def _mistake(
    item: Tagged, first: Entity, wanted: Iterable[Entity], predicted: Iterable[Entity]
) -> dict[str, Any]:
    low, high = first[0] - _BEFORE, min(first[1], first[0] + _AFTER) + _AFTER
    inside = slice(*(bisect_left(item.offsets, (edge,)) for edge in (low, high)))
    whole = item.offsets[inside] or [first[:2]]
    low, high = whole[0][0], min(whole[-1][1], high + _AFTER)
    lead = "… " if low > item.offsets[0][0] else ""
    tail = " …" if high < item.offsets[-1][1] else ""
    text = lead + item.raw[low:high] + tail

    def within(entities: Iterable[Entity]) -> Spans:
        shift = len(lead) - low
        return [
            {"start": max(start, low) + shift, "end": min(end, high) + shift, "label": label}
            for start, end, label in entities
            if start < high and end > low
        ]

    true, found = within(wanted), within(predicted)
    return {
        "where": item.record.where,
        "text": text,
        "label": _bracketed(pieces(text, true)),
        "predicted": _bracketed(pieces(text, found)),
        "spans": true,
        "predicted_spans": found,
    }


def _bracketed(marked: list[str | Mark]) -> str:
    return "".join(
        piece if isinstance(piece, str) else f"[{_bracketed(piece.pieces)}]({piece.span['label']})"
        for piece in marked
    )
