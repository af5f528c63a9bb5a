"""A linear head on an encoder's mean state, or on a decoder's last state after a prompt.

transformers' sequence classifiers can compute both, so these models can be exported.
Shapes: N sequences, W width, C outputs.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from foretell.data.text.records import Text, read_texts
from foretell.errors import InputError
from foretell.files.columns import Columns
from foretell.files.tables import Record, Source
from foretell.inference.windows import require_causal, window_size
from foretell.metrics.scores import Shares
from foretell.models.backbone import Backbone, Losses
from foretell.nn.batch import Tree
from foretell.nn.block import make_norm
from foretell.options import Long, Reading
from foretell.runs.schema import Fields
from foretell.tasks.labelling import Labelling, Prediction, Unread
from foretell.tasks.text.targets import Target, restore_target
from foretell.tokens.tokenizer import Ids
from foretell.training.objective import MISTAKES, Metrics

_USUAL_MAX_TOKENS = 512
_SETTINGS = Fields("prompt paired pair_order max_tokens long columns")


class EncodedText(NamedTuple):
    trees: list[Tree]  # its windows, in each order of a pair; their outputs are averaged
    item: Text
    unread: Unread = Unread()

    @property
    def size(self) -> int:
        return sum([len(tree.trunk) for tree in self.trees])

    @property
    def record(self) -> Record:
        return self.item.record


class Traced(NamedTuple):
    """What the model reads of a text or pair, and where each token came from."""

    trees: list[Tree]
    places: list[Ids]  # for each tree, each token's index among the texts' own; < 0 in the template
    spans: list[Ids]  # for each text, the characters [tokens, 2] that all of its tokens cover


class Head(nn.Module):
    def __init__(self, backbone: Backbone, target: Target) -> None:
        super().__init__()
        config, outputs = backbone.transformer.config, len(target.labels)
        unnormalised = backbone.depth < config.layers and config.norm_place == "pre"
        self.norm = make_norm(config) if unnormalised and not backbone.is_encoder else nn.Identity()
        self.weight = nn.Parameter(torch.zeros(outputs, config.width))
        # A decoder's head has no bias in transformers.
        self.bias = nn.Parameter(torch.zeros(outputs)) if backbone.is_encoder else None
        self.target = target

    def forward(self, states: Tensor) -> Tensor:
        with torch.autocast(states.device.type, enabled=False):  # bf16 has only three digits
            return functional.linear(self.norm(states), self.weight, self.bias)  # [N, C]


class TextModel(Labelling[Text, EncodedText]):
    head: Head

    def __init__(
        self,
        backbone: Backbone,
        target: Target,
        *,
        prompt: str = "",
        paired: bool | None = None,
        pair_order: str = "fixed",
        max_tokens: int | None = None,
        long: Long = "head-tail",
        columns: Columns | None = None,
    ) -> None:
        super().__init__(backbone, columns)
        config = backbone.transformer.config
        self.name, self.metric, self.head = target.task, target.metric, Head(backbone, target)
        self.prompt, self.paired, self.pair_order, self.long = prompt, paired, pair_order, long
        asked = max_tokens or min(config.context, _USUAL_MAX_TOKENS)
        self.window = self.max_tokens = window_size(config, asked, "--max-tokens")
        self.template = backbone.template
        if not backbone.is_encoder:
            ids = backbone.tokenizer.encode_or_end(_on_its_own_line(prompt))
            self.template = replace(self.template, end=ids.tolist())
        if self.template.room(asked, 2) < 2:
            raise InputError(
                f"The cue takes {len(self.template.end)} of the {asked} tokens, which leaves no "
                "room for text. Shorten --prompt, or raise --max-tokens."
            )
        self.shortening = (
            f"texts pass {asked} tokens, so they are shortened. --long windows reads them whole."
        )

    @classmethod
    def restore(cls, backbone: Backbone, stored: dict[str, Any]) -> "TextModel":
        own = {name: stored[name] for name in _SETTINGS.attributes}
        return cls(backbone, restore_target(stored), **_SETTINGS.keywords(own))

    def settings(self) -> dict[str, Any]:
        return self.target.settings() | _SETTINGS.store(self)

    @property
    def target(self) -> Target:
        return self.head.target

    @torch.no_grad()
    def start_from_words(self, words: Sequence[str]) -> None:
        """Make each class's score the model's own logit for its word, coming after the prompt."""
        require_causal(self.transformer.config)
        tokens = [self.backbone.tokenizer.encode(" " + word, continued=True) for word in words]
        matrix = self.eval().transformer.output_matrix
        # [C, W], in fp32 even where the matrix is frozen in half precision
        rows = torch.stack([matrix[torch.from_numpy(ids)].float().mean(dim=0) for ids in tokens])
        # Common words are likelier whatever the text says. So remove the direction that the prompt
        # gives with no text at all, after which no text favours no class.
        (state,), _ = self.backbone.pooled([self.template.join(np.empty(0, dtype=np.int64))])
        direction = functional.normalize(state, dim=0)
        rows -= rows.mean(dim=0)
        self.head.weight.copy_(rows - torch.outer(rows @ direction, direction))

    def read(self, source: Source, reading: Reading, *, labels: bool = False) -> Iterable[Text]:
        return read_texts(
            source,
            reading,
            labels=labels,
            paired=self.paired,
            remembered=self.columns,
            whole_text=True,
        )

    def encode_labelled(self, source: Source, reading: Reading) -> list[EncodedText]:
        rows = list(self.read(source, reading, labels=True))
        return self.encode(self.target.labelled(rows, source, reading))

    def encode_one(self, item: Text) -> EncodedText:
        return self.encode_many([item])[0]

    def encode_many(self, items: Sequence[Text]) -> list[EncodedText]:
        ids = iter(self.backbone.tokenizer.encode_many([it for item in items for it in item.parts]))
        return [self._encoded(item, [next(ids) for _ in item.parts]) for item in items]

    def _encoded(self, item: Text, parts: list[Ids]) -> EncodedText:
        if not any(item.parts):
            return EncodedText([], item)
        tokenizer = self.backbone.tokenizer
        is_long = sum(map(len, parts)) > self.template.room(self.max_tokens, len(parts))
        unread = Unread(is_long and self.long != "windows", any(map(tokenizer.knows_none, parts)))
        return EncodedText(self._fit(parts), item, unread)

    def trace(self, texts: Sequence[str]) -> Traced:
        encoded = [self.backbone.tokenizer.encode_with_spans(text) for text in texts]
        ends = np.cumsum([len(it.ids) for it in encoded])
        # Negative numbers stand in for the tokens, and go through the template as they do.
        marked = self._fit(np.split(-1 - np.arange(ends[-1]), ends[:-1]))
        trees = self._fit([it.ids for it in encoded])
        places = [-1 - it.trunk.astype(np.int64) for it in marked]
        return Traced(trees, places, [it.spans for it in encoded])

    def _fit(self, parts: Sequence[Ids]) -> list[Tree]:
        trees = self.template.fit(parts, self.max_tokens, self.long)
        if len(parts) == 2 and self.pair_order == "both":
            trees += self.template.fit(parts[::-1], self.max_tokens, self.long)
        return trees

    def outputs(self, examples: Sequence[EncodedText]) -> tuple[Sequence[Tensor], Losses]:
        states, losses = self.backbone.pooled([tree for it in examples for tree in it.trees])
        if len(outputs := self.head(states)) == len(examples):  # each has one sequence
            return outputs.unbind(), losses
        each = outputs.split([len(example.trees) for example in examples])
        return [sequences.mean(dim=0) for sequences in each], losses

    def joined(self, outputs: list[Tensor]) -> Tensor:
        return torch.stack(outputs).mean(dim=0)

    def loss(self, examples: Sequence[EncodedText], outputs: Sequence[Tensor]) -> Tensor:
        stacked, texts = _stacked(outputs, examples)
        return self.target.loss(stacked, self.target.wanted(texts).to(stacked.device))

    def totals(self, examples: Sequence[EncodedText]) -> dict[str, float]:
        return {"loss": len(examples), "lm_loss": sum(len(it.trees) for it in examples)}

    def validate(self, examples: Sequence[EncodedText], outputs: Sequence[Tensor]) -> Metrics:
        self.target.calibrate(*_stacked(outputs, examples))
        return super().validate(examples, outputs)

    def metrics(
        self, examples: Sequence[EncodedText], outputs: Sequence[Tensor], mistakes: int = MISTAKES
    ) -> Metrics:
        figures = self.target.metrics(*_stacked(outputs, examples), mistakes)
        return {"examples": len(examples), **figures}

    def shares(self, examples: Sequence[EncodedText], outputs: Sequence[Tensor]) -> Shares:
        return self.target.shares(*_stacked(outputs, examples))

    def merit(self, metrics: Metrics) -> tuple[float, ...]:
        return self.target.merit(metrics)

    def describe(self, item: Text, output: Tensor) -> Prediction:
        return next(self.describe_many([item], [output]))

    def describe_many(
        self, items: Sequence[Text], outputs: Sequence[Tensor]
    ) -> Iterator[Prediction]:
        # The output for a record with no text is empty, so it cannot be stacked with the others.
        for _, alike in groupby(zip(items, outputs, strict=True), lambda it: it[1].numel()):
            texts, rows = zip(*alike, strict=True)
            yield from self.target.describe(torch.stack(rows), texts, self.threshold)


def _stacked(
    outputs: Sequence[Tensor], examples: Sequence[EncodedText]
) -> tuple[Tensor, list[Text]]:
    return torch.stack(list(outputs)), [example.item for example in examples]


def _on_its_own_line(prompt: str) -> str:
    """A prompt that brings its own space stays on the text's line."""
    prompt = prompt.replace("\\n", "\n").rstrip()
    return "\n" + prompt if prompt[:1].strip() else prompt
