"""Where entities overlap, each span is scored on its own, for each type.

For each type, a unit has three logits: that an entity starts at it, ends at it, and holds it.
A span's logit is its first unit's start plus its last unit's end, plus the log-probability that
all of its units are held. So the head stays linear in each unit, as a head of tags is.

Shapes: U units, T types, S spans.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from foretell.data.tag.entities import Entity
from foretell.metrics.intervals import Values
from foretell.predict.arrays import log_sigmoid, sigmoid
from foretell.tokens.ragged import Ids

_MIN_PROBABILITY = 0.2  # F1 is flat from here to 0.4 on GENIA's validation file; lower finds more
_UNITS_AT_ONCE = 1024  # so that a long text's spans are never all in memory


class SpanScorer:
    def __init__(self, types: Sequence[str], max_span: int) -> None:
        self.types, self._max_span = types, max_span  # which counts units

    def logits(self, outputs: Any, log_sigmoid: Callable[[Any], Any] = log_sigmoid) -> Any:
        """Turn one text's outputs [U, 3 * T] into logits [S, T]. They may be a tensor."""
        starts, ends, insides = outputs.reshape(len(outputs), 3, len(self.types)).swapaxes(0, 1)
        held = log_sigmoid(insides)  # [U, T]
        totals = held.cumsum(0)
        firsts, lasts = self._extents(len(outputs))
        return (starts + held - totals)[firsts] + (ends + totals)[lasts]

    def targets(self, entities: Iterable[Entity], units: int) -> Ids:
        """Return 1 for each span and type [S, T] that is among these entities, and 0 otherwise."""
        marked = np.zeros((units, min(units, self._max_span), len(self.types)), np.int64)
        for first, stop, kind in entities:
            if stop - first <= self._max_span:
                marked[first, stop - first - 1, self.types.index(kind)] = 1
        firsts, lasts = self._extents(units)
        return marked[firsts, lasts - firsts]

    def likely(self, outputs: Values) -> dict[Entity, float]:
        """Return the spans that are likely enough to be an entity, each with that probability."""
        found = {}
        for offset in range(0, len(outputs), _UNITS_AT_ONCE):
            part = outputs[offset : offset + _UNITS_AT_ONCE + self._max_span].astype(np.float64)
            probabilities, (firsts, lasts) = sigmoid(self.logits(part)), self._extents(len(part))
            for span, kind in np.argwhere(probabilities > _MIN_PROBABILITY).tolist():
                entity = offset + int(firsts[span]), offset + int(lasts[span]) + 1, self.types[kind]
                found[entity] = float(probabilities[span, kind])
        return found

    def margin(self, outputs: Values) -> float:
        """Return how far the text's spans are from giving other entities, in log-odds."""
        limit = math.log(_MIN_PROBABILITY / (1 - _MIN_PROBABILITY))
        distances = np.abs(self.logits(outputs.astype(np.float64)) - limit)  # [S, T]
        return -float(np.logaddexp.reduce(-distances, axis=None))

    def _extents(self, units: int) -> tuple[Ids, Ids]:
        """Return the first and the last unit [S] of every span that is short enough."""
        lasts = np.arange(units)[:, None] + np.arange(min(units, self._max_span))
        firsts, lengths = np.nonzero(lasts < units)
        return firsts, firsts + lengths
