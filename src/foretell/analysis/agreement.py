"""The quickest cascade that gives its teacher's answer on a share of traffic, with 90% confidence.

The tests are those of `calibration.py`. One set of texts picks two chains of students. Another
tests each chain at ever lower margins until one fails, and each chain takes half of the risk.
Shapes: N different texts, T steps.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from foretell.analysis.calibration import RISK, p_value
from foretell.metrics.intervals import Values
from foretell.metrics.scores import Flags
from foretell.runs.learned import Fingerprints
from foretell.tokens.ragged import Ids

WORTHWHILE = 0.8  # of the teacher's cost, at most
# How much more margin the first of two students needs, since asking the second costs little.
_EXTRA_MARGINS = 0.0, 0.5, 1.0, 2.0, 4.0
_MIN_LONG_TEXTS = 100  # for a test of their own
_STEPS = np.append(np.inf, np.arange(4000, -801, -1) / 200)  # [T] the last student's least margin


class Sample(NamedTuple):
    """A sample of traffic. No student has learned the texts that choose, or those that test."""

    rows: Ids  # [N] how often each text came
    keys: Fingerprints  # [N] that copies share
    chooses: Flags  # [N]
    tests: Flags  # [N]
    lengths: Ids  # [N] in characters


class Student(NamedTuple):
    name: str
    cost: float  # of a text, where the teacher's is 1
    margins: Values  # [N]
    agrees: Flags  # [N] whether its whole answer is the teacher's


class Found(NamedTuple):
    """With no students, it is the teacher alone."""

    students: tuple[Student, ...] = ()
    margins: tuple[float, ...] = ()  # one fewer than the students, if the teacher is left out
    reached: tuple[float, ...] = (1.0,)  # the share of traffic that is expected at each stage
    cost: float = 1.0

    @property
    def has_teacher(self) -> bool:
        return len(self.margins) == len(self.students)


def texts_needed(target: float) -> int:
    """Return the fewest texts that can show this agreement, if every one of them agrees."""
    return math.ceil(math.log(RISK, target))


def quickest(students: Sequence[Student], sample: Sample, target: float) -> Found:
    """`students` are in order of cost."""
    tested = [chain.at(_last_passed(chain, target)) for chain in _chosen(students, sample, target)]
    worthwhile = (found for found in tested if found.cost <= WORTHWHILE)
    return min(worthwhile, key=lambda found: found.cost, default=Found())


def is_enough(student: Student, sample: Sample, target: float) -> bool:
    """Whether the student will likely reach the target alone. No test text is used."""
    chain = _Chain((student,), 0.0, sample)
    return not chain.at(_likely_step(chain, target)).has_teacher


class _Chain:
    """Students in turn, whose least margins fall together from one step to the next."""

    def __init__(self, students: tuple[Student, ...], extra: float, sample: Sample) -> None:
        self.students, self.sample, self._extras = students, sample, (extra, 0.0)[-len(students) :]
        # For each stage, the highest step at which an earlier one answers each text.
        self._taken = [np.full(len(sample.rows), -np.inf)]
        for student, own in zip(students, self._extras, strict=True):
            self._taken.append(np.maximum(self._taken[-1], student.margins.clip(0, 1e9) - own))

    def wrong(self, weights: Values) -> Values:
        """Return the weight of the texts that get another answer than the teacher's [T]."""
        total = np.zeros(len(_STEPS))
        for student, before, after in zip(
            self.students, self._taken, self._taken[1:], strict=False
        ):
            differs = weights * ~student.agrees
            total += _at_least(after, differs) - _at_least(before, differs)
        return total

    def at(self, step: int, among: Flags | None = None) -> Found:
        """Return the cascade at this step, with its cost as measured `among` some texts."""
        margins = [round(float(_STEPS[step] + extra), 3) for extra in self._extras]
        # A student that needs no margin answers all that reaches it, and is the last stage.
        count = next((index for index, margin in enumerate(margins) if margin <= 0), len(margins))
        students, weights = self.students[: count + 1], _traffic_weights(self.sample, among)
        reached = [float(weights @ (taken < _STEPS[step])) for taken in self._taken[: count + 1]]
        costs = [*(student.cost for student in students), 1.0]
        cost = sum(fraction * own for fraction, own in zip(reached, costs, strict=False))
        return Found(students, tuple(margins[:count]), tuple(reached), cost)


