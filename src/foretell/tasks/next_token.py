"""Next-token prediction inside packed trees, as a loss beside the task's own."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from foretell.nn.batch import Batch, Tree
from foretell.nn.vocabulary import token_loss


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
