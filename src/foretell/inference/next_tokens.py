"""The next token's distribution: the Transformer's, mixed with any n-gram counts that it has.

Shapes: N predictions, W width, V vocabulary.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from foretell.nn.batch import Batch
from foretell.nn.counts import Counts
from foretell.nn.transformer import Transformer
from foretell.nn.vocabulary import log_prob_chunks


@dataclass(frozen=True)
class NextTokens:
    """What a model predicts after some rows of a batch."""

    hidden: Tensor  # [N, W]
    matrix: Tensor  # [V, W]
    counts: Counts | None
    batch: Batch
    rows: Tensor  # [N]

    @classmethod
    @torch.no_grad()
    def after(cls, transformer: Transformer, batch: Batch, rows: Tensor) -> "NextTokens":
        hidden = transformer(batch, rows=rows)
        return cls(hidden, transformer.output_matrix.detach(), transformer.counts, batch, rows)

    def chunks(self) -> Iterator[tuple[slice, Tensor]]:
        """Yield rows of log-probabilities [chunk, V], each chunk overwriting the one before."""
        for chunk, log_probs in log_prob_chunks(self.hidden, self.matrix):
            if self.counts:
                contexts = self.counts.contexts_in(self.batch, self.rows[chunk])
                log_probs.copy_(torch.from_numpy(self.counts.mixed(log_probs.exp_(), contexts)))
            yield chunk, log_probs

    def log_probs(self, targets: Tensor, *, best: Tensor | None = None) -> Tensor:
        """Return each target's log-probability [N]. `best` [N] is filled with the likeliest's."""
        picked = self.hidden.new_empty(len(targets))
        for chunk, log_probs in self.chunks():
            picked[chunk] = log_probs.gather(1, targets[chunk, None])[:, 0]
            if best is not None:
                best[chunk] = log_probs.amax(dim=1)
        return picked

    def transformer_log_probs(self, targets: Tensor) -> Tensor:
        """As `log_probs`, but without any counts."""
        return replace(self, counts=None).log_probs(targets)
