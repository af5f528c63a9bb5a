"""`Model.embed`. tests/inference/test_embedding.py has each family and each kind of pooling."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import TASKS, encoder_tokenizer, records_for

import foretell

TEXTS = ["cat sat", "", "a red dog ran", " ", "it slept"]


def expected(reference, pool, prompt=""):
    ids = [torch.tensor([encoder_tokenizer("bert").encode(prompt + text).ids]) for text in TEXTS]
    vectors = [pool(reference.base_model(tokens).last_hidden_state[0]) for tokens in ids]
    return torch.nn.functional.normalize(torch.stack(vectors)).detach().numpy()


def test_a_published_encoder_embeds_each_row_in_its_place(encoders, tmp_path):
    folder, reference = encoders["bert"]
    model, means = foretell.load(folder), expected(reference, lambda states: states.mean(0))
    frame = pd.DataFrame({"id": range(5), "text": [text or None for text in TEXTS]})
    frame.to_csv(path := tmp_path / "texts.csv", index=False)
    for texts in TEXTS, iter(TEXTS), np.array(TEXTS), frame["text"], frame, path:
        np.testing.assert_allclose(model.embed(texts), means, atol=1e-5, strict=True)
    named = model.embed(frame.set_axis(["text_pair", "x"], axis=1), text_column="x")
    np.testing.assert_allclose(named, means, atol=1e-5)
    with pytest.raises(foretell.InputError, match=r"put it in a list: \['A delight.'\]"):
        model.embed("A delight.")
    with pytest.raises(foretell.InputError, match="max_tokens=2 leaves no room"):
        model.embed(TEXTS, max_tokens=2)
    with pytest.raises(foretell.InputError, match="single texts"):
        model.embed([("cat", "dog")])


def test_a_sentence_transformers_folder_has_its_pooling_and_prompt(encoders, tmp_path):
    source, reference = encoders["bert"]
    (shutil.copytree(source, folder := tmp_path / "a") / "pool").mkdir()
    kinds = {"Transformer": "", "Pooling": "pool"}
    prompts = {"prompts": {"q": "the bird: "}, "default_prompt_name": "q"}
    for name, content in {
        "modules.json": [{"type": f"models.{kind}", "path": path} for kind, path in kinds.items()],
        "config_sentence_transformers.json": prompts,
        "pool/config.json": {"pooling_mode_max_tokens": True},
    }.items():
        (folder / name).write_text(json.dumps(content), encoding="utf-8")
    vectors = expected(reference, lambda states: states.amax(0), "the bird: ")
    np.testing.assert_allclose(foretell.load(folder).embed(TEXTS), vectors, atol=1e-5)


@pytest.mark.parametrize("task", TASKS)
def test_a_run_embeds_with_its_own_weights_before_and_after_saving(
    encoders, published, tmp_path, task
):
    base = (published["llama"] if task == "lm" else encoders["bert"]).folder
    rows = records_for(task, 24)
    model = foretell.train(task, rows, valid=records_for(task, 6, 1), base=base, steps=3, lr=1e-3)
    model.save(tmp_path / "run")
    vectors = model.embed(TEXTS)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), np.ones(5), atol=1e-6)
    np.testing.assert_allclose(foretell.load(tmp_path / "run").embed(TEXTS), vectors, atol=1e-6)
    np.testing.assert_allclose(model.embed(TEXTS[2:3]), vectors[2:3], atol=1e-5)
    if model.summary["best_step"]:
        assert not np.allclose(foretell.load(base).embed(TEXTS), vectors, atol=1e-4)


def test_outer_spaces_count_as_they_do_in_sentence_transformers(encoders):
    folder, reference = encoders["roberta"]
    texts = [" cat sat", "cat sat \n", "cat sat"]
    ids = [torch.tensor([encoder_tokenizer("roberta").encode(text).ids]) for text in texts]
    means = torch.stack([reference.base_model(row).last_hidden_state[0].mean(0) for row in ids])
    found = foretell.load(folder).embed(texts)
    np.testing.assert_allclose(found, torch.nn.functional.normalize(means).detach(), atol=1e-5)
    assert not np.allclose(found[0], found[2], atol=1e-3)
