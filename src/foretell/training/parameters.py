"""Which weights learn, at each point of a run."""

import math
from typing import Any

from torch import nn

from foretell.training import ranks
from foretell.training.objective import Task
from foretell.training.plan import Plan


class Unfreezing:
    """Gives the model to train at each point of the budget."""

    def __init__(self, task: Task[Any], plan: Plan) -> None:
        self._task, self._plan = task, plan
        blocks = task.transformer.blocks
        self._trained = sum(next(block.parameters()).requires_grad for block in blocks)
        self._models: dict[int, nn.Module] = {}

    def model(self, spent: float) -> nn.Module:
        frozen = self._plan.freeze + math.ceil(self._trained * self._plan.frozen_share(spent))
        if frozen not in self._models:
            self._models.clear()  # DistributedDataParallel is tied to one set of trained weights
            freeze(self._task, frozen)
            self._models[frozen] = ranks.parallel(self._task)
        return self._models[frozen]


def freeze(task: Task[Any], layers: int) -> None:
    """Train all that the loss depends on; with `layers`, all but those and the embeddings."""
    task.requires_grad_(True).freeze_unread()
    if layers:
        task.transformer.freeze(layers)
