"""The taggers that mark unlabelled texts for self-training.

A student repeats one teacher's mistakes. Two teachers on different bases make different ones, and
the mean of their logits makes fewer than either.
"""

import time
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from foretell.data.tag.records import Tagged
from foretell.options import Training
from foretell.predict.tag_metrics import Spans
from foretell.tasks import fine_tuning
from foretell.tasks.spec import Start
from foretell.tasks.tag import retraining
from foretell.tasks.tag.data import Sentences
from foretell.tasks.tag.model import Tagging
from foretell.training import loop
from foretell.training.devices import autocast, fitted_to, pick_device
from foretell.training.optimisers import State
from foretell.training.plan import Budget

_MARKED_AT_ONCE = 32  # texts, between looks at the clock


class Teacher:
    def __init__(
        self, start: Start[Tagging], data: Sentences, options: Training, budget: Budget
    ) -> None:
        self.task, (plan,) = start.task.to(pick_device(options.device)), start.plans
        plan = fitted_to(self.task.transformer, replace(plan, budget=budget, checks=1), options)
        (self._stage,) = fine_tuning.schedule(start._replace(plans=[plan]), data).stages
        self.untrained = retraining.trainable_weights(self.task, plan)
        self.epochs = 0.0  # of its latest training

    def train(self, *, on_held_out: bool) -> None:
        """Start from the base again."""
        stage, state = self._stage, State(self.task, self._stage.plan)
        held_out = stage.valid if on_held_out else []
        retraining.return_to(self.task, self.untrained)
        loop.fit(stage._replace(draw=lambda rng: [*stage.draw(rng), *held_out], valid=[]), state)
        self.epochs = state.history.position.epochs

    def logits(self, items: Sequence[Tagged]) -> list[Tensor]:
        with autocast(self.task.transformer.device, bf16=self._stage.plan.bf16):
            return self.task.infer(self.task.encode(items))


def entities_in_time(
    teachers: Sequence[Teacher], items: Sequence[Tagged], seconds: float | None
) -> Spans:
    """Mark as many of the first texts as the time allows. Those are a sample of all."""
    spans: Spans = []
    began, at_once = time.perf_counter(), _MARKED_AT_ONCE if seconds else len(items)
    for first in range(0, len(items), at_once):
        spans += _entities(teachers, items[first : first + at_once])
        if seconds and time.perf_counter() - began >= seconds:
            break
    return spans


def _entities(teachers: Sequence[Teacher], items: Sequence[Tagged]) -> Spans:
    codec, opinions = teachers[0].task.codec, [teacher.logits(items) for teacher in teachers]
    return [
        codec.decoder.decode(codec.gold(item).split, torch.stack(logits).mean(0).numpy()).spans
        for item, *logits in zip(items, *opinions, strict=True)
    ]
