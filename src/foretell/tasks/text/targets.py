"""What a text can be labelled with. A target owns its parsing, loss, metrics and predictions.

Shapes: N texts, C outputs.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress, zip_longest
from statistics import fmean
from typing import Any, Literal

import msgspec
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from foretell.checks import refuse
from foretell.data.classes import Classes, renamed
from foretell.data.text.label_sets import label_sets
from foretell.data.text.numbers import read_numbers
from foretell.data.text.records import Text, usable
from foretell.errors import InputError
from foretell.files.tables import Source
from foretell.metrics.scores import (
    Shares,
    abstention_metrics,
    class_metrics,
    correlations,
    detection_metrics,
    error_metrics,
    fit_temperature,
    fit_threshold,
    label_set_metrics,
    micro_f1,
    reliability,
    with_interval,
    worst,
)
from foretell.options import Reading
from foretell.predict.gate import Gate
from foretell.tasks.labelling import Prediction, quoted
from foretell.training.objective import MISTAKES, Metrics

_MIN_CLASS_WEIGHT = 1 / 5  # a class's total weight in the loss, as a share of the commonest's
NO_CLASS = -1  # the target of a row that has the --none-label


class Target(nn.Module, ABC):
    task: str
    metric: str
    problem_type: str  # as transformers names it
    temperature: Tensor

    def __init__(self, labels: list[str]) -> None:
        super().__init__()
        self.labels = labels  # one for each output
        self._columns = [f"p_{name}" for name in labels]
        self.register_buffer("temperature", torch.ones(()))

    def settings(self) -> dict[str, Any]:
        return {"labels": self.labels}

    def labelled(self, rows: list[Text], source: Source, reading: Reading) -> list[Text]:
        """Return the rows that can be scored, each with its target."""
        several, classes = isinstance(self, SeveralLabels), self.task == "classify"
        return self.with_targets(usable(rows, reading, source, several, classes=classes), reading)

    def with_targets(self, texts: Sequence[Text], reading: Reading) -> list[Text]:
        targets = self.parse(texts, reading)
        return [replace(text, target=it) for text, it in zip(texts, targets, strict=True)]

    @abstractmethod
    def parse(self, texts: Sequence[Text], reading: Reading) -> Sequence[Any]:
        """Return what each text's label stands for."""

    @abstractmethod
    def wanted(self, texts: Sequence[Text]) -> Tensor:
        """Return the parsed labels as `loss` takes them."""

    @abstractmethod
    def loss(self, outputs: Tensor, wanted: Tensor) -> Tensor:
        """Return the summed loss of outputs [N, C]."""

    @abstractmethod
    def scores(self, outputs: Tensor) -> Tensor:
        """Return outputs [..., C] as probabilities, or in the user's units."""

    @abstractmethod
    def metrics(self, outputs: Tensor, texts: Sequence[Text], mistakes: int = MISTAKES) -> Metrics:
        """Return the metrics, with at most so many of the worst mistakes."""

    @abstractmethod
    def shares(self, outputs: Tensor, texts: Sequence[Text]) -> Shares: ...

    @abstractmethod
    def describe(
        self, outputs: Tensor, texts: Sequence[Text], threshold: float | None
    ) -> Iterator[Prediction]:
        """Put outputs [N, C] in the user's terms. For records with no text they are [N, 0].

        No label is given whose probability is below the `threshold`, which overrides a stored one.
        """

    def use_threshold(self, threshold: float) -> None:
        """Measure as if `describe` were given it."""

    def as_vectors(self, texts: Sequence[Text]) -> Tensor:
        """Return the parsed labels as outputs [N, C] for least squares."""
        return self.wanted(texts)

    def weigh(self, texts: Sequence[Text], *, balanced: bool, given: Sequence[float] = ()) -> None:
        """Give rare classes more weight in the loss; if `balanced`, as much as any other.

        Weights that are `given`, one for each class, take the place of both.
        """

    def calibrate(self, outputs: Tensor, texts: Sequence[Text]) -> None:
        """Fit the temperature, and any threshold, on outputs for texts that were held out."""

    def starting_penalty(self, best: float) -> float:
        """Return the penalty on the probe that fine-tuning starts from, given the best probe's."""
        return best

    def sharpness(self, outputs: Tensor) -> float:
        """Return a measure of confidence that grows with the logits, or 0 if there is none."""
        return 0.0

    def merit(self, metrics: Metrics) -> tuple[float, ...]:
        return metrics[self.metric], -metrics["loss"]

    def scale_and_shift(self) -> tuple[float, float]:
        """Return what turns the head's outputs into calibrated logits, or the user's units."""
        return 1 / float(self.temperature), 0.0


