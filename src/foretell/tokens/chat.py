"""A conversation as tokens: laid out by the model's chat template, or else by a plain one.

Control tokens come from the template alone. A message's text is escaped while the template runs,
and the control tokens left in its output are spelled as aliases that no one can guess. Those are
the only control tokens that the tokenizer then matches.
"""

import json
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cached_property, partial
from os.path import commonprefix
from typing import Any, NamedTuple, NoReturn

import numpy as np
import tokenizers
from numpy.typing import NDArray

from foretell.errors import InputError
from foretell.tokens.ragged import Ids
from foretell.tokens.tokenizer import Tokenizer, require_whole

Message = Mapping[str, str]  # its role and content

PLAIN_WORDS = "System:\nUser:\nAssistant:\n\n"  # which a new vocabulary must be able to spell
_PLAIN = (
    "{{ START }}{% for message in messages %}"
    r"{{ message.role | capitalize }}{{ ':\n' + message.content }}"
    r"{% if message.role == 'assistant' %}{{ END }}{% else %}{{ '\n\n' }}{% endif %}"
    r"{% endfor %}{% if add_generation_prompt %}{{ 'Assistant:\n' }}{% endif %}"
)
_THINK = "<think>"
_LIKE_CONTROL = re.compile("<[|\uff5c].+[|\uff5c]>")  # some models fail to mark these as special
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(?=\s*[-+]?%\})")


class Transcript(NamedTuple):
    """A conversation's tokens, up to the end of its last reply."""

    tokens: Ids
    in_reply: NDArray[np.bool_]  # for each token
    counts: bool = True  # whether it counts as a conversation; of several, only the first does


def plain_chat(tokenizer: Tokenizer) -> dict[str, Any]:
    """Return the layout for a model that has no template, with its own start and end tokens."""
    literals = {
        name: json.dumps(tokenizer.decode([token]) or "\n", ensure_ascii=False)
        for name, token in (("START", tokenizer.start), ("END", tokenizer.end))
    }
    return {"template": re.sub("START|END", lambda match: literals[match[0]], _PLAIN)}


