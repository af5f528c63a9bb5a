"""From one text's logits to its tags, and from those to its entities.

Shapes: U units, C classes, E entities.
"""

from collections.abc import Sequence

import numpy as np

from foretell.data.tag import entities as tags
from foretell.data.tag.records import Tagged
from foretell.data.tag.schemes import OUTSIDE, parse_tag
from foretell.metrics.intervals import Values
from foretell.predict.arrays import log_softmax, sigmoid, softmax
from foretell.predict.results import Entity
from foretell.runs.settings import TagSettings

_LEAST_DOUBT = 1e-12  # keeps the log-odds of a certain tag finite


class TagDecoder:
    def __init__(self, settings: TagSettings) -> None:
        self.settings, self.labels = settings, settings.labels
        self.scheme = tags.Scheme(self.labels, iob1=settings.iob1)
        self.finds_entities = tags.is_bio(self.labels) or settings.iob1
        self.metric = "entity_f1" if self.finds_entities else "accuracy"
        self.is_outside = np.array([parse_tag(label) == OUTSIDE for label in self.labels])  # [C]

    def unbalanced(self, logits: Values) -> Values:
        """Return logits [U, C] as they were in training, without the fitted balance."""
        return logits + self.is_outside * self.settings.balance

    def best_tags(self, logits: Values) -> list[int]:
        return tags.best_tags(self.labels, log_softmax(logits), iob1=self.settings.iob1)

    def spans(self, item: Tagged, best: Sequence[int]) -> list[tags.Entity]:
        return self.scheme.spelled(tags.spans_of([self.labels[tag] for tag in best], item.offsets))

    def least_certain(self, best: Sequence[int], logits: Values) -> Values:
        """Return the probability [E] of each entity's least certain tag."""
        units = list(tags.entities([self.labels[tag] for tag in best]))
        chosen = softmax(logits)[np.arange(len(best)), best].tolist() if units else []
        return np.array([min(chosen[first:stop]) for first, stop, _ in units])

    def confidences(self, best: Sequence[int], logits: Values) -> Values:
        """Return each entity's confidence [E], by the curve that was fitted to held-out rows."""
        least = self.least_certain(best, logits).clip(_LEAST_DOUBT, 1 - _LEAST_DOUBT)
        slope, shift = self.settings.curve
        return sigmoid(np.log(least / (1 - least)) * slope + shift)

    def entities(self, item: Tagged, best: Sequence[int], logits: Values) -> list[Entity]:
        found = zip(self.spans(item, best), self.confidences(best, logits).tolist(), strict=True)
        return [
            Entity(
                start=start, end=end, text=item.raw[start:end], label=label, confidence=confidence
            )
            for (start, end, label), confidence in found
        ]
