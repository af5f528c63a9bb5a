"""With few texts, a tagger is trained twice: once to measure it, and once more on every text.

A short pass over the held-out tenth does not make up for its absence from the rest of training.
"""

from dataclasses import replace

import torch

from foretell.models.files import Weights
from foretell.progress import notify
from foretell.tasks import fine_tuning
from foretell.tasks.spec import Start
from foretell.tasks.tag.data import Sentences
from foretell.tasks.tag.model import Tagging
from foretell.training import loop
from foretell.training.job import Job
from foretell.training.plan import Plan

_FEW_HELD_OUT = 100  # texts; with more, training is too long to do twice


def trainable_weights(task: Tagging, plan: Plan) -> Weights:
    """Return a copy of the weights that this plan will change."""
    loop.set_up(task, plan)
    weights = task.named_parameters()
    return {name: weight.detach().clone() for name, weight in weights if weight.requires_grad}


@torch.no_grad()
def return_to(task: Tagging, weights: Weights) -> None:
    for name, weight in weights.items():
        task.get_parameter(name).copy_(weight)


def is_wanted(start: Start[Tagging], data: Sentences) -> bool:
    budget = start.plans[0].budget
    is_few = data.valid is None and 0 < len(data.split.valid) < _FEW_HELD_OUT
    return bool(is_few and start.base and not (budget.seconds or budget.steps))


def with_last_stage(start: Start[Tagging], data: Sentences) -> Start[Tagging]:
    """Plan how the held-out rows are learned in the end."""
    (main,) = start.plans
    if not is_wanted(start, data):
        return start._replace(plans=fine_tuning.with_all_rows(main, data))
    data.untrained = data.untrained or trainable_weights(start.task, main)
    decisions = replace(start.decisions, retrains=True)
    return start._replace(plans=[main, replace(main, stage="all rows")], decisions=decisions)


def from_the_start(job: Job, task: Tagging, data: Sentences) -> Job:
    """Let the last stage start afresh, and read the held-out rows too."""
    (main, last), (train, held_out) = job.stages, data.encoded_split(task)
    untrained = data.untrained  # which a resumed run fills from its checkpoint

    def begin() -> None:
        notify("Training again from the base, now with the held-out texts too.")
        return_to(task, untrained)
        untrained.clear()
        if task.finds_entities:
            task.start_from_counts([*train, *held_out])

    def has_harmed(swap: loop.Swap) -> bool:
        """Not by the loss: where both models get every row right, it differs only by chance."""
        after, before = fine_tuning.after_and_before(task, held_out, swap)
        return after[str(task.metric)] < before[str(task.metric)]

    last = last._replace(draw=lambda _: [*train, *held_out], begin=begin, has_harmed=has_harmed)
    return replace(job, stages=[main._replace(kept=untrained), last])
