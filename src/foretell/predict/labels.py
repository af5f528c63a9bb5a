"""What a text can be labelled with. Each type owns its parsing, its metrics and its answers.

Shapes: N texts, C outputs.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, ClassVar, Literal, SupportsFloat, TypeVar

import msgspec
import numpy as np

from foretell.checks import refuse
from foretell.data.classes import Classes, renamed
from foretell.data.text.label_sets import label_sets
from foretell.data.text.numbers import read_numbers
from foretell.data.text.records import Text, usable
from foretell.errors import InputError
from foretell.files.tables import Source
from foretell.metrics.intervals import Values
from foretell.metrics.scores import (
    MISTAKES,
    Flags,
    Metrics,
    Ratio,
    abstention_metrics,
    class_metrics,
    correlations,
    detection_metrics,
    error_metrics,
    label_set_metrics,
    micro_f1,
    reliability,
    with_interval,
    worst,
)
from foretell.options import Reading
from foretell.predict.answers import Answers, LabelSetAnswers, OneClassAnswers, ValueAnswers
from foretell.predict.arrays import log_softmax, sigmoid, softmax
from foretell.predict.codec import quoted
from foretell.predict.detections import Detections
from foretell.predict.gate import Gate
from foretell.runs.schema import Json
from foretell.tokens.ragged import Ids

NO_CLASS = -1  # the target of a row that has the --none-label

Restored = TypeVar("Restored")


class ClassSettings(msgspec.Struct):
    labels: list[str]
    calibration: Gate | None = None


class MultiLabelSettings(msgspec.Struct):
    labels: list[str]
    label_separator: str | None
    calibration: Gate | None = None


class NumberSettings(msgspec.Struct):
    mean: float
    deviation: float
    decimal: Literal["point", "comma"] | None = None


class LabelType(ABC):
    task: ClassVar[str]
    metric: ClassVar[str]
    problem_type: ClassVar[str]  # as transformers names it
    FITTED: ClassVar[tuple[str, ...]] = ("temperature",)  # the numbers that training sets
    gate: Gate | None = None  # no part of `settings`, so a model that is trained further has none

    def __init__(self, labels: list[str]) -> None:
        self.labels = labels  # one for each output
        self.temperature: SupportsFloat = 1.0

    def settings(self) -> Json:
        return {"labels": self.labels}

    def labelled(self, rows: list[Text], source: Source, reading: Reading) -> list[Text]:
        """Return the rows that can be scored, each with its target."""
        several, classes = isinstance(self, MultiLabel), self.task == "classify"
        return self.with_targets(usable(rows, reading, source, several, classes=classes), reading)

    def with_targets(self, texts: Sequence[Text], reading: Reading) -> list[Text]:
        targets = self.parse(texts, reading)
        return [replace(text, target=target) for text, target in zip(texts, targets, strict=True)]

    @abstractmethod
    def parse(self, texts: Sequence[Text], reading: Reading) -> Sequence[Any]:
        """Return what each text's label stands for."""

    @abstractmethod
    def scores(self, outputs: Values) -> Values:
        """Return outputs [..., C] as probabilities, or in the user's units."""

    @abstractmethod
    def metrics(self, outputs: Values, texts: Sequence[Text], mistakes: int = MISTAKES) -> Metrics:
        """Return the metrics, with at most so many of the worst mistakes."""

    @abstractmethod
    def ratio(self, outputs: Values, texts: Sequence[Text]) -> Ratio: ...

    @abstractmethod
    def answers(self, outputs: Values, is_empty: Flags, threshold: float | None) -> Answers:
        """No label is given below the `threshold`, which overrides a stored one."""

    def use_threshold(self, threshold: float) -> None:
        """Measure as if `answers` were given it."""
        self.gate = Gate(threshold)

    def logits(self, outputs: Values) -> Values:
        return outputs / float(self.temperature)

    def scale_and_shift(self) -> tuple[float, float]:
        """Return what turns the head's outputs into calibrated logits, or the user's units."""
        return 1 / float(self.temperature), 0.0


