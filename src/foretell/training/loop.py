"""The one training loop. It knows no task."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import count

import numpy as np
import torch
from torch import Tensor

from foretell.errors import InputError
from foretell.progress import notify, track
from foretell.tasks.base import Example, Metrics, Task, micro_batches
from foretell.training.batching import epoch_order
from foretell.training.devices import seed_dropout
from foretell.training.history import History, Position
from foretell.training.optimisers import Optimiser
from foretell.training.plan import Plan

Draw = Callable[[np.random.Generator], Sequence[Example]]  # gives one epoch's examples

_LOG_ENTRIES = 100


def fit(task: Task[Example], draw: Draw[Example], valid: Sequence[Example], plan: Plan) -> History:
    """Train until the budget is spent, and leave the task with its best weights."""
    _prepare(task, plan)
    optimiser, history = Optimiser(task, plan), History()
    best_weights: list[Tensor] = []  # empty if the last weights are the best

    with track("Training") as update:
        started = time.perf_counter()
        for step, (examples, epochs) in enumerate(_batches(draw, plan), 1):
            seed_dropout(task.transformer.device, hash((plan.seed, step - 1)))
            losses = accumulate_gradients(task.train(), examples, plan)
            before, after = history.position, Position(step, epochs, time.perf_counter() - started)
            # The rate of the step's middle, so that neither the first nor the last is zero.
            rate_factor = plan.rate_factor(plan.budget.spent(before.halfway_to(after)))
            gradient_norm = optimiser.step(rate_factor)
            if not math.isfinite(gradient_norm + losses["loss"]):
                raise InputError(f"Training diverged at step {step}. Lower --lr.")

            history.add_step(after, sum(example.size for example in examples), losses)
            if step == 1 or plan.budget.passes_mark(before, after, _LOG_ENTRIES):
                history.log_losses(plan.lr * rate_factor)
            spent = plan.budget.spent(after)
            update(spent, f"{_describe(history.losses)}, {history.tokens_per_second:,.0f} tokens/s")

            if plan.budget.passes_mark(before, after, plan.checks):
                paused = time.perf_counter()
                if _is_best_yet(task, valid, history, step):
                    best_weights = _copies(optimiser.weights) if spent < 1 else []
                started += time.perf_counter() - paused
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
            epochs = epoch + (start + len(indices)) / len(order)
            yield [examples[index] for index in indices], epochs


def _is_best_yet(
    task: Task[Example], valid: Sequence[Example], history: History, step: int
) -> bool:
    metrics = task.measure(valid)
    history.record(valid=metrics)
    notify(f"Step {step:,}: validation {_describe(metrics)}")
    if history.best and task.merit(metrics) < task.merit(history.best):
        return False
    history.best, history.best_step = metrics, step
    return True


def _copies(weights: list[Tensor]) -> list[Tensor]:
    return [weight.detach().clone() for weight in weights]


def _describe(metrics: Metrics) -> str:
    shown = {name: metrics[name] for name in ("loss", "lm_loss", "accuracy") if name in metrics}
    return ", ".join(f"{name.replace('_', ' ')} {value:.3f}" for name, value in shown.items())
