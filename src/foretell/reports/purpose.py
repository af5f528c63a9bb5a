"""What a model does, for the sentence that opens its pages."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from foretell.data.tag.entities import entities, is_bio


class Purpose(NamedTuple):
    kind: str  # the task, or "several", "entities" or "replies"
    labels: tuple[str, ...] = ()  # its classes, tags or types of entity
    reads: str = "a text"
    unit: str = "word"  # that a tagger labels


def purpose(task: str, settings: Mapping[str, Any]) -> Purpose:
    """`settings` are the task's, as a run stores them."""
    labels = tuple(settings.get("labels", ()))
    if task == "tag" and (is_bio(labels) or settings.get("iob1")):
        types = {kind for label in labels for *_, kind in entities([label])}
        return Purpose("entities", tuple(sorted(types)))
    if task == "tag":
        return Purpose(task, labels, unit=settings.get("per", "word"))
    if "reply_window" in settings:
        return Purpose("replies")
    kind = "several" if settings.get("multi_label") else task
    reads = "a pair of texts" if settings.get("paired") else "a text"
    if count := len(settings.get("features", ())):
        reads += f" with {count} other columns" if count > 1 else " with one other column"
    return Purpose(kind, labels, reads)
