"""Multiple choice: the context is a trunk, computed once, and each option is a branch.

Shapes: T tokens, Q questions, O options over all questions, M most options in one, W width.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from foretell.data.questions import Columns, Question, read_questions
from foretell.data.tables import Source
from foretell.data.tokenizer import Tokenizer
from foretell.errors import InputError
from foretell.inference.windows import window_size
from foretell.nn.batch import Batch, Tree, pack
from foretell.nn.dropout import dropout
from foretell.nn.transformer import Transformer
from foretell.options import Reading
from foretell.progress import notify, track
from foretell.tasks.base import Metrics, Task, micro_batches
from foretell.tasks.metrics import wilson_interval
from foretell.tasks.next_token import auxiliary_loss, branch_log_probs, branch_rows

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


class Answer(NamedTuple):
    label: int
    probabilities: list[float]

    def as_columns(self, question: Question) -> dict[str, Any]:
        return {
            "predicted_label": self.label,
            "predicted_choice": question.choices[self.label],  # the user's labels may count from 1
            "confidence": max(self.probabilities),
            **{f"p_{index}": share for index, share in enumerate(self.probabilities)},
        }


class MultipleChoice(Task[EncodedQuestion]):
    name = "choose"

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
        super().__init__(transformer, tokenizer)
        self.readout, self.depth, self.columns = readout, depth, columns
        self.window = window_size(transformer.config, window)
        self.with_lm_loss = False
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

    def encode(self, questions: Sequence[Question]) -> list[EncodedQuestion]:
        """Cut a long context from its start, to leave room for the longest option."""
        encoded, cut, unknown = [], 0, 0
        for question in questions:
            context = self.tokenizer.encode(question.context)
            space = " " if question.context and not self._delimiter else ""
            options = [self.tokenizer.encode(space + it, continued=True) for it in question.choices]
            branches = tuple(np.array([*it, *self._classify], dtype=np.int64) for it in options)
            room = self.window - len(self._start + self._delimiter) - max(map(len, branches))
            if room < 0 or not all(map(len, options)):
                raise InputError(
                    f"{question.record.where} has an option that is no tokens long, or does not "
                    f"fit in {self.window}. Shorten it, or use a model with a longer context."
                )
            cut += len(context) > room
            unknown += sum(map(self.tokenizer.count_unknown, [context, *options]))
            kept = context[max(0, len(context) - room) :]
            trunk = np.array([*self._start, *kept, *self._delimiter], dtype=np.int64)
            encoded.append(EncodedQuestion(Tree(trunk, branches), question.label))
        if cut:
            notify(
                f"Cut the start of {cut:,} of {len(encoded):,} contexts, to {self.window} tokens."
            )
        if unknown:
            notify(f"{unknown:,} characters are not in the vocabulary, and are read as unknown.")
        return encoded

    def forward(self, examples: Sequence[EncodedQuestion]) -> dict[str, Tensor]:
        trees = [example.tree for example in examples]
        batch = pack(trees, device=self.transformer.device)
        hidden = self.transformer(batch, depth=self.depth)  # [T, W]
        scores = _by_question(self._option_scores(hidden, batch, trees).split(_counts(trees)))
        labels = torch.tensor([example.label for example in examples], device=scores.device)
        losses = {"loss": functional.cross_entropy(scores, labels, reduction="sum")}
        if self.with_lm_loss:
            losses["lm_loss"] = auxiliary_loss(hidden, self.transformer.output_matrix, batch, trees)
        return losses

    def totals(self, examples: Sequence[EncodedQuestion]) -> dict[str, float]:
        return {"loss": len(examples), "lm_loss": sum(len(it.tree.branches) for it in examples)}

    def _option_scores(self, hidden: Tensor, batch: Batch, trees: Sequence[Tree]) -> Tensor:
        """Return one score for each option [O]."""
        if self.readout == "likelihood":
            return branch_log_probs(hidden, self.transformer.output_matrix, batch, trees)
        rows, owners = branch_rows(batch, trees)
        lengths = owners.bincount()  # [O]
        lasts = lengths.cumsum(0) - 1
        if self.readout == "gpt1":
            features = hidden[rows[lasts]]  # [O, W]
        else:
            states = functional.layer_norm(hidden[rows], hidden.shape[1:])
            sums = states.new_zeros(len(lengths), states.size(1)).index_add(0, owners, states)
            features = torch.cat([sums / lengths[:, None], states[lasts]], dim=1)  # [O, 2 W]
        if self.training and self.transformer.dropout:  # a question's options share one mask
            masks = dropout(
                features.new_ones(len(trees), features.size(1)), self.transformer.dropout
            )
            features = features * masks.repeat_interleave(lengths.new_tensor(_counts(trees)), dim=0)
        return self.head(features)[:, 0]

    @torch.no_grad()
    def scores(self, examples: Sequence[EncodedQuestion]) -> list[Tensor]:
        """Return the scores of each question's options, in input order."""
        self.eval()
        found: dict[int, Tensor] = {}
        with track("Answering") as update:
            for indices in micro_batches(examples, 1024):
                trees = [examples[index].tree for index in indices]
                batch = pack(trees, device=self.transformer.device)
                scores = self._option_scores(
                    self.transformer(batch, depth=self.depth), batch, trees
                )
                found.update(zip(indices, scores.cpu().double().split(_counts(trees)), strict=True))
                update(len(found) / len(examples), "")
        return [found[index] for index in range(len(examples))]

    def measure(self, examples: Sequence[EncodedQuestion]) -> Metrics:
        scores = _by_question(self.scores(examples))  # [Q, M]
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

    def evaluate(self, source: Source, reading: Reading) -> Metrics:
        questions = read_questions(source, reading, labels=True, remembered=self.columns)
        return self.measure(self.encode(labelled(questions)))

    def predict(self, source: Source, reading: Reading) -> list[tuple[Question, Answer]]:
        questions = read_questions(source, reading, labels=False, remembered=self.columns)
        return [
            (question, Answer(int(scores.argmax()), scores.softmax(0).tolist()))
            for question, scores in zip(questions, self.scores(self.encode(questions)), strict=True)
        ]


def labelled(questions: Sequence[Question]) -> list[Question]:
    skipped = [question for question in questions if question.label is None]
    if skipped:
        notify(
            f"Leaving out {len(skipped):,} unlabelled questions, from {skipped[0].record.where} on."
        )
    return [question for question in questions if question.label is not None]


def _counts(trees: Sequence[Tree]) -> list[int]:
    return [len(tree.branches) for tree in trees]


def _by_question(scores: Sequence[Tensor]) -> Tensor:
    """Return scores [Q, M], in which an option that is not there can never win."""
    return pad_sequence(list(scores), batch_first=True, padding_value=-torch.inf)
