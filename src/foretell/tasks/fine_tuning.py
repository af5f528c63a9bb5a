"""The defaults that all tasks with a head share, for a trained base or for a new model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from foretell.errors import InputError
from foretell.inference.windows import require_causal
from foretell.nn.batch import Sized
from foretell.nn.transformer import Transformer
from foretell.options import Training
from foretell.runs.loading import load_checkpoint
from foretell.tasks import scratch
from foretell.tasks.labelling import Labelling
from foretell.tasks.splits import Split
from foretell.tokens.tokenizer import Tokenizer
from foretell.training.job import Job
from foretell.training.loop import Stage
from foretell.training.plan import Budget, Plan

DEFAULT_BASE = "HuggingFaceTB/SmolLM2-135M"

_DEEP = 12  # layers from which a model's top is too tuned to the next token to be worth reading
_MOST_EPOCHS = 10
_ENOUGH_STEPS, _ENOUGH_TOKENS = 250, 300_000  # past either, no epoch is added


class Start(NamedTuple):
    """A model to put a head on, and the plan for it before its examples are known."""

    transformer: Transformer
    tokenizer: Tokenizer
    plan: Plan
    base: str | None


def start(
    base: str | None, texts: Sequence[str], options: Training, *, tokenizer: str = "char"
) -> Start:
    """Load the base, or else size a new model and its `tokenizer` for these texts."""
    begun = _from_base(base) if base else _from_scratch(texts, options, tokenizer)
    transformer = begun.transformer
    if options.attention:
        transformer.config = replace(transformer.config, causal=options.attention == "causal")
    return begun._replace(plan=begun.plan.adjusted(options))


def reading_depth(begun: Start, options: Training, *, top: bool = False) -> int:
    """Meaning is clearest about two thirds of the way up, so a head reads there, or the `top`."""
    layers, plan = begun.transformer.config.layers, begun.plan
    if options.depth is None:
        depth = round(layers * 2 / 3)
        whole = top or plan.lm_weight or not begun.base or layers < _DEEP or plan.freeze > depth
        return layers if whole else depth
    if options.depth > layers:
        raise InputError(f"--depth {options.depth}: the model has {layers} layers.")
    if options.depth < layers and plan.lm_weight:
        raise InputError(
            "The language-model loss needs every layer. Drop --depth, or --lm-weight 0."
        )
    return options.depth


def job(
    task: Labelling[Any, Any], begun: Start, split: Split[Any], records: int, options: Training
) -> Job:
    """`records` counts all that were read, even those that were left out."""
    examples, valid = task.encode(split.train), task.encode(split.valid)
    stage = Stage(task, lambda _: examples, valid, _completed(task, begun, examples, options))
    return Job([stage], records, begun.base, split.checksums, split.valid[0].text)


def _completed(
    task: Labelling[Any, Any], begun: Start, examples: Sequence[Sized], options: Training
) -> Plan:
    """Unless the user set a budget, small data is repeated a few times."""
    plan, config = begun.plan, task.transformer.config
    task.with_lm_loss = plan.lm_weight > 0
    if task.with_lm_loss:
        require_causal(config)
    tokens, batches = sum(it.size for it in examples), -(-len(examples) // plan.batch_size)
    budget = Budget.asked(options) or plan.budget
    if begun.base and options.recipe != "gpt1":
        if options.freeze is None and task.depth >= _DEEP // 2:
            plan = replace(plan, freeze=task.depth // 2)
        usual = np.clip(
            round(min(_ENOUGH_STEPS / batches, _ENOUGH_TOKENS / tokens)), 1, _MOST_EPOCHS
        )
        budget = Budget.asked(options) or Budget(epochs=int(usual))
    # Validate after each epoch, as far as the budget tells how many there will be.
    epochs = scratch.planned_tokens(config, budget, tokens, tokens // batches) / tokens
    return replace(plan, budget=budget, checks=int(np.clip(round(epochs), 1, 2 * _MOST_EPOCHS)))


def _from_base(base: str) -> Start:
    checkpoint = load_checkpoint(base)
    plan = Plan(
        budget=Budget(epochs=1),
        batch_size=8,
        optimiser="adamw",
        lr=2e-4 * (576 / checkpoint.transformer.config.width) ** 0.5,
        head_lr_multiple=25,
        weight_decay=0.01,
        warmup=0.08,
        cooldown=0.92,
        checks=1,
        group_by_length=True,
        micro_batch_tokens=1024,
    )
    return Start(checkpoint.transformer, checkpoint.tokenizer, plan, base)


def _from_scratch(texts: Sequence[str], options: Training, usual_tokenizer: str) -> Start:
    tokenizer = scratch.make_tokenizer(texts, sum(map(len, texts)), options, usual_tokenizer)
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
    return Start(Transformer(config).initialise(), tokenizer, plan, None)
