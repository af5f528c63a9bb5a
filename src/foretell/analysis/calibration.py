"""The lowest threshold at which a target share of a model's answers is right, with 90% confidence.

This is Learn then Test (Angelopoulos et al., 2021), with binomial tests in a fixed sequence. They
are exact for a classifier. Where a text has several answers, as it has entities, those fail
together. The tests then count the effective sample size (Korn and Graubard, 1998).
Shapes: N rows, C classes, A answers, T thresholds.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foretell.errors import InputError
from foretell.metrics.intervals import Values, effective_size
from foretell.metrics.scores import Flags
from foretell.predict.detections import Detections, measure_of
from foretell.predict.gate import Gate, fit_score
from foretell.runs.learned import Fingerprints

CONFIDENCE = 0.9
MIN_STEP = 0.0001  # between thresholds
RISK = (1 - CONFIDENCE) / 2  # of a false promise, for each of the two sequences of tests
_THRESHOLDS = np.arange(9999, -1, -1) / 10_000
_SUREST_FRACTION = 0.25  # of the answers, at which the second sequence for a precision starts


class Traffic(NamedTuple):
    """A model's answers to a sample of traffic, copies included."""

    logits: Values  # [N, C]
    right: Flags  # [N], whether the likeliest class is the row's
    keys: Fingerprints  # [N], that copies share
    is_new: Flags  # [N], false where the model was trained on the text's label


class Calibration(NamedTuple):
    gate: Gate
    answered: Flags  # the new rows' answers, each by a score that was not fitted to it
    accuracy_bound: float  # Clopper and Pearson's lower bound, at the level of the tests


class Counts(NamedTuple):
    """What one binomial test reads at each threshold."""

    answered: NDArray[np.intp]  # [T]
    wrong: NDArray[np.intp]  # [T]

    @classmethod
    def of(cls, scores: Values, right: Flags) -> "Counts":
        return cls(_at_least(scores), _at_least(scores[~right]))

    def p_value(self, index: int, accuracy: float) -> float:
        return p_value(int(self.wrong[index]), int(self.answered[index]), accuracy)


class _Candidate(NamedTuple):
    gate: Gate  # whose threshold is the lowest that it may have
    scores: Values  # of the new rows' answers
    tests: list[Counts]  # the first is of those answers
    evidence: NDArray[np.intp]  # [T], the independent answers that there are, if all are right
    start: int | None = None  # the tests begin near this threshold, or else at the most promising


def require_enough(texts: int, target: float) -> None:
    if texts < (needed := math.ceil(math.log(RISK, target))):
        raise InputError(
            f"A target of {target} needs at least {needed:,} different texts that the model has "
            f"not learned from, and the data has {texts:,}. Label more, or lower --target. "
            f"{needed:,} do only if all are answered rightly, so aim for {10 * needed:,}."
        )


def calibrated(traffic: Traffic, target: float, abstains: Sequence[int] = ()) -> Calibration:
    """Return the gate that answers most rows. It never answers with a class that `abstains`."""
    return _best(_candidates(traffic, list(abstains)), target, len(traffic.right), "an accuracy")


def calibrated_precision(
    found: Detections, keys: Fingerprints, is_new: Flags, target: float
) -> Calibration:
    """Return the gate that keeps most answers. `keys` and `is_new` [N] are as in `Traffic`."""
    new = found.of_rows(is_new)
    _, texts, copies = np.unique(keys[is_new], return_inverse=True, return_counts=True)
    texts = texts[new.rows]  # [A]
    weightings = [np.ones(len(texts))]
    if (copies > 1).any():  # they may be common texts, or only a file that was pasted twice
        weightings.append(1 / copies[texts])
    by_text, sizes = zip(*(_effective(new, texts, each) for each in weightings), strict=True)
    # Rows that the model has learned cannot support a promise, but they can break it.
    tests = [Counts.of(new.scores, new.right), Counts.of(found.scores, found.right), *by_text]
    candidate = _Candidate(Gate(found.least_threshold), new.scores, tests, np.min(sizes, axis=0))
    # Scores that are too sure promise a margin where there is none, so a second test starts high.
    start = int(tests[0].answered.searchsorted(_SUREST_FRACTION * len(new.scores)))
    candidates = [candidate, candidate._replace(start=start)]
    return _best(candidates, target, len(keys), measure_of(found.kind))


def lowest_threshold(scores: Values, right: Flags, target: float, risk: float) -> float | None:
    """Test one given score, on rows that have no copies."""
    rows = Counts.of(scores, right)
    index = _last_passed(_Candidate(Gate(0), scores, [rows], rows.answered), target, risk)
    return None if index is None else float(_THRESHOLDS[index])


def _best(candidates: list[_Candidate], target: float, rows: int, measure: str) -> Calibration:
    def passing(aim: float) -> list[tuple[_Candidate, int]]:
        found = ((candidate, _last_passed(candidate, aim, RISK)) for candidate in candidates)
        return [(candidate, index) for candidate, index in found if index is not None]

    if passed := passing(target):
        best, index = max(passed, key=lambda pair: pair[0].tests[0].answered[pair[1]])
        gate = replace(best.gate, threshold=float(_THRESHOLDS[index]), target=target)
        bound = min(_accuracy_bound(test, index) for test in best.tests)
        return Calibration(gate, best.scores >= gate.threshold, bound)
    aims = (percent / 100 for percent in range(int(100 * target), 0, -1))
    reachable = next(filter(passing, aims), None)
    advice = f"They support --target {reachable}. For more, label" if reachable else "Label"
    raise InputError(
        f"On these {rows:,} rows, no threshold reaches {measure} of {target} with "
        f"{CONFIDENCE:.0%} confidence. {advice} more rows, or improve the model."
    )


