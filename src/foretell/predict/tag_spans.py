"""The probability that a span is an entity, summed over every well-formed sequence of BIO tags.

Shapes: U units, C classes.
"""

from collections.abc import Sequence

import numpy as np

from foretell.data.tag.entities import Entity, transitions
from foretell.metrics.intervals import Values
from foretell.predict.arrays import softmax

NEGLIGIBLE = 0.01  # less likely spans are not followed, which keeps the time linear in the text
_MIN_PROBABILITY = 1e-100  # so that some well-formed sequence is always possible


def span_probabilities(labels: Sequence[str], logits: Values) -> dict[Entity, float]:
    """Return each span that is not negligible, in units, with its probability."""
    marginals, stays = _forward_backward(labels, logits)
    is_beginning = np.array([label.startswith("B-") for label in labels])
    found = {}
    for first, tag in np.argwhere((marginals > NEGLIGIBLE) & is_beginning).tolist():
        kind = labels[tag].removeprefix("B-")
        inside = labels.index(f"I-{kind}")
        reaches, stop = float(marginals[first, tag]), first + 1
        while reaches > NEGLIGIBLE:
            # B-x and I-x allow the same next tags, so either goes on to I-x as readily.
            goes_on = float(stays[stop, inside]) if stop < len(logits) else 0.0
            found[first, stop, kind] = reaches * (1 - goes_on)
            reaches, stop = reaches * goes_on, stop + 1
    return found


def _forward_backward(labels: Sequence[str], logits: Values) -> tuple[Values, Values]:
    """Return each tag's probability [U, C], and the same given that the unit before has it too."""
    allowed = np.exp(transitions(tuple(labels), False))  # 1 or 0; the last row is the text's start
    may_follow, may_start = allowed[:-1, :-1], allowed[-1, :-1]
    ahead = softmax(logits.astype(np.float64)).clip(min=_MIN_PROBABILITY)  # [U, C]
    totals = np.ones(
        (len(ahead) + 1, len(labels))
    )  # of what may follow each tag, from each unit on
    for unit in reversed(range(len(ahead))):
        ahead[unit] *= totals[unit + 1]
        ahead[unit] /= ahead[unit].sum()  # or a long text would underflow
        totals[unit] = may_follow @ ahead[unit]
    marginals = np.empty_like(ahead)
    marginals[0] = may_start * ahead[0] / (may_start @ ahead[0])
    for unit in range(1, len(ahead)):
        marginals[unit] = (marginals[unit - 1] / totals[unit]) @ may_follow * ahead[unit]
    return marginals, ahead / totals[:-1]
