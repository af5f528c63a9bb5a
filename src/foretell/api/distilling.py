"""Distilling a run into a student that is smaller and quicker."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from foretell.api.cascading import cascade
from foretell.api.data import check_data
from foretell.api.keywords import takes
from foretell.api.model import Model
from foretell.api.training import trained
from foretell.checkpoints.folder import Checkpoint
from foretell.checks import refuse
from foretell.errors import InputError
from foretell.files.run_files import WEIGHTS
from foretell.options import Reading, Training
from foretell.options.distilling import Distill
from foretell.options.group import PathName
from foretell.options.reading import Classes, Numbers
from foretell.options.tasks import EVALUATE, require_honoured
from foretell.runs.origin import given_flags
from foretell.tasks.distill import recipe
from foretell.tasks.distill.students import needs_attention
from foretell.tasks.spec import restored
from foretell.training.dropped_threshold import noting_dropped_threshold
from foretell.training.job import Job


@takes(Distill)
def distill(model: PathName | Model, options: Distill) -> Model:
    """Train a small, quick student to answer as `model` does, and return it.

    `model` is a classifier, regressor or tagger, or its folder. It labels `unlabelled`, which is as
    `data` in `predict`. The student learns from that, and from any labelled `data`. Its `summary`
    has its agreement with the teacher, and the size and speed of both.

    With `agreement`, return the quickest model that gives the teacher's answer on that share of
    texts, with 90% confidence. It is a cascade: students pass on the texts that they doubt.
    """
    check_data(options, options.unlabelled, options.data)
    teacher = model if isinstance(model, Model) else Model(model, device=options.device)
    task = teacher.task
    _check(teacher, options)

    flags = given_flags(task, options.part(Training), options.part(Reading))
    if options.agreement is not None:
        flags |= {"--agreement": options.agreement}
        flags |= {"--size": options.size} if options.size else {}
        return cascade(teacher, partial(_teacher, teacher, options), flags, options)
    options = replace(options, size=options.size or "small")

    def job(stored: Checkpoint | None) -> Job:
        source = _teacher(teacher, options)
        texts = recipe.split(recipe.distinct_texts(source, options, stored), task, options, stored)
        student = recipe.prepare(source, texts, options, stored)
        if stored and stored.summary:  # it has finished, and may have a threshold of its own
            return student
        return noting_dropped_threshold(student, teacher=teacher._checkpoint.task_settings)

    return trained(task, job, flags | {"--size": options.size}, options)


def _teacher(model: Model, options: Distill) -> recipe.Teacher:
    # A student learns all of the teacher's answers, whatever a stored threshold holds back.
    labelling, items = restored(model._checkpoint, calibration=None), list[Any]()
    if options.data is not None:
        data = model._with_class_names(options.data, model.task)
        items = labelling.codec.labelled(data, options.part(Reading))
    size = sum(weight.nbytes for weight in labelling.parameters())
    if model._name and (file := Path(model._name, WEIGHTS).expanduser()).exists():
        size = file.stat().st_size  # which may be in half precision
    return recipe.Teacher(labelling, model._name or None, size / 1e6, items)


def _check(teacher: Model, options: Distill) -> None:
    if teacher.task not in ("classify", "regress", "tag"):
        raise InputError(
            "distill needs a classifier, regressor or tagger, and this model is for "
            f"{teacher.task}. Train one, or give the folder of one."
        )
    require_honoured(options, teacher.task, EVALUATE)
    if options.data is None:
        refuse(options, Classes.options | Numbers.options, "needs labelled data. Give some")
    folders = [os.path.expanduser(name) for name in (teacher._name, options.out) if name]
    if len(folders) == 2 and all(map(os.path.exists, folders)) and os.path.samefile(*folders):
        raise InputError(f"{options.out} holds the teacher. Choose another --out.")
    settings = teacher._checkpoint.task_settings
    if settings.get("per") == "character":
        raise InputError("A student reads words, and this model tags characters. Use it as it is.")
    if settings.get("features"):
        raise InputError(
            "A student reads only text, and this model also reads feature columns. For a quicker "
            "model, train with a smaller --base, such as sentence-transformers/all-MiniLM-L6-v2."
        )
    if teacher._checkpoint.students:
        raise InputError(
            f"{teacher._name or 'This model'} is a cascade, which cannot teach. "
            "Give the run that it was distilled from."
        )
    if options.size == "tiny" and (what := needs_attention(teacher.task, settings)):
        raise InputError(f"A tiny student has no attention, so it cannot {what}. Use --size small.")
    if options.agreement is None:
        refuse(options, ["new_rows"], "needs --agreement. Give that")
    else:
        _check_for_agreement(teacher, options)


def _check_for_agreement(teacher: Model, options: Distill) -> None:
    name = teacher._name or "This model"
    if teacher.task == "regress":
        raise InputError(
            "--agreement counts answers that are the same, and two numbers never are. Leave it out."
        )
    if teacher.summary is None:
        raise InputError(
            f"A cascade holds its teacher, and {name} is no finished run. Give the run that it was "
            "exported from, or finish its training with --resume."
        )
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError("--agreement trains small models one by one. Run it in a single process.")
