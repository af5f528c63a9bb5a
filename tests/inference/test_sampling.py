from collections import Counter
from random import Random

import numpy as np
import pytest
import torch
from conftest import CONTEXT, FAMILIES, prose, tiny

import foretell
from foretell.checkpoints.folder import Checkpoint
from foretell.inference.sampling import Sampling, choose_token
from foretell.models.backbone import Backbone
from foretell.nn.batch import pack
from foretell.tokens.tokenizer import train_characters
from foretell.tokens.tree import Tree


@pytest.fixture
def endless():
    tokenizer = train_characters(["abcdefgh "])
    tokenizer.end = -1
    return Checkpoint(Backbone(tiny(vocab_size=len(tokenizer)), tokenizer))


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_greedy_text_matches_transformers(published, bpe, family):
    folder, reference = published[family]
    ids = [0, *bpe.encode("the cat").tolist()]
    for _ in range(20):
        ids.append(int(reference(torch.tensor([ids])).logits[0, -1].argmax()))
    expected = bpe.decode(ids[1 : [*ids, 0].index(0, 1)])
    text = foretell.load(folder).generate("the cat", max_tokens=20, temperature=0)
    assert text.rstrip("\ufffd") == expected.rstrip("\ufffd")


@torch.no_grad()
def test_sampling_goes_on_past_the_context(endless):
    text = foretell.LanguageModel(endless).generate("abc", max_tokens=3 * CONTEXT, temperature=0)
    model, tokens, start = (
        endless.backbone.transformer,
        [0, *endless.backbone.tokenizer.encode("abc")],
        0,
    )
    for _ in range(3 * CONTEXT):
        start = len(tokens) - CONTEXT // 2 if len(tokens) - start > CONTEXT else start
        logits = model(pack([Tree(np.array(tokens[start:]))]))[-1] @ model.output_matrix.T
        logits[endless.backbone.tokenizer.unknown] = -torch.inf
        tokens.append(int(logits.argmax()))
    assert text == endless.backbone.tokenizer.decode(tokens[1:])


def test_a_seed_fixes_the_text_and_streaming_gives_the_same(endless):
    model, prompt = foretell.LanguageModel(endless), prose(40) + "☃"
    text = model.generate(prompt, max_tokens=40, seed=1)
    pieces = list(model.stream(prompt, max_tokens=40, seed=1))
    assert len(pieces) == 41 and pieces[-1] == "" and pieces[-1].cut and text.cut
    assert text == prompt + "".join(pieces) != model.generate(prompt, max_tokens=40, seed=2)


def test_a_character_of_several_tokens_is_streamed_whole(bpe):
    assert list(bpe.decode_stream(bpe.encode("é").tolist(), bpe.encode("猫é").tolist())) == [
        "猫",
        "é",
    ]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0.1, 0.4, 0.2, 0.3]),
        ({"top_k": 2}, [0, 4 / 7, 0, 3 / 7]),
        ({"top_p": 0.75}, [0, 4 / 9, 2 / 9, 3 / 9]),
        ({"top_p": 0.01}, [0, 1, 0, 0]),
        ({"top_p": 1.0, "top_k": 99}, [0.1, 0.4, 0.2, 0.3]),
        ({"temperature": 0.5}, [1 / 30, 16 / 30, 4 / 30, 9 / 30]),
    ],
)
def test_tokens_are_drawn_with_the_right_frequencies(settings, expected):
    plain = {"max_tokens": 1, "temperature": 1.0, "top_k": None, "top_p": None, "seed": None}
    sampling, random = Sampling(**plain | settings), np.random.default_rng(0)
    logits = torch.tensor([0.1, 0.4, 0.2, 0.3]).log()
    counts = Counter(choose_token(logits, sampling, random) for _ in range(2000))
    assert [counts[token] / 2000 for token in range(4)] == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("family", FAMILIES)
