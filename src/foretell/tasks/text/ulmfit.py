"""ULMFiT (Howard and Ruder, 2018): a language model on the user's text first, then the task."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from foretell.checks import refuse
from foretell.files.columns import columns_to_remember
from foretell.files.documents import Document, Documents
from foretell.options import Reading, Training
from foretell.tasks.lm import recipe as lm
from foretell.tasks.lm.survey import Survey
from foretell.tasks.splits import Split
from foretell.tasks.text.records import Text, tidied
from foretell.training.job import Job
from foretell.training.plan import Budget

# The paper divides the rate by 2.6 for each of an LSTM's three layers. Blocks are many more.
_RECIPE = {"lm_epochs": 1.0, "layer_decay": 0.85, "schedule": "slanted"}
_LM_SHARE_OF_TIME = 1 / 3


class Unlabelled(NamedTuple):
    documents: Iterable[Document]
    checksums: dict[str, int]


def with_recipe(options: Training) -> Training:
    """The recipe is a set of options, and those that the user gave win."""
    usual: dict[str, Any] = {"lm_epochs": 1.0} if options.unlabelled else {}
    if options.recipe == "ulmfit":
        options, usual = replace(options, unfreeze=True), _RECIPE
    options = replace(options, **{it: usual[it] for it in usual if getattr(options, it) is None})
    if not options.lm_epochs:
        refuse(options, ["unlabelled"], "is for the language-model stage. Raise --lm-epochs")
    return options


def read_unlabelled(options: Training, reading: Reading) -> Unlabelled:
    if not options.unlabelled:
        return Unlabelled((), {})
    names = columns_to_remember(reading).get("text", [])
    form = Reading(encoding=reading.encoding, sheet=reading.sheet)
    documents = Documents(options.unlabelled, form, remembered=names)
    return Unlabelled(documents, {"unlabelled text": Survey.of(documents, lines=False).checksum})


def with_lm_stage(job: Job, epochs: float | None, split: Split[Text], more: Unlabelled) -> Job:
    """Put a language-model stage first. It takes its time out of a budget in seconds."""
    if not epochs:
        return job
    (stage,) = job.stages
    plan, budget = stage.plan, stage.plan.budget
    own = Budget(epochs=epochs, steps=budget.steps)
    if budget.seconds:
        own = replace(own, seconds=budget.seconds * _LM_SHARE_OF_TIME)
        budget = Budget(seconds=budget.seconds * (1 - _LM_SHARE_OF_TIME))
    texts = chain(
        (Document(text.text) for text in split.train),
        (Document(tidied(piece)) for document in more.documents for piece in document.pieces()),
    )
    held_out = (Document(text.text) for text in split.valid)
    first = lm.preliminary_stage(
        job.task.backbone, replace(plan, budget=own, unfreeze=False), texts, held_out
    )
    stages = [first._replace(name="lm"), stage._replace(plan=replace(plan, budget=budget))]
    return replace(job, stages=stages, checksums=job.checksums | more.checksums)
