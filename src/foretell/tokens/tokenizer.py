"""Text to tokens and back. Every kind of tokenizer is stored as one `tokenizer.json`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, compress, count, repeat
from typing import Any, NamedTuple

import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

from foretell.errors import InputError
from foretell.tokens.ragged import Ids, Ragged, sizes_of
from foretell.tokens.word_pieces import QuickWordPieces

END_OF_TEXT = "<|endoftext|>"
UNKNOWN = "<|unknown|>"
_LARGE_BATCH = 2**17  # characters; for fewer, a second tokenizer is not worth loading


class Encoded(NamedTuple):
    ids: Ids  # [tokens]
    spans: Ids  # [tokens, 2] the characters of the text that each token covers


class Tokenizer:
    """A vocabulary, with the token that comes before a text and the one that ends it.

    Sampling also stops at any of the `other_ends`. `chat` says how to lay out a conversation: it
    has a Jinja "template", and the named "tokens" that the template may use.
    """

    def __init__(
        self,
        backend: tokenizers.Tokenizer,
        *,
        start: int,
        end: int,
        other_ends: Sequence[int] = (),
        chat: dict[str, Any] | None = None,
    ) -> None:
        backend.no_padding()
        backend.no_truncation()
        backend.post_processor = None  # it would add tokens and trim spans
        backend.encode_special_tokens = True  # "<|endoftext|>" in a user's text is only text
        self.backend, self.start, self.end, self.other_ends = backend, start, end, list(other_ends)
        self.chat = chat
        self.unknown = _unknown_id(backend)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what is large and quick to make again."""
        made = "_character_ids", "_quick_word_pieces"
        return {name: value for name, value in vars(self).items() if name not in made}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.backend.encode_special_tokens = True  # which a copy of the backend forgets

    def __len__(self) -> int:
        return int(self.backend.get_vocab_size())

    def encode(self, text: str, *, continued: bool = False) -> Ids:
        """Return the tokens of a text; if `continued`, of a later piece of one."""
        return (self.encode_continued([text]) if continued else self.encode_many([text]))[0]

    def encode_many(self, texts: Sequence[str]) -> Ragged:
        if sum(map(len, texts)) < _LARGE_BATCH or not (quick := self._quick_word_pieces):
            return self._encoded_by_backend(texts)
        suited = quick.suits(texts)
        if suited.all():
            return quick.encode(texts)
        first, second = (list(compress(texts, rows.tolist())) for rows in (suited, ~suited))
        both = Ragged.stacked([quick.encode(first), self._encoded_by_backend(second)])
        return both.take((~suited).argsort(kind="stable").argsort())

    def encode_continued(self, pieces: Sequence[str]) -> list[Ids]:
        """Return the tokens of later pieces of texts."""
        leads = [self.lead_in(piece) if self._character_ids is None else "" for piece in pieces]
        skipped = {lead: len(self.encode(lead)) if lead else 0 for lead in set(leads)}
        encoded = self.encode_many(
            [lead + piece for lead, piece in zip(leads, pieces, strict=True)]
        )
        return [ids[skipped[lead] :] for lead, ids in zip(leads, encoded, strict=True)]

    def _encoded_by_backend(self, texts: Sequence[str]) -> Ragged:
        if not all(map(str.isascii, texts)):
            texts = list(map(require_whole, texts))
        if self._character_ids is not None:
            codes = np.frombuffer(_utf32("".join(texts)), dtype="<u4")
            return Ragged(self._character_ids[codes], sizes_of(texts))
        if len(texts) < 2:
            return self._encoded(texts)
        if not self._splits_at_spaces:
            return self._encoded_once_each(texts)
        words = self._encoded_once_each(" ".join(texts).split(" "))
        counts = 1 + np.fromiter(map(str.count, texts, repeat(" ")), np.int64, len(texts))
        return Ragged(words.values, np.add.reduceat(words.sizes, counts.cumsum() - counts))

    def _encoded_once_each(self, pieces: Sequence[str]) -> Ragged:
        number_of: dict[str, int] = defaultdict(count().__next__)
        numbers = np.fromiter(map(number_of.__getitem__, pieces), np.int64, len(pieces))
        return self._encoded(list(number_of)).take(numbers)

    def _encoded(self, pieces: Sequence[str]) -> Ragged:
        rows = [encoding.ids for encoding in self.backend.encode_batch_fast(pieces)]
        return Ragged(np.fromiter(chain.from_iterable(rows), np.int64), sizes_of(rows))

    @staticmethod
    def lead_in(piece: str) -> str:
        """A word to put before a later piece, since some tokenizers mark the start of a text."""
        return "a" if piece[:1].isspace() else ""

    def encode_or_end(self, text: str) -> Ids:
        """Return a later piece's tokens, or the end token if the tokenizer drops all of it."""
        ids = self.encode(text, continued=True)
        return ids if len(ids) else np.array([self.end])

    def encode_with_spans(self, text: str) -> Encoded:
        _utf32(text)
        encoding = self.backend.encode(text)
        spans = np.array(encoding.offsets, dtype=np.int64).reshape(-1, 2)
        return Encoded(np.array(encoding.ids, dtype=np.int64), spans)

    def encode_after(self, context: str, text: str) -> tuple[Ids, Encoded]:
        """Tokenise the two as one string. A token that spans the join belongs to the text."""
        ids, spans = self.encode_with_spans(context + text)
        join = int(np.searchsorted(spans[:, 1], len(context), side="right"))
        return ids[:join], Encoded(ids[join:], (spans[join:] - len(context)).clip(0))

    def count_unknown(self, ids: NDArray[np.integer]) -> int:
        return 0 if self.unknown is None else int(np.count_nonzero(ids == self.unknown))

    def knows_none(self, ids: Ids) -> bool:
        """Whether every word is unknown. Spaces, digits and punctuation tell a model little."""
        if self.unknown not in ids.tolist():
            return False
        return not any(map(str.isalpha, self.decode(np.setdiff1d(ids, [self.unknown]).tolist())))

    def decode(self, ids: Iterable[int]) -> str:
        return str(self.backend.decode(list(ids), skip_special_tokens=False))

    def decode_stream(self, before: Sequence[int], ids: Iterable[int]) -> Iterator[str]:
        """Yield the text of `ids` as it comes, holding back a character's first bytes."""
        text = Detokenizer(self, before)
        yield from filter(None, map(text.add, ids))
        yield from filter(None, [text.flush()])

    def add_special(self, token: str) -> int:
        """Return the id of a token that no text produces, adding it if it is new."""
        self.backend.add_special_tokens([token])
        return self.backend.get_vocab()[token]

    @cached_property
    def _splits_at_spaces(self) -> bool:
        """Whether a word's tokens never depend on its neighbours, as in BERT's WordPiece."""
        backend = self.backend
        return (
            isinstance(backend.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
            and isinstance(backend.normalizer, normalizers.BertNormalizer)
            and all(token.special for token in backend.get_added_tokens_decoder().values())
        )

    @cached_property
    def _quick_word_pieces(self) -> QuickWordPieces | None:
        return QuickWordPieces.of(self.backend) if self._splits_at_spaces else None

    @cached_property
    def _character_ids(self) -> Ids | None:
        """For our character vocabularies, a table by code point: far quicker than the backend."""
        if self.unknown is None or self.backend.id_to_token(self.unknown) != UNKNOWN:
            return None
        table = np.full(0x110000, self.unknown, dtype=np.int64)
        for token, index in self.backend.get_vocab().items():
            if len(token) == 1:
                table[ord(token)] = index
        return table


class Detokenizer:
    """Turns tokens into text one at a time, holding back a character's first bytes."""

    def __init__(self, tokenizer: Tokenizer, before: Sequence[int]) -> None:
        self._decode = tokenizer.decode
        self._context = list(before)  # which decides the space before a word
        self._held: list[int] = []

    def add(self, token: int) -> str:
        self._held.append(token)
        text = self.flush()
        if not text or text.endswith("\N{REPLACEMENT CHARACTER}"):
            return ""
        self._context, self._held = self._held, []
        return text

    def flush(self) -> str:
        """Return the text of the tokens that are held back."""
        known, whole = self._decode(self._context), self._decode(self._context + self._held)
        # One bad byte can spoil the run of bytes that it joins, though that was text before.
        return whole[len(known) :] if whole.startswith(known) else self._decode(self._held)


def _unknown_id(backend: tokenizers.Tokenizer) -> int | None:
    if not isinstance(backend.model, models.Unigram):
        name = getattr(backend.model, "unk_token", None)
        return backend.token_to_id(name) if name else None
    # Unigram does not expose its `unk_id`, so give it a code point that is no character.
    with suppress(Exception):  # which it raises if it has none
        (token,) = backend.model.tokenize("\U0010ffff")  # with byte fallback there are four
        return int(token.id)
    return None


def keep_special_tokens_as_text(backend: tokenizers.Tokenizer) -> None:
    """Stop a Unigram model from reading "[SEP]" in a text as the special token.

    Its special tokens are also pieces of its vocabulary, which `encode_special_tokens` does not
    reach. So each such spelling is split before its last character. The rule is stored in
    tokenizer.json, and so holds in every library that reads an export.
    """
    if not isinstance(backend.model, models.Unigram):
        return
    added = backend.get_added_tokens_decoder().values()
    names = sorted(token.content for token in added if token.special and len(token.content) > 1)
    pattern = "|".join(f"{re.escape(name[:-1])}(?={re.escape(name[-1])})" for name in names)
    if names:
        own = [backend.pre_tokenizer] if backend.pre_tokenizer else []
        split = pre_tokenizers.Split(tokenizers.Regex(pattern), "merged_with_previous")
        backend.pre_tokenizer = pre_tokenizers.Sequence([*own, split])


def require_whole(text: str) -> str:
    """Refuse a text with half of a surrogate pair, which the backend cannot take."""
    _utf32(text)
    return text


def _utf32(text: str) -> bytes:
    try:
        return text.encode("utf-32-le")
    except UnicodeEncodeError as error:
        around = ascii(text[max(0, error.start - 20) : error.end])
        raise InputError(f"The text {around} ends in half a character. Remove it.") from None


def train_characters(texts: Iterable[str]) -> Tokenizer:
    """One token for each character in the texts, and one for all that are not."""
    characters: set[str] = set()
    for text in texts:
        _utf32(text)
        characters.update(text)
    tokens = [END_OF_TEXT, UNKNOWN, *sorted(characters)]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    backend = tokenizers.Tokenizer(models.BPE(vocabulary, [], unk_token=UNKNOWN))
    backend.decoder = decoders.Fuse()
    backend.add_special_tokens([END_OF_TEXT, UNKNOWN])
    return Tokenizer(backend, start=0, end=0)


def train_bpe(texts: Iterable[str], size: int) -> Tokenizer:
    """Byte-level BPE, which can spell any text."""
    backend = tokenizers.Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=2,
        special_tokens=[END_OF_TEXT],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator((text for text in texts if _utf32(text)), trainer)
    return Tokenizer(backend, start=0, end=0)
