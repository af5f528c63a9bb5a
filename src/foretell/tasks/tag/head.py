"""A tagger's linear head, in which tags of one type or of one role learn together.

With few examples, B-city would otherwise learn nothing from I-city, or from B-person.
Shapes: U units, W width, C classes, P types and roles.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from foretell.data.tag.schemes import OUTSIDE, parse_tag

_OWN_FRACTION = 0.5  # so that what is a tag's own moves more slowly than what it shares
_SPAN_BIASES = -2.0, -2.0, 2.0  # of a start, an end and an inside


class TagHead(nn.Linear):
    def __init__(self, width: int, labels: Sequence[str], *, factored: bool) -> None:
        super().__init__(width, len(labels))
        self._parts = _parts(labels)  # [C, P]: which of the shared vectors each tag takes
        self.shared = nn.Parameter(torch.zeros(self._parts.size(1), width)) if factored else None

    def reset_parameters(self) -> None:
        for weight in self.parameters():
            nn.init.zeros_(weight)

    @property
    def matrix(self) -> Tensor:
        """The weights [C, W] of the plain linear head that this amounts to."""
        if self.shared is None:
            return self.weight
        return _OWN_FRACTION * self.weight + self._parts.to(self.shared) @ self.shared

    def forward(self, states: Tensor) -> Tensor:
        return functional.linear(states, self.matrix, self.bias)  # [U, C]

    @torch.no_grad()
    def start_from_counts(self, tags: Sequence[int]) -> None:
        """Begin with each tag's frequency, so that no step is spent on learning it."""
        logits = (torch.tensor(tags).bincount(minlength=len(self.bias)) + 1).log()
        self.bias.copy_(logits - logits.mean())

    @torch.no_grad()
    def start_for_spans(self) -> None:
        """Begin with every span unlikely, and long ones more so."""
        self.bias.view(len(_SPAN_BIASES), -1).copy_(torch.tensor(_SPAN_BIASES)[:, None])


def _parts(labels: Sequence[str]) -> Tensor:
    tags = [parse_tag(label) or OUTSIDE for label in labels]
    own = [set() if tag == OUTSIDE else {("role", tag.role), ("type", tag.type)} for tag in tags]
    every = sorted(set().union(*own))
    return torch.tensor([[part in parts for part in every] for parts in own]).float()