def test_weights_stored_by_columns_sample_score_and_export_alike(
    published, tmp_path, monkeypatch, family
):
    by_rows = foretell.load(published[family].folder, device="cpu")
    monkeypatch.setattr("foretell.nn.kernels._LARGE_MATRIX", 0)
    by_columns = foretell.load(published[family].folder, device="cpu")
    assert not by_columns._checkpoint.backbone.transformer.embedding.is_contiguous()
    results = []
    for name, model in ("rows", by_rows), ("columns", by_columns):
        model.export(tmp_path / name)
        text = model.generate("the cat", max_tokens=20, seed=0)
        results.append((text, (tmp_path / name / "model.safetensors").read_bytes()))
    assert results[0] == results[1]
    assert by_columns.score(prose(50)).log_prob == pytest.approx(by_rows.score(prose(50)).log_prob)


@torch.no_grad()
def drawn_without_a_cache(checkpoint, prompt, count, seed):
    model, tokenizer = checkpoint.backbone.transformer, checkpoint.backbone.tokenizer
    tokens, start, random = [0, *tokenizer.encode(prompt)], 0, np.random.default_rng(seed)
    for _ in range(count):
        start = len(tokens) - CONTEXT // 2 if len(tokens) - start > CONTEXT else start
        logits = model(pack([Tree(np.array(tokens[start:]))]))[-1] @ model.output_matrix.T
        logits[tokenizer.unknown] = -torch.inf
        token = int(np.searchsorted(logits.softmax(0).numpy().cumsum(), random.random()))
        if token == tokenizer.end:
            break
        tokens.append(token)
    return tokenizer.decode(tokens[1:])


@pytest.mark.parametrize("rows", [3, 64])
@pytest.mark.parametrize("end", [-1, 0])
def test_a_batch_gives_each_sample_as_if_it_were_drawn_alone(endless, monkeypatch, end, rows):
    """With an end token the samples end at different steps. Without one they pass the context."""
    monkeypatch.setattr("foretell.inference.sampling._MAX_ROWS", rows)
    endless.backbone.tokenizer.end, later = end, Random(5)
    seeds = [5, *(later.getrandbits(63) for _ in range(6))]
    texts = foretell.LanguageModel(endless).generate("abc", samples=7, seed=5, max_tokens=50)
    assert texts == [drawn_without_a_cache(endless, "abc", 50, seed) for seed in seeds]
    assert end == -1 or len(set(map(len, texts))) > 3


def test_samples_share_each_pass(endless):
    passes = []
    endless.backbone.transformer.register_forward_hook(lambda *args: passes.append(len(args[2])))
    foretell.LanguageModel(endless).generate("abc", samples=8, max_tokens=3)
    assert passes == [4, 8, 8]


@pytest.mark.parametrize("seed", range(12))
def test_text_ends_before_a_stop_wherever_the_tokens_part(published, seed):
    model, draw = foretell.load(published["llama"].folder), Random(seed)
    options = {"max_tokens": 25, "seed": seed, "top_k": 9}
    whole = model.generate(samples=3, **options)
    starts = draw.sample(range(len(whole[0])), 2)
    stops = [whole[0][starts[0] :][:5], whole[0][starts[1] :][:4] + "never"]
    assert "".join(model.stream(stop=stops, **options)) == whole[0].partition(stops[0])[0]
    assert model.generate(stop=stops[0], samples=3, **options) == [
        text.partition(stops[0])[0] for text in whole
    ]
    assert model.generate(stop=whole[0][-2:] + "never", **options) == whole[0]


def test_the_command_takes_several_stops(command, published):
    arguments = "generate", published["llama"].folder, "the", "--seed", 1, "--max-tokens", 30
    drawn = command(*arguments).out.removeprefix("the")
    stopped = command(*arguments, "--stop", "---", "--stop", drawn[8:14], "--stop", '["the"]')
    assert stopped.out == f"the{drawn.partition(drawn[8:14])[0]}\n"
    assert "not empty" in command(*arguments, "--stop", "").err
    assert "needs --reply" in command(*arguments, "--system", "a").err
