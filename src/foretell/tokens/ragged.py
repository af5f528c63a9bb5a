"""Rows of uneven length in one array, so that a batch of them costs no Python object each.

Shapes: N rows, T values in all of them.
"""

from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]


def sizes_of(rows: Sequence[Sized]) -> Ids:
    return np.fromiter(map(len, rows), np.int64, len(rows))


@dataclass(frozen=True, eq=False)
class Ragged:
    values: NDArray[Any]  # [T, ...] the rows, end to end
    sizes: Ids  # [N]

    @classmethod
    def of(cls, rows: Sequence[NDArray[Any]]) -> "Ragged":
        values = np.concatenate(rows) if rows else np.empty(0, np.int64)
        return cls(values, sizes_of(rows))

    @classmethod
    def stacked(cls, parts: Sequence["Ragged"]) -> "Ragged":
        """Return the rows of each part in turn."""
        values = np.concatenate([part.values for part in parts])
        return cls(values, np.concatenate([part.sizes for part in parts]))

    @classmethod
    def side_by_side(cls, parts: Sequence["Ragged | Sequence[int]"]) -> "Ragged":
        """Join the parts' first rows, their second rows, and so on. A list goes in every row."""
        widths = [part.sizes if isinstance(part, Ragged) else len(part) for part in parts]
        sizes = np.asarray(sum(widths))
        values, places = np.empty(sizes.sum(), np.int64), sizes.cumsum() - sizes
        for part, width in zip(parts, widths, strict=True):
            if isinstance(part, Ragged):
                values[ranges(places, part.sizes)] = part.values
            else:
                values[places[:, None] + np.arange(len(part))] = part
            places += width
        return cls(values, sizes)

    @cached_property
    def starts(self) -> Ids:
        return self.sizes.cumsum() - self.sizes

    def take(self, rows: Ids) -> "Ragged":
        sizes = self.sizes[rows]
        return Ragged(self.values[ranges(self.starts[rows], sizes)], sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, row: int) -> NDArray[Any]:
        start = self.starts[row]
        return self.values[start : start + self.sizes[row]]

    def __iter__(self) -> Iterator[NDArray[Any]]:
        bounds = [*self.starts.tolist(), len(self.values)]
        return (self.values[start:stop] for start, stop in pairwise(bounds))


def ranges(starts: Ids, sizes: Ids) -> Ids:
    """Return `range(start, start + size)` for each pair, end to end."""
    shifts = (starts - sizes.cumsum() + sizes).repeat(sizes)
    return shifts + np.arange(len(shifts))
