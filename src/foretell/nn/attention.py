"""Attention over a packed batch.

Shapes: T tokens, B rows, L queries and S keys a row, H heads, G key-value heads, D head dimension.
"""

from contextlib import nullcontext

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from foretell.nn.batch import RowLayout, as_bias
from foretell.nn.cache import LayerCache
from foretell.nn.dropout import dropout
from foretell.nn.positions import distance_scores

_BAND = 96  # queries
# Not cuDNN, which builds a plan for each new shape. Packed batches seldom repeat one.
_CUDA_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def attend(
    query: Tensor,  # [T, H, D]
    key: Tensor,  # [T, G, D]
    value: Tensor,  # [T, G, D]
    rows: RowLayout,
    distances: tuple[Tensor, Tensor] | None = None,
    cache: LayerCache | None = None,
    dropout_rate: float = 0.0,
    weights: list[Tensor] | None = None,
) -> Tensor:
    """Return each token's mix of the values that it sees [T, H * D].

    `distances` are the vectors that the queries and the keys are also matched with.
    If `weights` is a list, the attention weights [B, H, L, S] are appended to it.
    """
    if query.is_cpu and torch.is_autocast_enabled("cpu"):
        with torch.autocast("cpu", enabled=False):
            return attend(query, key, value, rows, distances, cache, dropout_rate, weights)
    query, key, value = (_to_rows(flat, rows) for flat in (query, key, value))  # [B, H or G, L, D]
    if distances is not None:
        of_queries, of_keys = map(distance_scores, (query, key), distances)
        rows = rows.with_bias(of_queries + of_keys.mT)
    if cache is not None:
        key, value = cache.extend(key, value)  # [B, G, S, D]

    # PyTorch's fused kernels for CPUs and MPS have no dropout, and its fallback draws slow masks.
    explicit = weights is not None or (dropout_rate > 0 and (query.is_cpu or query.is_mps))
    explicit = explicit or (query.is_cpu and query.dtype == torch.bfloat16)  # that one is slow
    visible = rows.visible
    causal = rows.causal and visible is None and rows.length > 1
    past = key.size(2) - rows.length
    if causal and (explicit or past):  # `is_causal` would align the first query to the first key
        visible = query.new_ones(rows.length, key.size(2), dtype=torch.bool).tril(past)
        causal = False

    if explicit and weights is None and rows.causal and visible is not None:
        mixed = _attend_in_bands(query, key, value, visible, dropout_rate)
    elif explicit:
        mixed = _attend_explicitly(query, key, value, visible, dropout_rate, weights)
    else:
        if query.is_cuda and (visible is not None or query.dtype == torch.float32):
            key, value = _ungrouped(query, key, value)  # the kernel for these takes no groups
        if query.is_mps:  # some versions abort on groups, and some misread strided inputs
            key, value = _ungrouped(query, key, value)
            query, key, value = query.contiguous(), key.contiguous(), value.contiguous()
        if visible is not None and visible.is_floating_point():
            visible = visible.to(query.dtype)
        grouped = key.size(1) < query.size(1)
        with sdpa_kernel(_CUDA_KERNELS) if query.is_cuda else nullcontext():
            mixed = functional.scaled_dot_product_attention(
                query, key, value, visible, dropout_rate, causal, enable_gqa=grouped
            )
    slots = mixed.transpose(1, 2).reshape(rows.count * rows.length, -1)  # [B * L, H * D]
    return slots if rows.scatter is None else slots.index_select(0, rows.scatter)


def _to_rows(flat: Tensor, rows: RowLayout) -> Tensor:
    """Lay heads [T, H, D] out as [B, H, L, D]."""
    slots = flat if rows.gather is None else flat.index_select(0, rows.gather)
    return slots.view(rows.count, rows.length, *flat.shape[1:]).transpose(1, 2)


def _ungrouped(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """Undo grouped-query attention: give each query head its own copy of the keys and values."""
    if (group := query.size(1) // key.size(1)) == 1:
        return key, value
    return key.repeat_interleave(group, dim=1), value.repeat_interleave(group, dim=1)


def _attend_in_bands(
    query: Tensor, key: Tensor, value: Tensor, visible: Tensor, dropout_rate: float
) -> Tensor:
    """Take causal queries a band at a time, and skip the later keys: up to half of the work."""
    stop, bands = key.size(2) - query.size(2), []
    for queries, seen in zip(query.split(_BAND, 2), visible.split(_BAND, -2), strict=True):
        stop += queries.size(2)
        keys, values, seen = key[:, :, :stop], value[:, :, :stop], seen[..., :stop]
        bands.append(_attend_explicitly(queries, keys, values, seen, dropout_rate, None))
    return torch.cat(bands, dim=2) if len(bands) > 1 else bands[0]


def _attend_explicitly(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    visible: Tensor | None,
    dropout_rate: float,
    weights: list[Tensor] | None,
) -> Tensor:
    key, value = _ungrouped(query, key, value)
    scores = (query * query.size(-1) ** -0.5) @ key.mT  # [B, H, L, S]
    if visible is not None:
        scores += as_bias(visible)  # unlike masked_fill, it costs nothing in the backward pass
    probabilities = scores.softmax(dim=-1)
    if weights is not None:
        weights.append(probabilities)
    return dropout(probabilities, dropout_rate).type_as(value) @ value
