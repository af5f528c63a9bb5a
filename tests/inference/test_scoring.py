import csv
import math
import re
import tracemalloc

import numpy as np
import pytest
import tokenizers
import torch
from conftest import CONTEXT, FAMILIES, prose, tiny, write_jsonl

import foretell
from foretell.checkpoints.folder import Checkpoint
from foretell.files import text as text_module
from foretell.inference.windows import slide
from foretell.models.backbone import Backbone
from foretell.tokens.tokenizer import Tokenizer, train_bpe, train_characters

LENGTHS = [0, 1, CONTEXT - 1, CONTEXT, CONTEXT + 1, 10 * CONTEXT]


@pytest.fixture(scope="module")
def gpt2(published):
    return foretell.load(published["gpt2"].folder)


def character_model(text, uniform=False):
    tokenizer = train_characters([text])
    transformer = tiny(vocab_size=len(tokenizer))
    if uniform:
        transformer.unembedding.data.zero_()
    return foretell.LanguageModel(Checkpoint(Backbone(transformer, tokenizer))), len(tokenizer)


def window_start(index, stride):
    """Where the first window that predicts the token at this index, from 0, starts."""
    return max(0, math.ceil((index + 1 - CONTEXT) / stride)) * stride


@pytest.mark.parametrize("length", LENGTHS)
def test_every_token_is_scored_once_in_a_window_set_by_its_index(length):
    random = np.random.default_rng(length)
    for stride in range(1, CONTEXT + 1):
        for skip in 0, int(random.integers(length + 1)):
            chunks = np.split(np.arange(length + 1), np.sort(random.integers(length + 1, size=3)))
            scored = [
                (int(token) - 1, int(window.tokens[0]))
                for window in slide(chunks, CONTEXT, stride, skip)
                for token in window.tokens[1 + window.skip :]
            ]
            assert scored == [(index, window_start(index, stride)) for index in range(skip, length)]


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("stride", [1, 7, None, CONTEXT])
def test_a_uniform_models_perplexity_is_the_vocabulary_size(length, stride):
    model, size = character_model(prose(200), uniform=True)
    score = model.score(prose(200)[:length], stride=stride)
    assert score.tokens == length
    assert score.log_prob == pytest.approx(-length * math.log(size))
    assert score.perplexity == pytest.approx(size if length else math.nan, nan_ok=True)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("stride", [5, CONTEXT])
@torch.no_grad()
def test_scores_match_transformers_token_by_token(published, bpe, family, stride):
    folder, reference = published[family]
    text = prose(60)
    ids = [0, *bpe.backend.encode(text).ids]
    expected = [
        reference(torch.tensor([ids[window_start(index, stride) : index + 1]]))
        .logits[0, -1]
        .log_softmax(0)[ids[index + 1]]
        .item()
        for index in range(len(ids) - 1)
    ]
    score = foretell.load(folder).score(text, by="token", stride=stride)
    assert [item.log_prob for item in score.items] == pytest.approx(expected, abs=1e-4)
    assert score.bits_per_byte == pytest.approx(-sum(expected) / math.log(2) / len(text))


def test_the_chain_rule_holds_across_a_long_context(gpt2):
    first, second = prose(50), " " + prose(30, seed=1)
    parts = gpt2.score(first).log_prob + gpt2.score(second, context=first).log_prob
    assert parts == pytest.approx(gpt2.score(first + second).log_prob, abs=1e-3)


def test_a_token_that_spans_the_join_belongs_to_the_text(gpt2):
    expected = gpt2.score(" cat", context="the")
    for context, text in ("the ", "cat"), ("the c", "at"):
        score = gpt2.score(text, context=context, by="token")
        assert (score.tokens, score.log_prob) == (1, expected.log_prob)
        assert score.items[0].text == text


def test_items_cover_the_text_and_sum_to_the_total(gpt2):
    text = "  the cat,  naïve 猫\n\nsat <|endoftext|> \n"
    words, tokens = gpt2.score(text, by="word"), gpt2.score(text, by="token")
    assert [item.text for item in words.items] == text.split()
    assert "".join(item.text for item in tokens.items) == text
    for score in words, tokens:
        assert sum(item.log_prob for item in score.items) == pytest.approx(
            gpt2.score(text).log_prob
        )
    assert words.items[1].log_prob == pytest.approx(gpt2.score(" cat,", "  the").log_prob, abs=1e-4)


def test_lines_are_scored_on_their_own(gpt2):
    items = gpt2.score("the cat\r\n\na dog ran\n", by="line").items
    assert [item.text for item in items] == ["the cat", "a dog ran"]
    alone = [gpt2.score(item.text).log_prob for item in items]
    assert [item.log_prob for item in items] == pytest.approx(alone, abs=1e-4)


