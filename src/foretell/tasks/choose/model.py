"""The heads that score a question's options. A decoder computes their context once.

Shapes: Q questions, O options over all questions, M most options in one, W width.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from foretell.data.choose.records import Question
from foretell.files.columns import Columns
from foretell.inference.continuations import score_branches
from foretell.inference.windows import require_causal, window_size
from foretell.models.backbone import Backbone, Losses
from foretell.nn.dropout import dropout
from foretell.predict.choice import ChoiceCodec
from foretell.runs.schema import Json
from foretell.runs.settings import ChoiceSettings, Readout
from foretell.tasks.labelling import Labelling
from foretell.tokens.packed import Packed
from foretell.tokens.tree import Tree


class EncodedQuestion(NamedTuple):
    trees: list[Tree]  # a decoder has one, unless the options are very many
    item: Question

    @property
    def label(self) -> int | None:
        return self.item.label

    @property
    def size(self) -> int:
        return sum(tree.size for tree in self.trees)

    @property
    def options(self) -> int:
        return sum(len(tree.branches) or 1 for tree in self.trees)


class MultipleChoice(Labelling[Question, EncodedQuestion]):
    name, metric = "choose", "accuracy"

    def __init__(
        self,
        backbone: Backbone,
        *,
        readout: Readout,
        window: int | None = None,
        columns: Columns | None = None,
        fills_blanks: bool = True,
    ) -> None:
        super().__init__(backbone)
        tokenizer, config = backbone.tokenizer, backbone.transformer.config
        if readout != "paired":
            require_causal(config)
        self.readout, window = readout, window_size(config, window)
        settings = ChoiceSettings(
            readout=readout, window=window, columns=columns, fills_blanks=fills_blanks
        )
        self._codec = ChoiceCodec(tokenizer, backbone.encoder_template, settings)
        if readout == "gpt1":
            backbone.transformer.grow_vocabulary(len(tokenizer))
        if readout != "likelihood":
            self.head = nn.Linear(config.width * (2 if readout == "pooled" else 1), 1, bias=False)
            nn.init.normal_(self.head.weight, std=0.02 if readout == "gpt1" else 0)

    @classmethod
    def restore(cls, backbone: Backbone, stored: Json) -> "MultipleChoice":
        return cls(backbone, **msgspec.structs.asdict(msgspec.convert(stored, ChoiceSettings)))

    @property
    def codec(self) -> ChoiceCodec:
        return self._codec

    def examples(self, items: Sequence[Question], packed: Packed) -> list[EncodedQuestion]:
        return list(map(EncodedQuestion, packed.by_owner(packed.trees(), len(items)), items))

    def logits(self, packed: Packed) -> Tensor:
        trees = packed.trees()
        if self.readout == "likelihood":
            return self._likelihoods(trees)[:, None]
        return self.head(self._features(trees)[0])

    def outputs(self, examples: Sequence[EncodedQuestion]) -> tuple[Sequence[Tensor], Losses]:
        """Return the scores of each question's options."""
        trees = [tree for example in examples for tree in example.trees]
        counts = [example.options for example in examples]
        if self.readout == "likelihood":
            return self._likelihoods(trees).split(counts), {}
        features, losses = self._features(trees)
        if self.training and self.transformer.dropout:  # a question's options share one mask
            masks = dropout(
                features.new_ones(len(counts), features.size(1)), self.transformer.dropout
            )
            features = features * masks[np.arange(len(counts)).repeat(counts)]
        return self.head(features)[:, 0].split(counts), losses

    def _likelihoods(self, trees: Sequence[Tree]) -> Tensor:
        """Return each option's log-probability after its context [O]."""
        passes = (trees[part] for part in self.backbone.passes(trees))
        return torch.cat([score_branches(self.transformer, group)[0] for group in passes])

    def _features(self, trees: Sequence[Tree]) -> tuple[Tensor, Losses]:
        read = {"pooled": self._pooled, "gpt1": self._last, "paired": self.backbone.pooled}
        return read[self.readout](trees)

    def _last(self, trees: Sequence[Tree]) -> tuple[Tensor, Losses]:
        """Return the last state of each option [O, W]."""
        rows = [len(tree.trunk) - 1 + np.cumsum(_lengths([tree])) for tree in trees]
        return self.backbone.states(trees, rows)

    def _pooled(self, trees: Sequence[Tree]) -> tuple[Tensor, Losses]:
        """Return the mean and the last of each option's normalised states [O, 2 W]."""
        rows = [np.arange(len(tree.trunk), tree.size) for tree in trees]
        states, losses = self.backbone.states(trees, rows)
        options = self.backbone.normalised(states).split(_lengths(trees))
        features = [torch.cat([option.mean(dim=0), option[-1]]) for option in options]
        return torch.stack(features), losses

    def loss(self, examples: Sequence[EncodedQuestion], outputs: Sequence[Tensor]) -> Tensor:
        labels = torch.tensor([example.label for example in examples], device=outputs[0].device)
        return functional.cross_entropy(_by_question(outputs), labels, reduction="sum")

    def totals(self, examples: Sequence[EncodedQuestion]) -> dict[str, float]:
        return {"loss": len(examples), "lm_loss": sum(example.options for example in examples)}


def _lengths(trees: Sequence[Tree]) -> list[int]:
    return [len(branch) for tree in trees for branch in tree.branches]


def _by_question(scores: Sequence[Tensor]) -> Tensor:
    """Return scores [Q, M], in which an option that is not there can never win."""
    return pad_sequence(list(scores), batch_first=True, padding_value=-torch.inf)
