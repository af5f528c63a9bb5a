"""Multiple choice: our defaults for a trained base or a new model, and GPT-1's recipe."""

import math
from dataclasses import replace

import numpy as np

from foretell.checkpoints.loading import load_checkpoint
from foretell.data.questions import Question, columns_to_remember, read_questions
from foretell.data.tables import Source, name_of
from foretell.data.tokenizer import Tokenizer
from foretell.errors import InputError
from foretell.nn.transformer import Transformer
from foretell.options import Reading, Training
from foretell.progress import notify
from foretell.tasks.choose import EncodedQuestion, MultipleChoice, labelled
from foretell.training.plan import Budget, Plan
from foretell.training.recipes import scratch
from foretell.training.recipes.job import Job, chosen_base, refuse

_DEFAULT_BASE = "HuggingFaceTB/SmolLM2-135M"
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 1000
_DEEP = 12  # layers from which a model's top is too tuned to the next token to be worth reading
_LEAST_STEPS, _MOST_EPOCHS = 150, 10

GPT1_PLAN = Plan(
    budget=Budget(epochs=3),
    batch_size=32,
    optimiser="openai_adam",
    lr=6.25e-5,
    weight_decay=0.01,
    warmup=0.002,
    cooldown=1.0,
    checks=3,
    dropout=0.1,
    lm_weight=0.5,
    micro_batch_tokens=3072,
)


def prepare(
    train: Source, valid: Source | None, options: Training, reading: Reading
) -> Job[EncodedQuestion]:
    refuse(options, ["lines"], "applies only to lm. Choose that task")
    base = chosen_base(options, _DEFAULT_BASE)
    questions = read_questions(train, reading, labels=True)
    records, questions = len(questions), labelled(questions)
    if valid is None:
        questions, held_out = _hold_out(questions, options.seed, name_of(train))
    else:
        held_out = labelled(read_questions(valid, reading, labels=True))

    if base:
        checkpoint = load_checkpoint(base)
        transformer, tokenizer = checkpoint.transformer, checkpoint.tokenizer
        plan = _fine_tuning(transformer, len(questions), options)
    else:
        transformer, tokenizer, plan = _from_scratch(questions, options)
    if options.recipe == "gpt1":
        plan = replace(GPT1_PLAN, budget=Budget.asked(options) or GPT1_PLAN.budget)
    plan = plan.adjusted(options)
    depth = _depth(transformer.config.layers, plan, options, trained=bool(base))
    if base and options.recipe == "default" and options.freeze is None and depth >= _DEEP // 2:
        plan = replace(plan, freeze=depth // 2)

    task = MultipleChoice(
        transformer,
        tokenizer,
        readout="gpt1" if options.recipe == "gpt1" else "pooled",
        depth=depth,
        window=options.context,
        columns=columns_to_remember(reading),
    )
    task.with_lm_loss = plan.lm_weight > 0
    transformer.freeze_above(depth)
    examples = task.encode(questions)
    plan = replace(plan, checks=_checks(plan, len(examples)))
    return Job(task, lambda _: examples, task.encode(held_out), plan, records, base)


def _checks(plan: Plan, count: int) -> int:
    """Validate after each epoch, or twice if the budget does not say how many there will be."""
    if plan.budget.steps:
        return max(1, round(plan.budget.steps / math.ceil(count / plan.batch_size)))
    return max(1, round(plan.budget.epochs or 2))


def _hold_out(
    questions: list[Question], seed: int, name: str
) -> tuple[list[Question], list[Question]]:
    if len(questions) < 2:
        raise InputError(
            f"{name} has one labelled question, too few to split. Add more, or --valid."
        )
    count = int(np.clip(round(len(questions) * _HELD_OUT_SHARE), 1, _MOST_HELD_OUT))
    notify(f"Holding out {count:,} of {len(questions):,} questions to validate.")
    shuffled = [
        questions[index] for index in np.random.default_rng(seed).permutation(len(questions))
    ]
    return shuffled[count:], shuffled[:count]


def _depth(layers: int, plan: Plan, options: Training, *, trained: bool) -> int:
    """Meaning is clearest about two thirds of the way up, so the head reads it there."""
    if options.depth is None:
        whole = plan.lm_weight or options.recipe == "gpt1" or not trained or layers < _DEEP
        depth = round(layers * 2 / 3)
        return layers if whole or plan.freeze > depth else depth
    if options.depth > layers:
        raise InputError(f"--depth {options.depth}: the model has {layers} layers.")
    if options.depth < layers and plan.lm_weight:
        raise InputError(
            "The language-model loss needs every layer. Drop --depth, or --lm-weight 0."
        )
    return options.depth


def _fine_tuning(transformer: Transformer, count: int, options: Training) -> Plan:
    batch_size = options.batch_size or 8
    epochs = int(np.clip(np.ceil(_LEAST_STEPS * batch_size / count), 1, _MOST_EPOCHS))
    return Plan(
        budget=Budget.asked(options) or Budget(epochs=epochs),
        batch_size=batch_size,
        optimiser="adamw",
        lr=2e-4 * (576 / transformer.config.width) ** 0.5,
        head_lr_multiple=25,
        weight_decay=0.01,
        warmup=0.08,
        cooldown=0.92,
        checks=1,
        group_by_length=True,
        micro_batch_tokens=1024,
    )


def _from_scratch(
    questions: list[Question], options: Training
) -> tuple[Transformer, Tokenizer, Plan]:
    texts = [" ".join([question.context, *question.choices]) for question in questions]
    tokenizer = scratch.make_tokenizer(texts, sum(map(len, texts)), options)
    tokens = sum(len(tokenizer.encode(text)) for text in texts)
    budget = Budget.asked(options) or Budget(epochs=_MOST_EPOCHS)
    # Rotary positions have no table, so a long context costs nothing until it is used.
    sizing = replace(options, context=options.context or 1024, batch_size=options.batch_size or 16)
    config, plan = scratch.size_model(
        len(tokenizer), tokens, budget, sizing, example=tokens // len(texts)
    )
    return (
        Transformer(config).initialise(),
        tokenizer,
        replace(plan, lr=plan.lr / 4, group_by_length=True),
    )
