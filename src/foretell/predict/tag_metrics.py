"""A tagger's metrics. Each text's output is its logits [U, O].

Shapes: U units, O outputs for each, N choices.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foretell.data.tag.entities import Entity, span_metrics, span_types
from foretell.data.tag.levels import inner
from foretell.data.tag.records import Tagged
from foretell.metrics.intervals import Values
from foretell.metrics.scores import (
    Flags,
    Metrics,
    Ratio,
    abstention_metrics,
    class_metrics,
    detection_metrics,
    intervals,
    with_interval,
)
from foretell.predict.arrays import log_softmax, softmax
from foretell.predict.detections import Detections
from foretell.predict.gate import Gate
from foretell.predict.tag_decoder import Decoded, TagDecoder
from foretell.predict.tag_mistakes import worst_mistakes
from foretell.tokens.ragged import Ids

Spans = list[list[Entity]]  # those of each text


class Gold(NamedTuple):
    split: Tagged  # a labelled text, in the units that the model tags
    targets: list[int]  # the index of each unit's label
    spans: list[Entity]  # in units; only for a model that scores spans

    def chosen(self, decoder: TagDecoder) -> Ids:
        """Return the right option [N] in each of the decoder's choices."""
        if decoder.spans:
            return decoder.spans.targets(self.spans, len(self.targets)).ravel()
        return np.array(self.targets, np.int64)


def tag_metrics(
    decoder: TagDecoder,
    golds: Sequence[Gold],
    outputs: Sequence[Values],
    mistakes: int,
    gate: Gate | None = None,
) -> Metrics:
    """An entity below the gate's threshold counts as not found. A tag below it still counts."""
    predicted = decode_all(decoder, golds, outputs)
    wanted = [tag for gold in golds for tag in gold.targets]
    given = [tag for decoded in predicted for tag in decoded.tags]
    metrics: Metrics = {"examples": len(golds), "loss": _loss(decoder, golds, outputs)}
    true, found = spans_to_compare(decoder, golds, predicted)
    detections = _detections(decoder, true, found, predicted, outputs)
    if gate and decoder.finds_entities:
        is_given = iter(detections.scores >= gate.threshold)
        found = [[entity for entity in row if next(is_given)] for row in found]
    ratio = _ratio(decoder, true, found)
    if decoder.finds_entities:
        metrics |= span_metrics(true, found) | _inner_recall(true, found)
        metrics["entity_types"] = span_types(true, found)
        thresholds = detection_metrics(detections.scores, detections.right, sum(map(len, true)))
    else:  # each unit is a span, and only the wrong ones are worth marking
        true, found = list(map(_without, true, found)), list(map(_without, found, true))
        thresholds = abstention_metrics(detections.scores, detections.right)
    return {
        **metrics,
        **class_metrics(decoder.labels, wanted, given, [len(gold.targets) for gold in golds]),
        **intervals(ratio),
        **thresholds,
        **(detections.metrics(gate) if gate else {}),
        "mistakes": worst_mistakes([gold.split for gold in golds], true, found, mistakes),
    }


def tag_ratio(decoder: TagDecoder, golds: Sequence[Gold], outputs: Sequence[Values]) -> Ratio:
    predicted = decode_all(decoder, golds, outputs)
    return _ratio(decoder, *spans_to_compare(decoder, golds, predicted))


def tag_detections(
    decoder: TagDecoder, golds: Sequence[Gold], outputs: Sequence[Values]
) -> Detections:
    """Return every entity, or else every tag, that is given with no threshold."""
    predicted = decode_all(decoder, golds, outputs)
    return _detections(decoder, *spans_to_compare(decoder, golds, predicted), predicted, outputs)


def decode_all(
    decoder: TagDecoder, golds: Sequence[Gold], outputs: Sequence[Values]
) -> list[Decoded]:
    return [decoder.decode(gold.split, logits) for gold, logits in zip(golds, outputs, strict=True)]


def spans_to_compare(
    decoder: TagDecoder, golds: Sequence[Gold], predicted: Sequence[Decoded]
) -> tuple[Spans, Spans]:
    """Return the true and the predicted entities, or else each unit with its label.

    Entities are compared by their characters, so a span that cuts a unit is never found.
    """

    def units(item: Tagged, tags: Sequence[int]) -> list[Entity]:
        return [(*span, decoder.labels[tag]) for span, tag in zip(item.offsets, tags, strict=True)]

    if decoder.finds_entities:
        # Two spellings of one type may mark the same words.
        true = [list(dict.fromkeys(decoder.scheme.spelled(gold.split.entities))) for gold in golds]
        return true, [decoded.spans for decoded in predicted]
    pairs = zip(golds, predicted, strict=True)
    found = [units(gold.split, decoded.tags) for gold, decoded in pairs]
    return [units(gold.split, gold.targets) for gold in golds], found


def are_right(true: Spans, found: Spans) -> Flags:
    """Return whether each entity that was found is a true one."""
    rows = zip(map(set, true), found, strict=True)
    return np.array([entity in marked for marked, row in rows for entity in row], bool)


def _loss(decoder: TagDecoder, golds: Sequence[Gold], outputs: Sequence[Values]) -> float:
    """Return the cross-entropy for each unit, as in training."""
    total = 0.0
    for gold, logits in zip(golds, outputs, strict=True):
        if gold.targets:
            log_probs = log_softmax(decoder.choices(decoder.unbalanced(logits)))
            total -= float(log_probs[np.arange(len(log_probs)), gold.chosen(decoder)].sum())
    return total / max(1, sum(len(gold.targets) for gold in golds))


def _inner_recall(true: Spans, found: Spans) -> Metrics:
    """Return the share that is found of the entities inside others, if there are any."""
    nested = [set(inner(row)) for row in true]
    if not any(nested):
        return {}
    right = [len(wanted.intersection(given)) for wanted, given in zip(nested, found, strict=True)]
    counts = np.array(list(map(len, nested)))
    return with_interval(Ratio("inner_recall", np.array(right), counts))


def _detections(
    decoder: TagDecoder,
    true: Spans,
    found: Spans,
    predicted: Sequence[Decoded],
    outputs: Sequence[Values],
) -> Detections:
    if decoder.finds_entities:
        scores = decoder.confidences(np.concatenate([decoded.scores for decoded in predicted]))
    else:
        scores = softmax(np.concatenate(outputs)).max(axis=1)
    return Detections(
        "entities" if decoder.finds_entities else "tags",
        scores,
        are_right(true, found),
        rows=np.arange(len(found)).repeat(list(map(len, found))),
        wanted=np.array(list(map(len, true))),
    )


def _ratio(decoder: TagDecoder, true: Spans, found: Spans) -> Ratio:
    """Where each unit is a span, F1 is accuracy."""
    rows = list(zip(true, found, strict=True))
    parts = [2 * len({*wanted} & {*given}) for wanted, given in rows]
    wholes = [len(wanted) + len(given) for wanted, given in rows]
    return Ratio(decoder.metric, np.array(parts), np.array(wholes))


def _without(spans: list[Entity], others: list[Entity]) -> list[Entity]:
    return sorted({*spans} - {*others})
