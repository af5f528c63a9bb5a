"""The probability of an entity, summed over every well-formed sequence of tags that holds it.

Viterbi's sequence is the likeliest one, but an entity in it can still be unlikely.
Shapes: U units, C classes. A further class stands for the edges, before and after the text.
"""

from collections.abc import Sequence

import numpy as np

from foretell.data.tag.entities import Entity, boundaries, entities, transitions
from foretell.metrics.intervals import Values

_MIN_PROBABILITY = 1e-30  # so that some well-formed sequence is always possible


def entity_probabilities(
    labels: Sequence[str], probabilities: Values, tags: Sequence[int], *, iob1: bool
) -> dict[Entity, float]:
    """Return each entity of these tags with its probability, given each tag's [U, C].

    IOB1 can begin an entity with either of two tags. Only the one that is given counts.
    """
    if not (found := list(entities([labels[tag] for tag in tags]))):
        return {}
    allowed = np.exp(transitions(tuple(labels), iob1))  # [C + 1, C + 1], of 1 or 0
    emissions = np.zeros((len(tags) + 2, len(allowed)))
    emissions[1:-1, :-1] = np.maximum(probabilities, _MIN_PROBABILITY)
    emissions[[0, -1], -1] = 1
    forward, backward, emissions = _forward_backward(emissions, allowed)

    parting = allowed * boundaries(tuple(labels))
    units = np.arange(len(tags))
    opens = (forward[:-2] @ parting)[units, tags]  # [U]
    closes = (backward[2:] @ parting.T)[units, tags]
    inside = emissions[1:-1][units, tags]
    return {
        (first, stop, kind): float(opens[first] * inside[first:stop].prod() * closes[stop - 1])
        for first, stop, kind in found
    }


def _forward_backward(emissions: Values, allowed: Values) -> tuple[Values, Values, Values]:
    """Sum over the sequences that end at each tag, and over those that start at it.

    Each unit's emissions are rescaled, and returned too, so that all sequences sum to 1.
    """
    forward, emissions = emissions.copy(), emissions.copy()
    for unit in range(1, len(emissions)):
        reached = forward[unit - 1] @ allowed
        emissions[unit] /= reached @ emissions[unit]
        forward[unit] = reached * emissions[unit]
    backward = emissions.copy()
    for unit in reversed(range(len(emissions) - 1)):
        backward[unit] *= allowed @ backward[unit + 1]
    return forward, backward, emissions
