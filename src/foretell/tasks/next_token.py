"""Next-token prediction inside packed trees, for zero-shot choice and the auxiliary loss."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from foretell.nn.batch import Batch, Tree
from foretell.nn.vocabulary import target_log_probs, token_loss


def auxiliary_loss(hidden: Tensor, matrix: Tensor, batch: Batch, trees: Sequence[Tree]) -> Tensor:
    """Sum, over every path from a root to a leaf, that sequence's mean next-token loss.

    A trunk lies on all of its paths, so it is computed once and weighted as often.
    """
    parts = []
    for trunk, branches in trees:
        lengths = [len(branch) for branch in branches] or [0]
        shares = [1 / max(1, len(trunk) + length - 1) for length in lengths]
        parts.append(np.repeat([sum(shares), *shares], [len(trunk), *lengths]))
    weights = torch.from_numpy(np.concatenate(parts)).float().to(hidden.device)  # [T]
    predicted = batch.positions > 0
    readers = hidden.index_select(0, batch.previous[predicted])
    return token_loss(readers, matrix, batch.tokens[predicted], weights[predicted])


def branch_log_probs(hidden: Tensor, matrix: Tensor, batch: Batch, trees: Sequence[Tree]) -> Tensor:
    """Return the log-probability of each branch given its trunk [branches]."""
    rows, owners = branch_rows(batch, trees)
    log_probs = target_log_probs(hidden[batch.previous[rows]], matrix, batch.tokens[rows])
    return log_probs.new_zeros(int(owners[-1]) + 1).index_add_(0, owners, log_probs)


def branch_rows(batch: Batch, trees: Sequence[Tree]) -> tuple[Tensor, Tensor]:
    """Return the rows that lie in branches, and for each the number of its branch."""
    rows = [
        np.arange(offset + len(tree.trunk), offset + tree.size)
        for offset, tree in zip(batch.offsets, trees, strict=True)
    ]
    lengths = [len(branch) for tree in trees for branch in tree.branches]
    owners = np.arange(len(lengths)).repeat(lengths)
    device = batch.tokens.device
    return torch.from_numpy(np.concatenate(rows)).to(device), torch.from_numpy(owners).to(device)
