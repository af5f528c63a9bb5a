"""The codec of multiple choice. For a decoder, the context is a trunk and each option a branch.

An encoder reads each option as a pair with the context, since there the context sees the option.
Shapes: Q questions, M most options in one.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import zip_longest

import msgspec
import numpy as np

from foretell.data.choose.records import Question, labelled, read_questions
from foretell.errors import InputError
from foretell.files.tables import Source
from foretell.metrics.intervals import Values
from foretell.metrics.scores import Metrics, Ratio, abstention_metrics, with_interval, worst
from foretell.options import Reading
from foretell.predict.answers import AddedColumns, Answers, Missed, as_objects
from foretell.predict.arrays import Objects, log_softmax, softmax
from foretell.predict.codec import Codec, Outputs, Tokenised, quoted
from foretell.runs.schema import Json
from foretell.runs.settings import ChoiceSettings
from foretell.tokens.packed import Packed
from foretell.tokens.ragged import Ids
from foretell.tokens.template import Template
from foretell.tokens.tokenizer import Tokenizer
from foretell.tokens.tree import Tree

_GPT1_TOKENS = "<|start|>", "<|delimiter|>", "<|classify|>"
_BRANCH_TOKENS = 1024  # in one tree, whose attention is quadratic in its size


class ChoiceCodec(Codec[Question, Question]):
    task, metric = "choose", "accuracy"

    def __init__(
        self, tokenizer: Tokenizer, encoder_template: Template | None, settings: ChoiceSettings
    ) -> None:
        """GPT-1's readout adds its three tokens to the tokenizer, if that lacks them."""
        self.tokenizer, self._template, self.settings = tokenizer, encoder_template, settings
        self.columns, self.window = settings.columns, settings.window
        self.shortening = f"contexts lose their start, to fit in {self.window} tokens (--context)."
        self._start, self._delimiter, self._classify = [tokenizer.start], [], []
        if settings.readout == "gpt1":
            self._start, self._delimiter, self._classify = (
                [tokenizer.add_special(token)] for token in _GPT1_TOKENS
            )

    def stored(self) -> Json:
        return msgspec.to_builtins(self.settings)

    def read(self, source: Source, reading: Reading, *, labels: bool = False) -> Iterable[Question]:
        return read_questions(source, reading, labels=labels, remembered=self.columns)

    def labelled(self, source: Source, reading: Reading) -> list[Question]:
        return labelled(self.read(source, reading, labels=True))

    def inputs(self, items: Sequence[Question]) -> Sequence[Question]:
        return items

    def encode(self, inputs: Sequence[Question]) -> Tokenised[Question]:
        missed, trees = Missed(np.zeros(len(inputs), bool), np.zeros(len(inputs), bool)), []
        for row, question in enumerate(inputs):
            context, options = self._tokens(question)
            room = self._room_for_context(question, options)
            missed.shortened[row] = len(context) > room
            missed.unknown[row] = self.tokenizer.knows_none(np.concatenate([context, *options]))
            trees.append(self._trees(context[max(0, len(context) - room) :], options))
        return Tokenised(inputs, Packed.of(trees), missed)

    def _tokens(self, question: Question) -> tuple[Ids, list[Ids]]:
        as_written = question.context, question.choices
        context, choices = question.filled if self.settings.fills_blanks else as_written
        space = " " if context and not self._delimiter and not self._template else ""
        options = self.tokenizer.encode_continued([space + choice for choice in choices])
        return self.tokenizer.encode(context), options

    def _room_for_context(self, question: Question, options: Sequence[Ids]) -> int:
        """A long context is cut from its start, to leave room for the longest option."""
        added = len(self._start + self._delimiter + self._classify)
        room = self._template.room(self.window, 2) if self._template else self.window - added
        room -= max(map(len, options))
        if room < 0 or not all(map(len, options)):
            raise InputError(
                f"{question.record.where} has an option that is no tokens long, or does not "
                f"fit in {self.window}. Shorten it, or use a model with a longer context."
            )
        return room

    def _trees(self, context: Ids, options: Sequence[Ids]) -> list[Tree]:
        """A decoder has one, unless the options are very many."""
        if self._template:
            return [self._template.join(context, option) for option in options]
        trunk = np.array([*self._start, *context, *self._delimiter], dtype=np.int64)
        branches = tuple(np.array([*option, *self._classify], dtype=np.int64) for option in options)
        at_once = max(4, max(_BRANCH_TOKENS, len(trunk)) // max(map(len, branches)))
        return _regrouped(Tree(trunk, branches), at_once)

    def in_windows(self, packed: Packed) -> Packed:
        """A decoder's tree may be several windows long. Cut it to one and a half."""
        if packed.branches is None:
            return packed
        groups = []
        for tree in packed.trees():
            room = max(self.window - len(tree.trunk), self.window // 2)
            groups.append(_regrouped(tree, max(1, room // max(map(len, tree.branches)))))
        cut = Packed.of(groups)
        return replace(cut, owners=packed.owners[cut.owners])

    def decode(
        self, inputs: Sequence[Question], outputs: Outputs, threshold: float | None = None
    ) -> Answers:
        return ChoiceAnswers(inputs, _by_question(outputs), threshold or 0)

    def metrics(self, items: Sequence[Question], outputs: Outputs, mistakes: int) -> Metrics:
        scores, labels = _by_question(outputs), np.array([item.label for item in items])
        confidence, predicted = softmax(scores).max(axis=1), scores.argmax(axis=1)
        metrics = {
            "examples": len(items),
            "loss": -float(log_softmax(scores)[np.arange(len(items)), labels].mean()),
            **with_interval(self.ratio(items, outputs)),
            "chance_baseline": sum(1 / len(item.choices) for item in items) / len(items),
            **abstention_metrics(confidence, predicted == labels),
            "mistakes": [
                quoted(items[row].record, items[row].context)
                | {
                    "label": items[row].choices[labels[row]],
                    "predicted": items[row].choices[predicted[row]],
                    "confidence": float(confidence[row]),
                }
                for row in worst(confidence * (predicted != labels), mistakes)
            ],
        }
        if self.settings.readout == "likelihood":
            per_token = [
                output.ravel() / [len(option) for option in self._tokens(item)[1]]
                for item, output in zip(items, outputs, strict=True)
            ]
            normalised = self.ratio(items, per_token)._replace(metric="accuracy_normalised")
            metrics |= with_interval(normalised)
        return metrics

    def ratio(self, items: Sequence[Question], outputs: Outputs) -> Ratio:
        right = _by_question(outputs).argmax(axis=1) == [item.label for item in items]
        return Ratio("accuracy", right, np.ones(len(items)))


class ChoiceAnswers(Answers):
    def __init__(self, questions: Sequence[Question], scores: Values, threshold: float) -> None:
        self._questions, self._threshold = questions, threshold
        self.probabilities = softmax(scores)  # [Q, M], with 0 for an option that is not there

    @cached_property
    def labels(self) -> Objects:
        labels = as_objects(self.probabilities.argmax(axis=1).tolist())
        labels[self.probabilities.max(axis=1) < self._threshold] = None
        return labels

    def example(self, column: str) -> object:
        return 0 if column == "predicted_label" else super().example(column)

    def _own_probabilities(self) -> list[list[float]]:
        rows = zip(self._questions, self.probabilities.tolist(), strict=True)
        return [row[: len(question.choices)] for question, row in rows]

    def _result_fields(self, top_k: int | None) -> AddedColumns:
        return {"label": self.labels.tolist(), "probabilities": self._own_probabilities()}

    def _table_columns(self, top_k: int | None) -> AddedColumns:
        picks = zip(self._questions, self.labels, strict=True)
        by_option = zip_longest(*self._own_probabilities(), fillvalue=msgspec.UNSET)
        return {
            "predicted_label": self.labels.tolist(),
            # The user's labels may count from 1.
            "predicted_choice": [
                None if label is None else question.choices[label] for question, label in picks
            ],
            "confidence": self.probabilities.max(axis=1).tolist(),
            **{f"p_{option}": list(values) for option, values in enumerate(by_option)},
        }


def _regrouped(tree: Tree, at_once: int) -> list[Tree]:
    starts = range(0, len(tree.branches), at_once)
    return [Tree(tree.trunk, tree.branches[start : start + at_once]) for start in starts]


def _by_question(outputs: Outputs) -> Values:
    """Return scores [Q, M], in which an option that is not there can never win."""
    scores = np.full((len(outputs), max(map(len, outputs), default=1)), -np.inf)
    for row, output in zip(scores, outputs, strict=True):
        row[: len(output)] = output.ravel()
    return scores
