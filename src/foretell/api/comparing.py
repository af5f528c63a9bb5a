"""Several models on one file."""

import gc
import os
from collections.abc import Sequence
from typing import Any

from foretell.analysis.compare import (
    Trial,
    comparison,
    labelling_trial,
    language_trial,
    require_alike,
)
from foretell.api.loaded import LESS_MEMORY, PathName
from foretell.api.predicting import Predicting
from foretell.errors import InputError
from foretell.files.tables import Source, as_path, rereadable
from foretell.inference.windows import require_causal
from foretell.nn.memory import memory_remedy
from foretell.options import Device, Precision
from foretell.progress import notify, shown
from foretell.runs.loading import StoredModel, load_for_use
from foretell.tasks import TaskName
from foretell.training.devices import pick_device


def compare(
    data: Source,
    *models: PathName | Sequence[PathName],
    task: TaskName | None = None,
    device: Device = "auto",
    precision: Precision = "fp32",
    progress: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Measure several models on the same data, and return what `foretell compare --json` prints.

    `models` are folders or hub names, one by one or in a list, and are loaded one at a time.
    The rest is as in `Model.evaluate`.
    """
    given = [it for each in models for it in (each if isinstance(each, list | tuple) else [each])]
    names = [os.fspath(it) for it in given if isinstance(it, str | os.PathLike)]
    if len(names) < max(2, len(given)):
        raise InputError("Give two or more models to compare, each by its folder or hub name.")
    if (path := as_path(data)) and not os.path.exists(path):
        raise InputError(f"{path} does not exist. Check the path.")
    data, trials = rereadable(data), []
    with shown(progress), memory_remedy(LESS_MEMORY):
        _require_one_task(names, task)
        for name in names:
            notify(f"Measuring {name}.")
            trials.append(
                _Rival(load_for_use(name, pick_device(device, precision), precision)).trial(
                    data, task, options
                )
            )
            gc.collect()  # frees this model before the next is loaded
            require_alike(names, trials)
    return comparison(names, trials)


class _Rival(Predicting):
    def trial(self, data: Source, task: TaskName | None, options: dict[str, Any]) -> Trial:
        framing, reading = self._options(task, dict(options), data)
        if (task or self.task) == "lm":
            model = self._language_model()
            return language_trial(model, model.documents(data, reading, by_line=True))
        return labelling_trial(*self._labelled(data, task, framing, reading))


def _require_one_task(names: Sequence[str], task: TaskName | None) -> None:
    """Only settings are read, so a wrong name or kind is found before any model has run."""
    tasks = {}
    for name in names:
        if (stored := StoredModel(name)).description is None:
            require_causal(stored.config)  # a published encoder can do no task
        run = stored.description
        several = " with several labels" if run and run["task_settings"].get("multi_label") else ""
        tasks[(task or (run["task"] if run else "lm")) + several] = name
    if len(tasks) > 1:
        kinds = " and ".join(f"{name} is for {its}" for its, name in tasks.items())
        raise InputError(
            f"The models have different tasks: {kinds}. Compare models of one task, "
            "or have a language model answer zero-shot with --task."
        )
