"""Clusters of similar texts, from which a person can see what classes there are.

Shapes: N texts, W width, G groups.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import TypedDict

import torch
from torch import Tensor
from torch.nn import functional

from foretell.annotation.picking import directions_of, representatives
from foretell.data.tag.words import split_words

_MAX_GROUPS, _ROUNDS, _ENOUGH_TO_START = 36, 8, 1000
_WORDS, _EXAMPLES, _OPENING = 4, 3, 240
_ENOUGH_FOR_WORDS = 150  # texts of each group


class Group(TypedDict):
    size: int  # rows, copies included
    words: list[str]
    examples: list[str]


def find_groups(
    texts: Sequence[str], vectors: Tensor, rows: Sequence[float], total: int
) -> list[Group]:
    """Put every text in one group by spherical k-means, and return the largest first.

    Each text stands for so many `rows`. The sizes are scaled to add up to `total`.
    """
    count = min(_MAX_GROUPS, math.ceil(math.sqrt(len(texts) / 2)))
    directions, first = directions_of(vectors), vectors[:_ENOUGH_TO_START]
    centres = directions[representatives(first, torch.ones(len(first)), count)]  # [G, W]
    for _ in range(_ROUNDS):
        nearest = (directions @ centres.T).argmax(dim=1)
        centres = functional.normalize(torch.zeros_like(centres).index_add(0, nearest, directions))
    cosines, nearest = (directions @ centres.T).max(dim=1)
    members = [(nearest == group).nonzero()[:, 0] for group in nearest.unique()]
    words = _distinctive_words(
        [[texts[index] for index in own[:_ENOUGH_FOR_WORDS]] for own in members]
    )
    groups, before, scale = list[Group](), 0.0, total / sum(rows)
    for own, distinctive in zip(members, words, strict=True):
        after = before + scale * sum(rows[index] for index in own.tolist())
        # From the middle outwards, so that they show the group's breadth too.
        typical = own[cosines[own].argsort(descending=True)].tolist()
        examples = typical[:: max(1, len(typical) // (2 * _EXAMPLES))][:_EXAMPLES]
        shown = [_shortened(texts[index]) for index in examples]
        groups.append(
            {"size": round(after) - round(before), "words": distinctive, "examples": shown}
        )
        before = after
    return sorted(groups, key=lambda group: -group["size"])


def _shortened(text: str) -> str:
    return text if len(text) <= _OPENING else text[:_OPENING] + "…"


def _distinctive_words(groups: list[list[str]]) -> list[list[str]]:
    """Return the words that many of a group's texts have, and few of the others."""
    counts = [Counter(word for text in texts for word in _words(text)) for texts in groups]
    everywhere, total = sum(counts, Counter[str]()), sum(map(len, groups))
    found = []
    for texts, own in zip(groups, counts, strict=True):
        scores = Counter[str]()
        for word, count in own.items():
            lift = (count / len(texts)) / (everywhere[word] / total)
            if lift >= min(1.5, len(groups)) and count >= min(2, len(texts)):
                scores[word] = round(1000 * count * math.log(lift) ** 2)
        found.append([word for word, _ in scores.most_common(_WORDS)])
    return found


def _words(text: str) -> list[str]:
    opening = text[: 4 * _OPENING].lower()
    words = (opening[start:end] for start, end in split_words(opening, as_conll=True))
    # In Chinese and Japanese, one character may be a word.
    words = (word for word in words if len(word) > 1 or not word.isascii())
    return [word for word in dict.fromkeys(words) if word[0].isalpha()]
