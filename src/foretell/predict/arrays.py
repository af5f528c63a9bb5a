"""Logits to probabilities, in NumPy. Each works along the last axis."""

import numpy as np
from numpy.typing import NDArray

from foretell.metrics.intervals import Values

Objects = NDArray[np.object_]


def softmax(logits: Values) -> Values:
    odds = logits - logits.max(axis=-1, keepdims=True)
    np.exp(odds, out=odds)
    odds /= odds.sum(axis=-1, keepdims=True)
    return odds


def log_softmax(logits: Values) -> Values:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def sigmoid(logits: Values) -> Values:
    with np.errstate(over="ignore"):  # infinite odds against give 0, which is right
        return 1 / (1 + np.exp(-logits))


def log_sigmoid(logits: Values) -> Values:
    return -np.logaddexp(0, -logits)
