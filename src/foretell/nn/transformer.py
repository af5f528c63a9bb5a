"""The one Transformer: packed tokens in, hidden states out.

Shapes: T tokens, W width, V vocabulary.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from foretell.nn.batch import Batch, RowLayout
from foretell.nn.block import Block, Pass, make_norm
from foretell.nn.cache import KVCache
from foretell.nn.config import Config
from foretell.nn.counts import Counts
from foretell.nn.dropout import dropout
from foretell.nn.kernels import project
from foretell.nn.linear import Linear
from foretell.nn.memory import require_memory
from foretell.nn.ngrams import NgramEmbedding
from foretell.nn.positions import distance_buckets, distances, relative_positions, rope_table
from foretell.nn.precision import PRODUCTS
from foretell.nn.recompute import recomputed
from foretell.nn.vocabulary import centred

# In bf16 on a CPU, a kernel is built and kept for each shape, so sizes are rounded up to these.
_TOKEN_MULTIPLE, _LENGTH_MULTIPLE = 16, 32
_LONG_ROW = 96  # tokens; in shorter rows, bf16 would save attention too little


def _table(rows: int, width: int) -> nn.Parameter | None:
    return nn.Parameter(torch.empty(rows, width)) if rows else None


class Transformer(nn.Module):
    """Its weights start unset: call `initialise`, or load them, at `weight_bytes` each."""

    def __init__(self, config: Config, *, weight_bytes: int = 4) -> None:
        super().__init__()
        require_memory(
            weight_bytes * config.weights,
            f"A model of {config.weights:,} weights",
            "Choose a smaller one, or lower --width or --layers",
        )
        self.config = config
        self.dropout = 0.0  # on embeddings and on each sublayer's output, in training
        self.attention_dropout = 0.0
        self.recompute_above = math.inf  # tokens in a batch, past which activations are not kept
        width = config.width
        self.embedding = nn.Parameter(torch.empty(config.vocab_size, width))
        learned_positions = config.context if config.positions == "learned" else 0
        self.position_embedding = _table(learned_positions, width)
        self.segment_embedding = _table(config.segments, width)
        self.ngram_embedding = NgramEmbedding(config) if config.longest_ngram > 1 else None
        self.distance_bias = _table(config.distance_buckets, config.heads)
        self.relative_embedding = _table(2 * config.relative_buckets, width)
        if config.relative_buckets:
            self.relative_embedding_norm = make_norm(config)
        self.embedding_norm = make_norm(config) if config.embedding_norm else nn.Identity()
        self.blocks = nn.ModuleList(Block(config, layer) for layer in range(config.layers))
        self.final_norm = make_norm(config) if config.norm_place == "pre" else nn.Identity()
        self.unembedding = None if config.tied else _table(config.vocab_size, width)
        self.counts: Counts | None = None  # an n-gram model that its predictions are mixed with
        self.precision: Literal["fp32", "bf16", "int8"] = "fp32"
        self._quick_logits: Callable[[Tensor], Tensor] | None = None

    def forward(
        self,
        batch: Batch,
        cache: KVCache | None = None,
        *,
        rows: Tensor | None = None,
        weights: list[Tensor] | None = None,
    ) -> Tensor:
        """Return the final hidden states [T, W], or only these `rows` of them.

        With a `cache`, the batch continues the tokens that it holds, and is added to it.
        If `weights` is a list, each block appends its attention weights.
        """
        if cache is not None:
            batch = replace(batch, positions=batch.positions + cache.length)
        layers = range(len(self.blocks))  # a stored model may lack those that its task never runs
        return self.final_norm(
            self.run(layers, self.embed(batch, cache), batch, cache, rows, weights)
        )

    def embed(self, batch: Batch, cache: KVCache | None = None) -> Tensor:
        # Where an earlier pass has left a gradient, add a few rows to it, not a whole new table.
        # That gradient must stay until the backward pass, or this one would be left sparse.
        sparse = self.embedding.is_cpu and self.embedding.grad is not None
        hidden = functional.embedding(batch.tokens, self.embedding, sparse=sparse).float()  # [T, W]
        if self.ngram_embedding is not None:
            hidden = hidden + self.ngram_embedding(batch, cache and cache.layers[0])
        if self.segment_embedding is not None:
            hidden = hidden + functional.embedding(batch.segments, self.segment_embedding)
        if self.position_embedding is not None:
            hidden = hidden + functional.embedding(batch.positions, self.position_embedding)
        return dropout(self.embedding_norm(hidden), self.dropout if self.training else 0.0)

    def run(
        self,
        layers: range,
        hidden: Tensor,
        batch: Batch,
        cache: KVCache | None = None,
        rows: Tensor | None = None,
        weights: list[Tensor] | None = None,
    ) -> Tensor:
        """Take the residual stream [T, W] through these blocks. The rest is as in `forward`."""
        in_bf16 = self.precision == "bf16" or torch.is_autocast_enabled("cpu")
        padding = (
            -len(hidden) % _TOKEN_MULTIPLE if in_bf16 and hidden.is_cpu and cache is None else 0
        )
        if padding:
            hidden = functional.pad(hidden, (0, 0, 0, padding))
            hidden = self.run(layers, hidden, batch.with_padding(padding), None, rows, weights)
            return hidden[:-padding] if rows is None else hidden
        passes: dict[bool, Pass] = {}  # one for global blocks, and one for local ones
        limit = self.recompute_above + (_TOKEN_MULTIPLE if in_bf16 else 0)
        recompute = torch.is_grad_enabled() and len(hidden) > limit
        for layer in layers:
            block: Any = self.blocks[layer]
            if block.is_local not in passes:
                passes[block.is_local] = self._pass(batch, weights, local=block.is_local)
            call = partial(recomputed, block) if recompute else block
            layer_cache = None if cache is None else cache.layers[layer]
            last_rows = rows if layer == layers[-1] else None
            hidden = call(hidden, passes[block.is_local], layer_cache, last_rows)
        return hidden if layers or rows is None else hidden[rows]

    def _pass(self, batch: Batch, weights: list[Tensor] | None, *, local: bool) -> Pass:
        config, rows, rope, relative = self.config, batch.rows, None, None
        if config.positions == "rotary":
            rope = rope_table(batch.positions, config, local=local)
        if attends_in_bf16 := self._attends_in_bf16(rows):
            rows = rows.lengthened(-rows.length % _LENGTH_MULTIPLE, self.device)
        if self.relative_embedding is not None:
            table = self.relative_embedding_norm(self.relative_embedding.float())
            relative = relative_positions(table, rows.length, config)
        if self.distance_bias is not None:
            rows = rows.with_bias(self.bias_at(distances(rows.length, self.device))[None])
        if local and rows.length > config.local_reach + 1:
            # Finite even in fp16, since a padding slot may have no token within reach.
            far = distances(rows.length, self.device).abs() > config.local_reach
            rows = rows.with_bias(far[None, None] * -1e4)
        rates = (self.dropout, self.attention_dropout) if self.training else (0.0, 0.0)
        return Pass(batch, rows, rope, relative, *rates, weights, attends_in_bf16)

    def _attends_in_bf16(self, rows: RowLayout) -> bool:
        """A CPU's fused attention is quicker in fp32, but cannot fuse DeBERTa's three products."""
        if self.relative_embedding is None or rows.causal or not torch.is_autocast_enabled("cpu"):
            return False
        return rows.length >= _LONG_ROW

    def bias_at(self, distances: Tensor) -> Tensor:
        """Return each head's attention bias [H, ...] for keys that lie so far after the query."""
        assert self.distance_bias is not None
        buckets = distance_buckets(distances, self.config.distance_buckets)
        return functional.embedding(buckets, self.distance_bias).float().movedim(-1, 0).contiguous()

    @property
    def output_matrix(self) -> Tensor:
        """The matrix [V, W] that turns a hidden state into logits."""
        return self.embedding if self.unembedding is None else self.unembedding

    def logits(self, hidden: Tensor) -> Tensor:
        """Return the logits [T, V] of a few final states, for sampling."""
        if self.precision == "fp32":
            return project(hidden, self.output_matrix.float())
        if self._quick_logits is None:
            self._quick_logits = PRODUCTS[self.precision](centred(self.output_matrix))
        return self._quick_logits(hidden).float()

    @torch.no_grad()
    def compute_in(self, precision: Literal["fp32", "bf16", "int8"]) -> None:
        """Give every matrix a copy in this precision. Only a model in fp32 can be trained."""
        self.precision, self._quick_logits, product = precision, None, PRODUCTS.get(precision)
        for linear in self.linears():
            linear.quick_product = product(linear.weight, linear.bias) if product else None

    def train(self, mode: bool = True) -> Self:
        """Every prediction asks for this, and a walk through all blocks takes milliseconds."""
        return self if mode == self.training else super().train(mode)

    def own_weights(self) -> None:
        """Give each weight memory of its own, laid out by rows, as training needs them."""
        for weight in self.parameters():
            weight.data = weight.data.clone(memory_format=torch.contiguous_format)

    def merge_adapters(self) -> None:
        for linear in self.linears():
            linear.merge_adapter()

    def linears(self, layers: slice = slice(None)) -> list[Linear]:
        modules = (module for block in list(self.blocks)[layers] for module in block.modules())
        return [module for module in modules if isinstance(module, Linear)]

    @property
    def device(self) -> torch.device:
        return self.embedding.device

    @torch.no_grad()
    def initialise(self) -> "Transformer":
        """Draw weights for training from scratch. Every block starts as the identity."""
        for name, module in self.named_modules():
            if isinstance(module, Linear):
                scale = 0.0 if name.endswith("output") else module.in_features**-0.5
                module.weight.normal_(std=scale)
                if module.bias is not None:
                    module.bias.zero_()
        for table in self.embedding, self.position_embedding:
            if table is not None:
                table.normal_(std=0.02 if self.config.tied else 1.0)
        if self.unembedding is not None:
            self.unembedding.zero_()
        if self.ngram_embedding is not None:
            self.ngram_embedding.table.zero_()
        return self

    def grow_vocabulary(self, size: int) -> None:
        """Add tokens at the mean embedding, whose logit can never be the largest."""
        added = size - self.config.vocab_size
        if added <= 0:
            return

        def grown(table: Tensor) -> nn.Parameter:
            return nn.Parameter(torch.cat([table, table.mean(dim=0).expand(added, -1)]).detach())

        self.embedding = grown(self.embedding)
        if self.unembedding is not None:
            self.unembedding = grown(self.unembedding)
        self.config = replace(self.config, vocab_size=len(self.embedding))
