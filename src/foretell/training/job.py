"""A run that is ready to start, and the choices that all recipes make alike."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from foretell.checks import refuse
from foretell.options import Training
from foretell.training.history import History
from foretell.training.loop import Stage
from foretell.training.objective import Metrics, Task

_SCRATCH_ONLY = "preset", "tokenizer", "vocab_size", "layers", "width", "heads"


@dataclass(frozen=True)
class Job:
    stages: list[Stage]  # the last trains the task itself
    records: int  # read from the training data
    base: str | None
    checksums: dict[str, int]
    specimen: str  # a validation text, for the report
    evaluate: Callable[[], Metrics] | None = None  # when validation reads only a sample of the data

    @property
    def task(self) -> Task[Any]:
        return self.stages[-1].task

    def summary(self, histories: Sequence[History], settings: dict[str, Any]) -> Metrics:
        """Return what `train --json` prints, given the history of each stage."""
        last, labels = histories[-1], self.task.settings().get("labels")
        seconds = sum(history.position.seconds for history in histories)
        return {
            "examples": self.records,
            **({"labels": labels} if labels else {}),
            **last.position._replace(seconds=seconds)._asdict(),
            "tokens_per_second": sum(history.tokens for history in histories) / (seconds or 1),
            "best_step": last.best_step,
            "valid": self.evaluate() if self.evaluate else last.best,
            "settings": {"base": self.base or "scratch", **settings},
        }


def chosen_base(options: Training, default: str | None) -> str | None:
    """Return the model to start from, or None for training from scratch."""
    base = options.base or default
    if base is None or base == "scratch":
        needing = ["freeze", "unfreeze", "layer_decay"] + ["recipe"] * (options.recipe == "ulmfit")
        refuse(options, needing, "needs a trained model. Give --base")
        return None
    refuse(options, _SCRATCH_ONLY, f"is fixed by the base model, {base}. Use --base scratch")
    return os.fspath(base)
