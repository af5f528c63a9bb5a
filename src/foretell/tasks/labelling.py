"""What the tasks that label records share: encoding, evaluating and predicting."""

from abc import abstractmethod
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from foretell.changes import changed
from foretell.files.columns import Cells, Columns
from foretell.files.tables import Record, Source, rereadable
from foretell.metrics.scores import Shares
from foretell.models.backbone import Backbone, Losses
from foretell.models.frozen import frozen_states
from foretell.nn.batch import Sized, Tree, inference_tokens, micro_batches
from foretell.nn.memory import collector_paused, release_cache
from foretell.options import Reading
from foretell.progress import Update, track
from foretell.runs.learned import GUESSED, fingerprint
from foretell.training.objective import ALL_MISTAKES, MISTAKES, Metrics, Objective

_RECORDS_AT_ONCE = 512  # enough to find others of like length
_CHARACTERS_SHOWN = 300  # of a mistake


class Unread(NamedTuple):
    """What the model misses of one record. Its prediction carries whichever is true."""

    shortened: bool = False
    unknown: bool = False  # none of its words is in the vocabulary


class Encoded(Sized, Protocol):
    @property
    def item(self) -> Any:
        """The record as it was read."""

    @property
    def unread(self) -> Unread: ...

    @property
    def trees(self) -> Sequence[Tree]:
        """What the model reads of one record."""

    @property
    def record(self) -> Record: ...


Item = TypeVar("Item")
Example = TypeVar("Example", bound=Encoded)


class Prediction(NamedTuple):
    cells: Cells  # the user's row
    result: dict[str, Any]
    columns: dict[str, Any]  # the result, as it goes beside the row


