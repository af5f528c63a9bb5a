"""What the tasks that label records share: a codec, and a head that learns from its tokens."""

from abc import abstractmethod
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from foretell.engines.torch import TorchEngine
from foretell.files.tables import Source
from foretell.metrics.scores import ALL_MISTAKES, Metrics
from foretell.models.backbone import Losses
from foretell.models.frozen import frozen_states
from foretell.nn.batch import inference_tokens
from foretell.nn.memory import release_cache
from foretell.options import Reading
from foretell.predict.answers import Answers
from foretell.predict.codec import Codec, Item, Tally
from foretell.predict.predictor import ROWS_AT_ONCE, Predictor
from foretell.progress import track
from foretell.runs.schema import Json
from foretell.tokens.packed import Packed
from foretell.tokens.tree import Sized, Tree, micro_batches
from foretell.training.objective import Objective


class Encoded(Sized, Protocol):
    @property
    def item(self) -> Any:
        """The record as it was read."""

    @property
    def trees(self) -> Sequence[Tree]:
        """What the model reads of it."""


Example = TypeVar("Example", bound=Encoded)


class Labelling(Objective[Example], Generic[Item, Example]):
    """An `Item` is a record as it is read, and an `Example` is its tokens, for training."""

    @property
    @abstractmethod
    def codec(self) -> Codec[Item, Any]: ...

    @abstractmethod
    def examples(self, items: Sequence[Item], packed: Packed) -> list[Example]:
        """Give each record its own sequences."""

    @abstractmethod
    def logits(self, packed: Packed) -> Tensor:
        """Return what an engine gives: a row for each sequence, unit or option."""

    @abstractmethod
    def outputs(self, examples: Sequence[Example]) -> tuple[Sequence[Tensor], Losses]:
        """Return the output for each example of one pass, and any auxiliary loss."""

    @abstractmethod
    def loss(self, examples: Sequence[Example], outputs: Sequence[Tensor]) -> Tensor:
        """Return the summed loss of the outputs."""

    def predictor(self) -> Predictor[Item, Any]:
        engine = TorchEngine(self, self.transformer, self.logits)
        return Predictor(self.codec, engine, self.learned)

    def settings(self) -> Json:
        return self.codec.stored()

    def encode_labelled(self, source: Source, reading: Reading) -> list[Example]:
        return self.encode(self.codec.labelled(source, reading))

    def encode(self, items: Iterable[Item], tally: Tally | None = None) -> list[Example]:
        """Say what the model misses of these records, or else add that to the caller's `tally`."""
        items, examples, codec = iter(items), [], self.codec
        counted = tally or Tally(codec)
        while chunk := list(islice(items, ROWS_AT_ONCE)):
            tokenised = codec.encode(codec.inputs(chunk))
            counted.add(tokenised)
            examples += self.examples(chunk, tokenised.packed)
        if tally is None:
            counted.report()
        return examples

    def encode_quietly(self, items: Iterable[Item]) -> list[Example]:
        return self.encode(items, Tally(self.codec))

    def forward(self, examples: Sequence[Example]) -> Losses:
        outputs, auxiliary = self.outputs(examples)
        return {"loss": self.loss(examples, outputs), **auxiliary}

    def keep_frozen(self, examples: Sequence[Example], layers: int) -> None:
        trees = [tree for example in examples for tree in example.trees]
        kept = frozen_states([layers], trees, self.transformer.config.width)
        deque(self.backbone.sweep(trees, kept), maxlen=0)
        self.backbone.frozen = kept[layers]

    @torch.no_grad()
    def infer(self, examples: Sequence[Example]) -> list[Tensor]:
        """Unlike an engine, this starts from any frozen states that are kept for the examples."""
        device, found = self.eval().transformer.device, [torch.empty(0)] * len(examples)
        done, tokens = 0, max(1, sum(example.size for example in examples))
        with track("Evaluating") as update:
            for batch in micro_batches(examples, inference_tokens(device)):
                if indices := [index for index in batch if examples[index].size]:
                    outputs, _ = self.outputs([examples[index] for index in indices])
                    moved = torch.cat(list(outputs)).cpu().double()  # at once, not one by one
                    parts = moved.split([output.size(0) for output in outputs])
                    for index, output in zip(indices, parts, strict=True):
                        found[index] = output
                release_cache(device)
                done += sum(examples[index].size for index in batch)
                update(done / tokens, "")
        return found

    def answers(self, items: Sequence[Item], outputs: Sequence[Tensor]) -> Answers:
        arrays = [output.double().numpy() for output in outputs]
        return self.codec.decode(self.codec.inputs(items), arrays)

    def metrics(
        self, examples: Sequence[Example], outputs: Sequence[Tensor], mistakes: int | None = None
    ) -> Metrics:
        items, arrays = [example.item for example in examples], [row.numpy() for row in outputs]
        with np.errstate(invalid="ignore"):  # the loop itself reports a loss that is not finite
            return self.codec.metrics(items, arrays, mistakes or self.codec.usual_mistakes)

    def validate(self, examples: Sequence[Example], outputs: Sequence[Tensor]) -> Metrics:
        return self.metrics(examples, outputs, ALL_MISTAKES)
