"""A run that is ready to start, and the choices that all recipes make alike."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic

from foretell.errors import InputError
from foretell.options import Training, flag
from foretell.tasks.base import Example, Metrics, Task
from foretell.training.loop import Draw
from foretell.training.plan import Plan

_SCRATCH_ONLY = "tokenizer", "vocab_size", "layers", "width", "heads"


@dataclass(frozen=True)
class Job(Generic[Example]):
    task: Task[Example]
    draw: Draw[Example]
    valid: Sequence[Example]
    plan: Plan
    records: int  # read from the training data
    base: str | None
    evaluate: Callable[[], Metrics] | None = None  # when `valid` is only a sample of the data


def chosen_base(options: Training, default: str | None) -> str | None:
    """Return the model to start from, or None for training from scratch."""
    base = options.base or default
    if base is None or base == "scratch":
        refuse(options, ["freeze"], "needs a trained model. Give --base")
        return None
    refuse(options, _SCRATCH_ONLY, f"is fixed by the base model, {base}. Use --base scratch")
    return os.fspath(base)


def refuse(options: Training, names: Sequence[str], reason: str) -> None:
    """An option that would have no effect is an error."""
    for name in names:
        if getattr(options, name) not in (None, False, "default"):
            raise InputError(f"{flag(name)} {reason}, or leave it out.")
