"""A graph that joins each text to its nearest, along which labels spread.

The method is Poisson learning (Calder et al., 2020). Unlike plain label propagation, it stays
informative far from the labelled texts, so it needs only one or two a class.
Shapes: U texts in the graph, N labelled ones, D width, C classes, E edges.
"""

import torch
from torch import Tensor
from torch.nn import functional

_ENTRIES = 4  # nearest texts, at which a labelled text's class enters the graph
_STEPS = 100


class Neighbours:
    def __init__(self, states: Tensor, count: int) -> None:
        self._units = functional.normalize(states)  # [U, D]
        nearest = self._nearest(self._units, 1 + count)[:, 1:].flatten()  # the first is itself
        own = torch.arange(len(states)).repeat_interleave(count)
        starts, ends = torch.cat([own, nearest]), torch.cat([nearest, own])  # [E], both ways
        self._ends, self._degrees = ends[starts.argsort(stable=True)], starts.bincount()

    def spread(self, states: Tensor, labels: Tensor) -> Tensor:
        """Return each text's probabilities of the classes [U, C], from one-hot labels [N, C]."""
        entries = self._nearest(functional.normalize(states), _ENTRIES).flatten()
        # A label adds to its own class and drains the others, so each class sums to zero.
        flows = (labels - labels.mean(dim=0)).repeat_interleave(_ENTRIES, dim=0)
        levels = labels.new_zeros(len(self._units), labels.size(1))
        sources = levels.index_add(0, entries, flows) / self._degrees[:, None]
        offsets = self._degrees.cumsum(0) - self._degrees
        for _ in range(_STEPS):
            levels = sources + functional.embedding_bag(self._ends, levels, offsets, mode="mean")
        weights = levels.clamp(min=0).square() + 1e-12  # even, where no label has reached
        return weights / weights.sum(dim=1, keepdim=True)

    def _nearest(self, units: Tensor, count: int) -> Tensor:
        cosines = (chunk @ self._units.T for chunk in units.split(1024))
        return torch.cat([part.topk(count).indices for part in cosines])
