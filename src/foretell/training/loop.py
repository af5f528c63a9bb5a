"""The one training loop. It knows no task."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from foretell.errors import InputError
from foretell.metrics.scores import Metrics
from foretell.models.backbone import Losses
from foretell.models.files import Weights
from foretell.nn.memory import freed_memory_kept, require_memory
from foretell.progress import notify, track
from foretell.tokens.tree import Sized, micro_batches
from foretell.training import ranks
from foretell.training.devices import seed_dropout
from foretell.training.history import History, Position, Stopwatch
from foretell.training.objective import Example, Objective
from foretell.training.optimisers import State
from foretell.training.parameters import Unfreezing, add_adapters, freeze
from foretell.training.plan import Plan
from foretell.training.validation_time import within_time

Swap = Callable[[], None]  # exchanges the trained weights with those that the stage began with

_LOG_ENTRIES = 100
_BATCHES_SORTED_TOGETHER = 25


class Stage(NamedTuple):
    task: Objective[Any]
    draw: Callable[[np.random.Generator], Sequence[Any]]  # gives one epoch's examples
    valid: Sequence[Any]
    plan: Plan
    repeated: Sequence[Any] = ()  # examples that will be read again and again
    # If given, the weights are validated before training too, and then this changes them.
    begin: Callable[[], object] | None = None
    # With no rows to validate on, this says whether training did harm, and is to be undone.
    has_harmed: Callable[[Swap], bool] | None = None
    # Tells later stages how this one went. A run that resumes after it calls this again.
    conclude: Callable[[History], None] = lambda _: None
    kept: Weights | None = None  # for a later stage; saved with this one, and filled on resuming
    validates_in_time: bool = False  # whether a budget of seconds covers validation too
    final_tokens: int = 0  # of validation data, which the job reads after the last step
    sampled_from: int = 0  # the number of validation rows, if `valid` is only a sample of them


def set_up(task: Objective[Any], plan: Plan) -> None:
    """Give the task the plan's dropout, and freeze what it is not to train."""
    transformer = task.transformer
    transformer.dropout = plan.dropout
    transformer.attention_dropout = plan.dropout if plan.attention_dropout else 0.0
    if (ngrams := transformer.ngram_embedding) is not None:
        ngrams.dropout = plan.ngram_dropout
        ngrams.sparse = ngrams.table.is_cpu and ranks.count() == 1  # ranks average dense ones
    transformer.recompute_above = plan.micro_batch_tokens  # only one long example can pass it
    if plan.freeze > transformer.config.layers:
        raise InputError(
            f"--freeze {plan.freeze}: the model has {transformer.config.layers} layers."
        )
    add_adapters(task, plan)
    freeze(task, plan.freeze)
    trained = sum(weight.numel() for weight in task.parameters() if weight.requires_grad)
    if not trained:
        raise InputError(f"--freeze {plan.freeze} leaves nothing to train. Lower it.")
    remedy = "Give --lora 16, raise --freeze, or choose a smaller model"
    require_memory(12 * trained, f"Training {trained:,} weights", remedy, transformer.device)


def fit(stage: Stage, state: State, save: Callable[[State], None] = lambda _: None) -> None:
    """Train until the budget is spent, and leave the task with its best weights.

    `save` is called in each step, at a moment from which training could be resumed.
    """
    if stage.validates_in_time:
        stage = _within_time(stage, state.history)
    task, plan = stage.task, stage.plan
    optimiser, history, budget = state.optimiser, state.history, plan.budget
    unfreezing, device = Unfreezing(task.train(), plan), task.transformer.device
    if stage.has_harmed and not history.position.steps:
        state.mark_best(last=False)
    if stage.begin and not history.position.steps:
        if stage.valid:
            _validate(stage, state, last=False)
        stage.begin()

    with freed_memory_kept(device), track("Training", budget.spent(history.position)) as update:
        batches, stopwatch = _batches(stage, history.position), Stopwatch()
        with stopwatch.paused() if history.position.steps else nullcontext():  # it counts once
            _keep_frozen(stage)
        while budget.spent(history.position) < 1:
            before = history.position
            (examples, epochs), step = next(batches), int(before.steps) + 1
            model = unfreezing.model(budget.spent(before))
            seed_dropout(device, hash((plan.seed, step, ranks.index())))
            losses = accumulate_gradients(task, examples, plan, model)
            _require_finite(optimiser.clip() + losses["loss"], step, plan)
            with stopwatch.paused():
                save(state)  # these weights have just given a finite loss, so they are fit to save

            seconds = ranks.summed({"mean": stopwatch.lap(before) / ranks.count()})["mean"]
            after = Position(step, epochs, before.seconds + seconds)
            # The rate of the step's middle, so that neither the first nor the last is zero.
            rate_factor = plan.rate_factor(budget.spent(before.halfway_to(after)))
            optimiser.step(step, rate_factor)
            history.add_step(after, sum(example.size for example in examples), losses)
            if step == 1 or budget.passes_mark(before, after, _LOG_ENTRIES):
                history.log_losses(plan.lr * rate_factor)
            spent = budget.spent(after)
            update(spent, f"{_describe(history.losses)}, {history.tokens_per_second:,.0f} tokens/s")

            if stage.valid and budget.passes_mark(before, after, plan.checks):
                with stopwatch.paused():
                    _validate(stage, state, last=spent == 1)

    if stage.has_harmed and history.position.steps:
        history.undone = stage.has_harmed(state.swap_with_best)
        if not history.undone:
            state.mark_best(last=True)
    state.return_to_best()
    task.eval()


