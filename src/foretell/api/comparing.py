"""Several models on one file."""

import gc
import os
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, Protocol, cast

from foretell.analysis.compare import (
    Trial,
    comparison,
    labelling_trial,
    language_trial,
    require_alike,
)
from foretell.api.data import check_data
from foretell.api.keywords import takes
from foretell.api.loaded import LESS_MEMORY
from foretell.api.model import Model
from foretell.errors import InputError
from foretell.files.tables import Source, rereadable
from foretell.nn.memory import memory_remedy
from foretell.options import Framing, Reading
from foretell.options.group import PathName
from foretell.options.tasks import AnyEvaluate, Compare
from foretell.progress import notify, shown

P = ParamSpec("P")


class _Typed(Protocol[P]):
    """A type checker cannot put `*models` before `P`, so it knows up to three, or a list."""

    def __call__(
        self,
        data: Source,
        first: PathName | Sequence[PathName],
        second: PathName = ...,
        third: PathName = ...,
        *args: P.args,
        **keywords: P.kwargs,
    ) -> dict[str, Any]: ...


def _takes(kind: Callable[P, object]) -> Callable[[Callable[..., object]], _Typed[P]]:
    return cast(Any, takes(kind))


@_takes(Compare)
def compare(
    data: Source, *models: PathName | Sequence[PathName], options: Compare
) -> dict[str, Any]:
    """Measure several models on the same data, and return what `foretell compare --json` prints.

    `models` are folders or hub names, one by one or in a list, and are loaded one at a time.
    """
    given = [it for each in models for it in (each if isinstance(each, list | tuple) else [each])]
    names = [os.fspath(it) for it in given if isinstance(it, str | os.PathLike)]
    if len(names) < max(2, len(given)):
        raise InputError("Give two or more models to compare, each by its folder or hub name.")
    check_data(options, data)
    asked, trials = options.part(AnyEvaluate, rereadable(data)), []
    rivals = [Model(it, device=options.device, precision=options.precision) for it in names]
    with shown(options.progress), memory_remedy(LESS_MEMORY):
        task = _one_task(rivals, asked)
        for name in names:
            notify(f"Measuring {name}.")
            trials.append(_trial(rivals.pop(0), task, asked))
            gc.collect()  # frees this model before the next is loaded
            require_alike(names, trials)
    return comparison(names, trials)


def _trial(model: Model, task: str, asked: AnyEvaluate) -> Trial:
    framing, reading = asked.part(Framing), asked.part(Reading)
    if task == "lm":
        language = model._language_model()
        return language_trial(language, language.documents(asked.data, reading, by_line=True))
    return labelling_trial(*model._labelled(asked.data, task, framing, reading))


def _one_task(models: Sequence[Model], asked: AnyEvaluate) -> str:
    """Only settings are read, so a wrong name or kind is found before any model has run."""
    tasks = {}
    for model in models:
        task, run = model._checked(asked), model._stored.description
        several = task == model.task and run and run["task_settings"].get("multi_label")
        tasks[f"{task} with several labels" if several else task] = model._name
    if len(tasks) > 1:
        kinds = " and ".join(f"{name} is for {its}" for its, name in tasks.items())
        raise InputError(
            f"The models have different tasks: {kinds}. Compare models of one task, "
            "or have a language model answer zero-shot with --task."
        )
    return task
