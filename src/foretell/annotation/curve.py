"""The learning curve: how probes on the first so many labels do on all of the random rows."""

import threading
from typing import TypedDict

from foretell.annotation.learner import Learner
from foretell.annotation.probe import Probe
from foretell.annotation.rows import Row
from foretell.metrics.intervals import proportion_interval

_SIZES = [round(first * 10**power) for power in (1, 2, 3) for first in (1, 1.5, 2, 3, 4, 5.5, 7.5)]


class Point(TypedDict):
    labels: int
    value: float
    interval: list[float]


class Curve:
    def __init__(self, learner: Learner) -> None:
        self._learner, self._lock = learner, threading.Lock()
        self._probes: dict[int, tuple[list[Row], Probe | None]] = {}  # by the number of labels

    def points(self) -> list[Point]:
        labels = self._learner.caught_up().labels
        train, test = (
            [row for row in rows if row.answer is not None] for rows in (labels.train, labels.test)
        )
        # Points that would crowd the left edge are left out.
        sizes = [size for size in _SIZES if len(train) / 25 < size < len(train)]
        points = list[Point]()
        with self._lock:
            probes = {size: self._probe_on(train[:size]) for size in [*sizes, len(train)] if test}
            self._probes = {size: (train[:size], probe) for size, probe in probes.items()}
        for size, probe in probes.items():
            if probe:
                parts, wholes = probe.ratio(test, self._learner.encoder.states)
                if interval := proportion_interval(parts, wholes):
                    value = float(parts.sum() / wholes.sum())
                    points.append({"labels": size, "value": value, "interval": interval})
        return points

    def _probe_on(self, rows: list[Row]) -> Probe | None:
        """It knows only the classes of these rows, so nothing of the random rows reaches it."""
        earlier, probe = self._probes.get(len(rows), (None, None))
        if earlier == rows:
            return probe
        return self._learner.probe_on(rows, sorted({name for row in rows for name in row.names}))
