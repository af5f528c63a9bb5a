"""A tagger's metrics. Each text's output is its logits [U, C], for U units and C classes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foretell.data.tag.entities import Entity, span_metrics, span_types, spans_of
from foretell.data.tag.records import Tagged
from foretell.metrics.intervals import Values
from foretell.metrics.scores import (
    Flags,
    Metrics,
    Shares,
    abstention_metrics,
    class_metrics,
    detection_metrics,
    intervals,
)
from foretell.predict.arrays import log_softmax, softmax
from foretell.predict.detections import Detections
from foretell.predict.gate import Gate
from foretell.predict.tag_decoder import TagDecoder
from foretell.predict.tag_mistakes import worst_mistakes

Spans = list[list[Entity]]  # those of each text


class Gold(NamedTuple):
    split: Tagged  # a labelled text, in the units that the model tags
    targets: list[int]  # the index of each unit's label


def tag_metrics(
    decoder: TagDecoder,
    golds: Sequence[Gold],
    outputs: Sequence[Values],
    mistakes: int,
    gate: Gate | None = None,
) -> Metrics:
    """An entity below the gate's threshold counts as not found. A tag below it still counts."""
    predicted, logits = list(map(decoder.best_tags, outputs)), np.concatenate(outputs)
    wanted = [tag for gold in golds for tag in gold.targets]
    guessed = [tag for tags in predicted for tag in tags]
    log_probs = log_softmax(decoder.unbalanced(logits))[np.arange(len(wanted)), wanted]
    metrics: Metrics = {"examples": len(golds), "loss": -float(log_probs.mean())}
    true, found = spans_to_compare(decoder, golds, predicted)
    detections = _detections(decoder, true, found, predicted, outputs)
    if gate and decoder.finds_entities:
        is_given = iter(detections.scores >= gate.threshold)
        found = [[entity for entity in row if next(is_given)] for row in found]
    shares = _shares(decoder, true, found)
    if decoder.finds_entities:
        metrics |= {**span_metrics(true, found), "entity_types": span_types(true, found)}
        thresholds = detection_metrics(detections.scores, detections.right, sum(map(len, true)))
    else:  # each unit is a span, and only the wrong ones are worth marking
        true, found = list(map(_without, true, found)), list(map(_without, found, true))
        thresholds = abstention_metrics(detections.scores, detections.right)
    return {
        **metrics,
        **class_metrics(decoder.labels, wanted, guessed, list(map(len, predicted))),
        **intervals(shares),
        **thresholds,
        **(detections.metrics(gate) if gate else {}),
        "mistakes": worst_mistakes([gold.split for gold in golds], true, found, mistakes),
    }


def tag_shares(decoder: TagDecoder, golds: Sequence[Gold], outputs: Sequence[Values]) -> Shares:
    predicted = list(map(decoder.best_tags, outputs))
    return _shares(decoder, *spans_to_compare(decoder, golds, predicted))


def tag_detections(
    decoder: TagDecoder, golds: Sequence[Gold], outputs: Sequence[Values]
) -> Detections:
    """Return every entity, or else every tag, that is given with no threshold."""
    predicted = list(map(decoder.best_tags, outputs))
    return _detections(decoder, *spans_to_compare(decoder, golds, predicted), predicted, outputs)


def spans_to_compare(
    decoder: TagDecoder, golds: Sequence[Gold], predicted: Sequence[list[int]]
) -> tuple[Spans, Spans]:
    """Return the true and the predicted entities, or else each unit with its label.

    Entities are compared by their characters, so a span that cuts a unit is never found.
    """

    def units(item: Tagged, tags: Sequence[int]) -> list[Entity]:
        return [(*span, decoder.labels[tag]) for span, tag in zip(item.offsets, tags, strict=True)]

    items = [gold.split for gold in golds]
    if not decoder.finds_entities:
        return [units(*gold) for gold in golds], list(map(units, items, predicted))
    marked = (item.spans or spans_of(item.labels, item.offsets) for item in items)
    return list(map(decoder.scheme.spelled, marked)), list(map(decoder.spans, items, predicted))


def are_right(true: Spans, found: Spans) -> Flags:
    """Return whether each entity that was found is a true one."""
    rows = zip(map(set, true), found, strict=True)
    return np.array([entity in marked for marked, row in rows for entity in row], bool)


def _detections(
    decoder: TagDecoder,
    true: Spans,
    found: Spans,
    predicted: Sequence[list[int]],
    outputs: Sequence[Values],
) -> Detections:
    if decoder.finds_entities:
        scores = np.concatenate(list(map(decoder.confidences, predicted, outputs)))
    else:
        scores = softmax(np.concatenate(outputs)).max(axis=1)
    return Detections(
        "entities" if decoder.finds_entities else "tags",
        scores,
        are_right(true, found),
        rows=np.arange(len(found)).repeat(list(map(len, found))),
        wanted=np.array(list(map(len, true))),
    )


def _shares(decoder: TagDecoder, true: Spans, found: Spans) -> Shares:
    """Where each unit is a span, F1 is accuracy."""
    rows = list(zip(true, found, strict=True))
    parts = [2 * len({*wanted} & {*given}) for wanted, given in rows]
    wholes = [len(wanted) + len(given) for wanted, given in rows]
    return Shares(decoder.metric, np.array(parts), np.array(wholes))


def _without(spans: list[Entity], others: list[Entity]) -> list[Entity]:
    return sorted({*spans} - {*others})
