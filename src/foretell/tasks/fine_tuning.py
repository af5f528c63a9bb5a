"""The defaults that all tasks with a head share, for a trained base or for a new model."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from foretell.checks import refuse
from foretell.errors import InputError
from foretell.inference.windows import require_causal, window_size
from foretell.models.backbone import Backbone
from foretell.nn.transformer import Transformer
from foretell.options import Training
from foretell.runs.loading import StoredModel
from foretell.tasks import scratch
from foretell.tasks.bases import DECODER, decoder_in_place_of, decoder_options, needs_decoder
from foretell.tasks.spec import Start
from foretell.tasks.splits import Labelled
from foretell.training import ranks
from foretell.training.job import Job
from foretell.training.loop import Stage
from foretell.training.plan import Budget, Plan

OPTIONS = "label_column lm_weight depth unfreeze"

_SCRATCH_ONLY = "preset", "tokenizer", "vocab_size", "layers", "width", "heads"
_DEEP = 12  # layers from which a decoder's top is too tuned to the next token to be worth reading
_MOST_EPOCHS = 10
_HELD_OUT_SHARE_OF_TIME = 0.05
_ENOUGH_STEPS, _ENOUGH_TOKENS = 250, 300_000  # past either, no epoch is added


def chosen_base(options: Training, default: str | None) -> str | None:
    """Return the model to start from, or None for training from scratch."""
    base = options.base or default
    if base is None or base == "scratch":
        needing = ["freeze", "lora", "unfreeze", "layer_decay"]
        needing += ["recipe"] * (options.recipe == "ulmfit")
        refuse(options, needing, "needs a trained model. Give --base")
        return None
    refuse(options, _SCRATCH_ONLY, "is fixed by the base model. Use --base scratch")
    return os.fspath(base)


def start(
    base: str | None, texts: Callable[[], Sequence[str]], options: Training, tokenizer: str = "char"
) -> tuple[Backbone, Plan]:
    """Load the base, or else size a new model and its `tokenizer` for the texts to train on."""
    backbone, plan = (
        _from_base(base, options) if base else _from_scratch(texts(), options, tokenizer)
    )
    transformer = backbone.transformer
    if options.attention:
        transformer.config = replace(transformer.config, causal=options.attention == "causal")
    return backbone, plan.adjusted(options)


def set_depth(backbone: Backbone, plan: Plan, options: Training, *, top: bool = False) -> None:
    """A decoder's meaning is clearest two thirds of the way up, so read there, or at the `top`."""
    layers = backbone.transformer.config.layers
    usual = round(layers * 2 / 3)
    top = top or backbone.is_encoder or layers < _DEEP or plan.freeze > usual
    backbone.depth = options.depth or (layers if top or plan.lm_weight else usual)
    _check_layers(options, layers)
    if backbone.depth < layers and plan.lm_weight:
        raise InputError(
            "The language-model loss needs every layer. Drop --depth, or --lm-weight 0."
        )


