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
    finish: Callable[[], None] = lambda: None  # changes the model once more, after the last step
    choices: dict[str, Any] = field(default_factory=dict)  # made before the first step

    @property
    def task(self) -> Objective[Any]:
        return self.stages[-1].task

    @property
    def main(self) -> int:
        """The stage that the summary describes."""
        return [stage.name for stage in self.stages].index(None)

    def summary(self, histories: Sequence[History], settings: dict[str, Any]) -> Metrics:
        """Return what `train --json` prints, given the history of each stage."""
        main, seconds = histories[self.main], sum(it.position.seconds for it in histories)
        shown = {name: it for name, it in self.choices.items() if not isinstance(it, dict)}
        return {
            **self.facts,
            **main.position._replace(seconds=seconds + shown.get("probe_seconds", 0))._asdict(),
            "tokens_per_second": sum(history.tokens for history in histories) / (seconds or 1),
            "best_step": main.best_step if main.best else int(main.position.steps),
            "valid": self.evaluate() if self.evaluate else main.best or self.facts["valid"],
            "settings": {"base": self.base or "scratch", **settings},
            **({"choices": shown} if shown else {}),
        }
