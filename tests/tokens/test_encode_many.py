import random

import pytest
import tokenizers
from tokenizers import models, normalizers, pre_tokenizers, trainers

from foretell.errors import InputError
from foretell.tokens.tokenizer import Tokenizer, train_bpe, train_characters

PIECES = [*"abAΣé.'中 \t\n\x00\xa0\u0301\u200b", " ", " ", "a b", "[UNK]", "ab" * 60]
_draw = random.Random(0)
TEXTS = ["".join(_draw.choices(PIECES, k=_draw.randrange(12))) for _ in range(300)]


def word_piece(*added):
    backend = tokenizers.Tokenizer(models.WordPiece(unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer()
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    trainer = trainers.WordPieceTrainer(special_tokens=["[UNK]"], show_progress=False)
    backend.train_from_iterator(TEXTS[:20], trainer)
    backend.add_tokens(list(added))
    return Tokenizer(backend, start=0, end=0)


@pytest.mark.parametrize(
    "make, by_words",
    [
        (word_piece, True),
        (lambda: word_piece("a b"), False),
        (lambda: train_bpe(TEXTS, 300), False),
        (lambda: train_characters(TEXTS[:3]), False),
    ],
)
def test_texts_encoded_together_get_the_backends_own_tokens(make, by_words):
    tokenizer = make()
    expected = [tokenizer.backend.encode(text).ids for text in TEXTS]
    assert [ids.tolist() for ids in tokenizer.encode_many(TEXTS)] == expected
    assert tokenizer._splits_at_spaces == by_words
    with pytest.raises(InputError, match="half a character"):
        tokenizer.encode_many(["a", "b \ud83d"])
