"""The one training loop. It knows no task."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor

from foretell.errors import InputError
from foretell.progress import notify, track
from foretell.tasks.base import Example, Metrics, Task, micro_batches
from foretell.training.batching import epoch_order
from foretell.training.devices import seed_dropout
from foretell.training.optimisers import Optimiser
from foretell.training.plan import Plan

Draw = Callable[[np.random.Generator], Sequence[Example]]  # gives one epoch's examples

_LOG_ENTRIES = 100


@dataclass
class History:
    steps: int = 0
    epochs: float = 0.0
    tokens: int = 0
    seconds: float = 0.0  # of training alone
    best_step: int = 0
    best: Metrics = field(default_factory=dict)  # the validation of the weights that are kept
    log: list[dict[str, Any]] = field(default_factory=list)

    def record(self, **values: Any) -> None:
        place = {"step": self.steps, "epoch": self.epochs, "seconds": self.seconds}
        self.log.append(place | values)


def fit(task: Task[Example], draw: Draw[Example], valid: Sequence[Example], plan: Plan) -> History:
    """Train until the budget is spent, and leave the task with its best weights."""
    _prepare(task, plan)
    optimiser, history = Optimiser(task, plan), History()
    best_weights: list[Tensor] = []
    recent: list[dict[str, float]] = []
    spent, started = 0.0, time.perf_counter()

    with track("Training") as update:
        for examples, epoch_share in _batches(draw, plan):
            seed_dropout(task.transformer.device, hash((plan.seed, history.steps)))
            losses = accumulate_gradients(task.train(), examples, plan)
            # The rate of the step's middle, so that neither the first nor the last is zero.
            halfway = plan.budget.spent(
                seconds=(history.seconds + time.perf_counter() - started) / 2,
                epochs=(history.epochs + epoch_share) / 2,
                steps=history.steps + 0.5,
            )
            norm = optimiser.step(plan.rate_factor(halfway))
            if not math.isfinite(norm + losses["loss"]):
                raise InputError(f"Training diverged at step {history.steps + 1}. Lower --lr.")

            history.steps += 1
            history.epochs = epoch_share
            history.tokens += sum(example.size for example in examples)
            history.seconds = time.perf_counter() - started
            before = spent
            spent = plan.budget.spent(
                seconds=history.seconds, epochs=epoch_share, steps=history.steps
            )

            recent.append(losses)
            if history.steps == 1 or _passes_mark(before, spent, _LOG_ENTRIES):
                means = {name: float(np.mean([each[name] for each in recent])) for name in losses}
                history.record(**means, lr=plan.lr * plan.rate_factor(halfway))
                recent.clear()
            speed = history.tokens / history.seconds
            update(spent, f"{_describe(means)}, {speed:,.0f} tokens/s")

            if _passes_mark(before, spent, plan.checks):
                if _is_best_yet(task, valid, history):
                    best_weights = [w.detach().clone() for w in optimiser.weights if spent < 1]
                started = time.perf_counter() - history.seconds  # the clock stood still
            if spent == 1:
                break

    for weight, best in zip(optimiser.weights, best_weights, strict=False):
        weight.data = best
    task.eval()
    return history


def accumulate_gradients(
    task: Task[Example], examples: Sequence[Example], plan: Plan
) -> dict[str, float]:
    """Add one batch's gradients, however it is split up, and return its mean losses."""
    totals = task.totals(examples)
    multiples = {"loss": 1.0, "lm_loss": plan.lm_weight}
    means: Counter[str] = Counter()
    for indices in micro_batches(examples, plan.micro_batch_tokens):
        sums = task([examples[index] for index in indices])
        shares = {name: loss / totals[name] for name, loss in sums.items()}
        torch.stack([multiples[name] * share for name, share in shares.items()]).sum().backward()
        means.update({name: share.item() for name, share in shares.items()})
    return dict(means)


def _prepare(task: Task[Example], plan: Plan) -> None:
    transformer = task.transformer
    transformer.dropout = plan.dropout
    transformer.attention_dropout = plan.dropout if plan.attention_dropout else 0.0
    if plan.freeze > transformer.config.layers:
        raise InputError(
            f"--freeze {plan.freeze}: the model has {transformer.config.layers} layers."
        )
    if plan.freeze:
        transformer.freeze(plan.freeze)
    if not any(weight.requires_grad for weight in task.parameters()):
        raise InputError(f"--freeze {plan.freeze} leaves nothing to train. Lower it.")


def _batches(draw: Draw[Example], plan: Plan) -> Iterator[tuple[list[Example], float]]:
    """Yield batches without end, each with the number of epochs that it completes."""
    for epoch in count():
        random = np.random.default_rng([plan.seed, epoch])
        examples = draw(random)
        order = epoch_order(examples, plan.batch_size, random, by_length=plan.group_by_length)
        for start in range(0, len(order), plan.batch_size):
            indices = order[start : start + plan.batch_size].tolist()
            yield (
                [examples[index] for index in indices],
                epoch + (start + len(indices)) / len(order),
            )


def _passes_mark(before: float, after: float, marks: int) -> bool:
    return int(before * marks + 1e-9) < int(after * marks + 1e-9)


def _is_best_yet(task: Task[Example], valid: Sequence[Example], history: History) -> bool:
    metrics = task.measure(valid)
    history.record(valid=metrics)
    notify(f"Step {history.steps:,}: validation {_describe(metrics)}")
    if history.best and task.merit(metrics) < task.merit(history.best):
        return False
    history.best, history.best_step = metrics, history.steps
    return True


def _describe(metrics: Metrics) -> str:
    shown = {name: metrics[name] for name in ("loss", "lm_loss", "accuracy") if name in metrics}
    return ", ".join(f"{name.replace('_', ' ')} {value:.3f}" for name, value in shown.items())
