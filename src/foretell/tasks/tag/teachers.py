"""The taggers that mark unlabelled texts for self-training.

A student repeats one teacher's mistakes. Two teachers on different bases make different ones, and
the mean of their logits makes fewer than either, unless one of them is the weaker by far.
"""

import time
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from foretell.data.tag.records import Tagged
from foretell.models.files import Weights
from foretell.options import Training
from foretell.predict.tag_metrics import Spans
from foretell.progress import notify
from foretell.tasks import fine_tuning
from foretell.tasks.spec import Start
from foretell.tasks.tag import retraining
from foretell.tasks.tag.data import Sentences
from foretell.tasks.tag.model import EncodedSequence, Tagging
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
        self.untrained = self.weights()
        self.epochs = 0.0  # of its latest training

    def train(self, *, on_held_out: bool) -> None:
        """Start from the base again."""
        notify("Training a teacher, to mark the entities in the unlabelled texts.")
        stage, state = self._stage, State(self.task, self._stage.plan)
        held_out = stage.valid if on_held_out else []
        retraining.return_to(self.task, self.untrained)
        loop.fit(stage._replace(draw=lambda rng: [*stage.draw(rng), *held_out], valid=[]), state)
        self.epochs = state.history.position.epochs

    def weights(self) -> Weights:
        return retraining.trainable_weights(self.task, self._stage.plan)

    def logits(self, items: Sequence[Tagged]) -> list[Tensor]:
        return self._infer(self.task.encode(items))

    def expected_mistakes(self) -> float:
        """Sum the probability of wrong tags in the held-out texts. On few, F1 is far noisier."""
        held_out, total = self._stage.valid, 0.0
        for example, logits in zip(held_out, self._infer(held_out), strict=True):
            probabilities = self.task.choices(logits).softmax(dim=1)  # [N, C]
            total += float((1 - probabilities.gather(1, self.task.chosen(example)[:, None])).sum())
        return total

    def _infer(self, examples: Sequence[EncodedSequence]) -> list[Tensor]:
        with autocast(self.task.transformer.device, bf16=self._stage.plan.bf16):
            return self.task.infer(examples)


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
