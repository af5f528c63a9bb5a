"""Multiple choice: the context is a trunk, computed once, and each option is a branch.

Shapes: Q questions, O options over all questions, M most options in one, W width.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from foretell.errors import InputError
from foretell.files.columns import Columns
from foretell.files.tables import Source
from foretell.inference.continuations import score_branches
from foretell.inference.windows import window_size
from foretell.nn.batch import Tree
from foretell.nn.dropout import dropout
from foretell.nn.transformer import Transformer
from foretell.options import Reading
from foretell.tasks.choose.records import Question, labelled, read_questions
from foretell.tasks.labelling import Labelling, Losses, Prediction
from foretell.tasks.metrics import wilson_interval
from foretell.tokens.tokenizer import Tokenizer
from foretell.training.objective import Metrics

# How an option gets its score:
#   likelihood  its log-probability after the context; there is no head
#   pooled      a linear head on the mean of its hidden states, and on the last of them
#   gpt1        a linear head on a classify token after it, with start and delimiter tokens
Readout = Literal["likelihood", "pooled", "gpt1"]

_GPT1_TOKENS = "<|start|>", "<|delimiter|>", "<|classify|>"


class EncodedQuestion(NamedTuple):
    tree: Tree
    label: int | None

    @property
    def size(self) -> int:
        return self.tree.size


class MultipleChoice(Labelling[Question, EncodedQuestion]):
    name = "choose"
    too_long = "Cut the start of {count} of {total} contexts, to {task.window} tokens."

    def __init__(
        self,
        transformer: Transformer,
        tokenizer: Tokenizer,
        *,
        readout: Readout,
        depth: int | None = None,
        window: int | None = None,
        columns: Columns | None = None,
    ) -> None:
        super().__init__(transformer, tokenizer, depth, columns)
        self.readout = readout
        self.window = window_size(transformer.config, window)
        self._start, self._delimiter, self._classify = [tokenizer.start], [], []
        if readout == "gpt1":
            self._start, self._delimiter, self._classify = (
                [tokenizer.add_special(token)] for token in _GPT1_TOKENS
            )
            transformer.grow_vocabulary(len(tokenizer))
            self.head = nn.Linear(transformer.config.width, 1, bias=False)
            nn.init.normal_(self.head.weight, std=0.02)
        elif readout == "pooled":
            self.head = nn.Linear(2 * transformer.config.width, 1, bias=False)
            nn.init.zeros_(self.head.weight)

    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("readout", "depth", "window", "columns")}

    def read(self, source: Source, reading: Reading, *, labels: bool = False) -> Iterable[Question]:
        return read_questions(source, reading, labels=labels, remembered=self.columns)

    def encode_labelled(self, source: Source, reading: Reading) -> list[EncodedQuestion]:
        return self.encode(labelled(self.read(source, reading, labels=True)))

    def encode_one(self, item: Question) -> EncodedQuestion:
        """Cut a long context from its start, to leave room for the longest option."""
        context = self._tokens(item.context)
        space = " " if item.context and not self._delimiter else ""
        options = [self._tokens(space + choice, continued=True) for choice in item.choices]
        branches = tuple(np.array([*it, *self._classify], dtype=np.int64) for it in options)
        room = self.window - len(self._start + self._delimiter) - max(map(len, branches))
        if room < 0 or not all(map(len, options)):
            raise InputError(
                f"{item.record.where} has an option that is no tokens long, or does not "
                f"fit in {self.window}. Shorten it, or use a model with a longer context."
            )
        self._tally["long"] += len(context) > room
        kept = context[max(0, len(context) - room) :]
        trunk = np.array([*self._start, *kept, *self._delimiter], dtype=np.int64)
        return EncodedQuestion(Tree(trunk, branches), item.label)

    def outputs(self, examples: Sequence[EncodedQuestion]) -> tuple[Sequence[Tensor], Losses]:
        """Return the scores of each question's options."""
        trees = [example.tree for example in examples]
        if self.readout == "likelihood":
            return score_branches(self.transformer, trees)[0].split(_counts(trees)), {}
        read = self._pooled if self.readout == "pooled" else self._last
        features, losses = read(trees)
        if self.training and self.transformer.dropout:  # a question's options share one mask
            ones = features.new_ones(len(trees), features.size(1))
            masks = dropout(ones, self.transformer.dropout)
            features = features * masks[np.arange(len(trees)).repeat(_counts(trees))]
        return self.head(features)[:, 0].split(_counts(trees)), losses

    def _last(self, trees: Sequence[Tree]) -> tuple[Tensor, Losses]:
        """Return the last state of each option [O, W]."""
        rows = [len(it.trunk) - 1 + np.cumsum([len(each) for each in it.branches]) for it in trees]
        return self._states(trees, rows)

    def _pooled(self, trees: Sequence[Tree]) -> tuple[Tensor, Losses]:
        """Return the mean and the last of each option's normalised states [O, 2 W]."""
        states, losses = self._states(trees, [np.arange(len(it.trunk), it.size) for it in trees])
        states = functional.layer_norm(states, states.shape[1:])
        options = states.split([len(branch) for tree in trees for branch in tree.branches])
        return torch.stack([torch.cat([it.mean(dim=0), it[-1]]) for it in options]), losses

    def loss(self, examples: Sequence[EncodedQuestion], outputs: Sequence[Tensor]) -> Tensor:
        labels = torch.tensor([example.label for example in examples], device=outputs[0].device)
        return functional.cross_entropy(_by_question(outputs), labels, reduction="sum")

    def totals(self, examples: Sequence[EncodedQuestion]) -> dict[str, float]:
        return {"loss": len(examples), "lm_loss": sum(len(it.tree.branches) for it in examples)}

    def metrics(self, examples: Sequence[EncodedQuestion], outputs: Sequence[Tensor]) -> Metrics:
        scores = _by_question(outputs)  # [Q, M]
        labels = torch.tensor([example.label for example in examples])
        right = int((scores.argmax(dim=1) == labels).sum())
        metrics = {
            "examples": len(examples),
            "loss": float(functional.cross_entropy(scores, labels)),
            "accuracy": right / len(examples),
            "accuracy_interval": wilson_interval(right, len(examples)),
        }
        if self.readout == "likelihood":
            lengths = [torch.tensor([len(it) for it in each.tree.branches]) for each in examples]
            per_token = scores / pad_sequence(lengths, batch_first=True, padding_value=1)
            metrics["accuracy_normalised"] = float((per_token.argmax(1) == labels).double().mean())
        return metrics

    def merit(self, metrics: Metrics) -> tuple[float, ...]:
        return metrics["accuracy"], -metrics["loss"]

    def describe(self, item: Question, output: Tensor) -> Prediction:
        label, shares = int(output.argmax()), output.softmax(dim=0).tolist()
        columns = {
            "predicted_label": label,
            "predicted_choice": item.choices[label],  # the user's labels may count from 1
            "confidence": max(shares),
            **{f"p_{index}": share for index, share in enumerate(shares)},
        }
        return Prediction(item.record.cells, {"label": label, "probabilities": shares}, columns)


def _counts(trees: Sequence[Tree]) -> list[int]:
    return [len(tree.branches) for tree in trees]


def _by_question(scores: Sequence[Tensor]) -> Tensor:
    """Return scores [Q, M], in which an option that is not there can never win."""
    return pad_sequence(list(scores), batch_first=True, padding_value=-torch.inf)
