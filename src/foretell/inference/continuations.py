"""The log-probabilities of many continuations, with each distinct context computed once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from foretell.inference.next_tokens import NextTokens
from foretell.nn.batch import inference_tokens, pack
from foretell.nn.transformer import Transformer
from foretell.tokens.tree import Tree, micro_batches

Request = tuple[Sequence[int], Sequence[int]]  # a context, and its continuation

_BRANCH_TOKENS = 512  # in one tree, whose attention is quadratic in its size


class _Group(NamedTuple):
    tree: Tree
    requests: list[int]  # one for each branch

    @property
    def size(self) -> int:
        return self.tree.size


def score_continuations(
    transformer: Transformer, requests: Sequence[Request], window: int
) -> list[tuple[float, bool]]:
    """Return each continuation's log-probability, and whether greedy sampling would give it."""
    starts = [range(0, len(continuation), window) for _, continuation in requests]
    pieces = [  # a continuation that does not fit is scored a window at a time
        ([*context, *continuation[:start]], continuation[start : start + window])
        for (context, continuation), own in zip(requests, starts, strict=True)
        for start in own
    ]
    scores = iter(_score(transformer, pieces, window))
    results = []
    for own in starts:
        parts = [next(scores) for _ in own]
        total = sum(log_prob for log_prob, _ in parts)
        results.append((total, all(is_greedy for _, is_greedy in parts)))
    return results


@torch.no_grad()
def score_branches(transformer: Transformer, trees: Sequence[Tree]) -> tuple[Tensor, Tensor]:
    """Return each branch's log-probability, and whether greedy sampling would give it."""
    # A branch's last token is predicted but never read.
    read = [Tree(tree.trunk, tuple(branch[:-1] for branch in tree.branches)) for tree in trees]
    batch = pack(read, device=transformer.device)
    rows: list[int] = []
    for offset, tree in zip(batch.offsets, read, strict=True):
        fork = first = offset + len(tree.trunk)
        for branch in tree.branches:  # the trunk's last row predicts each first token
            rows += [fork - 1, *range(first, first + len(branch))]
            first += len(branch)
    predicted = NextTokens.after(transformer.eval(), batch, batch.tokens.new_tensor(rows))

    wanted = [branch for tree in trees for branch in tree.branches]
    targets = torch.from_numpy(np.concatenate(wanted, dtype=np.int64)).to(transformer.device)
    best = predicted.hidden.new_empty(len(targets))
    log_probs = predicted.log_probs(targets, best=best)

    def by_branch(values: Tensor) -> Tensor:
        parts = values.cpu().double().split([len(branch) for branch in wanted])
        return torch.stack([part.sum() for part in parts])

    return by_branch(log_probs), by_branch(log_probs != best) == 0


def _score(
    transformer: Transformer, requests: Sequence[Request], window: int
) -> list[tuple[float, bool]]:
    results, groups = [(0.0, True)] * len(requests), list(_groups(requests, window))
    for indices in micro_batches(groups, inference_tokens(transformer.device)):
        log_probs, greedy = score_branches(transformer, [groups[index].tree for index in indices])
        numbers = [number for index in indices for number in groups[index].requests]
        for number, log_prob, is_greedy in zip(numbers, log_probs, greedy, strict=True):
            results[number] = float(log_prob), bool(is_greedy)
    return results


def _groups(requests: Sequence[Request], window: int) -> Iterator[_Group]:
    """Gather the requests that share a context. A long one loses its start."""
    by_context = defaultdict(list)
    for number, (context, continuation) in enumerate(requests):
        by_context[tuple(context[len(continuation) - 1 - window :])].append(number)
    for trunk, numbers in by_context.items():
        at_once = max(1, _BRANCH_TOKENS // max(len(requests[number][1]) for number in numbers))
        for start in range(0, len(numbers), at_once):
            group = numbers[start : start + at_once]
            branches = tuple(np.array(requests[number][1]) for number in group)
            yield _Group(Tree(np.array(trunk), branches), group)
