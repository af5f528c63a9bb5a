"""A new model's tokenizer, size and regularisation, from the amount of text and the budget.

They come from formulas, never from timing the machine, so a command builds the same model
everywhere. The constants were fitted on two CPU cores.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from foretell.checkpoints.loading import StoredModel
from foretell.errors import InputError
from foretell.models.backbone import Backbone
from foretell.nn import config as presets
from foretell.nn.config import Config
from foretell.nn.transformer import Transformer
from foretell.options import Training
from foretell.tokens.tokenizer import Tokenizer, train_bpe, train_characters
from foretell.training.plan import Budget, Plan

LEARNING_RATE = 0.02  # Muon's, up to width 96
_SHAPES = [(2, 64), (2, 96), (3, 96), (4, 96), (4, 128), (4, 192), (6, 256), (8, 384), (12, 768)]
_TOKENS_PER_WEIGHT = 4  # trained on, at least; with fewer, a smaller model learns more
_WEIGHTS_PER_CORPUS_TOKEN = 2  # at most
_MIN_STEPS_PER_EPOCH = 4
_MANY_CHARACTERS = 500_000  # from which 5-grams come often enough to learn
_MAX_TABLE_WEIGHTS = 4_000_000  # for the n-grams of each length
_BPE_SAMPLE = 20_000_000  # characters


def for_labels(texts: Sequence[str], kind: str, options: Training) -> tuple[Backbone, Plan]:
    """Return a new model for a task with a head, and its plan. `kind` is its usual tokenizer."""
    tokenizer = make_tokenizer(texts, sum(map(len, texts)), options, kind)
    tokens = max(len(texts), sum(len(tokenizer.encode(text)) for text in texts))
    budget = Budget.asked(options) or Budget(epochs=10)
    # Rotary positions have no table, so a long context costs nothing until it is used.
    context = options.context or max(1024, options.max_tokens or 0)
    # Many short examples go in larger batches, or the optimiser would take most of the time.
    example = tokens // len(texts)
    batch_size = int(np.clip(min(1024 // example, len(texts) // 100), 16, 64))
    sizing = replace(options, context=context, batch_size=options.batch_size or batch_size)
    config, plan = size_model(len(tokenizer), tokens, budget, sizing, example=example)
    plan = replace(plan, lr=plan.lr * (batch_size / 256) ** 0.5, group_by_length=True)
    return Backbone(Transformer(config).initialise(), tokenizer), plan


def make_tokenizer(
    texts: Iterable[str], characters: int, options: Training, usual: str = "char"
) -> Tokenizer:
    kind = options.tokenizer or usual
    if kind == "bpe":
        # Projecting onto the vocabulary is most of a small model's work, so it grows slowly.
        size = 2 ** round(math.log2(np.clip(characters**0.5 * 0.6, 512, 16_384)))
        return train_bpe(_spread_sample(texts, characters), options.vocab_size or size)
    if options.vocab_size:
        raise InputError("--vocab-size needs --tokenizer bpe.")
    return train_characters(texts) if kind == "char" else StoredModel(kind).tokenizer()


def _spread_sample(texts: Iterable[str], characters: int) -> Iterator[str]:
    seen = taken = 0
    for text in texts:
        if taken * characters <= seen * _BPE_SAMPLE:
            taken += len(text)
            yield text
        seen += len(text)


def planned_tokens(config: Config, budget: Budget, corpus_tokens: int, batch_tokens: int) -> float:
    """Estimate how many tokens the budget will train on."""
    weights = config.block_weights + config.vocab_size * config.width
    channels = config.layers * config.width
    operations = 6 * weights + 12 * channels * min(config.context, batch_tokens)
    seconds_per_token = operations / 140e9 + channels * 7e-8  # matrix products, and all the rest
    limits = [
        (budget.seconds, 1 / seconds_per_token),
        (budget.epochs, corpus_tokens),
        (budget.steps, batch_tokens),
    ]
    return min(limit * tokens for limit, tokens in limits if limit)


def size_model(
    vocab_size: int, corpus_tokens: int, budget: Budget, options: Training, *, example: int | None
) -> tuple[Config, Plan]:
    """Choose the largest model that the text and the budget can both feed.

    `example` is the mean length of an example, where those are not cut to fill a window.
    """

    def candidate(layers: int, width: int) -> tuple[Config, int, float]:
        context = options.context or (64 if layers < 4 else 128 if width < 256 else 256)
        row = min(context, example or context)
        batch_tokens = min(16 * context, corpus_tokens / _MIN_STEPS_PER_EPOCH)
        batch_size = options.batch_size or max(1, round(batch_tokens / row))
        config = _config(options.preset, vocab_size, context, layers, width)
        return config, batch_size, planned_tokens(config, budget, corpus_tokens, batch_size * row)

    def is_fed(layers: int, width: int) -> bool:
        config, _, tokens = candidate(layers, width)
        most = min(tokens / _TOKENS_PER_WEIGHT, corpus_tokens * _WEIGHTS_PER_CORPUS_TOKEN)
        return config.block_weights <= most

    layers, width = max((shape for shape in _SHAPES if is_fed(*shape)), default=_SHAPES[0])
    if options.heads:  # round up, so that the heads fit
        width = -(-width // (2 * options.heads)) * 2 * options.heads
    config, batch_size, tokens = candidate(options.layers or layers, options.width or width)
    config = _with_heads(config, options.heads)

    # Each doubling of the passes over the text calls for more regularisation.
    doublings = math.log2(max(1, tokens / corpus_tokens))
    plan = Plan(
        budget=budget,
        batch_size=batch_size,
        optimiser="muon",
        lr=LEARNING_RATE * min(1, 96 / config.width),
        weight_decay=float(np.clip(0.05 + 0.05 * doublings, 0, 0.3)),
        dropout=float(np.clip(0.035 * (doublings - 1.5), 0, 0.2)),
        attention_dropout=False,
        warmup=0.01,
        cooldown=0.7,
        checks=10,
        micro_batch_tokens=4096,
    )
    return config, plan


def with_ngrams(
    config: Config, plan: Plan, corpus_tokens: int, *, characters: bool
) -> tuple[Config, Plan]:
    """Give a language model n-gram embeddings. They overfit soon, so many epochs need care."""
    tokens = planned_tokens(config, plan.budget, corpus_tokens, plan.batch_size * config.context)
    passes, seen = max(1, tokens / corpus_tokens), min(tokens, corpus_tokens)
    longest = (5 if seen > _MANY_CHARACTERS or passes < 2 else 4) if characters else 2
    rows = 2 ** round(math.log2(np.clip(seen / 4, 16, _MAX_TABLE_WEIGHTS / config.width)))
    # Over many passes, a rate that stays high lets weight decay keep up with what is memorised.
    regularised = replace(
        plan,
        ngram_dropout=min(0.6, 1 - passes**-0.5),
        dropout=plan.dropout / 2,
        weight_decay=min(0.2, plan.weight_decay),
        cooldown=max(0.1, plan.cooldown / max(1, passes / 2)),
    )
    return replace(config, longest_ngram=longest, ngram_rows=rows), regularised


def _config(preset: str | None, vocab_size: int, context: int, layers: int, width: int) -> Config:
    heads = next((width // size for size in (32, 16, 8) if width % size == 0), 1)
    build = partial(presets.llama, tied=False) if preset == "llama" else presets.modern
    return build(
        vocab_size=vocab_size,
        context=context,
        layers=layers,
        width=width,
        heads=heads,
        kv_heads=heads,
        mlp_width=(2 if preset == "llama" else 3) * width,  # the same weights, with a gate or none
    )


def _with_heads(config: Config, heads: int | None) -> Config:
    heads = heads or config.heads
    if config.width % (2 * heads):  # rotary positions turn pairs of channels
        raise InputError(f"--width {config.width} must be a multiple of twice --heads ({heads}).")
    return replace(config, heads=heads, kv_heads=heads)
