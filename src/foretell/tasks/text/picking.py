"""Which rows are worth fine-tuning on, when there is time for only a few of them.

Naive Bayes on pairs of tokens reads all of them in seconds. A text that it is unsure of teaches a
Transformer more than one that its words give away. The choice looks at no row's own label, so the
picked rows keep the true odds of each class for a text.

Shapes: N texts, R hashed n-grams, C classes.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from foretell.tasks.metrics import fit_temperature
from foretell.tasks.text.model import EncodedText

_MOST_COUNTS = 1 << 22  # of n-grams by classes
_MOST_CANDIDATES = 30  # for each token that is picked, so that picking takes little of the time
_LEAST_DOUBT = 1e-3
_MULTIPLIER = 1_000_003  # a prime
_SMOOTHING = 0.5


def worth_reading(
    examples: Sequence[EncodedText], wanted: Tensor, tokens: float, seed: int
) -> list[int]:
    """Draw the indices of examples with about so many tokens.

    Doubtful and short rows are likelier, but any may be drawn, so every kind of text is seen.
    """
    random, sizes = np.random.default_rng(seed), np.array([it.size for it in examples])

    def first(order: NDArray[np.int64], tokens: float) -> NDArray[np.int64]:
        return order[: 1 + np.searchsorted(sizes[order].cumsum(), tokens)]

    rows = first(random.permutation(len(sizes)), _MOST_CANDIDATES * tokens)
    logits = left_out_logits([examples[at] for at in rows], wanted[rows])
    shares = (logits / fit_temperature(logits, wanted[rows])).softmax(dim=1)
    doubt = 1 + _LEAST_DOUBT - shares.amax(dim=1).numpy()
    # Sorting exponential draws over the weights samples without replacement.
    waits = random.exponential(size=len(rows)) * sizes[rows] ** 0.5 / doubt**2
    return sorted(first(rows[waits.argsort()], tokens).tolist())


def left_out_logits(examples: Sequence[EncodedText], wanted: Tensor) -> Tensor:
    """Return each example's logits [N, C] from the counts of all other examples."""
    classes, labels = int(wanted.max()) + 1, wanted.tolist()
    counts = np.full((_MOST_COUNTS // classes, classes), _SMOOTHING, np.float32)  # [R, C]
    ngrams = [_hashed_ngrams(example, len(counts)) for example in examples]
    for own, label in zip(ngrams, labels, strict=True):
        counts[own, label] += 1
    # Smoothing counts only for the n-grams that occur, or it would swamp a small class.
    totals = counts[(counts > _SMOOTHING).any(axis=1)].sum(axis=0, dtype=np.float64)
    logits = np.empty((len(examples), classes))
    for row, own, label in zip(logits, ngrams, labels, strict=True):
        is_own = np.arange(classes) == label
        others = counts[own] - is_own
        known = others[(others > _SMOOTHING).any(axis=1)]
        # Neighbouring n-grams are far from independent, so evidence grows as the root of length.
        row[:] = np.log(known / (totals - len(own) * is_own)).sum(axis=0) / len(own) ** 0.5
    return torch.from_numpy(logits)


def _hashed_ngrams(example: EncodedText, rows: int) -> NDArray[np.int64]:
    """Return the distinct tokens and pairs of tokens."""
    tokens = np.concatenate([tree.trunk for tree in example.trees], dtype=np.int64)
    pairs = (tokens[:-1] + 1) * _MULTIPLIER + tokens[1:]
    return np.unique(np.concatenate([tokens, pairs]) % rows)
