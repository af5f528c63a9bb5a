"""Better labels: which of them to check, and which rows to label next."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from foretell.analysis import review as reviewing
from foretell.analysis import suggest as suggesting
from foretell.analysis.editing import Editable, for_training, next_step
from foretell.api.loaded import Loaded, PathName
from foretell.api.predicting import FOR_LABELS
from foretell.checks import check_number, options_from, refuse_unused
from foretell.errors import InputError
from foretell.files.in_memory import with_class_names
from foretell.files.output import Row, rows_saved_to
from foretell.files.tables import Source, rereadable
from foretell.files.unused import warn_of_format_options
from foretell.nn.memory import memory_remedy
from foretell.options import Device, Reading, Training
from foretell.progress import notify, shown, warn
from foretell.runs.folder import Checkpoint
from foretell.runs.loading import StoredModel, load_for_use
from foretell.tasks.spec import restored
from foretell.training.devices import pick_device


def review(
    data: Source,
    *,
    base: PathName | None = None,
    out: PathName | None = None,
    device: Device = "auto",
    progress: bool = False,
    **options: Any,
) -> list[dict[str, Any]]:
    """Return a classifier's labelled rows, with those likeliest to be wrong first.

    Each has `row` (counted from 1), `text`, `label`, `suggested` and a `score` from 0 to 1.
    `data`, `base` and `options` are as in `train`. `out` names a new .csv, .tsv, .jsonl or .json
    file for all of the rows in that order, to correct and train on.
    """
    training = Training(base=None if base is None else str(base), device=device)
    with shown(progress), rows_saved_to(out) as add_row, memory_remedy("Give a smaller --base"):
        reading = _reading(options, data)
        found = reviewing.review(rereadable(with_class_names(data)), training, reading)
        if out is not None:
            _save(reviewing.to_edit(found), out, add_row, reading)
    return [
        {
            "row": it.row,
            "text": it.text.text,
            "label": it.label,
            "suggested": it.suggested,
            "score": it.score,
        }
        for it in found.verdicts
    ]


def suggest(
    model: PathName | Loaded,
    unlabelled: Source,
    *,
    count: int = 50,
    out: PathName | None = None,
    device: Device = "auto",
    progress: bool = False,
    **options: Any,
) -> list[dict[str, Any]]:
    """Return the `count` rows that are most worth labelling next, as `row` (from 1) and `text`.

    `model` is a classifier, or its folder. `unlabelled` and `options` are as in `Model.predict`.
    `out` names a new .csv, .tsv, .jsonl or .json file for those rows, with empty labels to fill in
    and the model's guesses under `suggested_label`.
    """
    check_number("count", count, least=1, whole=True)
    with shown(progress), rows_saved_to(out) as add_row, memory_remedy("Lower --count"):
        reading = _reading(options, unlabelled)
        refuse_unused(reading, FOR_LABELS, "suggest reads no labels")
        task = restored(_classifier(model, device))
        chosen = suggesting.suggest(task, rereadable(unlabelled), int(count), reading)
        if out is not None:
            _save(suggesting.to_edit(task, chosen), out, add_row, Reading())
    return [{"row": it.row, "text": it.text.text} for it in chosen]


def _reading(options: dict[str, Any], data: Source) -> Reading:
    reading = options_from(Reading, options)
    warn_of_format_options(reading, data)
    return reading


def _classifier(model: PathName | Loaded, device: Device) -> Checkpoint:
    """Refuse any other model before its weights are fetched."""
    run: Any = {"task": model.task} if isinstance(model, Loaded) else StoredModel(model).description
    if not run or run["task"] != "classify":
        raise InputError(
            f"suggest needs a classifier, and this is a {run['task'] if run else 'pretrained'} "
            "model. Label a few rows of each class, and train classify on them first."
        )
    if not isinstance(model, Loaded):
        return load_for_use(model, pick_device(device))
    if device != "auto":
        warn("device has no effect: the model is loaded already.")
    return model._checkpoint


def _save(
    rows: Sequence[Editable], out: PathName, add_row: Callable[[Row], None], reading: Reading
) -> None:
    for row in for_training(rows, Path(out)):
        add_row(row)
    notify(next_step(rows, Path(out), reading))
