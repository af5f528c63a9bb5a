"""A run that is ready to start."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from foretell.training.history import History
from foretell.training.loop import Stage
from foretell.training.objective import Metrics, Objective


@dataclass(frozen=True)
class Job:
    stages: list[Stage]  # the last trains the model that is saved
    base: str | None
    checksums: dict[str, int]
    facts: Metrics  # about the data, for the summary
    specimen: str  # a validation text, for the report
    evaluate: Callable[[], Metrics] | None = None  # when validation reads only a sample of the data
    choices: dict[str, Any] = field(default_factory=dict)  # made before the first step

    @property
    def task(self) -> Objective[Any]:
        return self.stages[-1].task

    def summary(self, histories: Sequence[History], settings: dict[str, Any]) -> Metrics:
        """Return what `train --json` prints, given the history of each stage."""
        last, seconds = histories[-1], sum(history.position.seconds for history in histories)
        return {
            **self.facts,
            **last.position._replace(seconds=seconds)._asdict(),
            "tokens_per_second": sum(history.tokens for history in histories) / (seconds or 1),
            "best_step": last.best_step,
            "valid": self.evaluate() if self.evaluate else last.best,
            "settings": {"base": self.base or "scratch", **settings},
            **({"choices": self.choices} if self.choices else {}),
        }
