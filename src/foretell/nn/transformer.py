"""The one Transformer: packed tokens in, hidden states out.

Shapes: T tokens, W width, V vocabulary.
"""

import math
from dataclasses import replace
from functools import partial
from itertools import islice

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from foretell.nn.batch import Batch
from foretell.nn.block import Block, Pass, make_norm
from foretell.nn.cache import Cache
from foretell.nn.config import Config
from foretell.nn.dropout import dropout
from foretell.nn.kernels import Linear, store_by_columns
from foretell.nn.memory import require_memory
from foretell.nn.rotary import rotations


def _table(rows: int, width: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(rows, width))


class Transformer(nn.Module):
    """Its weights start unset: call `initialise`, or load a state dict.

    With them stored `by_columns`, it samples faster on a CPU, and is not to be trained.
    """

    def __init__(self, config: Config, *, by_columns: bool = False) -> None:
        super().__init__()
        require_memory(
            4 * config.weights,
            f"A model of {config.weights:,} weights",
            "Choose a smaller one, or lower --width or --layers",
        )
        self.config = config
        self.dropout = 0.0  # on embeddings and on each sublayer's output, in training
        self.attention_dropout = 0.0
        self.recompute_above = math.inf  # tokens in a batch, past which activations are not kept
        learned = config.positions == "learned"
        self.embedding = _table(config.vocab_size, config.width)
        self.position_embedding = _table(config.context, config.width) if learned else None
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.final_norm = make_norm(config) if config.norm_place == "pre" else nn.Identity()
        self.unembedding = None if config.tied else _table(config.vocab_size, config.width)
        if by_columns:
            store_by_columns(self, unset=True)

    def forward(
        self,
        batch: Batch,
        cache: Cache | None = None,
        *,
        depth: int | None = None,
        rows: Tensor | None = None,
        weights: list[Tensor] | None = None,
    ) -> Tensor:
        """Return hidden states [T, W], or only these `rows` of them.

        With a `cache`, the batch continues the tokens that it holds, and is added to it.
        With a `depth` short of the top, the residual stream after that many blocks is returned.
        If `weights` is a list, each block appends its attention weights.
        """
        config = self.config
        positions = batch.positions if cache is None else batch.positions + cache.length
        # Where an earlier pass has left a gradient, add a few rows to it, not a whole new table.
        # That gradient must stay until the backward pass, or this one would be left sparse.
        sparse = self.embedding.is_cpu and self.embedding.grad is not None
        hidden = functional.embedding(batch.tokens, self.embedding, sparse=sparse)
        turns = None
        if self.position_embedding is not None:
            hidden = hidden + functional.embedding(positions, self.position_embedding)
        if config.positions == "rotary":
            turns = rotations(positions, config.head_width, config.rotary_base)

        rates = (self.dropout, self.attention_dropout) if self.training else (0.0, 0.0)
        shared = Pass(batch, turns, *rates, weights)
        hidden = dropout(hidden, shared.dropout)
        depth = depth or config.layers
        recompute = torch.is_grad_enabled() and len(hidden) > self.recompute_above
        for layer, block in enumerate(islice(self.blocks, depth)):
            run = partial(checkpoint, block, use_reentrant=False) if recompute else block
            layer_cache = None if cache is None else cache.layers[layer]
            hidden = run(hidden, shared, layer_cache, rows if layer == depth - 1 else None)
        return self.final_norm(hidden) if depth == config.layers else hidden

    @property
    def output_matrix(self) -> Tensor:
        """The matrix [V, W] that turns a hidden state into logits."""
        return self.embedding if self.unembedding is None else self.unembedding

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

    def freeze_above(self, depth: int) -> None:
        """Stop training what a pass to this depth never reaches."""
        if depth < self.config.layers:
            self.blocks[depth:].requires_grad_(False)
            self.final_norm.requires_grad_(False)

    def freeze(self, layers: int) -> None:
        """Stop training the embeddings and this many of the lowest blocks."""
        self.blocks[:layers].requires_grad_(False)
        for table in self.embedding, self.position_embedding:
            if table is not None:
                table.requires_grad_(False)
