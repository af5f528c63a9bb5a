from collections import Counter

import numpy as np
import pytest
import torch
from conftest import CONTEXT, FAMILIES, prose, tiny

import foretell
from foretell.inference.sampling import Sampling, choose_token
from foretell.models.backbone import Backbone
from foretell.nn.batch import Tree, pack
from foretell.runs.folder import Checkpoint
from foretell.tokens.tokenizer import train_characters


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
    text = foretell.Model(endless).generate("abc", max_tokens=3 * CONTEXT, temperature=0)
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
    model, prompt = foretell.Model(endless), prose(40) + "☃"
    text = model.generate(prompt, max_tokens=40, seed=1)
    pieces = list(model.stream(prompt, max_tokens=40, seed=1))
    assert len(pieces) == 40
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