def _chosen(students: Sequence[Student], sample: Sample, target: float) -> list[_Chain]:
    """Return the most promising student, and the most promising two in turn."""

    def cost(chain: _Chain) -> float:
        return chain.at(_likely_step(chain, target), sample.chooses).cost

    singles = [_Chain((student,), 0.0, sample) for student in students]
    pairs = [
        _Chain(pair, extra, sample)
        for pair in combinations(students, 2)
        for extra in _EXTRA_MARGINS
    ]
    return [min(chains, key=cost) for chains in (singles, pairs) if chains]


def _likely_step(chain: _Chain, target: float) -> int:
    """Return the last step that would pass, if the texts that test were like those that choose."""
    texts = len(np.unique(chain.sample.keys[chain.sample.tests]))
    allowed = next(wrong for wrong in range(texts + 1) if p_value(wrong + 1, texts, target) > RISK)
    rates = np.max([wrong / count for wrong, count in _tests(chain, chain.sample.chooses)], axis=0)
    return int(np.append(rates > allowed / texts, True).argmax()) - 1


def _last_passed(chain: _Chain, target: float) -> int:
    """At the first step every text goes to the teacher, which needs no test."""
    tests = list(_tests(chain, chain.sample.tests))
    changes = np.diff([wrong for wrong, _ in tests], prepend=-1).any(axis=0)
    for step in np.flatnonzero(changes).tolist():
        if any(p_value(int(wrong[step]), count, target) > RISK for wrong, count in tests):
            return max(0, step - 1)
    return len(_STEPS) - 1


def _tests(chain: _Chain, held_out: Flags) -> Iterator[tuple[Values, int]]:
    """Yield what each binomial test reads: the disagreements at each step [T], and of how many."""
    rows, copies = chain.sample.rows, _copies(chain.sample)
    # Copies are no new evidence. So each text counts once, with the rows' share of disagreements
    # or the texts', whichever is larger.
    texts = len(np.unique(chain.sample.keys[held_out]))
    of_texts = chain.wrong(held_out * rows / copies)
    of_rows = chain.wrong(held_out * rows / rows[held_out].sum() * texts)
    yield np.ceil(np.maximum(of_texts, of_rows) - 1e-6), texts
    # Students are wrong more often on longer texts, which short ones would hide. So the longer
    # half must do as well as all must, and the agreement survives some drift in length.
    is_long = held_out & (chain.sample.lengths > np.median(chain.sample.lengths[held_out]))
    long_texts = len(np.unique(chain.sample.keys[is_long]))
    if long_texts >= _MIN_LONG_TEXTS:
        yield np.floor(chain.wrong(is_long * rows / copies) * texts / long_texts + 1e-6), texts
    # Rows that a stage has learned cannot support a promise, but they can break it.
    yield np.rint(chain.wrong(rows.astype(np.float64))), int(rows.sum())


def _traffic_weights(sample: Sample, among: Flags | None) -> Values:
    """Return the share of later traffic that each text stands for [N].

    A common text will come again. The others will be new, as those are that no student has learned.
    """
    copies = _copies(sample)
    is_common = copies > 2 * np.median(copies)
    new = sample.rows * (sample.tests if among is None else among) * ~is_common
    weights = sample.rows * is_common + new * sample.rows[~is_common].sum() / max(1, new.sum())
    return weights / max(1, weights.sum())


def _copies(sample: Sample) -> Values:
    """Return the rows of each text and of its copies [N]."""
    groups = np.unique(sample.keys, return_inverse=True)[1]
    return np.bincount(groups, sample.rows).astype(np.float64)[groups]


def _at_least(scores: Values, weights: Values) -> Values:
    """Return the weight of the scores that reach each step [T]."""
    order = np.argsort(-scores)
    return np.append(0, weights[order].cumsum())[(-scores[order]).searchsorted(-_STEPS, "right")]
