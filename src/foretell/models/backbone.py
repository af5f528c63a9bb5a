"""A Transformer as a task reads it: with its tokenizer and template, to a depth, and pooled.

Shapes: T tokens, N rows that are read, B sequences, W width, H heads.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from foretell.models.frozen import FrozenStates
from foretell.models.sentences import SentenceSettings
from foretell.nn.batch import Batch, inference_tokens, pack
from foretell.nn.recompute import recomputed
from foretell.nn.transformer import Transformer
from foretell.nn.vocabulary import path_loss
from foretell.progress import track
from foretell.tokens.ragged import Ids, Ragged
from foretell.tokens.template import Template
from foretell.tokens.tokenizer import Tokenizer
from foretell.tokens.tree import Tree, micro_batches

Losses = dict[str, Tensor]
TABLES = "embedding", "ngram_embedding.table"


@dataclass(eq=False)
class Backbone:
    transformer: Transformer
    tokenizer: Tokenizer
    encoder_template: Template | None = None  # a decoder has none of its own
    family: str | None = None  # None for a model that was trained from scratch
    depth: int = 0  # the blocks that run; by default all
    with_lm_loss: bool = False  # in training, also predict each next token
    revision: str | None = None  # the hub's commit that it was loaded from
    frozen: FrozenStates | None = field(default=None, repr=False)
    sentences: SentenceSettings = SentenceSettings()  # a published model's; a run stores none

    def __post_init__(self) -> None:
        self.depth = self.depth or self.transformer.config.layers

    @property
    def is_encoder(self) -> bool:
        return self.encoder_template is not None

    @property
    def template(self) -> Template:
        """A decoder's texts follow its start token, and a line break separates a pair."""
        line_break = self.tokenizer.encode_or_end("\n").tolist()
        return self.encoder_template or Template([self.tokenizer.start], line_break)

    @property
    def pooling(self) -> Literal["mean", "cls", "last"]:
        return self.encoder_template.pooling if self.encoder_template else "last"

    def halve_tables(self) -> None:
        """Keep the vectors of tokens and n-grams in half precision. They are most of a student."""
        for name, weight in self.transformer.named_parameters():
            if name in TABLES:
                weight.data = weight.data.half()

    def pack(self, trees: Sequence[Tree]) -> Batch:
        return pack(trees, causal=self.transformer.config.causal, device=self.transformer.device)

    def states(self, trees: Sequence[Tree], rows: Sequence[Ids]) -> tuple[Tensor, Losses]:
        """Return the hidden states [N, W] at these rows of each tree, and any auxiliary loss."""

        def read(part: slice, batch: Batch) -> Tensor:
            return self.hidden_states(trees[part], batch, _flat_indices(rows[part], batch))

        if not (self.with_lm_loss and torch.is_grad_enabled()):
            return self._in_passes(trees, read), {}
        hidden = self._in_passes(trees, lambda part, batch: self.hidden_states(trees[part], batch))
        batch = self.pack(trees)
        lm_loss = path_loss(hidden, self.transformer.output_matrix, batch, trees)
        return hidden[_flat_indices(rows, batch)], {"lm_loss": lm_loss}

    def pooled(self, trees: Sequence[Tree]) -> tuple[Tensor, Losses]:
        """Return one state for each sequence [B, W], and any auxiliary loss."""
        if self.pooling == "last":
            return self.states(trees, [np.array([tree.size - 1]) for tree in trees])

        def read(part: slice, batch: Batch) -> Tensor:
            return self.mean(self.hidden_states(trees[part], batch), batch)

        return self._in_passes(trees, read), {}

    def bag_means(self, ids: Ragged) -> Tensor:
        """As `pooled` for a model with no blocks, which needs no state for each token."""
        transformer, previous = self.transformer, np.arange(len(ids.values)) - 1
        previous[ids.starts] = ids.starts
        arrays = ids.values, previous, ids.starts
        tokens, before, starts = (
            torch.from_numpy(array).to(transformer.device) for array in arrays
        )
        sums = functional.embedding_bag(
            tokens, transformer.embedding.float(), starts, mode="sum"
        )  # [B, W]
        if (ngrams := transformer.ngram_embedding) is not None:
            rows = ngrams.indices(tokens, before).flatten()
            sums += functional.embedding_bag(
                rows, ngrams.table.float(), starts * ngrams.orders, mode="sum"
            )
        # The norm removes the scale, so there is no need to divide the sums by the lengths.
        return functional.layer_norm(sums, sums.shape[1:], eps=1e-12)

    def mean(self, hidden: Tensor, batch: Batch) -> Tensor:
        """Return each sequence's mean state [B, W], normalised. With "cls", only its first counts.

        An export computes this mean by attention from a first token with a zero query. To match it,
        each head's channels are weighted by the model's distance bias, if it has one.
        """
        sequence = (batch.positions == 0).cumsum(0) - 1  # [T]
        if self.pooling == "cls":
            weights = (batch.positions == 0).float()[:, None]
        elif self.transformer.distance_bias is not None:
            weights = self.transformer.bias_at(batch.positions).T.exp()  # [T, H]
        else:
            weights = hidden.new_ones(len(hidden), 1)
        totals = weights.new_zeros(batch.rows.count, weights.size(1)).index_add(
            0, sequence, weights
        )
        normalised_weights = (weights / totals[sequence])[:, :, None]
        weighted = (
            hidden.float().unflatten(1, (weights.size(1), -1)) * normalised_weights
        ).flatten(1)
        means = weighted.new_zeros(batch.rows.count, hidden.size(1)).index_add(
            0, sequence, weighted
        )
        if self.transformer.config.norm_place == "post":  # an export's pooling has no epsilon
            return functional.layer_norm(means, means.shape[1:], eps=1e-12)
        return self.normalised(means)

    def normalised(self, states: Tensor) -> Tensor:
        epsilon = self.transformer.config.norm_epsilon if self.is_encoder else 1e-5
        return functional.layer_norm(states, states.shape[1:], eps=epsilon)

    def _head_input(self, hidden: Tensor, depth: int) -> Tensor:
        """Return the residual stream after this many blocks as a head reads it."""
        config = self.transformer.config
        if depth == config.layers:
            return self.transformer.final_norm(hidden)
        return self.normalised(hidden) if self.is_encoder and config.norm_place == "pre" else hidden

    @torch.no_grad()
    def sweep(
        self,
        trees: Sequence[Tree],
        kept: Mapping[int, FrozenStates],
        depths: Collection[int] = (),
        spent: Callable[[], float] = lambda: 0,
    ) -> Iterator[tuple[list[int], dict[int, Tensor]]]:
        """Run the model on each tree once, and fill `kept`.

        Yield each batch's indices, with its mean states [B, W] at these depths. It stops early once
        `spent`, the fraction of a budget that is used, reaches 1. The order is random, so what was
        read by then is a fair sample.
        """
        transformer, random = self.transformer.eval(), np.random.default_rng(0)
        order = random.permutation(len(trees))
        batches = list(
            micro_batches([trees[index] for index in order], inference_tokens(transformer.device))
        )
        with track("Running the frozen layers") as update:
            for done, number in enumerate(random.permutation(len(batches)), 1):
                indices = order[batches[number]].tolist()
                batch_trees = [trees[index] for index in indices]
                batch = self.pack(batch_trees)
                hidden, means = transformer.embed(batch), {}
                for start, stop in pairwise(sorted({0, *depths, *kept})):
                    hidden = transformer.run(range(start, stop), hidden, batch)
                    if stop in kept:
                        kept[stop].add(batch_trees, hidden)
                    if stop in depths:
                        means[stop] = self.mean(self._head_input(hidden, stop), batch).cpu()
                yield indices, means
                if (used := spent()) >= 1:
                    return
                update(max(used, done / len(batches)), "")

    def hidden_states(
        self, trees: Sequence[Tree], batch: Batch, rows: Tensor | None = None
    ) -> Tensor:
        if self.frozen is not None and (kept := self.frozen.get(trees)) is not None:
            hidden, done = kept.to(self.transformer.device), self.frozen.layers
        else:
            hidden, done = self.transformer.embed(batch), 0
        hidden = self.transformer.run(range(done, self.depth), hidden, batch, rows=rows)
        return self._head_input(hidden, self.depth)

    def passes(self, trees: Sequence[Tree]) -> list[slice]:
        """The many sequences of one long record are read a few at a time."""
        sizes, max_tokens = [tree.size for tree in trees], self.transformer.recompute_above
        if not torch.is_grad_enabled():
            max_tokens = inference_tokens(self.transformer.device)
        elif sum(sizes) <= max_tokens:
            return [slice(0, len(trees))]
        at_once = max(1, int(max_tokens) // max(sizes))
        return [slice(start, start + at_once) for start in range(0, len(trees), at_once)]

    def _in_passes(self, trees: Sequence[Tree], read: Callable[[slice, Batch], Tensor]) -> Tensor:
        """Join what `read` gives for each pass. Training holds one pass's activations at a time."""

        def run(_: Tensor, part: slice) -> Tensor:
            return read(part, self.pack(trees[part]))

        passes, weight = self.passes(trees), self.transformer.embedding
        if len(passes) == 1:
            return run(weight, passes[0])
        if not torch.is_grad_enabled():
            return torch.cat([run(weight, part) for part in passes])
        return torch.cat([recomputed(run, weight, part) for part in passes])


def _flat_indices(rows: Sequence[Ids], batch: Batch) -> Tensor:
    """Return where these rows of each tree lie in the batch."""
    flat = np.concatenate(
        [offset + own.ravel() for offset, own in zip(batch.offsets, rows, strict=True)]
    )
    return torch.from_numpy(flat).to(batch.tokens.device)