def accumulate_gradients(
    task: Objective[Example],
    examples: Sequence[Example],
    plan: Plan,
    model: nn.Module | None = None,
) -> dict[str, float]:
    """Add one batch's gradients, however it is split up, and return its mean losses.

    `model` is the task as `ranks.parallel` wraps it.
    """
    model, totals = model or task, task.totals(examples)
    own = examples[ranks.index() :: ranks.count()]
    # A rank with no example still takes part in the averaging, with a gradient of zero.
    own, weight = (own, 1) if own else (examples[:1], 0)
    passes = list(micro_batches(own, plan.micro_batch_tokens))
    means: dict[str, float] = defaultdict(float)
    for indices in passes:
        averaging = indices is passes[-1] or ranks.count() == 1
        with nullcontext() if averaging else model.no_sync():  # type: ignore[operator]
            with torch.autocast(task.transformer.device.type, torch.bfloat16, plan.bf16):
                sums = model([own[index] for index in indices])
            parts = {name: loss * (weight / totals[name]) for name, loss in sums.items()}
            (weighted_sum(parts, plan) * ranks.count()).backward()
        for name, part in parts.items():
            means[name] += part.item()
    return ranks.summed(dict(means))


def weighted_sum(losses: Losses, plan: Plan) -> Tensor:
    return losses["loss"] + plan.lm_weight * losses.get("lm_loss", 0)


def validation_metrics(stage: Stage, history: History) -> Metrics:
    """Calibrate and measure the present weights, and log the metrics."""
    outputs = ranks.map_across_ranks(stage.task.infer, stage.valid)
    metrics = stage.task.validate(stage.valid, outputs)
    scalars = {name: value for name, value in metrics.items() if isinstance(value, int | float)}
    history.record(valid=scalars)
    if not stage.sampled_from:
        return metrics
    return {"examples": len(stage.valid), **metrics, "sampled_from": stage.sampled_from}


def epoch_order(
    examples: Sequence[Sized], batch_size: int, random: np.random.Generator, *, by_length: bool
) -> NDArray[np.int64]:
    """Return every index once; each run of `batch_size` is a batch, and only the last is short.

    `by_length` is fast.ai's sortish sampling: shuffle, sort within large pools, then shuffle the
    batches. A batch then holds examples of like length, but different ones in every epoch.
    """
    order = random.permutation(len(examples))
    if by_length:
        whole = order[: len(order) // batch_size * batch_size]  # a view
        sizes = np.array([examples[index].size for index in whole.tolist()])
        # At least four pools, or a small set would fall into the same batches every time.
        pool = batch_size * int(np.clip(len(whole) // batch_size // 4, 1, _BATCHES_SORTED_TOGETHER))
        batches = whole[np.lexsort([sizes, np.arange(len(whole)) // pool])].reshape(-1, batch_size)
        whole[:] = random.permutation(batches).ravel()
    return order


def _within_time(stage: Stage, history: History) -> Stage:
    checks_before = int(stage.begin is not None)
    valid, plan = within_time(
        stage.task,
        stage.valid,
        stage.plan,
        history,
        checks_before=checks_before,
        final_tokens=stage.final_tokens,
    )
    if len(valid) == len(stage.valid):
        return stage._replace(plan=plan)
    notify(f"--time allows validating on {len(valid):,} of {len(stage.valid):,} rows.")
    left_out = set(map(id, stage.valid)) - set(map(id, valid))
    repeated = [example for example in stage.repeated if id(example) not in left_out]
    return stage._replace(plan=plan, valid=valid, repeated=repeated, sampled_from=len(stage.valid))


def _keep_frozen(stage: Stage) -> None:
    """With dropout no two passes would be alike, so nothing is kept."""
    task, plan = stage.task, stage.plan
    if stage.repeated and plan.freeze and not plan.dropout and task.backbone.frozen is None:
        with torch.autocast(task.transformer.device.type, torch.bfloat16, plan.bf16):
            task.keep_frozen(stage.repeated, min(plan.freeze, task.backbone.depth))
        task.train()


def _batches(stage: Stage, start: Position) -> Iterator[tuple[list[Any], float]]:
    """Yield batches without end, each with the number of epochs that it completes."""
    plan = stage.plan
    for epoch in count(int(start.epochs)):
        random = np.random.default_rng([plan.seed, epoch])
        examples = stage.draw(random)
        order = epoch_order(examples, plan.batch_size, random, by_length=plan.group_by_length)
        done = round(max(0, start.epochs - epoch) * len(order))
        for first in range(done, len(order), plan.batch_size):
            indices = order[first : first + plan.batch_size].tolist()
            epochs = epoch + (first + len(indices)) / len(order)
            yield [examples[index] for index in indices], epochs


def _validate(stage: Stage, state: State, *, last: bool) -> None:
    task, history, step = stage.task, state.history, int(state.history.position.steps)
    metrics = validation_metrics(stage, history)
    _require_finite(metrics["loss"], step, stage.plan)
    headline = {name: metrics[name] for name in ("loss", task.metric) if name}
    notify(f"Step {step:,}: validation {_describe(headline)}")
    if not history.best or task.replaces(metrics, history.best, trained=history.best_step > 0):
        history.best, history.best_step = metrics, step
        state.mark_best(last=last)
    task.train()


def _require_finite(value: float, step: int, plan: Plan) -> None:
    if not math.isfinite(value):
        overshoots = plan.lr * plan.weight_decay > 1  # decay then takes weights past zero
        decay = " or --weight-decay" if overshoots else ""
        raise InputError(
            f"Training diverged at step {step:,}: the loss is not finite. Any earlier checkpoint "
            f"stays. Start again with a lower --lr{decay}, or with --precision fp32."
        )


def _describe(metrics: Metrics) -> str:
    shown = {name.replace("_", " "): value for name, value in metrics.items() if value is not None}
    return ", ".join(f"{name} {value:.3f}" for name, value in shown.items())
