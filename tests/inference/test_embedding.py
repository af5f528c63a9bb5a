"""Embeddings, against transformers' states pooled as sentence-transformers documents it."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import ENCODERS, encoder_tokenizer, prose
from torch.nn import functional

import foretell
from foretell.checkpoints.loading import StoredModel
from foretell.inference.embedding import embed

TEXTS = ["cat sat", prose(20), "a red dog ran"]


def load_backbone(folder):
    return StoredModel(folder).checkpoint().backbone


def folder_with(source, folder, pooling, whole=(), more=()):
    shutil.copytree(source, folder)
    (folder / "pool").mkdir()
    kinds = {"Transformer": "", "Pooling": "pool"} | dict.fromkeys(more, "more")
    for name, content in {
        "modules.json": [{"type": f"models.{kind}", "path": path} for kind, path in kinds.items()],
        "sentence_bert_config.json": {"max_seq_length": 16},
        "config_sentence_transformers.json": dict(whole),
        "pool/config.json": pooling,
    }.items():
        (folder / name).write_text(json.dumps(content), encoding="utf-8")
    return folder


def assert_along(found, vectors):
    expected = functional.normalize(torch.stack(vectors)).detach().numpy()
    np.testing.assert_allclose(found, expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("family", ENCODERS)
def test_a_plain_encoder_gives_the_plain_mean(encoders, family):
    folder, reference = encoders[family]
    ids = [torch.tensor([encoder_tokenizer(family).encode(text).ids]) for text in TEXTS]
    means = [reference.base_model(tokens).last_hidden_state[0].mean(0) for tokens in ids]
    assert_along(embed(load_backbone(folder), TEXTS), means)


@pytest.mark.parametrize("family", ["bert", "roberta"])
@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_cls_token": True}, lambda states, _: states[0]),
        ({"pooling_mode": "max"}, lambda states, _: states.amax(0)),
        ({"pooling_mode": ["lasttoken"]}, lambda states, _: states[-1]),
        ({"include_prompt": False}, lambda states, prompt: states[prompt:].mean(0)),
    ],
)
def test_a_folders_pooling_prompt_and_limit(encoders, tmp_path, family, pooling, pool):
    source, reference = encoders[family]
    whole = {"prompts": {"query": "the bird: "}, "default_prompt_name": "query", "truncate_dim": 20}
    backbone = load_backbone(folder_with(source, tmp_path / "a", pooling, whole))
    tokenizer = encoder_tokenizer(family)
    tokenizer.enable_truncation(16)
    ids = [torch.tensor([tokenizer.encode("the bird: " + text).ids]) for text in TEXTS]
    prompt = len(tokenizer.encode("the bird:").ids) - 1
    vectors = [
        pool(reference.base_model(tokens).last_hidden_state[0], prompt)[:20] for tokens in ids
    ]
    with pytest.warns(match="1 texts pass 16 tokens.*text 2"):
        assert_along(embed(backbone, TEXTS), vectors)


@pytest.mark.parametrize("depth", [1, 2])
def test_a_decoder_gives_the_mean_of_the_texts_tokens_at_its_depth(published, bpe, depth):
    folder, reference = published["llama"]
    backbone, texts = replace(load_backbone(folder), depth=depth), TEXTS[::2]
    ids = [torch.tensor([[0, *bpe.encode(text)]]) for text in texts]
    states = [
        reference(tokens, output_hidden_states=True).hidden_states[depth][0] for tokens in ids
    ]
    assert_along(embed(backbone, texts), [state[1:].mean(0) for state in states])
    assert embed(backbone, []).shape == (0, 32) and np.isfinite(embed(backbone, [""])).all()


@pytest.mark.parametrize(
    ("mode", "more", "cause"), [("mean", ["Dense"], "Dense"), (["cls", "max"], [], "cls.max")]
)
def test_what_would_give_other_vectors_is_refused(encoders, tmp_path, mode, more, cause):
    folder = folder_with(encoders["bert"].folder, tmp_path / "a", {"pooling_mode": mode}, more=more)
    with pytest.raises(foretell.InputError, match=cause):
        embed(load_backbone(folder), TEXTS)
