"""Rotary positions: each pair of neighbouring channels is a complex number, turned by position.

Shapes: T tokens, H heads, D head width.
"""

import torch
from torch import Tensor


def rotations(positions: Tensor, head_width: int, base: float) -> Tensor:
    """Return the unit complex numbers [T, 1, D / 2] that turn the tokens at these positions."""
    speeds = 1.0 / base ** (torch.arange(0, head_width, 2, device=positions.device) / head_width)
    angles = positions[:, None, None] * speeds
    return torch.complex(angles.cos(), angles.sin())


def rotate(vectors: Tensor, turns: Tensor) -> Tensor:
    """Turn queries or keys [T, H, D]."""
    pairs = torch.view_as_complex(vectors.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2).type_as(vectors)
