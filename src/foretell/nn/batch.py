"""The packed batch: the tokens of many examples on one flat axis, with no padding.

An example is a tree: a trunk, then any number of branches that each continue the trunk.
In causal attention, query i sees key j exactly when j <= i < ends[j]:

    index      0 1 2   3 4     5 6     7 8
               trunk   branch  branch  next example
    positions  0 1 2   3 4     3 4     0 1
    previous   - 0 1   2 3     2 5     - 7
    ends       7 7 7   5 5     7 7     9 9

In bidirectional attention there are no branches, and a token sees all of its example.

Shapes: T tokens, B examples, L tokens in the longest example.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from foretell.tokens.tree import Tree


@dataclass(frozen=True)
class RowLayout:
    """How the flat tokens lie in one short row per example, which is where attention runs."""

    count: int
    length: int
    causal: bool
    gather: Tensor | None = None  # [B * L] each slot's token; None when the rows are a plain view
    scatter: Tensor | None = None  # [T] each token's slot
    # [B, 1, L, L], or what broadcasts to it: who sees whom, or a bias to add to the scores.
    visible: Tensor | None = None  # None when `causal` alone says it

    def with_bias(self, bias: Tensor) -> "RowLayout":
        """Return these rows with a bias [B or 1, H or 1, L, L] on the scores of the keys seen."""
        if self.visible is not None:
            bias = bias + as_bias(self.visible).to(bias.dtype)
        return replace(self, visible=bias)

    def lengthened(self, extra: int, device: torch.device) -> "RowLayout":
        """Return these bidirectional rows with more slots at their ends, which no token sees."""
        every = torch.arange(self.count * self.length, device=device)
        gather = every if self.gather is None else self.gather
        scatter = every if self.scatter is None else self.scatter
        visible = self.visible
        if visible is None:
            visible = torch.ones(1, 1, 1, self.length, dtype=torch.bool, device=device)
        return replace(
            self,
            length=self.length + extra,
            gather=pad(gather.view(self.count, self.length), (0, extra)).flatten(),
            scatter=scatter + scatter // self.length * extra,
            visible=pad(visible, (0, extra)),
        )


def as_bias(visible: Tensor) -> Tensor:
    return torch.where(visible, 0.0, -torch.inf) if visible.dtype == torch.bool else visible


@dataclass(frozen=True)
class Batch:
    tokens: Tensor  # [T]
    positions: Tensor  # [T]
    segments: Tensor  # [T]
    previous: Tensor  # [T] the token before, along the tree; an example's first names itself
    offsets: list[int]  # [B] where each example starts
    rows: RowLayout

    def with_padding(self, count: int) -> "Batch":
        """Return this batch with padding tokens at its end, which no token attends to."""
        every, rows = torch.arange(len(self.tokens), device=self.tokens.device), self.rows
        gather = every if rows.gather is None else rows.gather
        scatter = every if rows.scatter is None else rows.scatter
        flat = self.tokens, self.positions, self.segments, self.previous, scatter
        tokens, positions, segments, previous, scatter = (pad(ids, (0, count)) for ids in flat)
        rows = replace(rows, gather=gather, scatter=scatter)
        return Batch(tokens, positions, segments, previous, self.offsets, rows)


def pack(
    trees: Sequence[Tree], *, causal: bool = True, device: torch.device | str = "cpu"
) -> Batch:
    """Lay the trees end to end. Every trunk holds at least one token."""
    sizes = np.array([tree.size for tree in trees])
    offsets = sizes.cumsum() - sizes
    index = np.arange(sizes.sum())
    example_starts = offsets.repeat(sizes)
    positions = index - example_starts
    previous = np.maximum(index - 1, example_starts)
    ends = (offsets + sizes).repeat(sizes)
    segments = index >= ends - np.repeat([tree.second_segment for tree in trees], sizes)
    for offset, tree in zip(offsets, trees, strict=True):
        fork = first = offset + len(tree.trunk)
        for branch in filter(len, tree.branches):
            end = first + len(branch)
            positions[first:end] -= first - fork
            previous[first] = fork - 1
            ends[first:end] = end
            first = end

    def tensor(array: NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(array).to(device)

    length = int(sizes.max())
    ragged = sizes.min() < length
    slots = np.arange(length)
    filled = slots < sizes[:, None]  # [B, L]
    # Padding slots repeat the row's last token, so that no softmax is over nothing.
    gather = offsets[:, None] + np.minimum(slots, sizes[:, None] - 1)  # [B, L]
    visible = None
    if any(tree.branches for tree in trees):
        query, key = gather[:, :, None], gather[:, None, :]
        visible = tensor((key <= query) & (query < ends[key]) & filled[:, None])[:, None]
    elif ragged and not causal:
        visible = tensor(filled)[:, None, None]
    rows = RowLayout(
        count=len(trees),
        length=length,
        causal=causal,
        gather=tensor(gather.ravel()) if ragged else None,
        scatter=tensor(np.flatnonzero(filled)) if ragged else None,
        visible=visible,
    )
    pieces = [piece for tree in trees for piece in (tree.trunk, *tree.branches)]
    tokens = np.concatenate(pieces, dtype=np.int64)
    flat = tensor(tokens), tensor(positions), tensor(segments).long(), tensor(previous)
    return Batch(*flat, offsets.tolist(), rows)


def inference_tokens(device: torch.device) -> int:
    """Return the size of a pass without gradients. More would not make this device quicker."""
    return 16_384 if device.type == "cuda" else 1024