class Labelling(Objective[Example], Generic[Item, Example]):
    """An `Item` is a record as it is read, and an `Example` is its tokens."""

    shortening: str  # what is done to a record that does not fit, and the remedy
    window: int  # the most tokens in one sequence

    def __init__(self, backbone: Backbone, columns: Columns | None) -> None:
        super().__init__(backbone)
        self.columns = columns
        self.threshold: float | None = None  # `describe` gives no answer that is less probable

    @abstractmethod
    def read(self, source: Source, reading: Reading) -> Iterable[Item]:
        """Yield every record, without its label."""

    @abstractmethod
    def encode_labelled(self, source: Source, reading: Reading) -> list[Example]:
        """Return the records that have a label, encoded."""

    @abstractmethod
    def encode_one(self, item: Item) -> Example:
        """Return the record's tokens."""

    @abstractmethod
    def outputs(self, examples: Sequence[Example]) -> tuple[Sequence[Tensor], Losses]:
        """Return the output for each example of one pass, and any auxiliary loss."""

    @abstractmethod
    def loss(self, examples: Sequence[Example], outputs: Sequence[Tensor]) -> Tensor:
        """Return the summed loss of the outputs."""

    @abstractmethod
    def metrics(
        self, examples: Sequence[Example], outputs: Sequence[Tensor], mistakes: int = MISTAKES
    ) -> Metrics:
        """Return the metrics of these outputs, with at most so many of the worst mistakes."""

    @abstractmethod
    def shares(self, examples: Sequence[Example], outputs: Sequence[Tensor]) -> Shares:
        """Return what each example adds to the main metric."""

    @abstractmethod
    def describe(self, item: Item, output: Tensor) -> Prediction:
        """Put an output in the user's terms. It is empty for a record with no text."""

    def validate(self, examples: Sequence[Example], outputs: Sequence[Tensor]) -> Metrics:
        return self.metrics(examples, outputs, ALL_MISTAKES)

    def has_learned(self, example: Example, *, guessed: bool = True) -> bool:
        """Whether the run, or a run that it started from, was trained on this text or a copy.

        A text whose label it only `guessed` counts too, unless that is turned off.
        """
        kinds = [self.name, GUESSED] if guessed else [self.name]
        return any(fingerprint(example.item.text, it) in self.learned for it in kinds)

    def was_calibrated_on(self, example: Example) -> bool:
        return self.learned.was_calibrated_on(fingerprint(example.item.text, self.name))

    def forward(self, examples: Sequence[Example]) -> Losses:
        outputs, auxiliary = self.outputs(examples)
        return {"loss": self.loss(examples, outputs), **auxiliary}

    def keep_frozen(self, examples: Sequence[Example], layers: int) -> None:
        trees = [tree for example in examples for tree in example.trees]
        kept = frozen_states([layers], trees, self.transformer.config.width)
        deque(self.backbone.sweep(trees, kept), maxlen=0)
        self.backbone.frozen = kept[layers]

    def encode(self, items: Iterable[Item]) -> list[Example]:
        items, examples = iter(items), []
        while some := list(islice(items, _RECORDS_AT_ONCE)):
            examples += self.encode_many(some)
        self.report(self.tally(*examples), len(examples))
        return examples

    def encode_many(self, items: Sequence[Item]) -> list[Example]:
        return [self.encode_one(item) for item in items]

    def windows(self, example: Any) -> list[Example]:
        """Split a record into examples of one tree each, which can be run apart."""
        return [example._replace(trees=[tree]) for tree in example.trees] or [example]

    def joined(self, outputs: list[Tensor]) -> Tensor:
        """Return a record's output, given those of its `windows`."""
        return torch.cat(outputs)

    def describe_many(
        self, items: Sequence[Item], outputs: Sequence[Tensor]
    ) -> Iterator[Prediction]:
        return map(self.describe, items, outputs)

    def answers(
        self, examples: Sequence[Example], outputs: Sequence[Tensor]
    ) -> Iterator[Prediction]:
        """Describe the outputs, and say what the model missed of each record."""
        described = self.describe_many([example.item for example in examples], outputs)
        for example, it in zip(examples, described, strict=True):
            if any(example.unread):
                unread = {name: True for name, is_so in example.unread._asdict().items() if is_so}
                it = Prediction(it.cells, it.result | unread, it.columns | unread)
            yield it

    def evaluate(self, source: Source, reading: Reading) -> Metrics:
        return self.measure(self.encode_labelled(source, reading))

    def infer(self, examples: Sequence[Example]) -> list[Tensor]:
        with track("Evaluating") as update:
            return self._infer(examples, update, 0, 1)

    def infer_quietly(self, examples: Sequence[Example]) -> list[Tensor]:
        return self._infer(examples, lambda done, state: None, 0, 1)

    def predict(self, source: Source, reading: Reading) -> Iterator[Prediction]:
        """Yield predictions in input order, holding only a chunk of records at a time."""
        size = _RECORDS_AT_ONCE * (1 if self.transformer.blocks else 8)  # to share more words
        for examples, outputs in self.in_chunks(source, reading, size):
            yield from self.answers(examples, outputs)

    def in_chunks(
        self, source: Source, reading: Reading, size: int
    ) -> Iterator[tuple[list[Example], list[Tensor]]]:
        """Yield the records in order, so many at a time, with their outputs."""
        source = rereadable(source)
        items, tally = iter(self.read(source, reading)), Counter[str]()
        with collector_paused():
            first = list(islice(items, size))
        total = len(first) + sum(1 for _ in items)  # which finds any fault before the work
        items = iter(first if total <= size else self.read(source, reading))
        with track("Predicting") as update:
            for done in range(0, total, size):
                with collector_paused():
                    examples = self.encode_many(list(islice(items, size)))
                    outputs = self._infer(examples, update, done / total, len(examples) / total)
                tally += self.tally(*examples)
                yield examples, outputs
        self.report(tally, total)

    @torch.no_grad()
    def _infer(
        self, examples: Sequence[Example], update: Update, done: float, share: float
    ) -> list[Tensor]:
        """These examples are a `share` of the work, of which so much is `done` already."""
        self.eval()
        sizes = [example.size for example in examples]
        tokens, found = max(1, sum(sizes)), [torch.empty(0)] * len(examples)
        for batch in micro_batches(examples, inference_tokens(self.transformer.device)):
            if indices := [index for index in batch if sizes[index]]:
                outputs, _ = self.outputs([examples[index] for index in indices])
                moved = torch.cat(list(outputs)).cpu().double()  # at once, not one by one
                parts = moved.split([output.size(0) for output in outputs])
                for index, output in zip(indices, parts, strict=True):
                    found[index] = output
            release_cache(self.transformer.device)
            done += share * sum(sizes[index] for index in batch) / tokens
            update(min(done, 1), "")
        return found

    def tally(self, *examples: Example) -> Counter[str]:
        trees = [tree for example in examples for tree in example.trees]
        pieces = [piece for tree in trees for piece in (tree.trunk, *tree.branches)]
        unknown = self.backbone.tokenizer.count_unknown(np.concatenate(pieces)) if pieces else 0
        return Counter(shortened=sum(it.unread.shortened for it in examples), unknown=unknown)

    def report(self, tally: Counter[str], total: int) -> None:
        if count := tally["shortened"]:
            changed("texts_shortened", count, f"{count:,} of {total:,} {self.shortening}")
        if count := tally["unknown"]:
            changed(
                "unknown_characters",
                count,
                f"In {total:,} texts, {count:,} characters or words are not in the model's "
                "vocabulary, and are read as unknown.",
            )


def quoted(record: Record, *parts: str) -> dict[str, Any]:
    """Return a mistake's place and the opening of its text, or of each text of a pair."""
    shown = [
        part[:_CHARACTERS_SHOWN] + "..." if len(part) > _CHARACTERS_SHOWN else part
        for part in parts
    ]
    mistake = {"where": record.where, "text": " / ".join(shown)}
    return mistake | ({"parts": shown} if len(shown) > 1 else {})
