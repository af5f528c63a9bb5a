"""Models that answer in turn: a student keeps the rows that it is sure of, and passes on the rest.

Any other model is a cascade of one stage. Shapes: N rows, U rows of logits, C outputs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Generic, NamedTuple

import numpy as np

from foretell.metrics.intervals import Values
from foretell.metrics.scores import Flags, Metrics
from foretell.predict.answers import Answers, Missed
from foretell.predict.codec import Codec, Input, Outputs, Tokenised
from foretell.predict.engine import Engine
from foretell.predict.labels import MultiLabel
from foretell.predict.tagging import TagCodec
from foretell.predict.text import TextCodec
from foretell.progress import notify, warn
from foretell.runs.settings import CascadeSettings
from foretell.tokens.ragged import Ids, Ragged, ranges

_MIN_CHANGE, _STANDARD_ERRORS = 0.05, 3  # a change in the fraction passed on must exceed both


class Stage(NamedTuple):
    codec: Codec[Any, Any]
    engine: Engine
    least_margin: float = -math.inf  # below it, a row goes to the next stage


class Routing(Generic[Input]):
    """Some rows on their way through the stages. The caller runs each engine, as it likes:

    while not routing.is_done:
        routing.settle(logits_of(routing.stage.engine, routing.tokenised.packed))
    """

    def __init__(self, stages: Sequence[Stage], inputs: Sequence[Input]) -> None:
        self._stages, self.inputs, self.is_done = stages, inputs, False
        self.place = 0  # of the stage whose turn it is
        self.first = self.tokenised = stages[0].codec.encode(inputs)
        self.answered_by = np.zeros(len(inputs), np.int64)  # [N] the place of each row's stage
        self._waiting: Ids = np.arange(len(inputs))
        self._missed = self.first.missed

    @property
    def stage(self) -> Stage:
        return self._stages[self.place]

    def settle(self, logits: Values) -> None:
        """Take this stage's logits [U, C], and tokenise the rows that it doubts for the next."""
        codec, _, least_margin = self.stage
        outputs = codec.outputs(self.tokenised, logits)
        self._keep(outputs)
        if self.place + 1 < len(self._stages):
            self._waiting = self._waiting[margins(codec, self.tokenised, outputs) < least_margin]
        self.is_done = self.place + 1 == len(self._stages) or not len(self._waiting)
        if not self.is_done:
            self.place += 1
            self.answered_by[self._waiting] = self.place
            self.tokenised = self.stage.codec.encode([self.inputs[row] for row in self._waiting])

    @property
    def passed_on(self) -> Flags:
        """Whether students left each row to the last stage [N]."""
        return self.answered_by == max(1, len(self._stages) - 1)

    def answers(self, threshold: float | None = None) -> Answers:
        answers = self._stages[-1].codec.decode(self.inputs, self.outputs, threshold)
        answers.missed = self._missed
        if len(self._stages) > 1:
            answers.passed_on = self.passed_on
        return answers

    def _keep(self, outputs: Any) -> None:
        """Store them as the last stage would give them, since its codec decodes all."""
        own, last = self.stage.codec, self._stages[-1].codec
        if own is not last and isinstance(own, TextCodec) and isinstance(last, TextCodec):
            outputs = own.label_type.logits(outputs) * float(last.label_type.temperature)
        if not self.place:
            self.outputs: Any = outputs
            return
        rows = self._waiting
        if isinstance(outputs, Ragged):
            self.outputs.values[ranges(self.outputs.starts[rows], outputs.sizes)] = outputs.values
        else:
            self.outputs[rows] = outputs
        self._missed = Missed(*(flags.copy() for flags in self._missed))
        for flags, own_flags in zip(self._missed, self.tokenised.missed, strict=True):
            flags[rows] = own_flags


def margins(codec: Codec[Any, Any], tokenised: Tokenised[Any], outputs: Outputs) -> Values:
    """Return how far each row's answer is from changing [N], in calibrated log-odds.

    An answer of many parts, as several labels or tags are, is about as sure as its least sure part.
    """
    found, has_text = np.full(len(outputs), np.inf), _has_text(tokenised)
    if not has_text.any():
        return found
    if isinstance(codec, TextCodec):
        kind = codec.label_type
        logits = kind.logits(np.asarray(outputs)[has_text])
        if isinstance(kind, MultiLabel):
            odds = float(kind.threshold) / (1 - float(kind.threshold))
            found[has_text] = -np.logaddexp.reduce(-np.abs(logits - math.log(odds)), axis=1)
        else:
            found[has_text] = _lead(logits)
    elif isinstance(codec, TagCodec) and (spans := codec.decoder.spans):
        found[has_text] = list(map(spans.margin, compress(outputs, has_text)))
    else:
        assert isinstance(outputs, Ragged)
        found[has_text] = -np.logaddexp.reduceat(-_lead(outputs.values), outputs.starts[has_text])
    # A student that knows no word of a text has no ground to be sure.
    return np.where(tokenised.missed.unknown, -np.inf, found)


def _lead(logits: Values) -> Values:
    """Return how far the highest of each row's logits [U, C] is above the second [U]."""
    ranked = np.partition(logits, -2, axis=1)
    return ranked[:, -1] - ranked[:, -2]


def _has_text(tokenised: Tokenised[Any]) -> Flags:
    return np.bincount(tokenised.packed.owners, minlength=len(tokenised.inputs)) > 0


@dataclass
class PassedOn:
    """Counts the texts that reach the last stage, since a rise or a fall shows other traffic."""

    settings: CascadeSettings
    texts: int = 0
    count: int = 0

    def add(self, routing: Routing[Any]) -> None:
        if self.settings.margins:
            self.texts += int(_has_text(routing.first).sum())
            self.count += int(routing.passed_on.sum())

    def as_result(self) -> Metrics:
        result: Metrics = {}
        if self.texts:
            result["passed_on"] = self.count / self.texts
            result["expected_passed_on"] = self.settings.passed_on
        if self.settings.agreement is not None:
            result["promised_agreement"] = self.settings.agreement
        return result

    def report(self) -> None:
        if not self.texts:
            return
        fraction, expected = self.count / self.texts, self.settings.passed_on
        message = (
            f"The cascade passed on {self.count:,} of {self.texts:,} texts ({fraction:.1%}), "
            f"where {expected:.1%} was expected."
        )
        # The expected fraction was measured too, and has an error of its own.
        variance = max(expected * (1 - expected), 1 / self.texts)
        error = math.sqrt(variance * (1 / self.texts + 1 / self.settings.texts))
        if abs(fraction - expected) > max(_MIN_CHANGE, _STANDARD_ERRORS * error):
            warn(
                f"{message} These texts are unlike those that it was made for, so its agreement "
                "with the teacher may be lower. Distill the teacher again, on texts like these."
            )
        else:
            notify(message)
