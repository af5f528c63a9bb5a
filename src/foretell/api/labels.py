"""Better labels: which of them to check, and which rows to label next."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from foretell.analysis import review as reviewing
from foretell.analysis.editing import Editable, for_training, next_step
from foretell.annotation import suggest as suggesting
from foretell.annotation.encoder import Encoder
from foretell.annotation.inbox import MAX_TEXTS, read_inbox
from foretell.annotation.picking import SHORTLIST
from foretell.annotation.rows import text_of
from foretell.api.data import check_data
from foretell.api.keywords import takes
from foretell.api.model import Model
from foretell.checks import refuse_unused
from foretell.data.tag.records import holds_tags
from foretell.errors import InputError
from foretell.files.columns import CHOSEN_BY, SUGGESTED_LABEL
from foretell.files.in_memory import with_class_names
from foretell.files.output import Row, rows_saved_to
from foretell.files.picked import BY_UNCERTAINTY
from foretell.files.several import as_files
from foretell.files.tables import Source, rereadable
from foretell.limits import memory_remedy
from foretell.options import Reading, Training
from foretell.options.calls import Review, Suggest
from foretell.options.group import PathName
from foretell.progress import notify, shown
from foretell.tasks.spec import restored


@takes(Review)
def review(data: Source, options: Review) -> list[dict[str, Any]]:
    """Return the labelled texts or tagged sentences, with those likeliest to be wrong first.

    Each has `row` (counted from 1), `text`, `label`, `suggested` and a `score` from 0 to 1.
    Of a sentence, `label` and `suggested` list entities by `start`, `end`, `text` and `label`.
    `data` is as in `train`. `out` gets all of the rows in that order, to correct and train on.
    """
    data = as_files(data)
    check_data(options, data)
    if options.base == "scratch":
        raise InputError("review needs a trained model. Give one as --base, or leave it out.")
    out, training, reading = options.out, options.part(Training), options.part(Reading)
    with shown(options.progress), rows_saved_to(out) as add, memory_remedy("Give a smaller --base"):
        data = rereadable(with_class_names(data))
        task = options.task or ("tag" if holds_tags(data, reading) else "classify")
        judged = reviewing.review_tags if task == "tag" else reviewing.review_texts
        found = judged(data, training, reading)
        agreed = sum(verdict.label == verdict.suggested for verdict in found.verdicts)
        notify(
            f"A probe that did not see them agrees with {agreed:,} of the {len(found.verdicts):,} "
            "rows. Where it does not, either may be wrong."
        )
        if out is not None:
            _save(reviewing.to_edit(found), out, add, reading, task)
    return [
        {
            "row": verdict.row,
            "text": text_of(verdict.item),
            "label": verdict.label,
            "suggested": verdict.suggested,
            "score": verdict.score,
        }
        for verdict in found.verdicts
    ]


@takes(Suggest)
def suggest(model: PathName | Model, options: Suggest) -> list[dict[str, Any]]:
    """Return the `count` rows that are most worth labelling next, as `row` (from 1) and `text`.

    `model` is a classifier or an entity tagger, or its folder. `unlabelled` is as `data` in
    `predict`; texts that the model has learned from are skipped. `out` gets the rows, with empty
    labels and the model's label in a column of its own. Fill them in, and train on both files.
    With a plain encoder for `model`, the rows are those that best cover the others.
    Keep each row's `chosen_by`, so that training learns from the row but does not score it.
    """
    check_data(options, options.unlabelled)
    if isinstance(model, Model):
        refuse_unused(options, options.given().keys() & {"device"}, "the model is loaded already")
    else:
        model = Model(model, device=options.device)
    if model.task == "lm" and not model._is_decoder:
        return _suggest_first(model, options)
    if model.task not in ("classify", "tag"):
        kind = "has learned no labels" if model.task == "lm" else f"is for {model.task}"
        raise InputError(
            f"suggest needs a classifier, a tagger or an encoder, and this model {kind}. "
            "With no labels yet, give an encoder such as sentence-transformers/all-mpnet-base-v2."
        )
    out, reading = options.out, options.part(Reading)
    with shown(options.progress), rows_saved_to(out) as add, memory_remedy("Lower --count"):
        task = restored(model._checkpoint, calibration=None)  # so that every row has a prediction
        if model.task == "tag" and not task.finds_entities:
            raise InputError("suggest needs a tagger of entities. Train one on spans or BIO tags.")
        unlabelled = rereadable(options.unlabelled)
        chosen = suggesting.suggest(task, unlabelled, options.count, reading)
        if reading.where:  # a row keeps its number in the file
            every = enumerate(task.codec.read(unlabelled, replace(reading, where=None)), 1)
            numbers = {item.record.where: number for number, item in every}
            chosen = [pick._replace(row=numbers[pick.item.record.where]) for pick in chosen]
        if out is not None:
            _save(suggesting.to_edit(task, chosen), out, add, Reading(), model.task)
    return [
        {"row": pick.row, "text": text_of(pick.item), CHOSEN_BY: BY_UNCERTAINTY} for pick in chosen
    ]


def _suggest_first(model: Model, options: Suggest) -> list[dict[str, Any]]:
    out, most = options.out, max(MAX_TEXTS, SHORTLIST * options.count)
    with shown(options.progress), rows_saved_to(out) as add, memory_remedy("Lower --count"):
        unlabelled = rereadable(options.unlabelled)
        inbox = read_inbox(unlabelled, options.part(Reading), "classify", most=most, paired=None)
        encoder = Encoder(model._checkpoint.backbone, "classify")
        chosen = suggesting.first_rows(inbox, encoder, options.count)
        if out is not None:
            rows = [
                row.source._replace(added={**row.source.added, SUGGESTED_LABEL: None})
                for row in chosen
            ]
            _save(rows, out, add, Reading(), "classify")
    return [{"row": row.number, "text": row.text, CHOSEN_BY: row.chosen_by} for row in chosen]


def _save(
    rows: Sequence[Editable], out: PathName, add: Callable[[Row], None], reading: Reading, task: str
) -> None:
    for row in for_training(rows, Path(out), task):
        add(row)
    notify(next_step(rows, Path(out), reading, task))
