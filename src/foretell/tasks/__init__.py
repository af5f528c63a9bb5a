"""The tasks. Each is a folder with its records, its model and its recipe, and one line here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from foretell.checks import check_choice
from foretell.options.tasks import Task

_SPECS = {  # a task's name -> its folder, and its spec in that folder's recipe
    "lm": ("lm", "LM"),
    "choose": ("choose", "CHOOSE"),
    "classify": ("text", "CLASSIFY"),
    "regress": ("text", "REGRESS"),
    "tag": ("tag", "TAG"),
}

if TYPE_CHECKING:
    from foretell.tasks.spec import TaskSpec


def spec_of(task: str) -> "TaskSpec[Any, Any]":
    """Import it only now, since PyTorch takes seconds and `foretell --help` does not need it."""
    check_choice("The task", task, Task)
    folder, name = _SPECS[task]
    return getattr(import_module(f"{__name__}.{folder}.recipe"), name)