class ClassLabel(LabelType):
    task, metric, problem_type = "classify", "accuracy", "single_label_classification"
    reading = Reading()  # of the rows that were last parsed

    def __init__(self, labels: list[str], gate: Gate | None = None) -> None:
        super().__init__(labels)
        self.gate = gate

    def parse(self, texts: Sequence[Text], reading: Reading) -> list[int]:
        refuse(
            reading,
            ["multi_label", "label_separator"],
            "needs a model that was trained with it. Train one",
        )
        self.reading = reading
        names, targets = zip(*self._targets().items(), strict=True)
        advice = " If it means no class, eval and calibrate take it as --none-label."
        classes = Classes(names, exact=reading.label_kind == "text", advice=advice)
        return [
            targets[classes.index(renamed(reading, text.label), text.record.where)]
            for text in texts
        ]

    def _targets(self) -> dict[str, int]:
        """Return the target for each name. Classes that are renamed alike share one."""
        targets = {renamed(self.reading, name): index for index, name in enumerate(self.labels)}
        if self.reading.none_label is not None:
            targets[self.reading.none_label] = NO_CLASS
        return targets

    def _classes(self) -> Ids:
        """Return the target that each output stands for [C]."""
        targets = self._targets()
        return np.array([targets[renamed(self.reading, name)] for name in self.labels])

    def likeliest(self, outputs: Values) -> Ids:
        return self._classes()[outputs.argmax(axis=1)]  # [N]

    def classes_of(self, texts: Sequence[Text]) -> Ids:
        return np.array([text.target for text in texts], np.int64)  # [N]

    def _answered(self, outputs: Values) -> Flags:
        gate = self.gate or Gate(0)
        is_sure = ~(gate.scores(self.logits(outputs)) < gate.threshold)
        return is_sure & (self.likeliest(outputs) != NO_CLASS)  # [N]

    def _predicted(self, outputs: Values) -> Ids:
        """Giving no label counts as a prediction only where rows can be in no class."""
        if self.reading.none_label is None:
            return self.likeliest(outputs)
        return np.where(self._answered(outputs), self.likeliest(outputs), NO_CLASS)

    def scores(self, outputs: Values) -> Values:
        return softmax(self.logits(outputs))

    def metrics(self, outputs: Values, texts: Sequence[Text], mistakes: int = MISTAKES) -> Metrics:
        wanted, predicted = self.classes_of(texts), self._predicted(outputs)
        confidence, answered = self.scores(outputs).max(axis=1), self._answered(outputs)
        right, is_wanted = self.likeliest(outputs) == wanted, self._classes() == wanted[:, None]
        log_probs = np.where(is_wanted, log_softmax(self.logits(outputs)), -np.inf)  # [N, C]
        losses = -np.logaddexp.reduce(log_probs[is_wanted.any(axis=1)], axis=1)
        names = [
            *(renamed(self.reading, name) for name in self.labels),
            self.reading.none_label or "",
        ]
        badness = (confidence + answered) * (predicted != wanted)  # those that go out come first
        return {
            "loss": float(losses.mean()) if len(losses) else None,
            **class_metrics(names, wanted.tolist(), predicted.tolist()),
            **(answer_metrics(self.gate, answered, right, wanted) if self.gate else {}),
            **self._stored_calibration(),
            **abstention_metrics(confidence, right),
            "temperature": float(self.temperature),
            "mistakes": [
                mistake
                | {
                    "label": names[wanted[index]],
                    "predicted": names[predicted[index]],
                    "confidence": float(confidence[index]),
                }
                | ({"answered": bool(answered[index])} if self.gate else {})
                for index, mistake in _worst(badness, texts, mistakes)
            ],
        }

    def _stored_calibration(self) -> Metrics:
        """A threshold that was only given for this call has no target."""
        if self.gate is None or self.gate.target is None:
            return {}
        stored = {
            "target": self.gate.target,
            "score": "fitted" if self.gate.weights else "probability",
            "none_label": self.reading.none_label,
        }
        return {"calibration": stored}

    def ratio(self, outputs: Values, texts: Sequence[Text]) -> Ratio:
        right = self._predicted(outputs) == self.classes_of(texts)
        return Ratio("accuracy", right, np.ones(len(texts)))

    def answers(self, outputs: Values, is_empty: Flags, threshold: float | None) -> Answers:
        return OneClassAnswers(self.labels, self.logits(outputs), is_empty, self.gate, threshold)


