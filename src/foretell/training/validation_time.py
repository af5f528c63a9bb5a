"""Validation within a budget of time: first fewer checks, and then a random sample of the rows."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from foretell.training import ranks
from foretell.training.history import History
from foretell.training.objective import Objective
from foretell.training.plan import Plan

FEWEST_ROWS = 20  # that are validated on, however short the time
_SHARE, _SHARE_WITHOUT_STEPS = 1 / 3, 0.8  # of the time, at most
_TIMED_TOKENS = 512


def sampling_order(count: int) -> list[int]:
    """Return the indices of so many validation rows. Any sample of them is a prefix of this."""
    return np.random.default_rng(0).permutation(count).tolist()


def within_time(
    task: Objective[Any], valid: Sequence[Any], plan: Plan, history: History, *, checks_before: int
) -> tuple[Sequence[Any], Plan]:
    """Return the rows to validate on, and a plan that leaves the time for that."""
    if not plan.budget.seconds or len(valid) <= FEWEST_ROWS:
        return valid, plan
    order, began = sampling_order(len(valid)), time.perf_counter()
    # The last rows are timed, since a probe may have kept the frozen states of the first.
    one_pass = ranks.on_leader(lambda: _seconds_to_read(task, [valid[at] for at in order[::-1]]))
    timing = ranks.on_leader(lambda: time.perf_counter() - began)
    seconds = max(plan.budget.seconds / 2, plan.budget.seconds - timing)
    if plan.budget.steps == 0:
        checks, passes, allowed = plan.checks, 1, seconds * _SHARE_WITHOUT_STEPS
    else:
        allowed = seconds * _SHARE
        checks = int(np.clip(allowed / one_pass - checks_before, 1, plan.checks))
        passes = checks + checks_before
    count = int(np.clip(len(valid) * allowed / (passes * one_pass), FEWEST_ROWS, len(valid)))
    count = history.best.get("examples", count)  # a resumed run compares on the same rows
    left = seconds - min(allowed, passes * one_pass * count / len(valid))
    if history.position.seconds < plan.budget.seconds:  # a resumed run still ends with a check
        left = max(left, 1.01 * history.position.seconds)
    plan = replace(plan, checks=checks, budget=replace(plan.budget, seconds=left))
    return [valid[at] for at in sorted(order[:count])], plan


def _seconds_to_read(task: Objective[Any], examples: Sequence[Any]) -> float:
    """Estimate it from the first few."""
    tokens = np.cumsum([example.size for example in examples])
    count = min(len(examples), 1 + int(tokens.searchsorted(_TIMED_TOKENS)))
    began = time.perf_counter()
    task.measure(examples[:count])
    return max(1e-9, float((time.perf_counter() - began) * tokens[-1] / tokens[count - 1]))
