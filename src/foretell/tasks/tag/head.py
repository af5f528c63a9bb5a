"""A tagger's linear head, in which tags of one type or of one role learn together.

With few examples, B-city would otherwise learn nothing from I-city, or from B-person.
Shapes: U units, W width, L levels of overlapping entities, C classes, P types and roles.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from foretell.data.tag.schemes import OUTSIDE, parse_tag

_OWN_FRACTION = 0.5  # so that what is a tag's own moves more slowly than what it shares


class TagHead(nn.Linear):
    def __init__(
        self, width: int, labels: Sequence[str], *, factored: bool, levels: int = 1
    ) -> None:
        super().__init__(width, levels * len(labels))
        self._levels = levels
        # Which of the shared vectors each tag takes: [L * C, L * P].
        self._parts = torch.block_diag(*[_parts(labels)] * levels)
        self.shared = nn.Parameter(torch.zeros(self._parts.size(1), width)) if factored else None

    def reset_parameters(self) -> None:
        for weight in self.parameters():
            nn.init.zeros_(weight)

    @property
    def matrix(self) -> Tensor:
        """The weights [L * C, W] of the plain linear head that this amounts to."""
        if self.shared is None:
            return self.weight
        return _OWN_FRACTION * self.weight + self._parts.to(self.shared) @ self.shared

    def forward(self, states: Tensor) -> Tensor:
        return functional.linear(states, self.matrix, self.bias)  # [U, L * C]

    @torch.no_grad()
    def start_from_counts(self, tags: Tensor | Sequence[int]) -> None:
        """Begin with each tag's frequency in [U, L], so that no step is spent on learning it."""
        levels = torch.as_tensor(tags).reshape(-1, self._levels).T
        for bias, level in zip(self.bias.chunk(self._levels), levels, strict=True):
            logits = (level.bincount(minlength=len(bias)) + 1).log()
            bias.copy_(logits - logits.mean())


def _parts(labels: Sequence[str]) -> Tensor:
    tags = [parse_tag(label) or OUTSIDE for label in labels]
    own = [set() if tag == OUTSIDE else {("role", tag.role), ("type", tag.type)} for tag in tags]
    every = sorted(set().union(*own))
    return torch.tensor([[part in parts for part in every] for parts in own]).float()
