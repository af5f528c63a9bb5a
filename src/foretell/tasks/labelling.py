"""What the tasks that label records share: reading the model, evaluating and predicting.

Shapes: T tokens, W width.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from foretell.files.columns import Cells, Columns
from foretell.files.tables import Source, rereadable
from foretell.nn.batch import Tree, inference_tokens, micro_batches, pack
from foretell.nn.transformer import Transformer
from foretell.options import Reading
from foretell.progress import Update, notify, track
from foretell.tasks.next_token import auxiliary_loss
from foretell.tokens.tokenizer import Ids, Tokenizer
from foretell.training.objective import Example, Metrics, Task

Losses = dict[str, Tensor]

_RECORDS_AT_ONCE = 512  # enough to find others of like length


Item = TypeVar("Item")


class Prediction(NamedTuple):
    cells: Cells  # the user's row
    result: dict[str, Any]
    columns: dict[str, Any]  # the result, as it goes beside the row


class Labelling(Task[Example], Generic[Item, Example]):
    """An `Item` is a record as it is read, and an `Example` is its tokens."""

    too_long: ClassVar[str]  # the notice, with {count}, {total} and {task} to fill in

    def __init__(
        self,
        transformer: Transformer,
        tokenizer: Tokenizer,
        depth: int | None,
        columns: Columns | None,
    ) -> None:
        super().__init__(transformer, tokenizer)
        self.depth, self.columns = depth or transformer.config.layers, columns
        self.with_lm_loss = False
        self._tally: Counter[str] = Counter()  # of what encoding has met since the last notice

    @abstractmethod
    def read(self, source: Source, reading: Reading) -> Iterable[Item]:
        """Yield every record, without its label."""

    @abstractmethod
    def encode_labelled(self, source: Source, reading: Reading) -> list[Example]:
        """Return the records that have a label, encoded."""

    @abstractmethod
    def encode_one(self, item: Item) -> Example:
        """Return the record's tokens, and tally it as "long" if it does not fit."""

    @abstractmethod
    def outputs(self, examples: Sequence[Example]) -> tuple[Sequence[Tensor], Losses]:
        """Return the output for each example of one pass, and any auxiliary loss."""

    @abstractmethod
    def loss(self, examples: Sequence[Example], outputs: Sequence[Tensor]) -> Tensor:
        """Return the summed loss of the outputs."""

    @abstractmethod
    def describe(self, item: Item, output: Tensor) -> Prediction:
        """Put an output in the user's terms. It is empty for a record with no text."""

    def forward(self, examples: Sequence[Example]) -> Losses:
        outputs, auxiliary = self.outputs(examples)
        return {"loss": self.loss(examples, outputs), **auxiliary}

    def freeze_unread(self) -> None:
        self.transformer.freeze_above(self.depth)
        if self.transformer.unembedding is not None and not self.with_lm_loss:
            self.transformer.unembedding.requires_grad_(False)

    def encode(self, items: Iterable[Item]) -> list[Example]:
        examples = [self.encode_one(item) for item in items]
        self._announce(len(examples))
        return examples

    def evaluate(self, source: Source, reading: Reading) -> Metrics:
        return self.measure(self.encode_labelled(source, reading))

    def infer(self, examples: Sequence[Example]) -> list[Tensor]:
        with track("Evaluating") as update:
            return self._infer(examples, update, 0, 1)

    def predict(self, source: Source, reading: Reading) -> Iterator[Prediction]:
        """Yield predictions in input order, holding only a few hundred records at a time."""
        source = rereadable(source)
        total = sum(1 for _ in self.read(source, reading))  # which finds any fault before the work
        items = iter(self.read(source, reading))
        with track("Predicting") as update:
            for done in range(0, total, _RECORDS_AT_ONCE):
                chunk = list(islice(items, _RECORDS_AT_ONCE))
                examples = [self.encode_one(item) for item in chunk]
                outputs = self._infer(examples, update, done / total, len(chunk) / total)
                yield from map(self.describe, chunk, outputs)
        self._announce(total)

    @torch.no_grad()
    def _infer(
        self, examples: Sequence[Example], update: Update, done: float, share: float
    ) -> list[Tensor]:
        """These examples are a `share` of the work, of which so much is `done` already."""
        self.eval()
        tokens = max(1, sum(example.size for example in examples))
        found = [torch.empty(0)] * len(examples)
        for batch in micro_batches(examples, inference_tokens(self.transformer.device)):
            if indices := [index for index in batch if examples[index].size]:
                outputs, _ = self.outputs([examples[index] for index in indices])
                for index, output in zip(indices, outputs, strict=True):
                    found[index] = output.cpu().double()
            done += share * sum(examples[index].size for index in batch) / tokens
            update(min(done, 1), "")
        return found

    def _states(self, trees: Sequence[Tree], rows: Sequence[Ids]) -> tuple[Tensor, Losses]:
        """Return the hidden states [N, W] at these rows of each tree, and any auxiliary loss."""
        transformer = self.transformer
        at_once = max(1, inference_tokens(transformer.device) // max(tree.size for tree in trees))
        if len(trees) > at_once and not torch.is_grad_enabled():  # the windows of one long text
            groups = [slice(start, start + at_once) for start in range(0, len(trees), at_once)]
            return torch.cat([self._states(trees[it], rows[it])[0] for it in groups]), {}
        batch = pack(trees, causal=transformer.config.causal, device=transformer.device)
        flat = np.concatenate([at + each for at, each in zip(batch.offsets, rows, strict=True)])
        wanted = torch.from_numpy(flat).to(transformer.device)
        if not (self.with_lm_loss and torch.is_grad_enabled()):
            return transformer(batch, depth=self.depth, rows=wanted), {}
        hidden = transformer(batch)  # [T, W]
        lm_loss = auxiliary_loss(hidden, transformer.output_matrix, batch, trees)
        return hidden[wanted], {"lm_loss": lm_loss}

    def _tokens(self, text: str, *, continued: bool = False) -> Ids:
        ids = self.tokenizer.encode(text, continued=continued)
        self._tally["unknown"] += self.tokenizer.count_unknown(ids)
        return ids

    def _announce(self, total: int) -> None:
        if count := self._tally["long"]:
            notify(self.too_long.format(count=f"{count:,}", total=f"{total:,}", task=self))
        if count := self._tally["unknown"]:
            notify(f"{count:,} characters are not in the vocabulary, and are read as unknown.")
        self._tally.clear()
