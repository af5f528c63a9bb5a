"""The lowest threshold at which a classifier's answers reach an accuracy, with 90% confidence.

This is Learn then Test (Angelopoulos et al., 2021), with exact binomial tests in a fixed sequence.
Shapes: N rows, C classes.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from torch import Tensor

from foretell.changes import changed
from foretell.errors import InputError
from foretell.runs.learned import fingerprint
from foretell.tasks.labelling import Example, Labelling
from foretell.tasks.text.gate import Gate, fit_score

CONFIDENCE = 0.9
_RISK = (1 - CONFIDENCE) / 2  # of a false promise, for each of the two scores that are tested
_THRESHOLDS = np.arange(9999, -1, -1) / 10_000


def new_rows(task: Labelling[Any, Any], rows: Sequence[Example], target: float) -> list[Example]:
    """Return the first copy of each text that the model has not learned from, if they suffice."""
    unseen, firsts = [it for it in rows if not task.has_learned(it)], dict[int, Example]()
    for it in unseen:
        firsts.setdefault(fingerprint(it.item.text), it)
    if count := len(rows) - len(unseen):
        changed("rows_left_out", count, f"Leaving out {count:,} rows that the model has learned.")
    if count := len(unseen) - len(firsts):
        changed("rows_left_out", count, f"Leaving out {count:,} rows that repeat an earlier text.")
    if len(firsts) < (needed := math.ceil(math.log(_RISK, target))):
        raise InputError(
            f"A target of {target} needs at least {needed:,} different texts that the model has "
            f"not learned from, and the data has {len(firsts):,}. Label more, or lower --target. "
            f"{needed:,} do only if all are answered rightly, so aim for {10 * needed:,}."
        )
    return list(firsts.values())


def calibrated(logits: Tensor, right: Tensor, target: float) -> tuple[Gate, Tensor]:
    """Return the gate that answers most of these rows, and which it answers [N]."""
    candidates = (list[list[float]](), Gate(0).scores(logits)), fit_score(logits, right)

    def gates(aim: float) -> list[tuple[Gate, Tensor]]:
        return [
            (Gate(threshold, weights, aim), scores >= threshold)
            for weights, scores in candidates
            if (threshold := lowest_threshold(scores, right, aim, _RISK)) is not None
        ]

    if found := gates(target):
        return max(found, key=lambda it: int(it[1].sum()))
    best = next(filter(gates, (it / 100 for it in range(int(100 * target), 0, -1))), None)
    advice = f"They support --target {best}. For more, label" if best else "Label"
    raise InputError(
        f"On these {len(right):,} rows, no threshold reaches an accuracy of {target} with "
        f"{CONFIDENCE:.0%} confidence. {advice} more rows, or improve the model."
    )


def lowest_threshold(scores: Tensor, right: Tensor, target: float, risk: float) -> float | None:
    """Test ever lower thresholds until one fails, and return the last that passed."""
    answered, wrong = (
        len(it) - np.sort(it).searchsorted(_THRESHOLDS) for it in (scores, scores[~right])
    )
    # The tests start where the scores promise the widest margin, in standard errors.
    expected = np.append(0, np.sort(scores)[::-1].cumsum())[answered]
    margins = (expected - target * answered) / np.sqrt(answered.clip(1))
    first = np.where(target**answered <= risk, margins, -np.inf).argmax()
    passed, p_value = None, cache(_p_value)  # many thresholds answer the same rows
    for at in range(first, len(_THRESHOLDS)):
        if p_value(wrong[at], answered[at], target) > risk:
            break
        passed = float(_THRESHOLDS[at])
    return passed


def accuracy_bound(right: Tensor) -> float:
    """Return Clopper and Pearson's lower bound for these answers, at the level of their test."""
    low, high = 0.0, 1.0
    while low < (middle := (low + high) / 2) < high:
        is_ruled_out = _p_value(int((~right).sum()), len(right), middle) <= _RISK
        low, high = (middle, high) if is_ruled_out else (low, middle)
    return low


def _p_value(wrong: int, count: int, accuracy: float) -> float:
    """Return the chance of so few mistakes in `count` answers, if that were the true accuracy."""
    fewer = np.arange(wrong)
    ratios = (count - fewer) / (fewer + 1) * (1 - accuracy) / accuracy  # of each term to the last
    return float(np.exp(count * math.log(accuracy) + np.append(0, np.log(ratios).cumsum())).sum())
