"""One pass of a frozen encoder: pooled states for a probe, and the states to train from.

Shapes: N texts, W width.
"""

import time
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from foretell.models.backbone import Backbone
from foretell.models.frozen import FrozenStates
from foretell.nn.batch import inference_tokens, micro_batches
from foretell.progress import track
from foretell.tasks.text.model import EncodedText

_LEAST_TEXTS = 20  # that are read, however short the time


class Features(NamedTuple):
    pooled: dict[int, Tensor]  # [N, W] at each depth
    frozen: dict[int, FrozenStates]  # by the number of layers
    was_read: Tensor  # [N], since time may run out


@torch.no_grad()
def read_features(
    backbone: Backbone,
    examples: Sequence[EncodedText],
    depths: Collection[int],
    frozen_layers: Collection[int] = (),
    seconds: float | None = None,
) -> Features:
    """If all of the examples would not fit in `seconds`, stop at half of that."""
    transformer, began = backbone.transformer.eval(), time.perf_counter()
    trees = [tree for example in examples for tree in example.trees]
    owners = torch.tensor([at for at, example in enumerate(examples) for _ in example.trees])
    tokens, done, width = sum(tree.size for tree in trees), 0, transformer.config.width
    sums = {depth: torch.zeros(len(examples), width) for depth in depths}
    frozen = {layers: FrozenStates(layers, tokens, width) for layers in frozen_layers}
    counts = torch.zeros(len(examples))  # of the sequences that have been read, for each
    batches = list(micro_batches(trees, inference_tokens(transformer.device)))
    with track("Reading the texts") as update:
        for number in np.random.default_rng(0).permutation(len(batches)):
            indices = batches[number]
            batch = backbone.pack(some := [trees[index] for index in indices])
            hidden = transformer.embed(batch)
            for start, stop in pairwise(sorted({0, *depths, *frozen_layers})):
                hidden = transformer.run(range(start, stop), hidden, batch)
                if stop in frozen:
                    frozen[stop].add(some, hidden)
                if stop in sums:
                    pooled = backbone.mean(backbone.as_read(hidden, stop), batch)
                    sums[stop].index_add_(0, owners[indices], pooled.cpu())
            counts.index_add_(0, owners[indices], torch.ones(len(indices)))
            done, spent = done + len(hidden), time.perf_counter() - began
            update(done / tokens, "")
            if seconds and spent > seconds / 2 and spent * tokens / done > seconds:
                if counts.count_nonzero() >= _LEAST_TEXTS:
                    break
    means = {depth: total / counts[:, None] for depth, total in sums.items()}
    return Features(means, frozen, counts > 0)