class MultiLabel(LabelType):
    """Each label is a yes or no of its own. All share one temperature and one threshold."""

    task, metric, problem_type = "classify", "micro_f1", "multi_label_classification"
    FITTED = "temperature", "threshold"

    def __init__(
        self, labels: list[str], separator: str | None = None, gate: Gate | None = None
    ) -> None:
        super().__init__(labels)
        self.separator, self.gate = separator, gate
        self.threshold: SupportsFloat = 0.5  # for the best F1. A gate's takes its place.

    def settings(self) -> Json:
        return {"labels": self.labels, "multi_label": True, "label_separator": self.separator}

    def parse(self, texts: Sequence[Text], reading: Reading) -> list[tuple[int, ...]]:
        if unfilled := [text for text in texts if is_unfilled(text)]:
            raise InputError(
                f"{unfilled[0].record.where} has not been labelled ({len(unfilled):,} of "
                f"{len(texts):,} rows have not). Fill it in, or leave such rows out with "
                "--skip-unlabelled. If no label applies, write [], or 0 in each label's column."
            )
        reading = replace(reading, label_separator=reading.label_separator or self.separator)
        names = [renamed(reading, name) for name in self.labels]
        refuse(reading, ["none_label"], "needs a model that gives one label. Give such a model")
        if len(set(names)) < len(names):
            raise InputError("--rename cannot join two of several labels. Give each its own name.")
        classes = Classes(names, exact=reading.label_kind == "text")
        sets = label_sets(texts, reading, self.labels + names)
        targets = []
        for text, labels in zip(texts, sets, strict=True):
            indices = {classes.index(renamed(reading, name), text.record.where) for name in labels}
            targets.append(tuple(sorted(indices)))
        return targets

    def sets_of(self, texts: Sequence[Text]) -> Flags:
        wanted = np.zeros((len(texts), len(self.labels)), bool)
        for row, text in zip(wanted, texts, strict=True):
            row[list(text.target)] = True
        return wanted

    @property
    def threshold_in_use(self) -> float:
        return self.gate.threshold if self.gate else float(self.threshold)

    def detections(self, outputs: Values, texts: Sequence[Text], least: float) -> Detections:
        """Return each label that a text is given with at `least` this probability."""
        probabilities, wanted = self.scores(outputs), self.sets_of(texts)
        given = np.nonzero(probabilities >= least)
        return Detections(
            "labels", probabilities[given], wanted[given], given[0], wanted.sum(axis=1), least
        )

    def scores(self, outputs: Values) -> Values:
        return sigmoid(self.logits(outputs))

    def metrics(self, outputs: Values, texts: Sequence[Text], mistakes: int = MISTAKES) -> Metrics:
        probabilities, wanted, gate = self.scores(outputs), self.sets_of(texts), self.gate
        predicted = probabilities >= self.threshold_in_use
        badness = (np.abs(probabilities - wanted) * (predicted != wanted)).sum(axis=1)
        losses = np.logaddexp(0, self.logits(outputs) * np.where(wanted, -1, 1))  # [N, C]
        return {
            "loss": float(losses.sum()) / len(texts),
            **label_set_metrics(self.labels, wanted, predicted),
            **detection_metrics(probabilities.flatten(), wanted.flatten(), int(wanted.sum())),
            "temperature": float(self.temperature),
            "threshold": self.threshold_in_use,
            **(self.detections(outputs, texts, gate.threshold).metrics(gate) if gate else {}),
            "mistakes": [
                mistake
                | {
                    "label": ", ".join(self._named(wanted[index])) or "none",
                    "predicted": ", ".join(self._named(predicted[index])) or "none",
                    "missed": self._named(wanted[index] & ~predicted[index]),
                    "extra": self._named(predicted[index] & ~wanted[index]),
                }
                for index, mistake in _worst(badness, texts, mistakes)
            ],
        }

    def ratio(self, outputs: Values, texts: Sequence[Text]) -> Ratio:
        return micro_f1(self.sets_of(texts), self.scores(outputs) >= self.threshold_in_use)

    def answers(self, outputs: Values, is_empty: Flags, threshold: float | None) -> Answers:
        least = self.threshold_in_use if threshold is None else threshold
        return LabelSetAnswers(self.labels, self.logits(outputs), is_empty, least)

    def _named(self, chosen: Flags) -> list[str]:
        return list(compress(self.labels, chosen.tolist()))


