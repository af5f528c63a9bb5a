"""Drawing text from a model, one token at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from foretell.checks import check_number
from foretell.inference.windows import require_causal, window_size
from foretell.nn.batch import Tree, pack
from foretell.nn.cache import KVCache
from foretell.nn.kernels import project
from foretell.nn.transformer import Transformer
from foretell.progress import notify
from foretell.tokens.tokenizer import Tokenizer


@dataclass(frozen=True, kw_only=True)
class Sampling:
    max_tokens: int
    temperature: float  # 0 always takes the likeliest token
    top_k: int | None
    top_p: float | None
    seed: int | None

    def __post_init__(self) -> None:
        check_number("max_tokens", self.max_tokens, least=0, whole=True)
        check_number("temperature", self.temperature, least=0)
        check_number("top_k", self.top_k, least=1, whole=True)
        check_number("top_p", self.top_p, above=0, most=1)
        check_number("seed", self.seed, least=0, whole=True)


def continuation(
    transformer: Transformer, tokenizer: Tokenizer, prompt: str, sampling: Sampling
) -> Iterator[str]:
    """Yield the text that follows the prompt, as it is drawn."""
    require_causal(transformer.config)
    prompt_ids = tokenizer.encode(prompt)
    if unknown := tokenizer.count_unknown(prompt_ids):
        notify(f"{unknown:,} characters of the prompt are not in the model's vocabulary.")
    given = prompt_ids.tolist()
    drawn = draw_tokens(transformer, tokenizer, [tokenizer.start, *given], sampling)
    return tokenizer.decode_stream(given, drawn)


@torch.inference_mode()
def draw_tokens(
    transformer: Transformer,
    tokenizer: Tokenizer,
    tokens: list[int],
    sampling: Sampling,
    window: int | None = None,
) -> Iterator[int]:
    """Yield the tokens that follow these, and append them."""
    transformer.eval()
    random = np.random.default_rng(sampling.seed)
    size, vocabulary = window_size(transformer.config, window), len(tokenizer)
    cache, unread = KVCache(transformer.config.layers, size), tokens[-size:]
    for _ in range(sampling.max_tokens):
        if cache.length == size:  # full: start again from the later half
            cache, unread = KVCache(transformer.config.layers, size), tokens[-max(1, size // 2) :]
        hidden = transformer(pack([Tree(np.array(unread))], device=transformer.device), cache)
        logits = project(hidden[-1:], transformer.output_matrix)[0, :vocabulary].cpu()
        if tokenizer.unknown is not None:
            logits[tokenizer.unknown] = -torch.inf
        token = choose_token(logits, sampling, random)
        if token == tokenizer.end or token in tokenizer.other_ends:
            return
        yield token
        tokens.append(token)
        unread = [token]


def choose_token(logits: Tensor, sampling: Sampling, random: np.random.Generator) -> int:
    if sampling.temperature == 0:
        return int(logits.argmax())
    candidates = torch.arange(len(logits))
    if sampling.top_k or sampling.top_p:
        logits, candidates = logits.topk(min(sampling.top_k or len(logits), len(logits)))
    cumulative = ((logits.double() - logits.max()) / sampling.temperature).softmax(0).cumsum(0)
    if sampling.top_p:  # the fewest tokens that reach it
        cumulative = cumulative[: int(torch.searchsorted(cumulative, sampling.top_p)) + 1]
    point = random.random() * cumulative[-1]
    return int(candidates[torch.searchsorted(cumulative, point, right=True)])