def _candidates(traffic: Traffic, abstains: list[int]) -> list[_Candidate]:
    """Return the top probability and a fitted score, each with the tests that it must pass."""
    is_new = traffic.is_new
    logits, right, keys = traffic.logits[is_new], traffic.right[is_new], traffic.keys[is_new]
    plain = Gate(MIN_STEP if abstains else 0.0, abstains=abstains)
    scored = [(plain, plain.scores(logits))]
    gives_class = ~np.isin(logits.argmax(axis=1), abstains)
    if gives_class.any():
        fitted = fit_score(logits[gives_class], right[gives_class], keys[gives_class])
        scores = np.zeros(len(right))
        scores[gives_class] = fitted.out_of_fold
        scored.append((replace(plain, weights=fitted.weights, columns=fitted.columns), scores))

    candidates = []
    for gate, scores in scored:
        new_rows = Counts.of(scores, right)
        # Rows that the model has learned cannot support a promise, but they can break it.
        all_rows = Counts.of(gate.scores(traffic.logits), traffic.right)
        texts = _per_text(new_rows, scores, right, keys)
        candidates.append(_Candidate(gate, scores, [new_rows, all_rows, texts], texts.answered))
    return candidates


def _per_text(rows: Counts, scores: Values, right: Flags, keys: Fingerprints) -> Counts:
    """Count each text once, with the rows' share of mistakes or the texts', whichever is larger.

    Copies may come in bursts, or from a file that was pasted twice. Then they are no new evidence.
    """
    _, texts, copies = np.unique(keys, return_inverse=True, return_counts=True)
    highest = np.zeros(len(copies))
    np.maximum.at(highest, texts, scores)
    answered = _at_least(highest)
    mistakes = (np.bincount(texts, weights=~right) / copies)[np.argsort(-highest)]
    of_texts = np.append(0, mistakes.cumsum())[answered]
    of_rows = rows.wrong * answered / rows.answered.clip(1)
    return Counts(answered, np.ceil(np.maximum(of_texts, of_rows) - 1e-9).astype(np.intp))


def _effective(
    found: Detections, texts: NDArray[np.intp], weights: Values
) -> tuple[Counts, NDArray[np.intp]]:
    """Return how many independent answers these are worth, with the same share of mistakes.

    Each answer [A] is of one of the `texts`, and only different texts are taken as independent.
    Also return Kish's size [T], which is their worth if all are right, and depends on no label.
    """
    order = np.argsort(-found.scores, kind="stable")
    texts, weights, is_right = texts[order], weights[order], found.right[order]
    given, right = np.zeros((2, texts.max(initial=0) + 1))  # in each text, so far
    ends, places = np.unique(_at_least(found.scores), return_inverse=True)
    sizes, mistakes, kish_sizes = np.zeros((3, len(ends)), np.intp)
    for index, (start, end) in enumerate(pairwise([0, *ends.tolist()])):
        np.add.at(given, texts[start:end], weights[start:end])
        np.add.at(right, texts[start:end], weights[start:end] * is_right[start:end])
        if total := given.sum():
            sizes[index] = math.floor(min(total, effective_size(right, given)) + 1e-9)
            mistakes[index] = math.ceil(sizes[index] * (1 - right.sum() / total) - 1e-9)
            kish_sizes[index] = math.floor(total**2 / (given @ given) + 1e-9)
    return Counts(sizes[places], mistakes[places]), kish_sizes[places]


def _at_least(scores: Values) -> NDArray[np.intp]:
    """Return how many of the scores reach each threshold [T]."""
    return len(scores) - np.sort(scores).searchsorted(_THRESHOLDS)


def _last_passed(candidate: _Candidate, target: float, risk: float) -> int | None:
    """Test ever lower thresholds until one fails, and return the index of the last that passed."""
    gate, scores, tests, evidence, start = candidate
    stop = np.count_nonzero(gate.threshold <= _THRESHOLDS)
    # No label has a say in where the tests start, or the first would be the best of many.
    if start is None:  # where the scores promise the widest margin, in standard errors
        rows = tests[0].answered
        expected = np.append(0, np.sort(scores)[::-1].cumsum())[rows] / rows.clip(1)
        preference = (expected - target) * np.sqrt(evidence)
    else:
        preference = -np.abs(np.arange(len(_THRESHOLDS)) - start)
    first = int(np.where(target**evidence <= risk, preference, -np.inf)[:stop].argmax())
    # Many thresholds answer the same rows, so only those where a count changes need a test.
    changes = np.diff(np.array(tests)[:, :, first:stop], prepend=-1).any(axis=(0, 1))
    for index in (first + np.flatnonzero(changes)).tolist():
        if any(test.p_value(index, target) > risk for test in tests):
            return None if index == first else index - 1
    return int(stop) - 1


def _accuracy_bound(test: Counts, index: int) -> float:
    low, high = 0.0, 1.0
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if test.p_value(index, middle) <= RISK else (low, middle)
    return low


@lru_cache(maxsize=16)  # with no copies, the tests of one threshold are mostly the same
def p_value(wrong: int, count: int, accuracy: float) -> float:
    """Return the chance of so few mistakes in `count` answers, if that were the true accuracy."""
    fewer = np.arange(wrong)
    ratios = (count - fewer) / (fewer + 1) * (1 - accuracy) / accuracy  # of each term to the last
    return float(np.exp(count * math.log(accuracy) + np.append(0, np.log(ratios).cumsum())).sum())
