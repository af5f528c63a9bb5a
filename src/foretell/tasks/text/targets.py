"""What a text can be labelled with. A target owns its parsing, loss, metrics and predictions.

Shapes: N texts, C outputs.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from foretell.options import Reading
from foretell.tasks.classes import Classes
from foretell.tasks.labelling import Prediction
from foretell.tasks.metrics import class_metrics, correlations, fit_temperature
from foretell.tasks.text.numbers import read_numbers
from foretell.tasks.text.records import Text
from foretell.training.objective import Metrics

_MISTAKES_SHOWN, _CHARACTERS_SHOWN = 10, 300


class Target(nn.Module, ABC):
    task: str
    metric: str
    problem_type: str  # as transformers names it
    temperature: Tensor

    def __init__(self, labels: list[str]) -> None:
        super().__init__()
        self.labels = labels  # one for each output
        self.register_buffer("temperature", torch.ones(()))

    def settings(self) -> dict[str, Any]:
        return {"labels": self.labels}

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
    def metrics(self, outputs: Tensor, texts: Sequence[Text]) -> Metrics: ...

    @abstractmethod
    def describe(self, output: Tensor, text: Text) -> Prediction:
        """Put an output [C] in the user's terms. It is empty for a record with no text."""

    def calibrate(self, outputs: Tensor, texts: Sequence[Text]) -> None:
        return None

    def merit(self, metrics: Metrics) -> tuple[float, ...]:
        return metrics[self.metric], -metrics["loss"]

    def scale_and_shift(self) -> tuple[float, float]:
        """Return what turns the head's outputs into calibrated logits, or the user's units."""
        return 1 / float(self.temperature), 0.0


class OneClass(Target):
    task, metric, problem_type = "classify", "accuracy", "single_label_classification"
    weights: Tensor | None = None  # [C] of each class in the loss

    def parse(self, texts: Sequence[Text], reading: Reading) -> list[int]:
        return Classes(self.labels).indices(texts)

    def wanted(self, texts: Sequence[Text]) -> Tensor:
        return torch.tensor([int(text.target) for text in texts])  # [N]

    def loss(self, outputs: Tensor, wanted: Tensor) -> Tensor:
        weights = None if self.weights is None else self.weights.to(outputs)
        return functional.cross_entropy(outputs, wanted, weights, reduction="sum")

    def calibrate(self, outputs: Tensor, texts: Sequence[Text]) -> None:
        self.temperature.fill_(fit_temperature(outputs, self.wanted(texts)))

    def metrics(self, outputs: Tensor, texts: Sequence[Text]) -> Metrics:
        logits, wanted = outputs / float(self.temperature), self.wanted(texts)
        confidence, predicted = logits.softmax(dim=1).max(dim=1)
        mistakes = [
            mistake
            | {
                "label": self.labels[wanted[index]],
                "predicted": self.labels[predicted[index]],
                "confidence": float(confidence[index]),
            }
            for index, mistake in worst_mistakes(confidence * (predicted != wanted), texts).items()
        ]
        return {
            "loss": float(functional.cross_entropy(logits, wanted)),
            **class_metrics(self.labels, wanted.tolist(), predicted.tolist()),
            "temperature": float(self.temperature),
            "mistakes": mistakes,
        }

    def merit(self, metrics: Metrics) -> tuple[float, ...]:
        return metrics["accuracy" if self.weights is None else "macro_f1"], -metrics["loss"]

    def describe(self, output: Tensor, text: Text) -> Prediction:
        shares = (output / float(self.temperature)).softmax(dim=0).tolist()
        probabilities = dict(zip(self.labels, shares, strict=False))
        label = self.labels[output.argmax()] if shares else None
        columns = {
            "predicted_label": label,
            "confidence": max(shares, default=None),
            **{f"p_{name}": probabilities.get(name) for name in self.labels},
        }
        result = {"label": label, "probabilities": probabilities}
        return Prediction(text.record.cells, result, columns)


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

    def metrics(self, outputs: Tensor, texts: Sequence[Text]) -> Metrics:
        predicted = self.mean + self.deviation * outputs[:, 0]
        wanted = predicted.new_tensor([text.target for text in texts])
        errors = (predicted - wanted).abs()
        return {
            "loss": float((errors / self.deviation).square().mean()),
            **correlations(wanted.numpy(), predicted.numpy()),
            "rmse": float(errors.square().mean().sqrt()),
            "mae": float(errors.mean()),
            "mistakes": [
                mistake | {"label": float(wanted[index]), "predicted": float(predicted[index])}
                for index, mistake in worst_mistakes(errors, texts).items()
            ],
        }

    def merit(self, metrics: Metrics) -> tuple[float, ...]:
        return (-metrics["loss"],)

    def scale_and_shift(self) -> tuple[float, float]:
        return self.deviation, self.mean

    def describe(self, output: Tensor, text: Text) -> Prediction:
        value = self.mean + self.deviation * float(output) if len(output) else None
        return Prediction(text.record.cells, {"value": value}, {"predicted_value": value})


def restore_target(stored: dict[str, Any]) -> Target:
    if "labels" in stored:
        return OneClass(stored["labels"])
    return Number(stored["mean"], stored["deviation"], stored.get("decimal"))


def worst_mistakes(badness: Tensor, texts: Sequence[Text]) -> dict[int, dict[str, Any]]:
    """Return, by index, the place and opening of the texts with the highest positive badness."""
    worst = badness.argsort(descending=True, stable=True)[:_MISTAKES_SHOWN].tolist()
    return {
        index: {
            "where": texts[index].record.where,
            "text": _opening(" / ".join(texts[index].parts)),
        }
        for index in worst
        if badness[index] > 0
    }


def _opening(text: str) -> str:
    return text if len(text) <= _CHARACTERS_SHOWN else text[:_CHARACTERS_SHOWN] + "..."
