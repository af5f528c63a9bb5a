"""Sampling text from a model: a token at a time, for any number of samples at once."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from random import Random

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from foretell.changes import changed
from foretell.checks import check_number
from foretell.errors import InputError
from foretell.inference.windows import require_causal, window_size
from foretell.nn.batch import Batch, pack
from foretell.nn.cache import KVCache
from foretell.nn.transformer import Transformer
from foretell.tokens.tokenizer import Detokenizer, Tokenizer
from foretell.tokens.tree import Tree

_MAX_ROWS, _MAX_CACHED = 64, 1 << 27  # samples in a batch, and numbers in their cache


@dataclass(frozen=True, kw_only=True)
class Sampling:
    max_tokens: int
    temperature: float  # 0 always takes the likeliest token
    top_k: int | None
    top_p: float | None
    seed: int | None
    stop: Sequence[str] = ()  # a sample ends before the first of these

    def __post_init__(self) -> None:
        check_number("max_tokens", self.max_tokens, least=0, whole=True)
        check_number("temperature", self.temperature, least=0)
        check_number("top_k", self.top_k, least=1, whole=True)
        check_number("top_p", self.top_p, above=0, most=1)
        check_number("seed", self.seed, least=0, whole=True)
        if not all(isinstance(text, str) and text for text in self.stop):
            raise InputError("--stop takes text that is not empty.")

    def seeds(self) -> Iterator[int | None]:
        """Yield one for each sample, so that a sample does not depend on how many there are."""
        yield self.seed
        later = Random(None if self.seed is None else int(self.seed))
        while True:
            yield later.getrandbits(63)


class Generated(str):
    """Text that a model wrote. `cut` says whether `max_tokens` ended it, and not the model."""

    cut = False

    @classmethod
    def joined(cls, pieces: Sequence[str]) -> "Generated":
        text = cls("".join(pieces))
        text.cut = isinstance(pieces[-1], Generated) and pieces[-1].cut
        return text


class Sample:
    """One row of a batch: its tokens so far, and the text of those that were sampled."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        prompt: list[int],
        seed: int | None,
        stop: Sequence[str] = (),
        lead: str = "",  # left out, if the text starts with it
    ) -> None:
        self.tokens, self.random = list(prompt), np.random.default_rng(seed)
        self.ended = False  # by an end token or a stop text, not for lack of tokens
        self._text = Detokenizer(tokenizer, prompt[1:])
        self._stop, self._lead, self._held = stop, lead, ""

    def add(self, token: int) -> str:
        """Return the text that is now certain. What may become a stop text is held back."""
        self.tokens.append(token)
        return self._release(self._text.add(token))

    def close(self) -> Generated:
        """Return the last piece: whatever was held back."""
        last = Generated(self._release(self._text.flush()) + self._held)
        last.cut = not self.ended
        return last

    def _release(self, piece: str) -> str:
        text = self._held + piece
        if len(text) < len(self._lead) and self._lead.startswith(text):
            self._held = text
            return ""
        text, self._lead = text.removeprefix(self._lead), ""
        if found := [text.index(stop) for stop in self._stop if stop in text]:
            self.ended, self._held = True, ""
            return text[: min(found)]
        begun = (n for stop in self._stop for n in range(len(stop)) if text.endswith(stop[:n]))
        certain = len(text) - max(begun, default=0)
        self._held = text[certain:]
        return text[:certain]


