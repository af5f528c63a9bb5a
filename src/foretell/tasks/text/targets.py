"""What training adds to each type of label: its loss, and what is fitted to held-out rows.

Shapes: N texts, C outputs.
"""

from abc import abstractmethod
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from foretell.data.text.records import Text
from foretell.metrics.scores import (
    Metrics,
    fit_threshold,
)
from foretell.predict.labels import (
    ClassLabel,
    LabelType,
    MultiLabel,
    NumericLabel,
    restore_label_type,
)
from foretell.runs.schema import Json
from foretell.tasks.temperature import fit_temperature

_MIN_CLASS_WEIGHT = 1 / 5  # a class's total weight in the loss, as a fraction of the commonest's


class Target(LabelType, nn.Module):
    """What is fitted lies in buffers, so that it goes with the weights that it was fitted to."""

    temperature: Tensor

    def __init__(self, *arguments: Any) -> None:
        nn.Module.__init__(self)
        super().__init__(*arguments)
        for name in self.FITTED:
            self.register_buffer(name, torch.tensor(vars(self).pop(name)))

    @abstractmethod
    def wanted(self, texts: Sequence[Text]) -> Tensor:
        """Return the parsed labels as `loss` takes them."""

    @abstractmethod
    def losses(self, outputs: Tensor, wanted: Tensor) -> Tensor:
        """Return the loss [N] of each row's outputs [N, C]."""

    def loss(self, outputs: Tensor, wanted: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return the summed loss, in which each row counts by any `weights` [N]."""
        losses = self.losses(outputs, wanted)
        return (losses if weights is None else losses * weights.to(losses)).sum()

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

    def selection_score(self, metrics: Metrics) -> tuple[float, ...]:
        return metrics[self.metric], -metrics["loss"]


class OneClass(Target, ClassLabel):
    weights: Tensor | None = None  # [C] of each class in the loss
    balanced = False

    def wanted(self, texts: Sequence[Text]) -> Tensor:
        return torch.from_numpy(self.classes_of(texts))  # [N]

    def as_vectors(self, texts: Sequence[Text]) -> Tensor:
        return functional.one_hot(self.wanted(texts), len(self.labels)).float()

    def weigh(self, texts: Sequence[Text], *, balanced: bool, given: Sequence[float] = ()) -> None:
        counts = self.wanted(texts).bincount(row_weights(texts), len(self.labels))
        counts = counts.where(counts > 0, 1)
        weights = (counts.max() * (1 if balanced else _MIN_CLASS_WEIGHT) / counts).clamp(min=1)
        weights = torch.tensor(given) if given else weights
        self.weights, self.balanced = weights * counts.sum() / (weights @ counts.float()), balanced

    def starting_penalty(self, best: float) -> float:
        return max(3 * best, 300)

    def sharpness(self, outputs: Tensor) -> float:
        best, second = outputs.topk(2).values.T
        return float((best - second).mean())

    def losses(self, outputs: Tensor, wanted: Tensor) -> Tensor:
        weights = None if self.weights is None else self.weights.to(outputs)
        return functional.cross_entropy(outputs, wanted, weights, reduction="none")

    def calibrate(self, outputs: Tensor, texts: Sequence[Text]) -> None:
        self.temperature.fill_(fit_temperature(outputs, self.wanted(texts), row_weights(texts)))

    def selection_score(self, metrics: Metrics) -> tuple[float, ...]:
        # Unlike macro F1, this mean also counts a class that is predicted but is in no row.
        scores = (of_class["f1"] for of_class in metrics["classes"].values())
        return fmean(scores) if self.balanced else metrics["accuracy"], -metrics["loss"]


class SeveralLabels(Target, MultiLabel):
    threshold: Tensor

    def wanted(self, texts: Sequence[Text]) -> Tensor:
        return torch.from_numpy(self.sets_of(texts)).float()

    def losses(self, outputs: Tensor, wanted: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(
            outputs, wanted.to(outputs), reduction="none"
        ).sum(dim=1)

    def starting_penalty(self, best: float) -> float:
        return max(3 * best, 100)

    def sharpness(self, outputs: Tensor) -> float:
        return float(outputs.std(dim=1).mean())

    def calibrate(self, outputs: Tensor, texts: Sequence[Text]) -> None:
        wanted, weights = self.wanted(texts), torch.tensor([text.weight for text in texts])
        as_pairs = torch.stack([torch.zeros_like(outputs), outputs], dim=2).flatten(0, 1)
        of_pairs = weights.repeat_interleave(len(self.labels))
        self.temperature.fill_(fit_temperature(as_pairs, wanted.flatten().long(), of_pairs))
        probabilities = self.scores(outputs.numpy())
        self.threshold.fill_(fit_threshold(probabilities, self.sets_of(texts), weights.numpy()))


class Number(Target, NumericLabel):
    def wanted(self, texts: Sequence[Text]) -> Tensor:
        return torch.tensor([[(text.target - self.mean) / self.deviation] for text in texts])

    def losses(self, outputs: Tensor, wanted: Tensor) -> Tensor:
        return (outputs - wanted).square().sum(dim=1)

    def selection_score(self, metrics: Metrics) -> tuple[float, ...]:
        return (-metrics["loss"],)


def row_weights(texts: Sequence[Text]) -> Tensor | None:
    """Return how much each row counts [N], or None if each counts once."""
    weights = [text.weight for text in texts]
    return torch.tensor(weights) if any(weight != 1 for weight in weights) else None


def restore_target(stored: Json) -> Target:
    return restore_label_type(stored, OneClass, SeveralLabels, Number)
