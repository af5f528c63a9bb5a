"""The recipe that tasks with a head share, on a trained base or on a new model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from foretell.data.splits import Labelled, Split, sample_of
from foretell.errors import InputError
from foretell.metrics.scores import Metrics
from foretell.models.backbone import Backbone
from foretell.options import Training
from foretell.runs.schema import Decisions
from foretell.tasks import bases, scratch
from foretell.tasks.labelling import Labelling
from foretell.tasks.spec import Start
from foretell.training import ranks
from foretell.training.job import Job
from foretell.training.loop import Stage, Swap
from foretell.training.objective import Objective
from foretell.training.plan import Budget, Plan

# At width 576; wider is slower. The decoder's was chosen on Story Cloze's validation file.
ENCODER_LR, DECODER_LR = 1.2e-4, 2e-4
_DEEP = 12  # layers from which a decoder's top is too tuned to the next token to be worth reading
_MAX_EPOCHS = 10
_ENCODER_STEPS, _DECODER_STEPS, _ENOUGH_TOKENS = 400, 250, 300_000  # past these, no epoch is added
_TOKENS_TO_SEE_HARM = 8000

Labeller = TypeVar("Labeller", bound=Labelling[Any, Any])


def plan_for(backbone: Backbone, sizes: Sequence[int], options: Training) -> Plan:
    """Return the whole plan for a trained base, and examples of these sizes."""
    is_encoder, config, depth = backbone.is_encoder, backbone.transformer.config, backbone.depth
    trained = min(depth, -(-(config.layers if is_encoder else depth) // 2))
    # Few examples make smaller batches, or an encoder would get too few steps.
    batch_size = options.batch_size or (_batch_size(len(sizes)) if is_encoder else 8)
    batches = -(-len(sizes) // batch_size)
    # Small data is repeated until it has given enough steps or tokens.
    enough_steps = _ENCODER_STEPS if is_encoder else _DECODER_STEPS
    epochs = round(min(enough_steps / batches, _ENOUGH_TOKENS / sum(sizes)))
    return Plan(
        budget=Budget(epochs=int(np.clip(epochs, 1, _MAX_EPOCHS))),
        batch_size=batch_size,
        lr=(ENCODER_LR if is_encoder else DECODER_LR) * (576 / config.width) ** 0.5,
        head_lr_multiple=25,  # the head starts from nothing
        freeze=depth - trained if depth >= _DEEP // 2 else 0,  # these need run once
        group_by_length=True,
    )


def build(
    choice: bases.Choice,
    data: Labelled[Any],
    options: Training,
    make_task: Callable[[Backbone], Labeller],
    *,
    top: bool = False,
    tokens: tuple[str, str] = ("char", ""),
    changes: Callable[[Plan, Backbone], Plan] = lambda plan, _: plan,
) -> Start[Labeller]:
    """Load the base or size a new model, put the task's head on it, and plan its one stage.

    The head reads a decoder at its `top`, or else lower down. A new model's `tokens` are of a kind,
    and learned from texts with a prefix. A task makes its own `changes` to the plan.
    """
    texts, new_plan = [item.text for item in data.split.train], None
    if choice.base:
        backbone = bases.loaded(bases.opened(choice.base, options), texts, options, fraction=1 / 3)
    else:
        kind, prefix = tokens
        backbone, new_plan = scratch.for_labels([prefix + text for text in texts], kind, options)
    if options.attention:
        transformer = backbone.transformer
        transformer.config = replace(transformer.config, causal=options.attention == "causal")
    backbone.depth = _depth(backbone, options, top=top or not choice.base)
    task = make_task(backbone)
    sizes = [example.size for example in data.encoded_split(task).train]
    plan = changes(new_plan or plan_for(backbone, sizes, options), backbone)
    plan = replace(plan, budget=Budget.asked(options) or plan.budget).adjusted(options)
    if plan.lm_weight and not backbone.transformer.config.causal:
        raise InputError("--lm-weight needs --attention causal. Give that, or leave it out.")
    if plan.lm_weight and backbone.depth < backbone.transformer.config.layers:
        raise InputError(
            "The language-model loss needs all layers. Drop --depth, or --lm-weight 0."
        )
    checks = int(np.clip(round(_epochs(backbone, plan, sizes)), 1, 2 * _MAX_EPOCHS))
    decisions = Decisions(base_reason=choice.reason)
    return Start(task, [replace(plan, checks=checks)], choice.base, decisions)


def schedule(start: Start[Labeller], data: Labelled[Any]) -> Job:
    task, (plan,) = start.task, [plan for plan in start.plans if plan.stage == "main"]
    task.backbone.with_lm_loss = plan.lm_weight > 0
    train, valid = data.encoded_split(task)
    epochs = _epochs(task.backbone, plan, [example.size for example in train])
    repeated = [*train, *valid] if epochs > ranks.count() else []
    return job_for(Stage(task, lambda _: train, valid, plan, repeated), start, data, data.split)


def job_for(main: Stage, start: Start[Labeller], data: Labelled[Any], split: Split[Any]) -> Job:
    """Return the job whose main stage this is, with any stage that takes in the held-out rows."""
    later = [_all_rows_stage(main, plan) for plan in start.plans if plan.stage == "all rows"]
    main.task.learned = data.learned(split.train + split.valid if later else split.train)
    is_any_picked = data.picked and not data.past.scores_picked
    return Job(
        stages=[main._replace(validates_in_time=True), *later],
        base=start.base,
        decisions=start.decisions,
        checksums=data.checksums,
        facts=data.facts | ({"picked_rows": len(data.picked)} if is_any_picked else {}),
        sample_text=next((item.text for item in split.valid + split.train), ""),
        validated_on=data.validated_on if split.valid else "none",
        rows=len(split.train),
    )


def with_all_rows(main: Plan, data: Labelled[Any]) -> list[Plan]:
    """Add a short, gentle pass over the rows that were held out, out of the same budget."""
    if data.valid is not None or not data.split.valid:
        return [main]
    epochs = max(1, (main.budget.epochs or 0) // 3)  # one reading would be lost among many
    own, left = main.budget.split(0.1 if main.budget.steps else 0.05, epochs)
    if own.steps:  # so that the two stages take just the steps that were asked for
        steps = min(own.steps, -(-2 * len(data.split.valid) // main.batch_size))
        own, left = Budget(steps=steps), replace(left, steps=(main.budget.steps or 0) - steps)
    last = replace(main, stage="all rows", budget=own, lr=main.lr / 3, unfreeze=False)
    return [main] if own.steps == 0 else [replace(main, budget=left), last]


def after_and_before(task: Objective[Any], examples: Sequence[Any], swap: Swap) -> list[Metrics]:
    metrics = []
    for _ in "after", "before":
        metrics.append(task.measure(examples))
        swap()
    return metrics


def _all_rows_stage(main: Stage, plan: Plan) -> Stage:
    task, held = main.task, main.valid

    def draw(random: np.random.Generator) -> list[Any]:
        """As many other rows go with them, so that those are not forgotten."""
        others = main.draw(random)
        return [*held, *(others[index] for index in random.permutation(len(others))[: len(held)])]

    def has_harmed(swap: Swap) -> bool:
        """A model must do no worse on rows that it has learned than it did before."""
        after, before = after_and_before(task, sample_of(held, _TOKENS_TO_SEE_HARM), swap)
        return after["loss"] > before["loss"] and task.selection_score(
            after
        ) < task.selection_score(before)

    return Stage(task, draw, [], plan, main.repeated, has_harmed=has_harmed)


def _batch_size(examples: int) -> int:
    return 4 if examples < 200 else 8 if examples < 1000 else 16


def _depth(backbone: Backbone, options: Training, *, top: bool) -> int:
    """A decoder's meaning is clearest two thirds of the way up, so that is the usual depth."""
    layers = backbone.transformer.config.layers
    bases.check_layers(options, layers)
    usual = round(layers * 2 / 3)
    top = top or backbone.is_encoder or layers < _DEEP or (options.freeze or 0) > usual
    return options.depth or (layers if top or options.lm_weight else usual)


def _epochs(backbone: Backbone, plan: Plan, sizes: Sequence[int]) -> float:
    """Estimate how many the budget allows."""
    config, tokens = backbone.transformer.config, sum(sizes)
    batches = -(-len(sizes) // plan.batch_size)
    return scratch.planned_tokens(config, plan.budget, tokens, tokens // batches) / tokens
