"""Distilling a run into a student that is smaller and quicker."""

import os
from pathlib import Path
from typing import Any

from foretell.api.data import check_data
from foretell.api.keywords import takes
from foretell.api.model import Model
from foretell.api.training import trained
from foretell.checkpoints.folder import Checkpoint
from foretell.checks import refuse
from foretell.errors import InputError
from foretell.files.run_files import WEIGHTS
from foretell.options import Framing, Reading, Training
from foretell.options.distilling import Distill
from foretell.options.group import PathName
from foretell.options.reading import Classes, Numbers
from foretell.options.tasks import EVALUATE, require_honoured
from foretell.runs.origin import given_flags
from foretell.tasks.distill.recipe import prepare
from foretell.training.dropped_threshold import noting_dropped_threshold
from foretell.training.job import Job


@takes(Distill)
def distill(model: PathName | Model, options: Distill) -> Model:
    """Train a small, quick student to answer as `model` does, and return it.

    `model` is a classifier, regressor or tagger, or its folder. It labels `unlabelled`, which is as
    `data` in `predict`. The student learns from that, and from any labelled `data`. Its `summary`
    has its agreement with the teacher, and the size and speed of both.
    """
    check_data(options, options.unlabelled, options.data)
    teacher = model if isinstance(model, Model) else Model(model, device=options.device)
    task, reading = teacher.task, options.part(Reading)
    _check(teacher, options)

    def job(stored: Checkpoint | None) -> Job:
        labelling, items = teacher._labelling(task, Framing()), list[Any]()
        if options.data is not None:
            items = labelling.codec.labelled(teacher._with_class_names(options.data, task), reading)
        size = sum(it.nbytes for it in labelling.parameters())
        if teacher._name and (file := Path(teacher._name, WEIGHTS).expanduser()).exists():
            size = file.stat().st_size  # which may be in half precision
        student = prepare(labelling, items, options, size / 1e6, stored, teacher._name or None)
        if stored and stored.summary:  # it has finished, and may have a threshold of its own
            return student
        return noting_dropped_threshold(student, teacher=teacher._checkpoint.task_settings)

    flags = given_flags(task, options.part(Training), reading)
    return trained(task, job, flags | {"--size": options.size}, options)


def _check(teacher: Model, options: Distill) -> None:
    if teacher.task not in ("classify", "regress", "tag"):
        raise InputError(
            "distill needs a classifier, regressor or tagger, and this model is for "
            f"{teacher.task}. Train one, or give the folder of one."
        )
    require_honoured(options, teacher.task, EVALUATE)
    if options.data is None:
        refuse(options, Classes.options | Numbers.options, "needs labelled data. Give some")
    folders = [os.path.expanduser(it) for it in (teacher._name, options.out) if it]
    if folders[1:] and all(map(os.path.exists, folders)) and os.path.samefile(*folders):
        raise InputError(f"{options.out} holds the teacher. Choose another --out.")
    settings = teacher._checkpoint.task_settings
    if settings.get("per") == "character":
        raise InputError("A student reads words, and this model tags characters. Use it as it is.")
    if options.size == "tiny" and (teacher.task == "tag" or settings["paired"]):
        what = "tag words in their context" if teacher.task == "tag" else "compare two texts"
        raise InputError(f"A tiny student has no attention, so it cannot {what}. Use --size small.")