class NumericLabel(LabelType):
    """The model learns it in standard deviations from the mean."""

    task, metric, problem_type = "regress", "pearson", "regression"

    def __init__(
        self, mean: float, deviation: float, decimal: Literal["point", "comma"] | None = None
    ) -> None:
        super().__init__(["value"])
        self.mean, self.deviation, self.decimal = mean, deviation, decimal

    def settings(self) -> Json:
        return {"mean": self.mean, "deviation": self.deviation, "decimal": self.decimal}

    def parse(self, texts: Sequence[Text], reading: Reading) -> list[float]:
        return read_numbers(texts, reading, self.decimal)

    def scores(self, outputs: Values) -> Values:
        return self.mean + self.deviation * outputs

    def metrics(self, outputs: Values, texts: Sequence[Text], mistakes: int = MISTAKES) -> Metrics:
        predicted = self.scores(outputs)[:, 0]
        wanted = np.array([text.target for text in texts])
        errors = np.abs(predicted - wanted)
        return {
            "loss": float(np.square(errors / self.deviation).mean()),
            **correlations(wanted, predicted),
            **error_metrics(errors),
            # No constant answer has a lower mean absolute error than the median.
            "median_baseline": float(np.abs(wanted - np.median(wanted)).mean()),
            "reliability": reliability(predicted, wanted, predicted.min(), predicted.max()),
            "mistakes": [
                mistake | {"label": float(wanted[index]), "predicted": float(predicted[index])}
                for index, mistake in _worst(errors, texts, mistakes)
            ],
        }

    def ratio(self, outputs: Values, texts: Sequence[Text]) -> Ratio:
        errors = self.scores(outputs)[:, 0] - np.array([text.target for text in texts])
        return Ratio("mae", np.abs(errors), np.ones(len(texts)))

    def scale_and_shift(self) -> tuple[float, float]:
        return self.deviation, self.mean

    def answers(self, outputs: Values, is_empty: Flags, threshold: float | None) -> Answers:
        return ValueAnswers(self.scores(outputs)[:, 0])


def restore_label_type(
    stored: Json,
    one_class: Callable[..., Restored],
    several: Callable[..., Restored],
    number: Callable[..., Restored],
) -> Restored:
    """Make whichever of the three types a run's settings describe."""
    if stored.get("multi_label"):
        sets = msgspec.convert(stored, MultiLabelSettings)
        return several(sets.labels, sets.label_separator, sets.calibration)
    if "labels" in stored:
        classes = msgspec.convert(stored, ClassSettings)
        return one_class(classes.labels, classes.calibration)
    numbers = msgspec.convert(stored, NumberSettings)
    return number(numbers.mean, numbers.deviation, numbers.decimal)


def answer_metrics(gate: Gate, answered: Flags, right: Flags, wanted: Ids) -> Metrics:
    """Return the coverage (`answered`) and the accuracy within it. The arrays are [N].

    `routed` is the fraction of the rows in a class that get that class.
    """
    metrics: Metrics = {"threshold": float(gate.threshold)}
    for name, parts, wholes in (
        ("answered", answered, np.ones(len(answered))),
        ("answered_accuracy", answered & right, answered),
        ("routed", answered & right & (wanted != NO_CLASS), wanted != NO_CLASS),
    ):
        metrics |= with_interval(Ratio(name, parts, wholes))
        metrics[name] = metrics[name] if wholes.any() else None
    return metrics


def is_unfilled(text: Text) -> bool:
    """In a row that `suggest` or `review` wrote, empty cells do not mean that no label applies."""
    record = text.record
    if text.label or "suggested_label" not in record.cells:
        return False
    is_ours = record.string(record.cells.get("row"), "row")
    return bool(is_ours) and [] not in record.fields["label"].values()


def _worst(badness: Values, texts: Sequence[Text], most: int) -> list[tuple[int, dict[str, Any]]]:
    return [
        (index, quoted(texts[index].record, *texts[index].parts)) for index in worst(badness, most)
    ]
