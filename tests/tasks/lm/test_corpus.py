import gzip
import random

import numpy as np
import pytest
import tokenizers
from conftest import prose

from foretell.data.splits import Past
from foretell.files import text as text_module
from foretell.files.documents import Document, Documents
from foretell.files.text import TextFile
from foretell.options import Reading
from foretell.tasks.lm.corpus import CorpusWindows, tokenise
from foretell.tasks.lm.survey import Survey, split_off
from foretell.tokens.tokenizer import Tokenizer, train_characters


def read(path, **options):
    return "".join(TextFile(path, **options).pieces())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "text", ["é\n", "ab\n", "“Café” – 5 €\nnaïve\n", "{}[]<>#$%^&*\x0c~é\n" * 9]
)
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, ending, text):
    data = text.replace("\n", ending).encode(encoding)
    (tmp_path / "a.txt").write_bytes(data)
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(data))
    assert read(tmp_path / "a.txt") == read(tmp_path / "a.txt.gz") == text


@pytest.mark.parametrize("shift", range(3))
def test_a_character_across_the_end_of_a_piece_is_whole(tmp_path, shift, monkeypatch):
    monkeypatch.setattr(text_module, "_PIECE_CHARACTERS", 64)
    text = "a" * shift + "éé猫" * 30
    (tmp_path / "a.txt").write_text(text, encoding="utf-8")
    assert read(tmp_path / "a.txt") == text


def test_a_folder_is_read_in_order_without_hidden_files(tmp_path):
    (tmp_path / "sub").mkdir()
    files = {"b.txt": "two", "a.md": "one", "sub/c.csv": "id,text\n1,three", ".DS_Store": "\0"}
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    texts = ["".join(document.pieces()) for document in Documents(tmp_path, Reading())]
    assert texts == ["one", "two", "three"]


def test_a_remembered_column_makes_a_table_of_a_text_file(tmp_path):
    (tmp_path / "table.txt").write_text("id\tBody\n1\tone\n", encoding="utf-8")
    (tmp_path / "text.txt").write_text("A body, or two", encoding="utf-8")
    documents = Documents(tmp_path, Reading(), remembered=["body"])
    assert ["".join(document.pieces()) for document in documents] == ["one", "A body, or two"]


def test_the_shortest_list_keeps_a_line_to_train_on():
    assert (
        len(Survey.of([Document("a"), Document("b")], lines=True).held_out_cuts(0, "", Past())) == 2
    )


def start_marking_tokenizer():
    """Like Llama 2's, it puts a space before every text."""
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    backend.train_from_iterator([prose(500)], tokenizers.trainers.BpeTrainer(show_progress=False))
    return Tokenizer(backend, start=0, end=0)


@pytest.mark.parametrize("kind", ["characters", "bpe", "start-marking"])
def test_streamed_tokens_equal_those_of_the_whole_text(bpe, kind, monkeypatch):
    monkeypatch.setattr(text_module, "_PIECE_CHARACTERS", 50)
    text = prose(500)
    makers = {"characters": lambda: train_characters(["the cat"]), "bpe": lambda: bpe}
    tokenizer = makers.get(kind, start_marking_tokenizer)()
    if kind == "start-marking":
        text = text.replace("\n", " ")
    corpus = tokenise([Document(text).pieces()], tokenizer, ends=False, characters=len(text))
    assert corpus.tokens[1:].tolist() == tokenizer.backend.encode(text).ids


def test_one_endless_word_is_still_read_in_bounded_pieces():
    assert max(map(len, Document("x" * 300_000).pieces())) <= 1 << 16


def test_bpe_spells_any_text(bpe):
    text = "\0 <|endoftext|> 🙂\tnaïve\n"
    assert bpe.decode(bpe.encode(text)) == text
    assert bpe.end not in bpe.encode(text)


@pytest.mark.parametrize("seed", range(12))
def test_holding_out_loses_and_repeats_nothing(seed):
    draw = random.Random(seed)
    symbols = (chr(code) for code in range(0x10000, 0x110000))  # each occurs once
    sizes = [draw.choice([0, 30, 30, 3000]) for _ in range(draw.choice([1, 3, 60]))] + [25, 25]
    documents = [Document("".join(next(symbols) for _ in range(size))) for size in sizes]
    lines, held_out = seed % 2 == 0, []
    cuts = Survey.of(documents, lines=lines).held_out_cuts(seed, "data", Past())
    kept = ["".join(pieces) for pieces in split_off(documents, cuts, held_out)]
    held = [document.content for document in held_out]
    assert kept and held
    assert sorted("".join(kept + held)) == sorted("".join(each.content for each in documents))
    assert not lines or set(held) <= {document.content for document in documents}


@pytest.mark.parametrize("seed", range(5))
def test_an_epochs_windows_predict_each_token_once(seed):
    texts = ["".join(map(chr, range(100 * at, 100 * at + n))) for at, n in enumerate([1, 8, 9, 70])]
    tokenizer = train_characters(texts)
    corpus = tokenise([[text] for text in texts], tokenizer, ends=False, characters=88)
    windows = list(CorpusWindows(corpus, 8, np.random.default_rng(seed)))
    assert all(1 <= window.size <= 8 for window in windows)
    assert "".join(tokenizer.decode(window.tokens[1:]) for window in windows) == "".join(texts)
