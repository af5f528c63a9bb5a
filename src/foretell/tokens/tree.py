"""One example's tokens, and batches of examples of like length."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.integer]


class Sized(Protocol):
    @property
    def size(self) -> int:
        """The number of tokens that the model reads."""


@dataclass(frozen=True, eq=False)
class Tree:
    """One example's tokens. A plain sequence is a trunk with no branches."""

    trunk: Tokens
    branches: tuple[Tokens, ...] = ()
    second_segment: int = 0  # how many of its last tokens are in segment 1

    @property
    def size(self) -> int:
        return len(self.trunk) + sum(map(len, self.branches))


def micro_batches(examples: Sequence[Sized], tokens: int) -> Iterator[list[int]]:
    sizes = np.array([example.size for example in examples], np.int64)
    return (indices.tolist() for indices in by_length(sizes, tokens))


def by_length(sizes: NDArray[np.int64], tokens: int) -> Iterator[NDArray[np.int64]]:
    """Yield the indices of sequences of like length, as many at once as fit in `tokens`."""
    order, start = np.argsort(-sizes, kind="stable"), 0
    while start < len(order):
        count = max(1, tokens // max(1, int(sizes[order[start]])))  # attention pads to the longest
        yield order[start : start + count]
        start += count