class ChatTemplate:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._chat = tokenizer, tokenizer.chat or plain_chat(tokenizer)
        self._backend = backend = tokenizers.Tokenizer.from_str(tokenizer.backend.to_str())
        self._secret = secret = secrets.token_hex(8)
        self._aliases: dict[str, str] = {}  # by a control token's text
        self._ids: dict[int | None, int] = {}  # a control token's, by its alias's
        added = backend.get_added_tokens_decoder()
        controls = {
            number: token
            for number, token in added.items()
            if token.special or _LIKE_CONTROL.match(str(token))
        }
        for number, token in controls.items():
            alias = self._aliases[token.content] = f"<{secret}:{number}>"
            ways = {name: getattr(token, name) for name in ("lstrip", "rstrip", "normalized")}
            backend.add_tokens([tokenizers.AddedToken(alias, **ways)])
            self._ids[backend.token_to_id(alias)] = number
        backend.add_special_tokens([token.content for token in controls.values()])
        backend.encode_special_tokens = True  # so only the aliases are matched
        longest_first = sorted(self._aliases, key=len, reverse=True)
        self._control = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def prompt(self, messages: Sequence[Message]) -> list[int]:
        """Return the tokens after which the model writes the next reply."""
        return self._encode(self._render(messages, asking=True))[0].tolist()

    def transcripts(self, messages: Sequence[Message], replies: Sequence[int]) -> list[Transcript]:
        """Lay out a conversation. `replies` are indices into `messages`.

        A reply is all that the model would write after the prompt for it, up to its end token. A
        template may drop a past reply's reasoning, or render a past turn differently from the
        prompt that asked for it. Such a reply gets a transcript of its own, in which it follows its
        prompt in full.
        """
        whole = self._render(messages[: replies[-1] + 1])
        end = f"<{self._secret}:{self.end_of_turn}>"
        found, spans = [], []
        for reply in replies:
            asked, said = self._render(messages[:reply], asking=True), messages[reply]["content"]
            rendered, ended, _ = whole[len(asked) :].partition(end)
            if whole.startswith(asked) and said.strip() in rendered:
                through_reply = (
                    asked + rendered + end if ended else self._render(messages[: reply + 1])
                )
                spans.append((len(asked), len(commonprefix([through_reply, whole]))))
                continue
            before, after = self._around_reply
            if asked.rstrip().endswith(self._aliases.get(_THINK, _THINK)):
                said = said.lstrip().removeprefix(_THINK).lstrip()
            lead = "" if _THINK in said else before
            text = asked + lead + said + "".join(after.partition(end)[:2])
            found.append(self._marked(text, [(len(asked), len(text))]))
        if spans:
            found.append(self._marked(whole, spans))
        return [transcript._replace(counts=index == 0) for index, transcript in enumerate(found)]

    def _marked(self, text: str, replies: Sequence[tuple[int, int]]) -> Transcript:
        """Tokenise a text whose replies start and stop at these characters."""
        tokens, stops = self._encode(text)
        in_reply = np.zeros(len(tokens), dtype=bool)
        for start, stop in np.searchsorted(stops, replies, side="right"):
            # An end token may swallow the space after it, and so stop later than its reply.
            ends = np.flatnonzero(tokens[start : stop + 1] == self.end_of_turn)
            in_reply[max(1, start) : start + ends[0] + 1 if len(ends) else stop] = True
        if replies[-1][1] == len(text) and set(self.ends).isdisjoint(tokens[start:].tolist()):
            # The template gives it no end token, but the model must learn to stop.
            tokens, in_reply = np.append(tokens, self._tokenizer.end), np.append(in_reply, True)
        length = int(np.flatnonzero(in_reply).max(initial=-1)) + 1
        return Transcript(tokens[:length], in_reply[:length])

    @cached_property
    def end_of_turn(self) -> int:
        """The control token that follows a reply. It is not always the end of text."""
        found = re.search(rf"<{self._secret}:(\d+)>", self._around_reply[1])
        return int(found[1]) if found else -1

    @property
    def ends(self) -> list[int]:
        """The tokens at which a reply stops."""
        ends = self._tokenizer.end, *self._tokenizer.other_ends, self.end_of_turn
        return [token for token in dict.fromkeys(ends) if token >= 0]

    @property
    def lead(self) -> str:
        """What the model writes before a reply's own text: a space, or Qwen3's empty thought."""
        texts = {alias: text for text, alias in self._aliases.items()}
        before, _ = self._around_reply
        return re.sub(rf"<{self._secret}:\d+>", lambda match: texts[match[0]], before)

    @cached_property
    def _around_reply(self) -> tuple[str, str]:
        question, answer = {"role": "user", "content": "?"}, f"{self._secret}!"
        whole = self._render([question, {"role": "assistant", "content": answer}])
        if answer not in whole:
            raise InputError("The model's chat template leaves out the assistant's messages.")
        asked = commonprefix([self._render([question], asking=True), whole])
        before, _, after = whole[len(asked) :].partition(answer)
        return before, after

    def _render(self, messages: Sequence[Message], *, asking: bool = False) -> str:
        """Return the text, with its control tokens as their aliases."""

        def escaped(text: str) -> str:
            return self._control.sub(
                lambda match: f"[{self._secret}{match[0].encode().hex()}]", text
            )

        safe = [{key: escaped(value) for key, value in message.items()} for message in messages]
        text = self.text(safe, asking=asking)
        text = self._control.sub(lambda match: self._aliases[match[0]], text)
        escape = rf"\[{self._secret}(\w+)\]"
        return re.sub(escape, lambda match: bytes.fromhex(match[1]).decode(), text)

    def text(self, messages: Sequence[Message], *, asking: bool = False) -> str:
        """Return what the template writes, in which control tokens are like any other text."""
        try:
            return self._template(
                messages=messages,
                add_generation_prompt=asking,
                tools=None,
                documents=None,
                **self._chat.get("tokens", {}),
            )
        except Exception as error:  # it is someone else's program
            raise InputError(f"The model's chat template failed: {error}") from None

    def _encode(self, text: str) -> tuple[Ids, Ids]:
        """Return the tokens, and where in the text each stops."""
        encoding = self._backend.encode(require_whole(text))
        tokens = [self._ids.get(token, token) for token in encoding.ids]
        return np.array(tokens, dtype=np.int64), np.array([stop for _, stop in encoding.offsets])

    @cached_property
    def _template(self) -> Callable[..., str]:
        """Compile it in the sandbox, with the settings and helpers that transformers gives it."""
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        def raise_exception(message: str) -> NoReturn:
            raise ValueError(message)

        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
        helpers = {"raise_exception": raise_exception, "strftime_now": datetime.now().strftime}
        # transformers' own tag only marks the replies.
        source = _GENERATION_TAG.sub(
            lambda match: match[1] + ("endif" if match[2] else "if true"), self._chat["template"]
        )
        return sandbox.from_string(source, helpers).render
