"""A large batch goes through model2vec's tokenizer. Hugging Face's is the reference."""

import copy
import random
import string

import pytest
import tokenizers
from conftest import WORDS, word_pieces
from tokenizers import models, normalizers

from foretell.errors import InputError
from foretell.tokens.tokenizer import Tokenizer

SPECIALS = ["[UNK]", "[CLS]", "[SEP]"]
ODD = [*map(chr, range(128)), *SPECIALS, "é", "😀", "中文", "\u00a0", "a" * 100, "b" * 101, "##s"]


def tokenizer_of(letters, **normalising):
    pieces = [*SPECIALS, *letters, *(f"##{letter}" for letter in letters), *WORDS, "##at"]
    backend = word_pieces(SPECIALS)
    vocabulary = {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}
    backend.model = models.WordPiece(vocabulary, unk_token="[UNK]")
    backend.normalizer = normalizers.BertNormalizer(**normalising)
    backend = tokenizers.Tokenizer.from_str(backend.to_str())
    backend.add_special_tokens(SPECIALS)
    return Tokenizer(backend, start=1, end=2)


def many_texts():
    draw, parts = random.Random(0), ODD + [f"{word} " for word in WORDS] * 8
    return ["".join(draw.choices(parts, k=draw.randint(0, 30))) for _ in range(4000)]


@pytest.mark.parametrize(
    "letters, normalising, is_quick",
    [
        (string.printable, {}, True),
        (string.printable, {"lowercase": False}, True),
        (string.printable, {"clean_text": False}, False),
        (string.printable.replace("q", ""), {}, False),
    ],
    ids=["uncased", "cased", "control characters stay", "a letter is unknown"],
)
def test_a_large_batch_has_the_same_tokens(letters, normalising, is_quick):
    tokenizer, texts = tokenizer_of(letters, **normalising), many_texts()
    wanted = [encoding.ids for encoding in tokenizer.backend.encode_batch(texts)]
    assert [ids.tolist() for ids in tokenizer.encode_many(texts)] == wanted
    assert any(tokenizer.unknown in ids for ids in wanted)
    assert bool(vars(tokenizer)["_quick_word_pieces"]) == is_quick
    assert [ids.tolist() for ids in copy.deepcopy(tokenizer).encode_many(texts)] == wanted


def test_a_large_batch_that_is_all_of_one_kind():
    tokenizer = tokenizer_of(string.printable)
    for text in "the cat " * 20_000, "the 😀 " * 30_000:
        assert tokenizer.encode(text).tolist() == tokenizer.backend.encode(text).ids
    with pytest.raises(InputError, match="half a character"):
        tokenizer.encode_many([*many_texts(), "b \ud83d"])
