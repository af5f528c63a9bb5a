"""95% confidence intervals over rows. Each has a closed form, so none needs a bootstrap.

A metric is a ratio: the sum of the rows' `parts` [N] over the sum of their `wholes` [N].
"""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
Interval = list[float] | None  # None where the rows allow none

Z = 1.959964  # the 97.5% point of the normal distribution
_PRIOR_ROWS = 2  # pseudo-counts, which stand in for the mistakes that a small sample misses


def wilson_interval(successes: float, total: float) -> list[float]:
    """Wilson's interval of a proportion suits few rows, and has width even if all are right."""
    centre, scale = successes + Z**2 / 2, total + Z**2
    margin = Z * math.sqrt(successes * (total - successes) / total + Z**2 / 4)
    low, high = (centre - margin) / scale, (centre + margin) / scale
    return [low if successes else 0.0, high if successes < total else 1.0]


def effective_size(parts: Values, wholes: Values) -> float:
    """Return the effective sample size: how many independent trials would be as precise.

    It is Kish's size where each row is all right or all wrong, and more as rows vary less.
    """
    proportion, squares = parts.sum() / wholes.sum(), wholes @ wholes
    spread = np.square(parts - proportion * wholes).sum() / (
        proportion * (1 - proportion) * squares or 1
    )
    seen = min((parts > 0).sum(), (parts < wholes).sum())
    spread = (seen * spread + _PRIOR_ROWS) / (seen + _PRIOR_ROWS)
    return float(wholes.sum() ** 2 / squares / spread)


def proportion_interval(parts: Values, wholes: Values) -> Interval:
    """For an accuracy or an F1. With one answer in each row, it is Wilson's."""
    if not wholes.any():
        return None
    size = effective_size(parts, wholes)
    return wilson_interval(float(parts.sum() / wholes.sum()) * size, size)


def macro_interval(scores: Values, sizes: Values) -> list[float]:
    """For the mean of the classes' F1 [C], each from so many independent answers.

    Each end is the further of two. Adding the classes' margins in squares (Zou and Donner, 2008)
    suits a few rare classes, and Wilson's on the harmonic total suits many small ones.
    """
    mean, size = float(scores.mean()), len(sizes) ** 2 / float((1 / sizes).sum())
    ends = np.array(list(map(wilson_interval, scores * sizes, sizes)))  # [C, 2]
    below, above = (np.linalg.norm(ends - scores[:, None], axis=0) / len(scores)).tolist()
    low, high = wilson_interval(mean * size, size)
    return [min(low, mean - below), max(high, mean + above)]


def cost_interval(parts: Values, wholes: Values) -> Interval:
    """For an error or a loss, which is positive and skewed: the jackknife's t on its logarithm."""
    if np.count_nonzero(parts) < 2 or np.count_nonzero(wholes) < 2:
        return None
    value, count = float(parts.sum() / wholes.sum()), len(parts)
    influences = np.square((parts / value - wholes) / (wholes.sum() - wholes))
    # A few rows seldom hold the rare large error, so the largest influence counts twice.
    margin = t_quantile(count - 1) * math.sqrt(influences.sum() + influences.max())
    return [value / math.exp(margin), value * math.exp(margin)] if 1e-9 < margin < 10 else None


def correlation_interval(first: Values, second: Values, *, ranks: bool) -> Interval:
    """Fisher's z, with Bonett and Wright's variance for ranks, or the jackknife's if it is more."""
    x, y = ((values - values.mean()) / values.std() for values in (first, second))
    count = len(x)
    if count < 4:
        return None
    r = float(x @ y) / count
    if not np.isfinite(r):
        return None
    limit = 1 - (12 / (count**3 - count) if ranks else 1e-12)  # as if a perfect order had one swap
    spreads = ((count - 1 - x**2) * (count - 1 - y**2)).clip(1e-12)
    without = np.arctanh((((count - 1) * r - x * y) / np.sqrt(spreads)).clip(-limit, limit))  # [N]
    variance = (1 + r**2 / 2 if ranks else 1) / (count - 3)
    margin = Z * math.sqrt(max(variance, (count - 1) * without.var()))
    low, high = np.tanh(
        np.arctanh(np.clip(r, -limit, limit)) + np.array([-margin, margin])
    ).tolist()
    return [max(-1.0, min(low, r)), min(1.0, max(high, r))]


@cache
def t_quantile(degrees: int) -> float:
    """Return the 97.5% point of Student's t. With t = √ν tan θ, θ has the density cos^(ν-1) θ."""
    angles = np.linspace(0, min(np.pi / 2, 10 / math.sqrt(degrees)), 100_001)
    density = np.cos(angles) ** (degrees - 1)
    mass = np.append(0, np.cumsum(density[1:] + density[:-1]))
    return math.sqrt(degrees) * math.tan(np.interp(0.95 * mass[-1], mass, angles))
