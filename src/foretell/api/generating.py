"""The text that a model writes."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, overload

from foretell.api.loaded import Loaded
from foretell.checks import check_number, refuse_unused
from foretell.errors import InputError
from foretell.inference.chat import Chat
from foretell.inference.sampling import Sampler, Sampling, continuation, prompt_tokens
from foretell.inference.windows import require_causal
from foretell.progress import warn
from foretell.tokens.chat import ChatTemplate


class Generating(Loaded):
    @overload
    def generate(self, prompt: str = "", *, samples: int, **options: Any) -> list[str]: ...

    @overload
    def generate(self, prompt: str = "", *, samples: None = None, **options: Any) -> str: ...

    def generate(  # type: ignore[misc]
        self,
        prompt: str = "",
        *,
        reply: bool = False,
        system: str | None = None,
        stop: str | Sequence[str] | None = None,
        samples: int | None = None,
        max_tokens: int = 200,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> str | list[str]:
        """Return the prompt and its continuation, up to end-of-text. Temperature 0 is greedy.

        With `reply`, the prompt is a user's message, after any `system` message, and only the
        answer is returned. The text ends before the first `stop` text. With `samples`, so many are
        drawn as one batch, and returned as a list.
        """
        pieces = self.stream(
            prompt,
            reply=reply,
            system=system,
            stop=stop,
            samples=samples,
            max_tokens=max_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
        )
        given = "" if reply else prompt
        return given + "".join(pieces) if samples is None else [given + it for it in pieces]

    def stream(
        self,
        prompt: str = "",
        *,
        reply: bool = False,
        system: str | None = None,
        stop: str | Sequence[str] | None = None,
        samples: int | None = None,
        max_tokens: int = 200,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> Iterator[str]:
        """As `generate`, but yield the continuation alone, piece by piece as it is drawn.

        With `samples`, each piece is the whole continuation of one sample.
        """
        check_number("samples", samples, least=1, whole=True)
        sampling = _sampling(stop, max_tokens, temperature, top_k, top_p, seed)
        if reply:
            chat = self._chat(sampling, system)
            return chat.stream(prompt) if samples is None else chat.alternatives(prompt, samples)
        if system is not None:
            raise InputError("--system needs --reply. Give both, or leave it out.")
        transformer, tokenizer = self._decoder()
        if samples is None:
            return continuation(transformer, tokenizer, prompt, sampling)
        sampler = Sampler(transformer, tokenizer)
        return sampler.texts(prompt_tokens(tokenizer, prompt), sampling, samples)

    def chat(
        self,
        *,
        system: str | None = None,
        stop: str | Sequence[str] | None = None,
        max_tokens: int = 500,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> Chat:
        """Start a conversation. Its `send` takes a message and returns the reply."""
        return self._chat(_sampling(stop, max_tokens, temperature, top_k, top_p, seed), system)

    def _chat(self, sampling: Sampling, system: str | None) -> Chat:
        return Chat(*self._decoder(), self._chat_template, sampling, system)

    @cached_property
    def _chat_template(self) -> ChatTemplate:
        transformer, tokenizer = self._decoder()
        require_causal(transformer.config)
        if tokenizer.chat is None:
            warn(
                "This model has no chat template and was not trained on replies, so it may not "
                "answer or stop. Use an instruction-tuned model, or train lm on replies."
            )
        return ChatTemplate(tokenizer)


def _sampling(
    stop: str | Sequence[str] | None,
    max_tokens: int,
    temperature: float,
    top_k: int | None,
    top_p: float | None,
    seed: int | None,
) -> Sampling:
    sampling = Sampling(
        stop=[stop] if isinstance(stop, str) else list(stop or ()),
        max_tokens=max_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        seed=seed,
    )
    if temperature == 0:
        refuse_unused(sampling, ["top_k", "top_p"], "--temperature 0 takes the likeliest token")
    return sampling