def test_reading_in_pieces_changes_nothing(gpt2, monkeypatch):
    text = prose(300).replace("mat ", "mat.  \n ")
    whole = gpt2.score(text, "and ", by="word")
    monkeypatch.setattr(text_module, "_PIECE_CHARACTERS", 37)
    assert gpt2.score(text, "and ", by="word") == whole


def test_an_unseen_character_is_scored_and_counted():
    model, _ = character_model("abc")
    score = model.score("a☃c", by="token")
    assert [item.text for item in score.items] == ["a", "☃", "c"]
    assert score.unknown_tokens == 1
    assert -math.inf < score.items[1].log_prob < 0


def test_memory_does_not_grow_with_the_text(tmp_path, monkeypatch):
    monkeypatch.setattr(text_module, "_PIECE_CHARACTERS", 1000)
    model, _ = character_model(prose(200))
    peaks = []
    for repeats in 1, 5, 50:
        (tmp_path / "text.txt").write_text(prose(400) * repeats, encoding="utf-8")
        tracemalloc.start()
        model.score_file(tmp_path / "text.txt", stride=CONTEXT, encoding="utf-8")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_a_table_of_sentences_gives_a_row_for_each_word(gpt2, tmp_path):
    (tmp_path / "in.csv").write_text("id;Text\n007;the cat\nNA;=dog sat\n", encoding="utf-8")
    gpt2.score_file(tmp_path / "in.csv", out=tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [(row["id"], row["item_index"], row["item_text"]) for row in rows] == [
        ("007", "0", "the"),
        ("007", "1", "cat"),
        ("NA", "0", "'=dog"),
        ("NA", "1", "sat"),
    ]
    bits = -gpt2.score(" sat", context="=dog").log_prob / math.log(2)
    assert float(rows[3]["surprisal_bits"]) == pytest.approx(bits, abs=1e-4)
    with pytest.raises(foretell.InputError, match="already exists"):
        gpt2.score("the", out=tmp_path / "in.csv")
    assert "007" in (tmp_path / "in.csv").read_text(encoding="utf-8")


@torch.no_grad()
def next_log_probs(reference, ids, stride=CONTEXT // 2):
    """What follows these tokens, the start token among them, in the window that predicts it."""
    window = ids[window_start(len(ids) - 1, stride) :]
    return reference(torch.tensor([window])).logits[0, -1].double().log_softmax(0)


def test_each_row_has_its_own_context_as_in_transformers(published, bpe, command, tmp_path):
    folder, reference = published["llama"]
    rows = [{"before": " " + prose(n, n), "text": " " + prose(4, n + 1)} for n in (2, 60)]
    rows.append({"before": "", "text": " a cat"})
    path = write_jsonl(tmp_path / "rows.jsonl", rows)
    flags = "--context-column", "before", "--context-text", "then", "--out", tmp_path / "out.jsonl"
    result = command("score", folder, path, *flags, "--json").json
    expected = []
    for row in rows:
        given, ids = (
            [0, *bpe.backend.encode("then" + row["before"] + ending).ids]
            for ending in ("", row["text"])
        )
        steps = range(len(given), len(ids))
        expected += [next_log_probs(reference, ids[:index])[ids[index]].item() for index in steps]
    assert result["tokens"] == len(expected)
    assert result["log_prob"] == pytest.approx(sum(expected), abs=1e-3)
    assert (result["space"], result["punctuation"]) == ("leading", "attached")


def word_log_probs(reference, bpe, context, words, stride):
    """Pimentel and Meister's theorem, a word at a time. Each word comes with its white space."""
    tokens = [bpe.backend.id_to_token(index) for index in range(len(bpe))]
    spaced = [index for index, token in enumerate(tokens) if token[0] == "Ġ"]
    other_white = [index for index in range(len(bpe)) if bpe.decode([index])[0].isspace()]
    classes = {" ": [0, *spaced], "\n": sorted({*other_white} - {*spaced})}
    bare = sorted({*range(len(bpe))} - {*spaced})
    ids, scores = [0, *bpe.backend.encode(context).ids], []
    for word, following in zip(words, [*words[1:], " "], strict=True):
        score = -next_log_probs(reference, ids, stride)[classes.get(word[0], bare)].logsumexp(0)
        for token in bpe.backend.encode(word).ids:
            score += next_log_probs(reference, ids, stride)[token]
            ids.append(token)
        score += next_log_probs(reference, ids, stride)[classes[following[0]]].logsumexp(0)
        scores.append(score.item())
    return scores


@pytest.mark.parametrize("stride", [5, CONTEXT])
@pytest.mark.parametrize(("context", "space"), [("", ""), ("", " "), (prose(40, seed=1), " ")])
def test_trailing_spaces_match_the_definition(published, gpt2, bpe, context, space, stride):
    text = space + prose(36).replace("cat", "cats,")
    words = re.findall(r"\s?\S+", text)
    expected = word_log_probs(published["gpt2"].reference, bpe, context, words, stride)
    score = gpt2.score(text, context, stride=stride, trailing_space=True)
    assert [item.text for item in score.items] == text.split()
    assert [item.log_prob for item in score.items] == pytest.approx(expected, abs=1e-4)
    assert score.log_prob == pytest.approx(sum(expected), abs=1e-3)
    plain = gpt2.score(text, context, stride=stride)
    assert (score.tokens, score.bytes, score.space) == (plain.tokens, plain.bytes, "trailing")


@pytest.mark.parametrize("length", [1, CONTEXT - 1, CONTEXT, CONTEXT + 1])
def test_a_words_score_is_the_same_whether_or_not_the_text_goes_on(length):
    model, _ = character_model("ab ")
    text = ("ab " * CONTEXT)[: length - 1] + "a"
    short, long = (model.score(given, trailing_space=True).items for given in (text, text + " b"))
    assert [item.log_prob for item in short] == pytest.approx(
        [item.log_prob for item in long[:-1]], abs=1e-5
    )
    after = model.score(" b", text, trailing_space=True)
    assert after.log_prob == pytest.approx(long[-1].log_prob, abs=1e-5)


def test_a_text_that_ends_in_white_space_gets_no_second_space(gpt2):
    corrected = gpt2.score("s ran\n", "the cat", trailing_space=True)
    assert corrected.log_prob == pytest.approx(gpt2.score("s ran\n", "the cat").log_prob, abs=1e-4)


def test_trailing_spaces_agree_by_row_line_word_and_token(gpt2):
    texts = ["the cat sat.", "", "a dog"]
    alone = [gpt2.score(text, trailing_space=True).log_prob for text in texts]
    lines = gpt2.score("\n".join(texts), by="line", trailing_space=True)
    assert [item.log_prob for item in lines.items] == pytest.approx(alone[::2], abs=1e-4)
    tokens = gpt2.score_file(texts, by="token", trailing_space=True)
    assert sum(item.log_prob for item in tokens.items) == pytest.approx(sum(alone), abs=1e-4)


def test_tokens_that_mark_the_ends_of_words_need_no_correction():
    vocabulary = {"<end>": 0, "a": 1, "a</w>": 2}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], end_of_word_suffix="</w>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    backbone = Backbone(tiny(vocab_size=3), Tokenizer(backend, start=0, end=0))
    model = foretell.LanguageModel(Checkpoint(backbone))
    score = model.score("aa a", trailing_space=True)
    assert score == model.score("aa a", by="word") and score.space == "trailing"


@pytest.mark.parametrize(
    "expected",
    [
        'the| "|cat|,"| sat|...',
        "can't| pay| $3.50| (|well-known|)|\n-| so",
        "猫|，|狗|。| a|—|b| c|--|d",
        "नमस्ते|।",
    ],
)
def test_punctuation_is_scored_apart_from_words(gpt2, expected):
    parts = expected.split("|")
    score = gpt2.score("".join(parts), split_punctuation=True)
    assert [item.text for item in score.items] == [part.strip() for part in parts]
    chained = [
        gpt2.score(part, "".join(parts[:index])).log_prob for index, part in enumerate(parts)
    ]
    assert [item.log_prob for item in score.items] == pytest.approx(chained, abs=1e-3)


def test_punctuation_stays_with_a_word_that_shares_its_token():
    tokenizer = train_bpe(["it's 'so"] * 2, 300)  # "'s" is one token
    model = foretell.LanguageModel(Checkpoint(Backbone(tiny(vocab_size=len(tokenizer)), tokenizer)))
    assert [item.text for item in model.score("'so it!", split_punctuation=True).items] == [
        "'so",
        "it",
        "!",
    ]


def test_the_command_says_how_it_scored_words(published, command):
    arguments = "score", published["gpt2"].folder, "--text", "the cat.", "--split-punctuation"
    result = command(*arguments, "--trailing-space", "--json").json
    assert (result["space"], result["punctuation"]) == ("trailing", "apart")
    assert [item["text"] for item in result["items"]] == ["the", "cat", "."]
    assert "needs --by word" in command(*arguments, "--by", "token").err
