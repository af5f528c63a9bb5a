"""Cutting text of any length into windows, so that every token is scored exactly once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from foretell.errors import InputError
from foretell.inference.next_tokens import NextTokens
from foretell.nn.batch import Batch, inference_tokens, pack
from foretell.nn.config import Config
from foretell.nn.transformer import Transformer
from foretell.tokens.tree import Tokens, Tree

Tag = TypeVar("Tag")

_DEFAULT_WINDOW = 1024


class Window(NamedTuple):
    """The model reads all tokens but the last, and predicts all but the first."""

    tokens: Tokens
    skip: int = 0  # how many of the first predictions do not count

    @property
    def size(self) -> int:
        return len(self.tokens) - 1


def window_size(config: Config, asked: int | None = None, flag: str = "--context") -> int:
    if asked is not None and asked > config.context:
        raise InputError(f"{flag} {asked} is past this model's limit of {config.context}.")
    return asked or min(config.context, _DEFAULT_WINDOW)


def require_causal(config: Config) -> None:
    if not config.causal:
        raise InputError(
            "This model's attention is bidirectional, as an encoder's is, so it sees the tokens "
            "that it would have to predict, and a head that another library trained is not read. "
            "Use a language model, or train this one for a task."
        )


def slide(chunks: Iterable[Tokens], size: int, stride: int, skip: int = 0) -> Iterator[Window]:
    """Yield windows that start every `stride` tokens; the first token and `skip` more are given.

    The last window is cut short, not moved back: a token's window depends on its index alone.
    """
    held: Tokens = np.empty(0, dtype=np.int64)
    for chunk in chunks:
        held = np.concatenate([held, chunk])
        while len(held) > size:
            if skip < size:
                yield Window(held[: size + 1], skip)
            held, skip = held[stride:], max(skip, size) - stride
    if len(held) - 1 > skip:
        yield Window(held, skip)


def read_windows(transformer: Transformer, windows: Sequence[Window]) -> tuple[Tensor, Tensor]:
    """Return the hidden states [N, W] of the predictions that count, and their targets [N]."""
    batch, rows, targets = _packed(windows, transformer.device)
    return transformer(batch, rows=rows if len(rows) < len(batch.tokens) else None), targets


def score_windows(
    transformer: Transformer,
    tagged: Iterable[tuple[Tag, Window]],
    read: Callable[[NextTokens, Tensor], Tensor] = NextTokens.log_probs,
) -> Iterator[tuple[Tag, NDArray[np.float64]]]:
    """Yield each window's tag and log-probabilities, in order, reading only one batch ahead."""
    for group in _batches(tagged, inference_tokens(transformer.device)):
        tags, windows = zip(*group, strict=True)
        batch, rows, targets = _packed(windows, transformer.device)
        log_probs = read(NextTokens.after(transformer, batch, rows), targets).cpu().double()
        parts = log_probs.split([window.size - window.skip for window in windows])
        yield from zip(tags, (part.numpy() for part in parts), strict=True)


def _packed(windows: Sequence[Window], device: torch.device) -> tuple[Batch, Tensor, Tensor]:
    """Return the batch, the rows [N] of the predictions that count, and their targets [N]."""
    batch = pack([Tree(window.tokens[:-1]) for window in windows], device=device)
    placed = zip(batch.offsets, windows, strict=True)
    rows = np.concatenate([start + np.arange(window.skip, window.size) for start, window in placed])
    targets = np.concatenate([tokens[1 + skip :] for tokens, skip in windows], dtype=np.int64)
    return batch, torch.from_numpy(rows).to(device), torch.from_numpy(targets).to(device)


def _batches(
    tagged: Iterable[tuple[Tag, Window]], max_tokens: int
) -> Iterator[list[tuple[Tag, Window]]]:
    batch: list[tuple[Tag, Window]] = []
    longest = 0
    for tag, window in tagged:
        longest = max(longest, window.size)
        if batch and (len(batch) + 1) * longest > max_tokens:  # attention pads to the longest
            yield batch
            batch, longest = [], window.size
        batch.append((tag, window))
    if batch:
        yield batch
