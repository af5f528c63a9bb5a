"""The two sizes of student. Each is a backbone cut from a small encoder, with its plan.

The rates and the dropout were chosen on Banking77's validation file.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from tokenizers import normalizers

from foretell.models.backbone import Backbone
from foretell.nn.transformer import Transformer
from foretell.tokens.template import Template
from foretell.tokens.tokenizer import train_bpe
from foretell.training.plan import Budget, Plan

_LAYERS = 2  # a third would take half as long again
_WIDTH, _TOKENS, _BIGRAMS = 128, 32_768, 65_536  # at most 25 MB in half precision


def small(base: Backbone, texts: Sequence[str]) -> Backbone:
    """Keep the lowest blocks."""
    transformer = base.transformer
    del transformer.blocks[_LAYERS:]
    transformer.config = replace(transformer.config, layers=len(transformer.blocks))
    return replace(base, depth=0)


@torch.no_grad()
def tiny(base: Backbone, texts: Sequence[str]) -> Backbone:
    """Keep no block. A text is the mean of its tokens' vectors, and of its hashed bigrams'."""
    tokenizer, template = base.tokenizer, replace(base.template, segmented=False, pooling="mean")
    vectors = base.transformer.embedding.float()  # [tokens, width]
    if len(tokenizer) > _TOKENS:  # most of a multilingual vocabulary is of other languages
        tokenizer = train_bpe((it.lower() for it in texts), _TOKENS)
        tokenizer.backend.normalizer = normalizers.Lowercase()
        pieces = (
            base.tokenizer.encode_or_end(tokenizer.decode([at])) for at in range(len(tokenizer))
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
        return Plan(
            budget=epochs(1_000_000, 2, 10),  # agreement was still rising at 700,000
            batch_size=32,
            lr=4e-4 * 384 / max(384, backbone.transformer.config.width),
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
