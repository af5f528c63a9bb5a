"""Dropout that costs one multiplication.

On a CPU, drawing a fresh mask takes almost as long as the matrix product before it. So a mask is
a slice, at a random offset, of a long pool of noise that is drawn once.
"""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

_OFFSETS = 1 << 20


def dropout(values: Tensor, rate: float) -> Tensor:
    """Zero each value with probability `rate`, and scale the rest to keep the mean."""
    if rate == 0:
        return values
    if not values.is_cpu:
        return functional.dropout(values, rate)
    count = values.numel()
    pool = _noise(rate, max(_OFFSETS, 1 << count.bit_length()) + _OFFSETS)
    offset = int(torch.randint(_OFFSETS, ()))
    return values * pool[offset : offset + count].view(values.shape)


@lru_cache(maxsize=8)
def _noise(rate: float, size: int) -> Tensor:
    # A generator of its own: the run's random state must not depend on what is cached here.
    uniform = torch.rand(size, generator=torch.Generator().manual_seed(size))
    return uniform.ge_(rate).div_(1 - rate)
