"""Multiple choice. For a decoder, the context is a trunk, computed once, and each option a branch.

An encoder reads each option as a pair with the context, since there the context sees the option.
Shapes: Q questions, O options over all questions, M most options in one, W width.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from foretell.data.choose.records import Question, labelled, read_questions
from foretell.errors import InputError
from foretell.files.columns import Columns
from foretell.files.tables import Record, Source
from foretell.inference.continuations import score_branches
from foretell.inference.windows import require_causal, window_size
from foretell.metrics.scores import Shares, abstention_metrics, with_interval, worst
from foretell.models.backbone import Backbone, Losses
from foretell.nn.batch import Tree
from foretell.nn.dropout import dropout
from foretell.options import Reading
from foretell.tasks.labelling import Labelling, Prediction, Unread, quoted
from foretell.training.objective import MISTAKES, Metrics

# How an option gets its score:
#   likelihood  its log-probability after the context; there is no head
#   pooled      a linear head on the mean of its hidden states, and on the last of them
#   gpt1        a linear head on a classify token after it, with start and delimiter tokens
#   paired      a linear head on an encoder's mean state, over the context and the option
Readout = Literal["likelihood", "pooled", "gpt1", "paired"]

_GPT1_TOKENS = "<|start|>", "<|delimiter|>", "<|classify|>"
_BRANCH_TOKENS = 1024  # in one tree, whose attention is quadratic in its size


class EncodedQuestion(NamedTuple):
    trees: list[Tree]  # a decoder has one, unless the options are very many
    item: Question
    unread: Unread = Unread()

    @property
    def label(self) -> int | None:
        return self.item.label

    @property
    def record(self) -> Record:
        return self.item.record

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
        super().__init__(backbone, columns)
        tokenizer, config = backbone.tokenizer, backbone.transformer.config
        if readout != "paired":
            require_causal(config)
        self.readout, self.window = readout, window_size(config, window)
        self.fills_blanks = fills_blanks
        self.shortening = f"contexts lose their start, to fit in {self.window} tokens (--context)."
        self._start, self._delimiter, self._classify = [tokenizer.start], [], []
        if readout == "gpt1":
            self._start, self._delimiter, self._classify = (
                [tokenizer.add_special(token)] for token in _GPT1_TOKENS
            )
            backbone.transformer.grow_vocabulary(len(tokenizer))
        if readout != "likelihood":
            self.head = nn.Linear(config.width * (2 if readout == "pooled" else 1), 1, bias=False)
            nn.init.normal_(self.head.weight, std=0.02 if readout == "gpt1" else 0)

    @classmethod
    def restore(cls, backbone: Backbone, stored: dict[str, Any]) -> "MultipleChoice":
        readout, window, columns = stored["readout"], stored["window"], stored["columns"]
        fills = stored["fills_blanks"]
        return cls(backbone, readout=readout, window=window, columns=columns, fills_blanks=fills)

    def settings(self) -> dict[str, Any]:
        return {it: getattr(self, it) for it in ("readout", "window", "columns", "fills_blanks")}

    def read(self, source: Source, reading: Reading, *, labels: bool = False) -> Iterable[Question]:
        return read_questions(source, reading, labels=labels, remembered=self.columns)

    def encode_labelled(self, source: Source, reading: Reading) -> list[EncodedQuestion]:
        return self.encode(labelled(self.read(source, reading, labels=True)))

    def encode_one(self, item: Question) -> EncodedQuestion:
        """Cut a long context from its start, to leave room for the longest option."""
        before, choices = item.filled if self.fills_blanks else (item.context, item.choices)
        context, template = self.backbone.tokenizer.encode(before), self.backbone.encoder_template
        space = " " if before and not self._delimiter and not template else ""
        options = [
            self.backbone.tokenizer.encode(space + choice, continued=True) for choice in choices
        ]
        added = len(self._start + self._delimiter + self._classify)
        room = template.room(self.window, 2) if template else self.window - added
        room -= max(map(len, options))
        if room < 0 or not all(map(len, options)):
            raise InputError(
                f"{item.record.where} has an option that is no tokens long, or does not "
                f"fit in {self.window}. Shorten it, or use a model with a longer context."
            )
        unknown = self.backbone.tokenizer.knows_none(np.concatenate([context, *options]))
        unread = Unread(len(context) > room, unknown)
        kept = context[max(0, len(context) - room) :]
        if template:
            return EncodedQuestion(
                [template.join(kept, option) for option in options], item, unread
            )
        trunk = np.array([*self._start, *kept, *self._delimiter], dtype=np.int64)
        branches = [np.array([*it, *self._classify], dtype=np.int64) for it in options]
        at_once = max(4, max(_BRANCH_TOKENS, len(trunk)) // max(map(len, branches)))
        groups = (tuple(branches[at : at + at_once]) for at in range(0, len(branches), at_once))
        return EncodedQuestion([Tree(trunk, group) for group in groups], item, unread)

    def outputs(self, examples: Sequence[EncodedQuestion]) -> tuple[Sequence[Tensor], Losses]:
        """Return the scores of each question's options."""
        trees = [tree for example in examples for tree in example.trees]
        counts = [example.options for example in examples]
        if self.readout == "likelihood":
            passes = (trees[part] for part in self.backbone.passes(trees))
            scores = torch.cat([score_branches(self.transformer, it)[0] for it in passes])
            return scores.split(counts), {}
        read = {"pooled": self._pooled, "gpt1": self._last, "paired": self.backbone.pooled}
        features, losses = read[self.readout](trees)
        if self.training and self.transformer.dropout:  # a question's options share one mask
            masks = dropout(
                features.new_ones(len(counts), features.size(1)), self.transformer.dropout
            )
            features = features * masks[np.arange(len(counts)).repeat(counts)]
        return self.head(features)[:, 0].split(counts), losses

    def windows(self, example: EncodedQuestion) -> list[EncodedQuestion]:
        """A decoder's tree may be several windows long. Cut it to one and a half."""
        trees = []
        for tree in example.trees:
            room = max(self.window - len(tree.trunk), self.window // 2)
            step = max(1, room // max(map(len, tree.branches), default=1))
            starts = range(0, len(tree.branches) or 1, step)
            trees += [replace(tree, branches=tree.branches[at : at + step]) for at in starts]
        return super().windows(example._replace(trees=trees))

    def _last(self, trees: Sequence[Tree]) -> tuple[Tensor, Losses]:
        """Return the last state of each option [O, W]."""
        rows = [len(it.trunk) - 1 + np.cumsum([len(each) for each in it.branches]) for it in trees]
        return self.backbone.states(trees, rows)

    def _pooled(self, trees: Sequence[Tree]) -> tuple[Tensor, Losses]:
        """Return the mean and the last of each option's normalised states [O, 2 W]."""
        rows = [np.arange(len(tree.trunk), tree.size) for tree in trees]
        states, losses = self.backbone.states(trees, rows)
        options = self.backbone.normalised(states).split(_lengths(trees))
        return torch.stack([torch.cat([it.mean(dim=0), it[-1]]) for it in options]), losses

    def loss(self, examples: Sequence[EncodedQuestion], outputs: Sequence[Tensor]) -> Tensor:
        labels = torch.tensor([example.label for example in examples], device=outputs[0].device)
        return functional.cross_entropy(_by_question(outputs), labels, reduction="sum")

    def totals(self, examples: Sequence[EncodedQuestion]) -> dict[str, float]:
        return {"loss": len(examples), "lm_loss": sum(it.options for it in examples)}

    def metrics(
        self,
        examples: Sequence[EncodedQuestion],
        outputs: Sequence[Tensor],
        mistakes: int = MISTAKES,
    ) -> Metrics:
        scores = _by_question(outputs)  # [Q, M]
        labels = torch.tensor([example.label for example in examples])
        confidence, predicted = scores.softmax(dim=1).amax(dim=1), scores.argmax(dim=1)
        metrics = {
            "examples": len(examples),
            "loss": float(functional.cross_entropy(scores, labels)),
            **with_interval(self.shares(examples, outputs)),
            "chance_baseline": sum(1 / it.options for it in examples) / len(examples),
            **abstention_metrics(confidence, predicted == labels),
            "mistakes": [
                quoted(examples[at].record, examples[at].item.context)
                | {
                    "label": examples[at].item.choices[labels[at]],
                    "predicted": examples[at].item.choices[predicted[at]],
                    "confidence": float(confidence[at]),
                }
                for at in worst(confidence * (predicted != labels), mistakes)
            ],
        }
        if self.readout == "likelihood":
            lengths = [torch.tensor(_lengths(example.trees)) for example in examples]
            per_token = scores / pad_sequence(lengths, batch_first=True, padding_value=1)
            right = per_token.argmax(dim=1) == labels
            metrics |= with_interval(Shares("accuracy_normalised", right, torch.ones(len(right))))
        return metrics

    def shares(self, examples: Sequence[EncodedQuestion], outputs: Sequence[Tensor]) -> Shares:
        labels = torch.tensor([example.label for example in examples])
        right = _by_question(outputs).argmax(dim=1) == labels
        return Shares("accuracy", right, torch.ones(len(examples)))

    def describe(self, item: Question, output: Tensor) -> Prediction:
        shares = output.softmax(dim=0).tolist()
        label = None if max(shares) < (self.threshold or 0) else int(output.argmax())
        columns = {
            "predicted_label": label,
            # The user's labels may count from 1.
            "predicted_choice": None if label is None else item.choices[label],
            "confidence": max(shares),
            **{f"p_{index}": share for index, share in enumerate(shares)},
        }
        return Prediction(item.record.cells, {"label": label, "probabilities": shares}, columns)


def _lengths(trees: Sequence[Tree]) -> list[int]:
    return [len(branch) for tree in trees for branch in tree.branches]


def _by_question(scores: Sequence[Tensor]) -> Tensor:
    """Return scores [Q, M], in which an option that is not there can never win."""
    return pad_sequence(list(scores), batch_first=True, padding_value=-torch.inf)
