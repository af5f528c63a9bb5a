"""Embeddings of hashed n-grams: what a small model would spend its first layers working out.

Shapes: T tokens, W width, N orders, R rows for each order.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from foretell.nn.batch import Batch
from foretell.nn.cache import LayerCache
from foretell.nn.config import Config
from foretell.nn.dropout import dropout

_MULTIPLIER, _MODULUS = 1_000_003, 2**31 - 1  # both prime; stored runs depend on them


class NgramEmbedding(nn.Module):
    """For each token, the sum of a vector for each n-gram that ends in it, from bigrams up."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.orders, self.rows = config.longest_ngram - 1, config.ngram_rows
        self.table = nn.Parameter(torch.empty(self.orders * self.rows, config.width))
        self.dropout = 0.0
        self.sparse = False  # whether its gradient holds only the rows that were read

    def indices(
        self, tokens: Tensor, previous: Tensor, cache: LayerCache | None = None, count: int = 0
    ) -> Tensor:
        """Return each token's rows of the table [T, N]. A cache continues `count` examples."""
        hashes, rows = tokens, []
        for order in range(self.orders):
            if cache is None:
                before = hashes[previous]
            else:
                before = cache.shift((self, order), hashes.view(count, -1, 1)).flatten()
            hashes = ((before + 1) * _MULTIPLIER + tokens) % _MODULUS
            rows.append(hashes % self.rows + order * self.rows)
        return torch.stack(rows, dim=1)

    def forward(self, batch: Batch, cache: LayerCache | None) -> Tensor:
        indices, weights = self.indices(batch.tokens, batch.previous, cache, batch.rows.count), None
        if not self.training:  # the table may be in half precision, and ONNX has no bags
            return functional.embedding(indices, self.table).float().sum(dim=1)
        if self.dropout:  # in new text, many n-grams are unknown
            weights = dropout(self.table.new_ones(indices.shape), self.dropout)
        return functional.embedding_bag(
            indices, self.table, mode="sum", sparse=self.sparse, per_sample_weights=weights
        )
