"""Choosing a task's recipe, and refusing the options that it would ignore."""

from foretell.files.in_memory import with_class_names
from foretell.files.tables import Source
from foretell.options import WITH_CLASSES, Reading, TaskName, Training, refuse_foreign
from foretell.tasks.choose import recipe as choose
from foretell.tasks.lm import recipe as lm
from foretell.tasks.tag import recipe as tag
from foretell.tasks.text import ulmfit
from foretell.training.job import Job
from foretell.training.recipes import classify, regress

_RECIPES = {"lm": lm, "choose": choose, "classify": classify, "regress": regress, "tag": tag}


def prepare(
    task: TaskName, train: Source, valid: Source | None, options: Training, reading: Reading
) -> Job:
    refuse_foreign(task, options, reading)
    if task in WITH_CLASSES:
        train, valid = with_class_names(train), with_class_names(valid)
    return _RECIPES[task].prepare(train, valid, ulmfit.with_recipe(options), reading)
