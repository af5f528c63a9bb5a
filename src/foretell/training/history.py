"""How far a run has come, and the log that it leaves."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, NamedTuple

from foretell.metrics.scores import Metrics
from foretell.runs import schema

# A step that takes longer than both this many seconds and this many usual steps means that the
# computer slept.
_ASLEEP_AFTER, _USUAL_STEPS = 60, 20


class Position(NamedTuple):
    """The work done so far, in each unit that a budget can have."""

    steps: float = 0
    epochs: float = 0.0
    seconds: float = 0.0  # of training alone

    def halfway_to(self, other: "Position") -> "Position":
        return Position(*map(fmean, zip(self, other, strict=True)))


@dataclass
class History:
    position: Position = Position()
    tokens: int = 0
    losses: dict[str, float] = field(default_factory=dict)  # the last logged means
    best: Metrics = field(default_factory=dict)  # the validation of the weights that are kept
    best_step: int = 0
    undone: bool = False  # whether the stage did harm, so that its starting weights were kept
    log: list[dict[str, Any]] = field(default_factory=list)
    unlogged: list[dict[str, float]] = field(default_factory=list)
    final_fraction: float = 1.0  # of the validation data that --time allows at the end

    @classmethod
    def from_stored(cls, stored: schema.Json) -> "History":
        history = cls(**schema.HISTORY.keywords(stored))
        return replace(history, position=Position(*history.position))

    def as_stored(self) -> schema.Json:
        return schema.HISTORY.store(self)

    @property
    def tokens_per_second(self) -> float:
        return self.tokens / self.position.seconds

    def add_step(self, position: Position, tokens: int, losses: dict[str, float]) -> None:
        self.position = position
        self.tokens += tokens
        self.unlogged.append(losses)

    def log_losses(self, rate: float) -> None:
        """Log each loss's mean since the last entry."""
        steps, self.unlogged = self.unlogged, []
        self.losses = {name: fmean(step[name] for step in steps) for name in steps[0]}
        self.record(**self.losses, lr=rate)

    def record(self, **values: Any) -> None:
        steps, epochs, seconds = self.position
        self.log.append({"step": steps, "epoch": epochs, "seconds": seconds, **values})


class Stopwatch:
    """The time that each step spends on training alone."""

    def __init__(self) -> None:
        self._started = time.perf_counter()

    def lap(self, before: Position) -> float:
        """Return the seconds since the last lap. A computer's sleep must not use up the budget."""
        started, self._started = self._started, time.perf_counter()
        seconds = self._started - started
        usual = before.seconds / before.steps if before.steps else seconds
        return usual if seconds > max(_ASLEEP_AFTER, _USUAL_STEPS * usual) else seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        stopped = time.perf_counter()
        yield
        self._started += time.perf_counter() - stopped
