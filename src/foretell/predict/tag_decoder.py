"""From one text's logits to its tags and its entities.

Shapes: U units, O outputs for each, N choices, C options in each, E entities.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from foretell.data.tag import entities as tags
from foretell.data.tag.levels import in_reading_order, outermost
from foretell.data.tag.records import Tagged
from foretell.data.tag.schemes import OUTSIDE, parse_tag
from foretell.metrics.intervals import Values
from foretell.predict.arrays import log_softmax, sigmoid, softmax
from foretell.predict.results import Entity
from foretell.predict.tag_marginals import entity_probabilities
from foretell.predict.tag_spans import SpanScorer
from foretell.runs.settings import TagSettings

_MIN_DOUBT = 1e-12  # keeps the log-odds of a certain tag finite


class Decoded(NamedTuple):
    tags: list[int]  # each unit's; where entities overlap, they mark the outermost
    spans: list[tags.Entity]  # in characters, each before those that it contains
    scores: Values  # [E], from 0 to 1, before the fitted curve


class TagDecoder:
    def __init__(self, settings: TagSettings) -> None:
        self.settings, self.labels = settings, settings.labels
        self.scheme = tags.Scheme(self.labels, iob1=settings.iob1)
        self.finds_entities = tags.is_bio(self.labels) or settings.iob1
        self.metric = "entity_f1" if self.finds_entities else "accuracy"
        self.spans = (
            SpanScorer(settings.span_types, settings.max_span) if settings.max_span else None
        )
        self.penalties = self.penalties_for(settings.balance)

    @property
    def can_leave_out(self) -> bool:
        """Whether `min_probability` applies. It needs tags of entities, and one for no entity."""
        has_outside = OUTSIDE in map(parse_tag, self.labels)
        return not self.spans and tags.is_bio(self.labels) and has_outside

    def penalties_for(self, balance: float) -> Values:
        """Return what this balance takes off each logit [O]."""
        outputs = self.settings.outputs
        if self.spans:  # a span has no logit for "no entity", so its start gains instead
            return -balance * np.array([name.startswith("B-") for name in outputs], float)
        return balance * np.array([parse_tag(name) == OUTSIDE for name in outputs], float)

    def unbalanced(self, logits: Values) -> Values:
        """Return logits [U, O] as they were in training, without the fitted balance."""
        return logits + self.penalties

    def choices(self, logits: Values) -> Values:
        """Return one text's logits [N, C]: each unit's tags, or no and yes for each span."""
        if not self.spans:
            return logits
        return np.pad(self.spans.logits(logits).reshape(-1, 1), [(0, 0), (1, 0)])

    def decode(self, item: Tagged, logits: Values) -> Decoded:
        """The item must be in the units that the model tags."""
        if not item.units:
            return Decoded([], [], np.zeros(0))
        if self.spans:
            scores = self.spans.likely(logits)
            best = self._tags_of(outermost(scores), len(logits))
        else:
            best = tags.best_tags(self.labels, log_softmax(logits), iob1=self.settings.iob1)
            best = self._without_unlikely(best, logits)
            scores = self._least_certain(best, logits)
        found, offsets = in_reading_order(scores), item.offsets
        spans = [(offsets[first][0], offsets[stop - 1][1], kind) for first, stop, kind in found]
        return Decoded(best, self.scheme.spelled(spans), np.array([scores[key] for key in found]))

    def _without_unlikely(self, best: list[int], logits: Values) -> list[int]:
        if not (min_probability := self.settings.min_probability):
            return best
        found = entity_probabilities(self.labels, softmax(logits), best, iob1=self.settings.iob1)
        likely = [entity for entity in found if found[entity] >= min_probability]
        return best if len(likely) == len(found) else self._tags_of(likely, len(best))

    def _least_certain(self, best: Sequence[int], logits: Values) -> dict[tags.Entity, float]:
        """Return each entity of these tags, with the probability of its least certain tag."""
        if not self.finds_entities:
            return {}
        found = list(tags.entities([self.labels[tag] for tag in best]))
        chosen = softmax(logits)[np.arange(len(best)), best].tolist() if found else []
        return {entity: min(chosen[entity[0] : entity[1]]) for entity in found}

    def _tags_of(self, entities: Iterable[tags.Entity], units: int) -> list[int]:
        """Return the index of each unit's tag, in the model's own scheme."""
        written = ["O"] * units
        for first, stop, kind in entities:
            written[first:stop] = [f"B-{kind}", *[f"I-{kind}"] * (stop - first - 1)]
        return [self.labels.index(tag) for tag in self.scheme.retagged(written)]

    def confidences(self, scores: Values) -> Values:
        """Return each entity's confidence [E], by the curve that was fitted to held-out rows."""
        scores = scores.clip(_MIN_DOUBT, 1 - _MIN_DOUBT)
        slope, shift = self.settings.curve
        return sigmoid(np.log(scores / (1 - scores)) * slope + shift)

    def entities(self, item: Tagged, decoded: Decoded) -> list[Entity]:
        found = zip(decoded.spans, self.confidences(decoded.scores).tolist(), strict=True)
        return [
            Entity(
                start=start, end=end, text=item.raw[start:end], label=label, confidence=confidence
            )
            for (start, end, label), confidence in found
        ]
