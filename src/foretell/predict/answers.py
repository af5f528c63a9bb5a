"""A model's answers for a chunk of rows. They are arrays, and become dicts only when asked.

Shapes: N rows, C classes.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from foretell.metrics.intervals import Values
from foretell.metrics.scores import Flags
from foretell.predict.arrays import Objects, sigmoid, softmax
from foretell.predict.gate import Gate
from foretell.predict.results import Entity, WordEffect
from foretell.tokens.ragged import Ids

AddedColumns = dict[str, list[Any]]  # a value for every row, or UNSET where a row lacks it


_EXAMPLES = {  # of the columns that hold no plain number
    "predicted_label": "",
    "predicted_labels": [""],
    "predicted_choice": "",
    "predicted_entities": [Entity(start=0, end=0, text="", label="", confidence=0.0)],
    "words": [WordEffect(text="", start=0, end=0, effect=0.0)],
}


class Missed(NamedTuple):
    """What the model did not read of each row. A row's answer carries whichever is true."""

    shortened: Flags  # [N]
    unknown: Flags  # [N] none of its words is in the vocabulary


FLAGS = (*Missed._fields, "passed_on")  # a row has each only where it is true


class Answers(ABC):
    missed: Missed | None = None
    passed_on: Flags | None = None  # in a cascade, the rows that students left to the last stage
    words: list[Any] | None = None  # with --explain, each row's words and their effects

    @property
    @abstractmethod
    def labels(self) -> NDArray[Any]:
        """Each row's answer [N]."""

    @abstractmethod
    def _result_fields(self, top_k: int | None) -> AddedColumns: ...

    @abstractmethod
    def _table_columns(self, top_k: int | None) -> AddedColumns: ...

    def results(self, top_k: int | None = None) -> list[dict[str, Any]]:
        """Return a dict for each row, as `results.py` types them."""
        fields = self._result_fields(top_k) | self._explanation()
        results = [
            dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)
        ]
        for name, flags in self._flags().items():
            for row in np.flatnonzero(flags):
                results[row][name] = True
        return results

    def columns(self, top_k: int | None = None) -> AddedColumns:
        """Return the columns that go beside the user's own in a file."""
        flags = {
            name: [flag or UNSET for flag in flags.tolist()]
            for name, flags in self._flags().items()
        }
        return self._table_columns(top_k) | flags | self._explanation()

    def example(self, column: str) -> Any:
        """Return a value of this column's type, for a typed file in which no row shows it."""
        return _EXAMPLES.get(column, "" if re.fullmatch(r"top\d+_label", column) else 0.0)

    def _explanation(self) -> AddedColumns:
        return {} if self.words is None else {"words": self.words}

    def _flags(self) -> dict[str, Flags]:
        named = {} if self.missed is None else self.missed._asdict()
        named["passed_on"] = self.passed_on
        return {name: flags for name, flags in named.items() if flags is not None and flags.any()}


class ClassAnswers(Answers):
    """A row with no text has NaN for its logits, and no probabilities in its result."""

    def __init__(self, names: Sequence[str], logits: Values, is_empty: Flags) -> None:
        self._names, self._logits = np.array(names, dtype=object), logits  # [C], [N, C]
        self._is_empty = is_empty  # [N]

    @property
    @abstractmethod
    def probabilities(self) -> Values:
        """Each class's probability [N, C]."""

    @cached_property
    def _best(self) -> Ids:
        return self._logits.argmax(axis=1)  # [N]

    def _listed(self, values: NDArray[Any]) -> list[Any]:
        """Return values [N] as a list, with None for the rows with no text."""
        if self._is_empty.any():
            values = np.where(self._is_empty, np.array(None), values)
        return values.tolist()

    def _likeliest(self, top_k: int) -> tuple[Objects, Values]:
        """Return the names and the probabilities [N, K] of each row's likeliest classes."""
        if top_k == 1:
            order = self._best[:, None]
        else:
            order = np.argsort(-self._logits, axis=1, kind="stable")[:, :top_k]
        return self._names[order], np.take_along_axis(self.probabilities, order, axis=1)

    def _probability_dicts(self, top_k: int | None) -> list[dict[str, float]]:
        if top_k:
            names, values = (array.tolist() for array in self._likeliest(top_k))
        else:
            values = self.probabilities.tolist()
            names = [self._names.tolist()] * len(values)
        found = list(map(dict, map(zip, names, values)))
        for row in np.flatnonzero(self._is_empty):
            found[row] = {}
        return found

    def _probability_columns(self, top_k: int | None) -> AddedColumns:
        if not top_k:
            by_class = zip(self._names, self.probabilities.T, strict=True)
            return {f"p_{name}": self._listed(values) for name, values in by_class}
        (names, values), columns = self._likeliest(top_k), {}
        for rank in range(names.shape[1]):
            columns[f"top{rank + 1}_label"] = self._listed(names[:, rank])
            columns[f"top{rank + 1}_probability"] = self._listed(values[:, rank])
        return columns


