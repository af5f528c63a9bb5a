"""Tagging: a label for each character or word.

An encoder reads a word's first token. A decoder reads its last, which alone has seen all of it.
Shapes: U units, W width, C classes.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from foretell.errors import InputError
from foretell.files.columns import Columns
from foretell.files.tables import Source, name_of
from foretell.inference.windows import window_size
from foretell.models.backbone import Backbone, Losses
from foretell.nn.batch import Tree
from foretell.options import Reading
from foretell.runs.schema import Fields
from foretell.tasks.classes import Classes
from foretell.tasks.labelling import Labelling, Prediction
from foretell.tasks.metrics import class_metrics
from foretell.tasks.tag.entities import entity_metrics, is_bio
from foretell.tasks.tag.records import Per, Tagged, read_sequences
from foretell.tokens.tokenizer import Ids
from foretell.training.objective import Metrics

_SETTINGS = Fields("labels per look_ahead window columns")


class EncodedSequence(NamedTuple):
    trees: list[Tree]  # its windows
    rows: list[Ids]  # for each window, the rows that the head reads, unit by unit
    targets: list[int]

    @property
    def size(self) -> int:
        return sum(tree.size for tree in self.trees)


class Tagging(Labelling[Tagged, EncodedSequence]):
    name = "tag"

    def __init__(
        self,
        backbone: Backbone,
        *,
        labels: list[str],
        per: Per,
        look_ahead: bool = False,
        window: int | None = None,
        columns: Columns | None = None,
    ) -> None:
        """With `look_ahead`, the head also reads the next unit, unseen by a causal model."""
        super().__init__(backbone, columns)
        config = backbone.transformer.config
        self.labels, self.per, self.look_ahead = labels, per, look_ahead
        self.window = window_size(config, window)
        if self.window < 3:
            raise InputError("--context must be at least 3 for tag.")
        self.too_long = (
            f"{{count}} of {{total}} sequences pass {self.window} tokens, and are read in windows."
        )
        self.metric = "entity_f1" if is_bio(labels) else "accuracy"
        self._classes, self._template = Classes(labels), backbone.template
        head = nn.Linear((1 + look_ahead) * config.width, len(labels))
        for weight in head.parameters():
            nn.init.zeros_(weight)
        self.head = head

    @classmethod
    def restore(cls, backbone: Backbone, stored: dict[str, Any]) -> "Tagging":
        return cls(backbone, **_SETTINGS.keywords(stored))

    def settings(self) -> dict[str, Any]:
        return _SETTINGS.store(self)

    def read(self, source: Source, reading: Reading, *, labels: bool = False) -> Iterable[Tagged]:
        return read_sequences(source, reading, labels=labels, per=self.per, remembered=self.columns)

    def encode_labelled(self, source: Source, reading: Reading) -> list[EncodedSequence]:
        return self.encode(filled(self.read(source, reading, labels=True), source))

    def encode_one(self, item: Tagged) -> EncodedSequence:
        trees, rows = [], []
        for units in self._windows(item.units):
            if self.look_ahead:
                units.append(np.array([self.backbone.tokenizer.end]))
            trees.append(self._template.join(np.concatenate(units)))
            bounds = np.cumsum([len(self._template.start), *map(len, units)])
            read = bounds[:-1] if self.backbone.is_encoder else bounds[1:] - 1
            rows.append(np.column_stack([read[:-1], read[1:]]).ravel() if self.look_ahead else read)
        self._tally["long"] += len(trees) > 1
        targets = [self._classes.index(label, item.record.where) for label in item.labels]
        return EncodedSequence(trees, rows, targets)

    def _windows(self, units: Sequence[str]) -> Iterator[list[Ids]]:
        """Yield the tokens of as many whole units as fit. Each unit is tokenised on its own."""
        room = self._template.room(self.window) - self.look_ahead
        held: list[Ids] = []
        used = 0
        for unit in units:
            ids = self._tokens(" " + unit if self.per == "word" else unit, continued=True)[:room]
            ids = ids if len(ids) else np.array([self.backbone.tokenizer.end])  # it must have a row
            if used + len(ids) > room:
                yield held
                held, used = [], 0
            held.append(ids)
            used += len(ids)
        if held:
            yield held

    def outputs(self, examples: Sequence[EncodedSequence]) -> tuple[Sequence[Tensor], Losses]:
        trees = [tree for example in examples for tree in example.trees]
        states, losses = self.backbone.states(trees, [rows for it in examples for rows in it.rows])
        reads = 1 + self.look_ahead
        if not (self.backbone.is_encoder and self.transformer.config.norm_place == "post"):
            states = self.backbone.normalised(states)
        logits = self.head(states.unflatten(0, (-1, reads)).flatten(1))  # [U, C]
        return logits.split([sum(map(len, it.rows)) // reads for it in examples]), losses

    def loss(self, examples: Sequence[EncodedSequence], outputs: Sequence[Tensor]) -> Tensor:
        logits = torch.cat(list(outputs))
        wanted = torch.tensor([index for it in examples for index in it.targets])
        return functional.cross_entropy(logits, wanted.to(logits.device), reduction="sum")

    def totals(self, examples: Sequence[EncodedSequence]) -> dict[str, float]:
        return {
            "loss": sum(len(example.targets) for example in examples),
            "lm_loss": sum(len(example.trees) for example in examples),
        }

    def metrics(self, examples: Sequence[EncodedSequence], outputs: Sequence[Tensor]) -> Metrics:
        wanted = [example.targets for example in examples]
        predicted = [logits.argmax(dim=1).tolist() for logits in outputs]
        flat = ([index for row in rows for index in row] for rows in (wanted, predicted))
        return {
            "examples": len(examples),
            "loss": float(self.loss(examples, outputs)) / self.totals(examples)["loss"],
            **(entity_metrics(self.labels, wanted, predicted) if is_bio(self.labels) else {}),
            **class_metrics(self.labels, *flat),
        }

    def describe(self, item: Tagged, output: Tensor) -> Prediction:
        labels = [self.labels[at] for at in output.argmax(dim=1).tolist()] if item.units else []
        as_text = self.per == "character" and all(len(label) == 1 for label in self.labels)
        column = "".join(labels) if as_text else labels
        result = {"tokens": item.units, "labels": labels}
        return Prediction(item.record.cells, result, {"predicted_labels": column})


def filled(sequences: Iterable[Tagged], source: Source) -> list[Tagged]:
    if kept := [sequence for sequence in sequences if sequence.units]:
        return kept
    raise InputError(f"{name_of(source)} has nothing to tag: every text is empty.")
