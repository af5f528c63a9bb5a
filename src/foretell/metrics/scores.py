"""The metrics that tasks share. Shapes: N rows or answers, C classes."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from foretell.metrics.intervals import (
    Interval,
    Values,
    correlation_interval,
    cost_interval,
    effective_size,
    macro_interval,
    proportion_interval,
    wilson_interval,
)

MISTAKES, ALL_MISTAKES = 10, 5000  # that a result lists, and that a report does
_THRESHOLDS = 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99
_BINS = 10  # of a reliability curve
_LISTED = 10  # weakest classes, and confused pairs
COSTS = "mae", "bits_per_byte"  # lower is better; any other `Ratio` lie between 0 and 1

Metrics = dict[str, Any]
Flags = NDArray[np.bool_]
Confusion = dict[str, dict[str, int]]  # true label, predicted label, count


class Ratio(NamedTuple):
    """A metric as a sum of parts over a sum of wholes, one of each for every row."""

    metric: str
    parts: NDArray[Any]  # [N], such as 1 for a right answer
    wholes: NDArray[Any]  # [N]

    @property
    def arrays(self) -> tuple[Values, Values]:
        return self.parts.astype(float), self.wholes.astype(float)

    @property
    def value(self) -> float:
        """An F1 with nothing wanted or found is 0."""
        parts, wholes = self.arrays
        return float(parts.sum() / (wholes.sum() or 1))


def intervals(ratio: Ratio) -> dict[str, Interval]:
    method = cost_interval if ratio.metric in COSTS else proportion_interval
    return {f"{ratio.metric}_interval": method(*ratio.arrays)}


def with_interval(ratio: Ratio) -> dict[str, Any]:
    return {ratio.metric: ratio.value, **intervals(ratio)}


def precision_recall_f1(right: int, predicted: int, wanted: int) -> dict[str, float]:
    return {
        "precision": right / max(1, predicted),
        "recall": right / max(1, wanted),
        "f1": 2 * right / max(1, predicted + wanted),
    }


def class_metrics(
    labels: Sequence[str],
    wanted: Sequence[int],
    predicted: Sequence[int],
    lengths: Sequence[int] = (),
) -> dict[str, Any]:
    """A class that is neither wanted nor predicted is left out.

    `lengths` counts the answers in each row, where a row has several, as a sentence has tags.
    """
    pairs = Counter(zip(wanted, predicted, strict=True))
    supports, predictions = Counter(wanted), Counter(predicted)
    classes = {
        labels[index]: precision_recall_f1(pairs[index, index], predictions[index], supports[index])
        | {"support": supports[index]}
        for index in sorted(supports | predictions)
    }
    confusion: Confusion = {}
    for (true, predicted_class), count in sorted(pairs.items()):
        confusion.setdefault(labels[true], {})[labels[predicted_class]] = count
    wholes = np.array(lengths or [1] * len(wanted))
    rows = np.arange(len(wholes)).repeat(wholes)
    right = np.bincount(rows, np.equal(wanted, predicted), len(wholes))
    accuracy = Ratio("accuracy", right, wholes)
    return {
        **with_interval(accuracy),
        **_macro_f1(classes, accuracy),
        "majority_baseline": max(supports.values()) / len(wanted),
        **_by_class(classes, confusion),
    }


def label_set_metrics(labels: Sequence[str], wanted: Flags, predicted: Flags) -> dict[str, Any]:
    """Both are [N, C], true or false. A label that is neither wanted nor predicted is left out."""
    counts = np.stack([wanted & predicted, predicted, wanted]).sum(axis=1).T.tolist()  # [C, 3]
    classes = {
        label: precision_recall_f1(right, predictions, support) | {"support": support}
        for label, (right, predictions, support) in zip(labels, counts, strict=True)
        if predictions or support
    }
    # One label is taken for another where a text lacks the first and wrongly has the second.
    missed, extra = wanted & ~predicted, predicted & ~wanted
    confusion: Confusion = {}
    for true, (right, _, support) in enumerate(counts):
        if support:
            row = extra[missed[:, true]].sum(axis=0)
            row[true] = right
            confusion[labels[true]] = {
                labels[index]: int(row[index]) for index in np.flatnonzero(row).tolist()
            }
    micro, exact = micro_f1(wanted, predicted), (wanted == predicted).all(axis=1)
    errors = [
        {"label": label, "kind": kind, "count": count}
        for kind, wrong in (("missed", missed), ("extra", extra))
        for label, count in zip(labels, wrong.sum(axis=0).tolist(), strict=True)
        if count
    ]
    return {
        **with_interval(micro),
        **_macro_f1(classes, micro),
        **with_interval(Ratio("exact_match", exact, np.ones(len(exact)))),
        **_by_class(classes, confusion),
        "commonest_mistakes": sorted(errors, key=lambda error: -error["count"])[:_LISTED],
    }


def micro_f1(wanted: Flags, predicted: Flags) -> Ratio:
    return Ratio("micro_f1", 2 * (wanted & predicted).sum(1), wanted.sum(1) + predicted.sum(1))


def _macro_f1(classes: dict[str, dict[str, float]], overall: Ratio) -> dict[str, Any]:
    """Average over the classes that the data has. Any other could only score 0."""
    present = [(row["f1"], row["support"]) for row in classes.values() if row["support"]]
    if not present:
        return {"macro_f1": None, "macro_f1_interval": None}
    scores, supports = np.array(present).T
    independent = min(1, effective_size(*overall.arrays) / supports.sum())  # of a row's answers
    interval = macro_interval(scores, supports * independent)
    return {"macro_f1": fmean(scores), "macro_f1_interval": interval}


def _by_class(classes: dict[str, dict[str, float]], confusion: Confusion) -> dict[str, Any]:
    return {
        "classes": classes,
        "confusion": confusion,
        "weakest_classes": weakest_first(classes)[:_LISTED],
        "confused_pairs": confused_pairs(confusion)[:_LISTED],
    }


def weakest_first(classes: Mapping[str, Mapping[str, float]]) -> list[str]:
    """A class of which the data has no example cannot be judged, so it comes last."""

    def rank(name: str) -> tuple[bool, float, float]:
        scores = classes[name]
        return not scores["support"], scores["f1"], -scores["support"]

    return sorted(classes, key=rank)


def confused_pairs(confusion: Confusion) -> list[dict[str, Any]]:
    """Return each way of being wrong, the commonest first."""
    wrong: list[dict[str, Any]] = [
        {"label": label, "predicted": predicted, "count": count}
        for label, row in confusion.items()
        for predicted, count in row.items()
        if predicted != label
    ]
    return sorted(wrong, key=lambda pair: -pair["count"])


def abstention_metrics(confidence: Values, right: Flags) -> dict[str, Any]:
    """Return the coverage and accuracy at each threshold. Both arguments are [N]."""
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


def detection_metrics(confidence: Values, right: Flags, wanted: int) -> dict[str, Any]:
    """Return precision and recall at each threshold, of N candidates and `wanted` entities."""
    rows = []
    for threshold in _THRESHOLDS:
        kept = right[confidence >= threshold]
        scores = precision_recall_f1(int(kept.sum()), len(kept), wanted)
        rows.append({"threshold": threshold, **scores} | ({} if len(kept) else {"precision": None}))
    return {"thresholds": rows, "reliability": reliability(confidence, right)}


def reliability(
    predicted: Values, actual: Values | Flags, low: float = 0, high: float = 1
) -> list[dict[str, float]]:
    """Bin the predictions [N] evenly, and return the mean of both sides in each bin with any."""
    edges = np.linspace(low, high, _BINS + 1)[1:-1]
    bins = edges.searchsorted(predicted)
    return [
        {
            "predicted": float(predicted[inside].mean()),
            "actual": float(actual[inside].mean()),
            "count": int(inside.sum()),
        }
        for inside in (bins == number for number in np.unique(bins))
    ]


def worst(badness: Values, count: int) -> list[int]:
    """Return the indices of the highest badness [N], where it is positive."""
    order = np.argsort(-badness, kind="stable")[:count]
    return order[badness[order] > 0].tolist()


def fit_threshold(probabilities: Values, wanted: Flags, weights: Values | None = None) -> float:
    """Return the probability from which saying yes gives the best micro F1; in a tie, near half.

    Each row counts by its `weights` [N], if there are any.
    """
    by_row = 1 if weights is None else weights[:, None]

    def score(threshold: float) -> tuple[float, float]:
        predicted = probabilities >= threshold
        right, given, true = (
            (flags * by_row).sum() for flags in (wanted & predicted, predicted, wanted)
        )
        return 2 * right / (given + true or 1), -abs(threshold - 0.5)

    return max((step / 20 for step in range(1, 20)), key=score)


def correlations(wanted: Values, predicted: Values) -> dict[str, Any]:
    """They are None where either side is constant."""
    metrics: dict[str, Any] = {}
    varies = np.ptp(wanted) and np.ptp(predicted)
    for name, ranks in ("pearson", False), ("spearman", True):
        x, y = (_ranks(wanted), _ranks(predicted)) if ranks else (wanted, predicted)
        metrics[name] = float(np.corrcoef(x, y)[0, 1]) if varies else None
        metrics[f"{name}_interval"] = correlation_interval(x, y, ranks=ranks) if varies else None
    return metrics


def error_metrics(errors: Values) -> dict[str, Any]:
    """`errors` [N] are absolute."""
    mae = Ratio("mae", errors, np.ones(len(errors)))
    squared = cost_interval(mae.arrays[0] ** 2, mae.arrays[1])
    return {
        "rmse": math.sqrt(np.square(errors).mean()),
        "rmse_interval": [math.sqrt(end) for end in squared] if squared else None,
        **with_interval(mae),
    }


def perplexity_interval(log_probs: Values, tokens: Values) -> Interval:
    """Both are [N], with a sum for each passage."""
    losses = cost_interval(-log_probs, tokens)
    return list(map(math.exp, losses)) if losses and losses[1] < 700 else None


def text_intervals(passages: Values, bits_per_byte: float) -> dict[str, Interval]:
    """`passages` [N, 3] has each one's log-probability, tokens and decoded bytes."""
    log_probs, tokens, sizes = passages[passages[:, 1] > 0].T
    if bits := cost_interval(-log_probs, sizes):  # decoding may miscount bytes, so centre it anew
        bits = [bits_per_byte * end / geometric_mean(bits) for end in bits]
    perplexity = perplexity_interval(log_probs, tokens)
    return {"perplexity_interval": perplexity, "bits_per_byte_interval": bits}


def _ranks(values: Values) -> Values:
    """Equal values share their mean rank."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[places]