class Sampler:
    """Generates text. It keeps its KV cache, so a prefix shared with the last text is reused."""

    def __init__(
        self,
        transformer: Transformer,
        tokenizer: Tokenizer,
        window: int | None = None,
        ends: Collection[int] = (),
    ) -> None:
        require_causal(transformer.config)
        self._transformer, self._tokenizer = transformer.eval(), tokenizer
        self.window = window_size(transformer.config, window)
        self._ends = {tokenizer.end, *tokenizer.other_ends, *ends}
        self._cache = KVCache(transformer.config.layers, self.window)
        self._cached: list[int] = []  # its tokens, if it holds one row

    def stream(self, sample: Sample, sampling: Sampling) -> Iterator[str]:
        """Yield the text of one sample, as it is drawn."""
        yield from (piece for _, piece in self.draw([sample], sampling) if piece)
        yield sample.close()

    def texts(
        self, prompt: list[int], sampling: Sampling, count: int, lead: str = ""
    ) -> Iterator[Generated]:
        """Yield so many whole samples, drawn in as few batches as memory allows."""
        config = self._transformer.config
        length = min(self.window, len(prompt) + sampling.max_tokens)
        cached = 2 * config.layers * config.kv_heads * config.head_dim * length
        rows, seeds = max(1, min(_MAX_ROWS, _MAX_CACHED // cached)), sampling.seeds()
        for first in range(0, count, rows):
            pieces: dict[Sample, list[str]] = {
                Sample(self._tokenizer, prompt, seed, sampling.stop, lead): []
                for seed in islice(seeds, min(rows, count - first))
            }
            for sample, piece in self.draw(list(pieces), sampling):
                pieces[sample].append(piece)
            for sample, drawn in pieces.items():
                yield Generated.joined([*drawn, sample.close()])

    @torch.inference_mode()
    def draw(self, samples: list[Sample], sampling: Sampling) -> Iterator[tuple[Sample, str]]:
        """Add tokens to samples that share a prompt, and yield each with the text that it adds."""
        tokenizer = self._tokenizer
        vocabulary, step = len(tokenizer), self._pack([[0]] * len(samples))
        rows = [0] * len(samples)  # each sample's, in the cache
        if (size := len(samples[0].tokens)) > self.window:
            read = f"The prompt has {size:,} tokens. Only the last {self.window:,} are read."
            changed("texts_shortened", 1, read)
        for left in range(sampling.max_tokens, 0, -1):
            if left == sampling.max_tokens:
                hidden = self._read([samples[0].tokens[-self.window :]])
            elif self._cache.length == self.window:  # full: start again from the later half
                half = max(1, self.window // 2)
                hidden = self._read([sample.tokens[-half:] for sample in samples])
                rows = list(range(len(samples)))
            else:
                if len(rows) != self._cache.rows:  # the samples diverge, or some have ended
                    self._cache.select(rows, min(self.window, self._cache.length + left))
                    rows, self._cached = list(range(len(rows))), []
                if len(rows) != step.rows.count:
                    step = self._pack([[0]] * len(rows))
                hidden = self._step(step, [sample.tokens[-1] for sample in samples])
            logits = self._logits(hidden, samples)[:, :vocabulary]
            if tokenizer.unknown is not None:
                logits[:, tokenizer.unknown] = -np.inf
            for row, sample in zip(rows, samples, strict=True):
                token = choose_token(torch.from_numpy(logits[row]), sampling, sample.random)
                if token in self._ends:
                    sample.ended = True
                else:
                    yield sample, sample.add(token)
            rows = [row for row, sample in zip(rows, samples, strict=True) if not sample.ended]
            if not (samples := [sample for sample in samples if not sample.ended]):
                return

    def _logits(self, hidden: Tensor, samples: list[Sample]) -> NDArray[np.float32]:
        """Return the logits [B, V] of the first samples. Any counts read what the cache holds."""
        logits = self._transformer.logits(hidden).cpu()
        if (counts := self._transformer.counts) is None:
            return logits.numpy()
        length = min(counts.order - 1, self._cache.length)
        contexts = [sample.tokens[: -length - 1 : -1] for sample in samples[: len(logits)]]
        return counts.mixed(logits.softmax(dim=1), np.array(contexts))

    def _read(self, rows: list[list[int]]) -> Tensor:
        """Put rows of equal length in the cache, and return the last state of each [B, W]."""
        cached, self._cached = self._cached, []  # an interrupted pass leaves the cache unsound
        pairs = zip(cached if len(rows) == 1 else [], rows[0][:-1], strict=False)
        shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        if not self._cache.rewind(shared):
            self._cache = KVCache(self._transformer.config.layers, self.window)
        batch = self._pack([row[self._cache.length :] for row in rows])
        hidden = self._transformer(batch, self._cache)
        self._cached = list(rows[0]) if len(rows) == 1 else []
        return hidden[batch.rows.length - 1 :: batch.rows.length]

    def _step(self, step: Batch, tokens: list[int]) -> Tensor:
        """Read one more token in each row. `step` is such a batch, so none need be packed."""
        cached, self._cached = self._cached, []
        hidden = self._transformer(
            replace(step, tokens=step.tokens.new_tensor(tokens)), self._cache
        )
        self._cached = cached + tokens if cached else []
        return hidden

    def _pack(self, rows: list[list[int]]) -> Batch:
        return pack([Tree(np.array(row)) for row in rows], device=self._transformer.device)


def prompt_tokens(tokenizer: Tokenizer, prompt: str) -> list[int]:
    return reporting_unknown(tokenizer, [tokenizer.start, *tokenizer.encode(prompt).tolist()])


def reporting_unknown(tokenizer: Tokenizer, tokens: list[int]) -> list[int]:
    if count := tokenizer.count_unknown(np.array(tokens[1:])):
        message = f"{count:,} characters of the prompt are not in the model's vocabulary."
        changed("unknown_characters", count, message)
    return tokens


def continuation(
    transformer: Transformer, tokenizer: Tokenizer, prompt: str, sampling: Sampling
) -> Iterator[str]:
    """Yield the text that follows the prompt, as it is drawn."""
    sampler = Sampler(transformer, tokenizer)
    sample = Sample(tokenizer, prompt_tokens(tokenizer, prompt), sampling.seed, sampling.stop)
    return sampler.stream(sample, sampling)


def draw_tokens(
    transformer: Transformer,
    tokenizer: Tokenizer,
    tokens: list[int],
    sampling: Sampling,
    window: int | None = None,
) -> Iterator[int]:
    """Yield the tokens that follow these."""
    sample = Sample(tokenizer, tokens, sampling.seed)
    return (
        sample.tokens[-1] for _ in Sampler(transformer, tokenizer, window).draw([sample], sampling)
    )


def choose_token(logits: Tensor, sampling: Sampling, random: np.random.Generator) -> int:
    if sampling.temperature == 0:
        return int(logits.argmax())
    candidates = None
    if sampling.top_k or sampling.top_p:
        logits, candidates = logits.topk(min(sampling.top_k or len(logits), len(logits)))
    # NumPy's calls are quicker than PyTorch's, which a small model notices.
    scores = logits.numpy().astype(np.float64)
    with np.errstate(over="ignore"):  # near a temperature of 0
        cumulative = np.exp((scores - scores.max()) / sampling.temperature).cumsum()
    if sampling.top_p:  # the fewest tokens that reach it
        cumulative = cumulative[: cumulative.searchsorted(sampling.top_p * cumulative[-1]) + 1]
    place = int(cumulative.searchsorted(random.random() * cumulative[-1], side="right"))
    return place if candidates is None else int(candidates[place])
