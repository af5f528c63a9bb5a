"""One pass of a frozen encoder: pooled states for a probe, and the states to train from.

Shapes: N texts, W width.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from foretell.models.backbone import Backbone
from foretell.models.frozen import FrozenStates, frozen_states
from foretell.nn.batch import inference_tokens, micro_batches
from foretell.tasks.text.data import Encoded
from foretell.tasks.text.model import EncodedText

_LEAST_TEXTS, _LEAST_OF_A_CLASS = 20, 2  # to train on that are read, however short the time


class Features(NamedTuple):
    pooled: dict[int, Tensor]  # [N, W] at each depth
    frozen: dict[int, FrozenStates]  # by the number of layers
    was_read: Tensor  # [N], since time may run out


def read_features(
    backbone: Backbone,
    encoded: Encoded,
    depths: Collection[int],
    frozen_layers: Collection[int] = (),
    seconds: float | None = None,
) -> Features:
    """If all of the examples would not fit in `seconds`, stop at half of that.

    A few rows of each class are read first, however short the time.
    """
    examples, width, began = encoded.all, backbone.transformer.config.width, time.perf_counter()
    trees = [tree for example in examples for tree in example.trees]
    owners = torch.tensor([at for at, example in enumerate(examples) for _ in example.trees])
    sums = {depth: torch.zeros(len(examples), width) for depth in depths}
    counts = torch.zeros(len(examples))  # of the sequences that have been read, for each
    frozen = frozen_states(frozen_layers, trees, width)
    tokens, done = sum(tree.size for tree in trees), 0
    is_first = torch.isin(owners, torch.tensor(_first_of_each_class(encoded) if seconds else []))
    for part, is_needed in (is_first, True), (~is_first, False):
        places = part.nonzero()[:, 0]
        for indices, means in backbone.sweep([trees[at] for at in places.tolist()], frozen, depths):
            read = places[indices]
            for depth in depths:
                sums[depth].index_add_(0, owners[read], means[depth])
            counts.index_add_(0, owners[read], torch.ones(len(read)))
            done += sum(trees[at].size for at in read.tolist())
            spent = time.perf_counter() - began
            if seconds and spent > seconds / 2 and spent * tokens / done > seconds:
                if not is_needed and counts[: len(encoded.train)].count_nonzero() >= _LEAST_TEXTS:
                    break
    return Features({depth: it / counts[:, None] for depth, it in sums.items()}, frozen, counts > 0)


def _first_of_each_class(encoded: Encoded) -> list[int]:
    rows = defaultdict(list)
    for at, example in enumerate(encoded.train):
        target = example.item.target
        for label in () if isinstance(target, float) else np.atleast_1d(target).tolist():
            rows[label].append(at)
    return [at for each in rows.values() for at in each[:_LEAST_OF_A_CLASS]]


@torch.no_grad()
def head_inputs(
    backbone: Backbone, examples: Sequence[EncodedText]
) -> Iterator[tuple[list[int], Tensor]]:
    """Yield each batch's indices, with the states [N, W] that the model's own head would read."""
    for batch in micro_batches(examples, inference_tokens(backbone.transformer.eval().device)):
        states, _ = backbone.pooled([tree for at in batch for tree in examples[at].trees])
        each = states.split([len(examples[at].trees) for at in batch])
        yield batch, torch.stack([windows.mean(dim=0) for windows in each])
