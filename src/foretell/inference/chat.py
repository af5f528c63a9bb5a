"""A conversation with a model, which reads each turn only once."""

from collections.abc import Iterator

from foretell.errors import InputError
from foretell.inference.sampling import Generated, Sample, Sampler, Sampling, reporting_unknown
from foretell.nn.transformer import Transformer
from foretell.options.wording import in_python
from foretell.progress import warn
from foretell.tokens.chat import ChatTemplate
from foretell.tokens.tokenizer import Tokenizer

_WINDOW = 4096  # tokens, unless the model's context is shorter


class Chat:
    """Get one from `LanguageModel.chat`.

    Attributes:
        messages: The conversation so far, each message with its `role` and `content`.
        ended: Whether the last reply came to its end, and was not cut off by `max_tokens`.
    """

    def __init__(
        self,
        transformer: Transformer,
        tokenizer: Tokenizer,
        template: ChatTemplate,
        sampling: Sampling,
        system: str | None = None,
    ) -> None:
        window = min(transformer.config.context, _WINDOW)
        self._sampler = Sampler(transformer, tokenizer, window, template.ends)
        self._tokenizer, self._template = tokenizer, template
        self._sampling, self._seeds = sampling, sampling.seeds()
        self.messages = [{"role": "system", "content": system}] if system else []
        self.ended = False
        self._forgotten = 0  # messages that the model no longer reads

    def send(self, text: str) -> Generated:
        """Return the reply to a message. Both join `messages`."""
        return Generated.joined(list(self.stream(text)))

    def stream(self, text: str) -> Iterator[str]:
        """As `send`, but yield the reply piece by piece as it is drawn."""
        prompt, sampling = self._prompt(text), self._sampling
        seed, lead = next(self._seeds), self._template.lead
        return self._recorded(text, Sample(self._tokenizer, prompt, seed, sampling.stop, lead))

    def alternatives(self, text: str, count: int) -> Iterator[Generated]:
        """Yield several replies to a message, drawn as one batch. None joins `messages`."""
        prompt, lead = self._prompt(text), self._template.lead
        for number, reply in enumerate(self._sampler.texts(prompt, self._sampling, count, lead), 1):
            yield reply
            if reply.cut:
                self._warn_of_cut(number)

    @in_python()
    def _warn_of_cut(self, number: int) -> None:
        tokens = self._sampling.max_tokens
        warn(f"Reply {number} was cut off after {tokens:,} tokens. Raise --max-tokens.")

    def _recorded(self, text: str, sample: Sample) -> Iterator[str]:
        reply = {"role": "assistant", "content": ""}
        self.messages += [{"role": "user", "content": text}, reply]
        self.ended = False
        for piece in self._sampler.stream(sample, self._sampling):
            reply["content"] += piece
            yield piece
        self.ended = sample.ended
        if not sample.ended:
            self._warn_of_cut(len(self.messages) // 2)

    def _prompt(self, text: str) -> list[int]:
        """Lay out the system message, the latest turns that leave room to reply, and the text."""
        if not isinstance(text, str):
            raise InputError(f"A message is one string, not {type(text).__name__}.")
        system = [message for message in self.messages[:1] if message["role"] == "system"]
        turns, window = self.messages[len(system) :], self._sampler.window
        question = {"role": "user", "content": text}
        limit = window - min(self._sampling.max_tokens, window // 4)
        if (size := len(self._template.prompt([*system, question]))) > window:
            raise InputError(
                f"Laid out for the model, the message has {size:,} tokens, and at most {window:,} "
                "are read. Give a shorter one."
            )
        self._forgotten = min(self._forgotten, len(turns))
        while True:
            tokens = self._template.prompt([*system, *turns[self._forgotten :], question])
            if len(tokens) <= limit or self._forgotten >= len(turns):
                break
            # Dropping a turn invalidates the cache, so make room for several turns at once.
            self._forgotten, limit = self._forgotten + 2, window // 2
            warn(f"The context of {window:,} tokens is full, so the earliest turns are left out.")
        return reporting_unknown(self._tokenizer, tokens)
