"""Active learning: pick the texts that are representative of many others, and uncertain.

Shapes: N texts, L labelled texts, W width.
"""

import heapq
from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor
from torch.nn import functional

from foretell.tasks.ridge import standardised

SHORTLIST = 10  # rows for each that is asked for
_MIN_SHORTLIST = 500  # where labelled texts are known, so that many are like one of those
_MAX_COMPARED = 4000  # rows with each other


def most_typical(vectors: Tensor, count: int, labelled: Tensor | None = None) -> list[int]:
    """Pick the rows [N, W] that best cover the others, beside those that are `labelled` [L, W]."""
    return representatives(vectors, torch.ones(len(vectors)), count, labelled)


def most_informative(
    vectors: Tensor, uncertainty: Tensor, count: int, labelled: Tensor | None = None
) -> list[int]:
    """Pick the rows that best cover those with the most `uncertainty` [N]."""
    size = min(len(vectors), max(_MIN_SHORTLIST, SHORTLIST * count))
    weights, shortlist = uncertainty.topk(size)
    return shortlist[representatives(vectors[shortlist], weights, count, labelled)].tolist()


def representatives(
    vectors: Tensor, weights: Tensor, count: int, labelled: Tensor | None = None
) -> list[int]:
    """Pick rows so that each other row, by its weight, is close to a picked or labelled one.

    This is greedy facility location. A long list is split into parts, to bound the cost.
    """
    every = directions_of(vectors if labelled is None else torch.cat([vectors, labelled]))
    directions, known = every[: len(vectors)], every[len(vectors) :]
    count, parts = min(count, len(vectors)), -(-len(vectors) // _MAX_COMPARED)
    picked: list[int] = []
    for part in range(parts):
        own = directions[part::parts]
        # The cosine of each row to the nearest that is picked or labelled, or 0.
        cosines = own @ torch.cat([known, directions[picked]]).T
        order = _by_gain(own @ own.T, weights[part::parts], functional.pad(cosines, (0, 1)).amax(1))
        picked += [part + parts * index for index in islice(order, len(range(part, count, parts)))]
    return picked


def directions_of(vectors: Tensor) -> Tensor:
    """Standardise and normalise. With the mean removed, cosines tell texts apart better."""
    return functional.normalize(standardised(vectors)[0])


def _by_gain(cosines: Tensor, weights: Tensor, covered: Tensor) -> Iterator[int]:
    """Lazy greedy: a row's gain only falls as others are picked, so few are computed again."""
    gains = ((cosines - covered).relu_() @ weights).tolist()
    queue = sorted((-gain, index) for index, gain in enumerate(gains))
    while queue:
        _, index = heapq.heappop(queue)
        gain = float((cosines[index] - covered).relu() @ weights)
        if queue and gain < -queue[0][0]:
            heapq.heappush(queue, (-gain, index))
        else:
            covered = covered.maximum(cosines[index])
            yield index
