"""Opening any model that a user may name: a run folder, a published folder or a hub name."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch

from foretell.models import hub
from foretell.models import pretrained
from foretell.runs import folder as runs
from foretell.tokens.tokenizer import Tokenizer
from foretell.errors import InputError
from foretell.nn.memory import memory_remedy
from foretell.progress import notify

ModelName = str | os.PathLike[str]


def load_for_use(model: ModelName, device: torch.device) -> runs.Checkpoint:
    """Open a model that will not be trained."""
    checkpoint = load_checkpoint(model, by_columns=device.type == "cpu")
    with memory_remedy("Use --device cpu"):
        checkpoint.transformer.to(device)
    return checkpoint


def load_checkpoint(model: ModelName, *, by_columns: bool = False) -> runs.Checkpoint:
    folder = hub.locate(model, hub.DESCRIPTION)
    if runs.is_run(folder):
        checkpoint = runs.load(hub.locate(model, hub.WEIGHTS), by_columns=by_columns)
        if checkpoint.summary is None:
            notify(f"The training of {model} has not finished. This is its last checkpoint.")
        return checkpoint
    with _naming(model):
        fetch_weights = partial(hub.locate, model, hub.WEIGHTS)
        transformer = pretrained.load_transformer(folder, fetch_weights, by_columns=by_columns)
        tokenizer = pretrained.load_tokenizer(folder)
        if len(tokenizer) > transformer.config.vocab_size:
            raise InputError("Its tokenizer has more tokens than its embedding has rows.")
    return runs.Checkpoint(transformer, tokenizer)


def load_tokenizer(model: ModelName) -> Tokenizer:
    folder = hub.locate(model, hub.DESCRIPTION)
    with _naming(model):
        return (runs if runs.is_run(folder) else pretrained).load_tokenizer(folder)


@contextmanager
def _naming(model: ModelName) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot use the model {model}. {error}") from None
