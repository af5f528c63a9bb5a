"""From one text's logits to its tags and its entities.

Shapes: U units, L levels of overlapping entities, C classes, E entities.
"""

from collections import defaultdict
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
from foretell.predict.tag_spans import span_probabilities
from foretell.runs.settings import TagSettings

_MIN_DOUBT = 1e-12  # keeps the log-odds of a certain tag finite
_MAX_SUM = 0.9999  # two levels may both claim a span, which does not make it certain
_INNERMOST_POWER = 4  # so that level alone must give a span 0.84; chosen on GENIA's validation file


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
        self._is_outside = np.array([parse_tag(label) == OUTSIDE for label in self.labels])  # [C]
        self.penalties = self.penalties_for(settings.balance, settings.inner_balance)

    def penalties_for(self, balance: float, inner_balance: float) -> Values:
        """Return what these balances take off each logit [L * C]."""
        of_levels = np.full(self.settings.levels, balance, float)
        of_levels[1:-1] += inner_balance
        return np.outer(of_levels, self._is_outside).ravel()

    def unbalanced(self, logits: Values) -> Values:
        """Return logits [U, L * C] as they were in training, without the fitted balance."""
        return logits + self.penalties

    def by_level(self, logits: Values) -> Values:
        return logits.reshape(len(logits), self.settings.levels, len(self.labels))  # [U, L, C]

    def decode(self, item: Tagged, logits: Values) -> Decoded:
        """The item must be in the units that the model tags."""
        if not item.units:
            return Decoded([], [], np.zeros(0))
        if self.settings.levels == 1:
            best = tags.best_tags(self.labels, log_softmax(logits), iob1=self.settings.iob1)
            scores = self._least_certain(best, logits)
        else:
            scores = self._likely_spans(logits)
            best = self._tags_of(outermost(scores), len(logits))
        found, offsets = in_reading_order(scores), item.offsets
        spans = [(offsets[first][0], offsets[stop - 1][1], kind) for first, stop, kind in found]
        return Decoded(best, self.scheme.spelled(spans), np.array([scores[key] for key in found]))

    def _least_certain(self, best: Sequence[int], logits: Values) -> dict[tags.Entity, float]:
        """Return each entity of these tags, with the probability of its least certain tag."""
        if not self.finds_entities:
            return {}
        found = list(tags.entities([self.labels[tag] for tag in best]))
        chosen = softmax(logits)[np.arange(len(best)), best].tolist() if found else []
        return {entity: min(chosen[entity[0] : entity[1]]) for entity in found}

    def _likely_spans(self, logits: Values) -> dict[tags.Entity, float]:
        """Return the spans that are more likely than not to be an entity on some level.

        A model may be sure of an entity and unsure whether another lies around it. Its probability
        is then split between two levels, and the best tags of each would miss it.
        """
        summed = defaultdict[tags.Entity, float](float)
        *levels, innermost = self.by_level(logits).swapaxes(0, 1)
        for level in levels:
            for span, probability in span_probabilities(self.labels, level).items():
                summed[span] += probability
        for span, probability in span_probabilities(self.labels, innermost).items():
            summed[span] = max(summed[span], probability**_INNERMOST_POWER)
        return {span: min(total, _MAX_SUM) for span, total in summed.items() if total > 0.5}

    def _tags_of(self, entities: Iterable[tags.Entity], units: int) -> list[int]:
        """A model with several levels learned from spans, so its tags are BIO."""
        written = [self.labels.index("O")] * units
        for first, stop, kind in entities:
            written[first:stop] = [self.labels.index(f"I-{kind}")] * (stop - first)
            written[first] = self.labels.index(f"B-{kind}")
        return written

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
