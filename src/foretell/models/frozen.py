"""What the frozen blocks compute for a set of examples, kept so that it is computed once.

Shapes: T tokens, W width.
"""

import shutil
import tempfile
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from foretell.nn.batch import Tree

_MOST_IN_MEMORY = 256 << 20  # bytes; more is mapped from a temporary file


class FrozenStates:
    """The residual stream after the lowest `layers` blocks, for at most this many tokens."""

    def __init__(self, layers: int, tokens: int, width: int) -> None:
        self.layers = layers
        self._starts: dict[Tree, int] = {}
        self._used, size = 0, 4 * tokens * width
        self._states: NDArray[np.float32]
        if size <= _MOST_IN_MEMORY:
            self._states = np.empty((tokens, width), np.float32)
            return
        # What does not fit in half of the free disk is computed again.
        room = shutil.disk_usage(tempfile.gettempdir()).free // 2 // (4 * width)
        with tempfile.TemporaryFile() as file:  # the map outlives the handle
            shape = max(1, min(tokens, room)), width
            self._states = np.memmap(file, np.float32, "w+", shape=shape)

    def add(self, trees: Sequence[Tree], hidden: Tensor) -> None:
        """Keep the states [T, W] of these trees, if there is room."""
        if self._used + len(hidden) <= len(self._states):
            self._states[self._used : self._used + len(hidden)] = hidden.float().cpu().numpy()
            for tree in trees:
                self._starts[tree] = self._used
                self._used += tree.size

    def get(self, trees: Sequence[Tree]) -> Tensor | None:
        """Return the states [T, W] of these trees, if all are kept."""
        if not all(tree in self._starts for tree in trees):
            return None
        parts = [self._states[self._starts[tree] :][: tree.size] for tree in trees]
        return torch.from_numpy(np.concatenate(parts))
