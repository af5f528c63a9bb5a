"""Several models on one file."""

import gc
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ParamSpec, Protocol, cast

from foretell.analysis.answers import Names
from foretell.analysis.compare import (
    Trial,
    comparison,
    labelling_trial,
    require_alike,
)
from foretell.api.data import check_data
from foretell.api.keywords import takes
from foretell.api.loaded import LESS_MEMORY
from foretell.api.model import Model
from foretell.changes import recorded
from foretell.errors import InputError
from foretell.files.documents import Documents
from foretell.files.tables import Source, name_of, rereadable
from foretell.limits import memory_remedy
from foretell.options import Framing, Reading
from foretell.options.group import PathName
from foretell.options.tasks import AnyEvaluate, Compare
from foretell.progress import notify, shown
from foretell.reports.purpose import purpose
from foretell.reports.results import check_report, write_page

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
    given: list[object] = []
    for model in models:
        given += model if isinstance(model, list | tuple) else [model]
    names = [os.fspath(model) for model in given if isinstance(model, str | os.PathLike)]
    if len(names) < max(2, len(given)):
        raise InputError("Give two or more models to compare, each by its folder or hub name.")
    check_data(options, data)
    path = None if options.report is None else check_report(options.report)
    asked, trials = options.part(AnyEvaluate, rereadable(data)), []
    rivals = [
        Model(name, device=options.device, precision=options.precision, threads=options.threads)
        for name in names
    ]
    with shown(options.progress), memory_remedy(LESS_MEMORY), recorded() as changes:
        task, settings = _one_task(rivals, asked)
        labels = Names(asked.part(Reading), settings)
        for name in names:
            notify(f"Measuring {name}.")
            trials.append(_trial(rivals.pop(0), task, asked, labels))
            gc.collect()  # frees this model before the next is loaded
            require_alike(names, trials)
        result = comparison(names, trials, labels.classes) | changes.as_result()
        if path:
            purposes = [purpose(task, own) for own in settings]
            write_page(
                path, "comparison.html", result=result, data=name_of(data), purposes=purposes
            )
            notify(f"The report is {path}.")
    return result


def _trial(model: Model, task: str, asked: AnyEvaluate, labels: Names) -> Trial:
    if task == "lm":
        from foretell.analysis.language_trial import language_trial  # which needs PyTorch

        language = model._language_model()
        documents = Documents(asked.data, labels.reading, remembered=language.text_column)
        return language_trial(language, list(documents))
    if labels.reading.none_label is not None:  # only then does a stored threshold apply
        model._require_as_calibrated(asked.part(Framing), "leave out --none-label")
    data = model._with_class_names(asked.data, task)
    predictor = model._predictor(task, asked.part(Framing), labelled=(data, labels.reading))
    return labelling_trial(predictor, data, labels)


def _one_task(models: Sequence[Model], asked: AnyEvaluate) -> tuple[str, list[dict[str, Any]]]:
    """Only settings are read, so a wrong name or kind is found before any model has run."""
    tasks, settings = {}, []
    for model in models:
        own = replace(asked, rename=None, none_label=None) if model.task == "tag" else asked
        task = model._checked(own)
        settings.append(model._task_settings if task == model.task else {})
        several = settings[-1].get("multi_label")
        tasks[f"{task} with several labels" if several else task] = model._name
    if len(tasks) > 1:
        kinds = " and ".join(f"{name} is for {kind}" for kind, name in tasks.items())
        raise InputError(
            f"The models have different tasks: {kinds}. Compare models of one task, "
            "or have a language model answer zero-shot with --task."
        )
    return task, settings
