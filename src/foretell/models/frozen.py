"""What the frozen blocks compute for a set of examples, kept so that it is computed once.

Shapes: T tokens, W width.
"""

import shutil
import tempfile
from collections.abc import Collection, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from foretell.tokens.tree import Tree

_MAX_IN_MEMORY = 256 << 20  # bytes for one set of states; more is mapped from a temporary file


class FrozenStates:
    """The residual stream after the lowest `layers` blocks, for as many trees as `room` holds."""

    def __init__(self, layers: int, room: NDArray[np.float32]) -> None:
        self.layers, self._states, self._used = layers, room, 0
        self._kept: dict[Tree, NDArray[np.float32]] = {}

    def add(self, trees: Sequence[Tree], hidden: Tensor) -> None:
        """Keep the states [T, W] of these trees, if there is room."""
        if self._used + len(hidden) <= len(self._states):
            self._states[self._used : self._used + len(hidden)] = hidden.float().cpu().numpy()
            for tree in trees:
                self._kept[tree] = self._states[self._used :][: tree.size]
                self._used += tree.size

    def get(self, trees: Sequence[Tree]) -> Tensor | None:
        """Return the states [T, W] of these trees, if all are kept."""
        if not all(tree in self._kept for tree in trees):
            return None
        return torch.from_numpy(np.concatenate([self._kept[tree] for tree in trees]))

    def take_over(self, other: "FrozenStates") -> None:
        self._kept |= other._kept


def frozen_states(
    layer_counts: Collection[int], trees: Sequence[Tree], width: int
) -> dict[int, FrozenStates]:
    """Make room for the states of these trees after each of these numbers of blocks."""
    tokens = sum(tree.size for tree in trees)

    def room() -> NDArray[np.float32]:
        if 4 * tokens * width <= _MAX_IN_MEMORY:
            return np.empty((tokens, width), np.float32)
        try:  # what does not fit in half of the free disk is computed again
            free = shutil.disk_usage(tempfile.gettempdir()).free // 2 // len(layer_counts)
            with tempfile.TemporaryFile() as file:  # the map outlives the handle
                shape = max(1, min(tokens, free // (4 * width))), width
                return np.memmap(file, np.float32, "w+", shape=shape)
        except OSError:
            return np.empty((0, width), np.float32)

    return {layers: FrozenStates(layers, room()) for layers in layer_counts}
