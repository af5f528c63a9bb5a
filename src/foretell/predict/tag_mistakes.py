"""A tagger's mistakes, marked in their text."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from foretell.data.tag.entities import Entity
from foretell.data.tag.records import Tagged

_BEFORE, _AFTER = 40, 80  # characters around a passage's first wrong entity

Spans = Sequence[dict[str, Any]]


def worst_mistakes(
    items: Sequence[Tagged],
    wanted: Sequence[list[Entity]],
    predicted: Sequence[list[Entity]],
    count: int,
) -> list[dict[str, Any]]:
    """Return passages that hold every wrong entity, first from the texts that have the most."""
    wrong = [set(true) ^ set(found) for true, found in zip(wanted, predicted, strict=True)]
    worst = sorted(range(len(items)), key=lambda at: -len(wrong[at]))
    starts = islice(((at, it) for at in worst for it in _passage_starts(wrong[at])), count)
    return [_mistake(items[at], first, wanted[at], predicted[at]) for at, first in starts]


def pieces(text: str, spans: Spans) -> Iterator[tuple[str, str | None]]:
    """Yield all of the text in order, each piece with its label or None."""
    done = 0
    for span in spans:
        yield text[done : span["start"]], None
        yield text[span["start"] : span["end"]], span["label"]
        done = span["end"]
    yield text[done:], None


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
    inside = slice(*(bisect_left(item.offsets, (at,)) for at in (low, high)))
    whole = item.offsets[inside] or [first[:2]]
    low, high = whole[0][0], min(whole[-1][1], high + _AFTER)
    lead = "… " * (low > item.offsets[0][0])
    text = lead + item.raw[low:high] + " …" * (high < item.offsets[-1][1])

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
        "label": _marked(text, true),
        "predicted": _marked(text, found),
        "spans": true,
        "predicted_spans": found,
    }


def _marked(text: str, spans: Spans) -> str:
    return "".join(it if label is None else f"[{it}]({label})" for it, label in pieces(text, spans))
