"""Choosing a task's recipe, and refusing the options that it would ignore."""

from foretell.data.in_memory import with_class_names
from foretell.data.tables import Source
from foretell.options import WITH_CLASSES, Reading, TaskName, Training, refuse_foreign
from foretell.training.recipes import choose, classify, lm, regress, tag, ulmfit
from foretell.training.recipes.job import Job

_RECIPES = {"lm": lm, "choose": choose, "classify": classify, "regress": regress, "tag": tag}


def prepare(
    task: TaskName, train: Source, valid: Source | None, options: Training, reading: Reading
) -> Job:
    refuse_foreign(task, options, reading)
    if task in WITH_CLASSES:
        train, valid = with_class_names(train), with_class_names(valid)
    return _RECIPES[task].prepare(train, valid, ulmfit.with_recipe(options), reading)
