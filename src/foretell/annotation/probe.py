"""Ridge regression on the frozen states. It predicts labels, and scores its uncertainty.

Shapes: N texts, U units of them (texts or words), W width, C outputs.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from foretell.annotation.encoder import words_read
from foretell.annotation.rows import NO_CLASS, Row
from foretell.data.tag.entities import best_tags, spans_of
from foretell.data.tag.levels import outermost
from foretell.data.tag.words import Span, tags_for
from foretell.metrics.intervals import Values
from foretell.tasks.ridge import least_error

States = Mapping[str, Tensor]  # [U, W] by text
Penalties = dict[int, float]  # by the number of units, rounded up

_FEW, _ENOUGH_FOR_PENALTY, _MAX_UNITS = 64, 1500, 25_000
_TEXTS_AT_ONCE = 256
_INVERSE_TEMPERATURE = 10  # turns a word's scores into log-probabilities
_OUTSIDE_PENALTY = 0.3  # ridge shrinks towards the commonest tag, and so would miss entities


class Probe(ABC):
    metric: str
    outputs: list[str]

    def _fit(self, states: Tensor, wanted: Tensor, penalties: Penalties) -> None:
        """Choosing the penalty costs more than the fit, so it is redone as the units double."""
        states, wanted = states[-_MAX_UNITS:].to(torch.float32, copy=True), wanted[-_MAX_UNITS:]
        sample = slice(_ENOUGH_FOR_PENALTY)
        count = len(states[sample])
        size = count if count < _FEW else 2 ** count.bit_length()
        if size not in penalties:
            penalties[size] = least_error(states[sample], wanted[sample], len(states)).penalty
        mean, deviation = states.mean(dim=0), states.std(dim=0, correction=0) + 1e-4
        features = states.sub_(mean).div_(deviation)  # in place, since a tagger's are large
        average, penalty = wanted.mean(dim=0), penalties[size]
        if len(features) < features.size(1):  # the same weights, from the smaller system
            kernel = features @ features.T + penalty * torch.eye(len(features))
            weight = features.T @ torch.linalg.solve(kernel, wanted - average)
        else:
            gram = features.T @ features + penalty * torch.eye(features.size(1))
            weight = torch.linalg.solve(gram, features.T @ (wanted - average))
        self._weight = weight / deviation[:, None]  # [W, C]
        self._bias = average - mean @ self._weight

    def scores(self, states: Tensor) -> Tensor:
        return states.float() @ self._weight + self._bias  # [U, C]

    def uncertainty(self, texts: Sequence[str], states: States) -> Tensor:
        """Return a score from 0 to 1 for each text [N]."""
        found = []
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            chunk = [states[text] for text in texts[start : start + _TEXTS_AT_ONCE]]
            found.append(self._uncertainty(self.scores(torch.cat(chunk)), list(map(len, chunk))))
        return torch.cat(found)

    @abstractmethod
    def _uncertainty(self, scores: Tensor, sizes: list[int]) -> Tensor: ...

    @abstractmethod
    def ratio(self, rows: Sequence[Row], states: States) -> tuple[Values, Values]:
        """Return each row's numerator and denominator of the metric."""


class ClassProbe(Probe):
    metric = "accuracy"

    def __init__(
        self, rows: Sequence[Row], names: Mapping[str, str], states: States, penalties: Penalties
    ) -> None:
        """`names` has a text that stands for each class, which is learned as one more row."""
        texts = [*names.values(), *(row.text for row in rows)]
        answers = [*([name] for name in names), *(row.names or [NO_CLASS] for row in rows)]
        self.outputs = sorted({name for answer in answers for name in answer})
        self._several = any(len(answer) > 1 for answer in answers)
        columns = {name: index for index, name in enumerate(self.outputs)}
        wanted = np.zeros((len(texts), len(columns)), np.float32)
        for index, answer in enumerate(answers):
            wanted[index, [columns[name] for name in answer]] = 1
        self._fit(torch.cat([states[text] for text in texts]), torch.from_numpy(wanted), penalties)

    def ranked(self, states: Tensor) -> list[str]:
        return [
            self.outputs[index]
            for index in self.scores(states)[0].argsort(descending=True).tolist()
        ]

    def _uncertainty(self, scores: Tensor, sizes: list[int]) -> Tensor:
        if self._several or len(self.outputs) < 2:  # two likely classes may both be right
            return (1 - (2 * scores - 1).abs().amin(dim=1)).clamp(min=0)
        return 1 - _margins(scores)

    def ratio(self, rows: Sequence[Row], states: States) -> tuple[Values, Values]:
        scores = self.scores(torch.cat([states[row.text] for row in rows]))
        given = (scores == scores.amax(dim=1, keepdim=True)) | ((scores > 0.5) & self._several)
        right = [
            {self.outputs[index] for index in own.nonzero()[0]} == set(row.names or [NO_CLASS])
            for row, own in zip(rows, given.numpy(), strict=True)
        ]
        return np.array(right, float), np.ones(len(rows))


class EntityProbe(Probe):
    metric = "entity F1"

    def __init__(self, rows: Sequence[Row], states: States, penalties: Penalties) -> None:
        types = sorted({name for row in rows for name in row.names})
        self.outputs = ["O", *(f"{role}-{name}" for role in "BI" for name in types)]
        columns = {tag: index for index, tag in enumerate(self.outputs)}
        rows = [row for row in rows if words_read(row.text)]
        tagged = (tags_for(outermost(row.spans), words_read(row.text)) for row in rows)
        tags = [columns[tag] for row_tags in tagged for tag in row_tags]
        wanted = torch.eye(len(columns))[tags]
        self._fit(torch.cat([states[row.text] for row in rows]), wanted, penalties)
        self._bias[0] -= _OUTSIDE_PENALTY

    def entities(self, text: str, states: Tensor) -> list[Span]:
        log_probs = (self.scores(states) * _INVERSE_TEMPERATURE).log_softmax(dim=1).numpy()
        tags = [self.outputs[index] for index in best_tags(self.outputs, log_probs)]
        return [Span(*span) for span in spans_of(tags, words_read(text) or [(0, 0)])]

    def _uncertainty(self, scores: Tensor, sizes: list[int]) -> Tensor:
        """The least sure word decides."""
        return 1 - torch.segment_reduce(_margins(scores), "min", lengths=torch.tensor(sizes))

    def ratio(self, rows: Sequence[Row], states: States) -> tuple[Values, Values]:
        pairs = [(set(row.spans), set(self.entities(row.text, states[row.text]))) for row in rows]
        counts = [(2 * len(true & found), len(true) + len(found)) for true, found in pairs]
        parts, wholes = np.array(counts, float).T
        return parts, wholes


def _margins(scores: Tensor) -> Tensor:
    best, second = scores.topk(2).values.T
    return (best - second).clamp(max=1)
