"""Statistics that tasks share."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

_TEMPERATURES = torch.logspace(-1, 2, 301).tolist()  # 2% apart


def wilson_interval(right: int, total: int) -> list[float]:
    """Return the 95% interval of an accuracy, by Wilson's method, which suits small samples."""
    z = 1.959964
    centre = right + z**2 / 2
    margin = z * math.sqrt(right * (total - right) / total + z**2 / 4)
    return [max(0, centre - margin) / (total + z**2), min(1, (centre + margin) / (total + z**2))]


def precision_recall_f1(right: int, predicted: int, wanted: int) -> dict[str, float]:
    return {
        "precision": right / max(1, predicted),
        "recall": right / max(1, wanted),
        "f1": 2 * right / max(1, predicted + wanted),
    }


def class_metrics(
    labels: Sequence[str], wanted: Sequence[int], predicted: Sequence[int]
) -> dict[str, Any]:
    """A class that is neither wanted nor predicted is left out."""
    pairs = Counter(zip(wanted, predicted, strict=True))
    supports, guesses = Counter(wanted), Counter(predicted)
    classes = {
        labels[index]: precision_recall_f1(pairs[index, index], guesses[index], supports[index])
        | {"support": supports[index]}
        for index in sorted(supports | guesses)
    }
    confusion: dict[str, dict[str, int]] = {}
    for (true, guess), count in sorted(pairs.items()):
        confusion.setdefault(labels[true], {})[labels[guess]] = count
    right = sum(pairs[index, index] for index in supports)
    return {
        "accuracy": right / len(wanted),
        "accuracy_interval": wilson_interval(right, len(wanted)),
        "macro_f1": fmean(scores["f1"] for scores in classes.values()),
        "majority_baseline": max(supports.values()) / len(wanted),
        "classes": classes,
        "confusion": confusion,
    }


def label_set_metrics(labels: Sequence[str], wanted: Tensor, predicted: Tensor) -> dict[str, Any]:
    """Both are [N, C], true or false. A label that is neither wanted nor predicted is left out."""
    counts = torch.stack([wanted & predicted, predicted, wanted]).sum(dim=1).T.tolist()  # [C, 3]
    classes = {
        label: precision_recall_f1(right, guesses, support) | {"support": support}
        for label, (right, guesses, support) in zip(labels, counts, strict=True)
        if guesses or support
    }
    return {
        "micro_f1": precision_recall_f1(*map(sum, zip(*counts, strict=True)))["f1"],
        "macro_f1": fmean([scores["f1"] for scores in classes.values()] or [0]),
        "exact_match": float((wanted == predicted).all(dim=1).double().mean()),
        "classes": classes,
    }


def fit_threshold(probabilities: Tensor, wanted: Tensor) -> float:
    """Return the probability from which saying yes gives the best micro F1; in a tie, near half."""

    def merit(threshold: float) -> tuple[float, float]:
        predicted = probabilities >= threshold
        counts = (int(each.sum()) for each in (wanted & predicted, predicted, wanted))
        return precision_recall_f1(*counts)["f1"], -abs(threshold - 0.5)

    return max((step / 20 for step in range(1, 20)), key=merit)


def fit_temperature(logits: Tensor, targets: Tensor) -> float:
    """Return the divisor of the logits [N, C] that gives the lowest cross-entropy.

    The targets are smoothed as if one more example had been wrong, or a few examples that were all
    right would ask for total certainty.
    """

    def loss(index: int) -> float:
        scaled, doubt = logits / _TEMPERATURES[index], 1 / (len(targets) + 1)
        return float(functional.cross_entropy(scaled, targets, label_smoothing=doubt))

    low, high = 0, len(_TEMPERATURES) - 1
    while low < high:  # the loss has one minimum
        middle = (low + high) // 2
        low, high = (low, middle) if loss(middle) <= loss(middle + 1) else (middle + 1, high)
    return float(_TEMPERATURES[low])


def correlations(
    wanted: NDArray[np.float64], predicted: NDArray[np.float64]
) -> dict[str, float | None]:
    """They are None where either side is constant."""
    if not np.ptp(wanted) or not np.ptp(predicted):
        return {"pearson": None, "spearman": None}
    return {
        "pearson": float(np.corrcoef(wanted, predicted)[0, 1]),
        "spearman": float(np.corrcoef(_ranks(wanted), _ranks(predicted))[0, 1]),
    }


def _ranks(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Equal values share their mean rank."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[places]