def schedule(start: Start, data: Labelled[Any], options: Training) -> Job:
    """Unless the user set a budget, small data is repeated a few times."""
    task, plan = start.task, start.plan
    backbone, config = task.backbone, task.transformer.config
    backbone.with_lm_loss = plan.lm_weight > 0
    if backbone.with_lm_loss:
        require_causal(config)
    examples, valid = task.encode(data.split.train), task.encode(data.split.valid)
    tokens, batches = sum(it.size for it in examples), -(-len(examples) // plan.batch_size)
    budget = Budget.asked(options) or plan.budget
    if start.base and options.recipe != "gpt1":
        if options.freeze is None and backbone.depth >= _DEEP // 2:
            plan = replace(plan, freeze=backbone.depth // 2)
        usual = round(min(_ENOUGH_STEPS / batches, _ENOUGH_TOKENS / tokens))
        budget = Budget.asked(options) or Budget(epochs=int(np.clip(usual, 1, _MOST_EPOCHS)))
    # Validate after each epoch, as far as the budget tells how many there will be.
    epochs = scratch.planned_tokens(config, budget, tokens, tokens // batches) / tokens
    plan = replace(plan, budget=budget, checks=int(np.clip(round(epochs), 1, 2 * _MOST_EPOCHS)))
    repeated = [*examples, *valid] if epochs > ranks.count() else []
    stage = Stage(task, lambda _: examples, valid, plan, repeated)
    return Job(
        [stage],
        start.base,
        data.checksums,
        data.facts,
        data.split.valid[0].text,
        choices=start.choices,
    )


def with_held_out_rows(job: Job) -> Job:
    """Add a short, gentle pass over the rows that were held out, among as many of the others."""
    *earlier, main = job.stages
    plan, budget = main.plan, main.plan.budget
    if budget.steps == 0:
        return job

    def draw(random: np.random.Generator) -> list[Any]:
        others = main.draw(random)
        return [
            *main.valid,
            *(others[at] for at in random.permutation(len(others))[: len(main.valid)]),
        ]

    seconds = budget.seconds and budget.seconds * _HELD_OUT_SHARE_OF_TIME
    if seconds and budget.seconds:
        main = main._replace(
            plan=replace(plan, budget=replace(budget, seconds=budget.seconds - seconds))
        )
    own = Budget(epochs=1, steps=budget.steps, seconds=seconds)
    gentle = replace(plan, budget=own, lr=plan.lr / 3, unfreeze=False)
    last = main._replace(draw=draw, valid=[], plan=gentle, begin=None, name="all rows")
    validation = (
        f"These figures come from {len(main.valid):,} rows that were held out. The saved model "
        "then learned from those too."
    )
    return replace(job, stages=[*earlier, main, last], facts=job.facts | {"validation": validation})


def _from_base(base: str, options: Training) -> tuple[Backbone, Plan]:
    # So far, no weights are downloaded.
    stored = StoredModel(decoder_in_place_of(base) if needs_decoder(options) else base)
    if stored.is_encoder:
        reason = f"needs a decoder, and {base} is an encoder. Give a base such as {DECODER}"
        refuse(options, decoder_options(options), reason)
    _check_layers(options, stored.config.layers)
    window_size(stored.config, options.max_tokens, "--max-tokens")
    window_size(stored.config, options.context)
    plan = Plan(
        budget=Budget(epochs=1),
        batch_size=16 if stored.is_encoder else 8,
        optimiser="adamw",
        lr=(1.2e-4 if stored.is_encoder else 2e-4) * (576 / stored.config.width) ** 0.5,
        head_lr_multiple=25,
        weight_decay=0.01,
        warmup=0.08,
        cooldown=0.92,
        checks=1,
        group_by_length=True,
        micro_batch_tokens=1024,
    )
    return stored.backbone(trained_share(stored, options, usual=1 / 3)), plan


def trained_share(stored: StoredModel, options: Training, *, usual: float) -> float:
    """Return the least share of the base's weights that will train, `usual` of its blocks."""
    config = stored.config
    if options.lora:
        return 0.0
    if options.freeze is not None or options.depth:
        depth = options.depth or config.layers
        usual = (
            max(0, depth - (depth // 2 if options.freeze is None else options.freeze))
            / config.layers
        )
    return 1.0 if usual == 1 else usual * config.block_weights / config.weights


def _from_scratch(texts: Sequence[str], options: Training, kind: str) -> tuple[Backbone, Plan]:
    tokenizer = scratch.make_tokenizer(texts, sum(map(len, texts)), options, kind)
    tokens = max(len(texts), sum(len(tokenizer.encode(text)) for text in texts))
    budget = Budget.asked(options) or Budget(epochs=_MOST_EPOCHS)
    # Rotary positions have no table, so a long context costs nothing until it is used.
    context = options.context or max(1024, options.max_tokens or 0)
    # Many short examples go in larger batches, or the optimiser would take most of the time.
    example = tokens // len(texts)
    batch_size = int(np.clip(min(1024 // example, len(texts) // 100), 16, 64))
    sizing = replace(options, context=context, batch_size=options.batch_size or batch_size)
    config, plan = scratch.size_model(len(tokenizer), tokens, budget, sizing, example=example)
    plan = replace(plan, lr=plan.lr * (batch_size / 256) ** 0.5, group_by_length=True)
    return Backbone(Transformer(config).initialise(), tokenizer), plan


def _check_layers(options: Training, layers: int) -> None:
    for name, asked in ("--depth", options.depth), ("--freeze", options.freeze):
        if asked and asked > layers:
            raise InputError(f"{name} {asked}: the model has {layers} layers.")
