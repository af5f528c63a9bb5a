"""Positions that act inside attention: rotary ones, and a learned bias or vector for each distance.

Shapes: T tokens, W width, H heads, D head dimension, B rows, L tokens in a row, R buckets in reach.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from foretell.nn.config import Config

_MAX_DISTANCE = 128  # all longer ones share a bucket
_BAND = 48  # tokens


def rope_table(positions: Tensor, config: Config, *, local: bool = False) -> Tensor:
    """Return the unit complex numbers [T, 1, D / 2] that rotate the tokens at these positions."""
    base, head_dim = config.local_rope_base if local else config.rope_base, config.head_dim
    frequencies = 1.0 / base ** (torch.arange(0, head_dim, 2, device=positions.device) / head_dim)
    if config.rope_factor != 1:
        turns = frequencies * config.rope_original_context / math.tau
        kept = ((turns - config.rope_low) / (config.rope_high - config.rope_low)).clamp(0, 1)
        frequencies = torch.lerp(frequencies / config.rope_factor, frequencies, kept)
    angles = positions[:, None, None] * frequencies
    return torch.complex(angles.cos(), angles.sin())


def apply_rope(vectors: Tensor, table: Tensor) -> Tensor:
    """Rotate queries or keys [T, H, D]. Each pair of neighbouring channels is a complex number."""
    pairs = torch.view_as_complex(vectors.float().view(*vectors.shape[:2], -1, 2))
    return torch.view_as_real(pairs * table).flatten(-2).type_as(vectors)


def distance_buckets(distances: Tensor, buckets: int) -> Tensor:
    """Group distances as T5 does: half for each direction, exact nearby and logarithmic beyond."""
    each_way, exact, far = buckets // 2, buckets // 4, distances.abs()
    steps = (far.clamp(min=exact) / exact).log() / math.log(_MAX_DISTANCE / exact)
    coarse = (exact + (steps * (each_way - exact)).long()).clamp(max=each_way - 1)
    return torch.where(far < exact, far, coarse) + each_way * (distances > 0)


def distances(length: int, device: torch.device) -> Tensor:
    """Return how far each key lies after each query [L, L]."""
    slots = torch.arange(length, device=device)
    return slots - slots[:, None]


class RelativePositions(NamedTuple):
    """DeBERTa's disentangled attention (He et al., 2021): a distance has a query and a key."""

    table: Tensor  # [all buckets, W]
    in_reach: slice  # the R of them that a row of this length can reach
    buckets: Tensor  # [2 L + 1] which of those serves a key from L before its query to L after


def relative_positions(table: Tensor, length: int, config: Config) -> RelativePositions:
    each_way, exact = config.relative_buckets, config.relative_buckets // 2
    before = length - torch.arange(2 * length + 1, device=table.device)
    growth = math.log((config.relative_reach - 1) / exact)
    steps = (before.abs().clamp(min=exact) / exact).log() / growth * (exact - 1)
    coarse = (steps.ceil().long() + exact) * before.sign()
    buckets = torch.where(before.abs() <= exact, before, coarse)
    # If the buckets grow this fast, none is numbered higher than a distance in it.
    reach = torch.sym_min(length, each_way) if growth >= 1 else each_way
    in_reach = slice(each_way - reach, each_way + reach)
    return RelativePositions(table, in_reach, buckets.clamp(-reach, reach - 1) + reach)


def distance_scores(tokens: Tensor, vectors: Tensor) -> Tensor:
    """Match each token i [B, H, L, D] with the vector of each distance j - i: [B, H, L, L].

    `vectors` [2 L + 1, H, D] run from -L to L. A band of tokens needs little over half of them.
    """
    length, stop, bands = tokens.size(2), 0, []
    for band in [tokens] if torch.compiler.is_compiling() else tokens.split(_BAND, dim=2):
        size = band.size(2)
        stop += size
        near = vectors[length - stop : 2 * length - stop + size + 1]
        products = torch.einsum("bhld,rhd->bhlr", band, near).flatten(2)[..., size:]
        # Read back in rows that are one shorter, each row starts one distance earlier.
        bands.append(products.unflatten(2, (size, length + size))[..., :length])
    return torch.cat(bands, dim=2) if len(bands) > 1 else bands[0]
