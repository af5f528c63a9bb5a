"""How far a run has come, and the log that it leaves."""

from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, NamedTuple

from foretell.training.objective import Metrics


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
    log: list[dict[str, Any]] = field(default_factory=list)
    _unlogged: list[dict[str, float]] = field(default_factory=list)

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "History":
        return replace(cls(**values), position=Position(*values["position"]))

    @property
    def tokens_per_second(self) -> float:
        return self.tokens / self.position.seconds

    def add_step(self, position: Position, tokens: int, losses: dict[str, float]) -> None:
        self.position = position
        self.tokens += tokens
        self._unlogged.append(losses)

    def log_losses(self, rate: float) -> None:
        """Log each loss's mean since the last entry."""
        steps, self._unlogged = self._unlogged, []
        self.losses = {name: fmean(step[name] for step in steps) for name in steps[0]}
        self.record(**self.losses, lr=rate)

    def record(self, **values: Any) -> None:
        steps, epochs, seconds = self.position
        self.log.append({"step": steps, "epoch": epochs, "seconds": seconds, **values})
