"""One Transformer block: attention, then an MLP, each added to the residual stream.

Shapes: T tokens, W width, H heads, G key-value heads, D head dimension, R buckets.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from foretell.nn.attention import attend
from foretell.nn.batch import Batch, RowLayout
from foretell.nn.cache import LayerCache
from foretell.nn.config import Config
from foretell.nn.dropout import dropout
from foretell.nn.kernels import RMSNorm, squared_relu
from foretell.nn.linear import Linear
from foretell.nn.positions import RelativePositions, apply_rope


@dataclass(frozen=True)
class Pass:
    """What blocks share during one forward pass."""

    batch: Batch
    rows: RowLayout  # the batch's, with any bias or local window
    rope: Tensor | None  # [T, 1, D / 2]
    relative: RelativePositions | None
    dropout: float
    attention_dropout: float
    weights: list[Tensor] | None  # collects each block's attention weights
    attends_in_bf16: bool  # even on a CPU


def make_norm(config: Config) -> nn.Module:
    if config.norm == "rms":
        return RMSNorm(config.width, eps=config.norm_epsilon)
    return nn.LayerNorm(config.width, eps=config.norm_epsilon, bias=config.bias)


class PreviousMix(nn.Module):
    """Token shift: adds a learned multiple of the previous token's input, channel by channel."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.share = nn.Parameter(torch.zeros(config.width))

    def forward(self, inputs: Tensor, batch: Batch, cache: LayerCache | None) -> Tensor:
        if cache is None:
            previous = inputs.index_select(0, batch.previous)
        else:
            previous = cache.shift(self, inputs.unflatten(0, (batch.rows.count, -1))).flatten(0, 1)
        return torch.addcmul(inputs, previous, self.share)


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.head_dim = config.head_dim
        self.head_counts = [config.heads, config.kv_heads, config.kv_heads]
        self.mix = PreviousMix(config) if config.mix_previous else None
        bias = config.bias or config.qkv_bias
        sizes = [count * self.head_dim for count in self.head_counts]
        self.input = Linear(config.width, sizes, bias)
        self.output = Linear(config.heads * self.head_dim, config.width, config.bias)
        self.qk_norm = config.qk_norm
        if config.qk_norm:
            self.query_norm = RMSNorm(self.head_dim, eps=config.norm_epsilon)
            self.key_norm = RMSNorm(self.head_dim, eps=config.norm_epsilon)
        self._kept: tuple[Tensor, Tensor] | None = None  # by `_projected`

    def forward(self, inputs: Tensor, shared: Pass, cache: LayerCache | None) -> Tensor:
        if self.mix is not None:
            inputs = self.mix(inputs, shared.batch, cache)
        heads = self.input(inputs).view(inputs.size(0), -1, self.head_dim)  # [T, H + 2 G, D]
        if heads.is_cpu and not shared.attends_in_bf16:  # otherwise fp32 is quicker there
            heads = heads.float()
        query, key, value = heads.split_with_sizes(self.head_counts, dim=1)
        if self.qk_norm:
            query = self.query_norm(query.flatten(0, 1).float()).view_as(query).type_as(value)
            key = self.key_norm(key.flatten(0, 1).float()).view_as(key).type_as(value)
        if shared.rope is not None:
            query, key = apply_rope(query, shared.rope), apply_rope(key, shared.rope)
        distances = None
        if shared.relative is not None:  # a score is the sum of three products, not one
            query, distances = query * 3**-0.5, self._distances(shared.relative, query.dtype)
        rate, weights = shared.attention_dropout, shared.weights
        mixed = attend(query, key, value, shared.rows, distances, cache, rate, weights)
        return self.output(mixed)  # [T, W]

    def _distances(self, relative: RelativePositions, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Return the vectors [2 L + 1, H, D] for the queries to match, and those for the keys."""
        own = self._projected(relative).unflatten(1, (-1, self.head_dim))  # [R, 3 H, D]
        own_query, own_key, _ = own.chunk(3, dim=1)
        for_queries = own_key.index_select(0, relative.buckets).to(dtype)
        for_keys = own_query.index_select(0, relative.buckets.flip(0)).to(dtype)
        return for_queries * self.head_dim**-0.5, for_keys * (3 * self.head_dim) ** -0.5

    def _projected(self, relative: RelativePositions) -> Tensor:
        """Return the distances' vectors [R, 3 W] in this block.

        They depend on no text, so they are cached. The projection of their sum is a cheap check
        that the weights have not changed.
        """
        table = relative.table
        if table.is_cpu and not torch.compiler.is_compiling():
            witness = self.input(table.sum(dim=0, keepdim=True)).float()
            if not witness.requires_grad:
                if (kept := self._kept) is None or not torch.equal(witness, kept[0]):
                    self._kept = kept = witness, self.input(table)
                return kept[1][relative.in_reach]
        return self.input(table[relative.in_reach])


class Convolution(nn.Conv1d):
    """Reads each token with its two neighbours, where its own example has them."""

    def __init__(self, config: Config) -> None:
        super().__init__(config.width, config.width, kernel_size=3)

    def of_packed(self, inputs: Tensor, batch: Batch) -> Tensor:
        follows = (batch.positions > 0)[:, None]
        before = functional.pad(inputs, (0, 0, 1, -1)) * follows
        after = functional.pad(inputs * follows, (0, 0, -1, 1))
        windows = torch.stack([before, inputs, after], dim=2).flatten(1)  # [T, 3 W]
        return functional.gelu(
            functional.linear(windows, self.weight.flatten(1).float(), self.bias)
        )


class MLP(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.activation = config.activation
        self.mix = PreviousMix(config) if config.mix_previous else None
        if config.gated:
            self.gate = Linear(config.width, config.mlp_width, config.bias)
        self.input = Linear(config.width, config.mlp_width, config.bias)
        self.output = Linear(config.mlp_width, config.width, config.bias)

    def forward(self, inputs: Tensor, shared: Pass, cache: LayerCache | None) -> Tensor:
        if self.mix is not None:
            inputs = self.mix(inputs, shared.batch, cache)
        inner = self.input(inputs)  # [T, mlp_width]
        match self.activation:
            case "gelu":
                inner = functional.gelu(inner)
            case "gelu_tanh":
                inner = functional.gelu(inner, approximate="tanh")
            case "squared_relu":
                inner = squared_relu(inner)
            case "swiglu":
                inner = inner * functional.silu(self.gate(inputs))
            case "geglu":
                inner = inner * functional.gelu(self.gate(inputs))
        return self.output(inner)  # [T, W]


class Block(nn.Module):
    def __init__(self, config: Config, layer: int) -> None:
        super().__init__()
        self.norm_place, self.is_local = config.norm_place, layer % config.global_every > 0
        just_normalised = layer == 0 and config.embedding_norm and config.norm_place == "pre"
        self.attention_norm = nn.Identity() if just_normalised else make_norm(config)
        self.attention = Attention(config)
        self.mlp_norm = make_norm(config)
        self.mlp = MLP(config)
        self.convolution = Convolution(config) if config.convolution and layer == 0 else None
        if self.convolution is not None:
            self.convolution_norm = make_norm(config)

    def forward(
        self, hidden: Tensor, shared: Pass, cache: LayerCache | None, rows: Tensor | None = None
    ) -> Tensor:
        """Return the residual stream [T, W], or only these `rows` of it."""

        def add(hidden: Tensor, norm: nn.Module, sublayer: nn.Module) -> Tensor:
            if self.norm_place == "pre":
                return hidden + dropout(sublayer(norm(hidden), shared, cache), shared.dropout)
            return norm(hidden + dropout(sublayer(hidden, shared, cache), shared.dropout))

        inputs, hidden = hidden, add(hidden, self.attention_norm, self.attention)
        if rows is not None and self.mlp.mix is None and self.convolution is None:
            hidden, rows = hidden[rows], None  # what is left needs no other row
        hidden = add(hidden, self.mlp_norm, self.mlp)
        if self.convolution is not None:
            hidden = self.convolution_norm(
                hidden + self.convolution.of_packed(inputs, shared.batch)
            )
        return hidden if rows is None else hidden[rows]
