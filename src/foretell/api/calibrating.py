"""A promised accuracy: finding a classifier's threshold, and storing it in the run."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

import torch

from foretell.analysis.calibration import CONFIDENCE, accuracy_bound, calibrated, new_rows
from foretell.api.data import check_data
from foretell.api.keywords import takes
from foretell.api.loaded import LESS_MEMORY
from foretell.api.model import Model
from foretell.changes import recorded
from foretell.errors import InputError
from foretell.nn.memory import memory_remedy
from foretell.options import Framing, Reading
from foretell.options.group import PathName
from foretell.options.tasks import Calibrate
from foretell.progress import shown, warn
from foretell.runs import folder as runs
from foretell.tasks.splits import checksum
from foretell.tasks.text.targets import OneClass, answer_metrics


@takes(Calibrate)
def calibrate(model: PathName | Model, options: Calibrate) -> dict[str, Any]:
    """Find the lowest threshold at which a share `target` of the answers is right, and store it.

    `model` is a classifier or its folder, and both get the threshold. Below it, `label` is None.
    `data` is labelled rows like the real traffic. Return what `foretell calibrate --json` prints.
    """
    check_data(options, options.data)
    model = model if isinstance(model, Model) else Model(model)
    with shown(options.progress), memory_remedy(LESS_MEMORY), recorded() as changes:
        run, folder = _finished_classifier(model), Path(model._name).expanduser()
        task, rows = model._labelled(options.data, "classify", Framing(), options.part(Reading))
        if not run.origin.decisions.copies_together:  # formats 1 and 2 keep only a checksum
            if checksum(it.item for it in rows) == run.origin.checksums.get("training data"):
                raise InputError("The model was trained on these rows. Give others.")
            warn("This older run has no record of its rows. The promise holds only on new ones.")
        rows = new_rows(task, rows, options.target)
        target, outputs = cast(OneClass, task.head.target), torch.stack(task.infer(rows))
        wanted = target.wanted([it.item for it in rows])
        right = target.likeliest(outputs) == wanted
        gate, answered = calibrated(target.logits(outputs), right, options.target)
        settings = run.task_settings | {"calibration": asdict(gate)}
        if model._name:
            runs.save_settings(folder, replace(run, task_settings=settings))
        run.task_settings = settings
    return {
        "target": options.target,
        "confidence": CONFIDENCE,
        "score": "fitted" if gate.weights else "probability",
        "examples": len(rows),
        **answer_metrics(gate, answered, right, wanted),
        "accuracy_bound": accuracy_bound(right[answered]),
        **changes.as_result(),
    }


def _finished_classifier(model: Model) -> runs.Checkpoint:
    name = model._name or "This model"
    if model._name and not runs.is_run(Path(name).expanduser()):
        raise InputError(f"{name} is no run folder, so it cannot store a threshold. Give a run.")
    if model.task != "classify" or model._checkpoint.task_settings.get("multi_label"):
        raise InputError(
            f"calibrate needs a classifier that gives each text one label, and {name} is not one. "
            "For several labels, choose or tag, pick a --threshold from the table that eval prints."
        )
    if (run := model._checkpoint).summary is None:
        raise InputError(f"The training of {name} has not finished. Finish it with --resume.")
    return run
