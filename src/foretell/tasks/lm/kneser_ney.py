"""Counting n-grams, with the interpolated, modified Kneser-Ney of Chen and Goodman (1998).

An n-gram that occurs only once is left out, and its count goes to the shorter context. A table of
those would spell out the text, since each one leads to the next. Only those that lie within a word
are kept: they teach its spelling, and do not tell which word came next.

Shapes: T tokens, G distinct n-grams of one length.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from foretell.nn.counts import NO_TOKEN, TOKEN_MASK, Counts, Integers, context_keys

_MIN_DISCOUNT = 0.1


def count_ngrams(
    tokens: Integers, positions: Integers, order: int, vocabulary: Sequence[str]
) -> Counts:
    """`positions` [T] counts from 0 in each passage, whose first token is only a context."""
    vocab_size, within_word = len(vocabulary), _contexts_within_words(tokens, vocabulary)
    padded = np.append(np.full(order - 1, NO_TOKEN), tokens[:-1])
    contexts = sliding_window_view(padded, order - 1)[:, ::-1]  # [T, order - 1] nearest first
    # The longest n-grams count each occurrence. A shorter one counts the distinct tokens that come
    # before it, so only the first occurrence of each longer n-gram, and each start of a passage.
    is_counted = np.ones(len(tokens), dtype=bool)
    keys, discounted = [], []
    for length in reversed(range(order)):  # of the context
        places = np.flatnonzero(positions >= max(1, length))
        found = (context_keys(contexts, slice(length, length + 1))[:, 0] | tokens)[places]
        ngrams, firsts, numbers, occurrences = np.unique(
            found, return_index=True, return_inverse=True, return_counts=True
        )
        counts = np.bincount(numbers[is_counted[places]], minlength=len(ngrams))  # [G]
        is_counted[places] = False
        is_counted[places[firsts]] = True

        _, context = np.unique(ngrams & ~TOKEN_MASK, return_inverse=True)
        totals = np.bincount(context, counts)[context]
        probabilities = (counts - _discounts(counts)[counts.clip(max=3)]) / totals
        kept = (occurrences > 1) | (length <= within_word[places[firsts]])
        keys.append(ngrams[kept])
        discounted.append(probabilities[kept].astype(np.float32))

    unigrams = np.bincount(keys.pop(), discounted.pop(), vocab_size)
    unigrams = unigrams + (1 - unigrams.sum()) / vocab_size
    table = np.concatenate(keys[::-1]), np.concatenate(discounted[::-1])
    return Counts(order, *table, unigrams.astype(np.float32))


def _contexts_within_words(tokens: Integers, vocabulary: Sequence[str]) -> Integers:
    """Return each token's longest context [T] with which it lies in a word or the spaces around it.

    Only letters that have a case count, since most other scripts put no spaces between words.
    """
    letters = np.array([len(text) == 1 and text.lower() != text.upper() for text in vocabulary])
    spaces = np.array([text.isspace() for text in vocabulary])
    places = np.arange(len(tokens))
    # For each token, the index of the last non-letter before it, or else 0.
    edges = np.append(0, np.maximum.accumulate(np.where(letters[tokens], 0, places))[:-1])
    lengths = places - edges - ~(letters | spaces)[tokens[edges]]
    return np.where((letters | spaces)[tokens], lengths.clip(min=0), 0)


def _discounts(counts: Integers) -> NDArray[np.float64]:
    """Estimate what to take off a count of 0, 1, 2, and 3 or more."""
    having = np.bincount(counts.clip(max=5), minlength=6)[1:5].clip(min=1)  # a count of 1 to 4
    sizes, ratio = np.arange(1, 4), having[0] / (having[0] + 2 * having[1])
    estimates = sizes - (sizes + 1) * ratio * having[1:] / having[:-1]
    return np.append(0, estimates.clip(_MIN_DISCOUNT, sizes))
