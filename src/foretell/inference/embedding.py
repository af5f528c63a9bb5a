"""Texts as unit vectors, as sentence-transformers computes them.

Shapes: N texts, L tokens of one text, W width.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from foretell.changes import changed
from foretell.errors import InputError
from foretell.models.backbone import Backbone
from foretell.nn.batch import inference_tokens
from foretell.progress import track
from foretell.tokens.tree import micro_batches

# States [L, W] to a vector [W], whose length does not matter.
_POOLINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": lambda states: states.mean(dim=0),
    "mean_sqrt_len": lambda states: states.mean(dim=0),
    "max": lambda states: states.amax(dim=0),
    "cls": lambda states: states[0],
    "lasttoken": lambda states: states[-1],
}


@torch.inference_mode()
def embed(
    backbone: Backbone, texts: Sequence[str], max_tokens: int | None = None
) -> NDArray[np.float32]:
    """Return a unit vector for each text [N, W], from the states at the backbone's depth.

    An encoder has its folder's pooling, prompt and token limit. A decoder gives the mean over the
    text's own tokens. Of a text that is too long, the start is read.
    """
    transformer, settings, template = backbone.transformer, backbone.sentences, backbone.template
    pool, context = _pooling(backbone), transformer.config.context
    limit = int(min(max_tokens or settings.max_tokens or context, context))
    room = template.room(limit)
    if room < 1:
        raise InputError(f"--max-tokens {limit} leaves no room for text. Raise it.")
    encoded = [backbone.tokenizer.encode(text) for text in texts]
    if long := [index for index, ids in enumerate(encoded) if len(ids) > room]:
        message = f"{len(long):,} texts pass {limit:,} tokens, so only their start is read."
        changed("texts_shortened", len(long), f"{message} The first is text {long[0] + 1}.")
    unknown = [index for index, ids in enumerate(encoded) if backbone.tokenizer.knows_none(ids)]
    if unknown:
        message = f"The model knows no word of {len(unknown):,} texts."
        changed(
            "unknown_characters", len(unknown), f"{message} The first is text {unknown[0] + 1}."
        )
    trees = [template.join(ids[:room]) for ids in encoded]

    # A decoder's start token has the same huge state in every text, which would swamp the mean.
    skips_start = not backbone.is_encoder or (settings.prompt and not settings.pools_prompt)
    skipped = len(template.start) if skips_start else 0
    vectors, done = torch.empty(len(trees), transformer.config.width), 0
    transformer.eval()
    with track("Embedding") as update:
        for indices in micro_batches(trees, inference_tokens(transformer.device)):
            batch_trees = [trees[index] for index in indices]
            hidden = backbone.hidden_states(batch_trees, backbone.pack(batch_trees)).float().cpu()
            sizes = [tree.size for tree in batch_trees]
            for index, states in zip(indices, hidden.split(sizes), strict=True):
                vectors[index] = pool(states[min(skipped, len(states) - 1) :])
            done += len(indices)
            update(done / len(trees), "")
    return functional.normalize(vectors[:, : settings.dimensions], dim=1).numpy()


def _pooling(backbone: Backbone) -> Callable[[Tensor], Tensor]:
    """Refuse a folder whose vectors would not be those of sentence-transformers."""
    settings = backbone.sentences
    # A run has no sentence-transformers settings, and stores only whether it pools by "cls".
    mode = "cls" if backbone.pooling == "cls" else settings.pooling
    lacking = settings.not_followed(_POOLINGS)
    if settings.modules and not backbone.is_encoder:
        lacking.append("a decoder")
    if lacking:
        raise InputError(
            f"This sentence-transformers model has {' and '.join(lacking)}, which Foretell cannot "
            "embed with. Use sentence-transformers for it, or choose another model."
        )
    return _POOLINGS[mode]
