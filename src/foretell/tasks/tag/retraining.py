"""With few texts, a tagger is trained twice: once to measure it, and once more on every text.

A short pass over the held-out tenth does not make up for its absence from the rest of training.
"""

from dataclasses import replace

import numpy as np

from foretell.checkpoints.loading import StoredModel, pinned
from foretell.progress import notify
from foretell.tasks import fine_tuning
from foretell.tasks.spec import Start
from foretell.tasks.tag.data import Sentences
from foretell.tasks.tag.model import EncodedSequence, Tagging
from foretell.training.job import Job
from foretell.training.loop import Swap

_FEW_HELD_OUT = 100  # texts; with more, the others are many, and twice the time gains little


def with_last_stage(start: Start[Tagging], data: Sentences) -> Start[Tagging]:
    """Plan how the held-out rows are learned in the end."""
    (main,) = start.plans
    is_few = data.valid is None and 0 < len(data.split.valid) < _FEW_HELD_OUT
    has_room = not (main.budget.seconds or main.budget.steps)
    # An adapter cannot be taken off, and a run may be overwritten by the one that starts from it.
    can_return = start.base and not main.lora and not StoredModel(start.base).description
    if not (is_few and has_room and can_return):
        return start._replace(plans=fine_tuning.with_all_rows(main, data))
    base = pinned(str(start.base), start.task.backbone.revision)
    decisions = replace(start.decisions, retrains_from=base)
    return start._replace(plans=[main, replace(main, stage="all rows")], decisions=decisions)


def from_the_base(job: Job, task: Tagging, data: Sentences, base: str) -> Job:
    """Let the last stage start afresh, and read all that the main one did and validated on."""
    (main, last), (train, held_out) = job.stages, data.encoded_split(task)

    def draw(random: np.random.Generator) -> list[EncodedSequence]:
        examples = main.draw(random)
        repeats = sum(example is train[0] for example in examples)  # beside pseudo-labels
        return [*examples, *held_out * repeats]

    def return_to_base() -> None:
        notify("Training again from the base, now with the held-out texts too.")
        untrained = StoredModel(base).checkpoint().backbone.transformer.state_dict()
        # A resumed run lacks the layers above its head.
        task.transformer.load_state_dict(untrained, strict=False)
        task.head.reset_parameters()
        if task.finds_entities:
            task.start_from_counts([*train, *held_out])

    def has_harmed(swap: Swap) -> bool:
        """Not by the loss: where both models get every row right, it differs only by chance."""
        after, before = fine_tuning.after_and_before(task, held_out, swap)
        return after[str(task.metric)] < before[str(task.metric)]

    last = last._replace(draw=draw, begin=return_to_base, has_harmed=has_harmed)
    return replace(job, stages=[main, last])
