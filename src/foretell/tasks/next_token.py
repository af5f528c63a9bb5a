"""The recipe that running text and replies share: a model that predicts each next token."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foretell.checkpoints.loading import StoredModel
from foretell.inference.windows import require_causal, window_size
from foretell.models.backbone import Backbone
from foretell.nn.config import Config
from foretell.nn.transformer import Transformer
from foretell.options import Training
from foretell.progress import notify
from foretell.tasks import bases, scratch
from foretell.tokens.tokenizer import Tokenizer
from foretell.training.plan import Budget, Plan

LEARNING_RATE = 1e-4  # for continuing from a trained model, at width 576 and above
WINDOW = 256  # tokens, where a trained model reads running text
# Under a time budget. Examples are never cut anew, so they are learned by heart much sooner.
_MAX_EPOCHS, MAX_EPOCHS_OF_EXAMPLES = 100, 12


def loaded(base: str, texts: Sequence[str], options: Training) -> Backbone:
    stored = StoredModel(base)
    require_causal(stored.config)
    return bases.loaded(stored, texts, options, fraction=1)


def window_of(config: Config, options: Training) -> int:
    return window_size(config, options.context or min(config.context, WINDOW))


def plan_for(config: Config, budget: Budget, batch_size: int, window: int) -> Plan:
    """Return the whole plan for continuing from a trained model."""
    lr = LEARNING_RATE * max(1, (576 / config.width) ** 1.5)  # narrow models take larger steps
    return Plan(budget=budget, batch_size=batch_size, lr=lr, window=window)


def from_scratch(
    tokenizer: Tokenizer, tokens: int, passages: int, options: Training
) -> tuple[Backbone, Plan]:
    """Return a new model for so many tokens in so many passages, and its plan."""
    budget = Budget.asked(options) or Budget(seconds=float(np.clip(tokens // 5000, 20, 600)))
    if budget.seconds:
        budget = replace(budget, epochs=MAX_EPOCHS_OF_EXAMPLES if options.lines else _MAX_EPOCHS)
    example = max(1, tokens // passages)
    config, plan = scratch.size_model(len(tokenizer), tokens, budget, options, example=example)
    if tokens < 2 * config.context and not (options.lines and options.context):
        config = replace(config, context=max(2, tokens // 2))
        notify(f"The text is short, so the context shrinks to {config.context} tokens.")
    if options.preset != "llama":  # which must stay a model that transformers has
        characters = options.tokenizer in (None, "char")
        config, plan = scratch.with_ngrams(config, plan, tokens, characters=characters)
    return Backbone(Transformer(config).initialise(), tokenizer), plan