class OneClass(Target):
    task, metric, problem_type = "classify", "accuracy", "single_label_classification"
    weights: Tensor | None = None  # [C] of each class in the loss
    balanced = False
    reading = Reading()  # of the rows that were last parsed

    def __init__(self, labels: list[str], gate: Gate | None = None) -> None:
        super().__init__(labels)
        self.gate = gate  # no part of `settings`, so a model that is trained further has none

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
        return [targets[classes.index(renamed(reading, it.label), it.record.where)] for it in texts]

    def _targets(self) -> dict[str, int]:
        """Return the target for each name. Classes that are renamed alike share one."""
        targets = {renamed(self.reading, name): at for at, name in enumerate(self.labels)}
        return targets | ({} if (none := self.reading.none_label) is None else {none: NO_CLASS})

    def _classes(self) -> Tensor:
        """Return the target that each output stands for [C]."""
        targets = self._targets()
        return torch.tensor([targets[renamed(self.reading, name)] for name in self.labels])

    def likeliest(self, outputs: Tensor) -> Tensor:
        return self._classes()[outputs.argmax(dim=1)]  # [N]

    def _answered(self, outputs: Tensor) -> Tensor:
        gate = self.gate or Gate(0)
        sure = ~(torch.as_tensor(gate.scores(self.logits(outputs))) < gate.threshold)
        return sure & (self.likeliest(outputs) != NO_CLASS)  # [N]

    def _predicted(self, outputs: Tensor) -> Tensor:
        """Giving no label counts as a prediction only where rows can be in no class."""
        if self.reading.none_label is None:
            return self.likeliest(outputs)
        return self.likeliest(outputs).where(self._answered(outputs), NO_CLASS)

    def use_threshold(self, threshold: float) -> None:
        self.gate = Gate(threshold)

    def wanted(self, texts: Sequence[Text]) -> Tensor:
        return torch.tensor([int(text.target) for text in texts], dtype=torch.long)  # [N]

    def as_vectors(self, texts: Sequence[Text]) -> Tensor:
        return functional.one_hot(self.wanted(texts), len(self.labels)).float()

    def weigh(self, texts: Sequence[Text], *, balanced: bool, given: Sequence[float] = ()) -> None:
        counts = self.wanted(texts).bincount(minlength=len(self.labels)).clamp(min=1)
        weights = (counts.max() * (1 if balanced else _MIN_CLASS_WEIGHT) / counts).clamp(min=1)
        weights = torch.tensor(given) if given else weights
        self.weights, self.balanced = weights * counts.sum() / (weights @ counts.float()), balanced

    def starting_penalty(self, best: float) -> float:
        return max(3 * best, 300)

    def sharpness(self, outputs: Tensor) -> float:
        best, second = outputs.topk(2).values.T
        return float((best - second).mean())

    def loss(self, outputs: Tensor, wanted: Tensor) -> Tensor:
        weights = None if self.weights is None else self.weights.to(outputs)
        return functional.cross_entropy(outputs, wanted, weights, reduction="sum")

    def calibrate(self, outputs: Tensor, texts: Sequence[Text]) -> None:
        self.temperature.fill_(fit_temperature(outputs, self.wanted(texts)))

    def logits(self, outputs: Tensor) -> Tensor:
        return outputs / float(self.temperature)

    def scores(self, outputs: Tensor) -> Tensor:
        return self.logits(outputs).softmax(dim=-1)

    def metrics(self, outputs: Tensor, texts: Sequence[Text], mistakes: int = MISTAKES) -> Metrics:
        wanted, predicted = self.wanted(texts), self._predicted(outputs)
        confidence, answered = self.scores(outputs).amax(dim=1), self._answered(outputs)
        right, is_wanted = self.likeliest(outputs) == wanted, self._classes() == wanted[:, None]
        log_probs = self.logits(outputs).log_softmax(dim=1).where(is_wanted, -torch.inf)  # [N, C]
        losses = -log_probs.logsumexp(dim=1)[is_wanted.any(dim=1)]
        names = [*(renamed(self.reading, it) for it in self.labels), self.reading.none_label or ""]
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

    def shares(self, outputs: Tensor, texts: Sequence[Text]) -> Shares:
        right = self._predicted(outputs) == self.wanted(texts)
        return Shares("accuracy", right, torch.ones(len(texts)))

    def merit(self, metrics: Metrics) -> tuple[float, ...]:
        # Unlike macro F1, this mean also counts a class that is predicted but is in no row.
        scores = (it["f1"] for it in metrics["classes"].values())
        return fmean(scores) if self.balanced else metrics["accuracy"], -metrics["loss"]

    def describe(
        self, outputs: Tensor, texts: Sequence[Text], threshold: float | None
    ) -> Iterator[Prediction]:
        gate = self.gate if threshold is None else None
        least = gate.threshold if gate else threshold or 0
        scores = gate.scores(self.logits(outputs)).tolist() if gate and outputs.numel() else []
        for text, row, score in zip_longest(texts, self.scores(outputs).numpy(), scores):
            shares, own = row.tolist(), {"score": score} if gate else {}
            label = best = None
            if shares:
                best = shares[at := row.argmax()]
                label = None if own.get("score", best) < least else self.labels[at]
            columns: dict[str, Any] = {"predicted_label": label, "confidence": best, **own}
            columns.update(zip_longest(self._columns, shares))
            probabilities = dict(zip(self.labels, shares, strict=False))
            result = {"label": label, **own, "probabilities": probabilities}
            yield Prediction(text.record.cells, result, columns)


