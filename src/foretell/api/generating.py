"""The text that a model writes."""

from collections.abc import Iterator
from functools import cached_property
from typing import overload

from foretell.api.keywords import takes
from foretell.api.loaded import Loaded
from foretell.checks import refuse_unused
from foretell.errors import InputError
from foretell.inference.chat import Chat
from foretell.inference.sampling import Generated, Sampler, Sampling, continuation, prompt_tokens
from foretell.options.calls import Generate, GenerateOne, GenerateSeveral, SamplingOptions
from foretell.progress import warn
from foretell.tokens.chat import ChatTemplate


class Generating(Loaded):
    @overload
    @takes(GenerateOne)
    def generate(self, options: object) -> Generated: ...
    @overload
    @takes(GenerateSeveral)
    def generate(self, options: object) -> list[Generated]: ...
    @takes(Generate)
    def generate(self, options: Generate) -> Generated | list[Generated]:
        """Return the prompt and its continuation, up to end-of-text. With `samples`, a list.

        Each is a string whose `cut` says whether `max_tokens` ended it. A cut reply also warns.
        """
        given, pieces = "" if options.reply else options.prompt, self._pieces(options)
        if options.samples is None:
            return Generated.joined([given, *pieces])
        return [Generated.joined([given, piece]) for piece in pieces]

    @takes(Generate)
    def stream(self, options: Generate) -> Iterator[str]:
        """As `generate`, but yield the continuation alone, piece by piece as it is drawn.

        The last piece is a `Generated`, and may be empty. With `samples`, each is a whole one.
        """
        return self._pieces(options)

    @takes(SamplingOptions)
    def chat(self, options: SamplingOptions) -> Chat:
        """Start a conversation. Its `send` takes a message and returns the reply."""
        return self._chat(_sampling(options), options.system)

    def _pieces(self, options: Generate) -> Iterator[str]:
        sampling, prompt, samples = _sampling(options), options.prompt, options.samples
        if options.reply:
            chat = self._chat(sampling, options.system)
            return chat.stream(prompt) if samples is None else chat.alternatives(prompt, samples)
        if options.system is not None:
            raise InputError("--system needs --reply. Give both, or leave it out.")
        backbone = self._language_model().backbone
        if samples is None:
            return continuation(backbone.transformer, backbone.tokenizer, prompt, sampling)
        sampler = Sampler(backbone.transformer, backbone.tokenizer)
        return sampler.texts(prompt_tokens(backbone.tokenizer, prompt), sampling, samples)

    def _chat(self, sampling: Sampling, system: str | None) -> Chat:
        backbone = self._language_model().backbone
        return Chat(backbone.transformer, backbone.tokenizer, self._chat_template, sampling, system)

    @cached_property
    def _chat_template(self) -> ChatTemplate:
        tokenizer = self._checkpoint.backbone.tokenizer
        if tokenizer.chat is None:
            warn(
                "This model has no chat template and was not trained on replies, so it may not "
                "answer or stop. Use an instruction-tuned model, or train lm on replies."
            )
        return ChatTemplate(tokenizer)


def _sampling(options: SamplingOptions) -> Sampling:
    if options.temperature == 0:
        refuse_unused(options, ["top_k", "top_p"], "--temperature 0 takes the likeliest token")
    return Sampling(
        stop=[options.stop] if isinstance(options.stop, str) else list(options.stop or ()),
        max_tokens=options.max_tokens,
        temperature=options.temperature,
        top_k=options.top_k,
        top_p=options.top_p,
        seed=options.seed,
    )
