"""Statistics that tasks share."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

_TEMPERATURES = torch.logspace(-1, 2, 301).tolist()  # 2% apart
_THRESHOLDS = 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99
_BINS = 10  # of a reliability curve
_LISTED = 10  # weakest classes, and confused pairs

Confusion = dict[str, dict[str, int]]  # true label, predicted label, count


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
    confusion: Confusion = {}
    for (true, guess), count in sorted(pairs.items()):
        confusion.setdefault(labels[true], {})[labels[guess]] = count
    right = sum(pairs[index, index] for index in supports)
    return {
        "accuracy": right / len(wanted),
        "accuracy_interval": wilson_interval(right, len(wanted)),
        "macro_f1": fmean(scores["f1"] for scores in classes.values()),
        "majority_baseline": max(supports.values()) / len(wanted),
        **_by_class(classes, confusion),
    }


def label_set_metrics(labels: Sequence[str], wanted: Tensor, predicted: Tensor) -> dict[str, Any]:
    """Both are [N, C], true or false. A label that is neither wanted nor predicted is left out."""
    counts = torch.stack([wanted & predicted, predicted, wanted]).sum(dim=1).T.tolist()  # [C, 3]
    classes = {
        label: precision_recall_f1(right, guesses, support) | {"support": support}
        for label, (right, guesses, support) in zip(labels, counts, strict=True)
        if guesses or support
    }
    # One label is taken for another where a text lacks the first and wrongly has the second.
    missed, extra = wanted & ~predicted, predicted & ~wanted
    confusion: Confusion = {}
    for true, (right, _, support) in enumerate(counts):
        if support:
            row = extra[missed[:, true]].sum(dim=0)
            row[true] = right
            confusion[labels[true]] = {labels[at]: int(row[at]) for at in row.nonzero()[:, 0]}
    return {
        "micro_f1": precision_recall_f1(*map(sum, zip(*counts, strict=True)))["f1"],
        "macro_f1": fmean([scores["f1"] for scores in classes.values()] or [0]),
        "exact_match": float((wanted == predicted).all(dim=1).double().mean()),
        **_by_class(classes, confusion),
    }


def _by_class(classes: dict[str, dict[str, float]], confusion: Confusion) -> dict[str, Any]:
    return {
        "classes": classes,
        "confusion": confusion,
        "weakest_classes": weakest_first(classes)[:_LISTED],
        "confused_pairs": confused_pairs(confusion)[:_LISTED],
    }


def weakest_first(classes: Mapping[str, Mapping[str, float]]) -> list[str]:
    """A class of which the data has no example cannot be judged, so it comes last."""
    ranks = {name: (not it["support"], it["f1"], -it["support"]) for name, it in classes.items()}
    return sorted(ranks, key=ranks.__getitem__)


def confused_pairs(confusion: Confusion) -> list[dict[str, Any]]:
    """Return each way of being wrong, the commonest first."""
    wrong: list[dict[str, Any]] = [
        {"label": label, "predicted": predicted, "count": count}
        for label, row in confusion.items()
        for predicted, count in row.items()
        if predicted != label
    ]
    return sorted(wrong, key=lambda pair: -pair["count"])


def abstention_metrics(confidence: Tensor, right: Tensor) -> dict[str, Any]:
    """Return what each threshold leaves of one answer for each example. Both are [N]."""
    rows = []
    for threshold in 0.0, *_THRESHOLDS:
        kept = right[confidence >= threshold]
        hits, count = int(kept.sum()), len(kept)
        rows.append(
            {
                "threshold": threshold,
                "automated": count / len(right),
                "accuracy": hits / count if count else None,
                "accuracy_interval": wilson_interval(hits, count) if count else None,
            }
        )
    return {"thresholds": rows, "reliability": reliability(confidence, right)}


def detection_metrics(confidence: Tensor, right: Tensor, wanted: int) -> dict[str, Any]:
    """Return what each threshold leaves of candidates [N], where there are `wanted` to find."""
    rows = []
    for threshold in _THRESHOLDS:
        kept = right[confidence >= threshold]
        scores = precision_recall_f1(int(kept.sum()), len(kept), wanted)
        rows.append({"threshold": threshold, **scores} | ({} if len(kept) else {"precision": None}))
    return {"thresholds": rows, "reliability": reliability(confidence, right)}


def reliability(
    predicted: Tensor, actual: Tensor, low: float = 0, high: float = 1
) -> list[dict[str, float]]:
    """Bin the predictions [N] evenly, and return the mean of both sides in each bin with any."""
    edges = torch.linspace(low, high, _BINS + 1, dtype=torch.float64)[1:-1]
    bins = torch.bucketize(predicted.double().contiguous(), edges)
    return [
        {
            "predicted": float(predicted[inside].mean()),
            "actual": float(actual[inside].double().mean()),
            "count": int(inside.sum()),
        }
        for inside in (bins == each for each in bins.unique())
    ]


def worst(badness: Tensor, most: int) -> list[int]:
    """Return the indices of the highest badness [N], where it is positive."""
    order = badness.argsort(descending=True, stable=True)[:most]
    return order[badness[order] > 0].tolist()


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