class SeveralLabels(Target):
    """Each label is a yes or no of its own. All share one temperature and one threshold."""

    task, metric, problem_type = "classify", "micro_f1", "multi_label_classification"
    threshold: Tensor

    def __init__(self, labels: list[str], separator: str | None = None) -> None:
        super().__init__(labels)
        self.separator = separator
        self.register_buffer("threshold", torch.tensor(0.5))

    def settings(self) -> dict[str, Any]:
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
        return [
            tuple(sorted({classes.index(renamed(reading, it), text.record.where) for it in labels}))
            for text, labels in zip(texts, sets, strict=True)
        ]

    def wanted(self, texts: Sequence[Text]) -> Tensor:
        wanted = torch.zeros(len(texts), len(self.labels))
        for row, text in zip(wanted, texts, strict=True):
            row[list(text.target)] = 1
        return wanted

    def loss(self, outputs: Tensor, wanted: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(
            outputs, wanted.to(outputs), reduction="sum"
        )

    def use_threshold(self, threshold: float) -> None:
        self.threshold = torch.tensor(threshold, dtype=torch.float64)

    def starting_penalty(self, best: float) -> float:
        return max(3 * best, 100)

    def sharpness(self, outputs: Tensor) -> float:
        return float(outputs.std(dim=1).mean())

    def calibrate(self, outputs: Tensor, texts: Sequence[Text]) -> None:
        wanted = self.wanted(texts)
        as_pairs = torch.stack([torch.zeros_like(outputs), outputs], dim=2).flatten(0, 1)
        self.temperature.fill_(fit_temperature(as_pairs, wanted.flatten().long()))
        self.threshold.fill_(fit_threshold(self.scores(outputs), wanted.bool()))

    def scores(self, outputs: Tensor) -> Tensor:
        return (outputs / float(self.temperature)).sigmoid()

    def metrics(self, outputs: Tensor, texts: Sequence[Text], mistakes: int = MISTAKES) -> Metrics:
        shares, wanted = self.scores(outputs), self.wanted(texts).bool()
        predicted = shares >= float(self.threshold)
        badness = ((shares - wanted.double()).abs() * (predicted != wanted)).sum(dim=1)
        return {
            "loss": float(self.loss(outputs / float(self.temperature), wanted)) / len(texts),
            **label_set_metrics(self.labels, wanted, predicted),
            **detection_metrics(shares.flatten(), wanted.flatten(), int(wanted.sum())),
            "temperature": float(self.temperature),
            "threshold": float(self.threshold),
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

    def shares(self, outputs: Tensor, texts: Sequence[Text]) -> Shares:
        return micro_f1(self.wanted(texts).bool(), self.scores(outputs) >= float(self.threshold))

    def describe(
        self, outputs: Tensor, texts: Sequence[Text], threshold: float | None
    ) -> Iterator[Prediction]:
        least = float(self.threshold) if threshold is None else threshold
        for text, row in zip(texts, self.scores(outputs).numpy(), strict=True):
            shares, labels = row.tolist(), list(compress(self.labels, row >= least))
            columns = {"predicted_labels": labels, **dict(zip_longest(self._columns, shares))}
            probabilities = dict(zip(self.labels, shares, strict=False))
            result = {"labels": labels, "probabilities": probabilities}
            yield Prediction(text.record.cells, result, columns)

    def _named(self, chosen: Tensor) -> list[str]:
        return list(compress(self.labels, chosen.tolist()))


class Number(Target):
    """The model learns it in standard deviations from the mean."""

    task, metric, problem_type = "regress", "pearson", "regression"

    def __init__(
        self, mean: float, deviation: float, decimal: Literal["point", "comma"] | None = None
    ) -> None:
        super().__init__(["value"])
        self.mean, self.deviation, self.decimal = mean, deviation, decimal

    def settings(self) -> dict[str, Any]:
        return {"mean": self.mean, "deviation": self.deviation, "decimal": self.decimal}

    def parse(self, texts: Sequence[Text], reading: Reading) -> list[float]:
        return read_numbers(texts, reading, self.decimal)

    def wanted(self, texts: Sequence[Text]) -> Tensor:
        return torch.tensor([[(text.target - self.mean) / self.deviation] for text in texts])

    def loss(self, outputs: Tensor, wanted: Tensor) -> Tensor:
        return (outputs - wanted).square().sum()

    def scores(self, outputs: Tensor) -> Tensor:
        return self.mean + self.deviation * outputs

    def metrics(self, outputs: Tensor, texts: Sequence[Text], mistakes: int = MISTAKES) -> Metrics:
        predicted = self.scores(outputs)[:, 0]
        wanted = predicted.new_tensor([text.target for text in texts])
        errors = (predicted - wanted).abs()
        return {
            "loss": float((errors / self.deviation).square().mean()),
            **correlations(wanted.numpy(), predicted.numpy()),
            **error_metrics(errors),
            # No constant answer has a lower mean absolute error than the median.
            "median_baseline": float((wanted - np.median(wanted.numpy())).abs().mean()),
            "reliability": reliability(predicted, wanted, *map(float, predicted.aminmax())),
            "mistakes": [
                mistake | {"label": float(wanted[index]), "predicted": float(predicted[index])}
                for index, mistake in _worst(errors, texts, mistakes)
            ],
        }

    def shares(self, outputs: Tensor, texts: Sequence[Text]) -> Shares:
        errors = self.scores(outputs)[:, 0] - outputs.new_tensor([text.target for text in texts])
        return Shares("mae", errors.abs(), torch.ones(len(texts)))

    def merit(self, metrics: Metrics) -> tuple[float, ...]:
        return (-metrics["loss"],)

    def scale_and_shift(self) -> tuple[float, float]:
        return self.deviation, self.mean

    def describe(
        self, outputs: Tensor, texts: Sequence[Text], threshold: float | None
    ) -> Iterator[Prediction]:
        for text, value in zip_longest(texts, self.scores(outputs).flatten().tolist()):
            yield Prediction(text.record.cells, {"value": value}, {"predicted_value": value})


def restore_target(stored: dict[str, Any]) -> Target:
    if stored.get("multi_label"):
        return SeveralLabels(stored["labels"], stored["label_separator"])
    if "labels" in stored:
        return OneClass(stored["labels"], msgspec.convert(stored.get("calibration"), Gate | None))
    return Number(stored["mean"], stored["deviation"], stored.get("decimal"))


def answer_metrics(gate: Gate, answered: Any, right: Any, wanted: Any) -> Metrics:
    """`routed` is the share of the rows in a class that get that class. The arrays are [N]."""
    figures: Metrics = {"threshold": float(gate.threshold)}
    for name, parts, wholes in (
        ("answered", answered, torch.ones(len(answered))),
        ("answered_accuracy", answered & right, answered),
        ("routed", answered & right & (wanted != NO_CLASS), wanted != NO_CLASS),
    ):
        figures |= with_interval(Shares(name, parts, wholes))
        figures[name] = figures[name] if wholes.any() else None
    return figures


def is_unfilled(text: Text) -> bool:
    """In a row that `suggest` or `review` wrote, empty cells do not mean that no label applies."""
    record = text.record
    if text.label or "suggested_label" not in record.cells:
        return False
    is_ours = record.string(record.cells.get("row"), "row")
    return bool(is_ours) and [] not in record.fields["label"].values()


def _worst(badness: Tensor, texts: Sequence[Text], most: int) -> list[tuple[int, dict[str, Any]]]:
    return [(at, quoted(texts[at].record, *texts[at].parts)) for at in worst(badness, most)]
