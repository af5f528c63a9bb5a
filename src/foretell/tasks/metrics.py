"""Statistics that tasks share."""

import math


def wilson_interval(right: int, total: int) -> list[float]:
    """Return the 95% interval of an accuracy, by Wilson's method, which suits small samples."""
    z = 1.959964
    centre = right + z**2 / 2
    margin = z * math.sqrt(right * (total - right) / total + z**2 / 4)
    return [max(0, centre - margin) / (total + z**2), min(1, (centre + margin) / (total + z**2))]
