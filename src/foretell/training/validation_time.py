"""Validation within a budget of time: first fewer checks, and then a random sample of the rows."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from foretell.training import ranks
from foretell.training.history import History
from foretell.training.objective import Objective
from foretell.training.plan import Plan

MIN_ROWS = 20  # that are validated on, however short the time
_FRACTION, _FRACTION_WITHOUT_STEPS = 1 / 3, 0.8  # of the time, at most
_FINAL_FRACTION = 1 / 6  # of the time, at most, for what is measured after the last step
_TIMED_TOKENS, _TIMING_FRACTION = 512, 0.002  # more tokens are timed until that share is spent

Row = TypeVar("Row")


def sampling_order(count: int) -> list[int]:
    """Return the indices of so many validation rows. Any sample of them is a prefix of this."""
    return np.random.default_rng(0).permutation(count).tolist()


def sample_of_fraction(rows: Sequence[Row], fraction: float, fewest: int = MIN_ROWS) -> list[Row]:
    """Return a random share of the rows, in their order."""
    count = max(fewest, int(fraction * len(rows)))
    return [rows[index] for index in sorted(sampling_order(len(rows))[:count])]


def within_time(
    task: Objective[Any],
    valid: Sequence[Any],
    plan: Plan,
    history: History,
    *,
    checks_before: int,
    final_tokens: int = 0,
) -> tuple[Sequence[Any], Plan]:
    """Return the rows to validate on, and a plan that leaves the time for that.

    It also leaves time for `history.final_fraction` of the `final_tokens`, read afterwards.
    """
    fewest = MIN_ROWS if task.metric else 1  # a language model's loss rests on every token
    if not (plan.budget.seconds and valid) or (len(valid) <= fewest and not final_tokens):
        return valid, plan
    order, began, budget = sampling_order(len(valid)), time.perf_counter(), plan.budget.seconds
    # The last rows are timed, since a probe may have kept the frozen states of the first.
    timed = [valid[index] for index in order[::-1]]
    one_pass = ranks.on_leader(lambda: _seconds_to_read(task, timed, budget * _TIMING_FRACTION))
    timing = ranks.on_leader(lambda: time.perf_counter() - began)
    seconds = max(budget / 2, budget - timing)
    if final_tokens:
        needed = one_pass * final_tokens / sum(example.size for example in valid)
        history.final_fraction = min(1, seconds * _FINAL_FRACTION / needed)
        seconds -= history.final_fraction * needed
    if plan.budget.steps == 0:
        checks, passes, allowed = plan.checks, 1, seconds * _FRACTION_WITHOUT_STEPS
    else:
        allowed = seconds * _FRACTION
        checks = int(np.clip(allowed / one_pass - checks_before, 1, plan.checks))
        passes = checks + checks_before
    count = int(np.clip(len(valid) * allowed / (passes * one_pass), fewest, len(valid)))
    if history.best:  # a resumed run compares on the same rows
        count = history.best["examples"] if "sampled_from" in history.best else len(valid)
    left = seconds - min(allowed, passes * one_pass * count / len(valid))
    if history.position.seconds < budget:  # a resumed run still ends with a check
        left = min(budget, max(left, 1.01 * history.position.seconds))
    plan = replace(plan, checks=checks, budget=replace(plan.budget, seconds=left))
    return [valid[index] for index in sorted(order[:count])], plan


def _seconds_to_read(task: Objective[Any], examples: Sequence[Any], enough: float) -> float:
    """Estimate it from the first few. A quick model is timed on more, for `enough` seconds."""
    tokens, wanted = np.cumsum([example.size for example in examples]), _TIMED_TOKENS
    while True:
        count = min(len(examples), 1 + int(tokens.searchsorted(wanted)))
        began = time.perf_counter()
        task.measure(examples[:count])
        seconds, wanted = time.perf_counter() - began, 4 * tokens[count - 1]
        if seconds >= enough or count == len(examples):
            return max(1e-9, float(seconds * tokens[-1] / tokens[count - 1]))
