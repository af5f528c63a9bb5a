"""The language models' peer: interpolated Kneser-Ney on dictionaries, with every n-gram kept."""

import math
from collections import Counter
from collections.abc import Sequence


def perplexity(
    train: Sequence[str], test: Sequence[str], order: int, discount: float | None = None
) -> float:
    """Score all of `test` but its first token. By default the discounts are Chen and Goodman's."""
    wanted = [tuple(test[max(0, at + 1 - order) : at + 1]) for at in range(1, len(test))]
    counts = Counter(zip(*(train[skip:] for skip in range(order)), strict=False))
    levels = []
    for length in range(order, 0, -1):
        ngrams = {ngram[-length:] for ngram in wanted if len(ngram) >= length}
        levels.append(probabilities_and_backoffs(counts, ngrams, discount))
        counts = Counter(ngram[1:] for ngram in counts)  # lower orders count distinct extensions

    log_prob, uniform = 0.0, 1 / len({*train, *test})
    for ngram in wanted:
        probability = uniform
        for length in range(1, len(ngram) + 1):
            discounted, backoff = levels[-length].get(ngram[-length:], (0, 1))
            probability = discounted + backoff * probability
        log_prob += math.log(probability)
    return math.exp(-log_prob / len(wanted))


def probabilities_and_backoffs(
    counts: Counter[tuple[str, ...]], ngrams: set[tuple[str, ...]], discount: float | None
) -> dict[tuple[str, ...], tuple[float, float]]:
    """Return each n-gram's discounted probability, and what its context leaves to a shorter one."""
    having = Counter(counts.values())
    n1, n2, n3, n4 = (max(1, having[count]) for count in range(1, 5))
    ratio = n1 / (n1 + 2 * n2)
    estimates = 1 - 2 * ratio * n2 / n1, 2 - 3 * ratio * n3 / n2, 3 - 4 * ratio * n4 / n3
    taken = [0, *(discount or max(0.1, estimate) for estimate in estimates)]

    contexts = {ngram[:-1]: [0, 0.0] for ngram in ngrams}  # the count, and what is taken off it
    for ngram, count in counts.items():
        if sums := contexts.get(ngram[:-1]):
            sums[0] += count
            sums[1] += taken[min(3, count)]
    found = {}
    for ngram in ngrams:
        (total, left), count = contexts[ngram[:-1]], counts[ngram]
        if total:
            found[ngram] = (count - taken[min(3, count)]) / total, left / total
    return found
