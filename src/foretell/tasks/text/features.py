"""One pass of a frozen encoder: pooled states for a probe, and the states to train from.

Shapes: N texts, W width.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from foretell.models.backbone import Backbone
from foretell.models.frozen import frozen_states
from foretell.nn.batch import inference_tokens
from foretell.tasks.text.data import Encoded
from foretell.tasks.text.model import EncodedText, TextModel
from foretell.tokens.tree import micro_batches

_MIN_TEXTS, _MIN_OF_A_CLASS = 20, 2  # training rows that are read, however short the time
_ENOUGH_TOKENS, _ENOUGH_OF_A_CLASS = 100_000, 200  # past both, fine-tuning uses the time better


class Features:
    """The pooled states of some examples, as far as they have been read."""

    def __init__(
        self,
        backbone: Backbone,
        encoded: Encoded,
        depths: Collection[int],
        frozen_layers: Collection[int] = (),
    ) -> None:
        examples, width = encoded.all, backbone.transformer.config.width
        self._backbone, self._encoded = backbone, encoded
        self._trees = [tree for example in examples for tree in example.trees]
        self._owners = torch.tensor(
            [index for index, example in enumerate(examples) for _ in example.trees]
        )
        self._is_read = torch.zeros(len(self._trees), dtype=torch.bool)
        self._sums = {depth: torch.zeros(len(examples), width) for depth in depths}
        self.frozen = frozen_states(frozen_layers, self._trees, width)  # by the number of layers

    @property
    def counts(self) -> Tensor:
        """How many of each example's sequences have been read [N], since time may run out."""
        return self._owners[self._is_read].bincount(minlength=sum(map(len, self._encoded)))

    def pooled(self, depth: int) -> Tensor:
        return self._sums[depth] / self.counts[:, None]  # [N, W]

    def keep_only(self, depth: int, frozen_layers: int) -> None:
        self._sums = {depth: self._sums[depth]}
        self.frozen = {
            layers: states for layers, states in self.frozen.items() if layers == frozen_layers
        }

    def read(self, seconds: float | None = None, only: Sequence[int] | None = None) -> Self:
        """Read all that is left, or `only` these examples.

        If they would not fit in `seconds`, stop at half of that, or with enough for a probe.
        Each class's name and a few of its rows are read first, even if the time has run out.
        """
        owners, began = self._owners, time.perf_counter()
        is_wanted = ~self._is_read & (only is None or torch.isin(owners, torch.tensor(only)))
        firsts = first_of_each_class(self._encoded) if seconds else []
        enough = _ENOUGH_OF_A_CLASS * max(2, len(firsts) // _MIN_OF_A_CLASS)
        sizes = torch.tensor([tree.size for tree in self._trees]) * is_wanted

        def spent() -> float:
            if not seconds:
                return 0
            tokens, elapsed = int(sizes[self._is_read].sum()), time.perf_counter() - began
            if elapsed * int(sizes.sum()) / tokens <= seconds:
                return 0
            rows = int(self.counts[: len(self._encoded.train)].count_nonzero())
            of_enough = min(rows / enough, tokens / _ENOUGH_TOKENS)
            return max(of_enough, min(2 * elapsed / max(seconds, 1e-9), rows / _MIN_TEXTS))

        train, names = len(self._encoded.train), len(self._encoded.names)
        first_names = range(train, train + names) if seconds else ()
        is_first = torch.isin(owners, torch.tensor([*firsts, *first_names]))
        self._sweep(is_wanted & is_first, lambda: 0)
        self._sweep(is_wanted & ~is_first, spent)
        return self

    def _sweep(self, is_chosen: Tensor, spent: Callable[[], float]) -> None:
        places = is_chosen.nonzero()[:, 0]
        trees = [self._trees[index] for index in places.tolist()]
        for indices, means in self._backbone.sweep(trees, self.frozen, self._sums, spent):
            for depth, sums in self._sums.items():
                sums.index_add_(0, self._owners[places[indices]], means[depth])
            self._is_read[places[indices]] = True


def first_of_each_class(encoded: Encoded) -> list[int]:
    rows = defaultdict(list)
    for index, example in enumerate(encoded.train):
        target = example.item.target
        for label in () if isinstance(target, float) else np.atleast_1d(target).tolist():
            rows[label].append(index)
    return [index for indices in rows.values() for index in indices[:_MIN_OF_A_CLASS]]


@torch.no_grad()
def head_inputs(
    task: TextModel, examples: Sequence[EncodedText]
) -> Iterator[tuple[list[int], Tensor]]:
    """Yield each batch's indices, with what the model's own head would read of each text."""
    backbone = task.backbone
    for batch in micro_batches(examples, inference_tokens(backbone.transformer.eval().device)):
        states, _ = backbone.pooled([tree for index in batch for tree in examples[index].trees])
        by_example = states.split([len(examples[index].trees) for index in batch])
        means = torch.stack([windows.mean(dim=0) for windows in by_example])
        yield batch, task.with_features(means, [examples[index].item for index in batch])
