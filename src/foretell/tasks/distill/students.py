"""The sizes of student. Each is a backbone cut from a small encoder, with its plan.

The rates and the dropout were chosen on Banking77's validation file.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from tokenizers import normalizers

from foretell.models.backbone import Backbone
from foretell.nn.config import Config
from foretell.nn.transformer import Transformer
from foretell.options.distilling import Size
from foretell.runs.schema import Json
from foretell.tokens.template import Template
from foretell.tokens.tokenizer import train_bpe
from foretell.training.plan import Budget, Plan

_LAYERS: dict[Size, int] = {"tiny": 0, "small": 2, "medium": 6}
# The fixed cost of each token, and of each layer on a token, in multiply-adds.
_TOKEN_COST, _LAYER_COST = 150_000, 100_000
_WIDTH, _TOKENS, _BIGRAMS = 128, 32_768, 65_536  # at most 25 MB in half precision


def needs_attention(task: str, settings: Json) -> str | None:
    """Return what a teacher does that a tiny student cannot, if anything."""
    if task == "tag":
        return "tag words in their context"
    return "compare two texts" if settings["paired"] else None


def costs(teacher: Any, base: Config) -> dict[Size, float]:
    """Return the time that each possible student takes, as a fraction of the teacher's.

    It is computed and not timed, so that a busy computer or a GPU makes the same choice.
    """

    def cost(config: Config, layers: int) -> float:
        return _TOKEN_COST + layers * (_LAYER_COST + config.block_weights / max(1, config.layers))

    teachers = cost(teacher.transformer.config, teacher.backbone.depth)
    sizes: dict[int, Size] = {}  # a shallow base gives the same student for two sizes
    for size, layers in _LAYERS.items():
        if layers or not needs_attention(teacher.name, teacher.settings()):
            sizes.setdefault(min(layers, base.layers), size)
    return {size: cost(base, layers) / teachers for layers, size in sizes.items()}


def cut(base: Backbone, texts: Sequence[str], size: Size | None) -> Backbone:
    """Keep the lowest blocks."""
    if size == "tiny":
        return _tiny(base, texts)
    transformer = base.transformer
    del transformer.blocks[_LAYERS[size or "small"] :]
    transformer.config = replace(transformer.config, layers=len(transformer.blocks))
    return replace(base, depth=0)


@torch.no_grad()
def _tiny(base: Backbone, texts: Sequence[str]) -> Backbone:
    """Keep no block. A text is the mean of its tokens' vectors, and of its hashed bigrams'."""
    tokenizer, template = base.tokenizer, replace(base.template, segmented=False, pooling="mean")
    vectors = base.transformer.embedding.float()  # [tokens, width]
    if len(tokenizer) > _TOKENS:  # most of a multilingual vocabulary is of other languages
        tokenizer = train_bpe((text.lower() for text in texts), _TOKENS)
        tokenizer.backend.normalizer = normalizers.Lowercase()
        pieces = (
            base.tokenizer.encode_or_end(tokenizer.decode([token]))
            for token in range(len(tokenizer))
        )
        vectors = torch.stack([vectors[ids].mean(dim=0) for ids in pieces])
        template = Template([tokenizer.start], [tokenizer.end], [tokenizer.end])
    vectors = vectors - vectors.mean(dim=0)
    axes = torch.linalg.eigh(vectors.T @ vectors).eigenvectors[:, -_WIDTH:]  # the principal ones
    config = replace(
        base.transformer.config,
        vocab_size=len(vectors),
        width=axes.size(1),
        layers=0,
        positions="rotary",  # which needs no table
        norm_place="post",
        embedding_norm=False,
        segments=0,
        distance_buckets=0,
        relative_buckets=0,
        longest_ngram=2,
        ngram_rows=min(_BIGRAMS, 16 * len(vectors)),
    )
    transformer = Transformer(config).initialise()
    transformer.embedding.copy_(vectors @ axes / (vectors @ axes).std())
    return Backbone(transformer, tokenizer, template, revision=base.revision)


def plan_for(backbone: Backbone, tokens: int) -> Plan:
    """Return the whole plan for a student whose texts have so many tokens."""

    def epochs(enough_tokens: int, least: int, most: int) -> Budget:
        return Budget(epochs=int(np.clip(round(enough_tokens / tokens), least, most)))

    if backbone.depth:
        # A small student's agreement was still rising at 700,000 tokens. A deeper one starts with
        # more of what its base knows, so it needs less training, and has more to lose.
        is_small = backbone.depth <= _LAYERS["small"]
        return Plan(
            budget=epochs(1_000_000, 2, 10) if is_small else epochs(500_000, 2, 6),
            batch_size=32,
            lr=(4e-4 if is_small else 2e-4) * 384 / max(384, backbone.transformer.config.width),
            head_lr_multiple=10,  # the head starts from nothing
            checks=4,
            group_by_length=True,
        )
    return Plan(
        budget=epochs(2_000_000, 5, 20),
        batch_size=128,
        lr=0.02,
        head_lr_multiple=0.5,
        dropout=0.2,
        ngram_dropout=0.5,
        checks=4,
        micro_batch_tokens=65_536,  # with no blocks, a pass holds little
    )
