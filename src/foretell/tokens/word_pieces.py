"""BERT's WordPiece in model2vec's Rust core, for the texts on which it gives the same tokens.

It drops the unknown token, so it gets only texts that can have none: ASCII, with no word longer
than WordPiece reads, under a vocabulary that can spell every such word. Shapes: N texts.
"""

import string
from collections.abc import Sequence
from typing import Self

import msgspec
import numpy as np
import tokenizers
from numpy.typing import NDArray

from foretell.tokens.ragged import Ragged

_ASCII = "".join(map(chr, range(128)))


class QuickWordPieces:
    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        import model2vec_rs

        # With no added tokens, "[SEP]" in a text is only text.
        stored = msgspec.json.decode(backend.to_str()) | {"added_tokens": []}
        self._core = model2vec_rs.Tokenizer.from_str(msgspec.json.encode(stored).decode())
        self._longest_word = stored["model"]["max_input_chars_per_word"]

    @classmethod
    def of(cls, backend: tokenizers.Tokenizer) -> Self | None:
        """Take a tokenizer with BERT's normalizer and pre-tokenizer, if it can spell ASCII."""
        model = backend.model
        if not isinstance(model, tokenizers.models.WordPiece):
            return None
        first = set(backend.normalizer.normalize_str(_ASCII)) - {" "}
        later = {
            model.continuing_subword_prefix + letter for letter in first - {*string.punctuation}
        }
        return None if None in map(model.token_to_id, first | later) else cls(backend)

    def suits(self, texts: Sequence[str]) -> NDArray[np.bool_]:
        suited = np.fromiter(map(str.isascii, texts), bool, len(texts))  # [N]
        letters = np.frombuffer(" ".join(["", *texts, ""]).encode("ascii", "replace"), np.uint8)
        spaces = np.flatnonzero(letters == ord(" "))
        long_words = spaces[:-1][np.diff(spaces) - 1 > self._longest_word]
        if len(long_words):
            ends = np.cumsum([len(text) + 1 for text in texts])
            suited[ends.searchsorted(long_words, "right")] = False
        return suited

    def encode(self, texts: Sequence[str]) -> Ragged:
        ids, offsets = self._core.tokenize(texts)
        return Ragged(ids.astype(np.int64), np.diff(offsets))