class OneClassAnswers(ClassAnswers):
    def __init__(
        self,
        names: Sequence[str],
        logits: Values,
        is_empty: Flags,
        gate: Gate | None,
        threshold: float | None,
    ) -> None:
        """No label is given below the `threshold` on its probability, or else below the gate's."""
        super().__init__(names, logits, is_empty)
        self._gate, self._threshold = (gate if threshold is None else None), threshold

    @cached_property
    def probabilities(self) -> Values:
        return softmax(self._logits)

    @property
    def _confidence(self) -> Values:
        return self.probabilities[np.arange(len(self._best)), self._best]  # [N]

    @cached_property
    def _scores(self) -> Values:
        """What the threshold is on [N]."""
        return self._gate.scores(self._logits) if self._gate else self._confidence

    @cached_property
    def labels(self) -> Objects:
        labels = self._names[self._best]
        if threshold := (self._gate.threshold if self._gate else self._threshold):
            labels[self._scores < threshold] = None
        labels[self._is_empty] = None
        return labels

    def _score_column(self) -> AddedColumns:
        return {"score": self._listed(self._scores)} if self._gate else {}

    def _result_fields(self, top_k: int | None) -> AddedColumns:
        probabilities = self._probability_dicts(top_k)
        return {
            "label": self.labels.tolist(),
            **self._score_column(),
            "probabilities": probabilities,
        }

    def _table_columns(self, top_k: int | None) -> AddedColumns:
        return {
            "predicted_label": self.labels.tolist(),
            "confidence": self._listed(self._confidence),
            **self._score_column(),
            **self._probability_columns(top_k),
        }


class LabelSetAnswers(ClassAnswers):
    def __init__(
        self, names: Sequence[str], logits: Values, is_empty: Flags, threshold: float
    ) -> None:
        super().__init__(names, logits, is_empty)
        self._threshold = threshold

    @cached_property
    def probabilities(self) -> Values:
        return sigmoid(self._logits)

    @cached_property
    def labels(self) -> Objects:
        names, chosen = self._names.tolist(), (self.probabilities >= self._threshold).tolist()
        return as_objects([list(compress(names, row)) for row in chosen])

    def _result_fields(self, top_k: int | None) -> AddedColumns:
        return {"labels": self.labels.tolist(), "probabilities": self._probability_dicts(top_k)}

    def _table_columns(self, top_k: int | None) -> AddedColumns:
        return {"predicted_labels": self.labels.tolist(), **self._probability_columns(top_k)}


class ValueAnswers(Answers):
    def __init__(self, values: Values) -> None:
        self._values = values  # [N], with NaN for a row with no text

    @property
    def labels(self) -> Values:
        return self._values

    def _result_fields(self, top_k: int | None) -> AddedColumns:
        return {"value": np.where(np.isnan(self._values), np.array(None), self._values).tolist()}

    def _table_columns(self, top_k: int | None) -> AddedColumns:
        return {"predicted_value": self._result_fields(top_k)["value"]}


def as_objects(values: Sequence[Any]) -> Objects:
    """Return an array [N] of these values, even if they are lists of one length."""
    return np.fromiter(values, object, len(values))
