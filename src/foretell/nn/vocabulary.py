"""Hidden states to token probabilities, never holding more than one chunk of logits.

Shapes: N targets, W width, V vocabulary.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from foretell.nn.batch import Batch
from foretell.tokens.tree import Tree

_CHUNK_LOGITS = 1 << 24  # 64 MB
_SLICE_WEIGHTS = 1 << 21  # 8 MB


@torch.no_grad()
def target_log_probs(hidden: Tensor, matrix: Tensor, targets: Tensor) -> Tensor:
    """Return the log-probability [N] that each hidden state gives its target. No gradient."""
    picked = hidden.new_empty(len(targets))
    for chunk, log_probs in log_prob_chunks(hidden, matrix):
        picked[chunk] = log_probs.gather(1, targets[chunk, None])[:, 0]
    return picked


def token_loss(hidden: Tensor, matrix: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return the targets' cross-entropies, weighted and summed."""
    if not torch.is_grad_enabled():
        return -target_log_probs(hidden, matrix, targets) @ weights
    loss: Tensor = _TokenLoss.apply(hidden, matrix, targets, weights)
    return loss


def path_loss(hidden: Tensor, matrix: Tensor, batch: Batch, trees: Sequence[Tree]) -> Tensor:
    """Sum, over every path from a root to a leaf, that sequence's mean next-token loss.

    A trunk lies on all of its paths, so it is computed once and weighted as often.
    """
    parts = []
    for tree in trees:
        lengths = [len(branch) for branch in tree.branches] or [0]
        path_weights = [1 / max(1, len(tree.trunk) + length - 1) for length in lengths]
        parts.append(np.repeat([sum(path_weights), *path_weights], [len(tree.trunk), *lengths]))
    weights = torch.from_numpy(np.concatenate(parts)).float().to(hidden.device)  # [T]
    predicted = batch.positions > 0
    readers = hidden.index_select(0, batch.previous[predicted])
    return token_loss(readers, matrix, batch.tokens[predicted], weights[predicted])


def centred(matrix: Tensor) -> Tensor:
    """Give the same probabilities from smaller logits. GPT-2's are too large for bf16 or int8."""
    matrix = matrix.detach()
    return matrix - matrix.mean(dim=0, dtype=torch.float32)


def _as_computed(matrix: Tensor) -> Tensor:
    """Under autocast, cast it once for all chunks."""
    device = matrix.device.type
    if not torch.is_autocast_enabled(device):
        return matrix
    dtype = torch.get_autocast_dtype(device)
    return matrix if matrix.dtype == dtype else centred(matrix).to(dtype)


def _slices(matrix: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Yield the matrix to compute with: in slices if it needs casting, since a copy is large."""
    if matrix.dtype == torch.float32 or torch.is_autocast_enabled(matrix.device.type):
        yield slice(None), matrix
        return
    size = max(1, _SLICE_WEIGHTS // matrix.size(1))
    for start in range(0, len(matrix), size):
        tokens = slice(start, start + size)
        yield tokens, matrix[tokens].float()


def log_prob_chunks(hidden: Tensor, matrix: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Yield rows of log-probabilities [chunk, V], each chunk overwriting the one before."""
    matrix, size = _as_computed(matrix), max(1, _CHUNK_LOGITS // len(matrix))
    buffer = hidden.new_empty(min(size, len(hidden)), len(matrix))
    for start in range(0, len(hidden), size):
        chunk = slice(start, min(start + size, len(hidden)))
        logits = buffer[: chunk.stop - start]
        if torch.is_autocast_enabled(hidden.device.type):  # which leaves `out=` in fp32
            logits.copy_(hidden[chunk] @ matrix.T)
        elif matrix.dtype == torch.float32:
            torch.mm(hidden[chunk], matrix.T, out=logits)
        else:  # on macOS 14, PyTorch before 2.14 writes nothing to an `out=` that is a slice
            for tokens, rows in _slices(matrix):
                logits[:, tokens] = hidden[chunk] @ rows.T
        yield chunk, torch.log_softmax(logits, dim=1, out=logits)


class _TokenLoss(torch.autograd.Function):
    """Fused linear and cross-entropy: it takes each chunk's gradients in the forward pass."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, matrix: Tensor, targets: Tensor, weights: Tensor
    ) -> Tensor:
        loss = hidden.new_zeros(())
        hidden_gradient = torch.empty_like(hidden)
        matrix_gradient = torch.zeros_like(matrix) if ctx.needs_input_grad[1] else None
        matrix = _as_computed(matrix)
        for chunk, log_probs in log_prob_chunks(hidden, matrix):
            picks, weight = targets[chunk, None], weights[chunk, None]
            loss -= (log_probs.gather(1, picks) * weight).sum()
            # Softmax minus one-hot. The floor keeps out denormal numbers, which CPUs are slow at.
            errors = log_probs.clamp_(min=-60).exp_()
            errors.scatter_add_(1, picks, -torch.ones_like(weight))
            partials = (errors[:, tokens] @ rows for tokens, rows in _slices(matrix))
            hidden_gradient[chunk] = sum(partials) * weight
            if matrix_gradient is not None and torch.is_autocast_enabled(hidden.device.type):
                matrix_gradient += errors.T @ (hidden[chunk] * weight)
            elif matrix_gradient is not None:
                matrix_gradient.addmm_(errors.T, hidden[chunk] * weight)
        ctx.gradients = hidden_gradient, matrix_gradient
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        gradients = ctx.gradients
        del ctx.gradients  # they are scaled in place, so a second pass must fail, not be wrong
        return *(None if grad is None else grad.mul_(scale) for grad in gradients), None, None
