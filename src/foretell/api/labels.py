"""Better labels: which of them to check, and which rows to label next."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from foretell.analysis import review as reviewing
from foretell.analysis import suggest as suggesting
from foretell.analysis.editing import Editable, for_training, next_step
from foretell.api.data import check_data
from foretell.api.keywords import takes
from foretell.api.model import Model
from foretell.checks import refuse_unused
from foretell.errors import InputError
from foretell.files.in_memory import with_class_names
from foretell.files.output import Row, rows_saved_to
from foretell.files.tables import Source, rereadable
from foretell.nn.memory import memory_remedy
from foretell.options import Reading, Training
from foretell.options.calls import Review, Suggest
from foretell.options.group import PathName
from foretell.progress import notify, shown
from foretell.tasks.spec import restored


@takes(Review)
def review(data: Source, options: Review) -> list[dict[str, Any]]:
    """Return a classifier's labelled rows, with those likeliest to be wrong first.

    Each has `row` (counted from 1), `text`, `label`, `suggested` and a `score` from 0 to 1.
    `data` is as in `train`. `out` gets all of the rows in that order, to correct and train on.
    """
    check_data(options, data)
    out, training, reading = options.out, options.part(Training), options.part(Reading)
    with shown(options.progress), rows_saved_to(out) as add, memory_remedy("Give a smaller --base"):
        found = reviewing.review(rereadable(with_class_names(data)), training, reading)
        if out is not None:
            _save(reviewing.to_edit(found), out, add, reading)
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


@takes(Suggest)
def suggest(model: PathName | Model, options: Suggest) -> list[dict[str, Any]]:
    """Return the `count` rows that are most worth labelling next, as `row` (from 1) and `text`.

    `model` is a classifier, or its folder. `unlabelled` is as `data` in `predict`. `out` gets those
    rows, with empty labels and the model's guess in a column of its own. Fill in the labels, add
    these rows to your training data, and train again.
    """
    check_data(options, options.unlabelled)
    if isinstance(model, Model):
        refuse_unused(options, options.given().keys() & {"device"}, "the model is loaded already")
    else:
        model = Model(model, device=options.device)
    if model.task != "classify":
        raise InputError(
            f"suggest needs a classifier, and this model is for {model.task}. "
            "Label a few rows of each class, and train classify on them first."
        )
    out, reading = options.out, options.part(Reading)
    with shown(options.progress), rows_saved_to(out) as add, memory_remedy("Lower --count"):
        task = restored(model._checkpoint)
        chosen = suggesting.suggest(task, rereadable(options.unlabelled), options.count, reading)
        if out is not None:
            _save(suggesting.to_edit(task, chosen), out, add, Reading())
    return [{"row": it.row, "text": it.text.text} for it in chosen]


def _save(
    rows: Sequence[Editable], out: PathName, add: Callable[[Row], None], reading: Reading
) -> None:
    for row in for_training(rows, Path(out)):
        add(row)
    notify(next_step(rows, Path(out), reading))
