"""A training log as line charts, which the report's template draws as SVG."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

Entry = dict[str, Any]
Points = list[tuple[float, float]]  # (step, value)

# These are on one scale.
_SCORES = "accuracy", "micro_f1", "macro_f1", "entity_f1", "pearson", "spearman", "agreement"
_MAX_POINTS = 500


class Axis(NamedTuple):
    low: float
    high: float
    ticks: list[float]

    @classmethod
    def covering(cls, values: Iterable[float], *, least_gap: float = 0) -> "Axis":
        """Span the values with a little to spare, and put about five ticks on round numbers."""
        ordered = sorted(values)
        low, high = ordered[0], ordered[-1]
        margin = (high - low) * 0.04 or abs(high) * 0.1 or 1
        low, high = low - margin, high + margin
        rough = max((high - low) / 6, least_gap)
        power = 10 ** math.floor(math.log10(rough))
        gap = next(power * multiple for multiple in (1, 2, 5, 10) if power * multiple >= rough)
        counts = range(math.ceil(low / gap), math.floor(high / gap) + 1)
        return cls(low, high, [count * gap for count in counts])

    def place(self, value: float, start: float, end: float) -> float:
        """Return where a value lies when the axis is drawn from `start` to `end`."""
        return round(start + (end - start) * (value - self.low) / (self.high - self.low), 1)


class Chart(NamedTuple):
    title: str
    lines: dict[str, Points]
    x: Axis
    y: Axis
    kept: int | None  # the step whose weights were saved


def charts(log: list[Entry], best_step: int | None) -> list[Chart]:
    """Return a chart for each thing that the log has values of."""
    stage = [entry for entry in log if entry.get("stage") == "lm"]
    main = [entry for entry in log if "stage" not in entry]
    scores = {name.replace("_", " "): _points(main, name, valid=True) for name in _SCORES}
    scores = {name: points for name, points in scores.items() if len(points) > 1}
    possible = [
        _chart("Language-model stage: loss", _losses(stage)),
        _chart("Loss", _losses(main), best_step),
        _chart("Validation scores", scores, best_step),
        _chart("Language-model loss", {"training": _points(main, "lm_loss")}),
        _chart("Learning rate", {"rate": _points(main, "lr")}),
    ]
    return [chart for chart in possible if chart]


def _losses(log: list[Entry]) -> dict[str, Points]:
    return {"training": _points(log, "loss"), "validation": _points(log, "loss", valid=True)}


def _points(log: list[Entry], name: str, *, valid: bool = False) -> Points:
    points = []
    for entry in log:
        value = (entry.get("valid", {}) if valid else entry).get(name)
        if value is not None and math.isfinite(value):
            points.append((entry["step"], value))
    return points[: -1 : len(points) // _MAX_POINTS + 1] + points[-1:]


def _chart(title: str, lines: dict[str, Points], kept: int | None = None) -> Chart | None:
    lines = {name: points for name, points in lines.items() if points}
    if not lines:
        return None
    steps, values = zip(*(point for points in lines.values() for point in points), strict=True)
    x = Axis.covering([0, kept or 0, *steps], least_gap=1)
    return Chart(title, lines, x, Axis.covering(values), kept)
